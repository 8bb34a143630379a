"""`wait` and `follow` for asyncio. All the tasks that wait on one store and loop share one poll."""

import asyncio
import contextlib
import contextvars
import functools
import math
import time
import weakref
from collections.abc import AsyncIterator

from sessiondb.aio.workers import Pool, Workers
from sessiondb.core.following import POLL_INTERVAL, Follower, Waiter, Watcher, inside_transaction
from sessiondb.errors import SessionDBError
from sessiondb.records import Entry
from sessiondb.rows import revisions


class _Poll:
    """Reads the revisions of all the sessions that tasks wait for, and wakes the tasks of those that have changed."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._sleepers: dict[asyncio.Event, Watcher] = {}
        self._task: asyncio.Task[None] | None = None

    async def sleep(self, watcher: Watcher) -> None:
        woken = asyncio.Event()
        self._sleepers[woken] = watcher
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
            del self._sleepers[woken]
            if not self._sleepers:
                self._task.cancel()

    async def _run(self) -> None:
        with contextlib.suppress(SessionDBError):
            while True:
                await asyncio.sleep(POLL_INTERVAL)
                sleepers = self._sleepers.copy()  # one that comes during the read may know of a later revision
                query = functools.partial(revisions.of_sessions, keys=list({each.key for each in sleepers.values()}))
                stored = await self._workers.read(functools.partial(self._workers.engine.read, query))
                for woken, watcher in sleepers.items():
                    if stored.get(watcher.key) != watcher.revision:
                        woken.set()
                        await asyncio.sleep(0)  # so that other tasks get their turns while thousands wake

    def _wake_all(self, _: object) -> None:
        """Once the poll has ended, each task looks for itself. It meets the same error, or starts a new poll."""
        for woken in self._sleepers:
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
