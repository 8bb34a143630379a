"""The words in a stored value: all that search indexes, and what a person typed."""

import functools
import json
import re
from collections.abc import Iterator

from sessiondb.messages.parts import Fields, Message
from sessiondb.messages.shapes import read

# id, uuid and signature as a key's last word, in snake case or camel case; then the tags of LangGraph's values.
_OPAQUE_KEY = re.compile(
    r"(?:(?:^|[\W_])(?i:id|uuid|signature)|Id|Uuid|Signature|[a-z]ID|UUID)s?$"
    r"|^(?:encrypted_content|\$(?:class|method|serde|float|bytes|latin1|base64))$"
)
_LANGGRAPH_HEADER = frozenset({"metadata", "namespace", "id", "parent", "values", "pages", "checkpoint"})
_LANGGRAPH_WRITE = frozenset({"channel", "value", "task", "path", "index"})
_PI_SETTINGS = ({"provider", "modelId"}, {"thinkingLevel"})
_JSON_START = re.compile(r'\s{0,9}[\[{][\s\[{]{0,99}"')
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\[bfnrt"\\/]){1,1000}')


def texts(value: object) -> list[str]:
    """What search indexes, in order: of messages what was said and printed, and of the rest every string but ids."""
    found = []
    pair = read(value) if isinstance(value, list) else None  # further in, it is more likely a list of two words
    # Not recursive, as arguments decoded from a string may be nested to any depth.
    pending = list(_words(pair))[::-1] if pair else [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            if value:
                found.append(_unescaped(value))
        elif isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, dict):
            message = read(value)
            pending += reversed(_fields(value) if message is None else list(_words(message)))
    return found


def prompt(value: object) -> str | None:
    """The text, if the value is something that a person typed: not a tool's result, nor injected context."""
    message = read(value)
    if message is None or message.role != "user" or not message.is_typed:
        return None
    return "\n".join(part.value for part in message.parts if part.kind == "text").strip() or None


def uncoloured(text: str) -> str:
    """Without a terminal's codes for colours, of which tools' output is full."""
    return _COLOUR.sub("", text)


def _unescaped(text: str) -> str:
    """Tools often print JSON, where an escape hides the word that it touches. It may be cut short, so is not parsed."""
    if _JSON_START.match(text):
        return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    return text


def _words(message: Message) -> Iterator[object]:
    for kind, value, name in message.parts:
        if kind == "call":
            yield name
            yield from _strings(value)  # ids too: an order's number is what someone will look for
        elif kind == "other" and isinstance(value, dict):
            yield {key: item for key, item in value.items() if key != "type"}
        elif kind not in ("media", "context"):
            yield value
    if message.extra:
        yield from _fields(message.extra)


def _strings(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, dict):
            pending += reversed(value.values())


def _fields(fields: Fields) -> list[object]:
    """The values worth reading in what is no message."""
    keys = fields.keys()
    if keys == _LANGGRAPH_HEADER:
        return [fields["metadata"]]
    if keys == _LANGGRAPH_WRITE:
        return [fields["value"]]
    if keys in _PI_SETTINGS:
        return []
    return [value for key, value in fields.items() if not _is_opaque(key[-40:]) or _has_fields(value)]


def _has_fields(value: object) -> bool:
    """Then it is no id, as under `messagesById`."""
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value))


@functools.lru_cache(maxsize=4096)
def _is_opaque(key: str) -> bool:
    return _OPAQUE_KEY.search(key) is not None
