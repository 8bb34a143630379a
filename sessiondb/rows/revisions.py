"""The revisions of sessions, for those who poll them."""

from collections.abc import Iterable

from sessiondb.engine import Engine, Transaction
from sessiondb.rows import sessions
from sessiondb.rows.columns import in_batches


def of_session(tx: Transaction, key: int) -> int:
    """For a session that this transaction has just found."""
    [revision] = tx.one("SELECT revision FROM sessions WHERE key = ?", key) or [None]
    if not isinstance(revision, int):
        raise sessions.out_of_order()
    return revision


def peek(engine: Engine, keys: Iterable[int]) -> dict[int, int]:
    """By key. A session that has gone is left out."""
    found: dict[int, int] = {}
    for marks, batch in in_batches(keys):
        found.update(engine.peek((f"SELECT key, revision FROM sessions WHERE key IN ({marks})", *batch)))
    return found
