"""Which paths are a store's own: its file, and those that it keeps beside it."""

import contextlib
import os
import re
import stat

from sessiondb.errors import InvalidInputError

SEARCH_SUFFIX = "-search"

# docs/reference/schema.md says what they are.
_SUFFIXES = (
    "", "-wal", "-shm", "-journal", "-gate", "-queue", "-presence", "-files", "-creating.partial", "-backup.partial",
    "-search", "-search-journal", "-search-seal", "-search-gate", "-search-queue",
)  # fmt: skip
_MIGRATION_BACKUP = r"\..+\.backup"


class StoreFiles:
    """No export or backup may write one. No import may open one: closing it would drop this process's locks on it."""

    def __init__(self, location: str, *, backups: bool = True) -> None:
        """`backups` are those that migrations leave."""
        self._location = location
        endings = [*_SUFFIXES, _MIGRATION_BACKUP] if backups else _SUFFIXES
        self._folder, name = os.path.split(location)
        # By name, since some exist only now and then; and some file systems ignore case.
        self._names = re.compile(f"{re.escape(name)}({'|'.join(endings)})", re.IGNORECASE)

    def __contains__(self, path: str) -> bool:
        if not os.path.isabs(self._location):  # in memory, or on a server
            return False
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and not self._names.match(os.path.basename(path)):
                return False  # it has no other name, as nearly all of an import's files
        folder, name = os.path.split(os.path.realpath(path))
        if self._names.fullmatch(name) and _is_same(folder, self._folder):
            return True
        # It may still be a hard link to one.
        return os.path.exists(path) and any(_is_same(path, self._location + suffix) for suffix in _SUFFIXES)

    def refuse(self, path: str) -> None:
        """For a path that is about to be written, which the store would replace or remove."""
        if path in self:
            raise InvalidInputError(f"{path!r} is a file of the store itself; choose another path")


def _is_same(path: str, other: str) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:
        return False
