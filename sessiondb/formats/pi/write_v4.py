"""Writes version 4: the live state, a write a line. What was imported keeps its seq, and the rest follows it."""

import heapq
import math
from collections.abc import Iterator
from typing import Any

from sessiondb.formats.fields import without
from sessiondb.formats.pi import compaction, headers, nodes, pages
from sessiondb.formats.pi.headers import Origin, usable_id
from sessiondb.formats.pi.losses import Losses
from sessiondb.formats.pi.nodes import Node
from sessiondb.formats.pi.wire import Record
from sessiondb.records import Entry
from sessiondb.session import Session

_LANE = (pages.LANE_CONFIG, pages.LANE_STATE)
_IDLE_LANE: Record = {"currentOperationId": None, "lastOperationId": None, "inbox": []}


def records(session: Session, losses: Losses) -> Iterator[Record]:
    yield headers.for_v4(session, losses)
    origin, last = Origin.of(session), 0
    branches = session.branches()
    for write in _Writes(session, origin, losses).all():
        if write["kind"] == "value" and write["namespace"] in _LANE and write["key"] not in branches:
            losses.count("settings of branches that are gone left out, as pi fails on them")
            continue
        last = write["seq"] = max(write["seq"] or origin.next_seq, last + 1)
        yield write


class _Writes:
    """A write's `seq` is None unless it was imported."""

    def __init__(self, session: Session, origin: Origin, losses: Losses) -> None:
        self._session, self._origin, self._losses = session, origin, losses
        self._unwritten_tips = session.branches()
        self._written_pages: set[str] = set()
        self._usage_ids: set[str] = set()  # of the imported records

    def all(self) -> Iterator[Record]:
        yield from heapq.merge(self._entries(), self._imported(), key=lambda write: write["seq"] or math.inf)
        for branch, tip in self._unwritten_tips.items():
            yield _set(pages.TIP, branch, tip)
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
                    fields = fields | {"retainedTail": compaction.retained_tail(self._session, entry)}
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
            yield _set_or_clear(pages.NAME, "", fields.get("name"))
        elif type == "label":
            yield _set_or_clear(pages.LABEL, fields["targetId"], fields.get("label"))
        elif type in ("message", "compaction", "branch_summary", "usage"):
            usage, id = (fields["message"] if type == "message" else fields).get("usage"), f"{entry.id}:usage"
            if nodes.is_usage(usage) and not self._is_entry(id) and id not in self._usage_ids:
                yield {"kind": "usage", "id": id, "usage": usage, "entryId": entry.id, "adjustment": False, "seq": None}

    def _imported(self) -> Iterator[Record]:
        for page in self._session.pages.scan(pages.RECORDS):
            if not pages.is_record(page):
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
        if namespace == pages.TIP:
            if key in self._unwritten_tips and self._unwritten_tips[key] == record.get("value"):
                del self._unwritten_tips[key]
                yield record
        elif (page := self._session.pages.read(pages.value_name(namespace, key))) and not isinstance(page.value, bytes):
            self._written_pages.add(page.name)
            yield record | {"value": page.value}

    def _lane(self) -> Iterator[Record]:
        """The model and the thinking level that version 3 would resume `main` with."""
        if f"{pages.LANE_CONFIG}/main" in self._session.pages:
            return
        model, level = self._latest("model_change"), self._latest("thinking_level_change")
        if model and level:
            config = {
                "model": {"provider": model["provider"], "modelId": model["modelId"]},
                "thinkingLevel": level["thinkingLevel"],
                "activeToolNames": [],
            }
            yield _set(pages.LANE_CONFIG, "main", config)
            yield _set(pages.LANE_STATE, "main", _IDLE_LANE)

    def _latest(self, kind: str) -> Record | None:
        found = (nodes.as_node(entry, Losses()) for entry in self._session.entries(kind=kind, last=1))
        return next((node.fields for node in found if node.type == kind), None)

    def _other_pages(self) -> Iterator[Record]:
        for page in self._session.pages.scan():
            if page.name in self._written_pages or pages.is_record(page):
                continue
            if isinstance(page.value, bytes):
                self._losses.count("pages of bytes left out")
            elif address := pages.address(page.name):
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
