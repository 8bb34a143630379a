"""The `branches` table, and `loose_tips`, which remembers where branches have been.

A session's row counts its branches, so that one which has gone missing is noticed.
"""

from typing import Any, NamedTuple

from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.rows import checksums
from sessiondb.rows.checksums import BRANCHES, LOOSE_TIPS
from sessiondb.rows.columns import damaged_or_missing


class Tip(NamedTuple):
    """The last entry of a branch. Both fields are None for an empty one."""

    key: int | None
    id: str | None


class LooseTip(NamedTuple):
    """A place where a branch once ended, as a link of a list."""

    key: int
    tip: int
    previous: int | None


NO_TIP = Tip(None, None)

_SELECT = (
    "SELECT b.session_key, b.name, b.tip, b.checksum, e.id FROM branches b LEFT JOIN entries e ON e.key = b.tip "
    "WHERE b.session_key = ?"
)
_OF_SESSION = f"{_SELECT} UNION ALL SELECT branch_count, '', NULL, NULL, NULL FROM sessions WHERE key = ? ORDER BY 2"
_PUT = BRANCHES.upsert
_COUNT = checksums.counting("branch_count") + (
    "WHERE key = ? AND {1} EXISTS (SELECT 1 FROM branches WHERE session_key = ? AND name = ?)"
)
_LOOSE = f"key, {LOOSE_TIPS.columns}, checksum"


def find(tx: Transaction, session: int, name: str) -> Tip | None:
    columns = tx.one(f"{_SELECT} AND b.name = ?", session, name)
    return _tip(tx, session, columns) if columns else None


def of_session(tx: Transaction, session: int) -> dict[str, Tip]:
    """Raises `CorruptError` if one is damaged or missing."""
    found = tx.all(_OF_SESSION, session, session)
    count = found.pop(0)[0] if found and found[0][1:] == ("", None, None, None) else None
    if count not in (None, len(found)):
        raise damaged_or_missing(tx, "a branch", session)
    return {columns[1]: _tip(tx, session, columns) for columns in found}


def _tip(tx: Transaction, session: int, columns: tuple[Any, ...]) -> Tip:
    if not checksums.holds(columns[:4]):
        raise damaged_or_missing(tx, "a branch", session)
    return Tip(columns[2], columns[4])


def tips(tx: Transaction, session: int) -> list[int]:
    return [tip.key for tip in of_session(tx, session).values() if tip.key is not None]


def tips_from(tx: Transaction, session: int, lowest: int) -> list[int]:
    found = tx.all(f"{_SELECT} AND b.tip >= ?", session, lowest)
    return [key for columns in found if (key := _tip(tx, session, columns).key) is not None]


def put(tx: Transaction, session: int, name: str, tip: int | None, *, exists: bool = False) -> None:
    """It is quicker if the caller knows that the branch `exists`."""
    if not exists:
        tx.change_one(_COUNT.format(1, "NOT"), session, session, name)
    tx.change_one(_PUT, session, name, tip, checksums.of((session, name, tip)))


def copy_all(tx: Transaction, source: int, target: int) -> None:
    for name, tip in of_session(tx, source).items():
        put(tx, target, name, tip.key)


def delete(tx: Transaction, session: int, name: str) -> None:
    """Of one that is there."""
    tx.change_one(_COUNT.format(-1, ""), session, session, name)
    tx.change_one("DELETE FROM branches WHERE session_key = ? AND name = ?", session, name)


def push_loose(tx: Transaction, family: int, tip: int, previous: int | None) -> int:
    """Returns the list's new head."""
    return tx.insert(LOOSE_TIPS.insert, *checksums.signed(family, tip, previous))


def loose_from(tx: Transaction, head: int | None, after: int) -> list[LooseTip]:
    found = tx.all(
        f"WITH RECURSIVE list ({_LOOSE}) AS (SELECT {_LOOSE} FROM loose_tips WHERE key = ? "
        "UNION ALL SELECT l.key, l.family, l.tip, l.previous, l.checksum FROM list "
        "JOIN loose_tips l ON l.key = list.previous "
        f"WHERE l.key < list.key AND l.key > ?) SELECT {_LOOSE} FROM list",  # so damage cannot make it loop
        head,
        after,
    )
    return list(map(_loose_tip, found))


def loose_in_family(tx: Transaction, family: int) -> list[LooseTip]:
    """Newest first, so that each comes before its `previous`."""
    return list(map(_loose_tip, tx.all(f"SELECT {_LOOSE} FROM loose_tips WHERE family = ? ORDER BY key DESC", family)))


def _loose_tip(columns: tuple[Any, ...]) -> LooseTip:
    if not checksums.holds(columns[1:]):
        raise CorruptError(f"the record of where a branch has been is damaged; {RECOVER}")
    return LooseTip(columns[0], columns[2], columns[3])


def delete_loose(tx: Transaction, key: int) -> None:
    tx.execute("DELETE FROM loose_tips WHERE key = ?", key)
