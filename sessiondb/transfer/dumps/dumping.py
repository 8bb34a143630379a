"""Writes a dump, from one snapshot."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from sessiondb import values
from sessiondb.core import masking, walk
from sessiondb.core.history import tree
from sessiondb.core.history.tree import Stretch
from sessiondb.core.ledger import Ledger
from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError, InvalidInputError, NotFoundError
from sessiondb.policy.mask import NO_MASK, Mask
from sessiondb.records import to_datetime
from sessiondb.rows import branches, directories, listing, runs, sessions, sources
from sessiondb.rows import labels as label_rows
from sessiondb.rows.sessions import SessionRow
from sessiondb.session import Session
from sessiondb.store import LabelFilter, Store
from sessiondb.transfer import output
from sessiondb.transfer.dumps import records as dump_records
from sessiondb.transfer.dumps.records import Record

_WRITTEN_BY_USERS = ("scope", "id", "parent", "labels", "data", "name", "kind", "value")  # fields of records


def dump(db: Store, target: output.Target, *, overwrite: bool = False, labels: LabelFilter | None = None) -> None:
    """Write every session as of one commit, while writers go on. Claims and files are left out.

    `target` is a binary stream, or the path of a file that appears whole or not at all. With `labels`, a filter as
    for `list`, it has only those sessions, and of others at most a fork's parent's id.
    """
    only = db._filter(None, labels)
    if None in only.labels.values():  # as from a request with no user
        raise InvalidInputError("a label of None would dump every session that lacks it; give its value")

    def work(tx: Transaction) -> None:
        if only.labels:
            _write(_of_sessions(tx, listing.newest_first(tx, only)), file)
        else:
            _write(itertools.chain(_of_store(tx), _of_families(tx, walk.every_family(tx))), file)

    output.require_outside_store(db, target)
    with output.writing(target, overwrite=overwrite) as file:
        db._core.read(work)


def write_session(db: Store, session: Session, file: BinaryIO, mask: Mask = NO_MASK) -> None:
    """A dump of that one session, with the entries that it sees."""

    def work(tx: Transaction) -> None:
        row = sessions.find_again(tx, session._row)
        if row is None:
            raise NotFoundError(f"session {session._row.name} has been deleted")
        if mask:
            family = walk.Family(tx, sessions.log_state(tx, row.key).family, [row])
            _write(_of_families(tx, [family], mask), file)
        else:
            _write(_of_sessions(tx, [row]), file)

    db._core.read(work)


def _write(lines: Iterable[bytes], file: BinaryIO) -> None:
    file.write(dump_records.header_line())
    count = 0
    for line in lines:
        file.write(line)
        count += 1
    file.write(dump_records.to_line(dump_records.End(count)))


def _of_store(tx: Transaction) -> Iterator[bytes]:
    for record in itertools.starmap(dump_records.Directory, directories.moved_folders(tx)):
        if not all(map(directories.is_digest, record)):
            raise CorruptError(f"the record of a moved session's directory is damaged; {RECOVER}")
        yield dump_records.to_line(record)
    yield from _rules(sources.rules(tx))
    try:
        for source in sources.without_session(tx):
            yield dump_records.to_line(_source(tx, source, None, lambda key: None))
    except ValueError:
        raise CorruptError(f"a deleted session's source is damaged; {RECOVER}") from None


def _of_sessions(tx: Transaction, rows: Iterable[SessionRow]) -> Iterator[bytes]:
    """With the entries that they see, and the rules that stand for them."""
    members, ids = collections.defaultdict(list), set()
    for row in sorted(rows, key=lambda row: row.key):
        members[sessions.log_state(tx, row.key).family].append(row)
        if source := sources.of_session(tx, row.key):
            ids.add(source.id)
    yield from _rules(rule for id in sorted(ids) for rule in sources.rules(tx, id))
    yield from _of_families(tx, (walk.Family(tx, family, its) for family, its in members.items()))


def _rules(rows: Iterable[sources.RuleRow]) -> Iterator[bytes]:
    return (dump_records.to_line(dump_records.Rule(*row)) for row in rows)


def _source(
    tx: Transaction, row: sources.SourceRow, session: int | None, number_of: Callable[[int], int | None]
) -> dump_records.Source:
    ledger = Ledger.of(tx, row)
    return dump_records.Source.of(row, session, ledger and ledger.rekey(number_of))


def _of_families(tx: Transaction, families: Iterable[walk.Family], mask: Mask = NO_MASK) -> Iterator[bytes]:
    for family in families:
        try:
            if family.disowned:
                raise ValueError("not in its own family")
            records = _records(tx, family)
            yield from map(dump_records.to_line, _masked(records, mask) if mask else records)
        except ValueError:
            whose = f"session {family.members[0].name}" + (" or a fork of it" if len(family.members) > 1 else "")
            raise CorruptError(f"{whose} is damaged; {RECOVER}") from None


def _masked(records: Iterable[Record], mask: Mask) -> Iterator[Record]:
    """Without the source: such a copy no longer has what was read from the tool's files."""
    for record in records:
        if isinstance(record, dump_records.Session) and record.owner:
            record = record._replace(owner=masking.process(record.owner, mask))
        if not isinstance(record, dump_records.Source):
            fields = record._asdict()
            yield record._replace(**{name: mask.value(fields[name]) for name in _WRITTEN_BY_USERS if name in fields})


