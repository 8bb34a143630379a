"""What a redaction may change in a conversation."""

from collections.abc import Iterator

from sessiondb.toolbox import Layout, Place

PROTOCOL = 7120
KINDS = {PROTOCOL: "a pydantic-ai conversation"}
RECORD_PAGE = "conversation/record"

# The fields that may hold any text. So may those whose names end as these do.
_TEXT = frozenset(
    ("content", "args", "instructions", "transcript", "text", "title", "excerpts", "url", "error", "value", "id")
).union(("description", "note", "path", "identifier", "signature", "metadata"))
_TEXT_ENDINGS = ("_id", "_name", "_url", "_metadata", "_details", "_args", "_content", "_digest", "_digests")


class PydanticAILayout(Layout):
    """Messages and the record are in pydantic-ai's JSON, which it validates as it loads."""

    protocols = KINDS

    def can_load(self, place: Place, old: object, new: object) -> bool:
        is_validated = place.page == RECORD_PAGE or (place.kind and isinstance(old, dict) and "parts" in old)
        return place.protocol != PROTOCOL or not is_validated or list(_fixed(old)) == list(_fixed(new))

    def is_own_page(self, page: str) -> bool:
        return page == RECORD_PAGE

    def why_not_append(self, protocol: int, branch: str, value: object) -> str | None:
        if branch != "main" or (isinstance(value, dict) and "kind" in value and "parts" in value):
            return None
        return "whose branch main holds only pydantic-ai's messages; append to another branch, or write a page"


def _fixed(value: object, is_text: bool = False) -> Iterator[str]:
    """The strings that are parsed or followed: times, kinds, costs, the record's ids, and a file's bytes and type."""
    if isinstance(value, str) and not is_text:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _fixed(item, is_text)
    elif isinstance(value, dict):
        in_text = is_text and not ("kind" in value and ("media_type" in value or value["kind"] == "cache-point"))
        for key, item in value.items():
            yield from _fixed(item, in_text or key in _TEXT or key.endswith(_TEXT_ENDINGS))
