"""The lines of a Codex rollout. It has each message twice, as an event and as an item for the model.

A prompt is read from its event, since the items in the user's role include injected context. All else is read from its
item. Generations 1 and 2 have bare items, which are OpenAI's.
"""

from collections.abc import Callable

from sessiondb.messages.parts import Fields, Message, Part, content, media, string

_TYPES = frozenset(
    {"session_meta", "response_item", "event_msg", "turn_context", "compacted", "inter_agent_communication"}
)
_ENVELOPE = frozenset({"timestamp", "ordinal", "type", "payload"})
_OF_A_BARE_HEADER = frozenset({"id", "timestamp", "instructions", "git", "cwd", "model"})


def is_line(fields: Fields, type: str) -> bool:
    if isinstance(fields.get("payload"), dict):
        return type in _TYPES or fields.keys() == _ENVELOPE or type in ("world_state", "token_usage_record")
    return is_bare_header(fields) or (len(fields) == 1 and fields.get("record_type") == "state")


def is_bare_header(fields: Fields) -> bool:
    return "instructions" in fields and {"id", "timestamp"} <= fields.keys() <= _OF_A_BARE_HEADER


def read(line: Fields, type: str, read_item: Callable[[Fields], Message | None]) -> Message:
    payload = line.get("payload")
    if not isinstance(payload, dict):
        return _aside("state" if "record_type" in line else "session_meta")
    if type == "response_item":
        return _item(payload, read_item)
    if type == "event_msg":
        return _event(payload)
    if type == "inter_agent_communication":
        return Message("agent", content(payload.get("content")), {})
    if type == "compacted":
        return Message("", [Part("event", string(payload, "message"), type)], {})
    return _aside(type)


def _item(item: Fields, read_item: Callable[[Fields], Message | None]) -> Message:
    type = string(item, "type")
    if type == "agent_message":  # from another agent
        return Message("agent", [part for part in content(item.get("content")) if part.kind != "other"], {})
    message = read_item({"id": "", "status": ""} | item if type.endswith("_call") else item)
    if message is None:
        return _aside(type)
    if message.role in ("user", "developer", "system"):
        parts = [part._replace(kind="context") for part in message.parts if part.kind in ("text", "context")]
        return Message(message.role, parts, {}, is_typed=False, is_aside=True)
    return message._replace(extra={}, is_aside=not message.parts or not message.role)


def _event(event: Fields) -> Message:
    type, item = string(event, "type"), event.get("item")
    if type == "user_message":
        images = images if isinstance(images := event.get("images"), list) else []
        attached = [media("image", image) for image in images if isinstance(image, str)]
        return Message("user", content(event.get("message")) + attached, {})
    if type == "item_completed" and isinstance(item, dict) and item.get("type") == "UserMessage":
        return Message("user", content(item.get("content")), {})
    if type == "thread_rolled_back" and isinstance(turns := event.get("num_turns"), int):
        undone = "turn was" if turns == 1 else f"{turns} turns were"
        return Message("", [Part("event", "", f"the last {undone} undone")], {})
    if type == "error":
        return Message("assistant", content(string(event, "message"), "error"), {})
    return _aside(type)


def _aside(name: str) -> Message:
    return Message("", [Part("event", "", name or "event")], {}, is_aside=True)
