"""What a redaction must know of the integrations' stored layouts. It must run without their frameworks."""

from collections.abc import Iterator
from typing import Any

from sessiondb import values

LANGGRAPH_PROTOCOLS = (7101, 7102)
LANGGRAPH_KIND = "langgraph"  # of a thread's entries
CLAUDE_SUMMARY = "summary"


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
