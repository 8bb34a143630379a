"""The start of a pi file, which says which version it is and whose session."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sessiondb import arguments
from sessiondb.core.labelling import DIRECTORY, TOOL
from sessiondb.tools.pi import mapping, wire
from sessiondb.tools.pi.mapping import Origin, is_header
from sessiondb.tools.pi.wire import Record
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.parsing import Line
from sessiondb.transfer.importing.titles import set_label, set_title
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.report import BadInput, at_line


class Header(NamedTuple):
    """A file's header, checked and parsed."""

    line: int
    version: int
    scope: str
    id: str
    fields: Record
    title_line: Record | None = None


def find_header(job: Job, rest: Iterator[Line]) -> Header:
    """Before version 4, pi passes over malformed lines even ahead of the header."""
    malformed: BadInput | None = None
    title_line = None
    for line in rest:
        try:
            fields = line.parse()
        except BadInput as error:
            malformed = malformed or error
            continue
        if title_line is None and mapping.is_title(fields):
            title_line = fields
            continue
        if malformed and not is_header(fields):
            break
        with at_line(line.number):
            header = _parse_header(fields, line)
        if malformed:
            if header.version == 4:
                break
            job.mask.enter(header.scope, header.id)  # the file is named after them
            job.warn(malformed.line, f"{malformed}; skipped, with all else before the header")
        return header._replace(title_line=title_line)
    raise malformed or BadInput("the file has a title, but no header" if title_line else "the file is empty")


def finish(job: Job, intake: Intake, header: Header, names: list[object], origin: Origin) -> Record:
    """Set the labels, and return the session's data. `names` has those that the file's lines gave it, in order."""
    data, earlier = origin.to_data(), list(names)
    if header.title_line:  # it is rewritten in place, so only the stored copy tells what it was
        data["pi"]["title_line"] = header.title_line
        names = [*names, header.title_line["title"]] if header.title_line["title"] else names
        match intake.stored.data:
            case {"pi": {"title_line": {"title": title}}}:
                earlier.append(title)
    set_title(job, intake, names[-1] if names else None, earlier)
    set_label(job, intake, TOOL, "pi")
    set_label(job, intake, DIRECTORY, header.scope)
    return data


def _parse_header(fields: Any, line: Line) -> Header:
    if not is_header(fields):
        raise BadInput("this is not the header of a pi session")
    version = _version(fields)
    if version == 4 and not line.finished:
        raise BadInput("the header is an unfinished write: it has no line end")
    cwd = "" if version < 4 and fields.get("cwd") is None else fields.get("cwd")
    scope = arguments.text(cwd, "the header's cwd", arguments.MAX_SCOPE, may_be_empty=True)
    return Header(line.number, version, scope, arguments.id(fields.get("id"), "the header's id"), fields)


def _version(fields: Record) -> int:
    if mapping.is_v4_header(fields):
        _require_version("version", fields["v"], (4,))
        _require_version("storageVersion", fields.get("storageVersion"), (1,))
        return 4
    version = 1 if fields.get("version") is None else fields["version"]
    if version == 4 and "storageVersion" not in fields:
        raise BadInput("pi's abandoned draft of version 4, which has no storageVersion, is not supported")
    return _require_version("version", version, (1, 2, 3) if fields.get("type") == "session" else ())


def _require_version(what: str, value: object, supported: tuple[int, ...]) -> int:
    number = wire.integer(value)
    if number is None:
        raise BadInput(f"the header's {what} is not a whole number")
    if number not in supported:
        raise BadInput(
            f"pi {what} {number} is not supported; sessiondb reads versions 1 to 3, and 4 with storageVersion 1"
        )
    return number
