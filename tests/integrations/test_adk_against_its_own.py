"""Random calls, and scripted runs, give the same answers on our session service as on ADK's own."""

import asyncio
import contextlib
import datetime
import itertools
import random
from copy import deepcopy

import pytest
from google.adk.sessions import BufferedSessionService, DatabaseSessionService, InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from sessiondb.integrations.adk import SessionDBSessionService
from tests.support.adk import KEY, event, runner, story, texts, turn
from tests.support.aio import on_a_loop

pytestmark = pytest.mark.every_engine

FUTURE = 4_000_000_000  # the events' times begin here, so that they follow every creation
APPS, USERS, IDS = ["farm", "farm/ada"], ["ada", "a/b", "a%2Fb", ""], ["chat", "app", "é/1"]
KEYS = ["a", "b", "app:a", "app:", "user:a", "user:app:b", "temp:a"]
VALUES = [
    *(None, True, 0, 2**70, 0.1 + 0.2, "", "é\n", [1, None], (1, 2), {"x": 1}, {"y": None}, {1: 2}),
    *(datetime.date(2026, 3, 1), b"text", b"\xff", types.Blob(mime_type="text/plain")),
]
PARTS = [
    types.Part(text="hi"),
    types.Part(text="hm", thought=True, thought_signature=b"\xfb\xff"),
    types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png"),
    types.Part.from_function_call(name="f", args={"signature": "mine", "none": None}),
    types.Part.from_function_response(
        name="f", response={"a": 1.5}, parts=[types.FunctionResponsePart.from_bytes(data=b"\0", mime_type="image/png")]
    ),
]


def seen(session):
    """All of it, but for the moment of its creation."""
    return session and deepcopy({**dict(session), "last_update_time": max(session.last_update_time, FUTURE)})


async def random_calls(service, seed, steps):
    """Each call, with its answer or error."""
    rng, clock, copies, log = random.Random(seed), itertools.count(FUTURE + 1), [], []
    keys = [[rng.choice(choices) for choices in (APPS, USERS, IDS)] for _ in range(5)]

    def state():
        return {key: rng.choice(VALUES) for key in rng.sample(KEYS, rng.randrange(4))}

    def new_event():
        content, time = types.Content(role="user", parts=rng.sample(PARTS, 2)), next(clock)
        return event(delta=state(), content=content, id=str(time), timestamp=time, partial=rng.random() < 0.1 or None)

    def keep(session):
        copies.extend(filter(None, [session]))
        return seen(session)

    async def answer(call, app_name, user_id, session_id):
        user = {"app_name": app_name, "user_id": user_id}
        if call == "create":
            return keep(await service.create_session(**user, session_id=session_id, state=state()))
        if call == "get":
            after = rng.choice([None, None, next(clock) - rng.randrange(12)])
            config = GetSessionConfig(num_recent_events=rng.choice([None, None, 0, 1, 3]), after_timestamp=after)
            return keep(await service.get_session(**user, session_id=session_id, config=config))
        if call == "list":
            listed = await service.list_sessions(app_name=app_name, user_id=rng.choice([None, user_id]))
            return [keep(session) for session in listed.sessions]
        if call == "user state":
            return await service.get_user_state(**user)
        if call == "delete":
            # A copy from before a session was made anew is where the clocks of ADK's services mislead them.
            gone = [
                copy for copy in copies if (copy.app_name, copy.user_id, copy.id) == (app_name, user_id, session_id)
            ]
            copies[:] = [copy for copy in copies if not any(copy is each for each in gone)]
            await service.delete_session(**user, session_id=session_id)
            return gone and await service.append_event(gone[0], event())
        if not copies:
            return None
        copy, events = (
            rng.choice(copies[-3:]),
            [new_event() for _ in range(1 if call == "append" else rng.randrange(4))],
        )
        if call == "append":
            return await service.append_event(copy, *events), seen(copy)
        return await service.append_events(copy, events), seen(copy)

    calls = {"create": 3, "get": 6, "list": 2, "user state": 1, "delete": 1, "append": 6, "batch": 2}
    for call in rng.choices(list(calls), list(calls.values()), k=steps):
        try:
            log.append((call, await answer(call, *rng.choice(keys))))
        except Exception as error:
            log.append((call, type(error).__name__))
    return log


