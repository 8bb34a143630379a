"""`Loader`: writes sessions that already have their own ids, times and history, or adds to one.

Records are checked, encoded and passed through the policy as they come, and are written in batches.
"""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sessiondb import arguments
from sessiondb.core import labelling
from sessiondb.core.admission import Admission
from sessiondb.core.history import changes, repeats
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError
from sessiondb.records import Name
from sessiondb.rows import branches, families, labels, pages, runs, sessions
from sessiondb.rows.entries import NewEntry
from sessiondb.rows.sessions import LogState, SessionRow
from sessiondb.transfer import loading
from sessiondb.transfer.landing import encoding, markers, staging
from sessiondb.transfer.landing.numbered import Numbered
from sessiondb.transfer.loading import Admissions, Description, stored_time

# Either takes well under a second to write.
_BATCH_BYTES, _BATCH_RECORDS = 8 * 1024 * 1024, 5000
_COPY_BYTES = 256 * 1024  # its batches share a transaction, so larger ones would only take memory


class _Page(NamedTuple):
    """A page that waits for its batch."""

    stored: str | bytes
    updated_at: int
    revision: int | None


@dataclasses.dataclass(eq=False)
class Member:
    """A session that is being loaded, and what waits to be written of it."""

    name: Name
    row: SessionRow | None = None  # once it has one
    is_new: bool = True
    description: tuple[Description, str | None] | None = None  # with its data as it is to be stored
    labels: dict[str, str | None] = dataclasses.field(default_factory=dict)
    pages: dict[str, _Page | None] = dataclasses.field(default_factory=dict)  # None deletes
    tips: dict[str, int] = dataclasses.field(default_factory=dict)
    left: list[int] = dataclasses.field(default_factory=list)  # tips that it goes on seeing without a branch
    loose_tips: int | None = None  # in a copy, the head of its list


