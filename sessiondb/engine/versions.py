"""Which schema a database has, found with plain SQL so that opening it needs no Alembic."""

import contextlib

from sessiondb.engine.base import Settings
from sessiondb.engine.transaction import Connection, Row
from sessiondb.errors import RECOVER, CorruptError, NotFoundError, VersionError

# Oldest first. A test holds this equal to the chain in migrations/.
REVISIONS = ("0001", "0002", "0003", "0004")
HEAD = REVISIONS[-1]
OLDEST_ADMITTED = "0004"  # releases of this revision on can use HEAD's schema, as its row in `compatibility` says

READ_VERSION = "SELECT version_num FROM alembic_version"
WITH_VERSION = "SELECT v.version_num, q.* FROM (%s) q CROSS JOIN alembic_version v"  # before each row of a query

# The views are public, so every release has them; and unlike a header field they survive the shell's `.dump`.
_SIGNATURE = {"alembic_version", "v_sessions", "v_claims"}
_LEFT_BY_DOWNGRADE = {"alembic_version", "sqlite_sequence", "sqlite_autoindex_alembic_version_1"}


def identify(connection: Connection, names: set[str], *, marked: bool) -> str | None:
    """Its revision, or None for an empty database. `marked` means that another program has put its id on it."""
    stamps = connection.query(READ_VERSION) if "alembic_version" in names else []
    if names >= _SIGNATURE:
        return usable(stamps, connection)
    if stamps or marked or not names <= _LEFT_BY_DOWNGRADE:
        raise CorruptError(
            f"{connection.location!r} is a database of some other program; it was left unchanged, "
            "so choose another place"
        )
    return None


def needs_change(revision: str | None, location: str, settings: Settings) -> bool:
    """Whether opening has to create or migrate the store. Raises if it has to, and may not."""
    if revision is None and settings.readonly:
        raise NotFoundError(f"there is no store at {location!r}; check the path")
    if is_behind(revision) and (settings.readonly or not settings.migrate):
        raise outdated(revision, location)
    return is_behind(revision)


def is_behind(revision: str | None) -> bool:
    return revision is None or revision in REVISIONS[:-1]


def locks_out(revision: str | None) -> bool:
    """Whether migrating from it would stop the release that uses it."""
    return revision in REVISIONS[: REVISIONS.index(OLDEST_ADMITTED)]


def require_current(stamps: list[Row], connection: Connection) -> None:
    if stamps != [(HEAD,)] and is_behind(revision := usable(stamps, connection) if stamps else None):
        raise outdated(revision, connection.location)


def usable(stamps: list[Row], connection: Connection) -> str:
    """One of ours, or a newer one that admits this release. It must say so itself, so one that forgets is refused."""
    if len(stamps) == 1 and isinstance(revision := stamps[0][0], str) and revision not in REVISIONS:
        with contextlib.suppress(CorruptError):  # there is no such table
            oldest = connection.query("SELECT oldest FROM compatibility WHERE revision = ?", [revision])
            if oldest and oldest[0][0] in REVISIONS:
                return revision
    return known(stamps, connection.location)


def outdated(revision: str | None, location: str) -> VersionError:
    found, command = (f"schema {revision}", "migrate") if revision else ("no schema", "migrate --create")
    return VersionError(f"{location!r} has {found} and this sessiondb needs {HEAD}; run `sessiondb {command}`")


def known(stamps: list[Row], location: str) -> str:
    if len(stamps) != 1:
        raise CorruptError(f"{location!r} has lost the record of its schema version; {RECOVER}")
    revision: str = stamps[0][0]
    if revision not in REVISIONS:
        raise VersionError(
            f"{location!r} has schema {revision!r}, newer than this sessiondb's {HEAD}; upgrade sessiondb"
        )
    return revision
