"""Reads other programs' SQLite files, which are told apart by their tables, without changing them.

Only SQLite opens such a file. This process may have it open too, and closing it any other way would drop its locks.
"""

import contextlib
import os
import pathlib
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sessiondb.errors import InvalidInputError
from sessiondb.system.unpooled import UnpooledDriver
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.report import BadInput

if TYPE_CHECKING:
    from sessiondb.transfer.importing.postgres import Server

_BUSY_SECONDS = 5


class DatabaseFormat(NamedTuple):
    """One kind of database. A file may have the tables of several."""

    tables: Callable[["Database"], Collection[str]]  # those that it answers for; none if the file is not of this kind
    load: Callable[[Job, "Database"], object]
    load_server: Callable[[Job, "Server"], bool] | None = None  # on PostgreSQL; False if it has none of its tables
    usual_name: str | None = None  # a pattern for the files that are taken from a folder; others must be named
    homes: Callable[[], list[str]] = list  # the files in which the tool keeps this user's sessions


class Database:
    """An open source. `columns` has those of each table, by its name."""

    def __init__(self, connection: sqlite3.Connection, path: str, seen: tuple[int, int] | None) -> None:
        """`seen` is the file's state if it is read without locks."""
        self._connection, self._path, self._seen = connection, path, seen
        # Not views, nor virtual tables, which run code of the file's choosing.
        tables = self.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 ORDER BY name")
        self.columns: dict[str, set[str]] = {
            name: {column for (column,) in self.rows("SELECT name FROM pragma_table_info(?)", name)}
            for (name,) in list(tables)
            if isinstance(name, str) and not name.startswith("sqlite_")
        }

    def has(self, table: str, *columns: str) -> bool:
        return table in self.columns and self.columns[table].issuperset(columns)

    def is_empty(self, table: str) -> bool:
        return not list(self.rows(f"SELECT 1 FROM {quoted(table)} LIMIT 1"))

    def rows(self, sql: str, *parameters: object) -> Iterator[Any]:
        """One at a time."""
        try:
            cursor = self._connection.execute(sql, parameters)
            while row := cursor.fetchone():
                yield row
        except (sqlite3.Error, UnicodeDecodeError) as error:
            self.require_unchanged()
            # SQLite's other messages may quote the file.
            raise BadInput(f"cannot be read: {getattr(error, 'sqlite_errorname', 'text that is not UTF-8')}") from error
        self.require_unchanged()

    def each_session(self, job: Job, ids: Sequence[Any], noun: str, load: Callable[[Any], object]) -> None:
        """Call `load` with each id, on one snapshot each. What is wrong with one session stops no other."""
        size = os.path.getsize(self._path)
        for done, id in enumerate(ids):
            job.on_read(size * done // len(ids))
            self._connection.execute("BEGIN")
            try:
                load(id)
            except InvalidInputError as error:
                job.fail(None, f"{noun} {job.quote(str(id))}: {error}")
            finally:
                self._connection.rollback()
            self.require_unchanged()

    def require_unchanged(self) -> None:
        if self._seen and self._seen != _state(self._path):
            raise BadInput("another program began to write to the file while it was being read; import it again")


@contextlib.contextmanager
def open_database(path: str) -> Iterator[Database | None]:
    """None if it is no SQLite file."""
    path = os.path.realpath(path)  # the files beside it are named after this
    with contextlib.ExitStack() as stack:
        yield _open(path, stack) if os.path.isfile(path) and _is_database(path) else None


def _is_database(path: str) -> bool:
    try:
        with contextlib.closing(_connect(path, without_locks=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT
    return os.path.getsize(path) > 1  # SQLite takes less for an empty one


def _open(path: str, stack: contextlib.ExitStack) -> Database:
    """Even to read a file in WAL mode SQLite makes the -wal and -shm files that it lacks, or fails if it cannot."""
    seen, source = None, path
    if not os.path.exists(path + "-wal") and not os.path.exists(path + "-journal"):
        seen = _state(path)
    elif os.path.exists(path + "-wal") and not os.path.exists(path + "-shm"):  # a copy, which nobody has open
        source = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "copy.db")
        for suffix in ("", "-wal"):
            shutil.copyfile(path + suffix, source + suffix)
    try:
        connection = stack.enter_context(contextlib.closing(_connect(source, without_locks=bool(seen))))
    except sqlite3.Error as error:
        raise BadInput(f"cannot be read: {error.sqlite_errorname}") from error
    return Database(connection, path, seen)


def _connect(path: str, *, without_locks: bool) -> sqlite3.Connection:
    uri = f"{pathlib.Path(path).as_uri()}?mode=ro&immutable={int(without_locks)}"
    return sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, factory=UnpooledDriver, uri=True)


def _state(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def quoted(name: str) -> str:
    """A table's name, for SQL."""
    return '"' + name.replace('"', '""') + '"'
