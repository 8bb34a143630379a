"""What a service needs of the LangGraph saver: deleting, labels, retention and filters."""

import asyncio
import contextlib
import threading
import uuid

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from sessiondb import ClaimedError, ForbiddenError, InvalidInputError, NotFoundError, Policy, RefusedError, VersionError
from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.tools.langgraph.adapter import origins, pruning
from tests.support import ids
from tests.support.langgraph import chain, on, put, says, values_at
from tests.support.proxy import Proxy

pytestmark = pytest.mark.every_engine


@pytest.fixture
def db(connect):
    return connect(durability="normal")


@pytest.fixture
def saver(db):
    return SessionDBSaver(db)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("meanwhile", ["nothing", "a look", "a look at its checkpoint", "a new run"])
def test_a_run_does_not_bring_back_its_deleted_thread(db, saver, durability, meanwhile):
    other = chain(SessionDBSaver(db), a=says("fresh"))

    def interfere():
        latest = saver.get_tuple(on()).config if meanwhile == "a look at its checkpoint" else None
        db.delete("t")
        if latest:
            saver.get_tuple(latest)
        if meanwhile == "a look":
            saver.get_tuple(on())
        if meanwhile == "a new run":
            other.invoke({"steps": []}, on())

    def delete(state):
        (thread := threading.Thread(target=interfere)).start()  # outside of the run's context
        thread.join()

    other.invoke({"steps": ["private"]}, on())
    graph = chain(saver, delete=delete, inner=chain(None, b=says("b")), c=says("c"))
    with pytest.raises(NotFoundError, match="deleted"):
        graph.invoke({"steps": ["more"]}, on(), durability=durability)
    assert other.get_state(on()).values == ({"steps": ["fresh"]} if meanwhile == "a new run" else {})
    assert "private" not in repr([dict(session.pages) for session in db.list()])
    assert ids(db.list()) == ["t"] * (meanwhile == "a new run")


@pytest.mark.parametrize("is_adopted", [False, True])
def test_nor_does_a_task_that_writes_ahead_of_its_checkpoint(db, saver, is_adopted):
    chain(saver, a=says("private")).invoke({"steps": []}, on())
    last = saver.get_tuple(on())
    db.delete("t")
    saver.get_tuple(on())
    saver.put_writes({"configurable": {**last.config["configurable"], "checkpoint_id": "next"}}, [("steps", "x")], "1")
    if is_adopted:
        chain(SessionDBSaver(db), a=says("fresh")).invoke({"steps": []}, on())
    assert ids(db.list()) == ["t"] * is_adopted
    with pytest.raises(NotFoundError, match="deleted"):
        saver.put(last.config, {**last.checkpoint, "id": "next"}, {}, {})
    assert [session.pages.names("writes//next/") for session in db.list()] == [[]] * is_adopted


def test_nor_does_a_late_write_from_a_saver_that_never_read_it(db, saver, connect):
    late = put(saver, {"x": 1})
    saver.delete_thread("t")
    other = SessionDBSaver(connect())
    other.put_writes(late, [("x", "private")], "task")
    assert db.list() == []
    put(other, {"x": "new"})
    assert "private" not in repr(dict(db.get("t").pages))


def test_nor_does_a_late_update_from_a_saver_that_never_read_it(db, saver, connect):
    (graph := chain(saver, a=says("a"))).invoke({"steps": []}, on())
    late = graph.get_state(on()).config
    saver.delete_thread("t")
    with pytest.raises(NotFoundError, match="deleted"):
        chain(SessionDBSaver(connect()), a=says("a")).update_state(late, {"steps": ["private"]}, "a")
    assert db.list() == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_nor_does_a_run_whose_configs_do_not_tell_which_it_is(db, saver, monkeypatch, durability):
    """As with a release of LangGraph that keeps its `RunControl` elsewhere."""
    monkeypatch.setattr(origins, "_control", lambda config: None)

    def delete(state):
        db.delete("t")

    chain(saver, a=says("a")).invoke({"steps": []}, on())
    graph = chain(saver, delete=delete, b=says("b"), inner=chain(None, c=says("c")), d=says("d"))
    with pytest.raises(NotFoundError, match="deleted"):
        graph.invoke({"steps": []}, on(), durability=durability)
    assert db.list() == []


