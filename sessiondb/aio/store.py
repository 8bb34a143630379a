"""`connect`, `Store` and `Claim` for asyncio."""

import asyncio
import builtins
import contextlib
import functools
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from sessiondb import arguments, claim, session, store
from sessiondb.aio.draft import Draft
from sessiondb.aio.mirroring import like
from sessiondb.aio.session import Session
from sessiondb.aio.workers import Opening, Pool, caller, finished, finished_despite_cancellation, submit, workers_of
from sessiondb.arguments import Owner, Scope
from sessiondb.draft import Autosave
from sessiondb.errors import ClaimedError, InvalidInputError
from sessiondb.policy import Policy, ProjectPolicy
from sessiondb.records import ANY, ClaimRecord, Hit, PruneReport, RedactReport, Stats, Unconditional, Usage
from sessiondb.system.callers import Call, pauses

T = TypeVar("T")


def connect(
    target: str | os.PathLike[str] | None = None,
    *,
    durability: Literal["full", "group", "normal"] = "full",
    timeout: float = 30.0,
    policy: Policy | ProjectPolicy | None = None,
    readonly: bool = False,
    migrate: bool = True,
    auto_prune: bool = True,
    clock: Callable[[], float] | None = None,
) -> "Opening[Store]":
    """As `sessiondb.connect`. Await it, or use it in `async with`."""

    def open_store() -> store.Store:
        return store.connect(
            target,
            durability=durability,
            timeout=timeout,
            policy=policy,
            readonly=readonly,
            migrate=migrate,
            auto_prune=auto_prune,
            clock=clock,
        )

    async def opening() -> Store:
        call, executor = Call(caller()), ThreadPoolExecutor(1, "sessiondb-aio")
        job = submit(executor, call, open_store)
        try:
            await finished(job)
        except asyncio.CancelledError:
            call.cancelled = True
            await finished_despite_cancellation(job)
            await finished_despite_cancellation(submit(executor, Call(caller()), lambda: job.result().close()))
            raise
        finally:
            executor.shutdown(wait=False)
        return Store(job.result())

    return Opening(opening())


class Claim:
    """As `sessiondb.Claim`, which is its `sync`."""

    def __init__(self, sync: claim.Claim) -> None:
        self.sync = sync
        self._workers = workers_of(sync._core)

    @property
    def id(self) -> str:
        return self.sync.id

    @property
    def scope(self) -> str:
        return self.sync.scope

    async def publish(
        self, data: dict[str, Any] | None = None, *, owner: Owner | None = None, protocol: int = 0
    ) -> Session:
        return Session(await self._workers.write(lambda: self.sync.publish(data, owner=owner, protocol=protocol)))

    async def session(self) -> Session | None:
        return _wrapped(await self._workers.read(self.sync.session))

    async def release(self) -> None:
        await self._workers.release(self.sync.release)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()

    def __repr__(self) -> str:
        return repr(self.sync)


