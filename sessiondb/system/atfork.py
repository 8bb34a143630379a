"""Lets objects put themselves in order around `os.fork`, which copies descriptors and locks but not threads."""

import os
import time
import weakref

from sessiondb.system.interrupts import Mutex

# Held across `os.fork`. Take it to acquire something that the child must know of in order to let go of it.
barrier = Mutex()
# Held from earlier on, while `os.fork` waits for connections to come back. Take it to borrow one.
lending = Mutex()

_TIMEOUT = 1.0
_members: "weakref.WeakSet[Hooks]" = weakref.WeakSet()


class Hooks:
    """The base of objects that must act before or after `os.fork`."""

    def __init__(self) -> None:
        with barrier:
            _members.add(self)

    def before_fork(self, deadline: float) -> None:
        """In the parent. May wait until `deadline`, by `time.monotonic`."""

    def after_fork(self) -> None:
        """In the child, where only the thread that forked is left."""


def _before() -> None:
    with barrier:
        members = list(_members)
    deadline = time.monotonic() + _TIMEOUT
    for member in members:
        member.before_fork(deadline)


def _in_child() -> None:
    for member in list(_members):
        member.after_fork()


if hasattr(os, "register_at_fork"):
    # The locks' own methods, since Ctrl-C can cut short any function of ours. Hooks for before run last to first.
    os.register_at_fork(after_in_child=_in_child)
    os.register_at_fork(before=barrier.acquire, after_in_parent=barrier.release, after_in_child=barrier.release)
    os.register_at_fork(before=_before)
    os.register_at_fork(before=lending.acquire, after_in_parent=lending.release, after_in_child=lending.release)
