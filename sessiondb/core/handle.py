"""What a handle knows of its session, and the checks that every read and write through it passes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeVar

from sessiondb import values
from sessiondb.core.admission import Admission
from sessiondb.core.claims import Grip, Hold, lost
from sessiondb.core.handle_lock import HandleTurns
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import ClosedError, NotFoundError
from sessiondb.process import ProcessId
from sessiondb.records import as_record, to_datetime
from sessiondb.rows import sessions
from sessiondb.rows.sessions import NEVER_STORED, Data, SessionRow
from sessiondb.system import atfork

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


class Write:
    """One write to a session, which has passed its checks."""

    def __init__(self, head: sessions.Head, now: int) -> None:
        self.head, self.now = head, now
        self.revision = head.revision + 1
        self.appended = sessions.NOTHING_APPENDED


class Handle:
    """The base of `Session`."""

    def __init__(
        self, core: Core, tx: Transaction, row: SessionRow, *, hold: Hold | None = None, owns_hold: bool = False
    ) -> None:
        """Writes go under `hold`. A handle that owns it ends it on closing, and cannot write without it."""
        self._core = core
        self._row = row  # as fetched
        self._key, self._name = row.key, row.name
        self._hold = hold
        self._grip = Grip(core.holds, hold) if hold and owns_hold else None
        self._made_turns: HandleTurns | None = None
        self._closed = False
        self._known = known = _read_known(tx, row)
        if row.key in tx.sessions_written:
            # What it has seen may be rolled back, and its revisions then given to other writes.
            unseen = _Copy(Data(NEVER_STORED, known.data.text))
            self._known = known._replace(undisturbed_revision=NEVER_STORED, data=unseen)
            self._learn(tx, known)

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
    def owner(self) -> ProcessId | None:
        return self._known.owner

    @property
    def parent(self) -> str | None:
        return self._row.parent

    @property
    def protocol(self) -> int:
        return self._row.protocol

    @property
    def revision(self) -> int:
        return self._known.revision

    @property
    def created_at(self) -> datetime:
        return to_datetime(self._row.created_at)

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

    def refresh(self) -> None:
        """Read the session again."""

        def work(tx: Transaction) -> None:
            row = sessions.find_again(tx, self._row)
            if row is None:
                raise self._deleted()
            self._learn(tx, _read_known(tx, row))

        self._core.read(work, self._name)

    def mutation(self) -> AbstractContextManager[None]:
        """Keep this handle to this thread until the block ends, across any number of commits.

        Other threads' writes through it, and `close`, wait in the order they came. No database lock is held.
        """
        return self._turns().mutation()

    def close(self) -> None:
        """End the claim, if the handle came from `open` or `fork`. A closed handle can still read."""

        def close() -> None:
            if tx := self._core.engine.current_write():
                tx.on_rollback(lambda: setattr(self, "_closed", False))
            self._closed = True
            if self._grip:
                self._grip.release()

        if not self._closed or (self._grip and self._hold and self._hold.is_held):  # as after an interrupt
            self._in_turn(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session {self._name}, revision {self.revision}>"

    def _read(self, work: Callable[[Transaction], T]) -> T:
        def checked(tx: Transaction) -> T:
            if tx.writes or tx.session_found is not self._row:  # what a snapshot has found stays there
                if not sessions.exists(tx, self._row):
                    raise self._deleted()
                tx.session_found = self._row
            return work(tx)

        return self._core.read(checked, self._name)

    def _admission(self) -> Admission:
        return self._core.admission(self._name.scope)

    def _write(self, change: Callable[[Transaction, Write], T], admission: Admission, branch: str | None = None) -> T:
        """Run `change`, with the tip of `branch` at hand. If it changes any row, the session moves to its revision."""

        def work(tx: Transaction) -> T:
            head = self._check_claim(tx, branch)
            if head is None:
                raise self._deleted()
            write, rows_changed = Write(head, tx.now()), tx.rows_changed
            result = change(tx, write)
            if tx.rows_changed != rows_changed:
                now, known, revision = write.now, self._known, write.revision
                sessions.advance(tx, self._row, head, now, write.appended)
                undisturbed = revision if known.undisturbed_revision == head.revision else NEVER_STORED
                self._learn(tx, as_record(_Known, (revision, now, undisturbed, known.data, known.owner)))
            return result

        return (self._made_turns or self._turns()).run(lambda: self._core.write(work, admission, self._name))

    def _in_turn(self, write: Callable[[], T]) -> T:
        return self._turns().run(write)

    def _turns(self) -> HandleTurns:
        # Made on first use, as most handles of a listing never write.
        if self._made_turns is None:
            with atfork.barrier:
                self._made_turns = self._made_turns or HandleTurns(self._core.engine, f"this handle on {self._name}")
        return self._made_turns

    def _check_claim(self, tx: Transaction, branch: str | None = None) -> sessions.Head | None:
        """Raises unless this handle may write. None if the session is gone."""
        if self._closed:
            raise ClosedError(f"this handle on {self._name} is closed; open or get the session again")
        head = sessions.head(tx, self._row, branch)
        if self._hold and self._hold.is_held:
            if head is None or head.claim_token != self._hold.token:
                self._core.holds.require_held(tx, self._hold)
        elif head is not None:
            if head.claim_token is not None:
                self._core.holds.require_unclaimed(tx, self._name)
            if self._grip:
                raise lost(self._name)
        return head

    def _store_data(self, tx: Transaction, revision: int, text: str) -> None:
        sessions.write_data(tx, self._key, revision, text)
        self._learn(tx, self._known._replace(data=_Copy(Data(revision, text))))

    def _learn(self, tx: Transaction, known: _Known) -> None:
        if tx.writes:
            before = self._known
            tx.on_rollback(lambda: setattr(self, "_known", before))
        self._known = known

    def _decode(self, text: str | None) -> dict[str, Any]:
        try:
            return values.decode_object(text)
        except ValueError:
            raise values.damaged(f"the data of {self._name}") from None

    def _deleted(self) -> NotFoundError:
        return NotFoundError(f"session {self._name} has been deleted; create or get the name anew")


def _read_known(tx: Transaction, row: SessionRow) -> _Known:
    return _Known(row.revision, row.updated_at, row.revision, _Copy(sessions.read_data(tx, row.key)), row.owner)
