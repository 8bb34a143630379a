import copy
import gc
import logging
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from sessiondb import ClaimedError, ClaimLostError, ClosedError, ExistsError, Liveness, ProcessId
from sessiondb.engine.sqlite.presence import PresenceFile
from sessiondb.rows import claims
from tests.support import by_hand, eventually, ids, unshare

pytestmark = pytest.mark.every_engine

HOLDER = """
    db = connect()
    session = db.open("a", create=True, lease=float(args[0]) if args else None)
    say()
    while hear():
        say(outcome(lambda: session.pages.put("p", "holder")))
"""


def assert_claimed(db):
    with pytest.raises(ClaimedError):
        db.open("a")


def test_while_a_name_is_claimed_others_only_read(db, connect):
    with db.open("a", create=True) as mine:
        mine.pages["p"] = 1
        for store in (db, connect()):
            other = store.get("a")
            for name, *given in (("open", "a"), ("claim", "a"), ("delete", "a")):
                with pytest.raises(ClaimedError) as refusal:
                    getattr(store, name)(*given)
                assert refusal.value.holder == ProcessId.current()
            for write, *given in (
                (other.replace, {}),
                (other.modify, print),
                (other.update, {}),
                (other.pages.put, "p", 2),
                (other.pages.delete, "p"),
                (other.delete,),
            ):
                with pytest.raises(ClaimedError):
                    write(*given)
            assert other.pages["p"] == 1
    other.pages["p"] = 2


def test_claims_exclude_under_contention(db, crew):
    db.create("a").pages["n"] = 0
    crew.race(
        6,
        """
        db = connect(durability="normal"); say(); hear()
        for _ in range(20):
            with db.open("a", wait=60) as session:
                session.pages["n"] += 1
        say()
    """,
    )
    assert db.get("a").pages["n"] == 120


def test_a_wait_for_a_claim_ends(db):
    with db.claim("a"), pytest.raises(ClaimedError, match=str(os.getpid())):
        db.claim("a", wait=0.05)


def test_a_reservation_is_no_session_but_blocks_create(db):
    with db.claim("a"):
        assert (db.get("a"), db.list(dead=True)) == (None, [])
        [record] = db.claims()
        assert record[:4] == ("a", "", ProcessId.current(), Liveness.ALIVE)
        lease = record.expires_at and (record.expires_at - record.claimed_at).total_seconds()
        assert lease == (30 if db.location.startswith("postgresql:") else None)
        assert db.claims(scope="other") == []
        for exist_ok in (False, True):
            with pytest.raises(ExistsError, match="reserved"):
                db.create("a", exist_ok=exist_ok)
    db.create("a")


def test_a_waiter_for_a_free_name_learns_that_it_was_published(db):
    with db.claim("a") as claim, ThreadPoolExecutor() as pool:
        waiter = pool.submit(db.claim, "a", if_free=True, wait=60)
        claim.publish()
        assert isinstance(waiter.exception(), ExistsError)


def test_the_smallest_free_number_is_reserved(db, dead):
    db.create("1")
    db.create("3", owner=dead)
    db.create("02")
    db.create("4", scope="other")
    with db.claim() as two, db.claim() as three, db.claim() as four:
        assert ids([two, three, four]) == ["2", "3", "4"]
        two.release()
        with db.claim() as again:
            assert again.id == "2"


def test_processes_reserving_at_once_get_different_numbers(db, crew):
    numbers = crew.race(8, "db = connect(); say(); hear(); claim = db.claim(); say(claim.id); hear()")
    assert sorted(numbers, key=int) == [str(n) for n in range(1, 9)]


def test_a_published_handle_writes_under_the_claim_and_then_as_any_other(db):
    with db.claim("a") as claim:
        session = claim.publish({"n": 1}, owner=os.getpid(), protocol=2)
        session.pages["p"] = 1
        with pytest.raises(ExistsError):
            claim.publish()
    session.pages["p"] = 2
    with db.open("a", protocol=2), pytest.raises(ClaimedError):
        session.pages["p"] = 3
    assert session.delete()
    with pytest.raises(ClaimLostError):
        claim.publish()


