"""Props for the tests of pi's files, among them a model of how pi reads version 4."""

import contextlib
import io
import json
from pathlib import Path

import pytest

import sessiondb
from sessiondb.formats import export_session, import_files
from tests.support import Clock

SAMPLES = Path(__file__).parents[1] / "samples" / "pi"
V4_SAMPLES = ["linear", "torn-tail", "fork-tree", "fork-branch", "header-only", "lone-surrogate"]
TIME = "2026-01-02T03:04:05.006Z"
V3_HEADER = {"type": "session", "version": 3, "id": "s", "timestamp": TIME, "cwd": "/garden"}
V4_HEADER = {"v": 4, "kind": "header", "id": "s", "storageVersion": 1, "createdAt": 1000, "cwd": "/garden"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for a module, as making it costs more than a test. Its times are whole seconds, which no export cuts."""
    path = tmp_path_factory.mktemp("store") / "state.db"
    with sessiondb.connect(path, durability="normal", auto_prune=False, clock=Clock()) as db:
        yield db


@contextlib.contextmanager
def borrowed(db):
    try:
        yield db
    finally:
        for session in db.list(dead=True):
            db.delete(session.id, scope=session.scope)
        with db._core.engine.transaction() as tx:  # or the next test's imports would pass over those
            tx.execute("DELETE FROM sources")


def sample(name):
    return SAMPLES / name / "session.jsonl"


def expected(name):
    return json.loads((SAMPLES / name / "expected.json").read_bytes())


def parsed(content):
    return [json.loads(line) for line in content.split(b"\n")[:-1]]


def write(path, *lines):
    """A line is a record, or bytes that are written as they are."""
    path.write_bytes(b"".join(line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n" for line in lines))
    return path


def imported(db, path):
    """The session, and the warnings as (line, cause)."""
    report = import_files(db, path, again=True)  # an earlier session of that name may have been deleted
    assert report.errors == []
    [(scope, id)] = report.imported
    return db.get(id, scope=scope), [(warning.line, warning.cause) for warning in report.warnings]


def exported(db, session, format):
    """The lines, and the losses."""
    file = io.BytesIO()
    losses = export_session(db, session.id, file, format=format, scope=session.scope)
    return parsed(file.getvalue()), losses


def without(record, *names):
    return {name: value for name, value in record.items() if name not in names}


def user(text):
    return {"role": "user", "content": text, "timestamp": 1}


def node(id, parent, type="message", **fields):
    fields = {"message": user(id), **fields} if type == "message" else fields
    fields = {"summary": "So far", **fields} if type in ("compaction", "branch_summary") else fields
    return {"type": type, "id": id, "parentId": parent, "timestamp": TIME, **fields}


def entry(seq, id, parent, type="message", **fields):
    return node(id, parent, type, **fields) | {"kind": "entry", "seq": seq, "timestamp": 2000}


def value(seq, namespace, key, value):
    return {"kind": "value", "op": "set", "seq": seq, "namespace": namespace, "key": key, "value": value}


def replayed(lines):
    """The live records of a version 4 file in order, and its next seq. Asserts what pi requires of it."""
    header, *transactions = lines
    live, entries, ids, last = [], {None}, set(), 0
    for record in (record for line in transactions for record in (line if isinstance(line, list) else [line])):
        assert record["seq"] > last
        last = record["seq"]
        if record["kind"] in ("entry", "usage"):
            assert record["id"] not in ids
            ids.add(record["id"])
        if record["kind"] == "entry":
            assert record["parentId"] in entries
            assert record["timestamp"] >= 0
            entries.add(record["id"])
        if record["kind"] == "value" or record.get("op") == "delete":
            live = [old for old in live if any(old.get(name) != record[name] for name in ("kind", "namespace", "key"))]
        if record.get("op") != "delete":
            live.append(record)
    return live, max(last + 1, header.get("nextSeq", 1))


def values_of(lines):
    live, _ = replayed(lines)
    return {(record["namespace"], record["key"]): record["value"] for record in live if record["kind"] == "value"}


def entries_of(lines):
    return [record for record in replayed(lines)[0] if record["kind"] == "entry"]
