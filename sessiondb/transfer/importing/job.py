"""What a tool's importer defines (a `Format`), and what it is given to import one file with (a `Job`)."""

import contextlib
import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias, TypeVar

from sessiondb import arguments
from sessiondb.core import ledger, scanning
from sessiondb.core.generated import GENERATED_ID
from sessiondb.engine import Transaction
from sessiondb.errors import (
    ClaimedError,
    ConflictError,
    ExistsError,
    InvalidInputError,
    NotFoundError,
    PolicyChangedError,
    RefusedError,
)
from sessiondb.policy.policies import InForce
from sessiondb.process import ProcessId
from sessiondb.process.liveness import NEVER_STARTED
from sessiondb.records import Name, to_datetime
from sessiondb.rows import sessions
from sessiondb.rows import sources as source_rows
from sessiondb.rows.sessions import SessionRow
from sessiondb.store import Store
from sessiondb.system.interrupts import always
from sessiondb.system.lazy import cached_property
from sessiondb.transfer.importing.parsing import OnRead
from sessiondb.transfer.landing import sources
from sessiondb.transfer.landing.intake import DIFFERS, Intake, LeftAlone
from sessiondb.transfer.landing.lines import Rewritten
from sessiondb.transfer.landing.sources import Found, Source
from sessiondb.transfer.landing.staging import StagedSession
from sessiondb.transfer.report import BadInput, Erased, Existing, ImportReport, Problem, Updated

T = TypeVar("T")
Progress: TypeAlias = Callable[[int, int], object]

# In seconds. Start times are derived from the boot time, and some file systems round theirs to two seconds.
_START_TIME_SLACK = 4
_TRIES = 3
SERVER_SIZE = 1_000_000  # what a server counts as in an import's progress
_NO_DIGITS = str.maketrans("0123456789", "ghijklmnop")  # as in the stamps that stores have


class Format(NamedTuple):
    """One kind of session file: how to find it, tell it from others, and read it."""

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


@dataclasses.dataclass
class Run:
    """What the files of one call to `import_files` share."""

    scope: str = ""  # for sessions whose source names none
    update: bool = False
    local_pids: bool = False
    again: bool = False
    label_from: tuple[str, ...] = ()
    read: set[str] = dataclasses.field(default_factory=set)  # the files that were part of an earlier one's session
    known: dict[object, Any] = dataclasses.field(default_factory=dict)  # what holds for all its sessions
    unknown: Counter[str] = dataclasses.field(default_factory=Counter)  # the types of record that no view knows, quoted
    first_unknown: str = ""  # the first file that had one, as it may be shown


