"""The latest state of a LangGraph thread that keeps its messages in pages, read without LangGraph.

The layout is that of `integrations.langgraph.layout`, which cannot be imported without the extra.
"""

from typing import NamedTuple

from sessiondb import InvalidInputError, Session

PROTOCOL = 7101
_CHECKPOINTS = "checkpoint//"  # those of the graph itself, not of a subgraph
_CHANNELS = ("messages", "__root__")


class Thread(NamedTuple):
    """What the latest checkpoint holds."""

    messages: list[object]
    other_pages: list[str]  # the names of those with the rest of its state


def latest(session: Session) -> Thread | None:
    """None unless the session is such a thread, with a list of messages. It reads two pages."""
    if session.protocol != PROTOCOL:
        return None
    header = next(session.pages.scan(_CHECKPOINTS, reverse=True, limit=1), None)
    pages = header.value.get("pages") if header and isinstance(header.value, dict) else None
    if not isinstance(pages, dict):
        return None
    name = next((pages[channel] for channel in _CHANNELS if channel in pages), "")
    try:
        messages = session.pages.get(name)
    except InvalidInputError:  # there is no such channel, or what it names can be no page
        return None
    if not isinstance(messages, list):
        return None
    return Thread(messages, [other for other in pages.values() if isinstance(other, str) and other != name])
