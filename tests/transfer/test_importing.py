import json
import os
import shutil
import time
from datetime import UTC, datetime

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sessiondb
from sessiondb import Liveness, ProcessId, formats
from sessiondb.cli.transfer import export, import_
from sessiondb.formats import import_files
from sessiondb.transfer import exporting, files
from tests.support import ROOT, bytes_on_disk, ids

SAMPLES = ROOT / "tests" / "samples"
TOOLS = ["chrome-agent", "dure", "lean-ctx"]
BROWSERS = SAMPLES / "chrome-agent" / "sessions.json"
DURE = SAMPLES / "dure" / "1.json"
LEAN = SAMPLES / "lean-ctx" / "sessions" / "20261006-091500u482113p20417s0.json"
ORCHARD = "/home/mira/src/orchard"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "Zoë's [old] files"
    folder.mkdir()
    return folder


def read(file):
    return json.loads(file.read_bytes())


def write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value))
    return file


def browsers(folder, **pids):
    return write(folder / "sessions.json", {"browsers": {n: {"wsEndpoint": "ws:", "pid": p} for n, p in pids.items()}})


def causes(problems):
    return [(os.path.basename(problem.file), problem.line, problem.cause) for problem in problems]


def test_the_public_names_are_documented():
    assert formats.__all__ == [
        "ImportReport",
        "Loss",
        "Problem",
        "RecoveryReport",
        "StandingRule",
        "drop_rule",
        "dump",
        "export_session",
        "import_files",
        "recover",
        "restore",
        "standing_rules",
    ]
    assert all(
        f"`{name}" in (ROOT / "docs/reference/formats.md").read_text(encoding="utf-8") for name in formats.__all__
    )


def test_a_browser_becomes_a_session_timed_by_its_file(db, folder):
    file = shutil.copy(BROWSERS, folder)
    os.utime(file, (0, 1_700_000_000))
    assert import_files(db, file) == ([("", "default"), ("", "attached"), ("", "old_crawl")], [], [], [])
    for name, browser in read(BROWSERS)["browsers"].items():
        session, pid, pages = db.get(name), browser.pop("pid"), browser.pop("pages")
        assert (session.data, dict(session.pages), session.owner) == (browser, pages, pid and ProcessId(pid))
        assert session.created_at == session.updated_at == datetime.fromtimestamp(1_700_000_000, UTC)


def test_a_bad_browser_is_left_out_whole_and_its_secret_is_not_told(db, folder):
    good = {"wsEndpoint": "ws://SECRET"}
    found = {
        "a": {"wsEndpoint": ["ws://SECRET"]},
        "b": {**good, "pages": {"fine": {"targetId": "1"}, "bad": {}}},
        "c": {**good, "pid": "SECRET"},
        "d": "ws://SECRET",
        "good": good,
    }
    report = import_files(db, write(folder / "sessions.json", {"browsers": found, "token": "SECRET"}))
    assert [problem.cause for problem in report.errors + report.warnings] == [
        "browser 'a': wsEndpoint must be a string",
        "browser 'b': targetId of page 'bad' is missing",
        "browser 'c': pid must be a whole number",
        "browser 'd': its record must be an object",
        "field 'token' belongs to no browser, and is left out",
    ]
    assert (ids(db.list()), db.stats().pages) == (["good"], 0)


def test_a_dure_record_keeps_its_supervisor_protocol_and_exact_creation_time(db):
    report = import_files(db, DURE.parent)
    assert (report.imported, report.errors) == ([("", "1"), ("", "4")], [])
    assert causes(report.warnings) == [("2.json", None, "a reservation, not a session; skipped")]
    one, four = db.list()
    assert (one.owner, one.protocol, four.protocol) == (ProcessId(14320), 1, 0)
    assert one.created_at == one.updated_at == datetime(2026, 10, 6, 9, 15, tzinfo=UTC)
    assert {**one.data, "id": 1, "supervisor_pid": 14320, "protocol_version": 1} == read(DURE)


