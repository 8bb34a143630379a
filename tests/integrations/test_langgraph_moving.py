"""A service moves in from LangGraph's own saver and store on PostgreSQL, and out again."""

import contextlib
import functools
import pathlib
from datetime import datetime
from typing import Annotated, TypedDict

import psycopg
import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.store.base import PutOp
from langgraph.store.postgres import PostgresStore
from langgraph.types import Command, interrupt

from sessiondb import ConflictError, InvalidInputError, Policy, formats
from sessiondb.integrations.langgraph import SessionDBSaver, SessionDBStore, copy_items, copy_threads
from tests.support import ids
from tests.support.cli import call
from tests.support.langgraph import Steps, asks, chain, follow_clock, on, put, says
from tests.support.postgres import PASSWORD

ADA = ("users", "ada")


class Deltas(TypedDict):
    steps: Annotated[
        list, DeltaChannel(lambda old, new: functools.reduce(list.__add__, new, old), snapshot_frequency=4)
    ]


def asks_twice(state):
    return {"steps": [interrupt("first?"), interrupt("second?")]}


GRAPHS = {
    "plain": lambda saver: chain(saver, a=says("a")),
    "paused": lambda saver: chain(saver, a=says("a"), ask=asks_twice),
    "nested": lambda saver: chain(saver, inner=chain(None, a=says("a"), ask=asks)),
    "deltas": lambda saver: chain(saver, Deltas, a=says("a"), b=says("b")),
}


@pytest.fixture
def stock(postgres):
    """Makes a database of LangGraph's own: its URL, its saver and its store."""

    def make():
        url = postgres.new_url()
        postgres.sql(f"CREATE SCHEMA {(schema := url.rpartition('=')[2])}")
        own = f"{postgres.url}?options=-csearch_path%3D{schema}"
        saver, store = (stack.enter_context(kind.from_conn_string(own)) for kind in (PostgresSaver, PostgresStore))
        saver.setup(), store.setup()
        return url, saver, store

    with contextlib.ExitStack() as stack:
        yield make


def begin(saver):
    for id, build in GRAPHS.items():
        for step in ("one", "two") if id in ("plain", "deltas") else ("one",):
            build(saver).invoke({"steps": [step]}, on(id, user_id="ada"))
    earlier = list(GRAPHS["plain"](saver).get_state_history(on("plain")))[3]
    GRAPHS["plain"](saver).invoke({"steps": ["branch"]}, earlier.config)


def go_on(saver):
    for id, build in GRAPHS.items():
        build(saver).invoke(Command(resume="yes") if id in ("paused", "nested") else {"steps": ["more"]}, on(id))


def histories(saver):
    def described(state):
        tasks = [(task.name, task.interrupts, task.result) for task in state.tasks]
        return state.values, state.next, state.config, state.parent_config, state.metadata, state.created_at, tasks

    return {id: [*map(described, build(saver).get_state_history(on(id)))] for id, build in GRAPHS.items()}


def finish(saver):
    return GRAPHS["paused"](saver).invoke(Command(resume="no"), on("paused"))["steps"]


def times(saver, id):
    found = [datetime.fromisoformat(each.checkpoint["ts"]) for each in saver.list(on(id))]
    return min(found), max(found)


def by_import(db, url, _):
    report = formats.import_files(db, url, label_from=["user_id"])
    assert (report.errors, report.warnings) == ([], [])
    return len(report.imported)


def by_copying(db, _, saver):
    return copy_threads(saver, SessionDBSaver(db, labels=["user_id"]))


@pytest.mark.every_engine
@pytest.mark.parametrize("move", [by_import, by_copying])
def test_threads_move_in_catch_up_go_on_and_move_out(db, stock, move):
    (url, old, _), ours = stock(), SessionDBSaver(db)
    for change in (begin, go_on):
        change(old)
        assert (move(db, url, old), move(db, url, old)) == (4, 0)
        assert histories(ours) == histories(old)
        assert {each.id: (each.created_at, each.updated_at) for each in db.list()} == {
            id: times(old, id) for id in GRAPHS
        }
        assert ids(db.list(labels={"user_id": "ada"})) == sorted(GRAPHS, key=lambda id: times(old, id)[1], reverse=True)
    for out in (stock()[1], InMemorySaver()):
        assert (copy_threads(ours, out), copy_threads(ours, out)) == (4, 0)
        assert histories(out) == histories(old)
        assert finish(out) == ["one", "a", "yes", "no"]
    assert finish(ours) == ["one", "a", "yes", "no"] and db.check() == []
    assert move(db, url, old) == 0  # it is ahead