class Loader:
    """Loads one session, which sees every entry that is added; or as a copy, a family with the history that it had.

    An entry goes by its key if it was stored before, and else by the negative number that `add_entry` gave it. 0 is
    none. No lock is held between batches, but a copy must be loaded within one transaction.
    """

    def __init__(
        self, core: Core, *, is_copy: bool = False, each_batch: Callable[[Transaction], object] = lambda tx: None
    ) -> None:
        """`each_batch` runs in the transaction of each but the last, which it can stop by raising."""
        self._core, self._is_copy, self._each_batch = core, is_copy, each_batch
        self.admit = Admissions(core)
        self._members: list[Member] = []
        self._family = self._last_seq = 0  # of a copy
        self._keys = Numbered()
        self._entries: list[tuple[int, NewEntry]] = []  # each with its parent; "" and 0 for an id and a seq to be made
        self._most_bytes = _COPY_BYTES if is_copy else _BATCH_BYTES
        self._count = self._records = self._bytes = 0
        self._is_last_batch = False
        self.markers: set[str] = set()  # the labels of those in the entries that it was given
        self._admit_entry: Callable[[], Admission] | None = None

    def add_session(self, name: Name, uid: str | None = None) -> Member:
        """Call it before any entry is added. Raises `ExistsError`, with nothing written, if the name is not free."""
        self._core.engine.require_writable()
        self._core.read(lambda tx: loading.require_free(self._core, tx, name))
        self.admit.session_name(name, uid)
        self._members.append(member := Member(name))
        if self._is_copy:
            member.row = loading.insert_undescribed(self._tx(), name, uid)
            self._family = self._family or member.row.key
        return member

    def add_to(self, row: SessionRow) -> Member:
        """A batch raises `ConflictError` if anyone else has written to it since."""
        self._members.append(member := Member(row.name, row, is_new=False))
        return member

    def remove_session(self, member: Member) -> None:
        """From a copy. The entries that only it saw stay, so follow this with `expect_unseen_entries`."""
        assert member.row is not None
        self._members.remove(member)
        sessions.delete(self._tx(), member.row)

    def describe(self, member: Member, given: Description, *, keeps_data: bool = False) -> None:
        """Call it once for a new session. One that was stored gets only the data, and the time if that is later."""
        checked, data = self.admit.description(member.name.scope, given)
        member.description = checked, None if keeps_data else data

    def set_labels(self, member: Member, given: Mapping[str, str]) -> None:
        member.labels |= self.admit.labels(member.name.scope, given)

    def put_page(
        self, member: Member, name: str, value: Any, updated_at: datetime, revision: int | None = None
    ) -> None:
        stored = self.admit.page(member.name.scope, name, value)
        self._make_room(len(stored))
        member.pages[name] = _Page(stored, stored_time(updated_at), revision)

    def delete_page(self, member: Member, name: str) -> None:
        member.pages[arguments.page_name(name)] = None

    def add_entry(
        self,
        parent: int,
        id: str | None,
        kind: str,
        data: Any,
        created_at: datetime,
        seq: int = 0,
        text: str | None = None,
    ) -> int:
        """`data` is decoded JSON, from `text` if that is given, or bytes. Only a copy's entries have a `seq`."""
        if self._admit_entry is None:
            self._admit_entry = self.admit.of_scopes(sorted({member.name.scope for member in self._members}))
        loading.admit_entry_names(admission := self._admit_entry(), id, seq or self._count + 1, kind)
        stored = admission.value(data, "data") if self._core.policy else encoding.encode(data, text)
        entry = NewEntry(id or "", seq, kind, stored_time(created_at), stored)
        self.markers.update(markers.labels_in(stored))
        self._make_room(len(stored))
        self._entries.append((parent, entry))
        self._count += 1
        return -self._count

    def set_branch(self, member: Member, name: str, tip: int) -> None:
        if name not in member.tips:
            self.admit.branch_name(member.name.scope, name)
        member.tips[name] = tip

    def add_loose_tip(self, tip: int, previous: int | None) -> int:
        """To a copy. Returns its key, for a later one or a member's `loose_tips`."""
        self._write_entries(tx := self._tx())
        return branches.push_loose(tx, self._family, self.key_of(tip), previous)

    def key_of(self, entry: int) -> int:
        """Of one that has been written."""
        return entry if entry >= 0 else self._keys[-entry]

    def repeated_ids(self) -> dict[Member, str]:
        """The sessions of a copy that see two entries of one id, each with such an id. Call it after all else."""
        self._write_batch()
        by_row = {member.row: member for member in self._members if member.row}
        return {by_row[row]: id for row, id, _ in repeats.repeated_ids(self._tx(), self._family, list(by_row))}

    def expect_unseen_entries(self, tx: Transaction) -> None:
        """So that prune looks for entries of the family that no session sees."""
        row = self._members[0].row
        assert row is not None
        families.mark_unswept(tx, self._family or sessions.log_state(tx, row.key).family)

    def begin_last_batch(self) -> None:
        """What is added from here on waits for `finish`, however much it is."""
        self._is_last_batch = True

    def finish(self, also: Callable[[Transaction], object] = lambda tx: None) -> None:
        """Write the rest, in one transaction with `also`. Until then a new session does not have its name."""
        if self._is_copy:  # no savepoint, which would keep all its pages in memory
            self._write_last(self._tx(), also)
        else:
            with self._core.transaction():
                self._write_last(self._tx(), also)
        self._members = []

    def discard(self) -> None:
        """Remove what has been written of a new session, unless `finish` has committed, even if it then raised."""
        for member in self._members:
            if member.is_new and member.row and member.row.name != member.name:  # else it was never staged
                staging.discard(self._core, member.row)

    def _make_room(self, size: int) -> None:
        is_full = self._records >= _BATCH_RECORDS or (self._records and self._bytes + size > self._most_bytes)
        if is_full and not self._is_last_batch:
            self._write_batch()
        self._records += 1
        self._bytes += size

    def _write_batch(self) -> None:
        if self._is_copy:
            self._write_records(self._tx())
            return
        [member] = self._members
        if member.row is None:
            with self._core.engine.transaction() as tx:
                member.row = staging.stage(tx, member.name.scope)
        with self._core.transaction(member.row.name):
            row = self._next_revision(tx := self._tx(), member)
            self._each_batch(tx)
            self._write_records(tx, moves_branches=member.is_new)
            sessions.touch(tx, row.key, row.revision, None, None, 0)

    def _write_last(self, tx: Transaction, also: Callable[[Transaction], object]) -> None:
        for member in () if self._is_copy else self._members:
            if member.row is None:
                loading.require_free(self._core, tx, member.name)
                member.row = loading.insert_undescribed(tx, member.name)
            elif self._entries or member.description or member.labels or member.pages or member.tips:
                self._next_revision(tx, member)  # whoever has seen a part, as a search may have, finds it changed
            elif sessions.find_again(tx, member.row) != member.row:
                raise changed_meanwhile()
            else:
                also(tx)
                return
        self._write_records(tx)
        for member in self._members:
            self._write_own_row(tx, member)
        also(tx)

    def _next_revision(self, tx: Transaction, member: Member) -> SessionRow:
        assert member.row is not None
        if member.is_new:
            member.row = staging.current(tx, member.row)
        elif sessions.find_again(tx, member.row) != member.row:
            raise changed_meanwhile()
        else:
            self._core.claims.require_unclaimed(tx, member.name)
            sessions.require_head(tx, member.row)  # which has a sound revision
        member.row = member.row._replace(revision=member.row.revision + 1)
        return member.row

    def _write_own_row(self, tx: Transaction, member: Member) -> None:
        assert member.row is not None
        row, (given, data) = member.row, member.description or (None, None)
        labelling.change(tx, row.key, {} if member.is_new else labels.of_session(tx, row.key), member.labels)
        if member.is_new:
            assert given is not None and data is not None
            if row.name != member.name:
                loading.require_free(self._core, tx, member.name)
                sessions.rename(tx, row.key, member.name)
            given = given if self._is_copy else given._replace(revision=row.revision)
            loading.write_description(tx, row._replace(name=member.name), given, data)
            return
        if data is not None:
            sessions.write_data(tx, row.key, row.revision, data)
        if given and (updated_at := stored_time(given.updated_at)) > row.updated_at:
            order = max(row.write_order, loading.place_in_order(tx, given.updated_at))
            row = row._replace(updated_at=updated_at, write_order=order)
        sessions.touch(tx, row.key, row.revision, row.updated_at, row.write_order, 0)

    def _write_records(self, tx: Transaction, *, moves_branches: bool = True) -> None:
        """Those that wait. One session then sees all its entries, so no prune can take any before the next batch."""
        if not self._is_copy:
            [member] = self._members
            assert member.row is not None
            self._family, self._last_seq, member.loose_tips = sessions.log_state(tx, member.row.key)
        tops = self._write_entries(tx)
        for member in self._members:
            assert member.row is not None
            key, revision = member.row.key, 1 if member.is_new else member.row.revision
            ends = tops
            if moves_branches:
                for name, tip in member.tips.items():
                    branches.put(tx, key, name, self.key_of(tip) or None)
                ends, member.tips, member.left = [*member.left, *tops], {}, []
            if not self._is_copy and ends:
                for tip in sorted(set(ends).difference(branches.tips(tx, key))):
                    member.loose_tips = branches.push_loose(tx, self._family, tip, member.loose_tips)
            sessions.set_log_state(tx, key, LogState(self._family, self._last_seq, member.loose_tips))
            for name, page in member.pages.items():
                if page is None:
                    pages.delete(tx, key, name)
                else:
                    pages.put(tx, key, name, page.stored, page.revision or revision, page.updated_at)
            self.admit.require_unchanged(tx, member.name.scope)
            member.pages = {}
        self._records = self._bytes = 0

    def _write_entries(self, tx: Transaction) -> list[int]:
        """Returns the last key of each run that has grown."""
        tops: dict[int, int] = {}
        key, previous = 0, None
        for parent, entry in self._entries:
            self._last_seq = max(self._last_seq, seq := entry.seq or self._last_seq + 1)
            if not (entry.id and entry.seq):
                entry = NewEntry(entry.id or changes.new_id(seq), seq, *entry[2:])
            under = key if parent == previous else self.key_of(parent)
            key = changes.add_entry(tx, self._family, under or None, entry, may_continue=parent == previous)
            self._keys.append(key)
            tops[runs.run_of(key)], previous = key, -self._keys.count
        self._entries = []
        return list(tops.values())

    def _tx(self) -> Transaction:
        """That of the open `transaction`. Unlike `write` this begins no savepoint, which would keep pages in memory."""
        row = None if self._is_copy else self._members[0].row
        return self._core.read(lambda tx: tx, row.name if row else None)


def changed_meanwhile() -> ConflictError:
    return ConflictError("the session was written to while it was being updated")
