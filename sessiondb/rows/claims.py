"""The `claims` table."""

from typing import Any, NamedTuple

from sessiondb.engine import Transaction
from sessiondb.engine.base import PresenceLock
from sessiondb.engine.transaction import Query
from sessiondb.process import ProcessId
from sessiondb.records import Name
from sessiondb.rows import checksums
from sessiondb.rows.checksums import CLAIMS
from sessiondb.rows.columns import from_process


class ClaimRow(NamedTuple):
    """A claim as it is stored. The token tells it from every other claim on that name."""

    name: Name
    token: str
    claimed_at: int
    expires_at: int | None
    presence: PresenceLock | None
    holder: ProcessId
    is_damaged: bool = False  # then nothing is known of its holder or its lease, and even its name may be wrong


_SELECT, _INSERT = CLAIMS.select, CLAIMS.insert


def _row(tx: Transaction, columns: tuple[Any, ...]) -> ClaimRow:
    scope, id, token, claimed_at, expires_at, inode, byte, *holder, _ = columns
    if not checksums.holds(columns):
        return ClaimRow(Name(scope, id), token, 0, None, None, tx.process_id(holder[0]), is_damaged=True)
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
    times, presence = (row.claimed_at, row.expires_at), row.presence or (None, None)
    tx.change_one(_INSERT, *checksums.signed(*row.name, row.token, *times, *presence, *from_process(row.holder)))


def renew(tx: Transaction, name: Name, token: str, expires_at: int | None) -> bool:
    sql = f"UPDATE claims SET {checksums.setting('expires_at')} WHERE scope = ? AND id = ? AND token = ?"
    return bool(tx.execute(sql, expires_at, expires_at, *name, token))


def are_whole(tx: Transaction) -> bool:
    """Whether a name that has no row here surely has no claim. A damaged row may be that of any name."""
    return all(map(checksums.holds, tx.all(_SELECT))) and not tx.connection.structural_faults("claims")


def delete(tx: Transaction, name: Name, token: str) -> bool:
    """Compare-and-delete: a later claim on the name stays."""
    return bool(tx.execute("DELETE FROM claims WHERE scope = ? AND id = ? AND token = ?", *name, token))
