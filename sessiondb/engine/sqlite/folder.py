"""Which files the names in a store's folder stand for.

A write has to know that the gate, the database, its log and the log's index are still the files that it has open. A
stat of each costs a seventh of a durable write, as Linux then records a new time for the log at every commit. But no
name can change without the folder changing too. (On Windows, where that time stands still, no open file's name can.)
"""

import os
import time

from sessiondb.system import files

# Two changes within one tick of a file system's clock leave the same time, so only an older time proves anything.
_TICK_NANOSECONDS, _COARSE_TICK_NANOSECONDS = 50_000_000, 2_050_000_000


class Folder(dict[str, int | None]):
    """Maps a path to its inode, or to None, as of the last `look` or later. For whoever is inside the gate."""

    def __init__(self, path: str) -> None:
        self._path = os.fsencode(path)
        self._seen: object = None

    def look(self) -> None:
        try:
            status = os.stat(self._path)
        except OSError:  # the names in it will tell more
            self._seen = None
            self.clear()
            return
        if (found := (status.st_ino, status.st_ctime_ns)) != self._seen:
            self.clear()
            tick = _TICK_NANOSECONDS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NANOSECONDS
            self._seen = found if time.time_ns() - status.st_ctime_ns > tick else None

    def __missing__(self, path: str) -> int | None:
        try:
            inode = self[path] = files.inode(path)
        except OSError as error:
            raise files.failure(f"find {path!r}", error) from error
        return inode
