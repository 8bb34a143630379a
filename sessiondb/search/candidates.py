"""Where a query may match: in the values that the index names, and in all those that it lacks."""

import bisect
import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from sessiondb import arguments
from sessiondb.core import walk
from sessiondb.core.history.tree import Stretch
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.engine.search_index import BadIndex, SearchIndex, UnusableIndex
from sessiondb.errors import CorruptError, log_event
from sessiondb.rows import pages, runs, search, sessions
from sessiondb.rows.sessions import SessionRow
from sessiondb.search import contents, index
from sessiondb.search.index import Lack
from sessiondb.search.words import Query

T = TypeVar("T")

# With more matches than that, a short scan of the newest sessions is likely to find enough, sooner than listing all.
_MANY, _SHORT_SCAN = 50_000, 1000


class Everything:
    """The candidates of a scan."""

    def sessions(self, tx: Transaction) -> set[int] | None:
        """Their keys, or None for all."""
        return None

    def pages(self, tx: Transaction, session: int) -> list[str]:
        """By name, so with `contents.OWN` first."""
        return [contents.OWN, *pages.names(tx, session, "")]

    def stretches(self, tx: Transaction, session: int) -> Iterable[Stretch]:
        return contents.on_branches(tx, session)

    def entries(self, session: int, stretch: Stretch) -> Iterable[int]:
        """Their keys, the newest first."""
        return range(stretch.high, stretch.low - 1, -1)


class _TooFew(Exception):
    """A short scan has not found enough."""


class _ShortScan(Everything):
    """The candidates for a very common word."""

    _left = _SHORT_SCAN

    def pages(self, tx: Transaction, session: int) -> list[str]:
        return list(map(self._counted, super().pages(tx, session)))

    def entries(self, session: int, stretch: Stretch) -> Iterable[int]:
        return map(self._counted, super().entries(session, stretch))

    def _counted(self, candidate: T) -> T:
        self._left -= 1
        if self._left < 0:
            raise _TooFew
        return candidate


class _Narrowed(Everything):
    """The candidates by the index, as of one snapshot of the store."""

    def __init__(self, numbers: list[int], values: Iterable[tuple[int, str]], lacks: dict[int, Lack | None]) -> None:
        """`lacks` has None for a session that must be scanned whole."""
        self._numbers, self._lacks = numbers, lacks
        self._seers: dict[int, set[int] | None] = {}  # by family; None while only one member has been asked about
        self._pages: defaultdict[int, set[str]] = defaultdict(set)
        for session, page in values:
            self._pages[session].add(page)

    def sessions(self, tx: Transaction) -> set[int]:
        found, at = [], bisect.bisect(self._numbers, 0)
        while at < len(self._numbers):
            found.append(run := runs.run_of(self._numbers[at]))
            at = bisect.bisect(self._numbers, runs.key_at(run, runs.MAX_DEPTH), at)
        return {*search.sessions_of_runs(tx, found), *self._pages, *self._lacks}

    def pages(self, tx: Transaction, session: int) -> list[str]:
        return super().pages(tx, session) if session in self._lacks else sorted(self._pages.get(session, ()))

    def stretches(self, tx: Transaction, session: int) -> Iterable[Stretch]:
        """Each of many forks would walk the history that they share, so one pass finds those that see a candidate."""
        family = sessions.log_state(tx, session).family
        if family in self._seers and self._seers[family] is None:
            with contextlib.suppress(CorruptError):
                self._seers[family] = self._seeing(tx, family)
        seers = self._seers.setdefault(family, None)
        return super().stretches(tx, session) if seers is None or session in seers or session in self._lacks else ()

    def _seeing(self, tx: Transaction, family: int) -> set[int]:
        places = {bisect.bisect(self._numbers, runs.key_at(run, 0)) for run in runs.in_family(tx, family)}
        firsts = [key for at in places for key in self._numbers[at : at + 1]]
        return {row.key for row in walk.Family(tx, family, sessions.in_family(tx, family)).seeing(firsts)}

    def entries(self, session: int, stretch: Stretch) -> Iterator[int]:
        low, high = stretch
        lack = self._lacks.get(session, Lack({}, []))
        if lacking := stretch if lack is None else next((part for part in lack.stretches if part.high == high), None):
            yield from super().entries(session, lacking)
            high = lacking.low - 1
        yield from reversed(self._numbers[bisect.bisect_left(self._numbers, low) : bisect.bisect(self._numbers, high)])


class _Behind(Exception):
    """The index lacks something, and this search may add it."""


def read_with(core: Core, query: Query, row: SessionRow | None, work: Callable[[Transaction, Everything], T]) -> T:
    """Call `work` on a snapshot, with the candidates in all sessions or in one."""
    home = core.engine.search_index()
    session, name = (row.key, row.name) if row else (None, None)

    def narrowed(tx: Transaction, *, must_be_whole: bool = False) -> T:
        assert home is not None
        look_up = functools.partial(_look_up, tx, query, session, must_be_whole)
        with contextlib.suppress(_TooFew):
            return work(tx, home.read(tx, functools.partial(look_up, _MANY)))
        return work(tx, home.read(tx, functools.partial(look_up, arguments.MAX_INTEGER)))

    # Most often nothing has changed. Else it catches up, and does so again if damage shows only in the query.
    for is_first in (True, False) if index.may_update(core) else ():
        try:
            return core.read(functools.partial(narrowed, must_be_whole=is_first), name)
        except _Behind:
            pass
        except BadIndex as error:
            if not is_first:
                log_event("info", "the search index of %r is made again: %s", core.engine.location, str(error))
                core.engine.remove_search_index()
        except UnusableIndex:
            break
        if not index.catch_up(core, session=session):
            break
    try:
        if home:
            return core.read(narrowed, name)
    except UnusableIndex as error:
        log_event("debug", "a search of %r scans: %s", core.engine.location, str(error))
    return core.read(lambda tx: work(tx, Everything()), name)


def _look_up(
    tx: Transaction, query: Query, session: int | None, must_be_whole: bool, most: int, found: SearchIndex
) -> Everything:
    is_empty = index.require_current(tx, found) is None
    changed = index.changed_sessions(tx, found, session)
    if must_be_whole and (changed or is_empty):
        raise _Behind
    if len(numbers := found.matching(query.terms, most)) == most:
        return _ShortScan()
    lacks: dict[int, Lack | None] = dict.fromkeys(changed)
    for key in changed:
        with contextlib.suppress(CorruptError):
            lacks[key] = index.lack(tx, found, key)
    values = search.values_numbered(found, [-number for number in numbers[: bisect.bisect(numbers, 0)]])
    return _Narrowed(numbers, values, lacks)
