"""The claims that one store holds: taking, checking, renewing and ending them, and judging those of others."""

import contextlib
import enum
import math
import os
import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from sessiondb.engine import Engine, Transaction
from sessiondb.engine.base import PresenceLock
from sessiondb.errors import (
    BusyError,
    ClaimedError,
    ClaimLostError,
    CorruptError,
    ExistsError,
    SessionDBError,
    StorageError,
    log_event,
    log_failure,
)
from sessiondb.process import Liveness, ProcessId
from sessiondb.records import SECOND, ClaimRecord, Name, is_time, to_datetime
from sessiondb.rows import claims as claim_rows
from sessiondb.rows.claims import ClaimRow
from sessiondb.system import atfork, callers
from sessiondb.system.threads import BackgroundThread

T = TypeVar("T")

# A claim with a presence lock is over as soon as that is unlocked. Its row can then stay behind harmlessly, so we wait
# only this long to remove it, and do not hold up Ctrl-C.
_REMOVAL_TIMEOUT = 0.5
_RENEWALS_PER_LEASE = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class _State(enum.Enum):
    """Where an own claim is in its life."""

    HELD = enum.auto()
    RELEASING = enum.auto()  # by a transaction that may yet roll back
    ENDED = enum.auto()


class OwnClaim:
    """A claim that this store has taken. It is apart from its handle, so that the handle can be garbage collected."""

    def __init__(self, name: Name, lease: float | None) -> None:
        self.name = name
        self.lease = lease
        self.token = os.urandom(16).hex()
        self.presence: PresenceLock | None = None
        self.state = _State.HELD
        self.on_drop: weakref.finalize[Any, Any] | None = None

    @property
    def is_held(self) -> bool:
        """As far as this process knows: only a transaction can tell whether it has been displaced."""
        return self.state is _State.HELD


