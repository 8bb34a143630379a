"""`Store.prune`: a sweep of everything, after which the file is shrunk and scrubbed."""

import contextlib
import functools
import math

from sessiondb import arguments
from sessiondb.core.prune.sweep import ROWS_PER_BATCH, Sweep, require_sound
from sessiondb.core.shared import Core
from sessiondb.engine import Engine, Transaction
from sessiondb.errors import BusyError, CorruptError, SessionDBError, StorageError, log_failure
from sessiondb.records import Name, PruneReport
from sessiondb.rows import backlog, directories, housekeeping, listing, sessions
from sessiondb.rows import claims as claim_rows
from sessiondb.rows.sessions import SessionRow

_DECIDING = ("sessions", "labels", "claims", "sources", "branches", "runs", "loose_tips")
_LARGEST_REWRITE = 16 * 1024 * 1024  # unless asked for: writers wait while the file is rewritten
_MOST_FREE = 2 * 1024 * 1024
_NAMES_IN_AN_ERROR = 20


def prune(
    core: Core,
    *,
    only: listing.Filter,
    older_than: int | None,
    keep_latest: int,
    dry_run: bool,
    scrub: bool,
    max_bytes: int | None,
) -> PruneReport:
    engine = core.engine
    if not dry_run:
        engine.require_writable()
        require_sound(engine, _DECIDING)
    commits = not dry_run and not engine.in_block()
    sweep = Sweep(
        engine,
        core.claims,
        core.directories,
        dry_run=dry_run,
        only=only,
        idle_before=None if older_than is None else engine.now() - older_than,
        keep_latest=keep_latest,
        after_deleting=lambda: _shrink_meanwhile(engine) if commits else None,
    )
    try:
        _sweep_all(engine, sweep, only.scope, max_bytes, owned=older_than is None)
        if not commits:
            return sweep.report(scrubbed=False)
        core.directories.empty_trash()
        if only == listing.EVERY:
            _give_checksums(engine)
        return sweep.report(scrubbed=_shrink_and_scrub(engine, however_large=scrub))
    except BaseException as error:
        if commits:
            _tell_what_is_gone(error, sweep.report(scrubbed=False))
        raise


def _sweep_all(engine: Engine, sweep: Sweep, scope: str | None, max_bytes: int | None, *, owned: bool) -> None:
    def sessions_after(key: int) -> list[SessionRow]:
        return engine.read(lambda tx: sessions.by_key(tx, scope, key, ROWS_PER_BATCH, owned=owned))

    sweep.claims(engine.read(lambda tx: claim_rows.in_scope(tx, scope)))
    after = 0
    while batch := sessions_after(after):
        sweep.sessions(batch)
        after = batch[-1].key
    if max_bytes is not None:
        sweep.make_room(max_bytes)
    sweep.directories(engine.read(lambda tx: directories.temporary(tx, scope, arguments.MAX_INTEGER)))
    sweep.orphans()
    sweep.entries()


def _give_checksums(engine: Engine) -> None:
    try:
        while engine.read(backlog.tables):
            engine.write(backlog.step)
    except (BusyError, StorageError, CorruptError) as error:  # the rows are gone, and the caller must hear which
        log_failure("some rows are still without a checksum", error)


def _shrink_meanwhile(engine: Engine) -> None:
    """Each page given back costs a search of the free ones, so leaving all to the end would take quadratic time."""
    with contextlib.suppress(BusyError, StorageError):  # it is tried again at the end, and logged then
        while engine.sizes().free_bytes > _MOST_FREE and engine.shrink():
            pass


def _shrink_and_scrub(engine: Engine, *, however_large: bool) -> bool:
    try:
        while engine.shrink():
            pass
        return _scrub(engine, however_large=however_large)
    except (BusyError, StorageError) as error:  # the rows are gone, and the caller must hear which
        log_failure("the file was not shrunk or scrubbed", error)
        return False


def _scrub(engine: Engine, *, however_large: bool) -> bool:
    """Whether deleted content is now in no byte of the database, its WAL or the search index."""

    def changes_since_scrub(tx: Transaction) -> str | None:
        record = housekeeping.read(tx)
        state = f"{record.deletions}/{sessions.writes_so_far(tx)}"
        return None if state == record.scrubbed_state else state

    state = engine.read(changes_since_scrub)
    record = None if state is None else functools.partial(housekeeping.record_scrub, state=state)
    is_scrubbed = engine.scrub(record, math.inf if however_large else _LARGEST_REWRITE)
    return (is_scrubbed or however_large) and engine.remove_search_index() and is_scrubbed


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
