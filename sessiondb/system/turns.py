"""Waiting between the threads of one process."""

import threading

from sessiondb.system import callers
from sessiondb.system.atfork import ForkAware
from sessiondb.system.callers import Caller
from sessiondb.system.mutex import Mutex


class Bell:
    """Wakes one waiter. Unlike an Event, it is left consistent by an interrupt at any point."""

    def __init__(self) -> None:
        self._silent = threading.Lock()  # noqa: TID251 - never used in `with`
        self._silent.acquire()

    def ring(self) -> None:
        try:  # noqa: SIM105 - on the path of every contended write
            self._silent.release()
        except RuntimeError:
            pass  # rung already

    def wait(self, timeout: float | None = None) -> bool:
        return self._silent.acquire(timeout=-1 if timeout is None else max(0, min(timeout, 3600)))


class Turns(ForkAware):
    """A lock that threads get in the order they asked. A plain Lock lets a busy thread keep it for ever.

    Call `leave` after every `join` or `wait`, whether that succeeded, ran out or was interrupted.
    """

    def __init__(self) -> None:
        self._mutex = Mutex()
        self._line: dict[Caller, Bell | None] = {}  # the first has the turn
        super().__init__()

    def join(self, caller: Caller) -> bool:
        """Get in line. True if there was none, which is the usual case and so takes no lock."""
        self._line[caller] = None
        return len(self._line) == 1

    def wait(self, deadline: float) -> bool:
        """Joins the line, unless the caller is in it."""
        me = callers.current()
        with self._mutex:
            bell = self._line[me] = Bell()
            if self.has_turn(me):
                return True
        while not bell.wait(callers.patience(deadline)):
            if not callers.patience(deadline):
                return False
        return True

    def leave(self, caller: Caller | None = None) -> None:
        self._line.pop(caller or callers.current(), None)
        if self._line:
            with self._mutex:
                if bell := next(iter(self._line.copy().values()), None):
                    bell.ring()

    def callers(self) -> list[Caller]:
        return list(self._line.copy())

    def is_in_line(self, caller: Caller | None = None) -> bool:
        return (caller or callers.current()) in self._line

    def has_turn(self, caller: Caller) -> bool:
        return next(iter(self._line.copy()), None) is caller  # a copy, as others join without the lock

    def after_fork(self) -> None:
        self._mutex = Mutex()
        self._line = {}
