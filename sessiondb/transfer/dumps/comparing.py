"""The sessions of a dump whose names are taken: each is compared with the stored one, as any other source is."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import IO

from sessiondb import values
from sessiondb.errors import InvalidInputError
from sessiondb.records import Name, from_datetime
from sessiondb.rows.pages import STAMPS
from sessiondb.transfer.dumps.records import Branch, Entry, LooseTip, Page, Record, Session, Source
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.landing.intake import DIFFERS, Intake
from sessiondb.transfer.landing.numbered import Numbered
from sessiondb.transfer.loading import Description


class TakenSessions:
    """Those of one family. Its records wait in `spool` until the rest of the family has landed."""

    def __init__(self, job: Job, spool: IO[bytes]) -> None:
        self._job, self._spool = job, spool
        self._sessions: list[tuple[int, Session, Description]] = []  # each with its line
        self._count = 0
        spool.seek(0)

    def __bool__(self) -> bool:
        return bool(self._sessions)

    def add(self, line: int, session: Session, description: Description, shown: tuple[str, str]) -> None:
        row = self._job.stored(Name(session.scope, session.id))
        state = session.uid, session.revision, from_datetime(session.updated_at)
        if row is None:
            self._job.skip_reserved(shown)
        elif (row.uid, row.revision, row.updated_at) == state:  # this very session, and not written since
            self._job.skip(shown)
        else:
            self._sessions.append((line, session, description))

    def keep(self, record: Record) -> None:
        if self._sessions and not isinstance(record, Session | Source):
            pickle.dump(record, self._spool)
            self._count += 1

    def compare(self) -> None:
        for line, session, description in self._sessions:
            try:
                self._job.add(session.scope, session.id, partial(self._fill, session, description), None, line)
            except InvalidInputError as error:
                self._job.fail(line, f"session {Name(*self._job.mask.enter(session.scope, session.id))}: {error}")

    def _fill(self, session: Session, description: Description, intake: Intake) -> None:
        ids: dict[int, str | None] = dict.fromkeys(self._seen_by(session))  # by number
        has_log = False
        for record in self._records():
            match record:
                case Page() if record.session == session.number and record.name != STAMPS:
                    intake.put_page(record.name, record.value, record.updated_at)
                case Entry() if record.number in ids:
                    parent = ids[record.follows] if record.follows else None
                    intake.lines.add_entry(record.id, parent, record.kind, record.value, record.created_at)
                    ids[record.number] = record.id
                case Branch() if record.session == session.number:
                    intake.lines.set_branch(record.name, ids[record.tip] if record.tip else None)
                    has_log = True
        for key, value in session.labels.items():
            intake.set_label(key, value)
        stored = intake.stored.data
        if has_log and isinstance(stored, dict) and not values.same(stored, session.data):
            name = Name(*self._job.mask.enter(session.scope, session.id))
            self._job.warn(None, f"session {name}: {DIFFERS} in its data, which stays as it is")
            description = description._replace(data={})
        intake.describe(description)

    def _seen_by(self, session: Session) -> set[int]:
        """The numbers of its entries."""
        parents = Numbered()
        loose: dict[int, LooseTip] = {}
        tips = []
        for record in self._records():
            match record:
                case Entry():
                    parents.append(record.follows or 0)
                case LooseTip():
                    loose[record.number] = record
                case Branch() if record.session == session.number:
                    tips.append(record.tip or 0)
        link = session.loose_tip
        while link:
            tips.append(loose[link].entry)
            link = loose[link].previous
        seen: set[int] = set()
        for number in tips:
            while number and number not in seen:
                seen.add(number)
                number = parents[number]
        return seen

    def _records(self) -> Iterator[Record]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._count))
