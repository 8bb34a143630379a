"""What a URL means, and that its password stays in it."""

import logging
import socket
import subprocess
import sys
import traceback
from urllib.parse import quote

import pytest
import sqlalchemy as sa

import sessiondb
from sessiondb import InvalidInputError, SessionDBError, StorageError
from tests.support import ids
from tests.support.cli import COMMAND, call
from tests.support.postgres import PASSWORD
from tests.support.proxy import Proxy

pytestmark = pytest.mark.postgres_only

# Wherever a URL is split wrongly, a part that could pass for a host is the tests' own server.
WRONG = [
    "postgresql://tester:hush@{server}/postgres",
    "postgresql://tester:hush%40hush%2F%3F@{server}/postgres",
    "postgresql://tester:hush?hush@{server}/postgres",
    "postgresql://tester:hush@hush@{server}/postgres",
    "postgresql://tester:hush@{server}/hush@{server}/postgres",
    "postgresql://tester:hush@{server}?hush@{server}/postgres",
    "postgresql://tester:hush/hush@{server}/postgres",
    "postgresql://{server}/hush@{server}/postgres",
    "postgresql://tester:hush%zz@{server}/postgres",
    "postgresql://tester:hush%ff@{server}/postgres",
    "postgresql://tester:hush%00@{server}/postgres",
    "postgresql://tester:hush\udcff@{server}/postgres",
    "postgresql://tester:hush hush@{server}/postgres",
    "postgresql://tester:hush@[{server}/postgres",
    "postgresql://tester:hush/postgres",
    "postgresql://tester:hush@{server}/postgres?nonsense=1",
    "postgresql://tester:hush@{server}/postgres?schema=No",
    "postgresql://tester:hush@{server}/postgres?sslmode=nonsense",
    "postgresql://{server}/postgres?user=tester&password=hush",
    "postgresql://{server}/postgres?user=tester&password=hush@hush/hush?hush",
    "postgresql://{server}/postgres?user=tester&password=hush&hush",
    "postgresql://{server}/postgres?user=tester&password=hush&sslpassword=hush",
    "postgresql://{server}/postgres?user=tester&password=hush&hush=hush",
    "postgresql://{server}/postgres?user=tester&pass%77ord=hush&sslmode=prefer&hush=hush",
    "postgresql://{server}/postgres?user=tester&password=hush%zz",
    "postgresql://{server}/x?hush=hush@{server}/postgres",
    "postgresql+asyncpg://{server}/postgres?user=tester&password=hush&hush=hush",
    "postgresql+asyncpg://tester:hush@hush@{server}/postgres?ssl=prefer",
    "postgresql://127.0.0.1?password=hush@{server}",
    "postgresql+psycopg2://tester:hush@{server}/postgres",
    "POSTGRESQL://tester:hush@{server}/postgres",
    " postgresql://tester:hush@{server}/postgres",
    "jdbc:postgresql://{server}/postgres?password=hush",
    "host=127.0.0.1 password=hush",
]


def everything_about(error):
    chain = [everything_about(link) for link in (error.__cause__, error.__context__) if link]
    return "".join([*traceback.format_exception(error), repr(error), repr(vars(error)), *chain])