def test_nor_does_what_follows_a_refused_checkpoint(db, saver):
    first = put(saver, {"x": 1})
    saver.delete_thread("t")
    for config, id in ((first, "y"), (on(checkpoint_id="y"), "z")):
        with pytest.raises(NotFoundError):
            put(saver, {"x": 2}, config=config, id=id)
    assert db.list() == []


class Slow(SessionDBSaver):
    """Holds back the graph's own checkpoints from some step on, until a subgraph and a task have tried to write."""

    def hold_from(self, step):
        self.step, self.tried = step, {kind: threading.Event() for kind in ("subgraph", "task")}
        return self

    def put(self, config, checkpoint, metadata, new_versions):
        if config["configurable"]["checkpoint_ns"]:
            with self.trying("subgraph"):
                return super().put(config, checkpoint, metadata, new_versions)
        if metadata["step"] >= self.step:
            for event in self.tried.values():
                event.wait()
        return super().put(config, checkpoint, metadata, new_versions)

    def put_writes(self, config, writes, task_id, task_path=""):
        with self.trying("task") if "inner" in task_path else contextlib.nullcontext():
            super().put_writes(config, writes, task_id, task_path)

    @contextlib.contextmanager
    def trying(self, kind):
        try:
            yield
        finally:
            self.tried[kind].set()


@pytest.mark.parametrize("meanwhile", ["nothing", "a look", "a new run", "a new run and a look"])
def test_nor_do_a_runs_writes_that_overtake_its_checkpoint(db, meanwhile):
    other = chain(SessionDBSaver(db), a=says("fresh"))
    other.invoke({"steps": []}, on())

    def interfere():
        db.delete("t")
        if "run" in meanwhile:
            other.invoke({"steps": []}, on())
        if "look" in meanwhile:
            saver.get_tuple(on())

    def delete(state):
        (thread := threading.Thread(target=interfere)).start()  # outside of the run's context
        thread.join()

    graph = chain(saver := Slow(db).hold_from(2), delete=delete, inner=chain(None, b=says("private")))
    with pytest.raises(NotFoundError, match="deleted"):
        graph.invoke({"steps": ["private"]}, on())
    assert ids(db.list()) == ["t"] * ("run" in meanwhile)
    assert "private" not in repr([dict(session.pages) for session in db.list()])


@pytest.mark.parametrize("is_claimed", [False, True])
def test_what_overtakes_a_new_threads_first_checkpoint_is_all_stored(db, is_claimed):
    def story(saver, thread):
        chain(saver, a=says("a"), inner=chain(None, b=says("b"))).invoke({"steps": ["go"]}, on(thread))
        return sorted(repr([write[1:] for write in found.pending_writes]) for found in saver.list(on(thread)))

    slow = Slow(db).hold_from(-1)
    with slow.claim("slow") if is_claimed else contextlib.nullcontext():
        assert story(slow, "slow") == story(InMemorySaver(), "theirs")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_new_run_that_names_a_deleted_checkpoint_starts_afresh(saver, durability):
    graph = chain(saver, a=says("a"))
    graph.invoke({"steps": ["old"]}, on())
    old = graph.get_state(on()).config
    saver.delete_thread("t")
    with pytest.raises(NotFoundError):
        graph.update_state(old, {"steps": ["late"]}, "a")
    graph.invoke({"steps": ["new"]}, old, durability=durability)
    assert graph.get_state(on()).values == {"steps": ["new", "a"]}


