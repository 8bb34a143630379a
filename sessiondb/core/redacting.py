"""Replaces what a policy's `redact` rules match in what is already stored.

One snapshot finds where the matches are, and short transactions then rewrite them. Each value is rewritten whole, and
only if it is still as it was read. So a kill loses nothing, and running it again finishes the work.
"""

import contextlib
import dataclasses
import functools
import itertools
from array import array
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sessiondb import arguments, toolbox, values
from sessiondb.core import finders, scanning, standing, titles, walk
from sessiondb.core.labelling import TITLE
from sessiondb.core.lifecycle import record_write
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, InvalidInputError, RefusedError
from sessiondb.policy import Policy, ProjectPolicy
from sessiondb.policy.policies import InForce
from sessiondb.policy.review import Review
from sessiondb.policy.rules import REDACT, Rules, marker
from sessiondb.records import Name, RedactReport
from sessiondb.rows import claims, entries, housekeeping, labels, pages, sessions, sources
from sessiondb.rows.sessions import SessionRow

_VALUES_PER_BATCH, _BYTES_PER_BATCH = 200, 1024 * 1024  # of one transaction, which other writers wait for
_ROUNDS = 3  # others may write, or fork, what is yet to be rewritten


class _Place(NamedTuple):
    """Where one value is stored. A "revision" is none: it stands for a session that sees a rewritten entry."""

    part: Literal["data", "page", "label", "entry", "revision"]
    key: int  # of the entry, else of the session
    name: str = ""
    kind: str = ""  # of an entry
    protocol: int = 0  # of the session


class _Rewrite(NamedTuple):
    """A value as it is stored, and as it is to be."""

    place: _Place
    old: object
    new: object


@dataclasses.dataclass
class _Matches:
    """What one set of rules matches in one family."""

    family: int
    rules: InForce
    members: list[Name]
    places: list[_Place] = dataclasses.field(default_factory=list)
    mended: dict[str, str] = dataclasses.field(default_factory=dict)  # each title or last prompt that ends in a match
    cuts: list[_Place] = dataclasses.field(default_factory=list)  # where those are
    entries: "array[int]" = dataclasses.field(default_factory=lambda: array("q"))  # compact, as there may be millions
    holders: dict[int, Name] = dataclasses.field(default_factory=dict)  # the sessions that have or see any of those
    labels: set[str] = dataclasses.field(default_factory=set)  # of the rules that change anything
    marked: set[int] = dataclasses.field(default_factory=set)  # the sessions that these rules have changed before
    stuck: set[Name] = dataclasses.field(default_factory=set)  # those with a match that cannot be rewritten


def redact(core: Core, policy: Policy | ProjectPolicy, scope: str | None, *, dry_run: bool) -> RedactReport:
    finder = _Finder(policy, scope)
    if not dry_run:  # first, so that an import that is under way either applies the rules or is seen by the search
        target = sources.EVERY_IMPORT if scope is None else sources.digest(scope)
        core.engine.write(lambda tx: sources.add_rules(tx, standing.for_later(policy, scope, target)))
    changed: set[Name] = set()
    skipped: set[Name] = set()
    found = core.read(lambda tx: list(finder.find(tx, walk.every_family(tx, scope))))
    for rounds_left in reversed(range(_ROUNDS + 1)):
        rewritten = set()
        for matches in found:
            skipped |= matches.stuck
            if not matches.holders:
                rules = core.read(functools.partial(_standing_rules, policy=policy, matches=matches))
                if rules and not dry_run:
                    core.engine.write(functools.partial(sources.add_rules, rows=rules))
                continue
            if not rounds_left:
                skipped.update(matches.holders.values())
            elif dry_run:
                if core.read(lambda tx: _is_claimed(core, tx, matches.family)):  # noqa: B023 - called at once
                    skipped.update(matches.members)
                else:
                    changed.update(matches.holders.values())
            elif _rewrite_all(core, policy, matches, changed):
                rewritten.add(matches.family)
            else:
                skipped.update(matches.members)
        found = [matches for family in rewritten for matches in _find_again(core, finder, family)]
    if changed and not dry_run and not core.engine.in_block():  # else the next search removes it
        core.engine.remove_search_index()
    return RedactReport(_listed(changed), _listed(skipped))


def _listed(names: set[Name]) -> list[tuple[str, str]]:
    return sorted((str(scope), str(id)) for scope, id in names)  # str, as a damaged one may be anything


def _find_again(core: Core, finder: "_Finder", family: int) -> list[_Matches]:
    return core.read(lambda tx: list(finder.find(tx, [walk.Family(tx, family, sessions.in_family(tx, family))])))


