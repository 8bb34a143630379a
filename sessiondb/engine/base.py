"""`Engine`: what the layers above ask of a database, and the part of that which is the same for all."""

import abc
import atexit
import contextlib
import time
import weakref
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar, cast

from sessiondb.engine.transaction import Connection, Names, NoConnection, Query, Row, Savepoint, Transaction
from sessiondb.errors import BusyError, ClosedError, InvalidInputError, StorageError, log_failure
from sessiondb.process import ProcessId
from sessiondb.records import SECOND, is_time
from sessiondb.system import callers
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import Steps, always, contextmanager

if TYPE_CHECKING:
    from sessiondb.engine.search_index import IndexHome

T = TypeVar("T")


class Settings(NamedTuple):
    """The arguments of `connect` that concern the engine."""

    durability: str = "full"
    timeout: float = 30.0
    readonly: bool = False
    migrate: bool = True
    clock: Callable[[], float] | None = None
    may_lock_out: bool = False  # whether to migrate a server's store though older releases then cannot use it


class Sizes(NamedTuple):
    """The room that a store takes."""

    file_bytes: int
    free_bytes: int
    wal_bytes: int


class DirectoryRoot(NamedTuple):
    """The folder that holds a store's directories. It need not exist yet."""

    path: str
    access_from: str | None = None  # a file whose owner and mode new folders take
    is_per_host: bool = False  # other hosts share the store's rows, and each has a folder of its own


class PresenceLock(NamedTuple):
    """Which byte of which file a claim's holder has locked."""

    inode: str  # if the file is deleted and made again, the living have no lock in the new one
    byte: int


class Presence(Protocol):
    """Locks that end with their process, and so prove that a claim's holder lives."""

    def lock(self) -> PresenceLock | None: ...
    def unlock(self, lock: PresenceLock) -> None: ...
    def is_locked(self, lock: PresenceLock) -> bool | None: ...


class _Block(NamedTuple):
    """A `transaction()` or `snapshot()` that is open, and the asyncio task that opened it."""

    tx: Transaction
    task: object


