"""The order in which threads write through one handle."""

import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from sessiondb.engine import Engine
from sessiondb.errors import BusyError
from sessiondb.system import callers
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import Steps, always, contextmanager
from sessiondb.system.threads import FairLock

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class HandleLock(FairLock):
    """A handle's reentrant lock, which a write takes before the store's. A mutation keeps it across many commits."""

    def __init__(self, engine: Engine, what: str) -> None:
        self._engine, self._what = engine, what
        self._mutators: set[Caller] = set()  # those in a mutation, or waiting to begin one
        super().__init__()

    def run(self, caller: Caller, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Call `work` while the caller has the lock."""
        if caller in self._queue or (self._engine.blocks and self._join_from_transaction()):
            return work(*arguments)
        try:
            try:
                if not self.acquire(caller, time.monotonic() + self._engine.settings.timeout):
                    raise self._busy()
                return work(*arguments)
            finally:
                self.release(caller)
        except BaseException:
            self.release(caller)  # again, as Ctrl-C may have come in the first
            raise

    @contextmanager
    def mutation(self) -> Steps[None]:
        caller = callers.current()
        must_acquire = caller not in self and not self._join_from_transaction()
        is_outermost = caller not in self._mutators

        def end() -> None:
            if is_outermost:
                self._mutators.discard(caller)
            if must_acquire:
                self.release(caller)

        with always(end):
            self._mutators.add(caller)
            if must_acquire and not self.acquire(caller, time.monotonic() + self._engine.settings.timeout):
                raise self._busy()
            with callers.OpenBlock(caller):
                yield

    def after_fork(self) -> None:
        super().after_fork()
        self._mutators = set()

    def _would_wait_in_vain(self, caller: Caller) -> bool:
        return super()._would_wait_in_vain(caller) or self._engine.is_writing()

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
