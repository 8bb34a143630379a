"""The LangGraph saver: what it stores of values, and what a policy does to them."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import re
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, Interrupt, Send, interrupt

from sessiondb import Policy, RefusedError
from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.tools.langgraph.adapter import tagged
from tests.support import ROOT, by_hand, bytes_on_disk
from tests.support.langgraph import chain, on, put, values_at

PHONE, REDACTED = "+441632960123", "[REDACTED:phone]"
POLICY = Policy(redact={"phone": r"\+\d{9,15}"}, withhold={"medical": "diagnosis"}, refuse={"classified": "TOP SECRET"})


class Model(pydantic.BaseModel):
    text: str
    when: datetime.date = datetime.date(2020, 1, 2)


@dataclasses.dataclass
class Box:
    inside: object


class Pair(NamedTuple):
    left: object
    right: object


class Colour(enum.Enum):
    RED = "red"


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


class AsJson:
    def dumps_typed(self, value):
        return "json", json.dumps(value).encode()

    def loads_typed(self, typed):
        return json.loads(typed[1])


VALUES = {
    "scalars": [None, True, 0, -0.0, 1.0, 2**64 - 1, -(2**63), float("nan"), float("-inf"), "", "\0é\ud800"],
    "none": None,
    "number": 1.0,
    "nan": float("nan"),
    "bytes": b"\xff\0",
    "bytearray": bytearray(b"text"),
    "nested bytes": [b"", "é".encode(), bytes(range(256))],
    "messages": [
        HumanMessage([{"type": "text", "text": "hi"}], id="1"),
        AIMessage("", tool_calls=[{"name": "f", "args": {"$ref": 1}, "id": "c"}]),
        ToolMessage("done", tool_call_id="c", artifact=b"\x80"),
    ],
    "objects": [Model(text="a"), Box(Box({1})), Pair(1, Colour.RED), pydantic.SecretStr("s"), Box({})],
    "collections": [(1, (2,)), {1}, frozenset("a"), collections.deque([b"x"]), set(), {}, []],
    "keys": {1: "a", "1": "b", None: 0, 1.5: 0, b"\xff": 0, (1, ("a", b"b")): {2: 3}, "$map": 0},
    "times": [
        datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
        datetime.time(1, tzinfo=datetime.timezone(datetime.timedelta(hours=1))),
        datetime.timedelta(1),
    ],
    "library": [uuid.UUID(int=1), decimal.Decimal("1.10"), Path("/a"), re.compile("a", re.I)],
    "langgraph": [Send("node", {"m": HumanMessage("hi")}), Interrupt(Box("why"), id="i")],
    "like tags": [{"$class": "os:system", "$ext": 0, "$value": "true"}, {"$bytes": "x"}, {"$$": 1, "$": 2, "": 3}],
    "$serde": {"$serde": "pickle", "$latin1": "x"},
}


@pytest.fixture
def db(connect):
    return connect(durability="normal")


@pytest.fixture
def guarded(connect):
    return SessionDBSaver(connect(policy=POLICY, durability="normal"))


def same(one, other):
    """Also tells 1 from 1.0 and True, and takes nan for itself."""
    serde = JsonPlusSerializer()
    return repr(one) == repr(other) and serde.dumps_typed(one) == serde.dumps_typed(other)


@pytest.mark.parametrize("serde", [JsonPlusSerializer(), EncryptedSerializer(Reversing())], ids=["plain", "encrypted"])
def test_every_value_reads_back_as_langgraphs_serializer_gives_it(db, serde):
    saver = SessionDBSaver(db, serde=serde)
    config = put(saver, VALUES, metadata=VALUES)
    saver.put_writes(config, list(VALUES.items()), "task")
    found = saver.get_tuple(config)
    written = {channel: value for _, channel, value in found.pending_writes}
    for name, value in VALUES.items():
        expected = serde.loads_typed(serde.dumps_typed(value))
        assert same(found.checkpoint["channel_values"][name], expected) and same(written[name], expected), name
    assert same(found.metadata, serde.loads_typed(serde.dumps_typed(VALUES)))


TAGS = st.sampled_from(["$", "$$", "$value", "$class", "$ext", "$map", "$serde", "$bytes", "key", "value"])
LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | TAGS | st.binary(max_size=3)


@settings(max_examples=60)
@given(st.recursive(LEAVES, lambda v: st.lists(v) | st.dictionaries(TAGS | LEAVES, v) | v.map(Box), max_leaves=8))
def test_no_value_is_mistaken_for_a_tag(value):
    serde = JsonPlusSerializer()
    stored = json.loads(json.dumps(tagged.encode(serde, value), allow_nan=False))
    assert same(tagged.decode(serde, stored), serde.loads_typed(serde.dumps_typed(value)))


def test_the_stored_format_does_not_change(db):
    saver = SessionDBSaver(db)
    values = {"n": 1, "x/y": [Model(text="hi"), {1: b"a"}, {"$ref": {2}}, b"\xff", float("inf")]}
    rest = {"v": 4, "ts": "now", "channel_versions": {"n": 1, "x/y": 1}, "versions_seen": {}}
    config = on(checkpoint_ns="sub:1", checkpoint_id="a")
    config = saver.put(config, {"id": "b", "channel_values": values, **rest}, {"step": 0}, rest["channel_versions"])
    saver.put_writes(config, [("n", 2)], "task", "path")
    date = {"$value": [2020, 1, 2], "$class": "datetime:date", "$ext": 1}
    assert db.get("t").protocol == 7102
    assert dict(db.get("t").pages) == {
        "checkpoint/sub:1/b": {
            "metadata": {"step": 0},
            "namespace": "sub:1",
            "id": "b",
            "parent": "a",
            "values": {"n": 1},
            "pages": {"x/y": "value/x%2Fy/b"},
            "checkpoint": rest,
        },
        "value/x%2Fy/b": [
            {"text": "hi", "when": date, "$class": f"{__name__}:Model", "$ext": 5, "$method": "model_validate_json"},
            {"$map": [{"key": 1, "value": {"$bytes": "a"}}]},
            {"$$ref": {"$value": [2], "$class": "builtins:set", "$ext": 0}},
            {"$latin1": "ÿ"},
            {"$float": "inf"},
        ],
        "writes/sub:1/b/task": [{"channel": "n", "value": 2, "task": "task", "path": "path", "index": 0}],
    }


def test_messages_can_be_read_with_sql(db, path):
    put(SessionDBSaver(db), {"messages": [HumanMessage("Which tomato?")]})
    query = "SELECT json_extract(data, '$.content') FROM v_entries"
    assert by_hand(path, query) == [("Which tomato?",)]


def test_the_serializers_allowlist_holds_and_a_graph_can_add_its_own_types(db):
    strict = SessionDBSaver(db, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    widened = strict.with_allowlist([(__name__, "Box")])
    with strict.claim("t"):
        put(widened, {"x": Box(1)})
    assert (values_at(strict), values_at(widened)) == ({"x": {"inside": 1}}, {"x": Box(1)})


def test_a_pickle_is_loaded_only_by_a_serializer_that_allows_it(db):
    put(lenient := SessionDBSaver(db, serde=JsonPlusSerializer(pickle_fallback=True)), {"x": 1j})
    assert values_at(lenient) == {"x": 1j}
    with pytest.raises(NotImplementedError):
        values_at(SessionDBSaver(db))


def test_an_encrypting_serializer_leaves_no_text_in_the_store(db):
    saver = SessionDBSaver(db, serde=EncryptedSerializer(Reversing()))
    graph = chain(saver, MessagesState, reply=lambda state: {"messages": [AIMessage("tomato")]})
    graph.invoke({"messages": ["tomato?"]}, on(note="tomato"))
    saver.prune(["t"])
    assert [message.text for message in graph.get_state(on()).values["messages"]] == ["tomato?", "tomato"]
    assert "tomato" not in repr(dict(db.get("t").pages))


def test_a_match_in_another_serializers_output_refuses_the_write(connect):
    saver = SessionDBSaver(connect(policy=POLICY), serde=AsJson())
    put(saver, {"x": "harmless"})
    with pytest.raises(RefusedError):
        put(saver, {"x": PHONE})
    assert values_at(saver) == {"x": "harmless"}


def test_text_is_redacted_wherever_it_sits(guarded, path):
    def call(state):
        return {"messages": AIMessage(PHONE, tool_calls=[{"name": "dial", "args": {"to": PHONE}, "id": "c"}])}

    def ask(state):
        return {"messages": [ToolMessage(interrupt({"dial": Box(PHONE)}), tool_call_id="c")]}

    def fail(state):
        raise ValueError(PHONE)

    graph = chain(guarded, MessagesState, call=call, ask=ask, fail=fail)
    live = graph.invoke({"messages": [("user", PHONE)]}, {**on(), "metadata": {"caller": PHONE}})
    state = graph.get_state(on())
    assert live["messages"][0].text == PHONE
    assert (state.interrupts[0].value, state.metadata["caller"]) == ({"dial": Box(REDACTED)}, REDACTED)
    with pytest.raises(ValueError):
        graph.invoke(Command(resume=PHONE), on())
    messages = graph.get_state(on()).values["messages"]
    assert [(m.type, m.text) for m in messages] == [("human", REDACTED), ("ai", REDACTED), ("tool", REDACTED)]
    assert messages[1].tool_calls[0]["args"] == {"to": REDACTED}

    def hidden(text):
        return [{text}, Send("node", text), {1: text}, Model(text=text), Pair(text, 0), pydantic.SecretStr(text)]

    put(guarded, {"x": hidden(PHONE)}, config=on("other"))
    assert values_at(guarded, on("other")) == {"x": hidden(REDACTED)}
    assert PHONE.encode() not in bytes_on_disk(path.parent)


def test_a_signature_is_kept_and_a_rule_for_dates_stops_no_run(connect):
    saver = SessionDBSaver(connect(policy=Policy(redact={"date": r"\d{4}-\d\d-\d\d"})))
    put(saver, {"x": AIMessage([{"text": "2020-01-02", "signature": "2020-01-02"}])})
    assert values_at(saver)["x"].content == [{"text": "[REDACTED:date]", "signature": "2020-01-02"}]


def test_a_withheld_message_is_dropped_and_the_thread_goes_on(guarded, path):
    graph = chain(guarded, MessagesState, reply=lambda state: {"messages": AIMessage("a diagnosis")})
    graph.invoke({"messages": [HumanMessage("my diagnosis?"), HumanMessage(PHONE)]}, on())
    graph.invoke({"messages": [HumanMessage("thanks")]}, on())
    assert [message.text for message in graph.get_state(on()).values["messages"]] == [REDACTED, "thanks"]
    assert len(list(graph.get_state_history(on()))) == 6
    assert b"diagnosis" not in bytes_on_disk(path.parent)


@pytest.mark.parametrize(
    "write",
    [
        lambda saver: put(saver, {"x": "diagnosis"}),
        lambda saver: put(saver, {"x": Box("diagnosis")}),
        lambda saver: put(saver, {"x": {"field": "diagnosis"}}),
        lambda saver: put(saver, {"x": [("user", "diagnosis")]}),
        lambda saver: put(saver, {"x": [Send("node", "diagnosis")]}),
        lambda saver: put(saver, {"__pregel_tasks": [Send("node", [{"a": "diagnosis"}])]}),
        lambda saver: put(saver, {"x": "fine"}, metadata={"note": "diagnosis"}),
        lambda saver: put(saver, {"x": [{"a": "diagnosis"}, {"a": PHONE.encode()}]}),
        lambda saver: put(saver, {"x": [b"\xff" + PHONE.encode()]}),
        lambda saver: put(saver, {"x": {PHONE: 1}}),
        lambda saver: put(saver, {"x": "fine"}, config=on(checkpoint_id=PHONE)),
        lambda saver: put(saver, {"x": "fine"}, version=PHONE),
        lambda saver: put(saver, {"x": "fine", "y": [HumanMessage("TOP SECRET")]}),
        lambda saver: saver.put_writes(on(checkpoint_id="1"), [("__resume__", [{"a": "diagnosis"}, {}])], "task"),
        lambda saver: saver.put_writes(on(checkpoint_id="1"), [("__resume__", "diagnosis")], "task"),
        lambda saver: saver.put_writes(on(checkpoint_id="1"), [("__interrupt__", [Interrupt("diagnosis")])], "task"),
        lambda saver: saver.put_writes(on(checkpoint_id="1"), [("x", ("user", "diagnosis"))], "task"),
        lambda saver: saver.put_writes(on(checkpoint_id="1"), [("x", 1)], "task", PHONE),
    ],
)
def test_a_write_that_the_policy_would_leave_unfit_to_resume_from_is_refused_whole(guarded, db, write):
    with pytest.raises(RefusedError) as refusal:
        write(guarded)
    assert (db.list(), re.search(r"diagnosis|\d{12}|SECRET", str(refusal.value))) == ([], None)
    put(guarded, {"x": "next"})
    assert values_at(guarded) == {"x": "next"}


def test_a_rule_that_matches_a_class_name_refuses_the_write(connect):
    with pytest.raises(RefusedError):
        put(SessionDBSaver(connect(policy=Policy(redact={"name": "Box"}))), {"x": Box(1)})


def test_a_copy_passes_the_policy_of_the_day(db, guarded):
    put(SessionDBSaver(db), {"x": PHONE})
    put(SessionDBSaver(db), {"x": Box("diagnosis")}, config=on("unfit"))
    guarded.copy_thread("t", "copy")
    with pytest.raises(RefusedError):
        guarded.copy_thread("unfit", "no copy")
    assert (values_at(guarded, on("copy")), db.get("no copy")) == ({"x": REDACTED}, None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_value_that_contains_itself_or_expands_enormously_is_refused_under_a_memory_cap(crew):
    child = crew.start("""
        import collections, resource, psutil
        from tests.integrations.test_langgraph_values import Box, HumanMessage, Send, SessionDBSaver, put
        saver = SessionDBSaver(connect())
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        outcomes = []
        for wrap in (list, collections.deque, Box, lambda x: {1: x}, lambda x: Send("n", x),
                     lambda x: HumanMessage("", additional_kwargs={"x": x})):
            bomb, inside = "lol" * 100, []
            for _ in range(40):
                bomb = wrap([bomb, bomb])
            inside.append(wrap([inside]))
            outcomes += [outcome(lambda: put(saver, {"x": value})) for value in (bomb, inside)]
        say(outcomes)
    """, cwd=ROOT)  # fmt: skip
    assert child.hear() == ["InvalidInputError"] * 12


class Pickled:
    def __init__(self, text):
        self.text = text


@pytest.mark.parametrize(
    ("rule", "make"),
    [(PHONE[1:], Pickled), (PHONE[1:], str.encode), ("Box", Box), (r"\b[0-9a-f]{12}\b", len), ("task-1", str)],
    ids=["a pickle", "bytes", "a class name", "ids and page names", "a task's id"],
)
def test_a_redaction_leaves_what_a_thread_needs_in_order_to_load(db, rule, make):
    saver = SessionDBSaver(db, serde=JsonPlusSerializer(pickle_fallback=True, allowed_msgpack_modules=[Box]))
    saver.put_writes(put(saver, {"a": make(PHONE)}), [("b", "text")], "task-1")
    before = dict(db.get("t").pages)
    assert db.redact(Policy(redact={"r": rule})) == ([], [("", "t")])
    assert dict(db.get("t").pages) == before


def test_a_redaction_stores_what_a_write_under_the_policy_would_have(db):
    saver, state = SessionDBSaver(db), {"a": [HumanMessage(PHONE)], "b": {"$key": PHONE}, "c": {PHONE}}
    saver.put_writes(put(saver, state, metadata={"note": PHONE}), [("d", PHONE)], "task")
    assert db.redact(POLICY) == ([("", "t")], [])
    found = saver.get_tuple(on())
    assert values_at(saver) == {"a": [HumanMessage(REDACTED)], "b": {"$key": REDACTED}, "c": {REDACTED}}
    assert (found.metadata["note"], found.pending_writes) == (REDACTED, [("task", "d", REDACTED)])
