"""Reads a file as lines or as one JSON document, and takes typed fields and times out of the JSON.

An error names a field, never its value, which may be a secret.
"""

import itertools
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Generator, Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO, NamedTuple, TypeAlias, TypeVar

import msgspec

from sessiondb import values
from sessiondb.system.text import BAD_BYTES, decode_stream
from sessiondb.transfer.report import BadInput

T = TypeVar("T")
OnRead: TypeAlias = Callable[[int], object]  # told how many bytes of a file have been read

# Room for the largest value, also as base64.
_LONGEST_LINE = _LARGEST_DOCUMENT = 128 * 1024 * 1024
_FIRST_CHUNK, _CHUNK = 4 * 1024, 64 * 1024
_LONE_CR = re.compile(r"[}\]] *\r+ *[{\[]")  # between two values, so never in one JSON document
_NAMED_UTC = re.compile(r"(?<=\d) ?(?:UTC|GMT)(?:([+-][\d:]+))?$")
_decode = msgspec.json.Decoder().decode
_TYPE_NAMES: dict[type, str] = {str: "a string", int: "a whole number", dict: "an object", list: "an array"}


class Truncated(BadInput):
    """A compressed file is cut short or damaged. The lines before this have been read."""


class Line(NamedTuple):
    """A line of a file."""

    number: int
    text: str
    finished: bool  # it ends in LF
    offset: int = 0  # the bytes before it, as UTF-8

    def parse(self) -> Any:
        return _parse_json(self.text.rstrip("\r"), self.number)


def open_bytes(path: str) -> BinaryIO:
    """Only a regular file: a pipe may never answer, and cannot be read twice."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise BadInput("not a regular file; save what it holds to one first")
    return open(path, "rb")


def lines(path: str, on_read: OnRead | None = None, number: int = 1, offset: int = 0) -> Generator[Line, None, None]:
    """Those of a `.zst` file are decompressed. Any other can be read from a later line, if it is plain UTF-8."""
    with open_bytes(path) as file:
        if is_compressed(path):
            yield from _lines(_decompressed(file, on_read))
        else:
            file.seek(offset)
            yield from _lines(_chunks(file, on_read), number, offset)


def is_compressed(path: str) -> bool:
    return path.lower().endswith(".zst")


def lines_of(file: BinaryIO, on_read: OnRead | None = None) -> Iterator[Line]:
    """From the file's start."""
    file.seek(0)
    return _lines(_chunks(file, on_read))


def _lines(chunks: Iterator[bytes], number: int = 1, offset: int = 0) -> Iterator[Line]:
    """The lines that are not blank. They end at LF only: U+2028 occurs raw in JSON strings."""
    # A line is joined only once it is known to fit, as one wide character makes a whole string four times as large.
    parts: list[str] = []
    size = 0
    for piece in decode_stream(chunks):
        for index, part in enumerate(piece.split("\n")):
            if index:
                if (text := "".join(parts)) and not text.isspace():
                    yield Line(number, text, True, offset)
                number, offset, parts, size = number + 1, offset + size + 1, [], 0
            parts.append(part)
            size += len(part) if part.isascii() else len(part.encode())
            if size >= _LONGEST_LINE:
                raise BadInput("the line is longer than 128 MiB", number)
    if size and not (text := "".join(parts)).isspace():
        if number == 1 and _LONE_CR.search(text):
            raise BadInput("its lines end in CR alone; convert them to LF or CRLF")
        yield Line(number, text, False, offset)


def _decompressed(file: BinaryIO, on_read: OnRead | None) -> Iterator[bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.ZstdFile(file) as stream:
            while chunk := stream.read1(_CHUNK):
                yield chunk
                if on_read:
                    on_read(file.tell() - 1)  # the end is told once the file's sessions are committed
    except (zstd.ZstdError, EOFError):
        raise Truncated("the compressed data is damaged or cut short") from None


def _chunks(file: BinaryIO, on_read: OnRead | None = None) -> Iterator[bytes]:
    yield file.read(_FIRST_CHUNK)  # often only the first line is wanted
    while chunk := file.read(_CHUNK):
        yield chunk
        if on_read and len(chunk) == _CHUNK:  # the end is told once the file's sessions are committed
            on_read(file.tell())


def document(path: str) -> Any:
    """The one JSON value that a file holds."""
    if os.stat(path).st_size > _LARGEST_DOCUMENT:
        raise BadInput("the file is larger than 128 MiB")
    with open_bytes(path) as file:
        content = "".join(decode_stream(itertools.islice(_chunks(file), _LARGEST_DOCUMENT // _CHUNK + 1)))
    if not content or content.isspace():
        raise BadInput("the file is empty")
    return _parse_json(content)


def read_object(path: str) -> dict[str, Any]:
    return expect(document(path), dict, "the file's content")


def _parse_json(text: str, first_line: int = 1) -> Any:
    try:
        if "\\uD" not in text:  # which may be one of our own escapes
            return _decode(text)
    except (ValueError, RecursionError):
        pass  # `json` takes lone surrogates too, and says where a fault is
    try:
        return values.decode_json(text)
    except json.JSONDecodeError as error:
        undecodable = text[error.pos : error.pos + 1] == BAD_BYTES
        cause = "not UTF-8 text" if undecodable else f"not valid JSON ({error.msg.removesuffix(' at')})"
        raise BadInput(f"{cause} at column {error.colno}", first_line + error.lineno - 1) from None
    except ValueError as error:
        raise BadInput(f"not valid JSON ({error})", first_line) from None


def parse_time(value: object, what: str) -> datetime:
    """ISO 8601 with any spelling of its zone. Without one it is ambiguous, and refused."""
    text = value.strip().upper() if isinstance(value, str) else ""
    if not text.endswith("Z"):
        text = _NAMED_UTC.sub(lambda match: match[1] or "Z", text)
    try:
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadInput(f"{what} is not an ISO 8601 time") from None
    raise BadInput(f"{what} has no time zone; add Z if it is UTC")


def time_or_none(value: object) -> datetime | None:
    """For a time that a program wrote: in UTC, unless it has a zone. None if it is none that a store can hold."""
    if not isinstance(value, str):
        return None
    try:
        moment = datetime.fromisoformat(value)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        try:
            moment = parse_time(value, "a time")
        except BadInput:
            return None
    return moment if moment.year < 9999 else None


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise BadInput(f"{what} is missing" if value is None else f"{what} must be {_TYPE_NAMES[kind]}")
    return value


def required(record: dict[str, Any], name: str, kind: type[T]) -> T:
    return expect(record.get(name), kind, name)


def optional(record: dict[str, Any], name: str, kind: type[T]) -> T | None:
    return None if record.get(name) is None else required(record, name, kind)


def without(record: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in names}
