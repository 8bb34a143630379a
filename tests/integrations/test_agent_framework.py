"""Microsoft Agent Framework's provider and store: what they promise beyond the framework's own."""

import asyncio
import contextvars
import copy
import subprocess
import sys

import pytest
from agent_framework import Agent, AgentSession, Content, Message

from sessiondb import (
    ClaimedError,
    ClaimLostError,
    ConflictError,
    CorruptError,
    InvalidInputError,
    NotFoundError,
    Policy,
    RefusedError,
    VersionError,
    aio,
)
from sessiondb.integrations.agent_framework import SessionDBHistoryProvider, SessionDBSessionStore
from tests.support.agent_framework import USAGE, Model, PlainModel, gardener, run, said, texts, turn
from tests.support.aio import on_a_loop
from tests.support.cli import call
from tests.support.contract import ANSWERED, ASKED, Contract

pytestmark = pytest.mark.every_engine

PER_CALL = {"require_per_service_call_history_persistence": True}
PHONE = Policy(redact={"phone": r"\d{9}"})


@pytest.fixture
def history(db):
    return SessionDBHistoryProvider(db)


@pytest.fixture
def store(db):
    return SessionDBSessionStore(db)


def transcript(text):
    """A user's words are in lower case, and the model's in upper. An id follows a colon."""
    words = [word.partition(":") for word in text.split()]
    return [Message("user" if word.islower() else "assistant", [word], message_id=id or None) for word, _, id in words]


class TestContract(Contract):
    tool, refuses = "agent-framework", ("append",)

    def agent(self, db):
        return gardener(SessionDBHistoryProvider(db), model=Model(answer=ANSWERED))

    def make(self, db, folder):
        asyncio.run(turn(self.agent(db), SessionDBSessionStore(db), ASKED))

    def read(self, db, session):
        found = asyncio.run(SessionDBSessionStore(db).get(session.id))  # which a fork of one path does not have
        return asyncio.run(texts(SessionDBHistoryProvider(db), found.session_id if found else session.id))


@on_a_loop
async def test_a_history_in_the_state_is_shown_found_and_redacted(db, target, store):
    await turn(gardener(model=Model(answer=ANSWERED)), store, ASKED)
    assert [message.text for message in db.get("chat").messages()] == [ASKED, ANSWERED]
    assert len(db.get("chat").search("quince")) == 1
    assert ASKED in call(target, "list").out
    assert db.redact(Policy(redact={"fruit": "quince"})) == ([("", "chat")], [])
    assert (await store.get("chat")).state["in_memory"]["messages"][0].text == "Which [REDACTED:fruit] keeps?"
    await store.set("chat", AgentSession())
    assert list(db.get("chat").messages()) == []


@on_a_loop
async def test_each_kind_of_part_is_shown(db, target, history):
    agent, session = gardener(history), AgentSession(session_id="chat")
    [request] = (await run(agent, "dig north", session)).user_input_requests
    await run(agent, Message("user", [request.to_function_approval_response(True)]), session)
    parts = [Content.from_text_reasoning(text="Hm.", protected_data="sealed"), Content.from_data(b"abc", "image/png")]
    failed = Content.from_function_result("call", result="No bed.", exception="KeyError")
    await history.save_messages("chat", [Message("assistant", parts), Message("tool", [failed])])
    assert [tuple(part) for message in db.get("chat").messages() for part in message.parts] == [
        ("text", "dig north", ""),
        ("call", {"bed": "north"}, "dig"),
        ("event", "dig", "approval"),
        ("event", "dig", "approved"),
        ("output", "north: dug", ""),
        ("text", "Done.", "gardener"),
        ("thinking", "Hm.", ""),
        ("media", 3, "image/png"),
        ("error", "No bed.", ""),
    ]
    assert "dig north" in call(target, "list").out
    assert (len(db.search("dug")), db.search("sealed"), db.search("gpt")) == (1, [], [])


