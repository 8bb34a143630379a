"""The write-ahead log and its index, as one connection has them open: guards for what SQLite takes on trust.

SQLite does not notice when one of a database's three files is deleted or replaced. Processes that open the store
afterwards would then write through other files than those before them, and each side would destroy the other's commits.

Nor does it remember a failed sync. The kernel drops the pages that it could not write, yet they stay readable, so later
commits would lie behind a hole that only a power cut reveals. So a failed sync is recorded for all processes to see,
and the WAL is written out again before anything is added to it.
"""

import contextlib
import errno
import os
import sqlite3
import sys
import time
from binascii import crc32

from sessiondb.engine.sqlite import gate
from sessiondb.errors import SessionDBError, StorageError
from sessiondb.system import atfork, files

if sys.platform == "linux":
    from sessiondb.system.file_locks import linux

# A commit that takes the WAL past this, or a multiple, checkpoints it. SQLite cuts it back to this when it starts over.
CHECKPOINT_BYTES = 4 * 1024 * 1024

_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_REWRITE_BYTES = 1024 * 1024
# A killed process loses its locks one after another, so for an instant it may seem to have other files open.
_DISAGREEMENT_TIMEOUT = 0.25
_REGIONS, _REGION_BYTES = 2**30 - 35, 2**33


class Wal(atfork.Hooks):
    """One connection's view of the WAL. Make it after the first read, which opens that; `unlock` before closing."""

    _fd = _folder = -1

    def __init__(self, database: str, *, writes: bool) -> None:
        self._database, self._path, self._index = database, database + "-wal", database + "-shm"
        self._gate = database + gate.SUFFIX
        with files.reporting(f"open {database!r}"), atfork.barrier:
            super().__init__()
            self._inodes = files.inode(self._path), files.inode(self._index)
            if writes:
                self._fd = os.open(self._path, os.O_RDWR | getattr(os, "O_BINARY", 0))
        try:
            files.take_group(self._path, database)
            files.take_group(self._index, database)
            self._require_agreement()
        except BaseException:
            self.unlock()
            raise

    def require_same(self) -> None:
        """No later process would see a commit into a WAL that has lost its name."""
        wal = self._inodes[0] if files.is_open_at(self._fd, self._path) else files.inode(self._path)
        if (wal, files.inode(self._index)) != self._inodes:
            raise self._displaced()

    def size(self) -> int:
        return os.lseek(self._fd, 0, os.SEEK_END)

    def sync(self) -> None:
        """Make every commit so far durable, whoever made it."""
        try:
            files.flush(self._fd)
        except OSError as error:
            self._record_failed_sync()
            raise files.failure(f"sync {self._path!r}", error) from error
        with files.reporting(f"sync {self._path!r}"):
            if files.size(self._gate):  # what that sync lost may lie before our commit
                raise OSError(errno.EIO, "another process has failed to sync it")

    def note_if_sync_failed(self, failure: SessionDBError) -> None:
        """Call with whatever the connection's commits and checkpoints raise."""
        if getattr(failure.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_IOERR_FSYNC:
            self._record_failed_sync()

    def write_again(self) -> None:
        """After a failed sync. Call inside the gate and a write transaction, so that nobody else writes the WAL."""
        with files.reporting(f"write to {self._database!r} until its WAL has been synced"):
            offset = os.lseek(self._fd, 0, os.SEEK_SET)
            while content := os.read(self._fd, _REWRITE_BYTES):
                os.lseek(self._fd, offset, os.SEEK_SET)
                offset += os.write(self._fd, content)
            files.flush(self._fd)
            os.truncate(self._gate, 0)

    def unlock(self) -> None:
        if sys.platform == "linux" and self._folder >= 0:
            linux.unlock_all(self._folder)  # closing would leave them to a child that is yet to exec

    def after_fork(self) -> None:
        fds, self._fd, self._folder = (self._fd, self._folder), -1, -1
        for fd in fds:
            if fd >= 0:
                os.close(fd)

    __del__ = after_fork

    def _record_failed_sync(self) -> None:
        # As the size of a file that every writer looks at anyway, and that takes no space on a full disk.
        with contextlib.suppress(OSError):
            if sys.platform == "win32":  # where that would write the first byte, whose lock forbids it
                with open(self._gate, "r+b", buffering=0) as file:
                    file.seek(1)
                    file.write(b"\0")
            else:
                os.truncate(self._gate, 1)

    def _require_agreement(self) -> None:
        deadline = time.monotonic() + _DISAGREEMENT_TIMEOUT
        with contextlib.suppress(OSError):  # a system without such locks, or a folder that cannot be read
            while not self._agrees():
                if time.monotonic() > deadline:
                    raise self._displaced()
                time.sleep(0.005)

    def _agrees(self) -> bool:
        """Whether all who have this database or this WAL open have the same three files.

        Each says which by locking bytes of the folder, which unlike a side file cannot be deleted from under them.
        """
        database, (wal, index) = files.inode(self._database), self._inodes
        if sys.platform == "linux" and database and wal and index:
            with atfork.barrier:
                if self._folder < 0:
                    self._folder = os.open(os.path.dirname(self._database), os.O_RDONLY)
            which = 1 + crc32(f"{database} {wal} {index}".encode())
            for region in (inode % _REGIONS * _REGION_BYTES for inode in (database, wal)):
                linux.share_byte(self._folder, region + which)
                below, above = (region, which), (region + which + 1, _REGION_BYTES - which - 1)
                if linux.is_locked(self._folder, *below) or linux.is_locked(self._folder, *above):
                    return False
        return True

    def _displaced(self) -> StorageError:
        return StorageError(
            f"{self._database!r}, its write-ahead log or the WAL's index was deleted or replaced while it was open; "
            "close the store in every process, which saves what can be saved, and run `sessiondb check`"
        )


def pages_in_wal(database: str, page_size: int) -> set[int]:
    """The numbers of the pages that it has a frame for."""
    pages = set()
    # SQLite has no lock on this file, so closing it drops none.
    with (
        files.reporting(f"read the WAL of {database!r}"),
        contextlib.suppress(FileNotFoundError),
        open(database + "-wal", "rb", buffering=0) as wal,
    ):
        salt = wal.read(_HEADER_BYTES)[16:24]
        while (frame := wal.read(_FRAME_HEADER_BYTES)) and frame[8:16] == salt:
            pages.add(int.from_bytes(frame[:4]))
            wal.seek(page_size, os.SEEK_CUR)
    return pages
