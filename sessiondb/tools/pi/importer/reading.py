"""Reads a pi file into a session."""

import contextlib
import os
from functools import partial
from pathlib import PureWindowsPath

from sessiondb.tools.pi.importer.header import find_header
from sessiondb.tools.pi.importer.journal import JournalReader
from sessiondb.tools.pi.importer.tree import TreeReader
from sessiondb.tools.pi.mapping import Origin, is_header
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.parsing import lines
from sessiondb.transfer.importing.transcripts import first_records, lineage
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.report import at_line


def load(job: Job) -> None:
    source = job.transcript("pi", [job.file], root=None)
    with contextlib.closing(lines(job.file)) as first_lines:
        header = find_header(job, first_lines)
    reader = JournalReader if header.version == 4 else TreeReader

    def fill(intake: Intake) -> None:
        with contextlib.closing(lines(job.file, job.on_read)) as every:
            reader(job, intake, header).read(line for line in every if line.number > header.line)

    began = header.fields.get("createdAt" if header.version == 4 else "timestamp")
    origins = lineage(Origin(header.fields), partial(_origin_of_parent, os.path.dirname(job.file)))
    source = source._replace(root=(header.id, began), ancestors=tuple(filter(None, (each.parent for each in origins))))
    if not job.file.lower().endswith(".jsonl") and ".jsonl." in os.path.basename(job.file):  # reset or deleted
        source = source._replace(modified=-1)
    with at_line(header.line):
        job.add(header.scope, header.id, fill, source, header.line)


def _origin_of_parent(folder: str, origin: Origin) -> Origin | None:
    """Its file is sought in the same folder, and in its project's beside that, as the path may be another machine's."""
    named = PureWindowsPath(origin.parent_path or "")  # which takes either kind of slash
    paths = os.path.join(folder, named.name), os.path.join(folder, os.pardir, named.parent.name, named.name)
    records = (record for path in filter(os.path.isfile, paths) for record in first_records(path))
    return next(map(Origin, filter(is_header, records)), None)
