"""`import`, `restore`, `export` and `dump`. They load the formats late, so that other commands need not."""

import codecs
import contextlib
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import click

from sessiondb import InvalidInputError, Session, StorageError, Store, toolbox
from sessiondb.cli import options, output, reports, stores, words
from sessiondb.cli.exits import Failure, Status, is_closed_pipe
from sessiondb.engine.target import names_a_server

if TYPE_CHECKING:
    from sessiondb.formats import ImportReport
    from sessiondb.transfer.importing.job import Progress

_LARGEST_TRIAL = 8 * 1024 * 1024
_READABLE = ("markdown", "html")


class _TriedEnough(Exception):
    """Ends the trial of an import, which goes well so far."""


@click.command("import")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option(
    "--format",
    type=click.Choice([*toolbox.importing(), "dump"]),
    help="Read files as this format, and take only such files from folders; with no PATH, only this tool's.",
)
@click.option(
    "--scope", metavar="SCOPE", default="", help="For sessions whose source names none, as a framework's database."
)
@click.option("--update", is_flag=True, help="Add the turns that a stored session lacks. Nothing is removed.")
@click.option("--again", is_flag=True, help="As --update, and bring back the sessions and turns that were deleted.")
@click.option(
    "--local-pids", is_flag=True, help="The files' pids are this machine's, so a session ends when its owner does."
)
@click.option(
    "--label-from", metavar="KEY", multiple=True, help="Label each thread by this key of its metadata. May be repeated."
)
def import_(
    paths: tuple[str, ...],
    format: str | None,
    scope: str,
    update: bool,
    again: bool,
    local_pids: bool,
    label_from: tuple[str, ...],
) -> None:
    """Import sessions from other tools' files, folders or databases.

    A PATH may be the postgresql:// URL of a framework's tables, which are only read. Run it again to catch up.

    With no PATH, update from the folders of each known tool that is installed, and print a line for each.

    Each new session lands whole or not at all. One that exists is left as it is without --update, with a warning if
    its source differs. A bad file does not stop the rest. The store is created if there is none.
    """
    from sessiondb import formats
    from sessiondb.cli import installed

    load = partial(formats.import_files, scope=scope, update=update or not paths, again=again, local_pids=local_pids)
    if paths:
        _fill(
            lambda db, tell: load(db, *paths, format=format, label_from=label_from, progress=tell),
            "Importing",
            partial(_finish, did="Imported", lists_skipped=not (update or again or any(map(names_a_server, paths)))),
        )
    else:
        tools = installed.Tools(format)
        _fill(partial(tools.load, load), "Importing", tools.finish)


@click.command()
@click.argument("file")
def restore(file: str) -> None:
    """Restore the sessions of a dump.

    A name that exists is left as it is, and a truncated dump is refused. The store is created if there is none.
    """
    from sessiondb.transfer.dumps import restoring

    verified: restoring.Verified = {}  # kept from the trial, as verifying a dump is much of the work

    def load(db: Store, tell: "Progress") -> "ImportReport":
        try:
            return restoring.restore_with_cache(db, file, tell, verified)
        except InvalidInputError as error:  # the file is wrong, not the command line
            raise Failure(str(error)) from error

    _fill(load, "Restoring", partial(_finish, did="Restored"))


def _fill(
    load: "Callable[[Store, Progress], ImportReport]", doing: str, finish: "Callable[[ImportReport], None]"
) -> None:
    """If there is no store yet, `load` is first tried in memory, so that a job that only fails does not create one."""

    def try_out(trial: Store) -> None:
        """Ends the command if there would be errors and no session."""

        def watch(done: int, total: int) -> None:
            tell(done, total)
            so_far = trial.stats()
            if so_far.sessions > 1 or so_far.file_bytes > _LARGEST_TRIAL:  # the newest session may yet be rolled back
                raise _TriedEnough

        with contextlib.suppress(_TriedEnough):
            with output.progress("Checking") as tell:
                report = load(trial, watch)
            if report.errors and not report.imported:
                finish(report)

    with stores.to_fill(try_out) as db, output.progress(doing) as tell:
        report = load(db, tell)
    finish(report)


