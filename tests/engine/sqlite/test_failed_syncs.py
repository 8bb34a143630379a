"""What a process does about a sync of the log that is missing, or has failed."""

import errno
import re

import pytest

from sessiondb import StorageError
from sessiondb.system import files
from tests.support import ids, need


def failing_syncs(tmp_path, which):
    calls = "fdatasync,fsync"  # which of them SQLite uses depends on its build
    injection = f"inject={calls}:error=EIO:when={which}"
    return need("strace"), "-f", "-o", tmp_path / "calls", "-e", f"trace={calls}", "-e", injection


@pytest.mark.linux_only("it uses strace")
@pytest.mark.parametrize("durability", ["full", "group"])
def test_a_write_that_found_its_row_already_there_syncs_it(connect, db, crew, tmp_path, durability):
    connect(durability="normal").create("a")
    strace = need("strace"), "-y", "-o", tmp_path / "calls", "-e", "trace=fdatasync,write"
    program = "db = connect(durability=args[0]); say(); db.create('a', exist_ok=True); say()"
    crew.start(program, durability, under=strace).finish()
    assert re.search(r"fdatasync\(\d+<[^>]*-wal>", (tmp_path / "calls").read_text(encoding="utf-8").split("ready")[1])


@pytest.mark.linux_only("it uses strace")
@pytest.mark.parametrize("durability", ["full", "group"])
def test_after_a_failed_sync_nobody_writes_until_the_log_is_mended(db, crew, tmp_path, durability):
    db.create("before")
    program = "say(outcome(lambda: connect(durability=args[0]).create(args[0]))); os._exit(0)"
    assert crew.start(program, durability, under=failing_syncs(tmp_path, "1+")).hear() == "StorageError"
    # This one would not sync of its own accord.
    assert crew.start(program, "normal", under=failing_syncs(tmp_path, "1+")).hear() == "StorageError"
    assert ids(db.list()) == (["group", "before"] if durability == "group" else ["before"])
    db.create("on a sound disk")
    assert crew.start(program, "normal", under=failing_syncs(tmp_path, "1+")).hear() == "ok"


@pytest.mark.linux_only("it uses strace")
@pytest.mark.parametrize("write", ["db.create('a')", "with db.transaction(): db.create('a'); db.create('b')"])
def test_a_group_write_syncs_once_after_leaving_the_gate_and_before_it_returns(db, crew, tmp_path, write):
    db.create("so that the log has begun")
    strace = need("strace"), "-y", "-o", tmp_path / "calls", "-e", "trace=fdatasync,flock,write"
    crew.start(f"db = connect(durability='group'); say()\n{write}\nsay()", under=strace).finish()
    calls = (tmp_path / "calls").read_text(encoding="utf-8").split("ready")[1]
    assert re.findall(r"-gate>, (LOCK_..)|(fdatasync)", calls) == [("LOCK_EX", ""), ("LOCK_UN", ""), ("", "fdatasync")]


@pytest.mark.linux_only("it uses strace")
def test_a_claim_whose_sync_failed_is_not_kept(db, crew, tmp_path):
    db.create("a")
    child = crew.start(
        """
        db = connect(durability="group")
        try:
            db.open("a")
        except sessiondb.StorageError:
            say(outcome(lambda: db.open("a").close()))
    """,
        under=failing_syncs(tmp_path, "1"),
    )
    assert child.hear() == "ok"


@pytest.mark.linux_only("it uses strace")
def test_a_group_write_is_not_acknowledged_if_anothers_sync_failed_meanwhile(connect, db, crew, tmp_path, monkeypatch):
    db.create("before")
    program = "say(outcome(lambda: connect(durability='group').create())); os._exit(0)"

    def flush_after_theirs(fd, flush=files.flush):
        monkeypatch.setattr(files, "flush", flush)
        assert crew.start(program, under=failing_syncs(tmp_path, "1+")).hear() == "StorageError"
        flush(fd)

    mine = connect(durability="group")
    monkeypatch.setattr(files, "flush", flush_after_theirs)
    with pytest.raises(StorageError, match="another process has failed to sync"):
        mine.create("behind the hole")


def test_a_draft_whose_sync_failed_does_not_conflict_with_itself(connect, db, monkeypatch):
    draft, flushed = connect(durability="group").draft(), []

    def flush_but_the_first(fd, flush=files.flush):
        flushed.append(fd)
        if len(flushed) == 1:
            raise OSError(errno.EIO, "made to fail")
        flush(fd)

    draft.add("a").pages["p"] = 1
    monkeypatch.setattr(files, "flush", flush_but_the_first)
    with pytest.raises(StorageError):
        draft.save()
    draft.save()  # it has nothing to write, but must not return before that is durable
    assert len(flushed) > 1
    draft["a"].pages["p"] = 2
    draft.save()
    assert db.get("a").pages["p"] == 2
