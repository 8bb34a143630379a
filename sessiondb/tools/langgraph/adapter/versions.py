"""Channels' versions: text for LangGraph, numbers in the store.

LangGraph's own savers count in 32 digits and add a random part, so that two branches of a thread never share a version.
`PostgresSaver` finds a value by its version, and any of them compares its next version with ours, so ours are alike.
They are stored as floats, which are short, and in which a policy's rules find no card number:

    "00000000000000000000000000000012.034567891"    12.034567891

In a checkpoint of a graph that has run, a stored int, or 32 digits alone, is a bare count: it comes from a release that
added no random part.
"""

import re
import secrets
import zlib
from collections.abc import Callable, Mapping
from typing import Any

_DIGITS = 9  # of the random part. A float keeps 15, so a count from a million on is stored as text.
_OURS = re.compile(r"0{26}[0-9]{6}\.[0-9]{9}")
_COUNT = re.compile(r"[0-9]{32}")


def after(current: str | float | None) -> str | float:
    if isinstance(current, int | float):  # a program put it so, and LangGraph cannot compare it with text
        return current + 1
    return _text(int(current.partition(".")[0]) + 1 if current else 1, secrets.randbelow(10**_DIGITS))


def can_shorten(checkpoint: Mapping[str, Any]) -> bool:
    """False if it has a version that `lengthened` would change, as one that a program made up may."""
    groups = checkpoint["channel_versions"], *checkpoint.get("versions_seen", {}).values()
    return not any(type(one) is float or _is_count(one, checkpoint) for group in groups for one in group.values())


def shortened(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    return _mapped(checkpoint, lambda _, one: float(one) if type(one) is str and _OURS.fullmatch(one) else one)


def lengthened(checkpoint: Mapping[str, Any], stored_value: Callable[[str], bytes]) -> dict[str, Any]:
    """A bare count takes its missing part from what is stored for its channel, which tells branches apart too."""

    def lengthen(channel: str, version: Any) -> Any:
        if type(version) is float:
            return f"{version:0{32 + 1 + _DIGITS}.{_DIGITS}f}"
        if not _is_count(version, checkpoint):
            return version
        is_current = version == checkpoint["channel_versions"].get(channel)
        return _text(int(version), zlib.crc32(stored_value(channel)) % 10**_DIGITS if is_current else 0)

    return _mapped(checkpoint, lengthen)


def _text(count: int, part: int) -> str:
    return f"{count:032}.{part:0{_DIGITS}}"


def _is_count(version: Any, checkpoint: Mapping[str, Any]) -> bool:
    is_bare = type(version) is int or (type(version) is str and _COUNT.fullmatch(version))
    return bool(is_bare and checkpoint.get("versions_seen"))


def _mapped(checkpoint: Mapping[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """A copy with `change` applied to each channel and version."""

    def each(versions: Mapping[str, Any]) -> dict[str, Any]:
        return {channel: change(channel, version) for channel, version in versions.items()}

    changed = {**checkpoint, "channel_versions": each(checkpoint["channel_versions"])}
    if "versions_seen" in checkpoint:
        changed["versions_seen"] = {node: each(seen) for node, seen in checkpoint["versions_seen"].items()}
    return changed
