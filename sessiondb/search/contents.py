"""The values of a session that search covers, and their texts."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from sessiondb import arguments, values
from sessiondb.core import labelling, viewing, walk
from sessiondb.core.history import reading, tree
from sessiondb.core.history.tree import Stretch
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.messages.parts import Said
from sessiondb.messages.text import texts
from sessiondb.records import Entry, Name, Page
from sessiondb.rows import branches, labels, pages, runs, search, sessions
from sessiondb.rows.entries import EntryRow
from sessiondb.rows.search import Covered
from sessiondb.rows.sessions import SessionRow
from sessiondb.system.lazy import cached_property

# How the names of the values that are no entries begin. A message is one that a tool keeps outside the log.
DATA, LABEL, PAGE, MESSAGE = "data", "label/", "page/", "message/"
TITLE = LABEL + labelling.TITLE

_OF_A_TOOL = {"call", "output", "error"}


class Text(NamedTuple):
    """What search reads of one value."""

    texts: list[str]
    is_printed: bool  # by a tool, or asked of one
    size: int  # as it is stored


class Contents:
    """One session, in one transaction. What meets damage raises `CorruptError`."""

    def __init__(self, tx: Transaction, row: SessionRow) -> None:
        self.tx, self.row, self._labels = tx, row, labels.of_session(tx, sessions.sound(row).key)
        self.tool = viewing.Start(tx, row.key, row.protocol, self._labels).tool

    @classmethod
    def of(cls, tx: Transaction, session: int) -> "Contents":
        if (row := sessions.with_key(tx, session)) is None:
            raise tree.broken()
        return cls(tx, row)

    def stamps(self) -> dict[str, str]:
        """For each value that is no entry, a text that changes when it does, or the tool that reads it."""
        own = {LABEL + key: value for key, value in self._labels.items() if self._is_searched(key, value)} | self._log[
            2
        ]
        data = sessions.read_data(self.tx, self.row.key).text
        found = {name: _digest(value) for name, value in (own if data == "{}" else {**own, DATA: data}).items()}
        for name, stamp in search.page_stamps(self.tx, self.row.key).items():
            if isinstance(name, str) and not _is_bookkeeping(name) and not self.tool.layout.is_own_page(name):
                found[PAGE + name] = stamp
        return {name: f"{stamp} {self.tool.name}" for name, stamp in found.items()}

    def covered(self, other_values: int) -> Covered:
        tip, stretches, _ = self._log
        length = other_values + runs.depth_of(tip) + sum(stretch.size for stretch in stretches)
        return Covered(self.tool.name, tip, list(stretches), length)

    def of_entry(self, entry: EntryRow) -> Text:
        value = self.seen(_decoded(entry.stored, f"entry {entry.id!r}"))
        return _text(self.tool.view.read(value, entry.kind), entry.stored)

    def of_value(self, name: str) -> Text:
        view = self.tool.view
        if name.startswith(LABEL):
            return Text([self._labels.get(name.removeprefix(LABEL), "")], False, 0)
        if name.startswith(MESSAGE):
            return _text(view.read(self.seen(self._log[2].get(name))), None)
        if name == DATA:
            stored = sessions.read_data(self.tx, self.row.key).text
            return _text(view.read_data(self.seen(_decoded(stored, "the data"))), stored)
        name = name.removeprefix(PAGE)
        page = (found := pages.find(self.tx, self.row.key, name)) and found.stored
        return _text(view.read_page(name, self.seen(_decoded(page, f"page {name!r}"))), page)

    def seen(self, value: object) -> object:
        """What is read of a stored value. A subclass may hide some of it."""
        return value

    def _is_searched(self, label: object, value: object) -> bool:
        """Not the labels that an import sets, or that an adapter takes from a run's configuration."""
        if not (isinstance(label, str) and isinstance(value, str) and value):
            return False
        if self.row.protocol in self.tool.layout.protocols:
            return label == labelling.TITLE
        return labelling.TOOL not in self._labels or label not in (labelling.TOOL, labelling.DIRECTORY, labelling.ASIDE)

    @cached_property
    def _log(self) -> tuple[int | None, list[Stretch], dict[str, object]]:
        """The longest way to a tip that is all conversation, the other entries that are, and messages that are none."""
        stored, tips, keys, messages = _Stored(self.tx, self.row.key, self.row.name), [], [], []
        for branch, tip in stored.tips.items():
            if self.tool.layout.is_own_branch(branch):
                continue
            if (current := self.tool.view.current(stored, branch)) is None:
                tips += [] if tip is None else [tree.whole_key(tip)]
            else:
                keys += [stored.keys[entry.id] for entry, _ in current if entry]
                messages += [value for entry, value in current if not entry]
        longest = max(tips, key=runs.depth_of, default=None)
        if keys:  # which those ways may pass
            whole = (key for low, high in tree.reach(self.tx, tips) for key in range(low, high + 1))
            longest, stretches = None, _stretches(sorted({*keys, *whole}))
        else:
            stretches = list(tree.reach(self.tx, tips, but_not=[longest])) if longest and len(tips) > 1 else []
        return longest, stretches, {f"{MESSAGE}{number}": value for number, value in enumerate(messages)}


class _Stored:
    """What a tool's view may read of the session. It notes the keys of the entries that it gives."""

    def __init__(self, tx: Transaction, session: int, name: Name) -> None:
        self._tx, self._session, self._name = tx, session, name
        self.tips = {branch: tip.key for branch, tip in branches.of_session(tx, session).items()}
        self.tips.setdefault("main", None)
        self.keys: dict[str, int] = {}

    @property
    def pages(self) -> "_Stored":
        return self

    def get(self, name: str) -> Any:
        found = pages.find(self._tx, self._session, name)
        return found and _decoded(found.stored, f"page {name!r}")

    def scan(self, prefix: str, *, reverse: bool = False, limit: int = arguments.MAX_INTEGER) -> Iterator[Page]:
        for page in pages.scan(self._tx, self._session, prefix, reverse=reverse, after=None, limit=limit, largest=0):
            yield Page(page.name, self.get(page.name), page.revision)

    def count(self, branch: str = "main") -> int:
        tip = self.tips.get(branch)
        return 0 if tip is None else runs.depth_of(tree.whole_key(tip))

    def entries(self, branch: str | None = "main", *, last: int | None = None) -> Iterator[Entry]:
        assert branch is not None
        tip, lowest = self.tips.get(branch), 1 if last is None else self.count(branch) - last + 1
        for low, high in reversed(list(tree.reach(self._tx, [] if tip is None else [tip]))):
            for row in walk.entries_in(
                self._tx, Stretch(max(low, runs.key_at(runs.run_of(low), max(lowest, 1))), high)
            ):
                self.keys[row.id] = row.key
                yield reading.to_entry(row, self._name)


def _is_bookkeeping(page: str) -> bool:
    return page in (pages.STAMPS, pages.TRIMMED)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _decoded(stored: object, what: str) -> Any:
    try:
        return values.decode(stored)
    except ValueError:
        raise CorruptError(f"{what} is damaged") from None


def _text(said: Said, stored: object) -> Text:
    kinds = {part.kind for part in said.parts}
    is_printed = "text" not in kinds and not kinds.isdisjoint(_OF_A_TOOL)
    return Text(texts(said), is_printed, len(stored) if isinstance(stored, str | bytes) else 0)


def _stretches(keys: list[int]) -> list[Stretch]:
    groups = (list(group) for _, group in itertools.groupby(enumerate(keys), lambda pair: pair[1] - pair[0]))
    return [Stretch(group[0][1], group[-1][1]) for group in groups]
