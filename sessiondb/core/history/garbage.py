"""Finds the entries that no session sees.

Nothing can come to see them again, so they are found on a snapshot, outside the gate, and removed in any number of
later transactions. One damaged number could make live entries look unseen, so whatever is recorded twice must agree
before any of a family's are removed.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

from sessiondb.core.history import tree
from sessiondb.engine import Transaction
from sessiondb.records import Name
from sessiondb.rows import branches, entries, families, housekeeping, runs, sessions

_ENTRIES_PER_STEP = 200


class Step(NamedTuple):
    """A part of the removal that is short enough for one write."""

    entries: int  # how many it is expected to remove
    run: Callable[[Transaction], int | None]  # returns how many it did
    family: int = 0
    members: frozenset[Name] = frozenset()  # who must not write meanwhile, or they could take a removed entry's key


def plan(
    tx: Transaction, family: int, stamp: int | None, pointers: Collection[int | None], without: Collection[int] = ()
) -> list[Step]:
    """Short steps that clear the family's garbage, as it would be without those sessions. They may stop anywhere.

    `pointers` are the sessions with a tip in the family, from an earlier `families.pointers_into_unswept`.
    """
    members = {row.key: sessions.sound(row).name for row in sessions.in_family(tx, family)}
    others = {*pointers, *sessions.recorded_forks(tx, family), family}.difference(members, without)
    # One that has branches and no row may have lost that to damage. A prune that finds none removes them first.
    if any(key is None or sessions.has_key(tx, key) or branches.of_session(tx, key) for key in others):
        raise tree.broken()
    alive = tree.survey(tx, family, [key for key in members if key not in without])
    for stretch in alive.stretches:
        _require_ends_in(tx, family, *stretch)
    for loose in alive.unused_loose:
        if runs.family_of(tx, runs.run_of(tree.whole_key(loose.tip))) not in (family, None):
            raise tree.broken()
    tops = {runs.run_of(stretch.high): stretch.high for stretch in alive.stretches}
    steps = [Step(0, partial(branches.delete_loose, key=loose.key)) for loose in alive.unused_loose]
    for run in runs.in_family(tx, family):
        steps += _cut(tx, family, run, tops.get(run))
    if stamp is not None:
        steps.append(Step(0, partial(families.mark_swept, family=family, stamp=stamp)))
    names = frozenset(members.values())
    return [step._replace(family=family, members=names) for step in steps]


def _require_ends_in(tx: Transaction, family: int, low: int, high: int) -> None:
    if not all(entries.all_belong(tx, key, key, family) for key in map(tree.whole_key, {low, high})):
        raise tree.broken()


def _cut(tx: Transaction, family: int, run: int, top: int | None) -> Iterator[Step]:
    """Removes the run's entries above `top`, the newest first. With no `top`, the whole run."""
    start = runs.key_at(run, 0) if top is None else top + 1
    if span := entries.span(tx, start, runs.key_at(run, runs.MAX_DEPTH)):
        _require_ends_in(tx, family, *span)
        for high in range(span[1], span[0] - 1, -_ENTRIES_PER_STEP):
            low = max(span[0], high - _ENTRIES_PER_STEP + 1)
            yield Step(high - low + 1, partial(_delete_entries, run=run, low=low, high=high))
    if top is None:
        yield Step(0, partial(runs.delete, run=run))


def _delete_entries(tx: Transaction, run: int, low: int, high: int) -> int:
    runs.seal(tx, run)
    housekeeping.count_deletion(tx)
    return entries.delete(tx, low, high)
