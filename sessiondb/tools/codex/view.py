"""The lines of a Codex rollout. It has most messages twice, as an event and as an item for the model.

A prompt is read from either, since either may be missing. All else is read from its item. Generations 1 and 2 have bare
items, which are OpenAI's.
"""

import re
from collections.abc import Iterator

from sessiondb.messages import parts, shapes
from sessiondb.messages.parts import Fields, Said, Title, bookkeeping, content, event, inner, media, string
from sessiondb.messages.view import View
from sessiondb.records import Part

_BOOKKEEPING = frozenset({"turn_context", "world_state", "token_usage_record", "inter_agent_communication_metadata"})
_SILENT_ITEMS = frozenset({"ghost_snapshot", "compaction", "compaction_summary", "reasoning"})
_OF_A_BARE_HEADER = frozenset({"id", "timestamp", "instructions", "git", "cwd", "model"})
# Codex gives the model many kinds of context in the user's role, nearly all as one element with such a name.
_INJECTED = re.compile(
    r"<(skill|[a-z]+(?:_[a-z]+)+)(?: [^>]*)?>.*</\1>|# AGENTS\.md instructions.*</INSTRUCTIONS>|</?image(?: [^>]*)?>"
    r"|Warning: (?:apply_patch was requested via|The maximum number of unified exec processes) .*",
    re.DOTALL,
)
_PREAMBLES = ("# Context from my IDE setup", "# Files mentioned by the user", "# Review findings", "# Selected text")
_REQUEST = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
_SKILL_LINK = re.compile(r"\[(\$[\w:.-]{1,100})\]\([^)\n]{1,1000}\)")


class CodexView(View):
    """The lines that a rollout borrows from another come before its header, and those that it copies after."""

    def __init__(self) -> None:
        super().__init__()
        self._prompt, self._forms = "", set[str]()  # the latest, and the types of record that have had it
        self._goal = ""
        self._is_subagent = self._is_review = self._has_copies = False

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        return isinstance(value, dict) and value.get("type") == "session_meta" and "id" in inner(value, "payload")

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not isinstance(value, dict):
            return super().read(value)
        type, payload = string(value, "type"), value.get("payload")
        if not (type and isinstance(payload, dict)):
            if is_bare_header(value) or value == {"record_type": "state"}:
                return bookkeeping("state" if "record_type" in value else "session_meta")
            return _item(value) or super().read(value)
        match type:
            case "response_item":
                name = string(payload, "type") or type
                return _item(payload) or bookkeeping(name, is_known=name in _SILENT_ITEMS)
            case "event_msg":
                return _event(payload)
            case "inter_agent_communication":
                return Said("agent", content(payload.get("content")))
            case "compacted":
                return event(type, string(payload, "message"))
        said = None if type in _BOOKKEEPING or type == "session_meta" else shapes.read(payload)
        return said or bookkeeping(type, is_known=type in _BOOKKEEPING or type == "session_meta")

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        return isinstance(value, dict) and string(inner(value, "payload"), "type").endswith(("_call", "_call_output"))

    def in_context(self, said: Said, value: object) -> Said:
        line = value if isinstance(value, dict) else {}
        payload = inner(line, "payload")
        if line.get("type") == "session_meta":
            self._see_header(payload)
        if said.is_aside:
            return said
        if said.role == "assistant":
            self._forms = set()
        if said.role != "user" or not said.is_asked:
            return said
        if (form := string(payload, "type")) == "thread_goal_updated":  # written again with each use of tokens
            is_copy, self._goal = said.text == self._goal, said.text
        else:
            text = "".join(said.text.split())
            is_copy = text == self._prompt and bool(self._forms) and form not in self._forms
            self._prompt, self._forms = text, {*self._forms, form} if is_copy else {form}
        return said._replace(is_aside=is_copy, is_asked=not self._has_copies)

    @property
    def aside(self) -> str | None:
        return "review" if self._is_review else super().aside

    def _see_header(self, header: Fields) -> None:
        """A subagent does not take its parent's prompt for a title."""
        source = inner(header, "source")
        if self._is_subagent:
            self._has_copies = True
        elif "subagent" in source:
            self._is_subagent, self._is_review = True, inner(source, "subagent").get("other") == "guardian"
            nickname = string(inner(inner(source, "subagent"), "thread_spawn"), "agent_nickname")
            self.title = Title(parts.NICKNAME, nickname) if nickname else None