def test_releasing_twice_spares_the_next_holder(db):
    first = db.claim("a")
    first.release()
    with db.claim("a"):
        first.release()
        assert_claimed(db)


@pytest.mark.parametrize("end", ["kill", "make_zombie"])
def test_a_dead_holders_claim_is_taken_at_once_by_exactly_one(db, crew, end):
    holder = crew.ready(HOLDER)
    assert holder.ask() == "ok"
    getattr(holder, end)()
    assert [claim.liveness for claim in db.claims()] == [Liveness.DEAD]
    outcomes = crew.race(
        6,
        """
        db = connect(); held = []; say(); hear()
        say(outcome(lambda: held.append(db.open("a")))); hear()
    """,
    )
    assert Counter(outcomes) == {"ok": 1, "ClaimedError": 5}
    assert db.get("a").pages["p"] == "holder"


@pytest.mark.sqlite_only
def test_a_stopped_holder_keeps_its_claim_whatever_the_clock_says(connect, crew, clock):
    db, holder = connect(clock=clock), crew.ready(HOLDER)
    holder.stop()
    for step in (10**9, -2 * 10**9):
        clock.now += step
        assert db.prune().claims == []
        assert_claimed(db)
    holder.resume()
    assert holder.ask() == "ok"


@pytest.mark.linux_only("it uses namespaces")
@pytest.mark.sqlite_only
@pytest.mark.parametrize("options", [("--pid", "--mount-proc"), ("--pid",), ("--time", "--boottime", "1000")])
def test_a_holder_in_a_container_lives_and_dies_with_it(db, crew, options):
    container = crew.ready(HOLDER, under=unshare(*options))
    assert [claim.liveness for claim in db.claims()] == [Liveness.ALIVE]
    assert_claimed(db)
    container.kill()
    with db.open("a", wait=30) as session:  # the kernel ends a namespace's processes a moment after `unshare`
        session.pages["p"] = "taken"


@pytest.mark.linux_only("it uses namespaces")
def test_a_container_cannot_take_the_claim_of_a_holder_it_cannot_see(db, crew):
    with db.open("a", create=True):
        code = "db = connect(); say([outcome(lambda: db.open('a')), db.prune().claims])"
        assert crew.start(code, under=unshare("--pid", "--mount-proc")).hear() == ["ClaimedError", []]


@pytest.mark.linux_only("only Linux has presence locks")
@pytest.mark.sqlite_only
def test_exec_ends_a_claim(db, crew):
    holder = crew.ready("""
        session = connect().open("a", create=True)
        os.execvp("sh", ["sh", "-c", "echo '\\"ready\\"'; exec cat"])
    """)
    assert holder.id.liveness() is Liveness.ALIVE
    db.open("a").close()


def test_closing_a_store_ends_its_claims_only(db, connect):
    other = connect()
    handles = [other.open("a", create=True), other.claim("b", lease=60)]
    with db.claim("c"):
        other.close()
        assert ids(db.claims()) == ["c"]
    for handle in handles:
        handle.__exit__()


@pytest.mark.parametrize("lease", [None, 60])
def test_a_dropped_handle_ends_its_claim_with_a_warning(db, connect, path, lease):
    session = db.open("a", create=True, lease=lease)
    with db.transaction(), pytest.warns(ResourceWarning, match="'a'"):  # where it could not wait for the gate
        del session
        gc.collect()
    assert db.claims() == []
    connect().open("a").close()
    eventually(lambda: by_hand(path, "SELECT * FROM claims") == [])


