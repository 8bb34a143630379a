"""Made-up conversations, in the files that Claude Code, Codex and pi would keep of them."""

import dataclasses
import itertools
import os
import shutil
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.support.transcripts import DIRECTORY, write_lines

CLAUDE, CODEX, PI = TOOLS = "claude-code", "codex", "pi"
MAIN, SUBAGENT = "main", "subagents/agent-a1"
# By the label of the rule that finds each.
SECRETS = {"github-token": "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6", "door": "DOOR-4711", "gate": "GATE-0815"}


class Line(NamedTuple):
    """Its `number` stays the same in a fork and in a rewrite, which gives it another `form`."""

    number: int
    text: str
    kind: str = "prompt"  # or "echo", which is a last-prompt line; or "metadata"
    form: int = 0


class Item(NamedTuple):
    """A line, as an entry has it."""

    id: str | None
    number: int
    form: int
    text: str

    @classmethod
    def of(cls, entry):
        """None for a header."""
        data = entry.data
        if "n" not in data:
            return None
        text = data.get("message", {}).get("content") or data.get("payload", {}).get("message")
        return cls(entry.id, data["n"], len(data["form"]), text or data.get("lastPrompt") or data["description"])


@dataclasses.dataclass(eq=False, repr=False)
class Conversation:
    tool: str
    number: int
    parent: "Conversation | None" = None
    copied: frozenset = frozenset()  # the numbers of the lines that it has from its parent
    has_new_uuids: bool = False  # as in a fork that the Claude SDK makes
    lines: dict = dataclasses.field(default_factory=lambda: {MAIN: []})
    metadata: Line | None = None  # of its subagent
    results: dict = dataclasses.field(default_factory=dict)

    def __repr__(self):
        return f"<{self.tool} {self.number}>"

    @property
    def id(self):
        """Claude Code's are in no order."""
        first = self.number * 7 % 10 if self.tool == CLAUDE else 0
        return f"{first}1900000-0000-7000-8000-{self.number:012}"

    @property
    def ancestors(self):
        """From itself to the original."""
        return [self, *(self.parent.ancestors if self.parent else ())]

    def uuid(self, line):
        return f"{self.author(line).number}-{line.number}"

    def author(self, line):
        """The conversation that gave it the uuid that it has here."""
        return self.parent.author(line) if line.number in self.copied and not self.has_new_uuids else self


