"""Random histories, run on the library and on the model in tests/model.py, must be indistinguishable.

To cover a new call, teach it to the model, add a rule that passes it to `both`, and list its outcomes in OUTCOMES.
To cover another engine, give `new_database` another kind of target.
"""

import itertools
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import sessiondb
from sessiondb import ANY, ClaimedError, Liveness, ProcessId, PruneReport, SessionDBError
from tests import model
from tests.support import Clock, Crew

HOUR = 3600  # as a lease, too long for a renewal to come due while the test runs

# The test goes on until it has met each of these several times, or agreeing with the model would mean little.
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
    "delete": "True False ClaimedError",
    "put page": "ok ConflictError ClaimedError ClaimLostError ClosedError NotFoundError",
    "delete page": "True False",
    "prune": "dead-session idle-session dead-claim",
    "take over": "dead-holder lease",
    "end transaction": "commit rollback nested-commit nested-rollback",
}

# Forks a process for each claim it is told to take, which is far cheaper than starting Python each time.
CLAIMANTS = """
sessiondb.connect(path).close()  # so that the forks have nothing left to import
lifeline, held_by_parent = os.pipe()
while True:
    order = hear()
    if "kill" in order:
        os.kill(order["kill"], signal.SIGKILL)
        say(os.waitpid(order["kill"], 0))
    elif os.fork() == 0:
        os.close(held_by_parent)
        db = sessiondb.connect(order["target"], durability="normal", auto_prune=False, clock=lambda: order["now"])
        held = []
        say([os.getpid(), outcome(lambda: held.append(db.claim(order["id"], scope=order["scope"])))])
        os.read(lifeline, 1)
        os._exit(0)
"""


class Abort(Exception):
    """The application's own failure."""


@dataclass(eq=False)
class Pair:
    """A store, a session handle or a claim, and its counterpart in the model."""

    label: str
    real: Any
    model: Any
    store: "Pair | None" = None

    def __repr__(self):
        return self.label

    def _repr_pretty_(self, printer, cycle):
        printer.text(self.label)


@dataclass
class Observer:
    """Turns what one side returned into text and lists that can be compared with the other's."""

    uids: dict = field(default_factory=dict)

    def __call__(self, thing):
        match thing:
            case sessiondb.Session() | model.Session():
                uid = self.uids.setdefault(thing.uid, len(self.uids))  # random, so compared by first appearance
                fields = "scope", "id", "revision", "owner", "parent", "protocol", "created_at", "updated_at"
                return {"uid": uid, "data": repr(thing.data), **{name: getattr(thing, name) for name in fields}}
            case sessiondb.Claim() | model.Claim():
                return thing.scope, thing.id
            case sessiondb.Page():
                return repr(thing)  # as text, since to Python 1 equals True
            case PruneReport():
                lists = thing.sessions, thing.claims, thing.unknown_sessions, thing.unknown_claims
                return [sorted(names) for names in lists]
            case ClaimedError():
                return ClaimedError, thing.holder
            case Exception():
                return type(thing)
            case list():
                return [self(item) for item in thing]
        return thing


def attempt(call, subject):
    try:
        result = call(subject)
        return list(result) if isinstance(result, Iterator) else result
    except (SessionDBError, Abort) as error:
        return error


def outcome_of(result):
    if isinstance(result, Exception):
        return type(result).__name__
    return str(result) if result is None or isinstance(result, bool) else "ok"


def one_of(choices):
    """Draws from a list that depends on the history so far."""
    return st.runner().flatmap(lambda machine: st.sampled_from(choices(machine)))


# Few names and values, so that calls collide. One scope is a prefix of the other, and "1" is what claim() picks.
NAMES = [("p", "1"), ("p", "a"), ("p/q", "1")]
PAGE_NAMES = ["a", "B"]
names = st.sampled_from(NAMES)
scopes = st.sampled_from([None, "p", "p/q"])
objects = st.sampled_from([{}, {"k": 1}, {"k": True}, {"k": [None, "\0é"], "n": 2**70}])
page_names = st.sampled_from(PAGE_NAMES)
page_values = st.sampled_from([1, True, None, {"k": "v"}, b"\0\xff"])
protocols = st.sampled_from([0, 1])
wanted_protocols = st.sampled_from([None, 0, 1])
leases = st.sampled_from([HOUR, None])
conditions = st.sampled_from(["any", "current", "absent", "older"])
stores = one_of(lambda machine: machine.usable(machine.stores))
handles = one_of(lambda machine: machine.usable(machine.handles))
claims = one_of(lambda machine: machine.usable(machine.claims))
owners = one_of(lambda machine: [None, machine.owner.id, None, machine.owner.id, *machine.other_owners])

