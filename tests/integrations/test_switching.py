"""Importing the frameworks' own SQLite databases."""

import asyncio
import contextlib
import dataclasses
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from agents import SQLiteSession
from agents.extensions.memory import AdvancedSQLiteSession
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState
from langgraph.types import Command

from sessiondb import Policy
from sessiondb.formats import import_files
from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.integrations.openai_agents import SessionDBSession
from sessiondb.transfer.landing import staging
from tests.support import ids
from tests.support.cli import call
from tests.support.langgraph import asks, chain, on, put, says

pytestmark = pytest.mark.every_engine

LONG_AGO = datetime(2024, 3, 1, 9, tzinfo=UTC)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "Zoë's 100% old?").mkdir()
    return tmp_path / "Zoë's 100% old?" / "old.db"


@contextlib.contextmanager
def theirs(file, **options):
    with contextlib.closing(sqlite3.connect(file, check_same_thread=False)) as connection:
        yield SqliteSaver(connection, **options)


def sql(file, script):
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


def chat(saver, thread="t", turns=3):
    graph = chain(saver, MessagesState, answer=lambda state: {"messages": [AIMessage(f"#{len(state['messages'])}")]})
    for turn in range(turns):
        graph.invoke({"messages": [HumanMessage(f"question {turn}")]}, on(thread, user_id="u1"))
    return graph


def history(saver, thread="t"):
    return list(saver.list(on(thread)))


def causes(problems):
    return [problem.cause for problem in problems]


def files_beside(file):
    return {each.name: each.read_bytes() for each in file.parent.iterdir()}


def test_every_checkpoint_compares_equal_and_the_thread_goes_on(db, old):
    with theirs(old) as saver:
        graph = chat(saver)
        graph.invoke({"messages": [HumanMessage("what if")]}, history(saver)[4].config)
        chat(saver, "other", 1)
        expected = history(saver), history(saver, "other")
    assert import_files(db, old, scope="bot") == ([("bot", "other"), ("bot", "t")], [], [], [])
    ours = SessionDBSaver(db, scope="bot")
    assert (history(ours), history(ours, "other")) == expected
    messages = chat(ours, turns=1).get_state(on()).values["messages"]
    assert messages[:-2] == expected[0][0].checkpoint["channel_values"]["messages"]
    assert (ids(db.list()), db.get("t", scope="bot").owner, db.check()) == (["t", "other"], None, [])


def test_an_interrupted_subgraph_resumes(db, old):
    def graph(saver):
        return chain(saver, first=says("a"), inner=chain(None, b=says("b"), one=asks, two=asks), last=says("z"))

    with theirs(old) as saver:
        graph(saver).invoke({"steps": []}, on())
        graph(saver).invoke(Command(resume="yes"), on())
        before = history(saver)
        import_files(db, old)  # while it is open
        expected = graph(saver).invoke(Command(resume="no"), on())
    assert history(ours := SessionDBSaver(db)) == before
    assert graph(ours).invoke(Command(resume="no"), on()) == expected
    assert expected["steps"][-3:] == ["yes", "no", "z"]


@dataclasses.dataclass
class Seed:
    name: str
    built = 0

    def __post_init__(self):
        Seed.built += 1


def test_values_of_every_kind_cross_without_being_built(db, old):
    values = {"seeds": [Seed("kale")], "raw": b"\xff", "by_id": {1: uuid.UUID(int=1), (2, 3): {4}}, "none": None}
    serde = JsonPlusSerializer(allowed_msgpack_modules=True)
    with theirs(old, serde=serde) as saver:
        config = put(saver, values, config=on(checkpoint_ns=""))
        saver.put_writes(config, [*values.items(), ("array", bytearray(b"a"))], "task", "path")
        # The same version with another value, as when a node changes one in place.
        put(saver, values | {"seeds": [Seed("leek")]}, config=config)
        saver.put_writes(on(checkpoint_ns="", checkpoint_id="lost"), [("seeds", 1)], "task")
        expected = history(saver)
    built = Seed.built
    assert import_files(db, old).errors == import_files(db, old).warnings == []
    assert Seed.built == built
    assert history(ours := SessionDBSaver(db, serde=serde)) == expected
    assert ours.get_tuple(put(ours, {}, id="lost")).pending_writes == [("task", "seeds", 1)]