@pytest.mark.parametrize("move", [by_import, by_copying])
def test_a_catch_up_brings_back_nothing_that_was_pruned(db, stock, move):
    (url, old, _), ours = stock(), SessionDBSaver(db)
    begin(old), move(db, url, old), ours.prune(["plain"])
    GRAPHS["plain"](old).invoke({"steps": ["more"]}, on("plain"))
    assert (move(db, url, old), len(list(ours.list(on("plain"))))) == (1, 4)
    assert histories(ours)["plain"][0] == histories(old)["plain"][0]


def test_a_thread_that_went_on_in_both_is_left_alone_and_stops_no_other(db, stock):
    (url, old, _), ours = stock(), SessionDBSaver(db)
    begin(old), by_import(db, url, old)
    GRAPHS["plain"](ours).invoke({"steps": ["here"]}, on("plain"))
    go_on(old)
    before = histories(ours)["plain"]
    with pytest.raises(ConflictError, match="'plain'"):
        copy_threads(old, ours, ["plain", "deltas"])
    assert histories(ours)["deltas"] == histories(old)["deltas"]
    report = formats.import_files(db, url)
    assert (len(report.imported), len(report.warnings), histories(ours)["plain"]) == (2, 1, before)


def test_a_copy_may_be_stopped_at_any_call(db, monkeypatch):
    begin(source := SessionDBSaver(db))
    target, stops = InMemorySaver(), 0

    def stopping(method):
        def call(*given):
            method(*given)
            raise KeyboardInterrupt

        return call

    for name in ("put", "put_writes"):
        monkeypatch.setattr(target, name, stopping(getattr(target, name)))
    while True:
        try:
            copy_threads(source, target)
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops > 30 and histories(target) == histories(source)


def test_an_unchanged_thread_is_not_read_again_and_a_deleted_one_stays_away(db, stock, monkeypatch):
    url, old, _ = stock()
    begin(old), by_import(db, url, old), db.delete("plain")
    monkeypatch.setattr(SessionDBSaver, "get_tuple", None)
    report = formats.import_files(db, url, label_from=["user_id"])
    assert (report.imported, report.erased, report.errors) == ([], [("", "plain")], [])


def test_labels_may_be_asked_for_later_and_doubts_are_told(db, stock):
    url, old, _ = stock()
    for id, user in [("hers", "ada"), ("taken", "ada"), ("taken", "ben"), ("nobodys", None)]:
        chain(old, Steps, a=says("a")).invoke({"steps": []}, on(id, user_id=user))
    formats.import_files(db, url)
    report = formats.import_files(db, url, label_from=["user_id"])
    assert {each.id: each.labels.get("user_id") for each in db.list()} == {
        "hers": "ada",
        "taken": "ada",
        "nobodys": None,
    }
    assert ["'nobodys' names no value" in report.warnings[0].cause, "several" in report.warnings[1].cause] == [True] * 2


def test_a_copy_between_two_of_ours_keeps_whose_a_thread_is(db):
    source, target = (SessionDBSaver(db, scope=scope, labels=["user_id"]) for scope in ("from", "to"))
    GRAPHS["plain"](source).invoke({"steps": []}, on(user_id="ada"))
    for labels in ({"user_id": "ben", "title": "Beans", "pinned": ""}, {"user_id": "cy"}):
        db.get("t", scope="from").label(labels)
        assert (copy_threads(source, target), copy_threads(source, target)) == (1, 0)
        assert db.get("t", scope="to").labels == db.get("t", scope="from").labels


def test_a_copy_is_labelled_later_and_caught_up_by_an_import(db, stock):
    url, old, _ = stock()
    begin(old), copy_threads(old, SessionDBSaver(db))
    assert (by_copying(db, url, old), len(db.list(labels={"user_id": "ada"}))) == (4, 4)
    go_on(old)
    assert by_import(db, url, old) == 4 and histories(SessionDBSaver(db)) == histories(old)


@pytest.mark.parametrize("move", [by_import, by_copying])
def test_a_prune_on_one_side_is_no_divergence(db, stock, move):
    (url, old, _), ours, steps = stock(), SessionDBSaver(db), []
    for saver, step in [(old, "one"), (old, "two"), (ours, "three")]:
        steps = GRAPHS["plain"](saver).invoke({"steps": [step]}, on(user_id="ada"))["steps"]
        saver.prune(["t"])
        assert (move(db, url, old), copy_threads(ours, old)) == ((1, 0) if saver is old else (0, 1))
        assert [GRAPHS["plain"](each).get_state(on()).values["steps"] for each in (old, ours)] == [steps] * 2


def test_a_thread_that_is_gone_here_and_goes_on_there_is_a_warning(db, stock):
    url, old, _ = stock()
    begin(old), by_import(db, url, old), db.delete("plain"), db.delete("deltas")
    GRAPHS["plain"](old).invoke({"steps": ["more"]}, on("plain"))
    [warning] = formats.import_files(db, url).warnings
    assert "'plain'" in warning.cause and "changed in the source" in warning.cause


