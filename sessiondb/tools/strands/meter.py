"""The calls in Strands' messages, which do not name their model."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import inner, string
from sessiondb.tools.strands.layout import fields_of


class StrandsMeter(Meter):
    """Providers differ on whether the input includes the cache, which the total tells."""

    words = ('"usage',)

    def see(self, record: Record) -> Iterator[Call]:
        message = fields_of(record.value)
        if usage := inner(inner(message, "metadata"), "usage"):
            keys = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")
            tokens = Tokens(*(count(usage, key) for key in keys))
            if tokens.input + tokens.output == count(usage, "totalTokens"):
                tokens = tokens.less_cache()
            yield Call((string(message, "tracking_id") or record.name,), record.time, tokens)
