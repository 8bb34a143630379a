"""The calls in ADK's events."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import inner, string


class AdkMeter(Meter):
    """ADK counts the thoughts apart from the rest of the output."""

    words = ('"usage_metadata"',)

    def see(self, record: Record) -> Iterator[Call]:
        event = record.value
        if isinstance(event, dict) and (usage := inner(event, "usage_metadata")) and not event.get("partial"):
            thoughts = count(usage, "thoughts_token_count")
            tokens = Tokens(
                count(usage, "prompt_token_count") + count(usage, "tool_use_prompt_token_count"),
                count(usage, "cached_content_token_count"),
                count(event, "cache_creation_token_count"),
                count(usage, "candidates_token_count") + thoughts,
                thoughts,
            )
            key = string(event, "id") or record.name, event.get("timestamp")
            yield Call(key, record.time, tokens.less_cache(), string(event, "model_version"))
