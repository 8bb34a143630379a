"""What a process does about a sync of the log that is missing, or has failed."""

import re

from tests.support import ids, need


def failing_syncs(tmp_path, which):
    injection = f"inject=fdatasync:error=EIO:when={which}"
    return need("strace"), "-f", "-o", tmp_path / "calls", "-e", "trace=fdatasync", "-e", injection


def test_a_write_that_found_its_row_already_there_syncs_it(connect, db, crew, tmp_path):
    connect(durability="normal").create("a")
    strace = need("strace"), "-y", "-o", tmp_path / "calls", "-e", "trace=fdatasync,write"
    crew.start("db = connect(); say(); db.create('a', exist_ok=True); say()", under=strace).finish()
    assert re.search(r"fdatasync\(\d+<[^>]*-wal>", (tmp_path / "calls").read_text().split("ready")[1])


def test_after_a_failed_sync_nobody_writes_until_the_log_is_mended(db, crew, tmp_path):
    db.create("before")
    program = "say(outcome(lambda: connect(durability=args[0]).create(args[0]))); os._exit(0)"
    assert crew.start(program, "full", under=failing_syncs(tmp_path, "1+")).hear() == "StorageError"
    # This one would not sync of its own accord.
    assert crew.start(program, "normal", under=failing_syncs(tmp_path, "1+")).hear() == "StorageError"
    assert ids(db.list()) == ["before"]
    db.create("on a sound disk")
    assert crew.start(program, "normal", under=failing_syncs(tmp_path, "1+")).hear() == "ok"
