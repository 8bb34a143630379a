"""The `unswept_families` table: where prune should look for entries that no session sees."""

from sessiondb.engine import Transaction
from sessiondb.rows import housekeeping
from sessiondb.rows.runs import DEPTH_BITS

_MARK = (
    "INSERT INTO unswept_families (family, stamp) SELECT {} WHERE true "
    "ON CONFLICT (family) DO UPDATE SET stamp = excluded.stamp"
)


def mark_unswept(tx: Transaction, family: int) -> None:
    housekeeping.count_deletion(tx)  # so that the stamp is new
    tx.change_one(_MARK.format("?, deletions FROM housekeeping"), family)


def mark_all_unswept(tx: Transaction) -> None:
    housekeeping.count_deletion(tx)
    # Cast, so that one damaged row does not fail them all.
    tx.execute(_MARK.format("DISTINCT CAST(family AS BIGINT), deletions FROM runs, housekeeping"))


def unswept(tx: Transaction, most_rows: int | None) -> list[tuple[int, int]]:
    """Each as (family, stamp), the longest waiting first."""
    return tx.all(f"SELECT family, stamp FROM {_part('unswept_families', 'family', most_rows)} u ORDER BY stamp")


def pointers_into_unswept(tx: Transaction, most_rows: int | None) -> dict[int, set[int | None]]:
    """For each unswept family, the sessions that have a tip in it, and None if another family's run grows from it.

    Found by scanning, and not from the sessions' own word, so that it is a second opinion on who the members are.
    With `most_rows` it is the opinion of only so many of each table's newest rows.
    """
    branches = _part("branches", "session_key DESC", most_rows)
    sessions, runs = (_part(table, "key DESC", most_rows) for table in ("sessions", "runs"))
    found: dict[int, set[int | None]] = {}
    for family, session in tx.all(
        "SELECT family, pointer FROM ("
        f"SELECT r.family, b.session_key AS pointer FROM {branches} b JOIN runs r ON r.key = b.tip >> {DEPTH_BITS} "
        f"UNION ALL SELECT l.family, s.key FROM {sessions} s JOIN loose_tips l ON l.key = s.loose_tips "
        f"UNION ALL SELECT p.family, NULL FROM {runs} r JOIN runs p ON p.key = r.parent >> {DEPTH_BITS} "
        "WHERE p.family <> r.family"
        # `+ 0` keeps the planner from beginning at the families, and so scanning once for each.
        ") AS pointers WHERE family + 0 IN (SELECT family FROM unswept_families)"
    ):
        found.setdefault(family, set()).add(session)
    return found


def _part(table: str, order: str, most_rows: int | None) -> str:
    return table if most_rows is None else f"(SELECT * FROM {table} ORDER BY {order} LIMIT {most_rows:d})"


def with_entries(tx: Transaction) -> list[int]:
    return [family for (family,) in tx.all("SELECT DISTINCT family FROM runs")]


def mark_swept(tx: Transaction, family: int, stamp: int) -> None:
    """Unless it has lost something more since."""
    tx.execute("DELETE FROM unswept_families WHERE family = ? AND stamp = ?", family, stamp)
