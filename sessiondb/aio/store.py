"""`connect`, `Store` and `Claim` for asyncio."""

import asyncio
import builtins
import contextlib
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from sessiondb import arguments, claim, session, store
from sessiondb.aio.draft import Draft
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

    def open(
        self,
        id: str | None = None,
        *,
        scope: Scope = "",
        create: bool = False,
        protocol: int | None = None,
        wait: float = 0.0,
        lease: float | None = None,
        data: dict[str, Any] | None = None,
        parent: str | None = None,
        labels: store.Labels | None = None,
    ) -> Opening[Session]:
        def attempt() -> session.Session:
            return self.sync.open(
                id, scope=scope, create=create, protocol=protocol, lease=lease, data=data, parent=parent, labels=labels
            )

        async def opening() -> Session:
            return Session(await self._when_unclaimed(attempt, session.Session.close, scope, id, wait))

        return Opening(opening())

    async def create(
        self,
        id: str | None = None,
        *,
        scope: Scope = "",
        data: dict[str, Any] | None = None,
        owner: Owner | None = None,
        parent: str | None = None,
        protocol: int | None = None,
        exist_ok: bool = False,
        labels: store.Labels | None = None,
    ) -> Session:
        def work() -> session.Session:
            return self.sync.create(
                id,
                scope=scope,
                data=data,
                owner=owner,
                parent=parent,
                protocol=protocol,
                exist_ok=exist_ok,
                labels=labels,
            )

        return Session(await self._workers.write(work))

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

    async def latest(
        self,
        *,
        scope: Scope | None = None,
        where: dict[str, Any] | None = None,
        labels: store.LabelFilter | None = None,
        parent: str | Unconditional | None = ANY,
    ) -> Session | None:
        return _wrapped(
            await self._workers.read(lambda: self.sync.latest(scope=scope, where=where, labels=labels, parent=parent))
        )

    async def scopes(self) -> builtins.list[str]:
        return await self._workers.read(self.sync.scopes)

    async def search(
        self,
        text: str,
        *,
        scope: Scope | None = None,
        labels: store.LabelFilter | None = None,
        limit: int | None = 20,
        since: datetime | None = None,
        until: datetime | None = None,
        exact: bool = False,
    ) -> builtins.list[Hit]:
        return await self._workers.read(
            lambda: self.sync.search(
                text, scope=scope, labels=labels, limit=limit, since=since, until=until, exact=exact
            )
        )

    async def usage(
        self,
        *,
        scope: Scope | None = None,
        labels: store.LabelFilter | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        by: str | Iterable[str] = (),
    ) -> builtins.list[Usage]:
        return await self._workers.read(
            lambda: self.sync.usage(scope=scope, labels=labels, since=since, until=until, by=by)
        )

    async def move(
        self, id: str, *, scope: Scope = "", to_id: str | None = None, to_scope: Scope | None = None
    ) -> Session:
        return Session(
            await self._workers.write(lambda: self.sync.move(id, scope=scope, to_id=to_id, to_scope=to_scope))
        )

    async def move_scope(self, scope: Scope, to: Scope) -> int:
        return await self._workers.write(lambda: self.sync.move_scope(scope, to))

    async def delete(self, id: str, *, scope: Scope = "", if_owner: Owner | Unconditional | None = ANY) -> bool:
        return await self._workers.write(lambda: self.sync.delete(id, scope=scope, if_owner=if_owner))

    def claim(
        self,
        id: str | None = None,
        *,
        scope: Scope = "",
        if_free: bool = False,
        wait: float = 0.0,
        lease: float | None = None,
    ) -> Opening[Claim]:
        def attempt() -> claim.Claim:
            return self.sync.claim(id, scope=scope, if_free=if_free, lease=lease)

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

    async def prune(
        self,
        *,
        scope: Scope | None = None,
        older_than: timedelta | None = None,
        keep_latest: int = 1,
        dry_run: bool = False,
        scrub: bool = False,
        max_bytes: int | None = None,
        labels: store.LabelFilter | None = None,
    ) -> PruneReport:
        return await self._workers.run(
            Pool.READ if dry_run else Pool.WRITE,
            lambda: self.sync.prune(
                scope=scope,
                older_than=older_than,
                keep_latest=keep_latest,
                dry_run=dry_run,
                scrub=scrub,
                max_bytes=max_bytes,
                labels=labels,
            ),
        )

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
