import asyncio
import dataclasses
import enum
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from sessiondb import ClaimedError, InvalidInputError, Policy, RefusedError, VersionError, aio, formats
from sessiondb.engine import Transaction
from sessiondb.integrations.langgraph import SessionDBSaver, SessionDBStore
from tests.support import bytes_on_disk, eventually
from tests.support.aio import on_a_loop
from tests.support.cli import call as command
from tests.support.langgraph import follow_clock

ADA = ("users", "ada")


@pytest.fixture
def db(connect):
    return connect(durability="normal")


@pytest.fixture
def store(db):
    return SessionDBStore(db)


def keys(items):
    return [item.key for item in items]


PARTS = st.sampled_from(["a", "ab", "b/%", "é"])
PATHS = st.lists(PARTS, min_size=1, max_size=3).map(tuple)
PATTERNS = st.lists(PARTS | st.just("*"), min_size=1, max_size=3).map(tuple)
KEYS = st.sampled_from(["k", "k/1", "", "🍅"])
NUMBERS = st.sampled_from([0, 1, 2.5, -3])
WORDS = st.sampled_from(["x", "y", True, None])
VALUES = st.fixed_dictionaries({"n": NUMBERS}, optional={"word": WORDS, "more": st.just({"deep": [1, {"$x": None}]})})
OPERATORS = st.dictionaries(
    st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), NUMBERS, min_size=1, max_size=2
)
FILTERS = st.none() | st.fixed_dictionaries({}, optional={"n": NUMBERS | OPERATORS, "word": WORDS})
CONDITIONS = st.lists(st.builds(MatchCondition, st.sampled_from(["prefix", "suffix"]), PATTERNS), max_size=2).map(tuple)
PUTS = st.builds(PutOp, PATHS, KEYS, VALUES, st.none(), st.none())


@st.composite
def histories(draw):
    """Batches that mostly concern a few items, so that reads find something and writes replace it."""
    first = draw(st.lists(PUTS, min_size=3, max_size=8))
    items = st.sampled_from([(op.namespace, op.key) for op in first])
    prefixes = st.builds(lambda item, size: item[0][:size], items, st.integers(0, 3)) | PATHS
    ops = st.one_of(
        PUTS,
        st.builds(lambda item, value: PutOp(*item, value), items, VALUES),
        items.map(lambda item: PutOp(*item, None)),
        items.map(lambda item: GetOp(*item)),
        st.builds(lambda prefix, filter: SearchOp(prefix, filter, 1000), prefixes, FILTERS),
        st.builds(ListNamespacesOp, CONDITIONS, st.none() | st.integers(1, 3), st.integers(0, 9), st.integers(0, 2)),
    )
    return [first, *draw(st.lists(st.lists(ops, max_size=4), min_size=3, max_size=10)), [SearchOp((), None, 1000)]]


def comparable(result):
    """Without times, or the order of a search, which `SqliteStore` knows only to the second."""
    if isinstance(result, Item):
        return result.namespace, result.key, result.value
    if result and isinstance(result[0], Item):
        return sorted(map(comparable, result), key=lambda item: item[:2])
    return result


@pytest.mark.every_engine
@settings(max_examples=60)
@given(histories())
def test_any_batches_give_what_they_give_on_langgraphs_own_stores(db, history):
    ours, in_memory = SessionDBStore(db, scope=str(uuid.uuid4())), InMemoryStore()
    with SqliteStore.from_conn_string(":memory:") as sqlite:
        for ops in history:
            for op, *results in zip(ops, ours.batch(ops), sqlite.batch(ops), in_memory.batch(ops), strict=True):
                mine, *theirs = map(comparable, results)
                assert mine == theirs[0]
                # InMemoryStore lists namespaces that are empty, even those that were only read.
                assert mine == theirs[1] or isinstance(op, ListNamespacesOp)


@settings(max_examples=40)
@given(st.lists(PUTS, max_size=25), FILTERS, st.integers(0, 6), st.integers(0, 6))
def test_a_search_is_a_window_on_the_items_last_put(db, puts, filter, offset, limit):
    ours, reference = SessionDBStore(db, scope=str(uuid.uuid4())), InMemoryStore()
    for op in puts:
        ours.batch([op]), reference.batch([op])
    newest_first = dict.fromkeys((op.namespace, op.key) for op in reversed(puts))
    matches = {(item.namespace, item.key) for item in reference.search((), filter=filter, limit=100)}
    found = ours.search((), filter=filter, offset=offset, limit=limit)
    assert [(item.namespace, item.key) for item in found] == [n for n in newest_first if n in matches][offset:][:limit]


