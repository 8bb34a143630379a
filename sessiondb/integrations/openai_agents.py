"""`SessionDBSession`: conversation history for the OpenAI Agents SDK.

A conversation is the main branch of one session, with an entry for each item. To behave as the SDK's
`SQLiteSession` does, it uses three of the SDK's private hooks: see `get_items` and the two methods for compaction.
"""

import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from sessiondb import ConflictError, Entry, InvalidInputError, Session, Store, aio
from sessiondb.integrations import needs_extra, protocols
from sessiondb.integrations.access import ClaimContext, Name, StoreAccess, fixed_scope
from sessiondb.integrations.claude_lines import has_transcript

with needs_extra("openai-agents", "agents"):
    from agents import TResponseInputItem
    from agents.memory import SessionABC, SessionSettings, resolve_session_limit

__all__ = ["SessionDBSession"]

T = TypeVar("T")

_KIND = "an OpenAI conversation"
_NO_LIMIT = 2**31  # more than a branch holds


class _CompactionSnapshot(NamedTuple):
    """The newest items, as the SDK's compaction wants them."""

    items: list[Any]
    complete: bool  # nothing is older
    replace_suffix: Callable[[int, list[Any]], Awaitable[bool]]


class SessionDBSession(SessionABC):
    """For `Runner.run(agent, text, session=...)`. The session is created by its first item.

    `labels` are set, as by `Session.label`, along with the first items that this object adds.
    """

    def __init__(
        self,
        session_id: str,
        db: Store | aio.Store,
        *,
        scope: str | os.PathLike[str] = "",
        labels: Mapping[str, str | None] | None = None,
    ) -> None:
        if not isinstance(labels, Mapping | None):
            raise InvalidInputError(f"labels must be a dict, not {type(labels).__name__}")
        self.session_id = session_id
        self.session_settings: SessionSettings | None = SessionSettings()
        self._scope = fixed_scope(scope)
        self._access = StoreAccess(db)
        self._labels = dict(labels or {})
        self._labelled: str | None = None  # the uid of the session that was given them
        # The entry at which this object left the conversation. While it ends there, no other integration has taken
        # the session, and a write need not check.
        self._tip: str | None = None

    def claim(self, *, wait: float = 0.0, lease: float | None = None) -> ClaimContext:
        """For `async with` or `with`: until the block ends, only this object may write the conversation.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return self._access.claim(self.session_id, scope=self._scope, wait=wait, lease=lease)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first. None leaves it to `session_settings`; a negative one means all."""
        limit = resolve_session_limit(limit, self.session_settings)
        # Tell the runner of the limit, even through a wrapper, so that it drops outputs whose calls were cut off.
        if window := getattr(self, "_take_history_window", lambda: None)():
            window.limit = limit
        last = None if limit is None or not 0 <= limit < _NO_LIMIT else limit
        return await self._read(lambda session: _items(session, last))

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append all of them, or none."""
        if items:
            await self._access.aio.run(lambda: self._add(items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Remove and return the newest item. The next prune frees it, unless a fork has it."""
        return await self._access.aio.run(
            lambda: self._access.change(self.session_id, self._pop, scope=self._scope, fresh=False)
        )

    async def clear_session(self) -> None:
        """Remove every item, as `pop_item` does. The session stays, with its data and pages."""
        await self._change(_clear)

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[Any], bool] | None = None
    ) -> _CompactionSnapshot | None:
        """For automatic compaction. `prune_prefix` comes from `EncryptedSession`, and tells which items expired."""
        if self._is_customized():
            return None
        found = await self._read(lambda session: list(session.entries(last=limit)))

        async def replace_suffix(start: int, items: list[Any]) -> bool:
            def replace(session: Session) -> bool:
                return _replace_suffix(session, found[start:], items, prune_prefix)

            return bool(await self._change(replace))

        return _CompactionSnapshot(
            [entry.data for entry in found], not found or found[0].parent is None, replace_suffix
        )

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """For manual compaction: replace the whole history in one transaction. False leaves it to the SDK."""

        def work() -> None:
            with self._access.db.transaction(id=self.session_id, scope=self._scope):
                self._access.change(self.session_id, lambda session: _clear(_conversation(session)), scope=self._scope)
                if items:
                    self._add(items)

        if self._is_customized():
            return False
        self._tip = None
        await self._access.aio.run(work)
        return True

    def _is_customized(self) -> bool:
        """Whether a subclass has its own way to read or write items, which compaction must not go around."""
        names = "get_items", "add_items", "clear_session"
        return any(getattr(type(self), name) is not getattr(SessionDBSession, name) for name in names)

    def _add(self, items: list[TResponseInputItem]) -> None:
        def extend(session: Session) -> str:
            return session.extend(items, if_tip=tip)[-1].id

        if tip := self._tip:
            with contextlib.suppress(ConflictError):
                self._tip = self._access.write(self.session_id, extend, scope=self._scope)
                return
        name = Name(self._scope, self.session_id)
        with self._access.db.transaction(id=name.id, scope=name.scope):
            found = self._access.writer(name)
            session = _conversation(found) if found else self._access.create(name)
            if self._labels and session.uid != self._labelled:
                session.label(self._labels)
            added = session.extend(items)
        self._tip, self._labelled = added[-1].id, session.uid

    def _pop(self, session: Session) -> Any:
        last = next(session.entries(last=1), None)
        if not last or last.id != self._tip:
            session.refresh()
            _conversation(session)
        while last:
            session.set_branch("main", last.parent)
            session.trim()
            self._tip = last.parent if session.uid == self._labelled else None  # else `_add` has labels to set
            if last.data is not None:
                return last.data
            last = next(session.entries(last=1), None)
        return None

    async def _change(self, work: Callable[[Session], T]) -> T | None:
        self._tip = None
        return await self._access.aio.run(
            lambda: self._access.change(self.session_id, lambda found: work(_conversation(found)), scope=self._scope)
        )

    async def _read(self, read: Callable[[Session], list[Any]]) -> list[Any]:
        def checked(session: Session) -> list[Any]:
            protocols.require_unreserved(session, _KIND)
            return read(session)

        def work() -> list[Any]:
            with self._access.db.snapshot(id=self.session_id, scope=self._scope):
                return self._access.read(self.session_id, checked, scope=self._scope) or []

        return await self._access.aio.run(work, writes=False)


