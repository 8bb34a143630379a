"""Proof that a claim's holder lives: its lock on one random byte of `<database>-presence`.

Unlike a pid, the lock is seen from every pid namespace, and ends at exec. The file's name and this use of it
are part of the format. Only Linux has such locks; elsewhere there are no marks, and the holder's pid decides.
"""

import contextlib
import os
import sys
from typing import NamedTuple

from sessiondb.system import files

_SUFFIX = "-presence"


class Mark(NamedTuple):
    # If the file is deleted and made again the living have no lock in the new one, so a mark names its file.
    inode: str
    byte: int


class Presence:
    """For where there are no such locks."""

    def place(self) -> Mark | None:
        """Call inside the gate."""
        return None

    def lift(self, mark: Mark) -> None:
        pass

    def is_held(self, mark: Mark) -> bool | None:
        """None if there is no telling."""
        return None

    def close(self) -> None:
        pass


if sys.platform == "linux":
    from sessiondb.system.file_locks import linux

    class FilePresence(Presence):
        def __init__(self, database: str) -> None:
            self._database = database
            self._files: list[files.SideFile] = []  # the last is current; marks may remain in the others

        def place(self) -> Mark | None:
            byte = int.from_bytes(os.urandom(7))
            with files.reporting("mark a claim"):
                if not self._files or not self._files[-1].is_current():
                    self._files.append(files.SideFile(self._database, _SUFFIX))
            try:
                linux.lock_byte(self._files[-1].fd, byte)
            except OSError:
                return None  # a kernel or file system without these locks
            return Mark(str(self._files[-1].inode), byte)

        def lift(self, mark: Mark) -> None:
            for file in self._files:
                if file.fd >= 0:
                    linux.unlock_byte(file.fd, mark.byte)

        def is_held(self, mark: Mark) -> bool | None:
            with contextlib.suppress(OSError):
                fd = os.open(self._database + _SUFFIX, os.O_RDONLY)
                try:
                    if str(os.fstat(fd).st_ino) == mark.inode:
                        return linux.is_locked(fd, mark.byte)
                finally:
                    os.close(fd)
            return None

        def close(self) -> None:
            self._files = []

    def presence_for(database: str) -> Presence:
        return FilePresence(database)

else:

    def presence_for(database: str) -> Presence:
        return Presence()
