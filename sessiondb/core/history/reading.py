"""Streams entries in steps, each step a transaction of its own."""

import heapq
import itertools
import math
import operator
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sessiondb import values
from sessiondb.core.history import tree
from sessiondb.core.history.finding import Finder
from sessiondb.core.history.tree import Stretch
from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, ConflictError, CorruptError, NotFoundError, SessionDBError
from sessiondb.records import Entry, Name, to_datetime
from sessiondb.rows import branches, entries, housekeeping, revisions, runs
from sessiondb.rows.entries import EntryRow, Streamed
from sessiondb.rows.runs import depth_of, run_of

ENTRIES_PER_STEP = 256

Read = Callable[[Callable[[Transaction], Any]], Any]

_stored = operator.itemgetter(-1)
_chained = itertools.chain.from_iterable


class Query(NamedTuple):
    """The arguments of `Session.entries`."""

    branch: str | None
    last: int | None
    after: str | None
    kind: str | None
    reverse: bool
    before: str | None


class Reader:
    """Streams the entries that answered a query when it was made. Later appends and rewinds do not change them."""

    _tx: Transaction  # that of the current step, through which the generators below read

    def __init__(self, read: Read, session: int, name: Name, query: Query, finder: Finder | None = None) -> None:
        self._finder = finder or Finder(session)
        self._read, self._session, self._name, self._query = read, session, name, query
        self._keys: Iterator[int] | None = None
        self._deletions: object = None
        self._rolled_back = False

    def stream(self) -> Iterator[Entry]:
        """The first step is taken now, so that a bad query fails at the call."""
        return self._entries(self._read(self._step))

    def _entries(self, rows: list[Streamed]) -> Iterator[Entry]:
        while True:
            for key, id, parent, kind, created_at, stored in rows:
                if self._query.kind in (None, kind):
                    if stored is None:
                        stored = self._value(key)
                    try:
                        data = values.decode(stored)
                    except ValueError:
                        raise _damaged(self._name, id) from None
                    yield Entry(id, parent, kind, data, to_datetime(created_at))
            if len(rows) < ENTRIES_PER_STEP:
                return
            rows = self._read(self._step)

    def _step(self, tx: Transaction) -> list[Streamed]:
        self._tx = tx
        self._require_not_rolled_back()
        if self._keys is None:
            return self._first_step(tx)
        try:
            return self._rows(list(itertools.islice(self._keys, ENTRIES_PER_STEP)), self._query.kind)
        except CorruptError:
            raise self._missing(tx) from None

    def _first_step(self, tx: Transaction) -> list[Streamed]:
        if self._session in tx.written:  # the keys of entries that are rolled back are given out again
            tx.on_rollback(lambda: setattr(self, "_rolled_back", True))
        self._keys = self._plan()
        rows = self._step(tx)
        if len(rows) == ENTRIES_PER_STEP or None in map(_stored, rows):  # a prune could come before the rest is read
            self._deletions = housekeeping.deletions(tx)
        return rows

    def _rows(self, keys: list[int], kind: str | None) -> list[Streamed]:
        if not keys:
            return []
        low, high = sorted((keys[0], keys[-1]))
        # A run's keys come in order, so these ends leave no room for another's.
        if low < high == low + len(keys) - 1:
            rows = entries.read_range(self._tx, low, high, kind)[:: 1 if keys[0] == low else -1]
        else:
            found = entries.read(self._tx, keys, kind)
            rows = [(r.key, r.id, r.parent_id, r.kind, r.created_at, r.stored) for r in map(found.get, keys) if r]
        if len(rows) != len(keys):
            raise tree.broken()
        return rows

    def _value(self, key: int) -> object:
        def work(tx: Transaction) -> object:
            self._require_not_rolled_back()
            found = entries.value(tx, key)
            if found is None:
                raise self._missing(tx)
            return found[0]

        return self._read(work)

    def _require_not_rolled_back(self) -> None:
        if self._rolled_back:
            raise ConflictError(f"this read of {self._name} began in a transaction that was rolled back; read again")

    def _missing(self, tx: Transaction) -> SessionDBError:
        if self._deletions is None or housekeeping.deletions(tx) == self._deletions:
            return tree.broken()
        return ConflictError(
            f"entries of {self._name} were trimmed and pruned while they were being read; "
            "read again, or read inside snapshot()"
        )

    def _plan(self) -> Iterator[int]:
        """The keys to read, in order. Unless `last` is given, they are not yet filtered by kind."""
        branch, last, _, kind, reverse, _ = self._query
        if branch is not None and kind is None:
            return self._path(branch, reverse)  # which stops at the depth that `last` gives
        # `last` is found from the newest end.
        newest_first = reverse or last is not None
        keys = self._whole_tree(newest_first) if branch is None else self._path(branch, newest_first)
        if last is None:
            return keys
        keys = itertools.islice(keys if kind is None else self._of_kind(keys, kind), last)
        return keys if reverse else reversed(array("q", keys))

    def _of_kind(self, keys: Iterator[int], kind: str) -> Iterator[int]:
        size = 16
        while batch := list(itertools.islice(keys, size)):
            yield from (key for key, _, _, its, _, _ in self._rows(batch, "") if its == kind)  # "" matches no value
            size = ENTRIES_PER_STEP

    def _find(self, id: str | None) -> int | None:
        key = None if id is None else self._finder.find(self._tx, id)
        if id is not None and key is None:
            raise no_entry(self._name, id)
        return key

    def _find_on(self, branch: str, tip: int | None, id: str | None) -> int | None:
        key = self._find(id)
        if key is not None and not tree.is_on_path(self._tx, key, tip):
            raise NotFoundError(
                f"entry {id!r} is not on branch {branch!r} of {self._name}, which may have been "
                "rewound; read the branch from its start"
            )
        return key

    def _path(self, branch: str, newest_first: bool) -> Iterator[int]:
        found = tree.tip_of(self._tx, self._session, branch)
        if found is None:
            return iter(())
        tip, lowest = found.key, depth_of(self._find_on(branch, found.key, self._query.after)) + 1
        if before := self._find_on(branch, found.key, self._query.before):
            parent = tree.parent_of(self._tx, run_of(before))
            tip = parent if before == runs.first_key(run_of(before), parent) else before - 1
        if self._query.last is not None and self._query.kind is None:
            lowest = max(lowest, depth_of(tip) - self._query.last + 1)
        stretches = self._stretches_down(tip, lowest)
        if newest_first:
            return _chained(range(high, low - 1, -1) for low, high in stretches)
        return _oldest_first(array("q", _chained(stretches)))  # compact: there may be a run an entry

    def _stretches_down(self, tip: int | None, lowest: int) -> Iterator[Stretch]:
        limit = 1  # most paths are one run, which takes no recursive query
        while tip is not None and depth_of(tip) >= lowest:
            lineage = runs.lineage(self._tx, run_of(tip), down_to_depth=lowest, limit=limit)
            for link in lineage or [(0, None)]:
                assert tip is not None
                parent = tree.parent_of_run([link], run_of(tip))
                yield Stretch(runs.key_at(run_of(tip), max(lowest, depth_of(parent) + 1)), tip)
                tip = parent
            limit = min(limit * 64, 1024)

    def _whole_tree(self, newest_first: bool) -> Iterator[int]:
        floor, ceiling = self._seq_of(self._query.after) or 0, self._seq_of(self._query.before) or math.inf
        stretches = tree.reach(self._tx, tree.all_tips(self._tx, self._session))
        merged = heapq.merge(*(self._sequenced(stretch, newest_first) for stretch in stretches), reverse=newest_first)
        within = itertools.takewhile(lambda pair: pair[0] > floor if newest_first else pair[0] < ceiling, merged)
        return (key for seq, key in within if floor < seq < ceiling)

    def _seq_of(self, id: str | None) -> int | None:
        key = self._find(id)
        return None if key is None else entries.sequence(self._tx, key, key)[0][0]

    def _sequenced(self, stretch: Stretch, newest_first: bool) -> Iterator[tuple[int, int]]:
        low, high = stretch
        size = 1  # the merge holds the first of every run at once
        while low <= high:
            size = min(size, high - low + 1)
            start = high - size + 1 if newest_first else low
            pairs = entries.sequence(self._tx, start, start + size - 1)
            if len(pairs) != size or not all(isinstance(seq, int) for seq, _ in pairs):
                raise tree.broken()
            yield from reversed(pairs) if newest_first else pairs
            low, high = (low, high - size) if newest_first else (low + size, high)
            size = min(size * 8, ENTRIES_PER_STEP)