class Claims(atfork.Hooks):
    """The claims of one store, and its view of everyone else's."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._own: dict[str, OwnClaim] = {}  # by token; those that have ended stay while their rows may
        self._renewer = BackgroundThread("sessiondb-leases", self._renew)
        self._remover = BackgroundThread("sessiondb-claims", self._remove_abandoned)
        self._removal_pause = _FIRST_PAUSE
        self._renewal_due = math.inf
        # For writes that touch only this store's own claims, each by its token, and so need exclude nobody.
        self._own_name = Name("", os.urandom(8).hex())
        super().__init__()

    def liveness(self, claim: ClaimRow) -> Liveness:
        if own := self._own.get(claim.token):
            return Liveness.DEAD if own.state is _State.ENDED else Liveness.ALIVE
        presence = self._engine.presence
        locked = presence.is_locked(claim.presence) if presence and claim.presence else None
        if locked is False:
            return Liveness.DEAD
        # A child forked without our hooks keeps the lock, so a holder that is provably dead outweighs it.
        verdict = claim.holder.liveness()
        return Liveness.ALIVE if locked and verdict is Liveness.UNKNOWN else verdict

    def in_force(self, tx: Transaction, name: Name) -> ClaimRow | None:
        """The claim on `name`, unless its holder is dead."""
        claim = claim_rows.find(tx, name)
        return claim if claim and self.liveness(claim) is not Liveness.DEAD else None

    def blocking(self, tx: Transaction, name: Name) -> ClaimRow | None:
        """The claim that keeps a write out. A lapsed one whose holder is UNKNOWN is removed here; prune keeps it."""
        claim = self.in_force(tx, name)
        if claim and _has_expired(claim, tx.now()) and self.liveness(claim) is Liveness.UNKNOWN:
            _take_over(tx, claim, "its lease had run out")
            return None
        return claim

    def is_own(self, claim: ClaimRow) -> bool:
        return claim.token in self._own

    def records(self, scope: str | None) -> list[ClaimRecord]:
        abandoned = self.abandoned()
        rows = self._engine.read(lambda tx: claim_rows.in_scope(tx, scope))
        return [_record(row, self.liveness(row)) for row in rows if row.token not in abandoned]

    def when_unclaimed(self, attempt: Callable[[], T], wait: float) -> T:
        """Repeat `attempt` for up to `wait` seconds, while it raises `ClaimedError`."""
        # Inside a transaction the holder could not release it, however long we waited.
        for pause in callers.pauses(time.monotonic() + (0 if self._engine.in_block() else wait)):
            with contextlib.suppress(ClaimedError):
                return attempt()
            time.sleep(pause)
        return attempt()

    def abandoned(self) -> set[str]:
        """The tokens of ended claims whose rows may remain. Ask before reading rows, as they go in the background."""
        return {own.token for own in list(self._own.values()) if own.state is _State.ENDED}

    def can_take(self, tx: Transaction, name: Name) -> bool:
        claim = self.in_force(tx, name)
        return claim is None or _has_expired(claim, tx.now())

    def require_unclaimed(self, tx: Transaction, name: Name) -> None:
        if claim := self.blocking(tx, name):
            raise _claimed(claim, tx.now())

    def require_unreserved(self, tx: Transaction, name: Name) -> None:
        """As `require_unclaimed`, for a name that is to get a session."""
        if claim := self.blocking(tx, name):
            raise ExistsError(f"{name} is reserved by process {claim.holder.pid}; wait, or choose another id")

    def require_held(self, tx: Transaction, own: OwnClaim) -> None:
        if not (own.is_held and claim_rows.has_token(tx, own.name, own.token)):
            raise lost(own.name)

    def take(self, tx: Transaction, name: Name, lease: float | None) -> OwnClaim:
        now, lease = tx.now(), lease or self._engine.default_lease
        if claim := claim_rows.find(tx, name):
            is_dead = self.liveness(claim) is Liveness.DEAD
            if not is_dead and not _has_expired(claim, now):
                raise _claimed(claim, now)
            _take_over(tx, claim, "it had ended" if is_dead else "its lease had run out")
        own = OwnClaim(name, lease)
        tx.on_rollback(lambda: self.abandon(own) if tx.may_have_landed and own.is_held else self._end(own))
        tx.if_not_durable.append(lambda: self.abandon(own))
        self._own[own.token] = own
        own.presence = self._engine.presence.lock() if self._engine.presence else None
        claim_rows.insert(tx, ClaimRow(name, own.token, now, _expiry(now, lease), own.presence, ProcessId.current()))
        if lease:
            self._keep_alive(lease)
        return own

    def release(self, own: OwnClaim) -> None:
        """Ends the claim even if the store cannot be written just now."""

        def unrelease() -> None:
            if own.state is _State.RELEASING:
                own.state = _State.HELD
                if own.on_drop and not own.on_drop.alive:
                    self.abandon(own)

        def work(tx: Transaction) -> None:
            tx.on_rollback(unrelease)
            own.state = _State.RELEASING
            claim_rows.delete(tx, own.name, own.token)
            tx.on_commit(lambda: self._end(own))

        try:
            if own.is_held:
                with contextlib.suppress(SessionDBError):
                    self._engine.write(work, own.name, timeout=_REMOVAL_TIMEOUT if own.presence else None)
        finally:
            if own.is_held:
                self.abandon(own)

    def end_with(self, handle: object, own: OwnClaim) -> None:
        """End the claim, with a warning, if `handle` becomes garbage first."""
        own.on_drop = weakref.finalize(handle, self._dropped, own)
        own.on_drop.atexit = False

    def abandon(self, own: OwnClaim) -> None:
        """End a claim without waiting for anything, as a finalizer must. Its row goes in the background."""
        if own.is_held:
            self._unlock(own)
            with contextlib.suppress(RuntimeError):  # no new threads at exit
                self._remover.wake()

    def close(self) -> None:
        remaining = list(self._own.values())
        if remaining and not self._engine.is_writing():
            if self._engine.in_block():  # a snapshot, which closing would end anyway, and in which nothing is written
                self._engine.roll_back_abandoned(exiting=False)
            timeout = _REMOVAL_TIMEOUT if all(own.presence for own in remaining) else None
            self._remove_rows(remaining, self._own_name, timeout)
        self._engine.closed = True  # first, so that no write under these claims can commit after they end
        for own in remaining:
            self._end(own)
        self._renewer.stop()
        self._remover.stop()

    def after_fork(self) -> None:
        for own in self._own.values():
            own.state, own.presence = _State.ENDED, None
        self._own = {}

    def _dropped(self, own: OwnClaim) -> None:
        if own.is_held:
            self.abandon(own)
            message = f"the claim on {own.name} ended because its handle was dropped; close it, or use `with`"
            warnings.warn(message, ResourceWarning, stacklevel=3)

    def _unlock(self, own: OwnClaim) -> None:
        own.state = _State.ENDED
        if own.presence and self._engine.presence:
            self._engine.presence.unlock(own.presence)
        if own.on_drop:
            own.on_drop.detach()  # it need not run now, and a Ctrl-C that came while it did would be lost

    def _end(self, own: OwnClaim) -> None:
        """For a claim whose row is gone, or never landed."""
        self._unlock(own)
        self._own.pop(own.token, None)

    def _remove_rows(self, ended: list[OwnClaim], name: Name, timeout: float | None = None) -> SessionDBError | None:
        def work(tx: Transaction) -> None:
            for own in ended:
                claim_rows.delete(tx, own.name, own.token)

        try:
            self._engine.write(work, name, timeout=timeout)
        except SessionDBError as error:
            log_failure("the row of an ended claim was not removed", error)
            return error
        for own in ended:
            self._end(own)
        return None

    def _remove_abandoned(self) -> float:
        """Returns the seconds until the next try."""
        must_retry = False
        for own in list(self._own.values()):
            if own.state is _State.ENDED and not self._engine.closed:
                # Under the claim's own name, so as to come after a commit of it that is still on its way.
                failure = self._remove_rows([own], own.name)
                # With no presence lock to go by, others take the row for a live claim while this process lasts.
                must_retry |= isinstance(failure, BusyError | StorageError) and not own.presence
        pause = self._removal_pause if must_retry else math.inf
        self._removal_pause = min(pause * 2, _LONGEST_PAUSE) if must_retry else _FIRST_PAUSE
        return pause

    def _keep_alive(self, lease: float) -> None:
        # Renewals ride on any write, so that a long transaction does not cost this store its own leases.
        self._engine.before_commit = self._renew_if_due
        self._renewal_due = min(self._renewal_due, _next_renewal(lease))
        self._renewer.wake()

    def _renew(self) -> float:
        """Returns the seconds until the next renewal."""
        if time.monotonic() >= self._renewal_due:
            # Short enough that a connection which has gone silent leaves time for another try.
            interval = min((own.lease or 0 for own in self._leased()), default=1) / _RENEWALS_PER_LEASE
            try:
                self._engine.write(self._renew_if_due, self._own_name, timeout=max(interval, 1))
            except Exception as error:
                log_failure("leases were not renewed this time", error)
                return interval / _RENEWALS_PER_LEASE
        return self._renewal_due - time.monotonic()

    def _renew_if_due(self, tx: Transaction) -> None:
        if time.monotonic() < self._renewal_due:
            return
        due, leased = self._renewal_due, self._leased()
        tx.on_rollback(lambda: setattr(self, "_renewal_due", due))
        for own in leased:
            claim_rows.renew(tx, own.name, own.token, _expiry(tx.now(), own.lease))
        self._renewal_due = min((_next_renewal(own.lease) for own in leased), default=math.inf)

    def _leased(self) -> list[OwnClaim]:
        return [own for own in list(self._own.values()) if own.lease and own.state is not _State.ENDED]


def lost(name: Name) -> ClaimLostError:
    return ClaimLostError(
        f"the claim on {name} is no longer this handle's: it was released, taken over after its lease ran out, "
        "or belongs to the parent process; nothing was written, so open or claim the name again"
    )


def _take_over(tx: Transaction, claim: ClaimRow, why: str) -> None:
    claim_rows.delete(tx, claim.name, claim.token)
    message = "the claim of process %s on %s was taken over, as %s"
    tx.on_commit(lambda: log_event("info", message, claim.holder.pid, claim.name, why))


def _claimed(claim: ClaimRow, now: int) -> ClaimedError:
    if claim.is_damaged:
        way_out = "its row is damaged, so once that process has ended delete the row from the table `claims`"
    elif _has_expired(claim, now):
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


def _record(row: ClaimRow, liveness: Liveness) -> ClaimRecord:
    """A damaged claim still holds, so it is listed: as made at the epoch, and with no lease."""
    if row.is_damaged or not is_time(row.claimed_at) or not (row.expires_at is None or is_time(row.expires_at)):
        log_failure(f"the claim on {row.name} is listed without its times", CorruptError("it is damaged"))
        row = row._replace(claimed_at=0, expires_at=None)
    expires_at = None if row.expires_at is None else to_datetime(row.expires_at)
    return ClaimRecord(row.name.id, row.name.scope, row.holder, liveness, expires_at, to_datetime(row.claimed_at))