def test_a_dure_record_under_another_number_is_skipped(db, folder):
    report = import_files(db, write(folder / "7.json", read(DURE)))
    assert "its id, 1, differs from the file's name" in report.warnings[0].cause
    assert (causes(report.errors), db.list()) == ([("7.json", None, "holds no session")], [])


def test_a_lean_ctx_session_keeps_its_fields_times_and_snapshot(db):
    assert import_files(db, SAMPLES / "lean-ctx")[1:] == ([], [], [])
    new, old = db.list(scope=ORCHARD)
    assert (new.id, new.data, new.owner) == (LEAN.stem, read(LEAN), None)
    assert new.created_at == datetime(2026, 10, 6, 9, 15, 0, 482113, UTC)
    assert new.updated_at == datetime(2026, 10, 6, 9, 21, 44, 918273, UTC)
    assert dict(new.pages) == {"snapshot": LEAN.with_name(f"{LEAN.stem}_snapshot.txt").read_text(encoding="utf-8")}
    assert dict(old.pages) == {}


def test_a_wrapped_lean_ctx_session_keeps_its_envelope(db, folder):
    view = {**read(LEAN), "project_root": None}
    import_files(db, write(folder / "any.json", {"storage_schema": 2, "journal": [1], "view": view}))
    [session] = db.list(scope=f"{ORCHARD}/tests")
    assert (session.data, dict(session.pages)) == (view, {"envelope": {"storage_schema": 2, "journal": [1]}})


def test_a_snapshot_that_is_not_text_is_kept_as_bytes(db, folder):
    (folder / f"{LEAN.stem}_snapshot.txt").write_bytes(b"caf\xe9")
    assert "kept as bytes" in import_files(db, shutil.copy(LEAN, folder)).warnings[0].cause
    assert db.latest().pages["snapshot"] == b"caf\xe9"


def test_an_id_does_not_fetch_a_snapshot_from_another_folder(db, folder):
    (folder / "private_snapshot.txt").write_text("private")
    import_files(db, write(folder / "sessions" / "a.json", {**read(LEAN), "id": "../private"}))
    assert dict(db.latest().pages) == {}


@pytest.mark.parametrize("spelling", ["T09:15:00z", " 11:15:00+02:00", "T04:15:00-0500", " 09:15:00 UTC"])
def test_a_time_zone_may_be_spelled_any_way(db, folder, spelling):
    import_files(db, write(folder / "a.json", {**read(LEAN), "started_at": "2026-10-06" + spelling}))
    assert db.latest().created_at == datetime(2026, 10, 6, 9, 15, tzinfo=UTC)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(db, connect, folder, encoding):
    for tool in TOOLS:
        shutil.copytree(SAMPLES / tool, folder / tool)
    for file in [*folder.rglob("*.json"), *folder.rglob("*.txt")]:
        text = file.read_text(encoding="utf-8")
        if file.suffix == ".json":
            text = "\n" + json.dumps(json.loads(text), indent="\t", sort_keys=True) + "\n\n"
        file.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    clean = connect(":memory:")
    import_files(clean, *(SAMPLES / tool for tool in TOOLS))
    assert import_files(db, folder).errors == []
    found = [{s.id: (s.scope, s.data, s.owner, dict(s.pages)) for s in store.list()} for store in (db, clean)]
    assert found[0] == found[1] and len(found[0]) == 7


@pytest.mark.parametrize("format", [None, "pi", "claude-code", "codex"])
def test_lines_that_end_in_cr_alone_are_refused_by_name(db, folder, format):
    header = {"type": "session", "version": 3, "id": "a", "cwd": "/"}
    (folder / "a.jsonl").write_bytes(f'{json.dumps(header)}\r{{"type": "message"}}\r'.encode())
    report = import_files(db, folder / "a.jsonl", format=format)
    assert ([error.cause for error in report.errors], db.list()) == (
        ["its lines end in CR alone; convert them to LF or CRLF"],
        [],
    )


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
extras = st.dictionaries(st.text().map("x".__add__), scalars | st.lists(scalars, max_size=2), max_size=3)


