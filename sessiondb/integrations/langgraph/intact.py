"""Whether a page, as the store's policy left it, is still one that a graph can resume from.

Text may be redacted, and a list of messages or other records may lose some. Anything else that a policy withholds or
alters would load wrongly or not at all: a missing field, half of a ("user", "text") pair, an id, a class name, bytes.
"""

from typing import Any

from sessiondb.integrations.langgraph import layout, tagged

_LINKS = ("namespace", "id", "parent", "pages")
_PLACE = ("channel", "task", "path", "index")


def page(name: str, given: Any, stored: Any) -> bool:
    if stored == given:
        return True
    if name.startswith(layout.CHECKPOINTS):
        return _header(given, stored)
    if name.startswith(layout.WRITES):
        return _writes(given, stored)
    return _value(given, stored, may_drop=not _steers(layout.channel_of(name)))


def _header(given: Any, stored: Any) -> bool:
    return (
        _value(given, stored, may_drop=False)
        and all(stored[field] == given[field] for field in _LINKS)
        # Nothing depends on the time, which a rule for dates would match in every checkpoint.
        and {**stored["checkpoint"], "ts": None} == {**given["checkpoint"], "ts": None}
    )


def _writes(given: list[Any], stored: list[Any]) -> bool:
    left = {write["index"]: write for write in stored}
    for write in given:
        may_drop, kept = not _steers(write["channel"]), left.get(write["index"])
        if kept is None:
            if not may_drop:
                return False
        elif any(kept[field] != write[field] for field in _PLACE) or not _value(write, kept, may_drop=may_drop):
            return False
    return True


def _steers(channel: str) -> bool:
    """LangGraph's own channels go by position: with one answer dropped, the next would meet the wrong interrupt."""
    return channel.startswith("__") and channel not in ("__start__", "__root__")


def _value(given: Any, stored: Any, *, may_drop: bool) -> bool:
    if type(stored) is not type(given):
        return False
    if isinstance(given, dict):
        return stored.keys() == given.keys() and all(
            stored[key] == item
            if isinstance(item, str) and tagged.is_fixed(key)
            else _value(item, stored[key], may_drop=may_drop)
            for key, item in given.items()
        )
    if isinstance(given, list):
        if len(stored) < len(given) and not (may_drop and all(isinstance(item, dict) for item in given)):
            return False
        rest = iter(given)  # each item that is left stems from a later one than the item before it
        return all(any(_value(item, kept, may_drop=may_drop) for item in rest) for kept in stored)
    return True
