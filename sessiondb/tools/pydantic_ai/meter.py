"""The calls in pydantic-ai's messages."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import inner, string


class PydanticAIMeter(Meter):
    """A response is known by its time too, as many have no id."""

    words = ('"usage"',)

    def see(self, record: Record) -> Iterator[Call]:
        message = record.value
        if isinstance(message, dict) and message.get("kind") == "response" and (usage := inner(message, "usage")):
            tokens = Tokens(
                count(usage, "input_tokens", "request_tokens"),
                count(usage, "cache_read_tokens"),
                count(usage, "cache_write_tokens"),
                count(usage, "output_tokens", "response_tokens"),
                count(usage, "output_reasoning_tokens")
                or count(inner(usage, "details"), "reasoning_tokens", "thoughts_tokens"),
                count(usage, "cache_write_1h_tokens"),
            )
            key = string(message, "provider_response_id"), string(message, "timestamp") or record.time, *tokens
            model, provider = string(message, "model_name"), string(message, "provider_name")
            yield Call(key, record.time, tokens.less_cache(), model, provider)
