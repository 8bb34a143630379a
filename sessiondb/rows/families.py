"""The `unswept_families` table: where prune should look for entries that no session sees."""

from sessiondb.engine import Transaction
from sessiondb.rows import housekeeping

_MARK = (
    "INSERT INTO unswept_families (family, stamp) SELECT {} WHERE true "
    "ON CONFLICT (family) DO UPDATE SET stamp = excluded.stamp"
)


def mark_unswept(tx: Transaction, family: int) -> None:
    housekeeping.count_deletion(tx)  # so that the stamp is new
    tx.execute(_MARK.format("?, deletions FROM housekeeping"), family)


def mark_all_unswept(tx: Transaction) -> None:
    housekeeping.count_deletion(tx)
    tx.execute(_MARK.format("DISTINCT family, deletions FROM runs, housekeeping"))


def unswept(tx: Transaction, limit: int) -> list[tuple[int, int]]:
    """Each as (family, stamp), the longest waiting first."""
    return tx.all("SELECT family, stamp FROM unswept_families ORDER BY stamp LIMIT ?", limit)


def with_entries(tx: Transaction) -> list[int]:
    return [family for (family,) in tx.all("SELECT DISTINCT family FROM runs")]


def with_sessions(tx: Transaction) -> list[int]:
    """Those in which a session has, or had, entries."""
    return [family for (family,) in tx.all("SELECT DISTINCT coalesce(family, key) FROM sessions WHERE last_seq <> 0")]


def mark_swept(tx: Transaction, family: int, stamp: int) -> None:
    """Unless it has lost something more since."""
    tx.execute("DELETE FROM unswept_families WHERE family = ? AND stamp = ?", family, stamp)
