"""The events of Google's ADK: Gemini's content, and the actions that came with it."""

import json

from sessiondb.messages.parts import Fields, Said, call, content, inner, media, rest, string
from sessiondb.messages.view import View
from sessiondb.records import Kind, Part

_OF_A_PART = ("thought", "signature", "thought_signature")


class AdkView(View):
    """An entry for each event."""

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if isinstance(value, dict) and "invocation_id" in value and "author" in value:
            return _event(value)
        return super().read(value)


def _event(event: Fields) -> Said:
    author, actions = string(event, "author"), inner(event, "actions")
    if compaction := inner(actions, "compaction"):
        return Said("summary", _parts(inner(compaction, "compacted_content")))
    parts = _parts(inner(event, "content"))
    is_result = bool(parts) and all(part.kind in ("output", "error") for part in parts)
    for key in ("input_transcription", "output_transcription"):
        parts += content(string(inner(event, key), "text"))
    parts += content(string(event, "error_message") or string(event, "error_code"), "error")
    if not parts and (output := event.get("output")) is not None:  # of a workflow's node
        parts.append(Part("output", _as_text(output)))
    role = "" if not parts else "tool" if is_result else "user" if author == "user" else "assistant"
    return Said(role, parts + _actions(actions), name=author if role == "assistant" else "")


def _parts(holder: Fields) -> list[Part]:
    listed = holder.get("parts")
    return [part for fields in (listed if isinstance(listed, list) else ()) for part in _part(fields)]


def _part(fields: object) -> list[Part]:
    if not isinstance(fields, dict):
        return [Part("other", fields)]
    if isinstance(text := fields.get("text"), str):
        return content(text, "thinking" if fields.get("thought") else "text")
    if called := inner(fields, "function_call"):
        return [call(called)]
    if answered := inner(fields, "function_response"):
        response = inner(answered, "response")
        kind: Kind = "error" if response.keys() == {"error"} else "output"
        is_wrapped = kind == "error" or response.keys() == {"result"}  # as ADK wraps what is no dict
        return [Part(kind, _as_text(next(iter(response.values())) if is_wrapped else response))]
    if blob := inner(fields, "inline_data") or inner(fields, "file_data"):
        return [media("file", string(blob, "encrypted_content") or string(blob, "data"), string(blob, "mime_type"))]
    if code := inner(fields, "executable_code"):
        return [Part("call", string(code, "code"), "code")]
    if result := inner(fields, "code_execution_result"):
        return [Part("output" if result.get("outcome") == "OUTCOME_OK" else "error", string(result, "output"))]
    return [Part("other", other)] if (other := rest(fields, _OF_A_PART)) else []


def _actions(actions: Fields) -> list[Part]:
    invocation = string(actions, "rewind_before_invocation_id")
    notes = {
        "rewind": invocation and f"to before {invocation}",
        "state": inner(actions, "state_delta"),
        "artifacts": ", ".join(inner(actions, "artifact_delta")),
        "transfer": string(actions, "transfer_to_agent"),
    }
    return [Part("event", _as_text(value), name) for name, value in notes.items() if value]


def _as_text(value: object) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:  # in arguments that were decoded from a string, where the store's limit did not apply
        return ""
