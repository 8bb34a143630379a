"""`SessionDBSaver`: LangGraph's checkpointer interface, with one transaction or snapshot for each call."""

import builtins
import heapq
import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from sessiondb import ExistsError, InvalidInputError, Session, Store, aio
from sessiondb.integrations.access import ClaimContext, StoreAccess, fixed_scope
from sessiondb.integrations.langgraph import layout, tagged
from sessiondb.integrations.langgraph.layout import Header, Write
from sessiondb.integrations.langgraph.thread import Thread, config_of

T = TypeVar("T")


class SessionDBSaver(BaseCheckpointSaver[Any]):
    """For `graph.compile(checkpointer=...)`, sync and async. Each thread is the session of that id in `scope`.

    `serde` is as for LangGraph's own savers. The store's policy cannot read what an encrypting one writes.
    """

    def __init__(
        self, db: Store | aio.Store, *, scope: str | os.PathLike[str] = "", serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._access = StoreAccess(db, protocol=layout.PROTOCOL)  # shared with the copies that LangGraph makes
        self._db, self._aio = self._access.db, self._access.aio
        self._scope = fixed_scope(scope)

    def claim(self, thread_id: object, wait: float = 0.0, lease: float | None = None) -> ClaimContext:
        """Hold the thread for a `with` or `async with` block, in which only this saver can write to it.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return self._access.claim(_id(thread_id), scope=self._scope, wait=wait, lease=lease)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._read(config, Thread.load)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        found = self._read(config, lambda thread, header: thread.delta_history(header, channels))
        return found or {channel: {"writes": []} for channel in channels}

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Newest first. All are read at the call, so that no snapshot stays open while the caller works."""
        named = (config or {}).get("configurable", {})
        namespace, id = named.get("checkpoint_ns"), named.get("checkpoint_id")
        before_id = get_checkpoint_id(before) if before else None
        limit = None if limit is None else max(limit, 0)

        def matching(thread: Thread) -> Iterator[tuple[Thread, Header]]:
            for header in thread.headers(namespace, before=before_id, limit=None if filter or id else limit):
                if (not id or header["id"] == id) and (not filter or _has(thread.metadata(header), filter)):
                    yield thread, header

        with self._db.snapshot():
            threads = self._threads(named.get("thread_id"))
            found = heapq.merge(*map(matching, threads), key=lambda pair: pair[1]["id"], reverse=True)
            return iter([thread.load(header) for thread, header in itertools.islice(found, limit)])

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, namespace = _thread_and_namespace(config)
        # Encoded before the transaction, for which other writers wait.
        values = checkpoint["channel_values"]
        changed = {channel: self._encode(values[channel]) for channel in new_versions if channel in values}
        header = Header(
            metadata=self._encode(get_checkpoint_metadata(config, metadata)),
            namespace=namespace,
            id=checkpoint["id"],
            parent=get_checkpoint_id(config),
            values={},
            pages={},
            checkpoint=self._encode({k: v for k, v in checkpoint.items() if k not in ("id", "channel_values")}),
        )
        self._write(thread_id, lambda thread: thread.put(header, checkpoint, changed))
        return config_of(thread_id, namespace, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread_id, namespace = _thread_and_namespace(config)
        name = layout.writes(namespace, config["configurable"]["checkpoint_id"], task_id)
        encoded = [
            Write(
                channel=channel,
                value=self._encode(value),
                task=task_id,
                path=task_path,
                index=WRITES_IDX_MAP.get(channel, index),
            )
            for index, (channel, value) in enumerate(writes)
        ]
        if encoded:
            self._write(thread_id, lambda thread: thread.put_writes(name, encoded))

    def delete_thread(self, thread_id: str) -> None:
        """Delete the session. A claim on it stays."""
        with self._db.transaction():
            if self._thread(thread_id):  # which refuses a session of another kind
                self._access.delete(_id(thread_id), scope=self._scope)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Reads every thread of the scope. Checkpoints that a later one needs for a `DeltaChannel` stay."""
        if runs := set(_ids(run_ids)):
            with self._db.transaction():
                for thread in self._threads(None):
                    self._change(thread.id, lambda thread: thread.delete_runs(runs))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Raises `ExistsError` if the target has checkpoints, as two histories would not make one."""

        def copy(source: Thread, target: Thread) -> None:
            if target.pages.names(layout.CHECKPOINTS):
                raise ExistsError(f"LangGraph thread {target.id!r} has checkpoints; delete it, or choose another id")
            for prefix in (layout.CHECKPOINTS, layout.VALUES, layout.WRITES):
                for page in source.pages.scan(prefix):
                    target.store(page.name, page.value)

        with self._db.transaction():
            if source := self._thread(source_thread_id):
                self._write(_id(target_thread_id), lambda target: copy(source, target))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`"keep_latest"` keeps each namespace's latest checkpoint, and those that it needs for a `DeltaChannel`."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInputError("strategy must be 'keep_latest' or 'delete'")
        with self._db.transaction():
            for thread_id in _ids(thread_ids):
                if strategy == "delete":
                    self.delete_thread(thread_id)
                else:
                    self._change(thread_id, Thread.delete_all_but_latest)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """An int, but in a thread that was copied from one of LangGraph's savers, whose versions are padded text."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}"
        return super().get_next_version(current, channel)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._aio.run(lambda: self.get_tuple(config), writes=False)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._aio.run(
            lambda: self.get_delta_channel_history(config=config, channels=channels), writes=False
        )

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = await self._aio.run(lambda: self.list(config, filter=filter, before=before, limit=limit), writes=False)
        for checkpoint in found:
            yield checkpoint

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._aio.run(lambda: self.put(config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._aio.run(lambda: self.put_writes(config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._aio.run(lambda: self.delete_thread(thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._aio.run(lambda: self.delete_for_runs(run_ids))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._aio.run(lambda: self.copy_thread(source_thread_id, target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._aio.run(lambda: self.prune(thread_ids, strategy=strategy))

    def _encode(self, value: Any) -> Any:
        return tagged.encode(self.serde, value)

    def _open(self, session: Session) -> Thread:
        return Thread(session, self.serde)

    def _thread(self, thread_id: object) -> Thread | None:
        """The thread, for reading only."""
        session = self._db.get(_id(thread_id), scope=self._scope)
        return self._open(session) if session else None

    def _threads(self, thread_id: object) -> builtins.list[Thread]:
        """With no id, all the scope's threads. It may have sessions of other kinds too."""
        if thread_id is not None:
            return [thread] if (thread := self._thread(thread_id)) else []
        return [self._open(found) for found in self._db.list(scope=self._scope) if found.protocol == layout.PROTOCOL]

    def _read(self, config: RunnableConfig, work: Callable[[Thread, Header], T]) -> T | None:
        """Call `work` on the checkpoint that `config` names, if there is one."""
        thread_id, namespace = _thread_and_namespace(config)

        def read(session: Session) -> T | None:
            thread = self._open(session)
            header = thread.header(namespace, get_checkpoint_id(config))
            return work(thread, header) if header else None

        with self._db.snapshot():
            return self._access.read(thread_id, read, scope=self._scope)

    def _write(self, thread_id: str, work: Callable[[Thread], None]) -> None:
        """Creates the thread if need be."""
        with self._db.transaction():
            self._access.write(thread_id, lambda session: work(self._open(session)), scope=self._scope)

    def _change(self, thread_id: str, work: Callable[[Thread], None]) -> None:
        self._access.change(thread_id, lambda session: work(self._open(session)), scope=self._scope)


def _id(thread_id: object) -> str:
    """LangGraph takes numbers and UUIDs too."""
    if thread_id is None:
        raise InvalidInputError("a thread id is needed, as in {'configurable': {'thread_id': 'chat'}}")
    return str(thread_id)


def _ids(ids: Sequence[object]) -> list[str]:
    if isinstance(ids, str):  # else each of its letters would be taken for one
        raise InvalidInputError("pass a list of ids, not a str")
    return [str(id) for id in ids]


def _thread_and_namespace(config: RunnableConfig) -> tuple[str, str]:
    named = config.get("configurable", {})
    return _id(named.get("thread_id")), named.get("checkpoint_ns") or ""


def _has(metadata: Mapping[str, Any], wanted: dict[str, Any]) -> bool:
    return all(metadata.get(key) == value for key, value in wanted.items())
