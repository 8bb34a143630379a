"""The search index's record of what it holds, and the store's side of comparing that.

search_state      one row: what the index was made for, and how much of it is waste
search_sessions   each session as it was when all its values were indexed
search_blocks     a summary of those rows for each range of keys, so that few need comparing
search_runs       each run of entries as a tool reads it, and how far it is indexed
search_values     each value that is no entry: a page, a label, a session's data

Each row of the last two is a *shelf*, whose number is in those under which its values' words are kept.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sessiondb.engine import Transaction
from sessiondb.engine.search_index import SearchIndex
from sessiondb.engine.transaction import Row
from sessiondb.rows.columns import in_batches

BLOCK_BITS = 8
_VALUES_PER_INSERT = 128
# Keys and revisions only grow, so no write leaves the first three as they were. The rest tell of a replaced store.
_SUMMARY = "count(*), sum(key), sum(revision % 1000000007), sum(updated_at % 1000000007), min(uid)"
_STAMPS = "SELECT key, uid, revision, updated_at FROM"
_RUNS = "SELECT shelf, family, run, tool, parent, top, top_stamp, size FROM search_runs"
_VALUES = "SELECT shelf, session_key, name, stamp, size FROM search_values"
_SESSIONS = "SELECT key, updated_at, family, covered FROM search_sessions"

Stamp = tuple[str, int, int]  # a session's uid, revision and time


class State(NamedTuple):
    """The row of `search_state`. Sizes are those of the stored values."""

    made_for: str
    generation: str  # differs each time that the index is made
    shelves: int  # how many there have been
    size: int
    waste: int  # the part of `size` whose values are gone


class Covered(NamedTuple):
    """Which of the indexed values are a session's."""

    tool: str
    tip: int | None  # the entries on the way to this one
    stretches: list[tuple[int, int]]  # and these
    length: int  # how many values it has, of any kind


class Session(NamedTuple):
    """An indexed session."""

    key: int
    updated_at: int
    family: int
    covered: Covered


class Run(NamedTuple):
    """A row of `search_runs`. Its shelf is positive."""

    shelf: int
    family: int
    run: int
    tool: str
    parent: int | None
    top: int
    top_stamp: str
    size: int


class Value(NamedTuple):
    """A row of `search_values`. Its shelf is negative."""

    shelf: int
    session: int
    name: str
    stamp: str
    size: int


def state(index: SearchIndex) -> State | None:
    found = index.all("SELECT made_for, generation, shelves, size, waste FROM search_state")
    return State(*found[0]) if found else None


def put_state(index: SearchIndex, state: State) -> None:
    index.execute("DELETE FROM search_state")
    index.execute("INSERT INTO search_state VALUES (?, ?, ?, ?, ?)", *state)


def differing_blocks(tx: Transaction, index: SearchIndex) -> list[int]:
    found = tx.all(f"SELECT key >> {BLOCK_BITS}, {_SUMMARY} FROM sessions GROUP BY 1")
    stored = {(number, _as_text(summary)) for number, *summary in found}
    return sorted({number for number, _ in stored ^ set(index.all("SELECT number, summary FROM search_blocks"))})


def keys_of_block(number: int) -> tuple[int, int]:
    return number << BLOCK_BITS, (number + 1 << BLOCK_BITS) - 1


def summarise(index: SearchIndex, block: int) -> None:
    [summary] = index.all(f"SELECT {_SUMMARY} FROM search_sessions WHERE key BETWEEN ? AND ?", *keys_of_block(block))
    index.execute("DELETE FROM search_blocks WHERE number = ?", block)
    if summary[0]:
        index.execute("INSERT INTO search_blocks VALUES (?, ?)", block, _as_text(summary))


def _as_text(summary: Collection[object]) -> str:
    return " ".join(map(str, summary))


def _where_in(source: Transaction | SearchIndex, sql: str, keys: Iterable[int]) -> Iterator[Row]:
    """`{}` stands for the keys."""
    for marks, batch in in_batches(keys):
        yield from source.all(sql.format(marks), *batch)


def differing_in_block(tx: Transaction, index: SearchIndex, block: int) -> set[int]:
    stored = tx.all(f"{_STAMPS} sessions WHERE key BETWEEN ? AND ?", *keys_of_block(block))
    indexed = index.all(f"{_STAMPS} search_sessions WHERE key BETWEEN ? AND ?", *keys_of_block(block))
    return {row[0] for row in set(stored) ^ set(indexed)}


