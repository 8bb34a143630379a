"""The SQLite files of Google ADK's `SqliteSessionService` and `DatabaseSessionService`.

Sessions and shared state land as `SessionDBSessionService` would have written them.
"""

import contextlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sessiondb.core.labelling import PINNED
from sessiondb.core.ledger import mark
from sessiondb.tools.adk import mapping
from sessiondb.tools.adk.layout import SESSION, STATE
from sessiondb.transfer.importing.databases import Database, DatabaseFormat
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.parsing import time_or_none
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.matching import Given
from sessiondb.transfer.landing.sources import Source
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput

_VERSIONS = "adk_internal_metadata"  # only `DatabaseSessionService` has it


def _tables(database: Database) -> list[str]:
    if (
        database.has("sessions", "app_name", "user_id", "id", "state", "create_time", "update_time")
        and database.has("events", "app_name", "user_id", "session_id", "id", "invocation_id", "timestamp")
        and database.has("app_states", "app_name", "state", "update_time")
        and database.has("user_states", "app_name", "user_id", "state", "update_time")
    ):
        return ["sessions", "events", "app_states", "user_states", _VERSIONS]
    return []


def _load(job: Job, database: Database) -> None:
    if not database.has("events", "event_data"):
        raise BadInput("has ADK's schema 0, whose events are pickled; convert it with `adk migrate session` first")
    sql = f"SELECT 1 FROM {_VERSIONS} WHERE key = 'schema_version' AND value <> '1'"
    if database.has(_VERSIONS, "key", "value") and list(database.rows(sql)):
        raise BadInput("has a schema of ADK's other than 1, which this release cannot read")
    tables = {"app_states": "app_name", "user_states": "app_name, user_id", "sessions": "app_name, user_id, id"}
    keys = [
        _Key(row) for table, key in tables.items() for row in database.rows(f"SELECT {key} FROM {table} ORDER BY {key}")
    ]
    database.each_session(job, keys, "session", partial(_add, job, database))


class _Key(tuple[Any, ...]):
    """That of an app's state, a user's state or a session."""

    def __str__(self) -> str:
        return "/".join(map(str, self))


def _add(job: Job, database: Database, key: _Key) -> None:
    match key:
        case [app]:
            _add_shared(job, database, mapping.app_state(app), "app_states WHERE app_name = ?", key)
        case [app, user]:
            _add_shared(
                job, database, mapping.user_state(app, user), "user_states WHERE (app_name, user_id) = (?, ?)", key
            )
        case [app, user, id]:
            _add_session(job, database, mapping.chat_scope(app, user), id, key)


def _add_shared(job: Job, database: Database, name: tuple[Any, str], row: str, key: _Key) -> None:
    def fill(state: dict[str, Any], time: datetime, intake: Intake) -> None:
        intake.describe(Description(state, time, time, protocol=STATE))
        intake.set_label(PINNED, "")

    for text, updated in list(database.rows(f"SELECT CAST(state AS BLOB), update_time FROM {row}", *key)):
        if state := _object(text, "its state"):  # `DatabaseSessionService` has an empty row for every user
            job.add(*name, partial(fill, state, _time(updated) or job.modified_at()), Source("adk"))


def _add_session(job: Job, database: Database, scope: str, id: str, key: _Key) -> None:
    def fill(intake: Intake) -> None:
        updated = _time(update_time) or job.modified_at()
        created = _time(create_time) or updated
        intake.describe(Description(_object(state, "its state"), created, updated, protocol=SESSION))
        for event in _events(job, database, key):
            time = _time(event["timestamp"]) or updated
            intake.lines.append(
                "main", Given(mapping.to_entry(event), time, mark(event["id"]), mapping.entry_id(event["id"]))
            )

    sql = "SELECT CAST(state AS BLOB), create_time, update_time FROM sessions WHERE (app_name, user_id, id) = (?, ?, ?)"
    if rows := list(database.rows(sql, *key)):  # unless it was deleted meanwhile
        state, create_time, update_time = rows[0]
        job.add(scope, id, fill, Source("adk"))


def _events(job: Job, database: Database, key: _Key) -> Iterator[dict[str, Any]]:
    """In the order in which the service that wrote them reads them."""
    tie = "id" if database.has(_VERSIONS) else "rowid"
    columns = "CAST(id AS TEXT), CAST(invocation_id AS TEXT), timestamp, CAST(coalesce(event_data, '{}') AS BLOB)"
    sql = f"SELECT {columns} FROM events WHERE (app_name, user_id, session_id) = (?, ?, ?) ORDER BY timestamp, {tie}"
    seen = set()
    for id, invocation, timestamp, text in database.rows(sql, *key):
        what = f"event {job.quote(str(id))}"
        event = _object(text, what) | {"id": id, "invocation_id": invocation}
        if not isinstance(event.get("timestamp"), int | float):
            event["timestamp"] = (time := _time(timestamp)) and time.timestamp()
        if not id or id in seen or invocation is None or event["timestamp"] is None:
            raise BadInput(f"{what} is damaged")
        seen.add(id)
        yield event


def _object(text: bytes | None, what: str) -> dict[str, Any]:
    """A NaN or an infinity becomes None, as it does when the service writes one."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads((text or b"").decode(), parse_constant=lambda _: None), dict):
            return value
    raise BadInput(f"{what} is not a JSON object")


def _time(value: object) -> datetime | None:
    """Seconds since the epoch, or text."""
    if isinstance(value, int | float):
        with contextlib.suppress(OverflowError, OSError, ValueError):
            value = datetime.fromtimestamp(value, UTC).isoformat()
    return time_or_none(value)


FORMAT = DatabaseFormat(_tables, _load)
