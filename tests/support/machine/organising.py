"""Rules for labels, moves, pruning for room and redaction, among forks that span scopes."""

import itertools
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from sessiondb import ANY
from tests.support.machine.base import Machine
from tests.support.machine.choices import HOUR, handles, outside_transactions, stores, with_a_handle
from tests.support.model import SECRET
from tests.support.model.world import stored_bytes

OUTCOMES = {
    "label": "changed unchanged past-a-claim ClosedError NotFoundError",
    "open": "ok",
    "fork": "ok of-a-pinned-one",
    "filter": "some none",
    "move": "ok with-children over-a-dead-one NotFoundError ExistsError ClaimedError",
    "move scope": "some with-a-dead-one ExistsError ClaimedError",
    "write": "ok untouched NotFoundError",
    "prune": "for-age for-room spared-a-pin too-much-left",
    "redact": "changed skipped both in-another-scope",
}

SCOPES, IDS = ["p", "p/q", "r"], ["1", "a", "b"]
NAMES = list(itertools.product(SCOPES, IDS))
scopes = st.sampled_from(SCOPES)
scopes_or_all = st.sampled_from(["p", None, "p/q"])
names = st.sampled_from(NAMES)
# Each is looked up when the rule runs: most names are free, and most rules are about a session that is there.
nths = st.integers(0, 5)
parents = st.sampled_from([None, "1", "a"])
LEAK = {"k": [f"é {SECRET}, {SECRET}"]}
objects = st.sampled_from([{}, LEAK, {"k": "\0é😀"}, {SECRET: SECRET}])
values = objects | st.sampled_from([SECRET, SECRET.encode(), 1])
changes = st.sampled_from(
    [{}, {"pinned": ""}, {"user": "u1", "é": SECRET}, {"user": "u2", "pinned": None}, {"user": None, "é": "u1"}]
)
FILTERS = [
    {"user": "u1"},
    {"user": ANY},
    {"user": None},
    {"pinned": ""},
    {"user": ANY, "é": SECRET},
    {"é": ANY, "pinned": None},
]


