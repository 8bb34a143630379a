"""Runs calls on threads for the current task, and sees each to its end even if the task is cancelled."""

import asyncio
import contextlib
import contextvars
import enum
import functools
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, TypeVar

from sessiondb.core.shared import Core
from sessiondb.system import atfork, callers, threads
from sessiondb.system.callers import Call, Caller

T = TypeVar("T")
Closing = TypeVar("Closing", bound=AbstractAsyncContextManager[Any, None])

_ITEMS_PER_BATCH = 256
_SECONDS_PER_BATCH = 0.01  # which also bounds the memory that large items take


class Pool(enum.Enum):
    """Each kind of call has threads of its own, so that calls which wait cannot keep out those that end the wait."""

    READ = enum.auto()
    WRITE = enum.auto()
    RELEASE = enum.auto()  # never skipped or cut short by a cancellation
    INSIDE = enum.auto()  # of a transaction or a snapshot
    LOCK = enum.auto()  # the wait for a handle or a draft, which a transaction may have
    FOLLOW = enum.auto()  # the reads of `wait` and `follow`, of which one write can set off thousands
    POLL = enum.auto()  # one for each loop that has followers


_THREADS = {
    Pool.READ: 8,
    Pool.WRITE: 8,
    Pool.RELEASE: 4,
    Pool.INSIDE: 32,
    Pool.LOCK: 32,
    Pool.FOLLOW: 2,
    Pool.POLL: 256,
}

_by_core: "weakref.WeakKeyDictionary[Core, Workers]" = weakref.WeakKeyDictionary()
_by_task: "weakref.WeakKeyDictionary[asyncio.Task[Any], Caller]" = weakref.WeakKeyDictionary()


