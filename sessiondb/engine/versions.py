"""Which schema a database has, found with plain SQL so that opening it needs no Alembic."""

from sessiondb.engine.base import Settings
from sessiondb.engine.transaction import Connection, Row
from sessiondb.errors import RECOVER, CorruptError, NotFoundError, VersionError

# Oldest first. A test holds this equal to the chain in migrations/.
REVISIONS = ("0001", "0002", "0003", "0004")
HEAD = REVISIONS[-1]

READ_VERSION = "SELECT version_num FROM alembic_version"
WITH_VERSION = "SELECT v.version_num, q.* FROM (%s) q CROSS JOIN alembic_version v"  # before each row of a query

# The views are public, so every release has them; and unlike a header field they survive the shell's `.dump`.
_SIGNATURE = {"alembic_version", "v_sessions", "v_claims"}
_LEFT_BY_DOWNGRADE = {"alembic_version", "sqlite_sequence", "sqlite_autoindex_alembic_version_1"}


def identify(connection: Connection, names: set[str], *, marked: bool) -> str | None:
    """Our revision, or None for an empty database. `marked` means that another program has put its id on it."""
    stamps = connection.query(READ_VERSION) if "alembic_version" in names else []
    if names >= _SIGNATURE:
        return known(stamps, connection.location)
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
    if revision != HEAD and (settings.readonly or not settings.migrate):
        raise outdated(revision, location)
    return revision != HEAD


def require_head(stamps: list[Row], location: str) -> None:
    if stamps != [(HEAD,)]:
        raise outdated(known(stamps, location) if stamps else None, location)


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
