"""Whole turns of a pydantic-ai agent, on our conversation store and on the SQLite one of its harness package.

    python benchmarks/conversations.py

A turn loads the conversation, runs the agent and saves the result. Both sides flush every commit.
"""

import asyncio
import random
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import Part, Row, Trial, ratio, report, spread, take_turns
from pydantic_ai import Agent
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationStore
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits
from pydantic_ai_harness.conversation_store import SqliteConversationStore

import sessiondb
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore

TARGET = 1.2
SAMPLES = {10: 40, 300: 12}  # by the turn that is measured
WARM_UP = 2


def text() -> str:
    return random.randbytes(500).hex()


async def look_up() -> str:
    """Finds something."""
    return text()


async def answer(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Calls the tool once, if there is one. It gives the usage, which would else be estimated from every message."""
    calls = info.function_tools and messages[-1].parts[-1].part_kind == "user-prompt"
    return ModelResponse([ToolCallPart("look_up") if calls else TextPart(text())], usage=RequestUsage(input_tokens=1))


async def turn(agent: Agent, store: ConversationStore, id: str) -> None:
    conversation = await store.load(id) or Conversation(conversation_id=id)
    await store.save(await agent.run(text(), conversation=conversation, usage_limits=UsageLimits(request_limit=None)))


async def history(agent: Agent, turns: int) -> list[ModelMessage]:
    """The messages of so many turns, each run by itself, which is quicker."""
    return [message for _ in range(turns) for message in (await agent.run(text())).all_messages()]


def trial(runner: asyncio.Runner, agent: Agent, store: ConversationStore, messages: list[ModelMessage]) -> Trial:
    """Each sample is the turn that follows `messages`, as the conversation is branched back in between."""
    conversation = Conversation(messages=list(messages))
    runner.run(store.save(conversation))
    id = conversation.conversation_id

    async def go_back() -> None:
        record = await store.read_record(id)
        assert record
        await store.branch(id, at=len(messages), expected_revision=record.revision)

    return Trial(lambda: runner.run(turn(agent, store, id)), lambda: runner.run(go_back()))


def turns(folder: Path) -> Iterator[Row]:
    agents = {"no tool": Agent(FunctionModel(answer)), "one tool call": Agent(FunctionModel(answer), tools=[look_up])}
    with sessiondb.connect(folder / "ours.db") as db, asyncio.Runner() as runner:
        stores = SessionDBConversationStore(db), SqliteConversationStore(database=folder / "theirs.db")
        for name, agent in agents.items():
            for number, samples in SAMPLES.items():
                messages = runner.run(history(agent, number - 1))
                trials = [trial(runner, agent, store, messages) for store in stores]
                ours, theirs = take_turns(trials, samples, WARM_UP)
                result = ratio(ours, theirs)
                yield Row(f"Turn {number}, {name}", spread(ours), spread(theirs), str(result), result.median <= TARGET)


PARTS: list[Part] = [
    (turns, ["pydantic-ai", "`SessionDBConversationStore`", "`SqliteConversationStore`", "Time, ours to theirs"])
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
