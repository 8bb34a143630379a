"""`SessionLoader`: stores a new session as its reader goes through the file.

Records are checked, encoded and passed through the policy as they come, with no lock held, and written in batches.
"""

import contextlib
from array import array
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from sessiondb import arguments, values
from sessiondb.core import labelling, loading
from sessiondb.core.history import changes
from sessiondb.core.importing import staging
from sessiondb.core.loading import Admissions, Description, stored_time
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.records import Name
from sessiondb.rows import branches, pages, runs, sessions
from sessiondb.rows.entries import NewEntry
from sessiondb.rows.pages import STAMPS
from sessiondb.rows.sessions import SessionRow

# Either takes well under a second to write.
_BATCH_BYTES, _BATCH_RECORDS = 8 * 1024 * 1024, 5000


class _Entry(NamedTuple):
    """An entry that waits for its batch."""

    number: int
    parent: int
    id: str | None
    kind: str
    created_at: int
    stored: str | bytes


class SessionLoader:
    """Takes a session's records in any order. The session sees every entry added, on a branch or not.

    A log comes as a tree, through `add_entry` and `set_branch`, or as lists, through `append`. Entries are numbered
    from 1 as they come, and 0 stands for none. Their data must be decoded JSON, or bytes.
    """

    def __init__(self, core: Core, name: Name) -> None:
        self._core, self._name = core, name
        self._admit = Admissions(core)
        self.stored_data: Any = None  # that of the session which has the name already
        self._staged: SessionRow | None = None
        self._description: tuple[Description, str] | None = None
        self._labels: dict[str, str | None] = {}
        self._numbers: dict[str, int] = {}  # by id, those of a tree
        self._keys = array("q", [0])  # by number; 0 until the entry is written
        self._tips: dict[str, int] = {}  # by branch, a number
        self._moved: set[str] = set()  # the branches whose tips are yet to be written
        self._entries: list[_Entry] = []
        self._pages: dict[str, tuple[str | bytes, int] | None] = {}  # None deletes
        self._bytes = 0

    def begin(self) -> None:
        """Raises `ExistsError` if the name is not free."""
        self._core.engine.require_writable()
        self._core.read(lambda tx: loading.require_free(self._core, tx, self._name))
        self._admit.session_name(self._name)

    def describe(self, given: Description) -> None:
        """Call once."""
        self._description = self._admit.description(self._name.scope, given)

    def allowed_label(self, key: str, text: str) -> str:
        """What the policy leaves of text for a label, which need not fit in one yet. Nothing is written."""
        stored = self._admit.of_scope(self._name.scope).value({key: text}, "labels")
        return str(values.decode_object(stored).get(key, ""))

    def set_label(self, key: str, value: str, earlier: Iterable[str] = ()) -> None:
        """`earlier` has the values that the label had when the source was shorter."""
        self._labels |= self._admit.labels(self._name.scope, {key: value})

    def put_page(self, name: str, value: Any, updated_at: datetime) -> None:
        stored = self._admit.page(self._name.scope, name, value)
        self._make_room(len(stored))
        self._pages[name] = stored, stored_time(updated_at)

    def delete_page(self, name: str) -> None:
        self._pages[arguments.page_name(name)] = None

    def has_entry(self, id: str) -> bool:
        """Whether `add_entry` was given that id."""
        return id in self._numbers

    def add_entry(self, id: str, parent: str | None, kind: str, data: Any, created_at: datetime) -> None:
        if self.has_entry(arguments.id(id, "entry id")):
            raise InvalidInputError("its id is used twice" if self._core.policy else f"entry id {id!r} is used twice")
        self._numbers[id] = self._add_child(self._number_of(parent), id, kind, data, created_at)

    def set_branch(self, name: str, at: str | None) -> None:
        self._admit.branch_name(self._name.scope, name)
        self._move(name, self._number_of(at))

    def start_branch(self, branch: str, after: int | None = 0) -> None:
        """Begin a list after the entry of that number; with None, after entries that the source has lost."""
        self._admit.branch_name(self._name.scope, branch)
        self._move(branch, after or 0)

    def append(
        self,
        branch: str,
        data: Any,
        created_at: datetime,
        id: str | None = None,
        *,
        text: str | None = None,
        is_repeat: bool = False,
    ) -> None:
        """Add an entry at the end of a list. The caller sees to it that no id is used twice.

        `text` is the JSON that it was decoded from. If it `is_repeat` of an earlier one, a stored list that lacks it
        does not differ.
        """
        if branch not in self._tips:
            self.start_branch(branch)
        self._move(branch, self._add(self._tips[branch], id, "message", data, created_at, text))

    def let_float(self, is_floating: Callable[[Any], bool]) -> None:
        """Such an entry comes last in the source's list, but a stored list may have it anywhere."""

    def tip(self, branch: str) -> int:
        """The number of its last entry."""
        return self._tips.get(branch, 0)

    def finish(self, stamp: str | None = None) -> bool:
        """Write the rest, and the source's stamp. Returns whether the session has gained anything."""
        assert self._description is not None
        if stamp:
            self._put_stamps([stamp])
        given, data = self._description
        with self._core.transaction():
            tx = self._tx()
            if self._staged:
                row = staging.give_name(self._core, tx, self._staged, self._name)
            else:
                loading.require_free(self._core, tx, self._name)
                row = loading.insert_undescribed(tx, self._name)
            self._write_records(tx, row, page_revision=1)
            labelling.change(tx, row.key, {}, self._labels)
            # Whoever has seen the part, as a search may have, must find that it has changed since.
            loading.write_description(tx, row, given._replace(revision=row.revision + bool(self._staged)), data)
        self._staged = None
        return True

    def discard(self) -> None:
        """Remove what has been written, unless `finish` has succeeded."""
        if self._staged:
            staging.discard(self._core, self._staged)

    def _put_stamps(self, stamps: list[str]) -> None:
        with contextlib.suppress(RefusedError):  # they only save time
            self._pages[STAMPS] = self._admit.page(self._name.scope, STAMPS, stamps), self._core.engine.now()

    def _add_child(self, parent: int, id: str, kind: str, data: Any, created_at: datetime) -> int:
        return self._add(parent, id, kind, data, created_at)

    def _add(
        self, parent: int, id: str | None, kind: str, data: Any, created_at: datetime, text: str | None = None
    ) -> int:
        admission = self._admit.of_scope(self._name.scope)
        loading.admit_entry_names(admission, id, len(self._keys), kind)
        stored = admission.value(data, "data") if self._core.policy else values.encode_decoded(data, "data", text)
        entry = _Entry(len(self._keys), parent, id, kind, stored_time(created_at), stored)
        self._make_room(len(stored))
        self._entries.append(entry)
        self._keys.append(0)
        return entry.number

    def _move(self, branch: str, tip: int) -> None:
        self._tips[branch] = tip
        self._moved.add(branch)

    def _make_room(self, size: int) -> None:
        waiting = len(self._entries) + len(self._pages)
        if waiting >= _BATCH_RECORDS or (waiting and self._bytes + size > _BATCH_BYTES):
            self._write_batch()
        self._bytes += size

    def _write_batch(self) -> None:
        if self._staged is None:
            with self._core.engine.write() as tx:
                self._staged = staging.stage(tx, self._name.scope)
        with self._core.transaction(self._staged.name):
            row = staging.current(tx := self._tx(), self._staged)
            self._write_records(tx, row, page_revision=1)
            sessions.touch(tx, row.key, row.revision + 1, None, None, 0)

    def _write_records(self, tx: Transaction, row: SessionRow, page_revision: int) -> None:
        """Those that wait. The session then sees all of them, so no prune can take any before the next batch."""
        family, seq, loose = sessions.log_state(tx, row.key)
        run_tops: dict[int, int] = {}
        key = None
        for number, parent, id, kind, created_at, stored in self._entries:
            seq += 1
            entry = NewEntry(id or changes.new_id(seq), seq, kind, created_at, stored)
            under = self._keys[parent] or None
            self._keys[number] = key = changes.add_entry(tx, family, under, entry, may_continue=under == key)
            run_tops[runs.run_of(key)] = key
        left = [self._write_branch(tx, row, branch) for branch in sorted(self._moved)]
        on_branches = set(branches.tips(tx, row.key))
        for tip in (*filter(None, left), *run_tops.values()):
            if tip not in on_branches:
                loose = branches.push_loose(tx, family, tip, loose)
        sessions.set_log_state(tx, row.key, sessions.LogState(family, seq, loose))
        for name, page in self._pages.items():
            if page is None:
                pages.delete(tx, row.key, name)
            else:
                pages.put(tx, row.key, name, page[0], page_revision, page[1])
        self._admit.require_unchanged(tx, self._name.scope)
        self._entries, self._pages, self._moved, self._bytes = [], {}, set(), 0

    def _write_branch(self, tx: Transaction, row: SessionRow, branch: str) -> int | None:
        """Returns a tip that the branch has left, and that nothing else may lead to."""
        branches.put(tx, row.key, branch, self._keys[self._tips[branch]] or None)
        return None

    def _tx(self) -> Transaction:
        """That of the open `transaction`. Unlike `write` this begins no savepoint, which would keep pages in memory."""
        return self._core.read(lambda tx: tx, self._staged.name if self._staged else self._name)

    def _number_of(self, id: str | None) -> int:
        if id is not None and id not in self._numbers:
            shown = "that it names" if self._core.policy else repr(id)  # no policy has seen this one
            raise InvalidInputError(f"no earlier entry has the id {shown}")
        return 0 if id is None else self._numbers[id]