def test_a_thread_or_an_item_that_cannot_be_copied_is_named_and_stops_no_other(db, stock):
    (url, old, old_store), ours = stock(), SessionDBSaver(db)
    for id in "abc":
        put(ours, {"text": "a\0b" if id == "b" else id}, config=on(id))
        old_store.put(ADA, id * (1_200 if id == "b" else 1), {})
    with pytest.raises(psycopg.DataError, match="thread 'b'"):
        copy_threads(ours, old)
    assert [bool(old.get_tuple(on(id))) for id in "abc"] == [True, False, True]
    with pytest.raises(InvalidInputError, match="item 'bbb"):
        copy_items(old_store, SessionDBStore(db, scope="copied"))
    assert len(formats.import_files(db, url).errors) == 1
    assert items(SessionDBStore(db, scope="copied")) == items(SessionDBStore(db)) == {(ADA, "a"): {}, (ADA, "c"): {}}


def test_a_catch_up_has_a_subgraphs_edit_and_ends_under_a_policy(connect):
    source, target = InMemorySaver(), SessionDBSaver(connect(policy=Policy(redact={"word": "first"})))
    begin(source)
    inner = StateGraph(Steps).add_node("a", says("a")).add_edge(START, "a").compile(checkpointer=True)
    (graph := chain(source, inner=inner)).invoke({"steps": []}, on())
    assert [copy_threads(source, target) for _ in range(2)] == [5, 0]
    edited = graph.update_state(on(checkpoint_ns="inner"), {"steps": ["edit"]})
    assert copy_threads(source, target) == 1 and target.get_tuple(edited)


def items(store):
    return {(item.namespace, item.key): item.value for item in store.search((), limit=5_000, refresh_ttl=False)}


@pytest.mark.parametrize("how", ["import", "copy"])
def test_items_move_in_with_their_times_catch_up_and_move_out(db, stock, how):
    (url, _, old), ours, out = stock(), SessionDBStore(db), stock()[2]

    def move():
        return copy_items(old, ours) if how == "copy" else len(formats.import_files(db, url).imported)

    old.batch([PutOp((*ADA, "notes"), str(number), {"n": number}) for number in range(120)])
    old.put(ADA, "k", {"said": "é"})
    assert move() and not move() and items(ours) == items(old)
    old.put(ADA, "k", {"said": "later"})
    ours.put((*ADA, "notes"), "7", {"n": "newer here"})
    assert (move(), ours.get(ADA, "k")) == (1, old.get(ADA, "k"))
    assert (copy_items(ours, out), copy_items(ours, out), items(out)) == (121, 0, items(ours))
    assert out.get((*ADA, "notes"), "7").value == {"n": "newer here"}


def test_an_imported_item_expires_when_it_would_have(connect, clock, stock, postgres, monkeypatch):
    follow_clock(monkeypatch, clock)
    url, _, old = stock()
    old.put(ADA, "k", {}, ttl=10)
    clock.now, db = old.get(ADA, "k").updated_at.timestamp(), connect(clock=clock)
    formats.import_files(db, url)
    postgres.sql(f"UPDATE {url.rpartition('=')[2]}.store SET expires_at = expires_at + interval '1 hour'")  # a read
    formats.import_files(db, url)
    for minutes, swept in [(69, 0), (2, 1)]:
        clock.now += minutes * 60
        assert SessionDBStore(db).sweep_ttl() == swept


def test_the_command_only_reads_and_never_shows_the_password(path, stock, postgres):
    url, old, _ = stock()
    begin(old)
    role = f"reader_{(schema := url.rpartition('=')[2])}"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {schema} TO {role}")
    reader = url.replace("tester", role)
    failing = [reader, postgres.new_url(), url.replace("/postgres?", "/absent?"), f"{url}&odd=1", f" {url}"]
    for given in [
        *failing,
        url.replace(PASSWORD, f"{PASSWORD}x"),
        str(pathlib.PurePosixPath(url)),
        url.partition("//")[2],
    ]:
        failed = call(path, "import", given)
        assert failed.status and failed.err and PASSWORD not in failed.out + failed.err and not path.exists()
    postgres.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}")
    for summary in ("Imported 4 sessions", "skipped 4"):
        done = call(path, "import", reader, "--label-from", "user_id", "--scope", "chats")
        assert (done.status, done.err, summary in done.out, PASSWORD in done.out) == (0, "", True, False)
    assert len(call(path, "list", "--json", "--scope", "chats", "--label", "user_id=ada").json) == 4


def test_wrong_arguments_are_refused(db):
    saver, store = SessionDBSaver(db), SessionDBStore(db)
    for attempt in (
        lambda: copy_threads(saver, store),
        lambda: copy_threads(saver, InMemorySaver(), "id"),
        lambda: copy_items(store, db),
        lambda: formats.import_files(db, "old.db", label_from="user_id"),
    ):
        with pytest.raises(InvalidInputError):
            attempt()