class Job:
    """The import of one file. Text from it goes into a message only through `quote`.

    Messages name `file`. A session that spans files sets it to the one being read.
    """

    def __init__(self, db: Store, file: str, report: ImportReport, on_read: OnRead, run: Run | None = None) -> None:
        self.db, self.file, self.report, self.on_read = db, file, report, on_read
        self._run = run = run or Run()
        self.scope, self.update, self.local_pids = run.scope, run.update, run.local_pids
        self.known, self.label_from = run.known, run.label_from
        self.may_resume = True  # whether a reader may go on from a bookmark
        self.unknown: Counter[str] = Counter()  # the types of record that are new to us, in the session being read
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

    def transcript(
        self, tool: str, paths: Collection[str], *more: object, root: object, ancestors: Iterable[str] = ()
    ) -> Source:
        """The source of a session in these files. Call it before reading them. `more` may change while they do not."""
        modified = max(os.stat(path).st_mtime_ns for path in paths) // 1000
        return Source(tool, None, True, root, tuple(ancestors), stamp(paths, *more), modified)

    def quote(self, text: str) -> str:
        return f"{self.mask.name(text)!r:.80}"

    def warn(self, line: int | None, cause: str) -> None:
        self.report.warnings.append(Problem(self.mask.path(self.file), line, cause))

    def fail(self, line: int | None, cause: str) -> None:
        self.report.errors.append(Problem(self.mask.path(self.file), line, cause))

    def skip(self, shown: tuple[str, str], why: str | None = None, kind: type[Existing] = Existing) -> None:
        """Report that a session is left out; with `why`, that the store may lack some of what the source has."""
        existing = kind(shown)
        existing.file = self.mask.path(self.file)
        self.report.existing.append(existing)
        if why:
            self.warn(None, f"session {Name(*shown)}: {why}")

    def skip_reserved(self, shown: tuple[str, str]) -> None:
        self.skip(shown, "its name is reserved by a claim, so it was not imported")

    def modified_at(self) -> datetime:
        return to_datetime(os.stat(self.file).st_mtime_ns // 1000)

    def add(
        self, scope: str, id: str, fill: Callable[[Intake], object], source: Source | None, line: int | None = None
    ) -> None:
        """Store one session, whole or not at all; or if the store has it, compare the two, and perhaps update it.

        `fill` is called again if another writer got in between, and not at all if the source's stamp is known.
        """
        name = arguments.name(scope, id)
        shown, warnings, file = self.mask.enter(*name), len(self.report.warnings), self.file
        for tries_left in reversed(range(_TRIES)):
            try:
                found, row, is_unchanged = self.db._core.read(lambda tx: self._find(tx, name, source))
                shown = self.mask.enter(*row.name) if row and row.name != name else shown
                if is_unchanged:
                    return self.skip(shown, kind=Existing if row else Erased)
                return self._land(row.name if row else name, row, shown, fill, found)
            except Rewritten:
                del self.report.warnings[warnings:]
                self.may_resume, self.file = False, file
                return self.add(scope, id, fill, source, line)
            except (ExistsError, ConflictError) as error:
                del self.report.warnings[warnings:]
                self.file = file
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
        source: Source,
        id: str,
        protocol: int,
        write: Callable[[StagedSession], object],
        is_stored: Callable[[], bool],
        catch_up: Callable[[], bool],
    ) -> None:
        """As `add`, for a session that an integration must write. `write` publishes a new one.

        `catch_up` adds to one that is there, and returns whether there was anything to add. In the source's stamp, what
        follows a semicolon is about the import and not the source.
        """
        name = arguments.name(self.scope, id)
        shown, found = self.mask.enter(*name), self.db._core.read(lambda tx: sources.find(tx, name, source))
        row, stamps = self.db._core.read(lambda tx: (sessions.find(tx, name), source_rows.ledger_text(tx, found.row)))
        may_catch_up = self.update and row is not None and row.protocol == protocol
        is_in_place = may_catch_up or (found.session is not None and found.session.name == name)
        if found.is_recorded and not is_in_place and not self._run.again:
            moved = found.session and self.mask.enter(*found.session.name)
            states = {stamp.partition(";")[0] for stamp in (*ledger.stamps_in(stamps), source.stamp) if stamp}
            why = "it is gone from here, but has changed in the source since" if len(states) > 1 else None
            self.skip(moved or shown, why, kind=Existing if moved else Erased)
            return
        try:
            if row and may_catch_up:
                if source.stamp and source.stamp in ledger.stamps_in(stamps) and found.session == row:
                    self.skip(shown)
                else:
                    self._catch_up(found._replace(row=found.row._replace(session=row.key)), shown, catch_up)
                return
            with StagedSession(self.db._core, name, protocol, found.row, source.stamp) as staged:
                write(staged)
        except ExistsError:
            if self.stored(name) is None:
                self.skip_reserved(shown)
            else:
                is_alike = row and row.protocol == protocol
                advice = "--update adds what is new" if is_alike else "move that away, and import with --again"
                self.skip(shown, None if is_stored() else f"{DIFFERS}; {advice}")
        except (RefusedError, PolicyChangedError, ConflictError) as error:
            raise BadInput(str(error)) from None
        else:
            self.report.imported.append(shown)

    def _catch_up(self, found: Found, shown: tuple[str, str], catch_up: Callable[[], bool]) -> None:
        core, stamp = self.db._core, found.source.stamp
        try:
            has_gained = catch_up()
        except ClaimedError as error:
            return self.skip(shown, f"it is claimed by process {error.holder.pid}, and was not updated")
        except LeftAlone as why:
            return self.skip(shown, str(why))
        core.write(lambda tx: ledger.Ledger({"stamps": [stamp]}).save(tx, found.row), name=found.name)
        return self.report.imported.append(Updated(shown)) if has_gained else self.skip(shown)

    def _find(self, tx: Transaction, name: Name, source: Source | None) -> tuple[Found | None, SessionRow | None, bool]:
        """The source as it is recorded, the session that it goes into, and whether there is nothing to read."""
        found, again = source and sources.find(tx, name, source), self._run.again
        if source and found and found.is_recorded and not again:
            stamps = ledger.stamps_in(source_rows.ledger_text(tx, found.row))
            return found, found.session, not found.session or source.stamp in stamps
        if found and found.session and found.row.is_archive:
            return found, found.session, False
        row = sessions.find(tx, name)
        if found and row and row != found.session and source_rows.of_session(tx, row.key):
            raise LeftAlone(f"{DIFFERS}, which was imported from another; move that away to import this one")
        return found or None, row, False

    def _land(
        self,
        name: Name,
        row: SessionRow | None,
        shown: tuple[str, str],
        fill: Callable[[Intake], object],
        found: Found | None,
    ) -> None:
        intake = Intake(self.db._core, name, row, found, self.known, may_write=self.update, again=self._run.again)
        with always(intake.discard):
            fill(intake)
            has_gained = intake.finish()
        for note in self._notes(intake):
            self.warn(None, f"session {Name(*shown)}: {note}")
        if has_gained:
            for type, count in self.unknown.items():
                self._run.unknown[self.quote(type)] += count
                self._run.first_unknown = self._run.first_unknown or self.mask.path(self.file)
            self.report.imported.append(Updated(shown) if row else shown)
        else:
            self.skip(shown)

    def _notes(self, intake: Intake) -> Iterator[str]:
        for branch, other in intake.lines.earlier.items():
            yield f"the file of {self.quote(branch)} was rewritten; its earlier form is on {self.quote(other)}"
        for branch, other in intake.lines.beside.items():
            if other not in intake.stored.tips:
                yield f"{self.quote(branch)} has diverged from the source, whose turns are on {self.quote(other)}"
        if count := intake.lines.passed_over:
            yield f"{count:,} of its lines repeat erased ones, and are left out; --again brings them in"
        if labels := ", ".join(map(self.quote, sorted(intake.unknown_rules))):
            yield f"new lines do not pass the rules that redacted it ({labels}); redact with them again, and they will"
        if intake.kept_pages:
            yield f"{DIFFERS} in {intake.kept_pages:,} of its pages, which stay as they are"
        elif not self.update and intake.has_shrunk:
            yield f"{DIFFERS}, which has all of its turns and more"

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


def stamp(paths: Iterable[str], *more: object) -> str:
    """A text that changes when any of the files does.

    It is no digest of their content, which would let someone test guesses at what was redacted.
    """
    states = sorted((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths))
    return hashlib.sha256(ascii((states, more)).encode()).hexdigest()[:20].translate(_NO_DIGITS)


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
