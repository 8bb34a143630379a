"""The lines of a Qwen Code transcript: Gemini's content, in a wrapper like Claude Code's."""

import re

from sessiondb.messages import parts
from sessiondb.messages.gemini import as_typed, parts_of
from sessiondb.messages.parts import Fields, Said, bookkeeping, content, dicts, event, inner, string
from sessiondb.messages.view import View

_INJECTED = re.compile(r"\s*<(system-reminder|task-notification)>.*?</\1>", re.DOTALL)
_ROLES = {"user": "user", "assistant": "assistant", "model": "assistant", "tool_result": "tool"}


class QwenView(View):
    """Its own events are lines of the type `system`."""

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        return isinstance(value, dict) and is_line(value)

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        return isinstance(value, dict) and value.get("type") in ("assistant", "tool_result")

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not (isinstance(value, dict) and "uuid" in value and "sessionId" in value):
            return super().read(value)
        type, said = string(value, "type"), parts_of(inner(value, "message").get("parts"), "output")
        if type == "system":
            return _event(string(value, "subtype") or type, inner(value, "systemPayload"))
        if not (role := _ROLES.get(type) or _ROLES.get(string(inner(value, "message"), "role"))):
            return bookkeeping(type or "line", is_known=False)
        if role != "user":
            return Said(role, said).but_context()
        is_injected = value.get("provenance") == "system"
        said = [part._replace(kind="context") if is_injected and part.kind == "text" else part for part in said]
        return as_typed(Said("user", said, is_asked=not value.get("isSidechain")), _INJECTED)


def is_line(fields: Fields) -> bool:
    is_ours = "parts" in inner(fields, "message") or "systemPayload" in fields
    return is_ours and "uuid" in fields and "parentUuid" in fields and isinstance(fields.get("sessionId"), str)


def _event(name: str, fields: Fields) -> Said:
    if name == "custom_title":
        rank = parts.NAMED_BY_TOOL if fields.get("titleSource") == "auto" else parts.NAMED_BY_USER
        return parts.naming(name, rank, string(fields, "customTitle"))
    if name == "rewind":
        return event("rewound")
    if name == "chat_compression" and (kept := dicts(fields, "compressedHistory")):
        return Said("summary", parts_of(kept[0].get("parts"), "output"))
    if name == "slash_command" and fields.get("phase") == "invocation":
        return Said("user", content(string(fields, "rawCommand")), is_asked=False).but_context()
    if (told := inner(fields, "uiEvent")).get("event.name") == "qwen-code.api_error":
        return Said("assistant", content(string(told, "error_message"), "error")).but_context()
    return bookkeeping(name)
