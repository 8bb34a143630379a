"""Gives any entry a type and fields that pi can read. What each version needs beyond that is in its writer."""

import base64
from typing import Any, NamedTuple

from sessiondb.formats.fields import without
from sessiondb.formats.pi import wire
from sessiondb.formats.pi.headers import Origin
from sessiondb.formats.pi.losses import Losses
from sessiondb.formats.pi.wire import Record
from sessiondb.records import Entry

_TOKENS = ("input", "output", "cacheRead", "cacheWrite")
_NO_USAGE = {**dict.fromkeys((*_TOKENS, "totalTokens"), 0), "cost": dict.fromkeys((*_TOKENS, "total"), 0)}
# pi reads these of every assistant message.
_UNKNOWN_MODEL = {"api": "unknown", "provider": "unknown", "model": "unknown", "usage": _NO_USAGE, "stopReason": "stop"}


class Node(NamedTuple):
    type: str
    fields: Record


def imported_seq(entry: Entry, origin: Origin) -> int | None:
    """The entry's seq, if it came from a version 4 file."""
    seq = wire.integer(entry.data.get("seq")) if isinstance(entry.data, dict) else None
    return seq if seq and seq < origin.next_seq else None


def goes_back_as_it_came(entry: Entry) -> bool:
    """Of an imported entry, however odd: unless it lacks the text that pi counts on, which a policy may withhold."""
    if not isinstance(entry.data, dict):
        return False
    if entry.kind == "message":
        return isinstance(entry.data.get("message"), dict)
    return entry.kind not in ("compaction", "branch_summary") or "summary" in entry.data


def as_node(entry: Entry, losses: Losses) -> Node:
    if isinstance(entry.data, dict) and _is_readable(entry.kind, entry.data):
        return Node(entry.kind, entry.data)
    if entry.kind == "message" and (message := _plain_message(entry)):
        losses.count("plain messages given the fields that pi expects")
        return Node("message", {"message": message})
    losses.count("entries that pi cannot read, written as custom entries that no model sees")
    return wrapped(entry.kind, entry.data)


def wrapped(kind: str, data: Any) -> Node:
    content = {"base64": base64.b64encode(data).decode()} if isinstance(data, bytes) else {"data": data}
    return Node("custom", {"customType": "sessiondb.entry", "data": {"kind": kind, **content}})


def joined(envelope: Record, fields: Record, losses: Losses) -> Record:
    """A line. Fields whose names the envelope has taken move aside."""
    if envelope.keys().isdisjoint(fields):
        return envelope | fields
    losses.count("entries with fields moved under 'sessiondb', as pi has its own use for their names")
    moved = {name: value for name, value in fields.items() if name in envelope or name == "sessiondb"}
    return envelope | without(fields, *moved) | {"sessiondb": moved}


def shown_message(entry: Entry) -> Record | None:
    """What a model sees of an entry that is no compaction."""
    type, fields = as_node(entry, Losses())
    time = {"timestamp": wire.millis(entry.created_at)}
    if type == "message":
        return dict(fields["message"])
    if type == "custom_message":
        return {"role": "custom", "content": [], **_only(fields, "customType", "content", "display", "details"), **time}
    if type == "branch_summary" and fields["summary"]:
        source = fields.get("fromId")
        return {
            "role": "branchSummary",
            "summary": fields["summary"],
            "fromId": None if source == "root" else source,
        } | time
    return None


def is_usage(usage: object) -> bool:
    """Whether pi can add it to its totals."""
    if not isinstance(usage, dict) or not isinstance(cost := usage.get("cost"), dict):
        return False
    figures = [*map(usage.get, (*_TOKENS, "totalTokens")), *map(cost.get, (*_TOKENS, "total"))]
    return all(isinstance(figure, int | float) for figure in figures)


def _is_readable(kind: str, data: Record) -> bool:
    """pi passes over types that it does not know, but trusts the fields of those that it does."""
    match kind:
        case "session":  # it would be taken for a header
            return False
        case "message":
            return isinstance(data.get("message"), dict) and isinstance(data["message"].get("role"), str)
        case "compaction" | "branch_summary":
            return isinstance(data.get("summary"), str)
        case "custom" | "custom_message":
            return isinstance(data.get("customType"), str)
        case "model_change":
            return isinstance(data.get("provider"), str) and isinstance(data.get("modelId"), str)
        case "thinking_level_change":
            return isinstance(data.get("thinkingLevel"), str)
        case "label":
            return isinstance(data.get("targetId"), str) and isinstance(data.get("label"), str | None)
        case "session_info":
            return isinstance(data.get("name"), str | None)
        case "usage":
            return is_usage(data.get("usage"))
    return True


def _plain_message(entry: Entry) -> Record | None:
    """From `{"role": ..., "content": ...}`, as most chat programs keep their messages."""
    if not isinstance(entry.data, dict) or (role := entry.data.get("role")) not in ("user", "assistant"):
        return None
    content = entry.data.get("content")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not isinstance(blocks, list) or not all(isinstance(block, dict) and "type" in block for block in blocks):
        return None
    message = {"timestamp": wire.millis(entry.created_at), **entry.data}
    if role == "user":
        return message
    message = _UNKNOWN_MODEL | message | {"content": blocks}
    return (
        message if is_usage(message["usage"]) else message | {"usage": _NO_USAGE, "sessiondb": _only(message, "usage")}
    )


def _only(fields: Record, *names: str) -> Record:
    return {name: fields[name] for name in names if name in fields}
