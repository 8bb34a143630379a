"""The model's database.

Everything that a rollback undoes is in `State`, so a transaction is a copy of that and nothing more.
"""

import itertools
import json
from copy import deepcopy
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime

from sessiondb import (
    Entry,
    Liveness,
    Page,
    ProcessId,
)

# For uids, tokens and writes. Unlike a revision, such a number is not given out again after a rollback.
unique = itertools.count().__next__


@dataclass
class History:
    """A session's own copy of its log: nothing is shared here."""

    entries: dict[str, Entry] = field(default_factory=dict)  # in the order they were appended
    branches: dict[str, str | None] = field(default_factory=dict)
    appends: dict[str, int] = field(default_factory=dict)  # by entry id; a fork has the same numbers

    def __deepcopy__(self, memo):
        return History(dict(self.entries), dict(self.branches), dict(self.appends))  # entries never change

    def path(self, tip):
        ids = []
        while tip is not None:
            ids.insert(0, tip)
            tip = self.entries[tip].parent
        return ids

    def with_only(self, branches):
        """Those branches, and the entries on them."""
        kept = {id for tip in branches.values() for id in self.path(tip)}
        entries = {id: entry for id, entry in self.entries.items() if id in kept}
        return History(entries, dict(branches), {id: self.appends[id] for id in entries})


@dataclass
class Row:
    uid: int
    data: dict
    owner: ProcessId | None
    parent: str | None
    protocol: int
    created_at: datetime
    updated_at: datetime
    revision: int = 1
    last_write: int = field(default_factory=unique)
    last_activity: int = field(default_factory=unique)  # gives the order
    family: int = field(default_factory=unique)  # a fork has the same
    labels: dict[str, str] = field(default_factory=dict)
    # It came into its scope, or got its owner, and kept its place in the order. Drafts look only at what is newer.
    last_data_write: int = field(default_factory=unique)
    pages: dict[str, Page] = field(default_factory=dict)
    history: History = field(default_factory=History)


def stored_bytes(rows):
    """Of their data, pages and entries. An entry that several share counts once."""
    own, entries = [], {}
    for row in rows:
        own += [row.data, *(page.value for page in row.pages.values())]
        entries |= {row.history.appends[id]: entry.data for id, entry in row.history.entries.items()}
    return sum(
        len(value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False, separators=",:").encode())
        for value in [*own, *entries.values()]
    )


def changed_labels(labels, changes):
    return {key: value for key, value in (labels | (changes or {})).items() if value is not None}


@dataclass
class Hold:
    token: int
    holder: ProcessId
    claimed_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True)
class View:
    """What a handle has seen. A write of None is one that matches nothing stored."""

    data: dict
    owner: ProcessId | None
    revision: int
    updated_at: datetime
    last_write: int | None
    last_data_write: int | None
    parent: str | None
    labels: dict[str, str]

    @classmethod
    def of(cls, row):
        return cls(**{each.name: getattr(row, each.name) for each in fields(cls)})


@dataclass
class State:
    rows: dict[tuple[str, str], Row] = field(default_factory=dict)
    holds: dict[tuple[str, str], Hold] = field(default_factory=dict)
    unreleased: set[int] = field(default_factory=set)  # tokens, those of displaced holders too
    views: dict[int, View] = field(default_factory=dict)  # by handle
    closed: set[int] = field(default_factory=set)  # handles
    appends: set[int] = field(default_factory=set)  # the entries that take up space, seen or not
    ledgers: dict = field(default_factory=dict)  # by draft


class World:
    """One database, its clock, and the processes around it."""

    def __init__(self, clock, default_lease):
        self.clock, self.default_lease = clock, default_lease
        self.liveness = {ProcessId.current(): Liveness.ALIVE}
        self.state = State()
        self.savepoints = []
        self.touching = []  # the `touch` of each open transaction
        self.writer = None  # the store that is in a transaction
        self.uncommitted = set()  # the uids that it has written
        self.generated_ids = []  # the library's random choices, for the model to make the same

    def now(self):
        return datetime.fromtimestamp(self.clock(), UTC)

    def is_dead(self, process):
        return process is not None and self.liveness[process] is Liveness.DEAD

    def begin(self, store, touch=True):
        self.touching.append(touch)
        self.savepoints.append(deepcopy(self.state))
        self.writer = store

    def commit(self):
        self.savepoints.pop()
        self.touching.pop()
        if not self.savepoints:
            self.writer, self.uncommitted = None, set()

    def roll_back(self):
        self.state = self.savepoints[-1]
        self.commit()

    def wrote(self, row, activity=True):
        row.last_write = unique()
        if activity and all(self.touching):
            row.last_activity, row.updated_at = unique(), self.now()
        if self.writer:
            self.uncommitted.add(row.uid)