@settings(max_examples=20)
@given(extras)
def test_unknown_fields_are_kept(db, folder, extra):
    for session in db.list():  # of the example before
        session.delete()
    write(folder / "sessions.json", {"browsers": {"a": {"wsEndpoint": "ws:", **extra}}})
    for sample in (DURE, LEAN):
        write(folder / sample.name, {**read(sample), **extra})
    import_files(db, folder, again=True)
    assert [{name: session.data[name] for name in extra} for session in db.list()] == [extra] * 3


def test_whatever_a_field_holds_the_import_reports_rather_than_raises(connect, folder):
    db, browser = connect(":memory:"), read(BROWSERS)["browsers"]["default"]
    for odd in (None, True, -1, 10**30, 1.5, "", "\ud800\0", [], {"a": 1}):
        for name in browser:
            write(folder / name / "sessions.json", {"browsers": {name: {**browser, name: odd}}})
        for name in read(DURE):
            write(folder / name / "1.json", {**read(DURE), name: odd})
        for name in ("id", "started_at", "project_root", "storage_schema"):
            write(folder / name / LEAN.name, {**read(LEAN), name: odd})
        for file in folder.glob("*/*"):
            report = import_files(db, file, local_pids=True, again=True)
            assert len(report.imported) + len(report.errors) == 1
            assert all(db.delete(id, scope=scope) or db.prune() for scope, id in report.imported)


def test_importing_again_changes_neither_the_store_nor_the_sources(db):
    paths = [SAMPLES / tool for tool in TOOLS]
    sources = bytes_on_disk(*paths)
    db.create("default", data={"mine": True})
    first = import_files(db, *paths)
    before = [(s.uid, s.revision) for s in db.list()]
    again = import_files(db, *paths)
    assert (first.existing, db.get("default").data) == ([("", "default")], {"mine": True})
    assert [name.file for name in first.existing] == [str(SAMPLES / "chrome-agent" / "sessions.json")]
    assert (again.imported, sorted(again.existing)) == ([], sorted(first.imported + first.existing))
    assert ([(s.uid, s.revision) for s in db.list()], bytes_on_disk(*paths)) == (before, sources)


def test_bad_files_are_reported_by_line_and_cause_and_stop_nothing(db, folder):
    (folder / "0.json").write_text('{\n"kind": "published",\n"pipe_name": SECRET')
    (folder / "2.json").write_bytes(b'{"caf\xe9": 1}')
    (folder / "3.json").write_text("")
    (folder / "4.json").write_text("[" * 100_000)
    write(folder / "5.json", {"kind": "published", "id": 5})
    write(folder / "6.json", {**read(LEAN), "updated_at": "2026-10-06T09:15:00"})
    shutil.copy(BROWSERS, folder)
    report = import_files(db, absent := folder / "absent", folder)
    with pytest.raises(FileNotFoundError) as missing:
        absent.stat()
    assert len(report.imported) == 3
    assert causes(report.errors) == [
        ("absent", None, f"cannot be read: {missing.value.strerror}"),
        ("0.json", 3, "not valid JSON (Expecting value) at column 14"),
        ("2.json", 1, "not UTF-8 text at column 6"),
        ("3.json", None, "the file is empty"),
        ("4.json", 1, "not valid JSON (nested too deeply)"),
        ("5.json", None, "supervisor_pid is missing"),
        ("6.json", None, "updated_at has no time zone; add Z if it is UTC"),
    ]


@pytest.mark.posix_only("Windows has no FIFOs or ordinary links")
def test_what_tools_keep_beside_their_sessions_is_passed_over(db, folder):
    shutil.copy(BROWSERS, folder)
    write(folder / "settings.json", {"theme": "dark"})
    for name in ("latest.json", ".hidden.json", "1.json.tmp", "1.claim"):
        (folder / name).write_text("{")
    for name in ("quarantine", "checkpoints", "project-index", "browsers", "node_modules"):
        write(folder / name / LEAN.name, read(LEAN))
    os.mkfifo(folder / "9.json")
    (folder / "loop").symlink_to(folder)
    assert import_files(db, folder) == ([("", "default"), ("", "attached"), ("", "old_crawl")], [], [], [])


