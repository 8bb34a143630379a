"""What every machine has: two stores, the processes around them, a clock and transactions."""

import itertools
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
)

import sessiondb
from sessiondb import Liveness, ProcessId
from tests.support import WINDOWS, Clock, Crew, model
from tests.support.machine.choices import (
    HOUR,
    in_a_transaction,
    names,
    outside_transactions,
    stores,
)
from tests.support.machine.comparing import Abort, Observer, Pair, attempt, outcome_of

# Forks a process for each claim it is told to take, which is far cheaper than starting Python each time.
CLAIMANTS = """
sessiondb.connect(path).close()  # so that the forks have nothing left to import
sessiondb.core.claims._next_renewal = lambda lease: time.monotonic() + 3600  # as in the test's own process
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
if WINDOWS:  # which cannot fork
    CLAIMANTS = """
import subprocess
CLAIM = '''
import json, sys, time, sessiondb
sessiondb.core.claims._next_renewal = lambda lease: time.monotonic() + 3600
order = json.loads(input())
db = sessiondb.connect(order["target"], durability="normal", auto_prune=False, clock=lambda: order["now"])
try:
    held = db.claim(order["id"], scope=order["scope"])
    print("ok", flush=True)
except sessiondb.SessionDBError as error:
    print(type(error).__name__, flush=True)
sys.stdin.read()
'''
children = {}
while True:
    order = hear()
    if "kill" in order:
        with children.pop(order["kill"]) as child:
            child.kill()
        say()
    else:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        child = subprocess.Popen([sys.executable, "-c", CLAIM], text=True, **pipes)
        children[child.pid] = child
        print(json.dumps(order), file=child.stdin, flush=True)
        say([child.pid, child.stdout.readline().strip()])
"""


def is_postgres(target):
    return str(target).startswith("postgresql:")


class Machine(RuleBasedStateMachine):
    """A subclass adds the rules."""

    OUTCOMES: dict[str, str]  # what the rules must have met, or agreeing with the model would mean little
    STEPS: int  # the length of a history

    def __init__(self, target, claimants, reached):
        super().__init__()
        self.target, self.claimants, self.reached = target, claimants, reached
        self.clock = Clock()
        self.world = model.World(self.clock, default_lease=30 if is_postgres(target) else None)
        self.observe_real, self.observe_model = Observer(), Observer()
        self.numbers = itertools.count(1)
        self.stores = [self.connect(), self.connect()]
        self.handles, self.claims = [], []  # newest first; all are kept, as dropping one would end its claim
        self.drafts, self.prepared = [], []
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
        real = attempt(call, pair.real)
        results = real if isinstance(real, list) else [real]
        self.world.generated_ids = [result.id for result in results if isinstance(result, sessiondb.Entry)]
        expected = attempt(call, pair.model)
        assert self.observe_real(real) == self.observe_model(expected)
        return real, expected

    def both(self, what, pair, call):
        """Makes one call on both sides, and keeps any object that it returns for later rules."""
        holds = dict(self.world.state.holds)
        real, expected = self.compare(pair, call)
        self.reached[what, outcome_of(real)] += 1
        for name, hold in holds.items():
            if self.world.state.holds.get(name, hold).token != hold.token:
                self.reached["take over", "dead-holder" if self.world.is_dead(hold.holder) else "lease"] += 1
        if isinstance(real, sessiondb.Session):
            self.keep(self.handles, real, expected, pair.store)
        elif isinstance(real, sessiondb.Claim):
            self.keep(self.claims, real, expected, pair.store)
        elif isinstance(real, sessiondb.Draft):
            self.keep(self.drafts, real, expected, pair.store)
        elif isinstance(real, sessiondb.Prepared):
            self.keep(self.prepared, real, expected, pair.store)
        return expected

    def keep(self, pairs, real, expected, store):
        pairs.insert(0, Pair(f"{type(real).__name__.lower()}{next(self.numbers)}", real, expected, store))

    def redact(self, store, scope):
        """First dry. How far a revision moves is the library's choice, so the model takes that over."""
        self.both("redact", store, lambda db: db.redact(model.POLICY, scope=scope, dry_run=True))
        report = self.both("redact", store, lambda db: db.redact(model.POLICY, scope=scope))
        for name in report.changed:
            real, row = store.real.get(name[1], scope=name[0], dead=True), self.world.state.rows[name]
            assert real.revision >= row.revision
            for page in real.pages.scan():
                if row.pages[page.name].revision == row.revision:
                    assert row.revision <= page.revision <= real.revision
                    row.pages[page.name] = row.pages[page.name]._replace(revision=page.revision)
            row.revision = real.revision
        return report

    # Processes and time

    def claim_from_another_process(self, name):
        if self.holder:
            self.kill_holder()
        scope, id = name
        pid, result = self.claimants.ask({"target": self.target, "now": self.clock.now, "scope": scope, "id": id})
        self.holder = ProcessId.of(pid)
        self.world.liveness[self.holder] = Liveness.ALIVE
        assert result == outcome_of(attempt(lambda db: db.claim(id, scope=scope), model.Store(self.world, self.holder)))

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

    # Transactions and stores

    @precondition(lambda machine: len(machine.transactions) < 3)
    @rule(store=stores, nested=st.booleans(), name=st.none() | names, touch=st.sampled_from([True, True, False]))
    def begin_transaction(self, store, nested, name=None, touch=True):
        """With one writer at a time, naming a session must make no difference, whichever are then used."""
        outer = {"touch": touch} | ({"scope": name[0], "id": name[1]} if name else {})
        for options in [outer, {}][: 1 + nested]:
            self.transactions.append(ExitStack())
            self.transactions[-1].enter_context(store.real.transaction(**options))
            self.world.begin(store.model, options.get("touch", True))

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

    @outside_transactions
    @rule(store=stores)
    def reopen(self, store):
        self.both("close store", store, lambda db: db.close())
        for handle in self.handles:
            if handle.store is store:
                with pytest.raises(sessiondb.ClosedError):
                    handle.real.pages["a"] = "too late"
        for pairs in self.handles, self.claims, self.drafts, self.prepared:
            pairs[:] = [pair for pair in pairs if pair.store is not store]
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
