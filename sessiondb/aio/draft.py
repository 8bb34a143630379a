"""`Draft` for asyncio."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

from sessiondb import draft
from sessiondb.aio.task_lock import TaskLock
from sessiondb.aio.workers import Pool, Workers, workers_of
from sessiondb.arguments import Owner
from sessiondb.draft import DraftSession
from sessiondb.draft.saving import Superseded
from sessiondb.records import SaveReport


class Prepared:
    """As `sessiondb.Prepared`."""

    def __init__(self, sync: draft.Prepared, workers: Workers) -> None:
        self._sync, self._workers = sync, workers

    async def admit(self) -> Self:
        await self._workers.read(self._sync.admit)
        return self

    async def commit(self, *, overwrite: bool = False) -> SaveReport:
        return await self._workers.write(lambda: self._sync.commit(overwrite=overwrite))


class Draft(Mapping[str, DraftSession]):
    """As `sessiondb.Draft`, which is its `sync`. Looking at it never waits; whatever needs its lock is awaited."""

    def __init__(self, sync: draft.Draft) -> None:
        self.sync = sync
        self._workers = workers_of(sync._core)
        self._lock = TaskLock(self._workers, "this draft")

    @property
    def dirty(self) -> bool:
        return self.sync.dirty

    @property
    def pending(self) -> int:
        return self.sync.pending

    @property
    def last_error(self) -> Exception | None:
        return self.sync.last_error

    async def add(self, id: str, data: dict[str, Any] | None = None, *, owner: Owner | None = None) -> DraftSession:
        return await self._lock.run(Pool.READ, lambda: self.sync.add(id, data, owner=owner))

    async def delete(self, id: str) -> bool:
        """In place of `del`. Whether the draft had it."""
        return await self._lock.run(Pool.READ, lambda: self.sync.pop(id, None) is not None)

    async def clear(self) -> None:
        await self._lock.run(Pool.READ, self.sync.clear)

    async def reload(self, id: str) -> None:
        await self._lock.run(Pool.WRITE, lambda: self.sync.reload(id))

    def edit(self) -> AbstractAsyncContextManager[None]:
        return self._lock.holding(self.sync.edit)

    async def prepare(self) -> Prepared:
        return Prepared(await self._lock.run(Pool.READ, self.sync.prepare), self._workers)

    async def save(self, *, overwrite: bool = False) -> SaveReport:
        while True:  # as in the synchronous `save`, but with the `TaskLock` left free during the commit
            try:
                return await (await self.prepare()).commit(overwrite=overwrite)
            except Superseded:
                continue

    async def close(self) -> None:
        await self._lock.release(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        await self._lock.release(lambda: self.sync.__exit__(failure))

    def __getitem__(self, id: str) -> DraftSession:
        return self.sync[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sync)

    def __len__(self) -> int:
        return len(self.sync)

    def __repr__(self) -> str:
        return repr(self.sync)
