"""The calls in Claude Code's lines."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import Fields, inner, string


class ClaudeCodeMeter(Meter):
    """One reply is several lines with one id, whose output grows. A fork repeats them under another session's id."""

    words = ('"usage"',)

    def see(self, record: Record) -> Iterator[Call]:
        line = record.value
        if not (isinstance(line, dict) and line.get("type") == "assistant"):
            return
        message = inner(line, "message")
        usage, model = inner(message, "usage"), string(message, "model")
        if model == "<synthetic>":  # Claude Code's own words
            return
        own: tuple[str, ...] = string(message, "id"), string(line, "requestId")
        if not any(own):
            own = (string(line, "uuid") or f"{record.name} {record.time}",)
        yield Call(own, record.time, _tokens(usage), model)
        steps = usage.get("iterations")
        for number, step in enumerate(steps if isinstance(steps, list) else ()):
            if isinstance(step, dict) and step.get("type") == "advisor_message":  # the other steps are in the total
                yield Call((*own, number), record.time, _tokens(step), string(step, "model"))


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
