"""The engine for a PostgreSQL schema that many machines share.

A write to one name takes that name's lock exclusively, then the store's shared; any other write takes the store's
exclusively. Locks end with their transaction, so a transaction pooler can stand in between. The
locks' numbers are part of the format.
"""

import contextlib
import hashlib
import os
import queue
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from sessiondb.engine import versions
from sessiondb.engine.base import Engine, Settings, Sizes
from sessiondb.engine.postgres.address import Address
from sessiondb.engine.postgres.connection import Cancelled, ConnectionLost, NoRoom, PostgresConnection
from sessiondb.engine.sqlite.connection import Row
from sessiondb.engine.transaction import Transaction
from sessiondb.errors import InvalidInputError, SessionDBError, StorageError
from sessiondb.records import SECOND, Name
from sessiondb.system import atfork, callers, files
from sessiondb.system.cleanup import guarded

T = TypeVar("T")

_MOST_IDLE = 16
_RETRY_PAUSE = 0.05  # between tries to connect to a server that has no room
_TIMER_SLACK = 0.05  # by which the server's timer may be ahead of ours
_SHORTEST_SILENCE, _GRACE = 2.0, 0.5
# A write whose client has been quiet for `timeout`, within these bounds, is ended by the server. The upper one is less
# than the default timeout, so that the writers behind it get through.
_QUIET_BOUNDS = (5.0, 20.0)
_LONGEST_MILLISECONDS = 2**31 - 1
_READ_CLOCK = "SELECT extract(epoch FROM clock_timestamp())"
# Every other value waits for the server's own disk, and some for a standby too.
_INSIST_ON_FLUSH = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class _Writers:
    """The callers in this process that are writing to a store, or waiting to."""

    def __init__(self) -> None:
        self._line: set[callers.Caller] = set()

    def is_in_line(self, caller: callers.Caller | None = None) -> bool:
        return (caller or callers.current()) in self._line


_writers_by_store: "weakref.WeakValueDictionary[str, _Writers]" = weakref.WeakValueDictionary()


