"""Tasks' writes that found no thread. Only a checkpoint makes one, so they wait in memory for theirs.

Under `durability="async"` they may overtake a thread's first checkpoint, and are stored with it. If it never comes,
nothing could have read them. A write to a deleted thread looks the same, and is never stored.
"""

import weakref
from collections import OrderedDict

from sessiondb import Store
from sessiondb.adapting.access import Name
from sessiondb.tools.langgraph.adapter.layout import Write
from sessiondb.tools.langgraph.adapter.memory import shorten

Key = tuple[Name, str, str]  # the thread, the namespace and the checkpoint's id

_MOST = 20_000


class EarlyWrites:
    """Call `add` and `of` in a transaction on the thread, so that no write slips past its checkpoint."""

    def __init__(self) -> None:
        self._calls: OrderedDict[Key, list[list[Write]]] = OrderedDict()

    def add(self, key: Key, writes: list[Write]) -> None:
        self._calls.setdefault(key, []).append(writes)
        shorten(self._calls, _MOST)

    def of(self, key: Key) -> list[list[Write]]:
        return self._calls.get(key, [])

    def drop(self, key: Key) -> None:
        self._calls.pop(key, None)


_by_store: weakref.WeakKeyDictionary[Store, EarlyWrites] = weakref.WeakKeyDictionary()


def early_writes(db: Store) -> EarlyWrites:
    """A store's savers share them, as the checkpoint may come through another."""
    return _by_store.setdefault(db, EarlyWrites())
