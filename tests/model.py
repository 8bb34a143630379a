"""What sessiondb promises, in dicts. The classes answer the same calls as their namesakes in the library.

Everything that a rollback undoes is in `State`, so a transaction is a copy of that and nothing more.
"""

import itertools
import json
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from sessiondb import (
    ANY,
    ClaimedError,
    ClaimLostError,
    ClaimRecord,
    ClosedError,
    ConflictError,
    ExistsError,
    Liveness,
    NotFoundError,
    Page,
    ProcessId,
    PruneReport,
    VersionError,
)

# For uids, tokens and writes. Unlike a revision, such a number is not given out again after a rollback.
unique = itertools.count().__next__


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
    last_data_write: int = field(default_factory=unique)
    pages: dict[str, Page] = field(default_factory=dict)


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
    revision: int
    updated_at: datetime
    last_write: int | None
    last_data_write: int | None

    @classmethod
    def of(cls, row):
        return cls(row.data, row.revision, row.updated_at, row.last_write, row.last_data_write)


@dataclass
class State:
    rows: dict[tuple[str, str], Row] = field(default_factory=dict)
    holds: dict[tuple[str, str], Hold] = field(default_factory=dict)
    unreleased: set[int] = field(default_factory=set)  # tokens, those of displaced holders too
    views: dict[int, View] = field(default_factory=dict)  # by handle
    closed: set[int] = field(default_factory=set)  # handles


class World:
    """One database, its clock, and the processes around it."""

    def __init__(self, clock):
        self.clock = clock
        self.liveness = {ProcessId.current(): Liveness.ALIVE}
        self.state = State()
        self.savepoints = []
        self.writer = None  # the store that is in a transaction
        self.uncommitted = set()  # the uids that it has written

    def now(self):
        return datetime.fromtimestamp(self.clock(), UTC)

    def is_dead(self, process):
        return process is not None and self.liveness[process] is Liveness.DEAD

    def begin(self, store):
        self.savepoints.append(deepcopy(self.state))
        self.writer = store

    def commit(self):
        self.savepoints.pop()
        if not self.savepoints:
            self.writer, self.uncommitted = None, set()

    def roll_back(self):
        self.state = self.savepoints[-1]
        self.commit()

    def wrote(self, row):
        row.last_write, row.updated_at = unique(), self.now()
        if self.writer:
            self.uncommitted.add(row.uid)


