"""The driver for SQLite connections that no pool closes before `os.fork`.

SQLite has locks that all connections share. A child that is forked while a thread holds one hangs in its first call.
"""

import contextlib
import sqlite3
from collections.abc import Callable
from typing import Any

from sessiondb.system import atfork


def _between_forks(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        with atfork.in_sqlite:
            return method(*args, **options)

    return call


def _closing_on_failure(method: Callable[..., Any]) -> Callable[..., Any]:
    """The error's traceback holds the cursor, whose statement would keep the file open after a `close`."""

    def call(cursor: sqlite3.Cursor, *args: Any) -> Any:
        with atfork.in_sqlite:
            try:
                return method(cursor, *args)
            except sqlite3.Error:
                with contextlib.suppress(sqlite3.Error):
                    cursor.close()
                raise

    return call


class _Cursor(sqlite3.Cursor):
    """The cursor of an `UnpooledDriver`."""

    execute = _closing_on_failure(sqlite3.Cursor.execute)
    executescript = _closing_on_failure(sqlite3.Cursor.executescript)
    fetchone = _closing_on_failure(sqlite3.Cursor.fetchone)
    fetchall = _closing_on_failure(sqlite3.Cursor.fetchall)
    __next__ = _closing_on_failure(sqlite3.Cursor.__next__)


class UnpooledDriver(sqlite3.Connection):
    """A `factory` for `sqlite3.connect`. `os.fork` waits for each of these calls to return."""

    rollback = _between_forks(sqlite3.Connection.rollback)
    close = _between_forks(sqlite3.Connection.close)

    def __init__(self, *args: Any, **options: Any) -> None:
        with atfork.in_sqlite:
            super().__init__(*args, **options)

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self.cursor(_Cursor).execute(sql, parameters)

    def executescript(self, sql: str, /) -> Any:
        return self.cursor(_Cursor).executescript(sql)
