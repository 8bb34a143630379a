"""Writes one family of a dump, less the sessions whose names are taken or that are refused."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple, TypeAlias

from sessiondb.core.loading import Description, FamilyLoader, load_family
from sessiondb.errors import ExistsError, PolicyChangedError, RefusedError
from sessiondb.formats.dump_records import Branch, Entry, LooseTip, Page, Record, Session
from sessiondb.formats.numbered import Numbered
from sessiondb.formats.report import Job
from sessiondb.process import ProcessId
from sessiondb.records import Name

OwnerOf: TypeAlias = Callable[[Session], ProcessId | None]


class _Member(NamedTuple):
    key: int
    line: int
    shown: tuple[str, str]
    loose_tip: int | None


class _NoneLeft(Exception):
    """Rolls back a family of which no session lands."""


class Landing:
    """One family on its way in, with the store's key for each of the dump's numbers.

    A refused entry has minus its line in place of a key, and so has each entry and loose tip that leads to it. That
    way only the sessions that see it are left out.
    """

    _loader: FamilyLoader

    def __init__(self, job: Job, owner_of: OwnerOf, written_at: dict[int, datetime]) -> None:
        """`written_at` overrides that of the session on a line."""
        self._job, self._owner_of, self._written_at = job, owner_of, written_at
        self._members: dict[int, _Member] = {}
        self._entries, self._loose_tips = Numbered(), Numbered()
        self._refusals: dict[int, str] = {}
        self._is_whole = True

    def land(self, records: Iterator[tuple[int, Record]]) -> None:
        try:
            with load_family(self._job.db._core) as self._loader:
                for line, record in records:
                    if not (self._members or isinstance(record, Session)):
                        break
                    self._add(line, record)
                self._finish()
        except _NoneLeft:
            pass
        except PolicyChangedError as error:
            for member in self._members.values():
                self._fail(member.shown, member.line, str(error))
        else:
            self._job.report.imported.extend(member.shown for member in self._members.values())

    def _add(self, line: int, record: Record) -> None:
        match record:
            case Entry():
                self._entries.append(self._add_entry(line, record))
            case Session():
                self._add_session(line, record)
            case LooseTip(_, entry, previous):
                tip, rest = self._entries[entry], self._loose_tips.get(previous)
                self._loose_tips.append(_refusal(tip) or _refusal(rest) or self._loader.add_loose_tip(tip, rest))
            case Page() | Branch() if record.session in self._members:
                try:
                    self._add_part(self._members[record.session].key, record)
                except RefusedError as error:
                    self._take_back(record.session, line, str(error))

    def _add_session(self, line: int, session: Session) -> None:
        shown = self._job.mask.enter(session.scope, session.id)
        try:
            key = self._loader.add_session(session.scope, session.id, session.uid)
            self._members[session.number] = _Member(key, line, shown, session.loose_tip)
            self._loader.describe(key, self._description(line, session))
        except ExistsError:
            self._job.skip(shown)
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

    def _add_entry(self, line: int, entry: Entry) -> int:
        parent = self._entries.get(entry.follows)
        try:
            return _refusal(parent) or self._loader.add_entry(
                parent, entry.id, entry.seq, entry.kind, entry.value, entry.created_at
            )
        except RefusedError as error:
            self._refusals[-line] = str(error)
            return -line

    def _add_part(self, key: int, part: Page | Branch) -> None:
        if isinstance(part, Page):
            self._loader.put_page(key, part.name, part.value, part.updated_at, part.revision)
        elif refusal := _refusal(tip := self._entries.get(part.tip)):
            self._take_back(part.session, -refusal, self._refusals[refusal])
        else:
            self._loader.set_branch(key, part.name, tip)

    def _finish(self) -> None:
        for number, member in list(self._members.items()):
            if refusal := _refusal(head := self._loose_tips.get(member.loose_tip)):
                self._take_back(number, -refusal, self._refusals[refusal])
            else:
                self._loader.set_loose_tips(member.key, head)
        # Only here can this be found in bounded memory. Forks may well use one id for different entries.
        repeated = self._loader.repeated_ids() if self._members and self._entries.count else {}
        for number, member in list(self._members.items()):
            if member.key in repeated:
                self._take_back(number, member.line, f"entry id {self._job.quote(repeated[member.key])} is used twice")
        if not self._members:
            raise _NoneLeft
        if not self._is_whole:
            self._loader.expect_unseen_entries()

    def _take_back(self, number: int, line: int, cause: str) -> None:
        member = self._members.pop(number)
        self._loader.remove_session(member.key)
        self._fail(member.shown, line, cause)

    def _fail(self, shown: tuple[str, str], line: int, cause: str) -> None:
        self._job.fail(line, f"session {Name(*shown)}: {cause}")
        self._is_whole = False


def _refusal(key: int | None) -> int:
    """0 unless it stands for one."""
    return min(key or 0, 0)