class Store:
    def __init__(self, world, process=None):
        self.world = world
        self.process = process or ProcessId.current()
        self.tokens = set()

    @property
    def state(self):
        """Only the writer sees its transaction."""
        world = self.world
        return world.state if world.writer in (None, self) else world.savepoints[0]

    def open(self, id, *, scope, create=False, protocol=None, lease=None):
        name = scope, id
        row = self.visible(name, protocol)
        self.require_takeable(name)
        if row is None and not create:
            raise NotFoundError
        row = row or self.insert(name, {}, protocol=protocol or 0)
        return Session(self, name, row, self.take(name, lease), owns_claim=True)

    def create(self, id, *, scope, data, owner=None, parent=None, protocol=0, exist_ok=False):
        name = scope, id
        row = self.visible(name)
        if row and exist_ok:
            return Session(self, name, row)
        if row or self.standing(name):
            raise ExistsError
        return Session(self, name, self.insert(name, data, owner, parent, protocol))

    def get(self, id, *, scope, protocol=None):
        row = self.visible((scope, id), protocol)
        return row and Session(self, (scope, id), row)

    def list(self, *, scope=None, where=None, limit=None, dead=False):
        return [
            Session(self, name, row)
            for name, row in self.newest_first(scope)
            if (dead or self.visible(name)) and _matches(row.data, where or {})
        ][:limit]

    def latest(self, *, scope=None):
        return next(iter(self.list(scope=scope)), None)

    def delete(self, id, *, scope, if_owner=ANY):
        name = scope, id
        self.require_unclaimed(name)
        row = self.state.rows.get(name)
        if row is None or if_owner not in (ANY, row.owner):
            return False
        del self.state.rows[name]
        return True

    def claim(self, id, *, scope, if_free=False, lease=None):
        if id is None:
            numbers = map(str, itertools.count(1))
            id = next(n for n in numbers if not self.visible((scope, n)) and self.is_takeable((scope, n)))
        name = scope, id
        if if_free and self.visible(name):
            raise ExistsError
        self.require_takeable(name)
        return Claim(self, name, self.take(name, lease))

    def claims(self, *, scope=None):
        return [
            ClaimRecord(id, where, hold.holder, self.world.liveness[hold.holder], hold.expires_at, hold.claimed_at)
            for (where, id), hold in sorted(self.state.holds.items())
            if scope in (None, where)
        ]

    def prune(self, *, scope=None, older_than=None, keep_latest=1, dry_run=False):
        def is_over(name, row):
            if row.owner:
                return self.world.is_dead(row.owner)
            newest = [other for other, _ in self.newest_first(name[0]) if self.visible(other)][:keep_latest]
            return older_than is not None and row.updated_at < self.world.now() - older_than and name not in newest

        rows = self.newest_first(scope)
        sessions = [name for name, row in rows if is_over(name, row) and not self.standing(name)]
        unknown = [name for name, row in rows if self.world.liveness.get(row.owner) is Liveness.UNKNOWN]
        claims = [name for name in self.state.holds if scope in (None, name[0]) and not self.standing(name)]
        if not dry_run:
            for name in sessions:
                del self.state.rows[name]
            for name in claims:
                del self.state.holds[name]
        return PruneReport(sessions, claims, 0, 0, False, unknown, [])

    def close(self):
        for token in self.tokens:
            self.release(token)

    # The rest is not API.

    def newest_first(self, scope):
        rows = [(name, row) for name, row in self.state.rows.items() if scope in (None, name[0])]
        return sorted(rows, key=lambda item: -item[1].last_write)

    def visible(self, name, protocol=None):
        row = self.state.rows.get(name)
        if row is None or self.world.is_dead(row.owner):
            return None
        if protocol not in (None, row.protocol):
            raise VersionError
        return row

    def insert(self, name, data, owner=None, parent=None, protocol=0):
        now = self.world.now()
        row = self.state.rows[name] = Row(unique(), deepcopy(data), owner, parent, protocol, now, now)
        self.world.wrote(row)
        return row

    def standing(self, name):
        hold = self.state.holds.get(name)
        return hold if hold and not self.world.is_dead(hold.holder) else None

    def is_takeable(self, name):
        hold = self.standing(name)
        return hold is None or (hold.expires_at is not None and hold.expires_at <= self.world.now())

    def require_takeable(self, name):
        if not self.is_takeable(name):
            self.require_unclaimed(name)

    def require_unclaimed(self, name):
        """A lease that has run out still counts: only `open` and `claim` take it over."""
        if hold := self.standing(name):
            raise ClaimedError("claimed", hold.holder)

    def require_held(self, name, token):
        hold = self.standing(name)
        if hold is None or hold.token != token:
            raise ClaimLostError

    def take(self, name, lease):
        token, now = unique(), self.world.now()
        expires_at = lease and datetime.fromtimestamp(now.timestamp() + lease, UTC)
        self.state.holds[name] = Hold(token, self.process, now, expires_at)
        self.state.unreleased.add(token)
        self.tokens.add(token)
        return token

    def release(self, token):
        self.state.unreleased.discard(token)
        self.state.holds = {name: hold for name, hold in self.state.holds.items() if hold.token != token}


class Claim:
    def __init__(self, store, name, token):
        self.store, self.name, self.token = store, name, token
        self.scope, self.id = name

    def publish(self, data, *, owner=None, protocol=0):
        self.store.require_held(self.name, self.token)
        if self.store.visible(self.name):
            raise ExistsError
        row = self.store.insert(self.name, data, owner, protocol=protocol)
        return Session(self.store, self.name, row, self.token)

    def release(self):
        self.store.release(self.token)


