"""The search index's record of what it holds, and the store's side of comparing that.

search_state      one row: what the index was made for, and how much of it is waste
search_sessions   each session as it was when all its values were indexed
search_blocks     a summary of those rows for each range of keys, so that few need comparing
search_runs       the last indexed entry of each run. An entry's words are under its key.
search_values     each page, and as the page "" a session's data and labels. Their words are under -`number`.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sessiondb.engine import Transaction
from sessiondb.engine.search_index import SearchIndex
from sessiondb.rows.columns import in_batches

BLOCK_BITS = 8
# Keys and revisions only grow, so no write leaves the first three as they were. The rest tell of a replaced store.
_SUMMARY = "count(*), sum(key), sum(revision % 1000000007), sum(updated_at % 1000000007), min(uid)"
_STAMPS = "SELECT key, uid, revision, updated_at FROM {} WHERE key BETWEEN ? AND ?"

Stamp = tuple[str, int, int]  # a session's uid, revision and time


class State(NamedTuple):
    """The row of `search_state`. Sizes are those of the stored values."""

    made_for: str
    generation: str  # differs each time that the index is made
    last_number: int
    size: int
    waste: int  # the part of `size` whose values are gone


class Run(NamedTuple):
    """How far a run is indexed."""

    top: int
    top_stamp: str
    size: int
    tools: list[str]  # through whose views. They are stored ahead of the stamp.


class Value(NamedTuple):
    """An indexed page."""

    number: int
    stamp: str
    size: int


def state(index: SearchIndex) -> State | None:
    found = index.all("SELECT made_for, generation, last_number, size, waste FROM search_state")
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


def stored_stamps(tx: Transaction, low: int, high: int) -> dict[int, Stamp]:
    return {row[0]: row[1:] for row in tx.all(_STAMPS.format("sessions"), low, high)}


def indexed_stamps(index: SearchIndex, low: int, high: int) -> dict[int, Stamp]:
    return {row[0]: row[1:] for row in index.all(_STAMPS.format("search_sessions"), low, high)}


def put_session(index: SearchIndex, key: int, stamp: Stamp, family: int) -> None:
    index.execute("INSERT INTO search_sessions VALUES (?, ?, ?, ?, ?)", key, *stamp, family)


def pop_session(index: SearchIndex, key: int) -> int | None:
    """Returns its family."""
    found = index.all("SELECT family FROM search_sessions WHERE key = ?", key)
    if found:
        index.execute("DELETE FROM search_sessions WHERE key = ?", key)
    return found[0][0] if found else None


def runs_of(index: SearchIndex, family: int) -> dict[int, Run]:
    found = index.all("SELECT run, top, top_stamp, size FROM search_runs WHERE family = ?", family)
    parted = ((run, top, str(stamp).partition(" "), size) for run, top, stamp, size in found)
    return {run: Run(top, stamp, size, tools.split(",")) for run, top, (tools, _, stamp), size in parted}


def put_run(index: SearchIndex, run: int, family: int, indexed: Run) -> None:
    delete_run(index, run)
    stamp = f"{','.join(indexed.tools)} {indexed.top_stamp}"
    index.execute("INSERT INTO search_runs VALUES (?, ?, ?, ?, ?)", run, family, indexed.top, stamp, indexed.size)


def delete_run(index: SearchIndex, run: int) -> None:
    index.execute("DELETE FROM search_runs WHERE run = ?", run)


def values_of(index: SearchIndex, session: int) -> dict[str, Value]:
    found = index.all("SELECT page, number, stamp, size FROM search_values WHERE session_key = ?", session)
    return {page: Value(*rest) for page, *rest in found}


def values_numbered(index: SearchIndex, numbers: Collection[int]) -> Iterator[tuple[int, str]]:
    """The session and the page of each that is still there."""
    for marks, batch in in_batches(numbers):
        yield from index.all(f"SELECT session_key, page FROM search_values WHERE number IN ({marks})", *batch)


def add_value(index: SearchIndex, session: int, page: str, value: Value) -> None:
    index.execute("INSERT INTO search_values VALUES (?, ?, ?, ?, ?)", value.number, session, page, *value[1:])


def delete_value(index: SearchIndex, number: int) -> None:
    index.execute("DELETE FROM search_values WHERE number = ?", number)


def page_stamps(tx: Transaction, session: int) -> dict[str, str]:
    found = tx.all("SELECT name, revision, updated_at FROM pages WHERE session_key = ?", session)
    return {name: _as_text(stamp) for name, *stamp in found}


def entry_stamp(tx: Transaction, key: int) -> str | None:
    found = tx.one("SELECT id, created_at, size FROM entries WHERE key = ?", key)
    return _as_text(found) if found else None


def sessions_of_runs(tx: Transaction, runs: Collection[int]) -> Iterator[int]:
    """The keys of their families' members, and perhaps of some that are gone."""
    for marks, batch in in_batches(runs):
        sql = f"SELECT r.family, s.key FROM runs r LEFT JOIN sessions s ON s.family = r.family WHERE r.key IN ({marks})"
        yield from (key for keys in tx.all(sql, *batch) for key in keys if key is not None)
