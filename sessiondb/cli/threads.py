"""The latest state of a LangGraph thread, read without LangGraph."""

from typing import NamedTuple

from sessiondb import CorruptError, InvalidInputError, Session, arguments, values
from sessiondb.core.layouts import LANGGRAPH_CHECKPOINTS, LANGGRAPH_PROTOCOLS
from sessiondb.rows import pages as page_rows

_CHANNELS = ("messages", "__root__")


class Thread(NamedTuple):
    """What the latest checkpoint holds."""

    messages: list[object]  # none if they are in the log, as they are unless an earlier release wrote last
    other_pages: list[str]  # the names of those with the rest of its state
    numbers: dict[str, object]  # by channel, the values that are too small for a page


class _State(NamedTuple):
    """A checkpoint's values by channel: the names of their pages, and the numbers and truth values themselves."""

    pages: dict[str, str]
    numbers: dict[str, object]


def is_thread(session: Session) -> bool:
    return session.protocol in LANGGRAPH_PROTOCOLS


def latest(session: Session) -> Thread | None:
    """None unless the session is a thread with a sound checkpoint. It reads two pages."""
    if (state := _latest_state(session)) is None or session.count():
        return state and Thread([], list(state.pages.values()), state.numbers)
    if (name := _page_of_messages(state.pages)) is None:
        return Thread([], list(state.pages.values()), state.numbers) if state.pages or state.numbers else None
    messages, others = session.pages.get(name), [other for other in state.pages.values() if other != name]
    return Thread(messages, others, state.numbers) if isinstance(messages, list) else None


def count(session: Session, most_bytes: int) -> int | None:
    """How many messages `latest` would give. None too if they take more than `most_bytes`."""
    if not ((state := _latest_state(session)) and (name := _page_of_messages(state.pages))):
        return None
    stored = session._core.read(lambda tx: page_rows.text_if_small(tx, session._row.key, name, most_bytes))
    try:
        messages = stored and values.decode(stored)
    except ValueError as error:
        raise CorruptError("the page of messages is damaged") from error
    return len(messages) if isinstance(messages, list) else None


def _latest_state(session: Session) -> _State | None:
    if not is_thread(session):
        return None
    header = next(session.pages.scan(LANGGRAPH_CHECKPOINTS, reverse=True, limit=1), None)
    fields = header.value if header and isinstance(header.value, dict) else {}
    pages, small = fields.get("pages"), fields.get("values", {})
    if not (isinstance(pages, dict) and isinstance(small, dict)):
        return None
    numbers: dict[str, object] = {channel: value for channel, value in small.items() if isinstance(value, int | float)}
    try:
        return _State({channel: arguments.page_name(name) for channel, name in pages.items()}, numbers)
    except InvalidInputError:
        return None


def _page_of_messages(pages: dict[str, str]) -> str | None:
    return next((pages[channel] for channel in _CHANNELS if channel in pages), None)
