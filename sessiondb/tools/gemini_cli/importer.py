"""Gemini CLI's chats. Every line is kept, as a later one may mask or drop what an earlier one has in full.

tmp/PROJECT/.project_root                       the project's path, as also in projects.json beside tmp
tmp/PROJECT/chats/session-TIME-ID8.jsonl        a session; or in older releases .json, one document
tmp/PROJECT/chats/SESSION/ID.jsonl              a subagent
tmp/PROJECT/tool-outputs/session-SESSION/*      large outputs, of which the session has only the ends
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator

from sessiondb.messages.parts import SUMMARY, Title, dicts, inner, string
from sessiondb.tools.gemini_cli.view import HEADER, is_header, is_summary
from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.job import Format, Job
from sessiondb.transfer.importing.records import Item, Transcript, files_named, store
from sessiondb.transfer.importing.transcripts import MAIN, PLAIN_ID, Record, TranscriptWriter, first_records, home
from sessiondb.transfer.report import BadInput

_BESIDE_CHATS = ("tool-outputs", "checkpoints", "logs", "memory", "plans", "tracker", "tasks")


def _load(job: Job) -> None:
    header, given = _header(job.file), os.path.abspath(job.file)
    folder = os.path.dirname(given)
    if not header:
        raise BadInput("does not begin with the header of a Gemini CLI session")
    id, chats, own = header["sessionId"], folder, [given]
    if header.get("kind") == "subagent" and os.path.basename(os.path.dirname(folder)) == "chats":
        (chats, id), own = os.path.split(folder), []
    is_plain, project = bool(PLAIN_ID.fullmatch(id)), os.path.dirname(chats)
    named = files_named(f"session-*-{id[:8]}.json*", chats) if is_plain else []
    if not own or own[0] in named:
        sessions = (path for path in named if path.endswith((".json", ".jsonl")))
        own = [path for path in sessions if path in own or _id_in(path) == id] or own
    subagents = files_named("*.jsonl", chats, id) if is_plain else []
    results = files_named("*", project, "tool-outputs", f"session-{id}") if is_plain else []
    job.mark_read([*own, *subagents])
    # Resuming a document writes a twin that has lines. Some releases began a new file at each compaction.
    own = [path for path in own if f"{path}l" not in own or not os.path.getsize(f"{path}l")]
    files = {path: f"files/{_stem(path)}" if number else MAIN for number, path in enumerate(own)}
    files |= {path: f"subagents/{_stem(path)}" for path in subagents}
    job.file = next(iter(files), job.file)
    source = job.transcript("gemini-cli", [*files, *results] or [job.file], root=_root(job.file) if own else None)
    if job.file != given:
        header = _header(job.file) or header
    fields = parsing.without(header, "messages") if "messages" in header else None
    name = Title(SUMMARY, string(fields, "summary")) if fields and string(fields, "summary") else None
    store(
        job,
        Transcript(
            id,
            source,
            lambda writer: (item for path, branch in files.items() for item in _items(writer, branch, path)),
            _directory(project, string(header, "projectHash")),
            parsing.time_or_none(header.get("startTime")),
            name=name,
            data=fields and {HEADER: fields},
            results=results,
        ),
    )


def _header(path: str) -> Record | None:
    """That of a document has the messages too."""
    if _is_document(path):
        return header if is_header(header := parsing.read_object(path)) else None
    return next((parsing.without(record, "messages") for record in first_records(path) if is_header(record)), None)


def _root(path: str) -> str | None:
    """Its first message, which a fork has too. The id alone is the same in unrelated sessions."""
    records = dicts(parsing.read_object(path), "messages") if _is_document(path) else first_records(path)
    return next(
        (string(each, "id") + string(each, "timestamp") for each in records if each.get("type") == "user"), None
    )


def _is_document(path: str) -> bool:
    return path.lower().endswith(".json")


def _id_in(path: str) -> object:
    try:
        return (_header(path) or {}).get("sessionId")
    except (OSError, BadInput):  # it is reported in its own turn
        return None


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _items(writer: TranscriptWriter, branch: str, path: str) -> Iterator[Item]:
    if branch == MAIN and writer.has_branch(further := f"files/{_stem(path)}"):  # the first has since been deleted
        branch = further
    if _is_document(path):
        for message in parsing.required(parsing.read_object(path), "messages", list):
            yield Item(branch, parsing.expect(message, dict, "a message"), string(message, "id"))
        return
    had: dict[int, str] = {}  # the id of the latest message with each text or call
    is_compacting = False
    for line, record in writer.records(path):
        id, patch, parts = string(record, "id"), inner(record, "$patch"), {*map(hash, _parts(record))}
        edited = (patch, *dicts(patch, "updates"), *dicts(inner(record, "$set"), "messages"))
        repeats = {string(each, "id") for each in edited} - {""}
        # After its summary, a compaction writes the turns that it keeps under new ids.
        if is_compacting := bool(id) and "model" not in record and (is_compacting or is_summary(record)):
            repeats |= {had[part] for part in parts & had.keys()}
        had |= dict.fromkeys(parts, id)
        yield Item(branch, record, id, line, repeats=repeats)


def _parts(message: Record) -> Iterator[str]:
    """What tells each part of it from others: a text, or a call's id."""
    parts = dicts(message, "content")
    calls = (inner(part, key) for part in parts for key in ("functionCall", "functionResponse"))
    found = [string(message, "content"), *(string(part, "text") for part in parts)]
    return filter(None, [*found, *(string(call, "id") for call in (*calls, *dicts(message, "toolCalls")))])


def _directory(project: str, digest: str) -> str | None:
    """An older release named the project's folder by that digest of its path, and wrote the path nowhere."""
    with contextlib.suppress(OSError, BadInput):
        for line in parsing.lines(os.path.join(project, ".project_root")):
            return line.text.strip()
    with contextlib.suppress(OSError, BadInput):
        projects = parsing.read_object(os.path.join(os.path.dirname(os.path.dirname(project)), "projects.json"))
        for path in inner(projects, "projects"):
            if hashlib.sha256(path.encode(errors="replace")).hexdigest() == digest:
                return path
    return None


def _homes() -> list[str]:
    """The second is used under macOS's sandbox."""
    user = home("GEMINI_CLI_HOME", "~")
    usual, sandboxed = (os.path.join(user, *above, ".gemini", "tmp") for above in ((), (".cache",)))
    return [usual, sandboxed] if os.path.isdir(sandboxed) else [usual]


FORMAT = Format(
    ".jsonl",
    r"session-\d{4}-\d\d-\d\dT\d\d-\d\d-.+",
    is_header,
    _load,
    late_header=True,
    homes=_homes,
    other_files=["logs.json", "oauth_creds.json"],
    other_folders=lambda names: _BESIDE_CHATS if ".project_root" in names or {"chats", "logs.json"} <= {*names} else (),
)
