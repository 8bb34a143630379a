"""What a handle knows of its session, and the checks that every read and write through it passes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeVar

from sessiondb import values
from sessiondb.core.admission import NO_POLICY, Admission
from sessiondb.core.claims import OwnClaim, lost
from sessiondb.core.handle_lock import HandleLock
from sessiondb.core.lifecycle import record_write
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, ClosedError, CorruptError, NotFoundError
from sessiondb.process import ProcessId
from sessiondb.records import to_datetime
from sessiondb.rows import sessions
from sessiondb.rows.sessions import NEVER_STORED, Data, SessionRow
from sessiondb.system import atfork, callers
from sessiondb.system.lazy import cached_property

T = TypeVar("T")


class _Copy:
    """`data` as it was read. Decoded on first use, so that one damaged row does not fail a whole listing."""

    def __init__(self, data: Data) -> None:
        self.revision, self.text = data
        self.value: dict[str, Any] | None = None


class _Known(NamedTuple):
    """What a handle knows of its session. Replaced whole, so that a rollback can put it back."""

    revision: int
    updated_at: int
    undisturbed_revision: int  # what the revision would be had only this handle written since it read
    data: _Copy
    owner: ProcessId | None
    parent: str | None
    labels: dict[str, str] | None  # None if one is damaged
    protocol: int


class Write:
    """One write to a session that has passed its checks: its transaction, and the time and revision that it gives."""

    def __init__(self, tx: Transaction, head: sessions.Head, *, goes_on: bool = False) -> None:
        """If it `goes_on` from the write before, the two have one revision."""
        self.tx, self.head = tx, head
        self.now, self.revision = tx.backdated_to or tx.now(), head.revision + (not goes_on)
        self.appended = 0  # entries

    def head_after(self, order: int, moved: str | None) -> sessions.Head:
        """The head once it is recorded. It describes no branch if one may have `moved`."""
        head = self.head._replace(revision=self.revision, write_order=order)
        if moved is None:
            return head
        last_seq = head.last_seq + self.appended if self.appended else head.last_seq
        return head._replace(
            last_seq=last_seq, branch=None, tip=None, tip_checksum=None, tip_id=None, may_continue=False
        )


class Handle:
    """The base of `Session`: its attributes, and the checks around each of its reads and writes."""

    _times_behind = 0  # how often `refresh` has found others' writes

    def __init__(
        self, core: Core, tx: Transaction, row: SessionRow, *, claim: OwnClaim | None = None, owns_claim: bool = False
    ) -> None:
        """Writes go under `claim`. A handle that owns it ends it on closing, and cannot write without it."""
        self._core = core
        self._row = row  # as fetched
        self._key, self._name = row.key, row.name
        self._claim, self._owns_claim = claim, owns_claim
        self._made_lock: HandleLock | None = None
        if claim and owns_claim:
            core.claims.end_with(self._lock(), claim)  # which lives as long as the handle, or any copy of it
        self._closed = False
        if row.is_damaged:
            return
        self._known = known = _read_known(tx, row)
        if tx.is_block:
            sessions.remember_existence(tx, row)
        if row.key in tx.written:
            # What it has seen may be rolled back, and its revisions then given to other writes.
            unseen = _Copy(Data(NEVER_STORED, known.data.text))
            self._known = known._replace(undisturbed_revision=NEVER_STORED, data=unseen)
            self._learn(tx, known)

    @cached_property
    def _known(self) -> _Known:
        """Set on every handle but that of a damaged row, which can be listed, so that it hides no other session."""
        raise sessions.damaged(self._name)

    @property
    def id(self) -> str:
        return self._name.id

    @property
    def scope(self) -> str:
        return self._name.scope

    @property
    def uid(self) -> str:
        return self._row.uid

    @property
    def cursor(self) -> str:
        """Its place in `Store.list` when this handle was fetched, as text that a client can send back as `after`."""
        return "{:x}.{:x}".format(*self._row.position)

    @property
    def owner(self) -> ProcessId | None:
        return self._known.owner

    @property
    def parent(self) -> str | None:
        return self._known.parent

    @property
    def protocol(self) -> int:
        return self._known.protocol

    @property
    def revision(self) -> int:
        return self._known.revision

    @property
    def created_at(self) -> datetime:
        return to_datetime(sessions.sound(self._row).created_at)

    @property
    def updated_at(self) -> datetime:
        return to_datetime(self._known.updated_at)

    @property
    def data(self) -> dict[str, Any]:
        """This handle's copy. Changing it stores nothing: use `update`, `replace` or `modify`."""
        copy = self._known.data
        if copy.value is None:
            copy.value = self._decode(copy.text)
        return copy.value

    @property
    def labels(self) -> Mapping[str, str]:
        """This handle's copy. Use `label` to change them."""
        if self._known.labels is None:
            raise CorruptError(f"a label of {self._name} is damaged or missing; {RECOVER}")
        return dict(self._known.labels)

    def refresh(self) -> None:
        """Read the session again."""

        def work(tx: Transaction) -> None:
            row = sessions.find_again(tx, self._row)
            if row is None:
                raise self._deleted()
            self._times_behind += self._is_behind(row.revision)
            self._learn(tx, _read_known(tx, row))

        self._core.read(work, self._name)

    def mutation(self) -> AbstractContextManager[None]:
        """Keep this handle to this thread until the block ends, across any number of commits.

        Other threads' writes through it, and `close`, wait in the order they came. No database lock is held.
        """
        return self._lock().mutation()

    def close(self) -> None:
        """End the claim, if the handle came from `open` or `fork`. A closed handle can still read."""

        def close() -> None:
            if tx := self._core.engine.current_write():
                tx.on_rollback(lambda: setattr(self, "_closed", False))
            self._closed = True
            if owned:
                self._core.claims.release(owned)

        owned = self._claim if self._owns_claim else None
        if not self._closed or (owned and owned.is_held):  # an interrupt may have come between the two
            self._locked(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session {self._name}, {'damaged' if self._row.is_damaged else f'revision {self.revision}'}>"

    def _read(self, work: Callable[[Transaction], T]) -> T:
        def checked(tx: Transaction) -> T:
            if not sessions.exists(tx, self._row):
                raise self._deleted()
            return work(tx)

        return self._core.read(checked, self._name, [sessions.exists_query(self._row)])

    def _is_behind(self, stored_revision: int) -> bool:
        """Whether others have written since it read. It is ahead while a write of its own is being committed."""
        return stored_revision > self._known.undisturbed_revision

    def _admission(self) -> Admission:
        return self._core.admission(self._name.scope) if self._core.policy else NO_POLICY

    def _write(self, work: Callable[[Write], T], admission: Admission | None = None, branch: str | None = None) -> T:
        """Run `work` as a write to this session, which may move `branch` and no other.

        It is recorded if it changes any row. All the text that it stores must have come through `admission`.
        """

        def checked(tx: Transaction) -> T:
            head = self._check_claim(tx, branch)
            if head is None:
                raise self._deleted()
            goes_on = tx.as_one and tx.last_write == (self, head.revision)
            write, changed_before = Write(tx, head, goes_on=goes_on), tx.rows_changed
            result = work(write)
            if tx.rows_changed != changed_before:
                order = head.write_order if goes_on else self._record(write, write.now if tx.is_activity else None)
                if goes_on and write.appended:
                    sessions.touch(tx, head.key, head.revision, None, None, write.appended)
                if tx.is_block:
                    tx.last_write = (self, write.revision) if tx.as_one else None
                    sessions.remember_head(tx, self._row, write.head_after(order, branch))
            return result

        caller, first = callers.current(), [sessions.head_query(self._name, branch)]
        lock = self._lock() if self._made_lock is None else self._made_lock
        return lock.run(caller, self._core.write, checked, admission, self._name, first, caller)

    def _locked(self, work: Callable[[], T]) -> T:
        return self._lock().run(callers.current(), work)

    def _record(self, write: Write, at: int | None) -> int:
        """Returns the session's place in the order of writes."""
        order = record_write(write.tx, write.head, at, appended=write.appended)
        known = self._known
        undisturbed = write.revision if known.undisturbed_revision == write.head.revision else NEVER_STORED
        updated_at = known.updated_at if at is None else at
        self._learn(write.tx, _Known(write.revision, updated_at, undisturbed, *known[3:]))
        return order

    def _lock(self) -> HandleLock:
        # Made on first use, as most handles of a listing never write.
        if self._made_lock is None:
            with atfork.barrier:
                if self._made_lock is None:
                    self._made_lock = HandleLock(self._core.engine, f"this handle on {self._name}")
        return self._made_lock

    def _check_claim(self, tx: Transaction, branch: str | None = None) -> sessions.Head | None:
        """Raises unless this handle may write. None if the session is gone."""
        self._require_open()
        head = sessions.head(tx, self._row, branch)
        if self._claim and self._claim.is_held:
            if head is None or head.claim_token != self._claim.token:
                self._core.claims.require_held(tx, self._claim)
        elif head is not None:
            if head.claim_token is not None:
                self._core.claims.require_unclaimed(tx, self._name)
            if self._owns_claim:
                raise lost(self._name)
        return head

    def _require_open(self) -> None:
        if self._closed:
            raise ClosedError(f"this handle on {self._name} is closed; open or get the session again")

    def _store_data(self, write: Write, text: str) -> None:
        sessions.write_data(write.tx, self._key, write.revision, text)
        self._learn(write.tx, self._known._replace(data=_Copy(Data(write.revision, text))))

    def _learn(self, tx: Transaction, known: _Known) -> None:
        if tx.writes:
            before = self._known
            tx.on_rollback(lambda: setattr(self, "_known", before))
        self._known = known

    def _decode(self, text: str | None) -> dict[str, Any]:
        try:
            return values.decode_object(text)
        except ValueError:
            raise CorruptError(
                f"the data of {self._name} is damaged; `open` it and `replace` that, {RECOVER}"
            ) from None

    def _deleted(self) -> NotFoundError:
        return NotFoundError(f"session {self._name} has been deleted or moved; create or get the name anew")


def _read_known(tx: Transaction, row: SessionRow) -> _Known:
    data, labels = sessions.read_data_and_labels(tx, row)
    return _Known(row.revision, row.updated_at, row.revision, _Copy(data), row.owner, row.parent, labels, row.protocol)
