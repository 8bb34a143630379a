"""A transaction, and the savepoints that nest in it.

Both go begin, work, commit, end, as in `Transaction.run`. `end` undoes whatever was not committed, and can be called
again if an interrupt cut it short.
"""

import abc
import contextlib
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, Protocol, TypeVar

from sessiondb.errors import SessionDBError, StorageError, log_event
from sessiondb.process import ProcessId
from sessiondb.records import Name
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import ending_with

T = TypeVar("T")
Row = tuple[Any, ...]
Query = tuple[Any, ...]  # a statement, then its parameters
Action = Callable[[], object]
Names = Name | frozenset[Name] | None  # those that a call concerns; None for the whole store

MOST_NAMES = 48  # that a write locks one by one. By default PostgreSQL has room for 64 locks a connection.
_MOST_KNOWN = 32
_SHORTEST_LOGGED_WAIT = 0.001


class Connection(Protocol):
    """What a transaction needs of either engine's connection. Statements have `?` for their parameters.

    `defer` may keep a statement for the next that needs an answer, or for `flush`, which then raises its error.
    """

    location: str
    inherited: bool  # through `os.fork`
    byte_length: str  # SQL for the bytes of the text or binary column `{}`, which engines spell differently

    @property
    def in_transaction(self) -> bool: ...
    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int: ...
    def insert(self, sql: str, parameters: Sequence[object]) -> int: ...
    def defer(self, sql: str, parameters: Sequence[object] = ()) -> object: ...
    def flush(self) -> None: ...
    def structural_faults(self, table: str | None = None) -> list[str]: ...


class _Settings(Protocol):
    @property
    def timeout(self) -> float: ...


class Host(Protocol):
    """What a transaction needs of its engine."""

    @property
    def location(self) -> str: ...
    @property
    def settings(self) -> _Settings: ...
    @property
    def closed(self) -> bool: ...
    @property
    def process_id(self) -> type[ProcessId]: ...
    @property
    def no_connection(self) -> Connection: ...
    @property
    def before_commit(self) -> "Callable[[Transaction], object] | None": ...
    def now(self) -> int: ...
    def require_open(self) -> None: ...
    def forget_block(self, tx: "Transaction") -> None: ...


class NoConnection:
    """That of a transaction that has ended, which a generator's clean-up can bring about in the middle of a call."""

    def __init__(self, engine: Host) -> None:
        self._engine = weakref.proxy(engine)

    def __getattr__(self, _: str) -> NoReturn:
        self._engine.require_open()
        raise StorageError(
            "this call's transaction or snapshot was ended under it, as by the closing of a generator that held "
            "it open; nothing was written, so try again"
        )


