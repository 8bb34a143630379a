"""The `pages` table."""

from typing import Any, NamedTuple

from sessiondb.engine import Transaction
from sessiondb.rows import checksums
from sessiondb.rows.checksums import PAGES
from sessiondb.rows.columns import to_value

# The page in which an import notes each state of a source that the session is known to hold.
TRIMMED = "/import/trimmed"  # the times of the entries that were erased before the source had a ledger
STAMPS = "/import/stamps"

_SELECT, _PUT = f"{PAGES.select} WHERE session_key = ?", PAGES.upsert


class PageRow(NamedTuple):
    """A page as it is stored."""

    name: str
    stored: object  # None if it was left out, or is damaged
    revision: int
    updated_at: int = 0


def _row(columns: tuple[Any, ...]) -> PageRow:
    _, name, revision, updated_at, text, raw, _ = columns
    return PageRow(name, to_value(text, raw) if checksums.holds(columns) else None, revision, updated_at)


def find(tx: Transaction, key: int, name: str) -> PageRow | None:
    found = tx.all(f"{_SELECT} AND name = ?", key, name)
    return _row(found[0]) if found else None


def text_if_small(tx: Transaction, key: int, name: str, most_bytes: int) -> object:
    """The page's JSON. None if it is larger, holds bytes, is damaged or is missing."""
    size = tx.connection.byte_length.format("value")
    columns = tx.one(f"{_SELECT} AND name = ? AND {size} <= ?", key, name, most_bytes)
    return _row(columns).stored if columns else None


def all_of(tx: Transaction, key: int) -> list[PageRow]:
    return list(map(_row, tx.all(f"{_SELECT} ORDER BY name", key)))


def revision(tx: Transaction, key: int, name: str) -> int | None:
    columns = tx.one("SELECT revision FROM pages WHERE session_key = ? AND name = ?", key, name)
    return columns[0] if columns else None


def count(tx: Transaction, key: int) -> int:
    return int(tx.all("SELECT count(*) FROM pages WHERE session_key = ?", key)[0][0])


def names(tx: Transaction, key: int, prefix: str, *, after: str | None = None, limit: int | None = None) -> list[str]:
    clauses, parameters = _in_range(key, prefix, False, after, limit)
    return [name for (name,) in tx.all(f"SELECT name FROM pages {clauses}", *parameters)]


def scan(
    tx: Transaction, key: int, prefix: str, *, reverse: bool, after: str | None, limit: int, largest: int
) -> list[PageRow]:
    """A value of more than `largest` bytes is left out, as None."""
    text, raw = (f"CASE WHEN {tx.connection.byte_length.format(c)} <= ? THEN {c} END" for c in ("value", "bytes"))
    clauses, parameters = _in_range(key, prefix, reverse, after, limit)
    sql = f"SELECT session_key, name, revision, updated_at, {text}, {raw}, checksum FROM pages {clauses}"
    return list(map(_row, tx.all(sql, largest, largest, *parameters)))


def _in_range(key: int, prefix: str, reverse: bool, after: str | None, limit: int | None) -> tuple[str, list[object]]:
    # A range, not LIKE, which ignores case and has wildcards. One bound a side, so that both use the index.
    low, low_operator, high = prefix, ">=", _past(prefix)
    if after is not None and reverse:
        high = after if high is None else min(high, after)
    elif after is not None and after >= prefix:
        low, low_operator = after, ">"
    sql = f"WHERE session_key = ? AND name {low_operator} ?"
    parameters: list[object] = [key, low]
    if high is not None:
        sql += " AND name < ?"
        parameters.append(high)
    sql += " ORDER BY name DESC" if reverse else " ORDER BY name"
    if limit is not None:
        sql += " LIMIT ?"
        parameters.append(limit)
    return sql, parameters


def put(tx: Transaction, key: int, name: str, stored: str | bytes, revision: int, now: int) -> None:
    row = (
        (key, name, revision, now, None, stored)
        if isinstance(stored, bytes)
        else (key, name, revision, now, stored, None)
    )
    tx.change_one(_PUT, *row, checksums.of(row))


def set_value(tx: Transaction, key: int, name: str, text: str, revision: int) -> None:
    """Of a page that holds JSON. Its time stays."""
    checksums.update(tx, PAGES, (key, name), value=text, revision=revision)


def copy_all(tx: Transaction, source: int, target: int) -> None:
    """As of the target's first revision."""
    checksum = checksums.plus(f"? + 1 - {checksums.term('revision')}")
    tx.execute(
        f"INSERT INTO pages ({PAGES.columns}, checksum) "
        f"SELECT ?, name, 1, updated_at, value, bytes, {checksum} FROM pages WHERE session_key = ?",
        *(target, (target - source) * checksums.KEY_WEIGHT, source),
    )


def delete(tx: Transaction, key: int, name: str, revision: int | None = None) -> bool:
    """With `revision`, compare-and-delete."""
    sql = "DELETE FROM pages WHERE session_key = ? AND name = ? AND revision = coalesce(?, revision)"
    return bool(tx.execute(sql, key, name, revision))


def delete_all(tx: Transaction, key: int) -> None:
    tx.execute("DELETE FROM pages WHERE session_key = ?", key)


def _past(prefix: str) -> str | None:
    """The least text that sorts after everything that starts with `prefix`."""
    stem = prefix.rstrip("\U0010ffff")
    if not stem:
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if following == 0xD800 else following)