def _finish(report: "ImportReport", did: str, *, lists_skipped: bool = True) -> None:
    from sessiondb.transfer.report import Erased, Updated

    try:
        for name in report.imported:
            output.say(f"{'Updated' if isinstance(name, Updated) else did} session {words.name(*name)}")
        for name in report.existing if lists_skipped else ():
            why = "it was deleted, and only --again brings it back" if isinstance(name, Erased) else "the name is taken"
            output.say(f"Skipped session {words.name(*name)} from {name.file!r}: {why}")
        sys.stdout.flush()
    finally:  # what was left out must be told, even if stdout's reader has gone
        reports.tell_problems(report)
    output.say(f"{did} {reports.summary(report)}.")
    if report.errors:
        raise click.exceptions.Exit(Status.FAILED)


_output = click.option("--output", "-o", "file", metavar="FILE", help="Write this file. Default: standard output.")
_force = click.option("--force", is_flag=True, help="Replace FILE if it exists.")


@click.command()
@click.argument("id")
@options.one_scope
@click.option(
    "--format",
    type=click.Choice([*toolbox.exporting(), "json", *_READABLE]),
    required=True,
    help="markdown and html are for people. pi is version 3, which the pi CLI resumes. json is a dump of it.",
)
@_output
@_force
@click.option("--keep-secrets", is_flag=True, help="Do not redact keys, tokens and passwords in markdown and html.")
def export(id: str, scope: str, format: str, file: str | None, force: bool, keep_secrets: bool) -> None:
    """Export a session to read, to resume, or as JSON Lines.

    Missing folders are made. Claude Code's subagents and tool results go beside FILE, and --force replaces those too.
    What the format cannot hold, and how much was redacted, is reported on stderr.
    """
    from sessiondb import formats

    with stores.to_read() as db:
        session = stores.find(db, id, scope)
        if file is None and sys.stdout.isatty():
            _point_to_usual_path(session, format)
        with _destination(file, force, db, is_json=format not in _READABLE) as target:
            losses = formats.export_session(
                db,
                session.id,
                target,
                format=format,
                scope=session.scope,
                overwrite=force,
                keep_secrets=keep_secrets,
                policy=options.policy(),
            )
    for loss in losses:
        output.complain(f"warning: {loss}")


def _point_to_usual_path(session: Session, format: str) -> None:
    """A session of several files is of no use on a screen."""
    from sessiondb.transfer.exporting import exporter_of

    if (exporter := exporter_of(format)) and (folder := exporter.folder):
        path = folder.usual_path(session)
        quoted = f'"{path}"' if os.name == "nt" else shlex.quote(path)
        raise Failure(
            f"nothing was exported; add `--output {quoted}` to put it where {folder.tool} looks for it, "
            "or `--output -` to print it",
            Status.USAGE,
        )


@click.command()
@options.label_filter
@_output
@_force
def dump(labels: tuple[str, ...], file: str | None, force: bool) -> None:
    """Write the store as JSON Lines, for restore.

    It is one commit's state, without claims or directories. Writers go on meanwhile.
    """
    from sessiondb import formats

    wanted = options.wanted_labels(labels)
    with stores.to_read() as db, _destination(file, force, db) as target:
        formats.dump(db, target, overwrite=force, labels=wanted)
    options.warn_of_unfiltered_copy()


@contextlib.contextmanager
def _destination(file: str | None, force: bool, db: Store, *, is_json: bool = True) -> Iterator[str | BinaryIO]:
    """A file that is safe to write, or else stdout. What is not JSON must have no control characters."""
    if file is not None and file != "-":
        _require_safe(file, force, db)
        yield file
        return
    try:
        yield cast(BinaryIO, _JsonAsAscii()) if is_json and sys.stdout.isatty() else sys.stdout.buffer
    except StorageError as error:
        if isinstance(error.__cause__, OSError) and is_closed_pipe(error.__cause__):  # it has an exit status of its own
            raise error.__cause__ from None
        raise


def _require_safe(file: str, force: bool, db: Store) -> None:
    from sessiondb.engine.sqlite.store_files import StoreFiles

    if file in StoreFiles(db.location):
        raise Failure(f"{file!r} is one of the store's own files; choose another path")
    # A device could be a terminal, which would get the stored text unescaped.
    if not os.path.basename(file) or (os.path.exists(file) and not os.path.isfile(file)):
        raise Failure(f"{file!r} is not a regular file; name one, or leave out -o to write to standard output")
    if os.path.lexists(file) and not force:
        raise Failure(f"{file!r} exists; choose another path, or pass --force")


class _JsonAsAscii(io.RawIOBase):
    """Takes JSON in UTF-8, and prints the same JSON with nothing in it that a terminal would obey."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        sys.stdout.write(re.sub(r"[^\n -~]+", lambda run: json.dumps(run[0])[1:-1], self._decoder.decode(data)))
        return len(data)
