"""The private folder of each name, inside `<database>-files`."""

import contextlib
import os
import re
import stat

from sessiondb.engine import Engine, Transaction, files
from sessiondb.errors import StorageError
from sessiondb.holds import Holds
from sessiondb.records import SECOND, Name
from sessiondb.rows import directories

IDLE_SECONDS = 24 * 60 * 60

# A folder is renamed inside the gate, which is instant, and emptied outside it, which is not.
_TRASH = ".deleted-"


class Directories:
    def __init__(self, engine: Engine, holds: Holds) -> None:
        self._engine = engine
        self._holds = holds

    def path(self, name: Name) -> str:
        """The id is there for people. The digest keeps names apart, and keeps users' text out of the path."""
        import hashlib

        digest = hashlib.sha256(f"{name.scope}\0{name.id}".encode()).hexdigest()[:32]
        return os.path.join(self._root(), f"{re.sub('[^A-Za-z0-9_]+', '_', name.id)[:24]}-{digest}")

    def make(self, tx: Transaction, name: Name, *, temporary: bool) -> str:
        """A folder that was ever asked for as lasting stays so."""
        with files.reporting(f"make the directory of {name}"):
            path = self.path(name)
            _refuse_link(path)
            if not temporary:
                directories.forget(tx, name)
            elif not os.path.exists(path):
                directories.mark_temporary(tx, name)
            files.make_folders(path)
            if temporary:
                os.utime(path, (tx.now() / SECOND,) * 2)  # asking for it is using it
        return path

    def delete(self, tx: Transaction, name: Name) -> bool:
        claim = self._holds.standing(tx, name)
        if claim and not self._holds.is_own(claim):
            self._holds.require_unclaimed(tx, name)
        directories.forget(tx, name)
        with files.reporting(f"delete the directory of {name}"):
            path, trash = self.path(name), os.path.join(self._root(), _TRASH + os.urandom(8).hex())
            if not os.path.lexists(path):
                return False
            tx.on_rollback(lambda: _put_back(trash, path))
            os.rename(path, trash)
        tx.on_commit(lambda: _remove(trash))
        return True

    def last_change(self, name: Name, now: int) -> int | None:
        """The folder's own modification time, if nothing in it has changed for a day. In doubt, None."""
        try:
            top = os.lstat(path := self.path(name))
            cutoff = now / SECOND - IDLE_SECONDS
            idle = stat.S_ISDIR(top.st_mode) and top.st_mtime < cutoff and not os.path.ismount(path)
            return top.st_mtime_ns if idle and _all_older(path, cutoff, top.st_dev) else None
        except (OSError, StorageError):
            return None

    def is_unchanged(self, name: Name, last_change: int) -> bool:
        try:
            return os.lstat(self.path(name)).st_mtime_ns == last_change
        except OSError:
            return False

    def empty_trash(self) -> None:
        """Finish the deletions of processes that died midway."""
        if self._trash():
            # Listed again inside the gate, as an open transaction may yet want its folder back.
            for path in self._engine.write(lambda tx: self._trash()):
                _remove(path)

    def _trash(self) -> list[str]:
        try:
            root = self._root()
            return [os.path.join(root, entry) for entry in os.listdir(root) if entry.startswith(_TRASH)]
        except (OSError, StorageError):
            return []

    def _root(self) -> str:
        root = self._engine.files_folder()
        _refuse_link(root)
        return root


def _refuse_link(path: str) -> None:
    if os.path.islink(path):
        raise StorageError(f"{path!r} is a symbolic link, which the store does not follow; remove the link")


def _all_older(top: str, cutoff: float, device: int) -> bool:
    pending = [top]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                status = os.lstat(entry)
                if status.st_mtime >= cutoff:
                    return False
                if stat.S_ISDIR(status.st_mode):
                    if status.st_dev != device:  # something is mounted here
                        return False
                    pending.append(entry.path)
    return True


def _put_back(trash: str, path: str) -> None:
    with contextlib.suppress(OSError):  # a rollback must run to its end
        if os.path.lexists(trash):
            _remove(path)  # made again by the transaction that is rolling back
            os.rename(trash, path)


def _remove(path: str) -> None:
    """Never follows a link. What cannot be removed stays in the trash, for the next prune."""
    import shutil

    if os.path.islink(path):
        os.unlink(path)
    else:
        shutil.rmtree(path, ignore_errors=True)
