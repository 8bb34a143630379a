"""`Pages` for asyncio, with methods in place of the mapping syntax."""

from collections.abc import AsyncIterator
from typing import Any

from sessiondb import pages
from sessiondb.aio.task_lock import TaskLock
from sessiondb.aio.workers import Pool, Workers
from sessiondb.records import ANY, Page, Unconditional


class Pages:
    """As `sessiondb.Pages`. `async for` yields the names."""

    def __init__(self, sync: pages.Pages, workers: Workers, lock: TaskLock) -> None:
        self._sync, self._workers, self._lock = sync, workers, lock

    async def get(self, name: str, default: Any = None) -> Any:
        return await self._workers.read(lambda: self._sync.get(name, default))

    async def contains(self, name: str) -> bool:
        return await self._workers.read(lambda: name in self._sync)

    async def count(self) -> int:
        return await self._workers.read(lambda: len(self._sync))

    async def read(self, name: str) -> Page | None:
        return await self._workers.read(lambda: self._sync.read(name))

    async def names(self, prefix: str = "") -> list[str]:
        return await self._workers.read(lambda: self._sync.names(prefix))

    def scan(
        self, prefix: str = "", *, reverse: bool = False, after: str | None = None, limit: int | None = None
    ) -> AsyncIterator[Page]:
        return self._workers.stream(lambda: self._sync.scan(prefix, reverse=reverse, after=after, limit=limit))

    def items(self) -> AsyncIterator[tuple[str, Any]]:
        return self._workers.stream(lambda: iter(self._sync.items()))

    def values(self) -> AsyncIterator[Any]:
        return self._workers.stream(lambda: iter(self._sync.values()))

    def __aiter__(self) -> AsyncIterator[str]:
        return self._workers.stream(lambda: iter(self._sync))

    async def put(self, name: str, value: Any, *, if_revision: int | Unconditional | None = ANY) -> Page:
        return await self._lock.run(Pool.WRITE, lambda: self._sync.put(name, value, if_revision=if_revision))

    async def delete(self, name: str, *, if_revision: int | Unconditional | None = ANY) -> bool:
        return await self._lock.run(Pool.WRITE, lambda: self._sync.delete(name, if_revision=if_revision))

    async def update(self, other: Any = (), /, **more: Any) -> None:
        await self._lock.run(Pool.WRITE, lambda: self._sync.update(other, **more))

    async def setdefault(self, name: str, default: Any = None, /) -> Any:
        return await self._lock.run(Pool.WRITE, lambda: self._sync.setdefault(name, default))

    async def pop(self, name: str, default: Any = ANY, /) -> Any:
        return await self._lock.run(Pool.WRITE, lambda: self._sync.pop(name, default))

    async def popitem(self) -> tuple[str, Any]:
        return await self._lock.run(Pool.WRITE, self._sync.popitem)

    async def clear(self) -> None:
        await self._lock.run(Pool.WRITE, self._sync.clear)

    def __repr__(self) -> str:
        return repr(self._sync)
