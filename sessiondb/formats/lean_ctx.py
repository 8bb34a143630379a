"""lean-ctx's sessions: a JSON file each, with a text snapshot beside it."""

import os
from datetime import datetime
from functools import partial
from typing import Any

from sessiondb import values
from sessiondb.core.loading import Description, SessionLoader
from sessiondb.formats import fields, text
from sessiondb.formats.report import BadInput, Job


def recognises(document: dict[str, Any]) -> bool:
    names = document.keys()
    return names >= {"storage_schema", "view"} or names >= {"id", "version", "started_at", "updated_at"}


def load(job: Job) -> None:
    document = fields.expect(text.document(job.file), dict, "the file's content")
    wrapped = "storage_schema" in document
    record = fields.required(document, "view", dict) if wrapped else document
    envelope = fields.without(document, "view") if wrapped else {}
    scope = fields.optional(record, "project_root", str) or fields.optional(record, "shell_cwd", str) or ""
    job.add(scope, fields.required(record, "id", str), partial(_fill, job, record, envelope))


def _fill(job: Job, record: dict[str, Any], envelope: dict[str, Any], session: SessionLoader) -> None:
    started, updated = _time(record, "started_at"), _time(record, "updated_at")
    updated = updated or started or job.modified_at()
    session.describe(Description(record, started or updated, updated))
    if (snapshot := _snapshot(job, record["id"])) is not None:
        session.put_page("snapshot", snapshot, updated)
    if fields.without(envelope, "storage_schema"):
        session.put_page("envelope", envelope, updated)


def _time(record: dict[str, Any], name: str) -> datetime | None:
    return None if record.get(name) is None else text.parse_time(record[name], name)


def _snapshot(job: Job, id: str) -> str | bytes | None:
    name = f"{id}_snapshot.txt"
    path = os.path.join(os.path.dirname(job.file), name)
    if os.path.basename(name) != name or not os.path.isfile(path):  # an id must not lead to another folder
        return None
    if os.path.getsize(path) > values.MAX_BYTES:
        raise BadInput(f"{job.mask.path(name)!r} is larger than 64 MiB")
    try:
        with text.open_bytes(path) as file:
            raw = file.read()
    except OSError as error:
        raise BadInput(f"cannot read {job.mask.path(name)!r}: {error.strerror}") from None
    try:
        return raw.decode(text.encoding_of(raw)).replace("\r\n", "\n")
    except UnicodeDecodeError:
        job.warn(None, f"{job.mask.path(name)!r} is not UTF-8 text, and is kept as bytes")
        return raw
