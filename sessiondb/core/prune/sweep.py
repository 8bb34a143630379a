"""The steps that both kinds of prune are made of."""

import collections
import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from sessiondb.core.claims import Claims
from sessiondb.core.directories import Directories, is_in_use
from sessiondb.core.history import garbage
from sessiondb.core.prune import room
from sessiondb.core.prune.sparing import DAMAGED, Sparing
from sessiondb.engine import Engine, Transaction
from sessiondb.engine.transaction import MOST_NAMES, Names
from sessiondb.errors import RECOVER, CorruptError, StorageError, log_failure
from sessiondb.process import Judge, Liveness
from sessiondb.records import Name, PruneReport, is_time
from sessiondb.rows import claims as claim_rows
from sessiondb.rows import directories, families, housekeeping, listing, sessions
from sessiondb.rows.claims import ClaimRow
from sessiondb.rows.sessions import SessionRow
from sessiondb.system.lazy import cached_property

T = TypeVar("T")
R = TypeVar("R")

ROWS_PER_BATCH = 500
_PRUNING = Name("", "")  # no session has it. It keeps two prunes from deadlocking over rows of no name.
_TRIES_FOR_ROOM = 3
_LARGEST_CHECKED = 16 * 1024 * 1024
_CHECK = "run `sessiondb check`"
_SECONDS_PER_BATCH = 0.03  # inside the gate


