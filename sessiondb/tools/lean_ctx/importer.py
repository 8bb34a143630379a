"""lean-ctx's sessions: a JSON file each, with a text snapshot beside it."""

import os
from datetime import datetime
from functools import partial
from typing import Any

from sessiondb import values
from sessiondb.system.text import decode
from sessiondb.transfer.importing.job import Format, Job
from sessiondb.transfer.importing.parsing import open_bytes, optional, parse_time, read_object, required, without
from sessiondb.transfer.importing.titles import set_title
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.sources import Source
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput


def _recognises(document: dict[str, Any]) -> bool:
    names = document.keys()
    return names >= {"storage_schema", "view"} or names >= {"id", "version", "started_at", "updated_at"}


def _load(job: Job) -> None:
    document = read_object(job.file)
    wrapped = "storage_schema" in document
    record = required(document, "view", dict) if wrapped else document
    envelope = without(document, "view") if wrapped else {}
    scope = optional(record, "project_root", str) or optional(record, "shell_cwd", str) or ""
    job.add(scope, required(record, "id", str), partial(_fill, job, record, envelope), Source("lean-ctx"))


def _fill(job: Job, record: dict[str, Any], envelope: dict[str, Any], session: Intake) -> None:
    started, updated = _time(record, "started_at"), _time(record, "updated_at")
    updated = updated or started or job.modified_at()
    session.describe(Description(record, started or updated, updated))
    if isinstance(task := record.get("task"), dict):
        set_title(job, session, task.get("description"))
    if (snapshot := _snapshot(job, record["id"])) is not None:
        session.put_page("snapshot", snapshot, updated)
    if without(envelope, "storage_schema"):
        session.put_page("envelope", envelope, updated)


def _time(record: dict[str, Any], name: str) -> datetime | None:
    return None if record.get(name) is None else parse_time(record[name], name)


def _snapshot(job: Job, id: str) -> str | bytes | None:
    name = f"{id}_snapshot.txt"
    path = os.path.join(os.path.dirname(job.file), name)
    if os.path.basename(name) != name or not os.path.isfile(path):  # an id must not lead to another folder
        return None
    if os.path.getsize(path) > values.MAX_BYTES:
        raise BadInput(f"{job.mask.path(name)!r} is larger than 64 MiB")
    try:
        with open_bytes(path) as file:
            raw = file.read()
    except OSError as error:
        raise BadInput(f"cannot read {job.mask.path(name)!r}: {error.strerror}") from None
    try:
        return decode(raw).replace("\r\n", "\n")
    except UnicodeDecodeError:
        job.warn(None, f"{job.mask.path(name)!r} is not UTF-8 text, and is kept as bytes")
        return raw


FORMAT = Format(
    ".json",
    r"\d{8}-\d{6}.*",
    _recognises,
    _load,
    other_files=["latest.json"],
    other_folders=lambda names: ["project-index", "quarantine", "checkpoints"],  # its indexes and old copies
)
