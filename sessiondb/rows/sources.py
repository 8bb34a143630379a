"""The `sources` table, which has where each imported session came from, and `standing_rules`."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sessiondb import arguments
from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.rows import checksums
from sessiondb.rows.checksums import RULES, SOURCES
from sessiondb.rows.columns import damaged_or_missing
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


_SELECT, _ONE, _RULES = SOURCES.select, SOURCES.by_key, RULES.select
_COUNT = checksums.counting("source_count") + "WHERE key = {1}"
_PUT = SOURCES._replace(columns=f"{SOURCES.columns}, ledger, ledger_checksum, lines, lines_checksum").upsert


def digest(*parts: object) -> str:
    import hashlib  # which a short command should not wait for

    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _where(tx: Transaction, condition: str, *parameters: object) -> list[SourceRow]:
    return list(map(to_row, tx.all(f"{_SELECT} WHERE {condition} ORDER BY id, scope", *parameters)))


def to_row(columns: Sequence[Any]) -> SourceRow:
    """One that fails its checksum has no tool, and so is not sound. In doubt it is an archive."""
    row = SourceRow._make(columns[:-1])
    return (
        row._replace(is_archive=bool(row.is_archive))
        if checksums.holds(columns)
        else row._replace(tool="", is_archive=True)
    )


def with_id(tx: Transaction, id: str) -> list[SourceRow]:
    return _where(tx, "id = ?", id)


def with_ids(tx: Transaction, ids: Sequence[str]) -> list[SourceRow]:
    return _where(tx, f"id IN ({', '.join('?' * len(ids))})", *ids)


def with_root(tx: Transaction, root: str) -> list[SourceRow]:
    return _where(tx, "root = ?", root)


def of_session(tx: Transaction, session: int) -> SourceRow | None:
    return next(iter(_where(tx, "session_key = ?", session)), None)


def require_none_missing(tx: Transaction, session: int) -> None:
    sql = "SELECT 1 FROM sessions WHERE key = ? AND source_count > (SELECT count(*) FROM sources WHERE session_key = ?)"
    if tx.one(sql, session, session):
        raise damaged_or_missing(tx, "the source", session)


def every(tx: Transaction) -> list[SourceRow]:
    return _where(tx, "TRUE")


def without_session(tx: Transaction) -> list[SourceRow]:
    return _where(tx, "NOT EXISTS (SELECT 1 FROM sessions WHERE key = session_key)")


def ledger_text(tx: Transaction, row: SourceRow) -> object:
    return _part_of_ledger(tx, row, "ledger")


def ledger_lines(tx: Transaction, row: SourceRow) -> object:
    return _part_of_ledger(tx, row, "lines")


def _part_of_ledger(tx: Transaction, row: SourceRow, column: str) -> object:
    """False if it is damaged."""
    found = tx.one(f"SELECT id, scope, {column}, {column}_checksum FROM sources WHERE {_ONE}", *row[:2])
    return found and checksums.holds(found) and found[2]


def put(tx: Transaction, row: SourceRow, text: str | None = None, lines: bytes = b"") -> None:
    """With no `text` it has no ledger: which lines were read is not known."""
    ledger = (*checksums.signed(*row[:2], text)[2:], *checksums.signed(*row[:2], lines)[2:])
    tx.change_one(_COUNT.format(-1, f"(SELECT session_key FROM sources WHERE {_ONE})"), *row[:2])
    tx.change_one(_COUNT.format(1, "?"), row.session)
    tx.change_one(_PUT, *row, *ledger, checksums.of(row))


def keep_label(tx: Transaction, session: int, key: str) -> None:
    if row := of_session(tx, session):
        checksums.update(tx, SOURCES, row[:2], kept_labels=str(row.kept_labels).replace(f" {key}", "") + f" {key}")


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


def _sound(found: Sequence[Sequence[Any]]) -> set[RuleRow]:
    rows = {RuleRow._make(columns[:-1]) for columns in found}
    if not all(map(checksums.holds, found)) or not all(row.is_sound() for row in rows):
        raise CorruptError(f"a standing rule is damaged; {RECOVER}")
    return rows


def add_rules(tx: Transaction, rows: Iterable[RuleRow]) -> None:
    for row in rows:
        tx.execute(f"{RULES.insert} ON CONFLICT DO NOTHING", *checksums.signed(*row))


def delete_rule(tx: Transaction, row: RuleRow) -> None:
    tx.execute("DELETE FROM standing_rules WHERE target = ? AND origin = ? AND label = ?", *row)
