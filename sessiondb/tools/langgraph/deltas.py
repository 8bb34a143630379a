"""The messages of a `DeltaChannel`, which no checkpoint lists: its last snapshot, and the writes since.

The graph's own reducer is not at hand, so they are joined as LangGraph's `add_messages` would.
"""

from collections.abc import Iterator
from typing import Any

from sessiondb.errors import InvalidInputError
from sessiondb.messages import shapes
from sessiondb.messages.parts import string
from sessiondb.messages.view import Record, Stored
from sessiondb.records import Entry
from sessiondb.tools.langgraph.layout import CHECKPOINTS, WRITES

_CHANNEL = "messages"


def replay(session: Stored) -> list[Record] | None:
    """None if the thread has no such channel, or its pages are not as a saver left them."""
    try:
        latest = next(session.pages.scan(CHECKPOINTS, reverse=True, limit=1), None)
        if latest is None or _CHANNEL not in latest.value["checkpoint"]["channel_versions"]:
            return None
        log = dict(enumerate(session.entries(), 1)) | {
            -at: entry for at, entry in enumerate(session.entries("state"), 1)
        }
        kept: dict[object, Record] = {}  # by the message's id, if it has one
        for value in reversed(list(_newest_first(session, latest.value))):
            if isinstance(value, dict) and value.get("type") == "__overwrite__":
                value, kept = value["value"], {}
            for entry, message in _records(value, log):
                fields = message if isinstance(message, dict) else {}
                if fields.get("type") != "remove":
                    kept[string(fields, "id") or object()] = entry, message
                elif fields["id"] == "__remove_all__":
                    kept.clear()
                else:
                    kept.pop(fields["id"], None)
        return list(kept.values())
    except (LookupError, TypeError, InvalidInputError):
        return None


def _newest_first(session: Stored, header: Any) -> Iterator[Any]:
    """The values that were written on the way to a checkpoint, and last the snapshot, if there is one."""
    seen = set()
    while _CHANNEL not in header["pages"] and _CHANNEL not in header["values"]:
        if not (id := header["parent"]) or id in seen or not (header := session.pages.get(CHECKPOINTS + id)):
            return
        seen.add(id)
        writes = [write for page in session.pages.scan(f"{WRITES}{id}/") for write in page.value]
        writes.sort(key=lambda write: (write["path"], write["task"], write["index"]), reverse=True)
        yield from (write["value"] for write in writes if write["channel"] == _CHANNEL)
    pages = header["pages"]
    snapshot = session.pages.get(pages[_CHANNEL]) if _CHANNEL in pages else header["values"][_CHANNEL]
    yield snapshot["$value"] if isinstance(snapshot, dict) else snapshot


def _records(value: Any, log: dict[int, Entry]) -> Iterator[Record]:
    """Of a message or a list of them, in which references stand for entries."""
    for part in value if isinstance(value, list) and not shapes.read(value) else [value]:
        match part:
            case {"$entries": list(ends)}:
                for first, last in zip(ends[::2], ends[1::2], strict=False):
                    step = 1 if first > 0 else -1
                    yield from ((log[at], log[at].data) for at in range(first, last + step, step))
            case {"$entry": at}:
                yield log[at], log[at].data
            case {"content": {"$entry": at}}:
                yield None, {**part, "content": log[at].data["content"]}
            case _ if part is not None:
                yield None, part
