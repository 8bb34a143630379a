"""`SessionDBSessionStore`: an `AgentSession`, as two pages."""

import contextvars
import copy
import hashlib
import os
import warnings
import weakref
from collections import Counter
from collections.abc import Mapping
from typing import Any

from agent_framework import AgentSession, InMemoryHistoryProvider, SessionStore

from sessiondb import ConflictError, CorruptError, InvalidInputError, Session, Store, aio
from sessiondb.adapting.protocols import is_empty
from sessiondb.tools.agent_framework.adapter.base import Address, Base, deleted, is_ours, require_intact
from sessiondb.tools.agent_framework.layout import MESSAGES_PAGE, PAGES, SESSION_PAGE

_IN_MEMORY = InMemoryHistoryProvider.DEFAULT_SOURCE_ID
_MAX_SEEN, _MAX_MISSES = 16, 1024

# Digests of what was stored when each `AgentSession` was got or set, and when the running code last got or set any.
# The second is for an `AgentSession` that the caller made itself, as it does when `get` finds none.
_based_on: weakref.WeakKeyDictionary[AgentSession, dict[Address, str]] = weakref.WeakKeyDictionary()
_seen: contextvars.ContextVar[tuple[tuple[Address, str], ...]] = contextvars.ContextVar("sessiondb_seen", default=())

with warnings.catch_warnings():  # a subclass warns as it is defined, also those who import only the provider
    warnings.filterwarnings("ignore", r".*\bexperimental\b", FutureWarning)

    class _SessionStore(SessionStore): ...


class SessionDBSessionStore(Base, _SessionStore):
    """Keeps an `AgentSession` in the session of that id, beside the history if it is the `AgentSession`'s own."""

    def __init__(self, db: Store | aio.Store, *, scope: str | os.PathLike[str] = "") -> None:
        super().__init__(db, scope)
        self._misses: Counter[str] = Counter()  # by id, the calls of `get` that found none and await their `set`

    async def get(self, session_id: str) -> AgentSession | None:
        self.validate_session_id(session_id)

        def load(stored: Session) -> tuple[AgentSession | None, str]:
            with self._access.db.snapshot():
                pages = _pages(stored)
            digest = _digest(pages)
            self._bind(session_id, session := _from_pages(session_id, pages), stored.uid)
            return session, digest

        found = await self._access.aio.run(lambda: self._read(session_id, None, load), writes=False)
        session, digest = found or (None, _digest({}))
        if session is None:
            if len(self._misses) >= _MAX_MISSES:
                self._misses.clear()
            self._misses[session_id] += 1
        self._note(session_id, session, digest)
        return session

    async def set(self, session_id: str, session: AgentSession) -> None:
        """Raises `ConflictError` if another has been set since the caller's `get`, and `NotFoundError` if deleted."""
        self.validate_session_id(session_id)
        pages, address = _to_pages(session_id, session), self._address(session_id)
        based_on = _based_on.get(session, {}).get(address)
        expected = based_on or dict(_seen.get()).get(address)
        if not based_on and self._misses[session_id]:  # its `get` may have run in another task
            self._misses -= Counter([session_id])
            expected = expected or _digest({})

        def replace(stored: Session) -> str:
            old = _pages(stored)
            if based_on and not old:
                raise deleted(session_id)
            if old and expected not in (None, _digest(old)):
                raise ConflictError(
                    f"the AgentSession {session_id!r} has been changed since it was read, and was not replaced; "
                    "get it again, and hold claim() from there to set() so that runs take turns"
                )
            for name in old.keys() - pages.keys():
                del stored.pages[name]
            new = {name: stored.pages.put(name, value).value for name, value in pages.items()}
            for name, value in pages.items():
                require_intact(value, new[name])
            return _digest(new)

        digest = await self._access.aio.run(lambda: self._write(session_id, session, replace))
        self._note(session_id, session, digest)

    async def delete(self, session_id: str) -> None:
        """A provider's history stays, as with the framework's stores. The session goes if it has nothing else."""
        self.validate_session_id(session_id)

        def remove(stored: Session) -> None:
            if is_ours(stored):
                stored.pages.delete(SESSION_PAGE)
                stored.pages.delete(MESSAGES_PAGE)
                if is_empty(stored) and not stored.data:
                    stored.delete()

        await self._access.aio.run(lambda: self._access.change(session_id, remove, scope=self._scope))

    def _note(self, id: str, session: AgentSession | None, digest: str) -> None:
        address = self._address(id)
        if session is not None:
            _based_on.setdefault(session, {})[address] = digest
        _seen.set(((address, digest), *(each for each in _seen.get() if each[0] != address))[:_MAX_SEEN])


def _pages(stored: Session) -> dict[str, Any]:
    return {page.name: page.value for page in stored.pages.scan(PAGES) if page.name in (SESSION_PAGE, MESSAGES_PAGE)}


def _digest(pages: dict[str, Any]) -> str:
    """Not their revisions, since a run that sets what was there already takes nothing from another."""
    return hashlib.sha256(ascii(sorted(pages.items())).encode()).hexdigest()


def _to_pages(id: str, session: AgentSession) -> dict[str, Any]:
    if type(session) is not AgentSession:
        raise InvalidInputError(f"session must be an AgentSession, and no subclass, not {type(session).__name__}")
    value = session.to_dict()
    if isinstance(service_id := session.service_session_id, Mapping):
        value["service_session_id"] = copy.deepcopy(dict(service_id))
    if value["session_id"] == id:  # so that a fork or a move goes on with its own history
        del value["session_id"]
    if isinstance(history := value["state"].get(_IN_MEMORY), dict) and "messages" in history:
        return {MESSAGES_PAGE: history.pop("messages"), SESSION_PAGE: value}
    return {SESSION_PAGE: value}


def _from_pages(id: str, pages: dict[str, Any]) -> AgentSession | None:
    if SESSION_PAGE not in pages:
        return None
    try:
        value = {"session_id": id, **pages[SESSION_PAGE]}
        if MESSAGES_PAGE in pages:
            value["state"][_IN_MEMORY]["messages"] = pages[MESSAGES_PAGE]
        return AgentSession.from_dict(value)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise CorruptError(
            f"the pages under {PAGES!r} of session {id!r} are no AgentSession that the framework can load; "
            "see whether a type in its state has changed, or delete it from the store to keep only the history"
        ) from error
