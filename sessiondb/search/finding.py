"""Reads the candidates of a search, and ranks those that match.

Ranking means reading, so only the newest matches are ranked: that bounds what a common word costs. They are taken in
the same order with and without the index, so the answer is the same too.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sessiondb import values
from sessiondb.core import labelling, viewing
from sessiondb.core.history import reading, tree
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, InvalidInputError, log_failure
from sessiondb.messages.view import View
from sessiondb.process import Judge
from sessiondb.records import Hit, Name
from sessiondb.rows import entries, listing
from sessiondb.rows.entries import EntryRow
from sessiondb.rows.sessions import SessionRow
from sessiondb.search import candidates, contents, index
from sessiondb.search.candidates import Everything
from sessiondb.search.words import Query

_LONGEST_QUERY = 1000
_RANKED, _RANKED_IN_A_SESSION = 200, 25
_WEIGHT_OF_A_TITLE, _WEIGHT_OF_A_LABEL = 2, 0.001  # many sessions share a label, and nobody said it
_LARGEST_KEPT = 20_000

Check = Callable[[Transaction], object]
Accept = Callable[[Transaction, SessionRow], bool]

_score = operator.attrgetter("score")


class _Text(NamedTuple):
    """The texts of one value, and where that is."""

    texts: list[str] | None  # None if it is damaged
    entry: str | None = None
    page: str | None = None
    weight: float = 1
    key: int = 0  # of the entry


class _Match(NamedTuple):
    """A value that matches."""

    score: float
    name: Name
    value: _Text


def parse(text: object) -> Query:
    if not isinstance(text, str):
        raise InvalidInputError(f"the text to search for must be a str, not {type(text).__name__}")
    if len(text) > _LONGEST_QUERY:
        raise InvalidInputError(f"the text to search for is longer than {_LONGEST_QUERY:,} characters; use a part")
    return Query(text)


def in_store(
    core: Core, query: Query, wanted: listing.Filter, limit: int | None, accept: Accept | None = None
) -> list[Hit]:
    """The best match of each session. `accept` narrows them further than SQL can."""

    def work(tx: Transaction, where: Everything) -> list[Hit]:
        keys, judge, best, ranked = where.sessions(tx), Judge(), [], 0
        for row in listing.newest_first(tx, wanted) if keys is None else listing.among(tx, wanted, keys):
            if not judge.is_dead(row.owner) and (accept is None or accept(tx, row)):
                most = _RANKED_IN_A_SESSION if ranked < _RANKED else 1
                if found := list(itertools.islice(_matches(tx, query, row, where), most)):
                    best.append(_shortened(query, max(_each_once(tx, row, found), key=_score, default=found[0])))
                    ranked += len(found)
                if limit is not None and len(best) >= limit and ranked >= _RANKED:
                    break
        return _best_first(query, best, limit)

    return candidates.read_with(core, query, None, work) if query.terms and limit != 0 else core.read(lambda _: [])


def in_session(core: Core, query: Query, row: SessionRow, limit: int | None, check: Check) -> list[Hit]:
    """`check` raises if the session has gone."""

    def work(tx: Transaction, where: Everything) -> list[Hit]:
        check(tx)
        found = itertools.islice(_matches(tx, query, row, where), None if limit is None else max(limit, _RANKED))
        return _best_first(query, _each_once(tx, row, [_shortened(query, match) for match in found]), limit)

    core.read(check, row.name)
    return candidates.read_with(core, query, row, work) if query.terms and limit != 0 else []


def _each_once(tx: Transaction, row: SessionRow, found: list[_Match]) -> list[_Match]:
    """Without second copies. They have the words of the first, so the view needs to see only the matches."""
    keys = sorted(match.value.key for match in found if match.value.key)
    if len(keys) < 2 or (view := viewing.tool_of(tx, row.key).view).in_context is View.in_context:
        return found
    seeing, copies = view(), set()
    for entry in _entries(tx, iter(keys)):
        said = seeing.see(values.decode(entry.stored), entry.kind)
        if said.is_aside and not said.title:
            copies.add(entry.key)
    return [match for match in found if match.value.key not in copies]


def _best_first(query: Query, found: list[_Match], limit: int | None) -> list[Hit]:
    """Of equals, the newest."""
    best = sorted(found, key=_score, reverse=True)[:limit]
    return [Hit(*name, value.entry, value.page, query.snippet(value.texts or ())) for _, name, value in best]


def _shortened(query: Query, match: _Match) -> _Match:
    """Many are kept until the best are known. Only those need a snippet, but a large text makes way for its own."""
    texts = match.value.texts or []
    if sum(map(len, texts)) < _LARGEST_KEPT:
        return match
    return match._replace(value=match.value._replace(texts=[query.snippet(texts)]))


def _matches(tx: Transaction, query: Query, row: SessionRow, where: Everything) -> Iterator[_Match]:
    try:
        for value in _values(tx, row.key, where):
            if value.texts is None:
                place = (
                    f"entry {value.entry!r}" if value.entry else f"page {value.page!r}" if value.page else "the data"
                )
                log_failure(f"{place} of {row.name} was left out of a search", CorruptError("it is damaged"))
            elif score := query.score(value.texts):
                yield _Match(score * value.weight, row.name, value)
    except CorruptError as error:
        log_failure(f"part of {row.name} was left out of a search", error)


def _values(tx: Transaction, session: int, where: Everything) -> Iterator[_Text]:
    """Labels, data, entries from the newest, and pages."""
    pages, tool = where.pages(tx, session), functools.cache(lambda: viewing.tool_of(tx, session))
    if contents.OWN in pages:
        for name, label in contents.label_texts(tx, session).items():
            yield _Text([label], weight=_WEIGHT_OF_A_TITLE if name == labelling.TITLE else _WEIGHT_OF_A_LABEL)
        yield _Text(contents.of_page(tool(), contents.OWN, contents.stored(tx, session, contents.OWN)))
    stretches = where.stretches(tx, session)
    for entry in _entries(tx, itertools.chain.from_iterable(where.entries(session, part) for part in stretches)):
        yield _Text(contents.of_entry(tool(), entry), entry=entry.id, key=entry.key)
    for page in pages:
        if page != contents.OWN:
            index.stop_if_cancelled()
            yield _Text(contents.of_page(tool(), page, contents.stored(tx, session, page)), page=page)


def _entries(tx: Transaction, keys: Iterator[int]) -> Iterator[EntryRow]:
    size = 2  # the first may be enough
    while batch := list(itertools.islice(keys, size)):
        index.stop_if_cancelled()
        found = entries.read(tx, batch)
        yield from (reading.whole(tx, found[key]) for key in batch if key in found)
        if len(found) < len(batch):
            raise tree.broken()
        size = min(size * 2, reading.ENTRIES_PER_STEP)