# Registered as sessiondb is imported, so its callbacks run after the exit handlers of the program.
last_at_exit = contextlib.ExitStack()
atexit.register(last_at_exit.close)

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine(abc.ABC):
    """One store's way to its database. It runs each read and write in a transaction, or in its caller's open one."""

    transaction_class: type[Transaction]
    default_lease: float | None = None
    locks_names = False  # whether writes to different names run at once
    presence: Presence | None = None
    process_id = ProcessId  # the class of the owners and holders that are read from it

    def __init__(self, location: str, settings: Settings, writers: Container[Caller]) -> None:
        """`writers` are those in this process that write to the database or wait to, through any store."""
        self.location, self.settings = location, settings
        self.closed = False
        self.before_commit: Callable[[Transaction], object] | None = None  # ends every exclusive write
        self.blocks: dict[Caller, _Block] = {}
        self.no_connection = cast(Connection, NoConnection(self))
        self._writers = writers
        self._is_closing = False
        _engines.add(self)

    def read(self, work: Callable[[Transaction], T], name: Names = None, first: Sequence[Query] = ()) -> T:
        """Run `work` on one snapshot. Give `name` if it concerns no other, and as `first` what it will `recall`."""
        caller = callers.current()
        if tx := self._joined(caller, False, name, first):
            return work(tx)
        return self.transaction_class(self, caller, False).run(work, first)

    def write(
        self,
        work: Callable[[Transaction], T],
        name: Names = None,
        first: Sequence[Query] = (),
        *,
        timeout: float | None = None,
        caller: Caller | None = None,
    ) -> T:
        """Run `work` in the exclusive section. It lands whole, or if it raises not at all.

        If it concerns only some names, an engine may let writes to others run meanwhile.
        """
        caller = caller or callers.current()
        if tx := self._joined(caller, True, name):
            return tx.run_inside(work)
        return self.transaction_class(self, caller, True, name).run(work, first, timeout)

    def read_at_once(self, work: Callable[[Transaction], T]) -> T:
        """As `read`, for a handler of Ctrl-C. An engine whose reads can stall raises `BusyError` instead."""
        return self.read(work)

    def peek(self, query: Query) -> list[Row]:
        """The rows of one statement, as cheaply as they can be had. For a poll: the schema may go unchecked."""
        return self.read(lambda tx: tx.all(*query))

    @contextmanager
    def transaction(self, name: Names = None, first: Sequence[Query] = ()) -> Steps[Transaction]:
        """As `write`, for a `with` block that all the caller's reads and writes join."""
        caller = callers.current()
        if tx := self._joined(caller, True, name):
            savepoint = Savepoint(tx)
            with always(savepoint.end):
                savepoint.begin()
                with callers.OpenBlock(caller):
                    yield tx
                savepoint.commit(flush=True)  # the failure of a nested transaction's statement is its own
        else:
            tx = self.transaction_class(self, caller, True, name)
            yield from self._block(tx, first, tx)

    @contextmanager
    def snapshot(self, first: Sequence[Query] = ()) -> Steps[None]:
        """As `read`, for a `with` block that all the caller's reads join."""
        caller = callers.current()
        if tx := self._open_transaction(caller):
            tx.require_open()
            yield
        else:
            yield from self._block(self.transaction_class(self, caller, False), first, None)

    def forget_block(self, tx: Transaction) -> None:
        block = self.blocks.get(tx.caller)  # it may be a later one, if this was rolled back as abandoned
        if block and block.tx is tx:
            self.blocks.pop(tx.caller, None)

    def roll_back_abandoned(self, *, exiting: bool) -> None:
        """Roll back the open blocks of this thread, ended threads and stopped loops, so that a last write can land.

        For when the store is closing, so that they could never commit. At exit that holds for every store on the file.
        """
        engines = self._on_this_database() if exiting else [self]
        for engine in engines:
            engine._is_closing = True  # first, or a stopped task that waits to begin a block would be next
        for engine in engines:
            for caller, block in engine.blocks.copy().items():
                if caller.is_on_this_thread() or not caller.is_running():
                    with caller.working:
                        block.tx.end()

    def has_open_blocks(self) -> bool:
        """Through any store of this process on the database."""
        return any(engine.blocks for engine in self._on_this_database())

    def is_writing(self) -> bool:
        """Whether the caller is in the exclusive section of this database, through any store, or stalls who is."""
        return callers.current().stalls(self._writers)

    def in_block(self, caller: Caller | None = None) -> bool:
        return (caller or callers.current()) in self.blocks

    def current_write(self) -> Transaction | None:
        """The `transaction()` that the caller is in."""
        block = self.blocks.get(callers.current())
        return block.tx if block and block.tx.writes and block.task is callers.current_task() else None

    def now(self) -> int:
        """In microseconds since the epoch."""
        if not self.settings.clock:
            return time.time_ns() // 1000
        seconds = self.settings.clock()
        if not (isinstance(seconds, int | float) and 0 <= seconds < 1e12 and is_time(round(seconds * SECOND))):
            raise InvalidInputError("the store's clock must return seconds since the epoch, like time.time")
        return round(seconds * SECOND)

    def deadline(self, timeout: float | None = None) -> float:
        limit = self.settings.timeout
        return callers.current().deadline(limit if timeout is None else min(timeout, limit))

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError(f"the store {self.location!r} is closed; connect again")

    def require_writable(self) -> None:
        self.require_open()
        if self.settings.readonly:
            raise StorageError(f"{self.location!r} was opened read-only; connect without `readonly` to write")

    def refuse_to_wait_for_self(self, caller: Caller) -> None:
        if caller.stalls(self._writers):
            raise BusyError(
                f"this thread is already writing to {self.location!r}, so it would wait for itself; "
                "use the store and the asyncio task that began the transaction, or write after it"
            )

    def timed_out(self) -> BusyError:
        return BusyError(
            f"another writer kept {self.location!r} for longer than the timeout "
            f"({self.settings.timeout:g} s); nothing was written, so try again later"
        )

    def search_index(self) -> "IndexHome | None":
        return None

    def remove_search_index(self) -> bool:
        """Returns whether there is none now. It has the words of deleted values too."""
        from sessiondb.engine.search_index import UnusableIndex

        try:
            if home := self.search_index():
                home.remove()
        except UnusableIndex as error:
            log_failure("the search index was not removed", error)
            return False
        return True

    @abc.abstractmethod
    def directory_root(self) -> DirectoryRoot: ...

    @abc.abstractmethod
    def backup(self, destination: str) -> None: ...

    @abc.abstractmethod
    def sizes(self) -> Sizes: ...

    @abc.abstractmethod
    def shrink(self, timeout: float | None = None) -> bool:
        """Give a batch of free space back to the file system. Returns whether there may be more."""

    @abc.abstractmethod
    def scrub(self, record: Callable[[Transaction], object] | None, largest: float) -> bool:
        """Clear deleted content from the files, unless they are over `largest` bytes. Returns whether none is left.

        `record` writes down that it was done. It is None if nothing has changed since the last time.
        """

    @abc.abstractmethod
    def close(self) -> None: ...

    def _on_this_database(self) -> list["Engine"]:
        return [engine for engine in list(_engines) if engine._writers is self._writers]

    def _joined(self, caller: Caller, writes: bool, name: Names, first: Sequence[Query] = ()) -> Transaction | None:
        """The caller's open transaction, or None if it may begin one. Raises if it can do neither."""
        if self.closed or (writes and self.settings.readonly):
            self.require_writable()
        if caller in self.blocks and (tx := self._open_transaction(caller)):
            tx.join(name, first)
            if writes and not tx.writes:
                raise InvalidInputError("a snapshot only reads; write after it, or use transaction() instead")
            return tx
        if writes and self._writers:
            self.refuse_to_wait_for_self(caller)
        return None

    def _open_transaction(self, caller: Caller) -> Transaction | None:
        self.require_open()
        block = self.blocks.get(caller)
        if block and block.task is not callers.current_task():
            raise BusyError(
                "another asyncio task has a transaction or snapshot open on this thread; do not await inside one"
            )
        return block.tx if block else None

    def _block(self, tx: Transaction, first: Sequence[Query], given: T) -> Steps[T]:
        """`Transaction.run`, with the caller's `with` block for its work."""
        tx.is_block = True
        with always(tx.end):
            tx.begin(first)
            with callers.OpenBlock(tx.caller):
                self.blocks[tx.caller] = _Block(tx, callers.current_task())
                if self._is_closing and not tx.caller.is_running():
                    raise ClosedError(f"the store {self.location!r} is closing")
                yield given
            self.forget_block(tx)
            tx.commit()
        tx.confirm()
