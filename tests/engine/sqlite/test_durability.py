"""What returned stays, what failed leaves the store usable, and every wait ends."""

import gc
import itertools
import logging
import os
import re
import signal
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

from sessiondb import BusyError, StorageError
from sessiondb.errors import log_event
from tests.support import eventually, ids, need, unshare

IN_TRANSACTION = "db = connect()\nwith db.transaction(): db.create('theirs'); say(); hear()"


def queue_is_held(path):
    inode = os.stat(f"{path}-queue").st_ino
    with open("/proc/locks") as locks:
        return any(f":{inode} " in line for line in locks)


@pytest.mark.parametrize("durability", ["full", "group", "normal"])
def test_a_write_that_returned_survives_a_kill(db, crew, durability):
    pages = db.create("a").pages
    for kill_after in (1, 7, 40):
        writer = crew.start(f"""
            db = connect(durability="{durability}")
            pages = db.get("a").pages
            while True:
                with db.transaction():
                    pages["one"] = pages["other"] = n = pages.get("one", 0) + 1
                say(n)
        """)
        heard = [writer.hear() for _ in range(kill_after)]
        writer.kill()
        acknowledged = max([*heard, *map(int, writer.process.stdout)])
        assert acknowledged <= pages["one"] == pages["other"] <= acknowledged + 1
    assert db.check() == []


def traced(crew, tmp_path, code):
    log = tmp_path / "calls"
    calls = "trace=fsync,fdatasync,pwrite64,write"
    crew.start(code, under=(need("strace"), "-f", "-y", "-o", log, "-e", calls)).finish()
    return log.read_text(encoding="utf-8").splitlines()


@pytest.mark.linux_only("it uses strace")
@pytest.mark.parametrize(("durability", "synced"), [("full", True), ("group", True), ("normal", False)])
def test_full_durability_syncs_before_each_write_returns(db, crew, tmp_path, durability, synced):
    calls = traced(
        crew,
        tmp_path,
        f"""
        pages = connect(durability="{durability}").create("a").pages
        for n in range(4):
            say(); pages["p"] = n
        say()
    """,
    )
    between_writes = "\n".join(calls).split("ready")[1:-1]
    last_on_wal = [re.findall(r"(\w+)\(\d+<[^>]*-wal>", part)[-1] for part in between_writes]
    assert [call.endswith("sync") for call in last_on_wal] == [synced] * 4


@pytest.mark.linux_only("it uses namespaces")
def test_a_full_disk_fails_the_write_and_nothing_else(crew, tmp_path):
    small = ("sh", "-c", 'mkdir "$0" && mount -t tmpfs -o size=2m none "$0" && exec "$@"', tmp_path / "store")
    child = crew.start(
        """
        db = connect()
        pages = db.create("a").pages
        pages["before"] = 1
        def carry_on_regardless():
            with db.transaction():
                pages["lost"] = 1
                outcome(lambda: pages.put("big", bytes(9_000_000)))
                pages["must not commit alone"] = 1
        say([outcome(lambda: pages.put("big", bytes(3_000_000))), outcome(carry_on_regardless)])
        pages["after"] = 2
        say([dict(pages), db.check()])
    """,
        under=(*unshare("--mount"), *small),
    )
    assert child.hear() == ["StorageError", "StorageError"]
    assert child.hear() == [{"after": 2, "before": 1}, []]


def in_transaction(db, session, step):
    with db.transaction(), session.mutation():
        session.pages["one"] = step
        session.pages["other"] = step


def as_one(db, session, step):
    with db.transaction(id="a", as_one=True):
        session.pages["one"] = step
        session.pages["other"] = step


def in_snapshot(db, session, step):
    with db.snapshot():
        session.pages.get("one")


@pytest.mark.parametrize("action", [
    lambda db, session, step: session.pages.update(one=step, other=step),
    lambda db, session, step: session.modify(lambda data: None),
    lambda db, session, step: db._core.engine.shrink(),
    in_transaction,
    as_one,
    in_snapshot,
], ids=["write", "modify", "shrink", "transaction", "as one", "snapshot"])  # fmt: skip
def test_after_an_interrupt_at_any_point_the_store_is_whole_and_the_handler_can_write(connect, action, request):
    db, other = connect(durability="normal"), connect(durability="normal", timeout=5)
    session, seen = db.create("a"), other.get("a")
    log_event("debug", "so that the first use of the logger, which takes the lock of `logging`, is over")
    gc.disable()  # or an interrupt could land in a collection's callbacks, which swallow it
    request.addfinalizer(gc.enable)

    def interrupt_at(left):
        """Raises where Python delivers signals: on entering a function, and on returning from a C one."""

        def interrupt(frame, event, _):
            nonlocal left
            if event in ("call", "c_return") and (left := left - 1) == 0:
                raise KeyboardInterrupt

        return interrupt

    for step in itertools.count(1):
        try:
            sys.setprofile(interrupt_at(step))
            action(db, session, step)
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            session.pages["saved"] = step
            assert seen.pages["saved"] == step
            seen.pages["free"] = step
            assert seen.pages.get("one") == seen.pages.get("other")
    assert step > 50
    (logs := threading.Thread(target=logging.getLogger, args=["other"], daemon=True)).start()
    logs.join(30)
    assert not logs.is_alive()
    assert db.check() == []


@pytest.mark.posix_only("Windows cannot displace a file that is open")
def test_a_write_into_a_file_that_is_gone_is_not_acknowledged(db, path):
    with pytest.raises(StorageError, match="deleted or replaced"), db.transaction():
        db.create("a")
        path.unlink()
    with pytest.raises(StorageError, match="deleted or replaced"):
        db.list()


