"""`Core`: what a store shares with its handles. Every write that a user asks for goes through `Core.write`."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from sessiondb.core.admission import NO_POLICY, Admission, PolicyAdmission
from sessiondb.core.claims import Claims
from sessiondb.core.directories import Directories
from sessiondb.core.numbering import Numbering
from sessiondb.core.prune.automatic import Pruner
from sessiondb.engine import Engine, Transaction
from sessiondb.engine.transaction import Names, Query
from sessiondb.records import Name
from sessiondb.rows import claims as claim_rows
from sessiondb.rows import sessions
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import Steps, always, contextmanager

if TYPE_CHECKING:
    from sessiondb.policy import Policy, ProjectPolicy

T = TypeVar("T")


class Core:
    """An open store: its engine, policy, claims and directories. It lives as long as any of its handles."""

    def __init__(self, engine: Engine, *, auto_prune: bool, policy: "Policy | ProjectPolicy | None") -> None:
        self.engine, self.policy = engine, policy
        self.read, self.snapshot = engine.read, engine.snapshot
        self.claims = Claims(engine)
        self.directories = Directories(engine, self.claims)
        self.numbering = Numbering(self.claims, self.directories)
        self.before_close: list[Callable[[], object]] = []
        self.after_close: list[Callable[[], object]] = []
        self._pruner = Pruner(engine, self.claims, self.directories, is_on=auto_prune)
        # Also once the store and all its handles are garbage. Not at exit, when other handlers may still write.
        self._finalizer = weakref.finalize(self, _close, self.claims, engine)
        self._finalizer.atexit = False

    def admission(self, scope: str) -> Admission:
        return PolicyAdmission(self.policy, scope) if self.policy else NO_POLICY

    def write(
        self,
        work: Callable[[Transaction], T],
        admission: Admission | None = None,
        name: Names = None,
        first: Sequence[Query] = (),
        caller: Caller | None = None,
    ) -> T:
        """Run `work` as one exclusive transaction, or as a savepoint of the one that the caller is in.

        All the text that it stores must have come through `admission`. Give `name` if it concerns no other.
        """
        if isinstance(admission, PolicyAdmission):
            result = admission.guard(work, lambda verified: self.engine.write(verified, name, first, caller=caller))
        else:
            result = self.engine.write(work, name, first, caller=caller)
        if self.directories.trash or time.monotonic() >= self._pruner.next_look:
            self._tidy()
        return result

    @contextmanager
    def transaction(self, name: Names = None, *, touch: bool = True, as_one: bool = False) -> Steps[None]:
        def set_manner(is_activity: bool, as_one: bool) -> None:
            tx.is_activity, tx.as_one, tx.last_write = is_activity, as_one, None

        with (
            self.engine.transaction(name, _first_queries(name) if isinstance(name, Name) else ()) as tx,
            always(functools.partial(set_manner, tx.is_activity, tx.as_one)),
        ):
            set_manner(tx.is_activity and touch, as_one)
            yield
        self._tidy()

    def close(self) -> None:
        if not self.engine.closed:
            close = functools.partial(_close, self.claims, self.engine)
            steps: list[Callable[[], object]] = [*self.before_close, close, self._finalizer.detach, *self.after_close]
            with contextlib.ExitStack() as stack:  # each runs, whatever the others raise
                for step in reversed(steps):
                    stack.callback(step)

    def _tidy(self) -> None:
        """The slow chores, once the outermost transaction has let other writers in."""
        if not self.engine.in_block():
            if self.directories.trash:
                self.directories.empty_own_trash()
            self._pruner.prune_if_due()


def _first_queries(name: Name) -> list[Query]:
    """All that getting a session, under a claim or not, and writing to it will ask."""
    return [*sessions.handle_queries(name), sessions.head_query(name, "main"), claim_rows.token_query(name)]


def _close(claims: Claims, engine: Engine) -> None:
    try:
        claims.close()
    finally:
        engine.close()
