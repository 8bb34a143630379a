"""Which files make up a Claude Code session, and the key by which the Claude Agent SDK knows it.

PROJECT/SESSION.jsonl                          the main transcript
PROJECT/SESSION/subagents/**/agent-ID.jsonl    a subagent's, with agent-ID.meta.json
PROJECT/SESSION/tool-results/**                large outputs, of which the transcript has only the start
PROJECT/agent-ID.jsonl                         the same in release 2.0, where only its lines name the session
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.transcripts import MAIN, PLAIN_ID, UUID, files_in, first_records, first_text, home

_SUBAGENT = re.compile(r"agent-.+\.jsonl")
_PROJECT = re.compile(r"(?:-|[A-Za-z]--)[-A-Za-z0-9]*")  # what becomes of an absolute path
_LONGEST_KEY = 200


class SessionFiles(NamedTuple):
    """A session on disk."""

    project_key: str
    id: str
    transcripts: dict[str, str]  # each path, by the branch that it becomes; `MAIN` first, unless it has been deleted
    results: Mapping[str, str] = {}  # each path, by the page that it becomes
    others: int = 0  # how many more files its folder has

    @property
    def paths(self) -> list[str]:
        sidecars = (sidecar(path) for branch, path in self.transcripts.items() if branch != MAIN)
        return [*self.transcripts.values(), *filter(os.path.isfile, sidecars)]


def projects_folder() -> str:
    """This user's."""
    return os.path.join(home("CLAUDE_CONFIG_DIR", "~/.claude"), "projects")


def sidecar(transcript: str) -> str:
    return transcript.removesuffix(".jsonl") + ".meta.json"


def session_of(job: Job) -> SessionFiles:
    """The session that the job's file is part of."""
    folder, name = os.path.split(job.file)
    project, stem, is_subagent = folder, name.removesuffix(".jsonl"), _SUBAGENT.fullmatch(name)
    if is_subagent:
        stem = first_text(first_records(job.file), "sessionId") or stem
        if above := _above_subagents(folder, stem):
            project, stem = above
        elif not PLAIN_ID.fullmatch(stem):
            return SessionFiles(_project_key(job, project), stem, {_branch(name): job.file})
    main = os.path.join(project, f"{stem}.jsonl") if is_subagent else job.file
    transcripts = {MAIN: main} if os.path.isfile(main) else {}
    results, others = {}, set()
    for path in sorted(files_in(own := os.path.join(project, stem))):
        top, _, rest = (inside := PurePath(path).relative_to(own).as_posix()).partition("/")
        if top == "subagents" and _SUBAGENT.fullmatch(os.path.basename(path)) and os.path.isfile(path):
            transcripts[_branch(rest)] = path
        elif top == "tool-results" and rest and os.path.isfile(path) and not os.path.islink(path):
            results[inside] = path
        elif os.path.basename(path) != ".DS_Store":
            others.add(path)
    for path in job.once(_subagents_beside, project).get(stem, ()):
        branch = _branch(os.path.basename(path))
        transcripts[f"{branch}-beside" if branch in transcripts else branch] = path
    if not (is_subagent or re.fullmatch(UUID, stem) or _is_project(project)):  # renamed, as an export often is
        stem = first_text(first_records(job.file), "sessionId") or stem
    others.difference_update(map(sidecar, transcripts.values()))
    return SessionFiles(_project_key(job, project), stem, transcripts, results, len(others))


def _above_subagents(folder: str, id: str) -> tuple[str, str] | None:
    """The project, and the name of the session's folder. None unless `folder` is under a session's `subagents`."""
    parts = PurePath(folder).parts
    if "subagents" not in parts[1:]:
        return None
    *before, name = parts[: len(parts) - 1 - parts[::-1].index("subagents")]
    project = os.path.join("", *before)
    has_main = os.path.isfile(os.path.join(project, f"{name}.jsonl"))
    return (project, name) if has_main or name == id or re.fullmatch(UUID, name) else None


def _branch(subagent: str) -> str:
    """The SDK's subpath."""
    return f"subagents/{subagent.removesuffix('.jsonl')}"


def _subagents_beside(project: str) -> dict[str, list[str]]:
    """By session."""
    found = defaultdict(list)
    for name in sorted(filter(_SUBAGENT.fullmatch, os.listdir(project or os.curdir))):
        try:
            path = os.path.join(project, name)
            found[first_text(first_records(path), "sessionId") or name.removesuffix(".jsonl")].append(path)
        except (OSError, ValueError):  # it is reported in its own turn
            continue
    return found


def _is_project(folder: str) -> bool:
    parent, name = os.path.split(os.path.abspath(folder))
    return bool(_PROJECT.fullmatch(name)) or os.path.basename(parent) == "projects"


def _project_key(job: Job, folder: str) -> str:
    """The folder's name; or for a file that was taken out of its folder, the name that Claude Code gave that."""
    if _is_project(folder):
        return os.path.basename(os.path.abspath(folder))
    if (directory := first_text(first_records(job.file), "cwd")) is None:
        return job.scope
    return key_of(directory)


def key_of(directory: str) -> str:
    """The name of the folder in which Claude Code keeps the sessions of a working directory."""
    key = re.sub("[^A-Za-z0-9]", "-", directory)
    return key if len(key) <= _LONGEST_KEY else f"{key[:_LONGEST_KEY]}-{_short_hash(directory)}"


def _short_hash(text: str) -> str:
    """Java's string hash, without its sign, in base 36."""
    number, digits = 0, ""
    for character in text:
        number = (number * 31 + ord(character)) % 2**32
    number = min(number, 2**32 - number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return digits or "0"
