"""Writes a session's main branch as the transcript that it came from."""

import itertools
from typing import BinaryIO

from sessiondb import values
from sessiondb.errors import InvalidInputError
from sessiondb.formats.tools.claude_code.files import MAIN
from sessiondb.formats.tools.claude_code.recognising import is_line
from sessiondb.session import Session

_FIRST_ENTRIES = 100


def export(session: Session, file: BinaryIO) -> list[str]:
    first = (entry.data for entry in itertools.islice(session.entries(), _FIRST_ENTRIES))
    if not any(isinstance(line, dict) and is_line(line) for line in first):
        raise InvalidInputError("the session has no Claude Code transcript; choose another format, such as json")
    not_lines = 0
    for entry in session.entries():
        if isinstance(entry.data, dict):
            file.write(values.encode_json(entry.data, "a line").encode() + b"\n")
        else:
            not_lines += 1
    counts = {
        "entries that are no JSON objects left out": not_lines,
        "subagents and other branches left out": sum(
            bool(tip) for name, tip in session.branches().items() if name != MAIN
        ),
    }
    return [f"{what}: {count:,}" for what, count in counts.items() if count]
