"""The calls in Copilot CLI's events."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import Fields, inner, string


class CopilotMeter(Meter):
    """A fork repeats events with their ids. An older release records no call, but only running totals at each exit."""

    words = ('"inputTokens"',)
    context = 100

    def __init__(self) -> None:
        self._has_records = False

    def see(self, record: Record) -> Iterator[Call]:
        line = record.value if isinstance(record.value, dict) else {}
        type, data = line.get("type"), inner(line, "data")
        self._has_records |= type == "session.usage_record" or "accountingSnapshot" in data
        if type in ("session.usage_record", "session.compaction_complete"):
            used = inner(data, "usage") or inner(data, "compactionTokensUsed")
            key = string(line, "id"), string(line, "timestamp"), *_tokens(used)  # a policy may make ids alike
            yield Call(key, record.time, _tokens(used), string(used, "model") or string(data, "behaviorModelId"))
        elif type == "session.shutdown" and not self._has_records:
            for model in (totals := inner(data, "modelMetrics")):
                started = data.get("sessionStartTime") or string(line, "id")
                yield Call((started, model), record.time, _tokens(inner(inner(totals, model), "usage")), model)


def _tokens(used: Fields) -> Tokens:
    names = "input", "cacheRead", "cacheWrite", "output", "reasoning"
    return Tokens(*(count(used, f"{name}Tokens") for name in names)).less_cache()
