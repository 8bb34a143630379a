"""Restores a dump: one pass to check all of it, then a transaction for each family."""

import itertools
import os
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from sessiondb import arguments
from sessiondb.core.standing import Standing
from sessiondb.engine import Transaction
from sessiondb.engine.sqlite.store_files import StoreFiles
from sessiondb.errors import (
    ExistsError,
    InvalidInputError,
    NotFoundError,
    PolicyChangedError,
    RefusedError,
    VersionError,
)
from sessiondb.process import ProcessId
from sessiondb.records import Name, to_datetime
from sessiondb.rows import sources as source_rows
from sessiondb.store import Store
from sessiondb.system import files
from sessiondb.transfer.dumps import reading
from sessiondb.transfer.dumps import records as dump_records
from sessiondb.transfer.dumps.comparing import TakenSessions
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
    recognises,
)
from sessiondb.transfer.importing.job import Format, Job, Mask, Meter, Progress
from sessiondb.transfer.importing.parsing import lines_of, open_bytes
from sessiondb.transfer.landing import sources
from sessiondb.transfer.landing.loader import Loader, Member
from sessiondb.transfer.landing.numbered import Numbered
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput, ImportReport, NewerFormat, Problem

_SPOOLED_IN_MEMORY = 1024 * 1024  # more than this waits in a private file that has no name

_OwnerOf: TypeAlias = Callable[[Session], ProcessId | None]
# What `reading.verify` returned, by the device, inode, size and last change of the file.
Verified = dict[tuple[int, int, int, int], list[tuple[datetime, int]]]


def restore(db: Store, path: str | os.PathLike[str], *, progress: Progress | None = None) -> ImportReport:
    """Add a dump's sessions as they were, owners included. Names that are taken are reported and left alone.

    Raises `InvalidInputError` if the dump is truncated or damaged, and `VersionError` if it is of a newer version.
    Either way nothing was written. A session that the policy refuses is an error in the report.
    """
    return restore_with_cache(db, path, progress, {})


def restore_with_cache(
    db: Store, path: str | os.PathLike[str], progress: Progress | None, verified: Verified
) -> ImportReport:
    """As `restore`. Calls that share `verified` check a file once, as long as it does not change."""
    file, report = arguments.path(path, "path"), ImportReport([], [], [], [])
    shown = Mask(db).path(file)
    if not os.path.exists(file):
        raise NotFoundError(f"there is no dump at {shown!r}; check the path")
    if file in StoreFiles(db.location):
        raise InvalidInputError(f"{shown!r} is a file of the store itself, not a dump")
    try:
        size = os.path.getsize(file)
        with Meter(progress, size).file(size) as on_read:
            _load(Job(db, file, report, on_read), lambda session: session.owner, verified)
    except OSError as error:  # which has the path as it is
        raise files.failure(f"read {shown!r}", OSError(error.errno, error.strerror)) from None
    except BadInput as error:
        raise InvalidInputError(str(Problem(shown, error.line, str(error)))) from None
    except NewerFormat as error:
        raise VersionError(f"{shown}: {error}") from None
    return report


def _import(job: Job) -> None:
    """Unlike `restore`, this treats the owners' pids as those of any other imported file."""

    def owner_of(session: Session) -> ProcessId | None:
        owner = session.owner
        if owner is None or (job.local_pids and owner.started is not None and owner.host):
            return owner  # what was recorded tells a reused pid better than any guess could
        return job.owner(session.id, owner.pid, seen_at=session.updated_at)

    _load(job, owner_of, {}, is_import=True)


FORMAT = Format(".jsonl", None, recognises, _import)


