"""One save's work in the database: only what the draft changed, and only if nobody else changed the same."""

from collections.abc import Iterable
from typing import NamedTuple

from sessiondb.core.lifecycle import find_visible, insert_session, record_write
from sessiondb.core.shared import Core
from sessiondb.draft.copies import Base, Copy, Slot
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError, SessionDBError
from sessiondb.process import Judge
from sessiondb.records import Name, SaveReport
from sessiondb.rows import housekeeping, pages, sessions
from sessiondb.rows.columns import from_process
from sessiondb.rows.sessions import NEVER_STORED, SessionRow


class Change(NamedTuple):
    """What to write of one session, as the policy admitted it."""

    slot: Slot
    copy: Copy
    data: str | None  # None if unchanged
    pages: dict[str, str | bytes | None]  # None to delete


class Merge:
    """Applies one save's changes in its transaction, and collects what the draft must learn once that commits."""

    def __init__(self, core: Core, tx: Transaction, scope: str, *, overwrite: bool) -> None:
        self._claims, self._tx, self._scope, self._overwrite = core.claims, tx, scope, overwrite
        self._engine, self._judge = core.engine, Judge()
        self._deleted: list[SessionRow] = []
        self._written: dict[str, tuple[Change, Base]] = {}
        self._committed = False
        tx.on_commit(lambda: setattr(self, "_committed", True))
        self.report = SaveReport([], [], [], [])
        self.bases: dict[Slot, Base | None] = {}
        self.ended: list[Slot] = []  # to leave the draft: their owner died, and their name is free or another's now

    def remove(self, slot: Slot, base: Base) -> None:
        self.bases[slot] = None
        row = sessions.find(self._tx, base.row.name)
        if row and (row.uid, row.revision) == (base.row.uid, base.row.revision):
            self._claims.require_unclaimed(self._tx, row.name)
        if sessions.delete(self._tx, base.row):
            self._deleted.append(base.row)
            self.report.deleted.append(slot.id)
        elif row:
            self.report.kept.append(slot.id)

    def write(self, change: Change) -> None:
        if change.slot.base is None:
            self._add(change)
        else:
            self._update(change, change.slot.base)

    def prune(self, ids: Iterable[str]) -> None:
        """Each is judged again: the name may have been relaunched since the draft saw its owner."""
        for id in ids:
            row = sessions.find(self._tx, Name(self._scope, id))
            if row and self._is_over(row) and sessions.delete(self._tx, row):
                self._deleted.append(row)
                self.report.pruned.append(id)
                if self._written.pop(id, None):
                    self.report.written.remove(id)

    def find_ended(self, frozen: dict[Slot, Copy]) -> None:
        """Add to `ended` the draft's sessions whose owner has died and whose row is gone, by this save or another."""
        pruned, self._judge = set(self.report.pruned), Judge()
        for slot, copy in frozen.items():
            base = self.bases.get(slot, slot.base)
            if base and (slot.id in pruned or self._has_dead_owner(copy)) and not sessions.exists(self._tx, base.row):
                self.ended.append(slot)

    def has_landed(self, failure: BaseException) -> bool:
        """An interrupt may have come during the commit or after it. In doubt, False."""
        if self._committed or isinstance(failure, Exception) or not self._tx.may_have_landed:
            return self._committed

        def is_all_there(tx: Transaction) -> bool:
            is_gone = not any(sessions.exists(tx, row) for row in self._deleted)
            return is_gone and all(_is_stored(tx, *written) for written in self._written.values())

        # Another writer may have made the same change and more, so what is found gives no right to delete.
        for change, base in self._written.values():
            self.bases[change.slot] = base._replace(row=base.row._replace(revision=NEVER_STORED))
        try:
            return self._engine.read_at_once(is_all_there)
        except SessionDBError:
            return False

    def _add(self, change: Change) -> None:
        tx, name = self._tx, Name(self._scope, change.slot.id)
        assert change.data is not None
        if theirs := find_visible(tx, name):
            if not self._overwrite:
                raise _conflict(name, "another writer has added or changed it")
            if self._has_dead_owner(change.copy):
                self.ended.append(change.slot)
                return
            self._claims.require_unclaimed(tx, name)
            # Written over theirs, not in its place: their other pages and their log are somebody's work.
            self._apply(change, theirs, Base(theirs._replace(revision=NEVER_STORED), change.copy, None, {}), owner=True)
            return
        self._claims.require_unclaimed(tx, name)
        row = insert_session(tx, name, change.data, owner=change.copy.owner, parent=None, protocol=0)
        revisions = self._write_pages(change, row.key, row.revision, {})
        self._saved(change, Base(row, change.copy, row.revision, revisions))

    def _update(self, change: Change, base: Base) -> None:
        tx, name = self._tx, base.row.name
        row = sessions.find_again(tx, base.row)
        if row is None:
            raise ConflictError(f"session {name} was deleted or replaced since the draft loaded it; reload() it")
        new_owner = change.copy.owner != base.copy.owner
        if self._overwrite and new_owner and row.owner != base.copy.owner and self._has_dead_owner(change.copy):
            self.ended.append(change.slot)
            return
        if not new_owner and self._is_over(row):
            self.prune([change.slot.id])
            return
        self._claims.require_unclaimed(tx, name)
        if not self._overwrite:
            if new_owner and row.owner != base.copy.owner:
                raise _conflict(name, "another writer has changed its owner")
            if change.data is not None and (found := sessions.data_revision(tx, row.key)) != base.data_revision:
                raise _conflict(name, "another writer has changed its data", base.data_revision, found)
            for page, stored in change.pages.items():
                expected, found = base.page_revisions.get(page), pages.revision(tx, row.key, page)
                if found != expected and (stored, found) != (None, None):
                    raise _conflict(name, f"another writer has changed its page {page!r}", expected, found)
        self._apply(change, row, base, owner=new_owner)

    def _apply(self, change: Change, row: SessionRow, base: Base, *, owner: bool) -> None:
        tx, head = self._tx, sessions.require_head(self._tx, row)
        revision = head.revision + 1
        if owner:
            sessions.set_origin(tx, row._replace(owner=change.copy.owner))
            housekeeping.count_deletion(tx)  # which makes other drafts, and `claim`, look at every owner again
        if change.data is not None:
            sessions.write_data(tx, row.key, revision, change.data)
        revisions = self._write_pages(change, row.key, revision, base.page_revisions)
        record_write(tx, head, tx.now() if tx.is_activity else None)
        undisturbed = row._replace(revision=revision if row.revision == base.row.revision else NEVER_STORED)
        data_revision = base.data_revision if change.data is None else revision
        self._saved(change, Base(undisturbed, change.copy, data_revision, revisions))

    def _write_pages(self, change: Change, key: int, revision: int, known: dict[str, int]) -> dict[str, int]:
        revisions = dict(known)
        for name, stored in change.pages.items():
            if stored is None:
                pages.delete(self._tx, key, name)
                del revisions[name]
            else:
                pages.put(self._tx, key, name, stored, revision, self._tx.now())
                revisions[name] = revision
        return revisions

    def _saved(self, change: Change, base: Base) -> None:
        self.bases[change.slot] = base
        self._written[change.slot.id] = change, base
        self.report.written.append(change.slot.id)

    def _has_dead_owner(self, copy: Copy) -> bool:
        """The user may have given it, so it is judged as it would be once stored."""
        return copy.owner is not None and self._judge.is_dead(self._tx.process_id(*from_process(copy.owner)))

    def _is_over(self, row: SessionRow) -> bool:
        return self._judge.is_dead(row.owner) and self._claims.in_force(self._tx, row.name) is None


def _is_stored(tx: Transaction, change: Change, base: Base) -> bool:
    """By content too, since the revision of a commit that failed is given to the next writer."""
    row = sessions.find_again(tx, base.row)
    if row is None or row.owner != change.copy.owner:
        return False
    if change.data is not None and sessions.read_data(tx, row.key) != (base.data_revision, change.data):
        return False
    for name, stored in change.pages.items():
        page = pages.find(tx, row.key, name)
        if ((page.revision, page.stored) if page else (None, None)) != (base.page_revisions.get(name), stored):
            return False
    return True


def _conflict(name: Name, cause: str, expected: int | None = None, found: int | None = None) -> ConflictError:
    return ConflictError(
        f"the draft cannot save session {name}: {cause}; nothing was written, so reload() it or save(overwrite=True)",
        expected,
        found,
    )
