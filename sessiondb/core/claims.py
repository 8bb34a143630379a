"""The claims that one store holds: taking, checking, renewing and ending them, and judging those of others."""

import contextlib
import enum
import math
import os
import time
import warnings
import weakref
from typing import Any

from sessiondb.engine import Engine, Transaction
from sessiondb.engine.sqlite.presence import Mark
from sessiondb.errors import BusyError, ClaimedError, ClaimLostError, SessionDBError, StorageError, log_failure
from sessiondb.process import Liveness, ProcessId
from sessiondb.records import SECOND, Name, is_time
from sessiondb.rows import claims
from sessiondb.rows.claims import ClaimRow
from sessiondb.system import atfork
from sessiondb.system.background import BackgroundThread

# Lifting the mark is what ends a claim. Removing its row is tidiness, and not worth delaying Ctrl-C for.
_TIDYING_PATIENCE = 0.5
_RENEWALS_PER_LEASE = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class State(enum.Enum):
    HELD = enum.auto()
    RELEASING = enum.auto()  # by a transaction that may yet roll back
    ENDED = enum.auto()


class Hold:
    """One claim, apart from its handle so that the handle can be garbage collected."""

    def __init__(self, name: Name, lease: float | None) -> None:
        self.name = name
        self.lease = lease
        self.token = os.urandom(16).hex()
        self.mark: Mark | None = None
        self.state = State.HELD
        self.on_drop: weakref.finalize[Any, Any] | None = None

    @property
    def is_held(self) -> bool:
        """As far as this process knows: only a transaction can tell whether it has been displaced."""
        return self.state is State.HELD


class Holds(atfork.ForkAware):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._holds: dict[str, Hold] = {}  # by token; those that have ended stay while their rows may
        self._renewer = BackgroundThread("sessiondb-leases", self._renew)
        self._remover = BackgroundThread("sessiondb-claims", self._remove_abandoned)
        self._removal_pause = _FIRST_PAUSE
        self._renewal_due = math.inf
        # For writes that touch only this store's own claims, each by its token, and so need exclude nobody.
        self._own_name = Name("", os.urandom(8).hex())
        super().__init__()

    def liveness(self, claim: ClaimRow) -> Liveness:
        if own := self._holds.get(claim.token):
            return Liveness.DEAD if own.state is State.ENDED else Liveness.ALIVE
        marked = self._engine.presence.is_held(claim.mark) if claim.mark else None
        if marked is False:
            return Liveness.DEAD
        # A child forked without our hooks keeps the mark, so a holder that is provably dead outweighs it.
        verdict = claim.holder.liveness()
        return Liveness.ALIVE if marked and verdict is Liveness.UNKNOWN else verdict

    def standing(self, tx: Transaction, name: Name) -> ClaimRow | None:
        """The claim on `name`, unless its holder is dead."""
        claim = claims.find(tx, name)
        return claim if claim and self.liveness(claim) is not Liveness.DEAD else None

    def in_the_way(self, tx: Transaction, name: Name) -> ClaimRow | None:
        """For a write. Once its lease has run out, a holder that cannot be seen is displaced, or it would never be."""
        claim = self.standing(tx, name)
        if claim and _has_expired(claim, tx.now()) and self.liveness(claim) is Liveness.UNKNOWN:
            claims.delete(tx, name, claim.token)
            return None
        return claim

    def is_own(self, claim: ClaimRow) -> bool:
        return claim.token in self._holds

    def abandoned(self) -> set[str]:
        """The tokens of ended claims whose rows may remain. Ask before reading rows, as they go in the background."""
        return {hold.token for hold in list(self._holds.values()) if hold.state is State.ENDED}

    def can_take(self, tx: Transaction, name: Name) -> bool:
        claim = self.standing(tx, name)
        return claim is None or _has_expired(claim, tx.now())

    def require_unclaimed(self, tx: Transaction, name: Name) -> None:
        if claim := self.in_the_way(tx, name):
            raise _claimed(claim, tx.now())

    def require_held(self, tx: Transaction, hold: Hold) -> None:
        claim = claims.find(tx, hold.name)
        if not (hold.is_held and claim and claim.token == hold.token):
            raise lost(hold.name)

    def take(self, tx: Transaction, name: Name, lease: float | None) -> Hold:
        now, lease = tx.now(), lease or self._engine.default_lease
        if claim := claims.find(tx, name):
            if self.liveness(claim) is not Liveness.DEAD and not _has_expired(claim, now):
                raise _claimed(claim, now)
            claims.delete(tx, name, claim.token)
        hold = Hold(name, lease)
        tx.on_rollback(lambda: self.abandon(hold) if tx.may_have_landed and hold.is_held else self._end(hold))
        tx.if_unconfirmed += (lambda: self.abandon(hold),)
        self._holds[hold.token] = hold
        hold.mark = self._engine.presence.place()
        claims.insert(tx, ClaimRow(name, hold.token, now, _expiry(now, lease), hold.mark, ProcessId.current()))
        if lease:
            self._keep_alive(lease)
        return hold

    def release(self, hold: Hold) -> None:
        """Ends the claim even if the store cannot be written just now."""

        def unrelease() -> None:
            if hold.state is State.RELEASING:
                hold.state = State.HELD
                if hold.on_drop and not hold.on_drop.alive:
                    self.abandon(hold)

        def work(tx: Transaction) -> None:
            tx.on_rollback(unrelease)
            hold.state = State.RELEASING
            claims.delete(tx, hold.name, hold.token)
            tx.on_commit(lambda: self._end(hold))

        try:
            if hold.is_held:
                with contextlib.suppress(SessionDBError):
                    self._engine.write(work, _TIDYING_PATIENCE if hold.mark else None, name=hold.name)
        finally:
            if hold.is_held:
                self.abandon(hold)

    def abandon(self, hold: Hold) -> None:
        """End a claim without waiting for anything, as a finalizer must. Its row goes in the background."""
        if hold.is_held:
            self._lift(hold)
            with contextlib.suppress(RuntimeError):  # no new threads at exit
                self._remover.wake()

    def close(self) -> None:
        remaining = list(self._holds.values())
        if remaining and not self._engine.is_writing():
            marked = all(hold.mark for hold in remaining)
            self._remove_rows(remaining, _TIDYING_PATIENCE if marked else None, self._own_name)
        self._engine.closed = True  # first, so that no write under these claims can commit after they end
        for hold in remaining:
            self._end(hold)
        self._renewer.stop()
        self._remover.stop()

    def after_fork(self) -> None:
        for hold in self._holds.values():
            hold.state, hold.mark = State.ENDED, None
        self._holds = {}

    def _lift(self, hold: Hold) -> None:
        hold.state = State.ENDED
        if hold.mark:
            self._engine.presence.lift(hold.mark)
        if hold.on_drop:
            hold.on_drop.detach()  # Ctrl-C that lands in a finalizer is lost

    def _end(self, hold: Hold) -> None:
        self._lift(hold)
        self._holds.pop(hold.token, None)

    def _remove_rows(self, holds: list[Hold], timeout: float | None, name: Name | None) -> SessionDBError | None:
        try:
            self._engine.write(lambda tx: [claims.delete(tx, h.name, h.token) for h in holds], timeout, name=name)
        except SessionDBError as error:
            log_failure("the row of an ended claim was not removed", error)
            return error
        for hold in holds:
            self._end(hold)
        return None

    def _remove_abandoned(self) -> float:
        """Returns the seconds until the next try."""
        ended = [hold for hold in list(self._holds.values()) if hold.state is State.ENDED]
        # Under a lock that covers their names, so as to come after a commit of one that is still on its way.
        failure = ended and self._remove_rows(ended, None, ended[0].name if len(ended) == 1 else None)
        # With no mark to lift, others take the row for a live claim for as long as it and this process last.
        if isinstance(failure, BusyError | StorageError) and not all(hold.mark for hold in ended):
            pause, self._removal_pause = self._removal_pause, min(self._removal_pause * 2, _LONGEST_PAUSE)
            return pause
        self._removal_pause = _FIRST_PAUSE
        return math.inf

    def _keep_alive(self, lease: float) -> None:
        # Renewals ride on any write, so that a long transaction does not cost this store its own leases.
        self._engine.before_commit = self._renew_if_due
        self._renewal_due = min(self._renewal_due, _next_renewal(lease))
        self._renewer.wake()

    def _renew(self) -> float:
        """Returns the seconds until the next renewal."""
        if time.monotonic() >= self._renewal_due:
            # Short enough that a connection which has gone silent leaves time for another try.
            interval = min((hold.lease or 0 for hold in self._leased()), default=1) / _RENEWALS_PER_LEASE
            try:
                self._engine.write(self._renew_if_due, max(interval, 1), name=self._own_name)
            except Exception as error:
                log_failure("leases were not renewed this time", error)
                return interval / _RENEWALS_PER_LEASE
        return self._renewal_due - time.monotonic()

    def _renew_if_due(self, tx: Transaction) -> None:
        if time.monotonic() < self._renewal_due:
            return
        due, leased = self._renewal_due, self._leased()
        tx.on_rollback(lambda: setattr(self, "_renewal_due", due))
        for hold in leased:
            claims.renew(tx, hold.name, hold.token, _expiry(tx.now(), hold.lease))
        self._renewal_due = min((_next_renewal(hold.lease) for hold in leased), default=math.inf)

    def _leased(self) -> list[Hold]:
        return [hold for hold in list(self._holds.values()) if hold.lease and hold.state is not State.ENDED]


