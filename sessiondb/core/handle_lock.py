"""The order in which threads write through one handle."""

import time
from collections.abc import Callable
from typing import TypeVar

from sessiondb.engine import Engine
from sessiondb.errors import BusyError
from sessiondb.system import callers
from sessiondb.system.cleanup import Section
from sessiondb.system.turns import Turns

T = TypeVar("T")


class HandleTurns(Turns):
    """A thread takes the handle's turn before the gate. A mutation keeps it across any number of commits."""

    def __init__(self, engine: Engine, what: str) -> None:
        self._engine = engine
        self._what = what
        self._mutators: set[callers.Caller] = set()  # those in a mutation, or in line for one
        super().__init__()

    def run(self, write: Callable[[], T]) -> T:
        me = callers.current()
        if me in self._line or (self._engine.blocks and self._join_from_transaction()):
            return write()
        # As `guarded` does it, written out because every write passes here.
        try:
            try:
                if not self.join(me):
                    self._wait()
                return write()
            finally:
                self.leave(me)
        except BaseException:
            self.leave(me)
            raise

    def mutation(self) -> Section[None]:
        me = callers.current()
        undo: list[Callable[[callers.Caller], None]] = []

        def begin() -> None:
            in_line = self.is_in_line() or self._join_from_transaction()
            if me not in self._mutators:
                undo.append(self._mutators.discard)
                self._mutators.add(me)
            if not in_line:
                undo.append(self.leave)
                self._wait()

        return Section(begin, lambda: [step(me) for step in undo])

    def after_fork(self) -> None:
        super().after_fork()
        self._mutators = set()

    def _wait(self) -> None:
        patience = 0 if self._engine.is_writing() else self._engine.settings.timeout
        if not self.wait(time.monotonic() + patience):
            raise self._busy()

    def _join_from_transaction(self) -> bool:
        """A thread that has the gate cannot wait. It need not: plain writers ahead of it are waiting for that gate.

        It stays in line until its transaction ends, so that no mutation begins before its writes have landed.
        """
        tx = self._engine.current_write()
        if tx is None:
            return False
        with self._mutex:
            if self._mutators:
                raise self._busy()
            tx.on_rollback(lambda: self.leave(tx.caller))
            tx.on_commit(lambda: self.leave(tx.caller))
            self.wait(0)
        return True

    def _busy(self) -> BusyError:
        return BusyError(
            f"another thread is using {self._what}; nothing was written, so try again once it has finished"
        )