@contextlib.asynccontextmanager
async def adks(kind):
    service = SqliteSessionService(":memory:") if kind == "sqlite" else DatabaseSessionService("sqlite+aiosqlite://")
    try:
        yield service
    finally:
        await service.close()


@pytest.mark.parametrize(("kind", "seed"), [("sqlite", 1), ("sqlite", 2), ("sqlite", 3), ("database", 4)])
@on_a_loop
async def test_random_calls_give_the_same_answers_and_errors(db, kind, seed):
    async with adks(kind) as theirs:
        expected = await random_calls(theirs, seed, 150)
    found = await random_calls(SessionDBSessionService(db), seed, 150)
    assert found == expected
    errors = {answer for _, answer in found if isinstance(answer, str) and answer.endswith("Error")}
    assert errors == {"AlreadyExistsError", "SessionNotFoundError", "StaleSessionError"}


async def script(restart):
    """Tool calls, a restart and a rewind. `restart` gives a service on the same storage."""
    service = restart()
    await service.create_session(**KEY, state={"plot": 7})
    await turn(runner(service), "sow beans")
    second = await turn(runner(service), "sow peas")
    await service.flush()
    service = restart()
    before = await service.get_session(**KEY)
    await runner(service).rewind_async(
        user_id="ada", session_id="chat", rewind_before_invocation_id=second.invocation_id
    )
    await turn(runner(service), "and now?")
    return story(before), story(await service.get_session(**KEY))


@pytest.mark.filterwarnings("ignore:.EXPERIMENTAL")
@pytest.mark.parametrize("wrap", [lambda service: service, BufferedSessionService], ids=["plain", "buffered"])
@on_a_loop
async def test_the_runner_leaves_the_same_story_through_tools_a_restart_and_a_rewind(db, connect, tmp_path, wrap):
    found = await script(lambda: wrap(SessionDBSessionService(connect())))
    assert found == await script(lambda: wrap(SqliteSessionService(str(tmp_path / "adk.db"))))
    state, events = found[1]
    assert state == {"plot": 7, "crop": "beans", "user:last": "peas", "app:sown": 2}
    assert (len(events), events[-1]["content"]["parts"]) == (11, [{"text": "I have read 5"}])


@on_a_loop
async def test_events_stay_in_the_order_of_their_appends_as_in_memory(db):
    for service in (SessionDBSessionService(db), InMemorySessionService()):
        session = await service.create_session(**KEY)
        for text, time in [("a", 30), ("b", 10), ("c", 20)]:
            await service.append_event(session, event(text, timestamp=time))
        found = await service.get_session(**KEY)
        assert (texts(found), found.last_update_time) == (["a", "b", "c"], 20)


@on_a_loop
async def test_tasks_that_share_a_copy_take_turns_as_in_the_database_service(db):
    async with adks("database") as theirs:
        for service in (SessionDBSessionService(db), theirs):
            session = await service.create_session(**KEY)
            await asyncio.gather(*(service.append_event(session, event(text)) for text in "abcdef"))
            assert sorted(texts(await service.get_session(**KEY))) == sorted(texts(session)) == list("abcdef")


@on_a_loop
async def test_ids_are_read_as_by_the_sqlite_service(db):
    async with adks("sqlite") as theirs:
        for service in (SessionDBSessionService(db), theirs):
            user = {"app_name": "farm", "user_id": "ada"}
            assert (await service.create_session(**user, session_id=" chat\n")).id == "chat"
            assert (await service.get_session(**user, session_id="chat ")).id == "chat"
            assert await service.get_session(**user, session_id="") is None
            await service.delete_session(**user, session_id="")
            await service.delete_session(**user, session_id=" chat")
            for id in (None, "", " "):
                assert (
                    len((await service.create_session(**user, session_id=id, state={"user:a": 1} if id else {})).id)
                    == 36
                )
            assert len((await service.list_sessions(**user)).sessions) == 3


@on_a_loop
async def test_values_that_json_lacks_are_stored_as_by_the_sqlite_service(db):
    part = types.Part.from_function_response(name="mean", response={"result": float("nan")})
    async with adks("sqlite") as theirs:
        found = []
        for service in (SessionDBSessionService(db), theirs):
            session = await service.create_session(**KEY)
            await service.append_event(session, event(delta={"f": len, "temp:f": len}, content=types.UserContent(part)))
            found.append(story(await service.get_session(**KEY)))
    assert found[0] == found[1]
    assert found[0][0] == {"f": "<built-in function len>"}
