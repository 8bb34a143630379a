"""pydantic-ai's messages: a request or a response, each a list of parts."""

import json

from sessiondb.messages.parts import Fields, Said, call, content, media, rest, string
from sessiondb.messages.view import View
from sessiondb.records import Kind, Part

_SPOKEN: dict[str, Kind] = {
    "user-prompt": "text",
    "text": "text",
    "thinking": "thinking",
    "system-prompt": "context",
    "capability": "context",
    "instruction-delta": "context",
    "retry-prompt": "error",
    "retry-feedback": "error",
}
_EVENTS = frozenset(
    {"tool-availability-delta", "capability-load-delta", "model-settings-delta", "instruction-baseline"}
)
_LINKS = frozenset({"image-url", "audio-url", "video-url", "document-url", "uploaded-file"})


class PydanticAIView(View):
    """An entry for each message."""

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        return isinstance(value, dict) and _is_message(value) and bool(value["parts"])

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        return _message(value) if isinstance(value, dict) and _is_message(value) else super().read(value)


def _is_message(fields: Fields) -> bool:
    parts = fields.get("parts")
    if fields.get("kind") not in ("request", "response") or not isinstance(parts, list):
        return False
    return all(isinstance(part, dict) and "part_kind" in part for part in parts)


def _message(fields: Fields) -> Said:
    """A request's `instructions` are left out, as every request repeats them."""
    parts = [found for part in fields["parts"] for found in _part(part)]
    kinds = {part.kind for part in parts}
    role = "assistant" if fields["kind"] == "response" else "user"
    if role == "user" and kinds & {"output", "error"} and "text" not in kinds:
        role = "tool"
    metadata = fields.get("metadata")
    added = rest(metadata, ["__pydantic_ai__"]) if isinstance(metadata, dict) else {}
    return Said(role, parts, {"metadata": added} if added else {}, is_aside=kinds == {"context"})


def _part(part: Fields) -> list[Part]:
    type, body = string(part, "part_kind"), part.get("content")
    if type in _SPOKEN:
        return _content(body, _SPOKEN[type])
    if type in ("tool-call", "builtin-tool-call"):
        return [call({"args": part.get("args") or {}}, string(part, "tool_name"))]
    if type in ("tool-return", "builtin-tool-return"):
        kind: Kind = "output" if part.get("outcome", "success") == "success" else "error"
        return _content(body, kind) or [Part(kind, "")]
    if type == "file":
        return _content(body, "text")
    if type == "speech":
        return content(string(part, "transcript")) + _content(part.get("audio"), "text")
    if type == "compaction":
        return [Part("event", string(part, "content"), type)]
    return [Part("event", "", type) if type in _EVENTS else Part("other", part)]


def _content(value: object, kind: Kind) -> list[Part]:
    """Text, files, or a list of those. What a tool returns may be any JSON."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    known = [_item(item, kind) for item in items]
    if kind != "text" and all(parts is None for parts in known):
        return [_printed(value, kind)] if items else []
    return [
        part
        for item, parts in zip(items, known, strict=True)
        for part in ([_printed(item, kind)] if parts is None else parts)
    ]


def _item(item: object, kind: Kind) -> list[Part] | None:
    if isinstance(item, str):
        return content(item, kind)
    if not isinstance(item, dict):
        return None
    type = string(item, "kind")
    if type == "binary" and "media_type" in item:
        return [media("file", string(item, "data"), string(item, "media_type"))]
    if type in _LINKS:
        return [media(type.removesuffix("-url"), "", string(item, "media_type"))]
    if type in ("text-content", "structured-content") and isinstance(item.get("content"), str):
        return content(item["content"], kind)
    return [] if type == "cache-point" else None


def _printed(value: object, kind: Kind) -> Part:
    """A tool's result is shown as the model gets it, in JSON."""
    if kind in ("output", "error"):
        return Part(kind, json.dumps(value, ensure_ascii=False))
    return Part("other", value)
