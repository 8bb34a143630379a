"""OpenCode's database. Its rows change in place, and an undo deletes them.

release 1    session       message, part
release 2    session_v2    session_message

The file also holds credentials, so no other table is read.
"""

import base64
import contextlib
import heapq
import os
import re
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from sessiondb import values
from sessiondb.core.ledger import mark
from sessiondb.messages.parts import NAMED_BY_USER, Title, dicts, inner, string
from sessiondb.records import is_time, to_datetime
from sessiondb.tools.opencode.view import ROW, TURN, type_of
from sessiondb.transfer.importing.databases import Database, DatabaseFormat, quoted
from sessiondb.transfer.importing.job import Job, stamp
from sessiondb.transfer.importing.parsing import without
from sessiondb.transfer.importing.records import Item, Transcript, files_named, store
from sessiondb.transfer.importing.transcripts import MAIN, Record, TranscriptWriter, home
from sessiondb.transfer.landing.sources import Source

_TIMES = ("time_created", "time_updated")
_SESSION, _MESSAGE = ("id", "directory", *_TIMES), ("id", "session_id", "data", *_TIMES)
_NEEDED = (
    {"session": _SESSION, "message": _MESSAGE, "part": (*_MESSAGE, "message_id")},
    {"session_v2": _SESSION, "session_message": (*_MESSAGE, "type", "seq")},
)
_UNTITLED = re.compile(r"(?:New|Child) session - [-\dT:.]+Z")


def _readable(database: Database) -> list[str]:
    whole = (each for each in _NEEDED if all(database.has(table, *columns) for table, columns in each.items()))
    return [table for each in whole for table in each]


def _tables(database: Database) -> list[str]:
    """All, so that nobody looks into them, but for one to which a later release may move messages."""
    return [table for table in database.columns if table != "session_part"] if _readable(database) else []


def _load(job: Job, database: Database) -> None:
    tables = _readable(database)
    rows = " UNION ALL ".join(
        f"SELECT id, time_created FROM {name}" for name in tables if name in ("session", "session_v2")
    )
    ids = [id for (id,) in database.rows(f"SELECT id FROM ({rows}) GROUP BY id ORDER BY min(time_created), id")]
    database.each_session(job, ids, "session", partial(_add, job, database, tables, {}))


def _add(job: Job, database: Database, tables: list[str], oldest: dict[object, str], id: str) -> None:
    """`oldest` gains the first session to begin with a message of each time."""
    own = [row for name in ("session_v2", "session") if name in tables for row in _rows(database, name, "id = ?", id)]
    if not own:  # deleted meanwhile
        return
    row = max(own, key=lambda row: _number(row["time_updated"]))
    figures = "count(*), total(time_updated), max(time_updated), min(time_created)"
    states = [
        next(database.rows(f"SELECT {figures} FROM {name} WHERE session_id = ?", id))
        for name in tables
        if name not in ("session", "session_v2")
    ]
    # A fork has new ids, and in release 1 names no original. Subagents that start together are no forks.
    began = min((first for *_, first in states if isinstance(first, int)), default=None)
    changed = max(map(_number, (row["time_updated"], *(state[2] for state in states))))
    title = string(row, "title")
    # A new title leaves the times alone. One byte of a digest is too little to test guesses at it.
    seen = stamp([], states, row["time_updated"], len(title), mark(title) % 256)
    root = id if row.get("parent_id") else began
    ancestors = {string(row, "fork_session_id"), oldest.setdefault(root or id, id)} - {"", id}
    source = Source("opencode", None, True, root, tuple(sorted(ancestors)), seen, changed * 1000)
    store(
        job,
        Transcript(
            id,
            source,
            partial(_items, database, tables, id),
            string(row, "directory"),
            _time(row["time_created"]),
            string(row, "parent_id") or string(row, "fork_session_id") or None,
            None if _UNTITLED.fullmatch(title) or not title.strip() else Title(NAMED_BY_USER, title),
            {ROW: row},
        ),
    )


