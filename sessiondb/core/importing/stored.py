"""`StoredSession`: a session as it was when an import began to compare it with its source."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sessiondb import values
from sessiondb.core.history import tree
from sessiondb.core.history.tree import Stretch
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError
from sessiondb.rows import branches, entries, pages, sessions
from sessiondb.rows.pages import STAMPS
from sessiondb.rows.runs import run_of
from sessiondb.rows.sessions import SessionRow

_ENTRIES_A_READ = 200


class StoredEntry(NamedTuple):
    """What is compared of an entry."""

    id: str
    kind: str
    stored: object


class StoredSession:
    """Reads entries as a walk from the roots reaches them, and remembers which of them the source has too.

    Entries go by their keys, and 0 is the parent of the roots. No transaction stays open between calls.
    """

    def __init__(self, core: Core, tx: Transaction, row: SessionRow) -> None:
        self._core, self.row = core, row
        data, self.labels = sessions.read_data_and_labels(tx, row)
        self.data = decoded(data.text)
        self.family = sessions.log_state(tx, row.key).family
        self.tips = {name: tip.key or 0 for name, tip in branches.of_session(tx, row.key).items()}
        self.page_names = set(pages.names(tx, row.key, ""))
        self._stretches: dict[int, Stretch] = {}  # by run, all that the session sees
        self._run_starts: defaultdict[int, list[int]] = defaultdict(list)  # by their parent
        for stretch in reversed(list(tree.reach(tx, tree.all_tips(tx, row.key)))):
            self._stretches[run := run_of(stretch.low)] = stretch
            self._run_starts[tree.parent_of(tx, run) or 0].append(stretch.low)
        self._matched: dict[int, int] = {}  # by run, the last key that the source has; it has those before it too
        self._read_ahead: dict[int, StoredEntry] = {}

    def children(self, parent: int) -> list[int]:
        stretch = self._stretches.get(run_of(parent))
        return [parent + 1] * bool(stretch and parent < stretch.high) + self._run_starts.get(parent, [])

    def entry(self, key: int) -> StoredEntry:
        if key not in self._read_ahead:
            self._core.read(lambda tx: self._read_from(tx, key))
        found = self._read_ahead[key]
        if found.stored is None:  # too large for a batch
            return found._replace(stored=(self._core.read(lambda tx: entries.value(tx, key)) or (None,))[0])
        return found

    def has_id(self, id: str) -> bool:
        return bool(self._core.read(lambda tx: entries.keys_with_id(tx, self.family, id)))

    def page(self, name: str) -> object:
        found = name in self.page_names and self._core.read(lambda tx: pages.find(tx, self.row.key, name))
        return found.stored if found else None

    def match(self, key: int) -> None:
        """The source has this entry."""
        if key > self._matched.get(run := run_of(key), 0):
            self._matched[run] = key

    def is_matched(self, key: int) -> bool:
        return key <= self._matched.get(run_of(key), 0)

    def keys(self, tips: Iterable[int] | None = None) -> Iterator[int]:
        """Of all entries, or of those on the paths to `tips`."""
        stretches: Iterable[Stretch] = self._stretches.values()
        if tips is not None:
            stretches = self._core.read(lambda tx: list(tree.reach(tx, filter(None, tips))))
        for low, high in stretches:
            if seen := self._stretches.get(run_of(low)):
                yield from range(low, min(high, seen.high) + 1)

    def unmatched(self, tips: Iterable[int] | None = None) -> Iterator[int]:
        """Those of `keys` that the source has not shown yet."""
        return itertools.filterfalse(self.is_matched, self.keys(tips))

    def has_marker(self, keys: Iterable[int]) -> bool:
        """Whether any of these entries has been redacted."""
        return any(values.MARKER_START in str(self.entry(key).stored) for key in keys)

    def _read_from(self, tx: Transaction, key: int) -> None:
        stretch = self._stretches[run_of(key)]
        # A run's first entry is often read only to find that the walk goes another way.
        last = key if key == stretch.low else min(stretch.high, key + _ENTRIES_A_READ)
        if not (rows := entries.read_range(tx, key, last, None)):
            raise tree.broken() if sessions.find_again(tx, self.row) == self.row else changed_meanwhile()
        if len(self._read_ahead) > 5 * _ENTRIES_A_READ:
            self._read_ahead.clear()
        self._read_ahead.update((key, StoredEntry(id, kind, stored)) for key, id, _, kind, _, stored in rows)


def stamps_of(core: Core, row: SessionRow) -> list[str]:
    """Of the sources that it has had all of. They outlast writes, so that what someone removed does not come back."""
    page = core.read(lambda tx: pages.find(tx, row.key, STAMPS))
    return stamps if page and isinstance(stamps := decoded(page.stored), list) else []


def decoded(stored: object) -> Any:
    """A damaged value equals nothing in a source, which can so be added beside it."""
    try:
        return values.decode(stored)
    except ValueError:
        return NotImplemented


def changed_meanwhile() -> ConflictError:
    return ConflictError("the session was written to while it was being compared")