def _records(tx: Transaction, family: walk.Family) -> Iterator[Record]:
    members, seen = family.members, family.survey()
    loose = seen.loose[::-1]
    loose_numbers: dict[int | None, int] = {tip.key: number for number, tip in enumerate(loose, 1)}
    layout = _Layout(tx, seen.stretches)

    yield dump_records.Family()
    for number, row in enumerate(members, 1):
        yield _session(tx, number, row, loose_numbers.get(sessions.log_state(tx, row.key).loose_tips))
    for number, row in enumerate(members, 1):
        for name, stored, revision, updated_at in walk.pages_of(tx, row.key):
            yield dump_records.Page(number, name, revision, to_datetime(updated_at), values.decode(stored))
    for stretch, parent in layout.stretches:
        yield from _entries(tx, stretch, layout.number(stretch.low), parent and layout.number(parent))
    for number, tip in enumerate(loose, 1):
        yield dump_records.LooseTip(number, layout.number(tip.tip), loose_numbers.get(tip.previous))
    for number, row in enumerate(members, 1):
        for name, (key, _) in branches.of_session(tx, row.key).items():
            yield dump_records.Branch(number, name, key and layout.number(key))
    for number, row in enumerate(members, 1):
        if source := sources.of_session(tx, row.key):
            yield _source(tx, source, number, layout.number_if_seen)


def _session(tx: Transaction, number: int, row: SessionRow, loose_tip: int | None) -> dump_records.Session:
    return dump_records.Session(
        number=number,
        scope=row.name.scope,
        id=row.name.id,
        uid=sessions.sound(row).uid,
        revision=row.revision,
        protocol=row.protocol,
        parent=row.parent,
        owner=row.owner,
        created_at=to_datetime(row.created_at),
        updated_at=to_datetime(row.updated_at),
        written_at=to_datetime(row.write_order),
        loose_tip=loose_tip,
        labels=dump_records.checked_labels(label_rows.of_session(tx, row.key), "labels"),
        data=values.decode_object(sessions.read_data(tx, row.key).text),
    )


def _entries(tx: Transaction, stretch: Stretch, first: int, follows: int | None) -> Iterator[dump_records.Entry]:
    for number, row in enumerate(walk.entries_in(tx, stretch), first):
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
            parent = tree.parent_of(tx, runs.run_of(stretch.low))
            chain = by_end[stretch.high] = by_end.pop(parent, [])
            if not chain:
                chains.append(chain)
            chain.append((stretch, parent))
        self.stretches = [link for chain in chains for link in chain]  # each with its parent's key
        self._offsets: dict[int, int] = {}
        self._tops = {runs.run_of(high): high for _, high in newest_first}
        first = 1
        for stretch, _ in self.stretches:
            self._offsets[runs.run_of(stretch.low)] = stretch.low - first
            first += stretch.size

    def number(self, key: int) -> int:
        if (offset := self._offsets.get(runs.run_of(key))) is None:
            raise tree.broken()
        return key - offset

    def number_if_seen(self, key: int) -> int | None:
        return self.number(key) if key <= self._tops.get(runs.run_of(key), 0) else None
