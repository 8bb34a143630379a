"""import, export, dump and restore. What each format keeps is tested with the library."""

import json
import os
import re
import shutil

import pytest

import sessiondb
from sessiondb import Liveness, NotFoundError
from tests.support import ROOT, by_hand, has_mode
from tests.support.cli import call, shell, spawn

SAMPLES = ROOT / "tests" / "samples"
HOSTILE = "\x1b]0;title\x07\x9b31m\u202e\u2066\r\n\x7f\u2028é\U0001f345"
ERASE_LINE = "\x1b[2K"
EXPORT = ["export", "chat", "--format", "json"]
WRITERS = pytest.mark.parametrize("command", [EXPORT, ["dump"]], ids=["export", "dump"])


def pi(case):
    return SAMPLES / "pi" / case / "session.jsonl"


def pi_name(case):
    header = json.loads(pi(case).read_bytes().splitlines()[0])
    return header["cwd"], header["id"]


def browsers(folder, name, **fields):
    (file := folder / "sessions.json").write_text(
        json.dumps({"browsers": {name: {"wsEndpoint": "ws://localhost/", "pages": {}, **fields}}})
    )
    return file


@pytest.fixture
def chat(db):
    session = db.create("chat", data={HOSTILE: HOSTILE})
    session.append({"message": {"role": "user", "content": HOSTILE}})
    session.pages["icon"] = b"\xff"
    return session


def test_import_creates_the_store_and_importing_again_is_a_success(path, connect):
    scope, id = pi_name("linear")
    name = f"session {id!r} in scope {scope!r}"
    first = call(path, "import", pi("linear"))
    assert first == (0, f"Imported {name}\nImported 1 session and skipped 0, with 0 warnings and 0 errors.\n", "")
    before = connect().get(id, scope=scope)
    again = call(path, "import", pi("linear"))
    assert (again.status, again.err) == (0, "")
    assert again.out.splitlines() == [
        f"Skipped {name} from {str(pi('linear'))!r}: the name is taken",
        "Imported 0 sessions and skipped 1, with 0 warnings and 0 errors.",
    ]
    assert [(s.uid, s.revision) for s in connect().list()] == [(before.uid, before.revision)]


@pytest.mark.parametrize(("tool", "sessions"), [("dure", 2), ("lean-ctx", 2)])
def test_import_takes_a_tools_whole_folder(path, db, tool, sessions):
    assert call(path, "import", SAMPLES / tool).status == 0
    assert len(db.list()) == sessions


def test_a_warning_names_file_and_line_and_is_no_failure(path):
    outcome = call(path, "import", file := pi("torn-tail"))
    assert outcome.error(0).startswith(f"sessiondb: warning: {file}, line {len(file.read_bytes().splitlines())}: ")
    assert outcome.out.endswith("Imported 1 session and skipped 0, with 1 warning and 0 errors.\n")


def test_bad_files_are_named_and_fail_the_import_but_do_not_stop_it(path, db, tmp_path):
    outcome = call(path, "import", pi("corrupt-middle"), tmp_path / "missing", pi("v3-cli"))
    assert outcome.status == 1
    assert outcome.out.endswith("Imported 1 session and skipped 0, with 0 warnings and 2 errors.\n")
    assert re.search(rf"^sessiondb: error: {re.escape(str(pi('corrupt-middle')))}, line \d+: not", outcome.err, re.M)
    assert f"sessiondb: error: {tmp_path / 'missing'}: " in outcome.err
    assert [(session.scope, session.id) for session in db.list()] == [pi_name("v3-cli")]


@pytest.mark.every_engine
@pytest.mark.parametrize(("arguments", "status", "told"), [
    (["restore", "missing"], 3, "there is no dump"),
    (["restore", "."], 1, "not a regular file"),
    (["restore", "cut"], 1, "truncated"),
    (["restore", pi("linear")], 1, "dump"),
    (["restore", "whole", "--policy", "policy.toml"], 1, "the policy's rule"),
    (["import", "missing", "nor this"], 1, "nor this: cannot be read"),
    (["import", ""], 2, "empty"),
    (["import", "folder"], 1, "holds no session"),
    (["import", "cut"], 1, "truncated"),
    (["import", pi("corrupt-middle")], 1, "not valid JSON"),
    (["import", pi("future-version")], 1, "version"),
])  # fmt: skip
def test_a_command_that_brings_no_session_in_makes_no_store(
    target, connect, tmp_path, monkeypatch, arguments, status, told
):
    monkeypatch.chdir(tmp_path)
    lines = shutil.copy(SAMPLES / "dump" / "version-1.jsonl", tmp_path / "whole").read_bytes().splitlines(True)
    (tmp_path / "cut").write_bytes(b"".join(lines[:-1]))
    (tmp_path / "folder").mkdir()
    (tmp_path / "policy.toml").write_text("refuse.all = '.'")
    before = set(tmp_path.iterdir())
    outcome = call(target, *arguments)
    assert (outcome.status, outcome.err.count(told) > 0) == (status, True), outcome.err
    assert set(tmp_path.iterdir()) == before
    with pytest.raises(NotFoundError):
        connect(readonly=True)


