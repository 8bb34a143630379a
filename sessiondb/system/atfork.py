"""Lets objects put themselves in order around `os.fork`, which copies descriptors and locks but not threads."""

import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from sessiondb.system.interrupts import Mutex, ending_with

T = TypeVar("T")

# Held across `os.fork`. Take it to acquire something that the child must know of in order to let go of it.
barrier = Mutex()
# Held from earlier on, while `os.fork` waits for connections to come back. Take it to borrow one.
lending = Mutex()
# Held across `os.fork`. Take it, before `barrier`, around a call of SQLite on a connection that was not borrowed.
in_sqlite = Mutex()
_admitting = Mutex()  # held from before `lending`, while `os.fork` waits for what is `awaited`

_TIMEOUT = 1.0
_members: "weakref.WeakSet[Hooks]" = weakref.WeakSet()
_awaited: set[object] = set()


class Hooks:
    """The base of objects that must act before or after `os.fork`."""

    def __init__(self) -> None:
        with barrier:
            _members.add(self)

    def before_fork(self, deadline: float) -> None:
        """In the parent. May wait until `deadline`, by `time.monotonic`."""

    def after_fork(self) -> None:
        """In the child, where only the thread that forked is left."""


def awaited(work: Callable[[], T]) -> T:
    """Do work that `os.fork` gives a second to end. It may borrow a connection, but must not begin with one."""

    def admitted() -> T:
        with _admitting:
            _awaited.add(work)
        return work()

    return ending_with(lambda: _awaited.discard(work), admitted)


def _await() -> None:
    deadline = time.monotonic() + _TIMEOUT
    while _awaited and time.monotonic() < deadline:
        time.sleep(0.001)


def _before() -> None:
    with barrier:
        members = list(_members)
    deadline = time.monotonic() + _TIMEOUT
    for member in members:
        member.before_fork(deadline)


def _in_child() -> None:
    _awaited.clear()
    for member in list(_members):
        member.after_fork()


if sys.platform != "win32":

    def _hold(lock: Mutex) -> None:
        # The lock's own methods, since Ctrl-C can cut short any function of ours.
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    # Hooks for before run last to first.
    os.register_at_fork(after_in_child=_in_child)
    _hold(barrier)
    _hold(in_sqlite)
    os.register_at_fork(before=_before)
    _hold(lending)
    os.register_at_fork(before=_await)
    _hold(_admitting)
