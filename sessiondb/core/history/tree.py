"""Which entries a set of tips reaches."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.rows import branches, runs, sessions
from sessiondb.rows.branches import LooseTip, Tip
from sessiondb.rows.runs import run_of


class Stretch(NamedTuple):
    """Consecutive entries of one run, by key, both ends included."""

    low: int
    high: int

    @property
    def size(self) -> int:
        return self.high - self.low + 1


class Survey(NamedTuple):
    """The entries and loose tips that a family's sessions see."""

    stretches: list[Stretch]  # newest run first
    loose: list[LooseTip]  # newest first
    unused_loose: list[LooseTip]  # the family's others


def reach(tx: Transaction, tips: Iterable[int], *, but_not: Iterable[int] = ()) -> Iterator[Stretch]:
    """The entries on the paths to `tips`, less those on the paths to `but_not`: a stretch a run, newest run first.

    A run is newer than the one it grew from, so paths that meet are merged before their run is visited.
    """
    frontier = [(-whole_key(tip), True) for tip in tips]
    wanted = len(frontier)
    frontier += [(-whole_key(tip), False) for tip in but_not]
    heapq.heapify(frontier)
    while wanted:
        run, top, top_excluded = run_of(-frontier[0][0]), 0, 0
        while frontier and run_of(-frontier[0][0]) == run:
            negated, is_wanted = heapq.heappop(frontier)
            if is_wanted:
                top, wanted = max(top, -negated), wanted - 1
            else:
                top_excluded = max(top_excluded, -negated)
        parent = parent_of(tx, run)
        if top > top_excluded:
            yield Stretch(max(runs.first_key(run, parent), top_excluded + 1), top)
        if parent is not None:
            heapq.heappush(frontier, (-parent, not top_excluded))
            wanted += not top_excluded


def reach_further(tx: Transaction, tips: Iterable[int], tops: dict[int, int]) -> Iterator[Stretch]:
    """As `reach`, less what earlier calls gave, and in no order. `tops` has the highest key given of each run."""
    tip: int | None
    for tip in map(whole_key, tips):
        while tip is not None:
            run, parent = run_of(tip), None
            if (top := tops.get(run)) is None:  # else the path to this run has been given already
                parent = parent_of(tx, run)
                top = runs.first_key(run, parent) - 1
            if tip > top:
                tops[run] = tip
                yield Stretch(top + 1, tip)
            tip = parent


def parent_of(tx: Transaction, run: int) -> int | None:
    """The key of the entry that the run grew from."""
    return parent_of_run(runs.lineage(tx, run), run)


def parent_of_run(found: Sequence[tuple[int, int | None]], run: int) -> int | None:
    """The same, from rows of `runs.lineage`. It must be in an older run, or a path could go in a circle."""
    if not found or found[0][0] != run:
        raise broken()
    parent = found[0][1]
    if parent is not None and run_of(whole_key(parent)) >= run:
        raise broken()
    return parent


def is_on_path(tx: Transaction, key: int, tip: int | None) -> bool:
    """It costs a query for each run between the two."""
    for low, high in reach(tx, [] if tip is None else [tip]):
        if low <= key:
            return key <= high
    return False


def path_from_start(tx: Transaction, tip: int, most_runs: int) -> Iterator[int]:
    """The keys that lead to `tip`, up to any damage. None at all if the start is too many runs away."""
    lineage = runs.lineage(tx, run_of(tip), limit=most_runs)
    if not lineage or lineage[-1][1] is not None:
        return
    ends = [tip, *(parent for _, parent in lineage[:-1])]  # a run is left where the next one grew from it
    for (run, parent), end in zip(reversed(lineage), reversed(ends), strict=True):
        if not isinstance(end, int):
            return
        yield from range(runs.first_key(run, parent), end + 1)


def tip_of(tx: Transaction, session: int, branch: str) -> Tip | None:
    """None if there is no such branch. Then all are read, as it may have gone missing, or its name may be damaged."""
    tip = branches.find(tx, session, branch) or branches.of_session(tx, session).get(branch)
    if tip and tip.key is not None and tip.id is None:
        raise broken()
    return tip


def all_tips(tx: Transaction, session: int) -> list[int]:
    return branches.tips(tx, session) + loose_tips(tx, sessions.log_state(tx, session).loose_tips)


def loose_tips(tx: Transaction, head: int | None, *, after: int | None = None) -> list[int]:
    """The list from `head` to its end, or to its link `after`."""
    if head == after:
        return []
    found = branches.loose_from(tx, head, after or 0)
    if not found or found[-1].previous not in (None, after):
        raise broken()
    return [loose.tip for loose in found]


def survey(tx: Transaction, family: int, members: Iterable[int]) -> Survey:
    """All that the sessions `members` see. Each shared part is walked once."""
    tips: set[int] = set()
    needed: set[int | None] = set()
    for session in members:
        tips.update(branches.tips(tx, session))
        needed.add(sessions.log_state(tx, session).loose_tips)
    kept, unused = [], []
    for loose in branches.loose_in_family(tx, family):
        if loose.key in needed:
            needed.remove(loose.key)
            needed.add(loose.previous)
            tips.add(loose.tip)
            kept.append(loose)
        else:
            unused.append(loose)
    if needed - {None}:
        raise broken()
    return Survey(list(reach(tx, tips)), kept, unused)


def broken() -> CorruptError:
    return CorruptError(f"part of a session's history is missing or damaged; {RECOVER}")


def whole_key(key: object) -> int:
    """A stored key, which is damaged unless it is a whole number."""
    if not isinstance(key, int):
        raise broken()
    return key
