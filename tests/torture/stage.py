"""Three actors on one real store, in pretended processes, with a clock and a process table that obey the harness.

A step is who and what: an actor's number and its method, a host and "reboot", or "leases" and "lapse".
Everything runs in this process, and nothing in the background.
"""

import contextlib
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from unittest import mock

import sessiondb
from sessiondb import ClaimedError, ClaimLostError, ExistsError, Liveness, NotFoundError, ProcessId
from sessiondb.process import linux
from sessiondb.process.liveness import Context
from sessiondb.rows import claims, sessions
from sessiondb.system.threads import BackgroundThread
from tests.support import Clock

NAME, ASIDE = "name", "aside"  # the one that is claimed, and the one that its session is moved to
LEASE = 100_000  # seconds, so that no renewal falls due by the real clock
TAKES = {"open": None, "open_with_lease": LEASE, "claim": None, "claim_with_lease": LEASE}


class Cast(NamedTuple):
    """The host and pid of each actor. Without presence locks, as on PostgreSQL, a holder is judged by its pid."""

    places: list[tuple[str, int]]
    has_locks: bool


CASTS = {
    "processes": Cast([("here", 1), ("here", 2), ("here", 3)], has_locks=True),
    "threads": Cast([("here", 1), ("here", 1), ("here", 2)], has_locks=True),
    "hosts": Cast([("here", 1), ("here", 2), ("there", 3)], has_locks=False),
}


class Stored(NamedTuple):
    """A session, as an onlooker reads it."""

    uid: str
    revision: int
    owner: ProcessId | None
    entries: list[str]  # their ids


class View(NamedTuple):
    """All that the store holds. The clock moves at each step, so `claimed_at` tells one claim from another."""

    claim: sessiondb.ClaimRecord | None
    sessions: dict[str, Stored]


class Process:
    """When it dies another takes its place, with the same pid."""

    def __init__(self, db, host, pid):
        self.db, self.claims, self.host = db, db._core.claims, host
        self.id = ProcessId(pid, 1, f"boot of {host}", "namespace", f"{host}/machine id")
        self.actors = []

    def restart(self, **changes):
        """As after a kill: its claims are forgotten, the kernel drops their locks, and their rows stay."""
        self.claims.after_fork()
        self.claims._renewal_due = float("inf")
        if presence := self.db._core.engine.presence:
            presence.close()
        self.id = replace(self.id, **changes)
        for actor in self.actors:
            actor.begin()

    def fate_of(self, other):
        """What has become of `other`, if it was in this place."""
        if other is None or other.pid != self.id.pid:
            return None
        return "lives" if other == self.id else "died" if other.boot == self.id.boot else "rebooted"


class Actor:
    """A program that uses the core."""

    def __init__(self, process):
        self.process, self.db = process, process.db
        process.actors.append(self)

    def begin(self):
        self.taken_at = None  # when it took the claim that it has not released
        self.reservation = self.handle = None

    def steps(self):
        if self.taken_at is None:
            own = ["open", "open_with_lease", "claim_with_lease", "create"]
        else:
            own = ["release", "publish"] if self.reservation else ["release"]
        return [*own, "write", "delete", *self.steps_of_the_process()]

    def steps_of_the_process(self):
        if self is not self.process.actors[0]:
            return []
        return ["renew", "delete_by_name", "move_away", "move_back", "prune", "prune_idle", "die"]

    def acts_under(self, step):
        """When the claim was taken that `step` relies on, if there is one."""
        return self.taken_at if step in ("write", "delete", "publish", "release") else None

    def memory(self, view):
        """All that it remembers and that can bear on a later step, without times or ids."""
        return standing(self.taken_at, view), bool(self.reservation), describe(self.handle, view)

    def open(self, lease=None):
        self.handle = self.db.open(NAME, create=True, lease=lease)

    def open_with_lease(self):
        self.open(LEASE)

    def claim_with_lease(self):
        self.reservation, self.handle = self.db.claim(NAME, lease=LEASE), None

    def create(self):
        self.handle = self.db.create(NAME, owner=self.process.id)

    def publish(self):
        self.handle = self.reservation.publish(owner=self.process.id)

    def write(self):
        self._session().append("entry")

    def delete(self):
        self._session().delete()

    def release(self):
        if self.reservation:
            self.reservation.release()  # its handle goes on as an ordinary one
        else:
            self.handle.close()
            self.handle = None
        self.taken_at = self.reservation = None

    def renew(self):
        self.process.claims._renew()  # one round of the thread that renews

    def delete_by_name(self):
        self.db.delete(NAME)

    def move_away(self):
        self.db.move(NAME, to_id=ASIDE)

    def move_back(self):
        self.db.move(ASIDE, to_id=NAME)

    def prune(self, **options):
        with self.db.transaction():  # in which it does not rewrite the file, which is slow
            self.db.prune(**options)

    def prune_idle(self):
        self.prune(older_than=timedelta(0), keep_latest=0)

    def die(self):
        self.process.restart(started=self.process.id.started + 1)

    def _session(self):
        """The handle is kept, so that it goes stale."""
        self.handle = self.handle or (self.reservation.session() if self.reservation else self.db.get(NAME))
        if self.handle is None:
            raise NotFoundError("there is no session")
        return self.handle