@pytest.mark.parametrize("url", WRONG)
def test_a_url_that_does_not_work_fails_without_showing_its_password(postgres, url, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    url = url.format(server=f"127.0.0.1:{postgres.port}")
    with pytest.raises(SessionDBError) as failure:
        sessiondb.connect(url)
    command = call(url, "list")
    assert (command.status != 0, list(tmp_path.iterdir())) == (True, [])
    assert "hush" not in everything_about(failure.value) + command.out + command.err + caplog.text


def test_a_store_in_use_never_shows_its_password(connect, postgres, target, caplog):
    for logger in (None, "psycopg", "sqlalchemy"):
        caplog.set_level(logging.DEBUG, logger)
    with Proxy(postgres, target) as proxy:
        db = connect(proxy.url)
        session = db.open("a", create=True)
        shown = [db, session, db.location, db.stats(), db.claims(), db.directory("a")]
        for words in (["list"], ["stats"], ["stats", "--json"], ["check"], ["migrate"], ["dump"], ["show", "none"]):
            shown.append(call(target, *words))
        proxy.fail_at(b"COMMIT\0", "before")
        with pytest.raises(StorageError) as failure:
            session.append(1)
        db.close()
    assert PASSWORD not in repr(shown) + everything_about(failure.value) + caplog.text


def test_a_password_works_encoded_in_either_place_or_from_the_environment(connect, postgres, target, monkeypatch):
    password = "a@b/c?d&e%f schema=é"
    postgres.sql(f"CREATE ROLE \"me@work\" SUPERUSER LOGIN PASSWORD '{password}'")
    place, encoded = target.partition("@")[2], quote(password, safe="")
    db = connect(f"postgres://me%40work:{encoded}@{place}")
    db.create("a")
    assert db.location == f"postgresql://me%40work@{place}"
    assert connect(f"postgresql+psycopg://{place}&user=me@work&password={encoded}").location == db.location
    monkeypatch.setenv("PGPASSWORD", password)
    assert ids(connect(db.location).list()) == ["a"]


@pytest.mark.parametrize("driver", ["psycopg2", "asyncpg", "psycopg_async", "pg8000"])
def test_a_url_for_any_of_sqlalchemys_drivers_names_the_same_store(db, connect, target, driver):
    other = connect(target.replace("postgresql:", f"postgresql+{driver}:"))
    assert (other.location, other.directory("a")) == (db.location, db.directory("a"))


def test_asyncpgs_parameters_are_understood(db, connect, target):
    url = target.replace("postgresql:", "postgresql+asyncpg:")
    assert connect(f"{url}&prepared_statement_cache_size=0&statement_cache_size=0").location == db.location
    assert connect(f"{url}&ssl=disable").location == f"{db.location}&sslmode=disable"
    for mode in ("require", "verify-full", "verify_ca", "true"):  # the tests' server has no TLS
        with pytest.raises(StorageError, match="server does not support SSL"):
            connect(f"{url}&ssl={mode}")


def test_a_url_that_sqlalchemy_wrote_means_what_it_does_there(connect, postgres, target):
    postgres.sql("CREATE ROLE spaced SUPERUSER LOGIN PASSWORD 'a b+c@d'")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        query = {
            "host": [f"127.0.0.1:{port}" for port in (closed.getsockname()[1], postgres.port, closed.getsockname()[1])],
            "application_name": "my app+",
            "schema": target.partition("schema=")[2],
        }
        url = sa.URL.create("postgresql+psycopg2", "spaced", "a b+c@d", database="postgres", query=query)
        connect(url.render_as_string(hide_password=False))
    assert postgres.sql("SELECT application_name FROM pg_stat_activity WHERE usename = 'spaced'") == [("my app+",)]


@pytest.mark.parametrize(("parameters", "told"), [
    ("pgbouncer=true", "unknown parameter 'pgbouncer'"),
    ("user=me@work&sslmode=prefer&ssl_mode=require&password=hush", "unknown parameter 'ssl_mode'"),
    ("ssl=require", "parameter 'ssl'"),
    ("password=hush&nonsense=1", "unknown parameter after 'password'"),
    ("options=-cjit=off", "parameter 'options' has no valid value"),
])  # fmt: skip
def test_the_parameter_that_is_wrong_is_named(connect, target, parameters, told):
    with pytest.raises(InvalidInputError, match=told):
        connect(f"{target}&{parameters}")


def test_an_error_does_not_give_a_password_away_by_masking_it(connect, target):
    with pytest.raises(StorageError, match='authentication failed for user "tester"'):
        connect(target.replace(PASSWORD, "tester"))


def test_directories_go_with_the_database_wherever_it_is_named(db, connect, postgres, target, monkeypatch):
    postgres.sql('CREATE DATABASE "an@other"')
    unnamed = target.replace("/postgres?", "/?")
    monkeypatch.setenv("PGDATABASE", "postgres")
    assert connect(unnamed).directory("a") == db.directory("a")
    monkeypatch.setenv("PGDATABASE", "an@other")
    other = connect(target.replace("/postgres?", "/an%40other?"))
    assert connect(unnamed).directory("a") == other.directory("a") != db.directory("a")


@pytest.mark.parametrize("schema", ["", "Upper", "pg_catalog", 'a"b', "a.b", "a" * 64])
def test_a_schema_has_a_plain_name(connect, postgres, schema):
    with pytest.raises(InvalidInputError, match="schema"):
        connect(f"{postgres.url}?schema={schema}")


def test_the_missing_extra_is_named(connect, monkeypatch):
    for module in [name for name in sys.modules if name.startswith("sessiondb.engine.postgres.")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(StorageError, match="`postgres` extra"):
        connect()


@pytest.mark.parametrize("url", ["postgresql://me:hu/sh@127.0.0.1:1/db", "postgresql://127.0.0.1:1/db?password=hu/sh"])
def test_a_url_given_without_db_is_quoted_without_its_password(url, tmp_path):
    for arguments in (["list", url], [url, "list"], ["restore", url]):
        said = call(tmp_path / "state.db", *arguments).err
        assert ("127.0.0.1:1" in said, "hu/sh" in said) == (True, False)
    imported = call(tmp_path / "state.db", "import", url)  # which reads it as a URL
    assert imported.status and imported.err and "hu/sh" not in imported.err


def test_the_command_does_not_promise_a_scrub(db, target):
    for command in ("prune", "scan"):
        assert "the server's files" in call(target, command).out


def test_run_hands_its_command_a_url_that_works(db, target):
    listing = subprocess.run(
        [*COMMAND, "--db", target, "run", "--id", "job", "--", *COMMAND, "list"], capture_output=True, text=True
    )
    assert (listing.returncode, "job" in listing.stdout, db.list(dead=True)) == (0, True, [])
