"""The files that a tool keeps beside a session's own: those of `NAME.jsonl` are in the folder `NAME`.

Their names come from the store, where anyone may have put anything, so each is checked before any is written.
"""

import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import BinaryIO, NamedTuple

from sessiondb.errors import ExistsError, InvalidInputError
from sessiondb.policy.mask import Mask
from sessiondb.session import Session
from sessiondb.store import Store
from sessiondb.transfer.output import Target, require_free, require_outside_store

_LONGEST_NAME = 255  # in bytes
# What Windows takes for a drive, a stream or a device, refuses, or drops from the end.
_NOT_ON_WINDOWS = re.compile(r'[\0-\x1f<>:"|?*]|[. ]\Z|\A(?:con|prn|aux|nul|(?:com|lpt)\d) *(?:\.|\Z)', re.IGNORECASE)


class Part(NamedTuple):
    """Something that a session has beside its main file. It is written with all its files, or left out."""

    kind: str  # in the plural, for the report
    files: dict[str, Callable[[BinaryIO], object]]  # what writes each, by its path in the folder, with "/"


class Folder(NamedTuple):
    """How a tool lays a session out on disk."""

    tool: str  # as people call it
    usual_path: Callable[[Session], str]  # where it looks for the main file
    parts: Callable[[Session, Counter[str], Mask], Iterable[Part]]  # counts what it leaves out, by a description


def place(
    db: Store, parts: Iterable[Part], target: Target, lost: Counter[str], *, overwrite: bool
) -> dict[str, Callable[[BinaryIO], object]]:
    """What writes each file, by its path. Counts the parts that have no place, and raises if a place is taken."""
    path = os.path.abspath(target) if isinstance(target, str | os.PathLike) else ""
    folder, suffix = os.path.splitext(path)
    if suffix != ".jsonl":
        lost.update(f"{part.kind} left out, as they go only beside a file named *.jsonl" for part in parts)
        return {}
    folder = os.path.join(os.path.realpath(os.path.dirname(folder)), os.path.basename(folder))
    names, placed = _Names(), {}
    for part in parts:
        if all(map(names.take, part.files)):
            placed.update({os.path.join(folder, *name.split("/")): write for name, write in part.files.items()})
        else:
            lost[f"{part.kind} left out, as no file can have their names"] += 1
    for path in placed:
        require_outside_store(db, path)
        _require_plain(path, folder)
        require_free(path, overwrite=overwrite)
    return placed


class _Names:
    """The paths that have been given out in a folder."""

    def __init__(self) -> None:
        self._files: set[tuple[str, ...]] = set()
        self._folders: set[tuple[str, ...]] = set()

    def take(self, name: str) -> bool:
        """False if it would lead out of the folder, cannot be a path, or clashes with an earlier one."""
        if not all(map(_is_file_name, name.split("/"))):
            return False
        if sys.platform in ("win32", "darwin"):  # where two spellings are one file
            name = unicodedata.normalize("NFC", name).casefold()
        steps = tuple(name.split("/"))
        above = {steps[:depth] for depth in range(1, len(steps))}
        if steps in self._files or steps in self._folders or not above.isdisjoint(self._files):
            return False
        self._files.add(steps)
        self._folders |= above
        return True


def _is_file_name(name: str) -> bool:
    if name in ("", ".", "..") or "\\" in name or "\0" in name:
        return False
    if sys.platform == "win32" and _NOT_ON_WINDOWS.search(name):
        return False
    try:
        return len(os.fsencode(name)) <= _LONGEST_NAME
    except UnicodeEncodeError:
        return False


def _require_plain(path: str, folder: str) -> None:
    """All that exists from `folder` down to `path` must be folders and then a file. A link may lead anywhere."""
    is_right: Callable[[str], bool] = os.path.isfile
    while len(path) >= len(folder):
        if os.path.lexists(path):
            if os.path.normcase(os.path.realpath(path)) != os.path.normcase(path):
                raise InvalidInputError(f"{path!r} is a link; move it away, or choose another path")
            if not is_right(path):
                raise ExistsError(f"{path!r} is in the way of the session's files; move it, or choose another path")
        path, is_right = os.path.dirname(path), os.path.isdir
