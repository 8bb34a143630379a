"""`Session` for asyncio."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Any, Self

from sessiondb import session
from sessiondb.aio import following
from sessiondb.aio.mirroring import like
from sessiondb.aio.pages import Pages
from sessiondb.aio.task_lock import TaskLock
from sessiondb.aio.workers import Opening, Pool, workers_of
from sessiondb.core.following import Follower, Waiter
from sessiondb.log import IfTip
from sessiondb.process import ProcessId
from sessiondb.records import ANY, Entry, Hit, Message, Usage


class Session:
    """As `sessiondb.Session`, which is its `sync`."""

    def __init__(self, sync: session.Session) -> None:
        self.sync = sync
        self._workers = workers_of(sync._core)
        self._lock = TaskLock(self._workers, f"this handle on {sync._name}")

    @property
    def id(self) -> str:
        return self.sync.id

    @property
    def scope(self) -> str:
        return self.sync.scope

    @property
    def uid(self) -> str:
        return self.sync.uid

    @property
    def cursor(self) -> str:
        return self.sync.cursor

    @property
    def data(self) -> dict[str, Any]:
        return self.sync.data

    @property
    def labels(self) -> Mapping[str, str]:
        return self.sync.labels

    @property
    def revision(self) -> int:
        return self.sync.revision

    @property
    def owner(self) -> ProcessId | None:
        return self.sync.owner

    @property
    def parent(self) -> str | None:
        return self.sync.parent

    @property
    def protocol(self) -> int:
        return self.sync.protocol

    @property
    def created_at(self) -> datetime:
        return self.sync.created_at

    @property
    def updated_at(self) -> datetime:
        return self.sync.updated_at

    @property
    def pages(self) -> Pages:
        return Pages(self.sync.pages, self._workers, self._lock)

    async def refresh(self) -> None:
        await self._workers.read(self.sync.refresh)

    async def replace(self, data: dict[str, Any]) -> None:
        await self._lock.run(Pool.WRITE, lambda: self.sync.replace(data))

    async def update(self, changes: Mapping[str, Any]) -> None:
        await self._lock.run(Pool.WRITE, lambda: self.sync.update(changes))

    async def modify(self, fn: Callable[[dict[str, Any]], dict[str, Any] | None]) -> None:
        """`fn` is a plain function, and runs on a worker thread."""
        await self._lock.run(Pool.WRITE, lambda: self.sync.modify(fn))

    async def label(self, changes: Mapping[str, str | None]) -> None:
        await self._lock.run(Pool.WRITE, lambda: self.sync.label(changes))

    async def set_protocol(self, protocol: int) -> None:
        await self._lock.run(Pool.WRITE, lambda: self.sync.set_protocol(protocol))

    async def size(self) -> int:
        return await self._workers.read(self.sync.size)

    async def usage(self, *, by: str | Iterable[str] = ()) -> list[Usage]:
        return await self._workers.read(lambda: self.sync.usage(by=by))

    async def search(self, text: str, *, limit: int | None = 20, exact: bool = False) -> list[Hit]:
        return await self._workers.read(lambda: self.sync.search(text, limit=limit, exact=exact))

    async def count(self, branch: str = "main") -> int:
        return await self._workers.read(lambda: self.sync.count(branch))

    async def delete(self) -> bool:
        return await self._lock.run(Pool.WRITE, self.sync.delete)

    @like(session.Session.append)
    async def append(self, *args: Any, **options: Any) -> Entry:
        return await self._lock.run(Pool.WRITE, lambda: self.sync.append(*args, **options))

    @like(session.Session.extend)
    async def extend(self, *args: Any, **options: Any) -> list[Entry]:
        return await self._lock.run(Pool.WRITE, lambda: self.sync.extend(*args, **options))

    @like(session.Session.entries)
    def entries(self, *args: Any, **options: Any) -> AsyncIterator[Entry]:
        """The query is made when the first entry is asked for."""
        return self._workers.stream(lambda: self.sync.entries(*args, **options))

    def messages(self, branch: str = "main", *, asides: bool = False) -> AsyncIterator[Message]:
        return self._workers.stream(lambda: self.sync.messages(branch, asides=asides))

    def follow(
        self, branch: str = "main", *, after: str | None = None, timeout: float | None = None
    ) -> AsyncIterator[Entry]:
        """`after` is looked up when the first entry is asked for."""
        follower = Follower(self.sync, branch, after, timeout)
        following.require_outside_transaction(self._workers)
        return following.follow(self._workers, follower)

    async def wait(self, timeout: float | None = None) -> bool:
        return await following.wait(self._workers, Waiter(self.sync, timeout))

    async def entry(self, id: str) -> Entry | None:
        return await self._workers.read(lambda: self.sync.entry(id))

    async def branches(self) -> dict[str, str | None]:
        return await self._workers.read(self.sync.branches)

    async def set_branch(self, name: str, at: str | None, *, if_tip: IfTip = ANY) -> None:
        await self._lock.run(Pool.WRITE, lambda: self.sync.set_branch(name, at, if_tip=if_tip))

    async def delete_branch(self, name: str) -> bool:
        return await self._lock.run(Pool.WRITE, lambda: self.sync.delete_branch(name))

    async def tail(self, last: int | None = None, *, branch: str = "main") -> dict[str, Any]:
        return await self._workers.read(lambda: self.sync.tail(last, branch=branch))

    async def pop(self, *, branch: str = "main", only_if: Callable[[Entry], object] | None = None) -> Entry | None:
        return await self._lock.run(Pool.WRITE, lambda: self.sync.pop(branch=branch, only_if=only_if))

    async def trim(self) -> int:
        return await self._lock.run(Pool.WRITE, self.sync.trim)

    @like(session.Session.fork)
    def fork(self, *args: Any, **options: Any) -> "Opening[Session]":
        async def fork() -> Session:
            return Session(await self._workers.write(lambda: self.sync.fork(*args, **options), session.Session.close))

        return Opening(fork())

    def mutation(self) -> AbstractAsyncContextManager[None]:
        """Keep this handle to this task until the block ends."""
        return self._lock.holding(self.sync.mutation)

    async def close(self) -> None:
        await self._lock.release(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return repr(self.sync)