@pytest.mark.parametrize(
    ("stored", "given", "added"),
    [
        ("a B", "a B", "a B"),
        ("a", "a", "a"),
        ("a", "a B", "a B"),
        ("a B", "a B c D", "c D"),
        ("a B", "a B a B", "a B"),
        ("a B c D", "a B c D", ""),
        ("a B c D", "c D e F", "e F"),
        ("a B c D", "a B e F", "a B e F"),
        ("a:1 B:2", "a:1 B:2", ""),
        ("a:1", "a:1 B:2", "B"),
        ("a:1 B:2", "a:3 B:4 c", "a B c"),
        ("a:1 B:2", "a B c", "c"),
        ("a:msg_0", "b:msg_0", "b"),
        ("a:msg_0 B", "a:msg_2 B c", "c"),
    ],
)
@on_a_loop
async def test_only_a_transcript_that_is_given_again_is_left_out(history, stored, given, added):
    for each in (stored, given):
        await history.save_messages("chat", transcript(each))
    assert (await texts(history))[len(stored.split()) :] == added.split()


@pytest.mark.parametrize("options", [{}, PER_CALL])
@pytest.mark.parametrize(("prompt", "size"), [("look north", 4), (transcript("a B c"), 4)])
@on_a_loop
async def test_the_same_run_twice_is_kept_twice(history, options, prompt, size):
    for _ in range(2):
        await run(gardener(history, **options), prompt)
    assert len(await texts(history)) == 2 * size


@on_a_loop
async def test_a_replay_is_told_though_another_run_came_between(history):
    await history.save_messages("chat", transcript("a B"))
    model = Model(answer="F", meanwhile=lambda: run(gardener(history, model=Model(answer="D")), transcript("a B c")))
    await run(gardener(history, model=model), transcript("a B e"))
    assert await texts(history) == list("aBcDeF")


@on_a_loop
async def test_a_replay_does_not_bring_back_what_was_redacted(db, history):
    first = [Message("user", ["Call 123456789 or 987654321 now."]), *transcript("B")]
    await history.save_messages("chat", first)
    db.redact(PHONE)
    await run(gardener(history), [*first, *transcript("c")])
    assert await texts(history) == ["Call [REDACTED:phone] or [REDACTED:phone] now.", "B", "c", "Done."]


@on_a_loop
async def test_polling_a_background_response_adds_only_what_has_changed(history):
    model, session = Model(answer="Working."), AgentSession(session_id="chat")
    await run(agent := gardener(history, model=model), "a", session)
    for answer in ("Working.", "Working.", "Done."):
        model.answer = answer
        await agent.run(session=session, options={"continuation_token": {"response_id": "r"}})
    assert await texts(history) == ["a", "Working.", "Done."]


@on_a_loop
async def test_two_providers_of_one_branch_are_refused_before_the_model_is_called(db, history):
    with pytest.raises(InvalidInputError, match="another source_id"):
        await run(gardener(history, SessionDBHistoryProvider(db, load_messages=False), model=(model := Model())), "a")
    assert (model.sent, db.list()) == ([], [])
    await run(gardener(history, SessionDBHistoryProvider(db, scope="audit", load_messages=False)), "a")
    assert [session.count() for session in db.list()] == [2, 2]


WORKER = """
    import asyncio, contextlib
    from agent_framework import ContextProvider
    from sessiondb.integrations.agent_framework import SessionDBHistoryProvider, SessionDBSessionStore
    from tests.support.agent_framework import gardener, run, turn

    class Counter(ContextProvider):
        async def after_run(self, *, state, **_):
            state["turns"] = state.get("turns", 0) + 1

    async def main(db):
        agent, store = gardener(SessionDBHistoryProvider(db), Counter("counter")), SessionDBSessionStore(db)
        for number in range(10):
            if CLAIMS:
                async with store.claim("chat", wait=60):
                    await turn(agent, store, f"look {args[0]}.{number}")
            else:
                await run(agent, f"look {args[0]}.{number}")

    db = connect()
    say()
    hear()
    say(outcome(lambda: asyncio.run(main(db))))
"""


@pytest.mark.parametrize("claims", [False, True])
def test_two_processes_keep_each_turn_once_and_whole(crew, history, store, claims):
    assert crew.race(2, WORKER.replace("CLAIMS", str(claims))) == ["ok", "ok"]
    kept = [said(message) for message in asyncio.run(history.get_messages("chat"))]
    beds = [f"{process}.{number}" for process in range(2) for number in range(10)]
    turns = [[f"user: look {bed}", "assistant: look", f"tool: {bed}: ripe", "assistant: Done."] for bed in beds]
    assert sorted(kept[start : start + 4] for start in range(0, len(kept), 4)) == turns
    if claims:
        assert asyncio.run(store.get("chat")).state["counter"] == {"turns": 20}