class Sweep:
    """One pass of a prune, and what it found."""

    def __init__(
        self,
        engine: Engine,
        claims: Claims,
        folders: Directories,
        *,
        dry_run: bool = False,
        only: listing.Filter = listing.EVERY,
        idle_before: int | None = None,
        keep_latest: int = 0,
        timeout: float | None = None,
        before_deleting: Callable[[], object] = lambda: None,
        after_deleting: Callable[[], object] = lambda: None,
    ) -> None:
        self._engine, self._claims, self._folders = engine, claims, folders
        self._dry_run = dry_run
        self._only, self._idle_before = only, idle_before
        self._timeout = timeout
        self._before_deleting, self._after_deleting = before_deleting, after_deleting
        self._judge = Judge()
        self._sparing = Sparing(claims, self._judge, only, keep_latest)
        self._spared: dict[int, str] = {}  # each one's reason, by key
        self._found = PruneReport([], [], 0, 0, False, [], [], 0, {})
        self._directories = self._entries = self._excess_bytes = 0
        # What a dry run must imagine: the sessions that would be gone, and the families that would be unswept.
        self._imagined_gone: set[int] = set()
        self._imagined_unswept: set[int] = set()

    def report(self, *, scrubbed: bool) -> PruneReport:
        return self._found._replace(
            entries=self._entries,
            directories=self._directories,
            scrubbed=scrubbed,
            excess_bytes=self._excess_bytes,
            spared=dict(collections.Counter(sorted(self._spared.values()))),
        )

    def claims(self, rows: list[ClaimRow]) -> None:
        verdicts = [(row, self._claims.liveness(row)) for row in rows]
        self._found.unknown_claims.extend(_pairs(r.name for r, verdict in verdicts if verdict is Liveness.UNKNOWN))
        gone = self.delete_each(
            [row for row, verdict in verdicts if verdict is Liveness.DEAD],
            lambda tx, row: self._dry_run or claim_rows.delete(tx, row.name, row.token),
            lambda row: [row.name],
        )
        for batch in gone:
            self._found.claims.extend(_pairs(row.name for row, _ in batch))

    def sessions(self, rows: list[SessionRow]) -> None:
        for row in (row for row in rows if row.is_damaged):
            log_failure(f"session {row.name} was kept", sessions.damaged(row.name))
            self._spared[row.key] = DAMAGED
        verdicts = [(row, row.owner and self._judge.liveness(row.owner)) for row in rows if not row.is_damaged]
        self._found.unknown_sessions.extend(_pairs(r.name for r, verdict in verdicts if verdict is Liveness.UNKNOWN))
        self._delete_sessions([row for row, verdict in verdicts if verdict is Liveness.DEAD or self._is_idle(row)])

    def make_room(self, max_bytes: int) -> None:
        """Remove the longest idle sessions until the rest fit. It measures again if one was written meanwhile."""

        def plan(tx: Transaction) -> room.Plan:
            self._sparing.forget()
            why_spared = functools.partial(self._sparing.reason, tx)
            return room.plan(tx, self._only, max_bytes, why_spared, self._imagined_gone)

        for _ in range(_TRIES_FOR_ROOM):
            remove, self._excess_bytes, spared = self._engine.read(plan)
            self._spared |= spared
            if self._delete_sessions(remove) == len(remove):
                return
        self._excess_bytes = self._engine.read(lambda tx: room.plan(tx, self._only, max_bytes, _busy, ())).excess

    def _delete_sessions(self, rows: list[SessionRow]) -> int:
        def delete(tx: Transaction, row: SessionRow) -> bool:
            if self._is_spared(tx, row):
                return False
            self._spared.pop(row.key, None)
            if not self._dry_run:
                return self._sparing.note_deleted(sessions.delete(tx, row))
            self._imagined_gone.add(row.key)
            if (log := sessions.log_state(tx, row.key)).last_seq:
                self._imagined_unswept.add(log.family)
            return True

        if rows and not self._claims_are_whole:
            self._spared |= dict.fromkeys((row.key for row in rows), DAMAGED)
            return 0
        before = len(self._found.sessions)
        for batch in self.delete_each(rows, delete, lambda row: [row.name], self._sparing.begin):
            self._found.sessions.extend(_pairs(row.name for row, _ in batch))
        return len(self._found.sessions) - before

    @cached_property
    def _claims_are_whole(self) -> bool:
        """Asked only when there is something to remove."""
        if not (are_whole := self._engine.read(claim_rows.are_whole)):
            log_failure("no session or directory was pruned", CorruptError(f"a claim is damaged; {_CHECK}"))
        return are_whole

    def _is_spared(self, tx: Transaction, row: SessionRow) -> bool:
        if self._judge.is_dead(row.owner):
            return self._claims.in_force(tx, row.name) is not None
        if not listing.selects(tx, self._only, row):
            return True
        if reason := self._sparing.reason(tx, row):
            self._spared[row.key] = reason
        return reason is not None

    def orphans(self) -> None:
        """What a deletion by hand left. It tells nothing of the session's family, so all are looked at."""
        from sessiondb.core import check  # which the automatic prune has no use for

        keys = self._engine.read(housekeeping.orphaned_keys)
        if keys and (problems := self._engine.read(check.find_damage)[0]):  # which may have taken their sessions
            log_failure("rows that belong to no session were kept", CorruptError(f"{problems[0]}; {_CHECK}"))
        elif keys and self._dry_run:
            self._imagined_gone.update(keys)
            self._imagined_unswept.update(self._engine.read(families.with_entries))
        elif keys:
            self._engine.write(families.mark_all_unswept)
            list(self.delete_each(keys, housekeeping.delete_orphans, None))

    def entries(
        self, *, most_families: int | None = None, most_steps: int | None = None, most_rows: int | None = None
    ) -> None:
        """`most_rows` bounds each scan of a table."""
        unswept: dict[int, int | None] = dict.fromkeys(self._imagined_unswept)
        unswept.update(self._engine.read(lambda tx: families.unswept(tx, most_rows)[:most_families]))
        pointers = self._engine.read(lambda tx: families.pointers_into_unswept(tx, most_rows)) if unswept else {}
        steps = itertools.islice(self._planned(unswept, pointers), most_steps)

        def run(tx: Transaction, step: garbage.Step) -> int:
            if self._dry_run:
                return step.entries
            if not tx.exclusive:  # it becomes so if the family has gained a name since the plan
                tx.join(frozenset(row.name for row in sessions.in_family(tx, step.family)))
            return step.run(tx) or 0

        while some := list(itertools.islice(steps, ROWS_PER_BATCH)):
            for batch in self.delete_each(some, run, lambda step: step.members):
                self._entries += sum(count for _, count in batch)

    def _planned(self, stamps: dict[int, int | None], pointers: dict[int, set[int | None]]) -> Iterator[garbage.Step]:
        """Small families share a read, which would otherwise cost as much as their plans."""
        pending = list(reversed(stamps))
        steps: list[garbage.Step] = []

        def plan_some(tx: Transaction) -> None:
            while pending and len(steps) < ROWS_PER_BATCH:
                family = pending[-1]
                steps.extend(garbage.plan(tx, family, stamps[family], pointers.get(family, ()), self._imagined_gone))
                pending.pop()

        while pending:
            try:
                self._engine.read(plan_some)
            except CorruptError as error:
                log_failure("entries were kept, as there is no telling who sees them", error)
                del pending[-1:]
            yield from steps
            steps.clear()

    def directories(self, names: list[Name], most: int | None = None) -> None:
        pruned = set(self._found.sessions) if self._dry_run else set()

        def is_unused(tx: Transaction, name: Name) -> bool:
            vacant = name in pruned or sessions.find(tx, name) is None
            return vacant and self._claims.in_force(tx, name) is None and directories.is_temporary(tx, name)

        def delete(tx: Transaction, judged: tuple[Name, str, int]) -> bool:
            name, path, change = judged
            still = is_unused(tx, name) and self._folders.is_unchanged(path, change) and not is_in_use(path)
            return still and self._folders.path(tx, name) == path and (self._dry_run or self._folders.delete(tx, name))

        def unused(tx: Transaction) -> list[tuple[Name, str]]:
            found = []
            for name in filter(functools.partial(is_unused, tx), names):
                with contextlib.suppress(StorageError, CorruptError):  # with no telling where it is, it stays
                    found.append((name, self._folders.path(tx, name)))
            return found

        now = self._engine.now()
        changes = ((name, path, self._folders.last_change(path, now)) for name, path in self._engine.read(unused))
        idle = ((name, path, change) for name, path, change in changes if change is not None)
        going = list(itertools.islice(idle, most))
        if not going or not self._claims_are_whole:
            return
        taken = self._engine.read(lambda tx: sessions.having_names(tx, {judged[0] for judged in going})) - pruned
        for batch in self.delete_each([each for each in going if each[0] not in taken], delete, lambda each: each[:1]):
            self._directories += len(batch)

    def delete_each(
        self,
        items: list[T],
        delete: Callable[[Transaction, T], R],
        names_of: Callable[[T], Collection[Name]] | None,
        begin: Callable[[Transaction], object] = lambda tx: None,
    ) -> Iterator[list[tuple[T, R]]]:
        """In short transactions. As each commits, yields the items for which `delete` said yes, with its answers.

        `names_of` gives those whose writers an item must keep out. With None, that is everyone.
        """
        pending = items[::-1]

        def batch(tx: Transaction) -> list[tuple[T, R]]:
            done, stop = [], None
            begin(tx)
            while len(pending) > left and (stop is None or time.monotonic() < stop):
                if answer := delete(tx, item := pending.pop()):
                    done.append((item, answer))
                stop = stop or time.monotonic() + _SECONDS_PER_BATCH  # the first may have cost more than the rest
            return done

        if items:
            self._before_deleting()
        while pending:
            names, left = _first_names(pending, names_of) if names_of and self._engine.locks_names else (None, 0)
            yield self._engine.read(batch) if self._dry_run else self._engine.write(batch, names, timeout=self._timeout)
        if items:
            self._after_deleting()

    def _is_idle(self, row: SessionRow) -> bool:
        return self._idle_before is not None and is_time(row.updated_at) and row.updated_at < self._idle_before


def require_sound(engine: Engine, of_a_large_file: Collection[str] = ()) -> None:
    """Deleting from a broken B-tree can cost other rows. Only a small file is quick enough to look through whole."""
    tables = [None] if engine.sizes().file_bytes <= _LARGEST_CHECKED else of_a_large_file
    if engine.read(lambda tx: any(map(tx.connection.structural_faults, tables))):
        raise CorruptError(f"{engine.location!r} is damaged, so nothing was pruned; {RECOVER}")


def _first_names(pending: list[T], names_of: Callable[[T], Collection[Name]]) -> tuple[Names, int]:
    """The names of as many of the last items as one write can lock, and how many items that leaves."""
    names, left = {_PRUNING}, len(pending)
    while left and len(more := names.union(names_of(pending[left - 1]))) <= MOST_NAMES:
        names, left = more, left - 1
    return (frozenset(names), left) if left < len(pending) else (None, 0)


def _busy(row: SessionRow) -> str:
    return "written meanwhile"


def _pairs(names: Iterable[Name]) -> list[tuple[str, str]]:
    return [(scope, id) for scope, id in names]
