"""The one form that messages are given, and how their content blocks become its parts."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

Fields = dict[str, Any]

Kind = Literal[
    "text",  # what was said
    "thinking",
    "call",  # `name` is the tool, and `value` its arguments
    "output",  # what a tool printed
    "error",  # the same, of a tool or a model that failed
    "media",  # `name` is the type of an image, a sound or a file, and `value` its size in bytes or None
    "context",  # text that a program put in a person's mouth
    "event",  # a transcript's bookkeeping: `name` is its type, and `value` a title or the like, or ""
    "other",  # `value` has an unknown shape
]


class Part(NamedTuple):
    """A piece of a message. `value` is text, unless its kind says otherwise."""

    kind: Kind
    value: Any
    name: str = ""


class Message(NamedTuple):
    """Who spoke, and what they said."""

    role: str  # such as "user", "assistant", "system" or "tool"; empty for an event
    parts: list[Part]
    extra: Fields  # the fields that a program added
    is_typed: bool = True  # False if a program wrote it in the user's role
    is_aside: bool = False  # a transcript's bookkeeping, injected context or second copy, which a reader can skip
    name: str = ""  # of the agent, where several may speak


_TEXT = frozenset({"text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"})
_THINKING = frozenset({"thinking", "redacted_thinking", "reasoning"})
_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use", "toolCall", "tool_call", "function_call"})
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document"), "file"),
}
_INJECTED = re.compile(
    r"(?m)(?:^|(?<=>))"
    r"<(system-reminder|local-command-\w+|ide_\w+|task-notification|environment_context|user_instructions)>"
)
_AGENTS_MD = "# AGENTS.md instructions for "
_DATA_URL = re.compile(r"data:([^;,]{0,100})[^,]{0,100},")


def string(fields: Fields, key: str) -> str:
    """The field if it is text, or else ""."""
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def rest(fields: Fields, known: Collection[str]) -> Fields:
    """The other fields, less those that hold nothing."""
    return {key: value for key, value in fields.items() if key not in known and value not in (None, "", [], {})}


def content(value: object, kind: Kind = "text") -> list[Part]:
    """The parts of a string, a block or a list of them. Their text is of this kind."""
    parts = []
    for block in value if isinstance(value, list) else [value]:
        if isinstance(block, str):
            parts += _text(block, kind)
        elif isinstance(block, dict):
            parts += _block(block, kind)
        elif block is not None:
            parts.append(Part("other", block))
    return parts


def call(fields: Fields, name: str = "") -> Part:
    """A call of a tool, as any of the frameworks writes it."""
    for key in ("function", "custom"):
        if isinstance(fields.get(key), dict):
            fields = fields[key]
    arguments: object = next((fields[key] for key in ("arguments", "input", "args", "action") if key in fields), {})
    return Part("call", _decoded(arguments), string(fields, "name") or name)


def reasoning(fields: Fields) -> list[Part]:
    keys = ("thinking", "reasoning", "summary", "content")
    return [part for key in keys for part in content(fields.get(key), "thinking")]


def media(kind: str, data: str, media_type: str = "") -> Part:
    """`data` is base64 or a URL."""
    if url := _DATA_URL.match(data):
        media_type, start = url[1], url.end()
    elif not data or ":" in data[:20]:
        return Part("media", None, media_type or kind)
    else:
        start = 0
    return Part("media", (len(data) - start) * 3 // 4 - data[-2:].count("="), media_type or kind)


def _text(text: str, kind: Kind) -> list[Part]:
    if kind == "text" and text.startswith(_AGENTS_MD) and text.rstrip().endswith("</INSTRUCTIONS>"):
        return [Part("context", text)]
    if kind == "text" and _INJECTED.match(text):
        return [part for part in _injected_and_typed(text) if part.value]
    return [Part(kind, text)] if text else []


def _injected_and_typed(text: str) -> Iterator[Part]:
    """What a person typed may stand between two injected blocks."""
    at = 0
    while (tag := _INJECTED.search(text, at)) and (end := text.find(closing := f"</{tag[1]}>", tag.end())) >= 0:
        yield Part("text", text[at : tag.start()].strip())
        at = end + len(closing)
        yield Part("context", text[tag.start() : at])
    yield Part("text", text[at:].strip())


def _block(block: Fields, kind: Kind) -> list[Part]:
    type = string(block, "type")
    if type in _TEXT and isinstance(text := block.get("text", block.get("refusal")), str):
        return _text(text, kind)
    if type in _MEDIA:
        return _media_block(block, _MEDIA[type], kind)
    if kind == "text":  # these hold blocks in turn, and only one level is read
        if type in _THINKING:
            return reasoning(block)
        if type in _CALLS:
            return [call(block)]
        if type.endswith("tool_result"):
            printed: Kind = "error" if block.get("is_error") else "output"
            return content(block.get("content"), printed) or [Part(printed, "")]
    return [Part("other", block)]


def _media_block(block: Fields, medium: str, kind: Kind) -> list[Part]:
    inner = (block.get(key) for key in ("source", "image_url", "input_audio", "file"))
    source = next((fields for fields in inner if isinstance(fields, dict)), block)
    if source.get("type") == "text":  # a document given as plain text
        return _text(string(source, "data"), kind)
    if source.get("type") == "content":  # or as blocks
        return content(source.get("content"), kind)
    data = (string(source, key) for key in ("data", "base64", "file_data", "url", "image_url"))
    types = (string(source, key) for key in ("media_type", "mimeType", "mime_type"))
    return [media(medium, next(filter(None, data), ""), next(filter(None, types), ""))]


def _decoded(arguments: object) -> object:
    if isinstance(arguments, str) and arguments.lstrip().startswith(("{", "[")):
        try:
            return json.loads(arguments)
        except (ValueError, RecursionError):
            pass
    return arguments