@on_a_loop
async def test_of_two_first_turns_the_later_conflicts(store):
    model = Model(meanwhile=lambda: asyncio.create_task(turn(gardener(), store, "first")))
    with pytest.raises(ConflictError, match="claim"):
        await turn(gardener(model=model), store, "second")
    assert (await store.get("chat")).state["in_memory"]["messages"][0].text == "first"


@on_a_loop
async def test_runs_that_leave_the_state_as_it_was_do_not_conflict(history, store):
    await turn(gardener(history), store, "a")
    model = Model(meanwhile=lambda: asyncio.create_task(turn(gardener(history), store, "b")))
    await turn(gardener(history, model=model), store, "c")
    assert (await texts(history))[::2] == ["a", "b", "c"]


@pytest.mark.parametrize("through", [lambda session: session, copy.deepcopy])
@on_a_loop
async def test_the_same_change_made_twice_conflicts(store, through):
    await store.set("chat", AgentSession())
    one, other = await store.get("chat"), through(await store.get("chat"))
    one.state["turns"] = other.state["turns"] = 1
    await asyncio.create_task(store.set("chat", one))
    with pytest.raises(ConflictError):
        await store.set("chat", other)


@on_a_loop
async def test_a_state_that_was_read_before_a_redaction_does_not_undo_it(db, store):
    await turn(gardener(), store, "Call 123456789")
    session = await store.get("chat")
    db.redact(PHONE)
    with pytest.raises(ConflictError):
        await store.set("chat", session)


@on_a_loop
async def test_setting_the_same_state_counts_as_activity(connect, clock):
    store = SessionDBSessionStore(db := connect(clock=clock))
    await store.set("chat", AgentSession(service_session_id="thread"))
    before = db.get("chat").updated_at
    clock.now += 3600
    await store.set("chat", await store.get("chat"))
    assert db.get("chat").updated_at > before


