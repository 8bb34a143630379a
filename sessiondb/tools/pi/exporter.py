"""Writes a session as a pi file of version 3 or 4."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

from sessiondb.core.labelling import ASIDE, DIRECTORY, TITLE, TOOL
from sessiondb.core.titles import as_title
from sessiondb.messages.view import EMPTY
from sessiondb.policy.mask import Mask
from sessiondb.records import Entry, Page
from sessiondb.rows.pages import STAMPS
from sessiondb.session import Session
from sessiondb.tools.pi import mapping, nodes, wire
from sessiondb.tools.pi.mapping import Origin
from sessiondb.tools.pi.nodes import Node
from sessiondb.tools.pi.wire import Losses, Record, usable_id
from sessiondb.transfer.exporting import Exporter
from sessiondb.transfer.importing.parsing import without

_V3_FIELDS = ("type", "version", "id", "timestamp", "cwd", "parentSession")
_V4_FIELDS = (
    "v", "kind", "id", "storageVersion", "createdAt", "cwd", "parentSessionId", "legacyParentSessionPath", "nextSeq",
)  # fmt: skip
_RECORDS_LEFT_OUT = {"usage": "usage records left out", "list": "list elements left out"}
_VALUE_FIELDS = ("kind", "op", "seq", "namespace", "key", "value")
_LANE = (mapping.LANE_CONFIG, mapping.LANE_STATE)
_IDLE_LANE: Record = {"currentOperationId": None, "lastOperationId": None, "inbox": []}


def export(
    records: Callable[[Session, Losses], Iterator[Record]], session: Session, file: BinaryIO, mask: Mask
) -> list[str]:
    losses = Losses()
    file.writelines(wire.encode(nodes.masked(record, mask)) for record in records(session, losses))
    return losses.lines()


def v3_records(session: Session, losses: Losses) -> Iterator[Record]:
    """The whole tree, ending on the line that pi resumes from."""
    yield _v3_header(session, losses)
    origin, last, name = Origin.of(session), None, None
    imported = origin.last_entry is not None and session.entry(origin.last_entry) is not None
    for entry in session.entries(None):
        as_it_came = imported and nodes.goes_back_as_it_came(entry)
        type, fields = (entry.kind, entry.data) if as_it_came else _v3_node(session, entry, losses)
        imported = imported and entry.id != origin.last_entry
        if nodes.imported_seq(entry, origin):
            fields = without(fields, "seq")
        envelope = {"type": type, "id": entry.id, "parentId": entry.parent, "timestamp": losses.iso(entry.created_at)}
        yield nodes.joined(envelope, fields, losses)
        last = entry.id
        if type == "session_info":
            name = fields.get("name")

    # Whatever is added hangs from the tip, as if pi had gone on from there.
    branch, leaf = _resumed_branch(session, losses)
    ids = (id for n in itertools.count(1) if session.entry(id := f"sessiondb-{n}") is None)

    def added(node: Node, parent: str | None) -> Record:
        time = wire.iso(session.updated_at)
        return {"type": node.type, "id": next(ids), "parentId": parent, "timestamp": time, **node.fields}

    for page in _pages(session):
        for node in _page_as_nodes(session, page, branch, losses):
            yield (record := added(node, leaf))
            leaf = last = record["id"]
            if node.type == "session_info":
                name = node.fields["name"]
    if title := _title_to_write(session, name, losses):
        yield (record := added(Node("session_info", {"name": title}), leaf))
        leaf = last = record["id"]
    if last != leaf:
        losses.note("an entry is added to mark the tip, as version 3 resumes from its last line")
        yield added(Node("custom", {"customType": "sessiondb.tip"}), leaf)


def _v3_node(session: Session, entry: Entry, losses: Losses) -> Node:
    type, fields = nodes.as_node(entry, losses)
    if type == "compaction" and "firstKeptEntryId" not in fields and isinstance(fields.get("retainedTail"), list):
        fields = fields | {"firstKeptEntryId": nodes.first_kept_id(session, entry, losses)}
    if type == "branch_summary" and fields.get("fromId", "") is None:
        fields = fields | {"fromId": "root"}
    return Node(type, fields)


def _resumed_branch(session: Session, losses: Losses) -> tuple[str, str | None]:
    tips = session.branches()
    resumed = "main" if "main" in tips else min(tips, default="main")
    for branch in tips:
        if branch != "main":
            losses.count("names of branches other than 'main' left out, though their entries stay")
    return resumed, tips.get(resumed)


def _page_as_nodes(session: Session, page: Page, branch: str, losses: Losses) -> Iterator[Node]:
    """Version 3 has entries for the name, labels and the model, and no place for any other page."""
    (namespace, key), value = mapping.address(page.name) or ("", ""), page.value
    if mapping.is_record(page):
        if value["kind"] != "value":
            losses.count(_RECORDS_LEFT_OUT.get(value["kind"], "records of unknown kinds left out"))
        elif without(value, *_VALUE_FIELDS):
            losses.count("values whose unknown fields are left out")
    elif page.name == mapping.NAME and isinstance(value, str):
        yield Node("session_info", {"name": value})
    elif namespace == mapping.LABEL and isinstance(value, str) and usable_id(key) and session.entry(key):
        yield Node("label", {"targetId": key, "label": value})
    elif (namespace, key) == (mapping.LANE_CONFIG, branch) and isinstance(value, dict):
        yield from _settings(value, losses)
    else:
        losses.count("pages left out")


def _settings(config: Record, losses: Losses) -> Iterator[Node]:
    rest = dict(config)
    match config.get("model"):
        case {"provider": str(provider), "modelId": str(model)}:
            yield Node("model_change", {"provider": provider, "modelId": model})
            del rest["model"]
    if isinstance(config.get("thinkingLevel"), str):
        yield Node("thinking_level_change", {"thinkingLevel": rest.pop("thinkingLevel")})
    if any(rest.values()):
        losses.note("settings other than the model and the thinking level are left out")


def v4_records(session: Session, losses: Losses) -> Iterator[Record]:
    """The live state, a write a line. What was imported keeps its seq, and the rest follows it."""
    yield _v4_header(session, losses)
    origin, last = Origin.of(session), 0
    branches = session.branches()
    for write in _with_title(_Writes(session, origin, losses).all(), session, losses):
        if write["kind"] == "value" and write["namespace"] in _LANE and write["key"] not in branches:
            losses.count("settings of branches that are gone left out, as pi fails on them")
            continue
        last = write["seq"] = max(write["seq"] or origin.next_seq, last + 1)
        yield write


def _with_title(writes: Iterator[Record], session: Session, losses: Losses) -> Iterator[Record]:
    name = None
    for write in writes:
        yield write
        if write["kind"] == "value" and (write["namespace"], write["key"]) == (mapping.NAME, ""):
            name = write.get("value")
    if title := _title_to_write(session, name, losses):
        yield _set(mapping.NAME, "", title)


class _Writes:
    """A session as the writes of a journal. A write's `seq` is None unless it was imported."""

    def __init__(self, session: Session, origin: Origin, losses: Losses) -> None:
        self._session, self._origin, self._losses = session, origin, losses
        self._unwritten_tips = session.branches()
        self._written_pages: set[str] = set()
        self._usage_ids: set[str] = set()  # of the imported records

    def all(self) -> Iterator[Record]:
        yield from heapq.merge(self._entries(), self._imported(), key=lambda write: write["seq"] or math.inf)
        for branch, tip in self._unwritten_tips.items():
            yield _set(mapping.TIP, branch, tip)
        yield from self._lane()
        yield from self._other_pages()

    def _entries(self) -> Iterator[Record]:
        latest = 0
        for entry in self._session.entries(None):
            seq = nodes.imported_seq(entry, self._origin)
            if seq:
                entry = entry._replace(data=without(entry.data, "seq"))
            if seq and seq > latest:  # else it is a copy of an imported entry's data, appended since
                latest, as_it_came = seq, nodes.goes_back_as_it_came(entry)
                node = Node(entry.kind, entry.data) if as_it_came else nodes.as_node(entry, self._losses)
                yield self._entry(entry, seq, node)
                continue
            node = nodes.as_node(entry, self._losses)
            yield self._entry(entry, None, self._converted(entry, node))
            yield from self._implied(entry, node)

    def _entry(self, entry: Entry, seq: int | None, node: Node) -> Record:
        time = self._losses.millis(entry.created_at)
        envelope = {"kind": "entry", "id": entry.id, "parentId": entry.parent, "type": node.type}
        return nodes.joined(envelope | {"seq": seq, "timestamp": time}, node.fields, self._losses)

    def _converted(self, entry: Entry, node: Node) -> Node:
        """Version 4 has four types, and pi fails on a path that has any other."""
        type, fields = node
        match type:
            case "message" | "custom":
                return node
            case "custom_message":
                unknown = without(fields, "customType", "content", "display", "details")
                return Node("message", unknown | {"message": nodes.shown_message(entry)})
            case "branch_summary":
                source = fields.get("fromId")
                return Node(type, {"fromHook": False, **fields, "fromId": None if source == "root" else source})
            case "compaction":
                if not isinstance(fields.get("retainedTail"), list):
                    fields = fields | {"retainedTail": nodes.retained_tail(self._session, entry)}
                if fields.get("systemMessage"):
                    self._losses.count("compactions whose systemMessage no model sees any more")
                return Node(type, {"fromHook": False, **fields})
            case "context_edit":
                self._losses.count("context edits that no longer apply, written as custom entries")
            case _:
                self._losses.count("entries of types that version 4 lacks, written as custom entries")
        return nodes.wrapped(type, fields)

    def _implied(self, entry: Entry, node: Node) -> Iterator[Record]:
        """What version 3 reads from an entry, and version 4 from a record of its own."""
        type, fields = node
        if type == "session_info":
            yield _set_or_clear(mapping.NAME, "", fields.get("name"))
        elif type == "label":
            yield _set_or_clear(mapping.LABEL, fields["targetId"], fields.get("label"))
        elif type in ("message", "compaction", "branch_summary", "usage"):
            usage, id = (fields["message"] if type == "message" else fields).get("usage"), f"{entry.id}:usage"
            if nodes.is_usage(usage) and not self._is_entry(id) and id not in self._usage_ids:
                yield {"kind": "usage", "id": id, "usage": usage, "entryId": entry.id, "adjustment": False, "seq": None}

    def _imported(self) -> Iterator[Record]:
        for page in self._session.pages.scan(mapping.RECORDS):
            if not mapping.is_record(page):
                continue
            record = page.value
            if record["kind"] == "value":
                yield from self._current(record)
            elif record["kind"] == "usage" and self._is_entry(record.get("id")):
                self._losses.count("usage records left out, as an entry has taken their id")
            elif record["kind"] == "usage" and record["id"] in self._usage_ids:
                self._losses.count("usage records left out, as an earlier one has their id")
            else:
                if record["kind"] == "usage":
                    self._usage_ids.add(record["id"])
                yield record

    def _current(self, record: Record) -> Iterator[Record]:
        """An imported value as it is now. A tip that has moved is left for later, to follow its entry."""
        namespace, key = record["namespace"], record["key"]
        if namespace == mapping.TIP:
            if key in self._unwritten_tips and self._unwritten_tips[key] == record.get("value"):
                del self._unwritten_tips[key]
                yield record
        elif (page := self._session.pages.read(mapping.value_name(namespace, key))) and not isinstance(
            page.value, bytes
        ):
            self._written_pages.add(page.name)
            yield record | {"value": page.value}

    def _lane(self) -> Iterator[Record]:
        """The model and the thinking level that version 3 would resume `main` with."""
        if f"{mapping.LANE_CONFIG}/main" in self._session.pages:
            return
        model, level = self._latest("model_change"), self._latest("thinking_level_change")
        if model and level:
            config = {
                "model": {"provider": model["provider"], "modelId": model["modelId"]},
                "thinkingLevel": level["thinkingLevel"],
                "activeToolNames": [],
            }
            yield _set(mapping.LANE_CONFIG, "main", config)
            yield _set(mapping.LANE_STATE, "main", _IDLE_LANE)

    def _latest(self, kind: str) -> Record | None:
        found = (nodes.as_node(entry, Losses()) for entry in self._session.entries(kind=kind, last=1))
        return next((node.fields for node in found if node.type == kind), None)

    def _other_pages(self) -> Iterator[Record]:
        for page in _pages(self._session):
            if page.name in self._written_pages or mapping.is_record(page):
                continue
            if isinstance(page.value, bytes):
                self._losses.count("pages of bytes left out")
            elif address := mapping.address(page.name):
                yield _set(*address, page.value)
            else:
                self._losses.count("pages moved to the namespace 'sessiondb.page', as their names are no address in pi")
                yield _set("sessiondb.page", page.name, page.value)

    def _is_entry(self, id: object) -> bool:
        usable = usable_id(id)
        return usable is not None and self._session.entry(usable) is not None


