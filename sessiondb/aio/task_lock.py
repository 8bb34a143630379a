"""Tasks that want the same handle or draft wait here, in order, rather than each on a thread."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from sessiondb.aio.workers import Pool, Workers, caller
from sessiondb.errors import BusyError, SessionDBError, log_failure
from sessiondb.system.callers import Caller

T = TypeVar("T")


class TaskLock:
    """Queues tasks on the loop, in front of the synchronous object's own lock, which is the one that excludes."""

    def __init__(self, workers: Workers, what: str) -> None:
        self._workers, self._what = workers, what
        self._lock = asyncio.Lock()
        self._owner: Caller | None = None
        self._put_off: asyncio.Task[None] | None = None

    @contextlib.asynccontextmanager
    async def held(self, *, however_long: bool = False) -> AsyncIterator[None]:
        # Inside a transaction nothing may wait, and the synchronous lock knows when to fail at once.
        if self._owner is caller() or self._workers.is_inside():
            yield
            return
        try:
            async with asyncio.timeout(None if however_long else self._workers.engine.settings.timeout):
                await self._lock.acquire()
        except TimeoutError:
            raise BusyError(
                f"another task is using {self._what}; nothing was written, so try again once it has finished"
            ) from None
        self._owner = caller()
        try:
            yield
        finally:
            self._owner = None
            self._lock.release()

    @contextlib.asynccontextmanager
    async def holding(self, make: Callable[[], AbstractContextManager[object]]) -> AsyncIterator[None]:
        async with self.held(), self._workers.within(Pool.LOCK, make):
            yield

    async def run(self, pool: Pool, work: Callable[[], T]) -> T:
        async with self.held():
            return await self._workers.run(pool, work)

    async def release(self, work: Callable[[], object]) -> None:
        """With the lock held, even if the task is cancelled while it waits for that, or the wait runs out."""
        cancelled, ran = None, False
        while not ran:
            try:
                async with self.held():
                    ran = True
                    await self._workers.release(work)
            except asyncio.CancelledError as error:
                cancelled = error
            except BusyError:
                if ran:
                    raise
                self._put_off = asyncio.create_task(self._release_later(work))
                if not ((task := asyncio.current_task()) and task.cancelling()):
                    raise  # but never in place of a cancellation
                break
        if cancelled:
            raise cancelled

    async def _release_later(self, work: Callable[[], object]) -> None:
        try:
            async with self.held(however_long=True):
                await self._workers.release(work)
        except SessionDBError as error:
            log_failure(f"{self._what} was not closed", error)
