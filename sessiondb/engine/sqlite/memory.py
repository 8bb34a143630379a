"""The engine for ":memory:": one private connection, so readers and writers take turns."""

import contextlib
import time
import weakref
from collections.abc import Callable, Sequence

from sessiondb.engine.base import DirectoryRoot, Engine, Settings, Sizes, last_at_exit
from sessiondb.engine.sqlite import backup
from sessiondb.engine.sqlite.connection import SqliteConnection, measure
from sessiondb.engine.transaction import Query, Transaction
from sessiondb.errors import BusyError, SessionDBError
from sessiondb.system import atfork, callers, files
from sessiondb.system.interrupts import ending_with
from sessiondb.system.threads import FairLock

MEMORY = ":memory:"

_with_folders: "weakref.WeakSet[MemoryEngine]" = weakref.WeakSet()


class _MemoryTransaction(Transaction):
    """A read or a write, which has the one connection to itself."""

    _engine: "MemoryEngine"
    _has_queued = False

    def _begin(self, deadline: float, first: Sequence[Query]) -> None:
        engine = self._engine
        engine.refuse_to_wait_for_self(self.caller)
        self._has_queued, self.connection = True, engine.connection
        if not engine.lock.acquire(self.caller, deadline):
            raise engine.timed_out()
        engine.require_open()
        with atfork.lending:
            engine.user = self
        engine.connection.execute("BEGIN IMMEDIATE" if self.writes else "BEGIN")

    def _commit(self) -> None:
        self._engine.require_open()
        self.connection.execute("COMMIT")

    def _release(self) -> None:
        engine = self._engine
        if engine.user is self:
            with contextlib.suppress(SessionDBError):
                if engine.connection.in_transaction:
                    engine.connection.execute("ROLLBACK")
            engine.user = None
            if engine.closed:
                engine.close_connection()
        if self._has_queued:
            engine.lock.release(self.caller)


class MemoryEngine(Engine, atfork.Hooks):
    """A store that ends with its `close`. Its directories are in a temporary folder."""

    transaction_class = _MemoryTransaction

    def __init__(self, settings: Settings) -> None:
        from sessiondb.engine.sqlite import migrate

        def create() -> SqliteConnection:
            connection = SqliteConnection("file::memory:", MEMORY)
            connection.script("PRAGMA auto_vacuum=FULL; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY")
            migrate.run(connection, self.deadline(), None, lambda: None)
            return connection

        self.lock = FairLock()
        Engine.__init__(self, MEMORY, settings, self.lock)
        self.user: Transaction | None = None
        self._folder: str | None = None
        self.connection = atfork.awaited(create)
        atfork.Hooks.__init__(self)

    def directory_root(self) -> DirectoryRoot:
        import tempfile

        with atfork.barrier, files.reporting("make a temporary folder"):
            self._folder = self._folder or tempfile.mkdtemp(prefix="sessiondb-")
            _with_folders.add(self)
        return DirectoryRoot(self._folder)

    def backup(self, destination: str) -> None:
        if self.is_writing():
            raise BusyError("a store in memory has one connection; back it up outside transactions and snapshots")
        self.read(lambda tx: backup.copy(self.connection, destination))

    def sizes(self) -> Sizes:
        return self.read(lambda tx: measure(tx.connection, 0))

    def shrink(self, timeout: float | None = None) -> bool:
        return False  # each commit has done so

    def scrub(self, record: Callable[[Transaction], object] | None, largest: float) -> bool:
        return True  # there are no files

    def close(self) -> None:
        def close_if_free() -> None:
            if self.lock.acquire(caller, time.monotonic()):  # else its user closes it
                self.close_connection()

        self.closed, caller = True, callers.current()
        if not self.is_writing():
            ending_with(lambda: self.lock.release(caller), close_if_free)
        self.remove_folder()

    def close_connection(self) -> None:
        with atfork.in_sqlite:
            self.connection.close()

    def remove_folder(self) -> None:
        if self._folder:
            import shutil

            shutil.rmtree(self._folder, ignore_errors=True)

    def before_fork(self, deadline: float) -> None:
        while self.user and not self.is_writing() and time.monotonic() < deadline:
            time.sleep(0.001)

    def after_fork(self) -> None:
        self._folder = None  # the parent's to remove
        if self.user:
            self.connection.disown()


@last_at_exit.callback
def _remove_folders() -> None:
    for engine in list(_with_folders):
        engine.remove_folder()
