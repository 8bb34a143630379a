"""Locks on single bytes that belong to an open file, not to a process (OFD locks). Linux only."""

import fcntl
import os
import struct
import sys

assert sys.platform == "linux"

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def lock_byte(fd: int, byte: int) -> None:
    _control(fd, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, byte)


def share_byte(fd: int, byte: int) -> None:
    _control(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)


def unlock_byte(fd: int, byte: int) -> None:
    _control(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)


def unlock_all(fd: int) -> None:
    _control(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)


def is_locked(fd: int, start: int, length: int = 1) -> bool:
    """Whether any of those bytes is. A descriptor cannot see its own locks: ask through another."""
    return _control(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length) != fcntl.F_UNLCK


def _control(fd: int, command: int, kind: int, start: int, length: int = 1) -> int:
    return int(_FLOCK.unpack(fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)))[0])
