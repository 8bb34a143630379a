"""What a saver remembers between calls, to spare itself reading. It may forget any of it."""

import bisect
import contextlib
import copy
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sessiondb import Page, Session
from sessiondb.tools.langgraph.adapter.tagged import pack, unpack

_MAX_BYTES = 128 * 1024 * 1024
_MAX_THREADS = 256
_MAX_TAILS = 32  # two for each namespace
_BYTES_PER_ITEM = 400  # besides its own


class Item(NamedTuple):
    """An entry of a thread's log."""

    number: int
    id: str
    packed: bytes  # its value, as the serializer writes it


class Contents:
    """Some of a thread's entries and pages of bytes. A saver's writes only add to those, so reads may share this."""

    def __init__(self) -> None:
        self.items: dict[int, Item] = {}
        self.copies: dict[bytes, list[Item]] = {}  # the items with a value, those on main first
        self.admitted: dict[bytes, bytes | None] = {}  # what the policy made of a value; None if it withheld it
        self.bytes_pages: dict[bytes, str] = {}
        self.digests: dict[str, bytes] = {}  # by page, of the value that a run has for it
        self.recalled: set[str] = set()  # the namespaces of which it has all that some checkpoint refers to
        self.size = 0

    def add_item(self, item: Item) -> None:
        if item.number not in self.items:
            self.items[item.number] = item
            copies = self.copies.setdefault(item.packed, [])
            bisect.insort(copies, item, key=lambda one: (one.number < 0, abs(one.number)))
            self.size += len(item.packed) + _BYTES_PER_ITEM

    def admit(self, given: bytes, stored: bytes | None) -> None:
        self.admitted[given] = stored
        self.size += len(given)

    def add_digest(self, page: str, digest: bytes) -> None:
        self.size += 0 if page in self.digests else _BYTES_PER_ITEM
        self.digests[page] = digest

    def add_bytes(self, data: bytes, page: str) -> None:
        if data not in self.bytes_pages:
            self.bytes_pages[data] = page
            self.size += len(data)


class Tail(NamedTuple):
    """All the pages with some prefix whose names sort from `start` on: those of the newest checkpoints."""

    start: str
    pages: dict[str, bytes]  # packed, and never changed

    @classmethod
    def of(cls, start: str, pages: Iterable[Page]) -> "Tail":
        return cls(start, {page.name: pack(page.value) for page in pages})

    def get(self, name: str) -> Any:
        return unpack(self.pages[name]) if name in self.pages else None

    def with_page(self, name: str, value: Any) -> "Tail":
        return Tail(self.start, {**self.pages, name: pack(value)}) if name >= self.start else self

    def since(self, start: str) -> "Tail":
        return Tail(max(start, self.start), {name: page for name, page in self.pages.items() if name >= start})


class Memory:
    """Facts about one thread, which hold until someone else writes to it."""

    def __init__(self) -> None:
        self.contents = Contents()
        self.counts: dict[str, int] = {}  # by branch
        self.tails: OrderedDict[str, Tail] = OrderedDict()  # by prefix

    def copy(self) -> "Memory":
        other = copy.copy(self)
        other.counts, other.tails = self.counts.copy(), self.tails.copy()
        return other

    def after_others_wrote(self) -> "Memory":
        """Only what the policy made of values still holds. Without it a run would log its redacted messages again."""
        other = Memory()
        for given, stored in self.contents.admitted.copy().items():
            other.contents.admit(given, stored)
        return other

    def size(self) -> int:
        return self.contents.size + sum(len(page) for tail in self.tails.values() for page in tail.pages.values())


class _Kept(NamedTuple):
    session: Session  # the handle that the memory came by. A rollback of its write takes its revision back.
    stamp: tuple[int, object]  # of the session as it was
    memory: Memory
    size: int

    def holds_for(self, session: Session) -> bool:
        return self.stamp == _stamp(session) == _stamp(self.session)


class Memories:
    """The `Memory` of each thread in recent use. Each call gets a copy, as a read's snapshot may be behind a write."""

    def __init__(self) -> None:
        self._by_uid: OrderedDict[str, _Kept] = OrderedDict()

    def to_write(self, session: Session) -> Memory:
        """It is forgotten until `keep`, in case the write fails halfway."""
        kept = self._by_uid.pop(session.uid, None)
        if not kept:
            return Memory()
        return kept.memory.copy() if kept.holds_for(session) else kept.memory.after_others_wrote()

    @contextlib.contextmanager
    def to_read(self, session: Session) -> Iterator[Memory]:
        """A run begins with a read, so this is where a large thread sheds the items that have left its lists."""
        kept = self._by_uid.get(session.uid)
        if kept and kept.size >= _MAX_BYTES // 2:
            kept = None
        if kept and kept.holds_for(session):
            yield kept.memory.copy()
        else:
            yield (memory := kept.memory.after_others_wrote() if kept else Memory())
            self.keep(session, memory)

    def keep(self, session: Session, memory: Memory) -> None:
        """A write calls this before it commits. If that fails, the stamp fits no session."""
        kept = self._by_uid.get(session.uid)
        if kept and kept.stamp[0] > session.revision:  # a write has come since this read began
            return
        shorten(memory.tails, _MAX_TAILS)
        self._by_uid.pop(session.uid, None)
        self._by_uid[session.uid] = _Kept(session, _stamp(session), memory, memory.size())
        sizes = [kept.size for kept in list(self._by_uid.values())][-_MAX_THREADS:]
        while len(sizes) > 1 and sum(sizes) > _MAX_BYTES:
            del sizes[0]
        shorten(self._by_uid, len(sizes))


def _stamp(session: Session) -> tuple[int, object]:
    return session.revision, session.updated_at  # a revision that is rolled back is given out again


def shorten(oldest_first: "OrderedDict[Any, Any]", most: int) -> None:
    with contextlib.suppress(KeyError):  # another thread emptied it
        while len(oldest_first) > most:
            oldest_first.popitem(last=False)
