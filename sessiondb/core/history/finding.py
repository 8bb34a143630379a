"""Finds an entry by its id, among those that one session sees."""

import heapq

from sessiondb.core.history import tree
from sessiondb.engine import Transaction
from sessiondb.rows import branches, entries, sessions
from sessiondb.rows.runs import run_of


class Finder:
    """Remembers how far it has walked from the session's tips, so that each run costs a query once and not each time.

    A session loses sight of an entry only by a trim, which counts as a deletion. Until then what was seen stays seen.
    """

    def __init__(self, session: int) -> None:
        self._session = session
        # Taken out while in use, so that neither another thread nor an interrupt can leave it half changed.
        self._idle: dict[None, _Walk] = {}

    def find(self, tx: Transaction, id: str) -> int | None:
        """The entry's key."""
        family, loose_tips, revision, deletions = sessions.log_state_and_age(tx, self._session)
        candidates = sorted(map(tree.whole_key, entries.keys_with_id(tx, family, id)), reverse=True)
        if not candidates:
            return None
        walk = self._idle.pop(None, None)
        if walk is None or walk.deletions != deletions or walk.revision > revision:  # the last: in an older snapshot
            walk = _Walk(deletions)
        walk.revision = revision
        if not (key := walk.first_seen(candidates)):
            walk.go(tx, branches.tips_from(tx, self._session, candidates[-1]), candidates[-1])
            key = walk.first_seen(candidates)
        if not key:
            walk.go(tx, tree.loose_tips(tx, loose_tips, after=walk.newest_loose), candidates[-1])
            walk.newest_loose = loose_tips
            key = walk.first_seen(candidates)
        if self._session in tx.written:  # the keys of entries that are rolled back are given out again
            tx.on_rollback(self._idle.clear)
        self._idle[None] = walk
        return key


class _Walk:
    """A walk from tips towards the root, newest run first, which can be taken up again."""

    def __init__(self, deletions: object) -> None:
        self.deletions, self.revision = deletions, 0
        self.newest_loose: int | None = None
        self._tops: dict[int, int] = {}  # of each run that was reached, the highest key that is seen
        self._ahead: list[int] = []  # a heap of negated keys

    def first_seen(self, keys: list[int]) -> int | None:
        return next((key for key in keys if key <= self._tops.get(run_of(key), 0)), None)

    def go(self, tx: Transaction, tips: list[int], lowest: int) -> None:
        """A run is newer than the one it grew from, so no key below `lowest` leads to it."""
        for tip in tips:
            heapq.heappush(self._ahead, -tree.whole_key(tip))
        while self._ahead and -self._ahead[0] >= lowest:
            run = run_of(key := -heapq.heappop(self._ahead))
            if run not in self._tops and (parent := tree.parent_of(tx, run)) is not None:
                heapq.heappush(self._ahead, -parent)
            self._tops[run] = max(key, self._tops.get(run, 0))
