"""An error names its true cause."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psycopg
import pytest

from sessiondb import BusyError, StorageError
from sessiondb.engine.postgres import engine
from tests.support import eventually
from tests.support.postgres import PASSWORD

pytestmark = pytest.mark.postgres_only


@pytest.fixture
def schema(target):
    return target.partition("schema=")[2]


@pytest.fixture
def closed_port():
    with socket.socket() as bound:  # it does not listen
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def as_new_role(postgres, target, schema, options=""):
    postgres.sql(f"CREATE ROLE {schema} LOGIN {options} PASSWORD '{PASSWORD}'")
    return target.replace("tester:", f"{schema}:")


def test_each_hosts_failure_is_told(connect, postgres, closed_port):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StorageError) as failure:
        ports = postgres.port, silent.getsockname()[1], closed_port
        connect(f"postgresql://tester:hush@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres", timeout=0.1)
    told = str(failure.value).split("host: ")[1:]
    causes = "password authentication failed", "timeout expired", "Connection refused"
    for port, cause, text in zip(ports, causes, told, strict=True):
        assert str(port) in text and cause in text
    assert "hush" not in str(failure.value) and str(failure.value).isprintable()


def test_a_host_whose_name_is_unknown_is_told_among_the_others(connect, closed_port, monkeypatch):
    def look_up(host, *_, **__):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return []

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(StorageError, match=r"Connection refused.*'one.invalid': .*no such name"):
        connect(f"postgresql://tester@one.invalid,127.0.0.1:{closed_port}/postgres")
    with pytest.raises(StorageError) as failure:
        connect("postgresql://tester@one.invalid,two.invalid/postgres")
    assert [str(failure.value).count(f"resolve host '{name}.invalid'") for name in ("one", "two")] == [1, 1]


@pytest.mark.parametrize("table", ["sessions", "alembic_version"])  # the second is read as a transaction begins
def test_a_roles_statement_timeout_is_not_blamed_on_a_writer(db, connect, postgres, target, schema, table):
    url = as_new_role(postgres, target, schema, "SUPERUSER")
    postgres.sql(f"ALTER ROLE {schema} SET statement_timeout = '500ms'")
    limited = connect(url)
    with psycopg.connect(postgres.url) as by_hand:
        by_hand.execute(f"LOCK TABLE {schema}.{table}")
        with pytest.raises(StorageError, match=r"due to statement timeout.*statement_timeout"):
            limited.list()
    assert limited.list() == []


def test_a_roles_statement_timeout_does_not_cut_a_wait_for_a_writer_short(db, connect, target):
    limited = connect(f"{target}&options={quote('-c statement_timeout=300')}", timeout=0.6)
    with db.transaction(), ThreadPoolExecutor(1) as threads, pytest.raises(BusyError, match="another writer"):
        threads.submit(limited.create).result()


def test_a_wait_that_an_administrator_cancels_is_not_said_to_have_timed_out(db, postgres):
    with db.transaction(), ThreadPoolExecutor(1) as threads:
        call = threads.submit(db.create)
        eventually(lambda: postgres.sql("SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted"))
        with pytest.raises(StorageError, match="due to user request"):
            call.result()


def test_a_missing_privilege_is_not_blamed_on_the_network(db, connect, postgres, target, schema):
    url = as_new_role(postgres, target, schema)
    postgres.sql(
        f"GRANT USAGE ON SCHEMA {schema} TO {schema}; GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {schema}"
    )
    with pytest.raises(StorageError, match=r"permission denied for \w+ \w+; grant the role"):
        connect(url).create()


def test_a_pause_that_the_server_did_not_allow_is_named(db, postgres, monkeypatch):
    monkeypatch.setattr(engine, "_QUIET_BOUNDS", (0.2, 0.2))
    with pytest.raises(StorageError, match=r"idle-in-transaction timeout; do not pause"), db.transaction():
        eventually(lambda: not postgres.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))
        db.create()
