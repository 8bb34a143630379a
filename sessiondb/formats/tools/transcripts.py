"""What the readers of Claude Code's and Codex's transcripts share: files of JSON lines, each kept as it is."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, TypeAlias

from sessiondb.core.importing.loader import SessionLoader
from sessiondb.core.loading import Description
from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.formats.importing import parsing
from sessiondb.formats.importing.job import Job
from sessiondb.formats.importing.parsing import Line
from sessiondb.formats.report import BadInput

Record: TypeAlias = dict[str, Any]

UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"

_MOST_WARNINGS = 100  # about the lines of one session
_FIRST_LINES = 100


def first_records(path: str) -> Iterator[Record]:
    """The objects among a file's first lines."""
    with contextlib.closing(parsing.lines(path)) as lines, contextlib.suppress(parsing.Truncated):
        for _, line in zip(range(_FIRST_LINES), lines, strict=False):
            with contextlib.suppress(BadInput):
                if isinstance(record := line.parse(), dict):
                    yield record


def files_in(folder: str) -> Iterator[str]:
    """At any depth. None if there is no such folder."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    for parent, _, names in os.walk(folder, onerror=fail):
        yield from (os.path.join(parent, name) for name in names)


class TranscriptWriter:
    """Passes the lines of one session's files to its loader, and keeps its times."""

    def __init__(self, job: Job, loader: SessionLoader, started: datetime | None = None) -> None:
        """`started` is the time of the lines before the first that has one."""
        self._job, self._loader = job, loader
        self._time = started or job.modified_at()
        self._first = self._last = started
        self._left_out = 0

    def records(self, path: str) -> Iterator[tuple[Line, Record]]:
        """A line that is no JSON object costs that line only. Until the file ends, problems are reported as its."""
        job, outer = self._job, self._job.file
        job.file = path
        try:
            with contextlib.closing(parsing.lines(path, job.on_read if path == outer else None)) as lines:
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

    def append(
        self, branch: str, record: Record, line: Line | None = None, id: str | None = None, *, is_repeat: bool = False
    ) -> int:
        """Returns the number of the branch's last entry. A record with no time takes that of the one before."""
        if time := parsing.time_or_none(record.get("timestamp")):
            self._time = time
            if self._last is None or time > self._last:
                self._last = time
            if self._first is None or time < self._first:
                self._first = time
        try:
            self._loader.append(branch, record, self._time, id, text=line and line.text.strip(), is_repeat=is_repeat)
        except RefusedError as error:
            raise BadInput(str(error), line and line.number) from None
        except InvalidInputError as error:
            self._leave_out(line and line.number, str(error).partition(";")[0])
        return self._loader.tip(branch)

    def describe(self, *, parent: str | None = None, created_at: datetime | None = None) -> None:
        created = created_at or self._first or self._time
        self._loader.describe(Description({}, created, max(self._last or created, created), parent=parent))

    def _leave_out(self, line: int | None, cause: str) -> None:
        self._left_out += 1
        if self._left_out <= _MOST_WARNINGS:
            self._job.warn(line, f"{cause}; left out")
        elif self._left_out == _MOST_WARNINGS + 1:
            self._job.warn(line, "this and any further damaged lines of the session are left out too")


def first_text(records: Iterable[Record], field: str) -> str | None:
    return next((text for record in records if isinstance(text := record.get(field), str) and text), None)