class _Finder:
    """Finds the matches of a policy's `redact` rules, for the sessions of one scope or of all."""

    def __init__(self, policy: Policy | ProjectPolicy, scope: str | None) -> None:
        self._policy, self._scope = policy, scope
        self._redacting: dict[Rules, InForce] = {}
        if isinstance(policy, Policy) and not self._rules_for("").rules.rules:
            raise InvalidInputError("the policy has nothing to redact; give it redact rules, or secrets = true")

    def find(self, tx: Transaction, families: Iterable[walk.Family]) -> Iterator[_Matches]:
        for family in families:
            by_rules: dict[InForce, list[SessionRow]] = {}
            for row in (row for row in family.members if self._scope in (None, row.name.scope)):
                try:
                    by_rules.setdefault(self._rules_for(row.name.scope), []).append(row)
                except RefusedError:  # its project is gone, or its policy file is not valid
                    yield _Matches(family.key, Policy()._in_force(""), [], stuck={row.name})
            for rules, rows in by_rules.items():
                matches = _Matches(family.key, rules, [row.name for row in rows])
                try:
                    _search(tx, walk.Family(tx, family.key, family.members), rows, matches)
                except CorruptError:
                    matches.stuck.update(matches.members)
                if matches.holders or matches.stuck or matches.marked:
                    yield matches

    def _rules_for(self, scope: str) -> InForce:
        in_force = self._policy._in_force(scope)
        if in_force.rules not in self._redacting:
            rules = Rules([rule for rule in in_force.rules.rules if rule.action == REDACT])
            self._redacting[in_force.rules] = InForce(rules, in_force.keep, None)
        return self._redacting[in_force.rules]


def _search(tx: Transaction, family: walk.Family, rows: list[SessionRow], matches: _Matches) -> None:
    names = scanning.Scan(tx, matches.rules, None)
    stuck_entries, own_labels = array("q"), {rule.label for rule in matches.rules.rules.rules}
    cuts = scanning.cuts_in(tx, matches.rules, family.members)
    matches.mended = cuts.mended
    for row in rows:
        if any(names.names_of(row)):
            matches.stuck.add(row.name)
        for place, stored in _own_values(tx, row):
            new, is_stuck = _redacted(matches, place, stored, cuts)
            if new != stored and _is_found_by(tx, row, place):
                is_stuck = True
            elif new != stored:
                matches.places.append(place)
                matches.holders[row.key] = row.name
            if is_stuck or (place.part == "page" and any(names.page_name(place.name))):
                matches.stuck.add(row.name)
        for stretch in family.new_to(row.key):
            for entry in walk.entries_in(tx, stretch, past_damage=True):
                place = _Place("entry", entry.key, "", entry.kind, row.protocol)
                new, is_stuck = _redacted(matches, place, entry.stored, cuts)
                if isinstance(entry.stored, str) and values.MARKER_START in entry.stored:
                    matches.labels.update(found := [label for label in own_labels if marker(label) in entry.stored])
                    matches.marked.update([row.key] if found else ())
                if new != entry.stored:
                    matches.entries.append(entry.key)
                    if cuts.mended and titles.last_prompt(values.decode(entry.stored)) in cuts.mended:
                        matches.cuts.append(place)
                    matches.holders[row.key] = row.name
                if is_stuck or any(names.entry_names(entry)):
                    stuck_entries.append(entry.key)
    matches.stuck.update(row.name for row in family.seeing(stuck_entries))
    for row in family.seeing(matches.entries):  # also forks in other scopes
        matches.holders[row.key] = row.name
        matches.places.append(_Place("revision", row.key))
    cut, searched = cuts.finish(tx), {row.key for row in rows}
    for row in family.members:
        if row.key in cut and (row.key in searched or row.key in matches.holders):
            matches.holders[row.key] = row.name
            matches.cuts.append(_Place("label", row.key, TITLE))


def _own_values(tx: Transaction, row: SessionRow) -> Iterator[tuple[_Place, object]]:
    session = row.key
    yield _Place("data", session), sessions.read_data(tx, session).text
    for name, value in labels.of_session(tx, session).items():
        yield _Place("label", session, name), value
    for page in walk.pages_of(tx, session, past_damage=True):
        yield _Place("page", session, page.name, "", row.protocol), page.stored


def _is_found_by(tx: Transaction, row: SessionRow, place: _Place) -> bool:
    if place.part == "label":
        return finders.is_found_by(tx, row, place.name)
    return finders.is_name_page(place.name)


