"""What our session service for ADK promises beyond ADK's own."""

import asyncio
import base64
import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from google.adk.errors import StaleSessionError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.sessions import Session
from google.genai import types

from sessiondb import ClaimedError, ExistsError, InvalidInputError, Policy, RefusedError, VersionError, aio
from sessiondb.integrations.adk import SessionDBSessionService
from sessiondb.integrations.claude import SessionDBStore
from tests.support import ROOT
from tests.support.adk import KEY, SCOPE, event, runner, story, texts, turn
from tests.support.aio import on_a_loop, until
from tests.support.cli import call

pytestmark = pytest.mark.every_engine

USER = {"app_name": "farm", "user_id": "ada"}
PHONE = Policy(redact={"phone": r"\d{9,15}"})


@pytest.fixture
def service(db):
    return SessionDBSessionService(db)


@on_a_loop
async def test_an_old_copy_is_stale_whatever_the_clocks_say(service):
    first, second = await service.create_session(**KEY), await service.get_session(**KEY)
    await service.append_event(first, event("a", timestamp=1))
    with pytest.raises(StaleSessionError, match="get it again"):
        await service.append_event(second, event("b", {"x": 1, "temp:x": 1, "user:x": 1}))
    assert story(second) == ({}, [])
    assert story(await service.get_session(**KEY)) == story(first)


@on_a_loop
async def test_a_current_copy_is_not_stale_whatever_the_clocks_labels_and_shared_state_say(db, service):
    session = await service.create_session(**KEY)
    await service.append_event(session, event("a", timestamp=4e9))
    session.last_update_time = 0
    db.get("chat", scope=SCOPE).label({"title": "Beans"})
    await service.create_session(**USER, state={"user:x": 1, "app:x": 1})
    await service.append_event(session, event("b"))
    assert texts(await service.get_session(**KEY)) == ["a", "b"]


@on_a_loop
async def test_a_copy_of_a_deleted_session_cannot_write_to_its_successor(service):
    old = await service.create_session(**KEY)
    await service.delete_session(**KEY)
    await service.create_session(**KEY)
    with pytest.raises(StaleSessionError):
        await service.append_event(old, event())


@on_a_loop
async def test_a_run_does_not_bring_back_a_session_that_was_deleted_meanwhile(db, service):
    async def sow(crop: str, tool_context):
        """Sows a crop."""
        await service.delete_session(**KEY)
        tool_context.state["user:last"] = crop
        return {}

    await service.create_session(**KEY)
    with pytest.raises(SessionNotFoundError):
        await turn(runner(service, sow), "sow beans")
    assert db.list() == []


@on_a_loop
async def test_a_copy_that_went_through_json_is_judged_by_its_last_event(service):
    def sent(session):
        return Session.model_validate_json(session.model_dump_json())

    empty = await service.create_session(**KEY)
    await service.append_event(whole := sent(empty), event("a"))
    await service.append_event(sent(whole), event("b"))
    [listed] = (await service.list_sessions(**USER)).sessions
    await service.append_event(sent(listed), event("c"))
    for old in (empty, whole, listed):
        with pytest.raises(StaleSessionError):
            await service.append_event(sent(old), event("d"))
    assert texts(await service.get_session(**KEY)) == ["a", "b", "c"]


@on_a_loop
async def test_a_repeated_event_is_refused_and_a_retry_from_an_old_copy_is_stale(service):
    session, old = await service.create_session(**KEY), await service.get_session(**KEY)
    await service.append_event(session, first := event("a"))
    with pytest.raises(ExistsError):
        await service.append_events(session, [event("b"), first])
    with pytest.raises(StaleSessionError):
        await service.append_event(old, first)
    assert texts(await service.get_session(**KEY)) == texts(session) == ["a"]


