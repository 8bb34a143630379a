"""Checks on what callers pass in. Each returns the argument in the form that is stored."""

import contextlib
import math
import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeAlias

from sessiondb.errors import InvalidInputError
from sessiondb.process import ProcessId
from sessiondb.records import ANY, Name, from_datetime

Scope: TypeAlias = str | os.PathLike[str]
Owner: TypeAlias = int | ProcessId

# In bytes of UTF-8. Together a scope and an id must fit in one PostgreSQL index entry.
MAX_ID = 512
MAX_PAGE_NAME = 1024
MAX_SCOPE = 2000
MAX_LABEL_KEY, MAX_LABEL_VALUE = 128, 1024

MAX_LABELS = 256
TOOL_PROTOCOLS = range(7101, 7200)  # reserved
MAX_INTEGER = 2**63 - 1
MAX_SECONDS = 1e9

_URI = "file://"


def text(value: object, what: str, longest: int, *, may_be_empty: bool = False) -> str:
    if type(value) is str and value.isascii() and 0 < len(value) <= longest and "\0" not in value:
        return value
    if not isinstance(value, str):
        raise InvalidInputError(f"{what} must be a str, not {type(value).__name__}")
    try:
        encoded = str.encode(value[: longest + 1])
    except UnicodeEncodeError:
        raise InvalidInputError(f"{what} has a surrogate; use valid Unicode") from None
    if len(encoded) > longest:
        raise InvalidInputError(f"{what} is longer than {longest:,} bytes; shorten it")
    if not encoded and not may_be_empty:
        raise InvalidInputError(f"{what} is empty; it needs 1 to {longest:,} bytes")
    if b"\0" in encoded:
        raise InvalidInputError(f"{what} has a NUL character; leave it out")
    return encoded.decode()


def id(value: object, what: str = "id") -> str:
    return text(value, what, MAX_ID)


def optional_id(value: object, what: str = "id") -> str | None:
    return None if value is None else id(value, what)


def page_name(value: object) -> str:
    return text(value, "page name", MAX_PAGE_NAME)


def label_value(value: object) -> str:
    return text(value, "a label's value", MAX_LABEL_VALUE, may_be_empty=True)


def labels(value: object, *, is_filter: bool = False) -> dict[str, Any]:
    """Each value is a str or None, or in a filter ANY."""
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"labels must be a dict, not {type(value).__name__}")
    if len(value) > (most := MAX_LABELS if is_filter else 2 * MAX_LABELS):  # a change may remove as many as it sets
        raise InvalidInputError(f"a session has at most {MAX_LABELS} labels, so give no more than {most}")
    return {
        text(key, "a label's key", MAX_LABEL_KEY): (
            item if item is None or (is_filter and item is ANY) else label_value(item)
        )
        for key, item in value.items()
    }


def scope(value: object) -> str:
    if isinstance(value, os.PathLike):
        return _scope_of_path(os.path.realpath(path(value, "scope")))
    if isinstance(value, str) and os.path.isabs(value) and not value.isprintable() and _has_raw_bytes(value):
        return _scope_of_path(path(value, "scope"))  # as from os.getcwd() or a command line
    return text(value, "scope", MAX_SCOPE, may_be_empty=True)


def _has_raw_bytes(path: str) -> bool:
    """Whether the path has undecodable bytes, which Python represents as these surrogates."""
    return any("\udc80" <= character <= "\udcff" for character in path)


def _scope_of_path(path: str) -> str:
    """The path itself. If that is not UTF-8 or is too long, a `file:` URI, which no absolute path can equal."""
    with contextlib.suppress(InvalidInputError):
        return text(path, "scope", MAX_SCOPE)
    import hashlib
    from urllib.parse import quote

    raw = os.fsencode(path)
    uri = _URI + quote(raw)
    digest = "#" + hashlib.sha256(raw).hexdigest()
    return uri if len(uri) <= MAX_SCOPE else uri[: MAX_SCOPE - len(digest)] + digest


def path_of_scope(scope: str) -> str:
    """The path that gave this scope, unless it was shortened. Any other scope is returned as it is."""
    if scope.startswith(_URI):
        from urllib.parse import unquote_to_bytes

        with contextlib.suppress(UnicodeError):
            if _scope_of_path(path := os.fsdecode(unquote_to_bytes(scope.removeprefix(_URI)))) == scope:
                return path
    return scope


def name(scope_: object, id_: object) -> Name:
    return Name(scope(scope_), id(id_))


def path(value: object, what: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InvalidInputError(f"{what} must be a path, not {type(value).__name__}")
    try:
        encoded = os.fsencode(value)
    except UnicodeEncodeError:
        encoded = b""
    if not encoded or b"\0" in encoded:
        raise InvalidInputError(f"{what} is empty or has a character that no path can have")
    return os.fsdecode(encoded)


def count(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= MAX_INTEGER:
        raise InvalidInputError(f"{what} must be a whole number from 0 to 2**63 - 1")
    return int(value)


def optional_count(value: object, what: str) -> int | None:
    return None if value is None else count(value, what)


def optional_time(value: object, what: str) -> int | None:
    """As times are stored."""
    if value is None:
        return None
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidInputError(f"{what} must be a datetime with a time zone, such as datetime.now(UTC)")
    return from_datetime(value)


def seconds(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_SECONDS:
        raise InvalidInputError(f"{what} must be a number of seconds from 0 to {MAX_SECONDS:,.0f}")
    return float(value)


def wait(value: object) -> float:
    return math.inf if value == math.inf else seconds(value, "wait")


def lease(value: object) -> float | None:
    if value is None:
        return None
    if length := seconds(value, "lease"):
        return length
    raise InvalidInputError("lease must be more than 0 seconds; pass None for a claim without one")


def owner(value: object) -> ProcessId | None:
    if value is None:
        return None
    if isinstance(value, int):
        return ProcessId.of(value)
    if not isinstance(value, ProcessId):
        raise InvalidInputError(f"owner must be a pid or a ProcessId, not {type(value).__name__}")
    for number in (value.pid, 0 if value.started is None else value.started):
        if isinstance(number, bool) or not isinstance(number, int) or abs(number) > MAX_INTEGER:
            raise InvalidInputError("an owner's pid and start time must be integers of at most 64 bits")
    for field in (value.boot, value.namespace, value.host):
        if field is not None:
            text(field, "an owner's boot, namespace or host", MAX_ID, may_be_empty=True)
    return value
