"""A store's SQLite file as one store has it open: which file that is, and that it is a store."""

import contextlib
import os
import stat
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from sessiondb.engine import versions
from sessiondb.engine.sqlite.connection import not_a_database
from sessiondb.engine.sqlite.pool import FileConnection, Pool, unusable_here
from sessiondb.engine.sqlite.wal import Wal, pages_in_wal
from sessiondb.engine.transaction import inherited_in_use
from sessiondb.errors import RECOVER, CorruptError, StorageError, log_failure
from sessiondb.system import atfork, files
from sessiondb.system.interrupts import ending_with

T = TypeVar("T")

_SMALLEST_DATABASE = 512
_LOCK_BYTE = 2**30  # SQLite never writes the page that holds it


class DatabaseFile:
    """Lends readers, as long as the path still leads to the file that was opened."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.pool = Pool(path)
        self.inode: int | None = None

    def require_in_place(self, wal: Wal | None = None) -> None:
        if sys.platform == "win32" and (wal or self.pool.has_any()):  # there nobody can displace a file that is open
            return
        if files.inode(self.path) != self.inode:
            raise StorageError(f"{self.path!r} was deleted or replaced while it was open; connect again")
        if wal:
            wal.require_same()

    def lend_reader(self, borrower: object, deadline: float) -> FileConnection:
        self.require_in_place()
        return self.pool.lend(borrower, deadline)

    def with_reader(self, work: Callable[[FileConnection], T], deadline: float) -> T:
        return ending_with(lambda: self.pool.take_back(work), lambda: work(self.lend_reader(work, deadline)))

    def identify(self, deadline: float, *, in_gate: bool) -> str | None:
        """Its revision, through a read-only connection: opening another's file to write would checkpoint its WAL."""
        if self.path in unusable_here:
            raise inherited_in_use(self.path)
        self.pool.close_idle()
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
        return self.with_reader(lambda reader: self.read_revision(reader, deadline), deadline)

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
        self.set_wal_aside()
        # Under another name, as a power cut could tear its first page, and what is not a database is never touched.
        partial = self.path + "-creating.partial"
        files.remove(partial)
        try:
            files.create(partial)  # the WAL and its index take its mode, so that is set before SQLite sees it
            atfork.awaited(lambda: _start_wal(partial, deadline))
            files.give_name(partial, self.path)
        finally:
            files.remove(partial)
        files.sync(os.path.dirname(self.path))
        self.inode = files.inode(self.path)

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

    def set_wal_aside(self) -> None:
        """That of a database which was at this path before. It may only have been moved, and need those commits."""
        wal = self.path + "-wal"
        if files.size(wal):
            os.rename(wal, kept := stamped(wal))
            log_failure(f"a write-ahead log is kept as {kept!r}", StorageError("its database was deleted or replaced"))
        files.remove(wal)
        files.remove(self.path + "-shm")


def _start_wal(path: str, deadline: float) -> None:
    with contextlib.closing(FileConnection(path, "rw")) as connection:
        connection.turn_on_wal(deadline)


def stamped(path: str) -> str:
    return f"{path}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"
