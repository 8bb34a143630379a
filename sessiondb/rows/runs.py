"""The `runs` table, and the keys of entries.

A run is a chain of entries with consecutive keys. A key is the run's number, then the entry's depth in the tree from 1.
"""

import itertools

from sessiondb.engine import Transaction
from sessiondb.rows import checksums
from sessiondb.rows.checksums import RUNS

DEPTH_BITS = 28
MAX_DEPTH = (1 << DEPTH_BITS) - 1

_COLUMNS = f"key, {RUNS.columns}, checksum"


def run_of(key: int) -> int:
    return key >> DEPTH_BITS


def depth_of(key: int | None) -> int:
    return 0 if key is None else key & MAX_DEPTH


def key_at(run: int, depth: int) -> int:
    return run << DEPTH_BITS | depth


def first_key(run: int, parent: int | None) -> int:
    return key_at(run, depth_of(parent) + 1)


def start(tx: Transaction, family: int, parent: int | None) -> int:
    """Returns the key for the new run's first entry."""
    return first_key(tx.insert(RUNS.insert, *checksums.signed(family, parent, False)), parent)


def lineage(tx: Transaction, run: int, *, down_to_depth: int = 1, limit: int = 1) -> list[tuple[int, int | None]]:
    """`run` and the runs that it grew from, each with its parent entry. It ends before one that is damaged."""
    if limit == 1:
        found = tx.all(f"SELECT {_COLUMNS} FROM runs WHERE key = ?", run)
    else:
        found = tx.all(
            f"WITH RECURSIVE path (step, {_COLUMNS}) AS (SELECT 1, {_COLUMNS} FROM runs WHERE key = ? UNION ALL "
            "SELECT step + 1, r.key, r.family, r.parent, r.sealed, r.checksum FROM path "
            f"JOIN runs r ON r.key = path.parent >> {DEPTH_BITS} "
            f"WHERE (path.parent & {MAX_DEPTH}) >= ? AND step < ?) SELECT {_COLUMNS} FROM path ORDER BY step",
            *(run, down_to_depth, limit),
        )
    return [(row[0], row[2]) for row in itertools.takewhile(lambda row: checksums.holds(row[1:]), found)]


def in_family(tx: Transaction, family: int) -> list[int]:
    """Newest first, so that a run comes before the one it grew from."""
    return [run for (run,) in tx.all("SELECT key FROM runs WHERE family = ? ORDER BY key DESC", family)]


def family_of(tx: Transaction, run: int) -> int | None:
    columns = tx.one("SELECT family FROM runs WHERE key = ?", run)
    return columns[0] if columns else None


def is_sealed(tx: Transaction, run: int) -> bool:
    return tx.one("SELECT 1 FROM runs WHERE key = ? AND sealed", run) is not None


def seal(tx: Transaction, run: int) -> None:
    checksums.update(tx, RUNS, [run], sealed=True)


def delete(tx: Transaction, run: int) -> None:
    tx.execute("DELETE FROM runs WHERE key = ?", run)
