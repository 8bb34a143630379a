"""A connection to a store's file, and the pool of read-only ones: as many as threads read at once.

A connection that crosses an `os.fork` loses the child's commits, even those made on a new connection. So all are
closed before `os.fork`. If one is still in use, the child may not touch that file at all.
"""

import contextlib
import sqlite3
import time
from collections.abc import Sequence

from sessiondb.engine import versions
from sessiondb.engine.sqlite.connection import SqliteConnection, file_uri
from sessiondb.engine.sqlite.wal import Wal
from sessiondb.engine.transaction import Query, Transaction, inherited_in_use
from sessiondb.errors import CorruptError, SessionDBError, StorageError
from sessiondb.system import atfork, callers

# Half the usual size. A commit writes each page that it touched whole, and most touch several for a few bytes each.
PAGE_BYTES = 2048
_MOST_IDLE_READERS = 8
FIRST_READ = "PRAGMA schema_version"

unusable_here: set[str] = set()  # the paths of those files


class FileConnection(SqliteConnection):
    """A connection to a store's file, with the guards of its WAL."""

    wal: Wal
    spills: bool | None = True  # None while that is being changed, which an interrupt can cut short

    def __init__(self, path: str, mode: str) -> None:
        super().__init__(f"{file_uri(path)}?mode={mode}", path)

    def open_wal(self, deadline: float, *, writes: bool) -> None:
        try:
            self.retrying(FIRST_READ, deadline)
        except (StorageError, CorruptError):
            Wal(self.location, writes=False).unlock()  # a WAL that has been replaced is the better explanation
            raise
        if writes or self.query("PRAGMA journal_mode") == [("wal",)]:  # a backup has none until it is written to
            self.wal = Wal(self.location, writes=writes)

    def require_current_schema(self, deadline: float) -> None:
        """In every transaction, as another release may have migrated the store since the last."""
        versions.require_current(self.retrying(versions.READ_VERSION, deadline), self)

    def check_schema_and_ask(self, tx: Transaction, first: Sequence[Query], deadline: float) -> None:
        """In one statement, if the schema is current and the first of the queries has one row."""
        if first:
            query, *_ = first
            try:
                rows = self.query(versions.WITH_VERSION % query[0], query[1:])
            except SessionDBError:  # perhaps as it is another schema
                rows = []
            if len(rows) == 1 and rows[0][0] == versions.HEAD:
                tx.known[query] = [rows[0][1:]]
                return
        self.require_current_schema(deadline)

    def roll_back(self) -> bool:
        """Returns whether it is out of any transaction, and so fit to be used again."""
        if not self.inherited and self.driver.in_transaction:
            with contextlib.suppress(SessionDBError):
                self.execute("ROLLBACK")
            return not self.in_transaction
        return True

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
    """Lends the readers. Call `take_back` after every `lend`, whether that succeeded or not."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[FileConnection] = []
        self._loans: dict[object, _Loan] = {}
        super().__init__()

    def lend(self, borrower: object, deadline: float) -> FileConnection:
        if self._path in unusable_here:
            raise inherited_in_use(self._path)
        with atfork.lending:
            loan = self._loans[borrower] = _Loan()
            try:
                loan.connection = self._idle.pop()
                loan.reusable = True
            except IndexError:
                pass
        if loan.connection is None:
            loan.connection = FileConnection(self._path, "ro")
            loan.connection.open_wal(deadline, writes=False)
            loan.reusable = True
        return loan.connection

    def has_any(self) -> bool:
        return bool(self._idle) or any(loan.connection for loan in list(self._loans.values()))

    def take_back(self, borrower: object) -> None:
        loan = self._loans.get(borrower)
        if loan and (connection := loan.connection):
            keep = connection.roll_back() and loan.reusable and len(self._idle) < _MOST_IDLE_READERS
            loan.connection = None
            if keep:
                self._idle.append(connection)
            else:
                connection.close()
        self._loans.pop(borrower, None)

    def close_idle(self) -> None:
        """New ones are opened when needed."""
        with atfork.barrier:
            while self._idle:
                self._idle.pop().close()

    def before_fork(self, deadline: float) -> None:
        me = callers.this_thread()
        while time.monotonic() < deadline and any(loan.thread is not me for loan in list(self._loans.values())):
            time.sleep(0.001)
        self.close_idle()

    def after_fork(self) -> None:
        # One that came back after they were closed was open across `os.fork` too.
        crossed = [*self._idle, *(loan.connection for loan in self._loans.values())]
        if crossed:
            unusable_here.add(self._path)
        for connection in filter(None, crossed):
            connection.disown()
        self._idle, self._loans = [], {}


class _Loan:
    """A connection that is lent, and the thread that has it."""

    def __init__(self) -> None:
        self.thread = callers.this_thread()
        self.connection: FileConnection | None = None
        self.reusable = False
