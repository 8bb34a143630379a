"""Writes sessions that already have their own ids, times and history. Importers and restore write through this."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sessiondb import arguments, values
from sessiondb.core import check, labelling
from sessiondb.core.admission import NOTHING_NEW, Admission, PolicyAdmission
from sessiondb.core.history import changes
from sessiondb.core.lifecycle import record_write, taken
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.policy import Policy
from sessiondb.policy.policies import InForce
from sessiondb.policy.rules import Rules
from sessiondb.process import ProcessId
from sessiondb.records import from_datetime
from sessiondb.rows import branches, entries, families, pages, runs, sessions
from sessiondb.rows.entries import NewEntry
from sessiondb.rows.sessions import LogState, SessionRow

_LARGEST_COUNTER = 2**53  # leaves revisions room to grow
_TIMES = range(from_datetime(datetime(1, 1, 1, tzinfo=UTC)), from_datetime(datetime(9999, 1, 1, tzinfo=UTC)))

# A policy does not apply to names that a store or an importer generated. They are recognised by their form.
GENERATED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-3][0-9a-f]{2}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
GENERATED_UID = re.compile(r"[0-9a-f]{32}")
GENERATED_PAGE_NAME = re.compile(r"/pi/records/[0-9]{16}|/pi/values/[0-9a-f]{64}")


def is_generated_entry_id(id: str, seq: int) -> bool:
    """As `append` makes them, or the importer of pi's files for a line that has none."""
    return id.startswith(f"{seq:08x}") and re.fullmatch(r"[0-9a-f]{8}(?:[0-9a-f]{8})?", id) is not None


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


