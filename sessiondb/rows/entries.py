"""The `entries` table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sessiondb.engine import Transaction
from sessiondb.rows import checksums
from sessiondb.rows.checksums import ENTRIES
from sessiondb.rows.columns import in_batches, to_value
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

_INSERT = ENTRIES.insert
_INSERT_IF_FREE = (
    f"INSERT INTO entries ({ENTRIES.columns}, checksum) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ? "
    "FROM runs WHERE key = ? AND NOT sealed ON CONFLICT (key) DO NOTHING"
)
_WANTED = f"e.size <= {LARGEST_IN_BATCH} AND e.kind = coalesce(?, e.kind)"
_VALUE = f"CASE WHEN {_WANTED} THEN e.value END, CASE WHEN {_WANTED} THEN e.bytes END"
_WITH_PARENT = (
    f"FROM entries e JOIN runs r ON r.key = e.key >> {DEPTH_BITS} LEFT JOIN entries p ON p.key = "
    f"CASE WHEN (e.key & {MAX_DEPTH}) = coalesce(r.parent & {MAX_DEPTH}, 0) + 1 THEN r.parent ELSE e.key - 1 END"
)
_COLUMNS = (
    f"e.key, e.family, e.id, e.seq, e.kind, e.created_at, e.size, {_VALUE}, CASE WHEN {_WANTED} THEN e.checksum END"
)
_SELECT = f"SELECT {_COLUMNS}, p.id {_WITH_PARENT}"
# What is left of the checksum of an entry with JSON once SQL has taken out its numbers, which is quicker there.
_OF_TEXTS = checksums.of_texts("e.checksum", "e.key", "e.family", "e.seq", "e.created_at", "e.size", "NULL")
_SELECT_RANGE = (
    f"SELECT CASE WHEN e.key = ? THEN (SELECT p.id {_WITH_PARENT} WHERE e.key = ?) END, e.id, e.kind, e.created_at, "
    f"CASE WHEN {_WANTED} THEN e.value END, CASE WHEN {_WANTED} THEN {_OF_TEXTS} END "
    "FROM entries e WHERE e.key BETWEEN ? AND ? ORDER BY e.key"
)
_VALUES_IN = f"SELECT id, kind, value, {_OF_TEXTS} FROM entries e WHERE key BETWEEN ? AND ? ORDER BY key"


def insert(tx: Transaction, key: int, family: int, entry: NewEntry, *, is_free: bool = False) -> bool:
    """False if the run cannot take it: another entry has that key, or had. If it `is_free`, no answer is waited for."""
    id, seq, kind, created_at, stored = entry
    if isinstance(stored, bytes):
        row: tuple[object, ...] = key, family, id, seq, kind, created_at, len(stored), None, stored
    else:
        row = key, family, id, seq, kind, created_at, len(stored if stored.isascii() else stored.encode()), stored, None
    if not is_free:
        return tx.execute(_INSERT_IF_FREE, *row, checksums.of(row), key >> DEPTH_BITS) > 0
    tx.change_one(_INSERT, *row, checksums.of(row))
    return True


def set_value(tx: Transaction, key: int, text: str) -> None:
    checksums.update(tx, ENTRIES, [key], value=text, size=len(text.encode()))


def measured_bytes_in(tx: Transaction, low: int, high: int) -> int:
    """As `bytes_in`, from the values themselves: a damaged size must not make room that nobody needs."""
    size = "coalesce({}, {})".format(*map(tx.connection.byte_length.format, ("value", "bytes")))
    return int(tx.all(f"SELECT coalesce(sum({size}), 0) FROM entries WHERE key BETWEEN ? AND ?", low, high)[0][0])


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
    checksums.update(tx, ENTRIES, [key], id=id)


def all_belong(tx: Transaction, low: int, high: int, family: int) -> bool:
    """Whether every key in a range is an entry of that family."""
    sql = "SELECT count(*) FROM entries WHERE key BETWEEN ? AND ? AND family + 0 = ?"  # `+ 0`: by key, not by index
    return bool(tx.all(sql, low, high, family)[0][0] == high - low + 1)


def read(tx: Transaction, keys: Sequence[int], kind: str | None = None) -> dict[int, EntryRow]:
    """With the values that are small and, if `kind` is given, of that kind."""
    return {
        row[0]: EntryRow(row[0], row[2], row[10], row[3], row[4], row[5], _stored(row[:10]))
        for marks, batch in in_batches(keys)
        for row in tx.all(f"{_SELECT} WHERE e.key IN ({marks})", kind, kind, kind, *batch)
    }


def _stored(row: tuple[Any, ...]) -> object:
    return to_value(row[7], row[8]) if checksums.holds(row) else None


def read_range(tx: Transaction, low: int, high: int, kind: str | None) -> list[Streamed]:
    """As `read`, for part of one run, where each entry's parent is the one before. Empty if any is missing."""
    found = tx.all(_SELECT_RANGE, low, low, kind, kind, low, high)
    if len(found) != high - low + 1:
        return []
    parents, ids, kinds, times, texts, sums = zip(*found, strict=True)
    keys, stored = range(low, high + 1), texts
    if not checksums.all_hold(sums, ids, kinds, texts):  # some are binary, left out or damaged
        found = tx.all(
            f"SELECT {_COLUMNS} FROM entries e WHERE key BETWEEN ? AND ? ORDER BY key", *[kind] * 3, low, high
        )
        stored = tuple(map(_stored, found))
    return list(zip(keys, ids, parents[:1] + ids[:-1], kinds, times, stored, strict=True))


def values_in(tx: Transaction, low: int, high: int) -> list[tuple[str, object]]:
    """The id and value of each entry in a range of keys, whatever its size."""
    if not (found := tx.all(_VALUES_IN, low, high)):
        return []
    ids, kinds, texts, sums = zip(*found, strict=True)
    if checksums.all_hold(sums, ids, kinds, texts):
        return list(zip(ids, texts, strict=True))
    return [
        (row[2], _stored(row)) for row in tx.all(f"{ENTRIES.select} WHERE key BETWEEN ? AND ? ORDER BY key", low, high)
    ]


def times_in(tx: Transaction, low: int, high: int) -> list[int]:
    return [time for (time,) in tx.all("SELECT created_at FROM entries WHERE key BETWEEN ? AND ?", low, high)]


def value(tx: Transaction, key: int) -> tuple[object] | None:
    columns = tx.one(f"{ENTRIES.select} WHERE key = ?", key)
    return (_stored(columns),) if columns else None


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
