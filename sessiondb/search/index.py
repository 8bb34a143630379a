"""Keeps the index up to date. Only searches do so: no write to the store knows of it.

Every write moves a session's revision, so comparing revisions shows which sessions to look at. Entries never change
and their keys are not reused, so of those only the new ones are read. Redaction is the exception, and ends the index.

An entry's words depend on its session's tool, which a label can change, and in which forks can differ. So a run has a
shelf for each tool that has read it.
"""

import collections
import functools
import math
import os
from collections.abc import Callable, Collection
from typing import Protocol

from sessiondb import messages
from sessiondb.core import walk
from sessiondb.core.history import tree
from sessiondb.core.history.tree import Stretch
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.engine.search_index import FAMILY, BadIndex, SearchIndex, UnusableIndex
from sessiondb.errors import BusyError, CorruptError, log_failure
from sessiondb.rows import housekeeping, runs, search, sessions
from sessiondb.rows.search import Covered, Run, Stamp, State, Value
from sessiondb.search import shelves, words
from sessiondb.search.contents import Contents, Text
from sessiondb.system import callers

BYTES_PER_STEP = 2 * 1024 * 1024  # of stored values. A writer may wait for a step's snapshot, and other searches do.
FEW = 256  # so many sessions are looked up one by one, so that the others cost nothing
_LEAST_SIZE, _SESSION_SIZE = 100, 2000  # what the smallest value, and a session itself, count as
_HARMLESS_WASTE = 4 * 1024 * 1024
_UNFINISHED, _NOTHING = ("", 0, 0), Covered("", None, [], 0)  # of a session that is partly indexed

Progress = Callable[[int, int], object]  # sessions done, and in all
Wanted = Callable[[Transaction], Collection[int] | None]  # the keys of the sessions to search, or None for all
Runs = dict[tuple[int, str], Run]  # by run and tool


class Build(Protocol):
    """Work on the index that is done in steps."""

    waiting: collections.deque[int]
    total: int

    def step(self, tx: Transaction, index: SearchIndex) -> bool:
        """Returns whether there is more to do."""


def may_update(core: Core) -> bool:
    """Not inside a block, which may see what is not committed, or is no longer there."""
    engine = core.engine
    return engine.search_index() is not None and not (engine.settings.readonly or engine.in_block())


def catch_up(core: Core, wanted: Wanted, progress: Progress | None = None) -> bool:
    """Index what is new in those sessions. Returns whether it could."""
    return run_build(core, _Build(wanted), progress)


def run_build(core: Core, build: Build, progress: Progress | None) -> bool:
    """Take its steps, each a transaction on the index. Returns whether it could."""
    home = core.engine.search_index()
    if home is None or not may_update(core):
        return False
    for tries_left in (2, 1, 0):
        try:
            try:
                while home.update(build.step):
                    stop_if_cancelled()
                    if progress:
                        progress(build.total - len(build.waiting), build.total)
                return True
            except BadIndex:
                if not tries_left:
                    raise
                home.remove()
        except UnusableIndex as error:
            log_failure("the search index was not brought up to date, so searches scan", error)
            break
    return False


def stop_if_cancelled() -> None:
    if not callers.next_wait(math.inf):
        raise BusyError("the search was cancelled")


def require_current(tx: Transaction, index: SearchIndex) -> State | None:
    """Raises if the index is of no use. None if it is empty."""
    state = search.state(index)
    if state and state.made_for != _purpose(tx):
        raise BadIndex("the index is of another version or store, or older than a redaction")
    return state


def _purpose(tx: Transaction) -> str:
    return f"{words.VERSION} {messages.VERSION} {housekeeping.last_erasure(tx)}"


def changed_sessions(tx: Transaction, index: SearchIndex, keys: Collection[int] | None) -> set[int]:
    """Of those keys, or of all, the ones whose sessions are new, written or gone since they were indexed."""
    if keys is not None and len(keys) <= FEW:
        return search.differing_among(tx, index, keys)
    changed = {
        key for block in search.differing_blocks(tx, index) for key in search.differing_in_block(tx, index, block)
    }
    return changed if keys is None else changed.intersection(keys)


