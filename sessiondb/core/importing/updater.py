"""`SessionUpdater`: compares a source with the session that has its name, and may add what that lacks.

One rule decides for branches, pages and labels alike: the source replaces only what it has itself been through. So a
branch moves on if the source has its tip, and otherwise the source's turns get a branch of their own.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from sessiondb import values
from sessiondb.core import labelling, loading
from sessiondb.core.history import tree
from sessiondb.core.importing.loader import SessionLoader
from sessiondb.core.importing.redactions import Redactions
from sessiondb.core.importing.stored import StoredSession, changed_meanwhile, decoded, stamps_of
from sessiondb.core.lifecycle import has_dead_owner
from sessiondb.core.loading import Description, stored_time
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import ClaimedError
from sessiondb.rows import branches, sessions
from sessiondb.rows.sessions import SessionRow

DIFFERS = "the source differs from the stored session"

_STAMPS_KEPT = 8  # a session may have several sources
_STEM = 100  # characters, which leave room for a number in any name


class LeftAlone(Exception):
    """The source has something that is not to be added. The message says why."""


class SessionUpdater(SessionLoader):
    """Unless `may_write`, it raises `LeftAlone` at the first thing that the session lacks.

    What has diverged is named `NAME~2`, then `NAME~3`: a branch, or the id of an entry of a tree.
    """

    def __init__(self, core: Core, row: SessionRow, *, may_write: bool) -> None:
        super().__init__(core, row.name)
        self.stored = core.read(lambda tx: StoredSession(core, tx, row))
        self.stored_data = self.stored.data
        self._row, self._may_write = row, may_write
        self.diverged: dict[str, str] = {}  # for each branch of the source that has, the new branch with its turns
        self.kept_pages = 0  # those that differ from the source's, and stay as they are
        self.has_shrunk = False  # the source lacks entries, and is not just as it was when it was imported
        self._redactions = Redactions()
        self._given: Description | None = None
        self._known_protocol = 0
        self._given_pages: dict[str, tuple[Any, datetime] | None] = {}  # those that differ from the stored
        self._passed_pages: set[str] = set()  # the source has had their stored values
        self._ways: dict[str, list[int]] = {}  # for each list, the stored entries at which it may have arrived
        self._is_floating: Callable[[Any], bool] = lambda data: False
        self._floated: list[int] = []  # the floating entries that the walk of the current list has passed
        self._new_ids: set[str] = set()
        self._written_tips: set[int] = set()
        self._has_new_entries = self._is_on_the_side = False

    def learn_redactions(self, fill: Callable[[SessionLoader], object]) -> None:
        """What is new on one branch may repeat text that was redacted on another, which the source comes to later."""
        if self._may_write and len(self.stored.tips) > 1 and self.stored.has_marker(self.stored.keys()):
            fill(rehearsal := _Rehearsal(self._core, self._row, may_write=True))
            self._redactions = rehearsal._redactions

    def describe(self, given: Description) -> None:
        """A reader that knows the session's protocol, and so may add to it, calls this before all else."""
        self._given = given
        if not (self._tips or self._numbers or self._given_pages or self._passed_pages):
            self._known_protocol = given.protocol

    def allowed_label(self, key: str, text: str) -> str:
        return super().allowed_label(key, self._redactions.hide(text))

    def set_label(self, key: str, value: str, earlier: Iterable[str] = ()) -> None:
        stored = self.stored.labels.get(key)
        if stored is None or (
            not self._redactions.matches(stored, value) and any(Redactions().matches(stored, old) for old in earlier)
        ):
            super().set_label(key, self._redactions.hide(value))

    def put_page(self, name: str, value: Any, updated_at: datetime) -> None:
        if (stored := self.stored.page(name)) is not None and (
            self._redactions.matches(decoded(stored), value)
            or stored == self._admit.page(self._name.scope, name, value)
        ):
            self._passed_pages.add(name)
            self._given_pages.pop(name, None)
        else:
            self._given_pages[name] = value, updated_at

    def delete_page(self, name: str) -> None:
        self._given_pages.pop(name, None)
        if name in self.stored.page_names:
            self._given_pages[name] = None

    def start_branch(self, branch: str, after: int | None = 0) -> None:
        if after is None:
            self._ways[branch] = [0, *self.stored.keys()]
        else:
            self._ways[branch] = [self._keys[after]] if self._keys[after] or not after else []
        self._floated = []
        self._move(branch, after or 0)

    def let_float(self, is_floating: Callable[[Any], bool]) -> None:
        self._is_floating = is_floating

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
        if branch not in self._tips:
            self.start_branch(branch)
        if self._ways[branch] and self._walk_to(branch, data, text):
            return
        if self._is_floating(data) and any(self._is_stored(key, "message", data) for key in self._floated):
            return
        if ways := self._ways[branch]:
            if is_repeat:
                return
            self._admit.of_scope(self._name.scope).value(data, "data")  # a line that no store can hold is not lacking
            own = self._tips_of(branch)
            self._require_safe_to_add(self.stored.unmatched(own) if set(ways).isdisjoint(own) else ())
        id = None if id is None or self.stored.has_id(id) else id
        self._move(branch, self._add(self._tips[branch], id, "message", data, created_at, text))
        self._ways[branch] = []

    def finish(self, stamp: str | None = None) -> bool:
        assert self._given is not None
        if not self._tips and not self._numbers:
            if self._given_pages or not self._has_fields(self._given.data):
                raise LeftAlone(f"{DIFFERS}, and has no log to add to it; move that away to import this one")
            return False
        is_ahead = next(self.stored.unmatched(), None) is not None
        self.has_shrunk = is_ahead and bool(stamp or not self._has_fields(self._given.data))
        has_new_pages = self._queue_pages(is_ahead)
        has_grown = self._has_new_entries or has_new_pages or not all(map(self._names_of, self._tips))
        if has_grown:
            self._require_writable()
        if stamp and not self.kept_pages:
            self._put_stamps([*stamps_of(self._core, self._row), stamp][-_STAMPS_KEPT:])
        if has_grown:
            self._write_batch(self._given)
        elif self._may_write and (self._labels or self._pages):
            self._moved.clear()
            is_renamed = not is_ahead and not self._labels.keys().isdisjoint(self.stored.labels)
            with contextlib.suppress(ClaimedError):  # nothing is missing, and these can wait
                self._write_batch(self._given if is_renamed else None)  # the data may have the name too
                return bool(self._labels)
        return has_grown

    def _walk_to(self, branch: str, data: Any, text: str | None) -> bool:
        """Move on to the stored entries that come next and equal `data`, if there are any.

        Two stored branches may begin alike, so the walk follows every way that fits.
        """
        while children := [child for parent in self._ways[branch] for child in self.stored.children(parent)]:
            if found := [child for child in children if self._is_stored(child, "message", data, text)]:
                self._arrive(branch, found)
                return True
            floating = [key for key in children if self._is_floating(decoded(self.stored.entry(key).stored))]
            if not floating or not (own := set(floating).intersection(self.stored.keys(self._tips_of(branch)))):
                break
            self._floated += own
            self._arrive(branch, sorted(own))
        return False

    def _arrive(self, branch: str, keys: list[int]) -> None:
        self._ways[branch] = keys
        own = self._tips_of(branch) if len(keys) > 1 else ()
        self._move(branch, self._number_for(min(keys, key=lambda key: key not in own)))
        for key in keys:
            self.stored.match(key)

    def _add_child(self, parent: int, id: str, kind: str, data: Any, created_at: datetime) -> int:
        parent_key = self._keys[parent]
        for child in self.stored.children(parent_key) if parent_key or not parent else ():
            if _is_variant(self.stored.entry(child).id, id) and self._is_stored(child, kind, data):
                self.stored.match(child)
                return self._number_for(child)
        if not self._has_new_entries:
            self._require_safe_to_add(() if parent_key in self.stored.tips.values() else self.stored.unmatched())
        free = next(name for name in _variants(id) if name not in self._new_ids and not self.stored.has_id(name))
        self._new_ids.add(free)
        return self._add(parent, free, kind, data, created_at)

    def _add(
        self, parent: int, id: str | None, kind: str, data: Any, created_at: datetime, text: str | None = None
    ) -> int:
        hidden = self._redactions.hide(data)
        number = super()._add(parent, id, kind, hidden, created_at, text if hidden is data else None)
        self._has_new_entries = True
        return number

    def _is_stored(self, key: int, kind: str, data: Any, text: str | None = None) -> bool:
        entry, admission = self.stored.entry(key), self._admit.of_scope(self._name.scope)
        return entry.kind == kind and (
            (text is not None and entry.stored == text)
            or self._redactions.matches(decoded(entry.stored), data)
            or (admission.changes_values and entry.stored == admission.value(data, "data"))
        )

    def _number_for(self, key: int) -> int:
        self._keys.append(key)
        return len(self._keys) - 1

    def _has_fields(self, data: dict[str, Any]) -> bool:
        """Whether the stored data has all of `data`. It may have gained more."""
        stored = self.stored.data
        if not isinstance(stored, dict):
            return False
        if self._redactions.matches({key: stored[key] for key in data if key in stored}, data):
            return True
        admitted = decoded(self._admit.of_scope(self._name.scope).data(data))
        return all(key in stored and values.same(stored[key], item) for key, item in admitted.items())

    def _require_writable(self) -> None:
        if self._row.protocol != self._known_protocol:  # only its own program knows what may be added to it
            raise LeftAlone(f"{DIFFERS}, which is of another kind or has a protocol; move that away to import this one")
        if has_dead_owner(self._row):
            raise LeftAlone(f"{DIFFERS}, whose owner has died; prune, and import again")
        if not self._may_write:
            raise LeftAlone(f"{DIFFERS}, and has turns that it lacks; import with --update to add them")

    def _require_safe_to_add(self, left_behind: Iterable[int]) -> None:
        """Only beside its own line does a marker show what it hides, so the source might bring that back unseen."""
        self._require_writable()
        if not self._core.policy and self.stored.has_marker(left_behind):
            raise LeftAlone(
                "the source has diverged from the stored session, and could bring back what was redacted there; "
                "import with --policy to keep both"
            )

    def _queue_pages(self, is_ahead: bool) -> bool:
        """Returns whether there are any to write."""
        stored = self.stored.page_names - self._passed_pages
        wanted = {name: page for name, page in self._given_pages.items() if name not in stored}
        self.kept_pages = len(self._given_pages) - len(wanted)
        if not self._has_new_entries and (self.kept_pages or is_ahead):
            return False  # an earlier copy of the source, whose other pages have been deleted since
        for name, page in wanted.items():
            self._require_writable()
            if page is None:
                super().delete_page(name)
            else:
                super().put_page(name, self._redactions.merge(decoded(self.stored.page(name)), page[0]), page[1])
        return bool(wanted)

    def _write_batch(self, last: Description | None = None) -> None:
        """With the last batch comes the description."""
        with self._core.transaction(None if last else self._name):
            if sessions.find_again(tx := self._tx(), self._row) != self._row:
                raise changed_meanwhile()
            self._core.claims.require_unclaimed(tx, self._name)
            row = self._row._replace(revision=self._row.revision + 1)
            self._write_records(tx, row, row.revision)
            self.stored.labels = labelling.change(tx, row.key, self.stored.labels, self._labels)
            if last and not self._is_on_the_side:
                self._write_data(tx, row, last)
            if last and (updated_at := stored_time(last.updated_at)) > row.updated_at:
                order = max(row.write_order, loading.place_in_order(tx, last.updated_at))
                row = row._replace(updated_at=updated_at, write_order=order)
            sessions.touch(tx, row.key, row.revision, row.updated_at, row.write_order, 0)
        self._row = row

    def _write_data(self, tx: Transaction, row: SessionRow, given: Description) -> None:
        if isinstance(stored := self.stored.data, dict):
            merged = stored | {key: self._redactions.merge(stored.get(key), item) for key, item in given.data.items()}
            if merged != stored:
                sessions.write_data(tx, row.key, row.revision, self._admit.of_scope(row.name.scope).data(merged))

    def _write_branch(self, tx: Transaction, row: SessionRow, branch: str) -> int | None:
        tip, tips = self._keys[self._tips[branch]], self.stored.tips
        for name in self._names_of(branch):
            may_be_rewound = branch not in self._ways and self._has_passed(tips[name]) and tip != tips[name]
            ends = self._ways.get(branch) or [tip]
            if not may_be_rewound and any(not end or tree.is_on_path(tx, end, tips[name] or None) for end in ends):
                return None
        name = next(name for name in _variants(branch) if self._has_passed(tips.get(name, 0)))
        self._is_on_the_side |= name != branch
        if name not in tips:
            self._admit.branch_name(row.name.scope, name)
            if name != branch:
                self.diverged[branch] = name
        left, tips[name] = tips.get(name), tip
        branches.put(tx, row.key, name, tip or None)
        self._written_tips.add(tip)
        return None if not left or tree.is_on_path(tx, left, tip or None) else left

    def _has_passed(self, tip: int) -> bool:
        return tip in self._written_tips or self.stored.is_matched(tip)

    def _names_of(self, branch: str) -> list[str]:
        """The stored branches that have been that one of a source."""
        return [name for name in self.stored.tips if _is_variant(name, branch)]

    def _tips_of(self, branch: str) -> list[int]:
        return [self.stored.tips[name] for name in self._names_of(branch)]


class _Rehearsal(SessionUpdater):
    """Compares all of a source, and adds nothing."""

    def _add(
        self, parent: int, id: str | None, kind: str, data: Any, created_at: datetime, text: str | None = None
    ) -> int:
        self._has_new_entries = True
        return self._number_for(0)


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name[:_STEM]}~{number}" for number in itertools.count(2))


def _is_variant(stored: str, name: str) -> bool:
    return stored == name or ("~" in stored and re.fullmatch(rf"{re.escape(name[:_STEM])}~\d+", stored) is not None)
