"""Prints entries as people read a conversation: who spoke, and what they said and did."""

import json
from collections import OrderedDict

from sessiondb import Entry, Part
from sessiondb.cli import words
from sessiondb.cli.screen import Screen
from sessiondb.messages.parts import Said
from sessiondb.messages.text import uncoloured
from sessiondb.policy.mask import Mask
from sessiondb.toolbox import Tool

_REMEMBERED = 10_000  # prompts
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

    def __init__(self, screen: Screen, tool: Tool, mask: Mask) -> None:
        self._screen, self._tool, self._view, self._mask = screen, tool, tool.view(), mask
        self._speaker: str | None = None  # of the last heading
        self._agent = ""  # its name there
        self._last_kind = ""  # of part
        self._prompts: OrderedDict[str, str] = OrderedDict()  # entries' ids, by the record that they follow
        self.asides = 0  # how many entries were passed over

    def say(self, entry: Entry | None, value: object, *, is_sought: bool = False) -> None:
        """One that `is_sought` is printed whole."""
        screen, kind = self._screen, entry.kind if entry else "message"
        said = self._view.see(value, kind)
        if said.is_aside and not (screen.full or is_sought):
            self.asides += 1
            return
        if entry and said.prompt and said.follows:
            self._note_prompt(said.follows, entry.id)
        details = f"  {entry.created_at:%Y-%m-%d %H:%M:%S}  {entry.id}" if entry else ""
        was_full, screen.full = screen.full, screen.full or is_sought
        self._say(said, value, "message" if kind == self._tool.name else kind, details)  # a kind may only mark a tool's
        screen.full = was_full

    def _note_prompt(self, follows: str, id: str) -> None:
        if replaced := self._prompts.get(follows):
            self.say_rewound(f"before entry {replaced}")
        self._prompts[follows] = id
        if len(self._prompts) > _REMEMBERED:
            self._prompts.popitem(last=False)

    def _say(self, message: Said, value: object, kind: str, details: str) -> None:
        screen, speaker = self._screen, message.speaker or kind
        is_event = not message.role and all(part.kind != "other" for part in message.parts)
        runs_on = is_event or (self._speaker in ("assistant", "tool") and message.speaker in (self._speaker, "tool"))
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
        screen, (kind, value, name) = self._screen, self._mask.part(part)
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
            text = value if screen.full else uncoloured(value)
            screen.wrap(text.strip("\r\n") or "(nothing)", margin, style=style, most=most)


def _arguments(value: object) -> str:
    try:
        if isinstance(value, dict):
            return " ".join(f"{key}={json.dumps(item, ensure_ascii=False)}" for key, item in value.items())
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:  # they were decoded from a string, so the store's limit on depth did not apply
        return "(nested too deeply to show)"
