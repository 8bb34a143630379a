"""The words of a stored value that search covers."""

import functools
import json
import re
from collections.abc import Iterator

from sessiondb.messages import shapes
from sessiondb.messages.parts import Fields, Said, decoded
from sessiondb.records import Part

# id, uuid and signature as a key's last word, in snake case or camel case; then the tags of serialized objects.
_OPAQUE_KEY = re.compile(
    r"(?:(?:^|[\W_])(?i:id|uuid|signature)|Id|Uuid|Signature|[a-z]ID|UUID)s?$"
    r"|^(?:encrypted_content|\$(?:class|method|serde|float|bytes|latin1|base64))$"
)
_OF_MEDIA = frozenset({"data", "base64", "file_data", "result", "url", "image_url"})
_JSON_START = re.compile(r'\s{0,9}[\[{][\s\[{]{0,99}"')
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\[bfnrt"\\/]){1,1000}')
_ENCODED = re.compile(r"data:.*|[A-Za-z0-9+/_-]{16,}=*", re.DOTALL)


def plainly(value: object) -> Said:
    """A value of no tool. Whatever text its form as a message would leave out is kept as extra."""
    said = shapes.read(value)
    if said is None:
        return Said("", [Part("other", value)])
    if not isinstance(value, dict) or (len(value) == 2 and isinstance(value.get("content"), str)):
        return said
    shown = {"", *_strings([[part.value, part.name] for part in said.parts]), *_strings(said.extra)}
    return said._replace(extra=_unshown(value, said, shown) | said.extra)


def texts(said: Said) -> list[str]:
    """In order: of messages what was said and printed, and of the rest every string but ids."""
    if said.is_aside:
        return [said.title.text] if said.title else []
    found = []
    # Not recursive, as arguments decoded from a string may be nested to any depth.
    pending = list(_words(said))[::-1]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            if value:
                found.append(unescaped(value))
        elif isinstance(value, list):  # not read as a pair: this far in, it is more likely a list of two words
            pending += reversed(value)
        elif isinstance(value, dict):
            message = plainly(value)
            pending += reversed(list(_words(message)) if message.role else _fields(value))
    return found


def uncoloured(text: str) -> str:
    """Without a terminal's codes for colours, of which tools' output is full."""
    return _COLOUR.sub("", text)


def _unshown(fields: Fields, said: Said, shown: set[str]) -> Fields:
    """The fields with only those of their strings that are not shown, and are no ids, tags or encoded files."""

    def left(key: str, value: object) -> object:
        if isinstance(value, dict):
            return _unshown(value, said, shown)
        if isinstance(value, list):
            return [kept for item in value if (kept := left(key, item))]
        if not isinstance(value, str) or value in shown or key in ("type", "role") or _is_opaque(key[-40:]):
            return None
        if key in _OF_MEDIA and _ENCODED.fullmatch(value) and any(part.kind == "media" for part in said.parts):
            return None
        is_call = key in ("arguments", "input", "args") and any(part.kind == "call" for part in said.parts)
        return None if is_call and shown.issuperset(_strings(decoded(value))) else value

    return {key: kept for key, value in fields.items() if (kept := left(key, value))}


def unescaped(text: str) -> str:
    """Tools often print JSON, where an escape hides the word that it touches. It may be cut short, so is not parsed."""
    if _JSON_START.match(text):
        return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    return text


def _words(said: Said) -> Iterator[object]:
    for kind, value, name in said.parts:
        if kind == "call":
            yield name
            yield from _strings(value)  # ids too: an order's number is what someone will look for
        elif kind == "other" and said.role and isinstance(value, dict):
            yield {key: item for key, item in value.items() if key != "type"}
        elif kind not in ("media", "context"):
            yield value
    if said.extra:
        yield from _fields(said.extra)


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
    return [value for key, value in fields.items() if not _is_opaque(key[-40:]) or _has_fields(value)]


def _has_fields(value: object) -> bool:
    """Then it is no id, as under `messagesById`."""
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value))


@functools.lru_cache(maxsize=4096)
def _is_opaque(key: str) -> bool:
    return _OPAQUE_KEY.search(key) is not None
