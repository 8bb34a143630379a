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

`references` has more tags, which refer to what is stored elsewhere.
"""

import base64
import dataclasses
import functools
import hashlib
import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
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

_MAX_MEASURED = 100_000
_measured_messages: set[str] = set()  # their ids


class Serialized(NamedTuple):
    """A serializer's output."""

    kind: str
    data: bytes
    is_standard: bool  # LangGraph's own msgpack, which can be taken apart
    plain: tuple[str, bytes]  # before any encryption, which gives other bytes each time

    def digest(self) -> bytes:
        return hashlib.sha256(self.plain[1]).digest() + self.plain[0].encode()


def serialize(serde: SerializerProtocol, value: Any) -> Serialized:
    kind, data = _serialized(serde, value)
    is_standard = isinstance(serde, JsonPlusSerializer) and kind in ("msgpack", "null")
    plain = serde.serde.dumps_typed(value) if isinstance(serde, EncryptedSerializer) else (kind, data)
    return Serialized(kind, data, is_standard, plain)


def encode(serde: SerializerProtocol, value: Any) -> Any:
    return Encoder().encode(serialize(serde, value))


def decode(serde: SerializerProtocol, stored: Any) -> Any:
    return Decoder().decode(serde, stored)


def unpack(data: bytes) -> Any:
    """Objects stay packed, so none is built."""
    return ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)


def pack(value: Any) -> bytes:
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


def is_fixed(key: str) -> bool:
    """Whether the text under this key is part of the encoding, and means nothing once it is altered."""
    return _is_tag(key) and key != "$value"


def fields_of(packed: bytes) -> Any:
    """Those of a dict or of an object."""
    value = unpack(packed)
    return value if type(value) is dict else unpack(_split(packed)[1])[2]


class Encoder:
    """From msgpack to tagged JSON."""

    def encode(self, serialized: Serialized) -> Any:
        kind, data, is_standard, _ = serialized
        if is_standard:
            return self.from_value(unpack(data)) if data else None
        if "+" in kind:  # how LangGraph names a cipher. As text, its noise would match a policy's rules by chance.
            return {"$serde": kind, "$base64": base64.b64encode(data).decode()}
        return {"$serde": kind, **self.from_bytes(bytes(data))}

    def from_value(self, value: Any) -> Any:
        """Changes `value`, which must be fresh from `unpack`: most of it is JSON already, and is left in place."""
        kind = type(value)
        if kind is dict:
            if (keys := _joined_keys(value)) is None:
                return {"$map": [self._from_pair(key, item) for key, item in value.items()]}
            return self._from_fields(value, keys)
        if kind in _ALWAYS_JSON:
            return value
        if kind is ormsgpack.Ext:
            return self.from_object(pack(value))
        if kind is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        if kind is bytes:
            return self.from_bytes(value)
        return self.from_list(value)

    def from_list(self, values: Sequence[Any]) -> list[Any]:
        return [self.from_value(value) for value in values]

    def from_object(self, packed: bytes) -> dict[str, Any]:
        code, data = _split(packed)
        if code not in _NESTED:
            return {"$ext": code, **self.from_bytes(data)}
        if code not in _OBJECTS:
            return {"$value": self.from_value(unpack(data)), "$ext": code}
        module, name, argument, *method = unpack(data)
        keys = _joined_keys(argument)
        fields = {"$value": self.from_value(argument)} if keys is None else self._from_fields(argument, keys)
        fields["$class"], fields["$ext"] = f"{module}:{name}", code
        if method:
            [fields["$method"]] = method
        return fields

    def from_bytes(self, data: bytes) -> dict[str, str]:
        # Not base64, in which a policy would find nothing.
        try:
            return {"$bytes": data.decode()}
        except UnicodeDecodeError:
            return {"$latin1": data.decode("latin-1")}

    def _from_pair(self, key: Any, value: Any) -> dict[str, Any]:
        return {"key": Encoder().from_value(key), "value": self.from_value(value)}  # a key refers to nothing

    def _from_fields(self, fields: dict[str, Any], keys: str) -> dict[str, Any]:
        for key, item in fields.items():
            if (kind := type(item)) not in _ALWAYS_JSON and (item or kind not in _CONTAINERS):
                fields[key] = self.from_value(item)
        return {"$" + key if key[:1] == "$" else key: item for key, item in fields.items()} if "$" in keys else fields


