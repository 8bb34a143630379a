"""Reading, writing and deleting the checkpoints of one thread."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from sessiondb import CorruptError, RefusedError, Session, VersionError
from sessiondb.integrations.langgraph import layout, tagged
from sessiondb.integrations.langgraph.layout import Header, Write

# LangGraph's own channels that are empty between steps, and are never rebuilt.
_TRANSIENT = ("__start__", "__pregel_", "branch:", "join:", "start:")


def config_of(thread_id: str, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": id}}


class Thread:
    """A LangGraph thread, in the pages of a session. The caller supplies the transaction or the snapshot."""

    def __init__(self, session: Session, serde: SerializerProtocol) -> None:
        if session.protocol != layout.PROTOCOL:
            session.refresh()  # raises if the handle is stale, and the name is then looked up again
            raise VersionError(
                f"session {session.id!r} has protocol {session.protocol}, so it is not a LangGraph thread of this "
                f"version, which has {layout.PROTOCOL}; use another thread id or scope, or upgrade sessiondb"
            )
        self.id = session.id
        self.pages = session.pages
        self._serde = serde

    def header(self, namespace: str, id: str | None) -> Header | None:
        """With no id, the latest."""
        if not id:
            return next(self.headers(namespace, limit=1), None)
        found: Header | None = self.pages.get(layout.checkpoint(namespace, id))
        return found

    def headers(
        self, namespace: str | None = None, *, before: str | None = None, limit: int | None = None
    ) -> Iterator[Header]:
        """Newest first, of one namespace or of all."""
        if namespace is None:
            found = [page.value for page in self.pages.scan(layout.CHECKPOINTS)]
            found = [header for header in found if not before or header["id"] < before]
            return iter(sorted(found, key=lambda header: header["id"], reverse=True)[:limit])
        after = layout.checkpoint(namespace, before) if before else None
        pages = self.pages.scan(layout.checkpoint(namespace), reverse=True, after=after, limit=limit)
        return (page.value for page in pages)

    def ancestors(self, header: Header) -> Iterator[Header]:
        """The parent first."""
        seen = {header["id"]}
        while (id := header["parent"]) and id not in seen and (parent := self.header(header["namespace"], id)):
            seen.add(id)
            yield (header := parent)

    def metadata(self, header: Header) -> CheckpointMetadata:
        metadata: CheckpointMetadata = self._decode(header["metadata"])
        return metadata

    def versions(self, header: Header) -> ChannelVersions:
        versions: ChannelVersions = self._decode(header["checkpoint"])["channel_versions"]
        return versions

    def writes(self, header: Header) -> list[Write]:
        pages = self.pages.scan(layout.writes(header["namespace"], header["id"]))
        found = (write for page in pages for write in page.value)
        return sorted(found, key=lambda write: writes_sort_key(write["path"], write["task"], write["index"]))

    def load(self, header: Header) -> CheckpointTuple:
        namespace, id, parent = header["namespace"], header["id"], header["parent"]
        checkpoint = self._decode(header["checkpoint"])
        checkpoint.update(id=id, channel_values={channel: self._value(header, channel) for channel in _filled(header)})
        return CheckpointTuple(
            config_of(self.id, namespace, id),
            checkpoint,
            self.metadata(header),
            config_of(self.id, namespace, parent) if parent else None,
            [self._pending(write) for write in self.writes(header)],
        )

    def _delta_sources(self, header: Header, channels: Iterable[str]) -> Iterator[tuple[Header, list[Write], set[str]]]:
        """How delta channels are rebuilt: each ancestor, its writes to them, and those that start from its value."""
        wanted, ancestors = set(channels), self.ancestors(header)
        while wanted and (ancestor := next(ancestors, None)):
            seeded = wanted.intersection(_filled(ancestor))
            yield ancestor, [write for write in self.writes(ancestor) if write["channel"] in wanted], seeded
            wanted -= seeded

    def delta_history(self, header: Header, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
        histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        for ancestor, writes, seeded in reversed(list(self._delta_sources(header, channels))):
            for write in writes:
                histories[write["channel"]]["writes"].append(self._pending(write))
            for channel in seeded:
                histories[channel]["seed"] = self._value(ancestor, channel)
        return histories

    def put(self, header: Header, checkpoint: Checkpoint, changed: dict[str, Any]) -> None:
        """Store `header` with the checkpoint's values. `changed` has those with new versions, already encoded."""
        # Share a value only with the parent, not by version alone: two branches may give one version to different ones.
        may_share = not checkpoint["channel_values"].keys() <= changed.keys()
        parent = self.header(header["namespace"], header["parent"]) if header["parent"] and may_share else None
        shared = self._unchanged(parent, checkpoint["channel_versions"]) if parent else {}
        header = {**header, "values": {}, "pages": {}}
        for channel, value in checkpoint["channel_values"].items():
            if channel in shared and channel not in changed:
                header["pages"][channel] = shared[channel]
                continue
            encoded = changed[channel] if channel in changed else tagged.encode(self._serde, value)
            if encoded is None or isinstance(encoded, int | float):
                header["values"][channel] = encoded
            else:
                header["pages"][channel] = self._put_value(layout.values(channel) + header["id"], encoded)
        name = layout.checkpoint(header["namespace"], header["id"])
        is_replaced = name in self.pages
        self.store(name, header)
        if is_replaced:
            self._delete_unused_values()

    def put_writes(self, name: str, writes: list[Write]) -> None:
        """An ordinary write keeps its first value. A special one, whose index is negative, takes the last."""
        merged = {write["index"]: write for write in self.pages.get(name, ())}
        if added := [write for write in writes if write["index"] < 0 or write["index"] not in merged]:
            merged.update((write["index"], write) for write in added)
            self.store(name, list(merged.values()))

    def store(self, name: str, value: Any) -> None:
        """Write a page, and raise if the policy broke it. That shows only afterwards, so the caller must roll back."""
        if not layout.is_intact(name, value, self.pages.put(name, value).value):
            raise RefusedError(
                f"the policy would withhold or alter a part of page {name!r} that LangGraph needs to resume; nothing "
                "was written, so leave that text out, narrow the rule, or redact rather than withhold"
            )

    def delete_all_but_latest(self) -> None:
        headers = list(self.headers())
        latest = {header["namespace"]: header for header in reversed(headers)}
        self._keep_only(headers, list(latest.values()))

    def delete_runs(self, run_ids: Collection[str]) -> None:
        def is_of_the_runs(header: Header) -> bool:
            run_id = self.metadata(header).get("run_id")
            return run_id is not None and str(run_id) in run_ids

        headers = list(self.headers())
        self._keep_only(headers, [header for header in headers if not is_of_the_runs(header)])

    def _keep_only(self, headers: list[Header], kept: list[Header]) -> None:
        """Delete the other checkpoints, except those from which a kept one rebuilds a `DeltaChannel`."""
        doomed = set(map(_key, headers)).difference(map(_key, kept))
        # One whose parent is kept needs nothing that the parent does not.
        for header in [header for header in kept if (header["namespace"], header["parent"]) in doomed]:
            doomed.difference_update(map(_key, self._needed_by(header)))
        for namespace, id in doomed:
            # Delete only these checkpoints' writes: others may belong to a checkpoint that is not stored yet.
            for name in [layout.checkpoint(namespace, id), *self.pages.names(layout.writes(namespace, id))]:
                self.pages.delete(name)
        if doomed:
            self._delete_unused_values()

    def _needed_by(self, header: Header) -> list[Header]:
        """The ancestors that rebuild its delta channels."""
        # Those have a version but no value. So has an `EphemeralValue`, for which this keeps too much.
        empty = set(self.versions(header)).difference(_filled(header))
        ancestors, needed = [], 0
        for ancestor, writes, seeded in self._delta_sources(header, (c for c in empty if not c.startswith(_TRANSIENT))):
            ancestors.append(ancestor)
            if writes or seeded:
                needed = len(ancestors)
        return ancestors[:needed]

    def _delete_unused_values(self) -> None:
        used = {name for header in self.headers() for name in header["pages"].values()}
        for name in self.pages.names(layout.VALUES):
            if name not in used:
                self.pages.delete(name)

    def _unchanged(self, parent: Header, versions: ChannelVersions) -> dict[str, str]:
        old = self.versions(parent)
        return {
            channel: name
            for channel, name in parent["pages"].items()
            if channel in versions and old.get(channel) == versions[channel]
        }

    def _put_value(self, name: str, encoded: Any) -> str:
        while name in self.pages:  # the checkpoint is being replaced, and its children may share the old value
            name += "+"
        self.store(name, encoded)
        return name

    def _value(self, header: Header, channel: str) -> Any:
        if channel in header["values"]:
            return self._decode(header["values"][channel])
        if (page := self.pages.read(name := header["pages"][channel])) is None:
            raise CorruptError(f"page {name!r} of LangGraph thread {self.id!r} is missing; restore it from a backup")
        return self._decode(page.value)

    def _pending(self, write: Write) -> PendingWrite:
        return write["task"], write["channel"], self._decode(write["value"])

    def _decode(self, stored: Any) -> Any:
        return tagged.decode(self._serde, stored)


def _key(header: Header) -> tuple[str, str]:
    return header["namespace"], header["id"]


def _filled(header: Header) -> list[str]:
    """The channels that have a value."""
    return [*header["pages"], *header["values"]]
