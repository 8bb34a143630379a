"""The engine for a SQLite file that many processes share."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from sessiondb.engine import versions
from sessiondb.engine.base import DirectoryRoot, Engine, Settings, Sizes, last_at_exit
from sessiondb.engine.sqlite import backup
from sessiondb.engine.sqlite.connection import measure
from sessiondb.engine.sqlite.file import DatabaseFile, stamped
from sessiondb.engine.sqlite.pool import FileConnection
from sessiondb.engine.sqlite.presence import PresenceFile
from sessiondb.engine.sqlite.wal import Wal
from sessiondb.engine.sqlite.writer import Writer
from sessiondb.engine.transaction import Query, Transaction
from sessiondb.errors import SessionDBError
from sessiondb.system import callers, files, mounts
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import ending_with

if TYPE_CHECKING:
    from sessiondb.engine.search_index import IndexHome

T = TypeVar("T")

_PAGES_PER_SHRINK, _SEARCHED_PER_SHRINK = 1000, 10_000_000
_LARGEST_COPY_IN_MEMORY = 16 * 1024 * 1024
_CLOSING_TIMEOUT = 0.1

_open_engines: "weakref.WeakSet[SqliteEngine]" = weakref.WeakSet()


class _FileTransaction(Transaction):
    """A write is BEGIN IMMEDIATE on the `Writer`'s connection, inside the gate. A read borrows a read-only one."""

    _engine: "SqliteEngine"
    connection: FileConnection

    def _begin(self, deadline: float, first: Sequence[Query]) -> None:
        if self.writes:
            if not self._engine.writer.enter(self.caller, deadline):
                raise self._engine.timed_out()
            connection = self.connection = self._engine.writer.connect(self.caller, deadline)
            if not connection.spills and not (self.is_block and self.name):  # whose first write would stop it again
                connection.resume_spilling()
            connection.retrying("BEGIN IMMEDIATE", deadline)
        else:
            connection = self.connection = self._engine.file.lend_reader(self, deadline)
            connection.execute("BEGIN")
        connection.check_schema_and_ask(self, first, deadline)

    def _commit(self) -> None:
        if not self.writes:
            self.connection.execute("COMMIT")
            return
        self._engine.writer.commit(self.connection, functools.partial(self.connection.execute, "COMMIT"))
        durability = self._engine.settings.durability
        # One that changed nothing may have found its row already there, written by someone who has not synced.
        if durability == "group" or (durability == "full" and not self.rows_changed):
            self._pending_sync = functools.partial(self._sync, self.connection.wal)

    def _release(self) -> None:
        if self.writes:
            self._engine.writer.leave(self.caller)
        else:
            self._engine.file.pool.take_back(self)
            if self._engine.closed:
                self._engine.file.pool.close_idle()

    def _sync(self, wal: Wal) -> None:
        wal.sync()
        self._engine.writer.gate.pace.depart()

    def _begin_savepoint(self, name: str) -> None:
        self.connection.stop_spilling()
        super()._begin_savepoint(name)


