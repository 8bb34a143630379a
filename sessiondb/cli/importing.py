"""`import` and `restore`: sessions from files. They load the formats late, so that other commands need not."""

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from sessiondb import InvalidInputError, Store
from sessiondb.cli import options, output, progress, stores, words
from sessiondb.cli.exits import Failure, Status

if TYPE_CHECKING:
    from sessiondb.formats import ImportReport
    from sessiondb.formats.importing.job import Progress

_LARGEST_TRIAL = 8 * 1024 * 1024


class _TriedEnough(Exception):
    """Ends the trial of an import, which goes well so far."""


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--format",
    type=click.Choice(["pi", "chrome-agent", "dure", "lean-ctx", "dump"]),
    help="Read files as this format, and take only such files from folders. Default: detect it.",
)
@click.option(
    "--local-pids", is_flag=True, help="The files' pids are this machine's, so a session ends when its owner does."
)
@options.common
def import_(paths: tuple[str, ...], format: str | None, local_pids: bool) -> None:
    """Import sessions from other tools' files or folders.

    Each session lands whole or not at all, and a name that exists is left as it is. A bad file does not stop the
    rest. The store is created if there is none.
    """
    from sessiondb import formats

    def load(db: Store, tell: "Progress | None") -> "ImportReport":
        return formats.import_files(db, *paths, format=format, local_pids=local_pids, progress=tell)

    _fill(load, "Importing", "Imported")


@click.command()
@click.argument("file")
@options.common
def restore(file: str) -> None:
    """Restore the sessions of a dump.

    A name that exists is left as it is, and a truncated dump is refused. The store is created if there is none.
    """
    from sessiondb.formats.dumps import restoring

    verified: restoring.Verified = {}  # checking a dump is much of the work, which a trial must not double

    def load(db: Store, tell: "Progress | None") -> "ImportReport":
        try:
            return restoring.restore_with_cache(db, file, tell, verified)
        except InvalidInputError as error:  # the file is wrong, not the command line
            raise Failure(str(error)) from error

    _fill(load, "Restoring", "Restored")


def _fill(load: "Callable[[Store, Progress | None], ImportReport]", doing: str, did: str) -> None:
    def try_out(trial: Store) -> None:
        """Ends the command if there would be errors and no session."""

        def watch(done: int, total: int) -> None:
            if tell:
                tell(done, total)
            so_far = trial.stats()
            if so_far.sessions > 1 or so_far.file_bytes > _LARGEST_TRIAL:  # the newest session may yet be rolled back
                raise _TriedEnough

        with contextlib.suppress(_TriedEnough):
            with progress.showing("Checking") as tell:
                report = load(trial, watch)
            if report.errors and not report.imported:
                _finish(report, did)

    with stores.to_fill(options.target(), try_out) as db, progress.showing(doing) as tell:
        report = load(db, tell)
    _finish(report, did)


def _finish(report: "ImportReport", did: str) -> None:
    try:
        for name in report.imported:
            output.say(f"{did} session {words.name(*name)}")
        for name in report.existing:
            output.say(f"Skipped session {words.name(*name)} from {name.file!r}: the name is taken")
        sys.stdout.flush()
    finally:  # what was left out must be told, even if stdout's reader has gone
        for problem in report.warnings:
            output.complain(f"warning: {problem}")
        for problem in report.errors:
            output.complain(f"error: {problem}")
    output.say(
        f"{did} {words.count(len(report.imported), 'session')} and skipped {len(report.existing)}, "
        f"with {words.count(len(report.warnings), 'warning')} and {words.count(len(report.errors), 'error')}."
    )
    if report.errors:
        raise click.exceptions.Exit(Status.FAILED)
