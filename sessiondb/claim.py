"""`Claim`: the exclusive right to a name."""

from typing import Any, Self

from sessiondb import arguments
from sessiondb.core.claims import Grip, Hold
from sessiondb.core.shared import Core, find_visible, insert_session, taken
from sessiondb.engine import Transaction
from sessiondb.process import ProcessId
from sessiondb.session import Session


class Claim:
    """From `Store.claim`. It lasts until it is released, the store is closed, or this process ends."""

    def __init__(self, core: Core, hold: Hold) -> None:
        self._core = core
        self._hold = hold
        self._grip = Grip(core.holds, hold)

    @property
    def id(self) -> str:
        return self._hold.name.id

    @property
    def scope(self) -> str:
        return self._hold.name.scope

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
        name = self._hold.name

        def work(tx: Transaction) -> Session:
            self._core.holds.require_held(tx, self._hold)
            if find_visible(tx, name):
                raise taken(name)
            row = insert_session(tx, name, text, owner=process, parent=None, protocol=protocol)
            return Session(self._core, tx, row, hold=self._hold)

        return self._core.write(work, admission, name)

    def session(self) -> Session | None:
        """The session that the name has, if any, as a handle that writes under this claim like `publish`'s."""

        def work(tx: Transaction) -> Session | None:
            self._core.holds.require_held(tx, self._hold)
            row = find_visible(tx, self._hold.name)
            return Session(self._core, tx, row, hold=self._hold) if row else None

        return self._core.read(work)

    def release(self) -> None:
        """End the claim. Doing so again, or after it was lost, does nothing."""
        self._grip.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<Claim {self._hold.name}{'' if self._hold.is_held else ', ended'}>"
