"""The connections to one file: one that writes, and as many read-only ones as threads read at once.

A connection that crosses an `os.fork` loses the child's commits, even those made on a new connection. So the pool
closes them all before `os.fork`. If one is still in use, the child may not touch that file at all.
"""

import contextlib
import os
import sqlite3
import time

from sessiondb.engine import versions
from sessiondb.engine.sqlite.connection import SqliteConnection, file_uri
from sessiondb.engine.sqlite.store_files import SEARCH_SUFFIX
from sessiondb.engine.sqlite.wal import CHECKPOINT_BYTES, Wal
from sessiondb.engine.transaction import inherited_in_use
from sessiondb.errors import CorruptError, SessionDBError, StorageError
from sessiondb.system import atfork, callers

# Half the usual size. A commit writes each page that it touched whole, and most touch several for a few bytes each.
PAGE_BYTES = 2048
_MOST_IDLE_READERS = 8
_FIRST_READ = "PRAGMA schema_version"

_unusable_here: set[str] = set()


class FileConnection(SqliteConnection):
    """A connection to a store's file, with the guards of its WAL."""

    wal: Wal
    spills: bool | None = True  # None while that is being changed, which an interrupt can cut short

    def __init__(self, path: str, mode: str) -> None:
        super().__init__(f"{file_uri(path)}?mode={mode}", path)

    def open_wal(self, deadline: float, *, writes: bool) -> None:
        try:
            self.retrying(_FIRST_READ, deadline)
        except (StorageError, CorruptError):
            Wal(self.location, writes=False).unlock()  # a WAL that has been replaced is the better explanation
            raise
        if writes or self.query("PRAGMA journal_mode") == [("wal",)]:  # a backup has none until it is written to
            self.wal = Wal(self.location, writes=writes)

    def require_current_schema(self, deadline: float) -> None:
        """In every transaction, as another release may have migrated the store since the last."""
        versions.require_head(self.retrying(versions.READ_VERSION, deadline), self.location)

    def stop_spilling(self) -> None:
        """Keep changed pages in memory until the transaction ends, however many they are.

        Before 3.50.2, rolling back to a savepoint after pages have spilled into the WAL can leave frames with no
        checksum there. The commit then seems to succeed, but it and all later ones are lost when the WAL is recovered.
        """
        if self.spills is not False and sqlite3.sqlite_version_info < (3, 50, 2):
            self.spills = None
            self.execute("PRAGMA cache_spill=2000000000")
            self.spills = False

    def resume_spilling(self) -> None:
        if self.spills is not True:
            self.spills = None
            self.execute("PRAGMA cache_spill=1")  # that is, past the size of the cache
            self.spills = True

    def turn_on_wal(self, deadline: float) -> None:
        # A crash here must leave no hot journal, which a read-only connection could not get past.
        self.retrying("PRAGMA journal_mode=MEMORY", deadline)
        for pragma in (f"page_size={PAGE_BYTES}", "auto_vacuum=INCREMENTAL"):  # both only for a new file
            self.retrying(f"PRAGMA {pragma}", deadline)
        if self.retrying("PRAGMA journal_mode=WAL", deadline) != [("wal",)]:
            raise StorageError(f"{self.location!r} cannot have a write-ahead log; move it to a local disk")

    def close(self) -> None:
        if hasattr(self, "wal"):
            self.wal.unlock()
            del self.wal
        super().close()


class Pool(atfork.Hooks):
    """Lends the connections. Call `take_back` after every `lend`, whether that succeeded or not."""

    def __init__(self, path: str, durability: str) -> None:
        self._path = path
        self._durability = durability
        self._readers: list[FileConnection] = []
        self._writers: list[FileConnection] = []  # at most one, as it is lent inside the gate
        self._loans: dict[object, _Loan] = {}
        super().__init__()

    def require_usable(self) -> None:
        if self._path in _unusable_here:
            raise inherited_in_use(self._path)

    def lend(self, borrower: object, deadline: float, *, writer: bool) -> FileConnection:
        self.require_usable()
        idle = self._writers if writer else self._readers
        with atfork.lending:
            loan = self._loans[borrower] = _Loan(idle)
            try:
                loan.connection = idle.pop()
                loan.reusable = True
            except IndexError:
                pass
        if loan.connection is None:
            loan.connection = FileConnection(self._path, "rw" if writer else "ro")
            if writer:
                self._set_up_writer(loan.connection, deadline)
            loan.connection.open_wal(deadline, writes=writer)
            loan.reusable = True
        return loan.connection

    def has_writer(self) -> bool:
        return bool(self._writers)

    def has_any(self) -> bool:
        lent = [loan for loan in list(self._loans.values()) if loan.connection]
        return bool(self._writers or self._readers or lent)

    def take_back(self, borrower: object) -> None:
        loan = self._loans.get(borrower)
        if loan and (connection := loan.connection):
            keep = loan.reusable and len(loan.idle) < _MOST_IDLE_READERS
            if connection.in_transaction:
                with contextlib.suppress(SessionDBError):
                    connection.execute("ROLLBACK")
                keep = keep and not connection.in_transaction
            loan.connection = None
            if keep:
                loan.idle.append(connection)
            else:
                connection.close()
        self._loans.pop(borrower, None)

    def close_idle(self, *, in_gate: bool) -> None:
        """Close the idle connections. New ones are opened when needed."""
        # The last connection to close checkpoints, which may happen only inside the gate. Outside it a
        # read-only one, which cannot checkpoint, closes last.
        with atfork.barrier, contextlib.ExitStack() as stack:
            _close_all(self._readers)
            if self._writers and not in_gate:
                with contextlib.suppress(SessionDBError):
                    stack.enter_context(contextlib.closing(FileConnection(self._path, "ro"))).query(_FIRST_READ)
            _close_all(self._writers)

    def before_fork(self, deadline: float) -> None:
        me = callers.this_thread()
        while time.monotonic() < deadline and any(loan.thread is not me for loan in list(self._loans.values())):
            time.sleep(0.001)
        self.close_idle(in_gate=False)

    def after_fork(self) -> None:
        # One that came back after they were closed was open across `os.fork` too.
        crossed = [*self._readers, *self._writers, *(loan.connection for loan in self._loans.values())]
        if crossed:
            _unusable_here.add(self._path)
        for connection in filter(None, crossed):
            connection.disown()
        self._readers, self._writers, self._loans = [], [], {}

    def _set_up_writer(self, connection: FileConnection, deadline: float) -> None:
        if connection.retrying("PRAGMA journal_mode", deadline) != [("wal",)]:  # a new file, or a backup
            with contextlib.suppress(OSError):  # an index here is of another history, whose revisions will recur
                os.unlink(self._path + SEARCH_SUFFIX)
            connection.turn_on_wal(deadline)
        full = self._durability == "full"
        for pragma in (
            f"synchronous={'FULL' if full else 'NORMAL'}",
            f"fullfsync={full}",  # on macOS a plain fsync stops at the disk's cache
            "checkpoint_fullfsync=ON",
            "foreign_keys=ON",
            "secure_delete=ON",
            "wal_autocheckpoint=0",  # it would not report a failed sync
            f"journal_size_limit={CHECKPOINT_BYTES}",
        ):
            connection.retrying(f"PRAGMA {pragma}", deadline)


class _Loan:
    """A connection that is lent, and the list that it goes back to."""

    def __init__(self, idle: list[FileConnection]) -> None:
        self.idle = idle
        self.thread = callers.this_thread()
        self.connection: FileConnection | None = None
        self.reusable = False


def _close_all(idle: list[FileConnection]) -> None:
    while idle:
        idle.pop().close()
