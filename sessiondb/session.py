"""`Session`: a handle on one session, and the checks that every write to it passes."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from sessiondb import holds, values
from sessiondb.core import Core
from sessiondb.engine import Transaction
from sessiondb.errors import ClosedError, ConflictError, NotFoundError
from sessiondb.holds import Hold
from sessiondb.pages import Pages
from sessiondb.process import ProcessId
from sessiondb.records import to_datetime
from sessiondb.rows import sessions
from sessiondb.rows.sessions import Data, SessionRow

T = TypeVar("T")

_NEVER_STORED = -1  # a revision that nothing in the database has


class _Claim(Protocol):
    def release(self) -> None: ...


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


class Session:
    """A handle on one session, from `Store.open`, `create`, `get`, `list`, `latest` or `Claim.publish`.

    Its attributes are as of when it was fetched, refreshed or last wrote; `pages` is always current. It is bound to
    `uid`: once that session is deleted it raises `NotFoundError`, whatever has the name by then.
    """

    def __init__(
        self,
        core: Core,
        tx: Transaction,
        row: SessionRow,
        *,
        hold: Hold | None = None,
        claim: _Claim | None = None,
    ) -> None:
        """Writes go under `hold`. With `claim`, the handle owns that hold, and cannot write without it."""
        self._core = core
        self._row = row  # as fetched
        self._key, self._name = row.key, row.name
        self._hold, self._claim = hold, claim
        self._closed = False
        self._known = _read_known(tx, row)
        if row.key in tx.sessions_written:
            # What it has seen may be rolled back, and its revisions then given to other writes.
            unseen = _Copy(Data(_NEVER_STORED, self._known.data.text))
            self._restore_on_rollback(tx, self._known._replace(undisturbed_revision=_NEVER_STORED, data=unseen))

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
        return self._row.owner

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
        """This handle's copy. Changing it stores nothing: use `replace` or `modify`."""
        copy = self._known.data
        if copy.value is None:
            copy.value = self._decode(copy.text)
        return copy.value

    @property
    def pages(self) -> Pages:
        return Pages(self)  # not kept: a cycle would delay the end of a dropped handle's claim

    def refresh(self) -> None:
        """Read the session again."""

        def work(tx: Transaction) -> None:
            row = sessions.find_again(tx, self._row)
            if row is None:
                raise self._deleted()
            self._learn(tx, _read_known(tx, row))

        self._core.read(work)

    def replace(self, data: dict[str, Any]) -> None:
        """Store `data`. Raises `ConflictError` if another writer changed `data` since this handle read it."""
        text = values.encode_object(data, "data")
        expected = self._known.data.revision

        def change(tx: Transaction, revision: int) -> None:
            if sessions.data_revision(tx, self._key) != expected:
                raise ConflictError(
                    f"the data of {self._name} has changed since this handle read it; "
                    "refresh() and retry, or use modify()"
                )
            self._store_data(tx, revision, text)

        self._write(change)

    def modify(self, fn: Callable[[dict[str, Any]], dict[str, Any] | None]) -> None:
        """Call `fn` on the current data and store its result, or if that is None the data as `fn` left it.

        No other writer runs meanwhile, so keep `fn` short. If it raises, nothing is written.
        """
        with self._core.transaction():
            data = self._write(lambda tx, _: self._decode(sessions.read_data(tx, self._key).text))
            result = fn(data)
            text = values.encode_object(data if result is None else result, "data")
            self._write(lambda tx, revision: self._store_data(tx, revision, text))

    def delete(self) -> bool:
        """Compare-and-delete. False if anyone else has written since this handle was fetched or refreshed."""

        def work(tx: Transaction) -> bool:
            if self._check_claim(tx) is None:
                return False
            return sessions.delete(tx, self._row._replace(revision=self._known.undisturbed_revision))

        return self._core.write(work)

    def close(self) -> None:
        """End the claim, if the handle came from `open`. A closed handle can still read."""
        if self._closed:
            return
        self._core.engine.on_rollback(lambda: setattr(self, "_closed", False))
        self._closed = True
        if self._claim:
            self._claim.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session {self._name}, revision {self.revision}>"

    def _read(self, work: Callable[[Transaction], T]) -> T:
        def checked(tx: Transaction) -> T:
            if not sessions.exists(tx, self._row):
                raise self._deleted()
            return work(tx)

        return self._core.read(checked)

    def _write(self, change: Callable[[Transaction, int], T]) -> T:
        """Run `change` with the next revision. The session moves to that revision if any row was changed."""

        def work(tx: Transaction) -> T:
            head = self._check_claim(tx)
            if head is None:
                raise self._deleted()
            revision, rows_changed = head.revision + 1, tx.rows_changed
            result = change(tx, revision)
            if tx.rows_changed != rows_changed:
                now, known = tx.now(), self._known
                sessions.touch(tx, self._key, revision, sessions.next_order(head.newest_order, now), now)
                undisturbed = revision if known.undisturbed_revision == head.revision else _NEVER_STORED
                self._learn(tx, _Known(revision, now, undisturbed, known.data))
            return result

        return self._core.write(work)

    def _check_claim(self, tx: Transaction) -> sessions.Head | None:
        """Raises unless this handle may write. None if the session is gone."""
        if self._closed:
            raise ClosedError(f"this handle on {self._name} is closed; open or get the session again")
        head = sessions.head(tx, self._row)
        if self._hold and self._hold.is_held:
            if head is None or head.claim_token != self._hold.token:
                self._core.holds.require_held(tx, self._hold)
        elif head is not None:
            if head.claim_token is not None:
                self._core.holds.require_unclaimed(tx, self._name)
            if self._claim:
                raise holds.lost(self._name)
        return head

    def _store_data(self, tx: Transaction, revision: int, text: str) -> None:
        sessions.write_data(tx, self._key, revision, text)
        self._learn(tx, self._known._replace(data=_Copy(Data(revision, text))))

    def _learn(self, tx: Transaction, known: _Known) -> None:
        self._restore_on_rollback(tx, self._known)
        self._known = known

    def _restore_on_rollback(self, tx: Transaction, known: _Known) -> None:
        if tx.writes:
            tx.on_rollback(lambda: setattr(self, "_known", known))

    def _decode(self, text: str | None) -> dict[str, Any]:
        try:
            return values.decode_object(text)
        except ValueError:
            raise values.damaged(f"the data of {self._name}") from None

    def _deleted(self) -> NotFoundError:
        return NotFoundError(f"session {self._name} has been deleted; create or get the name anew")


def _read_known(tx: Transaction, row: SessionRow) -> _Known:
    return _Known(row.revision, row.updated_at, row.revision, _Copy(sessions.read_data(tx, row.key)))
