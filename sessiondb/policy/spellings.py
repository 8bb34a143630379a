"""Unicode's two spellings of a letter with an accent: composed (NFC), and as a letter and a mark (NFD)."""

import bisect
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

Form = Literal["NFC", "NFD"]

# Normalising a run of marks takes time by its square, so text is respelled in pieces. No language has more marks on a
# letter than Unicode's stream-safe format allows.
_PIECE, _MOST_MARKS = 256, 30

# In a pattern: quoted text, a character by its number, another escape, a class, a group's name, or a letter.
_TOKEN = re.compile(
    r"(?s)\\Q(?P<quoted>.*?)(?:\\E|\Z)|\\x\{(?P<number>[0-9A-Fa-f]+)\}|\\."
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|\(\?P?<[^>]*>|(?P<letter>[^\x00-\x7f])"
)


def decomposed_pattern(pattern: str) -> str | None:
    """The pattern for text in NFD. None if it is all composed, so that text in NFC shows every match."""
    if is_spelled(re.sub(r"\\x\{([0-9A-Fa-f]{1,5})\}", lambda number: chr(int(number[1], 16)), pattern), "NFC"):
        return None

    def decompose(token: re.Match[str]) -> str:
        if token["quoted"]:
            return rf"\Q{respelled(token['quoted'], 'NFD')}\E"
        letter = chr(int(token["number"], 16)) if token["number"] else token["letter"] or ""
        parts = unicodedata.normalize("NFD", letter)
        return token[0] if parts == letter else "(?:{})".format("".join(rf"\x{{{ord(part):x}}}" for part in parts))

    return _TOKEN.sub(decompose, pattern)


def is_spelled(text: str, form: Form) -> bool:
    return text.isascii() or all(unicodedata.is_normalized(form, piece) for piece in _pieces(text))


def respelled(text: str, form: Form) -> str:
    return "".join(unicodedata.normalize(form, piece) for piece in _pieces(text))


class Origins:
    """Where the parts of `respelled(text, form)` are in `text`. All places are in bytes of UTF-8."""

    def __init__(self, text: str, form: Form) -> None:
        self._changed = [(0, 0, 0, 0)]  # for each letter that differs: its start and end there, and in `text`
        new = old = 0
        for piece in _pieces(text):
            for letter in [piece] if unicodedata.is_normalized(form, piece) else _letters(piece):
                other = unicodedata.normalize(form, letter)
                new_end, old_end = new + _size(other), old + _size(letter)
                if other != letter:
                    self._changed.append((new, new_end, old, old_end))
                new, old = new_end, old_end

    def is_within_a_letter(self, place: int) -> bool:
        start, end, _, _ = self._last_before(place)
        return start < place < end

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Widened to whole letters."""
        _, first_end, old_start, old_end = self._last_before(start)
        start = old_start if start < first_end else old_end + start - first_end
        _, last_end, _, old_end = self._last_before(end)
        return start, old_end + max(end - last_end, 0)

    def _last_before(self, place: int) -> tuple[int, int, int, int]:
        return self._changed[max(bisect.bisect_left(self._changed, (place,)) - 1, 0)]


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PIECE
        while end < min(len(text), start + _PIECE + _MOST_MARKS) and _joins(text[end]):
            end += 1
        yield text[start:end]
        start = end


def _letters(text: str) -> Iterator[str]:
    """Each with its marks."""
    start = 0
    for end in range(1, len(text)):
        if not _joins(text[end]):
            yield text[start:end]
            start = end
    yield text[start:]


def _joins(character: str) -> bool:
    """Whether it may compose with the one before: a mark, or a vowel or final of Hangul or of Kirat Rai."""
    return character >= "\u0300" and (
        unicodedata.category(character)[0] == "M"
        or "\u1160" <= character <= "\u11ff"
        or "\U00016d67" <= character <= "\U00016d68"
    )


def _size(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))
