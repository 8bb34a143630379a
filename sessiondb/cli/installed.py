"""`import` with no path: from the folders of the tools that this user has."""

import os
from collections.abc import Callable

import click

from sessiondb import Store
from sessiondb.cli import output, reports
from sessiondb.cli.exits import Failure, Status
from sessiondb.formats import ImportReport
from sessiondb.transfer.files import DATABASES, FORMATS, NoSession
from sessiondb.transfer.importing.job import Progress


class Tools:
    """The tools that have folders of their own, or `only` one of them. At least one is installed."""

    def __init__(self, only: str | None) -> None:
        known = {name: folders for name, format in (FORMATS | DATABASES).items() if (folders := format.homes())}
        if only and only not in known:
            raise Failure(f"--format {only} needs a PATH; only {', '.join(sorted(known))} need none", Status.USAGE)
        self._homes = {name: known[name] for name in sorted(known) if only in (None, name)}
        self._reports: dict[str, ImportReport] = {}
        every = [folder for folders in self._homes.values() for folder in folders]
        if all(map(_is_missing, every)):
            raise Failure(f"found no tool's sessions: {_none_of(every)}; give the PATH to import", Status.NOT_FOUND)

    def load(self, import_files: Callable[..., ImportReport], db: Store, tell: Progress) -> ImportReport:
        """Returns the report of them all."""
        whole = ImportReport([], [], [], [])
        for name, folders in self._homes.items():
            if not all(map(_is_missing, folders)):
                report = self._reports[name] = import_files(db, *folders, format=name, progress=tell)
                for problems in (report.warnings, report.errors):  # a tool need not have been used yet
                    problems[:] = [problem for problem in problems if not isinstance(problem, NoSession)]
                whole.imported.extend(report.imported)
                whole.warnings.extend(report.warnings)
                whole.errors.extend(report.errors)
        return whole

    def finish(self, whole: ImportReport) -> None:
        reports.tell_problems(whole)
        for name, folders in self._homes.items():
            if name in self._reports:
                output.say(f"{name}: imported {reports.summary(self._reports[name])}.")
            else:
                output.say(f"{name}: not found; {_none_of(folders)}.")
        if whole.errors:
            raise click.exceptions.Exit(Status.FAILED)


def _is_missing(folder: str) -> bool:
    """One that cannot be reached is not: the import says what is wrong with it."""
    try:
        os.stat(folder)
    except (FileNotFoundError, NotADirectoryError, ValueError):  # the last: no folder can have that name
        return True
    except OSError:
        pass
    return False


def _none_of(folders: list[str]) -> str:
    return f"there is no {' or '.join(map(repr, folders))}"