def test_writes_keep_their_places_and_paths(db, old):
    again = [("__resume__", ["yes"]), ("a", 1), ("b", 2)]
    with theirs(old) as saver:
        config = put(saver, {}, config=on(checkpoint_ns=""))
        saver.put_writes(config, again, "one", "z")
        saver.put_writes(config, [("a", 3)], "two", "y")
        saver.put_writes(config, [("a", 4), ("b", 5)], "two", "zz")
        expected = history(saver)
    import_files(db, old)
    (ours := SessionDBSaver(db)).put_writes(config, again, "one", "z")  # as a replay does
    assert history(ours) == expected


def test_a_file_from_before_task_paths_is_read_and_left_so(db, old):
    with theirs(old) as saver:
        chat(saver)
        expected = history(saver)
    sql(old, "ALTER TABLE writes DROP COLUMN task_path")
    before = files_beside(old)
    import_files(db, old)
    assert (history(SessionDBSaver(db)), files_beside(old)) == (expected, before)


def test_commits_that_are_only_in_the_wal_of_a_copy_are_read(db, old, tmp_path):
    with theirs(tmp_path / "live.db") as saver:
        chat(saver)
        expected = history(saver)
        for suffix in ("", "-wal"):
            shutil.copy(f"{tmp_path}/live.db{suffix}", f"{old}{suffix}")
    before = files_beside(old)
    import_files(db, old)
    assert (history(SessionDBSaver(db)), files_beside(old)) == (expected, before)


def test_a_source_that_changes_under_a_read_without_locks_is_an_error(db, old):
    with theirs(old) as saver:
        chat(saver, "a"), chat(saver, "b")

    def write(done, total):
        if 0 < done < total:
            with theirs(old) as saver:
                chat(saver, "b", turns=20)

    report = import_files(db, old, progress=write)
    assert ids(db.list()) == ["a"] and "import it again" in report.errors[0].cause


def test_a_thread_keeps_its_times_so_retention_does_not_restart(db, old):
    with theirs(old) as saver:
        config = on(checkpoint_ns="")
        for day in range(3):
            checkpoint = {"v": 4, "id": f"c{day}", "ts": (LONG_AGO + timedelta(days=day)).isoformat()}
            messages = [HumanMessage(str(number), id=str(number)) for number in range(day + 1)]
            checkpoint |= {"channel_values": {"messages": messages}, "channel_versions": {"messages": day + 1}}
            config = saver.put(config, checkpoint, {}, {})
    db.create("recent")
    import_files(db, old)
    thread = db.get("t")
    assert (thread.created_at, thread.updated_at) == (LONG_AGO, LONG_AGO + timedelta(days=2))
    assert all(entry.created_at <= thread.updated_at for entry in thread.entries(None))
    assert db.prune(older_than=timedelta(days=30)).sessions == [("", "t")]


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_what_cannot_be_taken_is_named_and_leaves_nothing(db, old, monkeypatch):
    monkeypatch.setattr(staging, "_SECONDS_A_TRANSACTION", 0)
    with theirs(old, serde=JsonPlusSerializer(pickle_fallback=True)) as saver:
        for name in ("damaged", "encrypted", "fine", "pickled", "x" * 600):
            chat(saver, name)
        put(saver, {"it": Explosive()}, config=on("pickled", checkpoint_ns=""))
    sql(
        old,
        "UPDATE writes SET type = 'msgpack+aes' WHERE thread_id = 'encrypted';"
        "UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'damaged' AND parent_checkpoint_id IS NOT NULL;"
        "CREATE TABLE store (prefix, key, value); INSERT INTO store VALUES (1, 2, 3); CREATE TABLE unused (a)",
    )
    report = import_files(db, old)
    assert [cause.split(",")[0][:36] for cause in causes(report.errors)[1:3]] == [
        "thread 'encrypted': it is encrypted",
        "thread 'pickled': it is pickled",
    ]
    assert report.errors[0].cause.endswith("is damaged") and "longer than 512 bytes" in report.errors[3].cause
    assert (causes(report.warnings), ids(db.list(dead=True))) == (["table 'store' is not imported"], ["fine"])


