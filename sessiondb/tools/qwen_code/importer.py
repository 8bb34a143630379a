"""Qwen Code's transcripts.

projects/PROJECT/chats/[archive/]SESSION.jsonl        a session
projects/PROJECT/subagents/SESSION/agent-ID.jsonl     a subagent
"""

import os
from collections.abc import Iterator

from sessiondb.messages.parts import inner, string
from sessiondb.tools.qwen_code.view import is_line
from sessiondb.transfer.importing.job import Format, Job
from sessiondb.transfer.importing.parsing import time_or_none
from sessiondb.transfer.importing.records import Item, Transcript, files_named, store
from sessiondb.transfer.importing.transcripts import MAIN, PLAIN_ID, Record, TranscriptWriter, first_records, home
from sessiondb.transfer.report import BadInput


def _load(job: Job) -> None:
    id, path = (first := _first_line(job.file))["sessionId"], os.path.abspath(job.file)
    project, main, subagents = os.path.dirname(path), [path], []
    if os.path.basename(project) in ("archive", id):
        project = os.path.dirname(project)
    if os.path.basename(project) in ("chats", "subagents") and PLAIN_ID.fullmatch(id):
        project = os.path.dirname(project)
        subagents = files_named("agent-*.jsonl", project, "subagents", id)
    if first.get("isSidechain"):
        main = [file for shelf in ("", "archive") for file in files_named(f"{id}.jsonl", project, "chats", shelf)]
        main, subagents = (main[:1], subagents) if subagents else ([], [path])
    files = dict.fromkeys(main, MAIN) | {file: f"subagents/{os.path.basename(file)[:-6]}" for file in subagents}
    job.mark_read(files)
    job.file = next(iter(files))
    first = _first_line(job.file)
    source = job.transcript("qwen-code", files, root=string(first, "uuid") if main else None)  # a fork keeps the uuids

    def items(writer: TranscriptWriter) -> Iterator[Item]:
        for file, branch in files.items():
            for line, record in writer.records(file):
                parent = string(inner(record, "forkedFrom"), "sessionId")
                yield Item(branch, record, string(record, "uuid"), line, parent=parent)

    store(job, Transcript(id, source, items, string(first, "cwd"), time_or_none(first.get("timestamp"))))


def _first_line(path: str) -> Record:
    if first := next(filter(is_line, first_records(path)), None):
        return first
    raise BadInput("does not begin with the lines of a Qwen Code transcript")


def _homes() -> list[str]:
    return [os.path.join(home("QWEN_RUNTIME_DIR", home("QWEN_HOME", "~/.qwen")), "projects")]


FORMAT = Format(".jsonl", None, is_line, _load, late_header=True, homes=_homes, other_logs=["usage_record.jsonl"])
