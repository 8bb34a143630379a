"""The private folder of each name, inside `<database>-files`."""

import contextlib
import itertools
import os
import re
import stat
import sys
from collections.abc import Iterator

from sessiondb.arguments import MAX_INTEGER
from sessiondb.core.claims import Claims
from sessiondb.engine import Engine, Transaction
from sessiondb.errors import RECOVER, CorruptError, ExistsError, InvalidInputError, StorageError, log_failure
from sessiondb.records import SECOND, Name
from sessiondb.rows import directories, sessions
from sessiondb.system import files

IDLE_SECONDS = 24 * 60 * 60

# Once its deletion has committed a folder is renamed inside the gate, which is instant, and emptied outside it.
_TRASH = ".deleted-"
_TEMPORARY = ".temporary"
_NAMES_ANOTHER_FILE = 0x20000000  # the bit of a reparse tag that links and junctions have


class Directories:
    """Makes, judges and deletes the folders of one store."""

    def __init__(self, engine: Engine, claims: Claims) -> None:
        self._engine = engine
        self._claims = claims
        self._to_delete: set[str] = set()  # by the transaction that is open
        self.trash: list[str] = []  # what this store has renamed, and is yet to remove

    def path(self, tx: Transaction, name: Name) -> str:
        """The id in it is there for people. The digest keeps names apart, and keeps users' text out of the path."""
        root, moved = self._root(), _moved_digest(tx, name)
        folder = f"{re.sub('[^A-Za-z0-9_]+', '_', name.id)[:24]}-{moved or _digest(name)}"
        if moved:  # it begins with the id that it was made for, which may be a secret and is not recorded
            import glob

            folder = min(glob.iglob(f"*-{moved}", root_dir=root), default=folder)
        return os.path.join(root, folder)

    def exists(self, tx: Transaction, name: Name) -> bool:
        return os.path.lexists(path := self.path(tx, name)) and path not in self._to_delete

    def has_files(self, tx: Transaction, name: Name) -> bool:
        """In doubt, True. But nobody gets a directory in a store whose folder of them is unusable."""
        try:
            with os.scandir(self.path(tx, name)) as found:
                return self.exists(tx, name) and any(found)
        except (OSError, StorageError) as error:
            return isinstance(error, OSError) and self.exists(tx, name)

    def assign(self, tx: Transaction, folders: dict[str, str]) -> int:
        """Give names the folders that moves gave them in another store, both by digest. Returns how many it could not.

        Moves exchange folders, so the records form circles. One with a name that is in use here stays out, whole.
        """
        own = dict(directories.moved_folders(tx))
        wanted = {digest: folder for digest, folder in folders.items() if own.get(digest, digest) != folder}
        count = len(wanted)
        names = itertools.chain((row.name for row in sessions.every(tx)), directories.temporary(tx, None, MAX_INTEGER))
        for digest in itertools.chain(own, map(_digest, names)) if wanted else ():
            while digest in wanted:
                digest = wanted.pop(digest)
        for digest, folder in wanted.items():
            directories.set_moved_folder(tx, digest, folder)
        return count - len(wanted)

    def move(self, tx: Transaction, name: Name, to: Name) -> None:
        """The two names exchange folders, in the database alone. So it is atomic, and holds on every host."""
        has_one, target_has_one = self.exists(tx, name), self.exists(tx, to)
        if has_one and target_has_one:
            raise ExistsError(f"{to} has a directory of its own; delete that first, or choose another name")
        if has_one or (self._engine.directory_root().is_per_host and not target_has_one):  # another host may have one
            before = [(_moved_digest(tx, n) or _digest(n), directories.is_temporary(tx, n)) for n in (name, to)]
            for each, (folder, is_temporary) in zip((to, name), before, strict=True):
                directories.set_moved_folder(tx, _digest(each), folder)
                (directories.mark_temporary if is_temporary else directories.forget)(tx, each)

    def make(self, tx: Transaction, name: Name, *, temporary: bool) -> str:
        """A folder that was ever asked for as lasting stays so."""
        with files.reporting(f"make the directory of {name}"):
            path = self.path(tx, name)
            _refuse_link(path)
            if path in self._to_delete:
                raise InvalidInputError(f"this transaction deletes the directory of {name}; ask for it afterwards")
            if not temporary:
                directories.forget(tx, name)
            elif not os.path.exists(path):
                directories.mark_temporary(tx, name)
            if self._engine.directory_root().is_per_host:
                _note_locally(path, temporary=temporary)
            files.make_folders(path, self._engine.directory_root().access_from)
            if temporary:  # asking for it is using it
                try:
                    os.utime(path, (tx.now() / SECOND,) * 2)
                except PermissionError:  # another member of the group made it, and only they may choose its time
                    os.utime(path)
        return path

    def delete(self, tx: Transaction, name: Name) -> bool:
        claim = self._claims.in_force(tx, name)
        if claim and not self._claims.is_own(claim):
            self._claims.require_unclaimed(tx, name)
        path, exists = self.path(tx, name), self.exists(tx, name)
        if exists and is_in_use(path):
            raise StorageError(
                f"a file in the directory of {name} is open; end the program that uses it, and try again"
            )
        directories.forget(tx, name)
        if not exists:
            return False
        tx.on_rollback(lambda: self._to_delete.discard(path))
        tx.on_commit(lambda: self._move_to_trash(path))
        self._to_delete.add(path)
        return True

    def last_change(self, path: str, now: int) -> int | None:
        """The folder's own modification time, if nothing in it has changed for a day. In doubt, None."""
        try:
            top = os.lstat(path)
            if self._engine.directory_root().is_per_host and not os.path.exists(path + _TEMPORARY):
                return None
            cutoff = now / SECOND - IDLE_SECONDS
            idle = stat.S_ISDIR(top.st_mode) and top.st_mtime < cutoff and not os.path.ismount(path)
            return top.st_mtime_ns if idle and _all_older(path, cutoff, top.st_dev) else None
        except (OSError, StorageError):
            return None

    def is_unchanged(self, path: str, last_change: int) -> bool:
        try:
            return os.lstat(path).st_mtime_ns == last_change
        except OSError:
            return False

    def empty_trash(self) -> None:
        """Also finishes the deletions of processes that died midway."""
        try:
            root = self._root()
            self.trash += (os.path.join(root, entry) for entry in os.listdir(root) if entry.startswith(_TRASH))
        except (OSError, StorageError):
            return
        self.empty_own_trash()

    def empty_own_trash(self) -> None:
        trash, self.trash = self.trash, []
        for path in trash:
            try:
                _remove(path)
            except (OSError, RecursionError) as error:
                log_failure(f"{path!r} could not be removed, and is left for the next prune", error)

    def _move_to_trash(self, path: str) -> None:
        self._to_delete.discard(path)
        try:
            _note_locally(path, temporary=False)
            os.rename(path, renamed := os.path.join(os.path.dirname(path), _TRASH + os.urandom(8).hex()))
            self.trash.append(renamed)
        except OSError as error:
            log_failure(f"{path!r} could not be deleted", error)

    def _root(self) -> str:
        root = self._engine.directory_root().path
        _refuse_link(root)
        return root


