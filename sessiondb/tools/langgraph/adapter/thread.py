"""Reading and writing the checkpoints of one thread."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import ormsgpack
from langchain_core.messages import BaseMessage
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

from sessiondb import Session, Store, VersionError
from sessiondb.adapting.labels import set_labels
from sessiondb.tools.langgraph.adapter import layout, references, tagged, versions
from sessiondb.tools.langgraph.adapter.layout import Header, Write
from sessiondb.tools.langgraph.adapter.log import Log, missing_page
from sessiondb.tools.langgraph.adapter.memory import Memory, Tail
from sessiondb.tools.langgraph.adapter.tagged import Serialized

# LangGraph's own channels that are empty between steps, and are never rebuilt.
TRANSIENT = ("__start__", "__pregel_", "branch:", "join:", "start:")

_MESSAGES = "messages"
_LONGEST_IN_HEADER = 4096  # bytes of a transient value, which no later checkpoint repeats


def config_of(thread_id: str, namespace: str, id: str | None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": id}}


def is_empty(session: Session) -> bool:
    """Whether it is a session of no protocol, pages or entries, which may become a thread."""
    return session.protocol == 0 and not any(session.branches().values()) and not session.pages


class Thread:
    """A LangGraph thread, in a session. The caller supplies the transaction or the snapshot, and a handle from it."""

    def __init__(self, db: Store, session: Session, serde: SerializerProtocol, memory: Memory) -> None:
        if session.protocol not in layout.PROTOCOLS and not is_empty(session):
            raise VersionError(
                f"session {session.id!r} has protocol {session.protocol}, so it is not a LangGraph thread of this "
                f"version, which has {layout.PROTOCOL}; use another thread id or scope, or upgrade sessiondb"
            )
        self.id, self.session, self.pages = session.id, session, session.pages
        self.log = Log(db, session, memory)
        self._serde, self._tails, self._contents = serde, memory.tails, memory.contents

    def header(self, namespace: str, id: str | None) -> Header | None:
        """With no id, the latest."""
        if id:
            name = layout.checkpoint(namespace, id)
        elif not (name := max(self._learn_tails(namespace).pages, default="")):
            return None
        found: Header | None = self._page(name)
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
        found: ChannelVersions = self._checkpoint(header)["channel_versions"]
        return found

    def counts(self, header: Header) -> dict[str, str]:
        """Its versions without their random parts, which is enough to compare it with its ancestors."""
        return {channel: str(version).partition(".")[0] for channel, version in self.versions(header).items()}

    def writes(self, header: Header) -> list[Write]:
        pages = self._pages_of_writes(header["namespace"], header["id"])
        return sorted((write for page in pages.values() for write in page), key=_order)

    def load(self, header: Header) -> CheckpointTuple:
        namespace, id, parent = header["namespace"], header["id"], header["parent"]
        checkpoint = self._checkpoint(header)
        checkpoint.update(id=id, channel_values={channel: self._value(header, channel) for channel in filled(header)})
        self._contents.recalled.add(namespace)
        return CheckpointTuple(
            config_of(self.id, namespace, id),
            checkpoint,
            self.metadata(header),
            config_of(self.id, namespace, parent) if parent else None,
            [self._pending(write) for write in self.writes(header)],
        )

    def delta_sources(self, header: Header, channels: Iterable[str]) -> Iterator[tuple[Header, list[Write], set[str]]]:
        """How delta channels are rebuilt: each ancestor, its writes to them, and those that start from its value."""
        wanted, ancestors = set(channels), self.ancestors(header)
        while wanted and (ancestor := next(ancestors, None)):
            seeded = wanted.intersection(filled(ancestor))
            yield ancestor, [write for write in self.writes(ancestor) if write["channel"] in wanted], seeded
            wanted -= seeded

    def delta_history(self, header: Header, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
        histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        for ancestor, writes, seeded in reversed(list(self.delta_sources(header, channels))):
            for write in writes:
                histories[write["channel"]]["writes"].append(self._pending(write))
            for channel in seeded:
                histories[channel]["seed"] = self._value(ancestor, channel)
        return histories

    def put(self, header: Header, checkpoint: Checkpoint, serialized: dict[str, Serialized]) -> None:
        """Store `header` with the checkpoint's values. `serialized` has those that may differ from the parent's."""
        namespace, id = header["namespace"], header["id"]
        self._prepare(namespace)
        parent = self.header(namespace, header["parent"]) if header["parent"] else None
        # A long input is taken out for now, so that its entries can have its room in the file.
        start = parent and parent["pages"].get("__start__")
        taken = {start: self.pages.pop(start)} if start and start in self.pages else {}
        if parent and not namespace and type(checkpoint["channel_values"].get(_MESSAGES)) is not list:
            self._log_written_messages(parent)
        header = self._with_values(header, parent, checkpoint, serialized)
        for name, value in taken.items():
            self.store(name, self.log.without_copies(value))
        if parent and self.log.has_added:
            self._drop_copies(parent, id)
        is_replaced = self._page(name := layout.checkpoint(namespace, id)) is not None
        self.store(name, header)
        if is_replaced:
            for unused in self.unused_values(self.headers()):
                self.pages.delete(unused)
        if parent and parent["id"] < id:
            for name in (layout.checkpoint(namespace, parent["id"]), layout.writes(namespace, parent["id"])):
                self._tails[layout.prefix_of(name)] = self._tails.pop(layout.prefix_of(name)).since(name)

    def put_writes(self, namespace: str, id: str, writes: list[Write]) -> None:
        """Their values are `Serialized`. An ordinary write keeps its first value, and a special one its last."""
        self._prepare(namespace)
        name = layout.writes(namespace, id, writes[0]["task"])
        merged = {write["index"]: write for write in self._page(name) or ()}
        if added := [write for write in writes if write["index"] < 0 or write["index"] not in merged]:
            for write in added:
                # A write adds no entry: it may come out of order, or never reach the state.
                encoded = self.log.encode(write["channel"], write["value"], may_add=False)
                merged[write["index"]] = {**write, "value": encoded}
            self.store(name, list(merged.values()))

    def label(self, labels: dict[str, str]) -> None:
        """Raises if the policy alters one, since its marker would make one user of many. The caller must roll back."""
        if not labels.items() <= self.session.labels.items():
            set_labels(self.session, labels)

    def store(self, name: str, value: Any) -> None:
        """Write a page, and raise if the policy broke it. That shows only afterwards, so the caller must roll back."""
        stored = self.pages.put(name, value).value
        if not layout.is_intact(name, value, stored):
            raise layout.unfit(f"page {name!r}")
        if tail := self._tails.get(prefix := layout.prefix_of(name)):
            self._tails[prefix] = tail.with_page(name, stored)

    def unused_values(self, headers: Iterable[Header]) -> list[str]:
        used = {name for header in headers for name in header["pages"].values()}
        return [name for name in self.pages.names(layout.VALUES) if name not in used]

    def _checkpoint(self, header: Header) -> Any:
        """LangGraph's fields, but for the id and the values."""
        fields = self._decode(header["checkpoint"])
        if header.get("versions_as_given"):
            return fields
        places = {**header["values"], **header["pages"]}
        return versions.lengthened(fields, lambda channel: tagged.pack(places[channel]) if channel in places else b"")

    def _page(self, name: str) -> Any:
        tail = self._tails.get(layout.prefix_of(name))
        return tail.get(name) if tail and name >= tail.start else self.pages.get(name)

    def _pages_of_writes(self, namespace: str, id: str) -> dict[str, list[Write]]:
        prefix, tail = layout.writes(namespace, id), self._tails.get(layout.all_writes(namespace))
        if tail and prefix >= tail.start:
            return {name: tail.get(name) for name in tail.pages if name.startswith(prefix)}
        return {page.name: page.value for page in self.pages.scan(prefix)}

    def _learn_tails(self, namespace: str) -> Tail:
        """Read the latest checkpoint, and the writes from it on. Returns the tail of checkpoints."""
        checkpoints, writes = layout.checkpoint(namespace), layout.all_writes(namespace)
        if checkpoints not in self._tails or writes not in self._tails:
            latest = list(self.pages.scan(checkpoints, reverse=True, limit=1))
            start = layout.writes(namespace, latest[0].name.removeprefix(checkpoints)) if latest else writes
            self._tails[checkpoints] = Tail.of(latest[0].name if latest else checkpoints, latest)
            self._tails[writes] = Tail.of(start, self.pages.scan(writes, after=start[:-1] if latest else None))
        return self._tails[checkpoints]

    def _prepare(self, namespace: str) -> None:
        """Before a write: mark the session as ours, and learn the entries that the write is likely to repeat."""
        if self.session.protocol != layout.PROTOCOL:
            self.session.set_protocol(layout.PROTOCOL)
        for one in {"", namespace} - self._contents.recalled:
            if latest := self.header(one, None):
                for channel in filled(latest):
                    self.log.recall(self._stored_value(latest, channel))
            self._contents.recalled.add(one)
        self._learn_tails(namespace)

    def _with_values(
        self, header: Header, parent: Header | None, checkpoint: Checkpoint, serialized: dict[str, Serialized]
    ) -> Header:
        values = checkpoint["channel_values"]
        shared = self._unchanged(parent, checkpoint, serialized) if parent else set()
        header = {**header, "values": {}, "pages": {}}
        # The conversation goes first, so that other values can refer to its entries.
        conversations = [] if header["namespace"] else _conversations(checkpoint)
        for channel in dict.fromkeys([*conversations, *values]):
            if parent and channel in shared:
                place: Literal["values", "pages"] = "pages" if channel in parent["pages"] else "values"
                header[place][channel] = parent[place][channel]
                continue
            value = serialized.get(channel) or tagged.serialize(self._serde, values[channel])
            if channel in conversations and value.is_standard:
                before = parent["values"].get(channel) if parent else None
                encoded = self.log.encode_conversation(tagged.unpack(value.data), before)
            else:
                encoded = self.log.encode(channel, value, may_add=True)
            self._put_value(header, channel, encoded)
            if channel in header["pages"]:
                self._contents.add_digest(header["pages"][channel], value.digest())
        return header

    def _log_written_messages(self, parent: Header) -> None:
        """The messages of a `DeltaChannel` are in no checkpoint's list, only in the writes that led to it."""
        said = _written_messages([write["value"] for write in self.writes(parent) if write["channel"] == _MESSAGES])
        self.log.append(references.MAIN, [tagged.pack(self.log.decoder.to_value(part)) for part in said], may_drop=True)

    def _drop_copies(self, parent: Header, id: str) -> None:
        """A new message was first stored in the input or in a write. Let those refer to its entry."""
        key = parent["namespace"], parent["id"]
        ahead = self._pages_of_writes(parent["namespace"], id)  # they may overtake their checkpoint
        for name, page in {layout.checkpoint(*key): parent, **self._pages_of_writes(*key), **ahead}.items():
            if (shorter := layout.map_values(name, page, self.log.without_copies)) != page:
                self.store(name, shorter)

    def _unchanged(self, parent: Header, checkpoint: Checkpoint, serialized: dict[str, Serialized]) -> set[str]:
        """The channels whose values the parent has. One that is in its header costs as little to store again."""
        old, new = self.versions(parent), checkpoint["channel_versions"]
        return {
            channel
            for channel in filled(parent)
            if channel in new
            and old.get(channel) == new[channel]
            and (channel not in serialized or self._digest(parent, channel) == serialized[channel].digest())
        }

    def _digest(self, header: Header, channel: str) -> bytes | None:
        if (name := header["pages"].get(channel)) and name not in self._contents.digests:
            self._contents.add_digest(name, tagged.serialize(self._serde, self._value(header, channel)).digest())
        return self._contents.digests[name] if name else None

    def _put_value(self, header: Header, channel: str, encoded: Any) -> None:
        if (
            encoded is None
            or isinstance(encoded, int | float)
            or references.is_only_entries(encoded)
            or (channel.startswith(TRANSIENT) and len(tagged.pack(encoded)) <= _LONGEST_IN_HEADER)
        ):
            header["values"][channel] = encoded
            return
        name = layout.values(channel) + header["id"]
        while name in self.pages:  # the checkpoint is being replaced, and its children may share the old value
            name += "+"
        self.store(name, encoded)
        header["pages"][channel] = name

    def _stored_value(self, header: Header, channel: str) -> Any:
        if channel in header["values"]:
            return header["values"][channel]
        if (page := self.pages.read(name := header["pages"][channel])) is None:
            raise missing_page(self.session, name)
        return page.value

    def _value(self, header: Header, channel: str) -> Any:
        return self._decode(self._stored_value(header, channel))

    def _pending(self, write: Write) -> PendingWrite:
        return write["task"], write["channel"], self._decode(write["value"])

    def _decode(self, stored: Any) -> Any:
        return self.log.decoder.decode(self._serde, stored)


