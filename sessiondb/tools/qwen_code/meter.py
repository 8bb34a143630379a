"""The calls in Qwen Code's lines."""

from collections import deque
from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import Fields, inner, string

_OF_AN_EVENT = [f"{name}_token_count" for name in ("input", "cached_content", "output", "thoughts", "total")]
_OF_A_REPLY = [f"{name}TokenCount" for name in ("prompt", "cachedContent", "candidates", "thoughts", "total")]


class QwenMeter(Meter):
    """An event tells of each call, a subagent's or a compaction's too. A reply counts only if it has none."""

    words = ("api_response", '"usageMetadata"')
    context = 50

    def __init__(self) -> None:
        self._told: deque[Tokens] = deque(maxlen=self.context)

    def see(self, record: Record) -> Iterator[Call]:
        line = record.value if isinstance(record.value, dict) else {}
        told = inner(inner(line, "systemPayload"), "uiEvent")
        if told.get("event.name") == "qwen-code.api_response":
            self._told.append(tokens := _tokens(told, _OF_AN_EVENT))
        elif line.get("isSidechain") or not any(tokens := _tokens(inner(line, "usageMetadata"), _OF_A_REPLY)):
            return
        elif tokens in self._told:
            self._told.remove(tokens)
            return
        made_in = string(inner(line, "forkedFrom"), "sessionId") or string(line, "sessionId")
        key = string(line, "uuid"), string(line, "timestamp"), *tokens  # a policy may make ids alike
        yield Call(key, record.time, tokens, string(told or line, "model"), made_in=made_in)


def _tokens(fields: Fields, names: list[str]) -> Tokens:
    """Whether the output includes the thoughts depends on the back end, but the total always does."""
    sent, cached, output, thoughts, total = (count(fields, name) for name in names)
    return Tokens(sent, cached, 0, max(output, total - sent), thoughts).less_cache()
