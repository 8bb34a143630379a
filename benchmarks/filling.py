"""Large stores, filled by SQL: through the API a million sessions would take a quarter of an hour."""

import json
import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from measuring import MESSAGE

import sessiondb
from sessiondb import ProcessId
from sessiondb.rows import checksums

SCOPES = 10

_SESSIONS_PER_STEP = 1_000  # so that the tables are mixed in the file, as they are after real use
_SAMPLE = 100
_SCATTER = 2_654_435_761  # odd, so that no two ids are alike
_STATEMENTS = (
    f"""INSERT INTO sessions (key, scope, id, uid, revision, write_order, protocol, created_at, updated_at, last_seq,
        owner_pid, owner_started, owner_boot, owner_namespace, owner_host)
    SELECT n, 'project' || (n % {SCOPES}), printf('%08x', n * {_SCATTER} % (1 << 32)), lower(hex(randomblob(16))), 3,
        :time + n, 0, :time + n, :time + n, :entries, :pid, :started + n, :boot, :namespace, :host FROM step""",
    "INSERT INTO session_data SELECT n, 1, '{}', NULL FROM step",
    "INSERT INTO labels SELECT n, 'user', 'u' || (n % :users), NULL FROM step WHERE :users",
    "INSERT INTO pages SELECT n, 'tab', 2, :time + n, :message, NULL, NULL FROM step WHERE :page",
    "INSERT INTO runs SELECT n, n, NULL, false, NULL FROM step",
    """INSERT INTO entries SELECT n << 28 | depth, n, printf('%08x%08x', depth, random() & 0xffffffff), depth,
        'message', :time + n, length(:message), :message, NULL, NULL FROM step CROSS JOIN depths""",
    "INSERT INTO branches SELECT n, 'main', n << 28 | :entries, NULL FROM step",
)
_TABLES = """WITH RECURSIVE step (n) AS (SELECT :first UNION ALL SELECT n + 1 FROM step WHERE n < :last),
    depths (depth) AS (SELECT 1 UNION ALL SELECT depth + 1 FROM depths WHERE depth < :entries) """


def name(number: int) -> tuple[str, str]:
    """The scope and the id of a session."""
    return f"project{number % SCOPES}", f"{number * _SCATTER % 2**32:08x}"


def _give_checksums(connection: sqlite3.Connection, numbers: range) -> None:
    """So that reads check them, as in a store that was filled through the API."""
    connection.create_function("checksum_of", -1, lambda *columns: checksums.of(columns))
    connection.execute(
        "UPDATE sessions SET label_count = (SELECT count(*) FROM labels WHERE session_key = key), branch_count = 1, "
        "source_count = 0 WHERE key BETWEEN ? AND ?",
        (numbers[0], numbers[-1]),
    )
    for table in checksums.TABLES:
        connection.execute(f"UPDATE {table.name} SET checksum = checksum_of({table.columns}) WHERE checksum IS NULL")


def fill(path: Path, numbers: range, *, entries: int, page: bool, dead: bool = False, users: int = 0) -> None:
    """Adds sessions, labelled in turn with so many `users`. A dead one's owner is this pid with another start time."""
    sessiondb.connect(path).close()
    me = ProcessId.current()
    owner = {**vars(me), "started": (me.started or 0) + 10**6} if dead else dict.fromkeys(vars(me))
    message = json.dumps(MESSAGE, separators=(",", ":"))
    given = {"time": int((time.time() - 3600) * 1e6), "entries": entries, "page": page, "message": message, **owner}
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode=OFF; PRAGMA cache_size=-200000; BEGIN")
        for first in numbers[::_SESSIONS_PER_STEP]:
            step = {"first": first, "last": min(first + _SESSIONS_PER_STEP - 1, numbers[-1])}
            for statement in _STATEMENTS:
                connection.execute(_TABLES + statement, given | step | {"users": users})
        _give_checksums(connection, numbers)
        connection.commit()
        connection.execute("PRAGMA journal_mode=WAL")
    with sessiondb.connect(path, readonly=True) as db:
        for scope, id in map(name, random.choices(numbers, k=_SAMPLE)):
            session = db.get(id, scope=scope, dead=True)
            assert session is not None and (db.get(id, scope=scope) is None) == dead
            assert [entry.data for entry in session.entries()] == [MESSAGE] * entries
            assert dict(session.pages) == ({"tab": MESSAGE} if page else {})
