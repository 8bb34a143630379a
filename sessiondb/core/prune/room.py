"""Which sessions must go for a scope, or the store, to fit in so many bytes."""

from collections.abc import Callable, Container
from typing import NamedTuple

from sessiondb.core import walk
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, log_failure
from sessiondb.rows import entries, sessions
from sessiondb.rows.sessions import SessionRow


class Plan(NamedTuple):
    """The sessions to remove, the longest idle first, and by how many bytes the rest would still be too large."""

    remove: list[SessionRow]
    excess: int


class _Candidate(NamedTuple):
    """A session that may go. They sort in the order that they do."""

    updated_at: int
    write_order: int
    key: int
    frees: int  # bytes, once all before it have gone


def plan(
    tx: Transaction, scope: str | None, max_bytes: int, may_go: Callable[[SessionRow], bool], gone: Container[int]
) -> Plan:
    """`gone` are the keys of sessions to leave out, which a dry run has only imagined removed."""
    excess, candidates = -max_bytes, []
    for family in walk.every_family(tx, scope):
        members = [row for row in family.members if scope in (None, row.name.scope) and row.key not in gone]
        removable = {row.key: row for row in members if may_go(row) and not family.disowned}
        # A shared entry is freed with the last session that sees it. So they are measured last to go first, and each
        # is charged only for the entries that no earlier one saw.
        spared = [row for row in members if row.key not in removable]
        for row in spared + sorted(removable.values(), key=lambda r: (r.updated_at, *r.position), reverse=True):
            size = sessions.own_bytes(tx, row.key)
            try:
                size += sum(entries.bytes_in(tx, *stretch) for stretch in family.new_to(row.key))
            except CorruptError as error:
                log_failure(f"session {row.name} was kept, as it could not be measured", error)
                removable.pop(row.key, None)
            excess += size
            if row.key in removable:
                candidates.append(_Candidate(row.updated_at, *row.position, size))
    remove = []
    for candidate in sorted(candidates):
        if excess > 0 and (found := sessions.with_key(tx, candidate.key)):
            remove.append(found)
            excess -= candidate.frees
    return Plan(remove, max(excess, 0))
