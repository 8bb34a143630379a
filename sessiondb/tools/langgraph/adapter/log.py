"""Stores the items of a thread's lists once each, as entries, and finds them again.

The conversation goes to the branch main, in the order in which its messages first appeared, and the items of other
long lists to the branch state. Both only grow, until the thread is pruned. Items are compared by the serializer's
bytes, since a node may change one in place.

The conversation is the list `messages`, or in a graph without it any list of messages. A list is long, at any depth, if
it has four or more items of 64 bytes on average. A subgraph's own messages go to state.
"""

import contextlib
import itertools
import json
import secrets
import string
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import ormsgpack

from sessiondb import CorruptError, Entry, Session, Store
from sessiondb.tools.langgraph.adapter import layout, references, tagged
from sessiondb.tools.langgraph.adapter.memory import Item, Memory
from sessiondb.tools.langgraph.adapter.references import MAIN, SIGNS, STATE, Reference
from sessiondb.tools.langgraph.adapter.tagged import pack, unpack
from sessiondb.tools.langgraph.layout import KIND

_TASKS = "__pregel_tasks"
_FEWEST_ITEMS = 4  # a shorter list is more likely a record, with lists of its own inside
_SMALLEST_ITEM = 64  # bytes, on average: smaller ones cost less to repeat than to keep apart
_LONG_BYTES = 1024
_LONGEST_GAP = 64  # reading past so many entries is quicker than another query


class _WithheldError(Exception):
    """Rolls back entries from which the policy took a field."""


