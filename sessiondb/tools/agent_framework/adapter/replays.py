"""Tells a transcript that is given again from an exchange that is said again. In doubt, a message is new."""

import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

Values = Sequence[dict[str, Any]]

_POSITIONAL_ID = re.compile(r"msg_\d+")  # which compaction makes up, anew in each run
_MARKER = re.compile(r"\[REDACTED:[^\]]*\]")


def may_replay(given: Values) -> bool:
    return any(_id(message) or message["role"] == "assistant" for message in given)


def replayed(stored: Values, given: Values, limit: int) -> int:
    """How many of `given`, at most `limit`, lead up to where `stored` ends: after all of it, or after a last part."""
    for end in itertools.chain(range(len(stored), limit + 1), range(min(len(stored) - 1, limit), 0, -1)):
        size = min(end, len(stored))
        old, new = stored[len(stored) - size :], given[end - size : end]
        if all(map(_is_same, old, new)):
            roles = [message["role"] for message in new]
            has_ids = any(_id(one) and _id(other) for one, other in zip(old, new, strict=True))
            # Without ids, one exchange by itself may be said twice. It is old only if the conversation goes on from it.
            if has_ids or ("assistant" in roles and (end < len(given) or "user" in roles[roles.index("assistant") :])):
                return end
    return 0


def retraced(stored: Values, given: Values, limit: int) -> int:
    """The same for a transcript that goes back, to regenerate or edit, or once did: `stored` has more, in between."""
    end = at = 0
    while end < limit:
        # Further on, the last that is asked may only be the same words again.
        places = range(at, len(stored)) if end < limit - 1 or _id(given[end]) else range(at, len(stored))[:1]
        if (found := next((place for place in places if _is_same(stored[place], given[end])), None)) is None:
            break
        end, at = end + 1, found + 1
    goes_on = end < len(given) and any(message["role"] == "assistant" for message in given[:end])
    return end if goes_on or (end and _id(given[end - 1]) == _id(stored[at - 1]) is not None) else 0


def polled(stored: Values, given: Values) -> int:
    """How many of a background response's messages are as the last poll gave them. One that has grown is new."""
    old, new = ([[each.get("role"), each.get("contents")] for each in values] for values in (stored, given))
    return max((size for size in range(1, len(new) + 1) if _matches(old[-size:], new[:size])), default=0)


def _id(message: dict[str, Any]) -> object:
    id = message.get("message_id")
    return None if _POSITIONAL_ID.fullmatch(str(id)) else id


def _is_same(stored: dict[str, Any], given: dict[str, Any]) -> bool:
    """A policy's marker stands for any text, as the caller's transcript still has what it replaced."""
    if _id(stored) and _id(given):
        return _matches(_id(stored), _id(given))
    return stored.get("role") == given["role"] and _matches(stored.get("contents"), given["contents"])


def _matches(stored: object, given: object) -> bool:
    if stored == given:
        return True
    first, *others = _MARKER.split(json.dumps(stored, sort_keys=True))
    if not others:
        return False
    pattern = re.escape(first) + "".join(f"(?>.*?{re.escape(piece)})" for piece in others[:-1])
    return bool(re.fullmatch(f"{pattern}.*{re.escape(others[-1])}", json.dumps(given, sort_keys=True)))
