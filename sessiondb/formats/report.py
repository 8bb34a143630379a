"""What an import did, and what each format's module is given to do it with."""

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from sessiondb.core.loading import SessionLoader, load_session
from sessiondb.errors import ExistsError, InvalidInputError, PolicyChangedError, RefusedError, VersionError
from sessiondb.formats.masking import Mask
from sessiondb.records import to_datetime
from sessiondb.store import Store


class Problem(NamedTuple):
    file: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}" if self.line is None else f"{self.file}, line {self.line}: {self.cause}"


class Existing(tuple[str, str]):
    """The (scope, id) of a session that was left out as its name is taken, and the `file` that has it."""

    file: str


class ImportReport(NamedTuple):
    """Names are (scope, id). With a warning something was left out or in doubt; with an error a session is missing.

    What the store's policy stops is masked, in names and paths too.
    """

    imported: list[tuple[str, str]]
    existing: list[Existing]
    warnings: list[Problem]
    errors: list[Problem]


class BadInput(InvalidInputError):
    """A file's content cannot be imported."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class NewerFormat(VersionError):
    """It is the file that is too new, not the store."""


@contextlib.contextmanager
def at_line(line: int) -> Iterator[None]:
    """Gives a refusal by the store the line that caused it."""
    try:
        yield
    except (InvalidInputError, RefusedError) as error:
        raise BadInput(str(error), getattr(error, "line", None) or line) from None


class Job:
    """The import of one file. Text from it goes into a message only through `quote`."""

    def __init__(
        self, db: Store, file: str, report: ImportReport, *, on_read: Callable[[int], object], local_pids: bool = False
    ) -> None:
        self.db, self.file, self.report, self.local_pids = db, file, report, local_pids
        self.on_read = on_read  # told how many bytes of the file have been read
        self.mask = Mask(db)

    def quote(self, text: str) -> str:
        return f"{self.mask.name(text)!r:.80}"

    def problem(self, line: int | None, cause: str) -> Problem:
        return Problem(self.mask.path(self.file), line, cause)

    def warn(self, line: int | None, cause: str) -> None:
        self.report.warnings.append(self.problem(line, cause))

    def fail(self, line: int | None, cause: str) -> None:
        self.report.errors.append(self.problem(line, cause))

    def skip(self, shown: tuple[str, str]) -> None:
        existing = Existing(shown)
        existing.file = self.mask.path(self.file)
        self.report.existing.append(existing)

    def modified_at(self) -> datetime:
        return to_datetime(os.stat(self.file).st_mtime_ns // 1000)

    def add(self, scope: str, id: str, fill: Callable[[SessionLoader], object], line: int | None = None) -> None:
        """Land one session, whole or not at all. If the name is taken, that is reported and `fill` is not called."""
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
