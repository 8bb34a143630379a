"""Finds what a policy would stop among what is already stored, and says where it is but never what."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from sessiondb import arguments, values
from sessiondb.core.history import reading, tree
from sessiondb.core.history.tree import Stretch
from sessiondb.core.loading import GENERATED_ID, GENERATED_PAGE_NAME, GENERATED_UID, is_generated_entry_id
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, InvalidInputError, RefusedError
from sessiondb.policy import Policy
from sessiondb.policy.policies import InForce
from sessiondb.policy.review import Decision, Review
from sessiondb.policy.rules import marker
from sessiondb.process import ProcessId
from sessiondb.records import Name
from sessiondb.rows import branches, claims, directories, entries, families, housekeeping, pages, runs, sessions
from sessiondb.rows.branches import LooseTip
from sessiondb.rows.entries import EntryRow
from sessiondb.rows.sessions import SessionRow

_UNSEARCHED = marker("unsearched")


class Whose(NamedTuple):
    """With what the policy stops masked. A claim or a directory has no uid, and deleted content has no name either."""

    scope: str | None = None
    id: str | None = None
    uid: str | None = None


class Finding(NamedTuple):
    whose: Whose
    decision: Decision
    shared: bool  # it is in an entry, which the session's forks may see too


class Gap(NamedTuple):
    """Something that was not searched as it should have been."""

    whose: Whose
    cause: str


_Result: TypeAlias = Decision | str  # a str is the cause of a gap


def scan(core: Core, policy: Policy, scope: str | None) -> Generator[Finding | Gap, None, None]:
    """Streams from one snapshot, which lasts until it is exhausted or closed. It goes on past damage."""
    only, in_force = arguments.scope_or_all(scope), policy._in_force("")
    if not in_force.rules.rules:  # as from a file that was saved empty, which would pass any store as clean
        raise InvalidInputError("the policy has no rules, so there is nothing to look for; add some, or secrets = true")

    def stream() -> Generator[Finding | Gap, None, None]:
        with core.snapshot():
            yield from core.read(lambda tx: _Scan(tx, in_force, only)).everything()

    return stream()


def masked(policy: InForce, name: str) -> str:
    """As a whole, since a rule may match only the word that gives the rest away."""
    try:
        decisions = Review(policy).name(name, "")
    except RefusedError:
        return _UNSEARCHED
    return marker(decisions[0].label) if decisions else name


def scrubbed(policy: InForce, message: str) -> str:
    try:
        return Review(policy).scrubbed(message)
    except RefusedError:
        return _UNSEARCHED


def scrubbed_error(policy: Policy, message: str, quoted: Iterable[str]) -> str:
    """`quoted` is what it may quote, whose escapes or quotation marks could keep a rule from matching there."""
    in_force = policy._in_force("")
    for text in quoted:
        if (mask := masked(in_force, text)) != text:
            message = message.replace(repr(text), repr(mask))
    return scrubbed(in_force, message)


class _History:
    """Hands out each of a family's entries once, so that a long chain of forks costs no more than its entries."""

    def __init__(self, tx: Transaction, family: int) -> None:
        self._tx, self._family = tx, family
        self._tops: dict[int, int] = {}  # of each run, the highest key handed out
        self._loose: dict[int | None, LooseTip] | None = None  # those that no session has followed yet

    def new_to(self, session: int) -> Iterator[Stretch]:
        """What the session sees, and no earlier one did."""
        if self._loose is None:
            self._loose = {loose.key: loose for loose in branches.loose_in_family(self._tx, self._family)}
        tips, head = branches.tips(self._tx, session), sessions.log_state(self._tx, session).loose_tips
        while loose := self._loose.pop(head, None):
            tips.append(loose.tip)
            head = loose.previous
        for tip in tips:
            yield from self._path(tip)

    def unseen(self) -> Iterator[Stretch]:
        """Once every session has been asked for: what awaits a prune, or what damage has cut off."""
        for run in runs.in_family(self._tx, self._family):
            low = self._tops.get(run, runs.key_at(run, 0)) + 1
            if span := entries.span(self._tx, low, runs.key_at(run, runs.MAX_DEPTH)):
                yield Stretch(*span)

    def _path(self, tip: int | None) -> Iterator[Stretch]:
        if not isinstance(tip, int):
            raise tree.broken()
        while tip is not None:
            run = runs.run_of(tip)
            if (top := self._tops.get(run)) is None:
                parent = tree.parent_of_run(runs.lineage(self._tx, run), run)
                top = runs.first_key(run, parent) - 1
            else:
                parent = None  # what this run grew from is done
            if tip > top:
                self._tops[run] = tip
                yield Stretch(top + 1, tip)
            tip = parent


