"""Tells a redacted copy of a value from another value, and keeps what was redacted out of the rest of an import.

The store has no trace of redacted text, not even a digest. The source shows it, wherever the store has a marker.
"""

import re
from typing import Any

from sessiondb.values import MARKER_START

_MARKER = re.compile(rf"({re.escape(MARKER_START)}[^\]]{{1,64}}\])")
_SHORT = 8  # a shorter text is hidden only as a whole word


class Redactions:
    """What was redacted in one session, as far as its source has been compared with it."""

    def __init__(self) -> None:
        self._markers: dict[str, str] = {}  # by the text that each replaced

    def matches(self, stored: Any, given: Any) -> bool:
        """Whether `stored` is `given`, perhaps with markers for parts of its strings. Those parts are remembered."""
        found: dict[str, str] = {}
        if is_match := _matches(stored, given, found):
            self._markers |= found
        return is_match

    def hide(self, value: Any) -> Any:
        """The value with markers for all that is known to have been redacted."""
        if not self._markers:
            return value
        if isinstance(value, dict):
            return {key: self.hide(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide(item) for item in value]
        if isinstance(value, str) and (texts := [text for text in self._markers if text in value]):
            patterns = map(_pattern, sorted(texts, key=len, reverse=True))
            return re.sub("|".join(patterns), lambda match: self._markers[match[0]], value)
        return value

    def merge(self, stored: Any, given: Any) -> Any:
        """`given`, with the markers that `stored` has in the same fields."""
        if self.matches(stored, given):
            return stored
        if isinstance(stored, dict) and isinstance(given, dict):
            return {key: self.merge(stored.get(key), item) for key, item in given.items()}
        return self.hide(given)


def _pattern(text: str) -> str:
    return re.escape(text) if len(text) >= _SHORT else rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])"


def _matches(stored: Any, given: Any, found: dict[str, str]) -> bool:
    if isinstance(stored, dict) and isinstance(given, dict):
        return stored.keys() == given.keys() and all(_matches(stored[key], given[key], found) for key in stored)
    if isinstance(stored, list) and isinstance(given, list):
        return len(stored) == len(given) and all(_matches(*pair, found) for pair in zip(stored, given, strict=True))
    if stored == given:
        return isinstance(stored, bool) == isinstance(given, bool)
    return isinstance(stored, str) and isinstance(given, str) and _text_matches(stored, given, found)


def _text_matches(stored: str, given: str, found: dict[str, str]) -> bool:
    parts = _MARKER.split(stored)
    kept, markers = parts[::2], parts[1::2]
    if not markers or (replaced := _between(kept, given)) is None:
        return False
    # Kept text may occur inside a redacted one too. What is cut otherwise from the other end is not known for sure.
    from_the_end = _between([part[::-1] for part in reversed(kept)], given[::-1]) or []
    for marker, text, other in zip(markers, replaced, reversed(from_the_end), strict=True):
        if text == other[::-1] and MARKER_START not in text:
            found[text] = marker
    return True


def _between(kept: list[str], text: str) -> list[str] | None:
    """The shortest gaps, none empty, that make `text` of the parts. None if there are none."""
    first, *middle, last = kept
    if not (text.startswith(first) and text.endswith(last)):
        return None
    gaps, start, end = [], len(first), len(text) - len(last)
    for part in middle:
        if (at := text.find(part, start + 1, end)) < 0:
            return None
        gaps.append(text[start:at])
        start = at + len(part)
    return [*gaps, text[start:end]] if start < end else None
