"""The engine for ":memory:": one private connection, so readers and writers take turns."""

import contextlib
import time

from sessiondb.engine.base import Engine, Settings, Sizes, measure
from sessiondb.engine.sqlite import backup
from sessiondb.engine.sqlite.connection import Connection
from sessiondb.engine.transaction import Transaction
from sessiondb.errors import BusyError, SessionDBError
from sessiondb.system import atfork, files
from sessiondb.system.turns import Turns

MEMORY = ":memory:"


class MemoryEngine(Engine, atfork.ForkAware):
    def __init__(self, settings: Settings) -> None:
        from sessiondb.engine import migrate

        self._turns = Turns()
        Engine.__init__(self, MEMORY, settings, self._turns)
        self._connection = Connection("file::memory:", MEMORY)
        self._user: Transaction | None = None
        self._folder: str | None = None
        self._connection.script("PRAGMA auto_vacuum=FULL; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY")
        migrate.run(self._connection, self._deadline(), None, lambda: None)
        atfork.ForkAware.__init__(self)

    def files_folder(self) -> str:
        import tempfile

        with atfork.barrier, files.reporting("make a temporary folder"):
            self._folder = self._folder or tempfile.mkdtemp(prefix="sessiondb-")
        return self._folder

    def backup(self, destination: str) -> None:
        if self.is_writing():
            raise BusyError("a store in memory has one connection; back it up outside transactions and snapshots")
        self.read(lambda tx: backup.copy(self._connection, destination))

    def sizes(self) -> Sizes:
        return self.read(lambda tx: measure(tx.connection, 0))

    def empty_log(self) -> bool:
        return True

    def close(self) -> None:
        self.closed = True
        if not self.is_writing():
            try:
                if self._turns.wait(time.monotonic()):
                    self._connection.close()
            finally:
                self._turns.leave()
        if self._folder:
            import shutil

            shutil.rmtree(self._folder, ignore_errors=True)

    def before_fork(self, deadline: float) -> None:
        while self._user and not self.is_writing() and time.monotonic() < deadline:
            time.sleep(0.001)

    def after_fork(self) -> None:
        self._folder = None  # the parent's to remove
        if self._user:
            self._connection.disown()

    def _begin(self, tx: Transaction, timeout: float | None) -> None:
        self._refuse_to_wait_for_self(tx.caller)
        tx.connection = self._connection
        if not self._turns.wait(self._deadline(timeout)):
            raise self._busy()
        self.require_open()
        with atfork.lending:
            self._user = tx
        self._connection.execute("BEGIN IMMEDIATE" if tx.writes else "BEGIN")

    def _commit(self, tx: Transaction) -> None:
        self.require_open()
        self._connection.execute("COMMIT")

    def _release(self, tx: Transaction) -> None:
        if self._user is tx:
            with contextlib.suppress(SessionDBError):
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")
            self._user = None
            if self.closed:
                self._connection.close()
        if tx.has_connection:
            self._turns.leave(tx.caller)
