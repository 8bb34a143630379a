"""The first step of every write: its values and names become what may be stored, before any lock is taken."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from sessiondb import arguments, values
from sessiondb.core.labelling import USER
from sessiondb.engine import Transaction
from sessiondb.errors import RefusedError, SessionDBError
from sessiondb.process import Judge, ProcessId
from sessiondb.records import Name
from sessiondb.rows import listing, pages, sessions

if TYPE_CHECKING:  # a store with no policy does not import these
    from sessiondb.policy import Policy, ProjectPolicy
    from sessiondb.policy.policies import InForce
    from sessiondb.policy.review import Review

T = TypeVar("T")
IsStored = Callable[[Transaction], object]


class Admission:
    """Turns the names and values of one write into what is stored. This one, for no policy, only validates them."""

    changes_values = False

    def value(self, value: object, place: str) -> str | bytes:
        return values.encode(value, place)

    def data(self, value: object) -> str:
        return values.encode_object(value, "data")

    def page(self, session: int | None, name: str, value: object) -> str | bytes:
        """`session` is the key of the session that may have a page of that name already."""
        return values.encode(value, f"pages[{name!r}]")

    def labels(self, changes: object) -> dict[str, str | None]:
        """None removes a label."""
        return arguments.labels(changes)

    def name(self, name: str | None, place: str, is_stored: IsStored | None = None) -> None:
        """Only a new name is refused, so what a tightened policy matches can still be used and deleted."""

    def session_name(self, id: str | None) -> None:
        """None for an id that the store generates."""

    def origin(self, owner: ProcessId | None, parent: str | None = None) -> None:
        """The other text in a session's row."""

    def verify(self, tx: Transaction) -> None:
        """The part that belongs inside the write's transaction."""


class PolicyAdmission(Admission):
    """An admission that also applies the store's policy, and checks at the write that it has not changed."""

    changes_values = True

    def __init__(self, policy: "Policy | ProjectPolicy", scope: str) -> None:
        self._policy, self._scope = policy, scope
        self._in_force: InForce | None = None  # found when first needed, since deleting needs no policy
        self._made_review: Review | None = None
        self._unless_stored: list[tuple[IsStored, Callable[[], object]]] = []

    def value(self, value: object, place: str) -> str | bytes:
        review = self._review()
        stored = values.encode(value, place, review.is_stopped)
        allowed, decisions = review.value(value, place)
        review.report(decisions)
        return values.encode(allowed, place) if decisions else stored

    def data(self, value: object) -> str:
        return str(self.value(values.require_object(value, "data"), "data"))

    def page(self, session: int | None, name: str, value: object) -> str | bytes:
        self.name(name, "the page name", lambda tx: session and pages.revision(tx, session, name))
        return self.value(value, values.place("pages", [name], self._review().is_stopped, dotted=False))

    def labels(self, changes: object) -> dict[str, str | None]:
        """They are admitted as the fields of a dict are. A withheld one keeps its key, which may be a pin."""
        checked = arguments.labels(changes)
        if given := {key: value for key, value in checked.items() if value is not None}:
            allowed, decisions = self._review().value(given, "labels")
            self._review().report(decisions)
            for key in USER:
                if allowed.get(key) != given.get(key):
                    raise RefusedError(
                        f"the policy would alter the label {key!r}, and the session could then not be found by it; "
                        "nothing was written, so label it by an id that no rule matches"
                    )
            checked |= {key: arguments.label_value(allowed.get(key, "")) for key in given}
        return checked

    def name(self, name: str | None, place: str, is_stored: IsStored | None = None) -> None:
        review = self._review()
        decisions = review.name(name, place) if name else []
        if decisions and is_stored:
            self._unless_stored.append((is_stored, lambda: review.report(decisions)))
        elif decisions:
            review.report(decisions)

    def session_name(self, id: str | None) -> None:
        def is_stored(tx: Transaction) -> object:
            row = sessions.find(tx, Name(self._scope, id)) if id else None
            return row and not Judge().is_dead(row.owner)  # that one would be replaced by a new session

        try:
            self.name(
                self._scope, "the scope", lambda tx: next(listing.newest_first(tx, listing.Filter(self._scope)), None)
            )
            self.name(id, "the id", is_stored)
        except RefusedError as refusal:  # a session whose project is gone can still be opened, to be deleted
            self._unless_stored.append((is_stored, functools.partial(_raise, refusal)))

    def origin(self, owner: ProcessId | None, parent: str | None = None) -> None:
        self.name(parent, "the parent", lambda tx: sessions.find(tx, Name(self._scope, parent or "")))
        if owner:
            here = ProcessId.current()
            for field in {owner.boot, owner.namespace, owner.host} - {here.boot, here.namespace, here.host}:
                self.name(field, "the owner")

    def verify(self, tx: Transaction) -> None:
        if self._in_force and (unchanged := self._in_force.verify):
            unchanged()
            if tx.is_block:
                tx.last_checks[self._scope, self._in_force.rules] = unchanged
        for is_stored, refuse in self._unless_stored:
            if not is_stored(tx):
                refuse()

    def guard(self, work: Callable[[Transaction], T], write: Callable[[Callable[[Transaction], T]], T]) -> T:
        """Have `write` run `work` once this is verified."""

        def verified(tx: Transaction) -> T:
            self.verify(tx)
            return work(tx)

        try:
            return write(verified)
        except SessionDBError as error:
            self.scrub(error)
            raise

    def scrub(self, error: SessionDBError) -> None:
        """Take what the policy stops out of an error's message and attributes."""
        if not isinstance(error, RefusedError):
            with contextlib.suppress(RefusedError):  # no policy can be had, and this write needed none
                error.args = (self._review().scrubbed(str(error)),)
                for name, value in vars(error).items():
                    if isinstance(value, str):
                        setattr(error, name, self._review().scrubbed(value))

    def _review(self) -> "Review":
        if self._made_review is None:
            from sessiondb.policy.review import Review

            self._in_force = self._policy._in_force(self._scope)
            self._made_review = Review(self._in_force)
        return self._made_review


def _raise(error: Exception) -> None:
    raise error


NO_POLICY = Admission()
"""Shared by all writes with no policy, as it has no state and nothing to verify."""
