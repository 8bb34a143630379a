"""Which values have each term of a query: by the index, and by a scan of all that it lacks."""

import bisect
import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, TypeVar

from sessiondb.core import walk
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.engine.search_index import FAMILY, BadIndex, Phrase, SearchIndex, UnusableIndex
from sessiondb.errors import CorruptError, log_event, log_failure
from sessiondb.records import Name
from sessiondb.rows import listing, runs, search, sessions
from sessiondb.rows.search import Run, Value
from sessiondb.search import index, shelves
from sessiondb.search.contents import Contents, Text
from sessiondb.search.index import Runs, Wanted
from sessiondb.search.query import Query

T = TypeVar("T")


class Span(NamedTuple):
    """Values of one shelf, by their depths."""

    shelf: int
    low: int
    high: int
    place: int | str  # the key of their run, or the name of a value that is no entry
    before: int | None = None  # an earlier span that belongs to it. So forks do not each list all that they share.

    def bounds(self) -> tuple[int, int, int, int]:
        """Where its numbers begin and end: those that were said, and those that were printed."""
        low, high = shelves.first(self.shelf, self.low), shelves.first(self.shelf, self.high + 1)
        return low, high, low + shelves.PRINTED, high + shelves.PRINTED


class Candidate(NamedTuple):
    """A session that may match."""

    key: int
    updated_at: int
    length: int  # how many values it has
    spans: list[int]


class Matches:
    """As of one snapshot of the store."""

    def __init__(self, query: Query, searched: int) -> None:
        self.query, self.searched = query, searched  # how many sessions
        self.numbers: list[list[int]] = [[] for _ in query.terms]  # in order. Those in no span are of no session.
        self.spans: list[Span] = []
        self.candidates: list[Candidate] = []
        self._paths: dict[tuple[int, int], int] = {}  # the span that ends with a shelf's entry

    def add_value(self, shelf: int, depth: int, text: Text) -> bool:
        """Returns whether it has any term."""
        number, words = index.numbered(shelf, depth, text)
        found = [numbers for numbers, term in zip(self.numbers, self.query.terms, strict=True) if term.is_in(words)]
        for numbers in found:
            numbers.append(number)
        return bool(found)

    def add_session(self, session: search.Session, shelved: Runs, others: Collection[tuple[int, str]]) -> None:
        """`others` has the shelf and the name of those of its values that are no entries, and may have a term."""
        tool, tip, stretches, length = session.covered
        own = [Span(shelf, 0, 0, name) for shelf, name in others]
        for low, high in stretches:
            if run := shelved.get((runs.run_of(low), tool)):
                own.append(Span(run.shelf, runs.depth_of(low), runs.depth_of(high), run.run))
        spans = list(range(len(self.spans), len(self.spans) + len(own)))
        self.spans += own
        if (path := self._path(tip, tool, shelved)) is not None:
            spans.append(path)
        if spans:
            time = session.updated_at if isinstance(session.updated_at, int) else 0  # it may be damaged
            self.candidates.append(Candidate(session.key, time, length, spans))

    def spans_of(self, candidate: Candidate) -> Iterator[Span]:
        at: int | None
        for at in candidate.spans:
            while at is not None:
                yield self.spans[at]
                at = self.spans[at].before

    def terms_in(self, span: Span) -> dict[int, int]:
        """The terms of each of its values that has any: by number, with a bit for each."""
        terms: dict[int, int] = {}
        for term, numbers in enumerate(self.numbers):
            said, said_end, printed, printed_end = (bisect.bisect_left(numbers, bound) for bound in span.bounds())
            for number in numbers[said:said_end] + numbers[printed:printed_end]:
                terms[number] = terms.get(number, 0) | 1 << term
        return terms

    def _path(self, tip: int | None, tool: str, shelved: Runs) -> int | None:
        new, at = [], None
        while tip is not None and (run := shelved.get((runs.run_of(tip), tool))):
            if (at := self._paths.get((run.shelf, tip))) is not None:
                break
            new.append((run, tip))
            tip = run.parent
        for run, tip in reversed(new):
            self.spans.append(Span(run.shelf, 0, runs.depth_of(tip), run.run, at))
            at = self._paths[run.shelf, tip] = len(self.spans) - 1
        return at


class _Lack(NamedTuple):
    """The sessions that must be scanned, and what the index has of them."""

    keys: Collection[int]
    runs: Runs
    values: list[Value]


class _Behind(Exception):
    """The index lacks something, and this search may add it."""


def read_with(
    core: Core, query: Query, wanted: Wanted, name: Name | None, work: Callable[[Transaction, Matches], T]
) -> T:
    """Call `work` on a snapshot, with the matches in those sessions. `name` is the one that an error is about."""
    home = core.engine.search_index()

    def by_index(tx: Transaction, *, must_be_whole: bool = False) -> T:
        assert home is not None
        keys = wanted(tx)
        found = Matches(query, sessions.count(tx) if keys is None else len(keys))
        _scan(tx, found, home.read(tx, functools.partial(_look_up, tx, found, keys, must_be_whole)))
        return work(tx, found)

    def by_scan(tx: Transaction) -> T:
        keys = listing.keys_of(tx, listing.EVERY) if (some := wanted(tx)) is None else some
        _scan(tx, found := Matches(query, len(keys)), _Lack(keys, {}, []))
        return work(tx, found)

    # Most often nothing has changed. Else it catches up, and does so again if damage shows only in the query.
    for is_first in (True, False) if index.may_update(core) else ():
        try:
            return core.read(functools.partial(by_index, must_be_whole=is_first), name)
        except _Behind:
            pass
        except BadIndex as error:
            if not is_first:
                log_event("info", "the search index of %r is made again: %s", core.engine.location, str(error))
                core.engine.remove_search_index()
        except UnusableIndex:
            break
        if not index.catch_up(core, wanted):
            break
    try:
        if home:
            return core.read(by_index, name)
    except UnusableIndex as error:
        log_event("debug", "a search of %r scans: %s", core.engine.location, str(error))
    return core.read(by_scan, name)


