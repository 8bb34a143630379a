"""A store's SQLite file as one store has it open: which file that is, and the care that each use of it needs."""

import functools
import os
import stat
from collections.abc import Callable
from typing import TypeVar

from sessiondb.engine import versions
from sessiondb.engine.sqlite import creating
from sessiondb.engine.sqlite.connection import not_a_database
from sessiondb.engine.sqlite.gate import Gate
from sessiondb.engine.sqlite.pace import Pace
from sessiondb.engine.sqlite.pool import FileConnection, Pool
from sessiondb.errors import CorruptError, SessionDBError, StorageError, log_failure
from sessiondb.system import files
from sessiondb.system.cleanup import Section

T = TypeVar("T")

_SMALLEST_DATABASE = 512


class DatabaseFile:
    """Whatever concerns the writer is for callers that are inside `gate`."""

    def __init__(self, path: str, durability: str) -> None:
        self.path = path
        self.gate = Gate(path, Pace(overlaps=durability == "group"))
        self.pool = Pool(path, durability)
        self.inode: int | None = None

    def identify(self, deadline: float, *, in_gate: bool) -> str | None:
        """Its revision, through a read-only connection: opening another's file to write would checkpoint its WAL."""
        self.pool.require_usable()
        self.pool.drain(in_gate=False)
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
                raise CorruptError(f"{self.path!r} is empty but its WAL is not; restore a backup")
            return None
        if size < _SMALLEST_DATABASE:  # SQLite would take a single byte for an empty database
            raise not_a_database(self.path)
        with self.borrow(deadline, writer=False) as reader:
            reader.execute("BEGIN")
            return versions.identify(reader, deadline)

    def create(self, deadline: float) -> None:
        if self.inode is None:
            creating.create_database(self.path, deadline)
            self.inode = files.inode(self.path)
        else:  # an empty file, whose mode the WAL and its index would take
            os.chmod(self.path, 0o600)

    def lend_reader(self, borrower: object, deadline: float) -> FileConnection:
        try:
            found = files.inode(self.path)
        except OSError as error:
            raise files.failure(f"find {self.path!r}", error) from error
        if found != self.inode:
            raise self._displaced()
        return self.pool.lend(borrower, deadline, writer=False)

    def lend_writer(self, borrower: object, deadline: float) -> FileConnection:
        if self.gate.folder[self.path] != self.inode:
            raise self._displaced()
        writer = self.pool.lend(borrower, deadline, writer=True)
        if writer.spills is not True:
            writer.resume_spilling()
        if self.gate.sync_has_failed:
            writer.patiently("BEGIN IMMEDIATE", deadline)
            writer.wal.mend()
            writer.execute("ROLLBACK")
        return writer

    def borrow(self, deadline: float, *, writer: bool) -> Section[FileConnection]:
        return self._loan(self.lend_writer if writer else self.lend_reader, deadline)

    def commit(self, writer: FileConnection, work: Callable[[FileConnection], T]) -> T:
        """Run `work`, which commits or checkpoints. If this returns, it did so into the files that others will open."""
        self._require_in_place(writer)
        writer.note = None
        try:
            result = work(writer)
        except StorageError as failure:
            writer.wal.notice(failure)
            raise
        self._require_in_place(writer)
        if writer.wal.is_long():
            try:
                writer.query("PRAGMA wal_checkpoint(PASSIVE)")
            except SessionDBError as failure:
                writer.wal.notice(failure)
                log_failure("the write-ahead log was not checkpointed this time", failure)
        return result

    def fold(self, deadline: float) -> None:
        """Close the idle connections. If no other process has the file open, that folds the WAL into it."""
        folder = self.gate.folder
        if self.pool.has_writer() and folder[self.path] not in (self.inode, None):
            idle = self._loan(functools.partial(self.pool.lend, writer=True), deadline)  # `borrow` would refuse
            with idle as writer, files.reporting(f"close {self.path!r}"):
                writer.wal.require_same(folder)
                creating.set_log_aside(self.path)  # else it would be applied to the database that is there now
        with self.borrow(deadline, writer=False) as reader:
            versions.require_head(reader.query(versions.READ_VERSION), self.path)
        with self.borrow(deadline, writer=True) as writer:  # only a writer can fold, so one is opened if need be
            writer.wal.sync()  # closing syncs too, but would keep a failure to itself
        self.pool.drain(in_gate=True)

    def _loan(self, lend: Callable[[object, float], FileConnection], deadline: float) -> Section[FileConnection]:
        borrower = object()
        return Section(lambda: lend(borrower, deadline), lambda: self.pool.take_back(borrower))

    def _require_in_place(self, writer: FileConnection) -> None:
        folder = self.gate.folder
        folder.look()
        if folder[self.path] != self.inode:
            raise self._displaced()
        writer.wal.require_same(folder)

    def _displaced(self) -> StorageError:
        return StorageError(f"{self.path!r} was deleted or replaced while it was open; connect again")