@pytest.mark.sqlite_only
def test_a_dropped_claim_is_not_listed_while_its_row_is_being_removed(db, crew, monkeypatch):
    session, in_scope = db.open("a", create=True), claims.in_scope
    writer = crew.ready("db = connect()\nwith db.transaction(): say(); hear()")
    with pytest.warns(ResourceWarning):
        del session
        gc.collect()

    def overtaken(*arguments):
        (row,) = in_scope(*arguments)
        writer.say()
        eventually(lambda: not db._core.claims.is_own(row))
        return [row]

    monkeypatch.setattr(claims, "in_scope", overtaken)
    assert db.claims() == []


@pytest.mark.linux_only("only Linux has presence locks")
@pytest.mark.sqlite_only
def test_a_claim_ends_even_if_the_store_cannot_be_written(db, crew, connect):
    other = connect(timeout=0.05)
    claim = other.claim("a")
    writer = crew.ready("db = connect()\nwith db.transaction(): say(); hear()")
    claim.release()
    assert [record.liveness for record in db.claims()] == [Liveness.DEAD]
    writer.say()
    db.claim("a").release()


def test_a_claim_without_a_mark_ends_for_others_once_the_store_can_be_written(db, crew, connect, monkeypatch, caplog):
    monkeypatch.setattr(PresenceFile, "lock", lambda _: None)
    session = connect(timeout=0.2).open("a", create=True)
    writer = crew.ready("db = connect()\nwith db.transaction(): say(); hear()")
    with caplog.at_level(logging.DEBUG, "sessiondb"):
        session.close()
        eventually(lambda: "row of an ended claim" in caplog.text)
    writer.say()
    eventually(lambda: not db.claims())
    assert db.delete("a")


@pytest.mark.linux_only("only Linux has presence locks")
def test_a_deleted_presence_file_does_not_make_the_living_look_dead(db, crew, path):
    holder = crew.ready(HOLDER)
    db.claim("b").release()
    os.unlink(f"{path}-presence")
    assert_claimed(db)
    with db.claim("b"):  # makes a new file
        assert_claimed(db)
        assert crew.start("say(outcome(lambda: connect().claim('b')))").hear() == "ClaimedError"
    holder.kill()
    db.open("a").close()


@pytest.mark.sqlite_only
def test_without_presence_locks_the_holders_process_decides(connect, crew, monkeypatch):
    monkeypatch.setattr(PresenceFile, "lock", lambda _: None)
    db, holder = connect(), crew.ready(HOLDER)
    assert_claimed(db)
    holder.kill()
    session = db.open("a")
    assert_claimed(connect())
    with pytest.warns(ResourceWarning):
        del session
    connect().open("a", wait=30).close()


def test_a_lease_is_renewed_in_the_background(connect, clock):
    db = connect(clock=clock)
    with db.claim("slow", lease=3600), db.open("a", create=True, lease=0.15):
        for _ in range(3):
            clock.now += 10
            eventually(lambda: db.claims()[0].expires_at == datetime.fromtimestamp(clock.now + 0.15, UTC))
            assert_claimed(db)


def test_a_displaced_holder_writes_nothing(connect, crew, clock):
    db, holder = connect(clock=clock), crew.ready(HOLDER, 60)
    holder.stop()
    assert_claimed(db)
    clock.now += 120
    with db.open("a") as mine:
        mine.pages["p"] = "taker"
        holder.resume()
        assert holder.ask() == "ClaimLostError"
    assert holder.ask() == "ClaimLostError"
    assert db.get("a").pages["p"] == "taker"


def test_a_displaced_holder_can_neither_publish_nor_delete_nor_release(db, connect, clock):
    clock.now += 7200
    later = connect(clock=clock)
    with db.claim("a", lease=3600) as claim, db.open("b", create=True, lease=3600) as session:
        with later.claim("a"), later.open("b"):
            for write in (claim.publish, session.delete):
                with pytest.raises(ClaimLostError):
                    write()
            claim.release()
            session.close()
            assert ids(db.claims()) == ["a", "b"]
        assert ids(db.list()) == ["b"]


