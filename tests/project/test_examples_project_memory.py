"""examples/project_memory.py, as real processes."""

import signal
import subprocess
import sys

import pytest

from tests.support import ROOT, bytes_on_disk, eventually

COMMAND = [sys.executable, "-W", "error", ROOT / "examples" / "project_memory.py"]
TOKEN = "ghp" + "_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.fixture
def garden(tmp_path, path, db, monkeypatch):
    monkeypatch.setenv("SESSIONDB", str(path))
    (tmp_path / "garden" / ".sessiondb").mkdir(parents=True)
    return tmp_path / "garden"


def run(*arguments, notes="", **options):
    return subprocess.run([*COMMAND, *arguments], input=notes, capture_output=True, text=True, **options)


def recalled(*arguments, **options):
    done = run(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return [line.removeprefix("- ") for line in done.stdout.splitlines()[1:]]


def started(crew, project):
    process = crew.command([*COMMAND, project]).process
    assert process.stdout.readline().startswith("Session ")
    return process


def type_in(process, text):
    process.stdin.write(text)
    process.stdin.flush()


def stored(db, project):
    return list(db.latest(scope=project).pages.values())


def test_each_project_resumes_its_own_latest_session(garden, tmp_path, db):
    assert recalled(garden, notes="old\n") == []
    assert recalled(garden, "--new", notes="sow\n\nwater\n") == []
    assert recalled(tmp_path, notes="elsewhere\n") == []
    db.create("another program's", scope=garden)
    assert recalled(cwd=garden) == ["sow", "water"]


def test_secrets_and_what_the_project_stops_never_reach_the_disk(garden, path):
    (garden / ".sessiondb" / "policy.toml").write_text("redact.customer = 'CUST-\\d+'\nrefuse.plans = 'merger'")
    done = run(garden, notes=f"use {TOKEN}\nthe merger is on\ncall CUST-7\n")
    assert (done.returncode, done.stderr.count("Not kept: the policy's rule 'plans'")) == (0, 1)
    key, customer = recalled(garden)
    assert key.startswith("use [REDACTED:")
    assert customer == "call [REDACTED:customer]"
    assert [text for text in (TOKEN, "merger", "CUST-7") if text.encode() in bytes_on_disk(path.parent)] == []


def test_two_at_once_autosave_and_keep_both_their_notes_though_they_are_killed(garden, crew, db):
    one, other = started(crew, garden), started(crew, garden)
    type_in(one, "a\nb\nc\n")
    type_in(other, "d\n")  # too few to count, so it is the time that saves this one
    eventually(lambda: len(stored(db, garden)) == 4)
    one.kill(), other.kill()
    assert sorted(recalled(garden)) == ["a", "b", "c", "d"]


@pytest.mark.posix_only("Windows sends no signal to one process")
def test_ctrl_c_ends_it_quietly(garden, crew, db):
    type_in(process := started(crew, garden), "a\nb\nc\n")
    eventually(lambda: stored(db, garden) == ["a", "b", "c"])
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0


def test_what_is_no_project_is_refused_at_once(garden, db):
    done = run(garden / "missing", notes="lost\n")
    assert (done.returncode, done.stdout, db.list()) == (1, "", [])
    assert "existing directory" in done.stderr