class Transaction(abc.ABC):
    """One database transaction, and what must happen in memory when it commits or rolls back."""

    connection: Connection
    exclusive = True  # no other write runs meanwhile, not even to another name
    is_block = False  # the caller's own code runs inside it
    as_one = False  # the writes that join it take no savepoints
    last_write: object = None  # one that the next may be part of, for the layers above
    may_have_landed = False
    rows_changed = 0
    is_activity = True  # whether its writes count as that, for the layers above
    backdated_to: int | None = None  # the time that an import gives its writes, for the layers above
    _committed = _ending = _ended = False
    _broken = False  # a failed write could not be undone by itself
    _pending_sync: Action | None = None  # left by a commit that did not wait for the disk
    _savepoints = 0

    def __init__(self, engine: Host, caller: Caller, writes: bool, name: Names = None) -> None:
        self.caller = caller  # a framework may end it from another thread
        self.writes = writes
        self.name = name  # what it was begun for
        self.known: dict[Query, list[Row]] = {}  # answers that still hold; any change empties it
        self.written: set[Hashable] = set()  # the keys of what has been changed, for the layers above
        self.last_checks: dict[object, Action] = {}  # run just before the commit, and may raise
        self.if_not_durable: list[Action] = []  # run if it commits but its sync fails, so the caller gets no result
        self.process_id = engine.process_id
        self._engine = engine
        self._on_rollback: list[Action] = []
        self._on_commit: list[Action] = []

    def run(self, work: Callable[["Transaction"], T], first: Sequence[Query] = (), timeout: float | None = None) -> T:
        """Run `work` in it. That lands whole, or if it raises not at all."""
        try:
            try:
                self.begin(first, timeout)
                result = work(self)
                self.commit()
            finally:
                self.end()
        except BaseException:
            self.end()  # again, as Ctrl-C may have come in the first
            raise
        self.confirm()
        return result

    def run_inside(self, work: Callable[["Transaction"], T]) -> T:
        """Run a write that joins it. If that fails it is undone alone, or with `as_one` along with its whole block."""
        if not self.as_one:
            return Savepoint(self).run(work)
        changed_before, earlier_actions = self.rows_changed, (len(self._on_rollback), len(self._on_commit))
        try:
            return work(self)
        except BaseException as error:
            self._broken = True
            if isinstance(error, SessionDBError) and self.rows_changed == changed_before:  # a refusal
                self._undo(*earlier_actions)
                self._broken = False
            raise

    def now(self) -> int:
        return self._engine.now()

    def all(self, sql: str, *parameters: object) -> list[Row]:
        return self.connection.query(sql, parameters)

    def one(self, sql: str, *parameters: object) -> Row | None:
        rows = self.connection.query(sql, parameters)
        return rows[0] if rows else None

    def recall(self, query: Query) -> list[Row]:
        """As `all`, but it does not ask twice. Only for rows that no other writer can change meanwhile."""
        rows = self.known.get(query)
        return self.remember(query, self.connection.query(query[0], query[1:])) if rows is None else rows

    def remember(self, query: Query, rows: list[Row]) -> list[Row]:
        if len(self.known) >= _MOST_KNOWN:
            self.known.clear()
        self.known[query] = rows
        return rows

    def execute(self, sql: str, *parameters: object) -> int:
        """Returns the number of rows changed."""
        self.known.clear()
        changed = self.connection.execute(sql, parameters)
        self.rows_changed += changed
        return changed

    def change_one(self, sql: str, *parameters: object) -> None:
        """For a statement that is sure to change one row, so that nobody need wait for its answer."""
        self.known.clear()
        self.rows_changed += 1
        self.connection.defer(sql, parameters)

    def insert(self, sql: str, *parameters: object) -> int:
        """Insert one row into a table whose `key` the database chooses, and return that key."""
        self.known.clear()
        self.rows_changed += 1
        return self.connection.insert(sql, parameters)

    def on_rollback(self, undo: Action) -> None:
        """For state in memory that must follow the database back. Runs before others can write, last first.

        After an interrupt it may run twice.
        """
        self._on_rollback.append(undo)

    def on_commit(self, action: Action) -> None:
        """Runs after the outermost commit, before others can write. It must not fail, and may run twice."""
        self._on_commit.append(action)

    def begin(self, first: Sequence[Query] = (), timeout: float | None = None) -> None:
        """`first` are the queries that it will `recall`, which an engine may ask along with its own."""
        asked_at, limit = time.monotonic(), self._engine.settings.timeout
        self._begin(self.caller.deadline(limit if timeout is None else min(timeout, limit)), first)
        self._waited = time.monotonic() - asked_at

    def join(self, name: Names, first: Sequence[Query] = ()) -> None:
        """Let another call run in it, which concerns only `name` if that is given."""
        self.require_open()

    def commit(self) -> None:
        if self._ending and not self.writes:  # closing the store has ended this snapshot
            return
        self.require_open()
        for check in self.last_checks.values():
            check()
        if self.writes and self.exclusive and self._engine.before_commit:
            self._engine.before_commit(self)
        self.may_have_landed = True
        if self.writes and self._engine.closed:  # which has ended the claims that this transaction checked
            self._engine.require_open()
        self._commit()
        self._committed = True

    def end(self) -> None:
        self._ending, self.connection = True, self._engine.no_connection
        if self.is_block:
            self._engine.forget_block(self)
        self.known.clear()
        if not self._committed:
            self._undo(0, 0)
        self._on_rollback.clear()  # they refer to handles and to this, a cycle that would keep dropped claims
        while self._on_commit:
            self._on_commit[0]()
            del self._on_commit[0]
        if not self._ended:
            self._release()
            self._ended = True

    def confirm(self) -> None:
        """After `end`, with no lock held: return once the write is as durable as was asked for."""
        try:
            sync, self._pending_sync = self._pending_sync, None  # or it would keep the WAL open after the store
            if sync:
                sync()
        except BaseException:
            for action in self.if_not_durable:
                action()
            raise
        if self.writes and self._waited >= _SHORTEST_LOGGED_WAIT:
            log_event("debug", "a write to %r waited %.1f ms to begin", self._engine.location, self._waited * 1000)

    def require_open(self) -> None:
        if self.connection.inherited:
            raise inherited_in_use(self.connection.location)
        # After some failures SQLite rolls back by itself, and would then commit each statement on its own.
        if self._broken or not self.connection.in_transaction:
            raise StorageError("an earlier failure rolled this whole transaction back; leave it and try again")

    @abc.abstractmethod
    def _begin(self, deadline: float, first: Sequence[Query]) -> None:
        """Take the locks, and a connection in a transaction on a schema known to be current."""

    @abc.abstractmethod
    def _commit(self) -> None: ...

    @abc.abstractmethod
    def _release(self) -> None:
        """Roll back, and let go of whatever `begin` got as far as taking."""

    def _begin_savepoint(self, name: str) -> None:
        self.connection.defer(f"SAVEPOINT {name}")

    def _undo(self, rollbacks_kept: int, commits_kept: int) -> None:
        del self._on_commit[commits_kept:]
        for step in reversed(self._on_rollback[rollbacks_kept:]):
            step()
        del self._on_rollback[rollbacks_kept:]


