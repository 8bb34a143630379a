"""The engine for a PostgreSQL schema that many machines share.

A write to some names takes their locks exclusively, in the order of their numbers, then the store's shared; any other
write takes the store's exclusively. Locks end with their transaction, so a transaction pooler can stand in between. The
locks' numbers are part of the format.
"""

import functools
import hashlib
import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TypeVar

from sessiondb.engine import versions
from sessiondb.engine.base import DirectoryRoot, Engine, Settings, Sizes
from sessiondb.engine.postgres.address import Address
from sessiondb.engine.postgres.connection import Cancelled, ConnectionLost, PostgresConnection
from sessiondb.engine.postgres.pool import Pool
from sessiondb.engine.postgres.search_index import ALL_TABLES, IndexTables
from sessiondb.engine.transaction import Names, Query, Row, Transaction
from sessiondb.errors import BusyError, CorruptError, InvalidInputError, StorageError, VersionError
from sessiondb.process import SharedProcessId
from sessiondb.records import SECOND, Name
from sessiondb.system import atfork, callers, files
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import ending_with

T = TypeVar("T")

_TIMER_SLACK = 0.05  # by which the server's timer may be ahead of ours
# A write whose client has been quiet for `timeout`, within these bounds, is ended by the server. The upper one is less
# than the default timeout, so that the writers behind it get through.
_QUIET_BOUNDS = (5.0, 20.0)
# A call asks the server again if it has not been heard from for this long, so that a client at work is not quiet.
_LONGEST_UNASKED = 0.25
_LONGEST_MILLISECONDS = 2**31 - 1
_CLOCK = "SELECT CAST(extract(epoch FROM clock_timestamp()) AS float8)"
# Every other value waits for the server's own disk, and some for a standby too.
_INSIST_ON_FLUSH = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)

# By store, the callers in this process that are writing to it or waiting to.
_writers: "weakref.WeakValueDictionary[str, set[Caller]]" = weakref.WeakValueDictionary()


