"""Reads a pi file into a session."""

import contextlib
import os

from sessiondb.core.importing.intake import Intake
from sessiondb.formats.importing.job import Job
from sessiondb.formats.importing.parsing import lines
from sessiondb.formats.report import at_line
from sessiondb.formats.tools.pi.header import find_header
from sessiondb.formats.tools.pi.journal import JournalReader
from sessiondb.formats.tools.pi.layout import Origin
from sessiondb.formats.tools.pi.tree import TreeReader


def load(job: Job) -> None:
    source = job.transcript("pi", [job.file], root=None)
    with contextlib.closing(lines(job.file)) as first_lines:
        header = find_header(job, first_lines)
    reader = JournalReader if header.version == 4 else TreeReader

    def fill(intake: Intake) -> None:
        with contextlib.closing(lines(job.file, job.on_read)) as every:
            reader(job, intake, header).read(line for line in every if line.number > header.line)

    began = header.fields.get("createdAt" if header.version == 4 else "timestamp")
    source = source._replace(root=(header.id, began), parent=Origin(header.fields).parent)
    if not job.file.lower().endswith(".jsonl") and ".jsonl." in os.path.basename(job.file):  # reset or deleted
        source = source._replace(modified=-1)
    with at_line(header.line):
        job.add(header.scope, header.id, fill, source, header.line)
