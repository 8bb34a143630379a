"""Adds the tally up, by the groups that were asked for."""

import collections
import functools
import itertools
import ntpath
import operator
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from decimal import Decimal
from typing import Any

from sessiondb import arguments
from sessiondb.core.labelling import DIRECTORY
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.engine.search_index import SearchIndex, UnusableIndex
from sessiondb.engine.sqlite.search_index import with_scratch_index
from sessiondb.errors import RECOVER, CorruptError, InvalidInputError, log_failure
from sessiondb.records import Name, Usage, to_datetime
from sessiondb.rows import labels, listing, sessions, sources, usage
from sessiondb.rows.sessions import SessionRow
from sessiondb.search.index import Progress
from sessiondb.usage import prices, tally

GROUPS = ("day", "model", "tool", "directory", "session")
_LABEL = "label:"
_SESSIONS_AT_A_TIME = 128

Accept = Callable[[Transaction, SessionRow], bool]


def groups(by: object) -> tuple[str, ...]:
    """`by` may be one name."""
    names: list[Any] = [by] if isinstance(by, str) or not isinstance(by, Iterable) else list(by)
    for name in names:
        if isinstance(name, str) and name.startswith(_LABEL):
            arguments.labels({name.removeprefix(_LABEL): ""})
        elif name not in GROUPS:
            raise InvalidInputError(
                f"usage cannot be grouped by {name!r:.80}; choose {', '.join(GROUPS)} or label:KEY, each by itself"
            )
    return tuple(dict.fromkeys(names))


class Totals:
    """The usage of some sessions, and all that it leaves in doubt."""

    def __init__(self, by: tuple[str, ...], since: int | None = None, until: int | None = None) -> None:
        self._by, self._since, self._until = by, since, until
        self._sums: dict[tuple[Any, ...], list[int]] = {}  # the numbers of `usage.Sum`, by group
        self.unpriced: collections.Counter[str] = collections.Counter()  # calls, by model
        self.unmetered: collections.Counter[str] = collections.Counter()  # sessions that record no usage, by tool
        self.damaged: list[Name] = []

    def rows(self) -> list[Usage]:
        return [row._replace(cost=None if unpriced else row.cost) for row, unpriced in self.partly_priced()]

    def partly_priced(self) -> Iterator[tuple[Usage, int]]:
        """Each group with the cost of the calls that have a price, and the number of those that have none."""
        for group in sorted(self._sums, key=lambda group: [(value is None, value) for value in group]):
            *numbers, unpriced, units = self._sums[group]
            cost = Decimal(units) / prices.UNITS_A_DOLLAR if unpriced < numbers[0] else None
            yield Usage._make((dict(zip(self._by, group, strict=True)), *numbers, cost)), unpriced

    def add(self, tx: Transaction, index: SearchIndex, rows: Iterable[SessionRow]) -> "Totals":
        rest, day_of = iter(rows), functools.lru_cache(4096)(_day)
        while batch := {row.key: row for row in itertools.islice(rest, _SESSIONS_AT_A_TIME)}:
            described = {}
            for key, known in usage.tallied(index, batch).items():
                if known.is_damaged or batch[key].is_damaged:
                    self.damaged.append(batch[key].name)
                elif not known.has_calls and self._was_active(batch[key]):
                    self.unmetered[known.tool] += 1
                if known.has_calls:
                    described[key] = self._describe(tx, batch[key], known.tool)
            for found in usage.sums(index, described, self._since, self._until):
                about = described[found.session_key]
                about["day"], about["model"] = day_of(found.quarter), found.model or None
                before = self._sums.get(group := tuple(about[name] for name in self._by))
                self._sums[group] = list(map(operator.add, before, found[3:]) if before else found[3:])
                if found.unpriced:
                    self.unpriced[found.model] += found.unpriced
        return self

    def _was_active(self, row: SessionRow) -> bool:
        is_before = self._since is not None and row.updated_at < self._since
        return not (is_before or (self._until is not None and row.created_at >= self._until))

    def _describe(self, tx: Transaction, row: SessionRow, tool: str) -> dict[str, Any]:
        about: dict[str, Any] = {"tool": tool or None, "session": tuple(row.name)}
        if wanted := [name for name in self._by if name == "directory" or name.startswith(_LABEL)]:
            its = labels.of_session(tx, row.key)
            about |= {name: its.get(name.removeprefix(_LABEL)) for name in wanted}
            path = arguments.path_of_scope(row.name.scope)
            about["directory"] = its.get(DIRECTORY) or (path if path.startswith("/") or ntpath.isabs(path) else None)
        return about


def _day(quarter: int) -> date:
    moment = to_datetime(quarter * usage.QUARTER_HOUR)
    try:
        return moment.astimezone().date()
    except (OverflowError, OSError, ValueError):  # too near the ends of time for the system
        return moment.date()


def of_store(
    core: Core,
    only: listing.Filter,
    by: tuple[str, ...],
    accept: Accept | None = None,
    progress: Progress | None = None,
) -> Totals:
    """The filter's times are those of the calls. Every session is tallied, as any may be the first to have a call."""
    made_for, home = tally.catch_up(core, progress), core.engine.search_index()

    def add_up(tx: Transaction, index: SearchIndex) -> Totals:
        rows = listing.newest_first(tx, only._replace(since=None, until=None))
        return Totals(by, only.since, only.until).add(tx, index, (r for r in rows if not accept or accept(tx, r)))

    def from_the_tally(tx: Transaction, index: SearchIndex) -> Totals | None:
        found = usage.made_for(index)
        if found and found[0] == tally.purpose(tx) and (found == made_for or not usage.changed_families(tx, index)):
            return add_up(tx, index)
        return None

    def afresh(tx: Transaction, index: SearchIndex) -> Totals:
        for family in usage.changed_families(tx, index):
            tally.count_family(tx, index, family)
        return add_up(tx, index)

    def work(tx: Transaction) -> Totals:
        try:
            totals = home and home.read(tx, functools.partial(from_the_tally, tx))
        except UnusableIndex:
            totals = None
        return totals or with_scratch_index(functools.partial(afresh, tx))

    return core.read(work)


def of_session(tx: Transaction, row: SessionRow, by: tuple[str, ...]) -> Totals:
    """It reads only the sessions that are known to share calls with this one, so its cost is not that of the store."""

    def work(index: SearchIndex) -> Totals:
        for family in {sessions.log_state(tx, key).family for key in relatives(tx, row)}:
            tally.count_family(tx, index, family)
        return Totals(by).add(tx, index, [row])

    return with_scratch_index(work)


def relatives(tx: Transaction, row: SessionRow) -> set[int]:
    """The keys of the session, of its ancestors, and of the transcripts that began as it did."""
    keys: set[int] = set()
    ancestor: SessionRow | None = row
    while ancestor and ancestor.key not in keys:
        keys.add(ancestor.key)
        ancestor = sessions.find(tx, Name(row.name.scope, ancestor.parent)) if ancestor.parent else None
    if (source := sources.of_session(tx, row.key)) and source.root:
        keys.update(other.session for other in sources.with_root(tx, source.root) if other.session)
    return keys


def warn_of_damage(totals: Totals) -> Totals:
    for name in totals.damaged:
        log_failure(f"the usage of session {name} may be too low", CorruptError(f"it is damaged; {RECOVER}"))
    return totals
