"""Checks on the operations that a store is given, and the form in which their values are kept."""

import dataclasses
import datetime
import enum
import sys
import uuid
from collections.abc import Mapping
from typing import Any

from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    Op,
    PutOp,
    SearchOp,
    validate_op_namespace,
)

from sessiondb import InvalidInputError
from sessiondb.tools.langgraph.adapter.namespace import LONGEST_KEY, LONGEST_PATH, Put

_LONGEST_TTL = 10**9  # minutes


def checked(op: Op) -> Op:
    if not isinstance(op, Op):
        raise InvalidInputError(f"a batch takes GetOp, SearchOp, PutOp and ListNamespacesOp, not {type(op).__name__}")
    paths = [c.path for c in op.match_conditions or ()] if isinstance(op, ListNamespacesOp) else [op[0]]
    if not all(isinstance(path, tuple | list) for path in paths):  # each letter of a str would be taken for a part
        raise InvalidInputError("a namespace must be a tuple of str, such as ('users', 'ada')")
    validate_op_namespace(op)
    if isinstance(op, GetOp | PutOp) and not isinstance(op.key, str):
        raise InvalidInputError(f"a key must be a str, not {type(op.key).__name__}")
    return op


def to_put(op: PutOp) -> Put | None:
    if op.value is None:
        return None
    if op.ttl is not None and not (isinstance(op.ttl, int | float) and 0 <= op.ttl <= _LONGEST_TTL):
        raise InvalidInputError("ttl must be a number of minutes, 0 or more, or None")
    if not op.namespace:
        raise InvalidNamespaceError("an item's namespace cannot be empty")
    for what, text, longest in [("namespace", ".".join(op.namespace), LONGEST_PATH), ("key", op.key, LONGEST_KEY)]:
        if len(text.encode(errors="surrogatepass")) > longest:
            raise InvalidInputError(f"an item's {what} may have at most {longest} bytes")
    if not isinstance(op.value, Mapping):
        raise InvalidInputError(f"an item's value must be a dict, not {type(op.value).__name__}")
    return Put(dict(as_json(op.value, "value")), None if op.ttl is None else round(op.ttl * 60e6))


def as_json(value: Any, what: str) -> Any:
    """Convert the types that LangGraph's SQL stores do. Writing refuses whatever else is not JSON."""

    def convert(item: Any) -> Any:
        match item:
            case enum.Enum():
                return convert(item.value)
            case Mapping():
                return {key: convert(field) for key, field in item.items()}
            case list() | tuple():
                return list(map(convert, item))
            case datetime.date() | datetime.time():
                return item.isoformat()
            case uuid.UUID():
                return str(item)
        if dataclasses.is_dataclass(type(item)):
            return {field.name: convert(getattr(item, field.name)) for field in dataclasses.fields(item)}
        return item

    try:
        return convert(value)
    except RecursionError:
        raise InvalidInputError(f"the {what} contains itself, or is nested too deeply") from None


def window_of(op: SearchOp | ListNamespacesOp) -> slice:
    start = count(op.offset, "offset")
    return slice(start, min(start + count(op.limit, "limit"), sys.maxsize))


def count(value: object, what: str) -> int:
    if not isinstance(value, int) or value < 0:
        raise InvalidInputError(f"{what} must be a whole number, 0 or more")
    return min(value, sys.maxsize)
