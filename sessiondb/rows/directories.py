"""The `temporary_directories` and `moved_directories` tables."""

import re
from typing import TypeGuard

from sessiondb.engine import Transaction
from sessiondb.records import Name


def is_temporary(tx: Transaction, name: Name) -> bool:
    return tx.one("SELECT 1 FROM temporary_directories WHERE scope = ? AND id = ?", *name) is not None


def temporary(tx: Transaction, scope: str | None, limit: int) -> list[Name]:
    """In random order, so that those which must stay do not keep a bounded pass from the rest."""
    sql = "SELECT scope, id FROM temporary_directories WHERE scope = coalesce(?, scope) ORDER BY random() LIMIT ?"
    found = tx.all(sql, scope, limit)
    return [Name(*columns) for columns in found if all(isinstance(part, str) for part in columns)]  # else damaged


def mark_temporary(tx: Transaction, name: Name) -> None:
    tx.execute("INSERT INTO temporary_directories (scope, id) VALUES (?, ?) ON CONFLICT DO NOTHING", *name)


def forget(tx: Transaction, name: Name) -> None:
    tx.execute("DELETE FROM temporary_directories WHERE scope = ? AND id = ?", *name)


def moved_folder(tx: Transaction, digest: str) -> object:
    """The digest of the folder that a move gave the name, or None."""
    return (tx.one("SELECT folder FROM moved_directories WHERE digest = ?", digest) or [None])[0]


def moved_folders(tx: Transaction) -> list[tuple[str, str]]:
    return tx.all("SELECT digest, folder FROM moved_directories ORDER BY digest")


def set_moved_folder(tx: Transaction, digest: str, folder: str) -> None:
    tx.execute("DELETE FROM moved_directories WHERE digest = ?", digest)
    tx.execute("INSERT INTO moved_directories (digest, folder) VALUES (?, ?)", digest, folder)


def is_digest(value: object) -> TypeGuard[str]:
    """Whether it can be either column of `moved_directories`."""
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value) is not None
