"""How the entries that were read fit together: where their paths have gaps, and which sessions share them."""

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sessiondb.rows.runs import depth_of, run_of
from sessiondb.transfer.recovery.remains import Remains


class Path(NamedTuple):
    """What is left of the path to a tip, in parts that have no gap. Each is given by the key of its last entry."""

    start: int | None  # the part that begins at the first entry
    beyond: tuple[int, ...]  # the others, oldest first
    length: int  # of them all

    @property
    def parts(self) -> tuple[int, ...]:
        return self.beyond if self.start is None else (self.start, *self.beyond)


_NOTHING = Path(None, (), 0)


@dataclass
class Piece:
    """Entries with consecutive keys."""

    low: int
    high: int
    family: object
    under: int | None = None  # the nearest entry before it on its path
    follows_gap: bool = False
    before: Path = _NOTHING  # the path to `under`
    seen: int | None = None  # the highest key that a session is to see


class Kin(NamedTuple):
    """Sessions and entries that are to be one family."""

    sessions: list[Any]  # their old keys
    pieces: list[Piece]  # by key
    awaits_prune: bool


class Paths:
    """All the pieces of a store."""

    def __init__(self, remains: Remains) -> None:
        self._remains = remains
        self._parents = {
            run: parent
            for run, parent in remains.rows("SELECT key, parent FROM runs")
            if isinstance(parent, int) and run_of(parent) < run  # so no path goes in a circle
        }
        self._pieces: list[Piece] = []
        for key, family in remains.rows("SELECT key, family FROM entries ORDER BY key"):
            if self._pieces and self._pieces[-1].high == key - 1 and depth_of(key):
                self._pieces[-1].high = key
            else:
                self._pieces.append(self._new_piece(key, family))

    def to(self, tip: object) -> Path:
        if (key := self._nearest(tip)) is None:
            return _NOTHING
        piece = self.piece_of(key)
        start, beyond, length = piece.before
        length += key - piece.low + 1
        if piece.follows_gap:
            return Path(start, (*beyond, key), length)
        return Path(start, (*beyond[:-1], key), length) if beyond else Path(key, (), length)

    def see(self, key: int | None) -> None:
        """Keep that entry and those before it."""
        while key is not None:
            piece = self.piece_of(key)
            was_seen, piece.seen = piece.seen is not None, key if piece.seen is None else max(key, piece.seen)
            key = None if was_seen else piece.under

    def piece_of(self, key: int) -> Piece:
        return self._pieces[bisect.bisect_right(self._pieces, key, key=lambda piece: piece.low) - 1]

    def families(self, sessions: Iterable[object]) -> Iterator[Kin]:
        """Whatever points at each other goes together, as any one record of the family may be wrong."""
        links: defaultdict[Hashable, list[Hashable]] = defaultdict(list, {("session", key): [] for key in sessions})
        for one, other in self._links():
            links[one].append(other)
            links[other].append(one)
        unswept = {("family", key) for (key,) in self._remains.rows("SELECT key FROM unswept_families")}
        for first in list(links):
            if first not in links:
                continue
            group: list[Any] = [first]
            members = {first}
            for member in group:  # which grows
                group += (fresh := set(links.pop(member)) - members)
                members |= fresh
            keys = sorted((key for kind, key in group if kind == "session"), key=_whole_numbers_first)
            pieces = [self.piece_of(low) for low in sorted(key for kind, key in group if kind == "piece")]
            yield Kin(keys, pieces, not unswept.isdisjoint(members))

    def _links(self) -> Iterator[tuple[Hashable, Hashable]]:
        rows = self._remains.rows
        for key, family, loose in rows("SELECT key, coalesce(family, key), loose_tips FROM sessions"):
            yield ("session", key), ("family", family)
            if loose is not None:
                yield ("session", key), ("loose", loose)
        for (key,) in rows("SELECT DISTINCT session FROM branches WHERE session NOT IN (SELECT key FROM sessions)"):
            yield ("session", key), ("family", key)
        for key, previous in rows("SELECT key, previous FROM loose_tips WHERE previous IS NOT NULL"):
            yield ("loose", key), ("loose", previous)
        for kind, key, tip in rows(
            "SELECT 'session', session, tip FROM branches UNION ALL SELECT 'loose', key, tip FROM loose_tips"
        ):
            if (nearest := self._nearest(tip)) is not None:
                yield (kind, key), ("piece", self.piece_of(nearest).low)
        for piece in self._pieces:
            yield ("piece", piece.low), ("family", piece.family)
            if piece.under is not None:
                yield ("piece", piece.low), ("piece", self.piece_of(piece.under).low)

    def _new_piece(self, key: int, family: object) -> Piece:
        under = self._nearest(key - 1) if depth_of(key) > 1 else None
        follows_gap = depth_of(key) != depth_of(under) + 1
        return Piece(key, key, family, under, follows_gap, self.to(under))

    def _nearest(self, key: object) -> int | None:
        """The last entry that was read on the path to that key."""
        while isinstance(key, int) and self._pieces:
            piece = self.piece_of(key)
            if piece.low <= key and run_of(piece.low) == run_of(key):
                return min(key, piece.high)
            parent = self._parents.get(run_of(key))
            key = parent if depth_of(parent) <= depth_of(key) else None
        return None


def _whole_numbers_first(key: object) -> tuple[bool, int]:
    return (False, key) if isinstance(key, int) else (True, 0)
