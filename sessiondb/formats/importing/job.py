"""What a format's module defines (a `Format`), and what it is given to import one file with (a `Job`)."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from sessiondb.core import scanning
from sessiondb.core.loading import GENERATED_ID, SessionLoader, load_session
from sessiondb.errors import ExistsError, InvalidInputError, NotFoundError, PolicyChangedError, RefusedError
from sessiondb.formats.importing.parsing import OnRead
from sessiondb.formats.report import BadInput, Existing, ImportReport, Problem
from sessiondb.policy.policies import InForce
from sessiondb.process import ProcessId
from sessiondb.process.identity import NEVER_STARTED
from sessiondb.records import to_datetime
from sessiondb.session import Session
from sessiondb.store import Store

Progress: TypeAlias = Callable[[int, int], object]

# In seconds. Start times are derived from the boot time, and some file systems round theirs to two seconds.
_START_TIME_SLACK = 4


class Format(NamedTuple):
    """One kind of session file: how to find it, tell it from others, read it and write it."""

    suffix: str
    usual_name: str | None  # a pattern for what the tool calls its files, less the suffix
    recognises: Callable[[dict[str, Any]], bool]  # given the first record of a .jsonl, or the whole of a .json
    load: Callable[["Job"], object]
    late_header: bool = False  # whether malformed lines may come before the first record
    # What the tool keeps beside its sessions, which the search of a folder leaves out.
    other_files: Collection[str] = ()  # in lower case
    other_folders: Callable[[list[str]], Collection[str]] = lambda names: ()  # given all the names in a folder
    # By the name that users give. Each writes a session, and returns a line for each kind of thing that was lost.
    exporters: Mapping[str, Callable[[Session, BinaryIO], list[str]]] = {}


class Job:
    """The import of one file. Text from it goes into a message only through `quote`."""

    def __init__(self, db: Store, file: str, report: ImportReport, on_read: OnRead, local_pids: bool = False) -> None:
        self.db, self.file, self.report, self.on_read, self.local_pids = db, file, report, on_read, local_pids
        self.mask = Mask(db)

    def quote(self, text: str) -> str:
        return f"{self.mask.name(text)!r:.80}"

    def warn(self, line: int | None, cause: str) -> None:
        self.report.warnings.append(Problem(self.mask.path(self.file), line, cause))

    def fail(self, line: int | None, cause: str) -> None:
        self.report.errors.append(Problem(self.mask.path(self.file), line, cause))

    def skip(self, shown: tuple[str, str]) -> None:
        """Report that a session's name is taken."""
        existing = Existing(shown)
        existing.file = self.mask.path(self.file)
        self.report.existing.append(existing)

    def modified_at(self) -> datetime:
        return to_datetime(os.stat(self.file).st_mtime_ns // 1000)

    def add(self, scope: str, id: str, fill: Callable[[SessionLoader], object], line: int | None = None) -> None:
        """Store one session, whole or not at all. If the name is taken, that is reported and `fill` is not called."""
        shown = self.mask.enter(scope, id)
        try:
            with load_session(self.db._core, scope, id) as loader:
                fill(loader)
        except ExistsError:
            self.skip(shown)
        except (RefusedError, PolicyChangedError) as error:
            raise BadInput(str(error), line) from None
        else:
            self.report.imported.append(shown)

    def owner(self, id: str, pid: int, *, seen_at: datetime, started_at: datetime | None = None) -> ProcessId:
        """The owner of session `id`, which had `pid` at `seen_at`, and began at `started_at` if the file says so."""
        unknown = ProcessId(pid)
        if not self.local_pids:
            return unknown
        try:
            process = ProcessId.of(pid)
        except NotFoundError:
            return dataclasses.replace(ProcessId.current(), pid=pid, started=NEVER_STARTED)
        except InvalidInputError:
            return unknown
        if _could_be(pid, seen_at, started_at):
            return process
        # The pid was probably reused, and a stranger must not be signalled. But a clock that was set looks the same,
        # so the owner may be alive.
        self.warn(None, f"pid {pid} may be another process by now, so the owner of {self.quote(id)} is left unknown")
        return unknown


def _could_be(pid: int, seen_at: datetime, started_at: datetime | None) -> bool:
    import psutil

    try:
        began = psutil.Process(pid).create_time()
    except (psutil.Error, OSError):
        return False
    if started_at:
        return abs(began - started_at.timestamp()) <= _START_TIME_SLACK
    return began <= seen_at.timestamp() + _START_TIME_SLACK


class Mask:
    """Keeps what the store's policy stops out of the report of an import.

    Text is masked before it is quoted: escapes and cuts would hide it from a search of the finished message.
    """

    def __init__(self, db: Store) -> None:
        self._policy = db._core.policy
        self._of_project: list[InForce] = []
        self._stopped: dict[str, str] = {}  # the session's names, each with its mask

    def enter(self, scope: str, id: str) -> tuple[str, str]:
        """What follows is about this session, so its project's rules apply. Returns its name as it may be shown."""
        if self._policy is None:
            return scope, id
        self._of_project = []
        with contextlib.suppress(RefusedError):  # the scope is no project, which the write will report
            self._of_project = [self._policy._in_force(scope)]
        shown = self.name(scope), id if GENERATED_ID.fullmatch(id) else self.name(id)
        self._stopped = {name: mask for name, mask in zip((scope, id), shown, strict=True) if name != mask}
        return shown

    def name(self, text: str) -> str:
        for policy in self._of_project or self._everywhere:
            text = scanning.masked(policy, text)
        return text

    def path(self, path: str) -> str:
        """Masks only the parts that match, so that the file can still be found."""
        for name, mask in self._stopped.items():  # tools name their files after the session
            path = path.replace(name, mask)
        for policy in self._of_project or self._everywhere:
            path = scanning.scrubbed(policy, path)
        return path

    @functools.cached_property
    def _everywhere(self) -> list[InForce]:
        return self._policy._in_force_everywhere() if self._policy else []


class Meter:
    """The progress of an import, as one figure for all its files.

    It starts at 0, never goes back and ends at the total, even if files grow or are read twice.
    """

    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress, self._total, self._done = progress, total, -1
        self._reach(0)

    @contextlib.contextmanager
    def file(self, size: int) -> Iterator[OnRead]:
        """Gives a function to tell how many bytes of the next file have been read."""
        start = self._done
        yield lambda read: self._reach(start + min(read, size))
        self._reach(start + size)

    def _reach(self, done: int) -> None:
        if done > self._done:
            self._done = done
            if self._progress:
                self._progress(done, self._total)
