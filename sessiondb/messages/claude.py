"""The lines of a Claude Code transcript: a message in a wrapper, or bookkeeping."""

import re

from sessiondb.messages.parts import Fields, Message, Part, content, rest, string

# The types of line that are no message, each with the field worth reading. Other fields repeat a message, or are ids.
_EVENTS = {
    "custom-title": "customTitle",
    "ai-title": "aiTitle",
    "summary": "summary",
    "tag": "tag",
    "system": "content",
    **dict.fromkeys(("last-prompt", "queue-operation", "file-history-snapshot", "permission-mode"), ""),
    **dict.fromkeys(("relocated", "progress", "attachment"), ""),
}
_MARKS = frozenset({"parentUuid", "leafUuid", "isSidechain", "isSnapshotUpdate", "toolUseResult"})
_BOOKKEEPING = _MARKS.union(
    ("type", "uuid", "sessionId", "timestamp", "cwd", "version", "gitBranch", "userType", "entrypoint", "slug")
)
_NAMED_AS_A_NOTE = re.compile(r"(?:agent|pr|worktree|content)-[a-z]+|mode")  # further bookkeeping
_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)")
_NOT_TYPED = ("<bash-", "[Request interrupted by user")


def is_line(fields: Fields, type: str) -> bool:
    if type in ("user", "assistant"):
        return "message" in fields and ("uuid" in fields or not _MARKS.isdisjoint(fields))
    if type == "system":
        return "parentUuid" in fields
    if "sessionId" in fields and (_is_event(fields, type) or _NAMED_AS_A_NOTE.fullmatch(type)):
        return True
    return not _MARKS.isdisjoint(fields) or (type == "agent_metadata" and "agentType" in fields)


def _is_event(fields: Fields, type: str) -> bool:
    """A program's own entry may have a type as plain as these, and other fields."""
    return type in _EVENTS and type not in ("progress", "attachment") and (not _EVENTS[type] or _EVENTS[type] in fields)


def read(line: Fields, type: str, message: Message | None) -> Message:
    """`message` is what the line wraps."""
    if message is not None:
        message = _from_the_user(line, message) if message.role == "user" else message
        return message._replace(is_aside=all(part.kind == "context" for part in message.parts))
    attachment = line.get("attachment")
    if isinstance(attachment, dict) and attachment.get("type") == "queued_command":  # typed in the middle of a turn
        parts = content(attachment.get("prompt"))
        return Message("user", parts, {}, is_aside=all(part.kind == "context" for part in parts))
    if type in _EVENTS:
        event = Part("event", string(line, _EVENTS[type]), string(line, "subtype") or type)
        return Message("", [event], {}, is_aside=not (type == "system" and event.value))
    return Message("", [Part("event", "", type)], rest(line, _BOOKKEEPING), is_aside=True)


def _from_the_user(line: Fields, message: Message) -> Message:
    if line.get("isCompactSummary"):
        return message._replace(role="summary")
    if line.get("isMeta"):
        return message._replace(parts=[p._replace(kind="context") if p.kind == "text" else p for p in message.parts])
    text = next((part.value for part in message.parts if part.kind == "text"), "")
    if text.startswith(("<command-name>", "<command-message>")):
        command = Part("text", " ".join(_COMMAND.findall(text)).strip())
        parts = [command if part.value is text else part for part in message.parts]
        return message._replace(parts=parts, is_typed=False)
    return message._replace(is_typed=not line.get("isSidechain") and not text.startswith(_NOT_TYPED))
