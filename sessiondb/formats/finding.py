"""Finds the files under a path that may hold sessions."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

# lean-ctx's indexes and old copies, and the packages that pi installs.
_OTHER_FOLDERS = {"project-index", "quarantine", "checkpoints", "node_modules", ".git"}


class Found(NamedTuple):
    path: str
    size: int
    named: bool  # by the caller, rather than met in a folder
    error: OSError | None = None


def find(path: str) -> Iterator[Found]:
    """In order of name. Links are followed, but no folder is entered twice."""
    entered: set[tuple[int, int]] = set()
    waiting = [path]
    while waiting:
        current = waiting.pop()
        named = current == path
        try:
            status = os.stat(current)
            if stat.S_ISDIR(status.st_mode):
                if (status.st_dev, status.st_ino) not in entered:
                    entered.add((status.st_dev, status.st_ino))
                    waiting += sorted(_worth_a_look(current), reverse=True)
            elif named or stat.S_ISREG(status.st_mode):
                yield Found(current, status.st_size, named)
        except OSError as error:
            yield Found(current, 0, named, error)


def _worth_a_look(folder: str) -> Iterator[str]:
    names = os.listdir(folder)
    # chrome-agent keeps whole browser profiles beside its file.
    other_folders = _OTHER_FOLDERS | {"browsers"} if "sessions.json" in names else _OTHER_FOLDERS
    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            if name not in other_folders:
                yield path
        elif _may_hold_sessions(name.lower()):
            yield path


def _may_hold_sessions(name: str) -> bool:
    return name.endswith((".json", ".jsonl")) and not name.startswith(".") and name != "latest.json"