def test_one_good_file_after_bad_ones_makes_the_store_and_each_error_is_told_once(path, connect, tmp_path):
    outcome = call(path, "import", tmp_path / "missing", pi("linear"))
    assert "missing: cannot be read" in outcome.error(1)
    assert len(connect().list()) == 1


def test_a_dump_too_large_to_try_in_memory_is_restored_whole(path, db, connect, tmp_path, monkeypatch):
    monkeypatch.setattr("sessiondb.cli.transfer._LARGEST_TRIAL", 200_000)
    db.create("long").extend(["x" * 1000] * 500)
    call(path, "dump", "-o", file := tmp_path / "dump")
    assert call(other := tmp_path / "other.db", "restore", file).status == 0
    assert list(connect(other).get("long").entries()) == list(db.get("long").entries())


def test_a_dump_that_is_cut_after_its_trial_is_checked_again(path, db, connect, tmp_path, monkeypatch):
    db.create("a"), db.create("b")
    call(path, "dump", "-o", file := tmp_path / "dump")
    other, real_connect = tmp_path / "other.db", sessiondb.connect

    def cut_before_creating(target, **options):
        if target == str(other) and not options.get("readonly"):
            file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))
        return real_connect(target, **options)

    monkeypatch.setattr(sessiondb, "connect", cut_before_creating)
    assert "truncated" in call(other, "restore", file).error(1)
    assert connect(other).list() == []


def test_a_dump_takes_labels(path, db):
    db.create("hers", labels={"user": "ada"}), db.create("his", labels={"user": "ben"})
    dumped = call(path, "dump", "--label", "user=ada").out
    assert ('"hers"' in dumped, '"his"' in dumped) == (True, False)


def test_an_empty_dump_restores_to_an_empty_store(path, db, connect, tmp_path):
    call(path, "dump", "-o", file := tmp_path / "dump")
    assert call(other := tmp_path / "other.db", "restore", file).status == 0
    assert connect(other, readonly=True).list() == []


def test_format_overrides_detection(path, db):
    assert call(path, "import", pi("linear"), "--format", "dump").status == 1
    assert db.list() == []


@pytest.mark.parametrize(("options", "liveness"), [([], Liveness.UNKNOWN), (["--local-pids"], Liveness.ALIVE)])
def test_imported_pids_are_this_machines_only_when_told(path, db, tmp_path, options, liveness):
    assert call(path, "import", browsers(tmp_path, "b", pid=os.getpid()), *options).status == 0
    assert db.get("b").owner.liveness() is liveness


def test_import_prunes_nothing_and_migrates_nothing(path, db, dead):
    db.create("over", owner=dead)
    assert call(path, "import", pi("linear")).status == 0
    assert db.get("over", dead=True)
    by_hand(path, "UPDATE alembic_version SET version_num = '0001'")
    assert "sessiondb migrate" in call(path, "import", pi("v3-cli")).error(1)


