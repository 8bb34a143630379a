"""How large a value is once its shared parts are written out, which LangGraph's serializer does without a limit."""

import dataclasses
import functools
from collections import deque
from collections.abc import Iterable
from typing import Any

# The store's documented limits on a value.
MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200

_SCALARS = frozenset({int, float, bool, type(None)})
_TEXTS = (str, bytes, bytearray)
_PLAIN = frozenset({dict, list})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


class Expansion:
    """`size` is a floor in bytes. It leaves out what lies too deep, and objects of kinds that it does not know."""

    def __init__(self, value: Any) -> None:
        self.is_too_deep = False  # or contains itself
        self._sizes: dict[int, int | None] = {}  # None while it is being measured
        self.size = self._measure(value, 0)

    def _measure(self, value: Any, depth: int) -> int:
        if isinstance(value, _TEXTS):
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
            kind = type(part)
            if kind is str:  # the commonest parts take no call
                size += len(part) + 1
            elif kind in _SCALARS or (kind in _PLAIN and not part):
                size += 1
            elif (size := size + self._measure(part, depth + 1)) > MAX_BYTES:
                break
        self._sizes[id(value)] = size
        return size


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return (*value, *value.values())
    if isinstance(value, _COLLECTIONS):
        return value
    return [getattr(value, name, None) for name in _fields(value.__class__)]


@functools.lru_cache(maxsize=256)
def _fields(kind: type) -> tuple[str, ...]:
    # By name: `Send` is in the package `langgraph`, which the extra does not install.
    if any((base.__module__, base.__name__) == ("langgraph.types", "Send") for base in kind.__mro__):
        return ("arg",)
    if isinstance(fields := getattr(kind, "__pydantic_fields__", None), dict):
        return tuple(name for name, field in fields.items() if not field.exclude)
    return tuple(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else ()
