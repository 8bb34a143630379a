"""The `temporary_directories` and `moved_directories` tables."""

import re
from typing import Any, TypeGuard

from sessiondb.engine import Transaction
from sessiondb.records import Name
from sessiondb.rows import checksums
from sessiondb.rows.checksums import MOVED, TEMPORARY


def is_temporary(tx: Transaction, name: Name) -> bool:
    """Not if the row that says so is damaged."""
    return any(map(checksums.holds, tx.all(f"{TEMPORARY.select} WHERE scope = ? AND id = ?", *name)))


def temporary(tx: Transaction, scope: str | None, limit: int) -> list[Name]:
    """In random order, so that those which must stay do not keep a bounded pass from the rest."""
    sql = "SELECT scope, id FROM temporary_directories WHERE scope = coalesce(?, scope) ORDER BY random() LIMIT ?"
    found = tx.all(sql, scope, limit)
    return [Name(*columns) for columns in found if all(isinstance(part, str) for part in columns)]  # else damaged


def mark_temporary(tx: Transaction, name: Name) -> None:
    tx.execute(f"{TEMPORARY.insert} ON CONFLICT DO NOTHING", *checksums.signed(*name))


def forget(tx: Transaction, name: Name) -> None:
    tx.execute("DELETE FROM temporary_directories WHERE scope = ? AND id = ?", *name)


def moved_folder(tx: Transaction, digest: str) -> object:
    """The digest of the folder that a move gave the name, or None. It is empty if the row is damaged."""
    row = tx.one(f"{MOVED.select} WHERE digest = ?", digest)
    return row and _moved(row)[1]


def moved_folders(tx: Transaction) -> list[tuple[str, str]]:
    return list(map(_moved, tx.all(f"{MOVED.select} ORDER BY digest")))


def _moved(row: tuple[Any, ...]) -> tuple[str, str]:
    return row[0], row[1] if checksums.holds(row) else ""


def set_moved_folder(tx: Transaction, digest: str, folder: str) -> None:
    tx.execute(MOVED.upsert, *checksums.signed(digest, folder))


def is_digest(value: object) -> TypeGuard[str]:
    """Whether it can be either column of `moved_directories`."""
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value) is not None
