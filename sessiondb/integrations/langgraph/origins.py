"""Which session each run began in, so that a run whose thread was deleted cannot bring it back.

LangGraph gives a saver no id for a run. But every write names the checkpoint that it follows, and so leads back to the
one that the run read. Sessions go by their uids.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from sessiondb.integrations.langgraph.memory import shorten

K = TypeVar("K")
V = TypeVar("V")

_MOST = 20_000


class _Origin(NamedTuple):
    """The session that a checkpoint is in, or was meant for."""

    uid: str
    is_stored: bool


class Origins:
    """What one saver has seen. It forgets the oldest."""

    def __init__(self) -> None:
        self._checkpoints: OrderedDict[tuple[str, str], _Origin] = OrderedDict()
        self._threads: OrderedDict[str, str] = OrderedDict()
        self._made_ahead: OrderedDict[str, str] = OrderedDict()

    def of_checkpoints(self, thread_id: str, ids: Sequence[str]) -> str | None:
        """The session of the first that is known."""
        return next((origin.uid for id in ids if (origin := self._checkpoints.get((thread_id, id)))), None)

    def of_thread(self, thread_id: str) -> str | None:
        """The session that it was when a run last began or wrote."""
        return self._threads.get(thread_id)

    def was_stored(self, thread_id: str, checkpoint_id: str) -> bool:
        origin = self._checkpoints.get((thread_id, checkpoint_id))
        return bool(origin and origin.is_stored)

    def was_made_ahead(self, thread_id: str, uid: str) -> bool:
        return self._made_ahead.get(thread_id) == uid

    def note_checkpoint(self, thread_id: str, id: str, uid: str | None, *, is_stored: bool = True) -> None:
        _note(self._checkpoints, (thread_id, id), _Origin(uid, is_stored) if uid else None)

    def note_thread(self, thread_id: str, uid: str | None) -> None:
        _note(self._threads, thread_id, uid)

    def note_made_ahead(self, thread_id: str, uid: str) -> None:
        """That session was created by a write which follows a checkpoint that was yet to come."""
        _note(self._made_ahead, thread_id, uid)


def _note(known: "OrderedDict[K, V]", key: K, value: V | None) -> None:
    """None forgets."""
    known.pop(key, None)
    if value:
        known[key] = value
        shorten(known, _MOST)
