"""Imports files and folders: finds the files, detects each one's format, and goes on past those that are bad.

In a folder it takes *.json, *.jsonl and the other names that a format gives. It passes over hidden names, .git, empty
.jsonl files, and what a format says that its tool keeps beside its sessions. Other JSON is passed over too, unless it
is named as a tool names its sessions: then an error says what it lacks.

With `update`, a path that holds no session is only a warning, if another holds one.
"""

import contextlib
import dataclasses
import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sessiondb import arguments, toolbox
from sessiondb.engine import target
from sessiondb.engine.sqlite.store_files import StoreFiles
from sessiondb.errors import InvalidInputError
from sessiondb.store import Store
from sessiondb.transfer.dumps import restoring
from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.databases import Database, DatabaseFormat, open_database
from sessiondb.transfer.importing.job import SERVER_SIZE, Format, Job, Mask, Meter, Progress, Run
from sessiondb.transfer.importing.parsing import OnRead
from sessiondb.transfer.report import BadInput, ImportReport, NewerFormat, Problem

# By the name that users give. Detection tries them in this order.
_OF_TOOLS = {name: tool.module("importer").FORMAT for name, tool in toolbox.importing().items()}
FORMATS = {name: each for name, each in _OF_TOOLS.items() if isinstance(each, Format)} | {"dump": restoring.FORMAT}
# SQLite files. A folder is searched only for those of a usual name.
DATABASES = {name: each for name, each in _OF_TOOLS.items() if isinstance(each, DatabaseFormat)}
NAMES = [*_OF_TOOLS, "dump"]

_SUFFIXES = tuple(format.suffix for format in FORMATS.values())
_OTHER_FILES = {name for format in FORMATS.values() for name in format.other_files}
_OTHER_LOGS = {name for format in FORMATS.values() for name in format.other_logs}
_OTHER_NAMES = re.compile("|".join(filter(None, (format.other_names for format in FORMATS.values()))))
_DATABASE_NAMES = re.compile("|".join(filter(None, (format.usual_name for format in DATABASES.values()))))
_LINES_BEFORE_A_LATE_HEADER = 100
_MOST_TYPES_NAMED = 5


class _Found(NamedTuple):
    """A file that may hold sessions, or a path that could not be read."""

    path: str
    size: int
    named: bool  # by the caller, rather than met in a folder
    error: OSError | None = None


class NoSession(Problem):
    """A path that was given holds no session, or does not exist."""


class _NotBegun(Exception):
    """A file of lines has none yet. Its tool may be about to write the first."""

    def __init__(self, unfinished: int | None = None) -> None:
        self.unfinished = unfinished  # the number of a line that it has the start of


def import_files(
    db: Store,
    *paths: str | os.PathLike[str],
    format: str | None = None,
    scope: arguments.Scope = "",
    update: bool = False,
    again: bool = False,
    local_pids: bool = False,
    label_from: Sequence[str] = (),
    progress: Progress | None = None,
) -> ImportReport:
    """Import the sessions in files, or in all that lies under a folder. Sources never change.

    Each new session is stored whole or not at all, in `scope` if its source names none. One that is stored already is
    compared with its source, and with `update` gets what is new. What was erased from the store stays so, unless
    `again`. What is wrong with a file, or refused by the policy, goes into the report; only a failure of the store
    raises. Owners are UNKNOWN, unless `local_pids` says that the pids are this machine's. `progress` is called with the
    bytes done and their total.

    A path may be the URL of a framework's tables on PostgreSQL, which is always an update. `label_from` names the keys
    of a thread's metadata that become its labels.
    """
    if format is not None and format not in NAMES:
        raise InvalidInputError(f"format must be one of {', '.join(NAMES)}, or None to detect it")
    if isinstance(label_from, str):
        raise InvalidInputError("label_from must be a list of keys, as in ['user_id']")
    keys = tuple(arguments.labels(dict.fromkeys(label_from)))
    run = Run(db._scope(scope), bool(update or again), local_pids, bool(again), keys)
    given = [arguments.path(path, "a path to import") for path in paths]
    urls = [path for path in given if target.names_a_server(path)]
    plan = [(path, list(_find(path))) for path in given if path not in urls]
    meter = Meter(progress, sum(found.size for _, files in plan for found in files) + SERVER_SIZE * len(urls))
    report = ImportReport([], [], [], [])
    for url in urls:
        with meter.file(SERVER_SIZE) as on_read:
            _import_server(db, url, report, on_read, dataclasses.replace(run, update=True), format)
    own_files, empty = StoreFiles(db.location), []
    for path, files in plan:
        before, is_read = _outcomes(report), False
        for found in files:
            with meter.file(found.size) as on_read:
                if os.path.abspath(found.path) in run.read:
                    is_read = True
                elif run.update and found.named and isinstance(found.error, FileNotFoundError):
                    pass
                else:
                    _import(Job(db, found.path, report, on_read, run), found, format, own_files)
        if _outcomes(report) == before and not (is_read and before):
            cause = f"holds no {format + ' ' if format else ''}session" if os.path.exists(path) else "does not exist"
            empty.append(problem := NoSession(Mask(db).path(path), None, cause))
            report.errors.append(problem)
    if run.update and (report.imported or report.existing):  # one list of folders serves whichever tools someone has
        report.errors[:] = [problem for problem in report.errors if problem not in empty]
        report.warnings.extend(empty)
    if run.unknown:
        report.warnings.append(_drift(run))
    return report