with_a_handle = precondition(lambda machine: machine.usable(machine.handles))
with_a_claim = precondition(lambda machine: machine.usable(machine.claims))
in_a_transaction = precondition(lambda machine: machine.transactions)
outside_transactions = precondition(lambda machine: not machine.transactions)


class Machine(RuleBasedStateMachine):
    def __init__(self, target, claimants, reached):
        super().__init__()
        self.target, self.claimants, self.reached = target, claimants, reached
        self.clock = Clock()
        self.world = model.World(self.clock)
        self.observe_real, self.observe_model = Observer(), Observer()
        self.numbers = itertools.count(1)
        self.stores = [self.connect(), self.connect()]
        self.handles, self.claims = [], []  # newest first; all are kept, as dropping one would end its claim
        self.transactions = []  # outermost first

        self.crew = Crew(target)
        self.owner = self.start_owner()
        elsewhere = replace(ProcessId.current(), host="elsewhere")
        self.world.liveness[elsewhere] = Liveness.UNKNOWN
        self.other_owners = [elsewhere]
        self.holder = None

    def teardown(self):
        while self.transactions:
            self.transactions.pop().close()
        for store in self.stores:
            store.real.close()
        if self.holder:
            self.kill_holder()
        self.crew.dismiss()

    def connect(self):
        real = sessiondb.connect(self.target, durability="normal", auto_prune=False, clock=self.clock, timeout=5)
        store = Pair(f"store{next(self.numbers)}", real, model.Store(self.world))
        store.store = store
        return store

    def start_owner(self):
        owner = self.crew.sleeper()
        self.world.liveness[owner.id] = Liveness.ALIVE
        return owner

    def usable(self, pairs):
        """The newest few. In a transaction only its own store's, since no other could write."""
        return [pair for pair in pairs if self.world.writer in (None, pair.store.model)][:4]

    def compare(self, pair, call):
        real, expected = attempt(call, pair.real), attempt(call, pair.model)
        assert self.observe_real(real) == self.observe_model(expected)
        return real, expected

    def both(self, what, pair, call):
        """Makes one call on both sides, and keeps any handle or claim that it returns for later rules."""
        holds = dict(self.world.state.holds)
        real, expected = self.compare(pair, call)
        self.reached[what, outcome_of(real)] += 1
        for name, hold in holds.items():
            if self.world.state.holds.get(name, hold).token != hold.token:
                self.reached["take over", "dead-holder" if self.world.is_dead(hold.holder) else "lease"] += 1
        if isinstance(real, sessiondb.Session):
            self.handles.insert(0, Pair(f"handle{next(self.numbers)}", real, expected, pair.store))
        elif isinstance(real, sessiondb.Claim):
            self.claims.insert(0, Pair(f"claim{next(self.numbers)}", real, expected, pair.store))
        return expected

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
    @rule(handle=handles, style=st.sampled_from(["in place", "returning", "failing"]))
    def modify(self, handle, style):
        def count(data):
            data["n"] = data.get("n", 0) + 1
            if style == "failing":
                raise Abort
            return {"n": data["n"]} if style == "returning" else None

        self.both("modify", handle, lambda session: session.modify(count))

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

    # Processes and time

    @outside_transactions
    @rule(name=names, dies=st.booleans())
    def claim_from_another_process(self, name, dies):
        if self.holder:
            self.kill_holder()
        scope, id = name
        pid, result = self.claimants.ask({"target": self.target, "now": self.clock.now, "scope": scope, "id": id})
        self.holder = ProcessId.of(pid)
        self.world.liveness[self.holder] = Liveness.ALIVE
        assert result == outcome_of(attempt(lambda db: db.claim(id, scope=scope), model.Store(self.world, self.holder)))
        if dies:
            self.kill_holder()

    @precondition(lambda machine: machine.holder)
    @rule()
    def kill_holder(self):
        self.claimants.ask({"kill": self.holder.pid})
        self.world.liveness[self.holder] = Liveness.DEAD
        self.holder = None

    @rule(reaped=st.booleans())
    def kill_owner(self, reaped):
        if reaped:
            self.owner.kill()
        else:
            self.owner.make_zombie()
        self.world.liveness[self.owner.id] = Liveness.DEAD
        self.other_owners[1:] = [self.owner.id]
        self.owner = self.start_owner()

    @rule(seconds=st.sampled_from([HOUR, 1, HOUR - 1, -HOUR]))
    def move_clock(self, seconds):
        self.clock.now += seconds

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

    @rule(store=stores, name=names, for_real=st.booleans())
    def leave_an_orphan_then_prune_ever_harder(self, store, name, for_real):
        """The orphan is its scope's newest session, and must not use up `keep_latest`."""
        self.create(store, name, {}, self.owner.id, parent=None, protocol=0, exist_ok=False)
        self.kill_owner(reaped=True)
        self.move_clock(HOUR)
        for keep_latest, hours in itertools.product([2, 1, 0], [2, 1]):
            self.prune(store, None, timedelta(hours=hours), keep_latest, dry_run=not for_real)

    # Transactions and stores

    @precondition(lambda machine: len(machine.transactions) < 3)
    @rule(store=stores, nested=st.booleans())
    def begin_transaction(self, store, nested):
        for _ in range(1 + nested):
            self.transactions.append(ExitStack())
            self.transactions[-1].enter_context(store.real.transaction())
            self.world.begin(store.model)

    @in_a_transaction
    @rule()
    def commit(self):
        self.transactions.pop().close()
        self.world.commit()
        self.reached["end transaction", "nested-commit" if self.transactions else "commit"] += 1

    @in_a_transaction
    @rule()
    def roll_back(self):
        with suppress(Abort), self.transactions.pop():
            raise Abort
        self.world.roll_back()
        self.reached["end transaction", "nested-rollback" if self.transactions else "rollback"] += 1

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

    @outside_transactions
    @rule(store=stores)
    def reopen(self, store):
        self.both("close store", store, lambda db: db.close())
        for handle in self.handles:
            if handle.store is store:
                with pytest.raises(sessiondb.ClosedError):
                    handle.real.pages["a"] = "too late"
        self.handles = [handle for handle in self.handles if handle.store is not store]
        self.claims = [claim for claim in self.claims if claim.store is not store]
        self.stores[self.stores.index(store)] = self.connect()

    # After every step

    @invariant()
    def every_store_shows_what_the_model_has(self):
        for store in self.stores:
            self.compare(store, lambda db: [[session, list(session.pages.scan())] for session in db.list(dead=True)])
            self.compare(store, lambda db: db.claims())

    @invariant()
    def every_handle_remembers_what_the_model_does(self):
        for handle in self.handles:
            self.compare(handle, lambda session: session)


