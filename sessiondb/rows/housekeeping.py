"""The one row of `housekeeping`, and the rows that a deletion by hand leaves behind."""

import os
from typing import NamedTuple

from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError

# The shell has foreign keys off, so deleting a session there leaves its rows in these.
_CHILD_TABLES = ("session_data", "pages", "branches", "labels", "forks")


class Housekeeping(NamedTuple):
    """When the last automatic prune and the last scrub happened."""

    pruned_at: int
    pruned_through: int
    deletions: int
    scrubbed_state: str | None


def read(tx: Transaction) -> Housekeeping:
    columns = tx.one("SELECT pruned_at, pruned_through, deletions, scrubbed_state FROM housekeeping")
    if columns is None or not all(isinstance(number, int) for number in columns[:3]):
        raise CorruptError(f"the housekeeping row is missing or damaged; {RECOVER}")
    return Housekeeping(*columns)


def begin_pass(tx: Transaction, last_began: int, now: int, through: int) -> bool:
    """False if another process has begun one since `last_began`."""
    sql = "UPDATE housekeeping SET pruned_at = ?, pruned_through = ? WHERE pruned_at = ?"
    return bool(tx.execute(sql, now, through, last_began))


def deletions(tx: Transaction) -> object:
    """Changes when a session or entries are deleted, and with a move, a redaction or a draft's change of owner."""
    return tx.one("SELECT deletions FROM housekeeping")


def count_deletion(tx: Transaction) -> None:
    tx.change_one("UPDATE housekeeping SET deletions = deletions + 1")


def record_scrub(tx: Transaction, state: str) -> None:
    tx.execute("UPDATE housekeeping SET scrubbed_state = ?", state)


def record_redaction(tx: Transaction) -> None:
    """So that the next scrub does not think that nothing has changed, and no search index outlives the old text."""
    record_scrub(tx, f"redacted {os.urandom(8).hex()}")


def last_erasure(tx: Transaction) -> object:
    """Changes with each scrub and redaction, and differs between a store and its copy."""
    return tx.one("SELECT scrubbed_state FROM housekeeping")


def orphaned_keys(tx: Transaction) -> list[int]:
    selects = (f"SELECT session_key FROM {table} WHERE {_orphaned(table)}" for table in _CHILD_TABLES)
    return [key for (key,) in tx.all(" UNION ".join(selects))]


def delete_orphans(tx: Transaction, key: int) -> None:
    for table in _CHILD_TABLES:
        tx.execute(f"DELETE FROM {table} WHERE session_key = ? AND {_orphaned(table)}", key)
    count_deletion(tx)


def _orphaned(table: str) -> str:
    return f"NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.key = {table}.session_key)"
