"""`Prepared`, a save in three steps, and the `SaveState` that a draft's saves share."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

from sessiondb import values
from sessiondb.core.admission import Admission
from sessiondb.core.handle_lock import HandleLock
from sessiondb.core.shared import Core
from sessiondb.draft import copies
from sessiondb.draft.copies import Copy, Slot
from sessiondb.draft.merge import Change, Merge
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError
from sessiondb.process import Judge, ProcessId
from sessiondb.records import Name, SaveReport
from sessiondb.rows import housekeeping, listing, sessions


class Superseded(ConflictError):
    """A later save or a reload got there first, so this prepared save is out of date."""


class SaveState:
    """What a draft has in the store, and which of its saves and reloads have taken effect.

    It is changed only under `lock`, which is never held by someone who waits for the draft's own lock.
    """

    def __init__(self, core: Core, scope: str, ids: set[str] | None) -> None:
        self.core, self.scope, self.ids = core, scope, ids
        self.lock = HandleLock(core.engine, "this draft")
        self.stored: dict[str, Slot] = {}
        self.numbers = itertools.count(1)  # of prepared saves and reloads, in the order of the memory they saw
        self.saved = self.reloaded = 0  # the numbers of the last to take effect
        self.reloads: dict[str, int] = {}
        self.generation = 0  # moves whenever a base has changed, by a rollback too
        self.changes_saved = 0
        self.is_synced = True
        self.last_error: Exception | None = None
        self._owners: dict[str, ProcessId] = {}  # of the sessions in reach, the draft's or not
        self._seen_order = 0
        self._seen_deletions: object = None

    def watch(self, tx: Transaction, rows: list[sessions.SessionRow]) -> None:
        self._owners = {row.name.id: row.owner for row in rows if row.owner}
        self._mark_seen(tx)

    def seeming_dead(self, tx: Transaction, frozen: dict[Slot, Copy]) -> list[str]:
        """The names in reach whose owner seems dead. As a rule it reads only what was written since its last look."""
        if self.core.engine.settings.readonly:
            return []
        if self.core.engine.current_write():
            self.set(self, "_owners", dict(self._owners))
        if housekeeping.deletions(tx) == self._seen_deletions:
            rows: Iterator[sessions.SessionRow] = listing.newest_first(tx, listing.Filter(self.scope))
            rows = itertools.takewhile(self._is_unseen, rows)
        else:  # an owner may have appeared at a place in the order that it has passed
            rows = sessions.every(tx, self.scope, owned=True)
        for row in rows:
            if row.owner and (self.ids is None or row.name.id in self.ids):
                self._owners[row.name.id] = row.owner
        self._mark_seen(tx)
        own = ((slot.id, copy.owner) for slot, copy in frozen.items() if not slot.pruned)
        judge = Judge()
        return list(dict.fromkeys(id for id, owner in (*own, *self._owners.items()) if judge.is_dead(owner)))

    def keep_watching(self, owners: dict[str, ProcessId | None]) -> None:
        """After a commit, with the owners that those sessions were then found to have."""
        for id, owner in owners.items():
            if owner:
                self._owners[id] = owner
            else:
                self._owners.pop(id, None)

    def set_stored(self, stored: dict[str, Slot]) -> None:
        """A rollback takes this back, but for the sessions reloaded since."""
        before, since = self.stored, self.reloaded

        def undo() -> None:
            kept = {id: slot for id, slot in self.stored.items() if self.reloads.get(id, 0) > since}
            self.stored = {id: slot for id, slot in before.items() if self.reloads.get(id, 0) <= since} | kept

        if tx := self.core.engine.current_write():
            tx.on_rollback(undo)
        self.stored = stored

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Around changes to bases, which another thread may be comparing against."""

        def advance() -> None:
            self.generation += 1

        if tx := self.core.engine.current_write():
            tx.on_rollback(advance)
        try:
            yield
        finally:
            advance()

    def _mark_seen(self, tx: Transaction) -> None:
        self.set(self, "_seen_order", sessions.newest_order(tx))
        self.set(self, "_seen_deletions", housekeeping.deletions(tx))

    def _is_unseen(self, row: sessions.SessionRow) -> bool:
        return not isinstance(row.write_order, int) or row.write_order > self._seen_order

    def set(self, target: object, attribute: str, value: object) -> None:
        """An assignment that the caller's `transaction()`, if there is one, takes back on rollback."""
        if tx := self.core.engine.current_write():
            before = getattr(target, attribute)
            tx.on_rollback(lambda: setattr(target, attribute, before))
        setattr(target, attribute, value)


