"""Notes the usage of a run's model calls, which its messages do not have."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from agent_framework import AgentResponse, ChatContext, ChatMiddleware, ChatResponse, ResponseStream

from sessiondb.adapting.names import hashed_name


class Calls(ChatMiddleware):
    """A run's response has only their sum, but a price depends on the size of each. All its providers share this."""

    def __init__(self) -> None:
        self.is_watching = False
        self._noted: dict[str, Any] = {}
        self._response: AgentResponse[Any] | None = None

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        await call_next()
        if isinstance(context.result, ResponseStream):
            context.result.with_result_hook(self._note)
        elif context.result:
            self._note(context.result)

    def of(self, response: AgentResponse[Any] | None) -> dict[str, Any]:
        """By their ids. Where it could not watch them, the response stands for one."""
        if response and not self.is_watching and response is not self._response:
            self._response, self._noted = response, {}
            self._note(response)
        return self._noted

    def _note(self, response: ChatResponse[Any] | AgentResponse[Any]) -> None:
        if response.usage_details:
            self._noted[hashed_name(uuid.uuid4().hex)] = {
                "model": _model(response),
                "usage": {**response.usage_details},
            }


def _model(response: object) -> str:
    """An agent's response has the client's, or a list of its updates, as `raw_representation`."""
    if isinstance(response, list):
        return next(filter(None, map(_model, response)), "")
    if isinstance(model := getattr(response, "model", None), str):
        return model
    return _model(response.raw_representation) if isinstance(response, AgentResponse) else ""