def _items(database: Database, tables: list[str], id: str, writer: TranscriptWriter) -> Iterator[Item]:
    """An upgrade copies the messages once, with losses, and either release may go on. So the copies are left out."""
    old = _old_messages(database, id) if "message" in tables else iter(())
    no_copy = " AND time_created NOT IN (SELECT time_created FROM message WHERE session_id = ?1)"
    wanted = f"session_id = ?1{no_copy if 'message' in tables else ''} ORDER BY seq"
    new = _rows(database, "session_message", wanted, id) if "session_message" in tables else iter(())
    ending, has_ended = list[Item](), False
    for message in heapq.merge(old, new, key=lambda message: _number(message["time_created"])):
        data, key, time = inner(message, "data"), str(message["time_created"]), _time(message["time_created"])
        for file in (*dicts(data, "files"), *(inner(part, "data") for part in message.get("parts", ()))):
            _decode_text(file)
        if type_of(message) == "user":
            yield from ending
            ending = []
        if type_of(message) == "user" and "parts" in message:
            # Release 1 changes a prompt's row at each step. That would make the whole turn new at each import.
            turn = without(message, "parts") | {"type": TURN, "data": {"summary": data.get("summary")}}
            ending = [Item(MAIN, turn, "", repeats=[key])]
            message = without(message, "time_updated") | {"data": without(data, "summary")}
        version = [row.get("time_updated") for row in (message, *message.get("parts", ()))]
        yield Item(MAIN, message, key, time=time, version=version)
        has_ended = data.get("finish") not in (None, "tool-calls", "unknown") or "error" in data
    yield from ending if has_ended else ()


def _decode_text(file: Record) -> None:
    """An attached text becomes `text`, as no policy sees into base64."""
    start, _, encoded = string(file, "url").partition(";base64,")
    field, encoded = ("url", encoded) if start.startswith("data:") else ("data", string(file, "data"))
    if encoded and string(file, "mime").startswith("text/") and "text" not in file:
        with contextlib.suppress(ValueError):
            file["text"] = base64.b64decode(encoded, validate=True).decode()
            del file[field]


def _old_messages(database: Database, id: str) -> Iterator[Record]:
    """Never by id alone, whose time field wraps round."""
    for message in _rows(database, "message", "session_id = ? ORDER BY time_created, id", id):
        yield message | {
            "parts": list(_rows(database, "part", "message_id = ? ORDER BY time_created, id", message["id"]))
        }


def _rows(database: Database, table: str, condition: str, id: object) -> Iterator[Record]:
    """`data` stays text if it is no JSON."""
    names = sorted(database.columns[table])
    for fields in database.rows(f"SELECT {', '.join(map(quoted, names))} FROM {table} WHERE {condition}", id):
        row = {
            name: field.decode(errors="replace") if isinstance(field, bytes) else field
            for name, field in zip(names, fields, strict=True)
        }
        with contextlib.suppress(ValueError):
            row |= {"data": values.decode_json(data)} if isinstance(data := row.get("data"), str) else {}
        yield row


def _number(milliseconds: object) -> int:
    return milliseconds if isinstance(milliseconds, int) and is_time(milliseconds * 1000) else 0


def _time(milliseconds: object) -> datetime | None:
    return to_datetime(number * 1000) if (number := _number(milliseconds)) else None


def _homes() -> list[str]:
    """Each channel of releases has a file of its own."""
    folder = os.path.join(home("XDG_DATA_HOME", "~/.local/share"), "opencode")
    usual = os.path.join(folder, os.environ.get("OPENCODE_DB") or "opencode.db")
    return list(dict.fromkeys([usual, *files_named("opencode*.db", folder)]))


FORMAT = DatabaseFormat(_tables, _load, usual_name=r"opencode(?:-[-.\w]+)?\.db", homes=_homes)
