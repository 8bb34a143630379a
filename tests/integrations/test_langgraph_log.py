"""The LangGraph saver stores each message once, as an entry, and frees what no checkpoint needs."""

import itertools
import operator
import os
import pathlib
import sys
import zlib
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage, convert_to_messages
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

import sessiondb
from sessiondb import CorruptError, Policy, RefusedError, formats
from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.tools.langgraph.adapter import memory
from tests.support import bytes_on_disk
from tests.support.langgraph import chain, on, put, values_at
from tests.support.releases import first_release

PHONE, REDACTED = "+441632960123", "[REDACTED:phone]"


@pytest.fixture
def db(connect):
    return connect(durability="normal")


@pytest.fixture
def saver(db):
    return SessionDBSaver(db)


def long(name):
    return f"<{name}>".ljust(1000, ".")


def said(session, branch="main"):
    return [entry.data["content"].rstrip(".") for entry in session.entries(branch)]


def texts(graph, config=None):
    return [message.text.rstrip(".") for message in graph.get_state(config or on()).values["messages"]]


def stored(session):
    return repr([dict(session.pages), [entry.data for entry in session.entries(None)]])


def reply(state):
    return {"messages": [AIMessage(long("re " + state["messages"][-1].text.strip("<>.")))]}


def ask(graph, n, config=None, **options):
    return graph.invoke({"messages": [HumanMessage(long(n))]}, config or on(), **options)


def window(state):
    return {"messages": [*(RemoveMessage(old.id) for old in state["messages"][1:-5]), *reply(state)["messages"]]}


def edit(state):
    middle = state["messages"][len(state["messages"]) // 2]
    return {"messages": [AIMessage(long(f"edit {len(state['messages'])}"), id=middle.id)]}


def in_place(state):
    state["messages"][0].content = long(f"changed {len(state['messages'])}")
    return reply(state)


def with_tools(saver):
    """As in a ReAct agent, each tool's task carries the whole state."""
    builder = StateGraph(MessagesState).add_edge(START, "call")
    builder.add_node("call", lambda state: Command(update=reply(state), goto=[Send("tool", state)] * 4))
    builder.add_node("tool", lambda state: {"messages": ToolMessage("done", tool_call_id="c")})
    return builder.compile(saver)


def add_all(old, writes):
    return add_messages(old, list(itertools.chain(*writes)))


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all, snapshot_frequency=5)]


