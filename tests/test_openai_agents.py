import asyncio
import json
import threading
import typing

import pytest
from agents import Agent, RunConfig, Runner, SessionSettings, function_tool, set_tracing_disabled
from agents.memory import Session
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseInputItemParam

from sessiondb import ClaimedError, InvalidInputError, Policy, RefusedError, aio
from sessiondb.integrations.openai_agents import SessionDBSession
from tests.support import bytes_on_disk
from tests.test_aio import on_a_loop
from tests.test_cli_support import call as command

set_tracing_disabled(True)

USER = {"role": "user", "content": "hi"}
REPLY = {"type": "message", "role": "assistant", "id": "msg_1", "content": "hello"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def call(id, type="function_call", **more):
    return {"type": type, "call_id": id, **more}


def output(id, type="function_call_output", **more):
    return {"type": type, "call_id": id, **more}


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
    for limit, expected in [(2, items[3:]), (5, items), (2**70, items), (0, []), (-1, [])]:
        assert await session.get_items(limit) == expected
    session.session_settings = SessionSettings(limit=1)
    assert (await session.get_items(), await session.get_items(3)) == (items[4:], items[2:])


def kinds_of_output():
    """From the SDK's own types, so that a new kind is tested as soon as it exists."""
    types = set()
    for member in typing.get_args(ResponseInputItemParam):
        hint = typing.get_type_hints(member).get("type")
        types |= {name for name in typing.get_args(hint) if isinstance(name, str)}
    outputs = sorted(name for name in types if name.endswith("_output"))
    return [(next(c for c in (o[:-7], o[:-7] + "_call") if c in types), o) for o in outputs]


@on_a_loop
async def test_a_limited_history_never_begins_with_an_output_whose_call_was_cut_off(db):
    pairs = [(call("c", asks), output("c", answers)) for asks, answers in kinds_of_output()]
    assert len(pairs) >= 11
    pairs += [
        (call(None, "tool_search_call"), output(None, "tool_search_output")),
        (call("c", "local_shell_call"), {"type": "local_shell_call_output", "id": "c"}),
        ({"type": "mcp_approval_request", "id": "r"}, {"type": "mcp_approval_response", "approval_request_id": "r"}),
    ]
    for asked, answered in pairs:
        session = await holding(db, [USER, asked, answered, REPLY])
        assert [await session.get_items(n) for n in (2, 3)] == [[REPLY], [asked, answered, REPLY]]
        await session.pop_item()
        assert await session.get_items(1) == []


PROGRAM = {"caller": {"type": "program", "caller_id": "p"}}
CUTS = {
    "parallel calls": ([call("a")], [call("b"), output("a"), output("b")], [REPLY]),
    "interleaved calls": ([call("a"), output("z")], [call("b"), output("a"), output("b")], [REPLY]),
    "a call without its reasoning": ([REASONING], [call("a"), output("a")], [REASONING, REPLY]),
    "a call whose reasoning is further back": ([REASONING, REPLY], [call("a"), output("a")], [REPLY]),
    "a hosted call without its reasoning": ([REASONING], [{"type": "web_search_call", "id": "w"}, REPLY], [USER]),
    "a program's calls": (
        [call("p", "program"), call("a", **PROGRAM), output("a", **PROGRAM)],
        [call("b", **PROGRAM), output("b", **PROGRAM), output("p", "program_output")],
        [REPLY],
    ),
    "an id that is used again": ([call("a")], [output("a")], [call("a"), output("a"), REPLY]),
    "reasoning with its call": ([USER], [], [REASONING, call("a"), output("a"), REPLY]),
    "a message, which the runner can replay by value": ([REASONING], [], [REPLY, USER, REPLY]),
    "a late output": ([call("a"), REPLY], [], [USER, REPLY, output("a"), REPLY]),
    "a turn in progress": ([call("a")], [], [call("b"), output("a")]),
    "values that are not items": ([1], [], ["text", None]),
}


@pytest.mark.parametrize(("outside", "dropped", "kept"), CUTS.values(), ids=CUTS)
def test_a_limited_history_begins_where_a_model_can_follow_it(db, outside, dropped, kept):
    session = asyncio.run(holding(db, outside + dropped + kept))
    assert asyncio.run(session.get_items(len(dropped + kept))) == kept
    assert asyncio.run(session.get_items()) == outside + dropped + kept


@pytest.mark.every_engine
@on_a_loop
async def test_the_runner_sends_no_orphan_even_through_an_input_callback(db):
    session = await holding(db, [USER, call("a"), call("b"), output("a"), output("b"), REPLY])
    again = agent([assistant_message("Yes.")])
    config = RunConfig(session_settings=SessionSettings(limit=4), session_input_callback=lambda old, new: old + new)
    await Runner.run(again, "Sure?", session=session, run_config=config)
    assert gist(again.model.calls[0].input) == ["assistant", "user"]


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
    assert json.dumps(USER) in command(path, "show", "chat").out
