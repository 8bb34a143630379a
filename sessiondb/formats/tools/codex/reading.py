"""Reads a Codex thread. Each of its rollouts is a branch that begins with its base, and the live one is `main`."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sessiondb import messages
from sessiondb.core.importing.loader import SessionLoader
from sessiondb.formats.importing.job import Job
from sessiondb.formats.importing.parsing import Line
from sessiondb.formats.titles import set_label, set_title
from sessiondb.formats.tools.codex.home import Home, name_of, shelf_of, twin_to_read, twins
from sessiondb.formats.tools.codex.rollouts import Base, Rollout, open_rollout
from sessiondb.formats.tools.transcripts import TranscriptWriter


class _Place(NamedTuple):
    """Where a line is in its rollout."""

    offset: int  # of its first byte
    ordinal: int  # -1 if it has none


def load(job: Job) -> None:
    job.file = twin_to_read(job.file)
    job.mark_read(twins(job.file))
    if os.path.getsize(job.file):
        thread = _Thread(job, job.once(Home, shelf_of(job.file)))
        job.add(thread.first.directory or job.scope, thread.first.thread, thread.fill, stamp=thread.stamp())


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

    def stamp(self) -> str:
        bases = (base for rollout in self._own.values() for _, base in self._bases(rollout) if base)
        paths = {rollout.path for rollout in (*self._own.values(), *bases)}
        return self._job.stamp(paths, self._live, len(self._names))

    def fill(self, loader: SessionLoader) -> None:
        job, writer = self._job, TranscriptWriter(self._job, loader, self.first.created_at)
        loaded: dict[str, list[tuple[_Place, int]]] = {}  # each line's entry, for a later rollout to begin at
        prompts: list[str] = []  # the first of each rollout
        for id, rollout in self._own.items():
            branch = "main" if id == self._live else f"reverted/{id}"
            self._append_bases(loader, writer, branch, rollout, loaded)
            entries, prompt = [], None
            for place, (line, record) in _placed(writer, rollout):
                number = writer.append(branch, record, line)
                prompt = prompt or messages.prompt(record)
                if len(self._own) > 1:
                    entries.append((place, number))
            loaded[id] = entries
            prompts += [prompt] if prompt else []
        writer.describe(parent=self.first.parent, created_at=self.first.created_at)
        titles = [*reversed(self._names), *prompts, self.first.nickname]
        set_title(job, loader, next(filter(None, titles), None), titles)
        set_label(job, loader, "tool", "codex")
        set_label(job, loader, "directory", self.first.directory)

    def _append_bases(
        self,
        loader: SessionLoader,
        writer: TranscriptWriter,
        branch: str,
        rollout: Rollout,
        loaded: dict[str, list[tuple[_Place, int]]],
    ) -> None:
        """Begin the branch with all that the rollout borrows. What this thread has loaded is shared, not copied."""
        copied: list[tuple[Base, Rollout]] = []
        after: int | None = 0
        for base, found in self._bases(rollout):
            if base.rollout in loaded:
                after = max((number for _, number in self._before(base, loaded[base.rollout])), default=0)
                break
            if found is None:
                after = None
                missing = self._job.quote(base.rollout)
                self._job.warn(None, f"the thread begins in rollout {missing}, which is missing or cannot be read")
                break
            copied.append((base, found))
        loader.start_branch(branch, after)
        file = self._job.file
        for base, found in reversed(copied):
            for _, (line, record) in self._before(base, _placed(writer, found)):
                writer.append(branch, record, line)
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


def _placed(writer: TranscriptWriter, rollout: Rollout) -> Iterator[tuple[_Place, tuple[Line | None, Any]]]:
    if rollout.records is not None:
        yield from ((_Place(0, -1), (None, record)) for record in rollout.records)
        return
    for line, record in writer.records(rollout.path):
        ordinal = record.get("ordinal")
        yield _Place(line.offset, ordinal if isinstance(ordinal, int) else -1), (line, record)
