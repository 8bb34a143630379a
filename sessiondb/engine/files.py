"""Files and folders that are private from their first instant."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator

from sessiondb.engine import forks
from sessiondb.errors import StorageError


def failure(action: str, error: OSError) -> StorageError:
    where = f" ({error.filename!r})" if error.filename else ""
    return StorageError(
        f"cannot {action}: {error.strerror or error}{where}; check the path, its permissions and free space"
    )


@contextlib.contextmanager
def reporting(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(action, error) from error


def make_folders(path: str) -> None:
    """Like os.makedirs, which would give the mode to the last folder only."""
    if os.path.isdir(path):
        return
    parent = os.path.dirname(path)
    if parent != path:
        make_folders(parent)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
    sync(parent)


def create(path: str) -> None:
    """An empty file. Raises FileExistsError rather than open what is there."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def give_name(finished: str, name: str) -> None:
    """Raises FileExistsError rather than replace a file. The old name may remain as well."""
    try:
        os.link(finished, name)
    except OSError:
        if os.path.lexists(name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name) from None
        os.rename(finished, name)  # a file system without hard links


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def flush(fd: int) -> None:
    """Make what was written to a file survive a power cut."""
    if sys.platform == "linux":
        os.fdatasync(fd)
    elif sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)  # there a plain fsync stops at the disk's cache
    else:
        os.fsync(fd)


def sync(folder: str) -> None:
    """Make a folder's new names survive a power cut, where the system allows it."""
    try:
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):  # the disk failed; all else means "not here"
            raise


def size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


class SideFile(forks.ForkAware):
    """A file beside the database that exists to be locked. It is never deleted."""

    fd = -1

    def __init__(self, database: str, suffix: str) -> None:
        self.path = database + suffix
        with forks.barrier:
            super().__init__()
            self.fd = os.open(self.path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
        status = os.fstat(self.fd)
        self.inode = status.st_ino
        if sys.platform != "win32" and status.st_uid == 0 and status.st_nlink == 1 and not status.st_size:
            # As SQLite does for the WAL: one run under sudo must not lock the store's user out.
            with contextlib.suppress(OSError):
                if (of_database := os.stat(database)).st_uid != 0:
                    os.fchown(self.fd, of_database.st_uid, of_database.st_gid)

    def is_current(self) -> bool:
        """Whether others who open the path get this file. If not, its locks exclude nobody."""
        return self.fd >= 0 and inode(self.path) == self.inode

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    # The child shares the parent's locks through this descriptor: it must neither keep nor unlock them.
    after_fork = close
    __del__ = close