class OrganisingMachine(Machine):
    """Makes sessions, and labels, moves, prunes and redacts them."""

    OUTCOMES = OUTCOMES
    STEPS = 20

    @property
    def rows(self):
        return self.world.state.rows

    def taken(self, nth):
        taken = sorted(self.rows) or NAMES
        return taken[nth % len(taken)]

    def free(self, scope):
        return next(((scope, id) for id in IDS if (scope, id) not in self.rows), (scope, IDS[0]))

    def get(self, store, name):
        found = self.both("get", store, lambda db: db.get(name[1], scope=name[0]))
        return found and self.handles[0]

    def claim(self, store, name):
        return not isinstance(self.both("claim", store, lambda db: db.claim(name[1], scope=name[0])), Exception)

    def release(self):
        self.both("release", self.claims[0], lambda claim: claim.release())

    @initialize(data=objects, labels=changes)
    def begin_with_a_family_in_two_scopes(self, data, labels):
        """With a dead owner's session in each, and by way of the moves that chance is slow to make."""
        store = self.stores[0]
        for name in ("r", "dead"), ("p/q", "1"):
            self.create(store, name, {}, None, {"pinned": ""}, owned=True)
        self.kill_owner(reaped=True)
        self.create(store, ("r", "first"), data, None, {"pinned": "", "user": "u1"}, owned=False)
        first = self.handles[0]
        self.write(first, "entry", LEAK)
        self.write(first, "page", LEAK)
        for id in "a", "b":
            self.fork(first, id, labels, one_path=id == "b", closing=True)
        self.move_by_name(store, ("r", "first"), ("r", "1"))
        self.move_scope(store, "r", "p")
        self.move_by_name(store, ("p", "b"), ("p/q", "b"))
        self.get(store, ("p", "1"))

    # Making and writing

    @rule(store=stores, name=names, data=objects, parent=parents, labels=changes, owned=st.booleans())
    def create(self, store, name, data, parent, labels, owned):
        options = {"data": data, "parent": parent, "labels": labels, "owner": self.owner.id if owned else None}
        self.both("create", store, lambda db: db.create(name[1], scope=name[0], exist_ok=True, **options))

    @rule(store=stores, name=names, data=objects, parent=parents, labels=changes, closing=st.booleans())
    def open(self, store, name, data, parent, labels, closing):
        options = {"data": data, "parent": parent, "labels": labels}
        result = self.both("open", store, lambda db: db.open(name[1], scope=name[0], create=True, **options))
        if closing and not isinstance(result, Exception):
            self.close(self.handles[0])

    @with_a_handle
    @rule(handle=handles, id=st.sampled_from(IDS), labels=changes, one_path=st.booleans(), closing=st.booleans())
    def fork(self, handle, id, labels, one_path, closing):
        branch = "main" if one_path else None
        if not isinstance(self.both("fork", handle, lambda s: s.fork(id, branch=branch, labels=labels)), Exception):
            self.reached["fork", "of-a-pinned-one"] += "pinned" in self.rows[handle.model.name].labels
            if closing:
                self.close(self.handles[0])

    @with_a_handle
    @rule(handle=handles)
    def close(self, handle):
        self.both("close", handle, lambda session: session.close())

    def write(self, handle, part, value):
        writes = {
            "data": lambda session: session.replace({"k": repr(value)}),
            "page": lambda session: session.pages.put("a", value),
            "entry": lambda session: session.append(value),
        }
        result = self.both("write", handle, writes[part])
        self.reached["write", "untouched"] += not (all(self.world.touching) or isinstance(result, Exception))

    @rule(store=stores, nth=nths, part=st.sampled_from(["entry", "page", "data"]), value=values, touch=st.booleans())
    def write_a_moment_later(self, store, nth, part, value, touch):
        name = self.taken(nth)
        self.move_clock(1)
        self.begin_transaction(store, nested=False, name=name, touch=touch)
        if handle := self.get(store, name):
            self.write(handle, part, value)
        self.commit()

    @with_a_handle
    @rule(labels=changes, deleting=st.booleans())
    def use_every_handle(self, labels, deleting):
        """Whatever has become of each: its session may have been labelled, redacted, moved, or moved back."""
        for handle in self.usable(self.handles):
            self.both("size", handle, lambda session: session.size())
            if deleting:
                self.both("delete", handle, lambda session: session.delete())
            self.write(handle, "data", SECRET)
            self.label(handle, labels)
            self.both("refresh", handle, lambda session: session.refresh())

    # Labels

    def label(self, handle, labels):
        row = self.rows.get(handle.model.name)
        revision = row and row.revision
        if self.both("label", handle, lambda session: session.label(labels)) is None:
            self.reached["label", "unchanged" if row.revision == revision else "changed"] += 1
            is_held = handle.store.model.standing(handle.model.name)
            self.reached["label", "past-a-claim"] += bool(is_held and not handle.model.token)

    @rule(store=stores, nth=nths, labels=changes)
    def label_behind_a_holders_back(self, store, nth, labels):
        name = self.taken(nth)
        if other := self.get(store, name):
            self.open(store, name, {}, None, {}, closing=False)
            holder = self.handles[0]
            for _ in range(2):
                self.label(other, labels)
            self.both("delete", holder, lambda session: session.delete())
            self.close(holder)
            self.label(holder, labels)

    @rule(
        store=stores, scope=scopes_or_all, parent=st.just(ANY) | parents, where=st.none() | objects, dead=st.booleans()
    )
    def filter(self, store, scope, parent, where, dead):
        for labels in None, *FILTERS:
            only = {"scope": scope, "labels": labels, "parent": parent}
            found = self.both("list", store, lambda db, only=only: db.list(dead=dead, **only))
            self.reached["filter", "some" if found else "none"] += 1
            if found:
                self.compare(store, lambda db, only=only: db.latest(where=where, **only))
                [first] = store.real.list(dead=dead, limit=1, **only)
                rest = store.real.list(dead=dead, after=first, **only)
                assert self.observe_real([first, *rest]) == self.observe_model(found)

    # Moving

    def move_by_name(self, store, name, to):
        has_children = any(scope == name[0] and row.parent == name[1] for (scope, _), row in self.rows.items())
        was_taken = to in self.rows
        result = self.both("move", store, lambda db: db.move(name[1], scope=name[0], to_id=to[1], to_scope=to[0]))
        if not isinstance(result, Exception) and to != name:
            self.reached["move", "with-children"] += has_children and to[0] == name[0]
            self.reached["move", "over-a-dead-one"] += was_taken

    @rule(store=stores, nth=nths, to=names)
    def move(self, store, nth, to):
        self.move_by_name(store, self.taken(nth), to)

    @rule(store=stores, nth=nths, scope=st.none() | scopes, then=st.sampled_from([None, "move back", "roll back"]))
    def move_from_under_a_handle(self, store, nth, scope, then):
        name = self.taken(nth)
        to = self.free(scope or name[0])
        self.get(store, name)
        if then == "roll back":
            self.begin_transaction(store, nested=False)
        self.move_by_name(store, name, to)
        if then == "roll back":
            self.roll_back()
        elif then == "move back":
            self.move_by_name(store, to, name)
        self.use_every_handle({"user": "u1"}, deleting=bool(then))

    @rule(store=stores, nth=nths, scope=scopes, whole_scope=st.booleans())
    def move_past_everything_in_the_way(self, store, nth, scope, whole_scope):
        """A claim on either name, a session whose owner lives, and at last one whose owner has died."""
        name = self.taken(nth)
        to = (scope, name[1]) if whole_scope else self.free(scope)

        def move():
            if whole_scope:
                self.move_scope(store, name[0], scope)
            else:
                self.move_by_name(store, name, to)

        for held in name, to:
            if self.claim(store, held):
                move()
                self.release()
        self.create(store, to, {}, None, {}, owned=True)
        move()
        self.kill_owner(reaped=True)
        move()

    @rule(store=stores, scope=scopes, to=scopes)
    def move_scope(self, store, scope, to):
        before = {name for name in self.rows if name[0] == scope}
        moved = self.both("move scope", store, lambda db: db.move_scope(scope, to))
        if not isinstance(moved, Exception):
            self.reached["move scope", "some"] += moved > 0
            self.reached["move scope", "with-a-dead-one"] += len(before - set(self.rows)) > moved

    @outside_transactions
    @rule(nth=nths, dies=st.booleans())
    def let_another_process_claim(self, nth, dies):
        self.claim_from_another_process(self.taken(nth))
        if dies:
            self.kill_holder()

    # Pruning and redacting

    @rule(
        store=stores,
        scope=scopes_or_all,
        older_than=st.sampled_from([None, None, timedelta(0), timedelta(hours=2)]),
        keep_latest=st.sampled_from([0, 1]),
        too_much=st.sampled_from([1, 40, 0, 10_000]),
    )
    def prune(self, store, scope, older_than, keep_latest, too_much):
        """First dry: for age, and for a limit that is met exactly, missed by a byte, or out of reach."""
        self.move_clock(HOUR)
        options = {"scope": scope, "keep_latest": keep_latest}
        size = stored_bytes(row for name, row in self.rows.items() if scope in (None, name[0]) and not row.owner)
        idle = self.both("prune", store, lambda db: db.prune(older_than=timedelta(0), dry_run=True, **options))
        self.reached["prune", "for-age"] += any(not self.rows[name].owner for name in idle.sessions)
        for max_bytes in size, max(size - 1, 0), 0:
            report = self.both("prune", store, lambda db, n=max_bytes: db.prune(max_bytes=n, dry_run=True, **options))
            self.reached["prune", "for-room"] += any(not self.rows[name].owner for name in report.sessions)
        self.reached["prune", "too-much-left"] += report.excess_bytes > 0
        self.reached["prune", "spared-a-pin"] += not keep_latest and any(
            "pinned" in row.labels and not row.owner for name, row in self.rows.items() if scope in (None, name[0])
        )
        options |= {"older_than": older_than, "max_bytes": max(size - too_much, 0)}
        for dry_run in True, False:
            self.both("prune", store, lambda db, dry_run=dry_run: db.prune(dry_run=dry_run, **options))

    @rule(store=stores, scope=scopes_or_all, nth=nths, claiming=st.booleans(), value=values)
    def leak_and_redact(self, store, scope, nth, claiming, value):
        name = self.taken(nth)
        if handle := self.get(store, name):
            self.write(handle, "entry", value)
            self.write(handle, "data", value)
        if claiming and self.claim(store, name):
            self.redact(store, scope)
            self.release()
        report = self.redact(store, scope)
        self.reached["redact", "changed"] += bool(report.changed)
        self.reached["redact", "skipped"] += bool(report.skipped)
        self.reached["redact", "both"] += bool(set(report.changed) & set(report.skipped))
        self.reached["redact", "in-another-scope"] += any(scope not in (None, name[0]) for name in report.changed)
        if handle:
            self.write(handle, "data", value)

    # After every step

    @invariant()
    def every_session_has_its_log_and_its_size(self):
        def logs(db):
            return [db.scopes(), *([s.size(), s.count(), list(s.entries())] for s in db.list(dead=True))]

        self.compare(self.usable(self.stores)[0], logs)
