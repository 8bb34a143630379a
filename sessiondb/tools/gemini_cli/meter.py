"""The calls in Gemini CLI's messages."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import inner, string


class GeminiMeter(Meter):
    """A message is written up to three times, each with its tokens. The thoughts are counted apart from the output."""

    words = ('"tokens"',)

    def see(self, record: Record) -> Iterator[Call]:
        message = record.value
        if isinstance(message, dict) and message.get("type") == "gemini" and (used := inner(message, "tokens")):
            sent, thoughts = count(used, "input") + count(used, "tool"), count(used, "thoughts")
            tokens = Tokens(sent, count(used, "cached"), 0, count(used, "output") + thoughts, thoughts)
            key = string(message, "id"), string(message, "timestamp"), sent  # a policy may make ids alike
            yield Call(key, record.time, tokens.less_cache(), string(message, "model"))
