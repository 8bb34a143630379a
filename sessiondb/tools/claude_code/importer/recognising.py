"""Tells Claude Code's transcripts from other tools', which borrow its names for files and its wrapper for lines."""

from collections.abc import Iterable

from sessiondb.tools.claude_code import view
from sessiondb.transfer.importing.transcripts import Record
from sessiondb.transfer.report import BadInput

_SPEAKERS = ("user", "assistant")


def is_line(record: Record) -> bool:
    return isinstance(type := record.get("type"), str) and view.is_line(record, type) and not _wraps_another(record)


def require_transcript(first: Iterable[Record], id: str) -> None:
    """Given the first lines of the files of session `id`. Messages decide; bookkeeping only if nobody has spoken."""
    has_other_messages = has_bookkeeping = False
    for record in first:
        if record.get("type") in _SPEAKERS and is_line(record):
            return
        if record.get("type") in _SPEAKERS or "role" in record or _wraps_another(record):
            has_other_messages = True
        elif is_line(record) or ("type" in record and record.get("sessionId") == id):  # of a type that is new to us
            has_bookkeeping = True
    if has_other_messages:
        raise BadInput("its messages are not in Claude Code's form, so it seems to be another tool's file")
    if not has_bookkeeping:
        raise BadInput("does not begin with the lines of a Claude Code transcript")


def _wraps_another(record: Record) -> bool:
    """Qwen Code's messages have `parts` in place of `content`, and its own events a `systemPayload`."""
    message = record.get("message")
    return (isinstance(message, dict) and "content" not in message) or "systemPayload" in record
