"""Writes version 3: the whole tree, ending on the line that pi resumes from."""

import itertools
from collections.abc import Iterator

from sessiondb.formats.fields import without
from sessiondb.formats.pi import compaction, headers, nodes, pages, wire
from sessiondb.formats.pi.headers import Origin, usable_id
from sessiondb.formats.pi.losses import Losses
from sessiondb.formats.pi.nodes import Node
from sessiondb.formats.pi.wire import Record
from sessiondb.records import Entry, Page
from sessiondb.session import Session

_RECORDS_LEFT_OUT = {"usage": "usage records left out", "list": "list elements left out"}
_VALUE_FIELDS = ("kind", "op", "seq", "namespace", "key", "value")


def records(session: Session, losses: Losses) -> Iterator[Record]:
    yield headers.for_v3(session, losses)
    origin, last = Origin.of(session), None
    imported = origin.last_entry is not None and session.entry(origin.last_entry) is not None
    for entry in session.entries(None):
        as_it_came = imported and nodes.goes_back_as_it_came(entry)
        type, fields = (entry.kind, entry.data) if as_it_came else _node(session, entry, losses)
        imported = imported and entry.id != origin.last_entry
        if nodes.imported_seq(entry, origin):
            fields = without(fields, "seq")
        envelope = {"type": type, "id": entry.id, "parentId": entry.parent, "timestamp": losses.iso(entry.created_at)}
        yield nodes.joined(envelope, fields, losses)
        last = entry.id

    # Whatever is added hangs from the tip, as if pi had gone on from there.
    branch, leaf = _resumed_branch(session, losses)
    ids = (id for n in itertools.count(1) if session.entry(id := f"sessiondb-{n}") is None)

    def added(node: Node, parent: str | None) -> Record:
        time = wire.iso(session.updated_at)
        return {"type": node.type, "id": next(ids), "parentId": parent, "timestamp": time, **node.fields}

    for page in session.pages.scan():
        for node in _page_as_nodes(session, page, branch, losses):
            yield (record := added(node, leaf))
            leaf = last = record["id"]
    if last != leaf:
        losses.note("an entry is added to mark the tip, as version 3 resumes from its last line")
        yield added(Node("custom", {"customType": "sessiondb.tip"}), leaf)


def _node(session: Session, entry: Entry, losses: Losses) -> Node:
    type, fields = nodes.as_node(entry, losses)
    if type == "compaction" and "firstKeptEntryId" not in fields and isinstance(fields.get("retainedTail"), list):
        fields = fields | {"firstKeptEntryId": compaction.first_kept_id(session, entry, losses)}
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
    (namespace, key), value = pages.address(page.name) or ("", ""), page.value
    if pages.is_record(page):
        if value["kind"] != "value":
            losses.count(_RECORDS_LEFT_OUT.get(value["kind"], "records of unknown kinds left out"))
        elif without(value, *_VALUE_FIELDS):
            losses.count("values whose unknown fields are left out")
    elif page.name == pages.NAME and isinstance(value, str):
        yield Node("session_info", {"name": value})
    elif namespace == pages.LABEL and isinstance(value, str) and usable_id(key) and session.entry(key):
        yield Node("label", {"targetId": key, "label": value})
    elif (namespace, key) == (pages.LANE_CONFIG, branch) and isinstance(value, dict):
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
