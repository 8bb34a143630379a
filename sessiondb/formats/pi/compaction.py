"""What a compaction keeps: version 3 names the first entry kept, and version 4 has copies of the messages."""

from collections.abc import Iterator

from sessiondb.formats.pi.losses import Losses
from sessiondb.formats.pi.nodes import shown_message
from sessiondb.formats.pi.wire import Record
from sessiondb.records import Entry
from sessiondb.session import Session


def retained_tail(session: Session, compaction: Entry) -> list[Record]:
    first_kept = compaction.data.get("firstKeptEntryId")
    if first_kept in (None, compaction.id):
        return []
    tail = []
    for entry in _ancestors(session, compaction):
        if (message := shown_message(entry)) and message["role"] != "system":
            tail.append(message)
        if entry.id == first_kept:
            return tail[::-1]
    return []  # as in pi, an entry that is not on the path keeps nothing


def first_kept_id(session: Session, compaction: Entry, losses: Losses) -> str:
    """The ancestor at which the copies start. The compaction's own id keeps nothing."""
    tail = compaction.data["retainedTail"]
    if not tail:
        return compaction.id
    first_kept, kept, exact = compaction.id, 0, True
    for entry in _ancestors(session, compaction):
        if message := shown_message(entry):
            kept += 1
            exact = exact and kept <= len(tail) and message == tail[-kept]
            if message == tail[0]:
                first_kept = entry.id
                if kept >= len(tail):
                    break
    if not exact or kept != len(tail):
        losses.count("compactions that keep other messages than before, as their retainedTail is not the path's end")
    return first_kept


def _ancestors(session: Session, entry: Entry) -> Iterator[Entry]:
    met = {entry.id}  # an id that damage has put twice on one path would lead round for ever
    while entry.parent is not None and entry.parent not in met and (parent := session.entry(entry.parent)):
        met.add(parent.id)
        yield (entry := parent)
