"""Random histories of a real graph, stored at once by our saver and by LangGraph's own, which must then agree."""

import itertools
import operator
import random
import sqlite3
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from sessiondb.integrations.langgraph import SessionDBSaver
from tests.support.langgraph import chain, on

MOVES = ["say", "say", "window", "edit", "in place", "notes", "fan out", "subgraph", "ask", "picture"]


class State(MessagesState):
    move: str
    notes: list
    nested: dict
    seen: Annotated[list, operator.add]


class WithDeltas(State):
    seen: Annotated[list, DeltaChannel(lambda old, writes: [*old, *itertools.chain(*writes)], snapshot_frequency=4)]


class Both(BaseCheckpointSaver):
    """Writes to both, and compares every read."""

    def __init__(self, ours, theirs):
        super().__init__()
        self.ours, self.theirs = ours, theirs

    def get_next_version(self, current, channel):
        return self.theirs.get_next_version(current, channel)

    def put(self, config, checkpoint, metadata, new_versions):
        checkpoint = self.serde.loads_typed(self.serde.dumps_typed(checkpoint))  # which a node may change meanwhile
        self.ours.put(config, checkpoint, metadata, new_versions)
        return self.theirs.put(config, checkpoint, metadata, new_versions)

    def put_writes(self, config, writes, task_id, task_path=""):
        writes = self.serde.loads_typed(self.serde.dumps_typed(list(writes)))
        for saver in (self.ours, self.theirs):
            saver.put_writes(config, writes, task_id, task_path)

    def get_tuple(self, config):
        found = self.ours.get_tuple(config)
        assert plain(found) == plain(self.theirs.get_tuple(config))
        return found

    def get_delta_channel_history(self, **arguments):
        found = self.ours.get_delta_channel_history(**arguments)
        assert found == self.theirs.get_delta_channel_history(**arguments)
        return found

    def list(self, config, **options):
        found = list(self.ours.list(config, **options))
        assert list(map(plain, found)) == list(map(plain, self.theirs.list(config, **options)))
        return iter(found)


def plain(found):
    """`SqliteSaver` gives back the config that it was asked with, and its `list` has writes in another order."""
    if found is None:
        return None
    writes = sorted(found.pending_writes, key=lambda write: write[:2])
    return found.checkpoint, found.metadata, found.parent_config, writes


def build(saver, state, dice):
    def text():
        return dice.choice(["yes", "no"]) * dice.choice([1, 40])

    def note():
        return dice.choice([{"note": text() * 30}, text() * 30, [1.0] * 20, [1] * 70])

    def act(state):
        messages, notes = state["messages"], state.get("notes", [])
        match state["move"]:
            case "window":
                return {"messages": [RemoveMessage(message.id) for message in messages[dice.choice([0, 1]) : -2]]}
            case "edit":
                return {"messages": AIMessage(text(), id=dice.choice(messages).id)}
            case "in place":
                dice.choice(messages).content += "!"
                notes.append(note())
                return dice.choice([{"messages": []}, {}])
            case "notes":
                notes = [*notes[dice.choice([0, 0, 2]) :], note(), note(), note()]
                return {"notes": notes, "nested": {1: {"again": notes[::-1], "last": messages[-1]}}}
            case "picture":
                return {"messages": AIMessage("", additional_kwargs={"png": dice.choice([b"\0", b"\xff"]) * 2000})}
            case "fan out":
                return Command(goto=[Send("work", {**state, "n": n}) for n in range(dice.choice([1, 5]))])
            case "subgraph" | "ask":
                return Command(goto="inner")
        return {"messages": [AIMessage(text())], "seen": [note()]}

    def answer(state):
        return {"messages": [AIMessage(interrupt("well?") if state["move"] == "ask" else "inside")]}

    builder = StateGraph(state).add_node(act).add_edge(START, "act")
    builder.add_node("work", lambda task: {"messages": [AIMessage(f"{task['n']} of {len(task['messages'])}")]})
    builder.add_node("inner", chain(None, Inner, first=lambda state: {"messages": [("ai", "first")]}, answer=answer))
    return builder.compile(checkpointer=saver)


class Inner(MessagesState):
    move: str


def keep_only(theirs, thread, checkpoints):
    kept = {found.checkpoint["id"] for found in checkpoints}
    for (id,) in theirs.conn.execute("SELECT checkpoint_id FROM checkpoints WHERE thread_id = ?", [thread]).fetchall():
        for table in ("checkpoints", "writes") if id not in kept else ():
            theirs.conn.execute(f"DELETE FROM {table} WHERE thread_id = ? AND checkpoint_id = ?", [thread, id])


def copy(theirs, source, target):
    for table in ("checkpoints", "writes"):
        for _, *row in theirs.conn.execute(f"SELECT * FROM {table} WHERE thread_id = ?", [source]).fetchall():
            theirs.conn.execute(f"INSERT INTO {table} VALUES (?{', ?' * len(row)})", [target, *row])


def play(db, seed, steps):
    dice, threads = random.Random(seed), ["t"]
    workers = [SessionDBSaver(db), SessionDBSaver(db)]
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    both = Both(workers[0], theirs := SqliteSaver(connection))
    graph = build(both, WithDeltas if seed % 2 else State, dice)
    for step in range(steps):
        both.ours, config = dice.choice(workers), on(thread := dice.choice(threads))
        history = list(itertools.islice(graph.get_state_history(config, limit=6), 6))
        action = dice.choice(["turn"] * 8 + ["travel", "update", "prune", "copy", "restart"]) if history else "turn"
        if action in ("turn", "travel"):
            said = dice.choice([HumanMessage("hi" * 50), ("user", "hi"), {"role": "user", "content": "again"}])
            turn = {"messages": [said], "move": dice.choice(MOVES)}
            if action == "travel":
                config = dice.choice(history).config
            elif history and history[0].interrupts:
                turn = Command(resume="go on")
            graph.invoke(turn, config, durability=dice.choice(["sync", "exit"]))
        elif action == "update":
            graph.update_state(dice.choice(history).config, {"messages": [("user", "aside")]}, "work")
        elif action == "prune":
            before = graph.get_state(config).values
            both.ours.prune([thread])
            keep_only(theirs, thread, both.ours.list(config))
            assert graph.get_state(config).values == before
        elif action == "copy":
            threads.append(target := f"copy {step}")
            if dice.random() < 0.5:
                db.create(target)
            both.ours.copy_thread(thread, target)
            copy(theirs, thread, target)
        else:
            workers[0] = SessionDBSaver(db)
    db.prune()
    both.ours = SessionDBSaver(db)
    for thread in threads:
        assert list(both.list(on(thread)))
    connection.close()
    assert db.check() == []


@pytest.mark.parametrize("seed", range(8))
def test_a_random_history_reads_as_it_does_from_langgraphs_own_saver(connect, seed):
    play(connect(durability="normal"), seed, steps=30)


@pytest.mark.postgres_only
def test_so_it_does_on_postgresql(connect):
    play(connect(durability="normal"), 101, steps=30)
