"""What a redaction and the command must know of the integrations' stored layouts, without their frameworks."""

import re
from collections.abc import Iterator
from typing import Any

from sessiondb import values

LANGGRAPH_PROTOCOLS = (7101, 7102)
LANGGRAPH_KIND = "langgraph"  # of a thread's entries
LANGGRAPH_CHECKPOINTS = "checkpoint//"  # the pages of the graph itself, not of a subgraph
LANGGRAPH_MESSAGES = "value/messages/"  # the pages with the conversation, in protocol 7101
CLAUDE_SUMMARY = "summary"
PYDANTIC_AI_PROTOCOL = 7120
FRAMEWORKS_PROTOCOLS = range(7101, 7200)

_CLAUDE_NAME = re.compile(r"(sessionId|subpath)/(?:[g-z][0-9]){2}(?:\.(?:[g-z][0-9]){2}){4}")

# In pydantic-ai's JSON, the fields that may hold any text. So may those whose names end as these do.
_PYDANTIC_AI_TEXT = frozenset(
    ("content", "args", "instructions", "transcript", "text", "title", "excerpts", "url", "error", "value", "id")
).union(("description", "note", "path", "identifier", "signature", "metadata"))
_PYDANTIC_AI_TEXT_ENDINGS = (
    "_id",
    "_name",
    "_url",
    "_metadata",
    "_details",
    "_args",
    "_content",
    "_digest",
    "_digests",
)


def is_openai_or_claude(first: object) -> bool:
    """Whether a log with this first entry is one of theirs. They have no protocol to tell it by."""
    return isinstance(first, dict) and not first.keys().isdisjoint(
        ("role", "call_id", "encrypted_content", "__enc__", "uuid", "sessionId")
    )


def is_claude_name(page: object) -> bool:
    """Whether it is the page from which the Claude store lists a session or a subagent that has a digest for a name."""
    return isinstance(page, str) and _CLAUDE_NAME.fullmatch(page) is not None


def can_load(protocol: int, part: str, name: str, old: Any, new: Any) -> bool:
    """Whether the integration of that protocol can do with `new` in the place of `old`: an entry or a page."""
    if protocol != PYDANTIC_AI_PROTOCOL:
        return True
    if (part == "entry" and isinstance(old, dict) and "parts" in old) or name == "conversation/record":
        return list(_pydantic_ai_fixed(old)) == list(_pydantic_ai_fixed(new))
    return True


def langgraph_can_resume(page: str, old: Any, new: Any) -> bool:
    """Whether only text has changed in a thread's page, or entry: no id, page name, class name, bytes or pickle."""
    return list(_fixed_parts(page, old)) == list(_fixed_parts(page, new))


def is_claude_summary(stored: object) -> bool:
    """Whether it is the Claude store's cache with a piece of a prompt, cut and reshaped so that a rule may miss it."""
    try:
        page = values.decode(stored)
    except ValueError:
        return False
    if not (isinstance(page, dict) and page.keys() == {"tip", "data"} and isinstance(page["data"], dict)):
        return False
    return page["data"].get("first_prompt_locked") is True or "command_fallback" in page["data"]


def _fixed_parts(page: str, value: Any) -> Iterator[object]:
    match page.partition("/")[0], value:
        case "checkpoint", {"checkpoint": dict(checkpoint)}:
            yield [value.get(field) for field in ("namespace", "id", "parent", "pages")]
            yield {**checkpoint, "ts": None}  # nothing depends on the time
        case "writes", list(writes):
            yield [{**write, "value": None} for write in writes if isinstance(write, dict)]
    yield from _under_tags(value)


def _under_tags(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str) and key.startswith("$") and not key.startswith("$$") and key != "$value":
                yield item
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _under_tags(item)


def _pydantic_ai_fixed(value: Any, is_text: bool = False) -> Iterator[str]:
    """The strings that are parsed or followed: times, kinds, costs, the record's ids, and a file's bytes and type."""
    if isinstance(value, str) and not is_text:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _pydantic_ai_fixed(item, is_text)
    elif isinstance(value, dict):
        in_text = is_text and not ("kind" in value and ("media_type" in value or value["kind"] == "cache-point"))
        for key, item in value.items():
            holds_text = in_text or key in _PYDANTIC_AI_TEXT or key.endswith(_PYDANTIC_AI_TEXT_ENDINGS)
            yield from _pydantic_ai_fixed(item, holds_text)