def test_a_taken_name_is_a_warning_only_if_the_store_lacks_something(db, old):
    with theirs(old) as saver:
        for name in ("grown", "moved on", "not a thread", "same"):
            chat(saver, name)
        db.create("not a thread").append("mine")
        import_files(db, old)
        chat(saver, "grown", 1), chat(SessionDBSaver(db), "moved on", 1)
    report = import_files(db, old)
    assert (report.imported, len(report.existing)) == ([], 4)
    assert [cause.split(":")[0] for cause in causes(report.warnings)] == ["session 'grown'", "session 'not a thread'"]


def test_the_policy_applies_to_threads(connect, old):
    with theirs(old) as saver:
        for name in ("kale", "tulip", "nettle"):
            chain(saver, one=says(f"sow {name}")).invoke({"steps": []}, on(name[:3]))
    db = connect(policy=Policy(redact={"x": "tulip"}, refuse={"y": "nettle"}))
    report = import_files(db, old)
    assert sorted(ids(db.list(dead=True))) == ["kal", "tul"] and report.errors[0].cause.startswith("thread 'net'")
    assert chain(SessionDBSaver(db), one=says("")).get_state(on("tul")).values == {"steps": ["sow [REDACTED:x]"]}


def test_others_write_between_a_threads_transactions_and_never_see_a_part_under_its_name(db, connect, old, monkeypatch):
    with theirs(old) as saver:
        chat(saver)
    other, seen, begin = connect(timeout=0.1), [], db._core.transaction

    def transaction(name=None, **options):
        if not db._core.engine.in_block():
            other.create()
            seen.append(other.get("t"))
        return begin(name, **options)

    monkeypatch.setattr(staging, "_SECONDS_A_TRANSACTION", 0)
    monkeypatch.setattr(db._core, "transaction", transaction)
    assert import_files(db, old).imported == [("", "t")]
    assert seen == [None] * 9


KILLED = """
import os, signal, sys, sessiondb
from sessiondb import formats
from sessiondb.transfer.landing import staging
staging.StagedSession.publish = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
formats.import_files(sessiondb.connect(sys.argv[1]), sys.argv[2])
"""


def test_a_killed_import_leaves_nothing_to_see_and_can_be_run_again(db, path, old):
    with theirs(old) as saver:
        chat(saver)
    assert subprocess.run([sys.executable, "-c", KILLED, path, old]).returncode == -signal.SIGKILL
    assert (db.list(), len(db.prune().sessions)) == ([], 1)
    assert import_files(db, old).imported == [("", "t")]


def test_without_the_extra_the_error_names_it(path, old):
    with theirs(old) as saver:
        chat(saver)
    program = "import sys; sys.modules['langgraph'] = None; from sessiondb.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "--db", path, "import", old], capture_output=True, text=True)
    assert (done.returncode, "'langgraph' extra" in done.stderr, os.path.exists(path)) == (1, True, False)


def item(text):
    return {"role": "user", "content": text}


def add(session, *texts):
    with contextlib.closing(session):
        asyncio.run(session.add_items([item(text) for text in texts]))


def items(db, id, scope=""):
    return asyncio.run(SessionDBSession(id, db, scope=scope).get_items())


