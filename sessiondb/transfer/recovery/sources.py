"""Recovers the sources of imported sessions, and the standing rules."""

from collections.abc import Callable, Container
from typing import Any

from sessiondb import values
from sessiondb.core.ledger import Ledger
from sessiondb.engine import Transaction
from sessiondb.rows import checksums, sources
from sessiondb.rows.directories import is_digest
from sessiondb.transfer.recovery.remains import Remains

SELECT = "SELECT id, scope, tool, is_archive, root, session, kept_labels, checksum, " + (
    "ledger, ledger_checksum, lines, lines_checksum FROM sources"
)


def copy(tx: Transaction, columns: Any, session: int | None, new_key: Callable[[int], int | None] | None) -> bool:
    """With no `new_key` the ledger is dropped, so that an update brings back whatever the session lacks.

    Returns whether the source is whole.
    """
    row, text, lines = sources.to_row(columns[:8]), columns[8], columns[10]
    row = row._replace(session=session, root=row.root if is_digest(row.root) else None)
    if not row.is_sound():
        return False
    sources.put(tx, row)
    if not all(checksums.holds((*row[:2], *part)) for part in (columns[8:10], columns[10:])):
        return False
    if text is None or new_key is None:
        return text is None
    try:
        Ledger(values.decode_object(text), lines).rekey(new_key).save(tx, row)
    except (ValueError, TypeError):
        return False
    return True


def copy_the_rest(
    tx: Transaction, remains: Remains, recovered: Container[object], may_lack_sessions: bool
) -> list[str]:
    """The sources of deleted sessions, and the rules. Returns what was lost."""
    lost: dict[str, None] = {}
    for columns in remains.rows(SELECT):
        if columns[5] in recovered:
            continue
        # Its session may have been lost instead, and then must come back.
        if (may_lack_sessions and columns[5] is not None) or not copy(tx, columns, None, lambda key: None):
            lost["an update may bring back sessions that were deleted"] = None
    for rule in map(sources.RuleRow._make, remains.rows("SELECT target, origin, label FROM standing_rules")):
        if rule.is_sound():
            sources.add_rules(tx, [rule])
        else:
            lost["a standing rule is lost, so redact again"] = None
    return list(lost)
