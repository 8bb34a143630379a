"""`SessionDBSession`: conversation history for the OpenAI Agents SDK.

A conversation is the main branch of one session, an entry an item.
"""

import itertools
import os
from typing import Any

from sessiondb import Session, Store, aio
from sessiondb.integrations.claims import Claiming, Sessions, needs_extra

with needs_extra("openai-agents", "agents"):
    from agents import TResponseInputItem
    from agents.memory import SessionSettings, resolve_session_limit

__all__ = ["SessionDBSession"]

_Item = dict[str, Any]

_MORE_THAN_A_BRANCH_HOLDS = 2**31


class SessionDBSession:
    """For `Runner.run(agent, text, session=...)`. The session is created by its first item."""

    def __init__(self, session_id: str, db: Store | aio.Store, *, scope: str | os.PathLike[str] = "") -> None:
        self.session_id = session_id
        self.session_settings: SessionSettings | None = SessionSettings()
        self._scope = os.path.realpath(scope) if isinstance(scope, os.PathLike) else scope
        self._sessions = Sessions(db)

    def claim(self, *, wait: float = 0.0, lease: float | None = None) -> Claiming:
        """For `async with` or `with`: until the block ends, only this object may write the conversation.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return self._sessions.claim(self.session_id, scope=self._scope, wait=wait, lease=lease)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first; fewer if they would begin with something cut off from its start."""
        limit = resolve_session_limit(limit, self.session_settings)
        wanted = _MORE_THAN_A_BRANCH_HOLDS if limit is None else min(limit, _MORE_THAN_A_BRANCH_HOLDS)

        def read(session: Session) -> list[Any]:
            items = [entry.data for entry in session.entries(last=None if limit is None else wanted + 1)]
            if len(items) <= wanted:
                return items
            before, *window = [item if isinstance(item, dict) else {} for item in items]
            return items[1 + _start(before, window) :]

        def work() -> list[Any]:
            with self._sessions.db.snapshot():
                return self._sessions.read(self.session_id, read, scope=self._scope) or []

        return await self._sessions.aio.run(work, writes=False) if wanted > 0 else []

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append all of them, or none."""

        def work() -> None:
            self._sessions.write(self.session_id, lambda session: session.extend(items), scope=self._scope)

        if items:
            await self._sessions.aio.run(work)

    async def pop_item(self) -> TResponseInputItem | None:
        """Remove and return the newest item. The next prune frees it, unless a fork has it."""
        return await self._sessions.aio.run(lambda: self._sessions.change(self.session_id, _pop, scope=self._scope))

    async def clear_session(self) -> None:
        """Remove every item, as `pop_item` does. The session stays, with its data and pages."""
        await self._sessions.aio.run(lambda: self._sessions.change(self.session_id, _clear, scope=self._scope))


def _pop(session: Session) -> Any:
    for entry in session.entries(last=1):
        session.set_branch("main", entry.parent)
        session.trim()
        return entry.data
    return None


def _clear(session: Session) -> None:
    session.delete_branch("main")
    session.trim()


def _start(before: _Item, window: list[_Item]) -> int:
    """Where a history that a model will accept begins, in a window that was cut off from the item `before`."""
    start, calls = _split_response(before, window), set[str]()
    for index, item in itertools.islice(enumerate(window), start, None):
        if _is_prompt(item):  # a late output is not worth the turns before it; the runner drops that one alone
            break
        if _calls_needed(item) <= calls:
            calls |= _calls_made(item)
        else:
            start, calls = index + 1, set()
    if start < len(window):
        return start
    # The runner also reads a short tail in mid-turn, to tell whether an interrupted write landed. Leave it all we can.
    return len(list(itertools.takewhile(_calls_needed, window)))


def _split_response(before: _Item, window: list[_Item]) -> int:
    """How many leading items are calls, or come with calls, whose reasoning may have been cut off.

    The service refuses those. A message alone can stay, as the runner then sends it without its id.
    """
    rest = list(itertools.takewhile(_is_from_model, window)) if _is_from_model(before) else []
    return len(rest) if any("role" not in item and item["type"] != "reasoning" for item in rest) else 0


def _is_prompt(item: _Item) -> bool:
    return item.get("role") not in (None, "assistant")


def _is_from_model(item: _Item) -> bool:
    if "role" in item:
        return not _is_prompt(item)
    return _type(item).endswith("_call") or _type(item) in ("reasoning", "program", "mcp_approval_request")


def _calls_made(item: _Item) -> set[str]:
    if _type(item) == "mcp_approval_request":
        return _ids(item.get("id"))
    if _type(item) == "tool_search_call":
        return _ids(item.get("call_id") or "tool_search")
    return _ids(item.get("call_id")) if _is_from_model(item) else set()


def _calls_needed(item: _Item) -> set[str]:
    """The ids of the calls, approval requests and programs that must come before the item."""
    caller = item.get("caller")
    needed = _ids(item.get("approval_request_id"), caller.get("caller_id") if isinstance(caller, dict) else None)
    if _type(item) == "tool_search_output":  # a search that the service ran has no id
        return needed | _ids(item.get("call_id") or "tool_search")
    if _type(item) == "local_shell_call_output":  # the service has its call's id in `id`, the runner in `call_id`
        return needed | _ids(item.get("call_id") or item.get("id"))
    return needed | _ids(item.get("call_id")) if _type(item).endswith("_output") else needed


def _type(item: _Item) -> str:
    return str(item.get("type", ""))


def _ids(*values: object) -> set[str]:
    return {value for value in values if isinstance(value, str)}