class Savepoint:
    """A write inside an open transaction. If it fails, only its own changes are undone.

    A deferred statement may fail after its savepoint has ended. Those begun since then never reached the database, and
    no name is used twice, so they cannot be rolled back to: the failure stands up to a savepoint that contains it.
    """

    def __init__(self, tx: Transaction) -> None:
        tx._savepoints += 1
        self._tx, self._name = tx, f"write_{tx._savepoints}"
        self._earlier_actions = len(tx._on_rollback), len(tx._on_commit)
        self._open = False

    def run(self, work: Callable[[Transaction], T]) -> T:
        def steps() -> T:
            self.begin()
            result = work(self._tx)
            self.commit(flush=False)
            return result

        return ending_with(self.end, steps)

    def begin(self) -> None:
        self._tx._begin_savepoint(self._name)
        self._open = True

    def commit(self, *, flush: bool) -> None:
        self._tx.require_open()
        if flush:
            self._tx.connection.flush()
        self._open = False
        self._tx.connection.defer(f"RELEASE {self._name}")

    def end(self) -> None:
        if self._open:
            tx = self._tx
            tx.known.clear()
            tx._undo(*self._earlier_actions)
            with contextlib.suppress(SessionDBError):
                tx.connection.flush()
            try:
                tx.connection.execute(f"ROLLBACK TO {self._name}")
                tx.connection.execute(f"RELEASE {self._name}")
                tx._broken = False
            except SessionDBError:
                tx._broken = True
            self._open = False


def inherited_in_use(location: str) -> StorageError:
    return StorageError(
        f"this process was forked while a connection to {location!r} was in use, so using it here could "
        "corrupt it; fork outside transactions, or start the process with exec or the 'spawn' method"
    )
