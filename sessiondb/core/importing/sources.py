"""Finds the recorded source of what a reader has found, and the lines that were erased from it or its forks."""

import itertools
from typing import NamedTuple

from sessiondb import values
from sessiondb.core.history import tree
from sessiondb.core.importing.ledger import Ledger
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.records import Name
from sessiondb.rows import labels, sessions, sources
from sessiondb.rows.sessions import SessionRow
from sessiondb.rows.sources import SourceRow, digest


class Source(NamedTuple):
    """Where a reader has a session from."""

    tool: str
    id: object = None  # the tool's own, if the session's is not enough to tell
    # The rest is for transcripts, which tools move, fork and rewrite.
    is_archive: bool = False
    root: object = None  # what tells this conversation from another of the same id
    parent: str | None = None  # the tool's id for the one that it was forked from
    stamp: str = ""  # changes when any of its files does
    modified: int = 0  # when the last of them did; -1 for a file that its tool has put aside


class Found(NamedTuple):
    """A source's row, which may be yet to be recorded, and its session unless that was deleted."""

    name: Name  # by which it was sought
    source: Source
    row: SourceRow
    is_recorded: bool
    session: SessionRow | None


def find(tx: Transaction, name: Name, source: Source) -> Found:
    """`name` is the one that its session would get now, which the project's folder has a part in."""
    parents = sources.with_id(tx, digest(source.tool, source.parent)) if source.parent else []
    own_root = None if source.root is None else digest(source.tool, source.root)
    root = next((parent.root for parent in parents if parent.root), own_root)
    new = SourceRow(digest(source.tool, source.id or name.id), digest(name.scope), source.tool, source.is_archive, root)
    rows = sources.with_id(tx, new.id)
    fitting = [row for row in rows if row.scope == new.scope]
    if source.is_archive:
        fitting += [row for row in rows if row.root in (root, own_root) or (root and row.root is None)]
    if not fitting:
        return Found(name, source, new, False, None)
    row = fitting[0]._replace(root=fitting[0].root or root)
    return Found(name, source, row, True, None if row.session is None else sessions.with_key(tx, row.session))


def erased_marks(tx: Transaction, source: SourceRow) -> set[int]:
    """Of the lines that are gone from it or from one of its forks, and are in none of them."""
    gone: set[int] = set()
    kept: list[tuple[Ledger, set[int]]] = []
    for row in {row[:2]: row for row in (source, *sources.with_root(tx, source.root or ""))}.values():
        try:
            ledger = Ledger.of(tx, row) or Ledger()
            is_there = row.session is not None and sessions.has_key(tx, row.session)
            stretches = tree.reach(tx, tree.all_tips(tx, row.session)) if row.session and is_there else ()
            seen = set(itertools.chain.from_iterable(range(low, high + 1) for low, high in stretches))
        except (ValueError, CorruptError):  # its own import reports that
            continue
        if not seen.issuperset(ledger.keys[1:]):
            gone |= _marks(ledger, [key not in seen for key in ledger.keys])
        kept.append((ledger, seen))
    for ledger, seen in kept if gone else ():
        gone -= _marks(ledger, [key in seen for key in ledger.keys])
    return gone - {0}


def _marks(ledger: Ledger, wanted: list[bool]) -> set[int]:
    return {*itertools.compress(ledger.marks, wanted), *itertools.compress(ledger.aliases, wanted)}


def record_by_name(tx: Transaction, row: SessionRow) -> None:
    """For a transcript in a dump of a version that has no sources. Its next update finds out what was read."""
    tool = labels.of_session(tx, row.key).get("tool")
    match values.decode(sessions.read_data(tx, row.key).text):
        case {"pi": {"header": dict()}}:
            tool = "pi"
    if tool in ("claude-code", "codex", "pi"):
        found = SourceRow(digest(tool, row.name.id), digest(row.name.scope), tool, True, session=row.key)
        if may_restore(tx, found):
            sources.put(tx, found)


def may_restore(tx: Transaction, source: SourceRow) -> bool:
    """One from a dump takes the place of the store's own only if it has a session, and that has none."""
    own = next((row for row in sources.with_id(tx, source.id) if row.scope == source.scope), None)
    return own is None or (source.session is not None and not (own.session and sessions.has_key(tx, own.session)))
