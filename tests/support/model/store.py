"""Stores and claims."""

import itertools
import json
from copy import deepcopy
from datetime import UTC, datetime

from sessiondb import (
    ANY,
    ClaimedError,
    ClaimLostError,
    ClaimRecord,
    ExistsError,
    Liveness,
    NotFoundError,
    ProcessId,
    PruneReport,
    VersionError,
)
from tests.support.model.draft import Draft
from tests.support.model.session import Session
from tests.support.model.world import Hold, Row, unique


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

    def draft(self, *, scope, ids=None):
        return Draft(self, scope, ids)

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
        seen = {
            n for name, row in self.state.rows.items() if name not in sessions for n in row.history.appends.values()
        }
        unseen = self.state.appends - seen
        if not dry_run:
            self.state.appends -= unseen
            for name in sessions:
                del self.state.rows[name]
            for name in claims:
                del self.state.holds[name]
        return PruneReport(sessions, claims, len(unseen), 0, False, unknown, [])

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
        token, now, lease = unique(), self.world.now(), lease or self.world.default_lease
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


def _matches(data, where):
    # As text, since to Python 1 equals True.
    return all(key in data and json.dumps(data[key]) == json.dumps(value) for key, value in where.items())
