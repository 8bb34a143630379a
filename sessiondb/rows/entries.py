"""The `entries` table."""

from collections.abc import Sequence
from typing import NamedTuple

from sessiondb.engine import Transaction
from sessiondb.rows.columns import for_json_and_bytes, in_batches, to_value
from sessiondb.rows.runs import DEPTH_BITS, MAX_DEPTH

# A larger value is left out of a batch, to be read by itself.
LARGEST_IN_BATCH = 32 * 1024


class NewEntry(NamedTuple):
    """An entry that is about to be inserted."""

    id: str
    seq: int
    kind: str
    created_at: int
    stored: str | bytes


class EntryRow(NamedTuple):
    """An entry as it is stored, with its parent's id."""

    key: int
    id: str
    parent_id: str | None
    seq: int
    kind: str
    created_at: int
    stored: object  # None if it was left out, or is damaged


# An `EntryRow` less its seq. A plain tuple, as naming the fields of every row would slow a long read.
Streamed = tuple[int, str, str | None, str, int, object]

_INSERT_JSON, _INSERT_BYTES = for_json_and_bytes(
    "INSERT INTO entries (key, family, id, seq, kind, created_at, size, value, bytes) SELECT ?, ?, ?, ?, ?, ?, ?, {} "
    "FROM runs WHERE key = ? AND NOT sealed ON CONFLICT (key) DO NOTHING"
)
_ADD_JSON, _ADD_BYTES = for_json_and_bytes(
    "INSERT INTO entries (key, family, id, seq, kind, created_at, size, value, bytes) VALUES (?, ?, ?, ?, ?, ?, ?, {})"
)
_WANTED = f"e.size <= {LARGEST_IN_BATCH} AND e.kind = coalesce(?, e.kind)"
_VALUE = f"CASE WHEN {_WANTED} THEN e.value END, CASE WHEN {_WANTED} THEN e.bytes END"
_WITH_PARENT = (
    f"FROM entries e JOIN runs r ON r.key = e.key >> {DEPTH_BITS} LEFT JOIN entries p ON p.key = "
    f"CASE WHEN (e.key & {MAX_DEPTH}) = coalesce(r.parent & {MAX_DEPTH}, 0) + 1 THEN r.parent ELSE e.key - 1 END"
)
_SELECT = f"SELECT e.key, e.id, p.id, e.seq, e.kind, e.created_at, {_VALUE} {_WITH_PARENT}"
_SELECT_RANGE = (
    f"SELECT CASE WHEN e.key = ? THEN (SELECT p.id {_WITH_PARENT} WHERE e.key = ?) END, e.id, e.kind, e.created_at, "
    f"{_VALUE} FROM entries e WHERE e.key BETWEEN ? AND ? ORDER BY e.key"
)


def insert(tx: Transaction, key: int, family: int, entry: NewEntry) -> bool:
    """False if the run cannot take it: another entry has that key, or had."""
    id, seq, kind, created_at, stored = entry
    sql = _INSERT_BYTES if isinstance(stored, bytes) else _INSERT_JSON
    return tx.execute(sql, key, family, id, seq, kind, created_at, _size(stored), stored, key >> DEPTH_BITS) > 0


def insert_at_free_key(tx: Transaction, key: int, family: int, entry: NewEntry) -> None:
    """For a key that the run is known to take, so that there is no answer to wait for."""
    id, seq, kind, created_at, stored = entry
    sql = _ADD_BYTES if isinstance(stored, bytes) else _ADD_JSON
    tx.change_one(sql, key, family, id, seq, kind, created_at, _size(stored), stored)


def set_value(tx: Transaction, key: int, text: str) -> None:
    tx.execute("UPDATE entries SET value = ?, size = ? WHERE key = ?", text, _size(text), key)


def _size(stored: str | bytes) -> int:
    return len(stored) if isinstance(stored, bytes) or stored.isascii() else len(stored.encode())


