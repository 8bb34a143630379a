"""Whole-file locks on Linux and macOS."""

import fcntl
import sys

assert sys.platform != "win32"


def lock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_EX)


def try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(fd: int) -> None:
    """Harmless if not locked. Closing would not do: a child that shares the descriptor would keep the lock."""
    fcntl.flock(fd, fcntl.LOCK_UN)