def test_an_expired_lease_that_nobody_took_stays_valid(db, connect, clock):
    clock.now += 7200
    later = connect(clock=clock)
    with db.open("a", create=True, lease=3600) as session:
        assert later.prune().claims == []
        with pytest.raises(ClaimedError, match="run out"):
            later.delete("a")
        session.pages["p"] = 1


def test_the_lease_thread_ends_with_the_store(db):
    before = set(threading.enumerate())
    with db.claim(lease=60):
        [renewer] = set(threading.enumerate()) - before
    db.close()
    renewer.join(30)
    assert not renewer.is_alive()


def test_a_long_transaction_renews_its_stores_leases_as_it_commits(connect, clock):
    db, other = connect(clock=clock), connect(clock=clock)
    with db.open("a", create=True, lease=0.03), db.transaction():
        clock.now += 60
        eventually(lambda: len(db._core.engine._writers) == 2)  # the renewal is due, and cannot get in
        expiries = []
        db._core.engine.current_write().on_commit(lambda: expiries.append(other.claims()[0].expires_at))
    assert expiries[0].timestamp() > clock.now


def test_a_holder_can_use_the_session_that_is_there_or_publish_one(db, dead):
    db.create("a", owner=dead)
    for expected in ({}, {"p": 1}):
        with db.claim("a") as claim:
            session = claim.session() or claim.publish()
            assert dict(session.pages) == expected
            session.pages["p"] = 1
    with pytest.raises(ClaimLostError):
        claim.session()


def test_a_displaced_holder_does_not_renew_its_successors_claim(db, connect, clock):
    clock.now += 7200
    later = connect(clock=clock)
    with db.claim("a", lease=3600), later.claim("a", lease=3600):
        before = later.claims()
        db._core.claims._renewal_due = 0
        with db.transaction():
            db.create()
        assert db._core.claims._renewal_due > 0
        assert later.claims() == before


def test_an_unknown_holders_claim_is_neither_taken_nor_written_past(db, path):
    session = db.create("a")
    by_hand(path, "INSERT INTO claims (scope, id, token, claimed_at, holder_pid) VALUES ('', 'a', 'token', 0, 1)")
    assert [claim.liveness for claim in db.claims()] == [Liveness.UNKNOWN]
    for use in (lambda: db.claim("a"), lambda: session.append(1), lambda: db.delete("a")):
        with pytest.raises(ClaimedError):
            use()


def test_a_copy_of_a_handle_keeps_its_claim(db):
    twin = copy.copy(db.open("a", create=True))
    gc.collect()
    twin.append(1)
    assert [claim.id for claim in db.claims()] == ["a"]
    twin.close()


def test_a_store_that_is_closed_inside_a_snapshot_removes_its_claims(connect, target, caplog):
    db = connect()
    claim = db.claim("a")
    with pytest.raises(ClosedError), db.snapshot():
        db.close()
        db.list()
    assert by_hand(target, "SELECT count(*) FROM claims") == [(0,)]
    assert not caplog.records
    claim.release()


def test_a_number_that_comes_free_in_any_way_is_the_next_one(db, connect, crew):
    def next_number():
        with db.claim() as claim:
            return claim.id

    other, owners = connect(), [crew.sleeper() for _ in range(2)]
    for id in map(str, range(1, 71)):
        db.create(id, owner=owners[0].pid if id == "60" else None)
    with other.claim("71"):
        assert next_number() == "72"
    assert next_number() == "71"
    owners[0].kill()
    assert next_number() == "60"
    other.move("50", to_id="moved")
    assert next_number() == "50"
    with other.draft(ids=["40"]) as draft:
        draft["40"].owner = owners[1].id
    assert next_number() == "50"
    owners[1].kill()
    assert next_number() == "40"
    other.delete("30")
    with pytest.raises(KeyError), db.transaction():
        db.create("30")
        assert next_number() == "40"
        raise KeyError
    assert next_number() == "30"
