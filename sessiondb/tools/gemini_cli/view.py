"""The lines of Gemini CLI's log of edits: a header, messages, and changes to either."""

import re
from collections import Counter

from sessiondb.messages import parts
from sessiondb.messages.gemini import as_typed, parts_of
from sessiondb.messages.parts import Fields, Said, bookkeeping, call, content, dicts, event, inner, rest, string
from sessiondb.messages.view import View
from sessiondb.records import Part

HEADER = "gemini-cli"  # the key in `data` of the header of a session that is one document

_INJECTED = re.compile(r"\s*<(session_context|hook_context)>.*?</\1>", re.DOTALL)
_SHELL = re.compile(r"I ran the following shell command:\n```sh\n(.*?)\n```\n\n[^\n]*\n```\n(.*)```", re.DOTALL)


class GeminiView(View):
    """A reply is written again as its tools are called and answer, and each time gives only what it has gained."""

    def __init__(self) -> None:
        super().__init__()
        self._reply, self._its_parts = "", Counter[str]()  # the latest
        self._has_results = False
        self._asked: set[int] = set()
        self._is_compacting = False  # after the summary come the turns that are kept, under new ids

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        return isinstance(value, dict) and is_header(value)

    @classmethod
    def read_data(cls, data: object) -> Said:
        return super().read_data(rest(data, [HEADER]) if isinstance(data, dict) else data)

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        return isinstance(value, dict) and value.get("type") == "gemini"

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not isinstance(value, dict):
            return super().read(value)
        if "$rewindTo" in value:
            return event("rewound")
        if "$patch" in value:
            return bookkeeping("$patch")
        if "$set" in value or is_header(value):
            fields, name = (inner(value, "$set"), "$set") if "$set" in value else (value, "header")
            return parts.naming(name, parts.SUMMARY, string(fields, "summary"))
        if not (string(value, "id") and "timestamp" in value and (type := string(value, "type"))):
            edit = next((key for key in value if key.startswith("$")), None)
            return bookkeeping(edit, is_known=False) if edit else super().read(value)
        said = parts_of(value.get("content"), "output")
        if type == "gemini":
            return Said("assistant", _reply(value, said)).but_context()
        if type == "user":
            return Said("summary", said) if is_summary(value) else _from_the_user(Said("user", said))
        text = Said("", said).text
        if type == "error":
            return Said("assistant", content(text, "error")).but_context()
        return event(type, text) if text and type in ("info", "warning") else bookkeeping(type, is_known=type == "info")

    def in_context(self, said: Said, value: object) -> Said:
        line = value if isinstance(value, dict) else {}
        self._is_compacting = said.role == "summary" or (
            self._is_compacting and bool(said.role) and "model" not in line
        )
        texts = parts_of(line.get("content"), "output") if said.role == "user" else []
        asked = {hash(part.value) for part in texts if part.kind == "text"}
        is_copy = self._is_compacting and said.role != "summary" and asked <= self._asked
        self._asked |= asked
        if is_copy or (said.speaker == "tool" and self._has_results):
            return said._replace(is_aside=True)
        if line.get("type") != "gemini":
            return said
        earlier = self._its_parts if string(line, "id") == self._reply else Counter()
        self._reply, self._its_parts = string(line, "id"), Counter(map(repr, said.parts))
        self._has_results = any("result" in each for each in dicts(line, "toolCalls"))
        gained = []
        for part in said.parts:
            earlier[repr(part)] -= 1
            gained += [part] if earlier[repr(part)] < 0 else []
        is_result = all(part.kind in ("output", "error", "media") for part in gained) and self._has_results
        return Said("tool" if is_result else "assistant", gained) if gained else said._replace(is_aside=True)


def is_header(fields: Fields) -> bool:
    return isinstance(fields.get("sessionId"), str) and "projectHash" in fields


def is_summary(message: Fields) -> bool:
    text = next((string(part, "text") for part in dicts(message, "content")), string(message, "content")).lstrip()
    return text.startswith(("<state_snapshot>", "<scratchpad>")) and "</state_snapshot>" in text


def _reply(message: Fields, said: list[Part]) -> list[Part]:
    """Its content may repeat the thoughts and the calls."""
    texts = (
        filter(None, (string(each, "subject"), string(each, "description"))) for each in dicts(message, "thoughts")
    )
    thoughts, calls = content([": ".join(text) for text in texts], "thinking"), dicts(message, "toolCalls")
    said = [part for part in said if not (part.kind == "thinking" and thoughts) and not (part.kind == "call" and calls)]
    results = []
    for each in calls:
        listed = each.get("result")
        for item in listed if isinstance(listed, list) else [listed]:  # a patch gives each call the results of all
            if not isinstance(item, dict) or inner(item, "functionResponse").get("id") in (None, each.get("id")):
                results += [
                    part._replace(kind="output") if part.kind == "text" else part for part in parts_of(item, "output")
                ]
    return [*thoughts, *said, *map(call, calls), *results]


def _from_the_user(said: Said) -> Said:
    if len(said.parts) == 1 and (shell := _SHELL.fullmatch(said.text)):
        return Said("user", [Part("text", f"!{shell[1]}"), Part("output", shell[2].rstrip())], is_asked=False)
    return as_typed(said, _INJECTED)