class _Plan(NamedTuple):
    """The changes of a prepared save, as the policy admitted them against one generation of the draft's bases."""

    generation: int
    admission: Admission
    changes: list[Change]


class Prepared:
    """A draft's memory at one moment, from `Draft.prepare`. Edits made since are not in it, and stay pending."""

    def __init__(self, state: SaveState, number: int, frozen: dict[Slot, Copy], changes: int) -> None:
        self._state, self._number, self._frozen, self._changes = state, number, frozen, changes
        self._plan: _Plan | None = None

    def admit(self) -> Self:
        """Find what changed and put it through the policy. It holds no lock."""
        try:
            self._admitted()
        except Exception as error:
            self._state.last_error = error
            raise
        return self

    def commit(self, *, overwrite: bool = False) -> SaveReport:
        """Write it. Raises `ConflictError` if it has been committed, or a later save or a reload came first."""
        state = self._state
        try:
            while True:
                plan = self._admitted()
                with state.lock.mutation():
                    if self._number <= max(state.saved, state.reloaded):
                        raise Superseded(
                            "the draft has been saved or reloaded since this save was prepared; save again"
                        )
                    if plan.generation == state.generation:  # else an earlier save landed meanwhile
                        report = self._write(plan, overwrite)
                        state.last_error = None
                        return report
        except Exception as error:
            self._plan = None
            if not isinstance(error, Superseded):
                state.last_error = error
            raise

    def _admitted(self) -> _Plan:
        state = self._state
        if self._plan is None or self._plan.generation != state.generation:
            generation = state.generation
            # The same admission again, so that a policy that changed since `admit` is still noticed.
            admission = self._plan.admission if self._plan else state.core.admission(state.scope)
            changed = [
                item for item in self._frozen.items() if not item[0].pruned and copies.is_changed(item[0].base, item[1])
            ]
            self._plan = _Plan(generation, admission, [_admit(admission, slot, copy) for slot, copy in changed])
        return self._plan

    def _write(self, plan: _Plan, overwrite: bool) -> SaveReport:
        state, core = self._state, self._state.core
        removed = [slot for slot in state.stored.values() if slot not in self._frozen]
        seeming_dead = core.read(lambda tx: state.seeming_dead(tx, self._frozen))
        owners: dict[str, ProcessId | None] = {}
        merge: Merge | None = None

        def work(tx: Transaction) -> Merge:
            nonlocal merge
            merge = Merge(core, tx, state.scope, overwrite=overwrite)
            for slot in removed:
                assert slot.base is not None
                merge.remove(slot, slot.base)
            for change in plan.changes:
                merge.write(change)
            merge.prune(seeming_dead)
            for id in seeming_dead:
                row = sessions.find(tx, Name(state.scope, id))
                owners[id] = row.owner if row else None
            merge.find_ended(self._frozen)
            return merge

        if removed or plan.changes or seeming_dead or not state.is_synced:
            try:
                self._record(core.write(work, plan.admission), owners, is_synced=True)
            except BaseException as failure:
                if merge and merge.has_landed(failure):  # the next save must not take it for another's
                    self._record(merge, owners, is_synced=False)
                raise
        state.set(state, "saved", self._number)
        state.set(state, "changes_saved", self._changes)
        return merge.report if merge else SaveReport([], [], [], [])

    def _record(self, merge: Merge, owners: dict[str, ProcessId | None], *, is_synced: bool) -> None:
        state = self._state
        state.set(state, "saved", self._number - 1)  # after a failure this one may be tried again, but no older one
        state.keep_watching(owners)
        with state.changing():
            for slot in merge.ended:
                state.set(slot, "pruned", True)
            for slot, base in {**merge.bases, **dict.fromkeys(merge.ended)}.items():
                state.set(slot, "base", base)
            state.set_stored({slot.id: slot for slot in self._frozen if slot.base})
        state.set(state, "is_synced", is_synced)


def _admit(admission: Admission, slot: Slot, copy: Copy) -> Change:
    base = slot.base
    old = base.copy if base else Copy("", {}, None)
    if base is None:
        admission.session_name(slot.id)
    if copy.owner != old.owner:
        admission.origin(copy.owner)
    data = admission.data(values.decode_object(copy.data)) if copies.differs(old.data, copy.data) else None
    key = base.row.key if base else None
    pages = {
        name: admission.page(key, name, values.decode(copy.pages[name])) if name in copy.pages else None
        for name in copies.changed_pages(old, copy)
    }
    return Change(slot, copy, data, pages)
