"""Reads a Codex thread. Each of its rollouts is a branch that begins with its base, and the live one is `main`."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sessiondb.core.labelling import DIRECTORY, TOOL
from sessiondb.core.ledger import mark
from sessiondb.messages.parts import NAMED_BY_USER, NICKNAME, Title
from sessiondb.records import from_datetime
from sessiondb.tools.codex.importer.home import Home, name_of, shelf_of, twin_to_read, twins
from sessiondb.tools.codex.importer.rollouts import Base, Rollout, open_rollout
from sessiondb.tools.codex.view import CodexView
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.overview import Overview
from sessiondb.transfer.importing.parsing import Line, time_or_none
from sessiondb.transfer.importing.titles import set_label
from sessiondb.transfer.importing.transcripts import Record, TranscriptWriter, first_records, lineage
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.lines import Rewritten
from sessiondb.transfer.landing.matching import Given
from sessiondb.transfer.landing.sources import Source


class _Place(NamedTuple):
    """Where a line is in its rollout."""

    offset: int  # of its first byte
    ordinal: int  # -1 if it has none


class _Marks:
    """Gives the lines of one rollout their marks. Codex gives them no ids.

    A rewrite keeps a line's time, and a fork, which gives its copies new times, the types and lengths of all so far.
    """

    def __init__(self, rollout: Rollout, state: tuple[int, ...] = (0, 0, 0)) -> None:
        self._rollout = rollout
        self.state = state  # the latest time, the lines since it came, and a digest of the types and lengths

    def given(self, writer: TranscriptWriter, record: Record, line: Line | None) -> Given:
        (latest, since, shape), text = self.state, line and line.text.strip()
        if (time := time_or_none(record.get("timestamp"))) and from_datetime(time) > latest:
            latest, since = from_datetime(time), 0
        if record.get("type") == "session_meta" and isinstance(header := record.get("payload"), dict):
            shape, alias = mark(str(header.get("forked_from_id") or header.get("id"))), 0
        else:
            length = len(text or "") - len(str(record.get("ordinal")))
            shape = alias = mark(f"{shape} {record.get('type')} {length}") if shape and not self._rollout.base else 0
        self.state = latest, since + 1, shape
        own = mark(f"{self._rollout.thread} {latest} {since}")
        return Given(record, writer.time_of(record), own, None, text, alias)


def load(job: Job) -> None:
    job.file = twin_to_read(job.file)
    job.mark_read(twins(job.file))
    if os.path.getsize(job.file):
        thread = _Thread(job, job.once(Home, shelf_of(job.file)))
        job.add(thread.first.directory or job.scope, thread.first.thread, thread.fill, thread.source())


class _Thread:
    """The rollouts of the thread that the job's file is one of."""

    def __init__(self, job: Job, home: Home) -> None:
        self._job, self._home = job, home
        given, ids = open_rollout(job, job.file), name_of(job.file)
        self._opened: dict[str, Rollout | None] = {(given_id := ids.rollout if ids else given.thread): given}
        own = {id: self._open(id) for id in (*home.threads.get(given.thread, ()), given_id) if ids or id == given_id}
        self._own = {id: rollout for id, rollout in own.items() if rollout and rollout.thread == given.thread}
        for id in (id for id, rollout in own.items() if rollout is None):
            job.warn(None, f"the thread's rollout {job.quote(id)} cannot be read; left out")
        job.mark_read(path for rollout in self._own.values() for path in twins(rollout.path))
        self.first = next(iter(self._own.values()))
        # Without Codex's word for it, the newest.
        self._live = live if (live := home.live.get(given.thread)) in self._own else list(self._own)[-1]
        self._names = home.names.get(given.thread, [])

    def source(self) -> Source:
        bases = (base for rollout in self._own.values() for _, base in self._bases(rollout) if base)
        paths = {rollout.path for rollout in (*self._own.values(), *bases)}
        root, ancestors = self.first.parent or self.first.thread, lineage(self.first.parent, self._parent_of)
        source = self._job.transcript("codex", paths, self._live, len(self._names), root=root, ancestors=ancestors)
        return source._replace(originals=tuple(ancestors))

    def _parent_of(self, thread: str) -> str | None:
        first = next(filter(None, map(self._open, self._home.threads.get(thread, ()))), None)
        return first.parent if first else None

    def fill(self, intake: Intake) -> None:
        job, writer = self._job, TranscriptWriter(self._job, intake, self.first.created_at)
        branches = {id: "main" if id == self._live else f"reverted/{id}" for id in self._own}
        bookmarks = {
            id: writer.bookmark(
                id, rollout.path, context=(branches[id], [bool(base) for _, base in self._bases(rollout)])
            )
            for id, rollout in self._own.items()
        }
        is_partial = all(old and len(old.state) == 3 for _, old in bookmarks.values())
        loaded: dict[str, list[tuple[_Place, int]]] = {}  # each line's number, for a later rollout to begin at
        overview = Overview(job, intake)
        if is_partial or any(base is None for rollout in self._own.values() for _, base in self._bases(rollout)):
            overview.keep_title()
        if is_partial or any(rollout.base for rollout in self._own.values()):
            overview.miss()
        for id, rollout in self._own.items():
            branch, (new, old), marks = branches[id], bookmarks[id], _Marks(rollout)
            if not (is_partial and old):
                self._append_bases(intake, writer, id, branch, loaded)
            elif old.stamp == new.stamp:
                continue
            elif writer.resume(branch, rollout.path, old):
                marks.state = old.state
            else:
                raise Rewritten
            loaded[id], view = [], _after_headers(rollout) if is_partial else CodexView()
            overview.add(view)
            for place, (line, record) in _placed(writer, rollout):
                if line:
                    writer.may_resume_at(branch, line, *marks.state)
                if not writer.append(branch, marks.given(writer, record, line), line):
                    overview.miss()
                elif overview.see(view, record):
                    writer.count_as_activity()
                if len(self._own) > 1:
                    loaded[id].append((place, intake.lines.last_line(branch)))
            writer.keep(id, new)
            overview.offer(view.title)
        writer.describe(parent=self.first.parent, created_at=self.first.created_at)
        overview.offer(Title(NICKNAME, self.first.nickname) if self.first.nickname else None)
        for name in filter(None, self._names):
            overview.offer(Title(NAMED_BY_USER, name))
        overview.set_labels()
        set_label(job, intake, TOOL, "codex")
        set_label(job, intake, DIRECTORY, self.first.directory)

    def _append_bases(
        self,
        intake: Intake,
        writer: TranscriptWriter,
        id: str,
        branch: str,
        loaded: dict[str, list[tuple[_Place, int]]],
    ) -> None:
        """Begin the branch with all that the rollout borrows. What this thread has loaded is shared, not copied."""
        copied: list[tuple[Base, Rollout]] = []
        after, is_lost = 0, False
        for base, found in self._bases(self._own[id]):
            if base.rollout in loaded:
                after = max((number for _, number in self._before(base, loaded[base.rollout])), default=0)
                break
            if found is None:
                is_lost = True
                missing = self._job.quote(base.rollout)
                self._job.warn(None, f"the thread begins in rollout {missing}, which is missing or cannot be read")
                break
            copied.append((base, found))
        intake.lines.start(branch, after=after, root=f"rollout {id}", is_lost=is_lost)
        file = self._job.file
        for base, found in reversed(copied):
            marks = _Marks(found)
            for _, (line, record) in self._before(base, _placed(writer, found)):
                writer.append(branch, marks.given(writer, record, line), line)
            self._job.file = file

    def _before(self, base: Base, lines: Iterable[tuple[_Place, Any]]) -> Iterator[tuple[_Place, Any]]:
        """The borrowed lines. Ordinals repeat, and offsets move if a file is saved anew, so both must agree."""
        previous = -1
        for place, line in lines:
            if place.offset >= base.end_offset and place.ordinal >= base.end_ordinal:
                return
            if place.offset == base.end_offset and previous in (base.end_ordinal - 1, -1):
                return
            previous = place.ordinal
            yield place, line
        if 0 <= previous < base.end_ordinal - 1:
            self._job.warn(None, f"rollout {self._job.quote(base.rollout)} has lost lines that the thread begins with")

    def _bases(self, rollout: Rollout | None) -> Iterator[tuple[Base, Rollout | None]]:
        """The nearest first. One that is met again counts as missing."""
        seen = set()
        while rollout and (base := rollout.base):
            seen.add(rollout.path)
            rollout = found if (found := self._open(base.rollout)) and found.path not in seen else None
            yield base, rollout

    def _open(self, id: str) -> Rollout | None:
        if id not in self._opened:
            try:
                self._opened[id] = open_rollout(self._job, twin_to_read(self._home.rollouts[id]))
            except (KeyError, OSError, ValueError):
                self._opened[id] = None
        return self._opened[id]


def _after_headers(rollout: Rollout) -> CodexView:
    """A view with which to read on. The headers tell whether the prompts are a parent's."""
    view = CodexView()
    for record in first_records(rollout.path):
        if record.get("type") == "session_meta":
            view.see(record)
    return view


def _placed(writer: TranscriptWriter, rollout: Rollout) -> Iterator[tuple[_Place, tuple[Line | None, Any]]]:
    if rollout.records is not None:
        yield from ((_Place(0, -1), (None, record)) for record in rollout.records)
        return
    for line, record in writer.records(rollout.path):
        ordinal = record.get("ordinal")
        yield _Place(line.offset, ordinal if isinstance(ordinal, int) else -1), (line, record)
