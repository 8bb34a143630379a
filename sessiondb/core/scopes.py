"""The scope that a caller's path stands for, where one folder has many spellings.

Most volumes on macOS ignore letter case, and there `realpath` keeps the spelling that it was given. On Windows it
gives the folder's own.
"""

import contextlib
import os
import sys
import unicodedata

from sessiondb import arguments
from sessiondb.engine import Engine, Transaction
from sessiondb.rows import listing


def resolve(engine: Engine, value: object) -> str:
    """The folder's own spelling, unless its sessions are stored under another: they must not be hidden."""
    given = arguments.scope(value)
    if sys.platform != "darwin" or not isinstance(value, os.PathLike) or not os.path.isabs(given):
        return given
    own = _own_spelling(given)

    def work(tx: Transaction) -> str:
        for scope in (given, own):
            if next(listing.newest_first(tx, listing.Filter(scope)), None):
                return scope
        other: str | None = "/"
        while (other := listing.scope_after(tx, other)) and other.startswith("/"):
            if _folded(other) == _folded(own) and _own_spelling(other) == own:
                return other
        return own

    writing = engine.current_write()  # of whose one name this asks nothing more
    return engine.read(work, writing.name if writing else None)


def _own_spelling(folder: str) -> str:
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError, UnicodeDecodeError):
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                found = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0].decode()
            finally:
                os.close(fd)
            if _folded(found) == _folded(folder):  # else it is another way to the same place
                return found
    return folder


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()
