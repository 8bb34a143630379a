"""Costs that must not grow faster than the job, counted in statements. benchmarks/costs.py times them all."""

import importlib
import inspect
import sys

import pytest

import sessiondb
from sessiondb import Policy, ProjectPolicy, formats
from sessiondb.engine.sqlite.connection import SqliteConnection
from sessiondb.engine.sqlite.wal import CHECKPOINT_BYTES
from sessiondb.policy import rules
from tests.support import ROOT
from tests.support.docs import own_members


@pytest.fixture
def costs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("costs")


@pytest.fixture
def queries(monkeypatch):
    asked, query = [], SqliteConnection.query
    monkeypatch.setattr(
        SqliteConnection, "query", lambda self, sql, *rest: (asked.append(sql), query(self, sql, *rest))[1]
    )
    return asked


def test_the_benchmark_runs_every_public_operation(costs, tmp_path):
    classes = (
        sessiondb.Store,
        sessiondb.Session,
        sessiondb.Pages,
        sessiondb.Claim,
        sessiondb.Draft,
        sessiondb.Prepared,
    )
    members = [*(member for cls in classes for member in own_members(cls)), *vars(formats).items()]
    public = {inspect.unwrap(value).__code__ for name, value in members if inspect.isfunction(value) and name[0] != "_"}
    sys.setprofile(lambda frame, *_: public.discard(frame.f_code))
    try:
        for case in costs.CASES.values():
            costs.seconds(case, tmp_path, 2)
    finally:
        sys.setprofile(None)
    assert [code.co_qualname for code in public] == []


@pytest.mark.parametrize(
    "words",
    [
        "making branches",
        "next number",
        "`check`",
        "`restore`",
        "among rewinds",
        "among forks",
        "`scan`",
        "building the index",
        "one fork",
    ],
)
def test_ten_times_the_job_takes_no_more_than_twelve_times_the_queries(costs, tmp_path, queries, words):
    [case] = [case for name, case in costs.CASES.items() if words in name]
    counts = []

    def counted(world):
        job = case(world)
        return lambda: (queries.clear(), job(), counts.append(len(queries)))

    for size in (15, 150):
        costs.seconds(counted, tmp_path, size)
    assert counts[1] <= (2 if words == "`scan`" else 12) * counts[0]


@pytest.mark.linux_only("each system checks its files in its own way")
def test_a_write_takes_a_short_path(connect, monkeypatch):
    monkeypatch.setattr("sessiondb.engine.sqlite.pace._SHORTEST_HEAD_START", 1)  # each queues, which takes more
    monkeypatch.setattr("sessiondb.engine.transaction._SHORTEST_LOGGED_WAIT", 3600)
    session, message = connect(auto_prune=True).create("a"), {"role": "user", "content": "hello"}

    def calls(write):
        """Of the package's own functions."""
        write()
        called = []
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame))
        write()
        sys.setprofile(None)
        return [frame.f_code for frame in called if frame.f_globals.get("__name__", "").startswith("sessiondb.")]

    assert len(set(calls(lambda: session.pages.__setitem__("tab", message)))) <= 81
    assert len(calls(lambda: session.append(message))) <= 120


def test_reloading_every_session_compares_each_a_few_times(db, monkeypatch):
    from sessiondb.draft import copies

    with db.draft() as draft:
        for id in map(str, range(100)):
            draft.add(id)
    for id in draft:
        with draft.edit():
            draft[id].data["edited"] = True
    frozen, freeze = [], copies.freeze
    monkeypatch.setattr(copies, "freeze", lambda *given: (frozen.append(1), freeze(*given))[1])
    pending = [draft.reload(id) or draft.pending for id in draft]
    assert (pending, draft.dirty) == ([100] * 99 + [0], False)
    assert len(frozen) < 1000


def test_many_projects_are_each_compiled_once(connect, tmp_path, monkeypatch):
    db, sessions = connect(":memory:", policy=ProjectPolicy(base=Policy(secrets=True))), []
    for number in range(80):
        (folder := tmp_path / str(number) / ".sessiondb").mkdir(parents=True)
        (folder / "policy.toml").write_text(f"[redact]\nown = 'own{number}z'\n")
        sessions.append(db.create(scope=folder.parent))
    monkeypatch.setattr(rules, "_compile_together", lambda _: pytest.fail("compiled again"))
    for number, session in enumerate(sessions):
        stored = session.append(f"own{number}z own{number + 1}z postgresql://me:hunter2secret@db/x").data
        assert stored.startswith(f"[REDACTED:own] own{number + 1}z ") and "hunter2" not in stored


@pytest.mark.parametrize(("seconds", "most"), [(0.02, 4.1), (0.2, 7.1)], ids=["quick", "slow"])
def test_the_wal_stays_short_beside_readers_that_always_overlap(connect, db, crew, path, seconds, most):
    reading = """
        db = connect(readonly=True); say()
        while True:
            with db.snapshot(): db.list(); time.sleep(float(args[0]))
    """
    chat, largest = connect(durability="normal").create("chat"), 0
    readers = [crew.ready(reading, pause) for pause in (seconds, seconds * 1.35)]
    for number in range(2400):
        chat.pages["p"] = bytes([number % 256]) * 20_000
        largest = max(largest, path.with_name("state.db-wal").stat().st_size)
    assert [reader.process.poll() for reader in readers] == [None, None]
    assert largest < most * CHECKPOINT_BYTES


def test_a_held_snapshot_is_waited_for_a_few_times_and_the_wal_shrinks_after_it(connect, db, path, queries):
    # With a timeout of 0 each wait is one try.
    chat, wal = connect(durability="normal", timeout=0).create("chat"), path.with_name("state.db-wal")

    def write(times):
        for number in range(times):
            chat.pages["p"] = bytes([number % 256]) * 100_000

    with db.snapshot():
        db.list()
        write(400)
    assert wal.stat().st_size > 8 * CHECKPOINT_BYTES
    assert sum("PASSIVE" in sql for sql in queries) <= 10 and sum("RESTART" in sql for sql in queries) <= 4
    write(50)
    assert wal.stat().st_size < 1.1 * CHECKPOINT_BYTES