class _Scan:
    def __init__(self, tx: Transaction, policy: InForce, scope: str | None) -> None:
        self._tx, self._policy, self._scope = tx, policy, scope
        self._families: set[int] = set()  # those that are done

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
        for row in sessions.every(self._tx, self._scope):
            family = sessions.log_state(self._tx, row.key).family
            if family not in self._families:
                yield from self._family(family)

    def _family(self, family: int) -> Iterator[Finding | Gap]:
        self._families.add(family)
        members, history = sessions.in_family(self._tx, family), _History(self._tx, family)
        for row in members:
            whose = self._whose(row.name, row.uid)
            yield from _of(whose, self._names(row), self._data(row.key), self._pages(row.key))
            yield from _of(whose, self._entries(history.new_to(row.key)), shared=row is not members[-1])
        yield from _of(Whose(), self._entries(history.unseen()))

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
                yield from self._family(family)
        for key in housekeeping.orphaned_keys(self._tx):
            data = self._data(key) if sessions.data_revision(self._tx, key) is not None else ()
            yield from _of(Whose(), self._branch_names(key), data, self._pages(key))

    def _names(self, row: SessionRow) -> Iterator[_Result]:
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

    def _pages(self, key: int) -> Iterator[_Result]:
        for name in pages.names(self._tx, key, ""):
            page = pages.find(self._tx, key, name)
            yield from self._name(name, "a page name", GENERATED_PAGE_NAME.fullmatch)
            place = partial(self._place, "pages", name, GENERATED_PAGE_NAME.fullmatch)
            yield from self._value(page and page.stored, place)

    def _entries(self, stretches: Iterable[Stretch]) -> Iterator[_Result]:
        for stretch in stretches:
            # By what is there, since a damaged tip may claim millions of entries.
            low, high = entries.span(self._tx, *stretch) or (1, 0)
            missing = stretch.size
            for start in range(low, high + 1, reading.ENTRIES_PER_STEP):
                found = entries.read(self._tx, range(start, min(start + reading.ENTRIES_PER_STEP, high + 1)))
                missing -= len(found)
                for key in sorted(found):
                    yield from self._entry(reading.whole(self._tx, found[key]))
            if missing:
                yield "part of the log is missing"

    def _entry(self, row: EntryRow) -> Iterator[_Result]:
        def is_generated(id: str) -> bool:
            return isinstance(row.seq, int) and is_generated_entry_id(id, row.seq)

        place = partial(self._place, "entries", row.id, is_generated)
        yield from self._name(row.id, "an entry id", is_generated)
        for result in self._name(row.kind, "the kind", "message".__eq__):
            yield result if isinstance(result, str) else result._replace(place=f"{place()}.kind")
        yield from self._value(row.stored, lambda: f"{place()}.data")

    def _name(self, name: object, place: str, is_exempt: Callable[[str], object] | None = None) -> Iterator[_Result]:
        if not isinstance(name, str):
            yield f"{place} is damaged"
        elif not (is_exempt and is_exempt(name)):
            try:
                yield from Review(self._policy).name(name, place)
            except RefusedError:
                yield _too_slow(place)

    def _value(self, stored: object, place: Callable[[], str]) -> Iterator[_Result]:
        """Each has the matching budget of a write. The place is spelled out only if there is something to report."""
        review = Review(self._policy)
        try:
            try:
                _, decisions = review.value(values.decode(stored), "")
            except (ValueError, RecursionError):
                yield f"{place()} is damaged"
                decisions = review.name(stored, "") if isinstance(stored, str) else []  # its text is still on the disk
        except RefusedError:
            yield _too_slow(place())
        else:
            yield from (decision._replace(place=place() + decision.place) for decision in decisions)

    def _place(self, start: str, name: object, is_generated: Callable[[str], object]) -> str:
        is_clean = isinstance(name, str) and (is_generated(name) or masked(self._policy, name) == name)
        return f"{start}[{name!r}]" if is_clean else f"{start}[...]"

    def _whose(self, name: Name, uid: str | None) -> Whose:
        def show(text: object, is_generated: Callable[[str], object] = lambda _: False) -> str:
            if not isinstance(text, str):
                return "?"
            return text if is_generated(text) else masked(self._policy, text)

        shown_uid = None if uid is None else show(uid, GENERATED_UID.fullmatch)
        return Whose(show(name.scope), show(name.id, GENERATED_ID.fullmatch), shown_uid)


def _of(whose: Whose, *parts: Iterable[_Result], shared: bool = False) -> Iterator[Finding | Gap]:
    for part in parts:
        try:
            for result in part:
                yield Gap(whose, result) if isinstance(result, str) else Finding(whose, result, shared)
        except CorruptError as error:
            yield Gap(whose, str(error))


def _too_slow(place: str) -> str:
    return f"searching {place} took more than a write's budget"
