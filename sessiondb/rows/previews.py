"""Reads a value only if it is small, for a listing."""

from sessiondb.engine import Transaction


def page_text(tx: Transaction, key: int, name: str, most_bytes: int) -> object:
    """The page's JSON. None if it is larger, holds bytes or is missing."""
    size = tx.connection.byte_length.format("value")
    sql = f"SELECT value FROM pages WHERE session_key = ? AND name = ? AND {size} <= ?"
    columns = tx.one(sql, key, name, most_bytes)
    return columns[0] if columns else None