@pytest.mark.parametrize("tables", [{}, {"sessions_table": "chats", "messages_table": "turns"}])
def test_an_sdk_session_keeps_its_items_and_times(db, old, tables):
    add(SQLiteSession("a", old, **tables), "one", "two \ud800")
    add(SQLiteSession("b", old, **tables), "three")
    sessions, messages = tables.values() or ("agent_sessions", "agent_messages")
    sql(
        old,
        f"UPDATE {sessions} SET created_at = '2024-03-01 09:00:00', updated_at = '2024-03-03 09:00:00';"
        f"INSERT INTO {messages} (session_id, message_data) VALUES ('b', '{{torn');"
        f"UPDATE {messages} SET created_at = '2024-03-02 09:00:00'",
    )
    before = files_beside(old)
    report = import_files(db, old, scope="bot")
    assert (report.imported, report.errors, files_beside(old)) == ([("bot", "a"), ("bot", "b")], [], before)
    assert causes(report.warnings) == ["session 'b': item 4 is not JSON; left out, as the SDK leaves it"]
    assert (items(db, "a", "bot"), items(db, "b", "bot")) == ([item("one"), item("two \ud800")], [item("three")])
    session = db.get("a", scope="bot")
    times = [session.created_at, next(session.entries()).created_at, session.updated_at]
    assert times == [LONG_AGO + timedelta(days=day) for day in range(3)]
    asyncio.run(SessionDBSession("a", db, scope="bot").add_items([item("more")]))
    assert len(items(db, "a", "bot")) == 3


def test_an_sdk_session_that_has_grown_is_a_warning_or_is_updated(db, old):
    add(SQLiteSession("a", old), "one")
    import_files(db, old)
    assert import_files(db, old) == ([], [("", "a")], [], [])
    add(SQLiteSession("a", old), "two")
    assert "--update" in import_files(db, old).warnings[0].cause and items(db, "a") == [item("one")]
    assert import_files(db, old, update=True).updated == [("", "a")]
    assert items(db, "a") == [item("one"), item("two")]


def test_the_branches_of_an_advanced_session_stay_apart(db, old):
    async def branch(session):
        await session.add_items([item("one"), item("two")])
        await session.create_branch_from_turn(2, "other")
        await session.add_items([item("three")])

    with contextlib.closing(AdvancedSQLiteSession(session_id="a", db_path=old, create_tables=True)) as session:
        asyncio.run(branch(session))
    assert import_files(db, old).errors == []
    assert items(db, "a") == [item("one"), item("two")]
    assert [entry.data for entry in db.get("a").entries("other")] == [item("one"), item("three")]


def test_the_command_takes_both_from_one_file_or_the_one_asked_for(path, old, tmp_path):
    with theirs(old) as saver:
        chat(saver)
    add(SQLiteSession("a", old), "one")
    assert call(path, "import", old, "--format", "openai-agents").out.startswith("Imported session 'a'\nImported 1 ")
    assert call(path, "import", old, "--scope", "bot").rows[-1][:2] == ["Imported", "2"]
    sql(tmp_path / "notes.db", "CREATE TABLE notes (text)")
    assert "tables of no known format" in call(path, "import", tmp_path / "notes.db").error(1)
    os.truncate(old, 6000)
    assert "cannot be read" in call(path, "import", old).error(1)


def test_a_frameworks_threads_are_not_spared_and_stay_deleted(db, old):
    with theirs(old) as saver:
        chat(saver, "thread", 1)
    add(SQLiteSession("session", old), "one")
    import_files(db, old)
    db.prune(older_than=timedelta(0), keep_latest=0)
    add(SQLiteSession("session", old), "two")
    assert (sorted(import_files(db, old, update=True).erased), db.list()) == ([("", "session"), ("", "thread")], [])
    assert len(import_files(db, old, again=True).imported) == 2


def test_a_service_that_went_on_in_the_store_keeps_main(db, old):
    add(SQLiteSession("s", old), "one", "popped")
    import_files(db, old)
    asyncio.run(SessionDBSession("s", db).pop_item())
    asyncio.run(SessionDBSession("s", db).add_items([item("ours")]))
    assert import_files(db, old, update=True).imported == []
    add(SQLiteSession("s", old), "theirs")
    [warning] = causes(import_files(db, old, update=True).warnings)
    assert (items(db, "s"), "'main~2'" in warning) == ([item("one"), item("ours")], True)
    assert [entry.data for entry in db.get("s").entries("main~2")] == [item("one"), item("theirs")]
