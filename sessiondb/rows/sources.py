"""The `sources` table, which has where each imported session came from, and `standing_rules`."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sessiondb import arguments
from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.rows.directories import is_digest

EVERY_IMPORT = "all"  # as a rule's target


class SourceRow(NamedTuple):
    """A source, less its ledger. It outlives its session, so it has digests where that has names."""

    id: str  # of the tool and its own id for the session
    scope: str  # of the scope in which it was first found
    tool: str
    is_archive: bool
    root: str | None = None  # the same for a conversation and the tool's forks of it
    session: int | None = None  # a key; if no session has it, that was deleted
    kept_labels: str = ""  # the keys of those that someone else has set or removed, each after a space

    def is_sound(self) -> bool:
        digests = self.id, self.scope, self.id if self.root is None else self.root
        return all(map(is_digest, digests)) and bool(self.tool) and _is_text(self.tool) and _is_text(self.kept_labels)


class RuleRow(NamedTuple):
    """Where the rules of a redaction can be had, and which imports they apply to."""

    target: str  # `EVERY_IMPORT`, the digest of a scope, or the id of a source that they changed
    origin: str  # "secrets", the path of a policy file, or "" for code
    label: str  # for a source, that of a rule which changed it

    def is_sound(self) -> bool:
        return (
            (self.target == EVERY_IMPORT or is_digest(self.target)) and _is_text(self.origin) and _is_text(self.label)
        )


def _is_text(value: object) -> bool:
    try:
        arguments.text(value, "", 32_767, may_be_empty=True)
    except ValueError:
        return False
    return True


_COLUMNS = "id, scope, tool, is_archive, root, session_key, kept_labels"
_SELECT = f"SELECT {_COLUMNS} FROM sources"
_ONE = "id = ? AND scope = ?"
_RULES = "SELECT target, origin, label FROM standing_rules"


def digest(*parts: object) -> str:
    import hashlib  # which a short command should not wait for

    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _where(tx: Transaction, condition: str, *parameters: object) -> list[SourceRow]:
    found = map(SourceRow._make, tx.all(f"{_SELECT} WHERE {condition} ORDER BY id, scope", *parameters))
    return [row._replace(is_archive=bool(row.is_archive)) for row in found]


def with_id(tx: Transaction, id: str) -> list[SourceRow]:
    return _where(tx, "id = ?", id)


def with_ids(tx: Transaction, ids: Sequence[str]) -> list[SourceRow]:
    return _where(tx, f"id IN ({', '.join('?' * len(ids))})", *ids)


def with_root(tx: Transaction, root: str) -> list[SourceRow]:
    return _where(tx, "root = ?", root)


def of_session(tx: Transaction, session: int) -> SourceRow | None:
    return next(iter(_where(tx, "session_key = ?", session)), None)


def every(tx: Transaction) -> list[SourceRow]:
    return _where(tx, "TRUE")


def without_session(tx: Transaction) -> list[SourceRow]:
    return _where(tx, "NOT EXISTS (SELECT 1 FROM sessions WHERE key = session_key)")


def ledger_text(tx: Transaction, row: SourceRow) -> object:
    return (tx.one(f"SELECT ledger FROM sources WHERE {_ONE}", *row[:2]) or [None])[0]


def ledger_lines(tx: Transaction, row: SourceRow) -> object:
    return (tx.one(f"SELECT lines FROM sources WHERE {_ONE}", *row[:2]) or [None])[0]


def put(tx: Transaction, row: SourceRow, text: str | None = None, lines: bytes = b"") -> None:
    """With no `text` it has no ledger: which lines were read is not known."""
    changed = ", ".join(f"{name} = excluded.{name}" for name in (*_COLUMNS.split(", ")[2:], "ledger", "lines"))
    sql = f"INSERT INTO sources ({_COLUMNS}, ledger, lines) VALUES ({', '.join('?' * 9)})"
    tx.change_one(f"{sql} ON CONFLICT (id, scope) DO UPDATE SET {changed}", *row, text, lines)


def keep_label(tx: Transaction, session: int, key: str) -> None:
    sql = "UPDATE sources SET kept_labels = replace(kept_labels, ?, '') || ? WHERE session_key = ?"
    tx.execute(sql, f" {key}", f" {key}", session)


def rules(tx: Transaction, target: str | None = None) -> list[RuleRow]:
    found = tx.all(_RULES) if target is None else tx.all(f"{_RULES} WHERE target = ?", target)
    return sorted(_sound(found))


def rules_for(tx: Transaction, scope: str, source: SourceRow | None) -> set[RuleRow]:
    """Those for an import into that scope, with those that changed the source or its forks."""
    sql = (
        f"{_RULES} WHERE target IN (?, ?, ?) UNION ALL {_RULES} WHERE target IN (SELECT id FROM sources WHERE root = ?)"
    )
    id, root = (source.id, source.root or "") if source else ("", "")
    return _sound(tx.all(sql, EVERY_IMPORT, digest(scope), id, root))


def _sound(found: Iterable[Iterable[str]]) -> set[RuleRow]:
    rows = set(map(RuleRow._make, found))
    if not all(row.is_sound() for row in rows):
        raise CorruptError(f"a standing rule is damaged; {RECOVER}")
    return rows


def add_rules(tx: Transaction, rows: Iterable[RuleRow]) -> None:
    for row in rows:
        tx.execute("INSERT INTO standing_rules (target, origin, label) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", *row)


def delete_rule(tx: Transaction, row: RuleRow) -> None:
    tx.execute("DELETE FROM standing_rules WHERE target = ? AND origin = ? AND label = ?", *row)
