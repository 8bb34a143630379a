"""The calls that the adapter notes beside a turn's last message."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import inner, string
from sessiondb.tools.agent_framework.layout import CALLS


class AgentFrameworkMeter(Meter):
    """Every client counts the cache within the input. Gemini's counts the reasoning apart, as its total shows."""

    words = (f'"{CALLS}"',)

    def see(self, record: Record) -> Iterator[Call]:
        for id, call in inner(record.value, CALLS).items() if isinstance(record.value, dict) else ():
            if isinstance(call, dict) and (usage := inner(call, "usage")):
                input, output = count(usage, "input_token_count"), count(usage, "output_token_count")
                reasoning = count(usage, "reasoning_output_token_count")
                tokens = Tokens(
                    input,
                    count(usage, "cache_read_input_token_count"),
                    count(usage, "cache_creation_input_token_count"),
                    output + reasoning * (count(usage, "total_token_count") >= input + output + reasoning),
                    reasoning,
                )
                yield Call((id,), record.time, tokens.less_cache(), string(call, "model"))
