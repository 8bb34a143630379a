"""The `labels` table."""

from sessiondb.engine import Transaction


def of_session(tx: Transaction, key: int) -> dict[str, str]:
    return dict(tx.all("SELECT name, value FROM labels WHERE session_key = ? ORDER BY name", key))


def has(tx: Transaction, key: int, name: str) -> bool:
    return tx.one("SELECT 1 FROM labels WHERE session_key = ? AND name = ?", key, name) is not None


def put(tx: Transaction, key: int, name: str, value: str) -> None:
    tx.change_one(
        "INSERT INTO labels (session_key, name, value) VALUES (?, ?, ?) "
        "ON CONFLICT (session_key, name) DO UPDATE SET value = excluded.value",
        key,
        name,
        value,
    )


def delete(tx: Transaction, key: int, name: str) -> None:
    """Of one that is there."""
    tx.change_one("DELETE FROM labels WHERE session_key = ? AND name = ?", key, name)