def is_of_this_store(tx: Transaction, run: Run) -> bool:
    """A store that was replaced by an older copy gives the same keys to other entries. A prune's cut seals the run."""
    stamp = search.entry_stamp(tx, run.top)
    return runs.is_sealed(tx, run.run) if stamp is None else stamp == run.top_stamp


def lacking_entries(
    tx: Transaction, covered: Covered, known: Callable[[int], Run | None]
) -> list[tuple[Stretch, int | None]]:
    """Each stretch that no shelf has, with its run's parent. The oldest come first, so no shelf lacks its ancestors."""
    tops: dict[int, tuple[int, int, int | None]] = {}
    tip: int | None
    for tip in sorted({covered.tip or 0, *(high for _, high in covered.stretches)} - {0}, reverse=True):
        while tip is not None:
            if (run := runs.run_of(tip)) in tops:
                tops[run] = tops[run][0], max(tip, tops[run][1]), tops[run][2]
                break
            if shelved := known(run):
                tops[run] = shelved.top + 1, tip, shelved.parent
                break
            parent = tree.parent_of(tx, run)
            tops[run], tip = (runs.first_key(run, parent), tip, parent), parent
    return [(Stretch(low, high), parent) for low, high, parent in sorted(tops.values()) if low <= high]


def numbered(shelf: int, depth: int, text: Text) -> tuple[int, str]:
    """A value's number and its words."""
    found = words.of(text.texts)
    return shelves.number(shelf, depth, len(found), is_printed=text.is_printed), found


class _Build:
    """The sessions that are yet to be indexed. Other searches may do some of them, or drop the index meanwhile."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._left_as: State | None = None
        self._plans: dict[tuple[int, Stamp], _Plan] = {}
        self.waiting: collections.deque[int] = collections.deque()
        self.total = 0

    def step(self, tx: Transaction, index: SearchIndex) -> bool:
        state = require_current(tx, index) or State(_purpose(tx), os.urandom(8).hex(), 0, 0, 0)
        if not self._left_as or state.generation != self._left_as.generation:
            self.waiting = collections.deque(sorted(changed_sessions(tx, index, self._wanted(tx))))
            self.total = len(self.waiting)
        step = _Step(tx, index, state, self._plans if state == self._left_as else {})
        self._plans = {}  # unless this step ends well
        while self.waiting and step.room > 0 and step.update(self.waiting[0]):
            self.waiting.popleft()
        self._left_as, self._plans = step.finish(), step.plans
        return bool(self.waiting)


class _Plan:
    """What is left of a session's values that are no entries. It is kept between steps, as listing them all is slow."""

    def __init__(self, contents: Contents, indexed: list[Value]) -> None:
        stamps = contents.stamps()
        self.covered, self.is_damaged = contents.covered(len(stamps)), False
        self.gone = [value for value in indexed if stamps.get(value.name) != value.stamp]
        self.lacking = sorted(stamps.items() - {(value.name, value.stamp) for value in indexed})