class _PostgresTransaction(Transaction):
    """A read of one snapshot, or a write under advisory locks."""

    _engine: "PostgresEngine"
    connection: PostgresConnection
    other_lock = ""  # a statement that takes the place of the store's locks
    isolation = "READ COMMITTED"  # of a write
    needs_current_schema = True
    clock_offset = 0.0  # of the server's clock from `time.monotonic`

    def __init__(self, engine: "PostgresEngine", caller: Caller, writes: bool, name: Names = None) -> None:
        super().__init__(engine, caller, writes, name)
        self.exclusive = name is None
        self._stamps: list[Row] = []

    def now(self) -> int:
        return self._engine.now(self.clock_offset)

    def _begin(self, deadline: float, first: Sequence[Query]) -> None:
        """In one round trip: begin, take the locks, read the clock and the version, and ask what is wanted first."""
        engine, locks = self._engine, self.other_lock
        if self.writes and not locks:
            engine.writers.add(self.caller)
            locks = engine.locks_for(self.name)
        while True:
            self.connection, is_new = engine.pool.lend(self, deadline)
            try:
                self._defer_opening(deadline, locks)
                self._defer_queries(first)
                self._wait_for_locks(deadline, locks)
                if self.needs_current_schema:
                    versions.require_current(self._stamps, self.connection)
                return
            except CorruptError:  # a table that is missing may only have changed, and nothing more can be asked
                if self._stamps not in ([], [(versions.HEAD,)]):
                    raise versions.outdated(versions.known(self._stamps, engine.location), engine.location) from None
                raise
            except ConnectionLost:
                if is_new:
                    raise
                engine.pool.take_back(self)  # it was lost while it lay idle, and nothing has been written yet

    def join(self, name: Names, first: Sequence[Query] = ()) -> None:
        super().join(name)
        if time.monotonic() - self.connection.last_heard > _LONGEST_UNASKED:
            self.known.clear()
        if not self.exclusive and name != self.name and not (name is not None and _each(name) <= _each(self.name)):
            deadline, locks = self._engine.deadline(), self._engine.locks_for(None)
            self.known.clear()
            self.connection.flush()
            self._defer_locks(deadline, locks)
            self._wait_for_locks(deadline, locks)
            self.exclusive = True
        if unknown := [query for query in first if query not in self.known]:
            self._defer_queries(unknown)
            self.connection.flush()

    def _commit(self) -> None:
        try:
            self.connection.execute("COMMIT")
        except StorageError as error:
            if self.writes and self.connection.driver.closed:
                raise StorageError(
                    f"the connection to {self._engine.location!r} was lost during a commit; the write may have landed, "
                    "whole, so look before repeating it"
                ) from error
            raise

    def _release(self) -> None:
        self._engine.give_back(self)
        if self.writes and not self.other_lock:
            self._engine.writers.discard(self.caller)

    def _defer_opening(self, deadline: float, locks: str) -> None:
        engine, server, settings = self._engine, self.connection, self._engine.settings
        mode = f"{self.isolation} READ WRITE" if self.writes else "REPEATABLE READ READ ONLY"
        server.defer(f"BEGIN ISOLATION LEVEL {mode}")
        for setting in () if server.is_direct else engine.server_settings:
            server.defer(f"SET LOCAL {setting}")
        if self.writes:
            quiet = min(max(settings.timeout, _QUIET_BOUNDS[0]), _QUIET_BOUNDS[1])
            server.defer(f"SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(quiet)}")
            self._defer_locks(deadline, locks)
            server.defer("SET LOCAL synchronous_commit = off" if settings.durability == "normal" else _INSIST_ON_FLUSH)
        # Statements of their own, so that they see what the last holder of the locks wrote.
        version = f"ARRAY({versions.READ_VERSION})" if self.needs_current_schema else "NULL"
        server.defer_query(f"{_CLOCK}, {version}", (), self._receive_clock_and_version)

    def _defer_queries(self, queries: Sequence[Query]) -> None:
        for query in queries:
            self.connection.defer_query(query[0], query[1:], functools.partial(self.remember, query))

    def _receive_clock_and_version(self, rows: list[Row]) -> None:
        [(seconds, stamps)] = rows
        self.clock_offset = self._engine.clock_offset = seconds - time.monotonic()
        self._stamps = [(stamp,) for stamp in stamps or ()]

    def _defer_locks(self, deadline: float, locks: str) -> None:
        left = deadline - time.monotonic()
        # lock_timeout starts afresh for the second lock; but a short statement_timeout could fail a free one.
        limit, usual = ("statement", 0) if left > 0.05 else ("lock", _milliseconds(self._engine.settings.timeout))
        self.connection.defer(f"SET LOCAL {limit}_timeout = {_milliseconds(left)}")
        self.connection.defer(locks)
        self.connection.defer(f"SET LOCAL {limit}_timeout = {usual}")

    def _wait_for_locks(self, deadline: float, locks: str) -> None:
        self.connection.expect_answers_within(max(0.0, deadline - time.monotonic()), cancellable=True)
        try:
            self.connection.flush()
        except Cancelled:
            if locks and time.monotonic() > deadline - _TIMER_SLACK:  # by the statement_timeout of `_defer_locks`
                raise self._engine.timed_out() from None
            raise
        finally:
            self.connection.expect_answers_within(self._engine.settings.timeout)


