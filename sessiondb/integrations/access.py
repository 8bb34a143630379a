"""How every integration reads and writes sessions: by name, and under the claims that it holds."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from sessiondb import Claim, ClaimLostError, InvalidInputError, NotFoundError, Session, Store, aio

T = TypeVar("T")
Scope = str | Path

_MAX_HANDLES = 1024


def fixed_scope(scope: str | os.PathLike[str]) -> Scope:
    """A path is made absolute, so that a later change of directory does not move the integration's sessions."""
    return Path(os.path.realpath(scope)) if isinstance(scope, os.PathLike) else scope


class Name(NamedTuple):
    """A session's name, as the integration gives it to the store."""

    scope: Scope
    id: str


@dataclass(eq=False)
class _ActiveClaim:
    """A claim, and the handle that writes under it."""

    claim: Claim
    handle: Session | None = None
    is_releasing: bool = False


class StoreAccess:
    """One integration object's access to a store. Its methods are synchronous: call them in `aio.run`.

    Handles are cached, so that a read or a write is one transaction. Threads share them, so `work` must not rely on
    a handle's attributes without `refresh`, nor use `mutation`, which fails other threads' transactions.
    """

    def __init__(self, db: Store | aio.Store, *, protocol: int = 0) -> None:
        """`protocol` is given to the sessions that this object creates."""
        if not isinstance(db, Store | aio.Store):
            raise InvalidInputError(
                f"db must be a sessiondb.Store or a sessiondb.aio.Store, not {type(db).__name__}; connect first"
            )
        self.aio = db if isinstance(db, aio.Store) else aio.Store(db)
        self.db = self.aio.sync
        self._protocol = protocol
        # A waiter may claim a name before the last holder has removed its claim. So a holder removes it only
        # from `_active`, which cannot drop the waiter's entry in `_latest` and needs no lock.
        self._active: set[_ActiveClaim] = set()
        self._latest: weakref.WeakValueDictionary[Name, _ActiveClaim] = weakref.WeakValueDictionary()
        self._handles: dict[Name, Session] = {}

    def claim(self, id: str, *, scope: Scope, wait: float, lease: float | None) -> "ClaimContext":
        if id is None:  # which the store would take as a request for a free number
            raise InvalidInputError("a claim needs the session's id")
        return ClaimContext(self, Name(scope, id), wait, lease)

    def read(self, id: str, work: Callable[[Session], T], *, scope: Scope) -> T | None:
        """What `work` returns, or None if there is no such session. It is called again if its handle was stale."""
        name = Name(scope, id)
        if (cached := self._handles.get(name)) and not cached.owner:  # only `get` tells whether an owner lives
            try:
                return work(cached)
            except NotFoundError:
                pass
        with self.db.snapshot(id=id, scope=scope):
            found = self._cache(name, self.db.get(id, scope=scope))
            return work(found) if found else None

    def write(self, id: str, work: Callable[[Session], T], *, scope: Scope) -> T:
        """Call `work` with the handle that may write, first creating the session if there is none.

        `work` is called again if its handle was stale, so it must be one write or one transaction.
        """
        name = Name(scope, id)
        if cached := self._cached_writer(name):
            try:
                return work(cached)
            except NotFoundError:
                pass
        with self.db.transaction(id=id, scope=scope):
            return work(self.writer(name) or self.create(name))

    def change(self, id: str, work: Callable[[Session], T], *, scope: Scope, fresh: bool = True) -> T | None:
        """Call `work` in a transaction, with an up-to-date handle that may write. None if there is no session.

        Unless `fresh`, it may be a cached handle, and `work` is called again if that was stale.
        """
        name = Name(scope, id)
        with self.db.transaction(id=id, scope=scope):
            if not fresh and (cached := self._cached_writer(name)):
                with contextlib.suppress(NotFoundError):
                    return work(cached)
            found = self.writer(name)
            return work(found) if found else None

    def delete(self, id: str, *, scope: Scope) -> bool:
        """Whether there was such a session. A claim on its name stays."""
        return bool(self.change(id, Session.delete, scope=scope))

    def add_claim(self, name: Name, claim: Claim) -> _ActiveClaim:
        """Write under `claim` until `remove_claim`."""
        self._active.add(active := _ActiveClaim(claim))
        self._latest[name] = active
        return active

    def remove_claim(self, active: _ActiveClaim) -> None:
        self._active.discard(active)

    def _claim_on(self, name: Name) -> _ActiveClaim | None:
        active = self._latest.get(name)
        return active if active in self._active else None

    def _cached_writer(self, name: Name) -> Session | None:
        active = self._claim_on(name)
        cached = active.handle if active else self._handles.get(name)
        return cached if cached and not cached.owner else None  # only `get` tells whether an owner lives

    def writer(self, name: Name) -> Session | None:
        """The handle that may write. Call it in a transaction, so that the claim is not released before it is used."""
        if active := self._claim_on(name):
            try:
                active.handle = active.claim.session()
                return active.handle
            except ClaimLostError:
                if not active.is_releasing:
                    raise
                self.remove_claim(active)
        return self._cache(name, self.db.get(name.id, scope=name.scope))

    def create(self, name: Name) -> Session:
        """Call it in the transaction in which `writer` found none."""
        if active := self._claim_on(name):
            active.handle = created = active.claim.publish(protocol=self._protocol)
        else:
            self._cache(name, created := self.db.create(name.id, scope=name.scope, protocol=self._protocol))
        return created

    def _cache(self, name: Name, handle: Session | None) -> Session | None:
        if len(self._handles) >= _MAX_HANDLES:
            self._handles.clear()
        if handle:
            self._handles[name] = handle
        else:
            self._handles.pop(name, None)
        return handle


class ClaimContext:
    """Holds a name's claim for a `with` or `async with` block. Meanwhile its integration object writes under it.

    The block gets the `Claim`, or the `aio.Claim`, whose `session` and `publish` give handles that may write too.
    """

    def __init__(self, access: StoreAccess, name: Name | Callable[[], Name], wait: float, lease: float | None) -> None:
        """`name` may be a function, if it has to be looked up in the store."""
        self._access, self._name, self._wait, self._lease = access, name, wait, lease
        self._entered: list[_ActiveClaim] = []

    def __enter__(self) -> Claim:
        scope, id = self._name() if callable(self._name) else self._name
        claim = self._access.db.claim(id, scope=scope, wait=self._wait, lease=self._lease)
        self._entered.append(self._access.add_claim(Name(scope, id), claim))
        return claim

    def __exit__(self, *_: object) -> None:
        with self._releasing() as claim:
            claim.release()

    async def __aenter__(self) -> aio.Claim:
        db = self._access.aio
        scope, id = await db.run(self._name) if callable(self._name) else self._name
        claim = await db.claim(id, scope=scope, wait=self._wait, lease=self._lease)
        self._entered.append(self._access.add_claim(Name(scope, id), claim.sync))
        return claim

    async def __aexit__(self, *_: object) -> None:
        with self._releasing() as claim:
            await aio.Claim(claim).release()

    @contextlib.contextmanager
    def _releasing(self) -> Iterator[Claim]:
        """Remove the claim only once it is released, or our own write in between would get `ClaimedError`."""
        active = self._entered.pop(0)
        active.is_releasing = True
        try:
            yield active.claim
        finally:
            self._access.remove_claim(active)
