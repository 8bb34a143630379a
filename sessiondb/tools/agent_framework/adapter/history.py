"""`SessionDBHistoryProvider`: a conversation's messages, as the entries of a branch."""

import contextvars
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agent_framework import (
    AgentSession,
    ChatMiddlewareLayer,
    HistoryProvider,
    Message,
    SessionContext,
    SupportsAgentRun,
    included_messages,
)

from sessiondb import CorruptError, InvalidInputError, Session, Store, aio
from sessiondb.adapting.access import Block, Name
from sessiondb.tools.agent_framework.adapter import replays
from sessiondb.tools.agent_framework.adapter.base import Base, require_intact
from sessiondb.tools.agent_framework.adapter.calls import Calls
from sessiondb.tools.agent_framework.layout import CALLS

_SOURCE_ID, _DEFAULT_ID = "sessiondb", "default"


@dataclass
class _Run:
    """What one provider knows of one run."""

    session: AgentSession | None = None
    context: SessionContext | None = None
    block: Block | None = None  # of the claim that it began under
    loaded: int = 0  # how many messages there were when it last read them


# The framework tells only `before_run` and `after_run` of the run. This has it for the calls that they make.
_run: contextvars.ContextVar[_Run] = contextvars.ContextVar("sessiondb_agent_run")


class SessionDBHistoryProvider(Base, HistoryProvider):
    """For `Agent(context_providers=[...])`. The options after `scope` are those of `FileHistoryProvider`.

    The history is the branch `main` of the session with the `AgentSession`'s id, or the branch named by a `source_id`.
    """

    def __init__(
        self,
        db: Store | aio.Store,
        *,
        scope: str | os.PathLike[str] = "",
        source_id: str = _SOURCE_ID,
        load_messages: bool = True,
        store_inputs: bool = True,
        store_context_messages: bool = False,
        store_context_from: set[str] | None = None,
        store_outputs: bool = True,
        skip_excluded: bool = False,
    ) -> None:
        Base.__init__(self, db, scope)
        HistoryProvider.__init__(
            self,
            source_id,
            load_messages=load_messages,
            store_inputs=store_inputs,
            store_context_messages=store_context_messages,
            store_context_from=store_context_from,
            store_outputs=store_outputs,
        )
        self.skip_excluded = skip_excluded
        self._branch = "main" if source_id == _SOURCE_ID else source_id
        self._destination = self._address(""), self._branch

    async def before_run(
        self, *, agent: SupportsAgentRun, session: AgentSession, context: SessionContext, state: dict[str, Any]
    ) -> None:
        """Raises `NotFoundError` if the session that this `AgentSession` used has been deleted."""
        calls = _calls(context)
        # Where the history is saved after each call, each response is of one call.
        is_per_run = not getattr(agent, "require_per_service_call_history_persistence", False)
        if is_per_run and not calls.is_watching and isinstance(getattr(agent, "client", None), ChatMiddlewareLayer):
            calls.is_watching = True
            context.extend_middleware(self.source_id, calls)
        token = _run.set(self._run_of(agent, session, context))
        try:
            await super().before_run(agent=agent, session=session, context=context, state=state)
        finally:
            _run.reset(token)

    async def after_run(
        self, *, agent: SupportsAgentRun, session: AgentSession, context: SessionContext, state: dict[str, Any]
    ) -> None:
        token = _run.set(run := self._run_of(agent, session, context))
        try:
            with self._access.under(run.block):
                await super().after_run(agent=agent, session=session, context=context, state=state)
        finally:
            _run.reset(token)

    async def get_messages(
        self, session_id: str | None, *, state: dict[str, Any] | None = None, **kwargs: Any
    ) -> list[Message]:
        """As for `FileHistoryProvider`, no id means the session "default"."""
        id, run = session_id or _DEFAULT_ID, _run.get(_Run())

        def work() -> list[Message]:
            stored = self._read(id, run.session, lambda session: session.tail(branch=self._branch)) or {}
            try:
                return [_to_message(value) for value in stored.values()]
            except (ValueError, TypeError, AttributeError) as error:
                raise CorruptError(
                    f"branch {self._branch!r} of session {id!r} has an entry that the framework cannot load; "
                    "upgrade it if a later version wrote that entry, or rewind the branch to before it"
                ) from error

        messages = await self._access.aio.run(work, writes=False)
        run.loaded = len(messages)
        return included_messages(messages) if self.skip_excluded else messages

    async def save_messages(
        self,
        session_id: str | None,
        messages: Sequence[Message],
        *,
        state: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Append all of them or none, less a transcript at their start that is stored already."""
        if not messages:
            return
        run, values = _run.get(_Run()), [_to_value(message) for message in messages]
        response = run.context.response if run.context else None
        if run.context and (calls := _calls(run.context).of(response)):
            values[-1][CALLS] = calls
        answers = len(response.messages) if response and self.store_outputs else 0

        def append(session: Session) -> None:
            start = self._stored_already(session, run, values, max(len(values) - answers, 0))
            for value, entry in zip(values[start:], session.extend(values[start:], branch=self._branch), strict=True):
                require_intact(value, entry.data)

        await self._access.aio.run(lambda: self._write(session_id or _DEFAULT_ID, run.session, append))

    def _stored_already(self, session: Session, run: _Run, values: replays.Values, asked: int) -> int:
        """The first `asked` of them came from the caller. The others are the model's, and new unless it was polled."""
        is_poll = not asked and run.context and run.context.options.get("continuation_token")
        if not (is_poll or replays.may_replay(values[:asked])):
            return 0
        since = max(session.count(self._branch) - run.loaded, 0) if run.loaded else 0  # what other runs have added
        found = session.tail(len(values) + since + 1, branch=self._branch).values()
        stored = [value if isinstance(value, dict) else {} for value in found]
        if is_poll:
            return replays.polled(stored, values)
        count = max(replays.replayed(each, values, asked) for each in (stored, stored[: len(stored) - since]))
        if count or self.load_messages:  # else the caller keeps the transcript, and may go back in it
            return count
        whole = (value for value in session.tail(branch=self._branch).values() if isinstance(value, dict))
        return replays.retraced([*whole], values, asked)

    def _run_of(self, agent: SupportsAgentRun, session: AgentSession, context: SessionContext) -> _Run:
        """A run that saves after each call has a context for each, but they share `metadata`."""
        for other in getattr(agent, "context_providers", ()):
            if other is not self and getattr(other, "_destination", None) == self._destination:
                raise InvalidInputError("two providers would add each turn to one branch; give one another source_id")
        block = self._access.block(Name(self._scope, session.session_id))
        run: _Run = context.metadata.setdefault(f"sessiondb.run.{id(self)}", _Run(session, block=block))
        run.context = context
        return run


def _calls(context: SessionContext) -> Calls:
    calls: Calls = context.metadata.setdefault("sessiondb.calls", Calls())
    return calls


def _to_message(value: dict[str, Any]) -> Message:
    return Message.from_dict({key: item for key, item in value.items() if key != CALLS})


def _to_value(message: Message) -> dict[str, Any]:
    """Nothing checks a message as it is made, and one bad one would fail every later load."""
    try:
        # As JSON has it, with keys as text and no NaN, for which a turn should not be lost.
        value: dict[str, Any] = json.loads(json.dumps(message.to_dict()), parse_constant=lambda _: None)
        _to_message(value)
    except (ValueError, TypeError, AttributeError) as error:
        raise InvalidInputError("one of the messages is none that the framework can load; nothing was saved") from error
    return value
