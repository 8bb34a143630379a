"""Writes a dump, from one snapshot."""

from collections.abc import Iterator
from typing import BinaryIO

from sessiondb import values
from sessiondb.core.history import reading, tree
from sessiondb.core.history.tree import Stretch
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, NotFoundError
from sessiondb.formats import output
from sessiondb.formats.dumps import records as dump_records
from sessiondb.formats.dumps.records import Record
from sessiondb.records import to_datetime
from sessiondb.rows import branches, pages, runs, sessions
from sessiondb.rows.sessions import SessionRow
from sessiondb.session import Session
from sessiondb.store import Store

_ROWS_PER_STEP = 500


def dump(db: Store, target: output.Target, *, overwrite: bool = False) -> None:
    """Write every session as of one commit, while writers go on. Claims and directories are left out.

    `target` is a binary stream, or the path of a file that appears whole or not at all.
    """
    output.require_outside_store(db, target)
    with output.writing(target, overwrite=overwrite) as file:
        db._core.read(lambda tx: _write(tx, _families(tx), file))


def write_session(db: Store, session: Session, file: BinaryIO) -> None:
    """A dump of that one session, with the entries that it sees."""

    def work(tx: Transaction) -> None:
        row = sessions.find_again(tx, session._row)
        if row is None:
            raise NotFoundError(f"session {session._row.name} has been deleted")
        _write(tx, iter([[row]]), file)

    db._core.read(work)


def _families(tx: Transaction) -> Iterator[list[SessionRow]]:
    early: set[int] = set()  # sessions that went with an older one of their family
    for row in sessions.every(tx):
        if row.key not in early:
            members = sessions.in_family(tx, sessions.log_state(tx, row.key).family)
            if all(member.key != row.key for member in members):  # it would be left out without a word
                raise CorruptError(f"session {row.name} is damaged; `sessiondb check` finds the place")
            early.update(member.key for member in members)
            yield members
        early.discard(row.key)


def _write(tx: Transaction, families: Iterator[list[SessionRow]], file: BinaryIO) -> None:
    file.write(dump_records.HEADER)
    count = 0
    for members in families:
        for line in _lines(tx, members):
            file.write(line)
            count += 1
    file.write(dump_records.to_line(dump_records.End(count)))


def _lines(tx: Transaction, members: list[SessionRow]) -> Iterator[bytes]:
    try:
        yield from map(dump_records.to_line, _records(tx, members))
    except ValueError:
        whose = f"session {members[0].name}" + (" or a fork of it" if len(members) > 1 else "")
        raise CorruptError(f"{whose} is damaged; `sessiondb check` finds the place") from None


def _records(tx: Transaction, members: list[SessionRow]) -> Iterator[Record]:
    seen = tree.survey(tx, sessions.log_state(tx, members[0].key).family, [row.key for row in members])
    loose = seen.loose[::-1]
    loose_numbers: dict[int | None, int] = {tip.key: number for number, tip in enumerate(loose, 1)}
    layout = _Layout(tx, seen.stretches)

    yield dump_records.Family()
    for number, row in enumerate(members, 1):
        yield _session(tx, number, row, loose_numbers.get(sessions.log_state(tx, row.key).loose_tips))
    for number, row in enumerate(members, 1):
        yield from _pages(tx, number, row.key)
    for stretch, parent in layout.stretches:
        yield from _entries(tx, stretch, layout.number(stretch.low), parent and layout.number(parent))
    for number, tip in enumerate(loose, 1):
        yield dump_records.LooseTip(number, layout.number(tip.tip), loose_numbers.get(tip.previous))
    for number, row in enumerate(members, 1):
        for name, (key, _) in branches.of_session(tx, row.key).items():
            yield dump_records.Branch(number, name, key and layout.number(key))


def _session(tx: Transaction, number: int, row: SessionRow, loose_tip: int | None) -> dump_records.Session:
    return dump_records.Session(
        number=number,
        scope=row.name.scope,
        id=row.name.id,
        uid=row.uid,
        revision=row.revision,
        protocol=row.protocol,
        parent=row.parent,
        owner=row.owner,
        created_at=to_datetime(row.created_at),
        updated_at=to_datetime(row.updated_at),
        written_at=to_datetime(row.write_order),
        loose_tip=loose_tip,
        data=values.decode_object(sessions.read_data(tx, row.key).text),
    )


def _pages(tx: Transaction, number: int, key: int) -> Iterator[dump_records.Page]:
    after = None
    while names := pages.names(tx, key, "", after=after, limit=_ROWS_PER_STEP):
        for name in names:
            if (page := pages.find(tx, key, name)) is None:
                raise ValueError(name)
            yield dump_records.Page(
                number, name, page.revision, to_datetime(page.updated_at), values.decode(page.stored)
            )
        after = names[-1]


def _entries(tx: Transaction, stretch: Stretch, first: int, follows: int | None) -> Iterator[dump_records.Entry]:
    for number, row in enumerate(reading.read_stretch(tx, stretch), first):
        time, value = to_datetime(row.created_at), values.decode(row.stored)
        yield dump_records.Entry(number, follows, row.id, row.seq, row.kind, time, value)
        follows = number


class _Layout:
    """The order of a family's entries in the dump, and their numbers.

    A stretch goes straight after the one that it continues. Restore joins the two, so a restored store dumps alike.
    """

    def __init__(self, tx: Transaction, newest_first: list[Stretch]) -> None:
        chains: list[list[tuple[Stretch, int | None]]] = []
        by_end: dict[int | None, list[tuple[Stretch, int | None]]] = {}
        for stretch in reversed(newest_first):
            run = runs.run_of(stretch.low)
            parent = tree.parent_of_run(runs.lineage(tx, run), run)
            chain = by_end[stretch.high] = by_end.pop(parent, [])
            if not chain:
                chains.append(chain)
            chain.append((stretch, parent))
        self.stretches = [link for chain in chains for link in chain]  # each with its parent's key
        self._offsets: dict[int, int] = {}
        first = 1
        for stretch, _ in self.stretches:
            self._offsets[runs.run_of(stretch.low)] = stretch.low - first
            first += stretch.size

    def number(self, key: int) -> int:
        if (offset := self._offsets.get(runs.run_of(key))) is None:
            raise tree.broken()
        return key - offset
