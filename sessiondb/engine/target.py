"""From what a user names to the engine that serves it."""

import os
import re

from sessiondb.engine.base import Engine, Settings
from sessiondb.engine.memory import MEMORY, MemoryEngine
from sessiondb.engine.sqlite import SqliteEngine
from sessiondb.errors import InvalidInputError

_SQLITE_URL = "sqlite:///"


def resolve_target(target: str | None) -> str:
    """ ":memory:", or a real absolute path, so that every spelling of a file shares its side files."""
    target = target or os.environ.get("SESSIONDB") or _default_path()
    if target.startswith(_SQLITE_URL):
        target = target.removeprefix(_SQLITE_URL)  # taken literally: `?` and `%` are legal in paths
    elif url := re.match(r"([A-Za-z][\w+.-]+)://", target):
        raise InvalidInputError(f"a {url[1]}:// URL is not supported; give a path or sqlite:///PATH")
    if target == MEMORY:
        return target
    if not os.path.basename(target):
        raise InvalidInputError(f"{target!r} names no file; give one, such as state.db")
    return os.path.realpath(os.path.expanduser(target))


def open_engine(location: str, settings: Settings) -> Engine:
    if location == MEMORY:
        return MemoryEngine(settings)
    engine = SqliteEngine(location, settings)
    engine.open()
    return engine


def _default_path() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_state_dir("sessiondb", appauthor=False), "sessions.db")
