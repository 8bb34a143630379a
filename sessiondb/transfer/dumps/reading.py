"""Reads a dump's records, and refuses any that do not fit together."""

from collections.abc import Iterator
from datetime import datetime

from sessiondb import arguments, values
from sessiondb.core.ledger import Ledger
from sessiondb.records import Name
from sessiondb.transfer.dumps import records
from sessiondb.transfer.dumps.records import (
    Branch,
    Directory,
    End,
    Entry,
    Family,
    LooseTip,
    Page,
    Record,
    Rule,
    Session,
    Source,
)
from sessiondb.transfer.importing.parsing import Line
from sessiondb.transfer.landing.numbered import Numbered
from sessiondb.transfer.report import BadInput, at_line

_RANK = {shape: rank for rank, shape in enumerate(records.KINDS.values())}


def verify(lines: Iterator[Line], *, discreet: bool) -> list[tuple[datetime, int]]:
    """Refuses any damage that loading would, before anything is written. Returns each session's `written_at` and line.

    With `discreet` an error quotes no key and no name, as these have not been through the store's policy.
    """
    written, hide = [], (lambda key: True) if discreet else None
    for number, record in read(lines, discreet=discreet):
        with at_line(number):
            if isinstance(record, Session):
                values.encode_object(record.data, "data", hide)
                written.append((record.written_at, number))
            elif isinstance(record, Page | Entry):
                values.encode(record.value, "value", hide)
    return written


def read(lines: Iterator[Line], *, discreet: bool) -> Iterator[tuple[int, Record]]:
    """The records, each with its line. A family is checked for gaps before the record after it is yielded."""
    line = next(lines, None)
    if line is None:
        raise BadInput("the file is empty, not a dump")
    with at_line(line.number):
        version = records.version_of(line.parse())
    names: set[Name] = set()
    family: _FamilyCheck | None = None
    for count, line in enumerate(lines):
        with at_line(line.number):
            record = records.from_json(_parse(line), version)
            if isinstance(record, Family | End):
                if family:
                    family.finish()
                family = _FamilyCheck(names, discreet)
            elif isinstance(record, Directory | Rule) or stands_alone(record):
                if family:
                    raise BadInput("the record is out of order: it must come before the first family")
                if isinstance(record, Source):
                    record.to_ledger()
            elif family:
                family.add(record)
            else:
                raise BadInput("a family record must come first")
            if isinstance(record, End) and record.records != count:
                raise BadInput(f"the dump should have {record.records:,} records, but has {count:,}")
        yield line.number, record
        if isinstance(record, End):
            if extra := next(lines, None):
                raise BadInput("there is more after the end record", extra.number)
            return
    raise BadInput("the dump is truncated: it has no end record", line.number)


def stands_alone(record: Record) -> bool:
    """Whether it is of the store, not of a family."""
    return isinstance(record, Directory | Rule) or (isinstance(record, Source) and record.session is None)


def _parse(line: Line) -> object:
    try:
        return line.parse()
    except BadInput as error:
        raise error if line.finished else BadInput(f"the dump is truncated: {error}") from None


class _FamilyCheck:
    """Checks that one family's records are in order, and refer only to records that exist."""

    def __init__(self, names: set[Name], discreet: bool) -> None:
        self._names, self._discreet = names, discreet
        self._place: tuple[int, int, str] = (0, 0, "")  # of the last record, in the order that they must have
        self._revisions, self._seqs = Numbered(), Numbered()  # of the sessions, and of the entries
        self._loose_tips = 0
        self._heads: set[int] = set()  # the loose tips that sessions name
        # Those that nothing has referred to yet.
        self._unseen_entries: set[int | None] = set()
        self._unseen_loose_tips: set[int | None] = set()

    def add(self, record: Session | Page | Entry | LooseTip | Branch | Source) -> None:
        # A strict order also rules out two pages, or two branches, of one name.
        number = record.session if isinstance(record, Page | Branch | Source) else record.number
        within = number or 0, getattr(record, "name", "")
        place = (_RANK[type(record)], *within)
        if place <= self._place:
            raise BadInput("the record is repeated or out of order")
        self._place = place
        match record:
            case Entry():
                self._entry(record)
            case Session():
                self._session(record)
            case Page():
                _require_known(record.session, self._revisions.count, "session")
                if record.revision > self._revisions[record.session]:
                    raise BadInput("the page has a later revision than its session")
            case LooseTip():
                _require_next(record.number, self._loose_tips)
                _require_known(record.previous, self._loose_tips, "previous")
                self._see(record.entry, "entry")
                self._loose_tips += 1
                self._unseen_loose_tips.discard(record.previous)
                self._unseen_loose_tips.add(record.number)
            case Branch():
                _require_known(record.session, self._revisions.count, "session")
                arguments.id(record.name, "name")
                self._see(record.tip, "tip")
            case Source():
                _require_known(record.session, self._revisions.count, "session")
                keys = (record.to_ledger() or Ledger()).keys
                if not 0 <= min(keys) <= max(keys) <= self._seqs.count:
                    raise BadInput("lines refers to no earlier record")

    def finish(self) -> None:
        if not self._revisions.count:
            raise BadInput("the family that ends here has no session")
        if max(self._heads, default=0) > self._loose_tips:
            raise BadInput("the family that ends here lacks a loose tip that one of its sessions names")
        if self._unseen_entries or self._unseen_loose_tips - self._heads:
            raise BadInput("the family that ends here has history that none of its sessions sees")

    def _session(self, session: Session) -> None:
        _require_next(session.number, self._revisions.count)
        if (name := Name(session.scope, session.id)) in self._names:
            raise BadInput("the session comes twice" if self._discreet else f"session {name} comes twice")
        self._names.add(name)
        self._revisions.append(session.revision)
        if session.loose_tip:
            self._heads.add(session.loose_tip)

    def _entry(self, entry: Entry) -> None:
        _require_next(entry.number, self._seqs.count)
        self._see(entry.follows, "follows")
        if entry.follows and entry.seq <= self._seqs[entry.follows]:
            raise BadInput("seq must be greater than that of the entry it follows")
        self._seqs.append(entry.seq)
        self._unseen_entries.add(entry.number)

    def _see(self, entry: int | None, what: str) -> None:
        _require_known(entry, self._seqs.count, what)
        self._unseen_entries.discard(entry)


def _require_next(number: int, so_far: int) -> None:
    if number != so_far + 1:
        raise BadInput(f"number must be {so_far + 1}: a record before this one is missing")


def _require_known(number: int | None, so_far: int, what: str) -> None:
    if number is not None and number > so_far:
        raise BadInput(f"{what} refers to no earlier record")
