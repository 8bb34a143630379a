"""Keeps the index up to date. Only searches do so: no write to the store knows of it.

Every write moves a session's revision, so comparing revisions shows which sessions to look at. Entries never change
and their keys are not reused, so of those only the new ones are read. Redaction is the exception, and ends the index.

An entry's words depend on its session's tool, which a label can change, and in which forks can differ. So a run is
indexed through each tool that has read it.
"""

import collections
import functools
import math
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sessiondb import messages, toolbox
from sessiondb.core import viewing, walk
from sessiondb.core.history import tree
from sessiondb.core.history.tree import Stretch
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.engine.search_index import ANY_WORD, BadIndex, SearchIndex, UnusableIndex
from sessiondb.errors import BusyError, CorruptError, log_failure
from sessiondb.rows import branches, housekeeping, runs, search, sessions
from sessiondb.rows.search import Run, State, Value
from sessiondb.search import contents, words
from sessiondb.system import callers
from sessiondb.toolbox import Tool

BYTES_PER_STEP = 2 * 1024 * 1024  # of stored values. A writer may wait for a step's snapshot, and other searches do.
_LEAST_SIZE, _SESSION_SIZE = 100, 2000  # what the smallest value, and a session itself, count as
_HARMLESS_WASTE = 4 * 1024 * 1024
_UNFINISHED = ("", 0, 0)  # the stamp of a session that is partly indexed

Progress = Callable[[int, int], object]  # sessions done, and in all


class Lack(NamedTuple):
    """What a session has, and the index has not."""

    pages: dict[str, str]  # with their stamps
    stretches: list[Stretch]


def may_update(core: Core) -> bool:
    """Not inside a block, which may see what is not committed, or is no longer there."""
    engine = core.engine
    return engine.search_index() is not None and not (engine.settings.readonly or engine.in_block())


def catch_up(core: Core, progress: Progress | None = None, session: int | None = None) -> bool:
    """Index what is new, in all sessions or in one. Returns whether it could."""
    home = core.engine.search_index()
    if home is None or not may_update(core):
        return False
    build = _Build(session)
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


def changed_sessions(tx: Transaction, index: SearchIndex, session: int | None) -> list[int]:
    """The keys of those that are new, written or gone since they were indexed."""
    ranges = [(session, session)] if session else map(search.keys_of_block, search.differing_blocks(tx, index))
    changed = []
    for keys in ranges:
        differing = search.stored_stamps(tx, *keys).items() ^ search.indexed_stamps(index, *keys).items()
        changed += sorted({key for key, _ in differing})
    return changed


def lack(tx: Transaction, index: SearchIndex, session: int) -> Lack:
    known = search.runs_of(index, sessions.log_state(tx, session).family)
    tool, stretches = viewing.tool_of(tx, session), contents.on_branches(tx, session)
    return Lack(_lacking_pages(tx, index, session, tool), _lacking_entries(tx, known, stretches, tool))


def _lacking_pages(tx: Transaction, index: SearchIndex, session: int, tool: Tool) -> dict[str, str]:
    indexed = {page: value.stamp for page, value in search.values_of(index, session).items()}
    return {page: stamp for page, stamp in contents.stamps(tx, session, tool).items() if indexed.get(page) != stamp}


def _lacking_entries(tx: Transaction, known: dict[int, Run], stretches: Iterable[Stretch], tool: Tool) -> list[Stretch]:
    lacking = []
    for low, high in stretches:
        run = known.get(runs.run_of(low))
        # The stamp, since a store that was replaced by its backup gives the same keys to other entries.
        if run and tool.name in run.tools and search.entry_stamp(tx, run.top) == run.top_stamp:
            low = max(low, run.top + 1)
        if low <= high:
            lacking.append(Stretch(low, high))
    return lacking


class _Build:
    """The sessions that are yet to be indexed. Other searches may do some of them, or drop the index meanwhile."""

    def __init__(self, session: int | None) -> None:
        self._session = session
        self._generation: str | None = None
        self.waiting: collections.deque[int] = collections.deque()
        self.total = 0

    def step(self, tx: Transaction, index: SearchIndex) -> bool:
        """Returns whether there is more to do."""
        state = require_current(tx, index) or State(_purpose(tx), os.urandom(8).hex(), 0, 0, 0)
        if state.generation != self._generation:
            self._generation = state.generation
            self.waiting = collections.deque(changed_sessions(tx, index, self._session))
            self.total = len(self.waiting)
        step = _Step(tx, index, state)
        while self.waiting and step.room > 0 and step.update(self.waiting[0]):
            self.waiting.popleft()
        step.finish()
        return bool(self.waiting)


