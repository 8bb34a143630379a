"""Finds the calls in sessions, and keeps the tally of them up to date. A family is counted again when it is written."""

import collections
import hashlib
import os
from collections.abc import Iterable, Iterator

from sessiondb import messages, toolbox, values
from sessiondb.core import viewing, walk
from sessiondb.core.history import tree
from sessiondb.core.history.tree import Stretch
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.engine.search_index import SearchIndex
from sessiondb.errors import CorruptError
from sessiondb.messages.calls import Call, Meter, Record
from sessiondb.records import is_time
from sessiondb.rows import housekeeping, pages, runs, sessions, usage
from sessiondb.rows.sessions import SessionRow
from sessiondb.rows.usage import CallRow, Tallied
from sessiondb.search.index import BYTES_PER_STEP, Progress, run_build, stop_if_cancelled
from sessiondb.usage import prices

_SESSION_SIZE = 2000  # what a session itself counts as, towards a step
_LONGEST_MODEL = 200


def purpose(tx: Transaction) -> str:
    return f"{messages.VERSION} {prices.edition()} {housekeeping.last_erasure(tx)}"


def catch_up(core: Core, progress: Progress | None = None) -> tuple[str, str] | None:
    """Returns what the tally is then made for, or None if it cannot be written."""
    build = _Build()
    return build.made_for if run_build(core, build, progress) else None


class _Build:
    """The families that are yet to be counted. Another process may drop the tally meanwhile."""

    def __init__(self) -> None:
        self.made_for: tuple[str, str] | None = None
        self.waiting: collections.deque[int] = collections.deque()
        self.total = 0

    def step(self, tx: Transaction, index: SearchIndex) -> bool:
        found, before = usage.made_for(index), self.made_for
        self.made_for = None  # unless this step ends well
        if not found or found[0] != purpose(tx):
            usage.begin_again(index, *(found := (purpose(tx), os.urandom(8).hex())))
        if found != before:
            self.waiting = collections.deque(usage.changed_families(tx, index))
            self.total = len(self.waiting)
        room = BYTES_PER_STEP * 4
        while self.waiting and room > 0:
            room -= count_family(tx, index, self.waiting.popleft())
        self.made_for = found
        return bool(self.waiting)


def count_family(tx: Transaction, index: SearchIndex, key: int) -> int:
    """Each entry is read once, for the oldest session that sees it. Returns the bytes that it read."""
    usage.forget_family(index, key)
    family = walk.Family(tx, key, sessions.in_family(tx, key))
    readers = [_Reader(tx, row) for row in family.members]
    has_calls = sum(_store(index, reader.row, reader.tool, reader.calls(family)) for reader in readers) > 0
    for reader in readers:
        stamp = reader.row.key, reader.row.uid, reader.row.revision, reader.row.updated_at
        usage.add_session(index, stamp, key, Tallied(reader.tool.name, reader.is_damaged, has_calls))
    usage.settle(index, key)
    return sum(reader.size for reader in readers)


class _Reader:
    """One session's calls. It reads on past a damaged value, and says so."""

    def __init__(self, tx: Transaction, row: SessionRow) -> None:
        self._tx, self.row, self.size, self.is_damaged = tx, row, _SESSION_SIZE, False
        try:
            self.tool = viewing.tool_of(tx, sessions.sound(row).key)
        except CorruptError:
            self.tool, self.is_damaged = toolbox.PLAIN, True

    def calls(self, family: walk.Family) -> Iterator[Call]:
        if not (make := self.tool.meter).words:
            return
        try:
            for stretch in sorted(family.new_to(self.row.key)):
                meter = make()
                for _ in self._metered(meter, self._entries(self._before(stretch.low, meter.context))):
                    pass
                yield from self._metered(meter, self._entries([stretch]))
            yield from self._metered(make(), self._pages(make.pages))
        except CorruptError:
            self.is_damaged = True

    def _metered(self, meter: Meter, records: Iterable[Record]) -> Iterator[Call]:
        """The values are still as they are stored."""
        for name, time, stored in records:
            self.is_damaged |= stored is None or not is_time(time)
            if isinstance(stored, str) and is_time(time):
                self.size += len(stored)
                if any(map(stored.__contains__, meter.words)):
                    try:
                        value = values.decode(stored)
                    except ValueError:
                        self.is_damaged = True
                    else:
                        yield from meter.see(Record(str(name), time, value))
        yield from meter.finish()

    def _before(self, key: int, count: int) -> list[Stretch]:
        """So many entries on the way to that one."""
        if not count:
            return []
        parent = tree.parent_of(self._tx, runs.run_of(key))
        last = parent if key == runs.first_key(runs.run_of(key), parent) else key - 1
        found: list[Stretch] = []
        for low, high in tree.reach(self._tx, [] if last is None else [last]):
            found.insert(0, Stretch(max(low, high - count + 1), high))
            if (count := count - found[0].size) <= 0:
                break
        return found

    def _entries(self, stretches: Iterable[Stretch]) -> Iterator[Record]:
        for stretch in stretches:
            for entry in walk.entries_in(self._tx, stretch):
                yield Record(entry.id, entry.created_at, entry.stored)
            stop_if_cancelled()

    def _pages(self, prefixes: tuple[str, ...]) -> Iterator[Record]:
        for name in (name for prefix in prefixes for name in pages.names(self._tx, self.row.key, prefix)):
            page = pages.find(self._tx, self.row.key, name)
            yield Record(name, page.updated_at, page.stored) if page else Record(name, 0, None)


def _store(index: SearchIndex, row: SessionRow, tool: toolbox.Tool, calls: Iterable[Call]) -> int:
    """Returns how many were given that have tokens. Near repeats are merged here, so that each is priced once."""
    batch: dict[int, Call] = {}
    counted = 0

    def flush() -> None:
        usage.add_calls(index, [_to_row(row, digest, call) for digest, call in batch.items()])
        batch.clear()

    for call in calls:
        counted += any(call.tokens)
        digest = int.from_bytes(
            hashlib.blake2b(ascii((tool.name, call.key)).encode(), digest_size=8).digest(), signed=True
        )
        if (earlier := batch.get(digest)) is None:
            if len(batch) == usage.CALLS_PER_INSERT:
                flush()
            batch[digest] = call
        elif call.tokens.output > earlier.tokens.output:
            batch[digest] = call._replace(time=earlier.time)
    if batch:
        flush()
    return counted


def _to_row(row: SessionRow, digest: int, call: Call) -> CallRow:
    # A tool's fork may begin with its original's lines, and so be as old.
    age = row.created_at * 4 + (call.made_in not in ("", row.name.id)) * 2 + (row.parent is not None)
    is_call = any(call.tokens)
    model = call.model[:_LONGEST_MODEL].encode(errors="replace").decode().replace("\0", "?")
    cost = prices.of(call) if is_call else None
    return CallRow(row.key, digest, age, max(call.time, 0), model, int(is_call), *call.tokens[:5], cost)