class Log:
    """The entries and the pages of bytes of one thread. The caller supplies the transaction or the snapshot."""

    def __init__(self, db: Store, session: Session, memory: Memory) -> None:
        self._db, self.session, self.counts, self.contents = db, session, memory.counts, memory.contents
        self.decoder = _Decoder(self)
        self._added: dict[bytes, Reference] = {}  # to each new entry, and to its content, by their packed JSON

    def encode(self, channel: str, value: tagged.Serialized, *, may_add: bool) -> Any:
        """A channel's value as it is to be stored. It refers to the items that the log has, or may add."""
        encoder = _ListEncoder(self, may_add=may_add, may_drop=not layout.is_positional(channel))
        if channel == _TASKS and value.is_standard and value.data:
            parts = unpack(value.data)  # a task is no item, as each may hold the conversation
            return list(map(encoder.from_value, parts)) if type(parts) is list else encoder.from_value(parts)
        return encoder.encode(value)

    def encode_conversation(self, messages: Sequence[Any], before: Any) -> list[Any]:
        """`before` is the list as the last checkpoint stores it. A message that is said again is logged again."""
        earlier = [item for one in before for item in self.items(one)] if references.is_only_entries(before) else []
        among = {item.number for item in earlier if item.number > 0}
        among.update(range(max(among, default=0) + 1, self.count(MAIN) + 1))  # logged since, as for another list
        packed = self.as_admitted(list(map(pack, messages)))
        return self.add_missing(MAIN, packed, self.match(packed, among), may_drop=True)

    def without_copies(self, value: Any) -> Any:
        """A stored value, with references in place of the items that this object has added, and of their content."""
        return references.replace(value, lambda part: self._added.get(pack(part)))

    @property
    def has_added(self) -> bool:
        return bool(self._added)

    def as_admitted(self, packed: list[bytes]) -> list[bytes]:
        """A run goes on with the original of what the policy has redacted or withheld."""
        if not (admitted := self.contents.admitted):
            return packed
        return [stored for given in packed if (stored := admitted.get(given, given))]

    def match(self, packed: list[bytes], among: Collection[int] | None = None) -> list[Item | None]:
        """The entry for each value, if there is one. Equal values get different entries."""
        untried = {value: iter(self.contents.copies.get(value, ())) for value in packed}
        found: list[Item | None] = [None] * len(packed)
        for index, value in enumerate(packed):
            for item in untried[value]:
                if among is None or item.number in among:
                    found[index] = item
                    break
        return found

    def add_missing(self, branch: str, packed: list[bytes], found: list[Item | None], *, may_drop: bool) -> list[Any]:
        """Append the values that `match` did not find, and return the whole list as it is to be stored."""
        missing = [index for index, item in enumerate(found) if item is None]
        for index, item in zip(missing, self.append(branch, [packed[i] for i in missing], may_drop), strict=True):
            found[index] = item
        items = [item for item in found if item]
        return [references.to_items(items)] if items else []

    def append(self, branch: str, packed: list[bytes], may_drop: bool = False) -> list[Item | None]:
        """None stands for a value that the policy withheld."""
        if not packed:
            return []
        count, encoder, withheld = self.count(branch), _BytesEncoder(self), set()
        with contextlib.suppress(_WithheldError), self._on_trial():
            values = [encoder.from_value(unpack(value)) for value in packed]
            entries = self.session.extend(values, branch=branch, kind=KIND)
            if withheld := {p for p, v, entry in zip(packed, values, entries, strict=True) if _lost_a_field(v, entry)}:
                raise _WithheldError
        if withheld:
            return self._append_without(withheld, branch, packed, may_drop)
        self.counts[branch] = count + len(entries)
        numbers = itertools.count(SIGNS[branch] * (count + 1), SIGNS[branch])
        return [self._learn(*added, may_drop) for added in zip(numbers, entries, packed, values, strict=False)]

    def count(self, branch: str) -> int:
        if branch not in self.counts:
            self.counts[branch] = self.session.count(branch)
        return self.counts[branch]

    def items(self, reference: Reference) -> list[Item]:
        numbers, known = references.numbers(reference), self.contents.items
        if missing := [number for number in numbers if number not in known]:
            for branch, sign in SIGNS.items():
                self._read(branch, {sign * number for number in missing if sign * number > 0})
        if not references.fits(reference, known):
            raise self._rewound()
        return [known[number] for number in numbers]

    def recall(self, value: Any) -> None:
        """Read what a stored value refers to, so that it is not stored again."""
        for reference in references.within(value):
            if "$page" in reference:
                self.read_bytes(reference["$page"])
            else:
                self.items(reference)

    def put_bytes(self, data: bytes) -> str:
        if (name := self.contents.bytes_pages.get(data)) is None:
            # Not a digest, which would let one confirm a guess. Letters, which a rule is less likely to match.
            name = layout.BYTES + "".join(secrets.choice(string.ascii_lowercase) for _ in range(16))
            self.session.pages[name] = data
            self.contents.add_bytes(data, name)
        return name

    def read_bytes(self, name: str) -> bytes:
        if not isinstance(data := self.session.pages.get(name), bytes):
            raise missing_page(self.session, name)
        self.contents.add_bytes(data, name)
        return data

    def _on_trial(self) -> contextlib.AbstractContextManager[None]:
        """Only the stored entries show what a policy does. Being able to undo them costs a round trip."""
        if self._db.policy is None:
            return contextlib.nullcontext()
        return self._db.transaction(id=self.session.id, scope=self.session.scope)

    def _append_without(
        self, withheld: set[bytes], branch: str, packed: list[bytes], may_drop: bool
    ) -> list[Item | None]:
        if not may_drop:
            raise layout.unfit("a list")
        self.contents.bytes_pages.clear()  # the newest were rolled back
        for given in withheld:
            self.contents.admit(given, None)
        added = iter(self.append(branch, [value for value in packed if value not in withheld], may_drop))
        return [None if value in withheld else next(added) for value in packed]

    def _learn(self, number: int, entry: Entry, packed: bytes, value: Any, may_drop: bool) -> Item:
        if entry.data != value:
            if not layout.is_value_intact(value, entry.data, may_drop=may_drop):
                raise layout.unfit("a list")
            given, packed = packed, pack(self.decoder.to_value(entry.data))
            self.contents.admit(given, packed)
        self.contents.add_item(item := Item(number, entry.id, packed))
        if len(packed) >= _SMALLEST_ITEM:
            self._added[pack(entry.data)] = reference = references.to_item(item)
            content = pack(entry.data.get("content")) if type(entry.data) is dict else b""
            if len(content) >= _SMALLEST_ITEM:
                self._added.setdefault(content, {**reference, "$content": True})
        return item

    def _read(self, branch: str, places: set[int]) -> None:
        count = self.count(branch) if places else 0
        if max(places, default=0) > count:
            raise self._rewound()
        for stretch in _stretches(places):
            entries = self.session.entries(branch, last=count - stretch.start + 1)
            for place, entry in zip(stretch, entries, strict=False):
                if place in places:
                    if entry.kind != KIND:
                        raise self._rewound()
                    self.contents.add_item(
                        Item(SIGNS[branch] * place, entry.id, pack(self.decoder.to_value(entry.data)))
                    )

    def _rewound(self) -> CorruptError:
        return CorruptError(
            f"the log of LangGraph thread {self.session.id!r} lacks entries that a checkpoint needs; if its branch "
            f"{MAIN!r} or {STATE!r} was moved, move it back with set_branch(), else restore it from a backup"
        )