def is_bare_header(fields: Fields) -> bool:
    return "instructions" in fields and {"id", "timestamp"} <= fields.keys() <= _OF_A_BARE_HEADER


def _item(item: Fields) -> Said | None:
    type = string(item, "type")
    if type == "agent_message":  # from another agent
        return Said("agent", [part for part in content(item.get("content")) if part.kind != "other"])
    if type.endswith("_call_output"):
        item = item | {"output": _without_status(item.get("output"))}
    said = shapes.read({"id": "", "status": ""} | item if type.endswith("_call") else item)
    if said is None or not type:  # what has no type, a program appended
        return None
    said = said._replace(extra={})
    if said.role in ("developer", "system"):
        return parts.with_text_read(said, lambda text: [Part("context", text)])._replace(is_aside=True)
    return _from_the_user(said) if said.role == "user" else said._replace(is_aside=not said.parts or not said.role)


def _from_the_user(said: Said) -> Said:
    text = said.text.strip()
    if text.startswith("<user_shell_command>"):
        command = parts.within(text, "command") or parts.within(text, "user_shell_command")
        printed = content(parts.within(text, "result"), "output")
        return Said("user", [Part("text", f"!{command}"), *printed], is_asked=False)
    if text.startswith("<subagent_notification>"):
        return Said("agent", content(parts.within(text, "subagent_notification")))
    return parts.with_text_read(said, _injected_or_typed).but_context()


def _injected_or_typed(text: str) -> Iterator[Part]:
    yield from [Part("context", text)] if _INJECTED.fullmatch(text.strip()) else _typed(text)


def _typed(text: str) -> Iterator[Part]:
    """An editor puts what is open in it ahead of the request."""
    if text.lstrip().startswith(_PREAMBLES) and (request := _REQUEST.search(text)):
        yield Part("context", text[: request.end()])
        text = text[request.end() :].strip()
    yield Part("text", _SKILL_LINK.sub(r"\1", text))


def _event(fields: Fields) -> Said:
    type, item = string(fields, "type"), inner(fields, "item")
    if type == "user_message":
        images = images if isinstance(images := fields.get("images"), list) else []
        attached = [media("image", image) for image in images if isinstance(image, str)]
        return parts.with_text_read(Said("user", content(fields.get("message")) + attached), _typed)
    if type == "item_completed" and item.get("type") == "UserMessage":
        return parts.with_text_read(Said("user", content(item.get("content"))), _typed)
    if type == "thread_goal_updated" and (goal := string(inner(fields, "goal"), "objective")):
        return Said("user", content(f"/goal {goal}"))
    if type == "thread_name_updated":
        return parts.naming(type, parts.NAMED_BY_USER, string(fields, "thread_name"))
    if type == "thread_rolled_back" and isinstance(turns := fields.get("num_turns"), int):
        return event(f"the last {'turn was' if turns == 1 else f'{turns} turns were'} undone")
    if type == "error":
        return Said("assistant", content(string(fields, "message"), "error"))
    return bookkeeping(type or "event")


def _without_status(output: object) -> object:
    """Codex wraps a command's output in JSON."""
    match parts.decoded(output) if isinstance(output, str) and output.startswith('{"output":') else None:
        case {"output": printed, "metadata": dict(status), **more} if not more:
            return printed if status.keys() <= {"exit_code", "duration_seconds"} else output
    return output
