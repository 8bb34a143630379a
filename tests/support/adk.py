"""A scripted agent for ADK's real runner. Nothing here calls a service, and ADK exports no trace unless told where."""

from google.adk.agents import LlmAgent
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.genai import types

KEY = {"app_name": "farm", "user_id": "ada", "session_id": "chat"}
SCOPE = "adk/farm/ada"


class Scripted(BaseLlm):
    """Calls `sow` when told to, and otherwise says how much history it was sent."""

    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        said = llm_request.contents[-1].parts[0].text or ""
        if said.startswith("sow "):
            part = types.Part.from_function_call(name="sow", args={"crop": said.removeprefix("sow ")})
        else:
            yield LlmResponse(content=types.ModelContent("I have"), partial=True)
            part = types.Part(text=f"I have read {len(llm_request.contents)}")
        yield LlmResponse(content=types.ModelContent(part))


def sow(crop: str, tool_context):
    """Sows a crop."""
    state = tool_context.state
    state.update({"crop": crop, "user:last": crop, "app:sown": state.get("app:sown", 0) + 1, "temp:dirt": True})
    return {"sown": crop}


def runner(service, tool=sow):
    return Runner(
        app_name="farm", agent=LlmAgent(name="gardener", model=Scripted(), tools=[tool]), session_service=service
    )


async def turn(runner, text, session_id="chat"):
    """The last event."""
    run = runner.run_async(user_id="ada", session_id=session_id, new_message=types.UserContent(text))
    return [event async for event in run][-1]


def event(text="hi", delta=None, **fields):
    fields = {"author": "user", "content": types.UserContent(text), **fields}
    return Event(actions=EventActions(state_delta=delta or {}), **fields)


def texts(session):
    return [event.content.parts[0].text for event in session.events]


def story(session):
    """What two runs of one script have in common: all but ids and times."""
    left_out = {
        **dict.fromkeys(("id", "invocation_id", "timestamp"), True),
        "actions": {"rewind_before_invocation_id"},
        "content": {"parts": {"__all__": {"function_call": {"id"}, "function_response": {"id"}}}},
    }
    return session.state, [event.model_dump(exclude=left_out, exclude_none=True) for event in session.events]
