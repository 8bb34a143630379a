"""Reads the best matches from the store, as hits."""

import collections
import contextlib
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator

from sessiondb import arguments, toolbox, values
from sessiondb.core import viewing
from sessiondb.core.history import reading
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, InvalidInputError
from sessiondb.messages.view import View
from sessiondb.process import Judge
from sessiondb.records import Hit
from sessiondb.rows import listing, sessions, sources
from sessiondb.rows.sessions import SessionRow
from sessiondb.search import contents, index, matches, snippets, words
from sessiondb.search.contents import Contents
from sessiondb.search.matches import Matches
from sessiondb.search.query import Query
from sessiondb.search.ranking import Ranked, Ranking, Scored

Check = Callable[[Transaction], object]
Accept = Callable[[Transaction, SessionRow], bool]


def selected_by(only: listing.Filter) -> index.Wanted:
    return lambda tx: None if only == listing.EVERY else listing.keys_of(tx, only)


def in_store(
    core: Core, query: Query, only: listing.Filter, limit: int | None, accept: Accept | None = None
) -> list[Hit]:
    """The best match of each session. `accept` narrows them further than SQL can."""
    judge = Judge()

    def shown(tx: Transaction, row: SessionRow) -> bool:
        return not judge.is_dead(row.owner) and (accept is None or accept(tx, row))

    def hits(tx: Transaction, found: Matches) -> Iterator[Hit]:
        named = [row for row in listing.among(tx, only, _named(tx, only, query.text)) if shown(tx, row)]
        yield from (Hit(*row.name, None, None, query.text, True) for row in named)
        ranking, given = Ranking(found), {row.key for row in named}
        for ranked, _ in ranking.sessions:
            if (key := ranked.candidate.key) not in given and (row := sessions.with_key(tx, key)) and shown(tx, row):
                yield from itertools.islice(hits_of(Contents(tx, row), query, ranking, ranked), 1)

    if not query.terms or limit == 0:
        return core.read(lambda _: [])
    return matches.read_with(core, query, selected_by(only), None, lambda *work: _first(hits(*work), limit))


def in_session(core: Core, query: Query, row: SessionRow, limit: int | None, check: Check) -> list[Hit]:
    """`check` raises if the session has gone."""

    def work(tx: Transaction, found: Matches) -> list[Hit]:
        check(tx)
        ranking = Ranking(found)
        return _first(
            (hit for each, _ in ranking.sessions for hit in hits_of(Contents(tx, row), query, ranking, each)), limit
        )

    core.read(check, row.name)
    return matches.read_with(core, query, lambda _: [row.key], row.name, work) if query.terms and limit != 0 else []


def _first(hits: Iterable[Hit], limit: int | None) -> list[Hit]:
    return list(itertools.islice(hits, limit))


def _named(tx: Transaction, only: listing.Filter, text: str) -> Collection[int]:
    """The keys of the sessions for which that is their tool's own id."""
    try:
        id = arguments.id(text)
    except InvalidInputError:
        return ()
    imported = {row.session for row in sources.with_ids(tx, [sources.digest(tool, id) for tool in toolbox.NAMES])}
    kept = {key for key in listing.keys_of(tx, only, id) if viewing.tool_of(tx, key) is not toolbox.PLAIN}
    return {key for key in imported | kept if key is not None}


def hits_of(session: Contents, query: Query, ranking: Ranking, ranked: Ranked) -> Iterator[Hit]:
    scored, alike, copies = sorted(ranking.values(ranked.candidate)), collections.defaultdict(list), dict[int, bool]()
    for value in filter(operator.attrgetter("key"), scored):
        alike[value.likeness].append(value)
    for value in scored:
        index.stop_if_cancelled()
        if value.key and _is_copy(session, value, alike[value.likeness], copies):
            continue
        with matches.reporting_damage(session):
            texts, entry, page = _read(session, value)
            its_words = words.of(texts)  # it may have been changed by hand
            if any(term.is_in(its_words) for term in query.terms):
                yield Hit(*session.row.name, entry, page, snippets.snippet(query, texts), ranked.is_complete)


def _read(session: Contents, value: Scored) -> tuple[list[str], str | None, str | None]:
    """Its texts, and the entry or the page that it is."""
    if name := value.name:
        page = name.removeprefix(contents.PAGE) if name.startswith(contents.PAGE) else None
        return session.of_value(name).texts, None, page
    entry = reading.read_one(session.tx, value.key)
    return session.of_entry(entry).texts, entry.id, None


def _is_copy(session: Contents, value: Scored, alike: list[Scored], known: dict[int, bool]) -> bool:
    """A second copy is as long as its first, and has its terms. So the view needs to see only those that are alike."""
    if (view := session.tool.view).in_context is View.in_context or len(alike) < 2:
        return False
    if value.key not in known:
        seeing = view()
        for key in sorted(each.key for each in alike):
            known[key] = False
            with contextlib.suppress(CorruptError, ValueError):
                entry = reading.read_one(session.tx, key)
                said = seeing.see(values.decode(entry.stored), entry.kind)
                known[key] = said.is_aside and not said.title
    return known[value.key]
