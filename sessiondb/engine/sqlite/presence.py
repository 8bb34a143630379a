"""Proof that a claim's holder lives: its lock on one random byte of `<database>-presence`.

Unlike a pid, the lock is seen from every pid namespace, and ends at exec. The file's name and this use of it
are part of the format. Only Linux has such locks; elsewhere the holder's pid decides.
"""

import contextlib
import os
import sys

from sessiondb.engine.base import PresenceLock
from sessiondb.system import files

if sys.platform == "linux":
    from sessiondb.system.file_locks import linux


class PresenceFile:
    """The locks that one store has in that file, and the test for anyone's."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._files: list[files.SideFile] = []  # the last is current; the others were deleted, and may have locks

    def lock(self) -> PresenceLock | None:
        """Call inside the gate. None if this system or file system has no such locks."""
        if sys.platform == "linux":
            byte = int.from_bytes(os.urandom(7))
            with files.reporting("take a claim's presence lock"):
                if not self._files or not self._files[-1].is_current():
                    self._files.append(files.SideFile(self._database, "-presence"))
            with contextlib.suppress(OSError):
                linux.lock_byte(self._files[-1].fd, byte)
                return PresenceLock(str(self._files[-1].inode), byte)
        return None

    def unlock(self, lock: PresenceLock) -> None:
        for file in self._files:
            if sys.platform == "linux" and file.fd >= 0:
                linux.unlock_byte(file.fd, lock.byte)

    def is_locked(self, lock: PresenceLock) -> bool | None:
        """None if there is no telling."""
        if sys.platform == "linux":
            # A descriptor cannot see its own locks, so this is a new one.
            with contextlib.suppress(OSError), open(self._database + "-presence", "rb", buffering=0) as file:
                if str(os.fstat(file.fileno()).st_ino) == lock.inode:
                    return linux.is_locked(file.fileno(), lock.byte)
        return None

    def close(self) -> None:
        self._files = []
