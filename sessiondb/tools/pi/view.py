"""pi's entries. The type that each had in its file is its kind."""

import re
from collections.abc import Iterator

from sessiondb.messages import parts, shapes
from sessiondb.messages.parts import Fields, Said, bookkeeping, content, inner, rest, string
from sessiondb.messages.view import View
from sessiondb.records import Part

_SETTINGS = {"model_change": "modelId", "thinking_level_change": "thinkingLevel"}  # each with a field that it has
_BOOKKEEPING = frozenset({*_SETTINGS, "active_tools_change", "label", "usage"})
_OF_A_MESSAGE = ("api", "provider", "stopReason", "responseId", "toolCallId", "toolName", "isError", "errorMessage")
_OF_A_SUMMARY = ("summary", "tokensBefore", "fromId", "firstKeptEntryId", "retainedTail", "fromHook", "usage", "seq")
_SKILL = re.compile(r'<skill name="([^"]*)"[^>]*>.*?</skill>', re.DOTALL)


class PiView(View):
    """An entry of the kind `custom` is an extension's, or a program's, and is read plainly."""

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        if not isinstance(value, dict):
            return False
        if kind in _SETTINGS:
            return _SETTINGS[kind] in value
        return {"role", "api", "provider", "stopReason"} <= inner(value, "message").keys()

    @classmethod
    def read_data(cls, data: object) -> Said:
        """Without the file's header."""
        return super().read_data(rest(data, ["pi"]) if isinstance(data, dict) else data)

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not isinstance(value, dict) or kind == "custom":
            return super().read(value)
        if kind == "session_info":
            return parts.naming(kind, parts.NAMED_BY_USER, string(value, "name"))
        if kind in ("compaction", "branch_summary"):
            return Said("summary", content(value.get("summary")), rest(value, _OF_A_SUMMARY))
        if kind == "custom_message":
            return Said(
                "custom", content(value.get("content")), rest(value, ("customType", "content", "display", "seq"))
            )
        if said := _message(inner(value, "message")):
            return said._replace(extra=said.extra | rest(value, ("message", "type", "seq", "timestamp")))
        said = super().read(value)
        return said if said.role or kind == "message" else bookkeeping(kind, is_known=kind in _BOOKKEEPING)

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        return isinstance(value, dict) and inner(value, "message").get("role") in ("assistant", "toolResult")


def _message(fields: Fields) -> Said | None:
    role = fields.get("role")
    if role == "bashExecution":  # a command that the user ran
        ran = Part("text", f"!{string(fields, 'command')}")
        return Said("user", [ran, *shapes.printed(fields.get("output"))], is_asked=False)
    if role in ("branchSummary", "compactionSummary"):
        return Said("summary", content(fields.get("summary")))
    if role == "toolResult":
        fields = fields | {"role": "tool", "status": "error" if fields.get("isError") else ""}
    if not (said := shapes.read(fields)):
        return None
    failure = content(fields.get("errorMessage"), "error")
    said = said._replace(parts=said.parts + failure, extra=rest(said.extra, _OF_A_MESSAGE))
    return parts.with_text_read(said, _typed) if role == "user" else said


def _typed(text: str) -> Iterator[Part]:
    """pi puts a skill's whole text in the place of its command."""
    if skill := _SKILL.match(text):
        yield Part("context", skill[0])
        text = f"/skill:{skill[1]} {text[skill.end() :].strip()}".strip()
    yield Part("text", text)
