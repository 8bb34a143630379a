"""OpenCode's messages. Each is its row, with `data` decoded, and in release 1 with the rows of its `parts`."""

from sessiondb.messages.parts import Fields, Said, bookkeeping, call, content, dicts, event, inner, media, rest, string
from sessiondb.messages.shapes import printed
from sessiondb.messages.view import View
from sessiondb.records import Part

ROW = "opencode"  # the key in `data` of the session's own row

TURN = "turn"  # the type of the entry that ends a turn of release 1, with what changed in its prompt's row
_BOOKKEEPING = (TURN, "idle", "model-switched", "agent-switched", "location-switched")
_SILENT_PARTS = ("step-start", "step-finish", "patch", "snapshot", "agent", "retry", "compaction")


class OpenCodeView(View):
    """A reply has its calls together with their results."""

    @classmethod
    def read_data(cls, data: object) -> Said:
        return super().read_data(rest(data, [ROW]) if isinstance(data, dict) else data)

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        return isinstance(value, dict) and type_of(value) == "assistant"

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not (isinstance(value, dict) and "session_id" in value and isinstance(data := value.get("data"), dict)):
            return super().read(value)
        type = type_of(value)
        if type in ("system", "synthetic", "skill"):
            return Said("system", content(data.get("text"), "context"), is_aside=True)
        if type == "shell":
            typed = Part("text", f"!{string(data, 'command')}")
            return Said("user", [typed, *content(inner(data, "output").get("output"), "output")], is_asked=False)
        if type == "compaction":
            return Said("summary", content(summary)) if (summary := string(data, "summary")) else event(type)
        if type not in ("user", "assistant"):
            return bookkeeping(type or "message", is_known=type in _BOOKKEEPING)
        listed = [*(inner(row, "data") for row in dicts(value, "parts")), *dicts(data, "content")]
        said = [*content(data.get("text")), *(part for each in listed for part in _parts(each))]
        said += [*map(_file, dicts(data, "files")), *content(_error(data.get("error")), "error")]
        return Said("summary" if data.get("summary") is True else type, said).but_context()


def type_of(message: Fields) -> str:
    return string(message, "type") or string(inner(message, "data"), "role")


def _parts(fields: Fields) -> list[Part]:
    match string(fields, "type"):
        case "text":
            return content(fields.get("text"), "context" if fields.get("synthetic") else "text")
        case "reasoning":
            return content(fields.get("text"), "thinking")
        case "file":
            return [_file(fields)]
        case "subtask":
            return content(fields.get("prompt"))
        case "tool":
            state = inner(fields, "state")
            called = call(state, string(fields, "tool") or string(fields, "name"))
            if state.get("status") == "error":
                return [called, *printed(_error(state.get("error")), "error")]
            results = [*content(state.get("output"), "output")]
            for each in (*dicts(state, "content"), *dicts(state, "attachments")):
                results += [_file(each)] if each.get("type") == "file" else content(each, "output")
            return [called, *results]
        case type:
            return [] if type in _SILENT_PARTS or not fields else [Part("other", fields)]


def _file(fields: Fields) -> Part:
    if text := string(fields, "text"):
        return Part("context", text)
    return media(
        "file", string(fields, "data") or string(fields, "url") or string(fields, "uri"), string(fields, "mime")
    )


def _error(error: object) -> object:
    if isinstance(error, dict):
        return string(error, "message") or string(inner(error, "data"), "message") or string(error, "name")
    return error
