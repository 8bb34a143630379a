"""Finds what a policy would stop among what is already stored, and says where it is but never what."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from sessiondb import arguments, values
from sessiondb.core import finders, scopes, titles, walk
from sessiondb.core.generated import GENERATED_ID, GENERATED_UID, is_generated_entry_id, is_generated_page_name
from sessiondb.core.history.tree import Stretch
from sessiondb.core.labelling import TITLE
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, InvalidInputError, RefusedError
from sessiondb.policy import Policy
from sessiondb.policy.policies import InForce
from sessiondb.policy.review import Decision, Review
from sessiondb.policy.rules import REDACT, marker
from sessiondb.process import ProcessId
from sessiondb.records import Name
from sessiondb.rows import branches, claims, directories, families, housekeeping, labels, sessions
from sessiondb.rows.entries import EntryRow
from sessiondb.rows.sessions import SessionRow

_UNSEARCHED = marker("unsearched")


class Whose(NamedTuple):
    """The session that a result is about, masked. A claim or a directory has no uid; deleted content has no name."""

    scope: str | None = None
    id: str | None = None
    uid: str | None = None


class Finding(NamedTuple):
    """A match of one of the policy's rules."""

    whose: Whose
    decision: Decision
    shared: bool  # it is in an entry, which the session's forks may see too
    is_found_by: bool = False  # the session is found by what has it, so a redaction leaves it


class Gap(NamedTuple):
    """Something that was not searched as it should have been."""

    whose: Whose
    cause: str


class _FoundBy(NamedTuple):
    """A match in what its session is found by."""

    decision: Decision


_Result: TypeAlias = Decision | _FoundBy | str  # a str is the cause of a gap
_Exempt: TypeAlias = Callable[[str], object]  # true of a name that the store made up, which no rule applies to


def scan(core: Core, policy: Policy, scope: str | None) -> Generator[Finding | Gap, None, None]:
    """Streams from one snapshot, which lasts until it is exhausted or closed. It goes on past damage."""
    only, in_force = None if scope is None else scopes.resolve(core.engine, scope), policy._in_force("")
    if not in_force.rules.rules:  # as from a file that was saved empty, which would pass any store as clean
        raise InvalidInputError("the policy has no rules, so there is nothing to look for; add some, or secrets = true")

    def stream() -> Generator[Finding | Gap, None, None]:
        with core.snapshot():
            yield from core.read(lambda tx: Scan(tx, in_force, only)).everything()

    return stream()


def masked(policy: InForce, name: str) -> str:
    """The name, or a marker if a rule matches. All of it goes, as the part that matches may only label a secret."""
    try:
        decisions = Review(policy).name(name, "")
    except RefusedError:
        return _UNSEARCHED
    return marker(decisions[0].label) if decisions else name


def scrubbed(policy: InForce, message: str) -> str:
    """The message with a marker in place of each match."""
    try:
        return Review(policy).scrubbed(message)
    except RefusedError:
        return _UNSEARCHED


def scrubbed_error(policy: Policy, message: str, quoted: Iterable[str]) -> str:
    """Also masks each of `quoted` where the message quotes it, as escapes could keep a rule from matching there."""
    in_force = policy._in_force("")
    for text in quoted:
        if (mask := masked(in_force, text)) != text:
            message = message.replace(repr(text), repr(mask))
    return scrubbed(in_force, message)


def cuts_in(tx: Transaction, policy: InForce, members: Iterable[SessionRow]) -> titles.Cuts:
    def redact(text: str) -> str:
        try:
            return Review(policy).redacted(text)
        except RefusedError:  # too slow to search, which is reported of the value that has the text
            return text

    found = {}
    for row in members:
        with contextlib.suppress(CorruptError):  # reported with the other labels
            if isinstance(title := labels.of_session(tx, row.key).get(TITLE), str):
                found[row.key] = title
    return titles.Cuts(found, redact)