class PostgresEngine(Engine, atfork.Hooks):
    """Opens and migrates the schema. The disk is the server's business, so nothing is backed up or scrubbed."""

    transaction_class = _PostgresTransaction
    process_id = SharedProcessId
    locks_names = True
    default_lease = 30.0  # there is no telling whether a holder on another host lives

    def __init__(self, url: str, settings: Settings) -> None:
        self._address = Address(url)
        with atfork.barrier:
            self.writers = _writers.setdefault(self._address.identity, set())
        Engine.__init__(self, self._address.location, settings, self.writers)
        self.server_settings = [
            f'search_path = "{self._address.schema}", pg_temp',  # unless named, pg_temp comes first
            f"lock_timeout = {_milliseconds(settings.timeout)}",
            "jit = off",
            # Every statement has an index. A plan made while the tables were small would go on scanning them.
            *(f"enable_{method} = off" for method in ("seqscan", "hashjoin", "mergejoin")),
        ]
        self.pool = Pool(self._address, self.server_settings)
        self.clock_offset = time.time() - time.monotonic()  # as the last transaction found it
        atfork.Hooks.__init__(self)

    def open(self) -> None:
        try:
            revision = self._on_any_schema(self._identify, writes=False)
            if versions.locks_out(revision) and not self.settings.may_lock_out:
                raise VersionError(
                    f"{self.location!r} has schema {revision}, and migrating it to {versions.HEAD} locks out the "
                    "processes of the release that uses it; stop those, and run `sessiondb migrate`"
                )
            if versions.needs_change(revision, self.location, self.settings):
                self.change_schema(None)
        except BaseException:
            self.close()
            raise

    def change_schema(self, alembic_run: Callable[..., None] | None) -> None:
        """Bring the schema up to date, or let the `alembic` command do as it was told."""

        def change(connection: PostgresConnection) -> None:
            if versions.is_behind(self._identify(connection)) or alembic_run:
                # Importing Alembic, or waiting for another thread's use of it, is not a client that hangs.
                connection.execute("SET LOCAL idle_in_transaction_session_timeout = '5min'")
                from sessiondb.engine.postgres import migrate

                migrate.run(connection, self._address.schema, alembic_run)

        self.refuse_to_wait_for_self(callers.current())
        with files.reporting(f"migrate {self.location!r}"):  # it reads Alembic's modules and our revisions
            self._on_any_schema(change, writes=True)

    def read_at_once(self, work: Callable[[Transaction], T]) -> T:
        raise BusyError("a server that has gone silent would hold up Ctrl-C")

    def peek(self, query: Query) -> list[Row]:
        """In one round trip. Through a pooler it needs a transaction, for the settings."""

        def ask() -> list[Row] | None:
            server, _ = self.pool.lend(borrower, self.deadline())
            server.expect_answers_within(self.settings.timeout)
            return server.query(query[0], query[1:]) if server.is_direct else None

        self.require_open()
        borrower = object()
        rows = ending_with(lambda: self.give_back(borrower), ask)
        return super().peek(query) if rows is None else rows

    def give_back(self, borrower: object) -> None:
        self.pool.take_back(borrower)
        if self.closed:
            self.pool.close_idle()

    def now(self, offset: float | None = None) -> int:
        """The server's clock, as of the start of a transaction and moved on by ours."""
        if self.settings.clock:
            return super().now()
        return round((time.monotonic() + (self.clock_offset if offset is None else offset)) * SECOND)

    def search_index(self) -> IndexTables:
        return IndexTables(self)

    def write_beside(self, work: Callable[[Transaction], T], lock: str, isolation: str) -> T:
        """A write to tables that are not the store's own, under the statement `lock` instead of the store's locks."""
        self.require_writable()
        tx = _PostgresTransaction(self, callers.current(), True)
        tx.other_lock, tx.isolation, tx.exclusive = lock, isolation, False
        return tx.run(work)

    def directory_root(self) -> DirectoryRoot:
        import platformdirs

        digest = hashlib.sha256(self._address.identity.encode()).hexdigest()[:16]
        state = platformdirs.user_state_dir("sessiondb", appauthor=False)
        return DirectoryRoot(os.path.join(state, f"postgresql-{digest}-files"), is_per_host=True)

    def backup(self, destination: str) -> None:
        self.require_open()
        raise InvalidInputError("a PostgreSQL store is not a file; copy it with `sessiondb dump`, or with pg_dump")

    def sizes(self) -> Sizes:
        sql = (
            "SELECT CAST(sum(pg_total_relation_size(c.oid)) AS bigint) FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = ? AND c.relkind = 'r'"
        )
        return Sizes(self.read(lambda tx: tx.all(sql, self._address.schema))[0][0], 0, 0)

    def shrink(self, timeout: float | None = None) -> bool:
        return False

    def scrub(self, record: Callable[[Transaction], object] | None, largest: float) -> bool:
        return False

    def close(self) -> None:
        self.closed = True
        self.pool.close_idle()

    def after_fork(self) -> None:
        self.writers.clear()

    def locks_for(self, name: Names) -> str:
        """The statement that takes the locks of a write."""
        store = self.lock_number()
        if name is None:
            return f"SELECT pg_advisory_xact_lock({store})"
        # In this order, or those who wait for the name would deadlock with its holder when that takes the store's.
        numbers = sorted(self.lock_number(*one) for one in _each(name))
        own = "".join(f"pg_advisory_xact_lock({number}), " for number in numbers)
        return f"SELECT {own}pg_advisory_xact_lock_shared({store})"

    def lock_number(self, *name: str) -> int:
        digest = hashlib.sha256("\0".join(("sessiondb", self._address.schema, *name)).encode()).digest()
        return int.from_bytes(digest[:8]) >> 1

    def _on_any_schema(self, work: Callable[[PostgresConnection], T], *, writes: bool) -> T:
        """A transaction that does not ask for the current schema."""
        tx = _PostgresTransaction(self, callers.current(), writes)
        tx.needs_current_schema = False
        return tx.run(lambda _: work(tx.connection))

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
        return versions.identify(connection, {name for (name,) in relations if name not in ALL_TABLES}, marked=False)


def _each(names: Names) -> frozenset[Name]:
    return frozenset([names]) if isinstance(names, Name) else names or frozenset()


def _milliseconds(seconds: float) -> int:
    return min(max(1, round(seconds * 1000)), _LONGEST_MILLISECONDS)  # 0 would mean no limit
