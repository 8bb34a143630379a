"""Who is calling the store: a thread or, through `sessiondb.aio`, a task. Transactions and locks belong to a caller."""

import abc
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from sessiondb.system.mutex import Mutex

T = TypeVar("T")

_CANCELLATION_LATENCY = 0.05
_LONGEST_POLL = 0.05


class Caller(abc.ABC):
    """Stands for one thread or task, and never for another.

    A thread's ident or a task's `id` would not do. They are given out again once their owner has ended, and a
    generator can keep a transaction open beyond that.
    """

    def __init__(self) -> None:
        # Held by whoever works for it, so that a task which closes its generator does not roll back under its write.
        self.working = Mutex()

    @abc.abstractmethod
    def is_running(self) -> bool:
        """False if it has ended, or is a task whose loop has stopped."""


class _ThreadCaller(Caller):
    def __init__(self, thread: threading.Thread) -> None:
        super().__init__()
        self._thread = weakref.ref(thread)
        self.errand: Errand | None = None

    def is_running(self) -> bool:
        return any(thread is self._thread() and thread.is_alive() for thread in threading.enumerate())


class Errand:
    """One call that a thread makes for another caller. Transactions and turns that it takes are that caller's."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.asked_at: float | None = time.monotonic()
        self.cancelled = False  # ends its waits, and nothing else

    def run(self, work: Callable[[], T]) -> T:
        thread = this_thread()
        before = thread.errand
        try:
            thread.errand = self
            with self.caller.working:
                return work()
        finally:
            thread.errand = before


class _Local(threading.local):
    def __init__(self) -> None:
        self.callers: weakref.WeakKeyDictionary[threading.Thread, _ThreadCaller] = weakref.WeakKeyDictionary()


_local = _Local()


def this_thread() -> _ThreadCaller:
    # It takes both. Threads that Python did not start can inherit a Thread object, and if gevent patches `threading`
    # after this module is imported, greenlets share `_local`.
    callers, thread = _local.callers, threading.current_thread()
    return callers.get(thread) or callers.setdefault(thread, _ThreadCaller(thread))


def current() -> Caller:
    thread = this_thread()
    return thread.errand.caller if thread.errand else thread


def is_left_behind(caller: Caller) -> bool:
    """For a last write, on closing or at exit: whether waiting for what `caller` holds would be in vain."""
    return caller is current() or not caller.is_running()


def deadline(timeout: float) -> float:
    """By `time.monotonic`. The time that an errand spent queueing for a thread counts towards its first wait."""
    errand = this_thread().errand
    if errand and errand.asked_at is not None:
        start, errand.asked_at = errand.asked_at, None
        return start + timeout
    return time.monotonic() + timeout


def patience(deadline: float) -> float:
    """How long to wait before asking again. 0 means give up."""
    left, errand = max(0.0, deadline - time.monotonic()), this_thread().errand
    if errand is None:
        return left
    return 0.0 if errand.cancelled else min(left, _CANCELLATION_LATENCY)


def pauses(deadline: float) -> Iterator[float]:
    """Between tries for a claim. Nothing announces that a holder has died, so waiting is polling."""
    pause = 0.002
    while left := patience(deadline):
        yield min(pause, left)
        pause = min(pause * 2, _LONGEST_POLL)
