"""The calls in a thread's messages."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import Fields, inner, string


class LangGraphMeter(Meter):
    """A message may be anywhere in any checkpoint, as a subgraph's is, and also after the thread has trimmed it."""

    words = ('"usage_metadata":{',)
    pages = ("checkpoint/", "value/", "writes/")

    def see(self, record: Record) -> Iterator[Call]:
        pending = [record.value]
        while pending:
            if isinstance(value := pending.pop(), list):
                pending += value
            elif isinstance(value, dict):
                if usage := inner(value, "usage_metadata"):
                    yield _call(value, _tokens(usage), record.time)
                else:
                    pending += value.values()


def _call(message: Fields, tokens: Tokens, time: int) -> Call:
    about = inner(message, "response_metadata")
    # With the numbers, as some servers draw their ids from a few hundred.
    key = string(message, "id") or str(message.get("content")), *tokens
    return Call(
        key, time, tokens, string(about, "model_name") or string(about, "model"), string(about, "model_provider")
    )


def _tokens(usage: Fields) -> Tokens:
    """A detail may have the service's tier ahead of its name."""
    given, made = inner(usage, "input_token_details"), inner(usage, "output_token_details")
    for_an_hour = count(given, "ephemeral_1h_input_tokens")
    return Tokens(
        count(usage, "input_tokens"),
        count(given, "cache_read", "priority_cache_read", "flex_cache_read"),
        count(given, "cache_creation") or count(given, "ephemeral_5m_input_tokens") + for_an_hour,
        count(usage, "output_tokens"),
        count(made, "reasoning", "priority_reasoning", "flex_reasoning"),
        for_an_hour,
    ).less_cache()