def _drift(run: Run) -> Problem:
    """One line for the whole import, which shows that a tool's format has moved on."""
    types = [f"{type} ({count:,})" for type, count in run.unknown.most_common(_MOST_TYPES_NAMED)]
    more = f" and {len(run.unknown) - len(types):,} more" if len(run.unknown) > len(types) else ""
    cause = f"records of unknown types, here or in later files, are kept as asides: {', '.join(types)}{more}"
    return Problem(run.first_unknown, None, cause)


def _outcomes(report: ImportReport) -> int:
    return len(report.imported) + len(report.existing) + len(report.errors)


def _import(job: Job, found: _Found, format_name: str | None, own_files: StoreFiles) -> None:
    try:
        if found.error:
            raise found.error
        if job.file in own_files:
            raise BadInput("a file of the store itself")
        is_database = _DATABASE_NAMES.fullmatch(os.path.basename(job.file).lower())
        if format_name not in FORMATS and (found.named or is_database):
            with open_database(job.file) as database:
                if database:
                    _import_database(job, database, format_name)
                    return
        if format_name in DATABASES or (is_database and not found.named):  # and this is none, or is not wanted
            return
        wanted = FORMATS[format_name] if format_name else None
        format = (wanted or _detect(job.file)) if found.named else _format_in_folder(job, wanted)
        if format:
            format.load(job)
        elif found.named:
            raise BadInput(f"holds no session in a known format ({', '.join(NAMES)})")
    except _NotBegun as why:
        if why.unfinished:
            job.warn(why.unfinished, "its only line is unfinished; skipped")
    except (InvalidInputError, NewerFormat) as error:
        job.fail(getattr(error, "line", None), str(error))
    except OSError as error:
        job.fail(None, f"cannot be read: {error.strerror or error}")


def _import_database(job: Job, database: Database, wanted: str | None) -> None:
    taken = {name: tables for name, format in DATABASES.items() if (tables := format.tables(database))}
    if not taken:
        raise BadInput(f"a SQLite database, but with the tables of no known format ({', '.join(DATABASES)})")
    for name in taken if wanted is None else taken.keys() & {wanted}:
        try:
            DATABASES[name].load(job, database)
        except BadInput as error:
            job.fail(None, str(error))
    for table in sorted(set(database.columns).difference(*taken.values())):
        if not table.endswith("migrations") and not database.is_empty(table):
            job.warn(None, f"table {job.quote(table)} is not imported")


def _import_server(db: Store, url: str, report: ImportReport, on_read: OnRead, run: Run, wanted: str | None) -> None:
    with target.needing_psycopg():
        from sessiondb.engine.postgres.address import Address
        from sessiondb.transfer.importing.postgres import Server
    job = Job(db, (address := Address(url)).location, report, on_read, run)
    loads = {name: each.load_server for name, each in DATABASES.items() if each.load_server and wanted in (None, name)}
    try:
        with contextlib.closing(Server(address)) as server:
            if not sum(load(job, server) for load in loads.values()):
                raise BadInput(f"has the tables of no known format ({', '.join(loads)}); is ?schema=NAME missing?")
    except BadInput as error:
        job.fail(None, str(error))


