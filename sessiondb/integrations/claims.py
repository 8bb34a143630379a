"""What the integrations share: a store in both forms, the claims held for runs, and the handle for a name."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from sessiondb import Claim, ClaimLostError, InvalidInputError, NotFoundError, Session, Store, aio

T = TypeVar("T")

_HANDLES_KEPT = 1024


@contextlib.contextmanager
def needs_extra(extra: str, *packages: str) -> Iterator[None]:
    """Around the imports of a framework, whose top-level `packages` the extra installs."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in packages:
            raise
        raise ImportError(
            f"this integration needs sessiondb's {extra!r} extra, and {error.name} is missing or too old; "
            f"install sessiondb again from where you got it, with [{extra}]",
            name=error.name,
        ) from error


class Name(NamedTuple):
    scope: str
    id: str


class _Held:
    """A claim, and the handle that writes under it."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.handle: Session | None = None
        self.is_ending = False


class Sessions:
    """The sessions of one integration object, by name. Its methods are synchronous: call them in `aio.run`.

    Handles are kept, so that a read or a write is one transaction, and are shared between threads. So `work` must not
    rely on a handle's attributes without `refresh`, nor use `mutation`, which fails other threads' transactions.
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
        # A waiter may get a name before its last holder is forgotten. This way neither needs a lock.
        self._held: set[_Held] = set()
        self._last_held: weakref.WeakValueDictionary[Name, _Held] = weakref.WeakValueDictionary()
        self._handles: dict[Name, Session] = {}

    def claim(self, id: str, *, scope: str, wait: float, lease: float | None) -> "Claiming":
        if id is None:  # which the store would take as a request for a free number
            raise InvalidInputError("a claim needs the session's id")
        return Claiming(self, Name(scope, id), wait, lease)

    def read(self, id: str, work: Callable[[Session], T], *, scope: str) -> T | None:
        """What `work` returns, or None if there is no such session. It is called again if its handle was stale."""
        name = Name(scope, id)
        if (kept := self._handles.get(name)) and not kept.owner:  # only `get` tells whether an owner lives
            try:
                return work(kept)
            except NotFoundError:
                pass
        with self.db.snapshot():
            found = self._keep(name, self.db.get(id, scope=scope))
            return work(found) if found else None

    def write(self, id: str, work: Callable[[Session], T], *, scope: str, data: dict[str, Any] | None = None) -> T:
        """Call `work` with the handle that may write, first creating the session with `data` if there is none.

        `work` is called again if its handle was stale, so it must be one write or one transaction.
        """
        name = Name(scope, id)
        if kept := self._kept_writer(name):
            try:
                return work(kept)
            except NotFoundError:
                pass
        with self.db.transaction():
            return work(self._writer(name) or self._create(name, data))

    def change(self, id: str, work: Callable[[Session], T], *, scope: str) -> T | None:
        """Call `work` once, in a transaction, with an up-to-date handle that may write. None if there is no session."""
        with self.db.transaction():
            found = self._writer(Name(scope, id))
            return work(found) if found else None

    def delete(self, id: str, *, scope: str) -> bool:
        """Whether there was such a session. A claim on its name goes on."""
        return bool(self.change(id, Session.delete, scope=scope))

    def hold(self, claim: Claim) -> _Held:
        """For `Claiming`: write under `claim` until `forget`."""
        self._held.add(held := _Held(claim))
        self._last_held[Name(claim.scope, claim.id)] = held
        return held

    def forget(self, held: _Held) -> None:
        self._held.discard(held)

    def _claim_on(self, name: Name) -> _Held | None:
        held = self._last_held.get(name)
        return held if held in self._held else None

    def _kept_writer(self, name: Name) -> Session | None:
        held = self._claim_on(name)
        return held.handle if held else self._handles.get(name)

    def _writer(self, name: Name) -> Session | None:
        """Inside a transaction, so that a claim which is found cannot be released before it is used."""
        if held := self._claim_on(name):
            try:
                held.handle = held.claim.session()
                return held.handle
            except ClaimLostError:
                if not held.is_ending:
                    raise
                self.forget(held)
        return self._keep(name, self.db.get(name.id, scope=name.scope))

    def _create(self, name: Name, data: dict[str, Any] | None) -> Session:
        if held := self._claim_on(name):
            held.handle = created = held.claim.publish(data, protocol=self._protocol)
        else:
            self._keep(name, created := self.db.create(name.id, scope=name.scope, data=data, protocol=self._protocol))
        return created

    def _keep(self, name: Name, handle: Session | None) -> Session | None:
        if len(self._handles) >= _HANDLES_KEPT:
            self._handles.clear()
        if handle:
            self._handles[name] = handle
        else:
            self._handles.pop(name, None)
        return handle


class Claiming:
    """Holds a name's claim for a `with` or `async with` block. Meanwhile its integration object writes under it."""

    def __init__(self, sessions: Sessions, name: Name | Callable[[], Name], wait: float, lease: float | None) -> None:
        """`name` is a function where it takes the store to tell."""
        self._sessions, self._name, self._wait, self._lease = sessions, name, wait, lease
        self._entered: list[_Held] = []

    def __enter__(self) -> None:
        scope, id = self._name() if callable(self._name) else self._name
        claim = self._sessions.db.claim(id, scope=scope, wait=self._wait, lease=self._lease)
        self._entered.append(self._sessions.hold(claim))

    def __exit__(self, *_: object) -> None:
        with self._ending() as claim:
            claim.release()

    async def __aenter__(self) -> None:
        db = self._sessions.aio
        scope, id = await db.run(self._name) if callable(self._name) else self._name
        claim = await db.claim(id, scope=scope, wait=self._wait, lease=self._lease)
        self._entered.append(self._sessions.hold(claim.sync))

    async def __aexit__(self, *_: object) -> None:
        with self._ending() as claim:
            await aio.Claim(claim).release()

    @contextlib.contextmanager
    def _ending(self) -> Iterator[Claim]:
        """The claim stays known until it has ended, or a write in between would find it in its way."""
        held = self._entered.pop(0)
        held.is_ending = True
        try:
            yield held.claim
        finally:
            self._sessions.forget(held)
