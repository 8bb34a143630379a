"""Admits and writes the rows of sessions that already have their own ids and times. `landing/` builds on this."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sessiondb import arguments
from sessiondb.core.admission import NO_POLICY, Admission, PolicyAdmission
from sessiondb.core.generated import GENERATED_ID, GENERATED_UID, is_generated_entry_id, is_generated_page_name
from sessiondb.core.lifecycle import record_write, taken
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.policy import Policy
from sessiondb.policy.policies import InForce
from sessiondb.policy.rules import Rules
from sessiondb.process import ProcessId
from sessiondb.records import Name, from_datetime
from sessiondb.rows import sessions
from sessiondb.rows.sessions import SessionRow

_LARGEST_COUNTER = 2**53  # leaves revisions room to grow
_TIMES = range(from_datetime(datetime(1, 1, 1, tzinfo=UTC)), from_datetime(datetime(9999, 1, 1, tzinfo=UTC)))


def _unless_generated(name: str | None, form: re.Pattern[str]) -> str | None:
    return None if name is None or form.fullmatch(name) else name


class Description(NamedTuple):
    """A session's own row.

    It takes its place in the order of writes by `written_at`, else by `updated_at`, but never after the present.
    """

    data: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    owner: ProcessId | None = None
    parent: str | None = None
    protocol: int = 0
    revision: int = 1
    written_at: datetime | None = None


class _Pinned(Policy):
    """The rules that were in force at one moment. It reads no file."""

    def __init__(self, in_force: InForce) -> None:
        self._pinned = in_force._replace(verify=None)

    def _in_force(self, scope: str) -> InForce:
        return self._pinned


class Admissions:
    """Admits the records of a load. A scope's policy is read once, and checked again at each commit.

    It needs no transaction, so the work can be done while others write.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._in_force: dict[str, InForce] = {}  # by scope; empty if the store has no policy

    def session_name(self, name: Name, uid: str | None = None) -> None:
        admission = self.of_scope(name.scope)
        admission.session_name(_unless_generated(name.id, GENERATED_ID))
        admission.name(_unless_generated(uid, GENERATED_UID), "the uid")
        self._verify(admission)

    def description(self, scope: str, given: Description) -> tuple[Description, str]:
        """The description with its fields checked, and its data as it is to be stored."""
        for time in (given.written_at or given.updated_at, given.created_at, given.updated_at):
            stored_time(time)
        checked = given._replace(
            revision=counter(given.revision, "revision"),
            protocol=arguments.count(given.protocol, "protocol"),
            parent=arguments.optional_id(given.parent, "parent"),
            owner=arguments.owner(given.owner),
        )
        admission = self.of_scope(scope)
        admission.origin(checked.owner, _unless_generated(checked.parent, GENERATED_ID))
        data = admission.data(given.data)
        self._verify(admission)
        return checked, data

    def labels(self, scope: str, given: Mapping[str, str]) -> dict[str, str | None]:
        checked = arguments.labels(given)
        try:
            return self.of_scope(scope).labels(checked)
        except InvalidInputError:  # it was valid until the policy changed it
            raise RefusedError("the policy's markers make a label's value too long; shorten it") from None

    def page(self, scope: str, name: str, value: Any) -> str | bytes:
        admission = self.of_scope(scope)
        if is_generated_page_name(arguments.page_name(name)):
            return admission.value(value, f"pages[{name!r}]")
        stored = admission.page(None, name, value)
        self._verify(admission)
        return stored

    def branch_name(self, scope: str, name: str) -> None:
        if arguments.id(name, "branch name") != "main":  # the defaults are the store's own words
            self.of_scope(scope).name(name, "the branch name")

    def of_scope(self, scope: str) -> Admission:
        """For one record, which so has the matching budget of a write of its own."""
        in_force = self.in_force(scope)
        return PolicyAdmission(_Pinned(in_force), scope) if in_force else NO_POLICY

    def in_force(self, scope: str) -> InForce | None:
        if self._core.policy and scope not in self._in_force:
            self._in_force[scope] = self._core.policy._in_force(scope)
        return self._in_force.get(scope)

    def of_scopes(self, scopes: list[str]) -> Callable[[], Admission]:
        """For entries that sessions of all these scopes share.

        One set of rules, not one pass for each scope: a marker of the first pass could hide a match of the next.
        """
        if self._core.policy is None:
            return lambda: NO_POLICY
        first, *others = filter(None, map(self.in_force, scopes))
        if any(other.rules is not first.rules for other in others):
            try:
                first = first._replace(rules=Rules([rule for each in (first, *others) for rule in each.rules.rules]))
            except InvalidInputError as error:
                raise RefusedError(f"its forks are in several projects, and {error}") from None
        return functools.partial(PolicyAdmission, _Pinned(first), "")

    def require_unchanged(self, tx: Transaction, scope: str) -> None:
        if (in_force := self._in_force.get(scope)) and (unchanged := in_force.verify):
            unchanged()
            # And at the commit, which may be that of a longer transaction of the caller's.
            tx.last_checks[scope, in_force.rules] = unchanged

    def _verify(self, admission: Admission) -> None:
        if admission.changes_values:
            self._core.read(admission.verify)