class Workers(atfork.Hooks):
    """A store's threads. There is one set, however often the store is wrapped and from however many loops."""

    def __init__(self, core: Core) -> None:
        self.engine = core.engine
        self._executors = _new_executors()
        super().__init__()

    def is_inside(self) -> bool:
        """Whether the current task is in a transaction or a snapshot."""
        return self.engine.in_block(caller())

    async def read(self, work: Callable[[], T]) -> T:
        return await self.run(Pool.READ, work)

    async def write(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        return await self.run(Pool.WRITE, work, undo)

    async def release(self, work: Callable[[], object]) -> None:
        await self.run(Pool.RELEASE, work)

    async def run(self, pool: Pool, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """On cancellation `work` stops waiting for locks; should it succeed anyway, `undo` gets its result."""
        call = Call(caller())
        if pool is Pool.RELEASE:
            call.asked_at = None
        job = submit(self._executors[Pool.INSIDE if self.engine.in_block(call.caller) else pool], call, work)
        try:
            await finished(job)
            return job.result()
        except asyncio.CancelledError:
            if pool is not Pool.RELEASE:
                call.cancelled = True
                job.cancel()
            await finished_despite_cancellation(job)
            if undo and not job.cancelled() and job.exception() is None:
                await self.release(functools.partial(undo, job.result()))
            raise
        finally:
            del job  # its error's traceback leads here, and that cycle would keep handles alive

    @contextlib.asynccontextmanager
    async def within(self, pool: Pool, make: Callable[[], AbstractContextManager[object]]) -> AsyncIterator[None]:
        """A `with` block of the synchronous API, entered and left for the current task."""

        def enter() -> AbstractContextManager[object]:
            block = make()
            block.__enter__()
            return block

        def abandon(block: AbstractContextManager[object]) -> None:
            block.__exit__(asyncio.CancelledError, None, None)

        async def leave(work: Callable[[], object]) -> None:
            # Another task may be the one to leave, by closing a generator. It waits for the owner's call to finish
            # before it ends a transaction, but not before it releases a lock, which that call may be waiting behind.
            job = submit(self._executors[Pool.INSIDE], Call(caller() if pool is Pool.LOCK else owner), work)
            if cancelled := await finished_despite_cancellation(job):
                raise cancelled
            job.result()

        owner, block = caller(), await self.run(pool, enter, abandon)
        try:
            yield
        except BaseException:
            await leave(lambda: abandon(block))
            raise
        await leave(lambda: block.__exit__(None, None, None))

    async def stream(self, start: Callable[[], Iterator[T]], pool: Pool = Pool.READ) -> AsyncIterator[T]:
        iterator: Iterator[T] | None = None

        def fetch(items: list[T]) -> bool:
            nonlocal iterator
            iterator, stop = iterator or start(), time.monotonic() + _SECONDS_PER_BATCH
            for item in iterator:
                items.append(item)
                if len(items) == _ITEMS_PER_BATCH or time.monotonic() > stop:
                    return True
            return False

        more = True
        while more:
            items: list[T] = []
            failure = None
            try:
                more = await self.run(pool, functools.partial(fetch, items))
            except Exception as error:
                failure = error  # after the items that came before it
            for item in items:
                yield item
            if failure:
                raise failure

    def shut_down(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(wait=False)

    def after_fork(self) -> None:
        self._executors = _new_executors()


class Opening(Coroutine[Any, Any, Closing]):
    """A coroutine that `async with` takes as it is: await it, or enter it to have its result closed afterwards."""

    def __init__(self, coroutine: Coroutine[Any, Any, Closing]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Closing]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Closing:
        self._opened = await self._coroutine
        return self._opened

    async def __aexit__(self, *failure: Any) -> None:
        await self._opened.__aexit__(*failure)


class _TaskCaller(Caller):
    """An asyncio task."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        super().__init__()
        self._task = weakref.ref(task)

    def is_running(self) -> bool:
        task = self._task()
        return task is not None and not task.done() and task.get_loop().is_running()


def caller() -> Caller:
    task = asyncio.current_task()
    if task is None:  # a coroutine that is stepped by hand
        return callers.current()
    return _by_task.get(task) or _by_task.setdefault(task, _TaskCaller(task))


def workers_of(core: Core) -> Workers:
    if workers := _by_core.get(core):  # without the barrier, which a store that is closing holds across I/O
        return workers
    with atfork.barrier:
        if core not in _by_core:
            workers = _by_core[core] = Workers(core)
            core.after_close.append(workers.shut_down)
        return _by_core[core]


def submit(executor: ThreadPoolExecutor, call: Call, work: Callable[[], T]) -> Future[T]:
    """As `executor.submit`, which refuses once the main thread has ended. Other threads' loops must still be served."""
    job: Future[T] = Future()
    # Whoever runs it takes it out, as an executor that could start no thread has queued it all the same.
    unclaimed = [(job, contextvars.copy_context())]

    def run() -> None:
        with contextlib.suppress(IndexError):
            job, context = unclaimed.pop()
            if job.set_running_or_notify_cancel():
                try:
                    job.set_result(context.run(lambda: call.run(work)))
                except BaseException as error:
                    job.set_exception(error)
                    del job  # the error's traceback leads here, and that cycle would keep handles alive

    try:
        threads.start(lambda: executor.submit(run))
    except RuntimeError:
        if not sys.is_finalizing():  # when a new thread would never run
            with contextlib.suppress(RuntimeError):  # newer Pythons start no thread in an exit handler
                threads.start(threading.Thread(target=run, name="sessiondb-aio").start)
                return job
        run()
    except BaseException:
        job.cancel()  # or it would run with the next one, long after its caller was interrupted
        raise
    return job


async def finished(job: Future[Any]) -> None:
    """Being cancelled here leaves the job alone."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def wake() -> None:
        if not done.done():  # else the wait was cancelled
            done.set_result(None)

    def tell(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(wake)

    job.add_done_callback(tell)
    await done


async def finished_despite_cancellation(job: Future[Any]) -> asyncio.CancelledError | None:
    """Returns the cancellation that came meanwhile, for the caller to raise."""
    cancelled = None
    while not job.done():
        try:
            await finished(job)
        except asyncio.CancelledError as error:
            cancelled = error
    return cancelled


def _new_executors() -> dict[Pool, ThreadPoolExecutor]:
    return {pool: ThreadPoolExecutor(size, "sessiondb-aio") for pool, size in _THREADS.items()}
