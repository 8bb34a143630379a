"""The order in which threads write through one handle."""

import time
from contextlib import AbstractContextManager, nullcontext

from sessiondb.engine import Engine
from sessiondb.errors import BusyError
from sessiondb.system import callers
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import Steps, always, contextmanager
from sessiondb.system.threads import FairLock


class HandleLock(FairLock):
    """A handle's reentrant lock, which a write takes before the store's. A mutation keeps it across many commits."""

    def __init__(self, engine: Engine, what: str) -> None:
        self._engine, self._what = engine, what
        self._mutators: set[Caller] = set()  # those in a mutation, or waiting to begin one
        super().__init__()

    @contextmanager
    def held(self, *, mutation: bool = False) -> Steps[None]:
        caller = callers.current()
        must_acquire = caller not in self and not self._join_from_transaction()
        begins_mutation = mutation and caller not in self._mutators

        def end() -> None:
            if begins_mutation:
                self._mutators.discard(caller)
            if must_acquire:
                self.release(caller)

        with always(end):
            if begins_mutation:
                self._mutators.add(caller)
            if must_acquire:
                timeout = 0 if self._engine.is_writing() else self._engine.settings.timeout
                if not self.acquire(caller, time.monotonic() + timeout):
                    raise self._busy()
            with callers.OpenBlock(caller) if mutation else nullcontext():
                yield

    def held_for_write(self) -> AbstractContextManager[None]:
        """As `held`, to be entered at once. Inside a transaction there is nothing to release when the write ends."""
        return nullcontext() if callers.current() in self or self._join_from_transaction() else self.held()

    def after_fork(self) -> None:
        super().after_fork()
        self._mutators = set()

    def _join_from_transaction(self) -> bool:
        """A caller in a transaction cannot wait, and need not: plain writers ahead of it wait for that transaction.

        It stays in the queue until the transaction ends, so that no mutation begins before its writes have landed.
        """
        tx = self._engine.current_write()
        if tx is None:
            return False
        with self._mutex:
            if self._mutators:
                raise self._busy()
            tx.on_rollback(lambda: self.release(tx.caller))
            tx.on_commit(lambda: self.release(tx.caller))
            self.acquire(tx.caller, 0)
        return True

    def _busy(self) -> BusyError:
        return BusyError(
            f"another thread is using {self._what}; nothing was written, so try again once it has finished"
        )
