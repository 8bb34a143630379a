"""Waking, queueing and background work among the threads of one process."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from sessiondb.system import atfork, callers
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import Mutex

# A cancelled wait ends far sooner. This bounds a statement on a server that has gone silent.
_STOP_TIMEOUT = 1.0


class Wakeup:
    """An event that wakes one waiter and then resets. Unlike `threading.Event`, no interrupt can leave it locked."""

    def __init__(self) -> None:
        self._unset = threading.Lock()  # noqa: TID251 - never used in `with`
        self._unset.acquire()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is set already
            self._unset.release()

    def wait(self, timeout: float | None = None) -> bool:
        return self._unset.acquire(timeout=-1 if timeout is None else max(0, min(timeout, 3600)))


_NOBODY_WAITS = Wakeup()


class FairLock(atfork.Hooks):
    """A lock that callers get in the order they asked. A plain lock lets a busy thread keep it for ever.

    Call `release` after every `acquire`, whether that succeeded, ran out or was interrupted.
    """

    def __init__(self) -> None:
        self._mutex = Mutex()
        self._queue: dict[Caller, Wakeup] = {}  # the first holds the lock
        super().__init__()

    def acquire(self, caller: Caller, deadline: float) -> bool:
        with self._mutex:
            if not self._queue:
                self._queue[caller] = _NOBODY_WAITS
                return True
            is_futile = self._would_wait_in_vain(caller)
            wakeup = self._queue[caller] = Wakeup()
            if self.is_held_by(caller):
                return True
        if is_futile:
            return False
        while not wakeup.wait(callers.next_wait(deadline)):
            if not callers.next_wait(deadline):
                return False
        return True

    def release(self, caller: Caller) -> None:
        self._queue.pop(caller, None)
        if self._queue:
            with self._mutex:
                for wakeup in list(self._queue.values())[:1]:
                    wakeup.set()

    def is_held_by(self, caller: Caller) -> bool:
        return list(self._queue)[:1] == [caller]

    def __iter__(self) -> Iterator[Caller]:
        """The holder, then those that wait."""
        return iter(list(self._queue))

    def __len__(self) -> int:
        return len(self._queue)

    def __contains__(self, caller: object) -> bool:
        """Whether it holds the lock or waits for it."""
        return caller in self._queue

    def after_fork(self) -> None:
        self._mutex, self._queue = Mutex(), {}

    def _would_wait_in_vain(self, caller: Caller) -> bool:
        return caller.stalls(self)


def start(starter: Callable[[], object]) -> None:
    """Call `Thread.start`, or what calls it, and raise an interrupt as itself. The thread may then run, or never.

    `Thread.start` waits on an `Event`, whose clean-up can fail after an interrupt, with a `RuntimeError`.
    """
    handled = sys.exception()
    try:
        starter()
    except RuntimeError as error:
        if error.__context__ and error.__context__ is not handled:
            raise error.__context__ from None
        raise


class BackgroundThread(atfork.Hooks):
    """Calls `step` when woken, and again after the seconds that it returns. It starts when it is first woken."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self._name, self._step = name, step
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None  # set by the thread, as one that is started may never run
        self._first = Mutex()
        self._call: callers.Call | None = None
        self._stopped = False
        super().__init__()

    def wake(self) -> None:
        """It takes no lock of ours, so a finalizer may call it."""
        self._wakeup.set()
        if self._thread is None and not self._stopped:
            start(threading.Thread(target=self._run, name=self._name, daemon=True).start)

    def stop(self) -> None:
        """Cancels its wait for a lock, and waits for it to end."""
        self._stopped = True
        if self._call:
            self._call.cancelled = True
        self._wakeup.set()
        if thread := self._thread:
            with contextlib.suppress(RuntimeError):  # it is this thread
                thread.join(_STOP_TIMEOUT)

    def after_fork(self) -> None:
        self._thread, self._first = None, Mutex()

    def _run(self) -> None:
        if not self._first.acquire(blocking=False):  # several may have been started
            return
        self._thread = threading.current_thread()
        call = self._call = callers.Call(callers.current())
        call.asked_at = None
        self._wakeup.wait(0)  # the first step answers it
        while not self._stopped:
            self._wakeup.wait(call.run(self._step))
