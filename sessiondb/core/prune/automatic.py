"""The small pass that writers share. It follows a user's write, so its work must not grow with the store."""

import functools
import math
import time

from sessiondb.core.claims import Claims
from sessiondb.core.directories import Directories
from sessiondb.engine import Engine
from sessiondb.errors import log_event, log_failure
from sessiondb.records import SECOND, Name, PruneReport
from sessiondb.rows import backlog, directories, housekeeping, sessions
from sessiondb.rows import claims as claim_rows

_INTERVAL = 60 * SECOND
_TIMEOUT = 0.1
_SESSIONS = _CLAIMS = 500
_FAMILIES = 100
_STEPS = 500
_ROWS_SCANNED = 5_000  # of each table
_DIRECTORIES_EXAMINED = 20
_DIRECTORIES_REMOVED = 3


class Pruner:
    """Runs a pass after a write, if no process has done so for a minute."""

    def __init__(self, engine: Engine, claims: Claims, folders: Directories, *, is_on: bool) -> None:
        self._engine = engine
        self._claims = claims
        self._folders = folders
        self._last_pass: int | None = None
        self.next_look = -math.inf if is_on else math.inf  # by `time.monotonic`; until then no pass can be due

    def prune_if_due(self) -> None:
        """It follows a write that has landed, so it never raises."""
        if time.monotonic() < self.next_look:
            return
        try:
            now = self._engine.now()
            if self._last_pass is None or _is_due(now, self._last_pass):
                self._last_pass = now
                last = self._engine.read(housekeeping.read)
                if _is_due(now, last.pruned_at):
                    self._run(now, last)
                else:
                    self._last_pass = last.pruned_at
            if not self._engine.settings.clock:  # which need not keep pace with ours
                self.next_look = time.monotonic() + (_INTERVAL - abs(now - self._last_pass)) / SECOND
        except Exception as error:
            log_failure("the automatic prune was skipped", error)

    def _run(self, now: int, last: housekeeping.Housekeeping) -> None:
        from sessiondb.core.prune.sweep import Sweep, require_sound  # most short commands find no pass due

        engine = self._engine
        # Each pass goes on where the last stopped, so that many living owners do not hide the dead.
        batch = engine.read(lambda tx: sessions.by_key(tx, None, last.pruned_through, _SESSIONS, owned=True))
        through = batch[-1].key if len(batch) == _SESSIONS else 0
        begin = functools.partial(housekeeping.begin_pass, last_began=last.pruned_at, now=now, through=through)
        if not engine.write(begin, frozenset(), timeout=_TIMEOUT):
            return
        check_once = functools.cache(lambda: require_sound(engine))
        sweep = Sweep(engine, self._claims, self._folders, timeout=_TIMEOUT, before_deleting=check_once)
        try:
            sweep.claims(engine.read(lambda tx: claim_rows.sample(tx, _CLAIMS)))
            sweep.sessions(batch)
            sweep.entries(most_families=_FAMILIES, most_steps=_STEPS, most_rows=_ROWS_SCANNED)
            names = engine.read(lambda tx: directories.temporary(tx, None, _DIRECTORIES_EXAMINED))
            sweep.directories(names, most=_DIRECTORIES_REMOVED)
        finally:
            _log(sweep.report(scrubbed=False))
        self._folders.empty_trash()
        if engine.read(backlog.tables):
            engine.write(backlog.step, timeout=_TIMEOUT)
        engine.shrink(_TIMEOUT)


def _log(report: PruneReport) -> None:
    for name in report.sessions:
        log_event("info", "session %s was pruned, as its owner had died", Name(*name))
    for name in report.claims:
        log_event("info", "the claim on %s was pruned, as it had ended", Name(*name))
    if report.entries or report.directories:
        log_event("info", "%d unseen entries and %d idle directories were pruned", report.entries, report.directories)


def _is_due(now: int, last: int) -> bool:
    # Either way round, or a clock that was once far ahead would end pruning.
    return abs(now - last) >= _INTERVAL
