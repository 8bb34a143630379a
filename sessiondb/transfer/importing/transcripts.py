"""What the readers of coding agents' transcripts share: mostly files of JSON lines, each kept as it is."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias, TypeVar

from sessiondb import values
from sessiondb.core.ledger import mark
from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.records import from_datetime, is_time, to_datetime
from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.job import Job, stamp
from sessiondb.transfer.importing.parsing import Line
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.matching import Given
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput

T = TypeVar("T")
Record: TypeAlias = dict[str, Any]

MAIN = "main"
PLAIN_ID = re.compile(r"[-\w]{1,100}", re.ASCII)  # any other may be no file's name, or lead to another folder
UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"

_MOST_WARNINGS = 100  # about the lines of one session
_FIRST_LINES = 100
_SMALL = 256 * 1024  # bytes. So much is soon read again, and any rewrite is then noticed.


def first_records(path: str) -> Iterator[Record]:
    """The objects among a file's first lines."""
    with contextlib.closing(parsing.lines(path)) as lines, contextlib.suppress(parsing.Truncated):
        for _, line in zip(range(_FIRST_LINES), lines, strict=False):
            with contextlib.suppress(BadInput):
                if isinstance(record := line.parse(), dict):
                    yield record


def lineage(parent: T | None, parent_of: Callable[[T], T | None]) -> list[T]:
    """The nearest first. A fork may be imported when its parent has not been, so the files must tell."""
    found: list[T] = []
    while parent and parent not in found:
        found.append(parent)
        try:
            parent = parent_of(parent)
        except (OSError, ValueError):  # it is reported in its own turn
            break
    return found


def home(variable: str, usual: str) -> str:
    """A tool's folder, which that variable of the environment moves."""
    return os.path.abspath(os.path.expanduser(os.environ.get(variable) or usual))