def differing_among(tx: Transaction, index: SearchIndex, keys: Collection[int]) -> set[int]:
    stored = _where_in(tx, f"{_STAMPS} sessions WHERE key IN ({{}})", keys)
    indexed = _where_in(index, f"{_STAMPS} search_sessions WHERE key IN ({{}})", keys)
    return {row[0] for row in set(stored) ^ set(indexed)}


def stored_stamp(tx: Transaction, key: int) -> Stamp | None:
    found = tx.one(f"{_STAMPS} sessions WHERE key = ?", key)
    return found[1:] if found else None


def indexed_stamp(index: SearchIndex, key: int) -> tuple[Stamp, int] | tuple[None, None]:
    """With its family."""
    found = index.all("SELECT uid, revision, updated_at, family FROM search_sessions WHERE key = ?", key)
    return (found[0][:3], found[0][3]) if found else (None, None)


def add_session(index: SearchIndex, key: int, stamp: Stamp, family: int, covered: Covered) -> None:
    index.execute("INSERT INTO search_sessions VALUES (?, ?, ?, ?, ?, ?)", key, *stamp, family, json.dumps(covered))


def delete_session(index: SearchIndex, key: int) -> None:
    index.execute("DELETE FROM search_sessions WHERE key = ?", key)


def has_family(index: SearchIndex, family: int) -> bool:
    return bool(index.all("SELECT 1 FROM search_sessions WHERE family = ? LIMIT 1", family))


def sessions_with_keys(index: SearchIndex, keys: Iterable[int]) -> list[Session]:
    return _sessions(_where_in(index, f"{_SESSIONS} WHERE key IN ({{}})", keys))


def sessions_of(index: SearchIndex, families: Iterable[int]) -> list[Session]:
    return _sessions(_where_in(index, f"{_SESSIONS} WHERE family IN ({{}})", families))


def _sessions(rows: Iterable[Row]) -> list[Session]:
    found = list(rows)
    covered = json.loads(f"[{','.join(row[3] for row in found)}]")
    return [Session(row[0], row[1], row[2], Covered(*its)) for row, its in zip(found, covered, strict=True)]


def families_on(index: SearchIndex, shelves: Iterable[int]) -> set[int]:
    return {family for (family,) in _where_in(index, "SELECT family FROM search_runs WHERE shelf IN ({})", shelves)}


def runs_of(index: SearchIndex, families: Iterable[int]) -> dict[tuple[int, str], Run]:
    """By run and tool."""
    return {row[2:4]: Run._make(row) for row in _where_in(index, f"{_RUNS} WHERE family IN ({{}})", families)}


def put_run(index: SearchIndex, run: Run) -> None:
    changed = "top = excluded.top, top_stamp = excluded.top_stamp, size = excluded.size"
    sql = f"INSERT INTO search_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (shelf) DO UPDATE SET {changed}"
    index.execute(sql, *run)


def delete_runs(index: SearchIndex, family: int) -> None:
    index.execute("DELETE FROM search_runs WHERE family = ?", family)


def values_of(index: SearchIndex, sessions: Iterable[int]) -> list[Value]:
    return list(map(Value._make, _where_in(index, f"{_VALUES} WHERE session_key IN ({{}})", sessions)))


def values_on(index: SearchIndex, shelves: Iterable[int]) -> list[Value]:
    """Those that are still there."""
    return list(map(Value._make, _where_in(index, f"{_VALUES} WHERE shelf IN ({{}})", shelves)))


def add_values(index: SearchIndex, values: list[Value]) -> None:
    for start in range(0, len(values), _VALUES_PER_INSERT):
        batch = values[start : start + _VALUES_PER_INSERT]
        marks = ", ".join(["(?, ?, ?, ?, ?)"] * len(batch))
        index.execute(f"INSERT INTO search_values VALUES {marks}", *(field for value in batch for field in value))


def delete_value(index: SearchIndex, shelf: int) -> None:
    index.execute("DELETE FROM search_values WHERE shelf = ?", shelf)


def page_stamps(tx: Transaction, session: int) -> dict[str, str]:
    found = tx.all("SELECT name, revision, updated_at FROM pages WHERE session_key = ?", session)
    return {name: _as_text(stamp) for name, *stamp in found}


def entry_stamp(tx: Transaction, key: int) -> str | None:
    found = tx.one("SELECT id, created_at, size FROM entries WHERE key = ?", key)
    return _as_text(found) if found else None
