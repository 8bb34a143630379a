"""A pydantic-ai agent whose model is a function: it calls a tool, and then says how many messages it was sent."""

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel


async def answer(messages, info):
    last = messages[-1].parts[-1]
    if isinstance(last, UserPromptPart):
        tool = "dig" if last.content.startswith("dig") else "look"
        return ModelResponse([ToolCallPart(tool, {"bed": last.content}, f"call {len(messages)}")])
    return ModelResponse([TextPart(f"Seen {len(messages)}.")])


agent = Agent(FunctionModel(answer), instructions="Be brief.", output_type=[str, DeferredToolRequests])


@agent.tool_plain
async def look(bed: str) -> str:
    return f"{bed}: ripe"


@agent.tool_plain(requires_approval=True)
async def dig(bed: str) -> str:
    return "dug"


async def turn(store, id, prompt, scope=None):
    result = await agent.run(prompt, conversation=await store.load(id) or Conversation(conversation_id=id))
    await store.save(result, scope=scope)
    return result


def said(conversation):
    parts = [part for message in conversation.messages for part in message.parts]
    return [part.tool_name if isinstance(part, ToolCallPart) else part.content for part in parts]


def prompts(conversation):
    parts = [part for message in conversation.messages for part in message.parts]
    return [part.content for part in parts if isinstance(part, UserPromptPart)]
