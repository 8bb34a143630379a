"""Prices, and the usage that the frameworks' own runners record."""

import asyncio
import json
import subprocess
import sys
from decimal import Decimal

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.genai import types
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.function import FunctionModel

from sessiondb.integrations.adk import SessionDBSessionService
from sessiondb.integrations.langgraph import SessionDBSaver, copy_threads
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore
from tests.support.cli import call
from tests.support.usage import numbers, reply

pytestmark = pytest.mark.every_engine


def times(count):
    """Of a call with 1,000 input tokens, 600 of them cached, and 50 of output, 20 of them reasoning."""
    return tuple(count * number for number in (1, 400, 600, 0, 50, 20))


def cost_of(db, *replies):
    session = db.create(labels={"tool": "claude-code"})
    session.extend(replies)
    return session.usage()[0].cost


def test_a_call_is_priced_by_its_kinds_of_token_and_its_own_size(db):
    usual = (10 * 3 + 600 * Decimal("0.3") + 30 * Decimal("3.75") + 50 * 15) / 10**6
    assert cost_of(db, reply(1)) == usual
    assert cost_of(db, reply(2, cache_creation={"ephemeral_1h_input_tokens": 20})) == usual + Decimal("0.000045")
    assert cost_of(db, reply(3, server_tool_use={"web_search_requests": 2})) == usual + Decimal("0.02")
    assert cost_of(db, *(reply(n) for n in range(10, 510))) == 500 * usual  # whose sum is past a dearer tier
    assert cost_of(db, reply(4, model="us.anthropic.claude-sonnet-4-5-20250929-v1:0")) >= usual


def test_a_call_is_priced_at_its_date(connect, clock):
    db, costs = connect(clock=clock), []
    for number, clock.now in enumerate((1_746_000_000, 1_752_000_000)):  # before and after June 2025
        costs.append(cost_of(db, reply(number, model="o3")))
    assert costs == [Decimal("0.0027"), Decimal("0.00078")]


def test_an_unknown_model_has_no_price_rather_than_none_to_pay(db, target):
    assert cost_of(db, reply(1, output=100_000), reply(2, model="home-made")) is None
    assert [row.cost is None for row in db.usage(by="model")] == [False, True]
    printed = call(target, "usage").out
    assert "$1.50+" in printed and "No price is known for 1 call, of home-made." in printed
    [row] = json.loads(call(target, "usage", "--json").out)
    assert (row["cost"], row["unpriced"], row["priced_cost"]) == (None, 1, "1.5003225")


def test_a_repeated_usage_does_not_load_the_prices(db, path):
    cost_of(db, reply(1))
    program = (
        f"import sessiondb, sys; print(sessiondb.connect({str(path)!r}).usage()[0].cost, 'genai_prices' in sys.modules)"
    )
    printed = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert printed == ["0.0010725 True\n", "0.0010725 False\n"]


def test_langgraph_counts_trimmed_messages_and_subgraphs_and_no_copy(db):
    def answer(_):
        usage = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
        usage |= {"input_token_details": {"cache_read": 600}, "output_token_details": {"reasoning": 20}}
        return AIMessage("Yes.", usage_metadata=usage, response_metadata={"model_name": "gpt-5"})

    def chain(*nodes):
        return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, nodes[0][0])

    helper = chain(("help", lambda state: {"messages": [answer(state)]})).compile()

    def delegate(state):
        helper.invoke({"messages": ["in private"]})
        return {"messages": [*(RemoveMessage(old.id) for old in state["messages"][:-1]), answer(state)]}

    saver = SessionDBSaver(db, labels=["tenant"])
    graph = chain(("delegate", delegate)).compile(saver)
    for _ in range(3):
        graph.invoke({"messages": ["Well?"]}, {"configurable": {"thread_id": "a", "tenant": "x"}})
    saver.copy_thread("a", "b")
    graph.invoke({"messages": ["And?"]}, {"configurable": {"thread_id": "b"}})
    found = {row.group["session"]: numbers(row) for row in db.usage(by="session")}
    assert found == {("", "a"): times(6), ("", "b"): times(2)}
    assert numbers(*db.get("b").usage()) == times(2)
    [bill] = db.usage(by="label:tenant")
    assert (bill.group, bill.cost) == ({"label:tenant": "x"}, 8 * Decimal("0.001075"))
    copy_threads(saver, SessionDBSaver(db, scope="copies"))
    assert numbers(*db.usage()) == times(8)


def test_adk_adds_the_thoughts_to_the_output(db):
    class Model(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            usage = types.GenerateContentResponseUsageMetadata(
                prompt_token_count=1000,
                cached_content_token_count=600,
                candidates_token_count=30,
                thoughts_token_count=20,
            )
            yield LlmResponse(content=types.ModelContent("Yes."), usage_metadata=usage, model_version="gemini-2.5-pro")

    async def talk():
        service = SessionDBSessionService(db)
        runner = Runner(app_name="app", agent=LlmAgent(name="a", model=Model(model="m")), session_service=service)
        await service.create_session(app_name="app", user_id="u", session_id="s")
        for _ in range(2):
            async for _ in runner.run_async(user_id="u", session_id="s", new_message=types.UserContent("Well?")):
                pass

    asyncio.run(talk())
    [row] = db.usage(by="model")
    assert (row.group, numbers(row), bool(row.cost)) == ({"model": "gemini-2.5-pro"}, times(2), True)


def test_pydantic_ai_counts_responses_with_no_id_and_no_fork(db):
    def respond(messages, info):
        usage = RequestUsage(
            input_tokens=1000, cache_read_tokens=600, output_tokens=50, details={"reasoning_tokens": 20}
        )
        return ModelResponse([TextPart("Yes.")], usage=usage)

    async def talk():
        store = SessionDBConversationStore(db)
        for _ in range(3):
            conversation = await store.load("chat") or Conversation(conversation_id="chat")
            await store.save(await Agent(FunctionModel(respond)).run("Well?", conversation=conversation))
        await store.fork("chat", at=2)

    asyncio.run(talk())
    assert [(row.group, numbers(row)) for row in db.usage(by="session")] == [({"session": ("", "chat")}, times(3))]
