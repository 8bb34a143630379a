"""Writes a session as the files that it came from: `main` as the transcript, and beside it what `files` describes."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from sessiondb import values
from sessiondb.errors import InvalidInputError
from sessiondb.policy.mask import Mask
from sessiondb.session import Session
from sessiondb.tools.claude_code.importer.files import key_of, projects_folder, sidecar
from sessiondb.tools.claude_code.importer.recognising import is_line
from sessiondb.transfer.beside import Folder, Part
from sessiondb.transfer.exporting import Exporter
from sessiondb.transfer.importing.parsing import without
from sessiondb.transfer.importing.transcripts import MAIN, Record, first_text

_FIRST_ENTRIES = 100
_METADATA = "agent_metadata"
_EARLIER_FORM = re.compile(r"~\d+\Z")  # of a transcript that was rewritten


def export(session: Session, file: BinaryIO, mask: Mask) -> list[str]:
    _first_lines(session)
    not_lines = 0
    for entry in session.entries():
        if isinstance(entry.data, dict):
            _write_line(mask.value(entry.data), file)
        else:
            not_lines += 1
    counts = {
        "entries that are no JSON objects left out": not_lines,
        "other branches left out": sum(
            bool(tip) for name, tip in session.branches().items() if name != MAIN and not _is_subagent(name)
        ),
    }
    return [f"{what}: {count:,}" for what, count in counts.items() if count]


def parts(session: Session, lost: Counter[str], mask: Mask) -> Iterator[Part]:
    for branch, tip in session.branches().items():
        if tip and _is_subagent(branch):
            yield _subagent(session, branch, lost, mask)
    for name in session.pages.names("tool-results/"):
        yield Part("tool results", {mask.text(name): partial(_write_page, session, name, mask)})


def usual_path(session: Session) -> str:
    """A session that was moved to another scope belongs with its working directory."""
    directory = first_text(_first_lines(session), "cwd")
    is_key = re.fullmatch(r"(?:-|[A-Za-z]--)[-A-Za-z0-9]*", session.scope)
    project = session.scope if is_key else key_of(session.labels.get("directory") or directory or session.scope)
    return os.path.join(projects_folder(), project, re.sub(r"[^-\w]", "-", session.id) + ".jsonl")


def _first_lines(session: Session) -> list[Record]:
    """Raises unless the session is a transcript."""
    first = (entry.data for entry in itertools.islice(session.entries(), _FIRST_ENTRIES))
    if not (lines := [line for line in first if isinstance(line, dict) and is_line(line)]):
        raise InvalidInputError("the session has no Claude Code transcript; choose another format, such as json")
    return lines


def _is_subagent(branch: str) -> bool:
    return branch.startswith("subagents/") and not _EARLIER_FORM.search(branch)


def _subagent(session: Session, branch: str, lost: Counter[str], mask: Mask) -> Part:
    """The SDK's mirror has the metadata wherever it arrived, and as often. The last counts."""
    transcript = f"{mask.text(branch)}.jsonl"
    files: dict[str, Callable[[BinaryIO], object]] = {transcript: partial(_write_subagent, session, branch, mask)}
    for entry in session.entries(branch):
        if not isinstance(entry.data, dict):
            lost["subagents' entries that are no JSON objects left out"] += 1
        elif entry.data.get("type") == _METADATA:
            files[sidecar(transcript)] = partial(_write_line, mask.value(without(entry.data, "type")))
    return Part("subagents", files)


def _write_subagent(session: Session, branch: str, mask: Mask, file: BinaryIO) -> None:
    for entry in session.entries(branch):
        if isinstance(entry.data, dict) and entry.data.get("type") != _METADATA:
            _write_line(mask.value(entry.data), file)


def _write_page(session: Session, name: str, mask: Mask, file: BinaryIO) -> None:
    match mask.value(session.pages[name]):
        case bytes(content):
            file.write(content)
        case str(text):
            file.write(text.encode(errors="surrogatepass"))
        case value:
            _write_line(value, file)


def _write_line(value: object, file: BinaryIO) -> None:
    file.write(values.encode_json(value, "a line").encode() + b"\n")


EXPORTERS = {"claude-code": Exporter(export, Folder("Claude Code", usual_path, parts))}
