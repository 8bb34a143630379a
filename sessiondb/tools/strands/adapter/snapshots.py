"""Bytes to stored values, and a snapshot to its messages and the rest. Each way back gives the same bytes."""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sessiondb import RefusedError
from sessiondb.toolbox import Place
from sessiondb.tools.strands.layout import StrandsLayout

_BEFORE = '"data": {"messages": '
_IDS = re.compile(_BEFORE.replace("{", r"\{") + '"([^"]*)"')
_to_text = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
_scan = json.JSONDecoder().raw_decode


class Snapshot(NamedTuple):
    """An agent's snapshot as text: each message, and what stands before and after their list."""

    before: str
    messages: list[str]
    after: str

    def with_ids(self, ids: Sequence[str]) -> str:
        return f'{self.before}"{" ".join(ids)}"{self.after}'

    def whole(self) -> bytes:
        return f"{self.before}[{', '.join(self.messages)}]{self.after}".encode()


def split(data: bytes, likely: Sequence[str]) -> Snapshot | None:
    """None unless it is laid out as Strands does it. Messages that follow as in `likely` need not be parsed."""
    following = dict(itertools.pairwise(["", *likely]))
    with contextlib.suppress(ValueError, RecursionError):
        text = data.decode()
        start = end = text.index(_BEFORE) + len(_BEFORE)
        messages: list[str] = []
        while text.startswith(opening := ", {" if messages else "[{", end):
            first, guess = end + len(opening) - 1, following.get(messages[-1] if messages else "")
            messages.append(guess if guess and text.startswith(guess, first) else text[first : _scan(text, first)[1]])
            end = first + len(messages[-1])
        if text.startswith(closing := "]" if messages else "[]", end):
            return Snapshot(text[:start], messages, text[end + len(closing) :])
    return None


def split_stored(value: object) -> Snapshot | None:
    """What `with_ids` gave, with the ids as its messages."""
    found = None if isinstance(value, bytes) else _IDS.search(text := unpack(value))
    return Snapshot(text[: found.start(1) - 1], found[1].split(), text[found.end() :]) if found else None


def pack_bytes(data: bytes, *, is_snapshot: bool) -> Any:
    """For a value that is stored whole, and so must not pass for one that is not."""
    with contextlib.suppress(UnicodeDecodeError):
        if not _IDS.search(text := data.decode()) or not is_snapshot:
            return pack(text)
    return data


def pack(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict) and _to_text(value) == text:
            return value
    return text


def unpack(value: object) -> str:
    return value if isinstance(value, str) else _to_text(value)


def require_loadable(place: Place, given: object, stored: object) -> None:
    """Call it in the transaction that stored the value."""
    if stored != given and not StrandsLayout().can_load(place, given, stored):
        raise RefusedError(
            "the policy would change an id or a file in a snapshot, or withhold a part that Strands needs; "
            "nothing was saved, so narrow the rule, or add the field to `keep`"
        )
