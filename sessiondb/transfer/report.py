"""What an import reports, and the errors that become part of a report."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from sessiondb.errors import InvalidInputError, RefusedError, VersionError


class Problem(NamedTuple):
    """A warning or an error about a file."""

    file: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}" if self.line is None else f"{self.file}, line {self.line}: {self.cause}"


class Existing(tuple[str, str]):
    """The (scope, id) of a session that was left out as its name is taken, and the `file` that has it."""

    file: str


class Erased(Existing):
    """One that was left out as it was deleted from the store."""


class Updated(tuple[str, str]):
    """The (scope, id) of a session that was there already, and has been added to."""


class ImportReport(NamedTuple):
    """What an import or a restore did. Names are (scope, id).

    With a warning something was left out or in doubt; with an error a session is missing.
    What the store's policy stops is masked, in names and paths too.
    """

    imported: list[tuple[str, str]]
    existing: list[Existing]
    warnings: list[Problem]
    errors: list[Problem]

    @property
    def updated(self) -> list[tuple[str, str]]:
        """Those of `imported` that were there already, and have been added to."""
        return [name for name in self.imported if isinstance(name, Updated)]

    @property
    def erased(self) -> list[Existing]:
        """Those of `existing` that were imported once, and have been deleted."""
        return [name for name in self.existing if isinstance(name, Erased)]


class BadInput(InvalidInputError):
    """A file's content cannot be imported."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class Unreadable(BadInput):
    """The server has failed or refused, so going on with its other sessions would be of no use."""


class NewerFormat(VersionError):
    """A file is of a later version than this release reads."""


@contextlib.contextmanager
def at_line(line: int) -> Iterator[None]:
    """Gives a refusal by the store the line that caused it."""
    try:
        yield
    except (InvalidInputError, RefusedError) as error:
        raise BadInput(str(error), getattr(error, "line", None) or line) from None
