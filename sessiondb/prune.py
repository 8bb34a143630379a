"""Removes what is provably over. Rows are judged outside the gate, and deleted only if they are still those rows."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from sessiondb import arguments
from sessiondb.directories import Directories
from sessiondb.engine import Engine, Transaction
from sessiondb.errors import BusyError, CorruptError, SessionDBError, StorageError, log_failure
from sessiondb.history import garbage
from sessiondb.holds import Holds
from sessiondb.process import Judge, Liveness
from sessiondb.records import SECOND, Name, PruneReport, is_time
from sessiondb.rows import claims, directories, families, housekeeping, sessions
from sessiondb.rows.claims import ClaimRow
from sessiondb.rows.sessions import SessionRow

T = TypeVar("T")
R = TypeVar("R")

_ROWS_PER_BATCH = 500
_SECONDS_PER_BATCH = 0.03  # inside the gate
_LARGEST_REWRITE = 16 * 1024 * 1024  # unless asked for: writers wait while the file is rewritten
_NAMES_IN_AN_ERROR = 20

_AUTO_INTERVAL = 60 * SECOND
_AUTO_PATIENCE = 0.1
_AUTO_FAMILIES = 100
_AUTO_STEPS = 500
_AUTO_DIRECTORIES_EXAMINED = 20
_AUTO_DIRECTORIES_REMOVED = 3


class Pruner:
    def __init__(self, engine: Engine, holds: Holds, folders: Directories) -> None:
        self.engine = engine
        self.holds = holds
        self.folders = folders
        self._last_auto_pass: int | None = None

    def prune(
        self, scope: str | None, older_than: int | None, keep_latest: int, *, dry_run: bool, scrub: bool
    ) -> PruneReport:
        engine = self.engine
        if not dry_run:
            engine.require_writable()
            self._require_sound()
        idle_before = None if older_than is None else engine.now() - older_than
        sweep = _Sweep(self, dry_run=dry_run, idle_before=idle_before, keep_latest=keep_latest)
        try:
            return self._prune(sweep, scope, owned=older_than is None, dry_run=dry_run, scrub=scrub)
        except BaseException as error:
            if not dry_run and not engine.in_block():  # or nothing has been committed
                _tell_what_is_gone(error, sweep.report(scrubbed=False))
            raise

    def _prune(self, sweep: "_Sweep", scope: str | None, *, owned: bool, dry_run: bool, scrub: bool) -> PruneReport:
        engine = self.engine
        sweep.claims(engine.read(lambda tx: claims.in_scope(tx, scope)))
        after = 0
        while batch := self._sessions_after(scope, after, owned=owned):
            sweep.sessions(batch)
            after = batch[-1].key
        sweep.directories(engine.read(lambda tx: directories.temporary(tx, scope, arguments.MAX_INTEGER)))
        sweep.orphans()
        sweep.entries(arguments.MAX_INTEGER)
        if dry_run or engine.in_block():
            return sweep.report(scrubbed=False)
        self.folders.empty_trash()
        try:
            while engine.shrink():
                pass
            return sweep.report(scrubbed=self._scrub(however_large=scrub))
        except (BusyError, StorageError) as error:  # the rows are gone, and the caller must hear which
            log_failure("the file was not shrunk or scrubbed", error)
            return sweep.report(scrubbed=False)

    def prune_if_due(self) -> None:
        """The bounded pass that writers share. It follows a write that has landed, so it never raises."""
        try:
            now = self.engine.now()
            if self._is_due(now):
                self._last_auto_pass = now
                self._auto_pass(now)
        except Exception as error:
            log_failure("the automatic prune was skipped", error)

    def _require_sound(self) -> None:
        """Deleting from a broken B-tree can cost other rows. Only a small file is quick enough to look through."""
        engine = self.engine
        if engine.sizes().file_bytes <= _LARGEST_REWRITE and engine.read(lambda tx: tx.connection.structural_faults()):
            raise CorruptError(f"{engine.location!r} is damaged, so nothing was pruned; run `sessiondb check`")

    def _is_due(self, now: int) -> bool:
        # Either way round, or a clock that was once far ahead would end pruning.
        return self._last_auto_pass is None or abs(now - self._last_auto_pass) >= _AUTO_INTERVAL

    def _auto_pass(self, now: int) -> None:
        engine = self.engine
        last = engine.read(housekeeping.read)
        if abs(now - last.pruned_at) < _AUTO_INTERVAL:
            self._last_auto_pass = last.pruned_at
            return
        # Each pass goes on where the last stopped, so that many living owners do not hide the dead.
        batch = self._sessions_after(None, last.pruned_through, owned=True)
        through = batch[-1].key if len(batch) == _ROWS_PER_BATCH else 0
        if not engine.write(lambda tx: housekeeping.begin_pass(tx, last.pruned_at, now, through), _AUTO_PATIENCE):
            return
        sweep = _Sweep(self, timeout=_AUTO_PATIENCE)
        sweep.claims(engine.read(lambda tx: claims.sample(tx, _ROWS_PER_BATCH)))
        sweep.sessions(batch)
        sweep.entries(_AUTO_FAMILIES, most_steps=_AUTO_STEPS)
        names = engine.read(lambda tx: directories.temporary(tx, None, _AUTO_DIRECTORIES_EXAMINED))
        sweep.directories(names, most=_AUTO_DIRECTORIES_REMOVED)
        if self.folders.has_trash:
            self.folders.empty_trash()
        engine.shrink(_AUTO_PATIENCE)

    def _sessions_after(self, scope: str | None, key: int, *, owned: bool) -> list[SessionRow]:
        return self.engine.read(lambda tx: sessions.by_key(tx, scope, key, _ROWS_PER_BATCH, owned=owned))

    def _scrub(self, *, however_large: bool) -> bool:
        """Whether deleted content is now in no byte of the database or its WAL.

        secure_delete zeroes a row where it lies, but not the copies that rebalancing left in the unused parts of
        other pages. Only a rewrite clears those.
        """

        def changes_since_scrub(tx: Transaction) -> str | None:
            record = housekeeping.read(tx)
            state = f"{record.deletions}/{sessions.last_write(tx)}"
            return None if state == record.scrubbed_state else state

        engine = self.engine
        state = engine.read(changes_since_scrub)
        emptied = engine.empty_log()
        if state is None or not emptied:
            return emptied
        if engine.sizes().file_bytes > _LARGEST_REWRITE and not however_large:
            return False
        engine.rewrite()
        engine.write(lambda tx: housekeeping.record_scrub(tx, state))
        return engine.empty_log()


class _Sweep:
    """One pass, and what it found."""

    def __init__(
        self,
        pruner: Pruner,
        *,
        dry_run: bool = False,
        idle_before: int | None = None,
        keep_latest: int = 0,
        timeout: float | None = None,
    ) -> None:
        self._engine, self._holds, self._folders = pruner.engine, pruner.holds, pruner.folders
        self._dry_run = dry_run
        self._idle_before = idle_before
        self._keep_latest = keep_latest
        self._timeout = timeout
        self._judge = Judge()
        self._found = PruneReport([], [], 0, 0, False, [], [])
        self._directories = self._entries = 0
        # What a dry run must imagine: the sessions that would be gone, and the families that would be unswept.
        self._imagined_gone: set[int] = set()
        self._imagined_unswept: set[int] = set()

    def report(self, *, scrubbed: bool) -> PruneReport:
        return self._found._replace(entries=self._entries, directories=self._directories, scrubbed=scrubbed)

    def claims(self, rows: list[ClaimRow]) -> None:
        verdicts = [(row, self._holds.liveness(row)) for row in rows]
        self._found.unknown_claims.extend(_pairs(r.name for r, verdict in verdicts if verdict is Liveness.UNKNOWN))
        gone = self.delete_each(
            [row for row, verdict in verdicts if verdict is Liveness.DEAD],
            lambda tx, row: self._dry_run or claims.delete(tx, row.name, row.token),
        )
        for batch in gone:
            self._found.claims.extend(_pairs(row.name for row, _ in batch))

    def sessions(self, rows: list[SessionRow]) -> None:
        doomed = []
        for row in rows:
            verdict = row.owner and self._judge.liveness(row.owner)
            if verdict is Liveness.UNKNOWN:
                self._found.unknown_sessions.extend(_pairs([row.name]))
            elif verdict is Liveness.DEAD or (row.owner is None and self._is_idle(row)):
                doomed.append(row)
        newest: dict[tuple[Transaction, str], set[int]] = {}

        def delete(tx: Transaction, row: SessionRow) -> bool:
            if self._holds.standing(tx, row.name):
                return False
            if row.owner is None:
                # Asked in the deleting transaction: the scope's newer sessions may have gone since.
                if (tx, row.name.scope) not in newest:
                    newest[tx, row.name.scope] = self._newest_keys(tx, row.name.scope)
                if row.key in newest[tx, row.name.scope]:
                    return False
            if not self._dry_run:
                return sessions.delete(tx, row)
            if (log := sessions.log_state(tx, row.key)).last_seq:
                self._imagined_gone.add(row.key)
                self._imagined_unswept.add(log.family)
            return True

        for batch in self.delete_each(doomed, delete):
            self._found.sessions.extend(_pairs(row.name for row, _ in batch))

    def orphans(self) -> None:
        """What a deletion by hand left. It tells nothing of the session's family, so all are looked at."""
        keys = self._engine.read(housekeeping.orphaned_keys)
        if keys and self._dry_run:
            self._imagined_unswept.update(self._engine.read(families.with_entries))
        elif keys:
            self._engine.write(families.mark_all_unswept)
            list(self.delete_each(keys, housekeeping.delete_orphans))

    def entries(self, most_families: int, most_steps: int | None = None) -> None:
        unswept: dict[int, int | None] = dict.fromkeys(self._imagined_unswept)
        unswept.update(self._engine.read(lambda tx: families.unswept(tx, most_families)))
        pointers = self._engine.read(families.pointers_into_unswept) if unswept else {}
        plans = (self._plan(family, stamp, pointers.get(family, set())) for family, stamp in unswept.items())
        planned = itertools.chain.from_iterable(plans)
        steps = itertools.islice(planned, most_steps)

        def run(tx: Transaction, step: garbage.Step) -> int:
            return step.entries if self._dry_run else step.run(tx) or 0

        while some := list(itertools.islice(steps, _ROWS_PER_BATCH)):
            for batch in self.delete_each(some, run):
                self._entries += sum(count for _, count in batch)

    def _plan(self, family: int, stamp: int | None, pointers: set[int | None]) -> list[garbage.Step]:
        try:
            return self._engine.read(lambda tx: garbage.plan(tx, family, stamp, pointers, self._imagined_gone))
        except CorruptError as error:
            log_failure("entries were kept, as there is no telling who sees them", error)
            return []

    def directories(self, names: list[Name], most: int | None = None) -> None:
        pruned = set(self._found.sessions) if self._dry_run else set()

        def is_unused(tx: Transaction, name: Name) -> bool:
            vacant = name in pruned or sessions.find(tx, name) is None
            return vacant and self._holds.standing(tx, name) is None and directories.is_temporary(tx, name)

        def delete(tx: Transaction, judged: tuple[Name, int]) -> bool:
            still = is_unused(tx, judged[0]) and self._folders.is_unchanged(*judged)
            return still and (self._dry_run or self._folders.delete(tx, judged[0]))

        unused = self._engine.read(lambda tx: [name for name in names if is_unused(tx, name)])
        changes = ((name, self._folders.last_change(name, self._engine.now())) for name in unused)
        idle = ((name, change) for name, change in changes if change is not None)
        for batch in self.delete_each(list(itertools.islice(idle, most)), delete):
            self._directories += len(batch)

    def delete_each(self, items: list[T], delete: Callable[[Transaction, T], R]) -> Iterator[list[tuple[T, R]]]:
        """In short transactions. As each commits, yields the items for which `delete` said yes, with its answers."""
        pending = items[::-1]

        def batch(tx: Transaction) -> list[tuple[T, R]]:
            done, stop = [], time.monotonic() + _SECONDS_PER_BATCH
            while pending:
                if answer := delete(tx, item := pending.pop()):
                    done.append((item, answer))
                if time.monotonic() > stop:
                    break
            return done

        while pending:
            yield self._engine.read(batch) if self._dry_run else self._engine.write(batch, self._timeout)

    def _is_idle(self, row: SessionRow) -> bool:
        return self._idle_before is not None and is_time(row.updated_at) and row.updated_at < self._idle_before

    def _newest_keys(self, tx: Transaction, scope: str) -> set[int]:
        visible = (row.key for row in sessions.newest_first(tx, scope) if not self._judge.is_dead(row.owner))
        return set(itertools.islice(visible, self._keep_latest))


def _tell_what_is_gone(error: BaseException, report: PruneReport) -> None:
    """The batches before a failure have committed, and no report will name them."""
    names = [f"session {Name(*name)}" for name in report.sessions] + [f"claim {Name(*name)}" for name in report.claims]
    counts = {"entries": report.entries, "directories": report.directories}
    counted = [f"{what} ({count})" for what, count in counts.items() if count]
    if not names and not counted:
        return
    if len(names) > _NAMES_IN_AN_ERROR:
        log_failure(f"a prune failed after removing {', '.join(names)}", error, always_warn=True)
        names[_NAMES_IN_AN_ERROR:] = [f"{len(names) - _NAMES_IN_AN_ERROR} more (the log names them)"]
    removed = f"prune had removed {', '.join(names + counted)}"
    if isinstance(error, SessionDBError):
        error.args = (f"{removed} when its next step failed: {error}",)
    else:
        error.add_note(removed)


def _pairs(names: Iterable[Name]) -> list[tuple[str, str]]:
    return [(scope, id) for scope, id in names]
