"""Fits stored text to the terminal's width: wrapped, cut with a note, and escaped."""

import bisect
import json
import re
import shutil
import sys

from sessiondb.cli import output, words

_LEAST_ROOM = 20  # columns for a text, however narrow the terminal
_MORE = "..."
_SHORT_JSON = 200  # characters
_HANGING = re.compile(r" {0,16}(?:[-*] |[0-9]{1,3}\. )?")  # what the further rows of a line are indented by
_BLANKS = str.maketrans({"\t": "    ", "\xa0": " ", "\u202f": " ", "\u3000": "  "})
_NEVER_FIRST = "\u3001\u3002\uff0c\uff01\uff1f\uff1a\uff1b\uff09\u300d"  # Chinese and Japanese stops and closing marks
_PLAIN_MARKS = str.maketrans({"│": "|", "→": ">", "·": "*"})


class Screen:
    """Prints rows that fit. With `full` it cuts nothing."""

    def __init__(self, full: bool) -> None:
        self.full = full
        self.has_cut = False
        self.rows = 0  # printed so far
        self._width = shutil.get_terminal_size().columns
        self._is_unicode = sys.stdout.encoding.lower().startswith("utf")

    def row(self, *pieces: tuple[str, str]) -> None:
        """Texts with their styles, as they are."""
        self.rows += 1
        output.say_styled(pieces)

    def wrap(self, text: str, margin: str, *, first: str = "", style: str = "", most: int | None = None) -> None:
        """Each row starts with `margin`, or the first with `first`. Past `most` rows, a note says what is left."""
        margin = self._marks(margin)
        lead, room = first or margin, max(self._width - len(margin), _LEAST_ROOM)
        at, hanging, last_row = 0, "", None if self.full or most is None else self.rows + most
        while at < len(text):
            is_new_line = at == 0 or text[at - 1] == "\n"
            shown, end = self._next_row(text, at, room - (0 if is_new_line else len(hanging)))
            if self.rows == last_row and end < len(text):  # a last row takes no more room than the note would
                lines = text.count("\n", at) + 1
                self.note(f"{lines:,} more lines" if lines > 1 else f"{len(text) - at:,} more characters", margin)
                return
            if not is_new_line:
                shown = hanging + shown
            elif start := _HANGING.match(shown):
                hanging = " " * min(start.end(), room // 2)
            self.row((lead if shown else lead.rstrip(), style), (shown, style))
            lead, at = margin, end

    def line(self, margin: str, name: str, text: str, *, style: str = "", text_style: str = "") -> None:
        """A name and a text on one row, if they may be cut."""
        margin = self._marks(margin)
        whole = f"{name} {text}".strip().replace("\n", "\\n")
        room = max(self._width - output.width(margin), _LEAST_ROOM)
        if self._fitting(whole[: room + 1], room) == len(whole):
            shown = self._shown(whole)
        elif self.full:
            self.wrap(whole, " " * output.width(margin), first=margin, style=text_style)
            return
        else:
            shown = self._shown(whole[: self._fitting(whole[:room], room - len(_MORE))]) + _MORE
            self.has_cut = True
        self.row((margin + shown[: len(name)], style), (shown[len(name) :], text_style))

    def column(self, text: str, width: int) -> str:
        """The text, padded to that width. If it is wider it is printed now, on rows of its own."""
        if self._fitting(text, width) < len(text):
            self.wrap(text.replace("\n", "\\n"), "")
            text = ""
        shown = self._shown(text)
        return shown + " " * (width - output.width(shown))

    def note(self, left_out: str, margin: str) -> None:
        self.has_cut = True
        self.row((f"{margin}{_MORE} {left_out}", "dim"))

    def json(self, value: object) -> str:
        """Its start and its size, if it is long."""
        if isinstance(value, bytes):
            return f"(binary, {words.size(len(value))})"
        text = json.dumps(value, ensure_ascii=False)
        if self.full or len(text) <= _SHORT_JSON:
            return text
        self.has_cut = True
        return text[: _SHORT_JSON - 40] + f"{_MORE} ({len(text):,} characters)"

    def _next_row(self, text: str, at: int, room: int) -> tuple[str, int]:
        """The row that starts at `at`, and where the next starts. It looks at no more than a row of the text."""
        ahead = text[at : at + room + 2]
        line, newline, _ = ahead.partition("\n")
        end = self._fitting(bare := line.removesuffix("\r") if newline else line, room)
        if end == len(bare):
            return self._shown(bare), at + len(line) + len(newline)
        if line[end] in _NEVER_FIRST:
            end -= 1
        # Wide characters may part anywhere, and other text parts at a space.
        if output.width(line[end]) < 2 and line[: max(0, space := line.rfind(" ", 0, end + 1))].strip():
            return self._shown(line[:space]), at + space + 1
        end = max(end, 1)
        return self._shown(line[:end]), at + end

    def _fitting(self, line: str, room: int) -> int:
        """How many of its characters fit."""
        if line.isascii() and line.isprintable():
            return min(len(line), room)
        ends = range(1, min(len(line), room) + 1)
        return bisect.bisect_right(ends, room, key=lambda end: output.width(self._shown(line[:end])))

    def _shown(self, text: str) -> str:
        return output.encodable(text if text.isprintable() else output.escape(text.translate(_BLANKS)))

    def _marks(self, text: str) -> str:
        return text if self._is_unicode else text.translate(_PLAIN_MARKS)
