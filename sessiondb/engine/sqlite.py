"""The engine for a SQLite file that many processes share."""

import atexit
import contextlib
import functools
import os
import stat
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from sessiondb.engine import backup, callers, creating, files, mounts, versions
from sessiondb.engine.base import Engine, Settings, Sizes, measure
from sessiondb.engine.cleanup import Section
from sessiondb.engine.connection import Connection, not_a_database
from sessiondb.engine.gate import Gate
from sessiondb.engine.pace import Pace
from sessiondb.engine.pool import FileConnection, Pool
from sessiondb.engine.presence import presence_for
from sessiondb.engine.transaction import Transaction
from sessiondb.engine.wal import Wal
from sessiondb.errors import CorruptError, SessionDBError, StorageError, log_failure

T = TypeVar("T")

_SMALLEST_DATABASE = 512
_PAGES_PER_SHRINK, _SEARCHED_PER_SHRINK = 1000, 10_000_000
_LARGEST_COPY_IN_MEMORY = 16 * 1024 * 1024
_CLOSING_PATIENCE = 0.1

_open_engines: "weakref.WeakSet[SqliteEngine]" = weakref.WeakSet()


class SqliteEngine(Engine):
    def __init__(self, path: str, settings: Settings) -> None:
        self._gate = Gate(path, Pace(overlaps=settings.durability == "group"))
        self._pool = Pool(path, settings.durability)
        self._inode: int | None = None
        super().__init__(path, settings, self._gate.turns)
        if mounts.check_local(path):  # elsewhere an unseen lock would prove nothing
            self.presence = presence_for(path)

    def open(self) -> None:
        """An up-to-date file is only read. Anything else is looked at again, and put right, inside the gate."""
        with self._opening():
            if versions.needs_change(self._identify(in_gate=False), self.location, self.settings):
                self.change_schema(None)

    def change_schema(self, alembic_run: Callable[..., None] | None) -> None:
        """Bring the schema up to date, or let the `alembic` command do as it was told."""
        with self._opening():
            files.make_folders(os.path.dirname(self.location))
            with self._in_gate() as deadline:
                before = self._identify(in_gate=True)
                if before == versions.HEAD and alembic_run is None:
                    return
                if before is None:
                    self._create_file(deadline)
                # Imported only now, so that of many first opens one pays for it.
                from sessiondb.engine import migrate

                self._with_writer(
                    lambda writer: migrate.run(writer, deadline, alembic_run, lambda: self._back_up_before(before)),
                    deadline,
                )

    def files_folder(self) -> str:
        return self.location + "-files"

    def backup(self, destination: str, partial: str | None = None) -> None:
        self.require_open()
        with self._borrow(self._deadline(), writer=False) as reader:
            reader.execute("BEGIN")
            versions.identify(reader, self._deadline())
            backup.copy(reader, destination, partial)

    def sizes(self) -> Sizes:
        with files.reporting(f"measure {self.location!r}"):
            return self.read(lambda tx: measure(tx.connection, files.size(self.location + "-wal")))

    def shrink(self, timeout: float | None = None) -> bool:
        def work(writer: Connection) -> bool:
            if free := writer.query("PRAGMA freelist_count")[0][0]:
                # Each page costs a search of the free list, and writers are waiting: the longer that is, the fewer.
                pages = min(_PAGES_PER_SHRINK, 1 + _SEARCHED_PER_SHRINK // free)
                writer.script(f"BEGIN IMMEDIATE; PRAGMA incremental_vacuum({pages}); COMMIT")
            return writer.query("PRAGMA freelist_count")[0][0] not in (free, 0)

        return self._maintain(work, timeout)

    def rewrite(self) -> None:
        def work(writer: Connection) -> None:
            if measure(writer, 0).file_bytes <= _LARGEST_COPY_IN_MEMORY:  # a fifth quicker than by a temporary file
                writer.execute("PRAGMA temp_store=MEMORY")
            try:
                writer.patiently("VACUUM", self._deadline())
            finally:
                writer.execute("PRAGMA temp_store=DEFAULT")

        self._maintain(work)

    def empty_log(self) -> bool:
        def is_blocked(writer: Connection) -> bool:
            return bool(writer.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])

        # A reader stalls this for the whole busy timeout, which is short; the gate is let go between tries.
        return not all(self._maintain(is_blocked) for _ in range(3))

    def close(self) -> None:
        self.closed = True
        self.presence.close()
        self.rest()

    def rest(self) -> None:
        """Close what is idle. If no other process has the file open, that folds the WAL into it."""
        has_wal = self._pool.has_writer() or os.path.exists(self.location + "-wal")
        if self._inode is not None and not self.settings.readonly and has_wal:
            with contextlib.suppress(SessionDBError), self._in_gate(_CLOSING_PATIENCE) as deadline:
                with contextlib.suppress(SessionDBError):
                    self._fold(deadline)
                self._gate.close_files()
        self._pool.drain(in_gate=False)

    def _fold(self, deadline: float) -> None:
        with files.reporting(f"close {self.location!r}"):
            if self._pool.has_writer() and files.inode(self.location) not in (self._inode, None):
                with self._lend(deadline, writer=True) as writer:
                    writer.wal.require_same(self._gate.folder)
                    creating.set_log_aside(self.location)  # else it would be applied to the database that is there now
        with self._borrow(deadline, writer=False) as reader:
            versions.require_head(reader.query(versions.READ_VERSION), self.location)
        with self._borrow(deadline, writer=True) as writer:  # only a writer can fold, so one is opened if need be
            self._mend_log(writer, deadline)
            writer.wal.sync()  # closing syncs too, but would keep a failure to itself
        self._pool.drain(in_gate=True)

    def _begin(self, tx: Transaction, timeout: float | None) -> None:
        deadline = self._deadline(timeout)
        if tx.writes:
            self._enter_gate(tx.caller, deadline)
            if self._gate.folder[self.location] != self._inode:
                raise self._displaced()
        else:
            self._require_same_file()
        connection = tx.connection = self._pool.lend(tx, deadline, writer=tx.writes)
        if connection.is_hoarding:
            connection.resume_spilling()
        if tx.writes and self._gate.sync_has_failed:
            self._mend_log(connection, deadline)
        connection.patiently("BEGIN IMMEDIATE" if tx.writes else "BEGIN", deadline)
        versions.require_head(connection.patiently(versions.READ_VERSION, deadline), self.location)

    def _commit(self, tx: Transaction) -> None:
        if not tx.writes:
            tx.connection.execute("COMMIT")
            return
        writer = cast(FileConnection, tx.connection)
        self.require_open()  # closing has ended the claims that this transaction checked
        self._require_in_place(writer)
        try:
            writer.execute("COMMIT")
        except StorageError as failure:
            writer.wal.notice(failure)
            raise
        self._require_in_place(writer)
        # One that changed nothing may have found its row already there, written by someone who has not synced.
        if self.settings.durability == "group" or (self.settings.durability == "full" and not tx.rows_changed):
            tx.flush = functools.partial(self._flush, writer.wal)
        if writer.wal.is_long():
            self._checkpoint(writer)

    def _before_savepoint(self, tx: Transaction) -> None:
        cast(FileConnection, tx.connection).stop_spilling()

    def _flush(self, wal: Wal) -> None:
        wal.sync()
        self._gate.pace.depart()

    def _release(self, tx: Transaction) -> None:
        self._pool.take_back(tx)
        if tx.writes:
            self._gate.leave(tx.caller)
        if self.closed:
            self._pool.drain(in_gate=False)

    def _enter_gate(self, caller: int, deadline: float) -> None:
        self._pool.require_usable()
        if not self._gate.enter(caller, deadline):
            raise self._busy()

    def _require_same_file(self) -> None:
        try:
            if os.stat(self.location).st_ino == self._inode:
                return
        except FileNotFoundError:
            pass
        except OSError as error:
            raise files.failure(f"find {self.location!r}", error) from error
        raise self._displaced()

    def _require_in_place(self, writer: FileConnection) -> None:
        folder = self._gate.folder
        folder.look()
        if folder[self.location] != self._inode:
            raise self._displaced()
        writer.wal.require_same(folder)

    def _displaced(self) -> StorageError:
        return StorageError(f"{self.location!r} was deleted or replaced while it was open; connect again")

    def _mend_log(self, writer: FileConnection, deadline: float) -> None:
        if self._gate.sync_has_failed:
            writer.patiently("BEGIN IMMEDIATE", deadline)
            writer.wal.mend()
            writer.execute("ROLLBACK")

    def _checkpoint(self, writer: FileConnection) -> None:
        """It follows a commit, so it never raises."""
        try:
            writer.query("PRAGMA wal_checkpoint(PASSIVE)")
        except SessionDBError as failure:
            writer.wal.notice(failure)
            log_failure("the write-ahead log was not checkpointed this time", failure)

    def _in_gate(self, timeout: float | None = None) -> Section[float]:
        self._refuse_to_wait_for_self(me := callers.current())
        deadline = self._deadline(timeout)

        def enter() -> float:
            self._enter_gate(me, deadline)
            return deadline

        return Section(enter, lambda: self._gate.leave(me))

    def _borrow(self, deadline: float, *, writer: bool) -> Section[FileConnection]:
        self._require_same_file()
        return self._lend(deadline, writer=writer)

    def _lend(self, deadline: float, *, writer: bool) -> Section[FileConnection]:
        borrower = object()
        return Section(
            lambda: self._pool.lend(borrower, deadline, writer=writer), lambda: self._pool.take_back(borrower)
        )

    def _maintain(self, work: Callable[[Connection], T], timeout: float | None = None) -> T:
        """With the writer, inside the gate: for what SQLite will not do inside a transaction."""
        self.require_writable()

        def checked(writer: FileConnection) -> T:
            versions.require_head(writer.patiently(versions.READ_VERSION, deadline), self.location)
            return work(writer)

        with self._in_gate(timeout) as deadline:
            return self._with_writer(checked, deadline)

    def _with_writer(self, work: Callable[[FileConnection], T], deadline: float) -> T:
        with self._borrow(deadline, writer=True) as writer:
            self._require_in_place(writer)
            self._mend_log(writer, deadline)
            writer.resume_spilling()
            try:
                result = work(writer)
            except StorageError as failure:
                writer.wal.notice(failure)
                raise
            if writer.wal.is_long():
                self._checkpoint(writer)
            return result

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            with files.reporting(f"open {self.location!r}"):
                yield
        except BaseException:
            self._pool.drain(in_gate=False)
            raise
        _open_engines.add(self)

    def _identify(self, *, in_gate: bool) -> str | None:
        """Through a read-only connection: opening another's file to write would checkpoint its WAL."""
        self._pool.require_usable()
        self._pool.drain(in_gate=False)
        try:
            status = os.stat(self.location)
        except FileNotFoundError:
            self._inode = None
            return None
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{self.location!r} is not a regular file; name a file, such as state.db")
        self._inode, size = status.st_ino, status.st_size
        if size == 0:
            # Outside the gate this may be a store that is just being made.
            if in_gate and files.size(self.location + "-wal"):
                raise CorruptError(f"{self.location!r} is empty but its WAL is not; restore a backup")
            return None
        if size < _SMALLEST_DATABASE:  # SQLite would take a single byte for an empty database
            raise not_a_database(self.location)
        deadline = self._deadline()
        with self._borrow(deadline, writer=False) as reader:
            reader.execute("BEGIN")
            return versions.identify(reader, deadline)

    def _create_file(self, deadline: float) -> None:
        if self._inode is None:
            creating.create_database(self.location, deadline)
            self._inode = files.inode(self.location)
        else:  # an empty file, whose mode the WAL and its index would take
            os.chmod(self.location, 0o600)

    def _back_up_before(self, revision: str | None) -> None:
        if revision is not None:
            self.backup(creating.stamped(f"{self.location}.{revision}") + ".backup", f"{self.location}-backup.partial")


@atexit.register
def _rest_all() -> None:
    """Keeps the closing checkpoint inside the gate. The stores stay usable for exit handlers that run later."""
    for engine in list(_open_engines):
        if not engine.closed:
            engine.rest()