def test_nor_does_a_subgraph_write_ahead_into_the_thread_that_took_its_place(db, saver):
    other = chain(SessionDBSaver(db), a=says("a"))
    other.invoke({"steps": []}, on())
    saver.get_tuple(on())
    db.delete("t")
    other.invoke({"steps": []}, on())
    inner = on(checkpoint_ns="inner:1", checkpoint_map={"": "yet to come"})
    assert saver.get_tuple(inner) is None
    with pytest.raises(NotFoundError, match="deleted"):
        put(saver, {"x": "private"}, config=inner)
    saver.get_tuple(on())  # as a new run does
    put(saver, {"x": "new"}, config=inner)
    assert values_at(saver, on(checkpoint_ns="inner:1")) == {"x": "new"}


def test_refusing_an_old_run_does_not_refuse_the_new_ones_early_writes(saver):
    old = put(saver, {"x": 1})
    saver.delete_thread("t")
    put(saver, {"x": "new"}, id="1")
    with pytest.raises(NotFoundError):
        put(saver, {"x": 2}, config=old)
    saver.put_writes(on(checkpoint_id="2"), [("x", "early")], "task")
    put(saver, {"x": "new"}, config=on(checkpoint_id="1"), id="2")
    assert saver.get_tuple(on()).pending_writes == [("task", "x", "early")]


def test_a_thread_can_be_deleted_and_begun_again_in_one_claim(db, saver):
    graph = chain(saver, MessagesState, a=lambda state: {})

    async def main():
        async with saver.claim("t") as claim:
            await graph.ainvoke({"messages": ["old"]}, on())
            old = (await graph.aget_state(on())).config
            for config in (on(), old):
                await saver.adelete_thread("t")
                await graph.ainvoke({"messages": ["new"]}, config)
            await (await claim.session()).update({"mine": 1})
            await graph.ainvoke({"messages": ["next"]}, on())

    asyncio.run(main())
    assert ([entry.data["content"] for entry in db.get("t").entries()], db.get("t").data) == (
        ["new", "next"],
        {"mine": 1},
    )


@pytest.mark.parametrize("read", [lambda saver: [saver.get_tuple(on())], lambda saver: saver.list(on(), limit=2)])
def test_a_program_may_delete_a_thread_and_put_back_the_checkpoints_that_it_has_read(db, saver, read):
    chain(SessionDBSaver(db), a=says("a")).invoke({"steps": []}, on())
    saver.put_writes(saver.get_tuple(on()).config, [("x", 1)], "task")
    kept = list(read(saver))
    saver.delete_thread("t")
    for one in kept:
        saver.put(one.parent_config, one.checkpoint, one.metadata, one.checkpoint["channel_versions"])
    assert [one.checkpoint for one in saver.list(on())] == [one.checkpoint for one in kept]


def test_a_refused_checkpoint_is_refused_again(saver):
    first = put(saver, {"x": 1})
    saver.delete_thread("t")
    for _ in range(2):
        with pytest.raises(NotFoundError):
            put(saver, {"x": 2}, config=first, id="z")


def test_a_copy_that_cannot_be_a_fork_gets_the_labels_by_which_its_user_is_erased(db, saver):
    put(saver, {"x": 1})
    db.get("t").label({"user_id": "ada", "title": "Beans", "pinned": ""})
    db.create("made", labels={"title": "Mine"})
    saver.copy_thread("t", "made")
    with saver.claim("claimed"):
        saver.copy_thread("t", "claimed")
    assert db.get("made").labels == {"user_id": "ada", "title": "Mine"}
    assert db.get("claimed").labels == {"user_id": "ada", "title": "Beans"}


def test_labels_come_from_the_config_and_leave_the_others(db):
    graph = chain(SessionDBSaver(db, labels=["user_id", "team", "absent"]), a=says("a"))
    graph.invoke({"steps": []}, {**on(user_id=7, other="x"), "metadata": {"team": "blue"}})
    db.get("t").label({"title": "Beans"})
    graph.invoke({"steps": []}, on(absent="now"))
    assert db.get("t").labels == {"user_id": "7", "team": "blue", "absent": "now", "title": "Beans"}
    with pytest.raises(InvalidInputError):
        SessionDBSaver(db, labels="user_id")


