"""Gives any entry a type and fields that pi can read. writing.py adds what each version needs beyond that."""

import base64
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from sessiondb.policy.mask import Mask
from sessiondb.records import Entry
from sessiondb.session import Session
from sessiondb.tools.pi import wire
from sessiondb.tools.pi.mapping import Origin
from sessiondb.tools.pi.wire import Losses, Record
from sessiondb.transfer.importing.parsing import without

_TOKENS = ("input", "output", "cacheRead", "cacheWrite")
_NO_USAGE = {**dict.fromkeys((*_TOKENS, "totalTokens"), 0), "cost": dict.fromkeys((*_TOKENS, "total"), 0)}
# pi reads these of every assistant message.
_UNKNOWN_MODEL = {"api": "unknown", "provider": "unknown", "model": "unknown", "usage": _NO_USAGE, "stopReason": "stop"}
# pi passes over types that it does not know, but trusts the fields of those that it does.
_TRUSTED_FIELDS: dict[str, dict[str, Any]] = {
    "compaction": {"summary": str},
    "branch_summary": {"summary": str},
    "custom": {"customType": str},
    "custom_message": {"customType": str},
    "model_change": {"provider": str, "modelId": str},
    "thinking_level_change": {"thinkingLevel": str},
    "label": {"targetId": str, "label": str | None},
    "session_info": {"name": str | None},
}


class Node(NamedTuple):
    """An entry as pi has it, less its id, parent and time."""

    type: str
    fields: Record


def imported_seq(entry: Entry, origin: Origin) -> int | None:
    """The entry's seq, if it came from a version 4 file."""
    seq = wire.integer(entry.data.get("seq")) if isinstance(entry.data, dict) else None
    return seq if seq and seq < origin.next_seq else None


def goes_back_as_it_came(entry: Entry) -> bool:
    """An imported entry is exported unchanged, unless it lacks text that pi needs, which a policy may withhold."""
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


def masked(record: Record, mask: Mask) -> Any:
    """With the bytes that `wrapped` has encoded, where no rule could see them."""
    match record:
        case {"customType": "sessiondb.entry", "data": {"base64": str(encoded)} as data} if mask:
            with contextlib.suppress(ValueError):  # then someone else wrote it, and it is text
                if (shown := mask.value(raw := base64.b64decode(encoded))) != raw:
                    record = record | {"data": data | {"base64": base64.b64encode(shown).decode()}}
    return mask.value(record)


def joined(envelope: Record, fields: Record, losses: Losses) -> Record:
    """One record of both. A field whose name the envelope also uses moves under "sessiondb"."""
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


def retained_tail(session: Session, compaction: Entry) -> list[Record]:
    """What a compaction keeps, as version 4 has it: copies of the messages."""
    first_kept = compaction.data.get("firstKeptEntryId")
    if first_kept in (None, compaction.id):
        return []
    tail = []
    for entry in _ancestors(session, compaction):
        if (message := shown_message(entry)) and message["role"] != "system":
            tail.append(message)
        if entry.id == first_kept:
            return tail[::-1]
    return []  # as in pi, an entry that is not on the path keeps nothing


def first_kept_id(session: Session, compaction: Entry, losses: Losses) -> str:
    """What a compaction keeps, as version 3 has it: the id of the first entry kept, or its own to keep nothing."""
    tail = compaction.data["retainedTail"]
    if not tail:
        return compaction.id
    first_kept, kept, exact = compaction.id, 0, True
    for entry in _ancestors(session, compaction):
        if message := shown_message(entry):
            kept += 1
            exact = exact and kept <= len(tail) and message == tail[-kept]
            if message == tail[0]:
                first_kept = entry.id
                if kept >= len(tail):
                    break
    if not exact or kept != len(tail):
        losses.count("compactions that keep other messages than before, as their retainedTail is not the path's end")
    return first_kept


def _ancestors(session: Session, entry: Entry) -> Iterator[Entry]:
    met = {entry.id}  # an id that damage has put twice on one path would lead round for ever
    while entry.parent is not None and entry.parent not in met and (parent := session.entry(entry.parent)):
        met.add(parent.id)
        yield (entry := parent)


def is_usage(usage: object) -> bool:
    """Whether pi can add it to its totals."""
    if not isinstance(usage, dict) or not isinstance(cost := usage.get("cost"), dict):
        return False
    figures = [*map(usage.get, (*_TOKENS, "totalTokens")), *map(cost.get, (*_TOKENS, "total"))]
    return all(isinstance(figure, int | float) for figure in figures)


def _is_readable(kind: str, data: Record) -> bool:
    match kind:
        case "session":  # it would be taken for a header
            return False
        case "message":
            return isinstance(data.get("message"), dict) and isinstance(data["message"].get("role"), str)
        case "usage":
            return is_usage(data.get("usage"))
    return all(isinstance(data.get(name), type) for name, type in _TRUSTED_FIELDS.get(kind, {}).items())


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
