"""The engine for a SQLite file that many processes share."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sessiondb.engine import versions
from sessiondb.engine.base import DirectoryRoot, Engine, Settings, Sizes, last_at_exit
from sessiondb.engine.sqlite import backup
from sessiondb.engine.sqlite.connection import measure
from sessiondb.engine.sqlite.file import DatabaseFile, stamped
from sessiondb.engine.sqlite.pool import FileConnection
from sessiondb.engine.sqlite.presence import PresenceFile
from sessiondb.engine.sqlite.wal import Wal
from sessiondb.engine.transaction import Transaction
from sessiondb.errors import SessionDBError
from sessiondb.records import Name
from sessiondb.system import callers, files, mounts
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import Steps, always, contextmanager

if TYPE_CHECKING:
    from sessiondb.engine.search_index import IndexHome

_PAGES_PER_SHRINK, _SEARCHED_PER_SHRINK = 1000, 10_000_000
_LARGEST_COPY_IN_MEMORY = 16 * 1024 * 1024
_CLOSING_TIMEOUT = 0.1

_open_engines: "weakref.WeakSet[SqliteEngine]" = weakref.WeakSet()


class _Write(Transaction):
    """BEGIN IMMEDIATE on the one writing connection, inside the gate."""

    _engine: "SqliteEngine"
    _writer: FileConnection

    def begin(self, deadline: float) -> None:
        self._engine.enter_gate(self.caller, deadline)
        writer = self._connection = self._writer = self._engine.file.lend_writer(self, deadline)
        if not (self.is_block and self.name):  # whose first write would only stop it again
            writer.resume_spilling()
        writer.retrying("BEGIN IMMEDIATE", deadline)
        writer.require_current_schema(deadline)

    def _commit(self) -> None:
        with self._engine.file.committing(self._writer):
            self._writer.execute("COMMIT")
        durability = self._engine.settings.durability
        # One that changed nothing may have found its row already there, written by someone who has not synced.
        if durability == "group" or (durability == "full" and not self.rows_changed):
            self._pending_sync = functools.partial(self._sync, self._writer.wal)

    def _release(self) -> None:
        self._engine.give_back(self)
        self._engine.file.gate.leave(self.caller)

    def _sync(self, wal: Wal) -> None:
        wal.sync()
        self._engine.file.gate.pace.depart()

    def _begin_savepoint(self, name: str) -> None:
        self._writer.stop_spilling()
        super()._begin_savepoint(name)


class _Read(Transaction):
    """A snapshot on a read-only connection. It never touches the gate."""

    _engine: "SqliteEngine"

    def begin(self, deadline: float) -> None:
        reader = self._connection = self._engine.file.lend_reader(self, deadline)
        reader.execute("BEGIN")
        reader.require_current_schema(deadline)

    def _commit(self) -> None:
        self.connection.execute("COMMIT")

    def _release(self) -> None:
        self._engine.give_back(self)


class SqliteEngine(Engine):
    """Opens, migrates, shrinks and closes the file. Everything that changes it happens inside the gate."""

    def __init__(self, path: str, settings: Settings) -> None:
        self.file = DatabaseFile(path, settings.durability, settings.timeout)
        super().__init__(path, settings, self.file.gate.writers)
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
        with self._opening():
            files.make_folders(os.path.dirname(self.location))
            with self._in_gate() as deadline:
                before = self.file.identify(deadline, in_gate=True)
                if before == versions.HEAD and alembic_run is None:
                    return
                if before is None:
                    self.file.create(deadline)
                # Imported only now, so that of many first opens one pays for it.
                from sessiondb.engine.sqlite import migrate

                with self.file.writer(deadline) as writer, self.file.committing(writer):
                    migrate.run(writer, deadline, alembic_run, functools.partial(self._back_up_before, before))

    def search_index(self) -> "IndexHome":
        from sessiondb.engine.sqlite.search_index import IndexFile

        return IndexFile(self)

    def directory_root(self) -> DirectoryRoot:
        return DirectoryRoot(self.location + "-files", access_from=self.location)

    def backup(self, destination: str, partial: str | None = None) -> None:
        self.require_open()
        with self.file.reader(self.deadline()) as reader:
            self.file.read_revision(reader, self.deadline())
            backup.copy(reader, destination, partial)

    def sizes(self) -> Sizes:
        with files.reporting(f"measure {self.location!r}"):
            return self.read(lambda tx: measure(tx.connection, files.size(self.location + "-wal")))

    def shrink(self, timeout: float | None = None) -> bool:
        with self._maintaining(timeout) as writer:
            if free := writer.query("PRAGMA freelist_count")[0][0]:
                # Each page costs a search of the free list, and writers are waiting: the longer that is, the fewer.
                pages = min(_PAGES_PER_SHRINK, 1 + _SEARCHED_PER_SHRINK // free)
                writer.script(f"BEGIN IMMEDIATE; PRAGMA incremental_vacuum({pages}); COMMIT")
            return writer.query("PRAGMA freelist_count")[0][0] not in (free, 0)

    def scrub(self, record: Callable[[Transaction], object] | None, largest: float) -> bool:
        """secure_delete zeroes a row where it lies, but not the copies that rebalancing left in other pages."""
        emptied = self._empty_wal()
        if record is None or not emptied:
            return emptied
        if self.sizes().file_bytes > largest:
            return False
        self._rewrite()
        with self.write() as tx:
            record(tx)
        return self._empty_wal()

    def close(self) -> None:
        self.closed = True
        if self._presence:
            self._presence.close()
        with always(self.file.gate.close):
            self.file.gate.close()  # first too, so that the last wait for it leaves no file open
            self.close_idle()

    def close_idle(self) -> None:
        """Close the connections that are not in use, inside the gate if that is soon free."""
        has_wal = self.file.pool.has_writer() or os.path.exists(self.location + "-wal")
        if self.file.inode is not None and not self.settings.readonly and has_wal:
            with contextlib.suppress(SessionDBError), self._in_gate(_CLOSING_TIMEOUT) as deadline:
                self.file.close_idle(deadline)
        self.file.pool.close_idle(in_gate=False)

    def enter_gate(self, caller: Caller, deadline: float) -> None:
        self.file.pool.require_usable()
        if not self.file.gate.enter(caller, deadline):
            raise self.timed_out()

    def give_back(self, tx: Transaction) -> None:
        self.file.pool.take_back(tx)
        if self.closed:
            self.file.pool.close_idle(in_gate=False)

    def _new_transaction(self, caller: Caller, *, writes: bool, name: Name | None = None) -> Transaction:
        return (_Write if writes else _Read)(self, caller, writes, name)

    def _rewrite(self) -> None:
        """Build the database afresh from its live rows. Writers wait meanwhile."""
        with self._maintaining() as writer:
            if measure(writer, 0).file_bytes <= _LARGEST_COPY_IN_MEMORY:  # a fifth quicker than by a temporary file
                writer.execute("PRAGMA temp_store=MEMORY")
            try:
                writer.retrying("VACUUM", self.deadline())
            finally:
                writer.execute("PRAGMA temp_store=DEFAULT")

    def _empty_wal(self) -> bool:
        """Move it into the database and cut it to nothing. False if a reader keeps that from happening."""
        for _ in range(3):  # a reader stalls each try for the busy timeout, and writers get in between
            with self._maintaining() as writer:
                if not writer.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                    return True
        return False

    @contextmanager
    def _in_gate(self, timeout: float | None = None) -> Steps[float]:
        self.refuse_to_wait_for_self(caller := callers.current())
        with always(lambda: self.file.gate.leave(caller)):
            self.enter_gate(caller, deadline := self.deadline(timeout))
            yield deadline

    @contextmanager
    def _maintaining(self, timeout: float | None = None) -> Steps[FileConnection]:
        """The writer, inside the gate: for what SQLite will not do inside a transaction."""
        self.require_writable()
        with self._in_gate(timeout) as deadline, self.file.writer(deadline) as writer:
            writer.require_current_schema(deadline)
            with self.file.committing(writer):
                yield writer

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            with files.reporting(f"open {self.location!r}"):
                yield
        except BaseException:
            self.file.pool.close_idle(in_gate=False)
            self.file.gate.close()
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
