"""Importing the SQLite files that ADK's own services write."""

import contextlib
import sqlite3

import pytest
from google.adk.sessions import DatabaseSessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from sessiondb import Policy
from sessiondb.formats import import_files
from sessiondb.integrations.adk import SessionDBSessionService
from tests.support.adk import KEY, SCOPE, event, runner, texts, turn
from tests.support.aio import on_a_loop
from tests.support.cli import call

pytestmark = pytest.mark.filterwarnings("ignore:.EXPERIMENTAL")

OTHER = {"app_name": "farm", "user_id": "a/b", "session_id": "old"}
LONG_AGO = 1_600_000_000.25


@pytest.fixture
def old(tmp_path):
    return tmp_path / "adk.db"


@contextlib.asynccontextmanager
async def filled(old, kind="sqlite"):
    service = (
        SqliteSessionService(str(old)) if kind == "sqlite" else DatabaseSessionService(f"sqlite+aiosqlite:///{old}")
    )
    try:
        await service.create_session(**KEY, state={"plot": 7})
        await turn(runner(service), "sow beans")
        picture = types.UserContent([types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png")])
        await service.append_event(await service.create_session(**OTHER), event(content=picture, timestamp=LONG_AGO))
        yield service
    finally:
        await service.close()


def change(old, sql):
    with contextlib.closing(sqlite3.connect(old)) as connection, connection:
        connection.execute(sql)


@pytest.mark.every_engine
@pytest.mark.parametrize("kind", ["sqlite", "database"])
@on_a_loop
async def test_sessions_read_as_they_did_keep_their_times_and_go_on(db, old, kind):
    ours = SessionDBSessionService(db)
    async with filled(old, kind) as theirs:
        report = import_files(db, old)
        assert (len(report.imported), report.warnings, report.errors) == (4, [], [])
        for key in (KEY, OTHER):
            found, expected = await ours.get_session(**key), await theirs.get_session(**key)
            assert (found.state, found.events) == (expected.state, expected.events)
    idle = db.get("old", scope="adk/farm/a%2Fb")
    assert idle.updated_at.timestamp() == next(idle.entries()).created_at.timestamp() == LONG_AGO
    assert (await turn(runner(ours), "sow peas")).content.parts[0].text == "I have read 7"
    assert (await ours.get_session(**OTHER)).state == {"app:sown": 2}


@on_a_loop
async def test_an_update_adds_new_events_and_says_that_shared_state_differs(db, old):
    async with filled(old) as theirs:
        import_files(db, old)
        assert import_files(db, old).warnings == []
        await turn(runner(theirs), "sow peas")
        report = import_files(db, old, update=True)
        expected = await theirs.get_session(**KEY)
    assert (report.updated, ["differs" in each.cause for each in report.warnings]) == ([(SCOPE, "chat")], [True] * 2)
    found = await SessionDBSessionService(db).get_session(**KEY)
    assert (found.events, found.state["crop"], found.state["user:last"]) == (expected.events, "peas", "beans")


@on_a_loop
async def test_a_damaged_event_costs_its_session_only_and_the_source_is_unchanged(path, old):
    async with filled(old):
        pass
    change(old, "UPDATE events SET event_data = '{' WHERE session_id = 'old'")
    before = old.read_bytes()
    outcome = call(path, "import", old)
    assert (outcome.status, "is not a JSON object" in outcome.err, old.read_bytes()) == (1, True, before)
    assert "Imported 3 sessions" in outcome.out


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("ALTER TABLE events RENAME event_data TO actions", "whose events are pickled"),
        ("UPDATE adk_internal_metadata SET value = '2'", "a schema of ADK's other than 1"),
    ],
)
@on_a_loop
async def test_another_schema_is_refused_by_name(db, old, sql, cause):
    async with filled(old, "database"):
        pass
    change(old, sql)
    [error] = import_files(db, old).errors
    assert (cause in error.cause, db.list()) == (True, [])


@on_a_loop
async def test_a_policy_redacts_events_and_shared_state(connect, old):
    async with filled(old):
        import_files(db := connect(policy=Policy(redact={"crop": "beans"})), old)
    found = await SessionDBSessionService(db).get_session(**KEY)
    assert (texts(found)[0], found.state["user:last"]) == ("sow [REDACTED:crop]", "[REDACTED:crop]")