class PostgresEngine(Engine, atfork.ForkAware):
    default_lease = 30.0  # there is no telling whether a holder on another host lives
    many_hosts = True

    def __init__(self, url: str, settings: Settings) -> None:
        self._address = Address(url)
        with atfork.barrier:
            writers = _writers_by_store.setdefault(self._address.identity, _Writers())
        Engine.__init__(self, self._address.location, settings, writers)
        self._writing = writers._line
        self._idle: list[PostgresConnection] = []
        self._lent: dict[Transaction, PostgresConnection] = {}
        # Those that wait for a connection to come back, oldest first, each with the queue that wakes it.
        self._waiting: dict[Transaction, queue.SimpleQueue[None]] = {}
        self._clock_offset = time.time() - time.monotonic()
        self._store_lock = self._lock_number()
        atfork.ForkAware.__init__(self)

    def open(self) -> None:
        try:
            revision = self._unchecked(self._identify, writes=False)
            if versions.needs_change(revision, self.location, self.settings):
                self.change_schema(None)
        except BaseException:
            self.close()
            raise

    def change_schema(self, alembic_run: Callable[..., None] | None) -> None:
        def work(connection: PostgresConnection) -> None:
            if self._identify(connection) != versions.HEAD or alembic_run:
                # Importing Alembic, or waiting for another thread's use of it, is not a client that hangs.
                connection.execute("SET LOCAL idle_in_transaction_session_timeout = '5min'")
                from sessiondb.engine.postgres import migrate

                migrate.run(connection, self._address.schema, alembic_run)

        self._refuse_to_wait_for_self(callers.current())
        with files.reporting(f"migrate {self.location!r}"):  # it reads Alembic's modules and our revisions
            self._unchecked(work, writes=True)

    def files_folder(self) -> str:
        import platformdirs

        digest = hashlib.sha256(self._address.identity.encode()).hexdigest()[:16]
        return os.path.join(platformdirs.user_state_dir("sessiondb", appauthor=False), f"postgresql-{digest}-files")

    def backup(self, destination: str) -> None:
        self.require_open()
        raise InvalidInputError("a PostgreSQL store is not a file; copy it with `sessiondb dump`, or with pg_dump")

    def sizes(self) -> Sizes:
        sql = (
            "SELECT CAST(sum(pg_total_relation_size(c.oid)) AS bigint) FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = ? AND c.relkind = 'r'"
        )
        return Sizes(self.read(lambda tx: tx.all(sql, self._address.schema))[0][0], 0, 0)

    def close(self) -> None:
        self.closed = True
        self._close_idle()

    def after_fork(self) -> None:
        for connection in (*self._idle, *self._lent.values()):
            connection.disown()
        self._idle, self._lent, self._waiting = [], {}, {}
        self._writing.clear()

    def _microseconds(self, tx: Transaction | None) -> int:
        """The server's clock, as of the start of a transaction and moved on by ours."""
        return round((time.monotonic() + (tx.clock_offset if tx else self._clock_offset)) * SECOND)

    def _begin(self, tx: Transaction, timeout: float | None) -> None:
        [(seconds, stamps)] = self._start(tx, timeout, f"{_READ_CLOCK}, ARRAY({versions.READ_VERSION})")
        self._set_clock(tx, seconds)
        versions.require_head([(stamp,) for stamp in stamps], self.location)

    def _set_clock(self, tx: Transaction, seconds: float) -> None:
        tx.clock_offset = self._clock_offset = float(seconds) - time.monotonic()

    def _widen(self, tx: Transaction) -> None:
        self._wait_for_locks(self._lent[tx], self._deadline(), "", self._locks(None), "SELECT 1")
        tx.exclusive = True

    def _commit(self, tx: Transaction) -> None:
        if tx.writes:
            self.require_open()
        try:
            tx.connection.execute("COMMIT")
        except StorageError as error:
            if tx.writes and self._lent[tx].driver.closed:
                raise StorageError(
                    f"the connection to {self.location!r} was lost during a commit; the write may have landed, "
                    "whole, so look before repeating it"
                ) from error
            raise

    def _release(self, tx: Transaction) -> None:
        with atfork.barrier:
            self._waiting.pop(tx, None)  # if an interrupt ended its wait
        if connection := self._lent.get(tx):
            if not connection.is_idle:
                with contextlib.suppress(SessionDBError):
                    connection.execute("ROLLBACK")
            if connection.driver.closed:  # the idle ones may be lost too, and each would take a timeout to find so
                self._close_idle()
            reusable = connection.is_idle and len(self._idle) < _MOST_IDLE
            if not reusable:
                connection.close()
            with atfork.barrier:
                if self._lent.pop(tx, None) and reusable:
                    self._pass_on(connection)
        if tx.writes:
            self._writing.discard(tx.caller)
        if self.closed:
            self._close_idle()

    def _start(self, tx: Transaction, timeout: float | None, last: str) -> list[Row]:
        """Begin, take the locks and run `last`, which in a statement of its own sees what their last holder wrote."""
        deadline = self._deadline(timeout)
        if tx.writes:
            self._writing.add(tx.caller)
            tx.exclusive = tx.name is None
        locks = self._locks(tx.name) if tx.writes else ""
        while True:
            is_new = self._borrow(tx, deadline)
            connection = tx.connection = self._lent[tx]
            try:
                return self._wait_for_locks(connection, deadline, self._opening(connection, tx.writes), locks, last)
            except ConnectionLost:  # while it lay idle, as have the others; nothing has been written yet
                if is_new:
                    raise
                self._close_idle()
                del self._lent[tx]

    def _borrow(self, tx: Transaction, deadline: float) -> bool:
        """Lend `tx` a connection, and return whether that is new.

        If the server has no room, it gets whichever comes first: room, or a connection that another call is done with.
        """
        pause = min(_RETRY_PAUSE, callers.patience(deadline)) if self._waiting else 0.0  # others found it full
        while not self._reuse(tx, pause):
            try:
                connection = tx.connection = self._lent[tx] = PostgresConnection(self._address, deadline)
            except NoRoom:
                if not (pause := min(_RETRY_PAUSE, callers.patience(deadline))):
                    raise
            else:
                connection.driver.longest_silence = _silence(deadline - time.monotonic())
                connection.set_up(self._settings())
                return True
        return False

    def _reuse(self, tx: Transaction, wait: float) -> bool:
        """Lend `tx` an idle connection, or one that comes back within `wait` seconds."""
        with atfork.barrier:
            if self._idle:
                self._lent[tx] = self._idle.pop()
                return True
            if not wait:
                return False
            woken = self._waiting[tx] = queue.SimpleQueue()
        with contextlib.suppress(queue.Empty):
            woken.get(timeout=wait)
        with atfork.barrier:
            self._waiting.pop(tx, None)
            return tx in self._lent

    def _pass_on(self, connection: PostgresConnection) -> None:
        """Call inside the barrier. Were it left idle, a busy thread would take it back before one that waits woke."""
        if not self._waiting:
            self._idle.append(connection)
            return
        oldest = next(iter(self._waiting))
        woken = self._waiting.pop(oldest)
        self._lent[oldest] = connection
        woken.put(None)

    def _wait_for_locks(
        self, connection: PostgresConnection, deadline: float, opening: str, locks: str, last: str
    ) -> list[Row]:
        left = max(0.0, deadline - time.monotonic())
        if locks:
            # lock_timeout starts afresh for the second lock; but a short statement_timeout could fail a free one.
            limit, usual = ("statement", 0) if left > 0.05 else ("lock", _milliseconds(self.settings.timeout))
            locks = f"SET LOCAL {limit}_timeout = {_milliseconds(left)}; {locks}; SET LOCAL {limit}_timeout = {usual};"
        driver = connection.driver
        driver.cancellable, driver.longest_silence = True, _silence(left)
        try:
            return connection.script(opening + locks + last)
        except Cancelled:
            if locks and time.monotonic() > deadline - _TIMER_SLACK:  # by the statement_timeout set above
                raise self._busy() from None
            raise
        finally:
            driver.cancellable, driver.longest_silence = False, _silence(self.settings.timeout)

    def _settings(self) -> list[str]:
        return [
            f'search_path = "{self._address.schema}", pg_temp',  # unless named, pg_temp comes first
            f"lock_timeout = {_milliseconds(self.settings.timeout)}",
            "jit = off",
            # Every statement has an index. A plan made while the tables were small would go on scanning them.
            *(f"enable_{method} = off" for method in ("seqscan", "hashjoin", "mergejoin")),
        ]

    def _opening(self, connection: PostgresConnection, writes: bool) -> str:
        statements = [
            "BEGIN ISOLATION LEVEL " + ("READ COMMITTED READ WRITE" if writes else "REPEATABLE READ READ ONLY")
        ]
        if not connection.is_direct:
            statements += (f"SET LOCAL {setting}" for setting in self._settings())
        if writes:
            quiet = min(max(self.settings.timeout, _QUIET_BOUNDS[0]), _QUIET_BOUNDS[1])
            statements += [
                f"SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(quiet)}",
                "SET LOCAL synchronous_commit = off" if self.settings.durability == "normal" else _INSIST_ON_FLUSH,
            ]
        return ";".join(statements) + ";"

    def _locks(self, name: Name | None) -> str:
        if name is None:
            return f"SELECT pg_advisory_xact_lock({self._store_lock})"
        own = self._lock_number(*name)
        # In this order, or those who wait for the name would deadlock with its holder when that widens its lock.
        return f"SELECT pg_advisory_xact_lock({own}), pg_advisory_xact_lock_shared({self._store_lock})"

    def _lock_number(self, *name: str) -> int:
        digest = hashlib.sha256("\0".join(("sessiondb", self._address.schema, *name)).encode()).digest()
        return int.from_bytes(digest[:8]) >> 1

    def _unchecked(self, work: Callable[[PostgresConnection], T], *, writes: bool) -> T:
        """In a transaction that does not ask for the current schema."""
        tx = Transaction(self, callers.current(), writes)

        def run() -> T:
            [(seconds,)] = self._start(tx, None, _READ_CLOCK)
            self._set_clock(tx, seconds)
            result = work(self._lent[tx])
            self._commit(tx)
            return result

        return guarded(run, tx.end)

    def _identify(self, connection: PostgresConnection) -> str | None:
        # The server skips such a schema in search_path, so its tables would seem to be lost.
        barred = "SELECT 1 FROM pg_namespace WHERE nspname = ? AND NOT has_schema_privilege(oid, 'USAGE')"
        if connection.query(barred, [self._address.schema]):
            raise StorageError(f"cannot use {self.location!r}: permission denied for its schema; grant USAGE on it")
        relations = connection.query(
            "SELECT c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
            "WHERE n.nspname = ? AND c.relkind <> 'i'",
            [self._address.schema],
        )
        return versions.identify_by_names(connection, {name for (name,) in relations}, marked=False)

    def _close_idle(self) -> None:
        with atfork.barrier:
            idle, self._idle = self._idle, []
            for connection in idle:
                connection.close()


def _silence(timeout: float) -> float:
    """How long the server may say nothing. More than the timeout, so that it can say that a lock is busy."""
    return max(timeout + _GRACE, _SHORTEST_SILENCE)


def _milliseconds(seconds: float) -> int:
    return min(max(1, round(seconds * 1000)), _LONGEST_MILLISECONDS)  # 0 would mean no limit