SAMPLES = {
    "full": {"n": 5, "day": "2026-03-01", "home": {"city": "Oslo", "zip": 150}, "tags": ["a", "b"]},
    "text": {"n": "7", "day": "2025-12-31", "home": {"city": "Bergen", "zip": 5003}, "tags": ["b"]},
    "bare": {},
}


@pytest.mark.parametrize(
    ("filter", "expected", "as_in"),
    [
        ({"n": {"$gt": 4}}, ["full", "text"], SqliteStore),
        ({"n": {"$ne": 5}}, ["text"], SqliteStore),
        ({"n": {"$ne": None}}, ["full", "text"], SqliteStore),
        ({"day": {"$gte": "2026-01-01"}}, ["full"], SqliteStore),
        ({"home.city": "Oslo"}, ["full"], SqliteStore),
        ({"home.zip": {"$gt": 200}}, ["text"], SqliteStore),
        ({"tags": ("a", "b")}, ["full"], SqliteStore),
        ({"home": {"city": "Oslo"}}, ["full"], InMemoryStore),
        ({"home": {"zip": {"$lt": 200}}}, ["full"], InMemoryStore),
        ({"tags": {"$eq": ["b"]}}, ["text"], InMemoryStore),
        ({"no such": None}, ["bare", "full", "text"], InMemoryStore),
    ],
)
def test_where_langgraphs_stores_disagree_a_filter_follows_the_documented_one(store, filter, expected, as_in):
    with SqliteStore.from_conn_string(":memory:") as sqlite:
        for each in (store, sqlite if as_in is SqliteStore else InMemoryStore()):
            each.batch([PutOp(ADA, key, value) for key, value in SAMPLES.items()])
            assert sorted(keys(each.search(ADA, filter=filter))) == expected


def test_values_are_converted_as_by_sqlitestore(store):
    point, colour = dataclasses.make_dataclass("Point", ["x"]), enum.Enum("Colour", {"RED": "red"})
    value = {"at": datetime.now(UTC), "on": [date.today()], "id": uuid.uuid4(), "p": point((1,)), "c": colour.RED}
    with SqliteStore.from_conn_string(":memory:") as sqlite:
        for each in (store, sqlite):
            each.put(ADA, "k", value)
        assert store.get(ADA, "k").value == sqlite.get(ADA, "k").value
    assert keys(store.search(ADA, filter={"id": value["id"], "at": {"$lte": value["at"]}}, query="other")) == ["k"]


def test_an_update_keeps_the_creation_time_and_moves_the_other_even_if_the_clock_steps_back(store, monkeypatch):
    start = datetime.now(UTC)
    store.put(ADA, "k", {"n": 1})
    first = store.get(ADA, "k")
    assert start <= first.created_at == first.updated_at <= datetime.now(UTC)
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    store.put(ADA, "k", {"n": 2})
    [second] = store.search(ADA)
    assert (second, second.value) == (store.get(ADA, "k"), {"n": 2})
    assert second.created_at == first.created_at < second.updated_at


@pytest.mark.every_engine
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_graph_remembers_a_user_across_threads_and_restarts(connect, is_async):
    def reply(state, *, store):
        known = [item.value["said"] for item in store.search(ADA)]
        store.put(ADA, str(len(known)), {"said": state["messages"][-1].text})
        return {"messages": [("ai", f"Known: {known}")]}

    async def areply(state, *, store):
        known = [item.value["said"] for item in await store.asearch(ADA)]
        await store.aput(ADA, str(len(known)), {"said": state["messages"][-1].text})
        return {"messages": [("ai", f"Known: {known}")]}

    builder = StateGraph(MessagesState).add_node("reply", areply if is_async else reply).add_edge(START, "reply")
    for thread, text in [("users.ada", "beans"), ("ada", "peas"), ("users", "?")]:
        with connect() as db:
            given = aio.Store(db) if is_async else db
            graph = builder.compile(SessionDBSaver(given), store=SessionDBStore(given, scope=""))
            arguments = {"messages": [("user", text)]}, {"configurable": {"thread_id": thread}}
            state = asyncio.run(graph.ainvoke(*arguments)) if is_async else graph.invoke(*arguments)
    assert [message.text for message in state["messages"]] == ["?", "Known: ['peas', 'beans']"]


