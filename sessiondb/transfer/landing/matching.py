"""`Matcher`: tells which line of the ledger, or which stored entry, a source's line is.

A line is known by its place and its mark. Stored text is looked at for two things only: to notice that a tool has
rewritten a file, and to take over *unrecorded* entries. Those are the ones that the ledger lacks, as the Claude SDK
wrote them, or an update that was cut short, or a release that kept no ledgers.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from sessiondb.core.ledger import Ledger
from sessiondb.system.lazy import cached_property
from sessiondb.transfer.landing import markers
from sessiondb.transfer.landing.stored import StoredSession, decoded

_STEM = 100  # characters, which leave room for a number in any name


class Given(NamedTuple):
    """A line, as a reader gives it."""

    data: Any
    created_at: datetime
    mark: int
    id: str | None = None
    text: str | None = None  # the JSON that `data` was decoded from
    alias: int = 0  # its mark in the file that it was copied from
    kind: str = "message"
    is_repeat: bool = False  # of an earlier line, so another writer may have left it out
    is_echo: bool = False  # it quotes a line that was erased, and is erased with it
    instead: Any = None  # what to store, if not `data`


class Matcher:
    """It only reads. `admitted` gives a value as the store's policy would have it stored."""

    def __init__(
        self, ledger: Ledger, stored: StoredSession, admitted: Callable[[Any], object], is_current: bool
    ) -> None:
        self._ledger, self._stored, self._admitted, self._is_current = ledger, stored, admitted, is_current

    def line(self, after: int | None, given: Given) -> int:
        """Its line in the ledger, unless the entry of that line shows it to be another.

        An erased line shows nothing, so it may be this one. But the newest file has left its earlier forms behind.
        """
        erased = 0
        for age, line in enumerate(self._ledger.find(after, given.mark)):
            if not self._stored.sees(key := self._ledger.keys[line]):
                erased = erased or (0 if age and self._is_current else line)
            elif self._ledger.notes.get("withheld") or self.resembles(key, given):
                return line
        return erased

    def entry_at(self, line: int) -> int:
        """That of the line, or if it was erased, of the nearest before it."""
        while line and (key := self._ledger.keys[line]) >= 0 and not self._stored.sees(key):
            line = self._ledger.parents[line]
        return self._ledger.keys[line]

    def among(self, keys: Iterable[int], given: Given) -> int:
        """The first of these entries that is the line, or 0."""
        return next((key for key in keys if self.resembles(key, given)), 0)

    def resembles(self, key: int, given: Given) -> bool:
        _, kind, stored = self._stored.entry(key)
        return kind == given.kind and (
            (given.text is not None and stored == given.text)
            or markers.resembles(decoded(stored), given.data)
            or stored == self._admitted(given.data)
        )

    def unrecorded(self, keys: Iterable[int]) -> Iterator[int]:
        return (key for key in keys if key and key not in self._recorded)

    def children(self, parent: int) -> list[int]:
        """Those that are unrecorded."""
        return list(self.unrecorded(self._stored.children(parent)))

    def tips_of(self, branch: str) -> list[int]:
        """Of the stored branches that have been that one of a source."""
        own = [self._stored.tips[branch]] if branch in self._stored.tips else []
        return own + self._numbered_tips.get(branch[:_STEM], [])

    def is_on(self, branch: str, key: int) -> bool:
        return any(self._stored.is_on_path(key, tip) for tip in self.tips_of(branch))

    @cached_property
    def _recorded(self) -> set[int]:
        return {key for line, key in enumerate(self._ledger.keys) if self._ledger.had(line)}

    @cached_property
    def _numbered_tips(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for name, tip in self._stored.tips.items():
            if numbered := re.fullmatch(r"(.*)~\d+", name, re.DOTALL):
                found.setdefault(numbered[1], []).append(tip)
        return found


def variants(name: str) -> Iterator[str]:
    """The names to try for a branch or an entry: NAME, NAME~2, NAME~3 and so on."""
    yield name
    yield from (f"{name[:_STEM]}~{number}" for number in itertools.count(2))


def is_variant(stored: str, name: str) -> bool:
    return stored == name or ("~" in stored and re.fullmatch(rf"{re.escape(name[:_STEM])}~\d+", stored) is not None)
