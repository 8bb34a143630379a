"""Codex's folder, which has the other files of a thread, and its name.

sessions/YYYY/MM/DD/rollout-TIME-THREAD[_ROLLOUT].jsonl[.zst]    and the same in archived_sessions/
session_index.jsonl, state_N.sqlite                              the threads' names, and which rollout is live
"""

import contextlib
import glob
import os
import re
from collections import defaultdict
from typing import NamedTuple

from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.databases import open_database
from sessiondb.transfer.importing.transcripts import UUID, files_in, home
from sessiondb.transfer.report import BadInput

ROLLOUT_STEM = rf"rollout-[-\dT]+-({UUID})(?:_({UUID}))?"

_ROLLOUT = re.compile(rf"{ROLLOUT_STEM}\.jsonl(?:\.zst)?")
_DAY = re.compile(r"[/\\]\d{4}[/\\]\d\d[/\\]\d\d\Z")
_SHELVES = ("sessions", "archived_sessions")


class RolloutName(NamedTuple):
    """The ids in a file's name. A thread's first rollout has the thread's."""

    thread: str
    rollout: str


def shelves() -> list[str]:
    """This user's."""
    return [os.path.join(home("CODEX_HOME", "~/.codex"), shelf) for shelf in _SHELVES]


def name_of(path: str) -> RolloutName | None:
    match = _ROLLOUT.fullmatch(os.path.basename(path))
    return RolloutName(match[1], match[2] or match[1]) if match else None


def shelf_of(path: str) -> str:
    """The folder under which a file is sorted by its day."""
    return _DAY.sub("", os.path.dirname(os.path.abspath(path)))


def twins(path: str) -> tuple[str, str]:
    plain = path.removesuffix(".zst")
    return plain, plain + ".zst"


def twin_to_read(path: str) -> str:
    """Resuming a thread decompresses it, and then writes to the plain file. So that counts, once it is whole."""
    plain, packed = twins(path)
    if not (os.path.isfile(packed) and os.path.isfile(plain)):
        return path
    with (
        contextlib.suppress(BadInput, OSError),
        contextlib.closing(parsing.lines(plain)) as written,
        contextlib.closing(parsing.lines(packed)) as whole,
    ):
        for line in whole:
            copy = next(written, None)
            if copy is None or (not copy.finished and line.text.startswith(copy.text)):
                return packed
            if copy.text != line.text:
                break
    return plain


class Home:
    """What surrounds a shelf. Nothing in it is needed, so what cannot be read counts as missing."""

    def __init__(self, shelf: str) -> None:
        self.rollouts: dict[str, str] = {}  # each path, by its rollout's id
        self.threads: defaultdict[str, list[str]] = defaultdict(list)  # the ids of each one's rollouts
        self.names: defaultdict[str, list[str]] = defaultdict(list)  # each thread's, the current one last
        self.live: dict[str, str] = {}  # the id of each thread's rollout
        folder, name = os.path.split(shelf)
        paths: list[str] = []
        with contextlib.suppress(OSError):
            if name in _SHELVES or glob.glob(os.path.join(glob.escape(shelf), "[0-9]" * 4)):
                for each in _SHELVES if name in _SHELVES else [name]:
                    paths += files_in(os.path.join(folder, each))
            else:
                paths += (os.path.join(shelf, name) for name in os.listdir(shelf))
        for path in sorted(paths, key=os.path.basename):
            if (ids := name_of(path)) and ids.rollout not in self.rollouts:
                self.rollouts[ids.rollout] = path
                self.threads[ids.thread].append(ids.rollout)
        if name in _SHELVES:
            self._read_index(os.path.join(folder, "session_index.jsonl"))
            for path in sorted(glob.glob(os.path.join(glob.escape(folder), "state_*.sqlite")), key=_by_number):
                self._read_state(path)

    def _read_index(self, path: str) -> None:
        with contextlib.suppress(OSError, BadInput):
            for line in parsing.lines(path):
                with contextlib.suppress(BadInput):
                    match line.parse():
                        case {"id": str(id), "thread_name": str(name)} if name:
                            self.names[id].append(name)

    def _read_state(self, path: str) -> None:
        with contextlib.suppress(OSError, BadInput), open_database(path) as state:
            if not state or not state.has("threads", "id"):
                return
            fields = (name if state.has("threads", name) else "NULL" for name in ("rollout_path", "title", "name"))
            for id, rollout_path, title, name in state.rows(f"SELECT id, {', '.join(fields)} FROM threads"):
                if ids := name_of(str(rollout_path).replace("\\", "/")):
                    self.live[id] = ids.rollout
                self.names[id] = [text for text in (title, *self.names[id], name) if isinstance(text, str) and text]


def _by_number(path: str) -> tuple[int, str]:
    return len(path), path