@pytest.mark.every_engine
def test_writers_of_one_item_leave_one_version(connect):
    stores = [SessionDBStore(connect(durability="normal")) for _ in range(4)]

    def work(store):
        for n in range(15):
            store.put(ADA, "k", {"n": n})
            assert len(store.search(ADA)) <= 1
            store.delete(ADA, "k")
        store.put(ADA, "k", {"n": "last"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, stores))
    assert [item.value for item in stores[0].search(())] == [{"n": "last"}]


@pytest.mark.postgres_only
def test_a_write_to_one_namespace_waits_for_no_other_session(connect):
    paused, store = connect(), SessionDBStore(connect(timeout=2))
    with paused.transaction(id="chat"), ThreadPoolExecutor(1) as pool:
        pool.submit(store.batch, [SearchOp(()), PutOp(ADA, "a", {}), PutOp(ADA, "b", {})]).result()
        pool.submit(store.delete, ADA, "a").result()
        assert pool.submit(store.delete_namespace, ("users",)).result() == 1


def test_reads_cost_what_they_find_and_not_what_is_stored(store, monkeypatch):
    def rows_read():
        rows = []
        with monkeypatch.context() as patch:
            real = Transaction.all
            patch.setattr(Transaction, "all", lambda *given: rows.extend(found := real(*given)) or found)
            assert len(store.search(ADA, limit=3)) == len(store.search(ADA, filter={"n": 1}, limit=3)) == 3
            assert store.list_namespaces(prefix=(*ADA, "*")) == [(*ADA, "notes")]
        return len(rows)

    def grow(numbers):
        store.batch(PutOp(path, str(n), {"n": 1}) for n in numbers for path in [(*ADA, "notes"), ("users", str(n))])

    grow(range(5))
    few = rows_read()
    grow(range(5, 200))
    assert 0 < rows_read() <= few


@pytest.mark.every_engine
def test_no_prune_removes_memories_unless_they_are_not_pinned(connect, clock):
    db = connect(clock=clock)
    kept, fleeting = SessionDBStore(db), SessionDBStore(db, scope="fleeting", pinned=False)
    for store in (kept, fleeting):
        store.put(ADA, "k", {})
    clock.now += 86400 * 365
    assert db.prune(older_than=timedelta(days=30), keep_latest=0).sessions == [("fleeting", "memories:users.ada")]
    db.prune(max_bytes=0, keep_latest=0)
    assert (keys(kept.search(())), fleeting.search(())) == (["k"], [])


@on_a_loop
async def test_erasing_a_user_leaves_nothing_of_them_and_all_of_the_others(store, db, path):
    paths = [("users", "lovelace"), ("users", "lovelace", "notes"), ("users", "love"), ("users", "*"), ("users",)]
    for namespace in paths:
        await store.aput(namespace, "k", {"of": namespace[:2]})
    assert await store.adelete_namespace(("users", "*")) == 1
    assert await store.adelete_namespace(("users", "lovelace")) == 2
    assert store.delete_namespace(("users", "lovelace")) == 0
    assert await store.alist_namespaces() == [("users",), ("users", "love")]
    assert db.prune(scrub=True).scrubbed
    assert b"lovelace" not in bytes_on_disk(path)


def test_the_last_delete_takes_the_session_and_a_delete_makes_none(store, db):
    store.put(ADA, "k", {})
    for _ in range(2):
        store.delete(ADA, "k")
    assert db.list() == []


def test_other_sessions_are_neither_listed_nor_touched(store, db):
    store.put(ADA, "k", {})
    db.get("memories:users.ada", scope="memories").fork("copy").close()
    db.create("memories:users.bob", scope="memories").pages["key/k"] = "mine"
    bob = ("users", "bob")
    for op in (GetOp(bob, "k"), PutOp(bob, "k", {}), PutOp(bob, "k", None)):
        with pytest.raises(VersionError):
            store.batch([op])
    with pytest.raises(VersionError):
        SessionDBSaver(db, scope="memories").delete_thread("memories:users.ada")
    with db.claim("memories:users.ada", scope="memories"), pytest.raises(ClaimedError):
        store.delete_namespace(("users",))
    assert (store.list_namespaces(), store.delete_namespace(("users",))) == ([ADA], 1)
    assert sorted(found.id for found in db.list()) == ["copy", "memories:users.bob"]