def _set(namespace: str, key: str, value: Any) -> Record:
    return {"kind": "value", "op": "set", "seq": None, "namespace": namespace, "key": key, "value": value}


def _set_or_clear(namespace: str, key: str, text: str | None) -> Record:
    write = _set(namespace, key, text)
    return write if text else without(write, "value") | {"op": "delete"}


def _title_to_write(session: Session, name: object, losses: Losses) -> str | None:
    """The title, if it is to replace `name`, which the file has so far."""
    title = session.labels.get(TITLE)
    if not title or title in (name, as_title(name)):
        return None
    if _was_named_here(session):
        losses.note("the title is left out, as the session has been given a pi name of its own")
        return None
    return title


def _was_named_here(session: Session) -> bool:
    """Whether pi's own page or entry for a name was written other than by an import, whose title is then stale."""
    if (page := session.pages.read(mapping.NAME)) and page.revision > 1:
        return True
    origin = Origin.of(session)
    after = origin.last_entry if origin.last_entry and session.entry(origin.last_entry) else None
    since = session.entries(None, kind="session_info", after=after)
    return any(not nodes.imported_seq(entry, origin) for entry in since)


def _v3_header(session: Session, losses: Losses) -> Record:
    origin = _inherited(session, losses)
    header = {
        "type": "session",
        "version": 3,
        "id": session.id,
        "timestamp": losses.iso(session.created_at),
        "cwd": session.scope,
    }
    if origin.parent_path is not None:
        header["parentSession"] = origin.parent_path
    elif session.parent is not None:
        losses.note("the parent's id is left out, as version 3 names a parent by its file")
    return header | _unknown_fields(origin, _V3_FIELDS, losses)


