"""Reads a pi file into a session."""

import contextlib

from sessiondb.core.importing.loader import SessionLoader
from sessiondb.formats.importing.job import Job
from sessiondb.formats.importing.parsing import lines
from sessiondb.formats.report import at_line
from sessiondb.formats.tools.pi.header import find_header
from sessiondb.formats.tools.pi.journal import JournalReader
from sessiondb.formats.tools.pi.tree import TreeReader


def load(job: Job) -> None:
    stamp = job.stamp([job.file]) if job.update else None  # else a session has only its file's pages
    with contextlib.closing(lines(job.file)) as first_lines:
        header = find_header(job, first_lines)
    reader = JournalReader if header.version == 4 else TreeReader

    def fill(loader: SessionLoader) -> None:
        with contextlib.closing(lines(job.file, job.on_read)) as every:
            reader(job, loader, header).read(line for line in every if line.number > header.line)

    with at_line(header.line):
        job.add(header.scope, header.id, fill, header.line, stamp=stamp)