@pytest.mark.every_engine
def test_a_policy_changes_values_and_refuses_names_and_a_refused_batch_leaves_nothing(connect):
    policy = Policy(redact={"phone": r"\+\d+", "number": r"\d{4}"}, withhold={"private": "diary"}, refuse={"no": "XX"})
    store = SessionDBStore(connect(policy=policy))
    store.put(ADA, "k", {"call": "+44", "note": "my diary", "list": ["diary", "seeds"]})
    before = store.search(())
    assert before[0].value == {"call": "[REDACTED:phone]", "list": ["seeds"]}
    for op in (PutOp(ADA, "+44", {}), PutOp(("+44",), "k", {}), PutOp(ADA, "k", {"x": "XX"})):
        with pytest.raises(RefusedError):
            store.batch([PutOp(("other",), "k", {}), op])
        assert store.search(()) == before


def test_after_a_redaction_and_a_restore_every_item_is_still_found(store, db, connect, tmp_path):
    store.put(ADA, "ada", {"name": "ada"})
    before = store.get(ADA, "ada")
    db.redact(Policy(redact={"name": r"ada|\d"}))
    formats.dump(db, tmp_path / "dump.jsonl")
    formats.restore(restored := connect(tmp_path / "restored.db"), tmp_path / "dump.jsonl")
    for each in (store, SessionDBStore(restored)):
        [item] = each.search(ADA)
        assert item == each.get(ADA, "ada")
        assert (item.value, item.updated_at) == ({"name": "[REDACTED:name]"}, before.updated_at)
        assert each.delete_namespace(ADA) == 1


def test_the_stored_format_is_fixed_and_legible(store, db, path, monkeypatch):
    for seconds in (1_800_000_000, 1_800_000_001):
        monkeypatch.setattr(time, "time_ns", lambda seconds=seconds: seconds * 10**9)
        store.put(ADA, "likes/food", {"crop": "tomato"})
    [session] = db.list(scope="memories")
    assert (session.id, session.protocol) == ("memories:users.ada", 7103)
    assert session.labels == dict.fromkeys(
        [
            "pinned",
            "under/i9s9.j3u4.t7v3.l4r7.i4z0",
            "under/n2q4.k9q5.s1i8.x0k0.k2l6",
            "under/x3q7.m0p1.m2r5.g9j5.q0r8",
        ],
        "",
    )
    assert dict(session.pages) == {
        "item/g0i8.i5g0.g0i5.g0g0/g0i8.i5g0.g0g0.g0g0/likes/food": {"crop": "tomato"},
        "key/likes/food": [1_800_000_000_000_000, 1_800_000_001_000_000],
    }
    assert "tomato" in command(path, "show", session.id, "--scope", "memories").out
    assert [hit.id for hit in db.search("tomato")] == [session.id]