def test_past_the_timeout_comes_busy_error_with_nothing_written(connect, crew):
    db, holder = connect(timeout=0.1), crew.ready(IN_TRANSACTION)
    for _ in range(2):
        with pytest.raises(BusyError, match="timeout"):
            db.create("mine")
    holder.say()
    holder.finish()
    # The lock that arrives after the wait was given up must not be kept.
    assert crew.start("say(outcome(lambda: connect(timeout=20).create('next')))").hear() == "ok"
    assert ids(db.list()) == ["next", "theirs"]


def test_a_wait_for_a_program_outside_the_gate_ends_too(connect, path):
    db = connect(timeout=0.1)
    with closing(sqlite3.connect(path, isolation_level=None)) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        with pytest.raises(BusyError, match="another program"):
            db.create("a")
    db.create("a")


def test_a_killed_writer_frees_the_gate(db, crew):
    crew.ready(IN_TRANSACTION).kill()
    db.create("mine")
    assert ids(db.list()) == ["mine"]


def test_a_busy_writer_cannot_slip_back_in_ahead_of_one_that_waits(db, crew, path):
    session = db.create("a")
    with db.transaction():
        waiter = crew.ready("session = connect().get('a'); say(); session.pages['waiter'] = 1")
        eventually(lambda: queue_is_held(path))
    with db.transaction():
        assert "waiter" in session.pages
    waiter.finish()


def test_no_writer_starves_among_32(db, crew):
    # Nobody stops until everybody has written five times.
    db.create("a")
    assert (
        crew.race(
            32,
            """
        db = connect(durability="normal", timeout=60)
        session, mine = db.get("a"), 0; say(); hear()
        while len(session.pages.names("done")) < 32:
            mine += 1
            session.pages[f"{'done' if mine >= 5 else 'busy'} {args[0]}"] = mine
        say(True)
    """,
        )
        == [True] * 32
    )


def test_a_waiter_that_is_stopped_does_not_block_the_others(db, crew, path):
    with db.transaction():
        waiter = crew.ready("db = connect(); say(); db.create('waiter')")
        eventually(lambda: queue_is_held(path))
        waiter.stop()
    db.create("mine")
    waiter.resume()
    waiter.finish()
    assert ids(db.list()) == ["waiter", "mine"]


@pytest.mark.posix_only("on Windows `close` waits for that thread")
def test_a_store_that_had_to_wait_closes_its_files_however_slow_its_thread(db, path, crew):
    program = """
        import psutil
        def stall(frame, event, _):  # from when the thread has taken the gate and told of it
            if event == "return" and frame.f_code.co_name == "set" and "sessiondb" in frame.f_code.co_filename:
                threading.Event().wait()
        threading.setprofile(stall)
        with connect() as db:
            db.create()
        say([file.path for file in psutil.Process().open_files() if file.path.startswith(path)])
    """
    with db.transaction():
        child = crew.start(program)
        eventually(lambda: queue_is_held(path))
    assert child.hear() == []


@pytest.mark.posix_only("Windows sends no signal to one process")
def test_ctrl_c_ends_a_wait_for_the_gate(db, crew, path):
    waiter = crew.ready("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        db = connect(timeout=10**6)
        try:
            with db, db.open("a", create=True) as session:
                say(); hear()
                session.pages["p"] = 1
        except KeyboardInterrupt:
            say("interrupted")
    """)
    with db.transaction():
        waiter.say()
        eventually(lambda: queue_is_held(path))
        os.kill(waiter.pid, signal.SIGINT)
        assert waiter.hear() == "interrupted"
        waiter.finish()


@pytest.mark.posix_only("Windows cannot displace a file that is open")
def test_a_gate_file_that_was_deleted_is_shared_again(connect, crew, path):
    db = connect(timeout=0.1)
    db.create("a")
    os.unlink(f"{path}-gate")
    crew.ready(IN_TRANSACTION)
    with pytest.raises(BusyError, match="another writer"):  # and not SQLite's own lock
        db.create("b")


@pytest.mark.posix_only("Windows cannot displace a file that is open")
def test_a_write_into_a_wal_that_is_gone_is_not_acknowledged(db, connect, path):
    db.create("a")
    os.unlink(f"{path}-wal")
    with pytest.raises(StorageError, match="write-ahead log"):
        db.create("b")
    db.close()
    assert ids(connect().list()) == ["a"]


def test_commits_after_a_large_nested_rollback_survive_a_kill(db, connect, crew):
    db.create("a")
    db.close()
    crew.ready("""
        db = connect()
        pages = db.get("a").pages
        def roll_back():
            with db.transaction():
                pages["first"] = "w" * 300_000
                for letter in "xy":  # more than SQLite's cache holds, and then again
                    pages["large"] = letter * 2_500_000
                db.create("a")
        with db.transaction():
            outcome(roll_back)
            pages["kept"] = "z" * 20_000
        db.create("later"); say(); hear()
    """).kill()
    db = connect()
    assert (ids(db.list()), list(db.get("a").pages)) == (["later", "a"], ["kept"])


def test_a_large_write_outside_a_transaction_does_not_stay_in_memory(db):
    with db.transaction():
        db.create("a")
    assert 0 < db._core.engine.write(lambda tx: tx.one("PRAGMA cache_spill")[0]) < 10_000


def test_nor_does_a_block_with_no_savepoint_such_as_a_restore(db):
    with db.transaction():
        db.create("a")
    with db.transaction():
        assert 0 < db._core.engine.current_write().one("PRAGMA cache_spill")[0] < 10_000
