"""Where a thread is stored. Thread and session have the same id, and the session has these pages:

    checkpoint/NAMESPACE/ID      a `Header`
    value/CHANNEL/ID             a channel's value, from the checkpoint that brought it until it changes
    writes/NAMESPACE/ID/TASK     a list with each `Write` that a task made after a checkpoint

This, with the tags in `tagged`, is a permanent format: a change to either takes a new `PROTOCOL`.
"""

import hashlib
from typing import Any, TypedDict

PROTOCOL = 7101  # not 1, which a program's own sessions in the same scope are likely to have

CHECKPOINTS, VALUES, WRITES = "checkpoint/", "value/", "writes/"

_LONGEST_PART = 300  # three fit in a page name


class Header(TypedDict):
    """A checkpoint, but for its larger values. Every `Any` is tagged JSON."""

    metadata: Any
    namespace: str
    id: str
    parent: str | None
    values: dict[str, Any]  # by channel, those that are shorter than the name of a page
    pages: dict[str, str]  # by channel, where the others are
    checkpoint: Any  # the rest of LangGraph's fields


class Write(TypedDict):
    channel: str
    value: Any
    task: str
    path: str
    index: int


def checkpoint(namespace: str, id: str = "") -> str:
    """The id is left as it is, so that the last name is that of the latest checkpoint. With none, the prefix."""
    return f"{CHECKPOINTS}{_part(namespace)}/{id}"


def values(channel: str) -> str:
    return f"{VALUES}{_part(channel)}/"


def writes(namespace: str, id: str, task: str = "") -> str:
    """With no task, the prefix."""
    return f"{WRITES}{_part(namespace)}/{_part(id)}/{_part(task)}"


def channel_of(value_page: str) -> str:
    return value_page.split("/")[1]


def _part(text: str) -> str:
    """Free of slashes, and bounded: a namespace grows with each level of subgraphs."""
    part = text.replace("%", "%25").replace("/", "%2F")
    if len(encoded := part.encode(errors="surrogatepass")) > _LONGEST_PART:
        return f"{part[:50]}%%{hashlib.sha256(encoded).hexdigest()[:32]}"
    return part
