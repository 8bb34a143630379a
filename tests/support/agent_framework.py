"""An Agent Framework agent whose model calls a tool if it is asked to look or dig, and otherwise answers."""

import contextlib
import warnings

from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FileHistoryProvider,
    FileSessionStore,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
    tool,
)

USAGE = {"input_token_count": 1000, "cache_read_input_token_count": 600, "output_token_count": 50}


class PlainModel(BaseChatClient):
    """`sent` has the messages of each call. `meanwhile` is awaited in each."""

    def __init__(self, *, answer="Done.", usage=USAGE, meanwhile=None, **options):
        super().__init__(**options)
        self.answer, self.usage, self.meanwhile, self.sent = answer, usage, meanwhile, []

    async def reply(self, messages):
        self.sent.append([said(message) for message in messages])
        if self.meanwhile:
            await self.meanwhile()
        name, _, bed = messages[-1].text.partition(" ")
        if messages[-1].role == "user" and name in ("look", "dig"):
            return Content.from_function_call(f"call {bed}", name, arguments={"bed": bed})
        return Content.from_text(self.answer)

    def _inner_get_response(self, *, messages, stream, options, **_):
        async def whole():
            reply = Message("assistant", [await self.reply(messages)])
            return ChatResponse(messages=[reply], model="gpt-4o", usage_details=self.usage)

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=[await self.reply(messages)], model="gpt-4o")
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_usage(self.usage)])

        return ResponseStream(updates(), finalizer=ChatResponse.from_updates) if stream else whole()


class Model(FunctionInvocationLayer, ChatMiddlewareLayer, PlainModel):
    """With the layers that the real clients have."""


@tool
def look(bed: str) -> str:
    return f"{bed}: ripe"


@tool(approval_mode="always_require")
def dig(bed: str) -> str:
    return f"{bed}: dug"


def gardener(*providers, model=None, **options):
    return Agent(client=model or Model(), name="gardener", tools=[look, dig], context_providers=providers, **options)


async def run(agent, prompt, session="chat", stream=False):
    session = AgentSession(session_id=session) if isinstance(session, str) else session
    running = agent.run(prompt, session=session, stream=stream)
    return await (running.get_final_response() if stream else running)


async def turn(agent, store, prompt, id="chat", stream=False):
    session = await store.get(id) or agent.create_session(session_id=id)
    response = await run(agent, prompt, session, stream)
    await store.set(id, session)
    return response


def said(message):
    parts = (part.text or part.result or part.name or part.uri or part.type for part in message.contents)
    return f"{message.role}: {' '.join(parts)}"


async def texts(history, id="chat"):
    return [message.text for message in await history.get_messages(id)]


@contextlib.contextmanager
def experimental():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*\bexperimental\b", FutureWarning)
        yield


def file_history(folder, **options):
    with experimental():
        return FileHistoryProvider(folder / options.get("source_id", "history"), **options)


def file_store(folder):
    with experimental():
        return FileSessionStore(folder / "sessions")
