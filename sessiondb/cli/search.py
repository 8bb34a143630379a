"""`search`: the sessions in which some words occur."""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import click

from sessiondb import CorruptError, Hit, Session, Store, arguments
from sessiondb.cli import fitting, options, output, reading, selecting, stores, uids, words
from sessiondb.cli.exits import Failure
from sessiondb.cli.selecting import Selection
from sessiondb.core import masking, viewing
from sessiondb.messages.text import texts
from sessiondb.policy.mask import Mask

if TYPE_CHECKING:
    from sessiondb.search.query import Query

_LIMIT = 20
_INDENT = 4


class _Result(NamedTuple):
    """A hit, and what tells people which session it is in."""

    hit: Hit
    uid: str
    title: str | None
    updated_at: datetime | None  # None if it is damaged
    place: str | None  # unless that is where `show` looks first


@click.command()
@click.argument("parts", metavar="WORDS...", nargs=-1, required=True)
@options.any_scope
@options.label_filter
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=_LIMIT,
    metavar="N",
    help=f"At most this many sessions. Default: {_LIMIT}.",
)
@click.option("--exact", is_flag=True, help="Only where all the words, as typed, are in one message, page or label.")
@selecting.selection
@options.as_json
def search(
    parts: tuple[str, ...],
    scope: str | None,
    labels: tuple[str, ...],
    limit: int,
    exact: bool,
    chosen: Selection,
    as_json: bool,
) -> None:
    """Find sessions by what was said in them, the best first.

    Type what you remember: some words, a question, an error. Sessions with all the words come first. 'migrat*' (a
    word's start) and '"a phrase"' (with both kinds of quotes) must be there. Under each result is the command that
    opens it.
    """
    from sessiondb.search import finding, index, snippets
    from sessiondb.search.query import Query

    text, wanted, limit = " ".join(parts), options.wanted_labels(labels), arguments.count(limit, "limit")
    with stores.to_change() as db:  # only the index is changed
        query, only = Query(text, exact=exact), chosen.filter(db, scope, wanted)  # errors need not wait for the index
        with output.progress("Indexing sessions", in_bytes=False) as tell:
            is_indexed = index.catch_up(db._core, finding.selected_by(only), tell)
        with contextlib.nullcontext() if is_indexed else db.snapshot():  # in which it does not try to index again
            hits = finding.in_store(db._core, query, only, limit, chosen.accepts)
        with db.snapshot():
            results = list(_results(db, hits, query, options.mask()))
            hint = None if results else stores.scope_hint(db, scope)
        store = [f"--db={db.location}"] if options.target() else []
    if as_json:
        output.say_json(
            [{**r.hit._asdict(), "uid": r.uid, "title": r.title, "updated_at": r.updated_at} for r in results]
        )
        return
    short = uids.shortened(result.uid for result in results)
    for result in results:
        _say_heading(result, short[result.uid])
        spans = [place[:2] for place in snippets.places(query, result.hit.snippet)]
        output.say_styled(_highlighted(result.hit.snippet, spans), indent=_INDENT, wrap=True)
        if notes := "; ".join(filter(None, [result.place, None if result.hit.complete else "lacks some of the words"])):
            output.say_styled([(f"({notes})", "dim")], indent=_INDENT, wrap=True)
        around = [f"--around={result.hit.entry}"] if result.hit.entry else []
        output.say_styled([(_command("sessiondb", "show", short[result.uid], *around, *store), "dim")], indent=_INDENT)
    if not results and sys.stdout.isatty():
        output.say("Nothing found.")
    if not results and not exact and len(query.terms) > 1 and any(term.is_required for term in query.terms):
        output.complain('a "phrase" or a prefix* must be there as typed; try without the quotation marks and stars')
    if hint:
        output.complain(hint)


def _results(db: Store, hits: list[Hit], query: "Query", mask: Mask) -> Iterator[_Result]:
    for hit in hits:
        with contextlib.suppress(Failure):  # it has been deleted or moved since
            session = stores.find(db, hit.id, hit.scope)
            updated_at = reading.Reader(db).session(session)["updated_at"]
            shown, place = _masked(session, hit, query, mask) if mask else hit, _place(session, hit, mask)
            yield _Result(shown, session.uid, reading.title(session, mask), updated_at, place)


def _masked(session: Session, hit: Hit, query: "Query", mask: Mask) -> Hit:
    """The snippet is cut again from the masked value, as the first cut may have gone through a match."""
    from sessiondb.search import snippets

    view, found = session._core.read(lambda tx: viewing.tool_of(tx, session._row.key)).view, []
    with contextlib.suppress(CorruptError, KeyError):  # it may have gone since
        if hit.entry and (entry := session.entry(hit.entry)):
            found = texts(view.read(mask.value(entry.data), entry.kind))
        elif hit.page:
            found = texts(view.read_page(hit.page, mask.value(session.pages[hit.page])))
        elif not hit.entry:
            found = [*masking.labels(session, mask).values(), *texts(view.read_data(mask.value(session.data)))]
            outside_the_log = (value for entry, value in view.current(session, "main") or () if entry is None)
            found += (text for value in outside_the_log for text in texts(view.read(mask.value(value))))
    scope, id, entry_id, page = map(mask.value, hit[:4])
    return Hit(scope, id, entry_id, page, snippets.snippet(query, map(mask.text, found)), hit.complete)


def _place(session: Session, hit: Hit, mask: Mask) -> str | None:
    with contextlib.suppress(CorruptError):
        if hit.entry and (branch := stores.branch_with(session, hit.entry)) not in ("main", None):
            return f"on branch {mask.value(branch)!r}"
    return hit.page and f"in page {mask.text(hit.page)!r}"


def _command(*parts: str) -> str:
    """As it is typed in this system's shell."""
    if os.name == "nt":  # where PowerShell has its own use for @
        return " ".join(part if part.isalpha() else f'"{part}"' for part in parts)
    return shlex.join(parts)


def _say_heading(result: _Result, uid: str) -> None:
    title, age = output.cell_text(result.title or result.hit.id), f"{words.age(result.updated_at)} ago"
    scope = result.hit.scope and output.cell_text(result.hit.scope)
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - len(f"{uid}{output.GAP * 2}{age}")
        if scope:  # it has a third, or what the title leaves
            room -= len(output.GAP)
            scope = fitting.cut(scope, max(room // 3, room - output.width(title)), keep_end=True)
        title = fitting.cut(title, room - output.width(scope))
    details = "".join(output.GAP + detail for detail in (age, scope) if detail)
    output.say_styled([(uid, "cyan"), (output.GAP, ""), (title, "bold"), (details, "dim")])


def _highlighted(snippet: str, spans: list[tuple[int, int]]) -> list[tuple[str, str]]:
    """The spans are in order, and may overlap."""
    pieces, done = [], 0
    for start, end in spans:
        if end > done:
            pieces += [(snippet[done:start], ""), (snippet[max(start, done) : end], "bold yellow")]
            done = end
    return [*pieces, (snippet[done:], "")]
