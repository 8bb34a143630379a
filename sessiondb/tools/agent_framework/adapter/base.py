"""What the provider and the store share: claims, and which stored session an `AgentSession` is of."""

import os
import weakref
from collections.abc import Callable
from typing import TypeVar

from agent_framework import AgentSession

from sessiondb import NotFoundError, RefusedError, Session, Store, aio
from sessiondb.adapting import protocols
from sessiondb.adapting.access import ClaimContext, Scope, StoreAccess, fixed_scope
from sessiondb.tools.agent_framework.layout import KIND, PROTOCOL, is_intact

T = TypeVar("T")
Address = tuple[str | Store, Scope, str]  # a store's location, or one in memory itself; a scope; an id

# A run writes through several objects, which must all be under the claim that any of them took.
_accesses: weakref.WeakValueDictionary[Store | aio.Store, StoreAccess] = weakref.WeakValueDictionary()
# An `AgentSession` outlives a run, as while it waits for an approval, and must not bring back what it was of.
_uids: weakref.WeakKeyDictionary[AgentSession, dict[Address, str]] = weakref.WeakKeyDictionary()


class Base:
    """The sessions of one scope. `_read` and `_write` are synchronous: call them in `aio.run`."""

    def __init__(self, db: Store | aio.Store, scope: str | os.PathLike[str]) -> None:
        access = StoreAccess(db, protocol=PROTOCOL)
        self._access, self._scope = _accesses.setdefault(db, access), fixed_scope(scope)

    def claim(self, session_id: str, *, wait: float = 0.0, lease: float | None = None) -> ClaimContext:
        """For `async with` or `with`: until the block ends, only the providers and stores on this `db` may write.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return self._access.claim(session_id, scope=self._scope, wait=wait, lease=lease)

    def _read(self, id: str, holder: AgentSession | None, work: Callable[[Session], T]) -> T | None:
        def checked(session: Session) -> tuple[str, T | None]:
            return session.uid, work(session) if is_ours(session) else None

        uid, result = self._access.read(id, checked, scope=self._scope) or (None, None)
        self._require_same(id, holder, uid)
        self._bind(id, holder, uid)
        return result

    def _write(self, id: str, holder: AgentSession | None, work: Callable[[Session], T]) -> T:
        """In one transaction, which first creates the session if there is none."""

        def checked(session: Session) -> tuple[str, T]:
            with self._access.db.transaction(id=id, scope=self._scope, as_one=True):
                self._require_same(id, holder, session.uid)
                if not is_ours(session):
                    session.set_protocol(PROTOCOL)
                return session.uid, work(session)

        uid, result = self._access.write(id, checked, scope=self._scope)
        self._bind(id, holder, uid)
        return result

    def _address(self, id: str) -> Address:
        db = self._access.db
        return db if db.location == ":memory:" else db.location, self._scope, id

    def _bind(self, id: str, holder: AgentSession | None, uid: str | None) -> None:
        if holder is not None and uid:
            _uids.setdefault(holder, {})[self._address(id)] = uid

    def _require_same(self, id: str, holder: AgentSession | None, uid: str | None) -> None:
        if holder is not None and _uids.get(holder, {}).get(self._address(id), uid) != uid:
            raise deleted(id)


def is_ours(session: Session) -> bool:
    """False for an empty session, which a write makes one. Raises `VersionError` for any other."""
    if session.protocol != PROTOCOL:
        session.refresh()  # raises if the handle is stale, and the name is then looked up again
    return protocols.is_ours(session, PROTOCOL, KIND)


def require_intact(given: object, stored: object) -> None:
    if stored != given and not is_intact(given, stored):
        raise RefusedError(
            "the policy would change a session's id, a file or another part that is no text; "
            "nothing was saved, so narrow the rule, or add the field to `keep`"
        )


def deleted(id: str) -> NotFoundError:
    return NotFoundError(
        f"session {id!r} was deleted or moved since this AgentSession used it; a new one starts afresh"
    )
