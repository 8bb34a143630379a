"""A thread's messages, as its latest checkpoint has them."""

import zlib
from collections import deque

from sessiondb.messages import shapes
from sessiondb.messages.parts import Said, rest
from sessiondb.messages.view import Record, Stored, View
from sessiondb.tools.langgraph import deltas
from sessiondb.tools.langgraph.layout import CHANNELS, KIND, latest_channels

_NOT_SAID = ("$class", "$ext", "$method", "artifact")  # an artifact is kept from the model, and from its user


class LangGraphView(View):
    """The log has every message that the thread has had, also those since replaced or removed."""

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        said = shapes.read(value)
        return said._replace(extra=rest(said.extra, _NOT_SAID)) if said else super().read(value)

    @classmethod
    def current(cls, session: Stored, branch: str) -> list[Record] | None:
        """None if they cannot be told from the checkpoints. Then the log stands for them."""
        if branch != "main":
            return None
        pages, small = latest_channels(session)
        # In a graph with neither channel, the saver logs whichever lists hold messages.
        channels = [channel for channel in CHANNELS if channel in pages or channel in small]
        channel = channels[0] if channels else next((name for name in small if _ranges(small[name])), "")
        listed = session.pages.get(pages[channel]) if channel in pages else small.get(channel)
        if not isinstance(listed, list):
            replayed = deltas.replay(session)
            return None if replayed is None else [*replayed, *_appended(session)]
        if ranges := _ranges(listed):
            return _from_the_log(session, listed, ranges)
        return [*((None, message) for message in listed), *_appended(session)]


def _ranges(listed: object) -> list[range]:
    """The places on `main`, from 1, that a list refers to. Empty unless it has nothing else."""
    found = []
    for part in listed if isinstance(listed, list) else ():
        ends = part.get("$entries") if isinstance(part, dict) else None
        if not (isinstance(ends, list) and all(isinstance(end, int) and end > 0 for end in ends)):
            return []
        found += [range(first, last + 1) for first, last in zip(ends[::2], ends[1::2], strict=False)]
    return found if all(found) else []


def _from_the_log(session: Stored, listed: list[dict[str, object]], ranges: list[range]) -> list[Record] | None:
    """With the entries that a program appended among them. None if the branch was rewound behind the saver's back."""
    count, start = session.count(), min(places.start for places in ranges)
    if max(places[-1] for places in ranges) > count:
        return None
    wanted = {place for places in ranges for place in places}
    numbered = enumerate(session.entries(last=count - start + 1), start)
    entries = {place: entry for place, entry in numbered if place in wanted or entry.kind != KIND}
    check = zlib.crc32(" ".join(entries[places[-1]].id for places in ranges).encode())
    if [part.get("$check") for part in listed] != [check]:
        return None
    order, own = [], deque(place for place in entries if place not in wanted)
    for places in ranges:
        while own and own[0] < places.start:
            order.append(own.popleft())
        order += places
    return [(entries[place], entries[place].data) for place in (*order, *own)]


def _appended(session: Stored) -> list[Record]:
    return [(entry, entry.data) for entry in session.entries() if entry.kind != KIND]