def looped():
    value = {}
    value["self"] = value
    return value


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda store: store.put(ADA, "k", {}, ttl=-1), InvalidInputError, "ttl"),
        (lambda store: store.batch([PutOp(ADA, "k", {}, ttl="5")]), InvalidInputError, "ttl"),
        (lambda store: store.batch([PutOp(("users.ada",), "k", {})]), ValueError, "periods"),
        (lambda store: store.batch([PutOp((), "k", {})]), ValueError, "empty"),
        (lambda store: store.batch([PutOp(ADA, 1, {})]), InvalidInputError, "key must be a str"),
        (lambda store: store.batch(["get"]), InvalidInputError, "GetOp"),
        (lambda store: store.put("ada", "k", {}), InvalidInputError, "tuple"),
        (lambda store: store.put(("x" * 600,), "k", {}), InvalidInputError, "namespace.* 503 bytes"),
        (lambda store: store.put(ADA, "x" * 980, {}), InvalidInputError, "key.* 979 bytes"),
        (lambda store: store.put(ADA, "k", ["x"]), InvalidInputError, "must be a dict"),
        (lambda store: store.put(ADA, "k", {"x": {1}}), InvalidInputError, "set"),
        (lambda store: store.put(ADA, "k", looped()), InvalidInputError, "contains itself"),
        (lambda store: store.search(("none",), filter={"n": {"$in": [1]}}), InvalidInputError, r"\$in"),
        (lambda store: store.search(ADA, filter={"n": {"$gt": None}}), InvalidInputError, "number or a str"),
        (lambda store: store.search(ADA, limit=-1), InvalidInputError, "limit"),
        (lambda store: store.list_namespaces(prefix="users"), InvalidInputError, "tuple"),
        (lambda store: store.delete_namespace(()), InvalidInputError, "every memory"),
        (lambda store: store.delete_namespace("users"), InvalidInputError, "tuple"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(store, call, error, says):
    store.put(ADA, "k", {"n": 1})
    before = store.search(())
    with pytest.raises(error, match=says):
        call(store)
    assert store.search(()) == before


def test_the_longest_names_and_the_deepest_namespace_fit(store):
    for namespace in [("x" * 503,), ("x",) * 252]:
        store.put(namespace, "k" * 979, {})
        assert store.get(namespace, "k" * 979) == store.search(namespace, limit=10**30)[0]


def test_a_query_ranks_by_its_words_and_leaves_the_rest_newest_first(db):
    store = SessionDBStore(db)
    for key, text in [("both", "grows climbing beans"), ("one", "likes beans"), ("old", "a cat"), ("new", "a dog")]:
        store.put(ADA, key, {"said": text, "is_pet": key in ("old", "new")})
    store.put(("users", "other"), "theirs", {"said": "grows beans"})
    found = store.search(ADA, query='Which "bean" do I grow?' + " " * 2_000)
    assert keys(found) == ["both", "one", "new", "old"]
    assert 1 >= found[0].score > found[1].score > 0 and found[2].score is None
    assert keys(store.search(ADA, query="beans grow", offset=1, limit=2)) == ["one", "new"]
    assert keys(store.search(ADA, query="cats and beans", filter={"is_pet": True})) == ["old", "new"]
    assert keys(store.search(ADA, query="?")) == keys(store.search(ADA))


@pytest.mark.every_engine
@pytest.mark.parametrize("omits", [False, True])
def test_an_item_expires_after_its_last_use(connect, clock, omits, monkeypatch):
    follow_clock(monkeypatch, clock)
    store = SessionDBStore(db := connect(clock=clock), ttl={"default_ttl": 10, "omit_expired": omits})
    for key in ("got", "found", "peeked", "lasting"):
        store.put(ADA, key, {"is": key})
    store.put(ADA, "lasting", {}, ttl=None)
    store.put(("users", "ben"), "brief", {}, ttl=0.5)
    clock.now += 6 * 60
    before = store.get(ADA, "got"), db.get("memories:users.ada", scope="memories").updated_at
    store.search(ADA, filter={"is": "found"})
    store.get(ADA, "peeked", refresh_ttl=False)
    clock.now += 6 * 60
    assert (store.get(ADA, "got"), db.get("memories:users.ada", scope="memories").updated_at) == before
    assert (store.get(ADA, "peeked", refresh_ttl=False) is None) == omits
    assert (len(store.search((), refresh_ttl=False)), len(store.list_namespaces())) == ((3, 1) if omits else (5, 2))
    assert (store.sweep_ttl(), store.sweep_ttl(), store.list_namespaces()) == (2, 0, [ADA])
    assert sorted(keys(store.search(()))) == ["found", "got", "lasting"]
    clock.now += 11 * 60
    assert (store.sweep_ttl(), keys(store.search(()))) == (2, ["lasting"])
    store.delete(ADA, "lasting")
    assert db.list() == []


def test_the_sweeper_runs_until_it_is_stopped(db):
    assert SessionDBStore(db).start_ttl_sweeper().done()
    store = SessionDBStore(db, ttl={"default_ttl": 0})
    running = store.start_ttl_sweeper(0.0001)
    store.put(ADA, "k", {})
    eventually(lambda: not db.list())
    assert store.start_ttl_sweeper() is running and store.stop_ttl_sweeper() and running.done()