class _Step:
    """One transaction's changes to the index."""

    def __init__(self, tx: Transaction, index: SearchIndex, state: State) -> None:
        self._tx, self._index, self._state = tx, index, state
        self._last_number, self._size, self._waste = state.last_number, state.size, state.waste
        self._new: dict[int, str] = {}
        self._blocks: set[int] = set()
        # So that forks do not each go over all that they share.
        self._walked: dict[str, dict[int, int]] = collections.defaultdict(dict)  # by tool
        self._runs_of = functools.cache(lambda family: search.runs_of(index, family))
        self.room = BYTES_PER_STEP

    def update(self, session: int) -> bool:
        """False if the step had no room for all of it."""
        tx, index = self._tx, self._index
        stamp = search.stored_stamps(tx, session, session).get(session)
        if stamp == search.indexed_stamps(index, session, session).get(session):
            return True
        self._blocks.add(session >> search.BLOCK_BITS)
        self.room -= _SESSION_SIZE
        family = search.pop_session(index, session)
        if stamp is None:
            self._remove_pages(session, keep=())
            self._remove_runs(family)
            return True
        family = sessions.log_state(tx, session).family
        try:
            tool = viewing.tool_of(tx, session)
            pages = _lacking_pages(tx, index, session, tool)
            new = tree.reach_further(
                tx, sorted(map(tree.whole_key, branches.tips(tx, session)), reverse=True), self._walked[tool.name]
            )
            stretches = _lacking_entries(tx, self._runs_of(family), new, tool)
            self._remove_pages(session, keep={contents.OWN, *search.page_stamps(tx, session)}.difference(pages))
            is_done = self._add_pages(session, pages, tool) and self._add_entries(family, stretches, tool)
        except CorruptError:  # each search then scans what the index lacks of it, and reports the damage
            is_done, stamp = True, _UNFINISHED
            self._walked.clear()
        search.put_session(index, session, stamp if is_done else _UNFINISHED, family)
        return is_done

    def finish(self) -> None:
        if self._waste > max(self._size // 2, _HARMLESS_WASTE):
            raise BadIndex("most of the index is of values that are gone")
        if self._new:
            self._index.add(sorted(self._new.items()))
        for block in self._blocks:
            search.summarise(self._index, block)
        search.put_state(self._index, State(*self._state[:2], self._last_number, self._size, self._waste))

    def _add_pages(self, session: int, pages: dict[str, str], tool: Tool) -> bool:
        for done, (page, stamp) in enumerate(pages.items()):
            if done and self.room <= 0:
                return False
            self._last_number += 1
            labels = contents.label_texts(self._tx, session).values() if page == contents.OWN else ()
            stored = contents.stored(self._tx, session, page)
            size = self._add(-self._last_number, stored, [contents.of_page(tool, page, stored), list(labels)])
            search.add_value(self._index, session, page, Value(self._last_number, stamp, size))
        return True

    def _add_entries(self, family: int, stretches: list[Stretch], tool: Tool) -> bool:
        known = self._runs_of(family)
        for stretch in stretches:
            run, size = runs.run_of(stretch.low), 0
            if (before := known.get(run)) and before.top + 1 == stretch.low:
                size = before.size
            elif before:
                self._waste += before.size  # it is indexed afresh
            names = sorted({tool.name, *(before.tools if before else ())})
            if before and names != before.tools:
                self._walked.clear()  # the run's top may now go down
            for entry in walk.entries_in(self._tx, stretch):
                read = [contents.of_entry(toolbox.named(name), entry) for name in names]
                size += self._add(entry.key, entry.stored, read)
                if self.room <= 0:
                    break
            known[run] = Run(entry.key, str(search.entry_stamp(self._tx, entry.key)), size, names)
            search.put_run(self._index, run, family, known[run])
            if entry.key < stretch.high or (self.room <= 0 and stretch != stretches[-1]):
                return False
        return True

    def _add(self, number: int, stored: object, read: list[list[str] | None]) -> int:
        """`read` has the value's texts, or None if it is damaged. Returns its size."""
        texts = [text for texts in read for text in texts or ()]
        found = ANY_WORD if None in read else words.Words(texts).for_index()
        if not found.isspace():
            self._new[number] = found
        size = max(len(stored) if isinstance(stored, str | bytes) else 0, _LEAST_SIZE)
        self.room -= size
        self._size += size
        return size

    def _remove_pages(self, session: int, keep: Iterable[str]) -> None:
        indexed = search.values_of(self._index, session)
        for value in map(indexed.__getitem__, indexed.keys() - keep):
            search.delete_value(self._index, value.number)
            self._forget(-value.number, -value.number, value.size)

    def _remove_runs(self, family: int | None) -> None:
        """Once its last session has gone."""
        if family is not None and not sessions.any_in_family(self._tx, family):
            for run, indexed in search.runs_of(self._index, family).items():
                search.delete_run(self._index, run)
                self._forget(runs.key_at(run, 0), runs.key_at(run, runs.MAX_DEPTH), indexed.size)

    def _forget(self, low: int, high: int, size: int) -> None:
        if self._index.forget(low, high):
            self._size -= size
        else:
            self._waste += size
