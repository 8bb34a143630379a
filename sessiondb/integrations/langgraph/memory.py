"""What a saver remembers between calls, to spare itself reading. It may forget any of it."""

import contextlib
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, NamedTuple

from sessiondb import Session

_MAX_BYTES = 128 * 1024 * 1024
_MAX_THREADS = 256
_MAX_RECENT = 64  # checkpoints of one thread
_MAX_ORIGINS = 20_000
_BYTES_PER_ITEM = 400  # besides its own


class Item(NamedTuple):
    """An entry of a thread's log."""

    number: int
    id: str
    packed: bytes  # its value, as the serializer writes it


class Memory:
    """Facts about one thread, which hold until someone else writes to it.

    A read may add to them while a write does, since this saver's writes leave them true.
    """

    def __init__(self) -> None:
        self.items: dict[int, Item] = {}
        self.copies: dict[bytes, list[Item]] = {}  # the items with a value, those on main first
        self.admitted: dict[bytes, bytes | None] = {}  # what the policy made of a value; None if it withheld it
        self.bytes_pages: dict[bytes, str] = {}
        self.counts: dict[str, int] = {}  # by branch
        self.recent: OrderedDict[tuple[str, str], dict[str, Any]] = OrderedDict()  # by checkpoint, some of its pages
        self.has_latest = False  # whether it has the items of the graph's latest checkpoint
        self.size = 0
        self.is_shared = False
        self.stamp: tuple[object, ...] | None = None  # of the session as it was when all this held

    @classmethod
    def of_empty_thread(cls) -> "Memory":
        memory = cls()
        memory.has_latest, memory.counts = True, {"main": 0}
        return memory

    def add_item(self, item: Item) -> None:
        if item.number not in self.items:
            self.items[item.number] = item
            copies = [*self.copies.get(item.packed, ()), item]
            self.copies[item.packed] = sorted(copies, key=lambda copy: (copy.number < 0, abs(copy.number)))
            self.size += len(item.packed) + _BYTES_PER_ITEM

    def add_bytes(self, data: bytes, page: str) -> None:
        if data not in self.bytes_pages:
            self.bytes_pages[data] = page
            self.size += len(data)

    def pages_of(self, namespace: str, id: str) -> dict[str, Any]:
        pages = self.recent.setdefault((namespace, id), {})
        _shorten(self.recent, _MAX_RECENT)
        return pages


class Memories:
    """The `Memory` of each thread in recent use."""

    def __init__(self) -> None:
        self._by_uid: OrderedDict[str, tuple[int, Memory]] = OrderedDict()  # each with its session's revision

    def recall(self, session: Session) -> Memory:
        """An empty one, unless the session is just as it was left."""
        _, memory = self._by_uid.get(session.uid, (0, None))
        return memory if memory and memory.stamp == _stamp(session) else Memory()

    def recall_to_read(self, session: Session) -> Memory:
        """A run begins with a read, so this is where a thread sheds the items that have left its lists."""
        memory = self.recall(session)
        return memory if memory.size < _MAX_BYTES // 2 else Memory()

    def keep_from_read(self, session: Session, memory: Memory) -> None:
        """Unless it is shared, so that a write may be using it, or a write has come since the snapshot."""
        revision, _ = self._by_uid.get(session.uid, (0, None))
        if not memory.is_shared and revision <= session.revision:
            self.keep(session, memory)

    def keep(self, session: Session, memory: Memory) -> None:
        """A write calls this before it commits. If that fails, the stamp fits no session."""
        memory.stamp, memory.is_shared = _stamp(session), True
        self._by_uid.pop(session.uid, None)
        self._by_uid[session.uid] = session.revision, memory
        sizes = [kept.size for _, kept in list(self._by_uid.values())][-_MAX_THREADS:]
        while len(sizes) > 1 and sum(sizes) > _MAX_BYTES:
            del sizes[0]
        _shorten(self._by_uid, len(sizes))


class Origins:
    """The uid of the session in which a run found or put each checkpoint. It tells when a run's thread has gone."""

    def __init__(self) -> None:
        self._uids: OrderedDict[tuple[str, str], str] = OrderedDict()

    def find(self, thread_id: str, checkpoint_ids: Iterable[str]) -> str | None:
        return next(filter(None, (self._uids.get((thread_id, id)) for id in checkpoint_ids)), None)

    def note(self, thread_id: str, checkpoint_id: str, uid: str | None) -> None:
        """An empty `checkpoint_id` stands for the thread as a whole. With no `uid`, forget it."""
        self._uids.pop((thread_id, checkpoint_id), None)
        if uid:
            self._uids[thread_id, checkpoint_id] = uid
            _shorten(self._uids, _MAX_ORIGINS)


def _stamp(session: Session) -> tuple[object, ...]:
    return session.uid, session.revision, session.updated_at  # a revision that is rolled back is given out again


def _shorten(oldest_first: "OrderedDict[Any, Any]", most: int) -> None:
    with contextlib.suppress(KeyError):  # another thread emptied it
        while len(oldest_first) > most:
            oldest_first.popitem(last=False)
