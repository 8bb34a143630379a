"""Walks a whole store inside one transaction: the families of `sessions.every`, their pages and entries.

Rows are read in batches, so memory does not grow with the content. An entry that forks share is visited once.
"""

from collections.abc import Iterable, Iterator

from sessiondb.core.history import reading, tree
from sessiondb.core.history.tree import Stretch
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.rows import branches, entries, pages, runs, sessions
from sessiondb.rows.branches import LooseTip
from sessiondb.rows.entries import EntryRow
from sessiondb.rows.pages import PageRow
from sessiondb.rows.sessions import SessionRow
from sessiondb.system.lazy import cached_property

_PAGES_PER_STEP = 500


class Family:
    """A session and its forks, which share one tree of entries.

    `survey` gives all that they see, or raises. `new_to` and then `unseen` give every entry, a session at a time, so
    that damage to one session's history hides nothing else.
    """

    def __init__(self, tx: Transaction, key: int, members: list[SessionRow], *, disowned: bool = False) -> None:
        self._tx, self.key, self.members = tx, key, members  # the oldest member first
        self.disowned = disowned  # damage: this is one session, which the family that it names does not list
        self._tops: dict[int, int] = {}  # of each run, the highest key that `new_to` has given

    def survey(self) -> tree.Survey:
        return tree.survey(self._tx, self.key, [row.key for row in self.members])

    def new_to(self, session: int) -> Iterator[Stretch]:
        """What the session sees, less what earlier calls gave. So a chain of forks costs no more than its entries."""
        tips, head = branches.tips(self._tx, session), sessions.log_state(self._tx, session).loose_tips
        while loose := self._unvisited_loose.pop(head, None):
            tips.append(loose.tip)
            head = loose.previous
        yield from tree.reach_further(self._tx, tips, self._tops)

    def unseen(self) -> Iterator[Stretch]:
        """What is left after `new_to` for every member: entries that await a prune, or that damage has cut off."""
        for run in runs.in_family(self._tx, self.key):
            low = self._tops.get(run, runs.key_at(run, 0)) + 1
            if span := entries.span(self._tx, low, runs.key_at(run, runs.MAX_DEPTH)):
                yield Stretch(*span)

    def seeing(self, keys: Iterable[int]) -> list[SessionRow]:
        """The members that see any of those entries. Each run and loose tip is looked at once, oldest first."""
        lowest: dict[int, int] = {}  # of each run, the key from which on a tip sees one
        for key in keys:
            lowest[runs.run_of(key)] = min(key, lowest.get(runs.run_of(key), key))

        def sees(tip: int | None) -> bool:
            return tip is not None and tree.whole_key(tip) >= lowest.get(runs.run_of(tip), tip + 1)

        if not lowest:
            return []
        for run in reversed(runs.in_family(self._tx, self.key)):
            if sees(tree.parent_of(self._tx, run)):
                lowest[run] = 0
        lists = set()  # the loose tips that see one, or lead to one that does
        for loose in reversed(branches.loose_in_family(self._tx, self.key)):
            if loose.previous in lists or sees(loose.tip):
                lists.add(loose.key)
        return [
            row
            for row in self.members
            if any(map(sees, branches.tips(self._tx, row.key)))
            or sessions.log_state(self._tx, row.key).loose_tips in lists
        ]

    @cached_property
    def _unvisited_loose(self) -> dict[int | None, LooseTip]:
        return {loose.key: loose for loose in branches.loose_in_family(self._tx, self.key)}


def every_family(tx: Transaction, scope: str | None = None, *, with_log: bool = False) -> Iterator[Family]:
    """Each family that has a session in the scope, once. With `with_log`, only those that have or had entries."""
    ahead: set[tuple[int, int]] = set()  # (family, session): members of families already given, until they are passed
    for row in sessions.every(tx, scope):
        family, last_seq, _ = sessions.log_state(tx, row.key)
        if (family, row.key) in ahead:
            ahead.remove((family, row.key))
        elif last_seq != 0 or not with_log:
            members = sessions.in_family(tx, family)
            if any(member.key == row.key for member in members):
                ahead.update((family, member.key) for member in members if member.key > row.key)
                yield Family(tx, family, members)
            else:
                yield Family(tx, family, [row], disowned=True)


def pages_of(tx: Transaction, session: int, *, past_damage: bool = False) -> Iterator[PageRow]:
    """By name. One that is listed but not found has None stored; with `past_damage`, so has one that cannot be read."""
    for name in _page_names(tx, session):
        try:
            page = pages.find(tx, session, name)
        except CorruptError:
            if not past_damage:
                raise
            page = None
        yield page or PageRow(name, None, 0)


def _page_names(tx: Transaction, session: int) -> Iterator[str]:
    after = ""
    names = pages.names(tx, session, "", limit=_PAGES_PER_STEP)
    while len(names) == _PAGES_PER_STEP:
        # A name that is damaged or out of order cannot mark the place to go on from, so the rest are read at once.
        if not isinstance(last := names[-1], str) or "\0" in last or last <= after:
            names = pages.names(tx, session, "", after=after or None)
            break
        yield from names
        after, names = last, pages.names(tx, session, "", after=last, limit=_PAGES_PER_STEP)
    yield from names


def entries_in(tx: Transaction, stretch: Stretch, *, past_damage: bool = False) -> Iterator[EntryRow]:
    """In order, with their values. A missing one raises `CorruptError`, or with `past_damage` is skipped."""
    # A damaged tip may claim millions of entries, so skipping goes by the keys that exist.
    low, high = (entries.span(tx, *stretch) or (1, 0)) if past_damage else stretch
    for start in range(low, high + 1, reading.ENTRIES_PER_STEP):
        keys = range(start, min(start + reading.ENTRIES_PER_STEP, high + 1))
        found = entries.read(tx, keys)
        if len(found) != len(keys) and not past_damage:
            raise tree.broken()
        yield from (reading.whole(tx, found[key]) for key in sorted(found))