@on_a_loop
async def test_events_and_all_their_state_land_together_or_not_at_all(db, service):
    session = await service.create_session(**KEY)
    obstacle = db.create("user:ada", scope="adk/farm")  # fails the last step
    delta = {"x": 1, "app:x": 1, "user:x": 1}
    with pytest.raises(VersionError, match="not ADK's shared state"):
        await service.append_events(session, [event("a"), event("b", delta)])
    with pytest.raises(VersionError):
        await service.create_session(**USER, state=delta)
    assert obstacle.delete()
    assert len(db.list()) == 1
    assert story(await service.get_session(**KEY)) == story(session) == ({}, [])


@on_a_loop
async def test_an_append_that_is_cancelled_too_late_leaves_the_copy_current(db, connect):
    writing, cancelled = threading.Event(), threading.Event()

    def pause(*_):
        writing.set()
        assert cancelled.wait(30)

    service = SessionDBSessionService(connect(policy=Policy(redact={"pause": "pause"}, on_decision=pause)))
    session = await service.create_session(**KEY)
    task = asyncio.create_task(service.append_event(session, event("pause")))
    await until(writing.is_set)
    task.cancel()
    await asyncio.sleep(0)
    cancelled.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    await service.append_event(session, event("closing"))
    assert len((await service.get_session(**KEY)).events) == len(session.events) == 2


@on_a_loop
async def test_a_subclass_sees_every_event_of_a_batch(db):
    class Counting(SessionDBSessionService):
        count = 0

        async def append_event(self, session, event):
            self.count += 1
            return await super().append_event(session, event)

    service = Counting(aio.Store(db))
    await service.append_events(await service.create_session(**KEY), [event("a"), event("b")])
    assert (service.count, texts(await service.get_session(**KEY))) == (2, ["a", "b"])


@on_a_loop
async def test_a_prune_of_old_chats_spares_shared_state(db, service):
    await service.create_session(**KEY, state={"x": 1, "app:x": 2, "user:x": 3})
    assert db.prune(older_than=timedelta(0), keep_latest=0, max_bytes=0).sessions == [(SCOPE, "chat")]
    assert (await service.create_session(**KEY)).state == {"app:x": 2, "user:x": 3}


@on_a_loop
async def test_a_fork_is_a_session_of_the_same_user(db, service):
    await service.append_event(await service.create_session(**KEY), event("a", {"x": 1}))
    db.get("chat", scope=SCOPE).fork("what-if").close()
    await turn(runner(service), "b", "what-if")
    chat, fork = (await service.list_sessions(app_name="farm")).sessions
    assert (chat.id, fork.id, fork.state) == ("chat", "what-if", {"x": 1})
    assert texts(await service.get_session(**USER, session_id="what-if")) == ["a", "b", "I have read 2"]
    assert texts(await service.get_session(**KEY)) == ["a"]


@on_a_loop
async def test_it_keeps_out_of_other_sessions_and_others_keep_out_of_its(db, service):
    db.create("chat", scope=SCOPE)
    for attempt in (service.create_session, service.get_session, service.delete_session):
        with pytest.raises(VersionError, match="not an ADK session"):
            await attempt(**KEY)
    with pytest.raises(VersionError):
        await service.append_event(Session(**USER, id="chat"), event())
    assert (await service.list_sessions(**USER)).sessions == []
    assert db.get("chat", scope=SCOPE).revision == 1

    await service.create_session(**USER, session_id="ours")
    with pytest.raises(VersionError, match="is an ADK session"):
        await SessionDBStore(db).append({"project_key": SCOPE, "session_id": "ours"}, [{"type": "user"}])


@on_a_loop
async def test_bad_names_get_a_clear_error(db, service):
    for change, cause in [({"user_id": 7}, "user_id must be a str"), ({"session_id": "x" * 513}, "512")]:
        with pytest.raises(InvalidInputError, match=cause):
            await service.create_session(**KEY | change, state={"app:x": 1})
    assert db.list() == []