def _redacted(matches: _Matches, place: _Place, stored: object, cuts: titles.Cuts | None = None) -> tuple[object, bool]:
    """The value as it is to be stored, and whether that may still have a match. `cuts` is shown the value."""
    if (place.part, place.name) == ("label", TITLE) and stored in matches.mended:
        return titles.as_title(matches.mended[stored]), False
    try:
        value = {place.name: stored} if place.part == "label" else values.decode(stored)
        result, decisions = Review(matches.rules).value(value, "")
        if cuts and place.part != "label":
            cuts.see(value, has_match=bool(decisions))
        matches.labels.update(decision.label for decision in decisions)
        is_stuck = any(decision.action != REDACT for decision in decisions)  # in a key, or in bytes
        field, cut = titles.echo(value)
        if cut in matches.mended:
            result = {**result, field: matches.mended[cut]}
        elif all(decision.action != REDACT for decision in decisions):
            return stored, is_stuck
        if place.part == "label":
            text = result[place.name]
            if place.name == TITLE and len(text.encode()) > arguments.MAX_LABEL_VALUE:
                text = titles.as_title(text)
            return arguments.label_value(text), is_stuck
        where = toolbox.Place(place.protocol, place.kind, place.name)
        if not all(tool.layout.can_load(where, value, result) for tool in toolbox.every()):
            return stored, True
        return values.encode(result, ""), is_stuck
    except (ValueError, TypeError, RecursionError, RefusedError):  # damaged, too slow to search, or too large now
        return stored, True


def _rewrite_all(core: Core, policy: Policy | ProjectPolicy, matches: _Matches, changed: set[Name]) -> bool:
    """False if it had to stop, as the family has a claimed session."""
    # Those who see the entries are dealt with first, in case of a kill, and last, in case they wrote meanwhile.
    viewers = (place for place in matches.places if place.part == "revision")
    # A cut goes before the text that shows what it is a piece of.
    places = itertools.chain(viewers, matches.cuts, (_Place("entry", key) for key in matches.entries), matches.places)
    rules = core.read(lambda tx: _standing_rules(tx, policy, matches))

    def store(tx: Transaction) -> bool:
        if _is_claimed(core, tx, matches.family):
            return False
        sources.add_rules(tx, rules)
        for rewrite in batch:
            if rewrite.new != rewrite.old or rewrite.place.part == "revision":
                _store(tx, rewrite)
        housekeeping.count_deletion(tx)
        housekeeping.record_redaction(tx)
        return True

    while batch := core.read(lambda tx: _next_batch(tx, matches, places)):
        if not core.engine.write(store):
            return False
        changed.update(matches.holders.values())
    return True


def _standing_rules(tx: Transaction, policy: Policy | ProjectPolicy, matches: _Matches) -> set[sources.RuleRow]:
    if not (changed := {*matches.holders, *matches.marked}):
        return set()
    scope = matches.members[0].scope
    rules = standing.for_later(policy, scope, sources.digest(scope)) if isinstance(policy, ProjectPolicy) else set()
    for source in filter(None, (sources.of_session(tx, key) for key in changed)):
        rules |= standing.for_changed(policy, scope, source.id, matches.labels)
    return rules


def _next_batch(tx: Transaction, matches: _Matches, places: Iterator[_Place]) -> list[_Rewrite]:
    batch, size = [], 0
    for place in itertools.islice(places, _VALUES_PER_BATCH):
        old = _read(tx, place)
        batch.append(_Rewrite(place, old, _redacted(matches, place, old)[0] if old else old))
        if (size := size + len(old) if isinstance(old, str) else size) > _BYTES_PER_BATCH:
            break
    return batch


def _read(tx: Transaction, place: _Place) -> object:
    match place.part:
        case "data":
            return sessions.read_data(tx, place.key).text
        case "label":
            return labels.of_session(tx, place.key).get(place.name)
        case "page":
            return (page := pages.find(tx, place.key, place.name)) and page.stored
        case "entry":
            return (entries.value(tx, place.key) or [None])[0]
    return None


def _store(tx: Transaction, rewrite: _Rewrite) -> None:
    """A session's revision moves, so that a copy from before conflicts instead of bringing the text back."""
    (part, key, name, *_), text = rewrite.place, str(rewrite.new)
    if _read(tx, rewrite.place) != rewrite.old:
        return
    if part == "entry":
        entries.set_value(tx, key, text)
    elif row := sessions.with_key(tx, key):
        head = sessions.require_head(tx, row)
        if part == "data":
            sessions.write_data(tx, key, head.revision + 1, text)
        elif part == "label":
            labels.put(tx, key, name, text)
        elif part == "page":
            pages.set_value(tx, key, name, text, head.revision + 1)
        else:
            _drop_caches(tx, key)
        record_write(tx, head, None)


def _drop_caches(tx: Transaction, session: int) -> None:
    """They are computed again from the entries."""
    for layout in (tool.layout for tool in toolbox.every()):
        if layout.cache and (cache := pages.find(tx, session, layout.cache)):
            with contextlib.suppress(ValueError):  # damaged
                if layout.quotes_entries(values.decode(cache.stored)):
                    pages.delete(tx, session, cache.name)


def _is_claimed(core: Core, tx: Transaction, family: int) -> bool:
    return any(core.claims.in_force(tx, name) for name in claims.names_in_family(tx, family))