def _order(write: Write) -> Any:
    return writes_sort_key(write["path"], write["task"], write["index"])


def _conversations(checkpoint: Checkpoint) -> list[str]:
    """The list `messages`, or in a graph that has none, each list of messages, the longest first."""
    lists = {channel: value for channel, value in checkpoint["channel_values"].items() if type(value) is list}
    if _MESSAGES in checkpoint["channel_values"] or _MESSAGES in checkpoint["channel_versions"]:
        return [_MESSAGES] if _MESSAGES in lists else []
    found = [c for c, items in lists.items() if items and _is_message(items[0]) and not c.startswith(TRANSIENT)]
    return sorted(found, key=lambda channel: -len(lists[channel]))


def _is_message(value: Any) -> bool:
    if isinstance(value, ormsgpack.Ext):  # from an import, which builds no objects
        return b"langchain_core.messages" in tagged.pack(value)[:40]
    return isinstance(value, BaseMessage) or (isinstance(value, dict) and {"role", "content"} <= value.keys())


def _written_messages(stored: Any) -> list[Any]:
    """Those in the value of a write, which is a message or a list of them."""
    match stored:
        case {"content": _}:
            return [] if stored.get("type") == "remove" else [stored]
        case ["user" | "human" | "assistant" | "ai" | "system", _]:
            return [stored]
        case list():
            return [message for part in stored for message in _written_messages(part)]
    return []


def filled(header: Header) -> list[str]:
    """The channels that have a value."""
    return [*header["pages"], *header["values"]]