@pytest.mark.postgres_only
@on_a_loop
async def test_a_paused_writer_holds_up_no_session_that_leaves_shared_state_alone(db, service, connect):
    await service.create_session(**USER, session_id="paused", state={"app:x": 1, "user:x": 1})
    impatient = SessionDBSessionService(connect(timeout=0.5))
    async with aio.Store(db).transaction(id="paused", scope=SCOPE):

        async def work():
            await impatient.create_session(**USER, state={"x": 1})
            for held in (contextlib.nullcontext(), impatient.claim(**KEY)):
                async with held:
                    await impatient.create_session(**KEY, state={"x": 1})
                    await turn(runner(impatient), "hello")
                    await impatient.append_event(await impatient.get_session(**KEY), event("a", {"x": 2, "temp:x": 2}))
                    assert len((await impatient.list_sessions(app_name="farm")).sessions) == 3
                    await impatient.delete_session(**KEY)

        await asyncio.create_task(work())


def test_writers_of_shared_state_neither_deadlock_nor_lose_a_key(db, connect):
    async def write(name, store):
        service = SessionDBSessionService(store)
        session = await service.create_session(**USER, session_id=name, state={f"user:{name}": 0})
        for number in range(1, 10):
            keys = [f"user:{name}", f"app:{name}"][:: 1 if name < "c" else -1] if number % 2 else ["own"]
            await service.append_event(session, event(delta=dict.fromkeys(keys, number)))

    stores = [connect(durability="normal") for _ in "abcd"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(asyncio.run, map(write, "abcd", stores)))
    assert [shared.data for shared in db.list(scope="adk/farm")] == [dict.fromkeys("abcd", 9)] * 2


HOLDS_THE_CLAIM_IN_A_TOOL = """
import asyncio
from sessiondb.integrations.adk import SessionDBSessionService
from tests.support.adk import KEY, runner, sow as really_sow, turn

def sow(crop: str, tool_context):
    say(crop)
    hear()
    return really_sow(crop, tool_context)

async def main():
    service = SessionDBSessionService(connect())
    for crop in ("beans", "peas"):
        async with service.claim(**KEY, wait=30):
            await turn(runner(service, sow), f"sow {crop}")
        say("released")
        hear()

asyncio.run(main())
"""


@pytest.mark.filterwarnings("ignore:.EXPERIMENTAL")
@on_a_loop
async def test_two_processes_take_turns_and_a_killed_run_is_taken_over_at_once(service, crew):
    async def claimed_turn(text, wait):
        async with service.claim(**KEY, wait=wait):
            return (await turn(runner(service), text)).content.parts[0].text

    await service.create_session(**KEY)
    child = crew.start(HOLDS_THE_CLAIM_IN_A_TOOL, cwd=ROOT)
    assert child.hear() == "beans"
    for attempt in (claimed_turn("me too", 0), turn(runner(service), "me too"), service.delete_session(**KEY)):
        with pytest.raises(ClaimedError):
            await attempt
    waiting = asyncio.create_task(claimed_turn("my turn", 30))
    assert await asyncio.to_thread(child.ask) == "released"
    assert await waiting == "I have read 5"

    assert child.ask() == "peas"
    child.kill()
    left = await service.get_session(**KEY)
    assert left.events[-1].get_function_calls()[0].args == {"crop": "peas"}
    assert (len(left.events), left.state) == (8, {"crop": "beans", "user:last": "beans", "app:sown": 1})
    await claimed_turn("sow kale", 0)
    resumed = await service.get_session(**KEY)
    assert resumed.events[:8] == left.events
    assert resumed.state == {"crop": "kale", "user:last": "kale", "app:sown": 2}