GRAPHS = {
    "a list that grows": lambda saver: chain(saver, MessagesState, reply=reply),
    "a sliding window": lambda saver: chain(saver, MessagesState, reply=window),
    "an edit in the middle": lambda saver: chain(saver, MessagesState, reply=edit),
    "a change in place": lambda saver: chain(saver, MessagesState, reply=in_place),
    "lists in writes": with_tools,
    "a delta channel": lambda saver: chain(saver, Deltas, reply=reply),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("build", GRAPHS.values(), ids=GRAPHS)
def test_each_message_is_stored_once(db, build, workers):
    graphs = itertools.cycle([build(SessionDBSaver(db)) for _ in range(workers)])
    for n in range(8):
        ask(next(graphs), n, durability="sync")
    everything = stored(db.get("t"))
    assert [everything.count(f"<{n}>") for n in range(1, 8)] == [1] * 7
    assert everything.count("<re 7>") + everything.count("<edit 8>") == 1


@pytest.mark.parametrize(
    "build",
    [*GRAPHS.values(), lambda saver: chain(saver, MessagesState, inner=chain(None, MessagesState, reply=reply))],
    ids=[*GRAPHS, "a subgraph"],
)
def test_a_late_turn_costs_the_bytes_of_an_early_one(db, saver, build):
    graph, sizes = build(saver), []
    for n in range(30):
        ask(graph, n)
        sizes.append(db.get("t").size())
    assert sizes[29] - sizes[19] < 1.3 * (sizes[10] - sizes[0])


@pytest.mark.every_engine
def test_the_log_is_the_conversation_and_time_travel_adds_only_what_is_new(db, saver):
    graph = chain(saver, MessagesState, reply=reply)
    ask(graph, 1)
    first = graph.get_state(on()).config
    ask(graph, 2)
    ask(chain(SessionDBSaver(db), MessagesState, reply=reply), 3, first)
    assert texts(graph) == ["<1>", "<re 1>", "<3>", "<re 3>"]
    assert said(db.get("t")) == ["<1>", "<re 1>", "<2>", "<re 2>", "<3>", "<re 3>"]
    assert [len(db.get("t").search(f'"re {turn}"')) for turn in (1, 2, 3)] == [1, 0, 1]


@pytest.mark.parametrize("content", [long(1), [{"type": "image", "base64": long(1) * 9}]], ids=["text", "an image"])
def test_an_input_given_as_a_dict_refers_to_the_content_of_its_message(db, saver, content):
    graph = chain(saver, MessagesState, reply=lambda state: {})
    graph.invoke({"messages": [{"role": "user", "content": content}]}, on(), durability="sync")
    first = list(SessionDBSaver(db).list(on()))[-1]
    assert first.checkpoint["channel_values"]["__start__"]["messages"][0]["content"] == content
    assert stored(db.get("t")).count(repr(content)) <= 2  # the write may land after the checkpoint that follows it
    assert repr(content) not in repr([page.value for page in db.get("t").pages.scan() if "writes" not in page.name])


def test_a_message_that_is_said_again_is_logged_again(db, saver):
    yes, no, config = {"content": "yes"}, {"content": "no"}, None
    for version, messages in enumerate([[yes], [yes, yes], [no], [no, yes]], 1):
        config = put(saver, {"messages": messages}, config=config, version=version)
    assert said(db.get("t")) == ["yes", "yes", "no", "yes"]


def test_messages_under_another_name_are_the_conversation_and_other_lists_are_not(db, saver):
    notes = [{"content": long(n)} for n in range(4)]
    put(saver, {"history": [HumanMessage("hi")], "notes": {"all": notes}, "numbers": list(range(99))})
    assert (said(db.get("t")), said(db.get("t"), "state")) == (["hi"], ["<0>", "<1>", "<2>", "<3>"])


def test_the_stored_references_do_not_change(db, saver):
    notes = [{"content": long(n)} for n in range(4)]
    hello = HumanMessage(long("hello"), id="1")
    put(saver, {"messages": [hello, notes[0]], "x": [notes, hello, bytes(2000)], "y": {"one": hello}}, id="a")
    session = db.get("t")
    main, state = ([entry.id for entry in session.entries(branch)] for branch in ("main", "state"))
    [blob] = session.pages.names("bytes/")

    def check(*ids):
        return zlib.crc32(" ".join(ids).encode())

    assert session.pages["checkpoint//a"]["values"] == {"messages": [{"$entries": [1, 2], "$check": check(main[1])}]}
    assert session.pages["value/x/a"] == [
        [{"$entries": [2, 2, -1, -3], "$check": check(main[1], state[2])}],
        {"$entries": [1, 1], "$check": check(main[0])},
        {"$page": blob},
    ]
    assert session.pages["value/y/a"] == {"one": {"$entry": 1, "$check": check(main[0])}}
    assert (session.pages[blob], {entry.kind for entry in session.entries(None)}) == (bytes(2000), {"langgraph"})


@pytest.mark.every_engine
def test_bytes_cost_about_their_own_size_however_often_they_are_written(db, saver):
    zeros, graph = bytes(12_000_000), chain(saver, MessagesState, reply=reply)
    graph.invoke({"messages": [HumanMessage("look", additional_kwargs={"scan": zeros})]}, on())
    ask(chain(SessionDBSaver(db), MessagesState, reply=reply), 1)
    saver.put_writes(graph.get_state(on()).config, [("file", zeros)], "task")
    found = SessionDBSaver(db).get_tuple(on())
    assert found.checkpoint["channel_values"]["messages"][0].additional_kwargs["scan"] == zeros
    assert found.pending_writes == [("task", "file", zeros)]
    assert db.get("t").size() < 12_050_000


def test_a_thread_may_be_larger_than_one_value(db, saver):
    messages = [{"content": str(n) * 14_000_000} for n in range(5)]
    put(saver, {"messages": messages})
    assert values_at(SessionDBSaver(db)) == {"messages": messages}


def test_a_saver_that_can_remember_little_is_as_right(db, saver, monkeypatch):
    monkeypatch.setattr(memory, "_MAX_BYTES", 1)
    graph = chain(saver, MessagesState, reply=reply)
    for n, thread in itertools.product(range(3), "tu"):
        ask(graph, n, on(thread))
    assert texts(graph) == said(db.get("t")) == ["<0>", "<re 0>", "<1>", "<re 1>", "<2>", "<re 2>"]


@pytest.mark.every_engine
def test_what_was_rolled_back_is_forgotten(db, saver):
    first = put(saver, {"messages": [HumanMessage("kept")]})
    with pytest.raises(KeyError), db.transaction():
        put(saver, {"messages": [HumanMessage("kept"), HumanMessage("mine")]}, config=first, version=2)
        raise KeyError
    other = put(SessionDBSaver(db), {"messages": [HumanMessage("kept"), HumanMessage("other")]}, config=first)
    put(saver, {"messages": [HumanMessage("mine")]}, config=other, version=3)
    assert values_at(saver, other)["messages"][1].text == "other"
    assert values_at(SessionDBSaver(db))["messages"] == [HumanMessage("mine")]


def test_a_rewound_log_is_an_error_until_it_is_put_back(db, saver):
    graph = chain(saver, MessagesState, reply=reply)
    ask(graph, 1)
    session = db.get("t")
    question, answer = session.entries()
    for damage in (lambda: session.set_branch("main", question.id), lambda: session.append({}, kind="langgraph")):
        damage()
        with pytest.raises(CorruptError, match="set_branch"):
            texts(graph)
    session.set_branch("main", answer.id)
    assert texts(graph) == ["<1>", "<re 1>"]


@pytest.mark.every_engine
def test_a_copy_shares_its_messages_and_goes_its_own_way(db, saver):
    graph = chain(saver, MessagesState, reply=window)
    ask(graph, 1)
    saver.copy_thread("t", "copy")
    assert list(db.get("copy").entries()) == list(db.get("t").entries())
    for n in range(2, 7):
        ask(graph, n)
    saver.prune(["t"])
    saver.delete_thread("t")
    db.prune()
    ask(graph, 9, on("copy"))
    assert (texts(graph, on("copy")), db.claims()) == (["<1>", "<re 1>", "<9>", "<re 9>"], [])


def test_prune_frees_what_no_checkpoint_needs(db, saver, path):
    graph = chain(saver, MessagesState, reply=window)
    for n in range(9):
        picture = {"picture": f"<picture {n}>".encode() * 200}
        graph.invoke({"messages": [HumanMessage(long(n), additional_kwargs=picture)]}, on())
    before = graph.get_state(on()).values
    saver.prune(["t"])
    db.prune(scrub=True)
    assert chain(SessionDBSaver(db), MessagesState, reply=reply).get_state(on()).values == before
    assert said(db.get("t")) == texts(graph) == ["<0>", "<6>", "<re 6>", "<7>", "<re 7>", "<8>", "<re 8>"]
    on_disk = bytes_on_disk(path.parent)
    assert [text in on_disk for text in (b"<3>", b"<picture 3>", b"<picture 0>")] == [False, False, True]


def test_prune_spares_the_entries_of_a_programs_own_and_those_of_a_list_that_only_grew(db, saver):
    for thread, node in (("t", window), ("grown", reply)):
        graph = chain(saver, MessagesState, reply=node)
        for n in range(9):
            ask(graph, n, on(thread))
            if n == 2:
                db.get(thread).append({"content": "a note"})
    before = list(db.get("grown").entries())
    saver.prune(["t", "grown"])
    assert list(db.get("grown").entries()) == before
    assert said(db.get("t"))[5:8] == ["<re 2>", "a note", "<6>"]
    assert texts(graph) == ["<0>", "<6>", "<re 6>", "<7>", "<re 7>", "<8>", "<re 8>"]


@pytest.mark.every_engine
def test_a_redaction_reaches_a_saver_that_remembers_the_text_and_each_copy(db, saver):
    graph = chain(saver, MessagesState, reply=lambda state: {})
    graph.invoke({"messages": [HumanMessage(PHONE)]}, on())
    saver.copy_thread("t", "copy")
    assert texts(graph) == texts(graph, on("copy")) == [PHONE]
    assert db.redact(Policy(redact={"phone": r"\+\d{9,15}"})) == ([("", "copy"), ("", "t")], [])
    for thread in ("t", "copy"):
        ask(graph, 1, on(thread))
        assert texts(graph, on(thread)) == said(db.get(thread)) == [REDACTED, "<1>"]


@pytest.mark.parametrize("rule", ["HumanMessage", "secret"])
def test_a_redaction_leaves_an_entry_that_would_not_load_without_the_text(db, saver, rule):
    put(saver, values := {"messages": [HumanMessage("hi", additional_kwargs={"file": b"secret"})]})
    assert db.redact(Policy(redact={"r": rule})) == ([], [("", "t")])
    assert values_at(SessionDBSaver(db)) == values


@pytest.mark.every_engine
def test_what_a_policy_changes_is_logged_once_though_the_run_keeps_the_original(connect):
    db = connect(policy=Policy(redact={"phone": r"\+\d{9,15}"}, withhold={"medical": "diagnosis"}))
    graph = chain(SessionDBSaver(db), MessagesState, **{name: lambda state: {"messages": ["ok"]} for name in "ab"})
    scan = {"scan": os.urandom(2000)}
    graph.invoke({"messages": [HumanMessage(PHONE), HumanMessage("diagnosis", additional_kwargs=scan)]}, on())
    ask(graph, 1)
    assert texts(graph) == said(db.get("t"), None) == [REDACTED, "ok", "ok", "<1>", "ok", "ok"]


@pytest.mark.parametrize("item", ["diagnosis" * 9, ("user", "diagnosis" * 9), {"a": PHONE.encode() * 200}])
def test_a_long_list_that_the_policy_would_break_is_refused(connect, item):
    db = connect(policy=Policy(redact={"phone": r"\+\d{9,15}"}, withhold={"medical": "diagnosis"}))
    for values in ({"messages": [item]}, {"x": [item] * 5}, {"__x": [Send("n", [{"a": "diagnosis" * 9}] * 5)]}):
        with pytest.raises(RefusedError):
            put(SessionDBSaver(db), values)
    assert db.list() == []


RELEASED = """
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from sessiondb.integrations.langgraph import SessionDBSaver
inner = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [AIMessage(interrupt("well?"))]})
builder = StateGraph(MessagesState).add_node("inner", inner.add_edge(START, "ask").compile())
graph = builder.add_edge(START, "inner").compile(SessionDBSaver(connect()))
graph.invoke({"messages": [("user", "<old>"), ("ai", "<older>")]}, {"configurable": {"thread_id": "t"}})
say([state.metadata["step"] for state in graph.get_state_history({"configurable": {"thread_id": "t"}})])
"""


def test_a_thread_of_the_first_release_resumes_and_then_stores_each_message_once(connect, crew, tmp_path):
    child = crew.start(RELEASED, cwd=first_release(tmp_path / "released"))
    steps = child.hear()
    child.finish()
    db = connect()
    inner = chain(None, MessagesState, ask=lambda state: {"messages": [AIMessage(interrupt("well?"))]})
    graph = chain(saver := SessionDBSaver(db), MessagesState, inner=inner)
    assert [state.metadata["step"] for state in graph.get_state_history(on())] == steps
    saver.copy_thread("t", "copy")
    saver.prune(["copy"])
    for thread in ("t", "copy"):
        assert db.get(thread).protocol == 7101
        graph.invoke(Command(resume="yes"), on(thread))
        copies = stored(db.get(thread)).count("<old>")
        ask(graph, 1, on(thread))
        graph.invoke(Command(resume="no"), on(thread))
        assert texts(graph, on(thread)) == said(db.get(thread)) == ["<old>", "<older>", "yes", "<1>", "no"]
        assert (db.get(thread).protocol, stored(db.get(thread)).count("<old>")) == (7102, copies)


def test_a_dump_brings_a_thread_back(db, saver, tmp_path):
    graph = chain(saver, MessagesState, reply=window)
    for n in range(5):
        ask(graph, n)
    formats.dump(db, tmp_path / "dump.jsonl")
    with sessiondb.connect(tmp_path / "other.db") as other:
        formats.restore(other, tmp_path / "dump.jsonl")
        assert list(SessionDBSaver(other).list(on())) == list(saver.list(on()))


def as_dict(text):
    return {"role": "user", "content": text}


def functional(saver, make):
    @task
    def model(messages):
        return [*messages, make(long(f"re {len(messages) // 2}"))]

    @entrypoint(checkpointer=saver)
    def chat(new, *, previous):
        messages = model([*(previous or []), *new]).result()
        return entrypoint.final(value=messages[-1:], save=messages)

    return chat


def with_root(saver, make):
    return chain(saver, Annotated[list, add_messages], reply=lambda messages: make(long(f"re {len(messages) // 2}")))


@pytest.mark.parametrize("make", [HumanMessage, as_dict])
@pytest.mark.parametrize("build", [functional, with_root])
def test_a_conversation_with_no_key_is_logged_once_and_grows_evenly(db, build, make):
    graphs, sizes = [build(SessionDBSaver(db), make) for _ in range(2)], []
    for n in range(12):
        graphs[n % 2].invoke([make(long(n))], on(), durability="sync")
        sizes.append(db.get("t").size())
    assert said(db.get("t")) == [text for n in range(12) for text in (f"<{n}>", f"<re {n}>")]
    assert sizes[11] - sizes[8] < 1.1 * (sizes[5] - sizes[2])


class Plain(TypedDict):
    messages: Annotated[list, operator.add]


@pytest.mark.parametrize("state", [MessagesState, Plain, Deltas])
def test_a_message_given_as_a_pair_is_logged_and_not_repeated(db, saver, state):
    graph = chain(saver, state, reply=lambda state: {"messages": [("ai", long("answer"))]})
    graph.invoke({"messages": [("user", long("question"))]}, on(), durability="sync")
    *_, first = SessionDBSaver(db).list(on())
    [given] = convert_to_messages(first.checkpoint["channel_values"]["__start__"]["messages"])
    assert (given.type, given.content) == ("human", long("question"))
    assert db.get("t").count() == 2
    assert "<question>" not in repr(db.get("t").pages["checkpoint//" + first.checkpoint["id"]])


def test_text_that_is_part_of_the_encoding_never_becomes_a_reference(db, saver):
    text, first = long("same"), put(saver, {})
    value = {"bytes": text[:900].encode(), "keys": {text: 1, 2: text}, "path": pathlib.Path(text), "$entry": text}
    saver.put_writes(first, [("x", value)], "task")
    put(saver, {"messages": [as_dict(text), as_dict(text[:900])]}, config=first)
    assert SessionDBSaver(db).get_tuple(first).pending_writes == [("task", "x", value)]
    assert stored(db.get("t")).count("<same>") == 4  # in the two entries, the bytes and the key


@pytest.mark.parametrize("channel", ["$page", "$entry", "$entries"])
def test_a_channel_named_like_a_tag_is_pruned_and_copied_whole(db, saver, channel):
    first = put(saver, {"messages": ["old"]})
    put(saver, values := {channel: 1, "messages": ["new"], "__start__": bytes(2000)}, config=first, version=2)
    saver.prune(["t"])
    db.create("copy")
    saver.copy_thread("t", "copy")
    assert values_at(saver) == values_at(saver, on("copy")) == values


@pytest.mark.every_engine
def test_what_was_rolled_back_is_forgotten_though_it_moved_no_time(db, saver):
    first = put(saver, {"messages": ["kept"]})
    with pytest.raises(KeyError), db.transaction(touch=False):
        put(saver, {"messages": ["kept", "rolled back"]}, config=first, version=2)
        raise KeyError
    with db.transaction(touch=False):
        put(SessionDBSaver(db), {"messages": ["kept", "other"]}, config=first, version=2)
    assert values_at(saver) == {"messages": ["kept", "other"]}


@pytest.mark.parametrize("look", [False, True])
def test_a_redacted_message_is_logged_once_though_the_thread_is_labelled_during_the_run(connect, look):
    saver = SessionDBSaver(db := connect(policy=Policy(redact={"phone": r"\+\d{9,15}"})))

    def entitle(state):
        db.get("t").label({"title": "Call"})
        if look:
            saver.get_tuple(on())
        return {"messages": ["ok"]}

    chain(saver, MessagesState, a=entitle).invoke({"messages": [PHONE]}, on(), durability="sync")
    assert said(db.get("t")) == [REDACTED, "ok"]


class Masked(MessagesState):
    profile: dict
    book: dict


def mask(state):
    state["messages"][-1].content = state["profile"]["card"] = "****"


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_change_in_place_is_stored_and_a_prune_drops_what_it_replaced(db, saver, durability):
    graph = chain(saver, Masked, mask=mask)
    returned = graph.invoke({"messages": ["4000 1234"], "profile": {"card": "4000 1234"}}, on(), durability=durability)
    assert chain(SessionDBSaver(db), Masked, mask=mask).get_state(on()).values == returned
    saver.prune(["t"])
    assert "4000 1234" not in stored(db.get("t"))


class Salted:
    """As a real cipher does, it gives other bytes each time."""

    def encrypt(self, plaintext):
        return "salted", os.urandom(8) + plaintext

    def decrypt(self, name, ciphertext):
        return ciphertext[8:]


@pytest.mark.parametrize("serde", [None, EncryptedSerializer(Salted())], ids=["plain", "encrypted"])
def test_only_the_value_that_was_changed_in_place_is_stored_again(connect, serde):
    def count(state):
        state["profile"]["turns"] += 1

    db = connect(policy=Policy(redact={"phone": r"\+\d{9,15}"}))
    graphs = [chain(SessionDBSaver(db, serde=serde), Masked, count=count, rest=lambda _: {}) for _ in range(2)]
    for n, turn in enumerate([{"profile": {"turns": 0}, "book": {"phone": PHONE, "at": (1, 2)}}, {}, {}]):
        graphs[n % 2].invoke(turn, on(), durability="sync")
    assert graphs[1].get_state(on()).values["profile"] == {"turns": 3}
    assert [len(db.get("t").pages.names(f"value/{channel}/")) for channel in ("book", "profile")] == [1, 4]


def lines_run(work):
    """How many lines of the adapter it runs: a cost that does not depend on the machine."""
    count, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace if frame.f_globals["__name__"].startswith("sessiondb.tools") else None

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("channel", ["rows", "messages"])
def test_equal_items_cost_no_more_than_different_ones(db, channel):
    def store(thread, rows):
        first = put(SessionDBSaver(db), {channel: rows}, config=on(thread))
        put(SessionDBSaver(db), {channel: rows * 2}, config=first, version=2)
        assert values_at(SessionDBSaver(db), on(thread)) == {channel: rows * 2}

    equal = lines_run(lambda: store("equal", [{"content": long(0)}] * 500))
    assert equal < 1.2 * lines_run(lambda: store("different", [{"content": long(n)} for n in range(500)]))
