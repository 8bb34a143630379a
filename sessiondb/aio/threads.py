"""Threads that run jobs for event loops.

A `ThreadPoolExecutor` would do, but its second future and its semaphore make each hand-over a third slower.
"""

import asyncio
import atexit
import contextlib
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from sessiondb.system.mutex import Mutex

T = TypeVar("T")

_running: "weakref.WeakKeyDictionary[threading.Thread, Callable[[], object]]" = weakref.WeakKeyDictionary()


class Job(Generic[T]):
    """A call that a task waits for. Only `run` and `report` are for other threads."""

    _result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._unclaimed = [work]  # popped by `run` or by `cancel`, whichever comes first
        self._waiter: asyncio.Future[None] | None = None
        self._error: BaseException | None = None
        self._is_done = False
        self.has_succeeded = False

    def run(self) -> None:
        try:
            work = self._unclaimed.pop()
        except IndexError:
            return
        try:
            self._result = work()
            self.has_succeeded = True
        except BaseException as error:
            self._error = error

    def report(self) -> None:
        # The reverse of the order in `wait`, so that at least one of the two sees what the other did.
        self._is_done = True
        if waiter := self._waiter:
            try:  # noqa: SIM105 - every call passes here
                waiter.get_loop().call_soon_threadsafe(_wake, waiter)
            except RuntimeError:
                pass  # the loop has closed

    def cancel(self) -> None:
        """Has no effect once it has begun."""
        with contextlib.suppress(IndexError):
            self._unclaimed.pop()
            self._is_done = True

    async def wait(self) -> None:
        """Being cancelled here leaves the job alone."""
        self._waiter = asyncio.get_running_loop().create_future()
        if not self._is_done:
            await self._waiter

    async def wait_despite_cancellation(self) -> asyncio.CancelledError | None:
        """Returns the cancellation that came meanwhile, for the caller to raise."""
        cancelled = None
        while not self._is_done:
            try:
                await self.wait()
            except asyncio.CancelledError as error:
                cancelled = error
        return cancelled

    def result(self) -> T:
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None  # its traceback leads here, and a cycle would keep the handles in it alive


class Threads:
    """Up to `limit`, started when needed. They end once dismissed or dropped, after the jobs that they have."""

    def __init__(self, limit: int) -> None:
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._unfinished: set[Job[Any]] = set()
        self._started, self._limit = 0, limit
        self._mutex = Mutex()
        self._end = weakref.finalize(self, self._jobs.put, None)

    def submit(self, work: Callable[[], T]) -> Job[T]:
        """With no thread to be had, as when the store is closed or the program is exiting, it is run at once."""
        job = Job(work)
        with self._mutex:
            if self._end.alive and self._find_thread():
                self._unfinished.add(job)
                self._jobs.put(job)
                return job
        job.run()
        job.report()
        return job

    def dismiss(self) -> None:
        with self._mutex:
            self._end()

    def _find_thread(self) -> bool:
        if self._started <= len(self._unfinished) and self._started < self._limit:
            # A daemon, or an idle one would keep the program from reaching `_finish_jobs`.
            thread = threading.Thread(None, _serve, "sessiondb-aio", (self._jobs, self._unfinished), daemon=True)
            with contextlib.suppress(RuntimeError):
                thread.start()
                self._started += 1
                _running[thread] = self._end
        return self._started > 0


def _serve(jobs: SimpleQueue[Job[Any] | None], unfinished: set[Job[Any]]) -> None:
    while job := jobs.get():
        job.run()
        unfinished.remove(job)
        job.report()  # last, as the loop then wants the interpreter
        del job
    jobs.put(None)  # for the next thread


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


@atexit.register
def _finish_jobs() -> None:
    for thread, end in list(_running.items()):
        end()
        thread.join()
