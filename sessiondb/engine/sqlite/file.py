"""A store's SQLite file as one store has it open: which file that is, and the checks around each use of it."""

import contextlib
import os
import stat
import sys
import time

from sessiondb.engine import versions
from sessiondb.engine.sqlite import checkpoints
from sessiondb.engine.sqlite.connection import not_a_database
from sessiondb.engine.sqlite.gate import Gate
from sessiondb.engine.sqlite.pace import Pace
from sessiondb.engine.sqlite.pool import FileConnection, Pool
from sessiondb.engine.sqlite.wal import pages_in_wal
from sessiondb.errors import RECOVER, CorruptError, SessionDBError, StorageError, log_failure
from sessiondb.system import atfork, files
from sessiondb.system.interrupts import Steps, always, contextmanager

_SMALLEST_DATABASE = 512
_LOCK_BYTE = 2**30  # SQLite never writes the page that holds it


class DatabaseFile:
    """Lends connections, as long as the path still leads to the file that was opened. Write only inside `gate`."""

    def __init__(self, path: str, durability: str, timeout: float) -> None:
        self.path, self._timeout = path, timeout
        self.gate = Gate(path, Pace(overlaps=durability == "group"))
        self.pool = Pool(path, durability)
        self.inode: int | None = None
        self._wal_size = 0  # when the writer was last lent

    def lend_reader(self, borrower: object, deadline: float) -> FileConnection:
        self._require_in_place()
        return self.pool.lend(borrower, deadline, writer=False)

    def lend_writer(self, borrower: object, deadline: float) -> FileConnection:
        self._require_in_place()
        writer = self.pool.lend(borrower, deadline, writer=True)
        self._wal_size = writer.wal.size()
        if self.gate.sync_has_failed:
            writer.retrying("BEGIN IMMEDIATE", deadline)
            writer.wal.write_again()
            writer.execute("ROLLBACK")
        return writer

    @contextmanager
    def reader(self, deadline: float) -> Steps[FileConnection]:
        borrower = object()
        with always(lambda: self.pool.take_back(borrower)):
            yield self.lend_reader(borrower, deadline)

    @contextmanager
    def writer(self, deadline: float) -> Steps[FileConnection]:
        borrower = object()
        with always(lambda: self.pool.take_back(borrower)):
            writer = self.lend_writer(borrower, deadline)
            writer.resume_spilling()
            yield writer

    @contextlib.contextmanager
    def committing(self, writer: FileConnection) -> Steps[None]:
        """Around a commit or a checkpoint. If this ends well, that went into the files that others will open."""
        self._require_in_place(writer)
        try:
            yield
        except StorageError as failure:
            writer.wal.note_if_sync_failed(failure)
            raise
        self._require_in_place(writer)
        try:
            checkpoints.run_if_due(writer, self._wal_size, self._timeout)
        except SessionDBError as failure:
            writer.wal.note_if_sync_failed(failure)
            log_failure("the write-ahead log was not checkpointed this time", failure)

    def identify(self, deadline: float, *, in_gate: bool) -> str | None:
        """Its revision, through a read-only connection: opening another's file to write would checkpoint its WAL."""
        self.pool.require_usable()
        self.pool.close_idle(in_gate=False)
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            self.inode = None
            return None
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{self.path!r} is not a regular file; name a file, such as state.db")
        self.inode, size = status.st_ino, status.st_size
        if size == 0:
            # Outside the gate this may be a store that is just being made.
            if in_gate and files.size(self.path + "-wal"):
                raise CorruptError(f"{self.path!r} is empty but its WAL is not; {RECOVER}")
            return None
        if size < _SMALLEST_DATABASE:  # SQLite would take a single byte for an empty database
            raise not_a_database(self.path)
        with self.reader(deadline) as reader:
            return self.read_revision(reader, deadline)

    def read_revision(self, reader: FileConnection, deadline: float) -> str | None:
        """Ours, or None for an empty database. Refuses all else. It leaves `reader` in a transaction."""
        reader.execute("BEGIN")
        names = {name for (name,) in reader.retrying("SELECT name FROM sqlite_master", deadline)}
        marked = any(reader.query(f"PRAGMA {field}")[0][0] for field in ("application_id", "user_version"))
        revision = versions.identify(reader, names, marked=marked)
        if revision:
            self._require_whole_pages(reader)
        return revision

    def create(self, deadline: float) -> None:
        """Make a database with no tables yet. It appears whole or not at all."""
        if self.inode is not None:  # an empty file, whose mode the WAL and its index would take
            os.chmod(self.path, 0o600)
            return
        self._set_wal_aside()
        # Under another name, as a power cut could tear its first page, and what is not a database is never touched.
        partial = self.path + "-creating.partial"
        files.remove(partial)
        try:
            files.create(partial)  # the WAL and its index take its mode, so that is set before SQLite sees it
            with atfork.awaited(), contextlib.closing(FileConnection(partial, "rw")) as connection:
                connection.turn_on_wal(deadline)
            files.give_name(partial, self.path)
        finally:
            files.remove(partial)
        files.sync(os.path.dirname(self.path))
        self.inode = files.inode(self.path)

    def close_idle(self, deadline: float) -> None:
        """Inside the gate. If no other process has the file open, SQLite then moves the WAL into it."""
        if self.pool.has_writer() and files.inode(self.path) not in (self.inode, None):
            borrower = object()
            with always(lambda: self.pool.take_back(borrower)), files.reporting(f"close {self.path!r}"):
                self.pool.lend(borrower, deadline, writer=True).wal.require_same()
                self._set_wal_aside()  # else it would be applied to the database that is there now
        with self.reader(deadline) as reader:
            reader.require_current_schema(deadline)
        with self.writer(deadline) as writer:  # only a writer can checkpoint, so one is opened if need be
            writer.wal.sync()  # closing syncs too, but would not report a failure
        self.pool.close_idle(in_gate=True)

    def _require_in_place(self, writer: FileConnection | None = None) -> None:
        if sys.platform == "win32" and self.pool.has_any():  # there nobody can displace a file that is open
            return
        if files.inode(self.path) != self.inode:
            raise StorageError(f"{self.path!r} was deleted or replaced while it was open; connect again")
        if writer:
            writer.wal.require_same()

    def _require_whole_pages(self, reader: FileConnection) -> None:
        """SQLite reads what a file lacks as zeros, which may pass for a value. It objects only to some truncations.

        The open transaction keeps a checkpoint from shortening the file, or emptying a WAL that is still needed.
        """
        size, count = (reader.query(f"PRAGMA {name}")[0][0] for name in ("page_size", "page_count"))
        missing = range(files.size(self.path) // size + 1, count + 1)
        if missing:
            elsewhere = pages_in_wal(self.path, size) | {_LOCK_BYTE // size + 1}
            if any(page not in elsewhere for page in missing):
                raise CorruptError(f"{self.path!r} has been cut short; {RECOVER}")

    def _set_wal_aside(self) -> None:
        """That of a database which was at this path before. It may only have been moved, and need those commits."""
        wal = self.path + "-wal"
        if files.size(wal):
            os.rename(wal, kept := stamped(wal))
            log_failure(f"a write-ahead log is kept as {kept!r}", StorageError("its database was deleted or replaced"))
        files.remove(wal)
        files.remove(self.path + "-shm")


def stamped(path: str) -> str:
    return f"{path}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"