def test_progress_is_shown_on_a_terminal_and_then_erased(path, monkeypatch):
    monkeypatch.setattr("sessiondb.cli.output._PROGRESS_DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    outcome = call(path, "import", pi("linear"), terminal=True)
    *_, last, after = outcome.err.split(ERASE_LINE)
    assert re.fullmatch(r"Importing \S+ 100% \S+ 5.7/5.7 KiB\s+", re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", last))
    assert (after, "\x1b" in outcome.out) == ("", False)
    assert call(path, "import", pi("v3-cli")).err == ""


def test_a_quick_job_shows_no_progress(path, monkeypatch):
    monkeypatch.setattr("sessiondb.cli.output._PROGRESS_DELAY", 3600)
    assert call(path, "import", pi("linear"), terminal=True).err == ""


def test_an_imports_names_cannot_send_control_sequences(path, tmp_path):
    shutil.copy(pi("corrupt-middle"), bad := tmp_path / "\u202e\x9b.jsonl")
    outcome = call(path, "import", browsers(tmp_path, HOSTILE), bad)
    assert "202e" in outcome.out and "202e" in outcome.err
    assert (outcome.out + outcome.err).replace("\n", "").isprintable()


@pytest.mark.parametrize(("case", "format"), [("v3-cli", "pi"), ("linear", "pi-v4")])
def test_an_export_imports_as_the_same_history(path, db, connect, tmp_path, case, format):
    scope, id = pi_name(case)
    call(path, "import", pi(case))
    export = ["export", id, "--scope", scope, "--format", format]
    assert call(path, *export, "-o", file := tmp_path / "out.jsonl") == (0, "", "")
    assert call(path, *export).out.encode() == call(path, *export, "-o", "-").out.encode() == file.read_bytes()
    assert call(other := tmp_path / "other.db", "import", file).status == 0
    original = list(db.get(id, scope=scope).entries(None))
    assert list(connect(other).get(id, scope=scope).entries(None)) == original != []


def test_export_tells_on_stderr_what_the_format_could_not_hold(path, chat):
    outcome = call(path, "export", "chat", "--format", "pi")
    assert outcome.status == 0
    assert re.search(r"^sessiondb: warning: .*page", outcome.err, re.M)
    assert json.loads(outcome.out.split("\n")[0])["version"] == 3


def test_export_of_a_missing_session_names_its_scope_and_writes_nothing(path, db, tmp_path):
    db.create("chat", scope="shop")
    assert "scope 'shop', so pass --scope" in call(path, *EXPORT, "-o", tmp_path / "out").error(3)
    assert not (tmp_path / "out").exists()


def test_export_saves_a_dead_owners_session(path, db, dead):
    db.create("chat", owner=dead).append("last words")
    assert "last words" in call(path, *EXPORT).out


def test_a_dump_restores_to_a_new_store_and_a_truncated_one_does_not(path, chat, tmp_path):
    (whole := tmp_path / "whole").write_bytes(call(path, "dump").out.encode())
    (cut := tmp_path / "cut").write_bytes(b"".join(whole.read_bytes().splitlines(keepends=True)[:-1]))
    other = tmp_path / "other.db"
    assert str(cut) in call(other, "restore", cut).error(1)
    assert list(tmp_path.glob("other.db*")) == []
    restored = call(other, "restore", whole)
    assert restored == (
        0,
        "Restored session 'chat'\nRestored 1 session and skipped 0, with 0 warnings and 0 errors.\n",
        "",
    )
    assert call(other, "show", "chat", "--json").json == call(path, "show", "chat", "--json").json


@pytest.mark.parametrize("command", [EXPORT, [*EXPORT[:3], "pi"], [*EXPORT[:3], "pi-v4"], ["dump"]], ids=" ".join)
def test_a_terminal_gets_the_same_json_without_stored_controls(path, chat, command):
    def documents(text):
        return [json.loads(line) for line in text.split("\n")[:-1]]

    piped, shown = call(path, *command).out, call(path, *command, terminal=True).out
    assert re.fullmatch(r"[ -~\n]*", shown)
    assert json.dumps(HOSTILE) in shown
    assert documents(shown) == documents(piped)


@WRITERS
def test_a_file_is_private_and_is_replaced_only_by_force(path, chat, tmp_path, command):
    (file := tmp_path / "out").write_text("mine")
    assert "pass --force" in call(path, *command, "-o", file).error(1)
    assert file.read_text(encoding="utf-8") == "mine"
    assert call(path, *command, "-o", file, "--force") == (0, "", "")
    assert chat.uid in file.read_text(encoding="utf-8")
    assert has_mode(file, 0o600)


@pytest.mark.posix_only("Windows has no FIFOs or ordinary links")
@WRITERS
def test_not_even_force_writes_one_of_the_stores_own_files(path, db, chat, tmp_path, command):
    db.directory("chat")
    (tmp_path / "link").symlink_to(path)
    (tmp_path / "folder").symlink_to(path.parent)
    own = sorted(path.parent.iterdir())
    inodes = [file.stat().st_ino for file in own]
    for file in (
        *own,
        f"{path}-journal",
        f"{path}.0001-1-a.backup",
        tmp_path / "link",
        tmp_path / "folder" / path.name,
    ):
        assert "the store's own files" in call(path, *command, "-o", file, "--force").error(1)
    assert [file.stat().st_ino for file in sorted(path.parent.iterdir())] == inodes
    assert call(path, *command, "-o", f"{path}-export.json").status == 0


@pytest.mark.posix_only("Windows has no FIFOs or ordinary links")
@WRITERS
def test_force_replaces_no_pipe_folder_or_link(path, chat, tmp_path, command):
    os.mkfifo(pipe := tmp_path / "pipe")
    for file in (pipe, tmp_path, f"{tmp_path}/new/", ""):
        assert "not a regular file" in call(path, *command, "-o", file, "--force").error(1)
    (link := tmp_path / "link").symlink_to("real")
    assert call(path, *command, "-o", link, "--force").status == 0
    assert pipe.is_fifo() and link.is_symlink() and (tmp_path / "real").is_file()


@pytest.mark.posix_only("it uses a POSIX shell")
def test_a_dump_that_cannot_be_written_is_a_failure(path, chat):
    assert "cannot write the output" in spawn(path, "dump", under=shell('"$@" >&-')).error(1)
