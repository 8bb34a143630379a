"""A store among the other things in a database, and moving it."""

import os
import re
import subprocess
import sys

import pytest
import sqlalchemy as sa

from sessiondb import CorruptError, InvalidInputError, NotFoundError, Policy, StorageError, VersionError
from sessiondb.engine import schema
from sessiondb.formats import drop_rule, import_files, restore, standing_rules
from tests.support import ROOT, by_hand, ids
from tests.support.crossings.files import CLAUDE, SECRETS, Files
from tests.support.docs import blocks
from tests.support.dumps import VERSION_1, contents, dumped
from tests.support.postgres import PASSWORD

pytestmark = pytest.mark.postgres_only

PAGE = ROOT / "docs" / "reference" / "postgresql.md"


def schema_of(url):
    return url.partition("schema=")[2]


def relations(url):
    sql = "SELECT relname FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind <> 'i'"
    return sorted(name for (name,) in by_hand(url, sql))


def definitions(url):
    queries = (
        "SELECT table_name, column_name, data_type, is_nullable, column_default, collation_name "
        "FROM information_schema.columns WHERE table_schema = current_schema() AND table_name !~ '^v_'",
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
        "WHERE connamespace = current_schema()::regnamespace",
        "SELECT tablename, replace(indexdef, schemaname, '') FROM pg_indexes WHERE schemaname = current_schema()",
    )
    return {row for query in queries for row in by_hand(url, query) if not row[0].startswith("alembic_version")}


def test_concurrent_first_connections_migrate_once(crew, target):
    code = "say(); hear(); say(outcome(lambda: connect().create(args[0])))"
    assert crew.race(3, code) == ["ok"] * 3
    counts = (
        "SELECT (SELECT count(*) FROM alembic_version), (SELECT count(*) FROM housekeeping), count(*) FROM sessions"
    )
    assert by_hand(target, counts) == [(1, 1, 3)]


def test_a_store_shares_a_database_with_an_application_that_uses_alembic(connect, postgres):
    postgres.sql("CREATE DATABASE shop")
    url = postgres.url.removesuffix("postgres") + "shop"
    theirs = url + "?schema=public"
    by_hand(theirs, "CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num")
    by_hand(theirs, "CREATE TABLE sessions AS SELECT 'cookie' AS id")
    connect(url).create("a")
    assert by_hand(theirs, "SELECT * FROM alembic_version, sessions") == [("theirs", "cookie")]
    assert by_hand(theirs, "SELECT id FROM sessiondb.v_sessions") == [("a",)]
    with pytest.raises(CorruptError, match="some other program"):
        connect(theirs)
    assert relations(theirs) == ["alembic_version", "sessions"]


def test_a_newer_schema_is_refused_also_by_a_store_that_is_open(db, connect, target):
    by_hand(target, "UPDATE alembic_version SET version_num = 'next'")
    for action in (connect, db.list, db.create):
        with pytest.raises(VersionError, match="upgrade sessiondb"):
            action()


def test_a_store_that_may_not_migrate_creates_nothing(connect, target):
    with pytest.raises(NotFoundError):
        connect(readonly=True)
    with pytest.raises(VersionError):
        connect(migrate=False)
    assert by_hand(target, "SELECT current_schema()") == [(None,)]


def test_the_documented_privileges_are_enough(connect, postgres, tmp_path):
    def as_role(role):
        return postgres.url.replace("tester", role) + "?schema=agents"

    for role in ("keeper", "writer", "reader", "stranger"):
        postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    with pytest.raises(StorageError, match="permission denied"):
        connect(as_role("keeper"))
    before, after = blocks(PAGE, "sql")
    postgres.sql(before)
    connect(as_role("keeper"))
    postgres.sql(after)
    with connect(as_role("writer")).open("a", create=True) as session:
        session.append(1)
    reader = connect(as_role("reader"), readonly=True)
    assert (ids(reader.list()), reader.check(), reader.stats().entries) == (["a"], [], 1)
    with pytest.raises(StorageError, match="permission denied"):
        connect(as_role("stranger"))
    writer, files = connect(as_role("writer")), Files(tmp_path / "tools")
    chat = files.begin(CLAUDE, SECRETS["github-token"])
    for _ in range(2):
        assert import_files(writer, files.folder, update=True) == ([files.name(chat)], [], [], [])
        writer.redact(Policy(secrets=True))
        files.grow(chat, "more")
    assert [rule.name for rule in standing_rules(reader)] == ["secrets"]
    drop_rule(writer, "secrets")


def test_the_migrated_database_equals_the_declared_schema(db, postgres, target):
    other = postgres.new_url()
    postgres.sql(f"CREATE SCHEMA {schema_of(other)}")
    declared = sa.create_engine(
        postgres.url.replace("://", "+psycopg://"), connect_args={"options": f"-c search_path={schema_of(other)}"}
    )
    schema.metadata.create_all(declared)
    declared.dispose()
    assert definitions(target) == definitions(other) != set()


def test_the_alembic_command_works_from_the_checkout(connect, target):
    def alembic(*words):
        command = [sys.executable, "-m", "alembic", "-x", f"db={target}", *words]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, PASSWORD in done.stdout + done.stderr) == (0, False), done.stderr

    alembic("upgrade", "head")
    connect(migrate=False).create("a").append(1)
    alembic("check")
    alembic("downgrade", "base")
    assert relations(target) == ["alembic_version"]
    assert connect().list() == []


def test_the_views_give_iso_times_in_utc(connect, target, clock, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Kathmandu")
    clock.now, iso = 1_700_000_000.25, "2023-11-14T22:13:20.250Z"
    with connect(clock=clock).open() as session:
        session.pages["p"] = 1
        session.append(1)
        assert by_hand(
            target,
            "SELECT s.created_at, s.updated_at, p.updated_at, e.created_at, c.claimed_at, c.expires_at "
            "FROM v_sessions s, v_pages p, v_entries e, v_claims c",
        ) == [(*[iso] * 5, "2023-11-14T22:13:50.250Z")]


def test_the_documented_commands_move_a_store_between_the_engines_whole(connect, target, tmp_path):
    source = connect(tmp_path / "state.db")
    restore(source, VERSION_1)
    source.create("odd", data={"\0": "\0\ud83d", "n": [2**70, -0.0, 1e308]}).extend([b"\0", "\0", 1.0])
    [script] = [block for block in blocks(PAGE, "sh") if "restore" in block]
    script = re.sub("^sessiondb", '"$PYTHON" -m sessiondb', script, flags=re.M)
    env = os.environ | {"URL": target, "PYTHON": sys.executable}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True, capture_output=True)
    for copy in (connect(), connect(tmp_path / "back.db")):
        assert (contents(copy), dumped(copy), copy.check()) == (contents(source), dumped(source), [])


def test_what_only_a_file_can_do_is_not_pretended(db, tmp_path):
    db.create("a").delete()
    assert not db.prune(scrub=True).scrubbed
    with pytest.raises(InvalidInputError, match="sessiondb dump"):
        db.backup(tmp_path / "copy")
