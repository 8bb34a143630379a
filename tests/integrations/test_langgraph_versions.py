"""Channels' versions: LangGraph's own savers can use them, whichever release stored them."""

import subprocess
import sys

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from sessiondb import Policy
from sessiondb.integrations.langgraph import SessionDBSaver
from tests.support import ROOT
from tests.support.langgraph import Steps, asks, chain, copy_by_hand, on, says
from tests.support.releases import FIRST_RELEASE, unpack

EARLIER = """
import operator
from typing import Annotated, TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from sessiondb.integrations.langgraph import SessionDBSaver
class Steps(TypedDict):
    steps: Annotated[list, operator.add]
builder = StateGraph(Steps).add_node("ask", lambda state: {"steps": [interrupt("well?")]}).add_edge(START, "ask")
graph, config = builder.compile(SessionDBSaver(connect())), {"configurable": {"thread_id": "t"}}
"""
TWO_BRANCHES = """
graph.invoke({"steps": ["hello"]}, config)
graph.invoke(Command(resume="hi"), config)
fork = graph.get_state(config).config
graph.invoke({"steps": ["pay Alice"]}, config)
graph.invoke({"steps": ["pay Bob"]}, fork)
"""


@pytest.fixture
def run_release(crew, tmp_path):
    def run(commit, program):
        folder = unpack(commit, tmp_path / commit) or pytest.skip("the git history is missing")
        crew.start(EARLIER + program, cwd=folder).finish()

    return run


def history(saver):
    return [(state.values, state.next) for state in chain(saver, ask=asks).get_state_history(on())]


def assert_goes_on_in_every_saver(saver):
    # `InMemorySaver` finds a value by its channel and version, as `PostgresSaver` does.
    with SqliteSaver.from_conn_string(":memory:") as sqlite:
        for other in (others := [InMemorySaver(), sqlite]):
            copy_by_hand(saver, other)
            assert history(other) == history(saver)
        for each in (*others, saver):
            graph = chain(each, ask=asks)
            graph.invoke(Command(resume="paid"), on())
            graph.invoke({"steps": ["next"]}, on())
            assert graph.invoke(Command(resume="ok"), on())["steps"] == ["hello", "hi", "pay Bob", "paid", "next", "ok"]


def test_a_thread_with_two_branches_goes_on_in_every_saver(connect):
    saver = SessionDBSaver(connect())
    exec(TWO_BRANCHES, {"graph": chain(saver, ask=asks), "config": on(), "Command": Command})
    assert_goes_on_in_every_saver(saver)


@pytest.mark.parametrize("commit", [FIRST_RELEASE, "2c97d58"])
def test_so_does_one_that_a_release_stored_with_bare_counts(connect, run_release, commit):
    run_release(commit, TWO_BRANCHES)
    assert_goes_on_in_every_saver(SessionDBSaver(connect()))


def test_a_thread_goes_on_after_an_upgrade_a_downgrade_and_another_upgrade(connect, path, run_release):
    run_release("2c97d58", 'graph.invoke({"steps": [1]}, config)')
    with connect() as db:
        chain(SessionDBSaver(db), ask=asks).invoke(Command(resume=2), on())
    subprocess.run([sys.executable, "-m", "alembic", "-x", f"db={path}", "downgrade", "0003"], cwd=ROOT, check=True)
    run_release("2c97d58", 'graph.invoke({"steps": [3]}, config)')
    graph = chain(SessionDBSaver(connect()), ask=asks)
    assert graph.invoke(Command(resume=4), on())["steps"] == [1, 2, 3, 4]


def test_an_update_after_parallel_nodes_is_ambiguous_in_a_thread_with_bare_counts_too(connect, run_release):
    run_release(
        "2c97d58",
        """
builder = StateGraph(Steps).add_node("a", lambda _: {}).add_node("b", lambda _: {})
builder.add_edge(START, "a").add_edge(START, "b").compile(graph.checkpointer).invoke({"steps": []}, config)
""",
    )
    builder = StateGraph(Steps).add_node("a", says("a")).add_node("b", says("b"))
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile(SessionDBSaver(connect()))
    with pytest.raises(InvalidUpdateError, match="mbiguous"):
        graph.update_state(on(), {"steps": ["whose?"]})


@pytest.mark.every_engine
def test_a_rule_for_long_numbers_finds_none_in_versions(connect):
    graph = chain(SessionDBSaver(connect(policy=Policy(refuse={"card": r"[0-9]{13,16}"}))), a=says("a"))
    for _ in range(3):
        graph.invoke({"steps": []}, on())
    assert graph.get_state(on()).values == {"steps": ["a"] * 3}


@pytest.mark.every_engine
def test_a_version_reads_as_it_was_put_and_the_next_is_greater(connect):
    saver = SessionDBSaver(connect())
    ours = [f"{count:032}.{part:09}" for count in (1, 999_999, 10**9) for part in (0, 1, 999_999_999)]
    for version in (7, 7.5, f"{7:032}", InMemorySaver().get_next_version(None, None), *ours):
        given = {**empty_checkpoint(), "channel_versions": {"x": version}, "versions_seen": {"node": {"x": version}}}
        assert saver.get(saver.put(on(), given, {}, {})) == given
        assert saver.get_next_version(version, None) > version
