"""The latest state of a LangGraph thread that keeps its messages in pages, read without LangGraph.

The layout is that of `integrations.langgraph.layout`, which cannot be imported without the extra.
"""

from typing import NamedTuple

from sessiondb import CorruptError, InvalidInputError, Session, arguments, values
from sessiondb.rows import previews

PROTOCOL = 7101
_CHECKPOINTS = "checkpoint//"  # those of the graph itself, not of a subgraph
_CHANNELS = ("messages", "__root__")


class Thread(NamedTuple):
    """What the latest checkpoint holds."""

    messages: list[object]
    other_pages: list[str]  # the names of those with the rest of its state


def latest(session: Session) -> Thread | None:
    """None unless the session is such a thread, with a list of messages. It reads two pages."""
    if not (name_and_others := _latest_pages(session)):
        return None
    messages = session.pages.get(name_and_others[0])
    return Thread(messages, name_and_others[1]) if isinstance(messages, list) else None


def count(session: Session, most_bytes: int) -> int | None:
    """How many messages `latest` would give. None too if they take more than `most_bytes`."""
    if not (name_and_others := _latest_pages(session)):
        return None
    stored = session._core.read(lambda tx: previews.page_text(tx, session._row.key, name_and_others[0], most_bytes))
    try:
        messages = stored and values.decode(stored)
    except ValueError as error:
        raise CorruptError("the page of messages is damaged") from error
    return len(messages) if isinstance(messages, list) else None


def _latest_pages(session: Session) -> tuple[str, list[str]] | None:
    """The names of the page with the messages, and of the others."""
    if session.protocol != PROTOCOL:
        return None
    header = next(session.pages.scan(_CHECKPOINTS, reverse=True, limit=1), None)
    pages = header.value.get("pages") if header and isinstance(header.value, dict) else None
    if not isinstance(pages, dict):
        return None
    try:
        name = arguments.page_name(next((pages[channel] for channel in _CHANNELS if channel in pages), ""))
    except InvalidInputError:  # there is no such channel, or what it names can be no page
        return None
    return name, [other for other in pages.values() if isinstance(other, str) and other != name]
