"""Runs calls on threads for the current task, and sees each to its end even if the task is cancelled."""

import asyncio
import contextlib
import contextvars
import enum
import functools
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from sessiondb.aio.threads import Job, Threads
from sessiondb.core.shared import Core
from sessiondb.system import atfork, callers
from sessiondb.system.callers import Caller, Errand

T = TypeVar("T")

_ITEMS_PER_HOP = 256
_SECONDS_PER_HOP = 0.01  # which also bounds the memory that large items take


class Lane(enum.IntEnum):
    """Each has threads of its own, so that calls which wait cannot keep out those that would end the wait."""

    READ = enum.auto()
    WRITE = enum.auto()
    RELEASE = enum.auto()  # never skipped or cut short by a cancellation
    INSIDE = enum.auto()  # of a transaction or a snapshot


_THREADS = {Lane.READ: 8, Lane.WRITE: 8, Lane.RELEASE: 4, Lane.INSIDE: 32}

_by_core: "weakref.WeakKeyDictionary[Core, Workers]" = weakref.WeakKeyDictionary()


def workers_of(core: Core) -> "Workers":
    """One set for a store, however often it is wrapped and from however many loops."""
    with atfork.barrier:
        if core not in _by_core:
            workers = _by_core[core] = Workers(core)
            core.after_close.append(workers.dismiss)
        return _by_core[core]


class Workers(atfork.ForkAware):
    def __init__(self, core: Core) -> None:
        self.engine = core.engine
        self._pools = _new_pools()
        super().__init__()

    def is_inside(self) -> bool:
        """Whether the current task is in a transaction or a snapshot."""
        return self.engine.in_block(caller())

    async def read(self, work: Callable[[], T]) -> T:
        return await self.run(Lane.READ, work)

    async def write(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        return await self.run(Lane.WRITE, work, undo)

    async def release(self, work: Callable[[], object]) -> None:
        await self.run(Lane.RELEASE, work)

    async def run(self, lane: Lane, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """On cancellation `work` stops waiting for locks; should it succeed anyway, `undo` gets its result."""
        errand = Errand(caller())
        if lane is Lane.RELEASE:
            errand.asked_at = None
        job = self._submit(Lane.INSIDE if self.engine.in_block(errand.caller) else lane, errand, work)
        try:
            await job.wait()
        except asyncio.CancelledError:
            if lane is not Lane.RELEASE:
                errand.cancelled = True
                job.cancel()
            await job.wait_despite_cancellation()
            if undo and job.has_succeeded:
                await self.release(lambda: undo(job.result()))
            raise
        return job.result()

    @contextlib.asynccontextmanager
    async def within(self, lane: Lane, make: Callable[[], AbstractContextManager[object]]) -> AsyncIterator[None]:
        """A block of the synchronous API, entered and left for the current task."""

        def enter() -> AbstractContextManager[object]:
            block = make()
            block.__enter__()
            return block

        def abandon(block: AbstractContextManager[object]) -> None:
            block.__exit__(asyncio.CancelledError, None, None)

        block = await self.run(lane, enter, abandon)
        owner = caller()  # another task may be the one to leave, as when an async generator is closed

        async def leave(failure: type[BaseException] | None) -> None:
            job = self._submit(Lane.INSIDE, Errand(owner), lambda: block.__exit__(failure, None, None))
            if cancelled := await job.wait_despite_cancellation():
                raise cancelled
            job.result()

        try:
            yield
        except BaseException as error:
            await leave(type(error))
            raise
        await leave(None)

    async def stream(self, start: Callable[[], Iterator[T]]) -> AsyncIterator[T]:
        iterator: Iterator[T] | None = None

        def hop(items: list[T]) -> bool:
            nonlocal iterator
            iterator, stop = iterator or start(), time.monotonic() + _SECONDS_PER_HOP
            for item in iterator:
                items.append(item)
                if len(items) == _ITEMS_PER_HOP or time.monotonic() > stop:
                    return True
            return False

        more = True
        while more:
            items: list[T] = []
            failure = None
            try:
                more = await self.read(functools.partial(hop, items))
            except Exception as error:
                failure = error  # after the items that came before it
            for item in items:
                yield item
            if failure:
                raise failure

    def dismiss(self) -> None:
        for pool in self._pools.values():
            pool.dismiss()

    def after_fork(self) -> None:
        self._pools = _new_pools()

    def _submit(self, lane: Lane, errand: Errand, work: Callable[[], T]) -> Job[T]:
        context = contextvars.copy_context()
        return self._pools[lane].submit(lambda: context.run(errand.run, work))


class _TaskCaller(Caller):
    def __init__(self, task: asyncio.Task[Any]) -> None:
        super().__init__()
        self._task = weakref.ref(task)

    def is_running(self) -> bool:
        task = self._task()
        return task is not None and not task.done() and task.get_loop().is_running()


_callers: "weakref.WeakKeyDictionary[asyncio.Task[Any], Caller]" = weakref.WeakKeyDictionary()


def caller() -> Caller:
    task = asyncio.current_task()
    if task is None:  # a coroutine that is stepped by hand
        return callers.current()
    return _callers.get(task) or _callers.setdefault(task, _TaskCaller(task))


def _new_pools() -> dict[Lane, Threads]:
    return {lane: Threads(limit) for lane, limit in _THREADS.items()}