@pytest.mark.every_engine
def test_another_user_can_neither_read_change_nor_take_a_thread(db):
    seen, saver = [], SessionDBSaver(db, labels=["user_id", "title"])
    graph = chain(saver, a=lambda state: seen.append(state) or {})
    graph.invoke({"steps": ["ada's"]}, on(user_id="ada", title="One"))
    graph.invoke({"steps": ["ben's"]}, on("his", user_id="ben"))
    latest, revision, theirs = saver.get_tuple(on()), db.get("t").revision, on(user_id="ben")
    at_latest = on(user_id="ben", checkpoint_id=latest.checkpoint["id"])
    for call in (
        lambda: graph.invoke({"steps": []}, theirs),
        lambda: graph.invoke(None, {**on(), "metadata": {"user_id": "ben"}}),
        lambda: asyncio.run(graph.ainvoke({"steps": []}, theirs)),
        lambda: graph.get_state(theirs),
        lambda: list(graph.get_state_history(theirs)),
        lambda: graph.update_state(theirs, {"steps": ["x"]}),
        lambda: saver.put(at_latest, latest.checkpoint, {}, {}),
        lambda: saver.put_writes(at_latest, [("steps", ["x"])], "task"),
    ):
        with pytest.raises(ForbiddenError, match="another 'user_id'") as error:
            call()
        assert "ada" not in str(error.value)
    assert (len(seen), db.get("t").revision) == (2, revision)
    listed = saver.list({"configurable": {"user_id": "ben"}})
    assert {each.config["configurable"]["thread_id"] for each in listed} == {"his"}
    graph.invoke({"steps": []}, on(title="Two"))
    assert db.get("t").labels == {"user_id": "ada", "title": "Two"}


def test_a_label_that_the_policy_would_alter_is_refused(connect):
    db = connect(policy=Policy(redact={"mail": r"\w+@x\.com"}))
    with pytest.raises(RefusedError, match="label"):
        chain(SessionDBSaver(db, labels=["user_id"]), a=says("a")).invoke({"steps": []}, on(user_id="ada@x.com"))
    assert db.list() == []


def test_a_title_is_redacted_as_no_thread_is_found_by_it(connect):
    db = connect(policy=Policy(redact={"mail": r"\w+@x\.com"}))
    chain(SessionDBSaver(db, labels=["title"]), a=says("a")).invoke({"steps": []}, on(title="To ada@x.com"))
    assert db.get("t").labels == {"title": "To [REDACTED:mail]"}


def test_a_write_that_overtakes_its_checkpoint_keeps_no_copy_of_a_message(db, saver):
    first, message = put(saver, {"messages": []}, id="1"), HumanMessage("x" * 100_000, id="m")
    saver.put_writes(on(checkpoint_id="2"), [("other", message)], "task")
    put(saver, {"messages": [message]}, config=first, version=2, id="2")
    assert saver.get_tuple(on()).pending_writes == [("task", "other", message)]
    assert db.get("t").size() < 110_000


def test_short_pieces_of_bytes_cost_about_their_size(db, saver):
    put(saver, {"frames": (frames := [bytes(999) + bytes([number]) for number in range(100)])})
    assert (values_at(saver), db.get("t").size() < 120_000) == ({"frames": frames}, True)


def test_an_empty_session_becomes_a_thread_and_one_with_content_does_not(db, saver):
    made = db.create("t", data={"plan": "pro"}, labels={"title": "Beans"})
    assert (saver.get_tuple(on()), list(saver.list(on()))) == (None, [])
    put(saver, {"x": 1})
    made.refresh()
    assert (made.protocol, made.data, made.labels, values_at(saver)) == (
        7102,
        {"plan": "pro"},
        {"title": "Beans"},
        {"x": 1},
    )
    db.create("chat").append("hi")
    db.create("notes").pages["a"] = 1
    for id in ("chat", "notes"):
        for write in (
            lambda id: put(saver, {}, config=on(id)),
            saver.delete_thread,
            lambda id: saver.copy_thread("t", id),
        ):
            with pytest.raises(VersionError):
                write(id)
        assert db.get(id).revision == 2


