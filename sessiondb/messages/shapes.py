"""Tells which shape a value has, and reads those of the model APIs, of pi and of LangChain."""

import contextlib
import json

from sessiondb.messages import adk, claude, codex, pydantic_ai
from sessiondb.messages.parts import Fields, Kind, Message, Part, call, content, media, reasoning, rest, string

_ROLES = {"human": "user", "ai": "assistant", "toolResult": "tool", "function": "tool"}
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
    ("api", "provider", "stopReason", "responseId", "toolCallId", "toolName", "isError", "errorMessage"),  # pi
    ("$class", "$ext", "$method", "additional_kwargs", "response_metadata", "usage_metadata"),  # LangChain
    ("invalid_tool_calls", "tool_call_chunks"),
)
_OF_AN_ITEM = _OF_ANY.union(("call_id", "provider_data", "encrypted_content"))
_STATUS = frozenset({"exit_code", "duration_seconds"})
_OF_A_CALL = _OF_AN_ITEM.union(("arguments", "input", "action", "output"))


def read(value: object) -> Message | None:
    """None if the value is not itself a message, though it may hold some."""
    if not isinstance(value, dict):
        match value:
            case ["user" | "human" | "assistant" | "ai" | "system" as role, str() | list() as said]:  # LangChain's
                return _message({"role": role, "content": said})
        return None
    if adk.is_event(value):
        return adk.read(value)
    if (message := _message(value)) is not None:
        return message
    if pydantic_ai.is_message(value):
        return pydantic_ai.read(value)
    type, inner = string(value, "type"), value.get("message")
    wrapped = _message(inner) if isinstance(inner, dict) else None
    if type and claude.is_line(value, type):
        return claude.read(value, type, wrapped)
    if codex.is_line(value, type):
        return codex.read(value, type, _model_item)
    if wrapped:  # as pi stores one
        return wrapped._replace(extra=wrapped.extra | rest(value, ("message", "type", "seq", "timestamp")))
    return _item(value, type) if type else _pi_entry(value)


def _model_item(fields: Fields) -> Message | None:
    return _message(fields) or _item(fields, string(fields, "type"))


def _message(fields: Fields) -> Message | None:
    role = string(fields, "role")
    if not role and "additional_kwargs" in fields and (type := string(fields, "type")) in _LANGCHAIN:
        role = "ai" if type == "AIMessageChunk" else type
    if not role:
        return None
    if _BODIES.isdisjoint(fields):
        return _pi_message(fields, role)
    role = _ROLES.get(role, role)
    if role == "tool":
        kind: Kind = "error" if fields.get("isError") or fields.get("status") == "error" else "output"
        return Message(role, _printed(fields.get("content"), kind), rest(fields, _OF_A_MESSAGE))
    extra = rest(fields, _OF_A_MESSAGE)
    if name := string(fields, "name"):
        extra["name"] = name
    return Message(role, _said(fields), extra)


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
    if error := fields.get("errorMessage"):
        parts += content(error, "error")
    return parts


def _printed(value: object, kind: Kind = "output") -> list[Part]:
    return content(value, kind) or [Part(kind, "")]


def _unwrapped(output: object) -> object:
    """Codex wraps a command's output in JSON, with its status."""
    if isinstance(output, str) and output.startswith('{"output":'):
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(output):
                case {"output": printed, "metadata": dict(status), **more} if not more and status.keys() <= _STATUS:
                    return printed
    return output


def _item(fields: Fields, type: str) -> Message | None:
    """An item of OpenAI's Responses API, other than a message."""
    if type == "reasoning" and "summary" in fields:
        return Message("assistant", reasoning(fields), rest(fields, _OF_AN_ITEM | {"summary"}))
    if type == "compaction" and "encrypted_content" in fields:
        return Message("", [Part("event", "", type)], {})
    if "call_id" not in fields and not ("id" in fields and "status" in fields) and "arguments" not in fields:
        return None
    if type == "image_generation_call":
        return Message("assistant", [media("image", string(fields, "result"))], rest(fields, _OF_AN_ITEM | {"result"}))
    if type.endswith("_call"):
        parts = [call(fields, type.removesuffix("_call")), *content(fields.get("output"), "output")]
        return Message("assistant", parts, rest(fields, _OF_A_CALL))
    if type.endswith("_call_output"):
        return Message("tool", _printed(_unwrapped(fields.get("output"))), rest(fields, _OF_AN_ITEM | {"output"}))
    return None


def _pi_message(fields: Fields, role: str) -> Message | None:
    if role == "bashExecution":  # a command that the user ran
        ran = Part("call", {"command": fields.get("command")}, "bash")
        return Message("user", [ran, *_printed(fields.get("output"))], {})
    if role in ("branchSummary", "compactionSummary"):
        return Message("summary", content(fields.get("summary")), {})
    return None


def _pi_entry(fields: Fields) -> Message | None:
    """Its type is the entry's kind, so only its fields tell here."""
    if "summary" in fields and ("tokensBefore" in fields or "fromId" in fields):
        known = ("summary", "tokensBefore", "fromId", "firstKeptEntryId", "retainedTail", "fromHook", "usage", "seq")
        return Message("summary", content(fields["summary"]), rest(fields, known))
    if "customType" in fields and "content" in fields:
        return Message("custom", content(fields["content"]), rest(fields, ("customType", "content", "display", "seq")))
    return None