class Session:
    def __init__(self, store, name, row, token=None, *, owns_claim=False):
        self.store, self.name, self.token, self.owns_claim = store, name, token, owns_claim
        self.scope, self.id = name
        self.uid, self.created_at = row.uid, row.created_at
        self.owner, self.parent, self.protocol = row.owner, row.parent, row.protocol
        self.pages = Pages(self)
        self.number = unique()
        # What is left of a handle when the transaction that made it rolls back. If that had written to the
        # session, the handle counts as out of date until it is refreshed.
        self.first_view = View.of(row)
        if store is store.world.writer and row.uid in store.world.uncommitted:
            self.see(self.first_view)
            self.first_view = replace(self.first_view, last_write=None, last_data_write=None)

    data = property(lambda self: self.view.data)
    revision = property(lambda self: self.view.revision)
    updated_at = property(lambda self: self.view.updated_at)

    def refresh(self):
        self.see(View.of(self.readable()))

    def replace(self, data):
        row = self.writable()
        if row.last_data_write != self.view.last_data_write:
            raise ConflictError
        self.store_data(row, data)

    def modify(self, fn):
        row = self.writable()
        data = deepcopy(row.data)
        result = fn(data)
        self.store_data(row, data if result is None else result)

    def delete(self):
        try:
            row = self.writable()
        except NotFoundError:
            return False
        if row.last_write != self.view.last_write:
            return False
        del self.store.state.rows[self.name]
        return True

    def close(self):
        self.store.state.closed.add(self.number)
        if self.owns_claim:
            self.store.release(self.token)

    # The rest is not API.

    @property
    def view(self):
        return self.store.state.views.get(self.number, self.first_view)

    def see(self, view):
        self.store.state.views[self.number] = view

    def readable(self):
        """Whether the owner lives does not matter to a handle, only whether the row is still there."""
        row = self.store.state.rows.get(self.name)
        if row is None or row.uid != self.uid:
            raise NotFoundError
        return row

    def writable(self):
        if self.number in self.store.state.closed:
            raise ClosedError
        if self.token in self.store.state.unreleased:
            self.store.require_held(self.name, self.token)
            return self.readable()
        row = self.readable()
        self.store.require_unclaimed(self.name)
        if self.owns_claim:  # which a rollback has undone
            raise ClaimLostError
        return row

    def wrote(self, row):
        """A handle that has missed another's write does not catch up by writing."""
        up_to_date = self.view.last_write == row.last_write
        row.revision += 1
        self.store.world.wrote(row)
        last_write = row.last_write if up_to_date else None
        self.see(replace(self.view, revision=row.revision, updated_at=row.updated_at, last_write=last_write))

    def store_data(self, row, data):
        row.data, row.last_data_write = deepcopy(data), unique()
        self.see(replace(self.view, data=row.data, last_data_write=row.last_data_write))
        self.wrote(row)


class Pages:
    def __init__(self, session):
        self.session = session

    def read(self, name):
        return self.session.readable().pages.get(name)

    def scan(self):
        return [page for _, page in sorted(self.session.readable().pages.items())]

    def put(self, name, value, *, if_revision=ANY):
        row = self.session.writable()
        if if_revision not in (ANY, row.pages[name].revision if name in row.pages else None):
            raise ConflictError
        self.session.wrote(row)
        row.pages[name] = Page(name, deepcopy(value), row.revision)
        return row.pages[name]

    def delete(self, name, *, if_revision=ANY):
        row = self.session.writable()
        if name not in row.pages or if_revision not in (ANY, row.pages[name].revision):
            return False
        del row.pages[name]
        self.session.wrote(row)
        return True


def _matches(data, where):
    # As text, since to Python 1 equals True.
    return all(key in data and json.dumps(data[key]) == json.dumps(value) for key, value in where.items())