class Files:
    """Each method changes a conversation, and its files to match."""

    def __init__(self, folder):
        self.folder, self.conversations, self._numbers = folder, [], itertools.count(1)
        self._projects = {CLAUDE: "-home-demo", CODEX: "sessions", PI: "--home-demo--"}
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, conversation):
        began = f"{_time(conversation.number):%Y-%m-%dT%H-%M-%S}"
        start = {CLAUDE: "", CODEX: f"rollout-{began}-", PI: f"{began}-000Z_"}[conversation.tool]
        return self._project(conversation.tool) / f"{start}{conversation.id}.jsonl"

    def name(self, conversation):
        """The one that an import would give it."""
        return self._projects[CLAUDE] if conversation.tool == CLAUDE else DIRECTORY, conversation.id

    def line(self, words="", kind="prompt"):
        """Its first word is in no other. Nor has another its length, by which Codex's copies are known."""
        number = next(self._numbers)
        return Line(number, f"word{number}x {words}.".ljust(60 + number, "."), kind)

    def begin(self, tool, *texts):
        self.conversations.append(conversation := Conversation(tool, next(self._numbers)))
        self.grow(conversation, *texts)
        return conversation

    def grow(self, conversation, *texts, branch=MAIN):
        conversation.lines.setdefault(branch, []).extend(map(self.line, texts))
        self._append(conversation, branch)

    def echo(self, conversation):
        latest = conversation.lines[MAIN][-1]
        conversation.lines[MAIN].append(Line(next(self._numbers), latest.text, "echo"))
        self._append(conversation, MAIN)

    def describe_subagent(self, conversation, words=""):
        conversation.metadata = line = self.line(words, "metadata")
        write_lines(self._beside(conversation, f"{SUBAGENT}.meta.json"), [_marked(line, description=line.text)])

    def add_result(self, conversation, words=""):
        line = self.line(words)
        conversation.results[name := f"tool-results/{line.number}.txt"] = line.text
        (file := self._beside(conversation, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(line.text)
        return name

    def fork(self, parent, length=None, *, has_new_uuids=False):
        lines = [line for line in parent.lines[MAIN][:length] if line.kind == "prompt"]
        copied = frozenset(line.number for line in lines)
        fork = Conversation(parent.tool, next(self._numbers), parent, copied, has_new_uuids, {MAIN: lines})
        self.conversations.append(fork)
        self._append(fork, MAIN)
        return fork

    def reformat(self, conversation, start=0, branch=MAIN):
        """The lines from there on keep their ids and times."""
        lines = conversation.lines[branch]
        lines[start:] = [line._replace(form=line.form + 1) for line in lines[start:]]
        self._replace(conversation, branch)

    def replace_tail(self, conversation, start, *texts, branch=MAIN):
        conversation.lines[branch][start:] = map(self.line, texts)
        self._replace(conversation, branch)

    def rename_project(self, tool):
        before, other = self._project(tool), f"-home-demo-{next(self._numbers)}"
        self._projects[tool] = {"sessions": "archived_sessions", "archived_sessions": "sessions"}.get(
            before.name, other
        )
        if before.exists():
            before.rename(self._project(tool))

    def delete(self, conversation):
        self.conversations.remove(conversation)
        self.path(conversation).unlink()
        shutil.rmtree(self._beside(conversation, ""), ignore_errors=True)

    def _project(self, tool):
        return self.folder / tool / self._projects[tool]

    def _beside(self, conversation, name):
        return self.path(conversation).with_suffix("") / name

    def _file(self, conversation, branch):
        return self.path(conversation) if branch == MAIN else self._beside(conversation, f"{branch}.jsonl")

    def _append(self, conversation, branch):
        file = self._file(conversation, branch)
        written = file.read_bytes().count(b"\n") if file.exists() else 0
        write_lines(file, self._records(conversation, branch)[written:], "a")

    def _replace(self, conversation, branch):
        file = self._file(conversation, branch)
        # Its inode must not be used again: an edit of the same length in a file that has also grown goes unseen.
        os.link(file, self.folder / f".replaced-{file.stat().st_ino}")
        os.replace(write_lines(file.with_suffix(".new"), self._records(conversation, branch)), file)

    def _records(self, conversation, branch):
        write = {CLAUDE: _claude_code, CODEX: _codex, PI: self._pi}[conversation.tool]
        return list(write(conversation, conversation.lines[branch]))

    def _pi(self, conversation, lines):
        header = {"type": "session", "version": 3, "id": conversation.id, "timestamp": _stamp(conversation.number)}
        parent = {"parentSession": self.path(conversation.parent).name} if conversation.parent else {}
        yield header | {"cwd": DIRECTORY} | parent
        for before, line in itertools.pairwise([None, *lines]):
            links = {"id": f"e{line.number}", "parentId": before and f"e{before.number}"}
            yield _marked(line, type="message", **links, timestamp=_stamp(line.number), message=_message(line))


def _claude_code(conversation, lines):
    for line in lines:
        if line.kind == "echo":
            yield _marked(line, type="last-prompt", lastPrompt=line.text, sessionId=conversation.id)
            continue
        fields = {"uuid": conversation.uuid(line), "sessionId": conversation.id, "timestamp": _stamp(line.number)}
        if line.number in (author := conversation.author(line)).copied:
            fields["forkedFrom"] = {"sessionId": author.parent.id, "messageUuid": author.parent.uuid(line)}
        yield _marked(line, parentUuid=None, type="user", cwd=DIRECTORY, **fields, message=_message(line))


def _codex(conversation, lines):
    """A fork repeats its parent's header, and gives all that it copies its own time."""
    for each in conversation.ancestors:
        header = {"id": each.id, "cwd": DIRECTORY} | ({"forked_from_id": each.parent.id} if each.parent else {})
        yield {"timestamp": _stamp(conversation.number), "type": "session_meta", "payload": header}
    for line in lines:
        time, event = _stamp(max(line.number, conversation.number)), {"type": "user_message", "message": line.text}
        yield _marked(line, timestamp=time, type="event_msg", payload=event)


def _marked(line, **fields):
    return fields | {"n": line.number, "form": "x" * line.form}


def _message(line):
    return {"role": "user", "content": line.text}


def _time(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=number)


def _stamp(number):
    return f"{_time(number):%Y-%m-%dT%H:%M:%S}.000Z"
