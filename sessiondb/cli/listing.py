"""`list`: a table of sessions."""

import itertools
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click

from sessiondb import ClaimRecord, CorruptError, NotFoundError, Session, Store, arguments, toolbox, values
from sessiondb.cli import fitting, options, output, reading, selecting, stores, uids, words
from sessiondb.cli.fitting import Column
from sessiondb.cli.selecting import Selection
from sessiondb.core.labelling import TITLE
from sessiondb.engine import Transaction
from sessiondb.policy.mask import Mask
from sessiondb.process import Judge
from sessiondb.rows import listing, pages, sessions
from sessiondb.rows.sessions import SessionRow

_BATCH = 500  # sessions in one snapshot. None is open while a pager waits, as it would keep the WAL growing.
_NARROWEST_ID = 10
_MOST_BYTES_COUNTED = 1024 * 1024  # of a page of messages, which must be read to be counted
_DISPENSABLE = ("AGE", "LABELS", "OWNER", "HOLDER", "SCOPE", "ENTRIES", "LIVENESS")


@click.command("list")
@options.any_scope
@options.label_filter
@selecting.absences_and_parent
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many sessions.")
@click.option("--dead", is_flag=True, help="Also the sessions whose owner has died.")
@selecting.selection
@options.as_json
def list_(
    scope: str | None,
    labels: tuple[str, ...],
    absent: tuple[str, ...],
    parent: str | None,
    no_parent: bool,
    limit: int | None,
    dead: bool,
    chosen: Selection,
    as_json: bool,
) -> None:
    """List sessions, the last written first.

    Other commands take a UID, such as @3548f20b, in place of an id and its --scope. On a terminal the table is cut
    to fit; a pipe gets all of it.
    """
    limit = arguments.optional_count(limit, "limit")
    with stores.to_read() as db:
        reader, only = (
            reading.Reader(db, options.mask()),
            chosen.filter_with(db, scope, labels, absent, parent, no_parent),
        )
        scope = only.scope
        claims = {} if as_json else reader.claims(scope)

        def described(found: list[Session]) -> list[Any]:
            fields = list(map(reader.session, found))
            return fields if as_json else _columns(found, fields, claims, reader.mask, with_scope=scope is None)

        batches = _batches(db, only, chosen, limit, described, dead=dead)
        if as_json:
            output.say_json_array(itertools.chain.from_iterable(batches))
        elif first := next(batches, None):
            fitting.say_table(first, dispensable=_DISPENSABLE, more=batches)
        else:
            output.say("No sessions." if sys.stdout.isatty() else "ID  UID")  # a script may count on a heading
            if hint := stores.scope_hint(db, scope):
                output.complain(hint)
    reader.finish()


def _batches(
    db: Store,
    only: listing.Filter,
    chosen: Selection,
    limit: int | None,
    describe: Callable[[list[Session]], list[Any]],
    *,
    dead: bool,
) -> Iterator[list[Any]]:
    """The order is that of the first snapshot, so a session that is written meanwhile is neither lost nor repeated."""
    later, judge = array("q"), Judge()

    def take(tx: Transaction, rows: Iterable[SessionRow | None], most: int) -> list[Session]:
        wanted = (row for row in rows if row and (dead or not judge.is_dead(row.owner)) and chosen.accepts(tx, row))
        return [Session(db._core, tx, row) for row in itertools.islice(wanted, most)]

    def first(tx: Transaction) -> list[Session]:
        found = take(tx, rows := listing.newest_first(tx, only), min(left, _BATCH))
        later.extend(row.key for row in (rows if left > _BATCH else ()))
        return found

    def another(tx: Transaction) -> list[Session]:
        return take(tx, (sessions.with_key(tx, key) for key in later[done : done + _BATCH]), left)

    left, done = arguments.MAX_INTEGER if limit is None else limit, -_BATCH
    while left and done < len(later):
        with db.snapshot():
            found = db._core.read(first if done < 0 else another)
            batch = found and describe(found)
        left, done = left - len(found), done + _BATCH
        if batch:
            yield batch


def _columns(
    found: list[Session],
    fields: list[dict[str, Any]],
    claims: dict[tuple[str, str], ClaimRecord],
    mask: Mask,
    *,
    with_scope: bool,
) -> list[Column]:
    from sessiondb.core.generated import GENERATED_ID

    short = uids.shortened(session.uid for session in found)
    other_labels = ({key: value for key, value in (s["labels"] or {}).items() if key != TITLE} for s in fields)
    only_uuids_are_cut = all(len(s.id) <= _NARROWEST_ID or GENERATED_ID.fullmatch(s.id) for s in found)
    return [
        Column("ID", [s["id"] for s in fields], narrowest=_NARROWEST_ID, widens_last=only_uuids_are_cut),
        Column("UID", [short[s.uid] for s in found]),
        Column("SCOPE", [s["scope"] for s in fields if with_scope], narrowest=12, keep_end=True),
        Column("OWNER", [s["owner"] and s["owner"].pid for s in fields]),
        Column("LIVENESS", [s["liveness"] for s in fields]),
        Column("HOLDER", [words.holder(claims.get((s.scope, s.id))) for s in found]),
        Column("ENTRIES", list(map(_count, found))),
        Column("AGE", [words.age(s["created_at"]) for s in fields]),
        Column("IDLE", [words.age(s["updated_at"]) for s in fields]),
        Column("LABELS", list(map(words.labels, other_labels)), narrowest=10),
        Column("TITLE", [reading.title(s, mask) for s in found], narrowest=22),
    ]


def _count(session: Session) -> int | str | None:
    try:
        return session.count() or _count_in_a_page(session)
    except (CorruptError, NotFoundError, ValueError):  # it is not found if its name is damaged
        return "?"


def _count_in_a_page(session: Session) -> int | None:
    state = toolbox.of_protocol(session.protocol).layout.state(session)
    if not (name := state and state.conversation):
        return None
    stored = session._core.read(lambda tx: pages.text_if_small(tx, session._row.key, name, _MOST_BYTES_COUNTED))
    return len(listed) if isinstance(listed := stored and values.decode(stored), list) else None
