"""The revisions of sessions, for those who poll them."""

from collections.abc import Sequence

from sessiondb.engine import Transaction
from sessiondb.rows import sessions

_KEYS_PER_QUERY = 512  # before 3.32, SQLite takes at most 999 parameters


def of_session(tx: Transaction, key: int) -> int:
    """For a session that this transaction has just found."""
    found = of_sessions(tx, [key]).get(key)
    if not isinstance(found, int):
        raise sessions.out_of_order()
    return found


def of_sessions(tx: Transaction, keys: Sequence[int]) -> dict[int, int]:
    """By key. A session that has gone is left out."""
    found: dict[int, int] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        batch = keys[start : start + _KEYS_PER_QUERY]
        # Padded to a power of two, so that a few prepared statements serve every length.
        count = 1 << (len(batch) - 1).bit_length()
        sql = f"SELECT key, revision FROM sessions WHERE key IN ({', '.join('?' * count)})"
        found.update(tx.all(sql, *batch, *[batch[0]] * (count - len(batch))))
    return found
