"""What every engine does alike: run work in a transaction, and let a thread group its calls into one."""

import abc
import sys
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from sessiondb.engine.sqlite.connection import AnyConnection
from sessiondb.engine.sqlite.presence import Presence
from sessiondb.engine.transaction import Savepoint, Transaction
from sessiondb.errors import BusyError, ClosedError, InvalidInputError, StorageError
from sessiondb.records import SECOND, Name
from sessiondb.system import callers
from sessiondb.system.callers import Caller
from sessiondb.system.cleanup import Section

T = TypeVar("T")

_LAST_SECOND = 253_402_300_799  # of the year 9999


class Settings(NamedTuple):
    durability: str = "full"
    timeout: float = 30.0
    readonly: bool = False
    migrate: bool = True
    clock: Callable[[], float] | None = None


class Sizes(NamedTuple):
    file_bytes: int
    free_bytes: int
    wal_bytes: int


class _Block(NamedTuple):
    """A `transaction()` or `snapshot()` that is open, and the asyncio task that opened it."""

    tx: Transaction
    task: object


class Writers(Protocol):
    def is_in_line(self, caller: Caller | None = None) -> bool: ...


_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine(abc.ABC):
    default_lease: float | None = None
    many_hosts = False
    file: str | None = None  # the store's, if it is one
    presence = Presence()

    def __init__(self, location: str, settings: Settings, writers: Writers) -> None:
        self.location = location
        self.settings = settings
        self.closed = False
        self.before_commit: Callable[[Transaction], object] | None = None  # ends every exclusive write
        self._writers = writers
        self.blocks: dict[Caller, _Block] = {}
        _engines.add(self)

    def now(self, tx: Transaction | None = None) -> int:
        if not self.settings.clock:
            return self._microseconds(tx)
        seconds = self.settings.clock()
        if not isinstance(seconds, int | float) or not 0 <= seconds <= _LAST_SECOND:
            raise InvalidInputError("the store's clock must return seconds since the epoch, like time.time")
        return round(seconds * SECOND)

    def read(self, work: Callable[[Transaction], T], name: Name | None = None) -> T:
        """Run `work` on one snapshot. Give `name` if it concerns no other."""
        me = callers.current()
        if tx := self._joined(me):
            self._cover(tx, name)
            return work(tx)
        tx = Transaction(self, me, writes=False)
        return _run(tx, tx, work, None)

    def write(self, work: Callable[[Transaction], T], timeout: float | None = None, *, name: Name | None = None) -> T:
        """Run `work` in the exclusive section. It lands whole or not at all.

        If it concerns one `name` only, an engine may let writes to other names run meanwhile.
        """
        unit, tx = self._new_write(name)
        return _run(unit, tx, work, timeout)

    def block(
        self, *, writes: bool, name: Name | None = None, then: Callable[[], object] | None = None
    ) -> Section[None]:
        """Make this thread's calls one transaction. `then` is called after it has ended well."""
        unit: Transaction | Savepoint | None = None

        def begin() -> None:
            nonlocal unit
            if writes:
                unit, tx = self._new_write(name)
            elif self._joined(me := callers.current()):
                return
            else:
                unit = tx = Transaction(self, me, writes=False)
            unit.begin(None)
            tx.is_block = True
            self.blocks[tx.caller] = _Block(tx, _current_task())

        def end() -> None:
            if isinstance(unit, Transaction):
                self._forget_block(unit)
            if unit:
                unit.end()

        def commit() -> None:
            if unit:
                unit.commit()
            end()
            if unit:
                unit.confirm()
            if then:
                then()

        return Section(begin, end, commit)

    def roll_back_abandoned(self, *, exiting: bool) -> None:
        """End the blocks that would keep a last write out, or swallow it: this caller's, and those of stopped ones.

        For when the store is closing, so that they could never commit. At exit that holds for every store on the file.
        """
        for engine in list(_engines) if exiting else [self]:
            if engine._writers is self._writers:
                for caller, block in engine.blocks.copy().items():
                    if callers.is_left_behind(caller):
                        with caller.working:
                            engine._forget_block(block.tx)
                            block.tx.end()

    def is_writing(self) -> bool:
        """Whether this thread is in the exclusive section of this file, through any store."""
        return self._writers.is_in_line()

    def in_block(self, caller: Caller | None = None) -> bool:
        return (caller or callers.current()) in self.blocks

    def current_write(self) -> Transaction | None:
        """The `transaction()` that the caller is in."""
        block = self.blocks and self.blocks.get(callers.current())
        return block.tx if block and block.tx.writes and block.task is _current_task() else None

    def require_writable(self) -> None:
        self.require_open()
        if self.settings.readonly:
            raise StorageError(f"{self.location!r} was opened read-only; connect without `readonly` to write")

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError(f"the store {self.location!r} is closed; connect again")

    def _forget_block(self, tx: Transaction) -> None:
        if (block := self.blocks.get(tx.caller)) and block.tx is tx:
            self.blocks.pop(tx.caller, None)

    def _joined(self, caller: Caller) -> Transaction | None:
        self.require_open()
        block = self.blocks.get(caller)
        if block is None:
            return None
        block.tx.require_open()
        if block.task is not _current_task():
            raise BusyError(
                "another asyncio task has a transaction or snapshot open on this thread; do not await inside one"
            )
        return block.tx

    def _new_write(self, name: Name | None) -> tuple[Transaction | Savepoint, Transaction]:
        me = callers.current()
        if self.closed or self.settings.readonly:
            self.require_writable()
        if self.blocks and (tx := self._joined(me)):
            if not tx.writes:
                raise InvalidInputError("a snapshot only reads; write after it, or use transaction() instead")
            self._cover(tx, name)
            return Savepoint(tx), tx
        self._refuse_to_wait_for_self(me)
        tx = Transaction(self, me, True, name)
        return tx, tx

    def _cover(self, tx: Transaction, name: Name | None) -> None:
        if not tx.exclusive and name != tx.name:
            self._widen(tx)

    def _before_savepoint(self, tx: Transaction) -> None:  # noqa: B027 - only a file's log needs care
        pass

    def _widen(self, tx: Transaction) -> None:
        """Make a transaction exclusive that was not."""
        raise NotImplementedError

    def _microseconds(self, tx: Transaction | None) -> int:
        return time.time_ns() // 1000

    def _refuse_to_wait_for_self(self, caller: Caller) -> None:
        if self._writers.is_in_line(caller):
            raise BusyError(
                f"this thread is already writing to {self.location!r}, so it would wait for itself; "
                "use the store that began the transaction, or write after it"
            )

    def _deadline(self, timeout: float | None = None) -> float:
        limit = self.settings.timeout
        return callers.deadline(limit if timeout is None else min(timeout, limit))

    def _busy(self) -> BusyError:
        return BusyError(
            f"another writer kept {self.location!r} for longer than the timeout "
            f"({self.settings.timeout:g} s); nothing was written, so try again later"
        )

    @abc.abstractmethod
    def _begin(self, tx: Transaction, timeout: float | None) -> None:
        """Give `tx` a connection in a transaction, on a schema known to be current."""

    @abc.abstractmethod
    def _commit(self, tx: Transaction) -> None: ...

    @abc.abstractmethod
    def _release(self, tx: Transaction) -> None:
        """Roll back and let go of whatever `_begin` got as far as taking."""

    @abc.abstractmethod
    def files_folder(self) -> str:
        """Where the directories of names go. It need not exist yet."""

    @abc.abstractmethod
    def backup(self, destination: str) -> None: ...

    @abc.abstractmethod
    def sizes(self) -> Sizes: ...

    def shrink(self, timeout: float | None = None) -> bool:
        """Give a batch of free space back to the file system. Returns whether there may be more."""
        return False

    def rewrite(self) -> None:  # noqa: B027 - only a file can be rewritten
        """Build the database afresh from its live rows. Writers wait meanwhile."""

    def empty_log(self) -> bool:
        """Move the write-ahead log into the database and cut it to nothing. False if that cannot be done now."""
        return False

    @abc.abstractmethod
    def close(self) -> None: ...


def _run(unit: Transaction | Savepoint, tx: Transaction, work: Callable[[Transaction], T], timeout: float | None) -> T:
    # As `guarded` does it, written out because every call passes here.
    try:
        try:
            unit.begin(timeout)
            result = work(tx)
            unit.commit()
        finally:
            unit.end()
    except BaseException:
        unit.end()
        raise
    unit.confirm()
    return result


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.current_task()
    except RuntimeError:  # no loop runs on this thread
        return None


def measure(connection: AnyConnection, wal_bytes: int) -> Sizes:
    page_size, pages, free = (
        connection.query(f"PRAGMA {name}")[0][0] for name in ("page_size", "page_count", "freelist_count")
    )
    return Sizes(pages * page_size, free * page_size, wal_bytes)
