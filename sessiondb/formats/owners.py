"""Decides which process, if any here, a pid in a file means."""

import dataclasses
from datetime import datetime

from sessiondb.errors import InvalidInputError, NotFoundError
from sessiondb.formats.report import Job
from sessiondb.process import ProcessId
from sessiondb.process.identity import NEVER_STARTED

# In seconds. Start times are derived from the boot time, and some file systems round theirs to two seconds.
_SLACK = 4


def identify(job: Job, id: str, pid: int, *, seen_at: datetime, started_at: datetime | None = None) -> ProcessId:
    """The owner of session `id`, which had `pid` at `seen_at`, and began at `started_at` if the file says so."""
    unknown = ProcessId(pid)
    if not job.local_pids:
        return unknown
    try:
        process = ProcessId.of(pid)
    except NotFoundError:
        return dataclasses.replace(ProcessId.current(), pid=pid, started=NEVER_STARTED)
    except InvalidInputError:
        return unknown
    if _could_be(pid, seen_at, started_at):
        return process
    # Not that process, lest a stranger be signalled. Not dead either: a clock that was set looks the same.
    job.warn(None, f"pid {pid} may be another process by now, so the owner of {job.quote(id)} is left unknown")
    return unknown


def _could_be(pid: int, seen_at: datetime, started_at: datetime | None) -> bool:
    import psutil

    try:
        began = psutil.Process(pid).create_time()
    except (psutil.Error, OSError):
        return False
    if started_at:
        return abs(began - started_at.timestamp()) <= _SLACK
    return began <= seen_at.timestamp() + _SLACK
