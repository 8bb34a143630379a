"""Everything that is printed goes through here, so stored text never reaches a terminal unescaped."""

import base64
import contextlib
import dataclasses
import enum
import io
import json
import os
import re
import sys
from collections.abc import Iterable
from datetime import datetime


def prepare() -> None:
    # Python leaves a closed stream as None, and then prints nothing in silence. Writes to these fail.
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_unwritten() -> None:
    """Else the interpreter would try a failed write again at exit, report it, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def escape(text: str) -> str:
    """Spell out what a terminal would obey or hide: controls, bidi marks, separators and surrogates."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(line: str = "") -> None:
    print(escape(line))


def complain(line: str) -> None:
    # A URL that was given without --db is quoted as an unknown argument or a missing file.
    line = re.sub(r"(://?[^:/@\s]*:)\S*@", r"\1***@", re.sub(r"(?<=password=)[^&\s]+", "***", line))
    with contextlib.suppress(OSError):  # the exit status still tells
        print(f"sessiondb: {escape(line)}", file=sys.stderr, flush=True)


def say_json(value: object, *, one_line: bool = False) -> None:
    print(_json(value, indent=None if one_line else 2))


def say_json_streaming(fields: dict[str, object], name: str, items: Iterable[object]) -> None:
    """An object of `fields` and one more, an array that is printed as it comes, an item a line."""
    print(_json({**fields, name: []}, indent=2).removesuffix("]\n}"), end="")
    separator = ""
    for item in items:
        print(f"{separator}\n    {_json(item)}", end="")
        separator = ","
    print("\n  ]\n}" if separator else "]\n}")


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=True, indent=indent, default=_json_form)


def _json_form(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