@pytest.mark.parametrize("options", [{}, PER_CALL])
@pytest.mark.parametrize("is_made_anew", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@on_a_loop
async def test_a_session_that_is_deleted_during_a_run_stays_so(db, history, options, is_made_anew, stream):
    async def delete():
        db.delete("chat")
        if is_made_anew:
            db.create("chat").close()

    await run(gardener(history), "a")
    with pytest.raises(NotFoundError, match="deleted"):
        await run(gardener(history, model=Model(meanwhile=delete), **options), "look north", stream=stream)
    assert [session.count() for session in db.list()] == [0] * is_made_anew
    await run(gardener(history), "b")
    assert await texts(history) == ["b", "Done."]


@on_a_loop
async def test_nor_does_an_approval_or_the_state_bring_it_back(db, history, store):
    [request] = (await turn(agent := gardener(history), store, "dig north")).user_input_requests
    session = await store.get("chat")
    async with history.claim("chat") as claim:
        await (await claim.session()).delete()
        with pytest.raises(NotFoundError):
            await run(agent, Message("user", [request.to_function_approval_response(True)]), session)
        with pytest.raises(NotFoundError):
            await store.set("chat", session)
        assert (db.list(), len(agent.client.sent)) == ([], 1)
        await turn(agent, store, "a")
    assert await texts(history) == ["a", "Done."]


@pytest.mark.parametrize("has_history", [False, True])
@on_a_loop
async def test_a_state_that_is_deleted_during_a_run_stays_so(db, history, store, has_history):
    providers = [history] * has_history
    await turn(gardener(*providers), store, "a")
    with pytest.raises(NotFoundError):
        await turn(gardener(*providers, model=Model(meanwhile=lambda: store.delete("chat"))), store, "b")
    assert (await store.get("chat"), len(db.list())) == (None, has_history)


@on_a_loop
async def test_one_claim_serves_every_object_on_its_db(db, connect):
    async with aio.Store(connect()) as awaited:
        store, audit = SessionDBSessionStore(awaited), SessionDBHistoryProvider(awaited, source_id="audit")
        async with store.claim("chat"):
            await turn(gardener(SessionDBHistoryProvider(awaited), audit), store, "a")
            with pytest.raises(ClaimedError):
                await run(gardener(SessionDBHistoryProvider(db)), "b")
            with pytest.raises(ClaimedError):
                await SessionDBSessionStore(db).set("chat", AgentSession())
    assert [db.get("chat").count(branch) for branch in ("main", "audit")] == [2, 2]


@pytest.mark.parametrize("stream", [False, True])
@on_a_loop
async def test_a_run_whose_claim_is_taken_writes_nothing(connect, clock, stream):
    history, store = SessionDBHistoryProvider(db := connect(clock=clock)), SessionDBSessionStore(db)

    async def displace():
        clock.now += 601
        connect(clock=clock).claim("chat").release()

    async with history.claim("chat", lease=600):
        await turn(gardener(history), store, "a")
        with pytest.raises(ClaimLostError):
            await turn(gardener(history, model=Model(meanwhile=displace)), store, "b", stream=stream)
        with pytest.raises(ClaimLostError):
            await store.set("chat", await store.get("chat"))
    assert await texts(history) == ["a", "Done."]


@on_a_loop
async def test_nor_does_one_in_a_task_that_began_outside_the_block(connect, clock):
    history = SessionDBHistoryProvider(connect(clock=clock))
    is_called, go_on = asyncio.Event(), asyncio.Event()

    async def wait():
        is_called.set()
        await go_on.wait()

    async with history.claim("chat", lease=600):
        agent = gardener(history, model=Model(meanwhile=wait))
        late = asyncio.create_task(run(agent, "stale"), context=contextvars.Context())
        await is_called.wait()
        clock.now += 601
        connect(clock=clock).claim("chat").release()
    async with history.claim("chat"):
        go_on.set()
        with pytest.raises(ClaimLostError):
            await late
    assert await texts(history) == []


@pytest.mark.parametrize("how", ["fork", "move"])
@on_a_loop
async def test_under_another_id_it_goes_on_by_itself(db, history, store, how):
    await turn(gardener(history), store, "a")
    db.get("chat").fork("other").close() if how == "fork" else db.move("chat", to_id="other")
    await turn(gardener(history), store, "b", "other")
    assert (await texts(history, "other"))[::2] == ["a", "b"]
    assert (await texts(history))[::2] == ["a"] * (how == "fork")


@on_a_loop
async def test_it_takes_an_empty_session_and_no_other(db, history, store):
    db.create("chat", data={"plan": "free"}).close()
    await turn(gardener(), store, "a")
    await store.delete("chat")
    assert (db.get("chat").protocol, db.get("chat").data) == (7140, {"plan": "free"})
    db.create("adk", protocol=7110).close()
    with db.create("notes") as notes:
        notes.append("mine")
    for id in ("adk", "notes"):
        reads = [history.get_messages(id), store.get(id)]
        for each in (
            *reads,
            history.save_messages(id, transcript("a")),
            store.set(id, AgentSession()),
            store.delete(id),
        ):
            with pytest.raises(VersionError, match="not an Agent Framework session"):
                await each


@pytest.mark.parametrize("options", [{}, PER_CALL])
@pytest.mark.parametrize("stream", [False, True])
@on_a_loop
async def test_each_call_counts_once(db, history, options, stream):
    audit = SessionDBHistoryProvider(db, source_id="audit", load_messages=False)
    for _ in range(2):
        await run(gardener(history, audit, **options), "look north", stream=stream)
    [usage] = db.usage(by="model")
    assert (usage.group["model"], usage.calls, usage.input, usage.cache_read, usage.output) == (
        "gpt-4o",
        4,
        1600,
        2400,
        200,
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("total", "output"), [(1050, 50), (1070, 70)], ids=["within", "apart"])
@on_a_loop
async def test_a_client_without_middleware_is_counted_with_its_reasoning(db, history, stream, total, output):
    model = PlainModel(usage=USAGE | {"reasoning_output_token_count": 20, "total_token_count": total})
    await run(Agent(client=model, context_providers=[history]), "a", stream=stream)
    [usage] = db.usage(by="model")
    assert (usage.group["model"], usage.calls, usage.output, usage.reasoning) == ("gpt-4o", 1, output, 20)


@on_a_loop
async def test_a_policy_redacts_and_withholds_text(connect):
    db = connect(policy=Policy(redact={"phone": r"\d{9}"}, withhold={"medical": "diagnosis"}))
    history, store, session = SessionDBHistoryProvider(db), SessionDBSessionStore(db), AgentSession(session_id="chat")
    session.state["phone"] = "123456789"
    for prompt in ("look 123456789", Message("user", ["Hello.", "My diagnosis."])):
        await run(gardener(history), prompt, session)
        await store.set("chat", session)
    kept = repr([each.to_dict() for each in (*await history.get_messages("chat"), await store.get("chat"))])
    assert ("123456789" in kept, "diagnosis" in kept, "Hello." in kept) == (False, False, True)


@on_a_loop
async def test_a_file_or_an_id_is_never_redacted(db, connect, history, store):
    image = Message("user", [Content.from_uri("data:image/png;base64,AB123456789C", media_type="image/png")])
    session, strict = AgentSession(service_session_id="thread-123456789"), connect(policy=PHONE)
    with pytest.raises(RefusedError):
        await SessionDBHistoryProvider(strict).save_messages("file", [*transcript("a"), image])
    with pytest.raises(RefusedError):
        await SessionDBSessionStore(strict).set("id", session)
    assert db.list() == []
    await history.save_messages("file", [image])
    await store.set("id", session)
    assert sorted(db.redact(PHONE).skipped) == [("", "file"), ("", "id")]
    assert (await history.get_messages("file"))[0].to_dict() == image.to_dict()
    assert (await store.get("id")).to_dict() == session.to_dict()


@on_a_loop
async def test_what_could_not_be_loaded_again_is_not_saved(db, history, store):
    odd = Content("code_interpreter_tool_result", outputs=[{"no": "type"}])
    with pytest.raises(InvalidInputError):
        await history.save_messages("chat", [*transcript("a"), Message("tool", [odd])])
    (session := AgentSession()).state["score"] = float("nan")
    for bad in (session, {"session_id": "chat"}):
        with pytest.raises(InvalidInputError):
            await store.set("chat", bad)
    assert db.list() == []


@on_a_loop
async def test_a_turn_is_not_lost_for_a_number_that_json_lacks(history):
    await history.save_messages("chat", [Message("user", ["a"], additional_properties={"odds": {1: float("-inf")}})])
    assert (await history.get_messages("chat"))[0].additional_properties == {"odds": {"1": None}}


@on_a_loop
async def test_what_someone_else_put_there_is_reported(db, history, store):
    await turn(gardener(history), store, "a")
    chat = db.get("chat")
    chat.set_branch("main", chat.append({"note": "reviewed"}, branch="notes").id)
    chat.pages["agent/session"] = ["reviewed"]
    for each in (history.get_messages("chat"), store.get("chat")):
        with pytest.raises(CorruptError):
            await each


@on_a_loop
async def test_two_stores_in_memory_are_not_taken_for_one(connect):
    history, store = SessionDBHistoryProvider(connect(":memory:")), SessionDBSessionStore(connect(":memory:"))
    for prompt in "ab":
        await turn(gardener(history), store, prompt)
    assert (await texts(history))[::2] == ["a", "b"]


def test_importing_it_warns_of_nothing():
    subprocess.run([sys.executable, "-Werror", "-c", "import sessiondb.integrations.agent_framework"], check=True)


@on_a_loop
async def test_a_first_turn_conflicts_although_its_get_ran_in_another_task(store):
    assert [await asyncio.create_task(store.get("chat")) for _ in range(2)] == [None, None]
    one, other = AgentSession(), AgentSession()
    one.state["turn"], other.state["turn"] = "a", "b"
    await asyncio.create_task(store.set("chat", one))
    with pytest.raises(ConflictError):
        await asyncio.create_task(store.set("chat", other))
    await asyncio.create_task(store.set("chat", AgentSession()))  # a reset, which follows no `get`


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["a A b B", "a A b C", "a A b C d D"], "a A b B C d D"),  # an answer is made again
        (["a A b B", "a A c C", "a A c C d D"], "a A b B c C d D"),  # a prompt is edited
        (["a A b B c C", "a A c D"], "a A b B c C c D"),  # to words that were said later
        (["a:1 A", "a:1 B"], "a A B"),
    ],
)
@on_a_loop
async def test_a_transcript_that_goes_back_is_not_stored_again(db, given, kept):
    history = SessionDBHistoryProvider(db, load_messages=False)
    for *asked, answer in map(transcript, given):
        agent = gardener(history, model=Model(answer=answer.text))
        await agent.run(asked, session=agent.create_session(session_id="chat"))
    assert [message.text for message in db.get("chat").messages()] == kept.split()
