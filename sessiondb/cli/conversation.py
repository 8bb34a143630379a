"""Prints entries as people read a conversation: who spoke, and what they said and did."""

import json

from sessiondb import Entry, messages
from sessiondb.cli import words
from sessiondb.cli.asides import Asides
from sessiondb.cli.screen import Screen
from sessiondb.core.layouts import LANGGRAPH_KIND
from sessiondb.messages import Message, Part

_INDENT, _BAR = "  ", "  │ "
_LONGEST_ROLE = 40
_ROLE_STYLES = {"user": "bold green", "assistant": "bold blue"}
_ROWS_AN_ENTRY = 60  # past these, no further part of it begins

# Each kind of text has a margin, a style, and the most rows that it takes.
_LOOKS = {
    "text": (_INDENT, "", 40),
    "thinking": ("  ~ ", "dim italic", 3),
    "output": (_BAR, "dim", 5),
    "error": ("  ! ", "red", 5),
    "context": (_INDENT, "dim", 2),
}


class Conversation:
    """An assistant's steps and its tools' output run on under one heading. In full, every entry has its own."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._speaker: str | None = None  # of the last heading
        self._agent = ""  # its name there
        self._last_kind = ""  # of part
        self._asides = Asides()
        self.asides = 0  # how many entries were passed over

    def say_entry(self, entry: Entry) -> None:
        value, kind = entry.data, entry.kind
        if not self._screen.full and self._asides.is_aside(value):
            self.asides += 1
            return
        if replaced := self._asides.replaced_prompt(entry):
            self.say_rewound(f"before entry {replaced}")
        kind = "message" if kind == LANGGRAPH_KIND else kind  # which only marks the saver's entries
        self.say(value, kind, f"  {entry.created_at:%Y-%m-%d %H:%M:%S}  {entry.id}")

    def say(self, value: object, kind: str = "message", details: str = "") -> None:
        screen, message = self._screen, messages.read(value)
        if message is None:
            self._heading(kind, "bold", details)
            screen.wrap(screen.json(value), _INDENT)
            return
        speaker = _speaker(message) or kind
        runs_on = not message.role or (self._speaker in ("assistant", "tool") and speaker in (self._speaker, "tool"))
        if screen.full or self._speaker is None or not runs_on or message.name not in ("", self._agent):
            self._heading(speaker, _ROLE_STYLES.get(speaker, "bold"), details, message.name)
        last_row = screen.rows + _ROWS_AN_ENTRY
        for index, part in enumerate(message.parts):
            if screen.rows >= last_row and not screen.full:
                screen.note(words.count(len(message.parts) - index, "more part"), _INDENT)
                break
            self._say_part(part)
        if screen.full and message.is_aside and not message.role:  # its parts only name it
            screen.wrap(screen.json(value), _INDENT, style="dim")
        elif message.extra:
            screen.wrap(screen.json(message.extra), _INDENT, style="dim")

    def say_rewound(self, to: str) -> None:
        self._screen.row()
        self._screen.row((f"Rewound to {to}.", "yellow"))
        self._speaker = None

    def _heading(self, speaker: str, style: str, details: str, agent: str = "") -> None:
        shown = f"{speaker} ({agent})" if agent else speaker
        self._screen.row()
        self._screen.row((shown if self._screen.full else shown[:_LONGEST_ROLE], style), (details, "dim"))
        self._speaker, self._agent, self._last_kind = speaker, agent, ""

    def _say_part(self, part: Part) -> None:
        screen, (kind, value, name) = self._screen, part
        # A gap keeps two texts or two results apart, and sets what is said off from the steps before it.
        if (kind == "text" and self._last_kind) or (kind == self._last_kind == "output"):
            screen.row()
        self._last_kind = kind
        if kind == "call":
            screen.line("  → ", name, _arguments(value), style="cyan")
        elif kind == "event":
            screen.line("  · ", name + (":" if value else ""), value, style="dim", text_style="dim")
        elif kind == "media":
            screen.line(_INDENT, f"({name}{'' if value is None else ', ' + words.size(value)})", "", style="magenta")
        elif kind == "other":
            screen.wrap(screen.json(value), _INDENT)
        else:
            margin, style, most = _LOOKS[kind]
            text = value if screen.full else messages.uncoloured(value)
            screen.wrap(text.strip("\r\n") or "(nothing)", margin, style=style, most=most)


def _speaker(message: Message) -> str:
    """Injected context has the user's role, and so has a tool's result in Anthropic's messages."""
    kinds = {part.kind for part in message.parts}
    if kinds == {"context"}:
        return "context"
    is_result = message.role == "user" and kinds & {"output", "error"} and not kinds & {"text", "call"}
    return "tool" if is_result else message.role


def _arguments(value: object) -> str:
    try:
        if isinstance(value, dict):
            return " ".join(f"{key}={json.dumps(item, ensure_ascii=False)}" for key, item in value.items())
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:  # they were decoded from a string, so the store's limit on depth did not apply
        return "(nested too deeply to show)"
