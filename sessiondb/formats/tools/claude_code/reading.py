"""Reads a Claude Code session: each transcript is a branch, and each of its lines an entry."""

import os
from collections import Counter
from functools import partial

from sessiondb import messages
from sessiondb.core.importing.loader import SessionLoader
from sessiondb.core.titles import is_cut_from, last_prompt
from sessiondb.formats.importing.job import Job
from sessiondb.formats.importing.parsing import read_object, time_or_none
from sessiondb.formats.report import BadInput
from sessiondb.formats.titles import set_label, set_title
from sessiondb.formats.tools.claude_code.files import MAIN, SessionFiles, session_of, sidecar
from sessiondb.formats.tools.claude_code.recognising import require_transcript
from sessiondb.formats.tools.transcripts import Record, TranscriptWriter, first_records
from sessiondb.integrations.claude_lines import entry_id

_METADATA = "agent_metadata"  # the type of the line in which the SDK keeps a subagent's .meta.json
# The types of line that name the session, each with its field. A later type counts only if there is no earlier.
_NAMING = {"custom-title": "customTitle", "ai-title": "aiTitle", "last-prompt": "lastPrompt", "summary": "summary"}


def load(job: Job) -> None:
    session = session_of(job)
    job.mark_read(paths := session.paths)
    if written := {branch: path for branch, path in session.transcripts.items() if os.path.getsize(path)}:
        job.file = next(iter(written.values()))
        fill = partial(_fill, job, session._replace(transcripts=written))
        job.add(session.project_key, session.id, fill, stamp=job.stamp(paths))


def _fill(job: Job, session: SessionFiles, loader: SessionLoader) -> None:
    first = (record for path in session.transcripts.values() for record in first_records(path))
    require_transcript(first, session.id)
    started = next(filter(None, (time_or_none(record.get("timestamp")) for record in first_records(job.file))), None)
    writer, facts = TranscriptWriter(job, loader, started), _Facts()
    # The SDK's mirror has a subagent's metadata wherever it arrived.
    loader.let_float(lambda entry: isinstance(entry, dict) and entry.get("type") == _METADATA)
    for branch, path in session.transcripts.items():
        loader.start_branch(branch)
        versions: Counter[str] = Counter()
        seen: set[int] = set()
        for line, record in writer.records(path):
            uuid = uuid if isinstance(uuid := record.get("uuid"), str) else ""
            versions[uuid] += 1
            is_repeat = False
            if uuid and loader.stored_data is not None:  # the integration leaves out a line that it has
                is_repeat = hash(line.text) in seen
                seen.add(hash(line.text))
            writer.append(branch, record, line, entry_id(branch, uuid, versions[uuid]), is_repeat=is_repeat)
            if branch == MAIN or MAIN not in session.transcripts:
                facts.note(record)
        if branch == MAIN:
            facts.keep_own_summaries(versions)
        elif metadata := _metadata(job, sidecar(path)):
            writer.append(branch, metadata, id=entry_id(branch, "", versions[""] + 1))
    writer.describe()
    set_title(job, loader, *facts.titles())
    set_label(job, loader, "tool", "claude-code")
    if facts.directories:
        set_label(job, loader, "directory", facts.directories[-1], facts.directories)


def _metadata(job: Job, path: str) -> Record | None:
    try:
        return read_object(path) | {"type": _METADATA} if os.path.isfile(path) else None
    except BadInput as error:
        job.warn(None, f"{job.mask.path(os.path.basename(path))!r} is left out: {error}")
        return None


class _Facts:
    """What a transcript says about its session."""

    def __init__(self) -> None:
        self.directories: list[str] = []
        self._first_prompt: str | None = None
        self._prompt = ""  # the latest
        self._cut: tuple[str | None, str] = (None, "")  # the latest of the last prompts, and the prompt before it
        self._naming: dict[str, list[Record]] = {type: [] for type in _NAMING}

    def note(self, line: Record) -> None:
        type = line.get("type")
        if isinstance(directory := line.get("relocatedCwd" if self.directories else "cwd"), str):
            self.directories.append(directory)
        if type == "user" and (prompt := messages.prompt(line)):
            self._first_prompt, self._prompt = self._first_prompt or prompt, prompt
        elif isinstance(type, str) and type in _NAMING:
            self._naming[type].append(line)
            if (cut := last_prompt(line)) and (cut != self._cut[0] or is_cut_from(cut, self._prompt)):
                self._cut = cut, self._prompt

    def keep_own_summaries(self, uuids: Counter[str]) -> None:
        """A summary is of the conversation that has its leaf, which is mostly in another file."""
        self._naming["summary"] = [line for line in self._naming["summary"] if str(line.get("leafUuid")) in uuids]

    def titles(self) -> tuple[object, list[object], str]:
        """The title, all that it may have been, and the prompt that Claude Code cut it from, if it did."""
        names = [line.get(field) for type, field in _NAMING.items() for line in reversed(self._naming[type])]
        names = [name for name in (*names, self._first_prompt) if isinstance(name, str) and name.strip()]
        title, (cut, prompt) = next(iter(names), None), self._cut
        return title, names, prompt if cut and title == cut != prompt and is_cut_from(cut, prompt) else ""
