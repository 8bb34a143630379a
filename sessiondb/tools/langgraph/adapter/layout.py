"""Where a thread keeps what, and what a policy may change there. A thread is the session of the same id, with:

    checkpoint/NAMESPACE/ID      a `Header`
    value/CHANNEL/ID             a channel's value, from the checkpoint that brought it until it changes
    writes/NAMESPACE/ID/TASK     a list with each `Write` that a task made after a checkpoint
    bytes/NAME                   long bytes
    the branches main and state  the items of lists, as `log` describes

This, with `tagged`, `references` and `versions`, is a permanent format. A change that an earlier release would
misread takes a new `PROTOCOL`.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

from sessiondb import RefusedError
from sessiondb.tools.langgraph.adapter import tagged
from sessiondb.tools.langgraph.layout import THREADS

PROTOCOLS, PROTOCOL = THREADS, THREADS[-1]  # those that are read, and the one that is written

CHECKPOINTS, VALUES, WRITES, BYTES = "checkpoint/", "value/", "writes/", "bytes/"
PAGES_OF_JSON = (CHECKPOINTS, VALUES, WRITES)

_LONGEST_PART = 300  # three fit in a page name


class Header(TypedDict):
    """A checkpoint without its larger values. Every `Any` is tagged JSON."""

    metadata: Any
    namespace: str
    id: str
    parent: str | None
    values: dict[str, Any]  # by channel, those that do not need a page
    pages: dict[str, str]  # by channel, the pages that hold the other values
    checkpoint: Any  # the rest of LangGraph's fields
    versions_as_given: NotRequired[bool]  # else they are as `versions` describes


class Write(TypedDict):
    """One write by a task to a channel."""

    channel: str
    value: Any
    task: str
    path: str
    index: int


def checkpoint(namespace: str, id: str = "") -> str:
    """The page's name, or its prefix with no id. The id is not escaped, so the latest checkpoint sorts last."""
    return f"{CHECKPOINTS}{_part(namespace)}/{id}"


def values(channel: str) -> str:
    return f"{VALUES}{_part(channel)}/"


def all_writes(namespace: str) -> str:
    return f"{WRITES}{_part(namespace)}/"


def writes(namespace: str, id: str, task: str = "") -> str:
    """The page's name, or its prefix with no task."""
    return f"{all_writes(namespace)}{_part(id)}/{_part(task)}"


def _part(text: str) -> str:
    """Escape slashes, and shorten long text: a namespace grows with each level of subgraphs."""
    part = text.replace("%", "%25").replace("/", "%2F")
    if len(encoded := part.encode(errors="surrogatepass")) > _LONGEST_PART:
        return f"{part[:50]}%%{hashlib.sha256(encoded).hexdigest()[:32]}"
    return part


def prefix_of(name: str) -> str:
    """The part of a page's name that ends with its namespace or channel."""
    return name[: name.index("/", name.index("/") + 1) + 1]


def map_values(name: str, page: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a page, with `change` applied to each channel's value in it."""
    if name.startswith(CHECKPOINTS):
        return {**page, "values": {channel: change(value) for channel, value in page["values"].items()}}
    if name.startswith(WRITES):
        return [{**write, "value": change(write["value"])} for write in page]
    return change(page)


def values_in(name: str, page: Any) -> list[Any]:
    """Each channel's value in a page."""
    found: list[Any] = []
    map_values(name, page, found.append)
    return found


def unfit(what: str) -> RefusedError:
    return RefusedError(
        f"the policy would withhold or alter a part of {what} that LangGraph needs to resume; nothing was written, "
        "so leave that text out, narrow the rule, or redact rather than withhold"
    )


def is_intact(name: str, given: Any, stored: Any) -> bool:
    """Whether a graph can still resume from a page as the policy stored it.

    Text may be redacted, and a list of messages or other records may lose some. Any other change would load wrongly
    or not at all: a missing field, half of a ("user", "text") pair, an id, a class name, bytes.
    """
    if stored == given:
        return True
    if name.startswith(CHECKPOINTS):
        return _header_intact(given, stored)
    if name.startswith(WRITES):
        return _writes_intact(given, stored)
    return is_value_intact(given, stored, may_drop=not is_positional(name.split("/")[1]))


def _header_intact(given: Any, stored: Any) -> bool:
    return (
        is_value_intact({**given, "values": None}, {**stored, "values": None}, may_drop=False)
        and "values" in stored
        and all(
            is_value_intact(value, stored["values"][channel], may_drop=not is_positional(channel))
            for channel, value in given["values"].items()
        )
        and all(stored[field] == given[field] for field in ("namespace", "id", "parent", "pages"))
        # Nothing depends on the time, which a rule for dates would match in every checkpoint.
        and {**stored["checkpoint"], "ts": None} == {**given["checkpoint"], "ts": None}
    )


def _writes_intact(given: list[Any], stored: list[Any]) -> bool:
    left = {write["index"]: write for write in stored}
    for write in given:
        may_drop, kept = not is_positional(write["channel"]), left.get(write["index"])
        if kept is None and may_drop:
            continue
        if kept is None or any(kept[field] != write[field] for field in ("channel", "task", "path", "index")):
            return False
        if not is_value_intact(write, kept, may_drop=may_drop):
            return False
    return True


def is_positional(channel: str) -> bool:
    """True of LangGraph's own channels: with one answer dropped, the next would go to the wrong interrupt."""
    return channel.startswith("__") and channel not in ("__start__", "__root__")


def is_value_intact(given: Any, stored: Any, *, may_drop: bool) -> bool:
    if type(stored) is not type(given):
        return False
    if isinstance(given, dict):
        return stored.keys() == given.keys() and all(
            stored[key] == item
            if isinstance(item, str) and tagged.is_fixed(key)
            else is_value_intact(item, stored[key], may_drop=may_drop)
            for key, item in given.items()
        )
    if isinstance(given, list):
        if len(stored) < len(given) and not (may_drop and all(isinstance(item, dict) for item in given)):
            return False
        rest = iter(given)  # the stored items must match given ones, in the same order
        return all(any(is_value_intact(item, kept, may_drop=may_drop) for item in rest) for kept in stored)
    return True
