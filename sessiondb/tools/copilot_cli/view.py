"""Copilot CLI's events. Each has a `type`, such as `user.message`, and its `data`."""

import re

from sessiondb.messages.parts import Fields, Said, bookkeeping, call, content, dicts, event, inner, media, string
from sessiondb.messages.shapes import printed
from sessiondb.messages.view import View
from sessiondb.records import Part

# How the types begin that are its own bookkeeping, unless they are read below. It has some 160.
_BOOKKEEPING = re.compile(
    r"(?:assistant|external_tool|hook|human_response|mcp|model|permission|session|skill|subagent|tool|tool_search)\."
)


class CopilotView(View):
    """A call is read from the reply that asks for it, and not from the event that repeats it."""

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        return isinstance(value, dict) and is_event(value)

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        return isinstance(value, dict) and value.get("type") in ("assistant.message", "tool.execution_complete")

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not (isinstance(value, dict) and "parentId" in value and (type := string(value, "type"))):
            return super().read(value)
        said = _said(type, inner(value, "data"))
        return said.but_context() if said.role else said


def is_event(fields: Fields) -> bool:
    return "." in string(fields, "type") and {"data", "id", "timestamp", "parentId"} <= fields.keys()


def _said(type: str, data: Fields) -> Said:
    match type:
        case "user.message":
            source = string(data, "source")
            is_injected = source.startswith("skill-") or data.get("isAutopilotContinuation")
            said = content(data.get("content"), "context" if is_injected else "text")
            return Said("user", said, is_asked=not source.startswith("agent-"))
        case "assistant.message":
            said = content(string(data, "reasoningText"), "thinking") + content(data.get("content"))
            return Said("assistant", [*said, *map(call, dicts(data, "toolRequests"))])
        case "assistant.reasoning":
            return Said("assistant", content(data.get("content"), "thinking"))
        case "tool.user_requested":
            command = string(inner(data, "arguments"), "command")
            return Said("user", [Part("text", f"!{command}") if command else call(data)], is_asked=False)
        case "tool.execution_complete" if data.get("success") is False:
            return Said(
                "tool", printed(inner(data, "error").get("message") or inner(data, "result").get("content"), "error")
            )
        case "tool.execution_complete":
            return Said("tool", printed(inner(data, "result").get("content")))
        case "session.binary_asset":
            return Said("user", [media("file", string(data, "data"), string(data, "mimeType"))], is_asked=False)
        case "session.compaction_complete":
            return Said("summary", content(data.get("summaryContent")))
        case "session.task_complete":
            return Said("assistant", content(data.get("summary")))
        case "abort":
            return event("interrupted")
        case "session.error":
            return Said("assistant", content(data.get("message"), "error"))
        case "session.info" if data.get("infoType") in ("rewind", "fork"):
            return event(data["infoType"], string(data, "message"))
        case "system.message" | "system.notification":
            return Said("system", content(data.get("content"), "context"))
    return bookkeeping(type, is_known=bool(_BOOKKEEPING.match(type)))
