"""The `checksum_backlog` table: how far the rows from before there were checksums have been given theirs."""

import json
import time

from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.rows import checksums
from sessiondb.rows.checksums import Table

_KEYS_PER_QUERY = 200
_SECONDS_PER_STEP = 0.03
_COUNT_OWN_ROWS = (
    "UPDATE sessions SET label_count = (SELECT count(*) FROM labels WHERE session_key = sessions.key), "
    "branch_count = (SELECT count(*) FROM branches WHERE session_key = sessions.key), "
    "source_count = (SELECT count(*) FROM sources WHERE session_key = sessions.key) WHERE key = ?"
)


def tables(tx: Transaction) -> dict[Table, str]:
    """Those that are not finished, each with the key of its last finished row. What decides removals is first."""
    found: dict[str, str] = dict(tx.all("SELECT name, through FROM checksum_backlog"))
    return {table: found[table.name] for table in checksums.TABLES if table.name in found}


def count(tx: Transaction) -> int:
    return sum(tx.all(f"SELECT count(*) FROM {table.name} WHERE checksum IS NULL")[0][0] for table in tables(tx))


def step(tx: Transaction) -> None:
    """A short part of the work, for a write that keeps all others out."""
    stop = time.monotonic() + _SECONDS_PER_STEP
    for table, through in tables(tx).items():
        try:
            if not _go_through(tx, table, json.loads(through), stop):
                return
        except (TypeError, ValueError):
            raise CorruptError(f"the keys of the table {table.name} are damaged; {RECOVER}") from None
        tx.execute("DELETE FROM checksum_backlog WHERE name = ?", table.name)


def _go_through(tx: Transaction, table: Table, through: list[object], stop: float) -> bool:
    """Returns whether it reached the end."""
    while True:
        past = f"WHERE ({table.key}) > ({', '.join('?' * len(through))})" if through else ""
        sql = f"SELECT {table.key}, checksum IS NULL FROM {table.name} {past} ORDER BY {table.key} LIMIT ?"
        if not (found := tx.all(sql, *through, _KEYS_PER_QUERY)):
            return True
        for *key, lacks_one in found:
            if key <= through:
                raise ValueError("out of order")
            if lacks_one:
                _sign(tx, table, key)
            through = key
            if time.monotonic() >= stop:
                tx.execute("UPDATE checksum_backlog SET through = ? WHERE name = ?", json.dumps(key), table.name)
                return False


def _sign(tx: Transaction, table: Table, key: list[object]) -> None:
    if table is checksums.SESSIONS:
        tx.change_one(_COUNT_OWN_ROWS, *key)
    for row in tx.all(f"SELECT {table.columns} FROM {table.name} WHERE {table.by_key}", *key):
        tx.change_one(f"UPDATE {table.name} SET checksum = ? WHERE {table.by_key}", checksums.of(row), *key)