class SqliteEngine(Engine):
    """Opens, migrates, shrinks and closes the file. Everything that changes it happens inside the gate."""

    transaction_class = _FileTransaction

    def __init__(self, path: str, settings: Settings) -> None:
        self.file = DatabaseFile(path)
        self.writer = Writer(self.file, settings)
        super().__init__(path, settings, self.writer.gate.writers)
        # On a network file system another host's lock may go unseen, so the lack of one would prove nothing.
        self.presence = self._presence = PresenceFile(path) if mounts.check_local(path) else None

    def open(self) -> None:
        """An up-to-date file is only read. Anything else is looked at again, and put right, inside the gate."""
        with self._opening():
            revision = self.file.identify(self.deadline(), in_gate=False)
            if versions.needs_change(revision, self.location, self.settings):
                self.change_schema(None)

    def change_schema(self, alembic_run: Callable[..., None] | None) -> None:
        """Bring the schema up to date, or let the `alembic` command do as it was told."""

        def change(caller: Caller, deadline: float) -> None:
            self.writer.disconnect()
            before = self.file.identify(deadline, in_gate=True)
            if not versions.is_behind(before) and alembic_run is None:
                return
            if before is None:
                self.file.create(deadline)
            # Imported only now, so that of many first opens one pays for it.
            from sessiondb.engine.sqlite import migrate

            connection, back_up = self.writer.connect(caller, deadline), functools.partial(self._back_up_before, before)
            self.writer.commit(connection, lambda: migrate.run(connection, deadline, alembic_run, back_up))

        with self._opening():
            files.make_folders(os.path.dirname(self.location))
            self._in_gate(change)

    def search_index(self) -> "IndexHome":
        from sessiondb.engine.sqlite.search_index import IndexFile

        return IndexFile(self)

    def directory_root(self) -> DirectoryRoot:
        return DirectoryRoot(self.location + "-files", access_from=self.location)

    def backup(self, destination: str, partial: str | None = None) -> None:
        def copy(reader: FileConnection) -> None:
            self.file.read_revision(reader, self.deadline())
            backup.copy(reader, destination, partial)

        self.require_open()
        self.file.with_reader(copy, self.deadline())

    def sizes(self) -> Sizes:
        with files.reporting(f"measure {self.location!r}"):
            return self.read(lambda tx: measure(tx.connection, files.size(self.location + "-wal")))

    def shrink(self, timeout: float | None = None) -> bool:
        def work(writer: FileConnection) -> bool:
            if free := writer.query("PRAGMA freelist_count")[0][0]:
                # Each page costs a search of the free list, and writers are waiting: the longer that is, the fewer.
                pages = min(_PAGES_PER_SHRINK, 1 + _SEARCHED_PER_SHRINK // free)
                writer.script(f"BEGIN IMMEDIATE; PRAGMA incremental_vacuum({pages}); COMMIT")
            return writer.query("PRAGMA freelist_count")[0][0] not in (free, 0)

        return self._maintain(work, timeout)

    def scrub(self, record: Callable[[Transaction], object] | None, largest: float) -> bool:
        """secure_delete zeroes a row where it lies, but not the copies that rebalancing left in other pages."""
        emptied = self._empty_wal()
        if record is None or not emptied:
            return emptied
        if self.sizes().file_bytes > largest:
            return False
        self._rewrite()
        self.write(record)
        return self._empty_wal()

    def close(self) -> None:
        self.closed = True
        if self._presence:
            self._presence.close()
        self.writer.gate.close()  # first too, so that the last wait for it leaves no file open
        ending_with(self.writer.gate.close, self.close_idle)

    def close_idle(self) -> None:
        """Close the connections that are not in use, inside the gate if that is soon free."""
        has_wal = self.writer.connection or os.path.exists(self.location + "-wal")
        if self.file.inode is not None and not self.settings.readonly and has_wal:
            with contextlib.suppress(SessionDBError):
                self._in_gate(self.writer.close_last, _CLOSING_TIMEOUT)
        self.file.pool.close_idle()
        self.writer.disconnect()

    def _rewrite(self) -> None:
        """Build the database afresh from its live rows. Writers wait meanwhile."""

        def work(writer: FileConnection) -> None:
            if measure(writer, 0).file_bytes <= _LARGEST_COPY_IN_MEMORY:  # a fifth quicker than by a temporary file
                writer.execute("PRAGMA temp_store=MEMORY")
            try:
                writer.retrying("VACUUM", self.deadline())
            finally:
                writer.execute("PRAGMA temp_store=DEFAULT")

        self._maintain(work)

    def _empty_wal(self) -> bool:
        """Move it into the database and cut it to nothing. False if a reader keeps that from happening."""
        # A reader stalls each try for the busy timeout, and writers get in between.
        tries = (self._maintain(lambda writer: writer.query("PRAGMA wal_checkpoint(TRUNCATE)")) for _ in range(3))
        return any(not is_busy for [(is_busy, _, _)] in tries)

    def _in_gate(self, work: Callable[[Caller, float], T], timeout: float | None = None) -> T:
        """Call `work` with the caller and its deadline."""

        def entered() -> T:
            if not self.writer.enter(caller, deadline := self.deadline(timeout)):
                raise self.timed_out()
            return work(caller, deadline)

        self.refuse_to_wait_for_self(caller := callers.current())
        return ending_with(lambda: self.writer.leave(caller), entered)

    def _maintain(self, work: Callable[[FileConnection], T], timeout: float | None = None) -> T:
        """As `write`, for what SQLite will not do inside a transaction."""

        def connected(caller: Caller, deadline: float) -> T:
            connection = self.writer.connect(caller, deadline)
            connection.resume_spilling()
            connection.require_current_schema(deadline)
            return self.writer.commit(connection, lambda: work(connection))

        self.require_writable()
        return self._in_gate(connected, timeout)

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            with files.reporting(f"open {self.location!r}"):
                yield
        except BaseException:
            self.file.pool.close_idle()
            self.writer.disconnect()
            self.writer.gate.close()
            raise
        _open_engines.add(self)

    def _back_up_before(self, revision: str | None) -> None:
        if revision is not None:
            self.backup(stamped(f"{self.location}.{revision}") + ".backup", f"{self.location}-backup.partial")


def is_open(path: str) -> bool:
    """Whether a store of this process has that file open."""
    return any(not engine.closed and engine.location == path for engine in list(_open_engines))


@last_at_exit.callback
def _close_idle_everywhere() -> None:
    """Keeps the closing checkpoint inside the gate. The stores stay usable for exit handlers that run later."""
    for engine in list(_open_engines):
        if not engine.closed:
            engine.close_idle()
