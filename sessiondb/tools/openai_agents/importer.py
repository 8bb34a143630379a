"""The OpenAI Agents SDK's `SQLiteSession` database. Each session lands as `SessionDBSession` would have written it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from sessiondb import values
from sessiondb.core.ledger import mark
from sessiondb.transfer.importing.databases import Database, DatabaseFormat, quoted
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.parsing import time_or_none
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.matching import Given
from sessiondb.transfer.landing.sources import Source
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput

_BRANCHES = "message_structure"  # `AdvancedSQLiteSession` has the items of all branches in one table, and this too


def _pairs(database: Database) -> dict[str, str | None]:
    """Each table of items, with its table of sessions. Their names are the program's choice."""
    pairs = {}
    for table in database.columns:
        if database.has(table, "id", "session_id", "message_data", "created_at"):
            linked = [name for (name,) in database.rows('SELECT "table" FROM pragma_foreign_key_list(?)', table)]
            fitting = (name for name in linked if database.has(name, "session_id", "created_at", "updated_at"))
            pairs[table] = next(fitting, None)
    return pairs


def _has_branches(database: Database, items: str) -> bool:
    sql = 'SELECT 1 FROM pragma_foreign_key_list(?) WHERE "table" = ? COLLATE NOCASE'
    return database.has(_BRANCHES, "session_id", "message_id", "branch_id", "sequence_number") and bool(
        list(database.rows(sql, _BRANCHES, items))
    )


def _tables(database: Database) -> list[str]:
    pairs = _pairs(database)
    branches = [_BRANCHES for items in pairs if _has_branches(database, items)]
    return [*pairs, *filter(None, pairs.values()), *branches]


def _load(job: Job, database: Database) -> None:
    for items, sessions in _pairs(database).items():
        sql = " UNION ".join(f"SELECT DISTINCT session_id FROM {quoted(name)}" for name in (items, sessions) if name)
        ids = [id for (id,) in database.rows(sql)]
        database.each_session(job, ids, "session", partial(_add, job, database, items, sessions))


def _add(job: Job, database: Database, items: str, sessions: str | None, id: Any) -> None:
    def fill(intake: Intake) -> None:
        sql = f"SELECT created_at, updated_at FROM {quoted(sessions or '')} WHERE session_id = ?"
        rows = list(database.rows(sql, id)) if sessions else []
        created, updated = map(time_or_none, rows[0]) if rows else (None, None)
        for branch, number, text, given_time in _items(database, items, id):
            time = time_or_none(given_time) or updated or job.modified_at()
            try:
                item = values.decode_json(text.decode())
            except ValueError as error:
                if str(error) in ("NaN", "Infinity", "-Infinity"):  # which the SDK does read
                    raise BadInput(f"item {number} has a number that is not finite") from None
                job.warn(None, f"session {job.quote(id)}: item {number} is not JSON; left out, as the SDK leaves it")
                continue
            intake.lines.append(branch, Given(item, time, mark(f"{number} {given_time}")))
            created, updated = min(created or time, time), max(updated or time, time)
        updated = updated or created or job.modified_at()
        intake.describe(Description({}, created or updated, updated))

    job.add(job.scope, id, fill, Source("openai-agents"))


def _items(database: Database, table: str, id: str) -> Iterator[Any]:
    columns = "CAST(m.id AS INTEGER), CAST(coalesce(m.message_data, '') AS BLOB), m.created_at"
    plain = f"SELECT 'main', {columns} FROM {quoted(table)} m WHERE m.session_id = ?1"
    if not _has_branches(database, table):
        yield from database.rows(f"{plain} ORDER BY m.id", id)
        return
    # A plain `SQLiteSession` may have written to the same tables.
    placed = f"SELECT message_id FROM {_BRANCHES} WHERE session_id = ?1"
    order = f"{_BRANCHES} s JOIN {quoted(table)} m ON m.id = s.message_id AND m.session_id = s.session_id"
    yield from database.rows(
        f"SELECT s.branch_id, {columns} FROM {order} WHERE s.session_id = ?1 ORDER BY s.branch_id, s.sequence_number",
        id,
    )
    branch = "unplaced" if list(database.rows(f"{placed} LIMIT 1", id)) else "main"
    for _, *item in database.rows(f"{plain} AND m.id NOT IN ({placed}) ORDER BY m.id", id):
        yield branch, *item


FORMAT = DatabaseFormat(_tables, _load)