class Grip:
    """A handle's ownership of a hold. If it becomes garbage, the claim ends."""

    def __init__(self, holds: Holds, hold: Hold) -> None:
        self._holds, self._hold = holds, hold
        hold.on_drop = weakref.finalize(self, _dropped, holds, hold)
        hold.on_drop.atexit = False

    def release(self) -> None:
        self._holds.release(self._hold)


def _dropped(holds: Holds, hold: Hold) -> None:
    forgotten = hold.is_held
    holds.abandon(hold)
    if forgotten:
        message = f"the claim on {hold.name} ended because its handle was dropped; close it, or use `with`"
        warnings.warn(message, ResourceWarning, stacklevel=3)


def lost(name: Name) -> ClaimLostError:
    return ClaimLostError(
        f"the claim on {name} is no longer this handle's: it was released, taken over after its lease ran out, "
        "or belongs to the parent process; nothing was written, so open or claim the name again"
    )


def _claimed(claim: ClaimRow, now: int) -> ClaimedError:
    if _has_expired(claim, now):
        way_out = "its lease has run out, so open() or claim() can take it over"
    elif claim.holder == ProcessId.current():
        way_out = "that is this process, so use the handle that holds it, or release that"
    else:
        way_out = "wait for it to be released, or end that process"
    return ClaimedError(f"{claim.name} is claimed by process {claim.holder.pid}; {way_out}", claim.holder)


def _expiry(now: int, lease: float | None) -> int | None:
    return None if lease is None else now + round(lease * SECOND)


def _next_renewal(lease: float | None) -> float:
    return time.monotonic() + (lease or math.inf) / _RENEWALS_PER_LEASE


def _has_expired(claim: ClaimRow, now: int) -> bool:
    return claim.expires_at is not None and is_time(claim.expires_at) and claim.expires_at <= now