@pytest.fixture
def new_database(tmp_path):
    """Returns the target of an empty store on each call. Copying one is far quicker than migrating one."""
    template, numbers = tmp_path / "empty.db", itertools.count()
    sessiondb.connect(template).close()
    return lambda: str(shutil.copy(template, tmp_path / f"{next(numbers)}.db"))


def test_any_history_of_calls_goes_as_in_the_model(new_database, crew, monkeypatch):
    # Left alone, Hypothesis would go on shortening a failed history until the test timed out and hid it.
    monkeypatch.setattr("hypothesis.internal.conjecture.engine.MAX_SHRINKING_SECONDS", 45, raising=False)
    short_run = settings(
        max_examples=10, stateful_step_count=80, phases=[Phase.generate, Phase.shrink], report_multiple_bugs=False
    )
    claimants, reached = crew.start(CLAIMANTS), Counter()
    wanted = [(call, outcome) for call, outcomes in OUTCOMES.items() for outcome in outcomes.split()]

    def too_rare():
        return [outcome for outcome in wanted if reached[outcome] < 5]

    # Hypothesis dwells on variations of a few histories, so many short runs see more than one long one.
    for number in range(40):
        machine = seed(number)(lambda: Machine(new_database(), claimants, reached))
        run_state_machine_as_test(machine, settings=short_run)
        if number >= 5 and not too_rare():
            break
    assert too_rare() == []
