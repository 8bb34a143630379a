"""Finds sessions by the start of their uid. No index has uids, so each query reads the table of sessions."""

from sessiondb.engine import Transaction
from sessiondb.rows import sessions
from sessiondb.rows.sessions import SessionRow


def starting_with(tx: Transaction, prefix: str) -> list[SessionRow]:
    sql = f"{sessions.SELECT} WHERE substr(uid, 1, CAST(? AS INTEGER)) = ? ORDER BY key"
    return [sessions.to_row(tx, columns) for columns in tx.all(sql, len(prefix), prefix)]


def is_used_as_id(tx: Transaction, text: str) -> bool:
    """By a session, as its own or its parent's, or by a claim, in any scope."""
    sql = "SELECT 1 FROM sessions WHERE id = ? OR parent = ? UNION ALL SELECT 1 FROM claims WHERE id = ? LIMIT 1"
    return tx.one(sql, text, text, text) is not None
