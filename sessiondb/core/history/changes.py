"""The changes that can be made to one session's log, each inside a write that has passed the session's checks."""

import os
from collections.abc import Sequence

from sessiondb import values
from sessiondb.core.history import tree
from sessiondb.engine import Transaction
from sessiondb.errors import InvalidInputError
from sessiondb.rows import branches, entries, families, pages, runs, sessions, sources
from sessiondb.rows.entries import NewEntry

Batch = Sequence[tuple[str | None, str | bytes]]  # each an id, or None for a new one, and a stored value


def new_id(seq: int) -> str:
    """The seq makes it unique in its session, and keeps the index of ids compact."""
    return f"{seq:08x}{os.urandom(4).hex()}"


def add_entry(tx: Transaction, family: int, parent: int | None, entry: NewEntry, *, may_continue: bool = False) -> int:
    """Returns its key. It continues its parent's run if nothing else has, even a run that a fork began.

    With `may_continue` the caller knows that nothing has, or can.
    """
    if parent and parent & runs.MAX_DEPTH == runs.MAX_DEPTH:
        raise InvalidInputError(f"a branch holds at most {runs.MAX_DEPTH:,} entries; continue on an empty one")
    if parent is not None and entries.insert(tx, parent + 1, family, entry, is_free=may_continue):
        return parent + 1
    key = runs.start(tx, family, parent)
    if not entries.insert(tx, key, family, entry):
        raise tree.broken()
    return key


def append(tx: Transaction, head: sessions.Head, branch: str, kind: str, now: int, items: Batch) -> list[NewEntry]:
    """The caller moves `last_seq` on."""
    if not isinstance(head.last_seq, int):
        raise tree.broken()
    added, tip, may_continue = [], head.tip, head.may_continue
    for seq, (id, stored) in enumerate(items, head.last_seq + 1):
        added.append(entry := NewEntry(id or new_id(seq), seq, kind, now, stored))
        tip = add_entry(tx, head.family, tip, entry, may_continue=may_continue)
        may_continue = True  # nobody else sees that entry yet
    branches.put(tx, head.key, branch, tip, exists=head.tip is not None)
    return added


def keep_loose(tx: Transaction, session: int, tip: int | None) -> None:
    """Go on seeing the path to `tip`, which a branch is leaving."""
    if tip is not None:
        state = sessions.log_state(tx, session)
        head = branches.push_loose(tx, state.family, tip, state.loose_tips)
        sessions.set_log_state(tx, session, state._replace(loose_tips=head))


def trim(tx: Transaction, session: int) -> int:
    state = sessions.log_state(tx, session)
    loose = tree.loose_tips(tx, state.loose_tips)
    forgotten = sum(stretch.size for stretch in tree.reach(tx, loose, but_not=branches.tips(tx, session)))
    if forgotten:
        sessions.set_log_state(tx, session, state._replace(loose_tips=None))
        families.mark_unswept(tx, state.family)
    return forgotten


def drop_tip(tx: Transaction, head: sessions.Head, branch: str) -> None:
    """Move the branch back by one entry, and keep no loose tip for that."""
    assert head.tip is not None
    run = runs.run_of(head.tip)
    parent = tree.parent_of(tx, run)
    branches.put(tx, head.key, branch, parent if head.tip == runs.first_key(run, parent) else head.tip - 1, exists=True)
    families.mark_unswept(tx, head.family)


def note_unread(tx: Transaction, head: sessions.Head, revision: int, now: int, tip: int | None = None) -> None:
    """Before a trim, or the drop of `tip`. A source with no ledger yet would bring those entries back."""
    source = sources.of_session(tx, head.key)
    if source is None or sources.ledger_text(tx, source) is not None:
        return
    loose = tree.loose_tips(tx, sessions.log_state(tx, head.key).loose_tips)
    going = [(tip, tip)] if tip else tree.reach(tx, loose, but_not=branches.tips(tx, head.key))
    if times := [time for low, high in going for time in entries.times_in(tx, low, high)]:
        page = pages.find(tx, head.key, pages.TRIMMED)
        before = values.decode(page.stored) if page else []
        pages.put(tx, head.key, pages.TRIMMED, values.encode([*before, *times], "times"), revision, now)


def share_tree(tx: Transaction, source: int, fork: int) -> None:
    sessions.set_log_state(tx, fork, sessions.log_state(tx, source))
    branches.copy_all(tx, source, fork)


def share_path(tx: Transaction, source: int, fork: int, branch: str, tip: int | None) -> None:
    sessions.set_log_state(tx, fork, sessions.log_state(tx, source)._replace(loose_tips=None))
    branches.put(tx, fork, branch, tip)
