"""The `labels` table. A session's row counts its labels, so that one which has gone missing is noticed."""

from collections.abc import Sequence
from typing import Any

from sessiondb.engine import Transaction
from sessiondb.rows import checksums
from sessiondb.rows.checksums import LABELS
from sessiondb.rows.columns import damaged_or_missing

_OF_SESSION = (
    f"{LABELS.select} WHERE session_key = ? "
    "UNION ALL SELECT label_count, '', NULL, NULL FROM sessions WHERE key = ? ORDER BY 2"
)
_PUT = LABELS.upsert
_COUNT = checksums.counting("label_count") + (
    "WHERE key = ? AND {1} EXISTS (SELECT 1 FROM labels WHERE session_key = ? AND name = ?)"
)


def of_session(tx: Transaction, key: int) -> dict[str, str]:
    found = tx.all(_OF_SESSION, key, key)
    count = found.pop(0)[0] if found and found[0][1:] == ("", None, None) else None
    if (labels := verified(found, count)) is None:
        raise damaged_or_missing(tx, "a label", key)
    return labels


def verified(rows: Sequence[Sequence[Any]], count: int | None) -> dict[str, str] | None:
    """None if one is damaged or missing."""
    is_whole = count in (None, len(rows)) and all(map(checksums.holds, rows))
    return {row[1]: row[2] for row in rows} if is_whole else None


def put(tx: Transaction, key: int, name: str, value: str) -> None:
    tx.change_one(_COUNT.format(1, "NOT"), key, key, name)
    tx.change_one(_PUT, *checksums.signed(key, name, value))


def delete(tx: Transaction, key: int, name: str) -> None:
    """Of one that is there."""
    tx.change_one(_COUNT.format(-1, ""), key, key, name)
    tx.change_one("DELETE FROM labels WHERE session_key = ? AND name = ?", key, name)