class FamilyLoader:
    """Adds sessions that share entries. Sessions, entries and loose tips are referred to by the keys it returns.

    The sessions come first. Each passes the policy of its own scope, and the entries pass those of all their scopes.
    """

    def __init__(self, core: Core, tx: Transaction) -> None:
        self._core, self._tx = core, tx
        self._rows: dict[int, SessionRow] = {}
        self._loose: dict[int, int | None] = {}
        self._family = self._last_seq = 0
        self._in_force: dict[str, InForce] = {}  # by scope; empty if the store has no policy

    def add_session(self, scope: str, id: str, uid: str | None = None) -> int:
        """Raises `ExistsError`, with nothing written, if the name has any row: even a dead owner's is kept."""
        name, tx = arguments.name(scope, id), self._tx
        given_uid = arguments.optional_id(uid, "uid")
        if sessions.find(tx, name):
            raise taken(name)
        self._core.claims.require_unreserved(tx, name)
        if self._core.policy and name.scope not in self._in_force:
            self._in_force[name.scope] = self._core.policy._in_force(name.scope)
        with self._admitting(name.scope) as admission:
            admission.session_name(_unless_generated(name.id, GENERATED_ID))
            admission.name(_unless_generated(given_uid, GENERATED_UID), "the uid")
        row = sessions.insert(
            tx, SessionRow(0, name, given_uid or os.urandom(16).hex(), 1, -(2**62), 0, None, 0, 0, None), "{}"
        )
        self._rows[row.key] = row
        self._family = self._family or row.key
        return row.key

    def describe(self, session: int, given: Description) -> None:
        """Call once for every session."""
        # A place in the future would push every later write of the store beyond it.
        order = min(stored_time(given.written_at or given.updated_at), self._tx.now())
        row = self._rows[session]._replace(
            revision=counter(given.revision, "revision"),
            write_order=sessions.free_order(self._tx, order),
            protocol=arguments.count(given.protocol, "protocol"),
            parent=arguments.optional_id(given.parent, "parent"),
            created_at=stored_time(given.created_at),
            updated_at=stored_time(given.updated_at),
            owner=arguments.owner(given.owner),
        )
        with self._admitting(row.name.scope) as admission:
            admission.origin(row.owner, _unless_generated(row.parent, GENERATED_ID))
            data = admission.data(given.data)
        sessions.set_origin(self._tx, row)
        head = sessions.require_head(self._tx, row)
        record_write(self._tx, head, row.updated_at, revision=row.revision, order=row.write_order)
        sessions.write_data(self._tx, session, row.revision, data)
        self._rows[session] = row

    def set_labels(self, session: int, given: Mapping[str, str]) -> None:
        """Call at most once for a session."""
        checked = arguments.labels(given)
        with self._admitting(self._rows[session].name.scope) as admission:
            try:
                admitted = admission.labels(checked)
            except InvalidInputError:  # it was valid until the policy changed it
                raise RefusedError("the policy's markers make a label's value too long; shorten it") from None
        labelling.change(self._tx, session, {}, admitted)

    def remove_session(self, session: int) -> None:
        """Undo `add_session`. The entries that only it saw stay, so follow this with `expect_unseen_entries`."""
        sessions.delete(self._tx, self._rows.pop(session))

    def put_page(self, session: int, name: str, value: Any, updated_at: datetime, revision: int = 1) -> None:
        name = arguments.page_name(name)
        with self._admitting(self._rows[session].name.scope) as admission:
            if GENERATED_PAGE_NAME.fullmatch(name):
                stored = admission.value(value, f"pages[{name!r}]")
            else:
                stored = admission.page(None, name, value)
        if counter(revision, "a page's revision") > self._rows[session].revision:
            raise InvalidInputError(f"page {name!r} has a later revision than its session")
        pages.put(self._tx, session, name, stored, revision, stored_time(updated_at))

    def add_entry(self, parent: int | None, id: str, seq: int, kind: str, data: Any, created_at: datetime) -> int:
        """`seq` is its place in the order of appends: later than its parent's."""
        id, kind = arguments.id(id, "entry id"), arguments.id(kind, "kind")
        with self._admitting(None) as admission:
            if admission.changes_values and not is_generated_entry_id(id, seq):
                admission.name(id, "the entry id")
            admission.name(kind, "the kind", lambda tx: kind == "message")
            entry = NewEntry(id, counter(seq, "seq"), kind, stored_time(created_at), admission.value(data, "data"))
        self._last_seq = max(self._last_seq, seq)
        return changes.add_entry(self._tx, self._family, parent, entry)

    def set_branch(self, session: int, name: str, tip: int | None) -> None:
        name = arguments.id(name, "branch name")
        with self._admitting(self._rows[session].name.scope) as admission:
            admission.name(name, "the branch name", lambda tx: name == "main")
        branches.put(self._tx, session, name, tip)

    def add_loose_tip(self, tip: int, previous: int | None) -> int:
        return branches.push_loose(self._tx, self._family, tip, previous)

    def set_loose_tips(self, session: int, head: int | None) -> None:
        self._loose[session] = head

    def repeated_ids(self) -> dict[int, str]:
        """The sessions that see two entries of one id, each with such an id. Call it once all else has been added."""
        self._write_log_states()
        found = check.repeated_ids(self._tx, self._family, list(self._rows.values()))
        return {row.key: id for row, id, _ in found}

    def expect_unseen_entries(self) -> None:
        """Some of the family's sessions were left out, so prune should look for what only they saw."""
        families.mark_unswept(self._tx, self._family)

    @contextlib.contextmanager
    def _admitting(self, scope: str | None) -> Iterator[Admission]:
        """For a record of a session in that scope, or with None for an entry.

        Each record has the matching budget of a write of its own, but the policy's files are not read again.
        """
        admission = NOTHING_NEW
        if self._in_force:
            in_force = self._in_force_for_entries if scope is None else self._in_force[scope]
            admission = PolicyAdmission(_Pinned(in_force), scope or "")
        yield admission
        admission.verify(self._tx)

    @functools.cached_property
    def _in_force_for_entries(self) -> InForce:
        """One set of rules, not one pass for each scope: a marker of the first pass could hide a match of the next."""
        first, *others = (self._in_force[scope] for scope in self._scopes())
        if all(other.rules is first.rules for other in others):
            return first
        try:
            return first._replace(rules=Rules([rule for each in (first, *others) for rule in each.rules.rules]))
        except InvalidInputError as error:
            raise RefusedError(f"its forks are in several projects, and {error}") from None

    def _scopes(self) -> list[str]:
        return sorted({row.name.scope for row in self._rows.values()})

    def _write_log_states(self) -> None:
        for key in self._rows:
            sessions.set_log_state(self._tx, key, LogState(self._family, self._last_seq, self._loose.get(key)))

    def _finish(self) -> None:
        self._write_log_states()
        for scope in self._scopes():
            if (in_force := self._in_force.get(scope)) and (unchanged := in_force.verify):
                unchanged()
                # And at the commit, which may be that of a longer transaction of the caller's.
                self._tx.last_checks[scope, in_force.rules] = unchanged