def _look_up(
    tx: Transaction, found: Matches, keys: Collection[int] | None, must_be_whole: bool, kept: SearchIndex
) -> _Lack:
    index.require_current(tx, kept)
    changed = index.changed_sessions(tx, kept, keys)
    if must_be_whole and changed:
        raise _Behind
    behind = search.sessions_with_keys(kept, changed)
    behind_families = {session.family for session in behind}
    for key in changed.difference(session.key for session in behind):  # a new fork has entries that are indexed
        with contextlib.suppress(CorruptError):
            behind_families.add(sessions.log_state(tx, key).family)
    within = []
    if keys is not None and len(keys) <= index.FEW:
        families = behind_families | {session.family for session in search.sessions_with_keys(kept, keys)}
        within.append(tuple(Phrase.of([f"{FAMILY}{family}"]) for family in families or [0]))
    for at, term in enumerate(found.query.terms):
        found.numbers[at] = kept.matching([*term.needs, *within])
        index.stop_if_cancelled()
    on = {shelf for numbers in found.numbers for shelf in shelves.among(numbers)}
    others = collections.defaultdict(list)
    for value in search.values_on(kept, (shelf for shelf in on if shelf < 0)):
        others[value.session].append((value.shelf, value.name))
    families = search.families_on(kept, (shelf for shelf in on if shelf > 0))
    shelved, members = search.runs_of(kept, families), search.sessions_of(kept, families)
    members += search.sessions_with_keys(kept, others.keys() - {session.key for session in members})
    for session in members:
        if session.key not in changed and (keys is None or session.key in keys):
            found.add_session(session, shelved, others.get(session.key, ()))
    return _Lack(changed, search.runs_of(kept, behind_families), search.values_of(kept, changed))


def _scan(tx: Transaction, found: Matches, lack: _Lack) -> None:
    if not lack.keys:
        return
    scan = _Scan(tx, found, lack)
    for key in sorted(lack.keys):
        if stamp := search.stored_stamp(tx, key):
            try:
                scan.add(key, stamp[2])
            except CorruptError as error:
                row = sessions.with_key(tx, key)
                log_failure(f"{row.name if row else 'a session'} was left out of a search", error)
    for numbers in found.numbers:
        numbers.sort()


class _Scan:
    """Does what a build would, in memory, and keeps only the query's terms."""

    def __init__(self, tx: Transaction, found: Matches, lack: _Lack) -> None:
        self._tx, self._found = tx, found
        self._values = {(value.session, value.name, value.stamp): value.shelf for value in lack.values}
        self._shelves = itertools.count(shelves.MOST, -1)  # from the other end than the index's
        self._runs: Runs = dict(lack.runs)
        self._checked: set[tuple[int, str]] = set()

    def add(self, key: int, updated_at: int) -> None:
        contents, others = Contents.of(self._tx, key), []
        stamps = contents.stamps()
        for name, stamp in stamps.items():
            index.stop_if_cancelled()
            if shelf := self._values.get((key, name, stamp)):
                others.append((shelf, name))
                continue
            with reporting_damage(contents):
                if self._found.add_value(shelf := -next(self._shelves), 0, contents.of_value(name)):
                    others.append((shelf, name))
        covered = contents.covered(len(stamps))
        for stretch, parent in index.lacking_entries(self._tx, covered, lambda run: self._known(run, covered.tool)):
            place = runs.run_of(stretch.low), covered.tool
            run = self._runs.get(place) or Run(next(self._shelves), 0, *place, parent, 0, "", 0)
            self._runs[place] = run._replace(top=stretch.high)
            self._checked.add(place)
            with reporting_damage(contents):
                for entry in walk.entries_in(self._tx, stretch):
                    index.stop_if_cancelled()
                    with reporting_damage(contents):
                        self._found.add_value(run.shelf, runs.depth_of(entry.key), contents.of_entry(entry))
        self._found.add_session(search.Session(key, updated_at, 0, covered), self._runs, others)

    def _known(self, run: int, tool: str) -> Run | None:
        """Not one whose top is newer than the snapshot."""
        if (run, tool) not in self._checked and (found := self._runs.get((run, tool))):
            self._checked.add((run, tool))
            if not index.is_of_this_store(self._tx, found):
                del self._runs[run, tool]
        return self._runs.get((run, tool))


@contextlib.contextmanager
def reporting_damage(contents: Contents) -> Iterator[None]:
    try:
        yield
    except CorruptError as error:
        log_failure(f"part of {contents.row.name} was left out of a search", error)
