"""Rules for sessions, pages, claims and pruning."""

import itertools
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

import sessiondb
from sessiondb import ANY
from tests.support.machine.base import Machine
from tests.support.machine.choices import (
    HOUR,
    NAMES,
    PAGE_NAMES,
    claims,
    conditions,
    handles,
    leases,
    names,
    objects,
    outside_transactions,
    owners,
    page_names,
    page_values,
    protocols,
    scopes,
    stores,
    wanted_protocols,
    with_a_claim,
    with_a_handle,
)
from tests.support.machine.comparing import Abort

OUTCOMES = {
    "create": "ok ExistsError",
    "open": "ok ClaimedError NotFoundError VersionError",
    "get": "ok None VersionError",
    "claim": "ok ClaimedError ExistsError",
    "publish": "ok ClaimLostError ExistsError",
    "delete by name": "True False ClaimedError",
    "refresh": "None NotFoundError",
    "replace": "None ConflictError ClaimedError ClosedError NotFoundError",
    "modify": "None Abort",
    "update": "None",
    "delete": "True False ClaimedError",
    "put page": "ok ConflictError ClaimedError ClaimLostError ClosedError NotFoundError",
    "delete page": "True False",
    "prune": "dead-session idle-session dead-claim",
    "take over": "dead-holder lease",
    "end transaction": "commit rollback nested-commit nested-rollback",
}


