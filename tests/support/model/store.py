"""Stores and claims."""

import itertools
import json
from collections import Counter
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
from tests.support.model import redacting
from tests.support.model.draft import Draft
from tests.support.model.session import Session
from tests.support.model.world import Hold, Row, changed_labels, stored_bytes, unique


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

    def open(self, id, *, scope, create=False, protocol=None, lease=None, data=None, parent=None, labels=None):
        name = scope, id
        row = self.visible(name, protocol)
        self.require_takeable(name)
        if row is None and not create:
            raise NotFoundError
        row = row or self.insert(name, data or {}, None, parent, protocol or 0, labels)
        return Session(self, name, row, self.take(name, lease), owns_claim=True)

    def create(self, id, *, scope, data, owner=None, parent=None, protocol=None, exist_ok=False, labels=None):
        name = scope, id
        row = self.visible(name, protocol if exist_ok else None)
        if row and exist_ok:
            return Session(self, name, row)
        if row or self.standing(name):
            raise ExistsError
        return Session(self, name, self.insert(name, data, owner, parent, protocol or 0, labels))

    def get(self, id, *, scope, protocol=None):
        row = self.visible((scope, id), protocol)
        return row and Session(self, (scope, id), row)

    def list(self, *, scope=None, where=None, limit=None, dead=False, labels=None, parent=ANY):
        return [
            Session(self, name, row)
            for name, row in self.newest_first(scope)
            if (dead or self.visible(name)) and _matches(row.data, where or {})
            if _has_labels(row, labels or {}) and parent in (ANY, row.parent)
        ][:limit]

    def latest(self, **filters):
        return next(iter(self.list(**filters)), None)

    def scopes(self):
        return sorted({session.scope for session in self.list()})

    def move(self, id, *, scope, to_id=None, to_scope=None):
        name, to = (scope, id), (to_scope or scope, to_id or id)
        row = self.visible(name)
        if row is None:
            raise NotFoundError
        self.require_unclaimed(name)
        if to != name:
            self.require_free(to)
            self.rename(name, to)
            for _, child in self.newest_first(scope):
                if to[0] == scope and child.parent == id:
                    child.parent = to[1]
        return Session(self, to, row)

    def move_scope(self, scope, to):
        for claim in self.claims(scope=scope):
            self.require_unclaimed((scope, claim.id))
        if to == scope:
            return 0
        ids = sorted(id for (_, id), _ in self.newest_first(scope))
        visible = [id for id in ids if self.visible((scope, id))]
        for id in visible:
            self.require_free((to, id))
        for id in ids:
            if id in visible or not ((to, id) in self.state.rows or self.standing((to, id))):
                self.rename((scope, id), (to, id))
        return len(visible)

    def redact(self, policy, *, scope=None, dry_run=False):
        assert policy is redacting.POLICY
        return redacting.redact(self, scope, dry_run)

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

    def prune(self, *, scope=None, older_than=None, keep_latest=1, dry_run=False, max_bytes=None):
        def why_spared(name, row):
            newest = [other for other, _ in self.newest_first(name[0]) if self.visible(other)][:keep_latest]
            reasons = {"owned": row.owner, "claimed": self.standing(name), "pinned": "pinned" in row.labels}
            return next((reason for reason, holds in (reasons | {"latest": name in newest}).items() if holds), None)

        def excess():
            left = stored_bytes(row for name, row in rows if name not in sessions)
            return 0 if max_bytes is None else max(left - max_bytes, 0)

        rows, spared = self.newest_first(scope), Counter()
        sessions = [name for name, row in rows if self.world.is_dead(row.owner) and not self.standing(name)]
        for name, row in sorted(rows, key=lambda item: (item[1].updated_at, item[1].last_activity)):
            is_old = older_than is not None and row.updated_at < self.world.now() - older_than
            if name not in sessions and (excess() or (is_old and not self.world.is_dead(row.owner))):
                if reason := why_spared(name, row):
                    spared[reason] += 1
                else:
                    sessions.append(name)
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
        return PruneReport(sessions, claims, len(unseen), 0, False, unknown, [], excess(), dict(spared))

    def close(self):
        for token in self.tokens:
            self.release(token)

    # The rest is not API.

    def newest_first(self, scope):
        rows = [(name, row) for name, row in self.state.rows.items() if scope in (None, name[0])]
        return sorted(rows, key=lambda item: -item[1].last_activity)

    def visible(self, name, protocol=None):
        row = self.state.rows.get(name)
        if row is None or self.world.is_dead(row.owner):
            return None
        if protocol not in (None, row.protocol):
            raise VersionError
        return row

    def insert(self, name, data, owner=None, parent=None, protocol=0, labels=None):
        now = self.world.now()
        row = self.state.rows[name] = Row(unique(), deepcopy(data), owner, parent, protocol, now, now)
        row.labels = changed_labels({}, labels)
        self.world.wrote(row)
        return row

    def rename(self, name, to):
        row = self.state.rows[to] = self.state.rows.pop(name)
        row.revision += 1
        self.world.wrote(row, activity=False)

    def require_free(self, name):
        self.require_unclaimed(name)
        if self.visible(name):
            raise ExistsError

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


def _has_labels(row, labels):
    return all(key in row.labels if value is ANY else row.labels.get(key) == value for key, value in labels.items())


def _matches(data, where):
    # As text, since to Python 1 equals True.
    return all(key in data and json.dumps(data[key]) == json.dumps(value) for key, value in where.items())
