"""Finds the ids that a session sees more than once. Forks that see one entry each may share an id.

One pass serves a whole family. It goes from the newest key to the oldest, and carries along the set of sessions that
see each place, as a number with a bit for each.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sessiondb.core.history import tree
from sessiondb.engine import Transaction
from sessiondb.rows import branches, entries, sessions
from sessiondb.rows.runs import run_of
from sessiondb.rows.sessions import SessionRow


def repeated_ids(tx: Transaction, family: int, members: Sequence[SessionRow]) -> Iterator[tuple[SessionRow, str, int]]:
    """Each session and id, and how often the one sees the other."""
    ids = entries.with_repeated_ids(tx, family)
    left, seers_by_id = Counter(ids.values()), defaultdict[str, list[int]](list)
    for key, seers in _seers(tx, _tips(tx, family, members), ids) if ids else ():
        seers_by_id[id := ids[key]].append(seers)
        left[id] -= 1
        if not left[id]:
            yield from ((members[index], id, count) for index, count in _in_several(seers_by_id.pop(id)))


def _tips(tx: Transaction, family: int, members: Sequence[SessionRow]) -> dict[int, int]:
    """Each tip, and the members that have it."""
    tips, heads = defaultdict[int, int](int), defaultdict[int | None, int](int)
    for index, row in enumerate(members):
        heads[sessions.log_state(tx, row.key).loose_tips] |= 1 << index
        for tip in branches.tips(tx, row.key):
            tips[tree.whole_key(tip)] |= 1 << index
    for loose in branches.loose_in_family(tx, family):
        if seers := heads.pop(loose.key, 0):
            tips[tree.whole_key(loose.tip)] |= seers
            heads[loose.previous] |= seers
    return tips


def _seers(tx: Transaction, tips: dict[int, int], wanted: dict[int, str]) -> Iterator[tuple[int, int]]:
    """Each wanted key, and the members that see it."""
    ahead = [-key for key in {*tips, *wanted}]
    heapq.heapify(ahead)
    while ahead:
        run, seers = run_of(-ahead[0]), 0
        while ahead and run_of(key := -ahead[0]) == run:
            heapq.heappop(ahead)
            seers |= tips.pop(key, 0)
            if key in wanted:
                yield key, seers
        if seers and (parent := tree.parent_of(tx, run)) is not None:
            if parent not in tips and parent not in wanted:
                heapq.heappush(ahead, -parent)
            tips[parent] = tips.get(parent, 0) | seers


def _in_several(sets: list[int]) -> Iterator[tuple[int, int]]:
    """Each member that is in more than one, and in how many."""
    once = twice = 0
    for seers in sets:
        once, twice = once | seers, twice | (once & seers)
    for index in range(twice.bit_length()):
        if twice >> index & 1:
            yield index, sum(seers >> index & 1 for seers in sets)
