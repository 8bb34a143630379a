"""Who is calling the store: a thread or, through `sessiondb.aio`, a task. Transactions and locks belong to a caller."""

import abc
import contextvars
import sys
import threading
import time
import weakref
from collections.abc import Callable, Container, Iterator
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
        self.asked_at: float | None = None  # when the `Call` that is being made for it was queued

    def deadline(self, timeout: float) -> float:
        """By `time.monotonic`. The time that a call spent queueing for a thread counts towards its first wait."""
        start, self.asked_at = self.asked_at or time.monotonic(), None
        return start + timeout

    @abc.abstractmethod
    def is_running(self) -> bool:
        """False if it has ended, or is a task whose loop has stopped."""

    def is_on_this_thread(self) -> bool:
        return self is current()

    def stalls(self, others: "Container[Caller]") -> bool:
        """Whether it is one of `others`, or one of them could not go on while it waited."""
        return self in others


class _Thread:
    """A thread, its callers, and the call that it is making for another caller, if any."""

    def __init__(self, thread: threading.Thread) -> None:
        self.thread = weakref.ref(thread)
        self.call: Call | None = None
        self.free = _ThreadCaller(self)  # of every context that has none of its own
        self.blocks: list[OpenBlock] = []  # of all its callers


class _ThreadCaller(Caller):
    """A thread, as the jobs of some `contextvars` contexts have it."""

    def __init__(self, thread: _Thread) -> None:
        super().__init__()
        self.thread = thread
        self.blocks: list[OpenBlock] = []  # the innermost last

    def is_running(self) -> bool:
        return any(thread is self.thread.thread() and thread.is_alive() for thread in threading.enumerate())

    def is_on_this_thread(self) -> bool:
        return self.thread is this_thread()

    def stalls(self, others: Container[Caller]) -> bool:
        # A generator may be resumed on another thread, but a task only on that of its loop.
        for block in self.thread.blocks.copy():
            if block.caller in others and (block.is_in_task or current_task()):
                return True
        return self in others


class OpenBlock:
    """Keeps a caller to the context that opens a block, and to the copies made of it from then on.

    A generator can leave the block open while its thread does other jobs. Those are then another caller's, so they
    wait for the block like any other thread's. It may be left in any context and on any thread. If an interrupt keeps
    it from being left, the contexts merely stay apart.
    """

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.is_in_task = current_task() is not None
        self._listed_in: list[list[OpenBlock]] = []

    def __enter__(self) -> None:
        caller, thread = self.caller, this_thread()
        if isinstance(caller, _ThreadCaller) and not thread.call:
            _in_context.set((caller, (*caller.blocks, self)))
            if thread.free is caller:
                thread.free = _ThreadCaller(thread)
            self._listed_in = [caller.blocks, thread.blocks]
            caller.blocks.append(self)
            thread.blocks.append(self)

    def __exit__(self, *_: object) -> None:
        for blocks in self._listed_in:
            blocks.remove(self)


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
                self.caller.asked_at = self.asked_at
                return work()
        finally:
            thread.call, self.caller.asked_at = before, None


class _Local(threading.local):
    """What `threading` takes for threads on this one. There is one, except under gevent."""

    def __init__(self) -> None:
        self.threads: weakref.WeakKeyDictionary[threading.Thread, _Thread] = weakref.WeakKeyDictionary()


_local = _Local()
# The caller that last opened a block in this context, and the blocks that it then had open. It outlasts them, so that a
# call that opens and closes one has the same caller throughout.
_in_context = contextvars.ContextVar[tuple[_ThreadCaller, tuple[OpenBlock, ...]] | None]("sessiondb", default=None)


def this_thread() -> _Thread:
    # It takes both. Threads that Python did not start can inherit a Thread object, and if gevent patches `threading`
    # after this module is imported, greenlets share `_local`.
    threads, thread = _local.threads, threading.current_thread()
    return threads.get(thread) or threads.setdefault(thread, _Thread(thread))


def current() -> Caller:
    thread = this_thread()
    if thread.call:
        return thread.call.caller
    if (found := _in_context.get()) and found[0].thread is thread:
        caller, known = found
        blocks = caller.blocks and caller.blocks.copy()  # another thread may leave one
        if not blocks or blocks[-1] in known:
            return caller
        if set(blocks).isdisjoint(known):
            _in_context.set(None)  # or the caller would change in the middle of a call, as that block closes
    return thread.free


def current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.current_task()
    except RuntimeError:  # no loop runs on this thread
        return None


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