def _digest(name: Name) -> str:
    import hashlib

    return hashlib.sha256(f"{name.scope}\0{name.id}".encode()).hexdigest()[:32]


def _moved_digest(tx: Transaction, name: Name) -> str | None:
    """What the name's folder ends in, if a move has decided that."""
    moved = directories.moved_folder(tx, _digest(name))
    if moved is None or directories.is_digest(moved):
        return moved
    raise CorruptError(f"the record of the directory of {name} is damaged; {RECOVER}")


def _note_locally(path: str, *, temporary: bool) -> None:
    """Hosts share the row that calls a directory temporary, but not the folder; so each needs a file of its own too."""
    with contextlib.suppress(FileNotFoundError, FileExistsError):
        if not temporary:
            os.unlink(path + _TEMPORARY)
        elif not os.path.exists(path):
            files.make_folders(os.path.dirname(path))
            files.create(path + _TEMPORARY)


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


def is_in_use(top: str) -> bool:
    """Windows cannot rename a folder in which something is open. Renaming each thing to itself finds that out."""
    if sys.platform != "win32":
        return False
    for path in _all_in(top):
        try:
            os.rename(path, path)
        except OSError as error:
            if isinstance(error, PermissionError):
                return True
    return False


def _remove(top: str) -> None:
    """Never follows a link. Another process may be removing it too."""
    import shutil

    with contextlib.suppress(FileNotFoundError):
        for path in _all_in(top):
            _make_writable(path)
        (shutil.rmtree if _is_folder(top) else os.unlink)(top)


def _all_in(top: str) -> Iterator[str]:
    """`top` and everything under it. A folder is read only after it has been given."""
    pending = [top]
    while pending:
        yield (path := pending.pop())
        with contextlib.suppress(OSError):
            if _is_folder(path):
                pending += (os.path.join(path, entry) for entry in os.listdir(path))


def _is_folder(path: str) -> bool:
    """A link to one is not, nor is a junction on Windows."""
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0) & _NAMES_ANOTHER_FILE


def _make_writable(path: str) -> None:
    """Nothing can be removed from a read-only folder, and on Windows no read-only file can."""
    with contextlib.suppress(FileNotFoundError):
        matters = _is_folder(path) or (sys.platform == "win32" and stat.S_ISREG(os.lstat(path).st_mode))
        if matters and not (os.access(path, os.R_OK | os.W_OK | os.X_OK) and os.lstat(path).st_mode & stat.S_IWUSR):
            os.chmod(path, 0o700)
