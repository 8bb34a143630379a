"""Files and folders that are private from their first instant, and then as open as the store they belong to."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator

from sessiondb.errors import StorageError
from sessiondb.system import atfork


def failure(action: str, error: OSError) -> StorageError:
    where = f" ({error.filename!r})" if error.filename else ""
    match error.errno:
        case errno.EMFILE:
            advice = "this process has no file descriptors left, so close some or raise its limit (ulimit -n)"
        case errno.ENFILE:
            advice = "the system has no file descriptors left, so close some or raise its limit"
        case errno.ENOMEM:
            advice = "free some memory"
        case errno.EIO:
            advice = "check the disk"
        case _:
            advice = "check the path, its permissions and free space"
    return StorageError(f"cannot {action}: {error.strerror or error}{where}; {advice}")


def out_of_descriptors(location: str) -> StorageError | None:
    """The error for that, if no file can be opened now. Libraries report it as a fault of the file or of the host."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return failure(f"use {location!r}", OSError(error.errno, error.strerror))
    return None


@contextlib.contextmanager
def reporting(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(action, error) from error


def make_folders(path: str, store: str | None = None) -> None:
    """Like os.makedirs, which would give the mode to the last folder only. New ones take the access of `store`."""
    if os.path.isdir(path):
        return
    parent = os.path.dirname(path)
    if parent != path:
        make_folders(parent, store)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
    if store and sys.platform != "win32":
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            take_access(fd, store)
        finally:
            os.close(fd)
    sync(parent)


def create(path: str, store: str | None = None) -> None:
    """An empty file, with the access of `store`. Raises FileExistsError rather than open what is there."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if store:
            take_access(fd, store)
    finally:
        os.close(fd)


def take_access(fd: int, store: str) -> None:
    """Give a file or folder the owner, group and mode of the store's file, as far as this process may.

    Else one run under sudo would lock the store's owner out, and one member of a group would lock out the others.
    """
    if sys.platform == "win32":
        return
    with contextlib.suppress(OSError):  # there is no store yet, or the file is another user's
        model, own = os.stat(store), os.fstat(fd)
        is_folder = stat.S_ISDIR(own.st_mode)
        if not is_folder and (own.st_nlink > 1 or own.st_size > 1):
            return  # some other file, linked or moved here
        with contextlib.suppress(OSError):  # only root can give a file away, and only a member to a group
            if (own.st_uid, own.st_gid) != (model.st_uid, model.st_gid):
                os.fchown(fd, model.st_uid if os.geteuid() == 0 else -1, model.st_gid)
        shared = model.st_mode & 0o066 if model.st_size else 0  # an empty file is about to become a private store
        if os.fstat(fd).st_gid != model.st_gid:
            shared &= 0o006
        mode = 0o600 | shared
        if is_folder:  # open only to those who may write the store, and what is made in it goes to its group
            mode = 0o700 | (0o070 | stat.S_ISGID if shared & 0o020 else 0) | (0o007 if shared & 0o002 else 0)
        if mode != stat.S_IMODE(own.st_mode):
            os.fchmod(fd, mode)


def take_group(path: str, store: str) -> None:
    """For the files that SQLite makes, and that must not be opened. It gives them the store's mode, not its group."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            own, group = os.lstat(path), os.stat(store).st_gid
            if own.st_gid != group and own.st_uid == os.geteuid() and own.st_nlink == 1:
                os.chown(path, -1, group, follow_symlinks=False)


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
    else:
        _flush_whole(fd)


def sync(folder: str) -> None:
    """Make a folder's new names survive a power cut, where the system allows it."""
    with _where_supported():
        fd = os.open(folder, os.O_RDONLY)
        try:
            _flush_whole(fd)
        finally:
            os.close(fd)


def _flush_whole(fd: int) -> None:
    if sys.platform == "darwin":  # there a plain fsync stops at the disk's cache, but some volumes have no other
        import fcntl

        with _where_supported():
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


@contextlib.contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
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
    except OSError as error:
        raise failure(f"find {path!r}", error) from error


def is_open_at(fd: int, path: str) -> bool:
    """True if Linux says that `fd` still has that name. False proves nothing.

    After a `stat`, Linux would record a new time at the file's next write, which adds a sixth to a durable commit.
    """
    try:
        return os.readlink(f"/proc/self/fd/{fd}") == path
    except OSError:
        return False


class SideFile(atfork.Hooks):
    """A file beside the database that exists to be locked. It is never deleted."""

    fd = -1

    def __init__(self, database: str, suffix: str) -> None:
        self.path = database + suffix
        with atfork.barrier:
            super().__init__()
            self.fd = os.open(self.path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
        self.inode = os.fstat(self.fd).st_ino
        take_access(self.fd, database)  # each time, so that it follows a store that is opened up later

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