class SessionMachine(Machine):
    OUTCOMES = OUTCOMES
    STEPS = 80

    # Sessions

    @initialize(owner=owners, lease=leases)
    def begin_in_the_thick_of_it(self, owner, lease):
        """An orphan, a session that two stores have handles on, and a reservation: chance is slow to get there."""
        self.create(self.stores[0], NAMES[2], {}, self.owner.id, parent=None, protocol=0, exist_ok=False)
        self.kill_owner(reaped=True)
        self.create(self.stores[0], NAMES[0], {}, owner, parent=None, protocol=0, exist_ok=False)
        self.get(self.stores[1], NAMES[0], protocol=None)
        self.put_page(self.handles[0], "a", 0, "any")
        self.claim(self.stores[1], NAMES[1], numbered=False, if_free=True, lease=lease)
        self.move_clock(1)

    @rule(
        store=stores,
        name=names,
        content=objects,
        owner=owners,
        parent=st.sampled_from([None, "a"]),
        protocol=protocols,
        exist_ok=st.booleans(),
    )
    def create(self, store, name, content, owner, parent, protocol, exist_ok):
        options = {"data": content, "owner": owner, "parent": parent, "protocol": protocol, "exist_ok": exist_ok}
        self.both("create", store, lambda db: db.create(name[1], scope=name[0], **options))

    @rule(store=stores, name=names, create=st.booleans(), protocol=wanted_protocols, lease=leases)
    def open(self, store, name, create, protocol, lease):
        options = {"create": create, "protocol": protocol, "lease": lease}
        self.both("open", store, lambda db: db.open(name[1], scope=name[0], **options))

    @rule(store=stores, name=names, protocol=wanted_protocols)
    def get(self, store, name, protocol):
        self.both("get", store, lambda db: db.get(name[1], scope=name[0], protocol=protocol))

    @rule(store=stores, scope=scopes, where=objects, limit=st.sampled_from([None, 1, 2]), dead=st.booleans())
    def search(self, store, scope, where, limit, dead):
        self.both("latest", store, lambda db: db.latest(scope=scope))
        self.both("list", store, lambda db: db.list(scope=scope, where=where, limit=limit, dead=dead))

        one_by_one = []
        for _ in range(len(self.world.state.rows) + 1):
            after = one_by_one[-1] if one_by_one else None
            one_by_one += store.real.list(scope=scope, dead=dead, limit=1, after=after)
        assert self.observe_real(one_by_one) == self.observe_model(store.model.list(scope=scope, dead=dead))

    @rule(store=stores, name=names, if_owner=st.just(ANY) | owners)
    def delete_by_name(self, store, name, if_owner):
        self.both("delete by name", store, lambda db: db.delete(name[1], scope=name[0], if_owner=if_owner))

    # Handles

    @with_a_handle
    @rule(handle=handles)
    def refresh(self, handle):
        self.both("refresh", handle, lambda session: session.refresh())

    @with_a_handle
    @rule(handle=handles, content=objects)
    def replace(self, handle, content):
        self.both("replace", handle, lambda session: session.replace(content))

    @with_a_handle
    @rule(handle=handles, style=st.sampled_from(["in place", "returning", "both", "failing"]))
    def modify(self, handle, style):
        def count(data):
            if style == "returning":
                return {"n": data.get("n", 0) + 1}
            data["n"] = data.get("n", 0) + 1
            if style == "failing":
                raise Abort
            return {"n": data["n"]} if style == "both" else None

        self.both("modify", handle, lambda session: session.modify(count))

    @with_a_handle
    @rule(handle=handles, changes=objects)
    def update(self, handle, changes):
        self.both("update", handle, lambda session: session.update(changes))

    @with_a_handle
    @rule(handle=handles)
    def delete(self, handle):
        self.both("delete", handle, lambda session: session.delete())

    @with_a_handle
    @rule(handle=handles)
    def close(self, handle):
        self.both("close", handle, lambda session: session.close())

    @with_a_handle
    @rule(content=objects, deleting=st.booleans())
    def write_through_every_handle(self, content, deleting):
        """Whatever has become of each, by now: stale, closed, displaced, rolled back or outlived."""
        for handle in self.usable(self.handles):
            self.replace(handle, content)
            self.put_page(handle, "a", content, "any")
        for handle in self.usable(self.handles) if deleting else []:
            self.delete(handle)

    @rule(store=stores, name=names)
    def be_second_to_write(self, store, name):
        """Two handles on one session, with everything that the slower one can get wrong."""
        self.create(store, name, {}, None, parent=None, protocol=0, exist_ok=True)
        self.get(store, name, protocol=None)
        for faster, slower in itertools.pairwise(self.usable(self.handles)[:2]):
            self.modify(faster, "in place")
            self.put_page(faster, "B", 1, "any")
            self.replace(slower, {})
            self.modify(slower, "failing")
            self.delete_page(slower, "B", "current")
            self.get(store, name, protocol=2)
            self.open(store, name, create=False, protocol=2, lease=None)

    # Pages

    @with_a_handle
    @rule(handle=handles, name=page_names, value=page_values, condition=conditions)
    def put_page(self, handle, name, value, condition):
        revision = self.revision_for(condition, handle, name)
        self.both("put page", handle, lambda session: session.pages.put(name, value, if_revision=revision))

    @with_a_handle
    @rule(handle=handles, condition=conditions)
    def delete_each_page(self, handle, condition):
        for name in PAGE_NAMES:
            self.delete_page(handle, name, condition)

    def delete_page(self, handle, name, condition):
        revision = self.revision_for(condition, handle, name)
        self.both("delete page", handle, lambda session: session.pages.delete(name, if_revision=revision))

    def revision_for(self, condition, handle, name):
        page, _ = self.compare(handle, lambda session: session.pages.read(name))
        current = page.revision if isinstance(page, sessiondb.Page) else 1
        return {"any": ANY, "current": current, "absent": None, "older": current - 1}[condition]

    # Claims

    @rule(store=stores, name=names, numbered=st.booleans(), if_free=st.booleans(), lease=leases)
    def claim(self, store, name, numbered, if_free, lease):
        id = None if numbered else name[1]
        self.both("claim", store, lambda db: db.claim(id, scope=name[0], if_free=if_free, lease=lease))

    @with_a_claim
    @rule(claim=claims, content=objects, owner=owners, protocol=protocols)
    def publish(self, claim, content, owner, protocol):
        self.both("publish", claim, lambda claim: claim.publish(content, owner=owner, protocol=protocol))

    @with_a_claim
    @rule(claim=claims)
    def release(self, claim):
        self.both("release", claim, lambda claim: claim.release())

    @rule(store=stores, name=names, nested=st.booleans())
    def relaunch_in_a_transaction(self, store, name, nested):
        """Only the first `publish` can land."""
        self.begin_transaction(store, nested)
        self.delete_by_name(store, name, ANY)
        self.claim(store, name, numbered=False, if_free=True, lease=None)
        for claim in self.usable(self.claims)[:1]:
            for _ in range(2):
                self.publish(claim, {}, None, 0)
            self.release(claim)
            self.publish(claim, {}, None, 0)
        self.claim(store, name, numbered=False, if_free=True, lease=None)
        while self.transactions:
            self.commit()

    @rule(store=stores, lease=leases, by_number=st.booleans())
    def contest_every_claim_an_hour_later(self, store, lease, by_number):
        earlier = self.usable(self.handles)
        self.move_clock(HOUR)
        for name in sorted(self.world.state.holds.keys() & NAMES):
            if by_number:
                self.claim(store, name, numbered=True, if_free=False, lease=lease)
            else:
                self.open(store, name, create=True, protocol=None, lease=lease)
        for handle in earlier:
            self.put_page(handle, "a", 1, "any")

    @outside_transactions
    @rule(name=names, dies=st.booleans())
    def let_another_process_claim(self, name, dies):
        self.claim_from_another_process(name)
        if dies:
            self.kill_holder()

    @precondition(lambda machine: machine.holder)
    @rule()
    def let_that_process_die(self):
        self.kill_holder()

    # Pruning and rolling back

    @rule(
        store=stores,
        scope=scopes,
        older_than=st.sampled_from([timedelta(0), timedelta(hours=1), None]),
        keep_latest=st.sampled_from([0, 1, 2]),
        dry_run=st.booleans(),
    )
    def prune(self, store, scope, older_than, keep_latest, dry_run):
        rows = dict(self.world.state.rows)
        options = {"scope": scope, "older_than": older_than, "keep_latest": keep_latest, "dry_run": dry_run}
        report = self.both("prune", store, lambda db: db.prune(**options))
        self.reached.update(("prune", "dead-session" if rows[n].owner else "idle-session") for n in report.sessions)
        self.reached.update(("prune", "dead-claim") for _ in report.claims)

    @outside_transactions
    @rule(store=stores, name=names)
    def clear_up_after_a_holder_dies(self, store, name):
        self.let_another_process_claim((name[0], "abandoned"), dies=True)
        self.prune(store, None, None, 1, dry_run=False)
        self.let_another_process_claim(name, dies=True)
        self.open(store, name, create=True, protocol=None, lease=None)

    @rule(store=stores, name=names, for_real=st.booleans())
    def leave_an_orphan_then_prune_ever_harder(self, store, name, for_real):
        """The orphan is its scope's newest session, and must not use up `keep_latest`."""
        self.create(store, name, {}, self.owner.id, parent=None, protocol=0, exist_ok=False)
        self.kill_owner(reaped=True)
        self.move_clock(HOUR)
        for keep_latest, hours in itertools.product([2, 1, 0], [2, 1]):
            self.prune(store, None, timedelta(hours=hours), keep_latest, dry_run=not for_real)

    @with_a_handle
    @rule(handle=handles, writing=st.booleans(), closing=st.booleans())
    def use_handles_that_outlived_a_rollback(self, handle, writing, closing):
        store, name = handle.store, handle.model.name
        self.begin_transaction(store, nested=False)
        if writing:
            self.modify(handle, "in place")
        if closing:
            self.close(handle)
        self.open(store, name, create=True, protocol=None, lease=None)
        self.get(store, name, protocol=None)
        self.roll_back()
        self.modify(handle, "returning")  # is given the revision that was rolled back
        self.write_through_every_handle({}, deleting=False)
