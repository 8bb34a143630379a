"""Which items a search's filter keeps, and which namespaces a listing's conditions do."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.store.base import MatchCondition

from sessiondb import InvalidInputError

Test = Callable[[Any], bool]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def fields_test(wanted: Mapping[str, Any]) -> Test:
    """Made before anything is read, so that a bad filter fails whatever the store holds."""
    if not isinstance(wanted, Mapping) or not all(isinstance(key, str) for key in wanted):
        raise InvalidInputError("a filter must be a dict with str keys, such as {'score': {'$gt': 3}}")
    tests = {key: _test(item) for key, item in wanted.items()}
    return lambda value: isinstance(value, dict) and all(test(_field(value, key)) for key, test in tests.items())


def meets(path: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    parts = path[:size] if condition.match_type == "prefix" else path[len(path) - size :]
    return len(path) >= size and all(wanted in ("*", part) for wanted, part in zip(condition.path, parts, strict=True))


def _test(wanted: Any) -> Test:
    if isinstance(wanted, dict) and any(str(key).startswith("$") for key in wanted):
        tests = [_operator_test(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, dict):
        return fields_test(wanted)
    if isinstance(wanted, list):
        tests = list(map(_test, wanted))
        return lambda value: (
            isinstance(value, list) and len(value) == len(tests) and all(map(operator.call, tests, value))
        )
    return lambda value: value == wanted


def _operator_test(name: str, operand: Any) -> Test:
    if name == "$eq":
        return lambda value: value == operand
    if name == "$ne":
        return lambda value: value is not None and value != operand
    if name not in _ORDERS:
        raise InvalidInputError(f"a filter has no operator {name!r}; use $eq, $ne, {', '.join(_ORDERS)}")
    if not isinstance(operand, str | int | float):
        raise InvalidInputError(f"{name} takes a number or a str, not {type(operand).__name__}")
    return functools.partial(_is_ordered, _ORDERS[name], operand)


def _is_ordered(order: Callable[[Any, Any], bool], operand: str | float, value: Any) -> bool:
    """Text is compared with text. A number is compared with numbers, and with text that spells one."""
    if isinstance(operand, str):
        return isinstance(value, str) and order(value, operand)
    try:
        return order(float(value) if isinstance(value, str) else value, operand)
    except (TypeError, ValueError):
        return False


def _field(value: dict[str, Any], key: str) -> Any:
    """None if it is missing. A key that the value lacks is read as a path, such as `address.city`."""
    if key in value:
        return value[key]
    found: Any = value
    for step in key.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return found
