"""From what a user names to the engine that serves it."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sessiondb.engine.base import Engine, Settings
from sessiondb.engine.sqlite.connection import require_recent_sqlite
from sessiondb.engine.sqlite.engine import SqliteEngine
from sessiondb.engine.sqlite.memory import MEMORY, MemoryEngine
from sessiondb.errors import InvalidInputError, StorageError
from sessiondb.system import files

if TYPE_CHECKING:
    from sessiondb.engine.postgres.engine import PostgresEngine

_SQLITE_URL = "sqlite:///"
_POSTGRES_URL = r"postgres(ql)?(\+\w+)?://"  # SQLAlchemy's URLs name a driver
# A URL behind a space, a quote or `jdbc:`, or libpq's keywords. As a path it would put a password in a file's name.
_MEANT_FOR_POSTGRES = r"postgres(ql)?(\+\w+)?://|^\s*(host|hostaddr|port|dbname|user|password|service)=\S*\s+\w+="


def server_url(target: str | None) -> str | None:
    """The URL as it was given, password and all, if the store is on PostgreSQL."""
    target = _named(target)
    return target if re.match(_POSTGRES_URL, target) else None


def resolve_target(target: str | None) -> str:
    """A file becomes its real absolute path, so that every spelling of it shares its side files."""
    target = _named(target) or _default_path()
    if server_url(target):
        return target
    if target.startswith(_SQLITE_URL):
        target = target.removeprefix(_SQLITE_URL)  # taken literally: `?` and `%` are legal in paths
    else:
        _refuse_other_addresses(target)
    if target == MEMORY:
        return target
    if not os.path.basename(target):
        raise InvalidInputError(f"{target!r} names no file; give one, such as state.db")
    return os.path.realpath(os.path.expanduser(target))


def open_engine(target: str, settings: Settings) -> Engine:
    if target == MEMORY:
        require_recent_sqlite()
        with files.reporting("open a store in memory"):
            return MemoryEngine(settings)
    engine = lasting_engine(target, settings)
    engine.open()
    return engine


def lasting_engine(target: str, settings: Settings) -> "SqliteEngine | PostgresEngine":
    if not server_url(target):
        require_recent_sqlite()
        with files.reporting(f"open {target!r}"):
            return SqliteEngine(target, settings)
    with needing_psycopg():
        from sessiondb.engine.postgres.engine import PostgresEngine
    return PostgresEngine(target, settings)


def names_a_server(path: str) -> bool:
    """Raises for what is meant to and is no URL, since a message about such a file would show the password."""
    if not re.match(_POSTGRES_URL, path) and re.search(
        rf"{_MEANT_FOR_POSTGRES}|^postgres(ql)?:/|^[^/\\]+:[^/\\]+@[^/]+/", path
    ):
        raise InvalidInputError("a PostgreSQL database must be given as a str that begins with postgresql://")
    return bool(re.match(_POSTGRES_URL, path))


@contextlib.contextmanager
def needing_psycopg() -> Iterator[None]:
    try:
        with files.reporting("load psycopg"):
            yield
    except ImportError as error:
        cause = " ".join(str(error).split())
        raise files.out_of_descriptors("PostgreSQL") or StorageError(
            f"PostgreSQL needs psycopg 3 ({cause}); install sessiondb with its `postgres` extra"
        ) from error


def _refuse_other_addresses(target: str) -> None:
    if url := re.match(r"([A-Za-z][\w+.-]+):/", target):  # one slash is what a Path makes of two
        raise InvalidInputError(
            f"a target that begins with {url[0]} is not supported; give a path, sqlite:///PATH or postgresql://..."
        )
    if re.search(_MEANT_FOR_POSTGRES, target):
        raise InvalidInputError("a PostgreSQL target must be a URL that begins with postgresql://")


def _named(target: str | None) -> str:
    return target or os.environ.get("SESSIONDB", "")


def _default_path() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_state_dir("sessiondb", appauthor=False), "sessions.db")
