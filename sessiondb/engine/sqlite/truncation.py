"""Notices a database file that has been cut short."""

import contextlib
import os

from sessiondb.engine.sqlite.connection import Connection
from sessiondb.errors import CorruptError
from sessiondb.system import files

_WAL_HEADER, _FRAME_HEADER = 32, 24
_LOCK_BYTE = 2**30  # its page is never written


def require_whole_pages(connection: Connection) -> None:
    """SQLite reads what a file lacks as zeros, which may pass for a value. It objects only to some truncations.

    The open transaction keeps a checkpoint from shortening the file, or emptying a WAL that is still needed.
    """
    size, count = (connection.query(f"PRAGMA {name}")[0][0] for name in ("page_size", "page_count"))
    whole = files.size(connection.location) // size
    if whole >= count:
        return
    in_wal = _pages_in_wal(connection.location, size) | {_LOCK_BYTE // size + 1}
    if any(page not in in_wal for page in range(whole + 1, count + 1)):
        raise CorruptError(f"{connection.location!r} has been cut short; restore a backup")


def _pages_in_wal(location: str, page_size: int) -> set[int]:
    pages = set()
    # SQLite has no lock on this file, so closing it drops none.
    with (
        files.reporting(f"read the log of {location!r}"),
        contextlib.suppress(FileNotFoundError),
        open(location + "-wal", "rb", buffering=0) as wal,
    ):
        salt = wal.read(_WAL_HEADER)[16:24]
        while (frame := wal.read(_FRAME_HEADER)) and frame[8:16] == salt:
            pages.add(int.from_bytes(frame[:4]))
            wal.seek(page_size, os.SEEK_CUR)
    return pages