class Scan:
    """One search of a scope, or of the whole store."""

    def __init__(self, tx: Transaction, policy: InForce, scope: str | None) -> None:
        self._tx, self._policy, self._scope = tx, policy, scope
        self._families: set[int] = set()  # those that are done
        self._cuts = cuts_in(tx, policy, ())  # of the family that is being searched

    def everything(self) -> Iterator[Finding | Gap]:
        parts = [self._sessions, self._other_names]
        if self._scope is None:  # what is left of a deleted session is in no scope
            parts.append(self._remains)
        for part in parts:
            try:
                yield from part()
            except CorruptError as error:
                yield Gap(Whose(), str(error))

    def _sessions(self) -> Iterator[Finding | Gap]:
        for family in walk.every_family(self._tx, self._scope):
            yield from self._family(family)

    def _family(self, family: walk.Family) -> Iterator[Finding | Gap]:
        self._families.add(family.key)
        members = [row for row in family.members if self._scope in (None, row.name.scope)]
        self._cuts = cuts_in(self._tx, self._policy, members)
        for row in members:
            whose = self._whose(row.name, row.uid)
            yield from _of(
                whose, self.names_of(row), self._data(row.key), self._labels(row.key, row), self._pages(row.key)
            )
            shared = row is not members[-1] or len(members) < len(family.members)
            yield from _of(whose, self._entries(family.new_to(row.key)), shared=shared)
        if len(members) == len(family.members):  # else the rest may be those of a fork in another scope
            yield from _of(Whose(), self._entries(family.unseen()))
        cut = self._cuts.finish(self._tx)
        for row in (row for row in members if row.key in cut):
            yield from _of(self._whose(row.name, row.uid), self._piece(cut[row.key], f"labels.{TITLE}"))

    def _piece(self, cut: str | None, place: str) -> Iterator[Decision]:
        """The piece of a match that a title ends in, unless the title is reported for a match of its own."""
        if cut in self._cuts.mended and scrubbed(self._policy, cut) == cut:
            yield Decision(REDACT, titles.rule_of(cut, self._cuts.mended[cut]), place)

    def _other_names(self) -> Iterator[Finding | Gap]:
        claimed = [claim.name for claim in claims.in_scope(self._tx, self._scope)]
        temporary = directories.temporary(self._tx, self._scope, arguments.MAX_INTEGER)
        for what, names in (("a claim", claimed), ("a temporary directory", temporary)):
            for name in names:
                if not sessions.find(self._tx, name):
                    yield from _of(self._whose(name, None), self._own_name(name, f" of {what}"))

    def _remains(self) -> Iterator[Finding | Gap]:
        for family in families.with_entries(self._tx):
            if family not in self._families:
                yield from self._family(walk.Family(self._tx, family, sessions.in_family(self._tx, family)))
        for key in housekeeping.orphaned_keys(self._tx):
            data = self._data(key) if sessions.data_revision(self._tx, key) is not None else ()
            yield from _of(Whose(), self._branch_names(key), data, self._labels(key), self._pages(key))

    def names_of(self, row: SessionRow) -> Iterator[_Result]:
        yield from self._own_name(row.name)
        yield from self._name(row.uid, "the uid", GENERATED_UID.fullmatch)
        if row.parent is not None:
            yield from self._name(row.parent, "the parent", GENERATED_ID.fullmatch)
        if owner := row.owner:
            here = ProcessId.current()
            for field in (owner.boot, owner.namespace, owner.host):
                if field not in (None, here.boot, here.namespace, here.host):
                    yield from self._name(field, "the owner")
        yield from self._branch_names(row.key)

    def _own_name(self, name: Name, of: str = "") -> Iterator[_Result]:
        yield from self._name(name.scope, f"the scope{of}")
        yield from self._name(name.id, f"the id{of}", GENERATED_ID.fullmatch)

    def _branch_names(self, key: int) -> Iterator[_Result]:
        for name in branches.of_session(self._tx, key):
            yield from self._name(name, "a branch name", "main".__eq__)

    def _data(self, key: int) -> Iterator[_Result]:
        yield from self._value(sessions.read_data(self._tx, key).text, lambda: "data")

    def _labels(self, key: int, row: SessionRow | None = None) -> Iterator[_Result]:
        for name, value in labels.of_session(self._tx, key).items():
            if not (isinstance(name, str) and isinstance(value, str)):
                yield "a label is damaged"
                continue
            try:
                for decision in Review(self._policy).value({name: value}, "labels")[1]:
                    is_left = decision.action == REDACT and row and finders.is_found_by(self._tx, row, name)
                    yield _FoundBy(decision) if is_left else decision
            except RefusedError:
                yield _too_slow("a label")

    def page_name(self, name: str) -> Iterator[_Result]:
        return self._name(name, "a page name", is_generated_page_name)

    def _pages(self, key: int) -> Iterator[_Result]:
        for page in walk.pages_of(self._tx, key):
            yield from self.page_name(page.name)
            place = partial(self._place, "pages", page.name, is_generated_page_name)
            for result in self._value(page.stored, place):
                if not isinstance(result, str) and result.action == REDACT and finders.is_name_page(page.name):
                    yield _FoundBy(result)
                else:
                    yield result

    def _entries(self, stretches: Iterable[Stretch]) -> Iterator[_Result]:
        for stretch in stretches:
            missing = stretch.size
            for row in walk.entries_in(self._tx, stretch, past_damage=True):
                missing -= 1
                yield from self.entry_names(row)
                yield from self._value(row.stored, partial(self._entry_place, row, "data"))
            if missing:
                yield "part of the log is missing"

    def entry_names(self, row: EntryRow) -> Iterator[_Result]:
        yield from self._name(row.id, "an entry id", partial(_is_generated_id, row))
        for result in self._name(row.kind, "the kind", "message".__eq__):
            yield result if isinstance(result, str) else result._replace(place=self._entry_place(row, "kind"))

    def _entry_place(self, row: EntryRow, field: str) -> str:
        return f"{self._place('entries', row.id, partial(_is_generated_id, row))}.{field}"

    def _name(self, name: object, place: str, is_generated: _Exempt = lambda _: False) -> Iterator[Decision | str]:
        if not isinstance(name, str):
            yield f"{place} is damaged"
        elif not is_generated(name):
            try:
                yield from Review(self._policy).name(name, place)
            except RefusedError:
                yield _too_slow(place)

    def _value(self, stored: object, place: Callable[[], str]) -> Iterator[Decision | str]:
        """A value gets as long to match as a write would. `place` is called only if there is something to report."""
        review = Review(self._policy)
        try:
            try:
                _, decisions = review.value(value := values.decode(stored), "")
                self._cuts.see(value, has_match=bool(decisions))
                field, cut = titles.echo(value)
                decisions += self._piece(cut, f".{field}")
            except (ValueError, RecursionError):
                yield f"{place()} is damaged"
                decisions = review.name(stored, "") if isinstance(stored, str) else []  # its text is still on the disk
        except RefusedError:
            yield _too_slow(place())
        else:
            yield from (decision._replace(place=place() + decision.place) for decision in decisions)

    def _place(self, start: str, name: object, is_generated: _Exempt) -> str:
        is_clean = isinstance(name, str) and self._shown(name, is_generated) == name
        return f"{start}[{name!r}]" if is_clean else f"{start}[...]"

    def _whose(self, name: Name, uid: str | None) -> Whose:
        shown_uid = None if uid is None else self._shown(uid, GENERATED_UID.fullmatch)
        return Whose(self._shown(name.scope), self._shown(name.id, GENERATED_ID.fullmatch), shown_uid)

    def _shown(self, name: object, is_generated: _Exempt = lambda _: False) -> str:
        if not isinstance(name, str):
            return "?"
        return name if is_generated(name) else masked(self._policy, name)


def _of(whose: Whose, *parts: Iterable[_Result], shared: bool = False) -> Iterator[Finding | Gap]:
    """Says whose the results are. Damage ends only the part that it is in."""
    for part in parts:
        try:
            for result in part:
                if isinstance(result, _FoundBy):
                    yield Finding(whose, result.decision, shared, is_found_by=True)
                else:
                    yield Gap(whose, result) if isinstance(result, str) else Finding(whose, result, shared)
        except CorruptError as error:
            yield Gap(whose, str(error))


def _is_generated_id(row: EntryRow, id: str) -> bool:
    return isinstance(row.seq, int) and is_generated_entry_id(id, row.seq)


def _too_slow(place: str) -> str:
    return f"searching {place} took more than a write's budget"
