import asyncio
import contextvars
import json
import os
import signal
import threading
import time
from types import SimpleNamespace

import pytest
from agents import Agent, RunConfig, Runner, SessionSettings, SQLiteSession, function_tool, set_tracing_disabled
from agents.extensions.memory import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession, Session
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from cryptography.fernet import InvalidToken
from hypothesis import given, settings
from hypothesis import strategies as st

from sessiondb import (
    ClaimedError,
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    Policy,
    RefusedError,
    aio,
)
from sessiondb.integrations.openai_agents import SessionDBSession
from tests.support import ROOT, bytes_on_disk
from tests.support.aio import on_a_loop
from tests.support.cli import call as command

set_tracing_disabled(True)

USER = {"role": "user", "content": "hi"}
REPLY = {"type": "message", "role": "assistant", "id": "msg_1", "content": "hello"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def turn(n):
    return [
        {"role": "user", "content": f"question {n}"},
        {"type": "function_call", "call_id": f"c{n}", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"c{n}", "output": "Rain"},
        {"role": "assistant", "content": f"answer {n}"},
    ]


HISTORY = [item for n in range(25) for item in turn(n)]
SUMMARY = {"type": "compaction", "encrypted_content": "the gist"}


@function_tool
def weather(city: str) -> str:
    return f"Rain in {city}"


@function_tool(needs_approval=True)
def order(what: str) -> str:
    return f"Ordered {what}"


def agent(*steps):
    return Agent(name="gardener", model=ScriptedModel(steps), tools=[weather, order])


def asks_the_weather():
    return agent([function_call("weather", {"city": "Oslo"}, call_id="c1")], [assistant_message("Wet.")])


def gist(items):
    return [item.get("role") or item["type"] for item in items]


async def holding(db, items):
    session = SessionDBSession("chat", db)
    await session.clear_session()
    await session.add_items(items)
    return session


@pytest.mark.every_engine
@on_a_loop
async def test_the_runner_goes_through_tool_calls_a_restart_and_a_fork(connect):
    with connect() as db:
        first = await Runner.run(asks_the_weather(), "Weather?", session=SessionDBSession("chat", db))
    history = first.to_input_list()
    assert gist(history) == ["user", "function_call", "function_call_output", "assistant"]

    db = connect()
    db.get("chat").fork("what-if").close()
    for id, question in [("chat", "Umbrella?"), ("what-if", "Boots?")]:
        again, session = agent([assistant_message("Yes.")]), SessionDBSession(id, aio.Store(db))
        await Runner.run(again, question, session=session)
        assert again.model.calls[0].input == [*history, {"role": "user", "content": question}]
        assert len(await session.get_items()) == 6


@pytest.mark.every_engine
@on_a_loop
async def test_a_streamed_run_is_stored(db):
    session = SessionDBSession("chat", db)
    result = Runner.run_streamed(asks_the_weather(), "Weather?", session=session)
    async for _ in result.stream_events():
        pass
    assert await session.get_items() == result.to_input_list()


@pytest.mark.every_engine
@on_a_loop
async def test_items_come_back_as_they_were_and_repeats_are_kept(db):
    session = SessionDBSession("chat", db)
    assert isinstance(session, Session)
    items = [REPLY, REPLY, {"role": "user", "content": "\0 \ud800 🍅"}]
    await session.add_items(items)
    assert await session.get_items() == items == [entry.data for entry in db.get("chat").entries()]


@on_a_loop
async def test_nothing_but_an_item_creates_the_session(db):
    session = SessionDBSession("chat", db)
    async with session.claim():
        await session.add_items([])
        await session.clear_session()
    assert (await session.get_items(), await session.pop_item(), db.list()) == ([], None, [])


@on_a_loop
async def test_a_batch_lands_whole_or_not_at_all(db):
    session = SessionDBSession("chat", db)
    for stored in ([], [USER]):
        await session.add_items(stored)
        with pytest.raises(InvalidInputError, match=r"items\[1\]"):
            await session.add_items([REPLY, {"content": object()}])
        assert (await session.get_items(), len(db.list())) == (stored, len(stored))


@pytest.mark.every_engine
@on_a_loop
async def test_labels_land_with_an_objects_first_items(connect):
    db = connect(policy=Policy(redact={"phone": r"\+\d+"}))
    session = SessionDBSession("chat", db, labels={"user": "ada", "title": "Call +4416"})
    assert (await session.get_items(), db.list()) == ([], [])
    async with session.claim():
        await session.add_items([USER])
    stored = db.latest(labels={"user": "ada"})
    assert stored.labels == {"user": "ada", "title": "Call [REDACTED:phone]"}

    stored.label({"title": "Renamed"})
    await session.add_items([REPLY])
    later = SessionDBSession("chat", db, labels={"user": None, "tag": "x"})
    await later.get_items()
    with pytest.raises(InvalidInputError):
        await later.add_items([{"content": object()}])
    assert db.get("chat").labels == {"user": "ada", "title": "Renamed"}
    await later.add_items([USER])
    assert db.get("chat").labels == {"user": "ada", "tag": "x", "title": "Renamed"}

    db.delete("chat")
    assert await later.get_items() == []
    await later.add_items([USER])
    assert db.get("chat").labels == {"tag": "x"}


@pytest.mark.every_engine
@on_a_loop
async def test_another_user_can_neither_read_change_nor_take_a_chat(db):
    db.create("chat")
    other = SessionDBSession("chat", db, labels={"user": "ben", "title": "Mine"})
    assert await other.get_items() == []  # it is nobody's yet
    await SessionDBSession("chat", db, labels={"user": "ada"}).add_items([USER])
    revision = db.get("chat").revision
    for call in (other.get_items, lambda: other.add_items([REPLY]), other.pop_item, other.clear_session):
        with pytest.raises(ForbiddenError, match="another 'user'") as error:
            await call()
        assert "ada" not in str(error.value)
    assert (db.get("chat").revision, db.get("chat").labels) == (revision, {"user": "ada"})
    assert await SessionDBSession("chat", db).get_items() == [USER]
    db.get("chat").label({"user": "ben"})
    assert await other.get_items() == [USER]


@pytest.mark.parametrize("action", ["redact", "withhold"])
@pytest.mark.every_engine
@on_a_loop
async def test_a_label_that_the_policy_would_alter_is_refused(connect, action):
    db = connect(policy=Policy(**{action: {"mail": r"\w+@x\.org"}}))
    with pytest.raises(RefusedError, match="label"):
        await SessionDBSession("chat", db, labels={"customer": "ada@x.org"}).add_items([USER])
    assert db.list() == []


@on_a_loop
async def test_bad_labels_are_refused_with_nothing_written(db):
    with pytest.raises(InvalidInputError, match="dict"):
        SessionDBSession("chat", db, labels=["user"])
    with pytest.raises(InvalidInputError):
        await SessionDBSession("chat", db, labels={"user": 7}).add_items([USER])
    assert db.list() == []


@on_a_loop
async def test_scopes_keep_conversations_apart(db, tmp_path):
    here = SessionDBSession("chat", db, scope=tmp_path / "x" / "..")
    async with here.claim():
        await here.add_items([USER])
        await SessionDBSession("chat", db).add_items([REPLY])
    assert [entry.data for entry in db.get("chat", scope=tmp_path).entries()] == [USER]


@pytest.mark.every_engine
@on_a_loop
async def test_a_limit_keeps_the_newest_and_defaults_to_the_settings(db):
    items = [{"role": "user", "content": str(n)} for n in range(5)]
    session = await holding(db, items)
    for limit, expected in [(2, items[3:]), (5, items), (2**70, items), (0, []), (-1, items)]:
        assert await session.get_items(limit) == expected
    session.session_settings = SessionSettings(limit=1)
    assert (await session.get_items(), await session.get_items(3)) == (items[4:], items[2:])


LIMITS = st.none() | st.integers(-2, 9) | st.sampled_from([2**31 - 1, 2**31, 2**63 - 1, -(2**63)])
ITEMS = st.lists(st.sampled_from([*turn(0), *turn(1), REASONING, None, {}, "text", 0]), max_size=6)
STEPS = st.one_of(
    st.tuples(st.just("add_items"), ITEMS),
    st.tuples(st.just("get_items"), LIMITS),
    st.sampled_from([("pop_item",), ("get_items",), ("clear_session",)]),
)


@pytest.mark.every_engine
@settings(max_examples=60)
@given(ITEMS, LIMITS, st.lists(STEPS, max_size=10))
def test_any_calls_give_what_they_give_on_sqlitesession(db, items, default, steps):
    async def results(session):
        session.session_settings = SessionSettings(limit=default)
        calls = [("clear_session",), ("add_items", items), *steps, *(("get_items", n) for n in (None, -1, 0, 1, 2, 3))]
        return [await getattr(session, name)(*arguments) for name, *arguments in calls]

    assert_alike(db, results)


def assert_alike(db, scenario):
    """Runs it on the SDK's own session and on ours, and returns what both gave."""
    reference = SQLiteSession("chat")
    try:
        expected = asyncio.run(scenario(reference))
    finally:
        reference.close()
    assert asyncio.run(scenario(SessionDBSession("chat", db))) == expected
    return expected


class Compactor:
    """In place of the service. `meanwhile` runs during the call."""

    def __init__(self, meanwhile=None, output=(SUMMARY,)):
        self.responses, self.inputs, self.meanwhile, self.output = self, [], meanwhile, list(output)

    async def compact(self, *, model, input):
        self.inputs.append(input)
        if self.meanwhile:
            await self.meanwhile()
        return SimpleNamespace(output=self.output, usage=None)


def compacting(session, compactor=None, **options):
    client = compactor or Compactor()
    return OpenAIResponsesCompactionSession("chat", session, client=client, compaction_mode="input", **options)


def encrypted(session):
    return EncryptedSession("chat", session, encryption_key="made up for tests", ttl=600)


async def run(session, config=None):
    """One turn. Returns what the model was sent."""
    replier = agent(ModelStep(output=[assistant_message("Yes.")], response_id="resp_1"))
    await Runner.run(replier, "Next?", session=session, run_config=config)
    return replier.model.calls[0].input


async def by_force(session):
    await session.run_compaction({"force": True})


def limited(n):
    return RunConfig(session_settings=SessionSettings(limit=n))


WRAPPERS = {
    "compacting": compacting,
    "compacting-encrypted": lambda session, compactor: compacting(encrypted(session), compactor),
    "encrypted-compacting": lambda session, compactor: encrypted(compacting(session, compactor)),
}


@pytest.mark.parametrize("limit_in", ["config", "session", "callback"])
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.every_engine
def test_compaction_replaces_only_what_the_model_saw_as_on_sqlitesession(db, wrap, limit_in):
    async def scenario(inner):
        outcomes = []
        for n in (20, 21, 22, 23, 200):
            session = wrap(inner, compactor := Compactor())
            await session.clear_session()
            await session.add_items(HISTORY)
            inner.session_settings = SessionSettings(limit=n if limit_in == "session" else None)
            callback = RunConfig(session_input_callback=lambda old, new, n=n: old[-n:] + new)
            sent = await run(session, {"config": limited(n), "callback": callback}.get(limit_in))
            outcomes.append((sent, compactor.inputs, await session.get_items(1000)))
        return outcomes

    for _, [summarised], left in assert_alike(db, scenario):
        assert left == [*HISTORY[: len(HISTORY) + 2 - len(summarised)], SUMMARY]


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("output", [[SUMMARY], []])
@pytest.mark.every_engine
def test_manual_compaction_replaces_everything_as_on_sqlitesession(db, wrap, output):
    async def scenario(inner):
        session = wrap(inner, compactor := Compactor(output=output))
        await session.add_items(HISTORY)
        await by_force(session)
        return compactor.inputs, await session.get_items()

    assert assert_alike(db, scenario) == ([HISTORY], output)


def test_a_history_over_the_rollback_budget_is_kept_as_on_sqlitesession(db):
    async def scenario(session):
        await session.add_items(HISTORY)
        with pytest.raises(ValueError, match="max_rollback_items"):
            await by_force(compacting(session, max_rollback_items=9))
        return await session.get_items()

    assert assert_alike(db, scenario) == HISTORY


@pytest.mark.parametrize("expired", [8, 90])
@pytest.mark.every_engine
def test_compaction_frees_expired_items_as_on_sqlitesession(db, monkeypatch, expired):
    async def scenario(inner):
        session = encrypted(compacting(inner, should_trigger_compaction=lambda _: True))
        cipher, long_ago = session.cipher, int(time.time()) - 6000
        with monkeypatch.context() as patch:
            patch.setattr(session, "cipher", SimpleNamespace(encrypt=lambda b: cipher.encrypt_at_time(b, long_ago)))
            await session.add_items(HISTORY[:expired])
        await session.add_items(HISTORY[expired:])
        await run(session, limited(8))
        return await session.get_items(), len(await inner.get_items())

    assert assert_alike(db, scenario) == ([*HISTORY[expired:92], SUMMARY], 93 - expired)


@pytest.mark.parametrize("write", ["append", "pop", "pop and append the same", "clear"])
@pytest.mark.every_engine
def test_a_write_during_automatic_compaction_wins_as_on_sqlitesession(db, write):
    async def scenario(session):
        other, written = session if isinstance(session, SQLiteSession) else SessionDBSession("chat", db), []

        async def meanwhile():
            if write == "clear":
                await other.clear_session()
            item = await other.pop_item() if "pop" in write else USER
            if "append" in write:
                await other.add_items([item])
            written.append(await other.get_items())

        await session.add_items(HISTORY)
        await run(compacting(session, Compactor(meanwhile)))
        assert written == [await session.get_items()]
        return written

    assert_alike(db, scenario)


ATOMIC = {name: WRAPPERS[name] for name in ("compacting", "encrypted-compacting")}


class Boxing(SessionDBSession):
    async def add_items(self, items):
        await super().add_items([{"box": item} for item in items])

    async def get_items(self, limit=None):
        return [item["box"] for item in await super().get_items(limit)]

    async def pop_item(self):
        return (await super().pop_item())["box"]


@pytest.mark.parametrize("write", ["append", "pop", "pop and append the same", "clear", "delete"])
@pytest.mark.parametrize("kind", [SessionDBSession, Boxing])
@pytest.mark.parametrize("wrap", ATOMIC.values(), ids=ATOMIC)
@pytest.mark.every_engine
@on_a_loop
async def test_a_write_during_manual_compaction_wins(db, wrap, kind, write):
    other, written = wrap(kind("chat", db), None), []

    async def meanwhile():
        if write == "clear":
            await other.clear_session()
        elif write == "delete":
            db.delete("chat")
        item = await other.pop_item() if "pop" in write else USER
        if "append" in write:
            await other.add_items([item])
        written.append(await other.get_items())

    session = wrap(kind("chat", db), Compactor(meanwhile))
    await session.add_items(HISTORY)
    await by_force(session)
    assert (written, len(db.list())) == ([await session.get_items()], write != "delete")


@pytest.mark.parametrize("budget", [None, 200])
@pytest.mark.parametrize("limit", [1, 20, 101])
@pytest.mark.parametrize("wrap", [lambda session: session, encrypted], ids=ATOMIC)
@pytest.mark.every_engine
@on_a_loop
async def test_manual_compaction_under_a_limit_replaces_only_what_it_summarised(db, wrap, limit, budget):
    inner, compactor = SessionDBSession("chat", db), Compactor()
    inner.session_settings = SessionSettings(limit=limit)
    session, expected = wrap(compacting(inner, compactor, max_rollback_items=budget)), []
    for items in (HISTORY, turn(98), turn(99)):  # after the first, the SDK reads by a window of its own
        await session.add_items(items)
        await by_force(session)
        expected += items
        kept = len(expected) - len(compactor.inputs[-1])
        assert expected[kept:] == compactor.inputs[-1]
        expected[kept:] = [SUMMARY]
        assert await session.get_items(1000) == expected
    assert len(compactor.inputs[0]) == min(limit, 100)


@pytest.mark.parametrize(("config", "kept"), [(limited(8), 92), (None, 0)])
@on_a_loop
async def test_a_summary_of_a_response_replaces_only_what_that_response_was_sent(db, config, kept):
    async def compact(*, model, previous_response_id):
        return SimpleNamespace(output=[SUMMARY], usage=None)

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    inner = await holding(db, HISTORY)
    session = OpenAIResponsesCompactionSession("chat", inner, client=client, should_trigger_compaction=lambda _: False)
    await run(session, config)
    await by_force(session)
    assert await session.get_items() == [*HISTORY[:kept], SUMMARY]


@pytest.mark.parametrize("unread", ["hidden by a limit", "written meanwhile"])
@pytest.mark.every_engine
@on_a_loop
async def test_a_compaction_that_can_only_clear_removes_nothing_unread(db, unread):
    inner, new = SessionDBSession("chat", db), [USER] * (unread == "written meanwhile")
    inner.session_settings = SessionSettings(limit=None if new else 20)
    session = compacting(encrypted(inner), Compactor(lambda: encrypted(SessionDBSession("chat", db)).add_items(new)))
    await session.add_items(HISTORY)
    with pytest.raises(ConflictError, match="did not summarise"):
        await by_force(session)
    assert await encrypted(SessionDBSession("chat", db)).get_items() == HISTORY + new
    await session.clear_session()
    assert db.get("chat").count() == 0


@pytest.mark.parametrize("wrap", ATOMIC.values(), ids=ATOMIC)
@on_a_loop
async def test_a_chat_can_be_cleared_right_after_its_compaction(db, wrap):
    await (session := wrap(SessionDBSession("chat", db), Compactor())).add_items(HISTORY)
    await by_force(session)
    await session.clear_session()
    assert db.get("chat").count() == 0


@on_a_loop
async def test_a_subclass_under_a_limit_keeps_its_history(db, caplog):
    session = Boxing("chat", db)
    session.session_settings = SessionSettings(limit=2)
    await session.add_items(HISTORY)
    await by_force(compacting(session))
    assert (await session.get_items(1000), "summary was discarded" in caplog.text) == (HISTORY, True)


@pytest.mark.every_engine
def test_a_pop_with_a_wrong_key_removes_nothing_as_on_sqlitesession(db):
    async def scenario(inner):
        await encrypted(inner).add_items(turn(0))
        with pytest.raises(InvalidToken):
            await EncryptedSession("chat", inner, encryption_key="another").pop_item()
        return await encrypted(inner).pop_item(), await encrypted(inner).get_items()

    assert assert_alike(db, scenario) == (turn(0)[3], turn(0)[:3])


@pytest.mark.parametrize("plain", [[], [USER]])
@pytest.mark.every_engine
@on_a_loop
async def test_what_an_unchecked_wrong_key_pops_can_be_put_back(db, plain):
    session = await holding(db, plain)
    await encrypted(session).add_items(turn(0))
    before = await session.get_items()
    assert await EncryptedSession("chat", compacting(session), encryption_key="another").pop_item() is None
    db.prune()

    chat = db.get("chat")
    chat.set_branch("main", next(chat.entries(None, last=1)).id)
    assert await session.get_items() == before

    assert await encrypted(compacting(session)).pop_item() == turn(0)[3]
    assert await encrypted(session).pop_item() == turn(0)[2]  # which checks the key, and so trims
    assert [entry.data for entry in chat.entries(None)] == before[:-2]


async def streamed(*arguments, **options):
    async for _ in Runner.run_streamed(*arguments, **options).stream_events():
        pass


@pytest.mark.parametrize("start", [Runner.run, streamed], ids=["run", "streamed"])
@pytest.mark.parametrize("made_anew", [False, True])
@pytest.mark.parametrize("wrap", [lambda session, _: session, *WRAPPERS.values()], ids=["bare", *WRAPPERS])
@pytest.mark.every_engine
@on_a_loop
async def test_a_run_does_not_bring_back_a_chat_that_was_deleted_meanwhile(db, wrap, made_anew, start):
    session = wrap(SessionDBSession("chat", db), None)

    @function_tool
    async def address() -> str:
        db.delete("chat")
        if made_anew:  # by another request, on the same object
            await asyncio.create_task(run(session), context=contextvars.Context())
        return "1 Bean Row"

    model = ScriptedModel([[function_call("address", {}, call_id="c1")], [assistant_message("At 1 Bean Row.")]])
    with pytest.raises(NotFoundError, match="deleted during this run"):
        await start(Agent(name="gardener", model=model, tools=[address]), "Where do I live?", session=session)
    assert [found.count() for found in db.list()] == [2] * made_anew
    await run(session)
    assert gist(await session.get_items()) == ["user", "assistant"] * (1 + made_anew)


@on_a_loop
async def test_an_approval_does_not_bring_back_a_chat_that_was_deleted_while_it_waited(db):
    buyer = agent([function_call("order", {"what": "seeds"}, call_id="c1")], [assistant_message("Done.")])
    state = (await Runner.run(buyer, "Seeds, please", session=SessionDBSession("chat", db))).to_state()
    state.approve(*state.get_interruptions())
    db.delete("chat")
    with pytest.raises(NotFoundError):
        await Runner.run(buyer, state, session=SessionDBSession("chat", db))
    assert db.list() == []


@pytest.mark.parametrize("compact", [run, by_force])
@pytest.mark.every_engine
@on_a_loop
async def test_compaction_writes_under_its_own_claim_and_not_under_anothers(db, compact):
    session, other = await holding(db, HISTORY), SessionDBSession("chat", db)
    claim = other.claim()
    with pytest.raises(ClaimedError):
        await compact(compacting(session, Compactor(claim.__aenter__)))
    await claim.__aexit__()
    assert (await session.get_items())[:100] == HISTORY

    async def intrude():
        with pytest.raises(ClaimedError):
            await other.add_items([USER])

    async with session.claim():
        await compact(compacting(session, Compactor(intrude)))
    assert await other.get_items() == [SUMMARY]


@pytest.mark.parametrize(("compact", "count"), [(run, 102), (by_force, 100)])
@pytest.mark.every_engine
def test_a_summary_that_cannot_be_written_leaves_the_history_as_on_sqlitesession(db, compact, count):
    async def scenario(session):
        await session.add_items(HISTORY)
        with pytest.raises((TypeError, InvalidInputError), match="JSON"):
            await compact(compacting(session, Compactor(output=[SUMMARY, {"type": "compaction", "x": object()}])))
        return await session.get_items()

    left = assert_alike(db, scenario)
    assert (left[:100], len(left)) == (HISTORY, count)
    assert db.prune().entries == 0  # never cleared and written back


@pytest.mark.parametrize(("compact", "count"), [("run", 102), ("by_force", 100)])
@pytest.mark.every_engine
def test_a_kill_while_the_summary_is_written_leaves_the_history(db, crew, tmp_path, compact, count):
    """It fails too if the SDK stops calling a hook, since it then clears the session before it adds the summary."""
    code = """
        import asyncio
        from tests.integrations import test_openai_agents as t

        def die(*_):
            os.kill(os.getpid(), signal.SIGKILL)

        (compact, file), summary = args, {"role": "user", "content": "the gist"}
        if file:
            session = t.SQLiteSession("chat", file)
            insert = session._insert_items
            session._insert_items = lambda connection, items: (die if summary in items else insert)(connection, items)
        else:  # the policy sees the summary after the old items have been taken off the branch
            policy = sessiondb.Policy(redact={"x": "the gist"}, on_decision=die)
            session = t.SessionDBSession("chat", connect(policy=policy))
        asyncio.run(session.add_items(t.HISTORY))
        asyncio.run(getattr(t, compact)(t.compacting(session, t.Compactor(output=[summary]))))
    """
    for file in ("", tmp_path / "theirs.db"):
        assert crew.start(code, compact, file, cwd=ROOT).process.wait() == -signal.SIGKILL
    left, reference = asyncio.run(SessionDBSession("chat", db).get_items()), SQLiteSession("chat", file)
    theirs = asyncio.run(reference.get_items())
    reference.close()
    assert (left[:100], len(left)) == (HISTORY, count)
    assert theirs == (left if compact == "run" else [])  # SQLiteSession has no hook for manual compaction


@pytest.mark.parametrize(("compact", "hook"), [(run, "_get_compaction_snapshot"), (by_force, "_atomic_replace_items")])
@on_a_loop
async def test_the_sdk_still_calls_the_hooks_by_these_names(db, monkeypatch, compact, hook):
    session, real, calls = await holding(db, HISTORY), getattr(SessionDBSession, hook), []
    monkeypatch.setattr(SessionDBSession, hook, lambda *args: calls.append(hook) or real(*args))
    monkeypatch.setattr(session, "clear_session", lambda: pytest.fail("the SDK cleared the session by itself"))
    await compact(compacting(session))
    assert (calls, await session.get_items()) == ([hook], [SUMMARY])


@on_a_loop
async def test_the_runner_still_learns_of_a_limit_through_a_wrapper(db):
    session = await holding(db, HISTORY)
    session.session_settings = SessionSettings(limit=2)
    assert gist(await session.get_items()) == ["function_call_output", "assistant"]
    assert gist(await run(compacting(session))) == ["assistant", "user"]


@pytest.mark.parametrize("compact", [run, by_force])
@on_a_loop
async def test_compaction_does_not_go_around_a_subclass(db, compact):
    session = Boxing("chat", db)
    await session.add_items(HISTORY)
    await compact(compacting(session))
    assert await session.get_items() == [SUMMARY]


@pytest.mark.parametrize("compact", [run, by_force])
@pytest.mark.every_engine
@on_a_loop
async def test_a_summary_passes_the_policy_and_a_fork_keeps_what_it_replaced(connect, compact):
    db = connect(policy=Policy(redact={"city": "Oslo"}, refuse={"classified": "TOP SECRET"}))
    session = await holding(db, [{"role": "user", "content": "Oslo"}, *HISTORY])
    before = await session.get_items()
    db.get("chat").fork("before").close()
    with pytest.raises(RefusedError):
        await compact(compacting(session, Compactor(output=[{"role": "user", "content": "TOP SECRET"}])))
    assert (await session.get_items())[:101] == before
    await compact(compacting(session, Compactor(output=[{"role": "user", "content": "Oslo"}, SUMMARY])))
    assert await session.get_items() == [{"role": "user", "content": "[REDACTED:city]"}, SUMMARY]
    db.prune()
    assert await SessionDBSession("before", db).get_items() == before
    assert len(list(db.get("chat").entries(None))) == 2


@on_a_loop
async def test_a_turn_that_was_redacted_puts_off_automatic_compaction_until_the_next(connect):
    session = await holding(connect(policy=Policy(redact={"x": "Oslo"})), HISTORY)
    replier = agent(ModelStep(output=[assistant_message("Wet.")], response_id="resp_0"))
    await Runner.run(replier, "Oslo?", session=compacting(session))
    assert len(await session.get_items()) == 102
    await run(compacting(session))
    assert await session.get_items() == [SUMMARY]


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.every_engine
def test_an_approved_tools_interrupted_write_is_settled_once(db, monkeypatch, landed):
    async def main():
        session = SessionDBSession("chat", db)
        calls = [assistant_message("Ordering."), function_call("order", {"what": "seeds"}, call_id="c1")]
        buyer = agent(calls, [assistant_message("Done.", item_id="m2")])
        state = (await Runner.run(buyer, "Seeds, please", session=session)).to_state()
        state.approve(*state.get_interruptions())

        async def interrupted(items):
            monkeypatch.undo()
            await session.add_items(items if landed else [])
            raise OSError("interrupted")

        monkeypatch.setattr(session, "add_items", interrupted)
        with pytest.raises(OSError, match="interrupted"):
            await Runner.run(buyer, state, session=session)
        await Runner.run(buyer, state, session=session)
        return gist(await session.get_items())

    assert asyncio.run(main()) == ["user", "assistant", "function_call", "function_call_output", "assistant"]


@on_a_loop
async def test_what_is_popped_or_cleared_leaves_the_disk_at_the_next_prune(db, path):
    first, second = ({"role": "user", "content": word} for word in ("aubergine", "butternut"))
    session = await holding(db, [first, second])
    db.get("chat").pages["note"] = "mine"
    assert (await session.pop_item(), await session.get_items()) == (second, [first])
    assert db.prune().entries == 1
    assert [word in bytes_on_disk(path.parent) for word in (b"aubergine", b"butternut")] == [True, False]
    await session.clear_session()
    assert (db.prune().entries, await session.pop_item(), dict(db.get("chat").pages)) == (1, None, {"note": "mine"})
    assert b"aubergine" not in bytes_on_disk(path.parent)


@on_a_loop
async def test_tasks_that_share_a_session_pop_each_item_once(connect):
    session = SessionDBSession("chat", connect(durability="normal"))

    async def add_then_pop(n):
        await session.add_items([{"n": n}])
        return (await session.pop_item())["n"]

    assert sorted(await asyncio.gather(*map(add_then_pop, range(50)))) == list(range(50))
    async with session.claim():
        assert sorted(await asyncio.gather(*map(add_then_pop, range(50)))) == list(range(50))


@on_a_loop
async def test_a_cancelled_write_ends_before_the_cancellation_goes_on(connect):
    writing, go_on = threading.Event(), threading.Event()
    policy = Policy(redact={"x": "hi"}, on_decision=lambda *_: (writing.set(), go_on.wait()))
    db = connect(policy=policy)
    task = asyncio.create_task(SessionDBSession("chat", db).add_items([USER, REPLY]))
    await asyncio.to_thread(writing.wait)
    task.cancel()
    await asyncio.sleep(0)
    assert not task.done()
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(list(db.get("chat").entries())) == 2


@pytest.mark.every_engine
@on_a_loop
async def test_a_claim_keeps_a_second_process_out_until_the_first_crashes(db, crew):
    first = crew.ready("""
        from agents import Agent, Runner, function_tool, set_tracing_disabled
        from agents.testing import ScriptedModel, function_call
        from sessiondb.integrations.openai_agents import SessionDBSession

        @function_tool
        def dig() -> str:
            return say() or hear()

        set_tracing_disabled(True)
        model = ScriptedModel([[function_call("dig", {}, call_id="c1")]])
        session = SessionDBSession("chat", connect())
        with session.claim():
            Runner.run_sync(Agent(name="digger", model=model, tools=[dig]), "Dig", session=session)
    """)
    session, again = SessionDBSession("chat", db), agent([assistant_message("Dug.")])
    with pytest.raises(ClaimedError) as refusal:
        async with session.claim():
            pass
    assert refusal.value.holder.pid == first.pid
    for write in (lambda: session.add_items([USER]), session.pop_item, session.clear_session):
        with pytest.raises(ClaimedError):
            await write()
    assert gist(await session.get_items()) == ["user"]

    async def resume():
        async with session.claim(wait=60):
            await Runner.run(again, "Go on", session=session)

    waiting = asyncio.create_task(resume())
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    first.kill()
    await waiting
    assert ([item["content"] for item in again.model.calls[0].input], db.claims()) == (["Dig", "Go on"], [])


@on_a_loop
async def test_a_policy_redacts_what_is_stored_and_so_what_later_runs_see(connect, path):
    db = connect(policy=Policy(redact={"city": "Oslo"}, refuse={"classified": "TOP SECRET"}))
    session, first, second = SessionDBSession("chat", db), asks_the_weather(), agent([assistant_message("Yes.")])
    await Runner.run(first, "Weather in Oslo?", session=session)
    await Runner.run(second, "Umbrella?", session=session)
    assert json.dumps(first.model.calls[1].input).count("Oslo") == 3
    assert json.dumps(second.model.calls[0].input).count("[REDACTED:city]") == 3
    assert b"Oslo" not in bytes_on_disk(path.parent)
    with pytest.raises(RefusedError):
        await Runner.run(agent([assistant_message("No.")]), "TOP SECRET", session=session)

    await session.add_items([{**REASONING, "encrypted_content": "xOslox"}])
    assert (await session.pop_item())["encrypted_content"] == "xOslox"


def test_a_conversation_is_legible_in_show(db, path):
    asyncio.run(holding(db, [USER, REPLY]))
    assert f"  {USER['content']}\n" in command(path, "show", "chat").out


@pytest.mark.parametrize("parts", [[os.fsdecode(b"r\xe9colte")], ["d" * 200] * 11], ids=["not UTF-8", "long"])
@on_a_loop
async def test_any_path_serves_as_the_scope_under_a_claim(db, tmp_path, parts):
    session = SessionDBSession("chat", db, scope=(folder := tmp_path.joinpath(*parts)))
    async with session.claim():
        await session.add_items([{"role": "user", "content": "hi"}])
    assert len(list(db.get("chat", scope=folder).entries())) == 1
