"""Finds the recorded source of what a reader has found, and the lines that were erased from it or its forks."""

import itertools
import re
from array import array
from collections import defaultdict
from typing import NamedTuple

from sessiondb import values
from sessiondb.core import walk
from sessiondb.core.history import tree
from sessiondb.core.ledger import Ledger
from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.records import Name
from sessiondb.rows import labels, sessions, sources
from sessiondb.rows.sessions import SessionRow
from sessiondb.rows.sources import SourceRow, digest

_UUID = re.compile("[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class Source(NamedTuple):
    """Where a reader has a session from."""

    tool: str
    id: object = None  # the tool's own, if the session's is not enough to tell
    # The rest is for transcripts, which tools move, fork and rewrite.
    is_archive: bool = False
    root: object = None  # what tells this conversation from another of the same id
    ancestors: tuple[str, ...] = ()  # the tool's ids for the one that it was forked from, for that one's, and so on
    stamp: str = ""  # changes when any of its files does
    modified: int = 0  # when the last of them did; -1 for a file that its tool has put aside
    originals: tuple[str, ...] | None = None  # if aliases can be equal by chance, only these sources' can erase


class Found(NamedTuple):
    """A source's row, which may be yet to be recorded, and its session unless that was deleted."""

    name: Name  # by which it was sought
    source: Source
    row: SourceRow
    is_recorded: bool
    session: SessionRow | None


def find(tx: Transaction, name: Name, source: Source) -> Found:
    """`name` is the one that its session would get now, which the project's folder has a part in."""
    ancestors = (row for id in source.ancestors for row in sources.with_id(tx, digest(source.tool, id)))
    own_root = None if source.root is None else digest(source.tool, source.root)
    root = next((row.root for row in ancestors if row.root), own_root)
    new = SourceRow(digest(source.tool, source.id or name.id), digest(name.scope), source.tool, source.is_archive, root)
    rows = sources.with_id(tx, new.id)
    fitting = [row for row in rows if row.scope == new.scope]
    if source.is_archive:
        fitting += [row for row in rows if row.root in (root, own_root) or (root and row.root is None)]
    if not fitting:
        return Found(name, source, new, False, None)
    row = fitting[0]._replace(root=fitting[0].root or root)
    if not row.is_sound():
        raise CorruptError(f"the source of an imported session is damaged; {RECOVER}")
    return Found(name, source, row, True, None if row.session is None else sessions.with_key(tx, row.session))


def erased_marks(tx: Transaction, source: SourceRow, originals: tuple[str, ...] | None) -> set[int]:
    """Of the lines that are gone from it or from one of its forks, and are in none of them."""
    read: list[tuple[Ledger, list[bool]]] = []  # with whether its session has each line
    for row in {row[:2]: row for row in (source, *sources.with_root(tx, source.root or ""))}.values():
        try:
            ledger = Ledger.of(tx, row) or Ledger()
            is_there = row.session is not None and sessions.has_key(tx, row.session)
            stretches = tree.reach(tx, tree.all_tips(tx, row.session)) if row.session and is_there else ()
            seen = set(itertools.chain.from_iterable(range(low, high + 1) for low, high in stretches))
        except (ValueError, CorruptError):  # its own import reports that
            continue
        has = [key in seen for key in ledger.keys]
        if originals is not None and row.id not in (digest(row.tool, id) for id in originals):
            ledger.aliases = array("q", (alias * is_kept for alias, is_kept in zip(ledger.aliases, has, strict=True)))
        read.append((ledger, has))
    copies: defaultdict[int, list[int]] = defaultdict(list)  # by mark, those of the same line in another file
    gone: set[int] = set()
    kept = []
    for ledger, has in read:
        for mark, alias, is_kept in zip(ledger.marks, ledger.aliases, has, strict=True):
            if is_kept:
                kept.append(mark)
            else:
                gone.update((mark, alias))
            if alias:
                copies[mark].append(alias)
                copies[alias].append(mark)
    for mark in kept:  # which grows
        gone.discard(mark)
        kept += copies.pop(mark, ())
    return gone - {0}


def record_by_name(tx: Transaction, row: SessionRow) -> None:
    """For a transcript in a dump of a version that has no sources. Its next update finds out what was read."""
    tool = labels.of_session(tx, row.key).get("tool")
    match values.decode(sessions.read_data(tx, row.key).text):
        case {"pi": {"header": dict()}}:
            tool = "pi"
    if tool in ("claude-code", "codex", "pi"):
        found = SourceRow(digest(tool, _own_id(tx, row, tool)), digest(row.name.scope), tool, True, session=row.key)
        if may_restore(tx, found):
            sources.put(tx, found)
            if "tool" not in labels.of_session(tx, row.key):
                labels.put(tx, row.key, "tool", tool)


def _own_id(tx: Transaction, row: SessionRow, tool: str) -> str:
    """The tool's. One that is no UUID may have been given by a move, and the lines then tell."""
    if tool == "pi" or _UUID.fullmatch(id := row.name.id):
        return row.name.id
    stretches = sorted(tree.reach(tx, tree.all_tips(tx, row.key)))
    for entry in itertools.chain.from_iterable(walk.entries_in(tx, stretch) for stretch in stretches):
        match values.decode(entry.stored):
            case {"type": "session_meta", "payload": {"id": str(id)}}:  # in a fork, the original's header is second
                break
            case {"sessionId": str(id)}:  # in a fork, the first lines are the original's
                continue
    return id if _UUID.fullmatch(id) else row.name.id


def may_restore(tx: Transaction, source: SourceRow) -> bool:
    """One from a dump takes the place of the store's own only if it has a session, and that has none."""
    own = next((row for row in sources.with_id(tx, source.id) if row.scope == source.scope), None)
    return own is None or (source.session is not None and not (own.session and sessions.has_key(tx, own.session)))
