"""Reads files as people really save them: UTF-8 or UTF-16, with or without a BOM, LF or CRLF."""

import codecs
import io
import json
import os
import re
import stat
from collections.abc import Callable, Generator, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

from sessiondb import values
from sessiondb.formats.report import BadInput

# Room for the largest value, also as base64.
LONGEST_LINE = LARGEST_DOCUMENT = 128 * 1024 * 1024

_PIECE = 1024 * 1024
_PROGRESS_STEP = 64 * 1024
_NAMED_UTC = re.compile(r"(?<=\d) ?(?:UTC|GMT)(?:([+-][\d:]+))?$")

TextFile: TypeAlias = "io.TextIOWrapper[io.BufferedReader]"

# Bytes that are not text become NUL, which JSON refuses: they spoil their own line and no other.
codecs.register_error("sessiondb-nul", lambda error: ("\0", getattr(error, "end", 0)))


class Line(NamedTuple):
    number: int
    text: str
    finished: bool  # it ends in LF

    def parse(self) -> Any:
        return parse_json(self.text.rstrip("\r\n"), self.number)


def open_bytes(path: str) -> io.BufferedReader:
    """Only a regular file: a pipe may never answer, and cannot be read twice."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise BadInput("not a regular file; save what it holds to one first")
    return open(path, "rb")


def encoding_of(start: bytes) -> str:
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def open_text(path: str) -> TextFile:
    """Lines end at LF only: U+2028 occurs raw inside JSON strings."""
    raw = open_bytes(path)
    return io.TextIOWrapper(raw, encoding_of(raw.peek(2)), "sessiondb-nul", newline="\n")


def lines(path: str, on_read: Callable[[int], object] | None = None) -> Generator[Line, None, None]:
    """The lines of a regular file that are not blank."""
    with open_text(path) as file:
        yield from lines_of(file, on_read)


def lines_of(file: TextFile, on_read: Callable[[int], object] | None = None) -> Iterator[Line]:
    """From its start, also if it has been read before."""
    file.seek(0)
    untold = 0
    for number, text in enumerate(iter(lambda: _next_line(file), ""), 1):
        if text is None:
            raise BadInput("the line is longer than 128 MiB", number)
        untold += len(text)
        if on_read and untold >= _PROGRESS_STEP:
            on_read(file.buffer.tell())
            untold = 0
        if not text.isspace():
            yield Line(number, text, text.endswith("\n"))


def _next_line(file: TextFile) -> str | None:
    """None if it is too long. Read in pieces, as one wide character makes a whole string four times as large."""
    pieces, size = [], 0
    while piece := file.readline(_PIECE):
        size += len(piece) if piece.isascii() else len(piece.encode())
        if size > LONGEST_LINE:
            return None
        pieces.append(piece)
        if piece.endswith("\n"):
            break
    return "".join(pieces)


def document(path: str) -> Any:
    """The one JSON value that a file holds."""
    if os.stat(path).st_size > LARGEST_DOCUMENT:
        raise BadInput("the file is larger than 128 MiB")
    with open_text(path) as file:
        content = file.read(LARGEST_DOCUMENT)
    if not content or content.isspace():
        raise BadInput("the file is empty")
    return parse_json(content)


def parse_json(text: str, first_line: int = 1) -> Any:
    try:
        return values.decode_json(text)
    except json.JSONDecodeError as error:
        undecodable = text[error.pos : error.pos + 1] == "\0"
        cause = "not UTF-8 text" if undecodable else f"not valid JSON ({error.msg.removesuffix(' at')})"
        raise BadInput(f"{cause} at column {error.colno}", first_line + error.lineno - 1) from None
    except ValueError as error:
        raise BadInput(f"not valid JSON ({error})", first_line) from None


def parse_time(value: object, what: str) -> datetime:
    """ISO 8601 with any spelling of its zone. Without one it is ambiguous, and refused."""
    try:
        moment = _from_iso(value.strip().upper()) if isinstance(value, str) else None
        if moment and moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        moment = None
    raise BadInput(f"{what} has no time zone; add Z if it is UTC" if moment else f"{what} is not an ISO 8601 time")


def _from_iso(text: str) -> datetime:
    if not text.endswith("Z"):
        text = _NAMED_UTC.sub(lambda match: match[1] or "Z", text)
    return datetime.fromisoformat(text)
