"""dure's records: a file a session, named by its number."""

import os
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from sessiondb import arguments
from sessiondb.transfer.importing.job import Format, Job
from sessiondb.transfer.importing.parsing import optional, read_object, required, without
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.sources import Source
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FILETIME_EPOCH = datetime(1601, 1, 1, tzinfo=UTC)


def _recognises(document: dict[str, Any]) -> bool:
    kind = document.get("kind")
    return (kind == "published" and "supervisor_pid" in document) or (kind == "reserved" and "owner" in document)


def _load(job: Job) -> None:
    record = read_object(job.file)
    kind = required(record, "kind", str)
    if kind == "reserved":
        job.warn(None, "a reservation, not a session; skipped")
        return
    if kind != "published":
        raise BadInput("kind must be 'published' or 'reserved'")
    id = str(arguments.count(required(record, "id", int), "id"))
    if os.path.basename(job.file).lower() == f"{id}.json":
        process = id, record.get("supervisor_pid"), record.get("started_at_unix_ms")  # a number is given out again
        job.add(job.scope, id, partial(_fill, job, id, record), Source("dure", process))
    else:
        shown = job.mask.name(id)
        job.warn(None, f"its id, {shown}, differs from the file's name; skipped (name it {shown}.json to import it)")


def _fill(job: Job, id: str, record: dict[str, Any], session: Intake) -> None:
    started = _time(record, "started_at_unix_ms", _UNIX_EPOCH, per_second=1000) or job.modified_at()
    pid = required(record, "supervisor_pid", int)
    created = _time(record, "supervisor_creation_time", _FILETIME_EPOCH, per_second=10_000_000)
    owner = job.owner(id, pid, seen_at=started, started_at=created)
    protocol = arguments.count(optional(record, "protocol_version", int) or 0, "protocol_version")
    # The creation time stays in the data: an owner has no place for a FILETIME.
    data = without(record, "id", "supervisor_pid", "protocol_version")
    session.describe(Description(data, started, started, owner, protocol=protocol))


def _time(record: dict[str, Any], name: str, epoch: datetime, *, per_second: int) -> datetime | None:
    ticks = optional(record, name, int)
    try:
        return None if ticks is None else epoch + timedelta(microseconds=ticks * 1_000_000 // per_second)
    except OverflowError:
        raise BadInput(f"{name} is outside the years 1 to 9998") from None


FORMAT = Format(".json", r"\d+", _recognises, _load)
