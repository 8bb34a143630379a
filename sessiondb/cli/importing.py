"""`import` and `restore`: sessions from files. They load the formats late, so that other commands need not."""

import sys
from typing import TYPE_CHECKING

import click

from sessiondb import InvalidInputError
from sessiondb.cli import options, output, progress, stores, words
from sessiondb.cli.exits import Failure, Status

if TYPE_CHECKING:
    from sessiondb.formats import ImportReport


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

    with stores.to_fill(options.target()) as db, progress.showing("Importing") as tell:
        report = formats.import_files(db, *paths, format=format, local_pids=local_pids, progress=tell)
    _finish(report, "Imported")


@click.command()
@click.argument("file")
@options.common
def restore(file: str) -> None:
    """Restore the sessions of a dump.

    A name that exists is left as it is, and a truncated dump is refused. The store is created if there is none.
    """
    from sessiondb import formats

    with stores.to_fill(options.target()) as db, progress.showing("Restoring") as tell:
        try:
            report = formats.restore(db, file, progress=tell)
        except InvalidInputError as error:  # the file is wrong, not the command line
            raise Failure(str(error)) from error
    _finish(report, "Restored")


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
