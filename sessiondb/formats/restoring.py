"""Loads a dump: one pass to check all of it, then a transaction for each family."""

import os
from collections.abc import Callable, Iterator

from sessiondb import arguments
from sessiondb.engine import files
from sessiondb.errors import ExistsError, InvalidInputError, NotFoundError, VersionError
from sessiondb.formats import dump_reading, finding, owners, text
from sessiondb.formats.dump_records import Branch, End, Entry, Family, LooseTip, Page, Record, Session
from sessiondb.formats.numbered import Numbered
from sessiondb.formats.progress import Meter, Progress
from sessiondb.formats.report import BadInput, ImportReport, Job, NewerFormat, Problem
from sessiondb.loading import Description, FamilyLoader, load_family
from sessiondb.process import ProcessId
from sessiondb.store import Store

_OwnerOf = Callable[[Session], ProcessId | None]


def restore(db: Store, path: str | os.PathLike[str], *, progress: Progress | None = None) -> ImportReport:
    """Add a dump's sessions as they were, owners included. Names that are taken are reported and left alone.

    Raises `InvalidInputError` if the dump is truncated or damaged, and `VersionError` if it is of a newer version.
    Either way nothing was written.
    """
    file, report = arguments.path(path, "path"), ImportReport([], [], [], [])
    if not os.path.exists(file):
        raise NotFoundError(f"there is no dump at {file!r}; check the path")
    if finding.belongs_to_store(db, file):
        raise InvalidInputError(f"{file!r} is a file of the store itself, not a dump")
    try:
        with files.reporting(f"read {file!r}"):
            size = os.path.getsize(file)
            with Meter(progress, size).file(size) as on_read:
                _load(Job(db, file, report, on_read=on_read), lambda session: session.owner)
    except BadInput as error:
        raise InvalidInputError(str(Problem(file, error.line, str(error)))) from None
    except NewerFormat as error:
        raise VersionError(f"{file}: {error}") from None
    return report


def load(job: Job) -> None:
    """As an import, which takes no pid on trust."""

    def owner_of(session: Session) -> ProcessId | None:
        owner = session.owner
        if owner is None or (job.local_pids and owner.started is not None and owner.host):
            return owner  # what was recorded tells a reused pid better than any guess could
        return owners.identify(job, session.id, owner.pid, seen_at=session.updated_at)

    _load(job, owner_of)


def _load(job: Job, owner_of: _OwnerOf) -> None:
    tell = job.on_read or (lambda read: None)
    with text.open_text(job.file) as file:  # once, so that both passes read the same file even if it is replaced
        size = os.fstat(file.fileno()).st_size
        dump_reading.verify(text.lines_of(file, lambda read: tell(read // 2)))
        records = dump_reading.read(text.lines_of(file, lambda read: tell((size + read) // 2)))
        for record in records:
            # Otherwise it is the rest of a family that is not needed.
            while isinstance(record, Family):
                record = _land_family(job, records, owner_of)


def _land_family(job: Job, records: Iterator[Record], owner_of: _OwnerOf) -> Record:
    """Returns the first record that it did not use."""
    with load_family(job.db) as loader:
        landing = _Landing(loader)
        while isinstance(record := next(records), Session):
            landing.add_session(record, owner_of)
        if landing.imported:
            while not isinstance(record, Family | End):
                landing.add(record)
                record = next(records)
            landing.finish()
    job.report.imported.extend(landing.imported)
    job.report.existing.extend(landing.existing)
    return record


class _Landing:
    """One family on its way in, with the store's key for each of the dump's numbers."""

    def __init__(self, loader: FamilyLoader) -> None:
        self.imported: list[tuple[str, str]] = []
        self.existing: list[tuple[str, str]] = []
        self._loader = loader
        self._sessions: dict[int, int] = {}
        self._entries, self._loose_tips = Numbered(), Numbered()
        self._heads: dict[int, int | None] = {}

    def add_session(self, session: Session, owner_of: _OwnerOf) -> None:
        try:
            key = self._sessions[session.number] = self._loader.add_session(session.scope, session.id, session.uid)
        except ExistsError:
            self.existing.append((session.scope, session.id))
            return
        description = Description(
            data=session.data,
            created_at=session.created_at,
            updated_at=session.updated_at,
            owner=owner_of(session),
            parent=session.parent,
            protocol=session.protocol,
            revision=session.revision,
            written_at=session.written_at,
        )
        self._loader.describe(key, description)
        self._heads[key] = session.loose_tip
        self.imported.append((session.scope, session.id))

    def add(self, record: Record) -> None:
        loader, entries, loose_tips = self._loader, self._entries, self._loose_tips
        match record:
            case Entry(_, follows, id, seq, kind, created_at, value):
                entries.append(loader.add_entry(entries.get(follows), id, seq, kind, value, created_at))
            case LooseTip(_, entry, previous):
                loose_tips.append(loader.add_loose_tip(entries[entry], loose_tips.get(previous)))
            case Page(session, name, revision, updated_at, value) if session in self._sessions:
                loader.put_page(self._sessions[session], name, value, updated_at, revision)
            case Branch(session, name, tip) if session in self._sessions:
                loader.set_branch(self._sessions[session], name, entries.get(tip))

    def finish(self) -> None:
        for key, head in self._heads.items():
            self._loader.set_loose_tips(key, self._loose_tips.get(head))
        if self.existing:
            self._loader.expect_unseen_entries()