def test_prune_is_not_activity_and_reports_claimed_threads_last(db, saver):
    graph = chain(saver, a=says("a"))
    for thread in "abcd":
        graph.invoke({"steps": []}, on(thread))
    before = [(session.id, session.updated_at) for session in db.list()]
    with db.claim("a"), db.claim("c"), pytest.raises(ClaimedError, match="'a', 'c'"):
        saver.prune(list("abcd"))
    assert [len(list(saver.list(on(thread)))) for thread in "abcd"] == [3, 1, 3, 1]
    assert [(session.id, session.updated_at) for session in db.list()] == before


def test_prune_lets_a_run_write_between_its_transactions_and_keeps_what_that_needs(db, saver, monkeypatch):
    first = config = put(saver, {"book": "old"})
    for version in range(2, 9):
        config = put(saver, {"book": f"new {version}"}, config=config, version=version)
    transaction, count = db.transaction, 0

    @contextlib.contextmanager
    def then_write(**options):
        nonlocal count
        with transaction(**options):
            yield
        if options.get("touch") is False and (count := count + 1) == 1:
            saver.put(first, {**saver.get(first), "id": "z"}, {}, {})  # which shares the first one's value

    monkeypatch.setattr(pruning, "_PAGES_PER_TRANSACTION", 3)
    monkeypatch.setattr(db, "transaction", then_write)
    saver.prune(["t"])
    assert (values_at(saver), len(db.get("t").pages), count > 4) == ({"book": "old"}, 2, True)


@pytest.mark.sqlite_only
def test_filters_match_what_those_of_sqlite_saver_do(saver):
    id = uuid.uuid4()
    values = [1, 1.0, True, 0, False, "1", None, "é", str(id), [1, 2], {"b": 1}, {"b": {"c": None}}, {"b": [1]}]
    with SqliteSaver.from_conn_string(":memory:") as theirs:
        for one in (saver, theirs):
            for n, metadata in enumerate([{}, *({"a": value} for value in values)]):
                put(one, {}, config=on(checkpoint_ns=""), metadata=metadata, id=f"{n:02}")
        for key in ("a", "a.b", "a.b.c", "z"):
            for value in [*values, id, [1], {"c": None}]:
                ours, expected = (
                    [c.checkpoint["id"] for c in s.list(on(), filter={key: value})] for s in (saver, theirs)
                )
                assert ours == expected, (key, value)


@pytest.mark.sqlite_only
def test_each_write_of_a_turn_is_one_operation(db):
    builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [AIMessage("x" * 1000)]})
    graph, statements = builder.add_edge(START, "reply").compile(checkpointer=SessionDBSaver(db)), []
    for _ in range(3):
        graph.invoke({"messages": [HumanMessage("y" * 1000)]}, on("chat"))
    before = db.get("chat").revision
    db._core.engine.writer.connection.driver.set_trace_callback(statements.append)
    graph.invoke({"messages": [HumanMessage("y" * 1000)]}, on("chat"))
    heads, savepoints = (sum(word in sql for sql in statements) for word in ("LEFT JOIN claims", "SAVEPOINT"))
    assert (statements.count("COMMIT"), heads, db.get("chat").revision - before, savepoints) == (5, 5, 5, 0)
    assert len(statements) <= 45


@pytest.mark.postgres_only
def test_each_call_of_a_turn_takes_two_round_trips(connect, postgres, target, monkeypatch):
    monkeypatch.setattr("sessiondb.engine.postgres.engine._LONGEST_UNASKED", 3600)
    with Proxy(postgres, target) as proxy:
        builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [AIMessage("x" * 1000)]})
        graph = builder.add_edge(START, "reply").compile(checkpointer=SessionDBSaver(connect(proxy.url)))
        counts = []
        for _ in range(12):  # a new connection takes more, until its statements are prepared
            before = proxy.sends
            graph.invoke({"messages": [HumanMessage("y" * 1000)]}, on("chat"))
            counts.append(proxy.sends - before)
    assert min(counts) == 2 * 6
