"""What a store shares with its handles. Every write that a user asks for goes through `Core.write`."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

from sessiondb.core.admission import NOTHING_NEW, Admission, PolicyAdmission
from sessiondb.core.claims import Holds
from sessiondb.core.directories import Directories
from sessiondb.core.prune.automatic import Pruner
from sessiondb.engine import Engine, Transaction
from sessiondb.errors import ExistsError, SessionDBError
from sessiondb.process import Liveness, ProcessId
from sessiondb.records import Name
from sessiondb.rows import sessions
from sessiondb.rows.sessions import SessionRow

if TYPE_CHECKING:
    from sessiondb.policy import Policy, ProjectPolicy

T = TypeVar("T")


class Core:
    def __init__(self, engine: Engine, *, auto_prune: bool, policy: "Policy | ProjectPolicy | None") -> None:
        self.policy = policy
        self.before_close: list[Callable[[], object]] = []
        self.after_close: list[Callable[[], object]] = []
        self.engine = engine
        self.read = engine.read
        self.holds = Holds(engine)
        self.directories = Directories(engine, self.holds)
        self.pruner = Pruner(engine, self.holds, self.directories)
        self._auto_prune = auto_prune
        # Also once the store and all its handles are garbage. Not at exit, when other handlers may still write.
        self._finalizer = weakref.finalize(self, _close, self.holds, engine)
        self._finalizer.atexit = False

    def admission(self, scope: str) -> Admission:
        return PolicyAdmission(self.policy, scope) if self.policy else NOTHING_NEW

    def write(self, work: Callable[[Transaction], T], admission: Admission, name: Name | None = None) -> T:
        """Run `work` as one exclusive transaction, or as a savepoint of the one that this thread is in.

        All the text that it stores must have come through `admission`. Give `name` if it concerns no other.
        """

        def admitted(tx: Transaction) -> T:
            admission.verify(tx)
            return work(tx)

        try:
            result = self.engine.write(work if admission is NOTHING_NEW else admitted, name=name)
        except SessionDBError as error:
            admission.scrub(error)
            raise
        self._after_write()
        return result

    def transaction(self, name: Name | None = None) -> AbstractContextManager[None]:
        return self.engine.block(writes=True, name=name, then=self._after_write)

    def snapshot(self) -> AbstractContextManager[None]:
        return self.engine.block(writes=False)

    def close(self) -> None:
        if not self.engine.closed:
            close = functools.partial(_close, self.holds, self.engine)
            steps: list[Callable[[], object]] = [*self.before_close, close, self._finalizer.detach, *self.after_close]
            with contextlib.ExitStack() as stack:  # each runs, whatever the others raise
                for step in reversed(steps):
                    stack.callback(step)

    def _after_write(self) -> None:
        if self.engine.blocks and self.engine.in_block():
            return
        if self.directories.has_trash:
            self.directories.empty_trash()
        if self._auto_prune:
            self.pruner.prune_if_due()


def _close(holds: Holds, engine: Engine) -> None:
    try:
        holds.close()
    finally:
        engine.close()


def find_visible(tx: Transaction, name: Name) -> SessionRow | None:
    """The session of that name, unless its owner is dead."""
    row = sessions.find(tx, name)
    return None if row is None or (row.owner and row.owner.liveness() is Liveness.DEAD) else row


def taken(name: Name) -> ExistsError:
    return ExistsError(f"session {name} exists; use it, delete it, or choose another id")


def require_unreserved(tx: Transaction, holds: Holds, name: Name) -> None:
    if claim := holds.in_the_way(tx, name):
        raise ExistsError(f"{name} is reserved by process {claim.holder.pid}; wait, or choose another id")


def insert_session(
    tx: Transaction, name: Name, data: str, *, owner: ProcessId | None, parent: str | None, protocol: int
) -> SessionRow:
    """For a name with no visible session. That of a dead owner makes way."""
    now = tx.now()
    order = sessions.next_order(sessions.newest_order(tx), now)
    if (dead := sessions.find(tx, name)) and dead.owner and dead.owner.liveness() is Liveness.DEAD:
        sessions.delete(tx, dead)
    row = SessionRow(0, name, os.urandom(16).hex(), 1, order, protocol, parent, now, now, owner)
    return sessions.insert(tx, row, data)


def name_to_lock(scope: str, id: str | None) -> Name:
    """An id that is yet to be generated is nobody else's, so any lock of its own will do."""
    return Name(scope, id or os.urandom(8).hex())


def new_name(tx: Transaction, scope: str) -> Name:
    """The id is a version 7 UUID, timed by the order of writes so that ids sort even if the clock steps back."""
    milliseconds, microseconds = divmod(sessions.next_order(sessions.newest_order(tx), tx.now()), 1000)
    digits = f"{milliseconds:012x}7{microseconds:03x}{int.from_bytes(os.urandom(8)) >> 2 | 1 << 63:016x}"
    return Name(scope, "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:])))
