"""Reads files as people really save them: UTF-8 or UTF-16, with or without a BOM, LF or CRLF."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sessiondb import values
from sessiondb.formats.report import BadInput

# Room for the largest value, also as base64.
LONGEST_LINE = 128 * 1024 * 1024

# Bytes that are not text become NUL, which JSON refuses: they spoil their own line and no other.
codecs.register_error("sessiondb-nul", lambda error: ("\0", getattr(error, "end", 0)))


class Line(NamedTuple):
    number: int
    text: str
    finished: bool  # it ends in LF

    def parse(self) -> Any:
        return parse_json(self.text.rstrip("\r\n"), self.number)


def open_text(path: str) -> "io.TextIOWrapper[io.BufferedReader]":
    """Lines end at LF only: U+2028 occurs raw inside JSON strings."""
    raw = open(path, "rb")  # noqa: SIM115 - closed with the wrapper
    utf16 = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return io.TextIOWrapper(raw, "utf-16" if utf16 else "utf-8-sig", "sessiondb-nul", newline="\n")


def lines(path: str, on_read: Callable[[int], object] | None = None) -> Iterator[Line]:
    """The lines of a regular file that are not blank."""
    with open_text(path) as file:
        for number, text in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
            if len(text) > LONGEST_LINE:
                raise BadInput("the line is longer than 128 MiB", number)
            if on_read and number % 1000 == 0:
                on_read(file.buffer.tell())
            if not text.isspace():
                yield Line(number, text, text.endswith("\n"))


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
        moment = datetime.fromisoformat(value.strip().upper()) if isinstance(value, str) else None
        if moment and moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        moment = None
    raise BadInput(f"{what} has no time zone; add Z if it is UTC" if moment else f"{what} is not an ISO 8601 time")
