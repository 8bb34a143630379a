"""One of Codex's files, and what its header says. There are four generations:

1. A JSON document, with `session` and `items`.
2. Lines: a bare header, then bare items with no times.
3. Lines of `timestamp`, `type` and `payload`, the first of them a `session_meta`.
4. The same with `ordinal`s. A file may begin where part of another ends: its base.
"""

import contextlib
import re
from datetime import datetime
from typing import NamedTuple

from sessiondb import arguments
from sessiondb.tools.codex.importer.home import name_of
from sessiondb.tools.codex.view import CodexView, is_bare_header
from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.transcripts import Record, first_records
from sessiondb.transfer.report import BadInput

_HISTORY_MODES = (None, "legacy", "paginated")
_CWD = re.compile(r"<environment_context>.*?(?:<cwd>|Current working directory: )([^<\n]+)", re.DOTALL)


class Base(NamedTuple):
    """The start of another rollout, up to but not including a line."""

    rollout: str
    end_ordinal: int
    end_offset: int  # in bytes, uncompressed; -1 if it is not given


class Rollout(NamedTuple):
    """A file, with its header checked and parsed."""

    path: str
    thread: str
    created_at: datetime | None
    directory: str | None
    parent: str | None
    base: Base | None
    nickname: str | None  # of a subagent
    records: list[Record] | None  # all of a document's


def is_header(first: Record) -> bool:
    if isinstance(first.get("session"), dict) and isinstance(first.get("items"), list):
        return "id" in first["session"]
    return (first.get("type") == "session_meta" and "payload" in first) or is_bare_header(first)


def open_rollout(job: Job, path: str) -> Rollout:
    header, records = _header(path)
    if (mode := header.get("history_mode")) not in _HISTORY_MODES:
        raise BadInput(
            f"Codex's history_mode {job.quote(str(mode))} is not supported; sessiondb reads 'legacy' and 'paginated'"
        )
    spawn = _field(header, "source", "subagent", "thread_spawn")
    parents = (header.get("parent_thread_id"), _field(spawn, "parent_thread_id"), header.get("forked_from_id"))
    directory = parsing.optional(header, "cwd", str)
    return Rollout(
        path,
        arguments.id(parsing.required(header, "id", str), "the header's id"),
        parsing.time_or_none(header.get("timestamp")),
        directory or next(filter(None, map(_directory, records or first_records(path))), None),
        next((parent for parent in parents if isinstance(parent, str) and parent), None),
        _base(parsing.optional(header, "history_base", dict)),
        nickname if isinstance(nickname := _field(spawn, "agent_nickname"), str) else None,
        records,
    )


def _header(path: str) -> tuple[Record, list[Record] | None]:
    """With the records, if the file is a document. Not just any header counts: a subagent repeats its parent's."""
    first = None if path.lower().endswith(".json") else _first_record(path)
    # If it is torn, the name must do.
    if first is None and (ids := name_of(path)) and any(records := list(first_records(path))):
        payloads = [payload for record in records if isinstance(payload := record.get("payload"), dict)]
        directory = next(filter(None, (payload.get("cwd") for payload in payloads)), None)
        own = (payload for payload in payloads if payload.get("id") == ids.thread)  # the damage came before it
        return next(own, {"id": ids.thread, "cwd": directory}), None
    if first is None or "items" in first:
        document = parsing.read_object(path)
        header = parsing.required(document, "session", dict)
        items = [parsing.expect(item, dict, "an item") for item in parsing.required(document, "items", list)]
        return header, [header, *items]
    if not is_header(first):
        raise BadInput("the header is missing, or is of a generation of Codex after the fourth")
    return parsing.required(first, "payload", dict) if "payload" in first else first, None


def _first_record(path: str) -> Record | None:
    with contextlib.closing(parsing.lines(path)) as lines:
        line = next(lines, None)
    with contextlib.suppress(BadInput):
        if line and isinstance(record := line.parse(), dict):
            return record
    return None


def _base(fields: Record | None) -> Base | None:
    if fields is None:
        return None
    return Base(
        parsing.required(fields, "thread_id", str),  # which is a rollout's id
        parsing.required(fields, "end_ordinal_exclusive", int),
        -1 if (offset := parsing.optional(fields, "end_byte_offset", int)) is None else offset,
    )


def _directory(item: Record) -> str | None:
    """Before generation 3, only the context that was given to the model tells."""
    parts = CodexView.read(item).parts
    return next((found[1] for part in parts if part.kind == "context" and (found := _CWD.match(part.value))), None)


def _field(value: object, *names: str) -> object:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value
