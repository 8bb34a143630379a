"""A session's messages as the pieces of a document. Every text in a piece is masked, and has no control characters."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from sessiondb.core import masking, titles
from sessiondb.messages.parts import Attachment
from sessiondb.messages.text import uncoloured, unescaped
from sessiondb.policy.mask import Mask
from sessiondb.records import Message, Part
from sessiondb.session import Session

_LONGEST_TITLE, _LONGEST_NAME = 100, 80
_STEPS = {"thinking": "Thinking", "output": "Output", "error": "Error"}
# What a terminal would obey, what reorders the text around it, and what UTF-8 cannot hold.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Piece(NamedTuple):
    """One thing in a document. `name` is on one line."""

    kind: Literal[
        "speaker",  # begins a turn: `name` is who, and `text` when, if that is known
        "prose",  # `text` is Markdown
        "data",  # `text` is JSON that stands for a message
        "call",  # `name` is the tool, and `text` its arguments
        "step",  # any other work on the way to an answer, such as a tool's output
        "file",  # `name` describes it, and `text` is base64 if the session has it
        "note",  # `name` is something that happened
    ]
    name: str = ""
    text: str = ""


class Outline:
    """What is shared of one session: the branch `main`, without asides and injected context."""

    def __init__(self, session: Session, mask: Mask) -> None:
        self._session, self._mask = session, mask
        apart = copy.copy(mask)  # a title mostly repeats a prompt, whose matches are to count once
        self.title = _line(masking.title(session, apart) or apart.text(session.id), _LONGEST_TITLE)

    def pieces(self) -> Iterator[Piece]:
        """It streams. An assistant's steps and its tools' output run on under one speaker."""
        role, agent = None, ""
        for message in self._session.messages():
            parts = [part for part in message.parts if part.kind != "context"]
            its_agent = next((part.name for part in parts if part.kind == "text"), agent)
            runs_on = message.role == "tool" or all(part.kind == "event" for part in parts)
            if parts and (role is None or (not runs_on and (message.role, its_agent) != (role, agent))):
                role, agent = message.role, next((part.name for part in parts if part.kind == "text"), "")
                yield self._speaker(message, agent)
            for part in parts:
                yield self._piece(self._mask.part(part))

    def footer(self) -> str:
        """Ask once the pieces have been read."""
        count = self._mask.secrets + self._mask.others
        redacted = f"Redactions: {count:,}." if self._mask else "Nothing was redacted."
        return f"Exported by sessiondb. {redacted}"

    def _speaker(self, message: Message, agent: str) -> Piece:
        role = self._mask.text(message.role.strip()) or "entry"
        name = role[0].upper() + role[1:] + (f" ({self._mask.text(agent)})" if agent else "")
        return Piece("speaker", _line(name), f"{message.created_at:%Y-%m-%d %H:%M} UTC" if message.created_at else "")

    def _piece(self, part: Part) -> Piece:
        kind, value, name = part
        if kind == "media":
            size = "" if value is None else f", {value:,} bytes"
            return Piece("file", _line(name) + size, value.base64 if isinstance(value, Attachment) else "")
        if kind == "call":
            return Piece("call", _line(name) or "tool", self._shown(self._arguments(value)))
        if kind == "event":
            return Piece("step" if value else "note", _line(name) or "event", self._shown(value))
        if kind in _STEPS:
            return Piece("step", _STEPS[kind], self._shown(value))
        if isinstance(value, str):
            return Piece("prose", text=self._shown(value, _as_rendered))
        text = self._shown(self._mask.text(_json(value, indent=2)))
        return Piece("step", "Other fields", text) if name == "extra" else Piece("data", text=text)

    def _shown(self, masked: str, without_escapes: Callable[[str], str] = unescaped) -> str:
        """It keeps its escapes, unless they hid a match."""
        plain = without_escapes(shown := visible(masked))
        if plain != masked and (masked_again := self._mask.text(plain)) != plain:
            return visible(masked_again)
        return shown

    def _arguments(self, value: object) -> str:
        """A field a line, with strings as they are, since they are mostly commands and code."""
        if isinstance(value, str):
            return value
        # A rule may span a key and its value, where the tool stored the arguments as one string.
        if (masked := self._mask.text(whole := _json(value))) != whole or not isinstance(value, dict):
            return masked
        texts = ((key, item if isinstance(item, str) else _json(item)) for key, item in value.items())
        return self._mask.text("\n".join(key + (":\n" if "\n" in text else ": ") + text for key, text in texts))


def visible(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], uncoloured(text).replace("\r\n", "\n"))


def _as_rendered(prose: str) -> str:
    """Without JSON's escapes and Markdown's."""
    return re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", unescaped(prose))


def _line(text: str, longest: int = _LONGEST_NAME) -> str:
    return titles.shortened(" ".join(visible(text).split(maxsplit=longest)[:longest]), longest)


def _json(value: object, indent: int | None = None) -> str:
    if isinstance(value, bytes):
        return f"(binary, {len(value):,} bytes)"
    try:
        return json.dumps(value, ensure_ascii=False, indent=indent)
    except RecursionError:  # it was decoded from a string, so the store's limit on depth did not apply
        return "(nested too deeply to show)"