class _Step:
    """One transaction's changes to the index."""

    def __init__(
        self, tx: Transaction, index: SearchIndex, state: State, plans: dict[tuple[int, Stamp], _Plan]
    ) -> None:
        self._tx, self._index, self._state, self.plans = tx, index, state, plans
        self._shelves, self._size, self._waste = state.shelves, state.size, state.waste
        self._new: list[tuple[int, str]] = []
        self._values: list[Value] = []
        self._blocks: set[int] = set()
        self._runs_of = functools.cache(lambda family: search.runs_of(index, [family]))
        self.room = BYTES_PER_STEP

    def update(self, session: int) -> bool:
        """False if the step had no room for all of it."""
        tx, index = self._tx, self._index
        stamp, (indexed, family) = search.stored_stamp(tx, session), search.indexed_stamp(index, session)
        if stamp == indexed:
            return True
        self._blocks.add(session >> search.BLOCK_BITS)
        self.room -= _SESSION_SIZE
        if indexed:
            search.delete_session(index, session)
        if stamp is None:
            self._remove_values(search.values_of(index, [session]))
            self._remove_runs(family)
            return True
        family, is_done, is_whole = sessions.log_state(tx, session).family, True, False
        try:
            contents = Contents.of(tx, session)
            plan = self.plans.pop((session, stamp), None)
            plan = plan or _Plan(contents, search.values_of(index, [session]) if indexed else [])
            is_done = self._add_values(contents, family, plan) and self._add_entries(contents, family, plan.covered)
            is_whole = is_done and not plan.is_damaged
            if not is_done:
                self.plans = {(session, stamp): plan}
        except CorruptError:
            pass  # each search then scans what the index lacks of it, and reports the damage
        if is_whole:
            assert plan
            search.add_session(index, session, stamp, family, plan.covered)
        else:
            search.add_session(index, session, _UNFINISHED, family, _NOTHING)
        return is_done

    def finish(self) -> State:
        if self._waste > max(self._size // 2, _HARMLESS_WASTE) or self._shelves > shelves.MOST // 2:
            raise BadIndex("most of the index is of values that are gone")
        if self._new:
            self._index.add(sorted(self._new))
        search.add_values(self._index, self._values)
        for block in self._blocks:
            search.summarise(self._index, block)
        search.put_state(self._index, state := State(*self._state[:2], self._shelves, self._size, self._waste))
        return state

    def _add_values(self, contents: Contents, family: int, plan: _Plan) -> bool:
        self._remove_values(plan.gone)
        plan.gone = []
        while plan.lacking:
            name, stamp = plan.lacking.pop()
            try:
                text = contents.of_value(name)
            except CorruptError:
                plan.is_damaged = True
                continue
            shelf = -self._new_shelf()
            self._values.append(Value(shelf, contents.row.key, name, stamp, self._add(shelf, 0, text, family)))
            if self.room <= 0:
                break
        return not plan.lacking

    def _add_entries(self, contents: Contents, family: int, covered: Covered) -> bool:
        def known(run: int) -> Run | None:
            if (found := shelved.get((run, covered.tool))) and not is_of_this_store(self._tx, found):
                raise BadIndex("the store has been replaced by another")
            return found

        shelved = self._runs_of(family)
        for stretch, parent in lacking_entries(self._tx, covered, known):
            name = runs.run_of(stretch.low), covered.tool
            run = shelved.get(name) or Run(self._new_shelf(), family, *name, parent, 0, "", 0)
            top, size, damage = run.top, run.size, None
            try:
                for entry in walk.entries_in(self._tx, stretch):
                    size += self._add(run.shelf, runs.depth_of(entry.key), contents.of_entry(entry), family)
                    top = entry.key
                    if self.room <= 0:
                        break
            except CorruptError as error:
                damage = error
            if top > run.top:
                shelved[name] = run._replace(top=top, top_stamp=str(search.entry_stamp(self._tx, top)), size=size)
                search.put_run(self._index, shelved[name])
            if damage:
                raise damage
            if self.room <= 0:
                return False
        return True

    def _new_shelf(self) -> int:
        self._shelves += 1
        return self._shelves

    def _add(self, shelf: int, depth: int, text: Text, family: int) -> int:
        """Returns its size."""
        number, found = numbered(shelf, depth, text)
        if not found.isspace():
            self._new.append((number, f"{found}{FAMILY}{family} "))
        size = max(text.size, _LEAST_SIZE)
        self.room -= size
        self._size += size
        return size

    def _remove_values(self, values: list[Value]) -> None:
        for value in values:
            search.delete_value(self._index, value.shelf)
            self._forget(value.shelf, value.size)

    def _remove_runs(self, family: int | None) -> None:
        """Once its last session has gone."""
        if family is None or sessions.any_in_family(self._tx, family) or search.has_family(self._index, family):
            return
        for run in self._runs_of(family).values():
            self._forget(run.shelf, run.size)
        search.delete_runs(self._index, family)

    def _forget(self, shelf: int, size: int) -> None:
        if self._index.forget(shelves.first(shelf), shelves.first(shelf + 1) - 1):
            self._size -= size
        else:
            self._waste += size
