"""Tells whether a stored value may be a redacted copy of another. Nothing is learnt from what a marker stands for."""

import re
from typing import Any

from sessiondb.values import MARKER_START

_MARKER = re.compile(rf"{re.escape(MARKER_START)}([^\]]{{1,64}})\]")


def labels_in(stored: object) -> list[str]:
    return _MARKER.findall(stored) if isinstance(stored, str) and MARKER_START in stored else []


def resembles(stored: Any, given: Any) -> bool:
    """Whether `stored` is `given`, perhaps with markers for parts of its strings."""
    if isinstance(stored, dict) and isinstance(given, dict):
        if stored.keys() == given.keys():
            return all(resembles(stored[key], given[key]) for key in stored)
        return len(stored) == len(given) and all(
            (one == other or MARKER_START in one) and resembles(stored[one], given[other])
            for one, other in zip(stored, given, strict=True)
        )
    if isinstance(stored, list) and isinstance(given, list):
        return len(stored) == len(given) and all(map(resembles, stored, given))
    if stored == given:
        return isinstance(stored, bool) == isinstance(given, bool)
    return isinstance(stored, str) and isinstance(given, str) and _fits(_MARKER.split(stored)[::2], given)


def merged(stored: Any, given: Any) -> Any:
    """`given`, but with the fields of `stored` that resemble its own."""
    if resembles(stored, given):
        return stored
    if isinstance(stored, dict) and isinstance(given, dict):
        return {key: merged(stored.get(key), item) for key, item in given.items()}
    return given


def _fits(kept: list[str], text: str) -> bool:
    """Whether gaps between the parts can make `text` of them."""
    if len(kept) == 1:
        return False
    first, *middle, last = kept
    start, end = len(first), len(text) - len(last)
    for part in middle:
        if (at := text.find(part, start, end)) < 0:
            return False
        start = at + len(part)
    return start <= end and text.startswith(first) and text.endswith(last)
