"""Strands agents on a stand-in model. Never make one without: the default model looks for AWS credentials."""

import json

from strands import Agent, tool
from strands.models import Model
from strands.session import SnapshotSessionManager

LATEST = "session/chat/scopes/agent/default/snapshots/snapshot_latest.json"
NOTICE = "[User input redacted.]"
USAGE = {"inputTokens": 1000, "cacheReadInputTokens": 600, "outputTokens": 50, "totalTokens": 1050}


class Stub(Model):
    """Takes the steps that it is given, and then repeats what it is asked.

    A step is a text, an error, `BLOCK` for a guardrail, or a tool's name and arguments.
    """

    BLOCK = object()

    def __init__(self, *steps, usage=USAGE):
        self.steps, self.usage, self.asked = list(steps), usage, []

    def update_config(self, **config):
        pass

    def get_config(self):
        return {"context_window_limit": 200_000}

    def structured_output(self, *args, **options):
        raise NotImplementedError

    async def stream(self, messages, *args, **options):
        self.asked.append(texts(messages))
        step = self.steps.pop(0) if self.steps else None
        if isinstance(step, Exception):
            raise step
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(step, tuple):
            use = {"name": step[0], "toolUseId": f"use{len(messages)}"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(step[1])}}}}
        else:
            text = "Blocked." if step is self.BLOCK else step or f"re: {self.asked[-1][-1][:20]}"
            yield {"contentBlockDelta": {"delta": {"text": text}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if isinstance(step, tuple) else "end_turn"}}
        if step is self.BLOCK:
            yield {"redactContent": {"redactUserContentMessage": NOTICE}}
        yield {"metadata": {"usage": self.usage, "metrics": {"latencyMs": 1}}}


@tool
def look_up(times: int = 1) -> str:
    """Finds something."""
    return "filler " * times + "medlar " + "filler " * times


def manager(storage, id="chat", **options):
    return SnapshotSessionManager(id, storage=storage, **options)


def agent(sessions, *steps, model=None, **options):
    """`sessions` is a session manager, or a storage for the session `chat`."""
    sessions = sessions if isinstance(sessions, SnapshotSessionManager) else manager(sessions)
    return Agent(model or Stub(*steps), session_manager=sessions, callback_handler=None, tools=[look_up], **options)


def texts(messages):
    return [" ".join(block.get("text", next(iter(block))) for block in message["content"]) for message in messages]
