"""The calls in a rollout."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import Fields, inner, string


class CodexMeter(Meter):
    """A call is a `token_usage_record`, or in a turn that has none a `token_count` event.

    Those events have no id, and forks and subagents replay them with new times. So one is known by its turn and by the
    running total: the numbers alone could be a sibling's too.
    """

    words = ('"token_', '"turn_context"', '"task_started"', '"session_meta"', '"user_message"')
    context = 1000

    def __init__(self) -> None:
        self._model = self._provider = ""
        self._thread = self._prompt = self._turn = ""  # the first two stand for a turn that has no id
        self._total = Tokens()
        self._events: list[Call] = []  # of this turn
        self._has_records = False

    def see(self, record: Record) -> Iterator[Call]:
        line = record.value if isinstance(record.value, dict) else {}
        payload = inner(line, "payload")
        match string(payload if line.get("type") == "event_msg" else line, "type"):
            case "session_meta":
                yield from self._next_turn("")
                self._thread = string(payload, "forked_from_id") or string(payload, "id")
                self._provider = string(payload, "model_provider")
            case "turn_context" | "task_started":
                self._model = string(payload, "model") or self._model
                if (turn := string(payload, "turn_id")) and turn != self._turn:
                    yield from self._next_turn(turn)
            case "user_message" if not self._turn:
                yield from self._next_turn("")
                self._prompt = string(payload, "message")
            case "token_usage_record" if usage := inner(payload, "usage"):
                self._has_records = True
                key = string(payload, "response_id") or self._turn, *_tokens(usage)  # a policy may make ids alike
                model = string(payload, "model") or self._model
                yield Call(key, record.time, _tokens(usage).less_cache(), model, self._provider)
            case "token_count" if info := inner(payload, "info"):
                self._count(info, record.time)

    def finish(self) -> list[Call]:
        """Beside records the events only take their keys, so that a replay which has them alone counts nothing."""
        events, self._events = self._events, []
        return [event._replace(tokens=Tokens()) for event in events] if self._has_records else events

    def _next_turn(self, turn: str) -> list[Call]:
        calls, self._turn, self._has_records = self.finish(), turn, False
        return calls

    def _count(self, info: Fields, time: int) -> None:
        total, last = _tokens(inner(info, "total_token_usage")), _tokens(inner(info, "last_token_usage"))
        if total == self._total and any(total):  # it is sent again, as with news of the rate limits
            return
        if "last_token_usage" not in info:
            last = Tokens._make(max(now - before, 0) for now, before in zip(total, self._total, strict=True))
        key = self._turn or (self._thread, self._prompt), *total, *last
        self._total = total
        self._events.append(Call(key, time, last.less_cache(), self._model, self._provider))


def _tokens(usage: Fields) -> Tokens:
    names = "input", "cached_input", "cache_write_input", "output", "reasoning_output"
    return Tokens(*(count(usage, f"{name}_tokens") for name in names))
