"""A transaction, and the savepoints that nest in it.

Both are used as begin, work, commit, end, confirm. `end` undoes whatever was not committed, and can be called
again if an interrupt cut it short.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from sessiondb.engine.sqlite.connection import AnyConnection, Row, forked_in_use
from sessiondb.errors import SessionDBError, StorageError
from sessiondb.records import Name
from sessiondb.system.callers import Caller


class Source(Protocol):
    """What a transaction needs of its engine."""

    before_commit: Callable[["Transaction"], object] | None

    def now(self, tx: "Transaction | None" = None) -> int: ...
    def require_open(self) -> None: ...
    def _begin(self, tx: "Transaction", timeout: float | None) -> None: ...
    def _before_savepoint(self, tx: "Transaction") -> None: ...
    def _commit(self, tx: "Transaction") -> None: ...
    def _release(self, tx: "Transaction") -> None: ...


class Transaction:
    session_found: object = None  # the last that a read made sure of

    def __init__(self, engine: Source, caller: Caller, writes: bool, name: Name | None = None) -> None:
        self._engine = engine
        self._connection: AnyConnection | None = None
        self.writes = writes
        self.caller = caller  # a framework may end it from another thread
        self.name = name  # the only one that it concerns, if there is one
        self.exclusive = True  # no other write runs meanwhile, not even to another name
        self.clock_offset = 0.0
        self.may_have_landed = False
        self.rows_changed = 0
        self.is_block = False  # the caller's own code runs inside it
        self.last_checks: dict[object, Callable[[], object]] = {}  # run just before the commit, and may raise
        # What a write knows as it ends, for the next. Any change drops it, and an engine may carry it past a commit.
        self.note: Any = None
        self.sessions_written: set[int] = set()
        self.flush: Callable[[], object] | None = None  # set by an engine whose commit is not durable yet
        self.if_unconfirmed: tuple[Callable[[], object], ...] = ()  # run if that fails, so the caller gets no result
        self._committed = self._ending = self._ended = self._broken = False
        self._depth = 0
        self._undo: list[Callable[[], object]] = []
        self._afterwards: list[Callable[[], object]] = []

    @property
    def connection(self) -> AnyConnection:
        """Refused once the transaction ends, which a generator's clean-up can bring about in the middle of a call."""
        if self._connection is None or self._ending:
            self._engine.require_open()
            raise StorageError(
                "this call's transaction or snapshot was ended under it, as by the closing of a generator that held "
                "it open; nothing was written, so try again"
            )
        return self._connection

    @connection.setter
    def connection(self, connection: AnyConnection) -> None:
        self._connection = connection

    @property
    def has_connection(self) -> bool:
        return self._connection is not None

    def now(self) -> int:
        return self._engine.now(self)

    def all(self, sql: str, *parameters: object) -> list[Row]:
        return self.connection.query(sql, parameters)

    def one(self, sql: str, *parameters: object) -> Row | None:
        rows = self.connection.query(sql, parameters)
        return rows[0] if rows else None

    def execute(self, sql: str, *parameters: object) -> int:
        """Returns the number of rows changed."""
        self.note = None
        changed = self.connection.execute(sql, parameters)
        self.rows_changed += changed
        return changed

    def insert(self, sql: str, *parameters: object) -> int:
        """Insert one row into a table whose `key` the database chooses, and return that key."""
        self.note = None
        self.rows_changed += 1
        return self.connection.insert(sql, parameters)

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """For state in memory that must follow the database back. Runs inside the gate, last first.

        After an interrupt it may run twice.
        """
        self._undo.append(undo)

    def on_commit(self, action: Callable[[], object]) -> None:
        """Runs after the outermost commit, inside the gate. It must not fail, and may run twice."""
        self._afterwards.append(action)

    def begin(self, timeout: float | None) -> None:
        self._engine._begin(self, timeout)

    def commit(self) -> None:
        if self._ending and not self.writes:  # closing the store has ended this snapshot
            return
        self.require_open()
        for check in self.last_checks.values():
            check()
        if self.writes and self.exclusive and self._engine.before_commit:
            self._engine.before_commit(self)
        self.may_have_landed = True
        self._engine._commit(self)
        self._committed = True

    def end(self) -> None:
        self._ending = True
        if not self._committed:
            self._unwind(0, 0)
        while self._afterwards:
            self._afterwards[0]()
            del self._afterwards[0]
        if not self._ended:
            self._engine._release(self)
            self._ended = True

    def confirm(self) -> None:
        """After `end`, with no lock held."""
        if self.flush:
            try:
                self.flush()
            except BaseException:
                for action in self.if_unconfirmed:
                    action()
                raise

    def require_open(self) -> None:
        if self.connection.inherited:
            raise forked_in_use(self.connection.location)
        # After some failures SQLite rolls back by itself, and would then commit each statement on its own.
        if self._broken or not self.connection.in_transaction:
            raise StorageError("an earlier failure rolled this whole transaction back; leave it and try again")

    def _unwind(self, undo: int, afterwards: int) -> None:
        self.note = None
        del self._afterwards[afterwards:]
        for step in reversed(self._undo[undo:]):
            step()
        del self._undo[undo:]


class Savepoint:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._depth = tx._depth
        self._name = f"level_{tx._depth}"
        self._marks = len(tx._undo), len(tx._afterwards)
        self._open = False

    def begin(self, timeout: float | None) -> None:
        self._tx._engine._before_savepoint(self._tx)
        self._tx.connection.execute(f"SAVEPOINT {self._name}")
        self._open = True
        self._tx._depth = self._depth + 1

    def commit(self) -> None:
        self._tx.require_open()
        self._open = False
        self._run(["RELEASE"])

    def end(self) -> None:
        self._tx._depth = self._depth
        if self._open:
            self._tx._unwind(*self._marks)
            try:
                self._run(["ROLLBACK TO", "RELEASE"])
            except SessionDBError:
                self._tx._broken = True
            self._open = False

    def confirm(self) -> None:
        pass

    def _run(self, verbs: Sequence[str]) -> None:
        for verb in verbs:
            self._tx.connection.execute(f"{verb} {self._name}")
