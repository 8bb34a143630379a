"""How large a value is once its shared parts are written out, which LangGraph's serializer does without a limit."""

import dataclasses
from collections import deque
from collections.abc import Iterable
from typing import Any

from langgraph.types import Send

from sessiondb.values import MAX_BYTES, MAX_DEPTH

_SCALARS = frozenset({int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


class Expansion:
    """`size` is a floor in bytes. It leaves out what lies too deep, and objects of kinds that it does not know."""

    def __init__(self, value: Any) -> None:
        self.is_too_deep = False  # or contains itself
        self._sizes: dict[int, int | None] = {}  # None while it is being measured
        self.size = self._measure(value, 0)

    def _measure(self, value: Any, depth: int) -> int:
        if isinstance(value, str | bytes | bytearray):
            return len(value) + 1
        if type(value) in _SCALARS:
            return 1
        known = self._sizes.get(id(value), 0)
        if known is None or depth > MAX_DEPTH:
            self.is_too_deep = True
            return 1
        if known:
            return known
        self._sizes[id(value)], size = None, 2
        for part in _parts(value):
            if (size := size + self._measure(part, depth + 1)) > MAX_BYTES:
                break
        self._sizes[id(value)] = size
        return size


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return (*value, *value.values())
    if isinstance(value, _COLLECTIONS):
        return value
    if isinstance(value, Send):
        return [value.arg]
    if isinstance(fields := getattr(type(value), "__pydantic_fields__", None), dict):
        return [getattr(value, name, None) for name, field in fields.items() if not field.exclude]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()
