"""The LangGraph saver: its interface, real graphs, claims and upkeep."""

import asyncio
import runpy
import subprocess
import sys
import uuid
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel, EphemeralValue
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from sessiondb import ClaimedError, ClaimLostError, CorruptError, ExistsError, InvalidInputError, VersionError, aio
from sessiondb.integrations.langgraph import SessionDBSaver
from tests.support import ROOT, by_hand, ids
from tests.support.langgraph import Steps, asks, chain, on, put, says, values_at

FOREVER = 10**6
CHILD = """
from sessiondb.integrations.langgraph import SessionDBSaver
from tests.support.langgraph import *
from langgraph.types import Command
saver = SessionDBSaver(connect())
"""


@pytest.fixture
def db(connect):
    return connect(durability="normal")


@pytest.fixture
def saver(db):
    return SessionDBSaver(db)


def steps(graph, config=None):
    return graph.get_state(config or on()).values["steps"]


def history(graph):
    return [(state.values, state.next, state.metadata["step"]) for state in graph.get_state_history(on())]


def concatenate(value, writes):
    return [*value, *(item for write in writes for item in write)]


def deltas(frequency):
    return TypedDict("Deltas", {"steps": Annotated[list, DeltaChannel(concatenate, snapshot_frequency=frequency)]})