class Remainder(Reader):
    """Streams the entries of a branch that are not in `given`, the last key of each run, and adds them to it."""

    revision: int  # of the session, when the branch was read

    def __init__(self, read: Read, session: int, name: Name, branch: str, given: dict[int, int]) -> None:
        super().__init__(read, session, name, Query(branch, None, None, None, False, None))
        self._branch, self._given = branch, given

    def stream(self) -> Iterator[Entry]:
        for entry in super().stream():
            key = next(self._keys_to_give)
            self._given[run_of(key)] = key
            yield entry

    def _plan(self) -> Iterator[int]:
        self.revision = revisions.of_session(self._tx, self._session)
        tip = tree.tip_of(self._tx, self._session, self._branch) or branches.NO_TIP
        ends = array("q")
        for low, high in self._stretches_down(tip.key, 1):
            last_given = self._given.get(run_of(high), 0)
            ends.extend((max(low, last_given + 1), high))
            if last_given:
                break
        keys, self._keys_to_give = itertools.tee(_oldest_first(ends))
        return keys


def _oldest_first(ends: "array[int]") -> Iterator[int]:
    """The keys of stretches, from their ends as listed newest first."""
    return _chained(range(ends[at], ends[at + 1] + 1) for at in range(len(ends) - 2, -1, -2))