def files_in(folder: str) -> Iterator[str]:
    """At any depth. None if there is no such folder."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    for parent, _, names in os.walk(folder, onerror=fail):
        yield from (os.path.join(parent, name) for name in names)


class Bookmark(NamedTuple):
    """A file as it was when it was last read, and a line near its end from which to read on."""

    stamp: int
    inode: int
    size: int
    number: int = 1
    offset: int = 0
    after: int = 0  # the ledger's line before it
    time: int = 0  # of that line
    state: tuple[int, ...] = ()  # the reader's, before that line


class TranscriptWriter:
    """Passes the lines of one session's files to its intake, and keeps its times and bookmarks."""

    def __init__(self, job: Job, intake: Intake, started: datetime | None = None) -> None:
        """`started` is the time of the lines before the first that has one."""
        self._job, self._intake, self._lines = job, intake, intake.lines
        self.time = started or job.modified_at()
        self._first = self._last = started  # of any line, and of the conversation
        self._is_active = False
        self._left_out = 0
        self._read_from: dict[str, Bookmark] = {}  # by path
        self._place: tuple[Line, int, datetime, tuple[int, ...]] | None = None

    def bookmark(self, name: str, path: str, *others: str, context: object = None) -> tuple[Bookmark, Bookmark | None]:
        """A new one for the file as it is now, and the one that it had if it is unchanged or has only grown.

        If `others` change, the file counts as changed. A bookmark holds only in the same `context`.
        """
        status = os.stat(path)
        new = Bookmark(mark(stamp([path, *others], context)), mark(ascii((status.st_ino, context))), status.st_size)
        numbers = self._intake.ledger.bookmarks.get(str(mark(name)), []) if self._job.may_resume else []
        if len(numbers) < len(Bookmark._fields) - 1:
            return new, None
        old = Bookmark._make((*numbers[:7], tuple(numbers[7:])))
        has_grown = old.inode == new.inode and _SMALL < old.size < new.size and not parsing.is_compressed(path)
        return new, old if old.stamp == new.stamp or (has_grown and is_time(old.time)) else None

    def resume(self, branch: str, path: str, bookmark: Bookmark | None) -> bool:
        """Have the file read from its bookmark, if that can be done."""
        if not (bookmark and self._lines.resume(branch, bookmark.after)):
            return False
        self._read_from[path], self.time = bookmark, to_datetime(bookmark.time)
        return True

    def may_resume_at(self, branch: str, line: Line, *state: int) -> None:
        """Call it before the line is appended."""
        self._place = line, self._lines.last_line(branch), self.time, state

    def keep(self, name: str, new: Bookmark) -> None:
        """The bookmark, once its file has been read."""
        if self._place:
            (line, after, time, state), self._place = self._place, None
            new = Bookmark(*new[:3], line.number, line.offset, after, from_datetime(time), state)
        self._intake.ledger.bookmarks[str(mark(name))] = [*new[:-1], *new.state]

    def has_branch(self, name: str) -> bool:
        return name in self._intake.stored.tips

    def records(self, path: str) -> Iterator[tuple[Line, Record]]:
        """A line that is no JSON object costs that line only. Until the file ends, problems are reported as its."""
        job, outer, start = self._job, self._job.file, self._read_from.pop(path, Bookmark(0, 0, 0))
        job.file, on_read = path, job.on_read if path == outer else None
        try:
            with contextlib.closing(parsing.lines(path, on_read, start.number, start.offset)) as lines:
                for line in lines:
                    try:
                        record = line.parse()
                    except BadInput as error:
                        self._leave_out(line.number, str(error) if line.finished else "the last line is unfinished")
                        continue
                    if isinstance(record, dict):
                        yield line, record
                    else:
                        self._leave_out(line.number, "not a JSON object")
        except parsing.Truncated as error:
            job.warn(None, f"{error}; the rest is left out")
        job.file = outer

    def time_of(self, record: Record) -> datetime:
        """Its own, or else that of the one before. Call it for each in turn."""
        return self.at(time) if (time := parsing.time_or_none(record.get("timestamp"))) else self.time

    def at(self, time: datetime) -> datetime:
        """In the place of `time_of`, for a record that has its time elsewhere."""
        self.time = time
        if self._first is None or time < self._first:
            self._first = time
        return time

    def count_as_activity(self) -> None:
        """The line that `time_of` was last given. Bookkeeping does not make a session recent."""
        self._is_active = True
        if self._first and (self._last is None or self.time > self._last):
            self._last = self.time

    def append(self, branch: str, given: Given, line: Line | None) -> bool:
        """Returns whether the session has the line."""
        try:
            return self._lines.append(branch, given)
        except RefusedError as error:
            raise BadInput(str(error), line and line.number) from None
        except InvalidInputError as error:
            self._leave_out(line and line.number, str(error).partition(";")[0])
            return False

    def keep_result(self, name: str, path: str) -> None:
        """A tool's large output, as a page. Once, unless it was still being written; a deleted one stays away."""
        notes, note = self._intake.ledger.notes, str(mark(name))
        try:
            status = os.stat(path)
            if note in notes and (status.st_size <= notes[note] or name not in self._intake.stored.page_names):
                return
            if status.st_size > values.MAX_BYTES:
                raise BadInput("it is larger than 64 MiB")
            with parsing.open_bytes(path) as file:
                content: bytes | str = file.read()
        except (OSError, BadInput) as error:
            self.leave_out_file(path, getattr(error, "strerror", None) or str(error))
            return
        notes[note] = len(content)
        with contextlib.suppress(UnicodeDecodeError):
            content = content.decode() if isinstance(content, bytes) else content
        self._intake.require_writable()
        try:
            self._intake.replace_page(name, content, to_datetime(status.st_mtime_ns // 1000))
        except (InvalidInputError, RefusedError) as error:
            del notes[note]
            self.leave_out_file(path, str(error).partition(";")[0])

    def leave_out_file(self, path: str, why: str) -> None:
        self._job.warn(None, f"{self._job.mask.path(os.path.basename(path))!r} is left out: {why}")

    def describe(
        self, *, parent: str | None = None, created_at: datetime | None = None, data: Record | None = None
    ) -> None:
        """A session that has only its file's time, and nothing said, goes last in the order of writes."""
        created = created_at or self._first or self.time
        given = Description(data or {}, created, max(self._last or created, created), parent=parent)
        self._intake.describe(given if self._first or self._is_active else given._replace(written_at=to_datetime(1)))

    def _leave_out(self, line: int | None, cause: str) -> None:
        self._left_out += 1
        if self._left_out <= _MOST_WARNINGS:
            self._job.warn(line, f"{cause}; left out")
        elif self._left_out == _MOST_WARNINGS + 1:
            self._job.warn(line, "this and any further damaged lines of the session are left out too")


def first_text(records: Iterable[Record], field: str) -> str | None:
    return next((text for record in records if isinstance(text := record.get(field), str) and text), None)
