"""Graphs and props that the tests of the LangGraph saver share, with one another and with their children."""

import operator
import os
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


def values_at(saver, config=None):
    return saver.get_tuple(config or on()).checkpoint["channel_values"]
