"""deepagents on the LangGraph saver. Messages and files are each a `DeltaChannel`, with a snapshot every 50 steps."""

import asyncio

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from sessiondb.integrations.langgraph import SessionDBSaver
from tests.support.langgraph import on

pytestmark = pytest.mark.every_engine

TURNS = 56


class Gardener(BaseChatModel):
    """Told to `note` a word it writes a file, and told to `delegate` or `guard` it has that subagent do so."""

    @property
    def _llm_type(self):
        return "gardener"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        verb, word = next(each.text for each in reversed(messages) if each.type == "human").split()
        if messages[-1].type == "tool" or verb == "say":
            text, calls = f"done {verb} {word}", []
        elif verb == "note":
            text, calls = "", [("write_file", {"file_path": f"/{word}.txt", "content": f"about {word}"})]
        else:
            text, calls = "", [("task", {"description": f"note {word}", "subagent_type": verb})]
        reply = AIMessage(
            text,
            tool_calls=[{"name": name, "args": args, "id": f"{verb}-{word}"} for name, args in calls],
            usage_metadata={"input_tokens": 10, "output_tokens": 1, "total_tokens": 11},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def gardener(saver):
    helper = {"description": "Takes notes.", "system_prompt": "Take notes."}
    subagents = [{"name": "delegate", **helper}, {"name": "guard", "interrupt_on": {"write_file": True}, **helper}]
    return create_deep_agent(Gardener(), subagents=subagents, checkpointer=saver)


def ask(text):
    return {"messages": [{"role": "user", "content": text}]}


def state(graph, config=None):
    values = graph.get_state(config or on()).values
    messages = [(each.type, each.text, getattr(each, "tool_calls", None)) for each in values.get("messages", ())]
    return messages, {name: file["content"] for name, file in values.get("files", {}).items()}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_long_thread_with_subagents_is_as_in_memory_before_and_after_a_prune(db, connect, durability):
    ours, theirs = gardener(saver := SessionDBSaver(db)), gardener(InMemorySaver())

    def both(given):
        theirs.invoke(given, on(), durability=durability)
        return asyncio.run(ours.ainvoke(given, on(), durability=durability))

    def check():
        messages, files = state(theirs)
        assert state(gardener(SessionDBSaver(connect()))) == (messages, files)
        assert [message.text for message in db.get("t").messages() if message.role in ("user", "assistant")] == [
            text for type, text, _ in messages if type != "tool"
        ]
        assert (db.search("bed0")[0].id, db.check()) == ("t", [])
        return len(messages), len(files)

    for number in range(TURNS):
        both(ask(f"{'note' if number % 4 else 'delegate'} bed{number}"))
    assert check() == (4 * TURNS, TURNS)
    assert sum("messages" in found.checkpoint["channel_values"] for found in saver.list(on(checkpoint_ns=""))) == 4

    assert both(ask("guard gate"))["__interrupt__"]
    saver.prune(["t"])
    db.prune()
    # Only the subagent that waits is left. The oldest state that is still listed is whole.
    assert len({found.config["configurable"]["checkpoint_ns"] for found in saver.list(on())}) == 2
    kept = [*saver.list(on(checkpoint_ns=""))]
    same = [*theirs.checkpointer.list(on(checkpoint_ns=""))][len(kept) - 1]
    assert state(ours, kept[-1].config) == state(theirs, same.config)

    ours = gardener(SessionDBSaver(connect()))
    both(Command(resume={"decisions": [{"type": "approve"}]}))
    both(ask("delegate hedge"))
    assert check() == (4 * TURNS + 8, TURNS + 2)


def test_a_prune_of_a_thread_with_no_files_goes_back_to_the_last_snapshot(db):
    graph = gardener(saver := SessionDBSaver(db))
    for number in range(80):
        graph.invoke(ask(f"say bed{number}"), on(), durability="exit")
    before = state(graph)
    saver.prune(["t"])
    assert (state(graph), len(before[0])) == (before, 160)
    assert len([*saver.list(on())]) <= 26  # of a turn each, which has two steps with messages
