"""How every integration reads and writes sessions: by name, and under the claims that it holds."""

import asyncio
import contextlib
import contextvars
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from sessiondb import Claim, ClaimLostError, InvalidInputError, NotFoundError, Session, SessionDBError, Store, aio

T = TypeVar("T")
Scope = str | Path

_MAX_HANDLES = 1024
_MAX_ENDED_BLOCKS = 64  # in one context, where they pile up if each is left in another


def fixed_scope(scope: str | os.PathLike[str]) -> Scope:
    """A path is made absolute, so that a later change of directory does not move the integration's sessions."""
    return Path(os.path.realpath(scope)) if isinstance(scope, os.PathLike) else scope


class Name(NamedTuple):
    """A session's name, as the integration gives it to the store."""

    scope: Scope
    id: str


@dataclass(eq=False)
class Block:
    """One `with` block of a claim, and the handle that writes under it."""

    claim: Claim
    # The object's open blocks on this name, oldest first. All but the last have lost their claims, or are ending.
    peers: "deque[Block]"
    handle: Session | None = None
    is_ending: bool = False  # and stays so
    was_held: bool = False  # whether it still had its claim when it ended

    def note_if_held(self) -> None:
        with contextlib.suppress(SessionDBError):  # in doubt, the claim counts as lost
            self.claim.session()
            self.was_held = True


# The blocks that the running code began under, innermost last. A task or a copied context keeps them after they end.
_begun_under: contextvars.ContextVar[tuple[Block, ...]] = contextvars.ContextVar("sessiondb_claims", default=())
# The block that the running write's run began under, where the integration knows its runs.
_run_under: contextvars.ContextVar[Block | None] = contextvars.ContextVar("sessiondb_run", default=None)


class StoreAccess:
    """One integration object's access to a store. Its methods are synchronous: call them in `aio.run`.

    Handles are cached, so that a read or a write is one transaction. Threads share them, so `work` must not rely on
    a handle's attributes without `refresh`, nor use `mutation`, which fails other threads' transactions.

    A write is checked against the claim whose block its `contextvars` context began under, so one that lost its claim
    never writes again. A caller that began under none uses the oldest open block. So does one whose block held its
    claim to the end, as it may be a worker or a client that serves the later blocks too.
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
        # Weak, so that no holder has to remove an entry that the next one may be using.
        self._open: weakref.WeakValueDictionary[Name, deque[Block]] = weakref.WeakValueDictionary()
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
        if cached := self.cached_writer(name):
            try:
                return work(cached)
            except NotFoundError:
                pass
        with self.db.transaction(id=id, scope=scope, as_one=True):
            return work(self.writer(name) or self.create(name))

    def change(self, id: str, work: Callable[[Session], T], *, scope: Scope) -> T | None:
        """Call `work` in a transaction, with an up-to-date handle that may write. None if there is no session."""
        with self.db.transaction(id=id, scope=scope, as_one=True):
            found = self.writer(Name(scope, id))
            return work(found) if found else None

    def delete(self, id: str, *, scope: Scope) -> bool:
        """Whether there was such a session. A claim on its name stays."""
        return bool(self.change(id, Session.delete, scope=scope))

    def open_block(self, name: Name, claim: Claim) -> Block:
        """Write under `claim`, until the block is removed from its `peers`."""
        block = Block(claim, self._open.setdefault(name, deque()))
        block.peers.append(block)
        outer = _begun_under.get()
        older = (each for each in outer[:-_MAX_ENDED_BLOCKS] if not each.is_ending)
        _begun_under.set((*older, *outer[-_MAX_ENDED_BLOCKS:], block))
        return block

    def block(self, name: Name) -> Block | None:
        """The open block that the caller is under, if any."""
        return next((block for block in self._blocks(name) if not block.is_ending), None)

    @contextlib.contextmanager
    def under(self, block: Block | None) -> Iterator[None]:
        """Write for a run that began under `block`, and so under no later one. None leaves it to the context."""
        token = _run_under.set(block)
        try:
            yield
        finally:
            _run_under.reset(token)

    def _blocks(self, name: Name) -> list[Block]:
        """The blocks that the caller may be in, oldest first."""
        if (peers := self._open.get(name)) is None:
            return []
        if (run := _run_under.get()) and run.peers is peers:
            return [run]
        own = next((block for block in reversed(_begun_under.get()) if block.peers is peers), None)
        return [own] if own and not own.was_held else list(peers)

    def cached_writer(self, name: Name) -> Session | None:
        """A handle that may be stale, which its write then finds."""
        if blocks := self._blocks(name):
            cached = None if blocks[0].is_ending else blocks[0].handle
        else:
            cached = self._handles.get(name)
        return cached if cached and not cached.owner else None  # only `get` tells whether an owner lives

    def _claimed(self, name: Name) -> Block | None:
        """The block that the caller writes under, with an up-to-date handle. Raises if its claim was lost."""
        for block in self._blocks(name):
            try:
                block.handle = block.claim.session()
                return block
            except ClaimLostError:
                if not block.was_held:
                    raise
        return None

    def writer(self, name: Name) -> Session | None:
        """The handle that may write. Call it in a transaction, so that the claim is not released before it is used."""
        if block := self._claimed(name):
            return block.handle
        return self._cache(name, self.db.get(name.id, scope=name.scope))

    def create(self, name: Name) -> Session:
        """Call it in the transaction in which `writer` found none."""
        if block := self._claimed(name):
            block.handle = created = block.claim.publish(protocol=self._protocol)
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
        self._entered: list[Block] = []

    def __enter__(self) -> Claim:
        scope, id = self._name() if callable(self._name) else self._name
        claim = self._access.db.claim(id, scope=scope, wait=self._wait, lease=self._lease)
        self._entered.append(self._access.open_block(Name(scope, id), claim))
        return claim

    def __exit__(self, *_: object) -> None:
        with self._releasing() as block, block.claim:
            block.note_if_held()

    async def __aenter__(self) -> aio.Claim:
        db = self._access.aio
        scope, id = await db.run(self._name) if callable(self._name) else self._name
        claim = await db.claim(id, scope=scope, wait=self._wait, lease=self._lease)
        self._entered.append(self._access.open_block(Name(scope, id), claim.sync))
        return claim

    async def __aexit__(self, *_: object) -> None:
        with self._releasing() as block:
            async with aio.Claim(block.claim):
                try:
                    await self._access.aio.run(block.note_if_held, writes=False)
                except asyncio.CancelledError:  # which must not make the claim count as lost
                    noting = asyncio.create_task(self._access.aio.run(block.note_if_held, writes=False))
                    while not noting.done():
                        with contextlib.suppress(asyncio.CancelledError):
                            await asyncio.wait([noting])
                    raise

    @contextlib.contextmanager
    def _releasing(self) -> Iterator[Block]:
        """Close the block only once its claim is released, or our own write in between would get `ClaimedError`."""
        blocks = _begun_under.get()
        # Several runs may share this object, and a block may be left in another context than it was entered in.
        block = next((each for each in reversed(blocks) if each in self._entered), self._entered[0])
        self._entered.remove(block)
        block.is_ending = True
        try:
            yield block
        finally:
            block.peers.remove(block)
            _begun_under.set(tuple(each for each in blocks if each is not block))
