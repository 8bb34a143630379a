"""The calls in Claude Code's lines."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import Fields, inner, string
from sessiondb.values import MARKER_START


class ClaudeCodeMeter(Meter):
    """One reply is several lines with one id, whose output grows. A fork repeats them under another session's id."""

    words = ('"usage"',)
    context = 50

    def __init__(self) -> None:
        self._input: tuple[int, ...] = ()  # of the latest reply
        self._began = 0

    def see(self, record: Record) -> Iterator[Call]:
        line = record.value
        if not (isinstance(line, dict) and line.get("type") == "assistant"):
            return
        message = inner(line, "message")
        usage, model = inner(message, "usage"), string(message, "model")
        if model == "<synthetic>" or not any(tokens := _tokens(usage)):  # Claude Code's own words
            return
        if tokens[:3] != self._input:
            self._input, self._began = tokens[:3], record.time
        own: tuple[object, ...] = string(message, "id"), string(line, "requestId")
        if any(MARKER_START in str(id) for id in own):  # a policy has made the ids alike
            own += (*self._input, self._began)
        made_in = string(inner(line, "forkedFrom"), "sessionId") or string(line, "sessionId")
        if not any(own):
            own = (string(line, "uuid") or f"{record.name} {record.time}",)
        yield Call(own, record.time, tokens, model, made_in=made_in)
        steps = usage.get("iterations")
        for number, step in enumerate(steps if isinstance(steps, list) else ()):
            if isinstance(step, dict) and step.get("type") == "advisor_message":  # the other steps are in the total
                yield Call((*own, number), record.time, _tokens(step), string(step, "model"), made_in=made_in)


def _tokens(usage: Fields) -> Tokens:
    return Tokens(
        count(usage, "input_tokens"),
        count(usage, "cache_read_input_tokens"),
        count(usage, "cache_creation_input_tokens"),
        count(usage, "output_tokens"),
        count(inner(usage, "output_tokens_details"), "thinking_tokens"),
        count(inner(usage, "cache_creation"), "ephemeral_1h_input_tokens"),
        count(inner(usage, "server_tool_use"), "web_search_requests"),
    )
