"""The events of Google's ADK: Gemini's content, and the actions that came with it."""

from sessiondb.messages.gemini import parts_of
from sessiondb.messages.parts import Fields, Said, as_text, content, inner, string
from sessiondb.messages.view import View
from sessiondb.records import Part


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
        parts.append(Part("output", as_text(output)))
    role = "" if not parts else "tool" if is_result else "user" if author == "user" else "assistant"
    return Said(role, parts + _actions(actions), name=author if role == "assistant" else "")


def _parts(holder: Fields) -> list[Part]:
    return parts_of(holder.get("parts"), "result")


def _actions(actions: Fields) -> list[Part]:
    invocation = string(actions, "rewind_before_invocation_id")
    notes = {
        "rewind": invocation and f"to before {invocation}",
        "state": inner(actions, "state_delta"),
        "artifacts": ", ".join(inner(actions, "artifact_delta")),
        "transfer": string(actions, "transfer_to_agent"),
    }
    return [Part("event", as_text(value), name) for name, value in notes.items() if value]
