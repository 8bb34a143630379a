"""pi's session files, versions 1 to 4. docs/pi.md has the mapping."""

import contextlib
from collections.abc import Iterator

from sessiondb.formats.pi import headers
from sessiondb.formats.pi.read_v3 import TreeReader
from sessiondb.formats.pi.read_v4 import JournalReader
from sessiondb.formats.report import BadInput, Job, at_line
from sessiondb.formats.text import Line, lines


def recognises(first: object) -> bool:
    """Whether a file's first line is a pi header, even of a version that `load` refuses."""
    return headers.is_header(first)


def load(job: Job) -> None:
    """Import the session in `job.file`. Raises `BadInput`, with nothing written, if it is refused."""
    with contextlib.closing(lines(job.file, job.on_read)) as rest:
        header = _find_header(job, rest)
        with at_line(header.line):
            reader = JournalReader if header.version == 4 else TreeReader
            job.add(header.scope, header.id, lambda loader: reader(job, loader, header).read(rest), header.line)


def _find_header(job: Job, rest: Iterator[Line]) -> headers.Header:
    """Before version 4, pi passes over malformed lines even ahead of the header."""
    malformed: BadInput | None = None
    for line in rest:
        try:
            fields = line.parse()
        except BadInput as error:
            malformed = malformed or error
            continue
        if malformed and not headers.is_header(fields):
            break
        with at_line(line.number):
            header = headers.parse(fields, line)
        if malformed:
            if header.version == 4:
                break
            job.mask.enter(header.scope, header.id)  # the file is named after them
            job.warn(malformed.line, f"{malformed}; skipped, with all else before the header")
        return header
    raise malformed or BadInput("the file is empty")
