"""Takes typed fields out of parsed JSON. A refusal names the field, never its value, which may be a secret."""

from typing import Any, TypeVar

from sessiondb.formats.report import BadInput

T = TypeVar("T")

_CALLED: dict[type, str] = {str: "a string", int: "a whole number", dict: "an object"}


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise BadInput(f"{what} is missing" if value is None else f"{what} must be {_CALLED[kind]}")
    return value


def required(record: dict[str, Any], name: str, kind: type[T]) -> T:
    return expect(record.get(name), kind, name)


def optional(record: dict[str, Any], name: str, kind: type[T]) -> T | None:
    return None if record.get(name) is None else required(record, name, kind)


def without(record: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in names}
