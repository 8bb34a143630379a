"""A search for a reader from whom some text is hidden.

The index has the hidden words too, so a guess such as `ghp_a*` would confirm a secret a letter at a time: by a hit, by
its being complete, or by its rank. So what only hidden text matches is struck out, and the sessions are ranked again.
"""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Collection

from sessiondb.core.history import reading
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.records import Hit
from sessiondb.rows import runs
from sessiondb.search import finding, matches, shelves, words
from sessiondb.search.contents import Contents
from sessiondb.search.matches import Candidate, Matches, Span
from sessiondb.search.query import Query
from sessiondb.search.ranking import Ranking

Screen = Callable[[Transaction, int], Contents]  # the session with a key, as the reader may see it


def search(
    core: Core, query: Query, keys: Callable[[Transaction], Collection[int]], screen: Screen, limit: int
) -> list[Hit]:
    """The best match of each session with one of the `keys`. The other sessions have no say in the ranking."""

    def work(tx: Transaction, found: Matches) -> list[Hit]:
        screened: set[int] = set()
        while True:
            ranking, hits, is_settled = Ranking(found), list[Hit](), True
            for ranked, _ in ranking.sessions:
                session = screen(tx, key := ranked.candidate.key)
                hits += itertools.islice(finding.hits_of(session, query, ranking, ranked), 1)
                if key not in screened:
                    screened.add(key)
                    is_settled &= not _strike_hidden(found, ranked.candidate, session)
                if len(hits) == limit:
                    break
            if is_settled:
                return hits

    return matches.read_with(core, query, keys, None, work) if query.terms else []


def _strike_hidden(found: Matches, candidate: Candidate, session: Contents) -> bool:
    """Returns whether there was any."""
    has_struck = False
    for span in found.spans_of(candidate):
        for number, terms in found.terms_in(span).items():
            shown = words.of(_texts(session, span, number))
            for at, (term, numbers) in enumerate(zip(found.query.terms, found.numbers, strict=True)):
                if terms >> at & 1 and not term.is_in(shown):
                    del numbers[bisect.bisect_left(numbers, number)]
                    has_struck = True
    return has_struck


def _texts(session: Contents, span: Span, number: int) -> list[str]:
    """Nothing of a damaged value."""
    with contextlib.suppress(CorruptError):
        if isinstance(span.place, str):
            return session.of_value(span.place).texts
        return session.of_entry(reading.read_one(session.tx, runs.key_at(span.place, shelves.depth_of(number)))).texts
    return []
