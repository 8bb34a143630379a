"""`list`: a table of sessions."""

import sys
from typing import Any

import click

from sessiondb import ANY, ClaimRecord, CorruptError, Session
from sessiondb.cli import fitting, options, output, reading, stores, threads, titles, uids, words
from sessiondb.cli.fitting import Column
from sessiondb.core.labelling import TITLE

_NARROWEST_ID = 10
_MOST_BYTES_COUNTED = 1024 * 1024  # of a thread's messages, which must be read to be counted
_DISPENSABLE = ("AGE", "LABELS", "OWNER", "HOLDER", "SCOPE", "ENTRIES", "LIVENESS")


@click.command("list")
@options.any_scope
@options.label_filter
@click.option(
    "--no-label", "absent", metavar="KEY", multiple=True, help="Only those without this one. May be repeated."
)
@click.option("--parent", metavar="ID", help="Only the children of this session, such as its forks.")
@click.option("--no-parent", is_flag=True, help="Only sessions that have no parent.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many sessions.")
@click.option("--dead", is_flag=True, help="Also the sessions whose owner has died.")
@options.as_json
def list_(
    scope: str | None,
    labels: tuple[str, ...],
    absent: tuple[str, ...],
    parent: str | None,
    no_parent: bool,
    limit: int | None,
    dead: bool,
    as_json: bool,
) -> None:
    """List sessions, the last written first.

    Other commands take a UID, such as @3548f20b, in place of an id and its --scope. On a terminal the table is cut
    to fit; a pipe gets all of it.
    """
    if no_parent and parent is not None:
        raise click.UsageError("Give --parent or --no-parent, not both.")
    wanted = options.wanted_labels(labels, absent)
    with stores.to_read() as db, db.snapshot():
        if parent and (named := uids.resolve(db, parent, scope or "")).id != parent:
            scope, parent = named
        child_of = parent if no_parent or parent is not None else ANY
        reader = reading.Reader(db)
        found = db.list(scope=scope, labels=wanted, parent=child_of, limit=limit, dead=dead)
        sessions = [reader.session(session) for session in found]
        columns = [] if as_json else _columns(found, sessions, reader.claims(scope), with_scope=scope is None)
        hint = None if found else stores.scope_hint(db, scope)
    if as_json:
        output.say_json(sessions)
    elif found:
        fitting.say_table(columns, dispensable=_DISPENSABLE)
    else:
        output.say("No sessions." if sys.stdout.isatty() else "ID  UID")  # a script may count on a heading
        if hint:
            output.complain(hint)
    reader.finish()


def _columns(
    found: list[Session],
    sessions: list[dict[str, Any]],
    claims: dict[tuple[str, str], ClaimRecord],
    *,
    with_scope: bool,
) -> list[Column]:
    from sessiondb.core.loading import GENERATED_ID

    short = uids.shortened(session.uid for session in found)
    other_labels = ({key: value for key, value in s.labels.items() if key != TITLE} for s in found)
    only_uuids_are_cut = all(len(s.id) <= _NARROWEST_ID or GENERATED_ID.fullmatch(s.id) for s in found)
    return [
        Column("ID", [s.id for s in found], narrowest=_NARROWEST_ID, widens_last=only_uuids_are_cut),
        Column("UID", [short[s.uid] for s in found]),
        Column("SCOPE", [s.scope for s in found if with_scope], narrowest=12, keep_end=True),
        Column("OWNER", [s.owner and s.owner.pid for s in found]),
        Column("LIVENESS", [s["liveness"] for s in sessions]),
        Column("HOLDER", [words.holder(claims.get((s.scope, s.id))) for s in found]),
        Column("ENTRIES", list(map(_count, found))),
        Column("AGE", [words.age(s["created_at"]) for s in sessions]),
        Column("IDLE", [words.age(s["updated_at"]) for s in sessions]),
        Column("LABELS", list(map(words.labels, other_labels)), narrowest=10),
        Column("TITLE", list(map(titles.of, found)), narrowest=22),
    ]


def _count(session: Session) -> int | str | None:
    try:
        return session.count() or threads.count(session, _MOST_BYTES_COUNTED)
    except CorruptError:
        return "?"
