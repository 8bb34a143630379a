"""`wait` and `follow` for asyncio. All the tasks that wait on one store and loop share one poll."""

import asyncio
import contextlib
import contextvars
import math
import time
import weakref
from collections.abc import AsyncIterator

from sessiondb.aio.workers import Pool, Workers
from sessiondb.core.following import POLL_INTERVAL, Follower, Waiter, Watcher, inside_transaction, with_news
from sessiondb.records import Entry
from sessiondb.system.threads import Wakeup

# Handing a call to a thread costs as much as a poll, so one call makes several. The program's exit may wait for it.
_POLLS_PER_CALL = 12
_WOKEN_AT_ONCE = 8


class _Poll:
    """Reads the revisions of all the sessions that tasks wait for, and wakes the tasks of those that have changed."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._sleepers: dict[Watcher, asyncio.Event] = {}
        self._task: asyncio.Task[None] | None = None
        self._stop = Wakeup()

    async def sleep(self, watcher: Watcher) -> None:
        woken = self._sleepers[watcher] = asyncio.Event()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(), name="sessiondb-poll", context=contextvars.Context())
            self._task.add_done_callback(self._wake_all)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    None if watcher.deadline == math.inf else watcher.deadline - time.monotonic()
                ):
                    await woken.wait()
        finally:
            del self._sleepers[watcher]
            if not self._sleepers:
                self._task.cancel()
                self._stop.set()

    async def _run(self) -> None:
        while True:
            for count, watcher in enumerate(await self._workers.run(Pool.POLL, self._wait_for_news), 1):
                if woken := self._sleepers.get(watcher):
                    woken.set()
                if count % _WOKEN_AT_ONCE == 0:  # thousands of queued reads would set off long garbage collections
                    await self._workers.run(Pool.FOLLOW, lambda: None)

    def _wait_for_news(self) -> list[Watcher]:
        for _ in range(_POLLS_PER_CALL):
            if self._stop.wait(POLL_INTERVAL):
                break
            if found := with_news(self._workers.engine, list(self._sleepers.copy())):
                return found
        return []

    def _wake_all(self, _: object) -> None:
        """Once the poll has ended, each task looks for itself, and may start a new one."""
        for woken in self._sleepers.values():
            woken.set()


_polls: "weakref.WeakValueDictionary[object, _Poll]" = weakref.WeakValueDictionary()


async def wait(workers: Workers, waiter: Waiter) -> bool:
    while True:
        is_last_look = waiter.is_overdue()
        if await workers.run(Pool.FOLLOW, waiter.refresh_if_behind):
            return True
        if is_last_look:
            return False
        await _sleep(workers, waiter)


async def follow(workers: Workers, follower: Follower) -> AsyncIterator[Entry]:
    await workers.run(Pool.FOLLOW, follower.start)
    follower.restart_timeout()
    while True:
        is_last_look = follower.is_overdue()
        async for entry in workers.stream(follower.new_entries, Pool.FOLLOW):
            yield entry
            follower.restart_timeout()
            is_last_look = False
        if is_last_look:
            return
        await _sleep(workers, follower)


def require_outside_transaction(workers: Workers) -> None:
    with contextlib.suppress(RuntimeError):  # no loop runs yet
        if workers.is_inside():
            raise inside_transaction()


async def _sleep(workers: Workers, watcher: Watcher) -> None:
    """As `Watcher.sleep`."""
    require_outside_transaction(workers)
    if not watcher.is_overdue():
        await _polls.setdefault((asyncio.get_running_loop(), workers), _Poll(workers)).sleep(watcher)
