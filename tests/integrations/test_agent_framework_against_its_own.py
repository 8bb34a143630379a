"""The same runs on our classes and on the framework's file ones: the model is sent the same, and the same is kept."""

import asyncio
import json
import re

import pytest
from agent_framework import (
    AgentLoopMiddleware,
    AgentSession,
    CompactionProvider,
    Content,
    ContextProvider,
    InMemoryHistoryProvider,
    Message,
    SlidingWindowStrategy,
    ToolResultCompactionStrategy,
    WorkflowBuilder,
    create_harness_agent,
)

from sessiondb.integrations.agent_framework import SessionDBHistoryProvider, SessionDBSessionStore
from tests.support.agent_framework import Model, experimental, file_history, file_store, gardener, run, said, turn

pytestmark = pytest.mark.every_engine


class Side:
    """Each turn gets its `AgentSession` from the store, and sets it again."""

    def __init__(self, make_history, store, stream, per_call):
        self.make_history, self.store, self.stream, self.per_call = make_history, store, stream, per_call
        self.model, self.histories = Model(), []

    def history(self, **options):
        self.histories.append(self.make_history(**options))
        return self.histories[-1]

    def agent(self, *providers, **options):
        options["require_per_service_call_history_persistence"] = self.per_call
        return gardener(*providers, model=self.model, **options)

    async def ask(self, agent, *prompts):
        return [await turn(agent, self.store, prompt, stream=self.stream) for prompt in prompts][-1]

    async def outcome(self, scenario):
        await scenario(self)
        kept = [[each.to_dict() for each in await history.get_messages("chat")] for history in self.histories]
        state = (await self.store.get("chat")).to_dict()["state"]
        own = [state.pop(history.source_id, None) for history in self.histories]
        text = json.dumps({"sent": self.model.sent, "kept": kept, "state": state, "own": own})
        text = re.sub(r"[0-9a-f-]{32,}|\b\d+\.\d+(e-\d+)?", "0", text)  # random ids, and times
        return json.loads(re.sub(r"(?i)file_?history|sessiondb(history)?", "history", text))


async def tools(side):
    await side.ask(side.agent(side.history()), "Hello.", "look north", "look south", "Thanks.")


async def approvals(side):
    agent = side.agent(side.history())
    for bed, is_approved in [("north", True), ("south", False)]:
        [request] = (await side.ask(agent, f"dig {bed}")).user_input_requests
        await side.ask(agent, Message("user", [request.to_function_approval_response(is_approved)]))
    await side.ask(agent, "Thanks.")
    assert [each for each in side.model.sent[-1] if "dug" in each] == ["tool: north: dug"]


async def files(side):
    image = Content.from_data(bytes(range(256)), "image/png")
    link = Content.from_uri("https://example.org/bed.png", media_type="image/png")
    await side.ask(side.agent(side.history()), Message("user", ["What is this? \0 \U0001f345", image, link]), "Sure?")


async def replayed_transcripts(side):
    agent, transcript = side.agent(side.history()), []
    for prompt in ("Hello.", "Which bed?", "Thanks."):
        transcript.append(Message("user", [prompt]))
        transcript += (await side.ask(agent, transcript)).messages
    await side.ask(agent, [Message("system", ["Be brief."]), *transcript, Message("user", ["Bye."])])
    assert len(await side.histories[0].get_messages("chat")) == 8


async def a_replayed_end(side):
    agent = side.agent(side.history())
    answer = await side.ask(agent, "Hello.", "Which bed?")
    await side.ask(agent, [*answer.messages, Message("user", ["Thanks."])])


class Weather(ContextProvider):
    async def before_run(self, *, context, state, **_):
        state["days"] = state.get("days", 0) + 1
        context.extend_messages(self, [Message("system", [f"Day {state['days']} is dry."])])


async def several_providers(side):
    audit = side.history(source_id="audit", load_messages=False, store_context_messages=True)
    answers = side.history(source_id="answers", load_messages=False, store_inputs=False)
    await side.ask(side.agent(side.history(), audit, answers), "look north", "look south")


async def stored_context(side):
    history = side.history(store_context_messages=True, store_context_from={"weather"})
    await side.ask(side.agent(history, Weather("weather")), "Hello.", "look north", "Thanks.")


async def only_prompts(side):
    await side.ask(side.agent(side.history(store_outputs=False)), "Yes.", "Yes.", "Yes.")


async def only_an_audit(side):
    await side.ask(side.agent(side.history(load_messages=False)), "Hello.", "look north")


async def compaction_in_a_run(side):
    strategy = ToolResultCompactionStrategy(keep_last_tool_call_groups=0)
    agent = side.agent(side.history(skip_excluded=True), compaction_strategy=strategy)
    await side.ask(agent, "look north", "look south", "Thanks.")


async def a_window_in_a_run(side):
    agent = side.agent(side.history(skip_excluded=True), compaction_strategy=SlidingWindowStrategy(keep_last_groups=1))
    await side.ask(agent, "look north", "Which bed?", "look south")


async def compaction_around_a_run(side):
    history, window = side.history(), SlidingWindowStrategy(keep_last_groups=2)
    compaction = CompactionProvider(before_strategy=window, after_strategy=window, history_source_id=history.source_id)
    await side.ask(side.agent(history, compaction), "Hello.", "look north", "Which bed?", "Thanks.")


async def compaction_of_the_state(side):
    compaction = CompactionProvider(after_strategy=SlidingWindowStrategy(keep_last_groups=2))
    agent = side.agent(InMemoryHistoryProvider(skip_excluded=True), compaction)
    await side.ask(agent, "Hello.", "look north", "Which bed?", "Thanks.")