@pytest.mark.every_engine
def test_it_passes_every_conformance_test(db):
    @checkpointer_test(name="SessionDBSaver")
    async def saver():
        yield SessionDBSaver(aio.Store(db), scope=str(uuid.uuid4()))

    results = asyncio.run(validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert (sum(r.tests_passed for r in results), sum(r.tests_skipped for r in results)) == (81, 0)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("state", [Steps, deltas(3)], ids=["plain", "delta"])
def test_a_graph_has_the_history_that_langgraphs_own_saver_gives_it(saver, state, durability):
    def story(saver):
        graph = chain(saver, state, a=says("a"), ask=asks, b=says("b"))
        graph.invoke({"steps": ["go"]}, on(), durability=durability)
        asking = graph.get_state(on()).config
        graph.invoke(Command(resume="yes"), on(), durability=durability)
        graph.invoke(None, graph.update_state(asking, {"steps": ["edit"]}, "ask"), durability=durability)
        graph.invoke({"steps": ["again"]}, on(), durability=durability)
        return history(graph)

    assert story(saver) == story(InMemorySaver())


def test_parallel_writes_are_replayed_in_the_order_they_were_applied(saver):
    builder = StateGraph(deltas(100)).add_node("one", lambda n: {"steps": [n]})
    graph = builder.add_conditional_edges(START, lambda _: [Send("one", n) for n in range(12)]).compile(saver)
    assert graph.invoke({"steps": []}, on())["steps"] == steps(graph) == list(range(12))


@pytest.mark.every_engine
def test_a_run_survives_an_interrupt_and_a_sigkill_and_keeps_others_out_until_then(saver, crew):
    runner = crew.ready(
        CHILD
        + """
graph = chain(saver, a=says("a"), ask=asks, slow=lambda state: (say("working"), hear()), b=says("b"))
with saver.claim("t"):
    graph.invoke({"steps": []}, on())
    say()
    graph.invoke(Command(resume=hear()), on(), durability="sync")
""",
        cwd=ROOT,
    )
    graph = chain(saver, a=says("a twice"), ask=says("asked twice"), slow=says("slow"), b=says("b"))
    assert [pause.value for pause in graph.get_state(on()).interrupts] == ["well?"]
    assert runner.ask("yes") == "working"
    with pytest.raises(ClaimedError) as refusal, saver.claim("t"):
        pass
    assert refusal.value.holder == runner.id
    for intrude in (lambda: graph.invoke(None, on()), lambda: saver.delete_thread("t"), lambda: saver.prune(["t"])):
        with pytest.raises(ClaimedError):
            intrude()
    runner.kill()
    with saver.claim("t"):
        assert graph.invoke(None, on())["steps"] == ["a", "yes", "slow", "b"]


@pytest.mark.every_engine
def test_an_async_run_waits_for_another_process_without_blocking_the_loop(db, saver, crew):
    holder = crew.ready("claim = connect().claim('t'); say(); hear()")
    graph = chain(saver, deltas(100), a=says("a"), ask=asks)

    async def run():
        async with saver.claim("t", wait=FOREVER):
            await graph.ainvoke({"steps": []}, on())
            assert ids(db.claims()) == ["t"]
            return await graph.ainvoke(Command(resume="yes"), on())

    async def main():
        waiting = asyncio.create_task(run())
        assert (await graph.ainvoke({"steps": []}, on("other")))["steps"] == ["a"]
        assert not waiting.done()
        holder.kill()
        assert (await waiting)["steps"] == ["a", "yes"]

    asyncio.run(main())
    assert db.claims() == []


@pytest.mark.every_engine
def test_runs_that_hold_the_claim_lose_no_turn(saver):
    graph = chain(saver, a=says("a"))

    async def run(n):
        async with saver.claim("t", wait=FOREVER):
            await graph.ainvoke({"steps": [n]}, on())

    async def main():
        await asyncio.gather(*map(run, range(8)))

    asyncio.run(main())
    assert (sorted(steps(graph)[::2]), steps(graph)[1::2]) == (list(range(8)), ["a"] * 8)


@pytest.mark.every_engine
def test_a_waiting_write_blocks_neither_the_loop_nor_reads_and_can_be_cancelled(saver, crew):
    config = put(saver, {"x": "old"})
    writer = crew.ready("db = connect()\nwith db.transaction(): say(); hear()")

    async def main():
        write = asyncio.create_task(saver.aput_writes(config, [("x", "new")], "task"))
        assert await saver.aget_tuple(config)
        write.cancel()
        with pytest.raises(asyncio.CancelledError):
            await write

    asyncio.run(main())
    writer.kill()
    assert saver.get_tuple(config).pending_writes == []


@pytest.mark.every_engine
def test_a_claim_outlasts_deleting_and_replacing_its_thread(db, saver):
    put(saver, {"x": "source"}, config=on("source"))
    with saver.claim("t"):
        assert db.get("t") is None
        put(saver, {"x": "first"})
        saver.delete_thread("t")
        saver.copy_thread("source", "t")
        saver.prune(["t"])
        with pytest.raises(ClaimedError):
            put(SessionDBSaver(db), {"x": "another saver's"})
    assert (values_at(saver), db.claims()) == ({"x": "source"}, [])


@pytest.mark.every_engine
def test_a_run_that_lost_its_lease_writes_nothing(connect, clock):
    slow, other = SessionDBSaver(connect(clock=clock)), SessionDBSaver(connect(clock=clock))
    with slow.claim("t", lease=3600):
        put(slow, {"x": "held"})
        clock.now += 7200
        with other.claim("t"), pytest.raises(ClaimLostError):
            put(slow, {"x": "lost"})
    assert values_at(other) == {"x": "held"}


def test_a_path_is_a_scope_and_a_number_a_thread_id(db, tmp_path):
    saver = SessionDBSaver(db, scope=tmp_path / "store" / "..")
    with saver.claim(7):
        chain(saver, a=says("a")).invoke({"steps": []}, on(7))
    assert (ids(db.list(scope=tmp_path)), SessionDBSaver(db).get_tuple(on(7))) == (["7"], None)


def test_sessions_of_other_kinds_are_neither_listed_nor_touched(db, saver):
    db.create("t", protocol=1).pages["checkpoint//1"] = "mine"
    assert list(saver.list(None)) == []
    saver.delete_for_runs(["run"])
    for call in (lambda: put(saver, {}), lambda: saver.get_tuple(on()), lambda: saver.delete_thread("t")):
        with pytest.raises(VersionError):
            call()
    assert dict(db.get("t").pages) == {"checkpoint//1": "mine"}
    db.delete("t")
    put(saver, {"x": 1})
    assert values_at(saver) == {"x": 1}


@pytest.mark.every_engine
def test_a_list_is_newest_first_across_threads_and_namespaces(saver):
    deep = "é/%|" * 400
    for id, (thread, namespace) in enumerate([("a", ""), ("b", "x"), ("a", "x/y"), ("a", deep), ("a", "x"), ("b", "")]):
        put(saver, {}, config=on(thread, checkpoint_ns=namespace), id=str(id), metadata={"odd": id % 2})

    def listed(config, **options):
        return "".join(found.checkpoint["id"] for found in saver.list(config, **options))

    assert (listed(None), listed(on("a")), listed(None, limit=0)) == ("543210", "4320", "")
    assert (listed(on("a", checkpoint_ns="x")), listed(on("a", checkpoint_ns=deep))) == ("4", "3")
    assert listed(None, filter={"odd": 0}, before=on(checkpoint_id="4"), limit=1) == "2"
    assert listed(on("a", checkpoint_id="2"), limit=1) == "2"


def test_writes_may_come_before_their_checkpoint_and_only_special_ones_overwrite(saver):
    early = on(checkpoint_id="2")
    saver.put_writes(early, [("x", "first"), ("__error__", "first")], "task")
    saver.put_writes(early, [("x", "second"), ("__error__", "second")], "task")
    for id in "01":
        put(saver, {}, id=id)
    saver.prune(["t"])
    put(saver, {}, id="2")
    assert saver.get_tuple(on()).pending_writes == [("task", "__error__", "second"), ("task", "x", "first")]


@pytest.mark.every_engine
def test_an_unchanged_value_is_stored_once_and_outlives_the_checkpoint_that_brought_it(db, saver):
    state = TypedDict("State", {**Steps.__annotations__, "book": str})
    graph = chain(saver, state, a=says("a"), b=says("b"), c=says("c"))
    graph.invoke({"book": "long"}, on())
    assert len(db.get("t").pages.names("value/book/")) == 1
    saver.prune(["t"])
    assert graph.get_state(on()).values == {"steps": ["a", "b", "c"], "book": "long"}
    assert [name.split("/")[1] for name in db.get("t").pages] == ["", "book", "steps"]


def test_branches_that_reach_one_version_keep_their_own_values(saver):
    root = put(saver, {"x": "root"})
    left, right = (put(saver, {"x": side}, config=root, version=2) for side in ("left", "right"))
    assert (values_at(saver, left), values_at(saver, right)) == ({"x": "left"}, {"x": "right"})


def test_replacing_a_checkpoint_spares_its_children_and_leaves_nothing_behind(db, saver):
    parent = put(saver, {"x": "old"}, id="1")
    saver.put(parent, {**saver.get(parent), "id": "2"}, {}, {})
    for version in (2, 3):
        put(saver, {"x": f"new {version}"}, id="1", version=version)
    assert (values_at(saver, parent), values_at(saver)) == ({"x": "new 3"}, {"x": "old"})
    assert sorted(page.value for page in db.get("t").pages.scan("value/")) == ["new 3", "old"]


def test_the_latest_checkpoint_is_found_without_reading_the_others(saver, path):
    put(saver, {"x": "new"}, config=put(saver, {"x": "old"}, id="1"), id="2", version=2)
    by_hand(path, "UPDATE pages SET value = '{' WHERE name LIKE '%/1'")
    assert values_at(saver) == {"x": "new"}
    with pytest.raises(CorruptError):
        list(saver.list(on()))


def test_a_missing_or_damaged_value_is_an_error_and_never_an_empty_channel(db, saver):
    put(saver, {"x": "text"}, id="1")
    pages = db.get("t").pages
    for damage in (lambda: pages.put("value/x/1", {"$what": 1}), lambda: pages.delete("value/x/1")):
        damage()
        with pytest.raises(CorruptError):
            saver.get_tuple(on())


@pytest.mark.parametrize("state", [Steps, deltas(1), deltas(3), deltas(100)], ids=["plain", "1", "3", "100"])
def test_an_interrupted_subgraph_and_delta_channels_survive_prune_and_copy(saver, state):
    def build(saver):
        return chain(saver, state, a=says("a"), inner=chain(None, state, b=says("b"), c=says("c"), ask=asks))

    graph, untouched = build(saver), build(InMemorySaver())
    for turn in ({"steps": ["go"]}, Command(resume="one"), {"steps": ["again"]}):
        assert graph.invoke(turn, on())["steps"] == untouched.invoke(turn, on())["steps"]
    count = len(list(saver.list(on())))
    saver.copy_thread("t", "whole")
    saver.prune(["t"])
    saver.copy_thread("t", "pruned")
    assert len(list(saver.list(on("whole")))) == count
    expected = untouched.invoke(Command(resume="two"), on())["steps"]
    for thread in ("t", "whole", "pruned"):
        assert graph.invoke(Command(resume="two"), on(thread))["steps"] == steps(graph, on(thread)) == expected


def test_prune_keeps_a_delta_channels_history_only_back_to_its_snapshot(saver):
    graph = chain(saver, deltas(3), **{name: says(name) for name in "abcdefghij"})
    graph.invoke({"steps": []}, on())
    saver.prune(["t"])
    assert ("".join(steps(graph)), len(history(graph))) == ("abcdefghij", 3)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("turns", [5, 7, 12])
@pytest.mark.parametrize(
    "delete",
    [lambda saver: saver.prune(["t"]), lambda saver: saver.delete_for_runs(["0", "1", "2", "3"])],
    ids=["prune", "delete_for_runs"],
)
def test_every_checkpoint_that_is_left_loads_as_before_with_two_delta_channels(saver, delete, turns, durability):
    class State(TypedDict):
        steps: Annotated[list, DeltaChannel(concatenate, snapshot_frequency=4)]
        files: Annotated[list, DeltaChannel(concatenate, snapshot_frequency=2)]

    def states():
        return {state.config["configurable"]["checkpoint_id"]: state.values for state in graph.get_state_history(on())}

    graph = chain(
        saver, State, a=lambda state: {"steps": ["a"], **({"files": ["f"]} if state["steps"][-1] in (1, 2, 4) else {})}
    )
    for n in range(turns):
        graph.invoke({"steps": [n]}, {**on(), "metadata": {"run_id": str(n)}}, durability=durability)
    before = states()
    delete(saver)
    assert max(before) in (after := states())
    assert after == {id: before[id] for id in after}


def test_prune_keeps_nothing_for_a_value_that_was_emptied(saver):
    state = TypedDict("State", dict.fromkeys("xy", Annotated[str, EphemeralValue]))
    graph = chain(saver, state, a=lambda _: {"x": "a"}, b=lambda _: {"y": "b"}, c=lambda _: {})
    for _ in range(3):
        graph.invoke({}, on())
    saver.prune(["t"])
    assert len(history(graph)) == 1


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_prune_drops_the_calls_of_subgraphs_that_are_over_and_keeps_those_that_go_on(saver, durability):
    def build(saver):
        nested = chain(None, done=chain(None, b=says("b")), waiting=chain(None, c=says("c"), ask=asks))
        return chain(saver, once=chain(None, a=says("a")), remembers=chain(True, m=says("m")), nested=nested)

    graph, untouched = build(saver), build(InMemorySaver())
    for turn in ({"steps": []}, Command(resume="one"), {"steps": []}, Command(resume="two")):
        assert graph.invoke(turn, on(), durability=durability)["steps"] == untouched.invoke(turn, on())["steps"]
        saver.prune(["t"])
    assert sorted(found.config["configurable"]["checkpoint_ns"] for found in saver.list(on())) == ["", "remembers"]


@pytest.mark.parametrize(("state", "left"), [(Steps, {"two"}), (deltas(100), {"one", "two"})], ids=["plain", "delta"])
def test_deleting_a_run_leaves_the_state_of_later_ones_whole(db, saver, state, left):
    graph = chain(saver, state, a=says("a"))
    for run in ("one", "two", "three"):
        graph.invoke({"steps": [run]}, {**on(), "metadata": {"run_id": run}})
    put(saver, {}, config=on("unrelated"))
    with db.claim("unrelated"):
        saver.delete_for_runs(["one", "three"])
    assert steps(graph) == ["one", "a", "two", "a"]
    assert {found.metadata["run_id"] for found in saver.list(on())} == left


def test_a_thread_copied_from_another_saver_goes_on(saver):
    chain(theirs := InMemorySaver(), a=says("a"), ask=asks).invoke({"steps": []}, on())
    latest = theirs.get_tuple(on())
    saver.put(on(), latest.checkpoint, latest.metadata, {})
    assert chain(saver, a=says("a"), ask=asks).invoke(Command(resume="yes"), on())["steps"] == ["a", "yes"]


def test_wrong_arguments_change_nothing(saver):
    put(saver, {"x": "t"})
    put(saver, {"x": "u"}, config=on("u"))
    with pytest.raises(ExistsError):
        saver.copy_thread("u", "t")
    for call in (
        lambda: saver.prune("tu", strategy="delete"),
        lambda: saver.prune(["t"], strategy="all"),
        lambda: saver.claim(None),
        lambda: saver.get_tuple({}),
        lambda: SessionDBSaver("state.db"),
    ):
        with pytest.raises(InvalidInputError):
            call()
    assert values_at(saver) == {"x": "t"}


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['langchain_core'] = None; import sessiondb.integrations.langgraph"
    last_line = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError") and "'langgraph' extra" in last_line and "pip" not in last_line


def test_the_example_asks_in_one_run_and_acts_in_the_next(db, monkeypatch, capsys):
    for text in ("Call +441632960123", "yes"):
        monkeypatch.setattr(sys, "argv", ["example", db.location, text])
        runpy.run_path(ROOT / "examples" / "langgraph_agent.py", run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-4:] == [
        "human: Call [REDACTED:phone]",
        "ai: Shall I do this? Call [REDACTED:phone]",
        "human: yes",
        "ai: Done.",
    ]
