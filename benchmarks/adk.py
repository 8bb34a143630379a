"""Whole turns through Google ADK's runner, on `SessionDBSessionService` and on ADK's `SqliteSessionService`.

    python benchmarks/adk.py

Both sides flush every commit. They take turns, each on a file of its own in one folder.
"""

import asyncio
import sys
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types
from measuring import MESSAGE, Part, Row, Trial, ratio, report, spread, take_turns

import sessiondb
from sessiondb.integrations.adk import SessionDBSessionService

SAMPLES = 40
TURNS = (10, 300)


class Scripted(BaseLlm):
    """Answers at once."""

    model: str = "scripted"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=60, candidates_token_count=60)
        yield LlmResponse(content=types.ModelContent(MESSAGE["content"]), usage_metadata=usage)


class Chat:
    """An agent that answers, and keeps its answer in the session's state."""

    def __init__(self, service: BaseSessionService) -> None:
        agent = LlmAgent(name="reply", model=Scripted(), output_key="answer")
        self.service, self.runner = service, Runner(app_name="bench", agent=agent, session_service=service)

    async def start(self, history: list[Event]) -> None:
        self.session = await self.service.create_session(app_name="bench", user_id="ada")
        await self.service.append_events(self.session, history)

    async def turn(self) -> list[Event]:
        said = types.UserContent(MESSAGE["content"])
        run = self.runner.run_async(user_id="ada", session_id=self.session.id, new_message=said)
        return [event async for event in run]


async def history_of(turns: int) -> list[Event]:
    """The events of one real turn, repeated with new ids."""
    chat = Chat(InMemorySessionService())
    await chat.start([])
    await chat.turn()
    session = await chat.service.get_session(app_name="bench", user_id="ada", session_id=chat.session.id)
    assert session and len(session.events) == 2
    return [
        event.model_copy(update={"id": Event.new_id(), "invocation_id": f"e-{turn}", "timestamp": 1e9 + turn})
        for turn in range(turns)
        for event in session.events
    ]


def turns(folder: Path) -> Iterator[Row]:
    def trial(service: BaseSessionService, history: list[Event]) -> Trial:
        chat = Chat(service)
        loop.run(chat.start(history))
        return Trial(lambda: loop.run(chat.turn()), lambda: loop.run(chat.start(history)))

    with sessiondb.connect(folder / "mine.db") as db, asyncio.Runner() as loop:
        services = SessionDBSessionService(db), SqliteSessionService(str(folder / "theirs.db"))
        for turn in TURNS:
            history = loop.run(history_of(turn - 1))
            mine, theirs = take_turns([trial(service, history) for service in services], SAMPLES, warm_up=3)
            result = ratio(mine, theirs)
            yield Row(f"Turn {turn}", spread(mine), spread(theirs), str(result), result.median <= 1)


PARTS: list[Part] = [
    (turns, ["Google ADK", "`SessionDBSessionService`", "`SqliteSessionService`", "Time, ours to theirs"]),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
