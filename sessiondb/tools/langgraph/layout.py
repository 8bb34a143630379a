"""A thread's latest state, and what a redaction may change in it, without LangGraph."""

from collections.abc import Iterator, Mapping
from typing import Any

from sessiondb import arguments
from sessiondb.adapting.names import hashed_name
from sessiondb.errors import InvalidInputError
from sessiondb.messages.parts import Fields
from sessiondb.messages.view import Stored
from sessiondb.toolbox import Layout, Place, State

# Protocols. Threads of the first have no log, no pages of bytes and no tags that refer to them.
THREADS, STORE = (7101, 7102), 7103
KINDS = dict.fromkeys(THREADS, "a LangGraph thread") | {STORE: "a namespace of a LangGraph store"}
KIND = "langgraph"  # of the saver's entries
CHANNELS = ("messages", "__root__")  # those that hold the conversation
NAMESPACE_IDS = "memories:"  # how the ids of the store's namespaces begin

_UNDER = "under/"
CHECKPOINTS, WRITES = "checkpoint//", "writes//"  # the pages of the graph itself, not of a subgraph


class LangGraphLayout(Layout):
    """A thread has pages for each checkpoint. They hold its messages, or from protocol 7102 refer to its entries."""

    protocols = KINDS
    message_pages = "value/messages/"

    def can_load(self, place: Place, old: object, new: object) -> bool:
        """Whether only text has changed: no id, page name, class name, bytes or pickle."""
        is_ours = place.kind == KIND or (place.page and place.protocol in THREADS)
        return not is_ours or list(_fixed_parts(place.page, old)) == list(_fixed_parts(place.page, new))

    def is_own_page(self, page: str) -> bool:
        return page.startswith(("checkpoint/", "value/", "writes/", "bytes/", "key/", "expiry/"))

    def is_own_branch(self, branch: str) -> bool:
        return branch == "state"

    def why_not_cut(self, protocol: int) -> str | None:
        return "whose state is in its pages; fork all of it, without `at` or `branch`"

    def relabel(self, protocol: int, id: str, labels: Mapping[str, str]) -> dict[str, str | None]:
        """A namespace is found by its labels, which follow from its id."""
        if protocol != STORE:
            return {}
        changes: dict[str, str | None] = {key: None for key in labels if key.startswith(_UNDER)}
        return changes | dict.fromkeys(prefix_labels(path_of(id)) if id.startswith(NAMESPACE_IDS) else (), "")

    def state(self, session: Stored) -> State | None:
        pages, small = latest_channels(session)
        numbers: Fields = {channel: value for channel, value in small.items() if isinstance(value, int | float)}
        conversation = next((pages[channel] for channel in CHANNELS if channel in pages), None)
        return State(list(pages.values()), conversation, numbers) if pages or small else None


def path_of(id: str) -> tuple[str, ...]:
    return tuple(id.removeprefix(NAMESPACE_IDS).split("."))


def prefix_label(prefix: tuple[str, ...]) -> str:
    return _UNDER + hashed_name(*prefix)


def prefix_labels(path: tuple[str, ...]) -> list[str]:
    return [prefix_label(path[:size]) for size in range(len(path) + 1)]


def latest_channels(session: Stored) -> tuple[dict[str, str], Fields]:
    """The latest checkpoint's values by channel: the names of their pages, and the small ones themselves."""
    header = next(session.pages.scan(CHECKPOINTS, reverse=True, limit=1), None)
    fields = header.value if header and isinstance(header.value, dict) else {}
    pages, small = fields.get("pages"), fields.get("values", {})
    if not (isinstance(pages, dict) and isinstance(small, dict)):
        return {}, {}
    try:
        return {channel: arguments.page_name(name) for channel, name in pages.items()}, small
    except InvalidInputError:
        return {}, {}


def _fixed_parts(page: str, value: Any) -> Iterator[object]:
    match page.partition("/")[0], value:
        case "checkpoint", {"checkpoint": dict(checkpoint)}:
            yield [value.get(field) for field in ("namespace", "id", "parent", "pages")]
            yield {**checkpoint, "ts": None}  # nothing depends on the time
        case "writes", list(writes):
            yield [{**write, "value": None} for write in writes if isinstance(write, dict)]
    yield from _under_tags(value)


def _under_tags(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str) and key.startswith("$") and not key.startswith("$$") and key != "$value":
                yield item
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _under_tags(item)
