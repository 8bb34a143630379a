"""Strands' messages, which are those of Bedrock's Converse: each block has its type as its key."""

import json

from sessiondb.messages.parts import Said, call, content, inner, media, string
from sessiondb.messages.view import View
from sessiondb.records import Kind, Part
from sessiondb.tools.strands.layout import COPY, EDIT, SNAPSHOT, fields_of

_MEDIA = ("image", "document", "video", "audio")


class StrandsView(View):
    """The log has every message that an agent has had, also those that have left its window."""

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        message = fields_of(value)
        if not (string(message, "role") and isinstance(message.get("content"), list)):
            return super().read(value)
        parts = _content(message["content"], "text")
        marks = [Part("event", "", "edited")] if kind == EDIT else []
        return Said(message["role"], marks + parts, is_aside=kind == COPY or not parts)

    @classmethod
    def read_page(cls, name: str, value: object) -> Said:
        """Of a snapshot, the state of its agent, graph or swarm."""
        snapshot = inner(fields_of(value), "data") if SNAPSHOT.fullmatch(name) else {}
        return super().read_page(name, snapshot.get("state", value))


def _content(blocks: object, kind: Kind) -> list[Part]:
    return [part for block in (blocks if isinstance(blocks, list) else ()) for part in _block(block, kind)]


def _block(block: object, kind: Kind) -> list[Part]:
    match block:
        case {"text": str(text)} | {"guardContent": {"text": {"text": str(text)}}}:
            return content(text, kind)
        case {"json": value}:
            return [Part(kind, json.dumps(value, ensure_ascii=False))]
        case {"toolUse": dict(use)}:
            return [call(use)]
        case {"toolResult": dict(result)} if kind == "text":
            printed: Kind = "error" if result.get("status") == "error" else "output"
            return _content(result.get("content"), printed) or [Part(printed, "")]
        case {"reasoningContent": dict(reasoning)}:
            return content(string(inner(reasoning, "reasoningText"), "text"), "thinking")
        case {"citationsContent": {"content": cited}}:
            return _content(cited, kind)
        case {"cachePoint": _}:
            return []
        case dict() if medium := next((key for key in _MEDIA if key in block), None):
            return [media(medium, string(inner(inner(inner(block, medium), "source"), "bytes"), "data"))]
    return [Part("other", block)]
