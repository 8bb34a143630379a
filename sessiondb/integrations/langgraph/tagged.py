"""Converts the output of LangGraph's serializer to JSON that people and policies can read, and back.

The serializer alone takes objects apart and builds them again, so its types and its allowlists hold. What JSON cannot
say is a dict with tags, which are keys that begin with one `$`. A user's key that begins so gets a second.

    {"content": "hi", "$class": "module:Name", "$ext": 5}   an object, by its fields; some also have a "$method"
    {"$value": [1, 2], "$class": "builtins:set", "$ext": 0}  an object, by its argument
    {"$value": [...], "$ext": 7}                            another of the serializer's extension types
    {"$map": [{"key": 1, "value": "a"}]}                    a dict with a key that is not a str
    {"$float": "nan"}
    {"$bytes": "text"}, {"$latin1": "..."}                  bytes that are UTF-8, and others
    {"$serde": "pickle", "$latin1": "..."}                  output that is not the standard msgpack, as bytes
    {"$serde": "msgpack+aes", "$base64": "..."}             ciphertext
"""

import base64
import dataclasses
import functools
import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from sessiondb import CorruptError, InvalidInputError

# The store's documented limits on a value.
MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200

_OBJECTS = range(6)  # extension types that hold a module, a name, an argument and perhaps a method
_NESTED = range(9)  # those known to hold msgpack
_SCALARS = frozenset({int, float, bool, type(None)})
_ALWAYS_JSON = frozenset({str, int, bool, type(None)})
_CONTAINERS = frozenset({dict, list})


class _Ext(NamedTuple):
    """A msgpack extension value."""

    code: int
    data: bytes


def encode(serde: SerializerProtocol, value: Any) -> Any:
    kind, data = _serialized(serde, value)
    if isinstance(serde, JsonPlusSerializer) and kind in ("msgpack", "null"):
        return _to_json(_unpack(data)) if data else None
    if "+" in kind:  # how LangGraph names a cipher. As text, its noise would match a policy's rules by chance.
        return {"$serde": kind, "$base64": base64.b64encode(data).decode()}
    return {"$serde": kind, **_bytes_to_json(data)}


def decode(serde: SerializerProtocol, stored: Any) -> Any:
    try:
        if isinstance(stored, dict) and "$serde" in stored:
            typed = stored["$serde"], _bytes_from_json(stored)
        else:
            typed = "msgpack", _pack(_from_json(stored))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise CorruptError("a value in a LangGraph thread is damaged; restore it from a backup") from None
    return serde.loads_typed(typed)


def is_fixed(key: str) -> bool:
    """Whether the text under this key is part of the encoding, and means nothing once it is altered."""
    return _is_tag(key) and key != "$value"


def _serialized(serde: SerializerProtocol, value: Any) -> tuple[str, bytes]:
    if not isinstance(getattr(serde, "serde", serde), JsonPlusSerializer):  # another, such as pickle, may keep sharing
        return serde.dumps_typed(value)
    expanded = _ExpandedSize(value)
    if expanded.size > MAX_BYTES:
        raise InvalidInputError("a value of the graph is larger than 64 MiB; split it, or keep it in a file")
    try:
        return serde.dumps_typed(value)
    except (TypeError, ValueError, RecursionError):
        if expanded.is_too_deep:
            raise InvalidInputError(
                f"a value of the graph is nested more than {MAX_DEPTH} levels deep, or contains itself"
            ) from None
        raise


def _is_tag(key: str) -> bool:
    return key.startswith("$") and not key.startswith("$$")


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Ext, option=ormsgpack.OPT_NON_STR_KEYS)


def _pack(value: Any) -> bytes:
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


def _to_json(value: Any) -> Any:
    """Changes `value`, which must be fresh from `_unpack`: most of it is JSON already, and is left in place."""
    kind = type(value)
    if kind is dict:
        if (keys := _joined_keys(value)) is None:
            return {"$map": [{"key": _to_json(key), "value": _to_json(item)} for key, item in value.items()]}
        return _fields_to_json(value, keys)
    if kind in _ALWAYS_JSON:
        return value
    if kind is _Ext:
        return _ext_to_json(*value)
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if kind is bytes:
        return _bytes_to_json(value)
    return [_to_json(item) for item in value]


