"""Who is calling the store: a thread or, through `sessiondb.aio`, a task. Transactions and locks belong to a caller."""

import abc
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from sessiondb.system.interrupts import Mutex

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
    """A thread, and the call that it is making for another caller, if any."""

    def __init__(self, thread: threading.Thread) -> None:
        super().__init__()
        self._thread = weakref.ref(thread)
        self.call: Call | None = None

    def is_running(self) -> bool:
        return any(thread is self._thread() and thread.is_alive() for thread in threading.enumerate())


class Call:
    """One call that a thread makes for another caller. The transactions and locks that it takes are that caller's."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.asked_at: float | None = time.monotonic()
        self.cancelled = False  # ends its waits, and nothing else

    def run(self, work: Callable[[], T]) -> T:
        thread = this_thread()
        before = thread.call
        try:
            thread.call = self
            with self.caller.working:
                return work()
        finally:
            thread.call = before


class _Local(threading.local):
    """The callers of this thread. There is one, except under gevent."""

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
    return thread.call.caller if thread.call else thread


def deadline(timeout: float) -> float:
    """By `time.monotonic`. The time that a call spent queueing for a thread counts towards its first wait."""
    call = this_thread().call
    if call and call.asked_at is not None:
        start, call.asked_at = call.asked_at, None
        return start + timeout
    return time.monotonic() + timeout


def next_wait(deadline: float) -> float:
    """How long to wait before looking at the deadline, and for a cancellation, again. 0 means give up."""
    left, call = max(0.0, deadline - time.monotonic()), this_thread().call
    if call is None:
        return left
    return 0.0 if call.cancelled else min(left, _CANCELLATION_LATENCY)


def pauses(deadline: float) -> Iterator[float]:
    """Between tries for a claim. Nothing announces that a holder has died, so waiting is polling."""
    pause = 0.002
    while left := next_wait(deadline):
        yield min(pause, left)
        pause = min(pause * 2, _LONGEST_POLL)
