"""Values to stored text and back. What is accepted reads back equal; the rest is refused with its path."""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sessiondb.errors import RECOVER, CorruptError, InvalidInputError

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200
MAX_DIGITS = 4300  # what Python converts between int and text by default

MARKER_START = "[REDACTED:"  # of what a policy puts in place of a match

TOO_LARGE = "is larger than 64 MiB; split it, or keep it in a file"
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or contains itself"
_INTEGER_BOUND = 10**MAX_DIGITS
_SHORT = 64  # characters of a str or bits of an int; the size of a shorter one is not cached
_CHUNK = 1024 * 1024
_CONTAINERS = (dict, list, tuple)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


# Cycles need no check here: `_measure` has refused them.
_to_text = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode
_decoder = json.JSONDecoder(parse_constant=_refuse_constant)

Hide = Callable[[str], bool] | None  # whether a key must stay out of messages


def encode(value: object, what: str, hide: Hide = None) -> str | bytes:
    """A page's or an entry's value: JSON text, or bytes as they are."""
    if isinstance(value, bytes):
        if len(value) > MAX_BYTES:
            raise InvalidInputError(f"{what} {TOO_LARGE}")
        return bytes(value)
    return encode_json(value, what, hide)


def require_object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInputError(f"{what} must be a dict, not {type(value).__name__}")
    return value


def encode_object(value: object, what: str, hide: Hide = None) -> str:
    return encode_json(require_object(value, what), what, hide)


def encode_json(value: object, what: str, hide: Hide = None) -> str:
    try:
        min_size, _ = _measure(value, 0, {})
        # Escapes and floats can make the text seven times that. Refuse it before it takes the memory.
        if min_size * 7 > MAX_BYTES and _exact_size(value, {}) > MAX_BYTES:
            raise _Unstorable(TOO_LARGE, has_path=False)
        text = _to_text(value)
    except _Unstorable as error:
        raise InvalidInputError(place(what, error.path, hide) + str(error)) from None
    except (RecursionError, ValueError) as error:  # the interpreter's own limits, if they were set lower
        raise InvalidInputError(f"{what} cannot be stored: {error}") from None
    return _fitted(text, what)


def _fitted(text: str, what: str) -> str:
    try:
        size = len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        text = _escape_surrogates(text)
        size = len(text.encode())
    if size > MAX_BYTES:
        raise InvalidInputError(f"{what} {TOO_LARGE}")
    return text


def place(start: str, path: Sequence[str | int], hide: Hide = None, *, dotted: bool = True) -> str:
    """A path within a value as messages show it, such as `data.items[3]`."""
    for step in path:
        if isinstance(step, str) and hide and hide(step):
            start += "[...]"
        elif dotted and isinstance(step, str) and step.isidentifier() and len(step) <= 80:
            start += f".{step}"
        else:
            start += f"[{step!r:.80}]"
    return start


def decode(stored: object) -> Any:
    """The inverse of `encode`. Raises ValueError on damage."""
    return stored if isinstance(stored, bytes) else decode_json(stored)


def decode_json(text: object) -> Any:
    if not isinstance(text, str):
        raise ValueError("not text")
    if "\\" in text and "\\uD" in text:  # searching for one character first is much faster
        text = _keep_surrogates_apart(text)
    try:
        if text[:1] == "{" and text[-1] == "}":  # the usual value, for which `decode` takes twice as long
            value, end = _decoder.raw_decode(text)
            if end == len(text):
                return value
        return _decoder.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def decode_object(text: object) -> dict[str, Any]:
    value = decode_json(text)
    if not isinstance(value, dict):
        raise ValueError("not an object")
    return value


def damaged(what: str) -> CorruptError:
    return CorruptError(f"{what} is damaged; overwrite it, {RECOVER}")


