"""A server, role or database that takes no more connections."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from sessiondb import StorageError
from sessiondb.engine.postgres import pool
from tests.support import eventually, ids
from tests.support.postgres import FAST, PASSWORD, Server

pytestmark = pytest.mark.postgres_only

LIMITS = {
    "server": (None, "connection slots"),
    "role": ("ALTER ROLE {name} CONNECTION LIMIT 1", "too many connections for role"),
    "database": ("ALTER DATABASE {name} CONNECTION LIMIT 1", "too many connections for database"),
}


@pytest.fixture(scope="module")
def small():
    with Server(FAST | {"max_connections": 8, "superuser_reserved_connections": 2}) as server:
        yield server


@pytest.fixture(params=LIMITS)
def limit(request):
    return request.param


@pytest.fixture
def full(small, connect, limit):
    """Opens a store that has one connection, and can get no other."""
    name, others = f"user_{next(small.numbers)}", contextlib.ExitStack()
    small.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    small.sql(f"CREATE DATABASE {name} OWNER {name}")
    url = f"postgresql://{name}:{PASSWORD}@127.0.0.1:{small.port}/{name}"

    def open_store(**options):
        db = connect(url, **options)
        if statement := LIMITS[limit][0]:
            small.sql(statement.format(name=name))
        else:
            clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
            first = others.enter_context(psycopg.connect(small.url, autocommit=True))
            eventually(lambda: first.execute(clients).fetchone() == (2,))
            for _ in range(4):
                others.enter_context(psycopg.connect(small.url))
        return db

    with others:
        yield open_store


def refusals(server):
    return (server.folder / "log").read_text(encoding="utf-8").count("FATAL")


def test_a_call_that_found_no_room_gets_the_connection_that_another_is_done_with(small, full):
    db = full(timeout=5)
    with ThreadPoolExecutor(1) as threads:
        with db.snapshot():
            before = refusals(small)
            call = threads.submit(db.create, "a")
            eventually(lambda: refusals(small) > before)
        call.result()
    assert ids(db.list()) == ["a"]


def test_with_no_connection_to_be_had_the_limit_is_named(full, limit):
    db = full(timeout=0.2)
    with ThreadPoolExecutor(1) as threads, db.snapshot(), pytest.raises(StorageError, match=LIMITS[limit][1]):
        threads.submit(db.list).result()
    assert db.list() == []


@pytest.mark.parametrize("limit", ["role"])
def test_a_thread_that_never_pauses_does_not_keep_the_only_connection(full):
    db, done = full(timeout=5), threading.Event()

    def read_on():
        while not done.is_set():
            db.list(limit=1)

    with ThreadPoolExecutor(5) as threads:
        busy = threads.submit(read_on)
        try:
            list(threads.map(db.create, map(str, range(40))))
        finally:
            done.set()
        busy.result()
    assert (len(db.list()), db.check()) == (40, [])


@pytest.mark.parametrize("limit", ["role"])
def test_a_call_that_waits_connects_once_there_is_room(small, full):
    db = full()
    with ThreadPoolExecutor(1) as threads, db.snapshot():
        before = refusals(small)
        call = threads.submit(db.create, "a")
        eventually(lambda: refusals(small) > before)
        small.sql(f"ALTER ROLE {db.location.rpartition('/')[2]} CONNECTION LIMIT 2")
        assert call.result().id == "a"


@pytest.mark.parametrize("limit", ["role"])
def test_an_interrupted_wait_does_not_take_the_next_connection_with_it(full, monkeypatch):
    db, holding = full(timeout=5), threading.Event()
    interrupted = threading.Event()
    monkeypatch.setattr(pool, "_RETRY_PAUSE", 5)

    def hold_and_interrupt():
        with db.snapshot():
            holding.set()
            eventually(lambda: db._core.engine.pool._waiting)
            os.kill(os.getpid(), signal.SIGINT)
            interrupted.wait(60)

    with ThreadPoolExecutor(1) as threads:
        holder = threads.submit(hold_and_interrupt)
        holding.wait(60)
        with pytest.raises(KeyboardInterrupt):
            db.create("interrupted")
        interrupted.set()
        holder.result()
    assert db.list() == []
