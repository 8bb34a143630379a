"""A real LangGraph thread, as `show` reads it without LangGraph."""

import functools
import operator
import re
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.types import Overwrite

from sessiondb.integrations.langgraph import SessionDBSaver
from tests.support.cli import call
from tests.support.langgraph import chain, on


class State(MessagesState):
    plan: str


def answer(state):
    asked = AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "c"}])
    return {"plan": "wait", "messages": [asked, ToolMessage("Frost", tool_call_id="c"), AIMessage("Not yet.")]}


def test_a_thread_is_shown_as_a_conversation_with_its_latest_state(db, path):
    graph = chain(SessionDBSaver(db), State, answer=answer)
    for question in ("Can I sow?", "And now?"):
        graph.invoke({"messages": [("user", question)]}, on())
    shown = call(path, "show", "t", "--last", 4).out
    assert re.search('user .*\n  And now\\?\n\nassistant .*\n  → weather city="Oslo"\n  │ Frost\n\n  Not yet.\n', shown)
    assert ("Left out: 4 earlier messages" in shown, shown.count('"wait"'), "sow" in shown) == (True, 1, False)
    assert call(path, "show", "t", "--full").out.count("Can I sow?") == 1
    assert len(call(path, "show", "t", "--json").json["pages"]) == len(db.get("t").pages)


class Plain(TypedDict):
    messages: Annotated[list, operator.add]


def test_a_pair_is_shown_as_a_message_and_anything_else_under_the_usual_heading(db, path):
    graph = chain(SessionDBSaver(db), Plain, answer=lambda state: {"messages": [("ai", "Not yet."), "plain"]})
    graph.invoke({"messages": [("user", "Can I sow?")]}, on())
    shown = call(path, "show", "t").out
    assert re.search('user .*\n  Can I sow\\?\n\nassistant .*\n  Not yet.\n\nmessage .*\n  "plain"\n', shown)


def test_a_thread_gives_its_current_messages(db, path):
    graph = chain(SessionDBSaver(db), MessagesState, answer=lambda state: {"messages": [AIMessage("Not yet.")]})
    for crop in ("beans", "peas", "kale"):
        graph.invoke({"messages": [HumanMessage(crop, id=crop)]}, on())
    db.get("t").append("a note")
    graph.update_state(on(), {"messages": [RemoveMessage("peas"), HumanMessage("okra", id="beans")]})
    current = [message.content for message in graph.get_state(on()).values["messages"]]
    read = list(db.get("t").messages())
    assert [message.text for message in read if message.role] == current
    assert all(db.get("t").entry(message.entry) for message in read)
    shown = call(path, "show", "t").out
    assert ("okra" in shown, "a note" in shown, "peas" in shown) == (True, True, False)
    assert [message["text"] for message in call(path, "show", "t", "--json").json["messages"]] == [m.text for m in read]
    removed = next(entry.id for entry in db.get("t").entries() if "peas" in str(entry.data))
    assert "peas" in call(path, "show", "t", "--around", removed).out


@pytest.mark.every_engine
@pytest.mark.parametrize("indexed", [True, False])
def test_a_search_covers_the_current_conversation_only(db, connect, indexed):
    finder = db if indexed else connect(readonly=True)
    graph = chain(SessionDBSaver(db, labels=["user_id"]), State, answer=answer)
    config = {"configurable": {"thread_id": "t", "user_id": "gardener", "upstream_token": "madeup"}}
    for crop in ("beans", "peas", "kale"):
        graph.invoke({"messages": [HumanMessage(crop, id=crop)]}, config)
    db.get("t").pages["notes"] = "mulch"
    assert len(finder.get("t").search("peas")) == 1
    graph.update_state(config, {"messages": [RemoveMessage("peas"), HumanMessage("okra", id="beans")]})
    for hidden in ("peas", "beans", "madeup", "gardener", "wait", "loop", "input"):
        assert finder.search(hidden) == [], hidden
    current = {message.entry for message in db.get("t").messages()}
    for word, count in [("okra", 1), ("kale", 1), ("frost", 3)]:
        hits = finder.get("t").search(word)
        assert len(hits) == count and {hit.entry for hit in hits} <= current
    assert [hit.page for hit in finder.search("mulch")] == ["notes"]
    assert [hit.id for hit in finder.search("t")] == ["t"]


def test_a_tools_artifact_is_not_searched(db):
    result = ToolMessage("shipped", tool_call_id="c", artifact={"upstream_token": "madeup"})
    chain(SessionDBSaver(db), MessagesState, tool=lambda state: {"messages": [result]}).invoke({"messages": []}, on())
    assert (len(db.search("shipped")), db.search("madeup")) == (1, [])


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("frequency", [2, 100])
def test_a_delta_channels_removed_and_replaced_messages_are_neither_given_nor_found(db, frequency, durability):
    channel = DeltaChannel(
        lambda old, writes: functools.reduce(add_messages, writes, old), snapshot_frequency=frequency
    )
    saver = SessionDBSaver(db)
    graph = chain(saver, TypedDict("Deltas", {"messages": Annotated[list, channel]}), answer=lambda state: {})
    for written, current in [
        ([HumanMessage(crop, id=crop) for crop in ("beans", "peas", "kale")], ["beans", "peas", "kale"]),
        ([RemoveMessage("peas"), HumanMessage("okra", id="beans")], ["okra", "kale"]),
        ([RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("peas", id="peas")], ["peas"]),
        (("user", "kale"), ["peas", "kale"]),
        (Overwrite([HumanMessage("okra", id="beans")]), ["okra"]),
    ]:
        state = graph.invoke({"messages": written}, on(), durability=durability)
        assert [message.text for message in state["messages"]] == current
        for _ in range(2):
            assert [message.text for message in db.get("t").messages()] == current
            assert {crop for crop in ("beans", "peas", "kale", "okra") if db.search(crop)} == set(current)
            saver.prune(["t"])
