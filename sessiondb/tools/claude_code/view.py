"""The lines of a Claude Code transcript: a message in a wrapper, or bookkeeping."""

import re
from collections import OrderedDict
from collections.abc import Iterator

from sessiondb.messages import parts, shapes
from sessiondb.messages.parts import Fields, Said, bookkeeping, content, event, inner, string
from sessiondb.messages.view import View
from sessiondb.records import Part

_NAMING = {"custom-title": (parts.NAMED_BY_USER, "customTitle"), "ai-title": (parts.NAMED_BY_TOOL, "aiTitle")}
_BOOKKEEPING = re.compile(
    r"(?:agent|pr|worktree|content|file-history|api-request)-[a-z-]+|api-request|agent_metadata|(?:permission-)?mode"
    r"|last-prompt|queue-operation|relocated|cost-state|atis-latch|tools-used"
)
# A program's own entry may have a type as plain as these, so each has a field that tells.
_PLAINLY_NAMED = {"summary": "summary", "tag": "tag", "progress": "parentUuid", "attachment": "parentUuid"}
_MARKS = frozenset({"parentUuid", "leafUuid", "isSidechain", "isSnapshotUpdate", "toolUseResult"})
_INJECTED = re.compile(r"(?m)(?:^|(?<=>))<(system-reminder|local-command-\w+|ide_\w+|(?:task|bash)-notification)>")
_WHERE_THE_RESULT_IS = re.compile(r"\n[^\n:]{1,100}: \S*[/\\]\S+\s*")  # ends a background task's notice
# A command that becomes a prompt has its message first, and one that Claude Code runs itself has its name.
_NOT_ASKED = ("<command-name>", "<bash-input>", "<bash-std")
_REMEMBERED = 10_000  # lines


class ClaudeCodeView(View):
    """`summaries` has each summary by the uuid of its conversation's last line, which is mostly in another file."""

    def __init__(self) -> None:
        super().__init__()
        self.summaries: dict[str, str] = {}
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._is_warmup = False

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        if not isinstance(value, dict):
            return False
        type = string(value, "type")
        if type in ("user", "assistant"):
            return is_line(value, type) and {"role", "content"} <= inner(value, "message").keys()
        return is_line(value, type) and "-" in type and _is_known(value, type)

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not (isinstance(value, dict) and (type := string(value, "type"))):
            return super().read(value)
        if type in _NAMING and _NAMING[type][1] in value:
            return parts.naming(type, _NAMING[type][0], string(value, _NAMING[type][1]))
        if (attachment := inner(value, "attachment")).get("type") == "queued_command":  # typed during a turn
            return _from_the_user(attachment, Said("user", content(attachment.get("prompt"))))
        if type == "system" and (text := string(value, "content")):
            if text.startswith(("<command-", "<local-command-")):
                return _from_the_user(value, Said("user", content(text), is_asked=False))
            return event(string(value, "subtype") or type, text)
        if _is_known(value, type):
            return bookkeeping(string(value, "subtype") or type)
        if said := shapes.read(value.get("message")):
            said = said._replace(extra={})
            return _from_the_user(value, said) if said.role == "user" else said.but_context()
        is_ours = "sessionId" in value or is_line(value, type)
        return bookkeeping(type, is_known=False) if is_ours and not shapes.read(value) else super().read(value)

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        return isinstance(value, dict) and (value.get("type") == "assistant" or "toolUseResult" in value)

    def in_context(self, said: Said, value: object) -> Said:
        line = value if isinstance(value, dict) else {}
        if line.get("type") == "summary" and (summary := string(line, "summary")):
            self.summaries[string(line, "leafUuid")] = summary
        if said.is_aside or not line.get("uuid"):
            return said
        # Claude Code starts subagents ahead of need, with this word.
        if line.get("isSidechain") and said.role == "user" and not line.get("parentUuid"):
            self._is_warmup = said.text == "Warmup"
        # It writes a line again, under another parent, when it keeps that through a compaction.
        is_repeat = (key := hash((str(line["uuid"]), str(line.get("message"))))) in self._seen
        self._seen[key] = None
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return said._replace(is_aside=is_repeat or bool(self._is_warmup and line.get("isSidechain")))


def is_line(fields: Fields, type: str) -> bool:
    if type in ("user", "assistant"):
        return "message" in fields and ("uuid" in fields or not _MARKS.isdisjoint(fields))
    if "sessionId" in fields and _is_known(fields, type):
        return True
    return not _MARKS.isdisjoint(fields) or (type == "agent_metadata" and "agentType" in fields)


def _is_known(fields: Fields, type: str) -> bool:
    """Whether it is a type of line that is no message."""
    if type in _NAMING:
        return _NAMING[type][1] in fields
    if type == "system":
        return "parentUuid" in fields
    return _PLAINLY_NAMED[type] in fields if type in _PLAINLY_NAMED else bool(_BOOKKEEPING.fullmatch(type))


def _from_the_user(line: Fields, said: Said) -> Said:
    if line.get("isCompactSummary"):
        return said._replace(role="summary")
    if line.get("isMeta") or inner(line, "origin").get("kind") == "task-notification":
        return parts.with_text_read(said, lambda text: [Part("context", text)]).but_context()
    text = next((part.value for part in said.parts if part.kind == "text"), "")
    if text.startswith("[Request interrupted by user") and text.endswith("]") and len(said.parts) == 1:
        return event(text.strip("[]"))
    is_asked = said.is_asked and not line.get("isSidechain") and not text.startswith(_NOT_ASKED)
    said = said._replace(is_asked=is_asked, follows=string(line, "parentUuid"))
    return parts.with_text_read(said, _unwrapped).but_context()


def _unwrapped(text: str) -> Iterator[Part]:
    if text.startswith(("<command-name>", "<command-message>")) and (name := parts.within(text, "command-name")):
        yield Part("text", f"{name} {parts.within(text, 'command-args')}".strip())
    elif text.startswith("<bash-input>") and (command := parts.within(text, "bash-input")):
        yield Part("text", f"!{command}")
    elif text.startswith(("<bash-stdout>", "<bash-stderr>")):
        yield Part("output", parts.within(text, "bash-stdout"))
        yield from content(parts.within(text, "bash-stderr"), "error")
    elif _INJECTED.match(text):
        yield from _injected_and_typed(text)
    else:
        yield Part("text", text)


def _injected_and_typed(text: str) -> Iterator[Part]:
    """What a person typed may stand between two injected blocks."""
    at = 0
    while (tag := _INJECTED.search(text, at)) and (end := text.find(closing := f"</{tag[1]}>", tag.end())) >= 0:
        yield Part("text", text[at : tag.start()].strip())
        at = end + len(closing)
        if tag[1].endswith("-notification") and _WHERE_THE_RESULT_IS.fullmatch(text, at):
            at = len(text)
        yield Part("context", text[tag.start() : at])
    yield Part("text", text[at:].strip())