class Store:
    """As `sessiondb.Store`, which is its `sync`. From `connect`, or `Store(sync)` around one that is open."""

    def __init__(self, sync: store.Store) -> None:
        if not isinstance(sync, store.Store):
            raise InvalidInputError("aio.Store wraps a sessiondb.Store; to open a path, use aio.connect")
        self.sync = sync
        self._workers = workers_of(sync._core)

    @property
    def location(self) -> str:
        return self.sync.location

    @property
    def policy(self) -> Policy | ProjectPolicy | None:
        return self.sync.policy

    @like(store.Store.open)
    def open(self, id: str | None = None, *, wait: float = 0.0, scope: Scope = "", **options: Any) -> Opening[Session]:
        attempt = functools.partial(self.sync.open, id, scope=scope, **options)

        async def opening() -> Session:
            return Session(await self._when_unclaimed(attempt, session.Session.close, scope, id, wait))

        return Opening(opening())

    @like(store.Store.create)
    async def create(self, *args: Any, **options: Any) -> Session:
        return Session(await self._workers.write(lambda: self.sync.create(*args, **options)))

    async def get(
        self, id: str, *, scope: Scope = "", protocol: int | None = None, dead: bool = False
    ) -> Session | None:
        return _wrapped(await self._workers.read(lambda: self.sync.get(id, scope=scope, protocol=protocol, dead=dead)))

    async def list(
        self,
        *,
        scope: Scope | None = None,
        where: dict[str, Any] | None = None,
        limit: int | None = None,
        after: Session | str | None = None,
        dead: bool = False,
        labels: store.LabelFilter | None = None,
        parent: str | Unconditional | None = ANY,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> builtins.list[Session]:
        def work() -> builtins.list[Session]:
            last = after.sync if isinstance(after, Session) else after
            found = self.sync.list(
                scope=scope,
                where=where,
                limit=limit,
                after=last,
                dead=dead,
                labels=labels,
                parent=parent,
                since=since,
                until=until,
            )
            return [Session(each) for each in found]

        return await self._workers.read(work)

    @like(store.Store.latest)
    async def latest(self, **options: Any) -> Session | None:
        return _wrapped(await self._workers.read(lambda: self.sync.latest(**options)))

    async def scopes(self) -> builtins.list[str]:
        return await self._workers.read(self.sync.scopes)

    @like(store.Store.search)
    async def search(self, *args: Any, **options: Any) -> builtins.list[Hit]:
        return await self._workers.read(lambda: self.sync.search(*args, **options))

    @like(store.Store.usage)
    async def usage(self, **options: Any) -> builtins.list[Usage]:
        return await self._workers.read(lambda: self.sync.usage(**options))

    @like(store.Store.move)
    async def move(self, *args: Any, **options: Any) -> Session:
        return Session(await self._workers.write(lambda: self.sync.move(*args, **options)))

    async def move_scope(self, scope: Scope, to: Scope) -> int:
        return await self._workers.write(lambda: self.sync.move_scope(scope, to))

    async def delete(self, id: str, *, scope: Scope = "", if_owner: Owner | Unconditional | None = ANY) -> bool:
        return await self._workers.write(lambda: self.sync.delete(id, scope=scope, if_owner=if_owner))

    @like(store.Store.claim)
    def claim(self, id: str | None = None, *, wait: float = 0.0, scope: Scope = "", **options: Any) -> Opening[Claim]:
        attempt = functools.partial(self.sync.claim, id, scope=scope, **options)

        async def opening() -> Claim:
            return Claim(await self._when_unclaimed(attempt, claim.Claim.release, scope, id, wait))

        return Opening(opening())

    async def claims(self, *, scope: Scope | None = None) -> builtins.list[ClaimRecord]:
        return await self._workers.read(lambda: self.sync.claims(scope=scope))

    def transaction(
        self, *, id: str | Collection[str] | None = None, scope: Scope = "", touch: bool = True, as_one: bool = False
    ) -> AbstractAsyncContextManager[None]:
        """Make all of this task's calls one transaction. The writes of other tasks, its own children too, wait."""
        return self._workers.within(
            Pool.WRITE, lambda: self.sync.transaction(id=id, scope=scope, touch=touch, as_one=as_one)
        )

    def snapshot(self, *, id: str | None = None, scope: Scope = "") -> AbstractAsyncContextManager[None]:
        """Make all of this task's reads see one commit."""
        return self._workers.within(Pool.READ, lambda: self.sync.snapshot(id=id, scope=scope))

    def draft(
        self, *, scope: Scope = "", ids: Iterable[str] | None = None, autosave: Autosave | None = None
    ) -> Opening[Draft]:
        async def opening() -> Draft:
            return Draft(
                await self._workers.run(
                    Pool.READ,
                    lambda: self.sync.draft(scope=scope, ids=ids, autosave=autosave),
                    lambda loaded: loaded.__exit__(asyncio.CancelledError),
                )
            )

        return Opening(opening())

    async def directory(self, id: str, *, scope: Scope = "", temporary: bool = False) -> Path:
        return await self._workers.write(lambda: self.sync.directory(id, scope=scope, temporary=temporary))

    async def delete_directory(self, id: str, *, scope: Scope = "") -> bool:
        return await self._workers.write(lambda: self.sync.delete_directory(id, scope=scope))

    @like(store.Store.prune)
    async def prune(self, *, dry_run: bool = False, **options: Any) -> PruneReport:
        pool = Pool.READ if dry_run else Pool.WRITE
        return await self._workers.run(pool, lambda: self.sync.prune(dry_run=dry_run, **options))

    async def redact(
        self, policy: Policy | ProjectPolicy, *, scope: Scope | None = None, dry_run: bool = False
    ) -> RedactReport:
        pool = Pool.READ if dry_run else Pool.WRITE
        return await self._workers.run(pool, lambda: self.sync.redact(policy, scope=scope, dry_run=dry_run))

    async def backup(self, path: str | os.PathLike[str]) -> None:
        await self._workers.read(lambda: self.sync.backup(path))

    async def check(self) -> builtins.list[str]:
        return await self._workers.read(self.sync.check)

    async def stats(self) -> Stats:
        return await self._workers.read(self.sync.stats)

    async def run(self, work: Callable[[], T], *, writes: bool = True) -> T:
        """Call a function that uses `sync`, on a worker thread and for this task: many steps for one hand-over.

        With `writes=False` it does not queue behind writers.
        """
        return await self._workers.run(Pool.WRITE if writes else Pool.READ, work)

    async def close(self) -> None:
        await self._workers.release(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return repr(self.sync)

    async def _when_unclaimed(
        self, attempt: Callable[[], T], let_go: Callable[[T], object], scope: Scope, id: str | None, wait: float
    ) -> T:
        """Waits on the loop, not on a thread. Of the tasks that wait for one name, only the first keeps asking."""
        wait = arguments.wait(wait)
        if not wait or id is None or self._workers.is_inside():
            return await self._workers.write(attempt, let_go)
        deadline = time.monotonic() + wait
        lock = _waiting.setdefault((asyncio.get_running_loop(), self._workers, str(scope), str(id)), asyncio.Lock())
        try:
            async with asyncio.timeout(wait):
                await lock.acquire()
        except TimeoutError:
            return await self._workers.write(attempt, let_go)
        try:
            for pause in pauses(deadline):
                with contextlib.suppress(ClaimedError):
                    return await self._workers.write(attempt, let_go)
                await asyncio.sleep(pause)
            return await self._workers.write(attempt, let_go)
        finally:
            lock.release()


_waiting: "weakref.WeakValueDictionary[object, asyncio.Lock]" = weakref.WeakValueDictionary()


def _wrapped(found: session.Session | None) -> Session | None:
    return None if found is None else Session(found)