def _load(job: Job, owner_of: _OwnerOf, verified: Verified, *, is_import: bool = False) -> None:
    tell, discreet = job.on_read, job.db._core.policy is not None
    with open_bytes(job.file) as file:  # once, so that both passes read the same file even if it is replaced
        status = os.fstat(file.fileno())
        size = status.st_size
        if (key := (status.st_dev, status.st_ino, size, status.st_ctime_ns)) not in verified:
            verified[key] = reading.verify(lines_of(file, lambda read: tell(read // 2)), discreet=discreet)
        earlier = _moved_back_to_now(verified[key], to_datetime(job.db._core.engine.now()))
        has_sources = dump_records.version_of(next(lines_of(file)).parse()) >= 3
        lines = lines_of(file, lambda read: tell((size + read) // 2))
        with tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as spool:
            # This also skips the rest of a family that was given up early.
            for part, records in itertools.groupby(reading.read(lines, discreet=discreet), _part):
                if part is Directory:
                    _restore_to_store(job, (record for _, record in records))
                elif part is Family:
                    taken = TakenSessions(job, spool)
                    _FamilyRestorer(job, owner_of, earlier, taken, has_sources, is_import).restore(records)


def _part(item: tuple[int, Record]) -> type | None:
    """`Directory` for any record of the store itself, `Family` for one inside a family, or None for one between."""
    if isinstance(record := item[1], Family | End):
        return None
    return Directory if reading.stands_alone(record) else Family


def _restore_to_store(job: Job, records: Iterable[Record]) -> None:
    folders = {}
    with job.db._core.engine.transaction() as tx:
        for record in records:
            match record:
                case Directory():
                    folders[record.digest] = record.folder
                case Rule():
                    source_rows.add_rules(tx, [source_rows.RuleRow(*record)])
                case Source():
                    _restore_source(tx, record, None, lambda number: None)
        left_out = job.db._core.directories.assign(tx, folders)
    if left_out:
        job.warn(None, f"{left_out:,} names are in use here, and keep their own directories, not those of the dump")


def _restore_source(tx: Transaction, record: Source, session: int | None, key_of: Callable[[int], int | None]) -> None:
    if sources.may_restore(tx, row := record.to_row(session)):
        if ledger := record.to_ledger():
            ledger.rekey(key_of).save(tx, row)
        else:
            source_rows.put(tx, row)


def _moved_back_to_now(written: list[tuple[datetime, int]], now: datetime) -> dict[int, datetime]:
    """A new `written_at`, by line, for each session that the dump places in the future. Their order stays."""
    places = {}
    for time, line in sorted(written, reverse=True):
        if time <= now:
            break
        places[line] = now
        now -= timedelta(microseconds=1)
    return places


class _Member(NamedTuple):
    """A session of the family that has been written so far."""

    loaded: Member
    line: int
    shown: tuple[str, str]  # its name, masked for the report
    loose_tip: int | None


class _Refusal(NamedTuple):
    """Where and why the policy refused an entry."""

    line: int
    cause: str


class _Keys(Numbered):
    """For each of a dump's entries, or loose tips, the loader's number for it or the refusal that kept it out."""

    def __init__(self) -> None:
        super().__init__()
        # Each holds from its number up to the next one listed, so a long chain that is left out takes one item.
        self._numbers = [1]
        self._refusals: list[_Refusal | None] = [None]

    def add(self, outcome: int | _Refusal) -> None:
        key, refusal = (0, outcome) if isinstance(outcome, _Refusal) else (outcome, None)
        self.append(key)
        if refusal != self._refusals[-1]:
            self._numbers.append(self.count)
            self._refusals.append(refusal)

    def refusal(self, number: int | None) -> _Refusal | None:
        return None if number is None else self._refusals[bisect_right(self._numbers, number) - 1]

    def get(self, number: int | None) -> int | None:
        return None if number is None else self[number]


class _NoSessionLeft(Exception):
    """Rolls back a family whose sessions were all left out."""


class _FamilyRestorer:
    """Writes one family of a dump, less the sessions whose names are taken or that the policy refuses.

    An entry's refusal passes to each entry and loose tip that leads to it. Only the sessions that see it are left out.
    """

    def __init__(
        self,
        job: Job,
        owner_of: _OwnerOf,
        written_at: dict[int, datetime],
        taken: TakenSessions,
        has_sources: bool,
        is_import: bool,
    ) -> None:
        """`written_at` overrides that of the session on a line. An import applies the standing rules."""
        self._job, self._owner_of, self._written_at = job, owner_of, written_at
        self._taken, self._has_sources, self._is_import = taken, has_sources, is_import
        self._loader = Loader(job.db._core, is_copy=True)
        self._standing = Standing((), None, job.known)
        self._members: dict[int, _Member] = {}
        self._sources: dict[int | None, Source] = {}
        self._entries, self._loose_tips = _Keys(), _Keys()
        self._is_whole = True  # no session has been left out

    def restore(self, records: Iterator[tuple[int, Record]]) -> None:
        try:
            with self._job.db._core.transaction():
                for line, record in records:
                    if not (self._members or isinstance(record, Session)):
                        self._taken.keep(record)
                        break  # sessions come first, and all were left out
                    self._add(line, record)
                    self._taken.keep(record)
                self._finish()
        except _NoSessionLeft:
            pass
        except PolicyChangedError as error:
            for member in self._members.values():
                self._fail(member.shown, member.line, str(error))
        else:
            self._job.report.imported.extend(member.shown for member in self._members.values())
        for _, record in records if self._taken else ():
            self._taken.keep(record)
        self._taken.compare()

    def _add(self, line: int, record: Record) -> None:
        match record:
            case Entry():
                self._entries.add(self._add_entry(line, record))
            case Session():
                self._add_session(line, record)
            case LooseTip():
                self._loose_tips.add(self._add_loose_tip(record))
            case Source():
                self._sources[record.session] = record
            case Page() | Branch() if record.session in self._members:
                try:
                    self._add_part(self._members[record.session].loaded, record)
                except RefusedError as error:
                    self._take_back(record.session, line, str(error))

    def _add_session(self, line: int, session: Session) -> None:
        shown = self._job.mask.enter(session.scope, session.id)
        try:
            loaded = self._loader.add_session(Name(session.scope, session.id), session.uid)
            self._members[session.number] = _Member(loaded, line, shown, session.loose_tip)
            if self._is_import:
                rules = self._job.db._core.read(lambda tx: source_rows.rules_for(tx, session.scope, None))
                own = self._loader.admit.in_force(session.scope)
                self._standing = Standing(self._standing.rows | rules, own, self._job.known)
            given = self._description(line, session)
            self._loader.describe(loaded, given._replace(data=self._standing.hide(given.data)))
            self._loader.set_labels(loaded, self._standing.hide(session.labels))
        except ExistsError:
            self._taken.add(line, session, self._description(line, session), shown)
            self._is_whole = False
        except RefusedError as error:
            if session.number in self._members:
                self._take_back(session.number, line, str(error))
            else:
                self._fail(shown, line, str(error))

    def _description(self, line: int, session: Session) -> Description:
        return Description(
            data=session.data,
            created_at=session.created_at,
            updated_at=session.updated_at,
            owner=self._owner_of(session),
            parent=session.parent,
            protocol=session.protocol,
            revision=session.revision,
            written_at=self._written_at.get(line, session.written_at),
        )

    def _add_entry(self, line: int, entry: Entry) -> int | _Refusal:
        try:
            parent, value = self._entry(entry.follows), self._standing.hide(entry.value)
            return self._entries.refusal(entry.follows) or -self._loader.add_entry(
                parent, entry.id, entry.kind, value, entry.created_at, entry.seq
            )
        except RefusedError as error:
            return _Refusal(line, str(error))

    def _add_loose_tip(self, tip: LooseTip) -> int | _Refusal:
        refusal = self._entries.refusal(tip.entry) or self._loose_tips.refusal(tip.previous)
        return refusal or self._loader.add_loose_tip(self._entry(tip.entry), self._loose_tips.get(tip.previous))

    def _entry(self, number: int | None) -> int:
        """As the loader knows it."""
        return -(self._entries.get(number) or 0)

    def _add_part(self, member: Member, part: Page | Branch) -> None:
        if isinstance(part, Page):
            self._loader.put_page(member, part.name, self._standing.hide(part.value), part.updated_at, part.revision)
        elif refusal := self._entries.refusal(part.tip):
            self._take_back(part.session, refusal.line, refusal.cause)
        else:
            self._loader.set_branch(member, part.name, self._entry(part.tip))

    def _finish(self) -> None:
        for number, member in list(self._members.items()):
            if refusal := self._loose_tips.refusal(member.loose_tip):
                self._take_back(number, refusal.line, refusal.cause)
            else:
                member.loaded.loose_tips = self._loose_tips.get(member.loose_tip)
        # Forks may use one id for different entries, but no session may see both. To find that while verifying the
        # dump would take memory for every id, so the store is asked.
        repeated = self._loader.repeated_ids() if self._members and self._entries.count else {}
        for number, member in list(self._members.items()):
            if member.loaded in repeated:
                self._take_back(
                    number, member.line, f"entry id {self._job.quote(repeated[member.loaded])} is used twice"
                )
        if not self._members:
            raise _NoSessionLeft
        self._loader.finish(self._record)

    def _record(self, tx: Transaction) -> None:
        if not self._is_whole:
            self._loader.expect_unseen_entries(tx)
        for number, member in self._members.items():
            row = member.loaded.row
            assert row is not None
            if source := self._sources.get(number):
                _restore_source(tx, source, row.key, lambda entry: self._loader.key_of(self._entry(entry)))
            elif number == 1 and not self._has_sources:  # the others were forked in the store
                sources.record_by_name(tx, row)

    def _take_back(self, number: int, line: int, cause: str) -> None:
        member = self._members.pop(number)
        self._loader.remove_session(member.loaded)
        self._fail(member.shown, line, cause)

    def _fail(self, shown: tuple[str, str], line: int, cause: str) -> None:
        self._job.fail(line, f"session {Name(*shown)}: {cause}")
        self._is_whole = False
