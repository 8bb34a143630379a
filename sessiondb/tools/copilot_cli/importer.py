"""Copilot CLI's sessions. A rewind cuts the file, and a subagent's events are among its parent's.

session-state/SESSION/events.jsonl      or in older releases session-state/SESSION.jsonl
session-state/SESSION/workspace.yaml    its name
"""

import os
import re
from collections.abc import Iterator

from sessiondb.messages.parts import NAMED_BY_TOOL, NAMED_BY_USER, Title, inner, string
from sessiondb.tools.copilot_cli.view import is_event
from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.job import Format, Job
from sessiondb.transfer.importing.records import Item, Transcript, files_named, store
from sessiondb.transfer.importing.transcripts import MAIN, PLAIN_ID, UUID, Record, TranscriptWriter, first_records, home
from sessiondb.transfer.report import BadInput

_FORKED = re.compile(rf"Forked from .*?\(({UUID})\) as ")  # it says so nowhere else
_OF_ALL_TURNS = frozenset({"messages", "requestMessages"})  # the fields in which a compaction repeats them
_LARGEST_WORKSPACE = 1024 * 1024


def _load(job: Job) -> None:
    folder, name = os.path.split(os.path.abspath(job.file))
    if not (first := next(filter(is_event, first_records(job.file)), None)):
        raise BadInput("does not begin with the events of a Copilot CLI session")
    has_folder, header = name.lower() == "events.jsonl", inner(first, "data")
    workspaces = files_named("workspace.yaml", folder) if has_folder else []
    source = job.transcript("copilot-cli", [job.file, *workspaces], root=string(first, "id"))  # a fork keeps the ids
    workspace = _workspace(job, workspaces[0]) if workspaces else {}
    id = string(header, "sessionId") or (os.path.basename(folder) if has_folder else os.path.splitext(name)[0])
    rank = NAMED_BY_USER if workspace.get("user_named") == "true" else NAMED_BY_TOOL
    title = Title(rank, string(workspace, "name") or string(workspace, "summary"))
    directory = string(inner(header, "context"), "cwd") or string(workspace, "cwd")
    started = parsing.time_or_none(header.get("startTime"))

    def items(writer: TranscriptWriter) -> Iterator[Item]:
        earlier: list[str] = []
        for line, record in writer.records(job.file):
            type, key, agent = string(record, "type"), string(record, "id"), string(record, "agentId")
            forked = _FORKED.match(string(inner(record, "data"), "message")) if type == "session.info" else None
            repeats = () if _OF_ALL_TURNS.isdisjoint(inner(record, "data")) else earlier
            branch = f"subagents/{agent}" if PLAIN_ID.fullmatch(agent) else MAIN
            yield Item(branch, record, key, line, repeats=repeats, parent=forked[1] if forked else None)
            earlier.append(key)

    store(job, Transcript(id, source, items, directory, started, name=title if title.text.strip() else None))


def _workspace(job: Job, path: str) -> Record:
    """Every value is read as text."""
    import yaml

    try:
        with parsing.open_bytes(path) as file:
            fields = yaml.load(file.read(_LARGEST_WORKSPACE), yaml.BaseLoader)
    except (OSError, yaml.YAMLError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        job.warn(None, "the workspace.yaml beside it cannot be read, so the session goes without its name")
    return fields if isinstance(fields, dict) else {}


FORMAT = Format(
    ".jsonl",
    None,
    is_event,
    _load,
    late_header=True,
    homes=lambda: [os.path.join(home("COPILOT_HOME", "~/.copilot"), "session-state")],
    other_files=["config.json", "settings.json"],  # which may have comments
    # These hold the user's own files.
    other_folders=lambda names: ["files", "research", "rewind-file-snapshots"] if "workspace.yaml" in names else (),
)