async def a_loop(side):
    with experimental():
        loop = AgentLoopMiddleware(lambda iteration, **_: iteration < 2)
    await side.ask(side.agent(side.history(), middleware=[loop]), "look north")


async def the_harness(side):
    with experimental():
        options = {"disable_file_memory": True, "disable_web_search": True}
        agent = create_harness_agent(side.model, history_provider=side.history(), **options)
    await side.ask(agent, "Hello.", "Thanks.")


async def a_workflow(side):
    workflow = WorkflowBuilder(start_executor=gardener(model=side.model)).build()
    await side.ask(workflow.as_agent(context_providers=[side.history()]), "Hello.", "Thanks.")


SCENARIOS = [tools, approvals, files, replayed_transcripts, a_replayed_end, several_providers, stored_context]
SCENARIOS += [only_prompts, only_an_audit, compaction_in_a_run, a_window_in_a_run, compaction_around_a_run]
SCENARIOS += [compaction_of_the_state, a_loop, the_harness, a_workflow]


@pytest.mark.parametrize("per_call", [False, True], ids=["per run", "per call"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_it_does_what_the_files_do(db, tmp_path, scenario, stream, per_call):
    ours = Side(lambda **options: SessionDBHistoryProvider(db, **options), SessionDBSessionStore(db), stream, per_call)
    theirs = Side(lambda **options: file_history(tmp_path, **options), file_store(tmp_path), stream, per_call)
    assert asyncio.run(ours.outcome(scenario)) == asyncio.run(theirs.outcome(scenario))


@pytest.fixture(params=["ours", "theirs"])
def side(request, db, tmp_path):
    if request.param == "ours":
        return Side(lambda **options: SessionDBHistoryProvider(db, **options), SessionDBSessionStore(db), False, False)
    return Side(lambda **options: file_history(tmp_path, **options), file_store(tmp_path), False, False)


def test_no_id_is_the_default_session(side):
    history = side.history()
    asyncio.run(history.save_messages(None, [Message("user", ["Hello."])]))
    assert [[*map(said, asyncio.run(history.get_messages(id)))] for id in (None, "default")] == [["user: Hello."]] * 2


def test_a_run_with_no_session_remembers_nothing(side):
    agent = side.agent(side.history())
    for prompt in ("Hello.", "Thanks."):
        asyncio.run(run(agent, prompt, None))
    assert side.model.sent == [["user: Hello."], ["user: Thanks."]]


def test_excluded_messages_are_kept_and_skipped(side):
    messages = [Message("user", ["Old."], additional_properties={"_excluded": True}), Message("user", ["New."])]
    asyncio.run(side.history().save_messages("chat", messages))
    for skip, expected in [(False, ["Old.", "New."]), (True, ["New."])]:
        assert [each.text for each in asyncio.run(side.history(skip_excluded=skip).get_messages("chat"))] == expected


def test_the_store_keeps_copies_under_any_key(side):
    async def check(store):
        first, second = AgentSession(), AgentSession(service_session_id={"thread": "t"})
        second.state = {"beds": [1, {"note": Message("user", ["Dry."])}]}
        assert await store.get("key") is None
        await store.set("key", first)
        await store.set("key", second)
        (await store.get("key")).state.clear()
        await store.set("next", found := await store.get("key"))
        assert found.to_dict() == (await store.get("next")).to_dict() == second.to_dict()
        assert found.state["beds"][1]["note"].text == "Dry."
        await store.delete("key")
        await store.delete("key")
        assert await store.get("key") is None
        await store.set("key", AgentSession())
        for call in (store.get(""), store.set("", first), store.delete(None)):
            with pytest.raises(ValueError, match="non-empty"):
                await call

    asyncio.run(check(side.store))


def test_deleting_from_the_store_leaves_the_history(side):
    asyncio.run(side.ask(side.agent(history := side.history()), "Hello."))
    asyncio.run(side.store.delete("chat"))
    assert (asyncio.run(side.store.get("chat")), len(asyncio.run(history.get_messages("chat")))) == (None, 2)


def test_only_ours_keeps_an_exchange_that_is_said_twice(side):
    asyncio.run(side.ask(side.agent(history := side.history()), "Go on.", "Go on.", "Go on."))
    assert len(asyncio.run(history.get_messages("chat"))) == (6 if isinstance(history, SessionDBHistoryProvider) else 2)


TWO_PROCESSES = """
    import asyncio, pathlib
    from sessiondb.integrations.agent_framework import SessionDBSessionStore
    from tests.support.agent_framework import Model, file_store, gardener, turn

    async def wait():
        say()
        hear()

    whose, folder, prompt = args
    store = SessionDBSessionStore(connect()) if whose == "ours" else file_store(pathlib.Path(folder))
    say(outcome(lambda: asyncio.run(turn(gardener(model=Model(meanwhile=wait)), store, prompt))))
"""


def test_only_ours_tells_of_a_turn_that_a_second_process_would_overwrite(side, crew, tmp_path):
    whose = "ours" if isinstance(side.store, SessionDBSessionStore) else "theirs"
    asyncio.run(side.ask(side.agent(), "Hello."))
    children = [crew.ready(TWO_PROCESSES, whose, tmp_path, prompt) for prompt in ("First.", "Second.")]
    outcomes = [child.ask() for child in children]
    kept = [each.text for each in asyncio.run(side.store.get("chat")).state["in_memory"]["messages"][2::2]]
    expected = {"ours": (["ok", "ConflictError"], ["First."]), "theirs": (["ok", "ok"], ["Second."])}
    assert (outcomes, kept) == expected[whose]