def _format_in_folder(job: Job, wanted: Format | None) -> Format | None:
    """Tools keep settings and logs beside their sessions, so here a wanted format selects files instead."""
    name = os.path.basename(job.file).lower()
    try:
        format = _detect(job.file)
    except BadInput:
        if wanted and not name.endswith(wanted.suffix):
            return None
        raise
    if format is None and name.endswith(".jsonl") and name not in _OTHER_LOGS:
        known = ", ".join(key for key in FORMATS if FORMATS[key].suffix == ".jsonl")
        job.warn(None, f"does not begin with the header of a known format ({known}); skipped")
    return format if wanted in (None, format) else None


def _detect(path: str) -> Format | None:
    """By content, or else by name: a session that lacks the fields it is known by must be reported, not skipped."""
    try:
        return _by_content(path) or _by_name(path)
    except BadInput:
        if (format := _by_name(path)) and format.late_header:
            return format
        raise


def _by_name(path: str) -> Format | None:
    stem, suffix = os.path.splitext(os.path.basename(path).removesuffix(".zst"))
    for format in FORMATS.values():
        if format.usual_name and suffix.lower() == format.suffix and re.fullmatch(format.usual_name, stem):
            return format
    return None


def _by_content(path: str) -> Format | None:
    """None for JSON that is something else, and for an empty document. Raises `BadInput` if it is not JSON at all."""
    is_lines = ".jsonl" in os.path.basename(path).lower()
    with contextlib.closing(parsing.lines(path)) as lines:
        if (first := next(lines, None)) is None:
            if is_lines:
                raise _NotBegun
            return None
        with contextlib.suppress(BadInput):
            return _recognising(first.parse())
        if is_lines and not first.finished and first.text.startswith("{"):
            raise _NotBegun(first.number)
        for line in itertools.islice(lines, _LINES_BEFORE_A_LATE_HEADER) if is_lines else ():
            if format := _late(line):  # first, as a long file of lines would be read whole for nothing
                return format
        try:
            return _recognising(parsing.document(path))
        except BadInput:
            if format := next(filter(None, map(_late, itertools.islice(lines, _LINES_BEFORE_A_LATE_HEADER))), None):
                return format
            raise


def _late(line: parsing.Line) -> Format | None:
    with contextlib.suppress(BadInput):
        if (format := _recognising(line.parse())) and format.late_header:
            return format
    return None


def _recognising(value: object) -> Format | None:
    if not isinstance(value, dict):
        return None
    return next((format for format in FORMATS.values() if format.recognises(value)), None)


def _find(path: str) -> Iterator[_Found]:
    """In order of name. Links are followed, but no folder is entered twice."""
    entered: set[tuple[int, int]] = set()
    waiting = [path]
    while waiting:
        current = waiting.pop()
        named = current == path
        try:
            status = os.stat(current)
            if stat.S_ISDIR(status.st_mode):
                if (status.st_dev, status.st_ino) not in entered:
                    entered.add((status.st_dev, status.st_ino))
                    waiting += sorted(_worth_a_look(current), reverse=True)
            elif named or stat.S_ISREG(status.st_mode):
                yield _Found(current, status.st_size, named)
        except OSError as error:
            yield _Found(current, 0, named, error)


def _worth_a_look(folder: str) -> Iterator[str]:
    names = os.listdir(folder)
    other_folders = {".git"}.union(*(format.other_folders(names) for format in FORMATS.values()))
    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            if name not in other_folders:
                yield path
        elif _may_be_a_session(name.lower()):
            yield path


def _may_be_a_session(name: str) -> bool:
    if name.startswith(".") or name in _OTHER_FILES:
        return False
    return name.endswith(_SUFFIXES) or bool(_OTHER_NAMES.fullmatch(name) or _DATABASE_NAMES.fullmatch(name))
