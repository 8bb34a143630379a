"""Loads a dump: one pass to check all of it, then a transaction for each family."""

import itertools
import os
from datetime import datetime, timedelta

from sessiondb import arguments
from sessiondb.errors import InvalidInputError, NotFoundError, VersionError
from sessiondb.formats import dump_reading, own_files, owners, text
from sessiondb.formats.dump_records import End, Family, Session
from sessiondb.formats.landing import Landing, OwnerOf
from sessiondb.formats.masking import Mask
from sessiondb.formats.progress import Meter, Progress
from sessiondb.formats.report import BadInput, ImportReport, Job, NewerFormat, Problem
from sessiondb.process import ProcessId
from sessiondb.records import to_datetime
from sessiondb.store import Store
from sessiondb.system import files

# What `dump_reading.verify` returned, by the device, inode, size and last change of the file.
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
    if own_files.belongs_to_store(db, file):
        raise InvalidInputError(f"{shown!r} is a file of the store itself, not a dump")
    try:
        size = os.path.getsize(file)
        with Meter(progress, size).file(size) as on_read:
            _load(Job(db, file, report, on_read=on_read), lambda session: session.owner, verified)
    except OSError as error:  # which has the path as it is
        raise files.failure(f"read {shown!r}", OSError(error.errno, error.strerror)) from None
    except BadInput as error:
        raise InvalidInputError(str(Problem(shown, error.line, str(error)))) from None
    except NewerFormat as error:
        raise VersionError(f"{shown}: {error}") from None
    return report


def load(job: Job) -> None:
    """As an import, which takes no pid on trust."""

    def owner_of(session: Session) -> ProcessId | None:
        owner = session.owner
        if owner is None or (job.local_pids and owner.started is not None and owner.host):
            return owner  # what was recorded tells a reused pid better than any guess could
        return owners.identify(job, session.id, owner.pid, seen_at=session.updated_at)

    _load(job, owner_of, {})


def _load(job: Job, owner_of: OwnerOf, verified: Verified) -> None:
    tell, discreet = job.on_read, job.db._core.policy is not None
    with text.open_text(job.file) as file:  # once, so that both passes read the same file even if it is replaced
        status = os.fstat(file.fileno())
        size = status.st_size
        if (key := (status.st_dev, status.st_ino, size, status.st_ctime_ns)) not in verified:
            verified[key] = dump_reading.verify(text.lines_of(file, lambda read: tell(read // 2)), discreet=discreet)
        earlier = _out_of_the_future(verified[key], to_datetime(job.db._core.engine.now()))
        lines = text.lines_of(file, lambda read: tell((size + read) // 2))
        records = dump_reading.read(lines, discreet=discreet)
        # What a landing leaves unread of its family is passed over here.
        for between, family in itertools.groupby(records, lambda item: isinstance(item[1], Family | End)):
            if not between:
                Landing(job, owner_of, earlier).land(family)


def _out_of_the_future(written: list[tuple[datetime, int]], now: datetime) -> dict[int, datetime]:
    """New places in the order of writes, by line, that keep the sessions' order and end at the present."""
    places = {}
    for time, line in sorted(written, reverse=True):
        if time <= now:
            break
        places[line] = now
        now -= timedelta(microseconds=1)
    return places
