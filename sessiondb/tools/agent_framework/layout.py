"""How a conversation is kept in a session. This is a permanent format: a change takes a new protocol.

the branch main           an entry for each message, in the framework's JSON; a turn's last also has its `calls`
other branches            the same, for each provider that was given a `source_id`
the page agent/session    the `AgentSession`, without its id if that is the session's
the page agent/messages   the history that the framework's default provider keeps in that session's state
"""

from collections.abc import Iterator

from sessiondb.toolbox import Layout, Place

PROTOCOL, KIND = 7140, "an Agent Framework session"
PAGES, SESSION_PAGE, MESSAGES_PAGE = "agent/", "agent/session", "agent/messages"
CALLS = "calls"


class AgentFrameworkLayout(Layout):
    """The framework checks little as it loads, but a model's provider refuses a history with one damaged part."""

    protocols = {PROTOCOL: KIND}  # noqa: RUF012 - never changed
    message_pages = MESSAGES_PAGE

    def can_load(self, place: Place, old: object, new: object) -> bool:
        is_ours = place.page in (SESSION_PAGE, MESSAGES_PAGE) or (place.kind and is_message(old))
        return place.protocol != PROTOCOL or not is_ours or is_intact(old, new)

    def is_own_page(self, page: str) -> bool:
        return page == MESSAGES_PAGE

    def why_not_append(self, protocol: int, branch: str, value: object) -> str | None:
        if branch != "main" or is_message(value):
            return None
        return "whose branch main holds only the framework's messages; append to another branch, or write a page"


def is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and isinstance(value.get("contents"), list)


def is_intact(old: object, new: object) -> bool:
    """Whether a policy has changed only text, or withheld whole parts."""
    return set(_fixed(new)) <= set(_fixed(old)) and _ids(new) == _ids(old)


def _ids(value: object) -> list[object]:
    return [value.get("session_id"), value.get("service_session_id")] if isinstance(value, dict) else []


def _fixed(value: object) -> Iterator[str]:
    """For each message and each of its parts, what is no text: its type, its role, and a file's bytes."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            file = item.get("uri") if item.get("type") == "data" else None
            yield repr((item.get("type"), item.get("role"), item.get("media_type"), file))
            for key in ("contents", "items", "inputs", "outputs", "function_call", "screenshot"):
                yield from _fixed(item.get(key))