def bytes_in(tx: Transaction, low: int, high: int) -> int:
    return int(tx.all("SELECT coalesce(sum(size), 0) FROM entries WHERE key BETWEEN ? AND ?", low, high)[0][0])


def keys_with_id(tx: Transaction, family: int, id: str) -> list[int]:
    """Several, if forks that cannot see each other's entries have used the same id."""
    return [key for (key,) in tx.all("SELECT key FROM entries WHERE family = ? AND id = ?", family, id)]


def with_repeated_ids(tx: Transaction, family: int) -> dict[int, str]:
    """The key and id of each entry whose id another of the family has too."""
    repeated = "SELECT id FROM entries WHERE family = ? GROUP BY id HAVING count(*) > 1"
    return dict(tx.all(f"SELECT key, id FROM entries WHERE family = ? AND id IN ({repeated})", family, family))


def set_id(tx: Transaction, key: int, id: str) -> None:
    tx.execute("UPDATE entries SET id = ? WHERE key = ?", id, key)


def all_belong(tx: Transaction, low: int, high: int, family: int) -> bool:
    """Whether every key in a range is an entry of that family."""
    sql = "SELECT count(*) FROM entries WHERE key BETWEEN ? AND ? AND family + 0 = ?"  # `+ 0`: by key, not by index
    return bool(tx.all(sql, low, high, family)[0][0] == high - low + 1)


def read(tx: Transaction, keys: Sequence[int], kind: str | None = None) -> dict[int, EntryRow]:
    """With the values that are small and, if `kind` is given, of that kind."""
    return {
        row[0]: EntryRow._make((*row[:6], to_value(row[6], row[7])))
        for marks, batch in in_batches(keys)
        for row in tx.all(f"{_SELECT} WHERE e.key IN ({marks})", kind, kind, *batch)
    }


def read_range(tx: Transaction, low: int, high: int, kind: str | None) -> list[Streamed]:
    """As `read`, for part of one run, where each entry's parent is the one before. Empty if any is missing."""
    found = tx.all(_SELECT_RANGE, low, low, kind, kind, low, high)
    if len(found) != high - low + 1:
        return []
    parents, ids, kinds, times, texts, raws = zip(*found, strict=True)
    stored = texts if set(map(type, texts)) == {str} else map(to_value, texts, raws)
    return list(zip(range(low, high + 1), ids, parents[:1] + ids[:-1], kinds, times, stored, strict=True))


def values_in(tx: Transaction, low: int, high: int) -> list[tuple[str, object]]:
    """The id and value of each entry in a range of keys, whatever its size."""
    found = tx.all("SELECT id, value, bytes FROM entries WHERE key BETWEEN ? AND ? ORDER BY key", low, high)
    return [(id, text if type(text) is str else to_value(text, raw)) for id, text, raw in found]


def times_in(tx: Transaction, low: int, high: int) -> list[int]:
    return [time for (time,) in tx.all("SELECT created_at FROM entries WHERE key BETWEEN ? AND ?", low, high)]


def value(tx: Transaction, key: int) -> tuple[object] | None:
    columns = tx.one("SELECT value, bytes FROM entries WHERE key = ?", key)
    return (to_value(*columns),) if columns else None


def sequence(tx: Transaction, low: int, high: int) -> list[tuple[int, int]]:
    """The (seq, key) of each entry in a range of keys."""
    return tx.all("SELECT seq, key FROM entries WHERE key BETWEEN ? AND ? ORDER BY key", low, high)


def span(tx: Transaction, low: int, high: int) -> tuple[int, int] | None:
    """The lowest and highest keys that exist in a range."""
    lowest, highest = tx.all(
        "SELECT (SELECT min(key) FROM entries WHERE key BETWEEN ? AND ?), "
        "(SELECT max(key) FROM entries WHERE key BETWEEN ? AND ?)",
        *(low, high) * 2,
    )[0]
    return None if lowest is None else (lowest, highest)


def delete(tx: Transaction, low: int, high: int) -> int:
    return tx.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", low, high)
