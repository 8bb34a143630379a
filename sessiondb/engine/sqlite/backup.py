"""A copy of a database from one snapshot, which appears whole or not at all."""

import contextlib
import os
import sqlite3

from sessiondb.engine.sqlite.connection import SqliteConnection, file_uri, translate
from sessiondb.engine.sqlite.store_files import StoreFiles
from sessiondb.errors import CorruptError, ExistsError
from sessiondb.system import files

_PAGES_PER_STEP = 2000


def copy(source: SqliteConnection, destination: str, partial: str | None = None) -> None:
    """A caller that excludes all others may name the `partial` file, so that one left by a kill is cleared.

    That is a migration, whose copy lies beside the store and takes its access. Any other copy is private.
    """
    destination = os.path.abspath(destination)
    folder = os.path.dirname(destination)
    # SQLite would apply a WAL left there by another database to the copy.
    for path in (destination, destination + "-wal"):
        if os.path.lexists(path):
            raise _taken(path)
    StoreFiles(source.location, backups=False).refuse(destination)
    store = source.location if partial else None
    partial = partial or os.path.join(folder, f".sessiondb-{os.urandom(6).hex()}.partial")
    with files.reporting(f"write the backup {destination!r}"):
        files.make_folders(folder)
        try:
            _remove(partial)
            files.create(partial, store)
            _fill(source, partial, destination)
            files.give_name(partial, destination)
        except FileExistsError:
            raise _taken(destination) from None
        finally:
            _remove(partial)
        files.sync(folder)


def _remove(partial: str) -> None:
    for suffix in ("", "-journal", "-wal", "-shm"):
        files.remove(partial + suffix)


def _fill(source: SqliteConnection, partial: str, destination: str) -> None:
    with contextlib.closing(SqliteConnection(file_uri(partial), destination)) as target:
        target.script("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
        try:
            # In steps, with a callback, so that Ctrl-C is seen.
            source.driver.backup(target.driver, pages=_PAGES_PER_STEP, progress=lambda *_: None)
        except sqlite3.Error as error:
            raise translate(error, destination) from error
        target.query("PRAGMA journal_mode=DELETE")  # one file, readable on read-only media
        with contextlib.suppress(CorruptError):  # a copy of a damaged store is worth having
            target.execute("DELETE FROM claims")  # their holders hold the original, not the copy
            target.execute("UPDATE housekeeping SET scrubbed_state = hex(randomblob(8))")  # nor is its index the copy's


def _taken(path: str) -> ExistsError:
    return ExistsError(f"{path!r} exists, and a backup never overwrites; choose another path or remove it")
