"""`StoredSession`: a session as it was when an import began to add to it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sessiondb import values
from sessiondb.core.history import tree
from sessiondb.core.history.tree import Stretch
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.rows import branches, entries, labels, pages, sessions
from sessiondb.rows.runs import run_of
from sessiondb.rows.sessions import SessionRow
from sessiondb.transfer.landing import markers
from sessiondb.transfer.landing.loader import changed_meanwhile

_ENTRIES_A_READ = 200


class StoredEntry(NamedTuple):
    """What an import needs of an entry."""

    id: str
    kind: str
    stored: object


class StoredSession:
    """Reads entries as they are asked for, and remembers which of them the source has come past.

    Entries go by their keys, and 0 is the parent of the roots. No transaction stays open between calls. Until `read` it
    stands for a session that is yet to be made.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.row: SessionRow | None = None
        self.data: Any = None
        self.labels: dict[str, str] = {}
        self.tips: dict[str, int] = {}
        self.loose_tips: list[int] = []
        self.page_names: set[str] = set()
        self._family = 0
        self._stretches: dict[int, Stretch] = {}  # by run, all that the session sees
        self._parents: dict[int, int] = {}  # by run
        self._run_starts: defaultdict[int, list[int]] = defaultdict(list)  # by their parent
        self._passed: dict[int, int] = {}  # by run, the last key that the source has; it has those before it too
        self._read_ahead: dict[int, StoredEntry] = {}

    def read(self, tx: Transaction, row: SessionRow) -> None:
        self.labels = labels.of_session(tx, sessions.sound(row).key)
        self.row, self.data = row, decoded(sessions.read_data(tx, row.key).text)
        self._family, _, loose = sessions.log_state(tx, row.key)
        self.loose_tips = tree.loose_tips(tx, loose)
        self.tips = {name: tip.key or 0 for name, tip in branches.of_session(tx, row.key).items()}
        self.page_names = set(pages.names(tx, row.key, ""))
        for stretch in reversed(list(tree.reach(tx, [*filter(None, self.tips.values()), *self.loose_tips]))):
            self._stretches[run := run_of(stretch.low)] = stretch
            self._parents[run] = tree.parent_of(tx, run) or 0
            self._run_starts[self._parents[run]].append(stretch.low)

    def sees(self, key: int) -> bool:
        stretch = self._stretches.get(run_of(key))
        return stretch is not None and stretch.low <= key <= stretch.high

    def parent(self, key: int) -> int:
        return key - 1 if self.sees(key - 1) else self._parents[run_of(key)]

    def children(self, parent: int) -> list[int]:
        return [parent + 1] * (parent > 0 and self.sees(parent + 1)) + self._run_starts.get(parent, [])

    def is_sole_tip(self, key: int) -> bool:
        """Whether nothing but one branch, which ends there, keeps the entry in the session."""
        return not self.children(key) and [*self.tips.values(), *self.loose_tips].count(key) == 1

    def is_on_path(self, key: int, tip: int) -> bool:
        while run_of(tip) > run_of(key):
            tip = self._parents[run_of(tip)]
        return run_of(tip) == run_of(key) and key <= tip

    def keys(self, tips: Iterable[int] | None = None) -> Iterator[int]:
        """Of all entries, or of those on the paths to `tips`, some more than once."""
        if tips is None:
            yield from (key for low, high in self._stretches.values() for key in range(low, high + 1))
        for tip in tips or ():
            while tip:
                yield from range(self._stretches[run_of(tip)].low, tip + 1)
                tip = self._parents[run_of(tip)]

    def entry(self, key: int) -> StoredEntry:
        if key not in self._read_ahead:
            self._core.read(lambda tx: self._read_from(tx, key))
        found = self._read_ahead[key]
        if found.stored is None:  # too large for a batch
            return found._replace(stored=(self._core.read(lambda tx: entries.value(tx, key)) or (None,))[0])
        return found

    def key_of(self, id: str) -> int:
        """0 if it sees no entry with that id."""
        keys = self._core.read(lambda tx: entries.keys_with_id(tx, self._family, id)) if self._stretches else []
        return next(filter(self.sees, keys), 0)

    def page(self, name: str) -> object:
        row = self.row if name in self.page_names else None
        found = row and self._core.read(lambda tx: pages.find(tx, row.key, name))
        return found.stored if found else None

    def come_past(self, key: int) -> None:
        if key > self._passed.get(run := run_of(key), 0):
            self._passed[run] = key

    def is_passed(self, key: int) -> bool:
        return key <= self._passed.get(run_of(key), 0)

    def markers(self, keys: Iterable[int]) -> set[str]:
        """The labels of the rules that have changed these entries."""
        return {label for key in keys for label in markers.labels_in(self.entry(key).stored)}

    def _read_from(self, tx: Transaction, key: int) -> None:
        stretch = self._stretches[run_of(key)]
        # A run's first entry is often read only to find that the walk goes another way.
        last = key if key == stretch.low else min(stretch.high, key + _ENTRIES_A_READ)
        if not (rows := entries.read_range(tx, key, last, None)):
            raise tree.broken() if self.row and sessions.find_again(tx, self.row) == self.row else changed_meanwhile()
        if len(self._read_ahead) > 5 * _ENTRIES_A_READ:
            self._read_ahead.clear()
        self._read_ahead.update((key, StoredEntry(id, kind, stored)) for key, id, _, kind, _, stored in rows)


def decoded(stored: object) -> Any:
    """A damaged value equals nothing in a source, which can so be added beside it."""
    try:
        return values.decode(stored)
    except ValueError:
        return NotImplemented