def _joined_keys(value: Any) -> str | None:
    """None unless it is a dict whose keys are all text."""
    try:
        return "".join(value) if type(value) is dict else None
    except TypeError:
        return None


def _fields_to_json(fields: dict[str, Any], keys: str) -> dict[str, Any]:
    for key, item in fields.items():
        if (kind := type(item)) not in _ALWAYS_JSON and (item or kind not in _CONTAINERS):
            fields[key] = _to_json(item)
    return {"$" + key if key[:1] == "$" else key: item for key, item in fields.items()} if "$" in keys else fields


def _ext_to_json(code: int, data: bytes) -> dict[str, Any]:
    if code not in _NESTED:
        return {"$ext": code, **_bytes_to_json(data)}
    if code not in _OBJECTS:
        return {"$value": _to_json(_unpack(data)), "$ext": code}
    module, name, argument, *method = _unpack(data)
    keys = _joined_keys(argument)
    fields = {"$value": _to_json(argument)} if keys is None else _fields_to_json(argument, keys)
    fields["$class"], fields["$ext"] = f"{module}:{name}", code
    if method:
        [fields["$method"]] = method
    return fields


def _bytes_to_json(data: bytes) -> dict[str, str]:
    # Not base64, in which a policy would find nothing.
    try:
        return {"$bytes": data.decode()}
    except UnicodeDecodeError:
        return {"$latin1": data.decode("latin-1")}


def _from_json(stored: Any) -> Any:
    kind = type(stored)
    if kind is list:
        return [_from_json(item) for item in stored]
    if kind is not dict:
        return stored
    fields, tags, is_escaped = stored.copy(), {}, False
    for key, item in stored.items():
        if item and type(item) in _CONTAINERS:
            fields[key] = _from_json(item)
        if "$" in key and key[0] == "$":
            if key[1:2] == "$":
                is_escaped = True
            else:
                tags[key] = fields.pop(key)
    if is_escaped:
        fields = {key.removeprefix("$"): item for key, item in fields.items()}
    return _from_tags(tags, fields) if tags else fields


def _from_tags(tags: dict[str, Any], fields: dict[str, Any]) -> Any:
    if "$class" in tags:
        module, _, name = tags["$class"].partition(":")
        parts = [module, name, tags.get("$value", fields)]
        if "$method" in tags:
            parts.append(tags["$method"])
        return ormsgpack.Ext(tags["$ext"], _pack(parts))
    if "$ext" in tags:
        return ormsgpack.Ext(tags["$ext"], _pack(tags["$value"]) if "$value" in tags else _bytes_from_json(tags))
    if "$map" in tags:
        return {_hashable(pair["key"]): pair["value"] for pair in tags["$map"]}
    if "$float" in tags:
        return float(tags["$float"])
    return _bytes_from_json(tags)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if type(key) is list else key


def _bytes_from_json(tags: dict[str, str]) -> bytes:
    if "$base64" in tags:
        return base64.b64decode(tags["$base64"], validate=True)
    return tags["$latin1"].encode("latin-1") if "$latin1" in tags else tags["$bytes"].encode()


class _ExpandedSize:
    """How large a value is once its shared parts are written out, which the serializer does without a limit.

    `size` is a lower bound in bytes. It leaves out what lies too deep, and objects of unknown kinds.
    """

    def __init__(self, value: Any) -> None:
        self.is_too_deep = False  # or contains itself
        self._sizes: dict[int, int | None] = {}  # None while it is being measured
        self.size = self._measure(value, 0)

    def _measure(self, value: Any, depth: int) -> int:
        if isinstance(value, (str, bytes, bytearray)):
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
            if kind is str:  # the commonest parts, without a call for each
                size += len(part) + 1
            elif kind in _SCALARS or (kind in _CONTAINERS and not part):
                size += 1
            elif (size := size + self._measure(part, depth + 1)) > MAX_BYTES:
                break
        self._sizes[id(value)] = size
        return size


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return (*value, *value.values())
    if isinstance(value, (list, tuple, set, frozenset, deque)):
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
