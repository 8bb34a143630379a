"""Where ADK's sessions, shared state and events are stored. It needs no extra, so that an import needs none.

    scope          id            data                log
    adk/APP/USER   SESSION       the session's keys  an entry for each event
    adk/APP        app           the `app:` keys
    adk/APP        user:USER     the `user:` keys

Names alone say whose a session is, so neither a label nor a redaction can hide it from its user.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from sessiondb import InvalidInputError
from sessiondb.adapting.access import Name
from sessiondb.adapting.names import hashed_name

Fields = dict[str, Any]

PINNED = {"pinned": ""}  # the labels of shared state, which outlives the chats that a prune removes


def chat_scope(app: str, user: str) -> str:
    return f"{_app_scope(app)}/{_escaped(user, 'user_id')}"


def users(app: str, scopes: list[str]) -> list[str]:
    """The app's users who have one of these scopes."""
    return [user for scope in scopes if scope == chat_scope(app, user := unquote(scope.rpartition("/")[2]))]


def app_state(app: str) -> Name:
    return Name(_app_scope(app), "app")


def user_state(app: str, user: str) -> Name:
    return Name(_app_scope(app), f"user:{_escaped(user, 'user_id')}")


def entry_id(event_id: str) -> str:
    """A digest, since a rule for numbers would now and then match a UUID, and refuse the event."""
    return hashed_name(event_id)


def to_entry(event: Fields) -> Fields:
    """Changes an event's JSON in place. Its base64 goes under keys that a policy keeps, as a marker would ruin it."""
    for holder, own, kept in _base64_places(event.get("content")):
        if own in holder:
            holder[kept] = holder.pop(own)
    return event


def from_entry(data: Fields) -> Fields:
    """The inverse of `to_entry`."""
    for holder, own, kept in _base64_places(data.get("content")):
        if kept in holder:
            holder[own] = holder.pop(kept)
    return data


def _base64_places(content: object) -> Iterator[tuple[Fields, str, str]]:
    """Each dict that may have some, with ADK's key for it and ours."""
    parts = content.get("parts") if isinstance(content, dict) else None
    for part in parts if isinstance(parts, list) else ():
        if isinstance(part, dict):
            yield part, "thought_signature", "signature"
            if isinstance(blob := part.get("inline_data"), dict):
                yield blob, "data", "encrypted_content"
            if "function_response" in part:
                yield from _base64_places(part["function_response"])


def _app_scope(app: str) -> str:
    return f"adk/{_escaped(app, 'app_name')}"


def _escaped(text: str, argument: str) -> str:
    if not isinstance(text, str):
        raise InvalidInputError(f"{argument} must be a str, not {type(text).__name__}")
    return text.replace("%", "%25").replace("/", "%2F")
