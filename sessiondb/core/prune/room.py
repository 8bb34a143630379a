"""Which sessions must go for a scope, or the store, to fit in so many bytes."""

from collections.abc import Callable, Container
from typing import NamedTuple

from sessiondb.core import walk
from sessiondb.core.prune.sparing import ARCHIVED, DAMAGED
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, log_failure
from sessiondb.records import is_time
from sessiondb.rows import entries, listing, sessions
from sessiondb.rows.sessions import SessionRow


class Plan(NamedTuple):
    """The sessions to remove, the longest idle first, and by how many bytes the rest would still be too large."""

    remove: list[SessionRow]
    excess: int
    spared: dict[int, str]  # by key, why each stays that would else have gone


class _Candidate(NamedTuple):
    """They sort in the order in which sessions go."""

    updated_at: int
    write_order: int
    key: int
    frees: int  # bytes, once all before it have gone


def plan(
    tx: Transaction,
    only: listing.Filter,
    max_bytes: int,
    why_spared: Callable[[SessionRow], str | None],
    gone: Container[int],
) -> Plan:
    """`gone` are the keys of sessions to leave out, which a dry run has only imagined removed."""
    excess, candidates = -max_bytes, []
    reasons: dict[int, str | None] = {}
    for family in walk.every_family(tx, only.scope):
        members = [row for row in family.members if row.key not in gone and listing.selects(tx, only, row)]
        sound = [row for row in members if is_time(row.updated_at) and is_time(row.write_order) and not family.disowned]
        reasons |= dict.fromkeys((row.key for row in members), DAMAGED) | {row.key: why_spared(row) for row in sound}
        # A shared entry is freed with the last session that sees it. So they are measured last to go first, and each
        # is charged only for the entries that no earlier one saw.
        removable = sorted((row for row in sound if not reasons[row.key]), key=_age, reverse=True)
        for row in [row for row in members if reasons[row.key]] + removable:
            size = sessions.own_bytes(tx, row.key)
            try:
                size += sum(entries.measured_bytes_in(tx, *stretch) for stretch in family.new_to(row.key))
            except CorruptError as error:
                log_failure(f"session {row.name} was kept, as it could not be measured", error)
                reasons[row.key] = DAMAGED
            excess += size
            candidates.append(_Candidate(*((0, 0, row.key) if reasons[row.key] == DAMAGED else _age(row)), size))
    remove, spared = [], {}
    # An archive can be of any size, and must not cost the other sessions their place.
    archived = sum(candidate.frees for candidate in candidates if reasons[candidate.key] == ARCHIVED)
    for candidate in sorted(candidates):
        reason = reasons[candidate.key]
        if excess <= (0 if reason == ARCHIVED else archived):
            continue
        if reason:
            spared[candidate.key] = reason
        elif found := sessions.with_key(tx, candidate.key):
            remove.append(found)
            excess -= candidate.frees
    return Plan(remove, max(excess, 0), spared)


def _age(row: SessionRow) -> tuple[int, int, int]:
    return row.updated_at, *row.position
