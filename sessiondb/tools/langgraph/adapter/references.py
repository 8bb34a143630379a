"""The tags by which a stored value refers to a thread's log and its pages of bytes.

    {"$entries": [1, 12, -3, -4], "$check": 7}   in a list, the entries 1 to 12 and then -3 to -4
    {"$entry": 12, "$check": 7}                  one entry; with "$content", only its field of that name
    {"$page": "bytes/NAME"}                      the bytes in that page

The number n is the nth entry of the branch main, and -n that of the branch state. `$check` is the CRC-32 of the ids of
each range's last entry, so that a branch which was rewound and has grown again is noticed. These are numbers because a
policy's rules would now and then match an id.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sessiondb.tools.langgraph.adapter.memory import Item
from sessiondb.tools.langgraph.adapter.tagged import is_fixed

MAIN, STATE = "main", "state"
SIGNS = {MAIN: 1, STATE: -1}

Reference = dict[str, Any]


def to_items(items: Sequence[Item]) -> Reference:
    ends: list[int] = []
    last_ids: list[str] = []
    for number, id, _ in items:
        if ends and number == ends[-1] + (1 if number > 0 else -1):
            ends[-1], last_ids[-1] = number, id
        else:
            ends += number, number
            last_ids.append(id)
    return {"$entries": ends, "$check": _check(last_ids)}


def to_item(item: Item) -> Reference:
    return {"$entry": item.number, "$check": _check([item.id])}


def is_to_entries(value: Any) -> bool:
    return type(value) is dict and ("$entries" in value or "$entry" in value)


def is_only_entries(value: Any) -> bool:
    """Whether it is a list that the log has all of."""
    return type(value) is list and all(type(part) is dict and "$entries" in part for part in value)


def ranges(reference: Reference) -> list[range]:
    ends = reference["$entries"] if "$entries" in reference else [reference["$entry"]] * 2
    pairs = zip(ends[::2], ends[1::2], strict=True)
    return [range(first, last + 1) if first > 0 else range(first, last - 1, -1) for first, last in pairs]


def numbers(reference: Reference) -> list[int]:
    return [number for stretch in ranges(reference) for number in stretch]


def fits(reference: Reference, items: dict[int, Item]) -> bool:
    return bool(reference["$check"] == _check([items[stretch[-1]].id for stretch in ranges(reference)]))


def within(value: Any) -> Iterator[Reference]:
    """Those to entries and those to pages, at any depth."""
    if type(value) is dict and (is_to_entries(value) or "$page" in value):
        yield value
    elif type(value) in (dict, list):
        for part in value.values() if type(value) is dict else value:
            yield from within(part)


def replace(value: Any, change: Callable[[Any], Reference | None]) -> Any:
    """A copy of a stored value, in which each part for which `change` gives a reference is that reference."""
    if reference := change(value):
        return reference
    if type(value) is list:
        return [replace(part, change) for part in value]
    if type(value) is not dict:
        return value
    if "$map" in value:
        return {"$map": [{**pair, "value": replace(pair["value"], change)} for pair in value["$map"]]}
    return {key: part if is_fixed(key) else replace(part, change) for key, part in value.items()}


def _check(ids: list[str]) -> int:
    return zlib.crc32(" ".join(ids).encode())
