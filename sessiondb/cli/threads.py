"""The latest state of a LangGraph thread, read without LangGraph.

The layout is that of `integrations.langgraph.layout`, which cannot be imported without the extra.
"""

from typing import NamedTuple

from sessiondb import CorruptError, InvalidInputError, Session, arguments, values
from sessiondb.core.layouts import LANGGRAPH_PROTOCOLS
from sessiondb.rows import pages as page_rows

_CHECKPOINTS = "checkpoint//"  # those of the graph itself, not of a subgraph
_CHANNELS = ("messages", "__root__")


class Thread(NamedTuple):
    """What the latest checkpoint holds."""

    messages: list[object]  # none if they are in the log, as they are unless an earlier release wrote last
    other_pages: list[str]  # the names of those with the rest of its state


def is_thread(session: Session) -> bool:
    return session.protocol in LANGGRAPH_PROTOCOLS


def latest(session: Session) -> Thread | None:
    """None unless the session is a thread with a conversation. It reads two pages."""
    if (pages := _latest_pages(session)) is None:
        return None
    if session.count():
        return Thread([], list(pages.values()))
    name = _page_of_messages(pages)
    messages = session.pages.get(name) if name else None
    return (
        Thread(messages, [other for other in pages.values() if other != name]) if isinstance(messages, list) else None
    )


def count(session: Session, most_bytes: int) -> int | None:
    """How many messages `latest` would give. None too if they take more than `most_bytes`."""
    if not (name := _page_of_messages(_latest_pages(session) or {})):
        return None
    stored = session._core.read(lambda tx: page_rows.text_if_small(tx, session._row.key, name, most_bytes))
    try:
        messages = stored and values.decode(stored)
    except ValueError as error:
        raise CorruptError("the page of messages is damaged") from error
    return len(messages) if isinstance(messages, list) else None


def _latest_pages(session: Session) -> dict[str, str] | None:
    """By channel, the names of the pages with its values."""
    if not is_thread(session):
        return None
    header = next(session.pages.scan(_CHECKPOINTS, reverse=True, limit=1), None)
    pages = header.value.get("pages") if header and isinstance(header.value, dict) else None
    if not isinstance(pages, dict):
        return None
    try:
        return {channel: arguments.page_name(name) for channel, name in pages.items()}
    except InvalidInputError:
        return None


def _page_of_messages(pages: dict[str, str]) -> str | None:
    return next((pages[channel] for channel in _CHANNELS if channel in pages), None)
