"""What differs on Windows. Those tests that can run everywhere do."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from dataclasses import astuple, replace

import psutil
import pytest

from sessiondb import Liveness, StorageError
from tests.support import eventually, ids
from tests.support.cli import COMMAND, spawn

windows_only = pytest.mark.windows_only("the other systems have no such rule")


def open_under(folder):
    """On Windows, the files that anybody has open. Elsewhere, those that this process has."""
    if sys.platform != "win32":
        return [file.path for file in psutil.Process().open_files() if file.path.startswith(str(folder))]
    found = []
    for file in folder.rglob("*"):
        try:
            file.rename(file)
        except PermissionError:
            found.append(str(file))
    return found


def test_every_process_gives_a_process_the_same_id(db, crew):
    owner = crew.sleeper()
    for id in "012345":
        db.create(id, owner=owner.pid)
    code = f"""
        import dataclasses
        say([dataclasses.astuple(sessiondb.ProcessId.of({owner.pid})), connect().delete(args[0], if_owner={owner.pid})])
    """
    assert [crew.start(code, id).hear() for id in "012345"] == [[list(astuple(owner.id)), True]] * 6


@windows_only
def test_what_the_first_release_recorded_is_judged_by_its_start_alone(db, crew):
    child = crew.sleeper()
    old = replace(child.id, boot=str(round(psutil.boot_time() * 1000) + 999))
    db.create("a", owner=old)
    assert old.liveness() is Liveness.ALIVE
    assert db.delete("a", if_owner=child.pid)
    child.kill()
    assert old.liveness() is Liveness.DEAD


@windows_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK", "SIGABRT", "CTRL_C_EVENT", "CTRL_BREAK_EVENT"])
def test_a_signal_that_cannot_be_sent_is_not_said_to_be(crew, name):
    child = crew.sleeper()
    assert not child.id.signal(getattr(signal, name))
    assert child.id.signal(0)
    assert child.process.poll() is None


@pytest.mark.parametrize("durability", ["full", "group", "normal"])
def test_a_closed_store_has_no_file_open(connect, path, durability):
    with connect(durability=durability) as db, db.open("chat", create=True) as chat:
        with db.transaction():
            chat.append("needle")
        assert db.search("needle")
        assert open_under(path.parent)
    assert open_under(path.parent) == []
    shutil.rmtree(path.parent)


def test_a_store_closed_while_another_process_writes_has_no_file_open(db, path, crew):
    db.create("mine")
    writer = crew.ready("db = connect()\nwith db.transaction(): db.create('theirs'); say(); hear()")
    db.close()
    if sys.platform == "win32":  # where the writer's files would count
        writer.kill()
    assert open_under(path.parent) == []
    writer.kill()
    shutil.rmtree(path.parent)


def test_a_directory_goes_with_its_read_only_files(db, path):
    folder = db.directory("a")
    (folder / "objects").mkdir()
    (folder / "objects" / "pack").write_bytes(b"x")
    (folder / "objects" / "pack").chmod(stat.S_IREAD)
    assert db.delete_directory("a")
    assert list(path.parent.rglob("pack")) == []


@windows_only
def test_a_directory_with_an_open_file_is_kept_whole_and_said_to_be(connect, clock):
    db = connect(clock=clock)
    folder = db.directory("a", temporary=True)
    (folder / "notes").write_bytes(b"x")
    with (folder / "log").open("wb"):
        with pytest.raises(StorageError, match="is open"):
            db.delete_directory("a")
        clock.now += 3 * 86_400
        assert db.prune().directories == 0
        assert sorted(os.listdir(folder)) == ["log", "notes"]
    assert db.prune().directories == 1
    assert os.listdir(db.directory("a")) == []


@windows_only
def test_a_batch_files_arguments_stay_text_or_are_refused(db, path, tmp_path):
    (tmp_path / "tool.cmd").write_text("@echo got %1\n")
    options = {"env": {**os.environ, "PATH": f"{tmp_path};{os.environ['PATH']}"}}
    assert spawn(path, "run", "--", "tool", "plain", **options) == (0, "got plain\n", "")
    for argument in ("a&echo", "a|b", "%PATH%", 'a"b', "a>b", "a\nb"):
        outcome = spawn(path, "run", "--", "tool", argument, **options)
        assert ("batch file" in outcome.error(126), outcome.out) == (True, "")
    echo = (sys.executable, "-c", "import sys; print(sys.argv[1])")
    assert spawn(path, "run", "--", *echo, 'a&echo "%PATH%"') == (0, 'a&echo "%PATH%"\n', "")


@pytest.mark.parametrize("durability", ["full", "group"])
@pytest.mark.parametrize("registered", ["before", "after"])
def test_an_exit_handler_can_write(db, crew, durability, registered):
    steps = ["import atexit; atexit.register(lambda: say(outcome(lambda: db.create('last'))))"]
    steps.insert(registered == "before", f"db = connect(durability={durability!r}); db.create('first')")
    assert crew.start("\n".join(steps)).hear() == "ok"
    assert ids(db.list()) == ["last", "first"]


def test_a_closed_pipe_gives_141(db, path):
    db.create("a", data={"text": "x" * 1_000_000})
    with subprocess.Popen([*COMMAND, "--db", path, "dump"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as dump:
        dump.stdout.read(1)
        dump.stdout.close()
        assert dump.wait() == 141, dump.stderr.read()


@windows_only
def test_connecting_asks_no_other_drive(connect, monkeypatch):
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: pytest.fail("it may wait for a lost network drive"))
    assert connect().create("a").id == "a"


def test_a_folder_is_one_scope_if_its_volume_ignores_case(db, tmp_path):
    (tmp_path / "Project").mkdir()
    db.create("a", scope=tmp_path / "Project")
    assert ids(db.list(scope=tmp_path / "project")) == (["a"] if (tmp_path / "project").exists() else [])


def test_a_failed_sync_is_recorded_while_the_gate_is_held_and_mended_by_the_next_write(connect, path, monkeypatch):
    def fail(fd):
        with other.transaction():
            db._core.engine.writer.connection.wal._record_failed_sync()
            assert path.with_name("state.db-gate").stat().st_size
        raise OSError(errno.EIO, "failed")

    db, other = connect(durability="group"), connect(durability="normal")
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="sync"):
        patch.setattr("sessiondb.system.files.flush", fail)
        db.create("a")
    other.create("b")
    assert path.with_name("state.db-gate").stat().st_size == 0


def test_a_command_owns_its_session_until_it_is_killed(db, path, crew):
    command = (sys.executable, "-c", "import os, sys; print(os.getpid(), flush=True); sys.stdin.read()")
    run = crew.command([*COMMAND, "--db", path, "run", "--id", "job", *command])
    pid = run.hear()
    owner = eventually(lambda: db.get("job")).owner
    assert owner.pid in (pid, psutil.Process(pid).ppid())  # on Windows a virtual environment's Python is a launcher
    spawn(path, "run", "--id", "job", *command).error(75)
    assert owner.signal(signal.SIGTERM)
    assert run.process.wait() != 0
    assert db.list(dead=True) == []
    assert spawn(path, "run", sys.executable, "-c", "raise SystemExit(7)").status == 7
    spawn(path, "run", "no-such-program").error(127)