def _v4_header(session: Session, losses: Losses) -> Record:
    origin = _inherited(session, losses)
    header = {
        "v": 4,
        "kind": "header",
        "id": session.id,
        "storageVersion": 1,
        "createdAt": losses.millis(session.created_at),
        "cwd": session.scope,
    }
    optional = {
        "parentSessionId": session.parent,
        "legacyParentSessionPath": origin.parent_path,
        "nextSeq": (wire.integer(origin.header.get("nextSeq")) or None) if origin.is_v4 else None,
    }
    header |= {name: value for name, value in optional.items() if value is not None}
    return header | _unknown_fields(origin, _V4_FIELDS, losses)


def _inherited(session: Session, losses: Losses) -> Origin:
    """What the new header takes from the imported one. Notes what of the session no header has room for."""
    origin = Origin.of(session)
    if without(session.data, "pi") if origin.header else session.data:
        losses.note("the session's data is left out")
    if session.owner is not None:
        losses.note("the session's owner is left out")
    if session.protocol:
        losses.note("the session's protocol is left out")
    derived = {(TITLE, session.labels.get(TITLE)), (TOOL, "pi"), (DIRECTORY, session.scope), (ASIDE, EMPTY)}
    for _ in session.labels.items() - derived:
        losses.count("the session's labels other than its title left out")
    if origin.parent == session.parent:
        return origin
    # A fork has a copy of the original's data, where the path names its grandparent.
    return origin._replace(header=without(origin.header, "parentSession", "legacyParentSessionPath"))


def _unknown_fields(origin: Origin, reserved: tuple[str, ...], losses: Losses) -> Record:
    unknown = without(origin.header, *(_V4_FIELDS if origin.is_v4 else _V3_FIELDS))
    for name in reserved:
        if name in unknown:
            losses.note(f"the header's field {name!r} is left out, as this version has its own use for the name")
    return without(unknown, *reserved)


def _pages(session: Session) -> Iterator[Page]:
    return (page for page in session.pages.scan() if page.name != STAMPS)


EXPORTERS = {"pi": Exporter(partial(export, v3_records)), "pi-v4": Exporter(partial(export, v4_records))}
