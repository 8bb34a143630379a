"""`store`: the whole import of a session whose tool names its records, and which is read again whenever it changes."""

import glob
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from sessiondb import toolbox
from sessiondb.core.labelling import DIRECTORY, TOOL
from sessiondb.core.ledger import mark
from sessiondb.core.titles import is_cut_from
from sessiondb.messages.parts import ASKED, NAMED_BY_USER, Title
from sessiondb.messages.view import RESULTS, View
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.overview import Overview
from sessiondb.transfer.importing.parsing import Line
from sessiondb.transfer.importing.titles import set_label
from sessiondb.transfer.importing.transcripts import MAIN, Record, TranscriptWriter
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.matching import Given
from sessiondb.transfer.landing.sources import Source


class Item(NamedTuple):
    """A record, which becomes an entry."""

    branch: str
    record: Record
    key: str  # the same in each of its versions and in its forks' copies; empty if the tool gives it none
    line: Line | None = None
    time: datetime | None = None  # if it is not its `timestamp`
    version: object = None  # for one that changes in place, what changes with it
    repeats: Collection[str] = ()  # the keys of the records whose text it has again
    parent: str | None = None  # the session that it says its own was forked from


class Transcript(NamedTuple):
    """A session, as its tool's importer has found it."""

    id: str
    source: Source
    items: Callable[[TranscriptWriter], Iterable[Item]]  # it may be called again
    directory: str | None
    created_at: datetime | None = None
    parent: str | None = None
    name: Title | None = None  # one that is not in its records
    data: Record | None = None
    results: Collection[str] = ()  # the files that have tools' outputs in full


def store(job: Job, transcript: Transcript) -> None:
    """Its scope is its directory."""
    scope = transcript.directory or job.scope
    job.add(scope, transcript.id, lambda intake: _fill(job, transcript, intake), transcript.source)


def files_named(pattern: str, *folder: str) -> list[str]:
    """The plain files in a folder whose names match, in order. A link may lead to anything."""
    paths = glob.glob(os.path.join(glob.escape(os.path.join(*folder)), pattern))
    return sorted(path for path in paths if os.path.isfile(path) and not os.path.islink(path))


def _fill(job: Job, transcript: Transcript, intake: Intake) -> None:
    tool = toolbox.named(transcript.source.tool)
    writer, overview = TranscriptWriter(job, intake, transcript.created_at), Overview(job, intake)
    branches: defaultdict[str, _Branch] = defaultdict(lambda: _Branch(transcript.id, tool.view()))
    parent = transcript.parent
    for item in transcript.items(writer):
        branch, parent = branches[item.branch], item.parent or parent
        time = writer.at(item.time) if item.time else writer.time_of(item.record)
        if not writer.append(item.branch, branch.given(item, time), item.line):
            branch.erased.add(item.key)
            overview.miss()
        elif overview.see(branch.view, item.record):
            writer.count_as_activity()
    for path in transcript.results:
        writer.keep_result(RESULTS + os.path.basename(path), path)
    writer.describe(parent=parent, created_at=transcript.created_at, data=transcript.data)
    for branch in branches.values():
        overview.add(branch.view)
    if intake.ledger.notes.get("title", ASKED) > ASKED:  # a copy of the file may lack the name
        overview.keep_title()
    own = branches[MAIN].view.title
    overview.offer(own)
    # A tool may name a session by the start of its first prompt, in which no rule finds a secret that is cut in two.
    name = transcript.name
    is_cut = name and own and name.rank < NAMED_BY_USER and own.rank == ASKED and is_cut_from(name.text, own.text)
    overview.offer(None if is_cut else name)
    overview.set_labels()
    set_label(job, intake, TOOL, tool.name)
    set_label(job, intake, DIRECTORY, transcript.directory)


class _Branch:
    """Gives its records their marks. One with no key goes by the last that had one."""

    def __init__(self, session: str, view: View) -> None:
        self.view, self.erased = view, set[str]()
        self._versions: Counter[str] = Counter()
        self._anchor, self._since = session, 0

    def given(self, item: Item, time: datetime) -> Given:
        alias = mark(f"{item.branch} {item.key}") if item.key else 0
        if item.key:
            self._versions[item.key] += 1
            self._anchor, self._since = f"{item.key} {self._versions[item.key]} {item.version}", 0
        else:
            self._since += 1
        own, text = mark(f"{item.branch} {self._anchor} {self._since}"), item.line and item.line.text.strip()
        return Given(item.record, time, own, None, text, alias, is_echo=not self.erased.isdisjoint(item.repeats))
