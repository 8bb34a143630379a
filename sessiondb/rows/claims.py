"""The `claims` table."""

from typing import Any, NamedTuple

from sessiondb.engine import Transaction
from sessiondb.engine.base import PresenceLock
from sessiondb.engine.transaction import Query
from sessiondb.process import ProcessId
from sessiondb.records import Name
from sessiondb.rows.columns import from_process, process_columns


class ClaimRow(NamedTuple):
    """A claim as it is stored. The token tells it from every other claim on that name."""

    name: Name
    token: str
    claimed_at: int
    expires_at: int | None
    presence: PresenceLock | None
    holder: ProcessId


_COLUMNS = "scope, id, token, claimed_at, expires_at, presence_inode, presence_byte, " + process_columns("holder")
_SELECT = f"SELECT {_COLUMNS} FROM claims"


def _row(tx: Transaction, columns: tuple[Any, ...]) -> ClaimRow:
    scope, id, token, claimed_at, expires_at, inode, byte, *holder = columns
    presence = PresenceLock(inode, byte) if isinstance(byte, int) else None
    return ClaimRow(Name(scope, id), token, claimed_at, expires_at, presence, tx.process_id(*holder))


def find(tx: Transaction, name: Name) -> ClaimRow | None:
    if tx.known.get(token_query(name)) == []:
        return None
    columns = tx.one(f"{_SELECT} WHERE scope = ? AND id = ?", *name)
    return _row(tx, columns) if columns else None


def token_query(name: Name) -> Query:
    return "SELECT token FROM claims WHERE scope = ? AND id = ?", *name


def has_token(tx: Transaction, name: Name, token: str) -> bool:
    return tx.recall(token_query(name)) == [(token,)]


def in_scope(tx: Transaction, scope: str | None) -> list[ClaimRow]:
    return [_row(tx, c) for c in tx.all(f"{_SELECT} WHERE scope = coalesce(?, scope) ORDER BY scope, id", scope)]


def names_in_family(tx: Transaction, family: int) -> list[Name]:
    """Of the family's sessions, those that have a claim's row."""
    sql = (
        "SELECT scope, id FROM sessions s WHERE (key = ? OR family = ?) "
        "AND EXISTS (SELECT 1 FROM claims c WHERE c.scope = s.scope AND c.id = s.id)"
    )
    return list(map(Name._make, tx.all(sql, family, family)))


def sample(tx: Transaction, limit: int) -> list[ClaimRow]:
    return [_row(tx, columns) for columns in tx.all(f"{_SELECT} ORDER BY random() LIMIT ?", limit)]


def insert(tx: Transaction, row: ClaimRow) -> None:
    tx.change_one(
        f"INSERT INTO claims ({_COLUMNS}) VALUES ({', '.join('?' * 12)})",
        *row.name,
        row.token,
        row.claimed_at,
        row.expires_at,
        *row.presence or (None, None),
        *from_process(row.holder),
    )


def renew(tx: Transaction, name: Name, token: str, expires_at: int | None) -> bool:
    sql = "UPDATE claims SET expires_at = ? WHERE scope = ? AND id = ? AND token = ?"
    return bool(tx.execute(sql, expires_at, *name, token))


def delete(tx: Transaction, name: Name, token: str) -> bool:
    """Compare-and-delete: a later claim on the name stays."""
    return bool(tx.execute("DELETE FROM claims WHERE scope = ? AND id = ? AND token = ?", *name, token))