@pytest.mark.posix_only("Windows has no FIFOs or ordinary links")
def test_a_path_without_a_session_is_an_error_that_says_so(db, path, folder, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    report = import_files(db, folder, write(folder / "settings.json", {}), tmp_path / "pipe", path)
    assert [problem.cause for problem in report.errors] == [
        "holds no session",
        f"holds no session in a known format ({', '.join(files.NAMES)})",
        "not a regular file; save what it holds to one first",
        "a file of the store itself",
    ]


def test_a_format_is_forced_on_a_file_and_selects_in_a_folder(db, folder):
    assert import_files(db, write(folder / "a.txt", {"id": "a"}), format="lean-ctx").imported == [("", "a")]
    assert import_files(db, DURE, format="chrome-agent").errors[0].cause == "browsers is missing"
    assert import_files(db, SAMPLES, format="dure").imported == [("", "1"), ("", "4")]
    assert import_files(db, DURE.parent, format="pi").errors[0].cause == "holds no pi session"
    with pytest.raises(sessiondb.InvalidInputError, match="format must be one of"):
        import_files(db, DURE, format="csv")


def test_a_file_past_the_limit_is_refused_unread(db, folder):
    file = folder / "sessions.json"
    file.write_text("{\n")
    os.truncate(file, 2**30)
    assert import_files(db, file, format="chrome-agent").errors[0].cause == "the file is larger than 128 MiB"


def test_a_failure_of_the_store_raises(db, connect):
    with pytest.raises(sessiondb.StorageError, match="read-only"):
        import_files(connect(readonly=True), BROWSERS)


def test_progress_runs_from_nothing_to_all_and_writers_get_in_between(db, connect):
    other, calls = connect(timeout=0.1), []

    def progress(done, total):
        calls.append((done, total))
        other.create()

    import_files(db, BROWSERS, DURE, progress=progress)
    first, total = BROWSERS.stat().st_size, BROWSERS.stat().st_size + DURE.stat().st_size
    assert calls == [(0, total), (first, total), (total, total)]


def test_imported_owners_are_unknown_and_never_pruned(db, folder, dead):
    import_files(db, browsers(folder, live=os.getpid(), gone=dead.pid))
    assert db.prune().sessions == []
    assert [session.owner.liveness() for session in db.list()] == [Liveness.UNKNOWN] * 2


def test_local_pids_become_the_processes_that_have_them(db, folder, dead):
    import_files(db, browsers(folder, live=os.getpid(), gone=dead.pid, impossible=0), local_pids=True)
    assert (db.get("live").owner, db.get("impossible").owner) == (ProcessId.current(), ProcessId(0))
    assert db.get("gone", dead=True).owner.pid == dead.pid
    assert db.prune().sessions == [("", "gone")]


def test_a_process_younger_than_the_file_is_not_taken_for_its_owner(db, folder):
    file = browsers(folder, reused=os.getpid())
    os.utime(file, (0, psutil.Process().create_time() - 60))
    assert "left unknown" in import_files(db, file, local_pids=True).warnings[0].cause
    assert db.get("reused").owner == ProcessId(os.getpid())


@pytest.mark.parametrize(("off_by", "verdict"), [(0, Liveness.ALIVE), (60, Liveness.UNKNOWN), (-60, Liveness.UNKNOWN)])
def test_a_supervisor_is_known_by_its_creation_time(db, folder, off_by, verdict):
    filetime = round((psutil.Process().create_time() + off_by + 11_644_473_600) * 10**7)
    supervisor = {"supervisor_pid": os.getpid(), "supervisor_creation_time": filetime}
    record = {**read(DURE), **supervisor, "started_at_unix_ms": int(time.time() * 1000)}
    import_files(db, write(folder / "1.json", record), local_pids=True)
    session = db.get("1")
    assert (session.owner.pid, session.owner.liveness()) == (os.getpid(), verdict)
    assert session.data["supervisor_creation_time"] == filetime


def test_the_command_offers_every_format():
    def choices(command):
        return next(list(option.type.choices) for option in command.params if option.name == "format")

    assert (choices(import_), choices(export)) == (files.NAMES, list(exporting.FORMATS))
