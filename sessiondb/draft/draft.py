"""`Draft`: a working copy of some sessions."""

import time
from collections.abc import Iterator, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from sessiondb import arguments, values
from sessiondb.core.lifecycle import find_visible
from sessiondb.core.shared import Core
from sessiondb.draft import copies
from sessiondb.draft.autosave import Autosave, Saver
from sessiondb.draft.copies import Base, Copy, DraftSession, Slot
from sessiondb.draft.saving import Prepared, SaveState, Superseded
from sessiondb.engine import Transaction
from sessiondb.errors import BusyError, CorruptError, ExistsError, InvalidInputError, log_failure
from sessiondb.process import Judge
from sessiondb.records import Name, SaveReport
from sessiondb.rows import listing, sessions
from sessiondb.system import callers
from sessiondb.system.interrupts import Steps, always, contextmanager
from sessiondb.system.threads import FairLock


class Draft(MutableMapping[str, DraftSession]):
    """From `Store.draft`: a mapping of ids to sessions in memory. Leaving `with` saves, unless by an exception.

    With autosave or several threads, make changes inside `edit()`.
    """

    def __init__(self, core: Core, scope: str, ids: list[str] | None, autosave: Autosave | None) -> None:
        self._core = core
        self._state = SaveState(core, scope, None if ids is None else set(ids))
        self._lock = FairLock()
        self._editing = False
        self._changes = 0
        self._last_found_changed: list[Slot] = []
        self._slots = core.read(lambda tx: self._load(tx, ids))
        self._state.stored = dict(self._slots)
        # An error's path could give away a key that the policy stops, and `prepare` may not consult the policy.
        self._hide = (lambda _: True) if core.policy else None
        self._saver = Saver(core, autosave, self) if autosave else None

    @property
    def dirty(self) -> bool:
        """Whether a save has anything to write, found by comparison."""
        return any(map(self._is_changed, self._all_slots()))  # without the lock, so that asking never waits

    @property
    def pending(self) -> int:
        """The edits, additions and deletions that no successful save has contained."""
        return self._changes - self._state.changes_saved

    @property
    def last_error(self) -> Exception | None:
        """Why the last save failed, until one succeeds."""
        return self._state.last_error

    def add(self, id: str, data: dict[str, Any] | None = None, *, owner: arguments.Owner | None = None) -> DraftSession:
        """A new session, with a copy of `data`. Raises `ExistsError` if the draft has that id."""
        text = values.encode_object({} if data is None else data, "data", self._hide)
        id, session = arguments.id(id), DraftSession(values.decode_object(text), {}, arguments.owner(owner))
        with self._locked():
            if id in self:
                raise ExistsError(
                    f"the draft has {'that session' if self._hide else repr(id)}; use it, or `del` it first"
                )
            self[id] = session
        return session

    def reload(self, id: str) -> None:
        """Drop this draft's changes to one session, and take it as the store has it now, if it does."""
        state, name = self._state, Name(self._state.scope, arguments.id(id))

        def read(tx: Transaction) -> tuple[DraftSession, Base] | None:
            row = find_visible(tx, name)
            return copies.load(tx, row) if row else None

        while True:
            # Read outside the draft's lock, and again if a save landed before that lock was had.
            with state.lock.mutation():
                generation, loaded = state.generation, self._core.read(read)
            with self._locked(), state.lock.mutation():
                if generation == state.generation:
                    with state.changing():
                        self._adopt(name.id, loaded)
                    if self.pending and not self._is_still_dirty():
                        state.set(state, "changes_saved", self._changes)
                    return

    def edit(self) -> AbstractContextManager[None]:
        """The draft's reentrant lock, which no save holds during I/O. The outermost block counts as one change."""
        return self._locked(counts=True)

    def prepare(self) -> Prepared:
        """Copy the draft's memory, for `admit` and `commit` to save later. No I/O happens here."""
        try:
            with self._locked():
                return Prepared(self._state, next(self._state.numbers), self._freeze(), self._changes)
        except Exception as error:
            self._state.last_error = error
            raise

    def save(self, *, overwrite: bool = False) -> SaveReport:
        """Write what this draft changed, in one transaction, and prune the dead within its reach.

        Raises `ConflictError` if another writer changed the same data or page, or added the same name; with
        `overwrite` this draft wins. A deletion spares a session that was written since it was loaded.
        """
        while True:
            try:
                return self.prepare().commit(overwrite=overwrite)
            except Superseded:
                continue  # another thread's save; what it did not contain is found afresh

    def close(self) -> None:
        """Stop autosaving, and save."""
        self._stop_saver()
        self.save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self._stop_saver()

    def __getitem__(self, id: str) -> DraftSession:
        slot = self._slots[id]
        if slot.pruned:
            raise KeyError(id)
        return slot.session

    def __setitem__(self, id: str, session: DraftSession) -> None:
        """Unless it is the session that the id had, this deletes that one and adds a new one."""
        id = arguments.id(id)
        if not isinstance(session, DraftSession):
            raise InvalidInputError(f"a draft holds DraftSession objects, not {type(session).__name__}; use add()")
        with self.edit():
            known = (self._slots.get(id), self._state.stored.get(id))
            same = (slot for slot in known if slot and slot.session is session and not slot.pruned)
            self._slots[id] = next(same, None) or Slot(id, session)

    def __delitem__(self, id: str) -> None:
        with self._locked():
            if id not in self:
                raise KeyError(id)
            with self.edit():
                del self._slots[id]

    def clear(self) -> None:
        """The inherited one would list the sessions again for each."""
        for id in self:
            self.pop(id, None)

    def __iter__(self) -> Iterator[str]:
        return iter([slot.id for slot in self._live()])

    def __len__(self) -> int:
        return len(self._live())

    def __repr__(self) -> str:
        return f"<Draft of {len(self)} session(s), {self.pending} change(s) pending>"

    def _live(self) -> list[Slot]:
        return [slot for slot in list(self._slots.values()) if not slot.pruned]

    def _freeze(self) -> dict[Slot, Copy]:
        return {slot: copies.freeze(slot.session, self._hide) for slot in self._live()}

    def _all_slots(self) -> list[Slot]:
        return list({*self._live(), *list(self._state.stored.values())})

    def _is_changed(self, slot: Slot) -> bool:
        if slot.pruned or self._slots.get(slot.id) is not slot:
            return self._state.stored.get(slot.id) is slot
        try:
            return copies.is_changed(slot.base, copies.freeze(slot.session, self._hide))
        except (InvalidInputError, RuntimeError):  # not JSON, or being changed this instant
            return True

    def _is_still_dirty(self) -> bool:
        """As `dirty`, but reloading one session after another does not compare them all each time."""
        while self._last_found_changed and not self._is_changed(self._last_found_changed[-1]):
            self._last_found_changed.pop()
        self._last_found_changed = self._last_found_changed or list(filter(self._is_changed, self._all_slots()))
        return bool(self._last_found_changed)

    def _is_due(self) -> bool:
        return bool(self.pending) or self.dirty

    def _end_abandoned_edit(self) -> None:
        """As if it had raised. Else the last save would wait for a task whose loop has stopped."""
        for caller in self._lock:
            if not caller.is_running():
                self._lock.release(caller)

    def _load(self, tx: Transaction, ids: list[str] | None) -> dict[str, Slot]:
        scope, judge, slots = self._state.scope, Judge(), {}
        found = (
            listing.newest_first(tx, listing.Filter(scope))
            if ids is None
            else (sessions.find(tx, Name(scope, id)) for id in ids)
        )
        rows = [row for row in found if row]
        self._state.watch(tx, rows)
        for row in (row for row in rows if not judge.is_dead(row.owner)):
            try:
                slot = slots[row.name.id] = Slot(row.name.id, *copies.load(tx, row))
            except CorruptError as error:
                if ids is not None:
                    raise
                log_failure("a session was left out of a draft", error)
            else:
                self._distrust_on_rollback(slot)
        return slots

    def _adopt(self, id: str, loaded: tuple[DraftSession, Base] | None) -> None:
        """Like an edit, this is not taken back by a rollback."""
        state, old = self._state, self._slots.get(id)
        state.reloaded = state.reloads[id] = next(state.numbers)  # saves prepared before now hold what is dropped
        if loaded is None:
            state.stored.pop(id, None)
            self._slots.pop(id, None)
        else:
            session, base = loaded
            if old:  # the program may still be holding this object
                old.session.data, old.session.pages, old.session.owner = session.data, session.pages, session.owner
            slot = state.stored[id] = self._slots[id] = Slot(id, old.session if old else session, base)
            self._distrust_on_rollback(slot)

    def _distrust_on_rollback(self, slot: Slot) -> None:
        tx, base = self._core.engine.current_write(), slot.base
        if tx and base and base.row.key in tx.written:
            tx.on_rollback(lambda: setattr(slot, "base", base.unseen()))

    @contextmanager
    def _locked(self, *, counts: bool = False) -> Steps[None]:
        caller, engine = callers.current(), self._core.engine
        must_acquire, is_edit = caller not in self._lock, False

        def end() -> None:
            if is_edit and self._editing and self._lock.is_held_by(caller):
                self._editing = False
                self._changes += 1
            if must_acquire:
                self._lock.release(caller)

        with always(end):
            timeout = 0 if engine.is_writing() else engine.settings.timeout
            if must_acquire and not self._lock.acquire(caller, time.monotonic() + timeout):
                raise BusyError("another thread is inside this draft's edit(); try again once it has left")
            if is_edit := counts and not self._editing:
                self._editing = True
            with callers.OpenBlock(caller) if counts else nullcontext():
                yield
        if self._saver and is_edit:  # not after an exception, when the edit may be half made
            self._saver.notice(self.pending)

    def _stop_saver(self) -> None:
        if self._saver:
            # It may be waiting for something that this thread holds.
            self._saver.stop(wait=not (callers.current() in self._lock or self._core.engine.is_writing()))
