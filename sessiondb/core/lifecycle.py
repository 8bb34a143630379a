"""The life of a session's row: finding it, making it, and recording each write to it."""

import os

from sessiondb.engine import Transaction
from sessiondb.errors import ExistsError, log_event
from sessiondb.process import Liveness, ProcessId
from sessiondb.records import Name
from sessiondb.rows import sessions
from sessiondb.rows.sessions import Head, SessionRow

_ORDER_SLACK = 10_000  # microseconds by which the newest session's order may lag behind its last write


def find_visible(tx: Transaction, name: Name) -> SessionRow | None:
    """The session of that name, unless its owner is dead."""
    row = sessions.find(tx, name)
    return None if row is None or has_dead_owner(row) else sessions.sound(row)


def insert_session(
    tx: Transaction, name: Name, data: str, *, owner: ProcessId | None, parent: str | None, protocol: int
) -> SessionRow:
    """For a name with no visible session. That of a dead owner makes way."""
    now = tx.now()
    order = next_order(tx, now)
    if (old := sessions.find(tx, name)) and has_dead_owner(old):
        sessions.delete(tx, old)
        tx.on_commit(lambda: log_event("info", "session %s, whose owner had died, made way for a new one", name))
    row = SessionRow(0, name, os.urandom(16).hex(), 1, order, protocol, parent, now, now, owner)
    return sessions.insert(tx, row, data)


def record_write(
    tx: Transaction,
    head: Head,
    at: int | None,
    *,
    appended: int = 0,
    revision: int | None = None,
    order: int | None = None,
) -> int:
    """End a write to a session: set its time, give it the next revision, and put it first in the order of writes.

    With no time the write is not activity, and only the revision moves. A session that is loaded with a past has a
    `revision` and an `order` of its own. Returns its place in the order.
    """
    if at is None:
        order = None
    elif order is None and not _is_first_already(head, at):
        order = max(at, head.others_newest_order + 1)
    sessions.touch(tx, head.key, revision or head.revision + 1, at, order, appended)
    return head.write_order if order is None else order


def next_order(tx: Transaction, now: int) -> int:
    """A place after every session's: the time, unless the clock has stood still or gone back."""
    return max(now, sessions.newest_order(tx) + 1)


def new_name(tx: Transaction, scope: str) -> Name:
    """The id is a version 7 UUID, timed by the order of writes so that ids sort even if the clock steps back."""
    milliseconds, microseconds = divmod(next_order(tx, tx.now()), 1000)
    digits = f"{milliseconds:012x}7{microseconds:03x}{int.from_bytes(os.urandom(8)) >> 2 | 1 << 63:016x}"
    return Name(scope, "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:])))


def name_to_lock(scope: str, id: str | None) -> Name:
    """An id that is yet to be generated is nobody else's, so any lock of its own will do."""
    return Name(scope, id or os.urandom(8).hex())


def taken(name: Name) -> ExistsError:
    return ExistsError(f"session {name} exists; use it, delete it, or choose another id")


def has_dead_owner(row: SessionRow) -> bool:
    return row.owner is not None and row.owner.liveness() is Liveness.DEAD


def _is_first_already(head: Head, at: int) -> bool:
    """Then it keeps its place for a while, which spares a burst of writes the updating of two indexes."""
    order = head.write_order
    return isinstance(order, int) and head.others_newest_order < order and 0 <= at - order < _ORDER_SLACK