def missing_page(session: Session, name: str) -> CorruptError:
    return CorruptError(f"page {name!r} of LangGraph thread {session.id!r} is missing; restore it from a backup")


class _BytesEncoder(tagged.Encoder):
    """Keeps long bytes in pages, as in JSON they take up to six times their size."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def from_bytes(self, data: bytes) -> dict[str, str]:
        if len(data) < _LONG_BYTES and len(json.dumps(inline := super().from_bytes(data))) < _LONG_BYTES:
            return inline
        return {"$page": self._log.put_bytes(data)}


class _ListEncoder(_BytesEncoder):
    """Also refers to the log for the items of lists, at any depth."""

    def __init__(self, log: Log, *, may_add: bool, may_drop: bool) -> None:
        super().__init__(log)
        self._may_add, self._may_drop = may_add, may_drop

    def from_object(self, packed: bytes) -> dict[str, Any]:
        copies = self._log.contents.copies.get(packed)
        return references.to_item(copies[0]) if copies else super().from_object(packed)

    def from_list(self, values: Sequence[Any]) -> list[Any]:
        if len(pack(values)) < _SMALLEST_ITEM * len(values):
            return super().from_list(values)
        log, given = self._log, list(map(pack, values))
        packed = log.as_admitted(given)
        if len(packed) < len(given) and not self._may_drop:
            raise layout.unfit("a list")
        found = log.match(packed)
        if self._may_add and len(packed) >= _FEWEST_ITEMS:
            return log.add_missing(STATE, packed, found, may_drop=self._may_drop)
        stored: list[Any] = []
        for is_logged, group in itertools.groupby(zip(found, packed, strict=True), lambda pair: bool(pair[0])):
            if is_logged:
                stored.append(references.to_items([item for item, _ in group if item]))
            else:
                stored.extend(self.from_value(unpack(value)) for _, value in group)
        return stored


class _Decoder(tagged.Decoder):
    """Follows references."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def to_list(self, stored: list[Any]) -> list[Any]:
        values: list[Any] = []
        for part in stored:
            if type(part) is dict and "$entries" in part:
                values.extend(ormsgpack.Fragment(item.packed) for item in self._log.items(part))
            else:
                values.append(self.to_value(part))
        return values

    def to_tagged(self, tags: dict[str, Any], fields: dict[str, Any]) -> Any:
        if "$entry" in tags:
            [item] = self._log.items(tags)
            return tagged.fields_of(item.packed)["content"] if "$content" in tags else ormsgpack.Fragment(item.packed)
        return super().to_tagged(tags, fields)

    def to_bytes(self, tags: dict[str, str]) -> bytes:
        return self._log.read_bytes(tags["$page"]) if "$page" in tags else super().to_bytes(tags)


def _lost_a_field(value: Any, entry: Entry) -> bool:
    return type(value) is dict and len(entry.data) < len(value)


def _stretches(places: Iterable[int]) -> Iterator[range]:
    """Few ranges that cover them."""
    ordered = sorted(places)
    start = 0
    for index, place in enumerate(ordered):
        if index + 1 == len(ordered) or ordered[index + 1] - place > _LONGEST_GAP:
            yield range(ordered[start], place + 1)
            start = index + 1