class Stage(contextlib.ExitStack):
    def __init__(self, path, cast, actor_class):
        super().__init__()
        self.clock, self.processes = Clock(), {}
        self.onlooker = self._connect(path, cast)
        for host, pid in dict.fromkeys(cast.places):
            self.processes[pid] = Process(self._connect(path, cast), host, pid)
        self.actors = [actor_class(self.processes[pid]) for _, pid in cast.places]
        self.running = self.actors[0].process
        # Only what the kernel would say is made up. The verdicts are sessiondb's own.
        for where, name, fake in [
            (ProcessId, "current", lambda: self.running.id),
            (linux, "context", lambda: Context(self.running.id.boot, "namespace", self.running.id.host)),
            (linux, "_stat", lambda pid: linux._Stat(self.processes[pid].id.started, exited=False)),
            (BackgroundThread, "wake", lambda _: None),
        ]:
            self.enter_context(mock.patch.object(where, name, fake))

    def _connect(self, path, cast):
        db = self.enter_context(sessiondb.connect(path, clock=self.clock, auto_prune=False, durability="normal"))
        if not cast.has_locks:
            db._core.engine.presence = None
        return db

    @property
    def now(self):
        return datetime.fromtimestamp(self.clock.now, UTC)

    def replay(self, order):
        """From an empty store. Emptying this one is far quicker than connecting to a new one."""

        def empty(tx):
            for claim in claims.in_scope(tx, None):
                claims.delete(tx, claim.name, claim.token)
            for row in sessions.in_scope(tx, ""):
                sessions.delete(tx, row)

        for process in self.processes.values():
            process.restart()
        self.onlooker._core.engine.write(empty)
        for step in order:
            self.take(*step)
        self.look()

    def look(self):
        with self.onlooker.snapshot():
            stored = {
                it.id: Stored(it.uid, it.revision, it.owner, [entry.id for entry in it.entries()])
                for it in self.onlooker.list(dead=True)
            }
            self.view = View(next(iter(self.onlooker.claims()), None), stored)

    def steps(self):
        """Those that can come next. Of actors that can change places, one is enough."""
        found = {}
        for number, actor in enumerate(self.actors):
            for what in actor.steps():
                found.setdefault((self.role(actor), what), (number, what))
        hosts = sorted({process.host for process in self.processes.values()})
        return [*found.values(), ("leases", "lapse"), *((host, "reboot") for host in hosts)]

    def take(self, who, what):
        """Returns the class of the error, if the store refused."""
        self.clock.now += 1
        if what == "lapse":
            return self.lapse()
        if what == "reboot":
            return self.reboot(who)
        actor = self.actors[who]
        self.running = actor.process
        try:
            getattr(actor, what)()
        except (ClaimedError, ClaimLostError, ExistsError, NotFoundError) as error:
            return type(error)
        if what in TAKES:
            actor.taken_at = self.now
        return None

    def in_words(self, who, what):
        if isinstance(who, int):
            process = self.actors[who].process
            who = f"{'ABC'[who]} (pid {process.id.pid}, {process.host})"
        return f"{who}: {what}"

    def lapse(self):
        """Every process stands still for longer than a lease."""
        self.clock.now += LEASE
        for process in self.processes.values():
            process.claims._renewal_due -= LEASE

    def reboot(self, host):
        """The new processes have the pids and start times of the old."""
        for process in self.processes.values():
            if process.host == host:
                process.restart(boot=f"boot of {host} at {self.clock.now}")

    def verdict(self, process, other):
        """What `process` can know of `other`."""
        if other.host != process.id.host:
            return Liveness.UNKNOWN
        return Liveness.ALIVE if other == self.processes[other.pid].id else Liveness.DEAD

    def has_lapsed(self, claim):
        return claim.expires_at is not None and claim.expires_at <= self.now

    def role(self, actor):
        """An actor's share of the state. Two with the same role can change places."""
        process, (claim, stored) = actor.process, self.view
        fates = [process.fate_of(claim and claim.holder)]
        fates += [process.fate_of(stored[name].owner) for name in sorted(stored)]
        # By the real clock a renewal is either a third of a lease away, or overdue.
        due = process.claims._renewal_due
        renewal = "none" if due == float("inf") else "due" if due <= time.monotonic() else "later"
        return repr((process.host, len(process.actors), fates, renewal, actor.memory(self.view)))

    def state(self):
        """Equal for two orders after which every further order does the same."""
        claim, stored = self.view
        lease = claim and (claim.expires_at is not None, self.has_lapsed(claim))
        return lease, tuple(sorted(stored)), tuple(sorted(map(self.role, self.actors)))


def standing(taken_at, view):
    return taken_at and ("holds" if view.claim and view.claim.claimed_at == taken_at else "displaced")


def describe(handle, view):
    """The name that a handle's session has now, and whether others have written to it since."""
    for name, stored in view.sessions.items():
        if handle and handle.uid == stored.uid:
            return name, handle._known.undisturbed_revision == stored.revision
    return handle and "deleted"