class SessionLoader:
    """Adds one session, entry by entry, in bounded memory. It sees every entry added, on a branch or not."""

    def __init__(self, family: FamilyLoader, scope: str, id: str) -> None:
        self._family, self._tx = family, family._tx
        self._key = family.add_session(scope, id)
        self._scope = family._rows[self._key].name.scope
        self._run_tops: dict[int, int] = {}
        self._latest: tuple[str, int] | None = None
        self._count = 0

    def describe(self, given: Description) -> None:
        """Call once, at any point."""
        self._family.describe(self._key, given)

    def allowed_label(self, key: str, text: str) -> str:
        """What the policy leaves of text for a label, which need not fit in one yet. Nothing is written."""
        with self._family._admitting(self._scope) as admission:
            return str(values.decode_object(admission.value({key: text}, "labels")).get(key, ""))

    def set_labels(self, given: Mapping[str, str]) -> None:
        """Call at most once."""
        self._family.set_labels(self._key, given)

    def put_page(self, name: str, value: Any, updated_at: datetime) -> None:
        self._family.put_page(self._key, name, value, updated_at)

    def delete_page(self, name: str) -> None:
        pages.delete(self._tx, self._key, arguments.page_name(name))

    def has_entry(self, id: str) -> bool:
        return self._find(id) is not None

    def add_entry(self, id: str, parent: str | None, kind: str, data: Any, created_at: datetime) -> None:
        if self.has_entry(id):
            raise InvalidInputError(f"entry id {id!r} is used twice")
        key = self._family.add_entry(self._require(parent), id, self._count + 1, kind, data, created_at)
        self._count += 1
        self._latest, self._run_tops[runs.run_of(key)] = (id, key), key

    def set_branch(self, name: str, at: str | None) -> None:
        self._family.set_branch(self._key, name, self._require(at))

    def _find(self, id: str) -> int | None:
        if self._latest and self._latest[0] == id:
            return self._latest[1]
        return next(iter(entries.keys_with_id(self._tx, self._key, arguments.id(id, "entry id"))), None)

    def _require(self, id: str | None) -> int | None:
        key = None if id is None else self._find(id)
        if id is not None and key is None:
            shown = "that it names" if self._family._in_force else repr(id)  # no policy has seen this one
            raise InvalidInputError(f"no earlier entry has the id {shown}")
        return key

    def _finish(self) -> None:
        head, on_branches = None, set(branches.tips(self._tx, self._key))
        for top in self._run_tops.values():
            if top not in on_branches:
                head = self._family.add_loose_tip(top, head)
        self._family.set_loose_tips(self._key, head)


@contextlib.contextmanager
def load_family(core: Core) -> Iterator[FamilyLoader]:
    """One transaction: an exception out of the block leaves nothing. Other writers wait for it."""
    with core.transaction():
        loader = core.read(lambda tx: FamilyLoader(core, tx))  # a savepoint would keep all its pages in memory
        yield loader
        loader._finish()


@contextlib.contextmanager
def load_session(core: Core, scope: str, id: str) -> Iterator[SessionLoader]:
    """As `load_family`. Raises `ExistsError` at once if the name is taken."""
    with load_family(core) as family:
        loader = SessionLoader(family, scope, id)
        yield loader
        loader._finish()


def stored_time(moment: datetime, what: str = "a time") -> int:
    stored = from_datetime(moment)
    if stored not in _TIMES:
        raise InvalidInputError(f"{what} is outside the years 1 to 9998")
    return stored


def counter(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= _LARGEST_COUNTER:
        raise InvalidInputError(f"{what} must be from 1 to 2**53")
    return int(value)
