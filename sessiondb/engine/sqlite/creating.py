"""A new database file, which appears whole or not at all."""

import contextlib
import os
import time

from sessiondb.engine.sqlite.pool import FileConnection
from sessiondb.errors import StorageError, log_failure
from sessiondb.system import files


def create_database(path: str, deadline: float) -> None:
    """Call inside the gate. It has no tables yet."""
    set_log_aside(path)
    # Under another name, as a power cut could tear its first page, and what is not a database is never touched again.
    partial = path + "-creating.partial"
    files.remove(partial)
    try:
        files.create(partial)  # the log and its index take its mode, so that is set before SQLite sees it
        with contextlib.closing(FileConnection(partial, "rw")) as connection:
            connection.turn_on_wal(deadline)
        files.give_name(partial, path)
    finally:
        files.remove(partial)
    files.sync(os.path.dirname(path))


def stamped(path: str) -> str:
    return f"{path}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"


def set_log_aside(path: str) -> None:
    """That of a database which was at `path` before. It may only have been moved, and its log may hold commits."""
    log = path + "-wal"
    if files.size(log):
        os.rename(log, kept := stamped(log))
        log_failure(f"a write-ahead log is kept as {kept!r}", StorageError("its database was deleted or replaced"))
    files.remove(log)
    files.remove(path + "-shm")
