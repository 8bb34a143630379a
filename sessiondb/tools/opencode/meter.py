"""The calls in OpenCode's messages."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import inner, string


class OpenCodeMeter(Meter):
    """A message is one call. A fork's copy has a new id, so a call goes by its time and its tokens."""

    words = ('"tokens"',)

    def see(self, record: Record) -> Iterator[Call]:
        data = inner(record.value, "data") if isinstance(record.value, dict) else {}
        used, model = inner(data, "tokens"), inner(data, "model")
        cache, reasoning = inner(used, "cache"), count(used, "reasoning")
        output = count(used, "output") + reasoning
        if any(tokens := Tokens(count(used, "input"), count(cache, "read"), count(cache, "write"), output, reasoning)):
            name, provider = string(data, "modelID") or string(model, "id"), string(model or data, "providerID")
            yield Call((inner(data, "time").get("created"), *tokens), record.time, tokens, name, provider)
