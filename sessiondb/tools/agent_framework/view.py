"""The framework's messages: a role, and a list of contents."""

from sessiondb.messages.parts import Said, call, content, inner, media, rest, string
from sessiondb.messages.view import Record, Stored, View
from sessiondb.records import Kind, Part
from sessiondb.tools.agent_framework.layout import MESSAGES_PAGE, is_message


class AgentFrameworkView(View):
    """An entry for each message."""

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        if not (isinstance(value, dict) and is_message(value)):
            return super().read(value)
        parts = [part for item in value["contents"] for part in _parts(item, "text")]
        added = inner(value, "additional_properties")
        own = [key for key in added if key.startswith("_")]  # the framework's marks
        return Said(string(value, "role"), parts, rest(added, own), name=string(value, "author_name"))

    @classmethod
    def current(cls, session: Stored, branch: str) -> list[Record] | None:
        """Where our provider is not used, the history is in the `AgentSession`."""
        listed = session.pages.get(MESSAGES_PAGE) if branch == "main" and not session.count() else None
        return [(None, message) for message in listed] if isinstance(listed, list) else None


def _parts(item: object, kind: Kind) -> list[Part]:
    if not isinstance(item, dict):
        return content(item, kind)
    match string(item, "type"):
        case "text":
            return content(string(item, "text"), kind)
        case "text_reasoning":
            return content(string(item, "text"), "thinking")
        case "data" | "uri":
            return [media("file", string(item, "uri"), string(item, "media_type"))]
        case "function_call" | "mcp_server_tool_call":
            return [call(item, string(item, "tool_name"))]
        case "function_result" if kind == "text":  # whose `result` repeats the text of its items
            printed: Kind = "error" if item.get("exception") else "output"
            items = item["items"] if isinstance(item.get("items"), list) else [item.get("result")]
            return [part for each in items for part in _parts(each, printed)] or [Part(printed, "")]
        case "function_approval_request":
            return [Part("event", string(inner(item, "function_call"), "name"), "approval")]
        case "function_approval_response":
            answer = "approved" if item.get("approved") else "denied"
            return [Part("event", string(inner(item, "function_call"), "name"), answer)]
        case "error":
            return [Part("error", string(item, "message"))]
    return [Part("other", item)]
