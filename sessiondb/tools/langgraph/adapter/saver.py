"""`SessionDBSaver`: LangGraph's checkpointer interface, with one transaction or snapshot for each call."""

import builtins
import contextlib
import heapq
import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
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

from sessiondb import ClaimedError, ExistsError, InvalidInputError, NotFoundError, Session, Store, aio
from sessiondb.adapting.access import ClaimContext, Name, StoreAccess, fixed_scope
from sessiondb.adapting.labels import differing_label, require_own
from sessiondb.tools.langgraph.adapter import layout, pruning, tagged, upkeep, versions
from sessiondb.tools.langgraph.adapter.early import early_writes
from sessiondb.tools.langgraph.adapter.layout import Header, Write
from sessiondb.tools.langgraph.adapter.memory import Memories, Memory
from sessiondb.tools.langgraph.adapter.origins import Origins
from sessiondb.tools.langgraph.adapter.thread import Thread, config_of

T = TypeVar("T")

_JSON = (str, int, float, dict, list, type(None))


class _EarlyError(Exception):
    """Rolls back a thread that a task's writes would have made."""


class SessionDBSaver(BaseCheckpointSaver[Any]):
    """For `graph.compile(checkpointer=...)`, sync and async. Each thread is the session of that id in `scope`.

    `serde` is as for LangGraph's own savers. The store's policy cannot read what an encrypting one writes. `labels`
    names the keys of a run's `configurable`, or else of its `metadata`, that become labels of its thread. They
    say whose it is: a call that names another value raises `ForbiddenError`.
    """

    def __init__(
        self,
        db: Store | aio.Store,
        *,
        scope: str | os.PathLike[str] = "",
        serde: SerializerProtocol | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        super().__init__(serde=serde)
        if isinstance(labels, str | Mapping) or not all(isinstance(key, str) for key in labels):
            raise InvalidInputError("labels must be a list of the config's keys, as in ['user_id']")
        # These are shared with the copies that LangGraph makes.
        self._access = StoreAccess(db, protocol=layout.PROTOCOL)
        self._memories, self._origins, self._early = Memories(), Origins(), early_writes(self._access.db)
        self._db, self._aio = self._access.db, self._access.aio
        self._scope, self._label_keys = fixed_scope(scope), tuple(labels)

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
            threads, labels = self._threads(named.get("thread_id")), self._labels(config or {})
            if threads and named.get("thread_id") is not None:
                require_own(threads[0].session, labels)
            threads = [thread for thread in threads if differing_label(thread.session, labels) is None]
            found = heapq.merge(*map(matching, threads), key=lambda pair: pair[1]["id"], reverse=True)
            wanted = builtins.list(itertools.islice(found, limit))
            for thread, header in reversed(wanted):
                self._origins.note_checkpoint(Name(self._scope, thread.id), header["id"], thread.session.uid)
            return iter([thread.load(header) for thread, header in wanted])

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, namespace = _thread_and_namespace(config)
        # Serialized before the transaction, for which other writers wait.
        # A node may change a value in place, which gives it no new version. None has run before a run's input.
        values = {
            channel: tagged.serialize(self.serde, value)
            for channel, value in checkpoint["channel_values"].items()
            if channel in new_versions or metadata.get("source") != "input"
        }
        rest = {key: value for key, value in checkpoint.items() if key not in ("id", "channel_values")}
        can_shorten = versions.can_shorten(rest)
        header = Header(
            metadata=tagged.encode(self.serde, get_checkpoint_metadata(config, metadata)),
            namespace=namespace,
            id=checkpoint["id"],
            parent=get_checkpoint_id(config),
            values={},
            pages={},
            checkpoint=tagged.encode(self.serde, versions.shortened(rest) if can_shorten else rest),
        )
        if not can_shorten:
            header["versions_as_given"] = True
        labels, name = self._labels(config), Name(self._scope, thread_id)
        key = name, namespace, header["id"]

        def put(thread: Thread, is_new: bool) -> None:
            thread.put(header, checkpoint, values)
            thread.label(labels)
            for writes in self._early.of(key):
                thread.put_writes(namespace, header["id"], writes)

        try:
            self._origins.note_checkpoint(name, header["id"], self._write(name, config, put, header["id"]))
        except NotFoundError:
            self._origins.note_gone(name, header["id"])
            raise
        self._early.drop(key)
        return config_of(thread_id, namespace, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        (thread_id, namespace), id = _thread_and_namespace(config), config["configurable"]["checkpoint_id"]
        serialized = [
            Write(
                channel=channel,
                value=tagged.serialize(self.serde, value),
                task=task_id,
                path=task_path,
                index=WRITES_IDX_MAP.get(channel, index),
            )
            for index, (channel, value) in enumerate(writes)
        ]
        name = Name(self._scope, thread_id)

        def put(thread: Thread, is_new: bool) -> None:
            thread.put_writes(namespace, id, serialized)  # even if they must wait, so that a refusal comes now
            if is_new:
                self._early.add((name, namespace, id), serialized)
                raise _EarlyError

        if serialized:
            with contextlib.suppress(_EarlyError):
                self._write(name, config, put)

    def delete_thread(self, thread_id: str) -> None:
        """Delete the session. A claim on it stays, and a run in progress fails at its next write."""
        with self._db.transaction(id=_id(thread_id), scope=self._scope):
            if thread := self._to_change(_id(thread_id)):
                thread.session.delete()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Reads every thread of the scope. Checkpoints that a later one needs for a `DeltaChannel` stay."""
        if runs := set(ids_of(run_ids)):
            ids = [found.id for found in self._db.list(scope=self._scope) if found.protocol in layout.PROTOCOLS]
            pruning.each_then_the_claimed(ids, lambda id: self._pruning(id).delete_runs(runs))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Raises `ExistsError` if the target has checkpoints, as two histories would not make one."""
        name = Name(self._scope, _id(target_thread_id))
        with self._db.transaction(id=[_id(source_thread_id), name.id], scope=self._scope):
            source = self._thread(source_thread_id)
            if source and not self._fork(source, name.id):
                target = self._to_change(name.id) or self._open(self._access.create(name))
                if target.pages.names(layout.CHECKPOINTS):
                    raise ExistsError(f"LangGraph thread {name.id!r} has checkpoints; delete it, or choose another id")
                upkeep.copy(source, target)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`"keep_latest"` keeps what the thread needs to go on: its latest checkpoint, and those of subgraphs in use.

        It does not count as activity. If a thread is claimed, it does the others and then raises `ClaimedError`.
        """
        if strategy == "delete":
            pruning.each_then_the_claimed(ids_of(thread_ids), self.delete_thread)
        elif strategy == "keep_latest":
            pruning.each_then_the_claimed(ids_of(thread_ids), lambda id: self._pruning(id).keep_latest())
        else:
            raise InvalidInputError("strategy must be 'keep_latest' or 'delete'")

    def get_next_version(self, current: Any, channel: None) -> Any:
        return versions.after(current)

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

    def _open(self, session: Session, memory: Memory | None = None) -> Thread:
        return Thread(self._db, session, self.serde, memory or Memory())

    def _thread(self, thread_id: object) -> Thread | None:
        """The thread, for reading only."""
        session = self._db.get(_id(thread_id), scope=self._scope)
        return self._open(session) if session else None

    def _to_change(self, thread_id: str) -> Thread | None:
        session = self._access.writer(Name(self._scope, thread_id))
        return self._open(session) if session else None

    def _threads(self, thread_id: object) -> builtins.list[Thread]:
        """With no id, all the scope's threads. It may have sessions of other kinds too."""
        if thread_id is not None:
            return [thread] if (thread := self._thread(thread_id)) else []
        return [self._open(found) for found in self._db.list(scope=self._scope) if found.protocol in layout.PROTOCOLS]

    def _pruning(self, id: str) -> pruning.Pruning:
        return pruning.Pruning(self._db, Name(self._scope, id), self._thread, self._to_change)

    def _labels(self, config: RunnableConfig) -> dict[str, str]:
        given = {**config.get("metadata", {}), **config.get("configurable", {})} if self._label_keys else {}
        return {key: str(given[key]) for key in self._label_keys if given.get(key) is not None}

    def _read(self, config: RunnableConfig, work: Callable[[Thread, Header], T]) -> T | None:
        """Call `work` on the checkpoint that `config` names, if there is one."""
        (thread_id, namespace), id = _thread_and_namespace(config), get_checkpoint_id(config)
        name = Name(self._scope, thread_id)
        with self._db.snapshot(id=thread_id, scope=self._scope):
            if session := self._db.get(thread_id, scope=self._scope):
                require_own(session, self._labels(config))
            self._origins.note_read(name, config, session.uid if session else None, self._access.block(name))
            if not session:
                return None
            with self._memories.to_read(session) as memory:
                thread = self._open(session, memory)
                if header := thread.header(namespace, id):
                    self._origins.note_checkpoint(name, header["id"], session.uid)
                    return work(thread, header)
                return None

    def _write(self, name: Name, config: RunnableConfig, work: Callable[[Thread, bool], None], new_id: str = "") -> str:
        """Creates the thread, unless the run's own has been deleted, and tells `work` if so. Returns its uid."""
        block = self._origins.block(name, config)
        with self._access.under(block), self._db.transaction(id=name.id, scope=name.scope, as_one=True):
            found = self._access.writer(name)
            if any(not found or found.uid != uid for uid in self._origins.expected(name, config, new_id)):
                raise NotFoundError(
                    f"LangGraph thread {name.id!r} was deleted or moved, so nothing more is stored; "
                    "a new run starts it afresh"
                )
            require_own(session := found or self._create(name), self._labels(config))
            work(self._open(session, memory := self._memories.to_write(session)), not found)
            self._memories.keep(session, memory)
        self._origins.note_write(name, config, session.uid)
        return session.uid

    def _create(self, name: Name) -> Session:
        """Raises `ClaimedError` for a name that another's claim reserves, as a write does once the thread is there."""
        try:
            return self._access.create(name)
        except ExistsError:
            holder = next((claim.holder for claim in self._db.claims(scope=name.scope) if claim.id == name.id), None)
            raise ClaimedError(f"LangGraph thread {name.id!r} is claimed; wait for that run", holder) from None

    def _fork(self, source: Thread, id: str) -> bool:
        """False if the id has a session or a claim already."""
        try:
            fork = source.session.fork(id)
        except (ExistsError, ClaimedError):
            return False
        with fork:
            upkeep.require_intact(source, self._open(fork))
        return True


def _id(thread_id: object) -> str:
    """LangGraph takes numbers and UUIDs too."""
    if thread_id is None:
        raise InvalidInputError("a thread id is needed, as in {'configurable': {'thread_id': 'chat'}}")
    return str(thread_id)


def ids_of(ids: Iterable[object]) -> list[str]:
    if isinstance(ids, str):  # else each of its letters would be taken for one
        raise InvalidInputError("pass a list of ids, not a str")
    return [str(id) for id in ids]


def _thread_and_namespace(config: RunnableConfig) -> tuple[str, str]:
    named = config.get("configurable", {})
    return _id(named.get("thread_id")), named.get("checkpoint_ns") or ""


def _has(metadata: Mapping[str, Any], wanted: dict[str, Any]) -> bool:
    """As in `SqliteSaver`, dots in a key lead into dicts, and a value that JSON lacks, such as a UUID, is its text."""
    for key, value in wanted.items():
        found: Any = metadata
        for part in [key] if key in metadata else str(key).split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        if found != value and (isinstance(value, _JSON) or found != str(value)):
            return False
    return True
