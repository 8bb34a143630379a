"""Encodes what an import has just decoded, which needs far fewer checks than a caller's value."""

import contextlib
import math
import re
from typing import Any

import msgspec

from sessiondb import values

_KEY_END = re.compile(r'"(?<![^\\]\\")\s*:')  # at the end of every key in JSON text, and seldom elsewhere


def encode(value: object, text: str | None = None) -> str | bytes:
    """As `values.encode`. The `text` that it was decoded from is kept as it is, if it can be."""
    if not isinstance(value, dict) or (text and len(text) > values.MAX_BYTES // 4):
        return values.encode(value, "data")
    with contextlib.suppress(UnicodeEncodeError, RecursionError):  # a lone surrogate needs our own escapes
        compact = msgspec.json.encode(value)
        # Text that comes back the same has no key twice, and no number that was too large for a float.
        if text and compact == text.encode() and _is_shallow(value, compact):
            return text
        if (keys := _keys_if_storable(value)) is not None and len(compact) <= values.MAX_BYTES:
            # A key that is there twice hides its first value from every scan.
            return text if text and len(_KEY_END.findall(text)) == keys else compact.decode()
    return values.encode(value, "data")


def _is_shallow(value: dict[str, Any], compact: bytes) -> bool:
    return compact.count(b"{") + compact.count(b"[") <= values.MAX_DEPTH or _keys_if_storable(value) is not None


def _keys_if_storable(value: dict[str, Any]) -> int | None:
    """How many keys it has in all. None if it is too deep, or has a number that was too large for a float."""
    level: list[Any] = [value]
    keys = 0
    for _ in range(values.MAX_DEPTH):
        below = []
        for container in level:
            if type(container) is dict:
                keys += len(container)
                container = container.values()
            for item in container:
                if (kind := type(item)) is dict or kind is list:
                    below.append(item)
                elif kind is float and math.isinf(item):
                    return None
        if not (level := below):
            return keys
    return None
