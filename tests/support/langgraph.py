"""Graphs and props that the tests of the LangGraph saver share, with one another and with their children."""

import itertools
import operator
import os
import types
from typing import Annotated, TypedDict

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

os.environ.update(LANGSMITH_TRACING_V2="false")  # the first of the variables that it looks at


class Steps(TypedDict):
    steps: Annotated[list, operator.add]


def on(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def chain(saver, state=Steps, **nodes):
    """A graph that runs the nodes one after another."""
    builder = StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))
    return builder.compile(checkpointer=saver)


def says(step):
    return lambda state: {"steps": [step]}


def asks(state):
    return {"steps": [interrupt("well?")]}


def put(saver, values, *, config=None, metadata=None, version=1, id=None):
    """Store a checkpoint in which every channel is new, and return its config."""
    versions = dict.fromkeys(values, version)
    checkpoint = {**empty_checkpoint(), "channel_values": values, "channel_versions": versions}
    return saver.put(config or on(), {**checkpoint, "id": id or checkpoint["id"]}, metadata or {}, versions)


def copy_by_hand(source, target):
    """Through the interface that all savers have."""
    seen = {}
    for found in reversed(list(source.list(on()))):
        named, versions = found.config["configurable"], found.checkpoint["channel_versions"]
        parent = found.parent_config and found.parent_config["configurable"]["checkpoint_id"]
        seen[named["checkpoint_id"]] = versions
        new = dict(versions.items() - seen.get(parent, {}).items())
        target.put({"configurable": {**named, "checkpoint_id": parent}}, found.checkpoint, found.metadata, new)
        for task, writes in itertools.groupby(found.pending_writes, lambda write: write[0]):
            target.put_writes(found.config, [write[1:] for write in writes], task)


def values_at(saver, config=None):
    return saver.get_tuple(config or on()).checkpoint["channel_values"]


def follow_clock(monkeypatch, clock):
    """Items' times go by the host's clock, not the store's."""
    host = types.SimpleNamespace(time_ns=lambda: round(clock.now * 1e9))
    monkeypatch.setattr("sessiondb.tools.langgraph.adapter.namespace.time", host)
