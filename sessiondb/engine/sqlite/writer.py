"""`Writer`: one store's way to change its file. It owns the gate, the one connection that writes, and its WAL."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import TypeVar

from sessiondb.engine.base import Settings
from sessiondb.engine.sqlite import checkpoints
from sessiondb.engine.sqlite.file import DatabaseFile
from sessiondb.engine.sqlite.gate import Gate
from sessiondb.engine.sqlite.pace import Pace
from sessiondb.engine.sqlite.pool import FIRST_READ, FileConnection, unusable_here
from sessiondb.engine.sqlite.store_files import SEARCH_SUFFIX
from sessiondb.engine.sqlite.wal import CHECKPOINT_BYTES
from sessiondb.engine.transaction import inherited_in_use
from sessiondb.errors import SessionDBError, StorageError, log_failure
from sessiondb.system import atfork, files
from sessiondb.system.callers import Caller
from sessiondb.system.interrupts import Mutex

T = TypeVar("T")


class Writer(atfork.Hooks):
    """A write is `enter`, `connect`, its statements, `commit` and `leave`. Call `leave` however far it got."""

    def __init__(self, file: DatabaseFile, settings: Settings) -> None:
        self._file, self._settings = file, settings
        self.gate = Gate(file.path, Pace(overlaps=settings.durability == "group"))
        self.connection: FileConnection | None = None  # kept between writes
        self._user: Caller | None = None  # between `connect` and `leave`; nobody else may close the connection then
        self._mutex = Mutex()  # for those two
        self._wal_size = 0  # as of `connect`
        super().__init__()

    def enter(self, caller: Caller, deadline: float) -> bool:
        """Wait for the caller's turn. False if the deadline comes first."""
        if self._file.path in unusable_here:
            raise inherited_in_use(self._file.path)
        return self.gate.enter(caller, deadline)

    def connect(self, caller: Caller, deadline: float) -> FileConnection:
        """The connection, with a WAL that is safe to add to."""
        self._file.require_in_place()
        with atfork.lending, self._mutex:
            self._user = caller
        connection = self.connection or self._open(deadline)
        self._wal_size = connection.wal.size()
        if self.gate.sync_has_failed:
            connection.retrying("BEGIN IMMEDIATE", deadline)
            connection.wal.write_again()
            connection.execute("ROLLBACK")
        return connection

    def commit(self, connection: FileConnection, action: Callable[[], T]) -> T:
        """Call what commits or checkpoints. If this returns, that went into the files that others will open."""
        self._file.require_in_place(connection.wal)
        try:
            result = action()
        except StorageError as failure:
            connection.wal.note_if_sync_failed(failure)
            raise
        self._file.require_in_place(connection.wal)
        if (size := connection.wal.size()) > CHECKPOINT_BYTES:
            try:
                checkpoints.run_if_due(connection, size, self._wal_size, self._settings.timeout)
            except SessionDBError as failure:
                connection.wal.note_if_sync_failed(failure)
                log_failure("the write-ahead log was not checkpointed this time", failure)
        return result

    def leave(self, caller: Caller) -> None:
        """Roll back what was not committed, and let the next writer in. It is safe to repeat."""
        if self._user is caller:
            connection = self.connection
            if connection and not (connection.roll_back() and hasattr(connection, "wal")):  # or it is half open
                self.connection = None
                connection.close()
            self._user = None
        if self.gate.closed:
            self.disconnect()
        self.gate.leave(caller)

    def disconnect(self) -> None:
        """Close the connection unless it is in use. The next write opens another."""
        with atfork.barrier:
            with self._mutex:
                if self._user or not (connection := self.connection):
                    return
                self.connection = None
            # The last connection to close checkpoints, which may happen only inside the gate. So a read-only one,
            # which cannot checkpoint, closes last.
            with contextlib.ExitStack() as stack:
                with contextlib.suppress(SessionDBError):
                    stack.enter_context(contextlib.closing(FileConnection(self._file.path, "ro"))).query(FIRST_READ)
                connection.close()

    def close_last(self, caller: Caller, deadline: float) -> None:
        """Inside the gate. If no other process has the file open, SQLite then moves the WAL into it."""
        file = self._file
        with atfork.barrier, files.reporting(f"close {file.path!r}"):
            if self.connection and files.inode(file.path) not in (file.inode, None):
                self.connection.wal.require_same()
                file.set_wal_aside()  # else it would be applied to the database that is there now
        file.with_reader(lambda reader: reader.require_current_schema(deadline), deadline)
        connection = self.connect(caller, deadline)  # only a writer can checkpoint, so one is opened if need be
        connection.wal.sync()  # closing syncs too, but would not report a failure
        with atfork.barrier:
            file.pool.close_idle()
            self.connection = None
            connection.close()

    def before_fork(self, deadline: float) -> None:
        while (user := self._user) and not user.is_on_this_thread() and time.monotonic() < deadline:
            time.sleep(0.001)
        self.disconnect()

    def after_fork(self) -> None:
        if self.connection or self._user:
            unusable_here.add(self._file.path)
        if self.connection:
            self.connection.disown()
        self.connection, self._user, self._mutex = None, None, Mutex()

    def _open(self, deadline: float) -> FileConnection:
        connection = self.connection = FileConnection(self._file.path, "rw")
        if connection.retrying("PRAGMA journal_mode", deadline) != [("wal",)]:  # a new file, or a backup
            with contextlib.suppress(OSError):  # an index here is of another history, whose revisions will recur
                os.unlink(self._file.path + SEARCH_SUFFIX)
            connection.turn_on_wal(deadline)
        full = self._settings.durability == "full"
        for pragma in (
            f"synchronous={'FULL' if full else 'NORMAL'}",
            f"fullfsync={full}",  # on macOS a plain fsync stops at the disk's cache
            "checkpoint_fullfsync=ON",
            "foreign_keys=ON",
            "cell_size_check=ON",  # so that a write to a damaged page more often fails than spreads the damage
            "secure_delete=ON",
            "wal_autocheckpoint=0",  # it would not report a failed sync
            f"journal_size_limit={CHECKPOINT_BYTES}",
        ):
            connection.retrying(f"PRAGMA {pragma}", deadline)
        connection.open_wal(deadline, writes=True)
        return connection
