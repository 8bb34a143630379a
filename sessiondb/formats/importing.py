"""Imports files and folders, going on past those that are bad."""

import os

from sessiondb import arguments
from sessiondb.errors import InvalidInputError
from sessiondb.formats import detecting, finding, own_files
from sessiondb.formats.detecting import FORMATS, Format
from sessiondb.formats.finding import Found
from sessiondb.formats.masking import Mask
from sessiondb.formats.progress import Meter, Progress
from sessiondb.formats.report import BadInput, ImportReport, Job, NewerFormat, Problem
from sessiondb.store import Store


def import_files(
    db: Store,
    *paths: str | os.PathLike[str],
    format: str | None = None,
    local_pids: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Import the sessions in files, or in all that lies under a folder. Sources and stored sessions never change.

    Each session lands whole or not at all. What is wrong with a file, or refused by the policy, goes into the report;
    only a failure of the store raises. Owners are UNKNOWN, unless `local_pids` says that the pids are this machine's.
    `progress` is called with the bytes done and their total.
    """
    if format is not None and (not isinstance(format, str) or format not in FORMATS):
        raise InvalidInputError(f"format must be one of {', '.join(FORMATS)}, or None to detect it")
    given = [arguments.path(path, "a path to import") for path in paths]
    plan = [(path, list(finding.find(path))) for path in given]
    meter = Meter(progress, sum(found.size for _, files in plan for found in files))
    report = ImportReport([], [], [], [])
    for path, files in plan:
        before = _outcomes(report)
        for found in files:
            with meter.file(found.size) as on_read:
                job = Job(db, found.path, report, local_pids=local_pids, on_read=on_read)
                _import(job, found, FORMATS[format] if format else None)
        if _outcomes(report) == before:
            cause = f"holds no {format + ' ' if format else ''}session"
            report.errors.append(Problem(Mask(db).path(path), None, cause))
    return report


def _outcomes(report: ImportReport) -> int:
    return len(report.imported) + len(report.existing) + len(report.errors)


def _import(job: Job, found: Found, wanted: Format | None) -> None:
    try:
        if found.error:
            raise found.error
        if own_files.belongs_to_store(job.db, job.file):
            raise BadInput("a file of the store itself")
        if format := _format_of_named(job, wanted) if found.named else _format_in_folder(job, wanted):
            format.load(job)
    except (InvalidInputError, NewerFormat) as error:
        job.fail(getattr(error, "line", None), str(error))
    except OSError as error:
        job.fail(None, f"cannot be read: {error.strerror or error}")


def _format_of_named(job: Job, wanted: Format | None) -> Format:
    if format := wanted or detecting.by_content(job.file) or detecting.by_name(job.file):
        return format
    raise BadInput(f"holds no session in a known format ({', '.join(FORMATS)})")


def _format_in_folder(job: Job, wanted: Format | None) -> Format | None:
    """Tools keep settings and logs beside their sessions, so here a wanted format selects files instead."""
    name = job.file.lower()
    try:
        format = detecting.by_content(job.file) or detecting.by_name(job.file)
    except BadInput:
        if wanted and not name.endswith(wanted.suffix):
            return None
        raise
    if format is None and name.endswith(".jsonl"):
        job.warn(None, "does not begin with the header of a pi session or a dump; skipped")
    return format if wanted in (None, format) else None