@pytest.mark.filterwarnings("ignore:.EXPERIMENTAL")
@pytest.mark.parametrize("when", ["on writing", "afterwards"])
@on_a_loop
async def test_redaction_reaches_events_and_all_state_and_the_run_goes_on(db, connect, when):
    service = SessionDBSessionService(connect(policy=PHONE if when == "on writing" else None))
    await service.create_session(**KEY)
    await turn(runner(service), "sow 441632960123")
    earlier = await service.get_session(**KEY)
    if when == "afterwards":
        report = db.redact(PHONE)
        assert (report.changed, report.skipped) == ([("adk/farm", "user:ada"), (SCOPE, "chat")], [])
    await service.append_event(earlier, event("a", {"x": 1}))
    assert (await turn(runner(service), "b")).content.parts[0].text == "I have read 6"
    session = await service.get_session(**KEY)
    assert "441632960123" not in repr(story(session))
    assert session.state["crop"] == session.state["user:last"] == "[REDACTED:phone]"


@on_a_loop
async def test_a_rule_that_matches_base64_or_an_id_by_chance_ruins_nothing(db, connect, caplog):
    digits = base64.b64decode("AAAA1234567890AA")
    blob = types.FunctionResponsePart.from_bytes(data=digits, mime_type="image/png")
    parts = [
        types.Part(text="hm", thought_signature=digits),
        types.Part.from_bytes(data=digits, mime_type="image/png"),
        types.Part.from_function_response(name="draw", response={}, parts=[blob]),
    ]
    service = SessionDBSessionService(connect(policy=PHONE))
    session = await service.create_session(**KEY)
    await service.append_event(session, event(content=types.Content(parts=parts), id="a-123456789012"))
    assert (await service.get_session(**KEY)).events[0].content.parts == parts

    db.redact(Policy(redact={"phone": r"\d{9}"}, keep=()))
    [read] = (await service.get_session(**KEY)).events
    assert (read.content.parts[0], read.content.parts[1].inline_data.data) == (types.Part(text="hm"), None)
    assert "a redaction broke" in caplog.text


@on_a_loop
async def test_withholding_drops_a_part_or_a_key_and_refusing_writes_nothing(db, connect):
    service = SessionDBSessionService(connect(policy=Policy(withhold={"w": "private"}, refuse={"r": "forbidden"})))
    session = await service.create_session(**KEY, state={"x": "old"})
    await service.append_event(
        session, event(content=types.UserContent(["a", "private"]), delta={"x": "private", "y": 1})
    )
    with pytest.raises(RefusedError):
        await service.append_event(session, event("forbidden", {"app:x": 1}))
    with pytest.raises(RefusedError):
        await service.create_session(app_name="farm", user_id="private")
    found = await service.get_session(**KEY)
    assert (found.state, [each.content.parts for each in found.events]) == ({"y": 1}, [[types.Part(text="a")]])


SHOWN = """
user
  sow beans

assistant (gardener)
  → sow crop="beans"
  │ {"sown": "beans"}
  · state: {"crop": "beans", "user:last": "beans", "app:sown": 1}

  I have read 3

assistant (critic)
  ~ Too early?
  (image/png, 3 bytes)
  ! Quota spent
"""


@pytest.mark.sqlite_only
@pytest.mark.filterwarnings("ignore:.EXPERIMENTAL")
@on_a_loop
async def test_a_session_reads_well_in_list_show_and_search(db, path, service):
    await service.create_session(**KEY)
    await turn(runner(service), "sow beans")
    parts = [types.Part(text="Too early?", thought=True), types.Part.from_bytes(data=b"abc", mime_type="image/png")]
    last = event(author="critic", content=types.ModelContent(parts), error_message="Quota spent")
    await service.append_event(await service.get_session(**KEY), last)

    assert "sow beans" in call(path, "list").out
    shown = call(path, "show", "chat", "--scope", SCOPE).out
    assert SHOWN in re.sub(r"  \d{4}-\d\d-\d\d .*", "", shown)  # less each heading's time and id
    assert [hit.snippet for word in ("early", "quota") for hit in db.search(word)] == ["Too early?", "Quota spent"]
    assert len(db.get("chat", scope=SCOPE).search("beans")) == 4  # said, called, returned, and in the state
    assert [word for word in ("model", "YWJj", "gardener", last.id) if db.search(word)] == []
