"""What a format's module defines (a `Format`), and what it is given to import one file with (a `Job`)."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, BinaryIO, NamedTuple, TypeAlias, TypeVar

from sessiondb import arguments
from sessiondb.core import scanning
from sessiondb.core.importing.loader import SessionLoader
from sessiondb.core.importing.staging import StagedSession
from sessiondb.core.importing.stored import stamps_of
from sessiondb.core.importing.updater import DIFFERS, LeftAlone, SessionUpdater
from sessiondb.core.loading import GENERATED_ID
from sessiondb.errors import (
    ClaimedError,
    ConflictError,
    ExistsError,
    InvalidInputError,
    NotFoundError,
    PolicyChangedError,
    RefusedError,
)
from sessiondb.formats.importing.parsing import OnRead
from sessiondb.formats.report import BadInput, Existing, ImportReport, Problem, Updated
from sessiondb.policy.policies import InForce
from sessiondb.process import ProcessId
from sessiondb.process.liveness import NEVER_STARTED
from sessiondb.records import Name, to_datetime
from sessiondb.rows import sessions
from sessiondb.rows.sessions import SessionRow
from sessiondb.session import Session
from sessiondb.store import Store
from sessiondb.system.interrupts import always
from sessiondb.system.lazy import cached_property

T = TypeVar("T")
Progress: TypeAlias = Callable[[int, int], object]

# In seconds. Start times are derived from the boot time, and some file systems round theirs to two seconds.
_START_TIME_SLACK = 4
_TRIES = 3
_NO_DIGITS = str.maketrans("0123456789", "ghijklmnop")  # which a policy might take for a number


class Format(NamedTuple):
    """One kind of session file: how to find it, tell it from others, read it and write it."""

    suffix: str
    usual_name: str | None  # a pattern for what the tool calls its files, less the suffix
    recognises: Callable[[dict[str, Any]], bool]  # given the first record of a .jsonl, or the whole of a .json
    load: Callable[["Job"], object]
    late_header: bool = False  # whether malformed lines may come before the first record
    other_names: str | None = None  # a pattern for the names of its files that do not end in the suffix
    homes: Callable[[], list[str]] = list  # the folders in which the tool keeps this user's sessions, if it has any
    # What the tool keeps beside its sessions, which the search of a folder leaves out.
    other_files: Collection[str] = ()  # in lower case
    other_logs: Collection[str] = ()  # the same, but only if they are of no known format
    other_folders: Callable[[list[str]], Collection[str]] = lambda names: ()  # given all the names in a folder
    # By the name that users give. Each writes a session, and returns a line for each kind of thing that was lost.
    exporters: Mapping[str, Callable[[Session, BinaryIO], list[str]]] = {}


@dataclasses.dataclass
class Run:
    """What the files of one call to `import_files` share."""

    scope: str = ""  # for sessions whose source names none
    update: bool = False
    local_pids: bool = False
    read: set[str] = dataclasses.field(default_factory=set)  # the files that were part of an earlier one's session
    known: dict[object, Any] = dataclasses.field(default_factory=dict)  # for `Job.once`


class Job:
    """The import of one file. Text from it goes into a message only through `quote`.

    Messages name `file`. A session that spans files sets it to the one being read.
    """

    def __init__(self, db: Store, file: str, report: ImportReport, on_read: OnRead, run: Run | None = None) -> None:
        self.db, self.file, self.report, self.on_read = db, file, report, on_read
        self._run = run = run or Run()
        self.scope, self.update, self.local_pids = run.scope, run.update, run.local_pids
        self.mask = Mask(db)

    def once(self, survey: Callable[[str], T], folder: str) -> T:
        """What `survey` finds in a folder. It is called once for all the files of an import."""
        if (survey, folder) not in self._run.known:
            self._run.known[survey, folder] = survey(folder)
        found: T = self._run.known[survey, folder]
        return found

    def mark_read(self, paths: Iterable[str]) -> None:
        """These files belong to this one's session, so they get no job of their own."""
        self._run.read.update(map(os.path.abspath, paths))

    def stamp(self, paths: Iterable[str], *more: object) -> str:
        """A text that changes when any of the files does. Take it before reading them.

        It is no digest of their content, which would let someone test guesses at what was redacted.
        """
        states = sorted((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths))
        return hashlib.sha256(ascii((states, more)).encode()).hexdigest()[:20].translate(_NO_DIGITS)

    def quote(self, text: str) -> str:
        return f"{self.mask.name(text)!r:.80}"

    def warn(self, line: int | None, cause: str) -> None:
        self.report.warnings.append(Problem(self.mask.path(self.file), line, cause))

    def fail(self, line: int | None, cause: str) -> None:
        self.report.errors.append(Problem(self.mask.path(self.file), line, cause))

    def skip(self, shown: tuple[str, str], why: str | None = None) -> None:
        """Report that a session's name is taken; with `why`, that the store may lack some of what the source has."""
        existing = Existing(shown)
        existing.file = self.mask.path(self.file)
        self.report.existing.append(existing)
        if why:
            self.warn(None, f"session {Name(*shown)}: {why}")

    def skip_reserved(self, shown: tuple[str, str]) -> None:
        self.skip(shown, "its name is reserved by a claim, so it was not imported")

    def modified_at(self) -> datetime:
        return to_datetime(os.stat(self.file).st_mtime_ns // 1000)

    def add(
        self,
        scope: str,
        id: str,
        fill: Callable[[SessionLoader], object],
        line: int | None = None,
        *,
        stamp: str | None = None,
    ) -> None:
        """Store one session, whole or not at all; or if its name is taken, compare the two, and perhaps update it.

        `fill` is called again if another writer got in between, and not at all if the session has the source's `stamp`.
        """
        name = arguments.name(scope, id)
        shown, warnings = self.mask.enter(*name), len(self.report.warnings)
        for tries_left in reversed(range(_TRIES)):
            try:
                return self._land(name, shown, fill, stamp)
            except (ExistsError, ConflictError) as error:
                del self.report.warnings[warnings:]
                if not tries_left and isinstance(error, ExistsError):
                    self.skip_reserved(shown)
                elif not tries_left:
                    self.skip(shown, f"{error}; import it again")
            except ClaimedError as error:
                return self.skip(shown, f"it is claimed by process {error.holder.pid}, and was not updated")
            except LeftAlone as why:
                return self.skip(shown, str(why))
            except (RefusedError, PolicyChangedError) as error:
                raise BadInput(str(error), line) from None
        return None

    def add_through_api(
        self,
        scope: str,
        id: str,
        protocol: int,
        write: Callable[[StagedSession], object],
        is_stored: Callable[[], bool],
    ) -> None:
        """As `add`, for a session that an integration must write. `write` publishes it, and it is never updated."""
        name = arguments.name(scope, id)
        shown = self.mask.enter(*name)
        try:
            with StagedSession(self.db._core, name, protocol) as staged:
                write(staged)
        except ExistsError:
            if self.stored(name) is None:
                self.skip_reserved(shown)
            else:
                self.skip(shown, None if is_stored() else f"{DIFFERS}; move that away to import this one")
        except (RefusedError, PolicyChangedError, ConflictError) as error:
            raise BadInput(str(error)) from None
        else:
            self.report.imported.append(shown)

    def _land(
        self, name: Name, shown: tuple[str, str], fill: Callable[[SessionLoader], object], stamp: str | None
    ) -> None:
        if (row := self.stored(name)) is None:
            with always((loader := SessionLoader(self.db._core, name)).discard):
                loader.begin()
                fill(loader)
                loader.finish(stamp)
            self.report.imported.append(shown)
        elif stamp and stamp in stamps_of(self.db._core, row):
            self.skip(shown)
        else:
            updater, warnings = SessionUpdater(self.db._core, row, may_write=self.update), len(self.report.warnings)
            updater.learn_redactions(fill)
            del self.report.warnings[warnings:]  # they come again
            fill(updater)
            self._report_update(shown, updater, has_gained=updater.finish(stamp))

    def _report_update(self, shown: tuple[str, str], updater: SessionUpdater, *, has_gained: bool) -> None:
        notes = [
            f"its branch {self.quote(branch)} has diverged from the source, whose turns are on {self.quote(side)}"
            for branch, side in updater.diverged.items()
        ]
        if updater.kept_pages:
            notes.append(f"{DIFFERS} in {updater.kept_pages:,} of its pages, which stay as they are")
        elif not self.update and updater.has_shrunk:
            notes.append(f"{DIFFERS}, which has all of its turns and more")
        for note in notes:
            self.warn(None, f"session {Name(*shown)}: {note}")
        if has_gained:
            self.report.imported.append(Updated(shown))
        else:
            self.skip(shown)

    def stored(self, name: Name) -> SessionRow | None:
        return self.db._core.read(lambda tx: sessions.find(tx, name))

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

    @cached_property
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
