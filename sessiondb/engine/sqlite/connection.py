"""One SQLite connection, with the driver's errors turned into ours."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Sequence

from sessiondb.engine.base import Sizes
from sessiondb.engine.transaction import Connection, Row, inherited_in_use
from sessiondb.errors import RECOVER, BusyError, CorruptError, SessionDBError, StorageError
from sessiondb.system import callers, files

# The first with INSERT ... ON CONFLICT.
_OLDEST_SQLITE = (3, 24, 0)
# SQLite sleeps through Ctrl-C, so it waits only this long at a time, and `retrying` does the rest.
_BUSY_TIMEOUT = 0.05
# Arguments are validated, so the last two come of damage: a stored number that overflows in arithmetic, and an error
# message that quotes a schema which is no longer UTF-8.
_FAILURES = (sqlite3.Error, OverflowError, UnicodeDecodeError)
_OF_THE_DISK = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)


class Driver(sqlite3.Connection):
    """The driver's connection, without its warning about being dropped."""

    def __del__(self) -> None:
        """No warning: an interrupt can drop one on its way to or from the pool, which is no fault of the program's."""
        with contextlib.suppress(sqlite3.Error):  # its __init__ failed, or never ran
            sqlite3.Connection.close(self)  # a finalizer must not wait for a subclass's lock


class SqliteConnection:
    """A connection in autocommit mode, so that transactions begin only when we say."""

    byte_length = "length(CAST({} AS BLOB))"

    def __init__(self, uri: str, location: str, driver: type[Driver] = Driver) -> None:
        self.location = location
        self.inherited = False
        try:
            self.driver = sqlite3.connect(
                uri, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, factory=driver, uri=True
            )
        except sqlite3.Error as error:
            raise translate(error, location) from error

    @property
    def in_transaction(self) -> bool:
        return not self.inherited and self.driver.in_transaction

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """All rows at once: a cursor left open would pin a snapshot, and outlive `close`."""
        if self.inherited:
            raise inherited_in_use(self.location)
        try:
            try:
                return self.driver.execute(sql, parameters).fetchall()
            except sqlite3.OperationalError as error:
                if not str(error).startswith("Could not decode"):
                    raise
            return self._query_damaged_text(sql, parameters)
        except _FAILURES as error:
            raise translate(error, self.location) from error

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Returns the number of rows changed."""
        if self.inherited:
            raise inherited_in_use(self.location)
        try:
            return self.driver.execute(sql, parameters).rowcount
        except _FAILURES as error:
            raise translate(error, self.location) from error

    def insert(self, sql: str, parameters: Sequence[object]) -> int:
        self.execute(sql, parameters)
        return int(self.query("SELECT last_insert_rowid()")[0][0])

    defer = execute  # there is no round trip to save

    def flush(self) -> None:
        pass

    def structural_faults(self, table: str | None = None) -> list[str]:
        """Of the whole file, or of one table and its indexes, which SQLite can check alone since 3.33."""
        if table and sqlite3.sqlite_version_info < (3, 33):
            return []
        found = self.query(f"PRAGMA integrity_check({table})" if table else "PRAGMA integrity_check")
        return [line for (text,) in found if text != "ok" for line in text.splitlines()]

    def script(self, sql: str) -> None:
        """Runs each statement to its end, which `execute` does not do for one that yields empty rows."""
        try:
            self.driver.executescript(sql)
        except _FAILURES as error:
            raise translate(error, self.location) from error

    def retrying(self, sql: str, deadline: float) -> list[Row]:
        """For a statement that may find the file locked by recovery, or by a program outside the gate."""
        while True:
            try:
                return self.query(sql)
            except BusyError:
                if not callers.next_wait(deadline):
                    raise
                time.sleep(0.002)

    def close(self) -> None:
        if not self.inherited:
            self.driver.close()

    def disown(self) -> None:
        """In a forked child. Even closing it, as the interpreter would at exit, could corrupt the file."""
        import ctypes

        self.inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.driver))

    def _query_damaged_text(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        """One row of invalid UTF-8 fails a whole query. Mark that row instead, so that the others are seen."""
        self.driver.text_factory = _text_or_marked
        try:
            return self.driver.execute(sql, parameters).fetchall()
        finally:
            self.driver.text_factory = str


def _text_or_marked(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode(errors="replace") + "\0"  # no valid name or JSON text has a NUL


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StorageError(
            f"sessiondb needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}; use a Python with a newer one, or PostgreSQL"
        )


def translate(error: Exception, location: str) -> SessionDBError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
        return BusyError(f"another program keeps {location!r} locked; end its transaction, and try again")
    if code == sqlite3.SQLITE_NOTADB:
        return not_a_database(location)
    damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_MISMATCH) or not isinstance(error, sqlite3.Error)
    if damaged or str(error).startswith(("no such ", "unsupported file format")):
        return CorruptError(f"{location!r} is damaged ({error}); {RECOVER}")
    if code == sqlite3.SQLITE_CANTOPEN and (shortage := files.out_of_descriptors(location)):
        return shortage
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
        # Even a reader needs the WAL's index, and the folder to make it in.
        for path in (location + "-shm", location + "-wal", os.path.dirname(location), location):
            if os.path.exists(path) and not os.access(path, os.W_OK):
                return StorageError(f"cannot use {location!r}: {path!r} is not writable; make it so, or use a backup")
    advice = "check the disk, its free space and permissions" if code in _OF_THE_DISK else "run `sessiondb check`"
    return StorageError(f"cannot use {location!r}: {error}; {advice}")


def not_a_database(location: str) -> CorruptError:
    return CorruptError(
        f"{location!r} is not a SQLite database; it was left unchanged, so check the path. "
        f"If it is a damaged store, {RECOVER}"
    )


def measure(connection: Connection, wal_bytes: int) -> Sizes:
    page_size, pages, free = (
        connection.query(f"PRAGMA {name}")[0][0] for name in ("page_size", "page_count", "freelist_count")
    )
    return Sizes(pages * page_size, free * page_size, wal_bytes)


def file_uri(path: str) -> str:
    escaped = path.replace("%", "%25").replace("?", "%3F").replace("#", "%23").replace(os.sep, "/")
    return "file://" + (escaped if escaped.startswith("/") else "/" + escaped)
