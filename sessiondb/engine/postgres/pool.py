"""One store's connections to the server."""

import contextlib
import time

from sessiondb.engine.postgres.address import Address
from sessiondb.engine.postgres.connection import NoRoom, PostgresConnection
from sessiondb.errors import SessionDBError
from sessiondb.system import atfork, callers
from sessiondb.system.threads import Wakeup

_MOST_IDLE = 16
_RETRY_PAUSE = 0.05  # between tries to connect to a server that has no room


class Pool(atfork.Hooks):
    """Lends a connection to each transaction. Call `take_back` after every `lend`, whether that succeeded or not."""

    def __init__(self, address: Address, settings: list[str]) -> None:
        self._address, self._settings = address, settings
        self._idle: list[PostgresConnection] = []
        self._lent: dict[object, PostgresConnection] = {}
        self._waiting: dict[object, Wakeup] = {}  # for a connection to come back, oldest first
        super().__init__()

    def lend(self, borrower: object, deadline: float) -> tuple[PostgresConnection, bool]:
        """A connection, and whether it is new.

        If the server has no room, it is whichever comes first: room, or a connection that another call is done with.
        """
        pause = min(_RETRY_PAUSE, callers.next_wait(deadline)) if self._waiting else 0.0  # others found it full
        while not self._reuse(borrower, pause):
            try:
                connection = self._lent[borrower] = PostgresConnection(self._address, deadline)
            except NoRoom:
                if not (pause := min(_RETRY_PAUSE, callers.next_wait(deadline))):
                    raise
            else:
                connection.expect_answers_within(deadline - time.monotonic())
                connection.set_up(self._settings)
                return connection, True
        return self._lent[borrower], False

    def take_back(self, borrower: object) -> None:
        with atfork.barrier:
            self._waiting.pop(borrower, None)  # if an interrupt ended its wait
        if connection := self._lent.get(borrower):
            with contextlib.suppress(SessionDBError):
                connection.roll_back()
            if connection.driver.closed:  # the idle ones may be lost too, and each would take a timeout to find so
                self.close_idle()
            reusable = connection.is_idle and len(self._idle) < _MOST_IDLE
            if not reusable:
                connection.close()
            with atfork.barrier:
                if self._lent.pop(borrower, None) and reusable:
                    self._pass_on(connection)

    def close_idle(self) -> None:
        with atfork.barrier:
            idle, self._idle = self._idle, []
            for connection in idle:
                connection.close()

    def after_fork(self) -> None:
        for connection in (*self._idle, *self._lent.values()):
            connection.disown()
        self._idle, self._lent, self._waiting = [], {}, {}

    def _reuse(self, borrower: object, wait: float) -> bool:
        """Lend an idle connection, or one that comes back within `wait` seconds."""
        with atfork.barrier:
            if self._idle:
                self._lent[borrower] = self._idle.pop()
                return True
            if not wait:
                return False
            wakeup = self._waiting[borrower] = Wakeup()
        wakeup.wait(wait)
        with atfork.barrier:
            self._waiting.pop(borrower, None)
            return borrower in self._lent

    def _pass_on(self, connection: PostgresConnection) -> None:
        """Call inside the barrier. Were it left idle, a busy thread would take it back before one that waits woke."""
        if not self._waiting:
            self._idle.append(connection)
            return
        oldest = next(iter(self._waiting))
        wakeup = self._waiting.pop(oldest)
        self._lent[oldest] = connection
        wakeup.set()
