"""Ordinary messages: a role and content, as the model APIs and LangChain have them, and OpenAI's other items."""

from sessiondb.messages.parts import Fields, Said, call, content, event, media, reasoning, rest, string
from sessiondb.records import Kind, Part

_ROLES = {"human": "user", "ai": "assistant", "function": "tool"}
_LANGCHAIN = frozenset({"human", "ai", "system", "tool", "function", "AIMessageChunk"})
_BODIES = frozenset({"content", "tool_calls", "function_call", "refusal"})
_REASONING = ("reasoning_content", "reasoning")

# Fields that are read, or are bookkeeping. Any other was added by a program, and is kept as extra.
_OF_ANY = frozenset({"type", "id", "status", "content", "name"})
_OF_A_MESSAGE = _OF_ANY.union(
    _BODIES,
    _REASONING,
    ("role", "model", "timestamp", "created_at", "usage"),
    ("tool_call_id", "annotations", "audio", "phase", "provider_data"),  # OpenAI
    ("stop_reason", "stop_sequence", "container", "context_management", "cache_control"),  # Anthropic
    ("additional_kwargs", "response_metadata", "usage_metadata"),  # LangChain
    ("invalid_tool_calls", "tool_call_chunks"),
)
_OF_AN_ITEM = _OF_ANY.union(("call_id", "provider_data", "encrypted_content"))
_OF_A_CALL = _OF_AN_ITEM.union(("arguments", "input", "action", "output"))


def read(value: object) -> Said | None:
    """None if the value is not itself a message, though it may hold some."""
    if not isinstance(value, dict):
        match value:
            case ["user" | "human" | "assistant" | "ai" | "system" as role, str() | list() as said]:  # LangChain's
                return _message({"role": role, "content": said})
        return None
    if message := _message(value):
        return message
    if isinstance(wrapped := value.get("message"), dict) and (message := _message(wrapped)):
        return message._replace(extra=message.extra | rest(value, ("message", "type", "seq", "timestamp")))
    return _item(value, string(value, "type"))


def _message(fields: Fields) -> Said | None:
    role = string(fields, "role")
    if not role and "additional_kwargs" in fields and (type := string(fields, "type")) in _LANGCHAIN:
        role = "ai" if type == "AIMessageChunk" else type
    if not role or _BODIES.isdisjoint(fields):
        return None
    role = _ROLES.get(role, role)
    if role == "tool":
        kind: Kind = "error" if fields.get("status") == "error" else "output"
        return Said(role, printed(fields.get("content"), kind), rest(fields, _OF_A_MESSAGE))
    extra = rest(fields, _OF_A_MESSAGE)
    if name := string(fields, "name"):
        extra["name"] = name
    return Said(role, _said(fields), extra)


def _said(fields: Fields) -> list[Part]:
    parts = content(fields.get("content"))
    for source in (fields, fields.get("additional_kwargs")):
        for key in _REASONING:
            if isinstance(source, dict) and (thought := source.get(key)):
                parts[:0] = reasoning(thought) if isinstance(thought, dict) else content(thought, "thinking")
    calls = []
    for key in ("tool_calls", "invalid_tool_calls", "function_call"):
        if found := fields.get(key):
            listed = found if isinstance(found, list) else [found]
            calls += [call(one) if isinstance(one, dict) else Part("other", one) for one in listed]
    if calls:  # LangChain repeats them in the content
        parts = [part for part in parts if part.kind != "call"] + calls
    if refusal := fields.get("refusal"):
        parts += content(refusal)
    return parts


def printed(value: object, kind: Kind = "output") -> list[Part]:
    return content(value, kind) or [Part(kind, "")]


def _item(fields: Fields, type: str) -> Said | None:
    """An item of OpenAI's Responses API, other than a message."""
    if type == "reasoning" and "summary" in fields:
        return Said("assistant", reasoning(fields), rest(fields, _OF_AN_ITEM | {"summary"}))
    if type == "compaction" and "encrypted_content" in fields:
        return event(type)
    if "call_id" not in fields and not ("id" in fields and "status" in fields) and "arguments" not in fields:
        return None
    if type == "image_generation_call":
        return Said("assistant", [media("image", string(fields, "result"))], rest(fields, _OF_AN_ITEM | {"result"}))
    if type.endswith("_call"):
        parts = [call(fields, type.removesuffix("_call")), *content(fields.get("output"), "output")]
        return Said("assistant", parts, rest(fields, _OF_A_CALL))
    if type.endswith("_call_output"):
        return Said("tool", printed(fields.get("output")), rest(fields, _OF_AN_ITEM | {"output"}))
    return None