def _conversation(session: Session) -> Session:
    """The session, for writing. Raises `VersionError` if it is another integration's."""
    protocols.require_unreserved(session, _KIND)
    if has_transcript(session, session.branches()):
        raise protocols.wrong_kind(session, _KIND, "a Claude transcript")
    return session


def _items(session: Session, last: int | None) -> list[Any]:
    """As for `SQLiteSession`, a JSON null is no item, and does not count towards `last`."""
    found = [entry.data for entry in session.entries(last=last)]
    if None not in found:
        return found
    newest_first = (entry.data for entry in session.entries(reverse=True) if entry.data is not None)
    return list(itertools.islice(newest_first, last))[::-1]


def _clear(session: Session) -> None:
    session.delete_branch("main")
    session.trim()


def _replace_suffix(
    session: Session, suffix: list[Entry], items: list[Any], is_expired: Callable[[Any], bool] | None
) -> bool:
    """False, and nothing changes, unless the conversation still ends with `suffix`."""
    if not suffix or list(session.entries(last=len(suffix))) != suffix:
        return False
    session.set_branch("main", suffix[0].parent)
    if is_expired and (oldest := next(session.entries(), None)) and is_expired(oldest.data):
        # A branch's first entries cannot be removed, so the unexpired ones are written again.
        items = [*itertools.dropwhile(is_expired, (entry.data for entry in session.entries())), *items]
        session.set_branch("main", None)
    session.extend(items)
    session.trim()
    return True