def tail(tx: Transaction, tip: int | None, last: int | None) -> list[tuple[str, object]]:
    """The ids and stored values of the last entries on the way to `tip`, oldest first."""
    lowest = 1 if last is None or tip is None else max(depth_of(tree.whole_key(tip)) - last + 1, 1)
    parts = []
    while tip is not None and (wanted := depth_of(tree.whole_key(tip)) - lowest + 1) > 0:
        parts.append(found := entries.values_in(tx, tip - wanted + 1, tip))
        if len(found) == wanted:
            break
        depth, tip = depth_of(tip) - len(found), tree.parent_of(tx, run_of(tip))
        if not found or depth_of(tip) != depth:
            raise tree.broken()
    return list(_chained(reversed(parts)))


def decoded(rows: list[tuple[str, object]], name: Name) -> dict[str, Any]:
    """The values of what `tail` gave."""
    found = {}
    for id, stored in rows:
        try:
            found[id] = values.decode(stored)
        except ValueError:
            raise _damaged(name, id) from None
    return found


def read_one(tx: Transaction, key: int) -> EntryRow:
    row = entries.read(tx, [key]).get(key)
    if row is None:
        raise tree.broken()
    return whole(tx, row)


def whole(tx: Transaction, row: EntryRow) -> EntryRow:
    """With its value, even one too large to be read in a batch."""
    return row if row.stored is not None else row._replace(stored=(entries.value(tx, row.key) or (None,))[0])


def to_entry(row: EntryRow, name: Name) -> Entry:
    try:
        return Entry(row.id, row.parent_id, row.kind, values.decode(row.stored), to_datetime(row.created_at))
    except ValueError:
        raise _damaged(name, row.id) from None


def _damaged(name: Name, id: str) -> CorruptError:
    return CorruptError(f"entry {id!r} of {name} is damaged; read past it with `after`, {RECOVER}")


def no_entry(name: Name, id: str) -> NotFoundError:
    return NotFoundError(f"session {name} has no entry {id!r}; entries(None) lists those it has")