class Decoder:
    """From tagged JSON to what `pack` turns into the same msgpack again."""

    def decode(self, serde: SerializerProtocol, stored: Any) -> Any:
        try:
            if isinstance(stored, dict) and "$serde" in stored:
                typed = stored["$serde"], self.to_bytes(stored)
            else:
                typed = "msgpack", pack(self.to_value(stored))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise CorruptError("a value in a LangGraph thread is damaged; restore it from a backup") from None
        return serde.loads_typed(typed)

    def to_value(self, stored: Any) -> Any:
        kind = type(stored)
        if kind is list:
            return self.to_list(stored)
        if kind is not dict:
            return stored
        fields, tags, is_escaped = stored.copy(), {}, False
        for key, item in stored.items():
            if item and type(item) in _CONTAINERS:
                fields[key] = self.to_value(item)
            if "$" in key and key[0] == "$":
                if key[1:2] == "$":
                    is_escaped = True
                else:
                    tags[key] = fields.pop(key)
        if is_escaped:
            fields = {key.removeprefix("$"): item for key, item in fields.items()}
        return self.to_tagged(tags, fields) if tags else fields

    def to_list(self, stored: list[Any]) -> list[Any]:
        return [self.to_value(item) for item in stored]

    def to_tagged(self, tags: dict[str, Any], fields: dict[str, Any]) -> Any:
        if "$class" in tags:
            module, _, name = tags["$class"].partition(":")
            parts = [module, name, tags.get("$value", fields)]
            if "$method" in tags:
                parts.append(tags["$method"])
            return ormsgpack.Ext(tags["$ext"], pack(parts))
        if "$ext" in tags:
            return ormsgpack.Ext(tags["$ext"], pack(tags["$value"]) if "$value" in tags else self.to_bytes(tags))
        if "$map" in tags:
            return {_hashable(pair["key"]): pair["value"] for pair in tags["$map"]}
        if "$float" in tags:
            return float(tags["$float"])
        return self.to_bytes(tags)

    def to_bytes(self, tags: dict[str, str]) -> bytes:
        if "$base64" in tags:
            return base64.b64decode(tags["$base64"], validate=True)
        return tags["$latin1"].encode("latin-1") if "$latin1" in tags else tags["$bytes"].encode()


def _serialized(serde: SerializerProtocol, value: Any) -> tuple[str, bytes]:
    if not isinstance(getattr(serde, "serde", serde), JsonPlusSerializer):  # another, such as pickle, may keep sharing
        return serde.dumps_typed(value)
    expansion = _Expansion(value)
    if expansion.repeated > MAX_BYTES:
        raise InvalidInputError("a value of the graph repeats more than 64 MiB of its own parts; keep each once")
    try:
        return serde.dumps_typed(value)
    except (TypeError, ValueError, RecursionError):
        if expansion.is_too_deep:
            raise InvalidInputError(
                f"a value of the graph is nested more than {MAX_DEPTH} levels deep, or contains itself"
            ) from None
        raise


def _split(packed: bytes) -> Any:
    """The code and the data of an extension value."""
    return ormsgpack.unpackb(packed, ext_hook=lambda *parts: parts)


def _is_tag(key: str) -> bool:
    return key.startswith("$") and not key.startswith("$$")


def _joined_keys(value: Any) -> str | None:
    """None unless it is a dict whose keys are all text."""
    try:
        return "".join(value) if type(value) is dict else None
    except TypeError:
        return None


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if type(key) is list else key


class _Expansion:
    """How much a value grows when its shared parts are written out, which the serializer does without a limit.

    `repeated` is a lower bound in bytes. It leaves out short text, what lies too deep, and objects of unknown kinds.
    It also leaves out messages that have passed before: measuring them at each step took longer than serializing.
    """

    def __init__(self, value: Any) -> None:
        self.is_too_deep = False  # or contains itself
        self.repeated = 0
        self._sizes: dict[int, int | None] = {}  # None while it is being measured
        self._messages: list[str] = []
        self._measure(value, 0)
        if self.repeated <= MAX_BYTES and not self.is_too_deep:
            if len(_measured_messages) > _MAX_MEASURED:
                _measured_messages.clear()
            _measured_messages.update(self._messages)

    def _measure(self, value: Any, depth: int) -> int:
        known = self._sizes.get(id(value), 0)
        if known is None or depth > MAX_DEPTH:
            self.is_too_deep = True
            return 1
        if known:
            self.repeated += known
            return known
        if isinstance(value, (str, bytes, bytearray)):
            size = len(value) + 1
        else:
            self._sizes[id(value)], size = None, 2
            for part in _parts(value):
                kind = type(part)
                if kind is str and len(part) < 64:  # the commonest parts, without a call for each
                    size += len(part) + 1
                elif kind in _SCALARS or (kind in _CONTAINERS and not part):
                    size += 1
                elif not (id_of_message := part.id if BaseMessage in kind.__mro__ else None):
                    size += self._measure(part, depth + 1)
                elif id_of_message not in _measured_messages:
                    self._messages.append(id_of_message)
                    size += self._measure(part, depth + 1)
        self._sizes[id(value)] = size
        return size


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return (*value, *value.values())
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return tuple(value)  # at once, as a node may be changing it
    return [getattr(value, name, None) for name in _fields(value.__class__)]


@functools.lru_cache(maxsize=256)
def _fields(kind: type) -> tuple[str, ...]:
    # By name: `Send` is in the package `langgraph`, which the extra does not install.
    if any((base.__module__, base.__name__) == ("langgraph.types", "Send") for base in kind.__mro__):
        return ("arg",)
    if isinstance(fields := getattr(kind, "__pydantic_fields__", None), dict):
        return tuple(name for name, field in fields.items() if not field.exclude)
    return tuple(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else ()
