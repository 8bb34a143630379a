"""`Claim`: the exclusive right to a name."""

from typing import Any, Self

from sessiondb import arguments
from sessiondb.core.claims import OwnClaim, lost
from sessiondb.core.lifecycle import find_visible, insert_session, taken
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.process import ProcessId
from sessiondb.rows import claims, sessions
from sessiondb.session import Session


class Claim:
    """The exclusive right to a name, from `Store.claim`. It lasts until it is released, or its store ends."""

    def __init__(self, core: Core, claim: OwnClaim) -> None:
        self._core, self._claim = core, claim
        core.claims.end_with(self, claim)

    @property
    def id(self) -> str:
        return self._claim.name.id

    @property
    def scope(self) -> str:
        return self._claim.name.scope

    def publish(
        self, data: dict[str, Any] | None = None, *, owner: int | ProcessId | None = None, protocol: int = 0
    ) -> Session:
        """Create the session of this name. Raises `ExistsError` if there is one.

        The handle writes under this claim until that is released, and is an ordinary one afterwards.
        """
        admission = self._core.admission(self.scope)
        text = admission.data({} if data is None else data)
        process, protocol = arguments.owner(owner), arguments.count(protocol, "protocol")
        admission.origin(process)
        name = self._claim.name

        def work(tx: Transaction) -> Session:
            self._core.claims.require_held(tx, self._claim)
            if find_visible(tx, name):
                raise taken(name)
            row = insert_session(tx, name, text, owner=process, parent=None, protocol=protocol)
            return Session(self._core, tx, row, claim=self._claim)

        return self._core.write(work, admission, name)

    def session(self) -> Session | None:
        """The session that the name has, if any, as a handle that writes under this claim like `publish`'s."""

        def work(tx: Transaction) -> Session | None:
            self._core.claims.require_held(tx, self._claim)
            row = find_visible(tx, self._claim.name)
            return Session(self._core, tx, row, claim=self._claim) if row else None

        name = self._claim.name
        if not self._claim.is_held and not self._core.engine.closed:  # then there is no need to ask
            raise lost(name)
        return self._core.read(work, name, [claims.token_query(name), *sessions.handle_queries(name)])

    def release(self) -> None:
        """End the claim. Doing so again, or after it was lost, does nothing."""
        self._core.claims.release(self._claim)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<Claim {self._claim.name}{'' if self._claim.is_held else ', ended'}>"
