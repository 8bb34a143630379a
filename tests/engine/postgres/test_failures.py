"""Lost connections, restarts and forks."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psycopg
import pytest

from sessiondb import StorageError
from tests.support import by_hand, eventually, ids
from tests.support.postgres import FAST, Server
from tests.support.proxy import Proxy

pytestmark = pytest.mark.postgres_only


@pytest.fixture
def proxy(postgres, target):
    with Proxy(postgres, target) as proxy:
        yield proxy


def logged(session):
    return [entry.data for entry in session.entries()]


def at_commit(url, statement):
    """Has the server run `statement` inside the COMMIT of every append."""
    by_hand(url, f"CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {statement}; RETURN NULL; END$$")
    trigger = "CREATE CONSTRAINT TRIGGER hook AFTER INSERT ON entries INITIALLY DEFERRED FOR EACH ROW"
    by_hand(url, f"{trigger} EXECUTE FUNCTION hook()")


def fail_during_commit(server, url, session, failure):
    at_commit(url, "PERFORM pg_advisory_xact_lock(1)")
    with ThreadPoolExecutor(1) as threads, psycopg.connect(server.url, autocommit=True) as blocker:
        blocker.execute("SELECT pg_advisory_lock(1)")
        append = threads.submit(session.append, "in doubt")
        eventually(lambda: server.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        failure()
        with pytest.raises(StorageError, match="may have landed"):
            append.result()


def test_a_connection_lost_before_a_write_has_begun_is_replaced_unnoticed(connect, proxy):
    session = connect(proxy.url).create()
    proxy.reset()
    session.append(1)
    proxy.fail_at(b"BEGIN", "after")
    session.append(2)
    assert logged(session) == [1, 2]


@pytest.mark.parametrize(("marker", "how", "landed"), [
    (b"in doubt", "before", []),
    (b"in doubt", "after", []),
    (b"COMMIT\0", "before", []),
    (b"COMMIT\0", "after", ["in doubt"]),
])  # fmt: skip
def test_a_write_whose_connection_is_lost_fails_and_is_never_repeated(connect, proxy, marker, how, landed):
    with connect(proxy.url).open() as session:  # the first entry of a run is answered before the commit is sent
        proxy.fail_at(marker, how)
        with pytest.raises(StorageError) as failure:
            session.append("in doubt")
        assert ("may have landed" in str(failure.value)) == (marker == b"COMMIT\0")
        session.append("next")
        assert logged(session) == [*landed, "next"]


@pytest.mark.parametrize(("how", "landed"), [("before", []), ("after", ["in doubt"])])
def test_a_write_that_is_sent_with_its_commit_is_in_doubt_if_its_connection_is_lost(connect, proxy, how, landed):
    session = connect(proxy.url).create()
    session.extend([1, 2])
    proxy.fail_at(b"in doubt", how)
    with pytest.raises(StorageError, match="may have landed"):
        session.append("in doubt")
    session.append("next")
    assert logged(session) == [1, 2, *landed, "next"]


def test_a_write_whose_connection_is_lost_during_its_commit_lands_once(connect, proxy, postgres, target):
    session = connect(proxy.url).create()
    fail_during_commit(postgres, target, session, proxy.reset)
    session.append("next")
    assert logged(session) == ["in doubt", "next"]


def test_a_claim_whose_commit_was_not_heard_does_not_block_its_name(connect, proxy):
    db = connect(proxy.url)
    proxy.fail_at(b"COMMIT\0", "after")
    with pytest.raises(StorageError):
        db.open("a", create=True)
    db.open("a").close()


def test_a_transaction_does_not_go_on_with_a_new_connection(connect, proxy):
    db = connect(proxy.url)
    with pytest.raises(StorageError, match="rolled this whole transaction back"), db.transaction():
        db.create("first")
        proxy.reset()
        for id in ("second", "third"):
            with pytest.raises(StorageError):
                db.create(id)
    assert db.list() == []


def test_a_store_outlives_a_crash_of_a_server_that_does_not_flush_by_default(connect):
    with Server(FAST | {"synchronous_commit": "off", "wal_writer_delay": "10s"}) as server:
        url = server.new_url()
        with connect(url) as db, db.open("a", create=True, lease=3600) as session:
            session.append("before")
            server.stop()
            with pytest.raises(StorageError):
                session.append("while down")
            server.start()
            session.append("after")
            fail_during_commit(server, url, session, server.stop)
            server.start()
            session.append("last")
            server.stop()
            server.start()
            assert (logged(session), db.check()) == (["before", "after", "last"], [])


def test_full_durability_raises_synchronous_commit_and_never_lowers_it(db, connect, target):
    db.create("a")
    by_hand(target, "CREATE TABLE seen (n serial, setting text)")
    at_commit(target, "INSERT INTO seen (setting) VALUES (current_setting('synchronous_commit'))")
    for default, durability in [("off", "full"), ("remote_apply", "full"), ("on", "normal"), ("off", "group")]:
        url = f"{target}&options={quote(f'-c synchronous_commit={default}')}"
        connect(url, durability=durability).get("a").append(1)
    assert by_hand(target, "SELECT setting FROM seen ORDER BY n") == [("on",), ("remote_apply",), ("off",), ("on",)]


def test_connecting_to_a_listener_that_never_answers_ends(connect):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(StorageError, match="timeout"):
        connect(f"postgresql://tester@127.0.0.1:{listener.getsockname()[1]}/postgres", timeout=0.1)


def test_a_server_that_falls_silent_costs_one_timeout_however_many_connections_lay_idle(connect, proxy):
    db = connect(proxy.url, timeout=1)
    with db.snapshot(), ThreadPoolExecutor(1) as threads:
        threads.submit(db.list).result()
    proxy.cut()
    with pytest.raises(StorageError, match="did not answer"):
        db.create("lost")
    proxy.mend()
    db.create("a")
    assert ids(db.list()) == ["a"]


def test_a_forked_child_has_connections_of_its_own_and_leaves_its_parents_alone(db, crew, capfd):
    parent = crew.start("""
        import warnings
        warnings.simplefilter("always", ResourceWarning)
        db = connect()
        def in_child(action):
            if os.fork() == 0:
                say(outcome(action))
                sys.exit()
            os.wait()
        in_child(lambda: db.create("child"))
        with db.transaction():
            db.create("parent")
            in_child(lambda: db.create("inside"))
            db.create("parent again")
        say("done")
    """)
    assert [parent.hear() for _ in range(3)] == ["ok", "StorageError", "done"]
    parent.finish()
    assert (ids(db.list()), capfd.readouterr().err) == (["parent again", "parent", "child"], "")


def test_a_forked_child_does_not_keep_a_dead_parents_transaction_open(db, connect, crew):
    parent = crew.ready("""
        db = connect()
        with db.transaction():
            db.create("parent")
            if os.fork() == 0:
                say()
            hear()
    """)
    parent.kill()
    connect(timeout=10).create("a")  # sooner than the server would end an idle transaction
    assert ids(db.list()) == ["a"]