def admit_entry_names(admission: Admission, id: str | None, seq: int, kind: str) -> None:
    """`id` is None if the store is to make one."""
    if id is not None:
        arguments.id(id, "entry id")
        if admission.changes_values and not is_generated_entry_id(id, seq):
            admission.name(id, "the entry id")
    if kind != "message":
        admission.name(arguments.id(kind, "kind"), "the kind")


def require_free(core: Core, tx: Transaction, name: Name) -> None:
    """Raises `ExistsError` if the name is reserved or has any row: even a dead owner's is kept."""
    if sessions.find(tx, name):
        raise taken(name)
    core.claims.require_unreserved(tx, name)


def insert_undescribed(tx: Transaction, name: Name, uid: str | None = None) -> SessionRow:
    row = SessionRow(0, name, uid or os.urandom(16).hex(), 1, -(2**62), 0, None, 0, 0, None)
    return sessions.insert(tx, row, "{}")


def write_description(tx: Transaction, row: SessionRow, given: Description, data: str) -> SessionRow:
    """`given` and `data` are what `Admissions.description` returned."""
    row = row._replace(
        revision=given.revision,
        write_order=place_in_order(tx, given.written_at or given.updated_at),
        protocol=given.protocol,
        parent=given.parent,
        created_at=stored_time(given.created_at),
        updated_at=stored_time(given.updated_at),
        owner=given.owner,
    )
    sessions.set_origin(tx, row)
    record_write(tx, sessions.require_head(tx, row), row.updated_at, revision=row.revision, order=row.write_order)
    sessions.write_data(tx, row.key, row.revision, data)
    return row


def backdate(tx: Transaction, name: Name, created_at: datetime, updated_at: datetime) -> None:
    """Give a session that was just written the times of its original. An earlier time of creation stays."""
    if row := sessions.find(tx, name):
        sessions.set_origin(tx, row._replace(created_at=min(row.created_at, stored_time(created_at))))
        record_write(tx, sessions.require_head(tx, row), stored_time(updated_at), order=place_in_order(tx, updated_at))


def place_in_order(tx: Transaction, written_at: datetime) -> int:
    # A place in the future would push every later write of the store beyond it.
    return sessions.free_order(tx, min(stored_time(written_at), tx.now()))


def stored_time(moment: datetime, what: str = "a time") -> int:
    stored = from_datetime(moment)
    if stored not in _TIMES:
        raise InvalidInputError(f"{what} is outside the years 1 to 9998")
    return stored


def counter(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= _LARGEST_COUNTER:
        raise InvalidInputError(f"{what} must be from 1 to 2**53")
    return int(value)
