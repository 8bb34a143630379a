"""The one form that messages are given, and how their content blocks become its parts."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from sessiondb.records import Kind, Part

Fields = dict[str, Any]


class Title(NamedTuple):
    """What a session may be called. The highest rank counts: of names the latest, and of what was asked the first."""

    rank: int
    text: str


NICKNAME, ASKED, SUMMARY, NAMED_BY_TOOL, NAMED_BY_USER = range(5)


class Attachment(int):
    """The size of a file that a message holds, as the value of its part. An export finds the file itself here."""

    base64: str


class Said(NamedTuple):
    """What one record says. It is a `Message` with all that only search, the command and importers need."""

    role: str  # empty for an event, and for a value that is no message
    parts: list[Part]
    extra: Fields = {}  # noqa: RUF012 - never changed. The fields that a program added.
    is_asked: bool = True  # False of what has the user's role, but is no person's request to the model
    is_aside: bool = False
    name: str = ""  # of the agent, where several may speak
    title: Title | None = None  # a name that the record gives its session
    follows: str = ""  # the record that a prompt comes after, if only a second prompt there tells of a rewind
    unknown: str = ""  # the record's type, if it is new to us

    @property
    def speaker(self) -> str:
        """Injected context has the user's role, and so has a tool's result in Anthropic's messages."""
        kinds = {part.kind for part in self.parts}
        if kinds == {"context"}:
            return "context"
        is_result = self.role == "user" and kinds & {"output", "error"} and not kinds & {"text", "call"}
        return "tool" if is_result else self.role

    @property
    def text(self) -> str:
        spoken = (value for kind, value, _ in self.parts if kind in ("text", "other") and isinstance(value, str))
        return "\n".join(spoken)

    @property
    def prompt(self) -> str | None:
        """The text, if a person asked it."""
        return self.text.strip() or None if self.role == "user" and self.is_asked and not self.is_aside else None

    def but_context(self) -> "Said":
        """An aside, if it has nothing but injected context."""
        return self._replace(is_aside=all(part.kind == "context" for part in self.parts))


def event(name: str, text: str = "") -> Said:
    """Something that happened to the conversation, such as a compaction."""
    return Said("", [Part("event", text, name)])


def bookkeeping(type: str, *, is_known: bool = True) -> Said:
    return event(type)._replace(is_aside=True, unknown="" if is_known else type)


def naming(type: str, rank: int, name: str) -> Said:
    return event(type, name)._replace(is_aside=True, title=Title(rank, name) if name.strip() else None)


_TEXT = frozenset({"text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"})
_THINKING = frozenset({"thinking", "redacted_thinking", "reasoning"})
_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use", "toolCall", "tool_call", "function_call"})
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document"), "file"),
}
_DATA_URL = re.compile(r"data:([^;,]{0,100})[^,]{0,100},")


def string(fields: Fields, key: str) -> str:
    """The field if it is text, or else ""."""
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def inner(fields: Fields, key: str) -> Fields:
    """The field if it is a dict, or else an empty one."""
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def dicts(fields: Fields, key: str) -> list[Fields]:
    """The dicts in the field, if it is a list."""
    value = fields.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:  # in arguments that were decoded from a string, where the store's limit did not apply
        return ""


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
    return Part("call", decoded(arguments), string(fields, "name") or name)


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
    size = Attachment(max((len(data) - start) * 3 // 4 - data[-2:].count("="), 0))
    size.base64 = data[start:]
    return Part("media", size, media_type or kind)


def with_text_read(said: Said, read: Callable[[str], Iterable[Part]]) -> Said:
    """With each text replaced by the parts that a tool's markup makes of it."""
    found = (new for part in said.parts for new in (read(part.value) if part.kind == "text" else [part]))
    return said._replace(parts=[part for part in found if part.value or part.kind not in ("text", "context")])


def within(text: str, tag: str) -> str:
    """What stands between the first <tag> and the last </tag>. Tools escape nothing there."""
    body = text.partition(f"<{tag}>")[2]
    return (body.rpartition(f"</{tag}>")[0] if f"</{tag}>" in body else body).strip()


def decoded(arguments: object) -> object:
    if isinstance(arguments, str) and arguments.lstrip().startswith(("{", "[")):
        try:
            return json.loads(arguments)
        except (ValueError, RecursionError):
            pass
    return arguments


def _text(text: str, kind: Kind) -> list[Part]:
    return [Part(kind, text)] if text else []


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
    holders = (block.get(key) for key in ("source", "image_url", "input_audio", "file"))
    source = next((fields for fields in holders if isinstance(fields, dict)), block)
    if source.get("type") == "text":  # a document given as plain text
        return _text(string(source, "data"), kind)
    if source.get("type") == "content":  # or as blocks
        return content(source.get("content"), kind)
    data = (string(source, key) for key in ("data", "base64", "file_data", "url", "image_url"))
    types = (string(source, key) for key in ("media_type", "mimeType", "mime_type"))
    return [media(medium, next(filter(None, data), ""), next(filter(None, types), ""))]
