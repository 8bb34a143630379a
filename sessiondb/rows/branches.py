"""The `branches` table, and `loose_tips`, which remembers where branches have been."""

from typing import NamedTuple

from sessiondb.engine import Transaction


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

_SELECT = "SELECT b.name, b.tip, e.id FROM branches b LEFT JOIN entries e ON e.key = b.tip WHERE b.session_key = ?"


def find(tx: Transaction, session: int, name: str) -> Tip | None:
    columns = tx.one(f"{_SELECT} AND b.name = ?", session, name)
    return Tip(columns[1], columns[2]) if columns else None


def of_session(tx: Transaction, session: int) -> dict[str, Tip]:
    return {name: Tip(key, id) for name, key, id in tx.all(f"{_SELECT} ORDER BY b.name", session)}


def tips(tx: Transaction, session: int, *, not_below: int = -(2**63)) -> list[int]:
    return [tip for (tip,) in tx.all("SELECT tip FROM branches WHERE session_key = ? AND tip >= ?", session, not_below)]


def put(tx: Transaction, session: int, name: str, tip: int | None) -> None:
    tx.change_one(
        "INSERT INTO branches (session_key, name, tip) VALUES (?, ?, ?) "
        "ON CONFLICT (session_key, name) DO UPDATE SET tip = excluded.tip",
        session,
        name,
        tip,
    )


def copy_all(tx: Transaction, source: int, target: int) -> None:
    sql = "INSERT INTO branches (session_key, name, tip) SELECT ?, name, tip FROM branches WHERE session_key = ?"
    tx.execute(sql, target, source)


def delete(tx: Transaction, session: int, name: str) -> None:
    tx.execute("DELETE FROM branches WHERE session_key = ? AND name = ?", session, name)


def push_loose(tx: Transaction, family: int, tip: int, previous: int | None) -> int:
    """Returns the list's new head."""
    return tx.insert("INSERT INTO loose_tips (family, tip, previous) VALUES (?, ?, ?)", family, tip, previous)


def loose_from(tx: Transaction, head: int | None, after: int) -> list[LooseTip]:
    found = tx.all(
        "WITH RECURSIVE list (key, tip, previous) AS (SELECT key, tip, previous FROM loose_tips WHERE key = ? "
        "UNION ALL SELECT l.key, l.tip, l.previous FROM list JOIN loose_tips l ON l.key = list.previous "
        "WHERE l.key < list.key AND l.key > ?) SELECT key, tip, previous FROM list",  # so damage cannot make it loop
        head,
        after,
    )
    return list(map(LooseTip._make, found))


def loose_in_family(tx: Transaction, family: int) -> list[LooseTip]:
    """Newest first, so that each comes before its `previous`."""
    found = tx.all("SELECT key, tip, previous FROM loose_tips WHERE family = ? ORDER BY key DESC", family)
    return list(map(LooseTip._make, found))


def delete_loose(tx: Transaction, key: int) -> None:
    tx.execute("DELETE FROM loose_tips WHERE key = ?", key)
