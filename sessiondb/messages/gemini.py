"""The content of Gemini's API, whose fields are in snake case from Python and in camel case from JavaScript."""

import re

from sessiondb.messages.parts import Fields, Said, as_text, call, content, dicts, inner, media, rest, string
from sessiondb.records import Kind, Part

_FILES = "--- Content from referenced files ---"
_OF_A_PART = ("thought", "signature", "thought_signature", "thoughtSignature")


def parts_of(listed: object, wrapper: str) -> list[Part]:
    """`wrapper` is the key under which the program puts a tool's result that is no dict."""
    found: list[Part] = []
    for fields in listed if isinstance(listed, list) else [listed]:
        found += _part(fields, wrapper) if isinstance(fields, dict) else content(fields)
    return found


def as_typed(said: Said, injected: re.Pattern[str]) -> Said:
    """A prompt of Gemini CLI or of one of its descendants, which add the files that it names with @."""
    found, is_file = [], False
    for part in said.parts:
        is_file |= part.kind == "text" and part.value.strip() == _FILES
        if part.kind != "text":
            found.append(part)
            continue
        text, at = part.value, len(part.value) if is_file else 0
        while block := injected.match(text, at):
            at = block.end()
        found += content(text[:at], "context") + content(text[at:].lstrip() if at else text)
    return said._replace(parts=found).but_context()


def _part(fields: Fields, wrapper: str) -> list[Part]:
    if isinstance(text := fields.get("text"), str):
        return content(text, "thinking" if fields.get("thought") else "text")
    if called := _either(fields, "function_call", "functionCall"):
        return [call(called)]
    if answered := _either(fields, "function_response", "functionResponse"):
        response = inner(answered, "response")
        kind: Kind = "error" if response.keys() == {"error"} else "output"
        is_wrapped = kind == "error" or response.keys() == {wrapper}
        files = map(_file, dicts(answered, "parts"))
        return [Part(kind, as_text(next(iter(response.values())) if is_wrapped else response)), *filter(None, files)]
    if file := _file(fields):
        return [file]
    if code := _either(fields, "executable_code", "executableCode"):
        return [Part("call", string(code, "code"), "code")]
    if result := _either(fields, "code_execution_result", "codeExecutionResult"):
        return [Part("output" if result.get("outcome") == "OUTCOME_OK" else "error", string(result, "output"))]
    return [Part("other", other)] if (other := rest(fields, _OF_A_PART)) else []


def _file(fields: Fields) -> Part | None:
    if not (blob := _either(fields, "inline_data", "inlineData", "file_data", "fileData")):
        return None
    data = string(blob, "encrypted_content") or string(blob, "data")
    return media("file", data, string(blob, "mime_type") or string(blob, "mimeType"))


def _either(fields: Fields, *keys: str) -> Fields:
    return next(filter(None, (inner(fields, key) for key in keys)), {})
