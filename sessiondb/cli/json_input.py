"""Reads the JSON that a command is given, as an argument or on standard input."""

import json
import os
import sys
from collections import Counter
from typing import Any

import click

from sessiondb import values
from sessiondb.cli import options
from sessiondb.cli.exits import Failure, Status
from sessiondb.system import text


def read(argument: str | None) -> Any:
    """With None or "-", from standard input. What is JSON but cannot be stored is left for the store to refuse."""
    if argument is None or argument == "-":
        return _parse(_standard_input(is_named=argument == "-"), "standard input")
    return _parse(os.fsencode(argument), "the argument")  # its own bytes, so that the locale does not matter


def _standard_input(*, is_named: bool) -> bytes:
    if sys.stdin is None or (sys.stdin.isatty() and not is_named):  # waiting for typing would look like a hang
        raise click.UsageError("Give the JSON as an argument, or pipe it in.")
    try:
        content = sys.stdin.buffer.read(values.MAX_BYTES + 1)
    except OSError as error:
        raise Failure(f"cannot read standard input: {error.strerror or error}") from error
    if len(content) > values.MAX_BYTES:
        raise Failure(f"standard input {values.TOO_LARGE}", Status.USAGE)
    return content


def _parse(content: bytes, source: str) -> Any:
    """No message quotes a value, which may be a secret."""
    try:
        return json.loads(text.decode(content), object_pairs_hook=_object)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        cause = f"is not {error.encoding.upper()} text at line {line}; convert it to UTF-8"
    except json.JSONDecodeError as error:
        cause = _syntax_error(error)
    except _RepeatedKey as error:
        cause = f"has the key {_shown(error.args[0])!r} twice in one object; keep one"
    except RecursionError:
        cause = f"is nested more than {values.MAX_DEPTH} levels deep"
    except ValueError:  # the only other one is Python's limit on integers
        cause = f"has a number of more than {values.MAX_DIGITS:,} digits; write it as a string"
    raise Failure(f"{source} {cause}", Status.USAGE)


def _syntax_error(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "is empty; give one JSON value"
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#", "```")):
        cause = "a comment or a code fence; leave it out"
    elif before.endswith(",") and rest.startswith(("]", "}")):
        cause = "a comma before the closing bracket; leave it out"
    elif error.msg == "Extra data":
        cause = "more follows the first value; give only one"
    elif not before and error.msg == "Expecting value":
        cause += """; text needs double quotes, as in '"hello"'"""
    return f"is not JSON at line {error.lineno}, column {error.colno}: {cause[0].lower()}{cause[1:]}"


class _RepeatedKey(Exception):
    """An object has this key twice. Letting the last one win would drop the other's value in silence."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


def _shown(key: str) -> str:
    if policy := options.policy():
        from sessiondb.core import scanning

        key = scanning.masked(policy._in_force(""), key)
    return key[:80]