def same(one: Any, other: Any) -> bool:
    """Equality of decoded values by JSON type: 1 is 1.0, but is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(item, other[key]) for key, item in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


# UTF-8 cannot hold a surrogate, so it is escaped. JSON readers join an escaped high and low one into a single
# character, which is not the string we were given: an upper-case low escape marks the pairs to leave apart.
def _escape_surrogates(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\u{code:04x}" if code < 0xDC00 else f"\\u{code:04X}"

    return re.sub("[\ud800-\udfff]", escape, text)


def _keep_surrogates_apart(text: str) -> str:
    def unescape_low(match: re.Match[str]) -> str:
        return match[1] + chr(int(match[2], 16)) if match[1] else match[0]

    return re.sub(r"\\\\|(\\ud[89ab][0-9a-f]{2})\\u(D[C-F][0-9A-F]{2})", unescape_low, text)


class _Unstorable(Exception):
    """Why a value is refused. If one part of it is at fault, `path` leads there."""

    def __init__(self, reason: str, *, has_path: bool) -> None:
        super().__init__(f": {reason}" if has_path else f" {reason}")
        self.has_path = has_path
        self.path: list[str | int] = []


def _measure(value: object, depth: int, seen: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Check that `value` is JSON. Returns a lower bound on its size as text, and how many levels it nests.

    A container is walked once however often it occurs, so a small value that expands enormously is
    refused before any text is made.
    """
    if not isinstance(value, _CONTAINERS):
        return _scalar_size(value), 0
    measured = seen.get(id(value))
    if measured is None:
        if depth >= MAX_DEPTH:
            raise _Unstorable(TOO_DEEP, has_path=False)
        size, levels = 1, 0
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict):
                if not isinstance(key, str):
                    raise _Unstorable(f"{type(key).__name__} key; keys must be str", has_path=True)
                size += len(key) + 3
            # Most items are text, None or empty. A call for each would make a write of messages much slower.
            if type(item) is str:
                size += len(item) + 3
            elif item is None:
                size += 5
            elif type(item) in _CONTAINERS and not item:
                size += 2
                levels = levels or 1
            else:
                try:
                    item_size, item_levels = _measure(item, depth + 1, seen)
                except _Unstorable as error:
                    if error.has_path:
                        error.path.insert(0, key)
                    raise
                size += item_size + 1
                levels = max(levels, item_levels)
            if size > MAX_BYTES:
                raise _Unstorable(TOO_LARGE, has_path=False)
        measured = seen[id(value)] = size, levels + 1
    if depth + measured[1] > MAX_DEPTH:
        raise _Unstorable(TOO_DEEP, has_path=False)
    return measured


def _exact_size(value: object, seen: dict[int, int]) -> int:
    """The bytes of a valid value as text. What is shared is measured once, and a long string in chunks."""
    if isinstance(value, str) and len(value) <= _SHORT:
        return _string_size(value) + 2
    if isinstance(value, float):
        return len(float.__repr__(value))
    if value is None or isinstance(value, bool):
        return 5 if value is False else 4
    if isinstance(value, int) and value.bit_length() <= _SHORT:
        return len(int.__repr__(value))
    if (known := seen.get(id(value))) is not None:
        return known
    if isinstance(value, str):
        size = 2 + sum(_string_size(value[start : start + _CHUNK]) for start in range(0, len(value), _CHUNK))
    elif isinstance(value, dict | list | tuple):
        size = 1 if value else 2
        for item in itertools.chain(value, value.values()) if isinstance(value, dict) else value:
            size += _exact_size(item, seen) + 1
            if size > MAX_BYTES:
                break
    else:
        size = len(_to_text(value))
    seen[id(value)] = size
    return size


def _string_size(text: str) -> int:
    return len(_to_text(text).encode(errors="backslashreplace")) - 2


def _scalar_size(value: object) -> int:
    if isinstance(value, str):
        if len(value) > MAX_BYTES:
            raise _Unstorable(TOO_LARGE, has_path=False)
        return len(value) + 2
    if value is None:
        return 4
    if isinstance(value, int):
        if abs(value) >= _INTEGER_BOUND:
            raise _Unstorable(f"int of more than {MAX_DIGITS:,} digits; store it as a str", has_path=True)
        return max(1, value.bit_length() // 4)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _Unstorable(f"{value} is not a finite float; use None or a str", has_path=True)
        return 3
    raise _Unstorable(f"{type(value).__name__} is not JSON; convert it first", has_path=True)
