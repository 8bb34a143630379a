"""`recover`, from the damaged files to the new one."""

import contextlib
import io
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from sessiondb import arguments
from sessiondb.engine import target, versions
from sessiondb.engine.sqlite import engine
from sessiondb.engine.sqlite.connection import translate
from sessiondb.engine.sqlite.store_files import StoreFiles
from sessiondb.errors import BusyError, CorruptError, ExistsError, InvalidInputError, NotFoundError
from sessiondb.rows import directories
from sessiondb.store import Store, connect
from sessiondb.system import files
from sessiondb.system.unpooled import UnpooledDriver
from sessiondb.transfer.recovery import sources
from sessiondb.transfer.recovery.blocks import Blocks
from sessiondb.transfer.recovery.paths import Paths
from sessiondb.transfer.recovery.rebuilding import Loss, Rebuilder
from sessiondb.transfer.recovery.remains import NAMES, PAGE_NAMES, Remains

# Where the sessions cannot tell what is missing: each set of trees, and what may be lost if all of them are damaged.
_UNTOLD = (
    ({"sessions", NAMES}, "sessions"),
    ({"pages", PAGE_NAMES}, "pages"),
    ({"labels", "labels_by_value"}, "labels, pins among them,"),
    ({"branches"}, "branches"),
    ({"sources"}, "records of what was imported and then erased"),
    ({"standing_rules"}, "standing rules"),
    ({"moved_directories"}, "records of which directory a moved session has"),
)
_SESSION_KEYS = (
    "SELECT key FROM sessions UNION SELECT key FROM session_data UNION SELECT session FROM pages "
    "UNION SELECT session FROM branches UNION SELECT session FROM labels UNION SELECT session FROM session_names n "
    "WHERE NOT EXISTS (SELECT 1 FROM sessions s WHERE s.scope = n.scope AND s.id = n.id)"
)


class RecoveryReport(NamedTuple):
    """How many sessions and entries the new store has, and what it lacks."""

    sessions: int
    entries: int
    losses: list[Loss]


def recover(path: str | os.PathLike[str], new_path: str | os.PathLike[str]) -> RecoveryReport:
    """Write a sound store at `new_path` with all that can be read of the SQLite store at `path`, which is not changed.

    Close that store first. The new one appears whole or not at all, and like a backup has no claims or directories.
    """
    source, new = _source(path), os.path.abspath(arguments.path(new_path, "new_path"))
    if os.path.lexists(new) or os.path.lexists(new + "-wal") or new in StoreFiles(source):
        raise ExistsError(f"{new!r} or its WAL exists, or is a name of the store's own; choose another path")
    with files.reporting(f"recover {source!r} into {new!r}"), _workplace(new) as (folder, scratch):
        remains, losses = _read(source, scratch)
        with connect(os.path.join(folder, "new.db"), durability="normal", auto_prune=False) as db:
            losses += _rebuild(db, remains)
            stats = db.stats()
            db.backup(new)
    return RecoveryReport(stats.sessions, stats.entries, losses)


def _source(path: object) -> str:
    source = target.resolve_target(arguments.path(path, "path"))
    if target.server_url(source):
        raise InvalidInputError("only a SQLite file can be recovered; for PostgreSQL use its own tools, or a backup")
    if not os.path.isfile(source):
        raise NotFoundError(f"there is no store at {source!r}; check the path")
    if engine.is_open(source):  # closing our own descriptor would drop its locks
        raise InvalidInputError(f"this process has {source!r} open; close that store first")
    return source


@contextlib.contextmanager
def _workplace(new: str) -> Iterator[tuple[str, sqlite3.Connection]]:
    """A private folder on the new store's disk, and a scratch database in it."""
    files.make_folders(os.path.dirname(new))
    with tempfile.TemporaryDirectory(".partial", ".sessiondb-", os.path.dirname(new)) as folder:
        try:
            scratch = sqlite3.connect(os.path.join(folder, "scratch.db"), factory=UnpooledDriver)
            with contextlib.closing(scratch):
                scratch.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
                yield folder, scratch
        except sqlite3.Error as error:
            raise translate(error, folder) from error


def _read(source: str, scratch: sqlite3.Connection) -> tuple[Remains, list[Loss]]:
    before = _state(source)
    with open(source, "rb") as database, open(source + "-wal", "rb") if before[1:] else io.BytesIO() as wal:
        remains = Remains(blocks := Blocks(database, wal), scratch)
        if "schema" in remains.damaged or {"v_sessions", "v_claims"} & set(remains.roots):
            remains.gather()
    if _state(source) != before:
        raise BusyError(f"{source!r} was written to while it was read; stop the programs that use it, and try again")
    if "v_sessions" not in remains.roots and not remains.row(f"{_SESSION_KEYS} UNION SELECT key FROM entries"):
        raise CorruptError(f"nothing of a store can be read in {source!r}; check the path, or restore a backup")
    for (revision,) in remains.rows("SELECT version_num FROM alembic_version"):
        if re.fullmatch("[0-9]{4}", str(revision)):
            versions.known([(revision,)], source)
    causes = [f"some {what} may be lost" for trees, what in _UNTOLD if trees <= remains.damaged]
    if blocks.wal_is_damaged:
        causes.append("the write-ahead log is damaged, so the last commits may be lost")
    return remains, [Loss(None, cause) for cause in causes]


def _state(source: str) -> list[tuple[int, int]]:
    found = (os.stat(path) for path in (source, source + "-wal") if os.path.exists(path))
    return [(status.st_size, status.st_mtime_ns) for status in found]


def _rebuild(db: Store, remains: Remains) -> list[Loss]:
    losses, paths = [], Paths(remains)
    with db._core.engine.transaction() as tx:
        keys = [key for (key,) in remains.rows(_SESSION_KEYS)]
        for kin in paths.families(keys):
            losses += Rebuilder(tx, remains, paths, kin).run()
        may_lack_sessions = {"sessions", NAMES} <= remains.damaged
        losses += (Loss(None, cause) for cause in sources.copy_the_rest(tx, remains, set(keys), may_lack_sessions))
        # The directories stay where they are, for when the new store takes the place of the old.
        for digest, folder in remains.rows("SELECT digest, folder FROM moved_directories"):
            if directories.is_digest(digest) and directories.is_digest(folder):
                directories.set_moved_folder(tx, digest, folder)
            else:
                losses.append(Loss(None, "the record of which directory a moved session has is lost"))
    return losses
