import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from sessiondb.engine import migrate, schema, versions
from tests.support import KILLED, ROOT, by_hand, has_mode, ids, need

# A future release: this checkout, and one more revision.
NEXT_RELEASE = """
    from pathlib import Path
    from sessiondb.engine import migrate, versions
    migrate.scripts_folder = lambda: Path(args[-1])
    versions.REVISIONS += ("next",)
    versions.HEAD = "next"
"""


@pytest.fixture
def next_release(tmp_path, crew):
    def start(upgrade, code):
        folder = tmp_path / "migrations"
        if not folder.exists():
            shutil.copytree(migrate.scripts_folder(), folder)
            (folder / "versions" / "next.py").write_text(
                "import os, sqlalchemy as sa\nfrom alembic import op\n"
                f"revision, down_revision = 'next', {versions.HEAD!r}\ndef upgrade():\n    {upgrade}\n"
            )
        return crew.start(f"{NEXT_RELEASE}\n    {code}", folder)

    return start


def definitions(path):
    """Each table and index as a set of clauses, since the order of constraints means nothing."""
    rows = by_hand(path, "SELECT name, sql FROM sqlite_master WHERE type <> 'view' AND tbl_name <> 'alembic_version'")
    return {name: sql and sorted(re.split(r"\s*[,()]\s*", sql)) for name, sql in rows}


def test_the_migrated_database_equals_the_declared_schema(db, path, tmp_path):
    declared = sa.create_engine(sa.URL.create("sqlite", database=str(tmp_path / "declared.db")))
    schema.metadata.create_all(declared)
    declared.dispose()
    assert definitions(path) == definitions(tmp_path / "declared.db")


def test_the_listed_revisions_are_the_chain_of_migrations():
    chain = ScriptDirectory(str(migrate.scripts_folder())).walk_revisions()
    assert tuple(script.revision for script in chain)[::-1] == versions.REVISIONS


def test_the_alembic_command_works_from_the_checkout(connect, path):
    def alembic(*words):
        subprocess.run(
            [sys.executable, "-m", "alembic", *words], cwd=ROOT, check=True, env=os.environ | {"SESSIONDB": str(path)}
        )

    alembic("upgrade", "head")
    with connect(migrate=False) as db:
        db.create("a")
    alembic("check")
    alembic("downgrade", "base")
    assert by_hand(path, "SELECT name FROM sqlite_master WHERE type <> 'index'") == [
        ("alembic_version",),
        ("sqlite_sequence",),
    ]
    assert connect().list() == []
    [backup] = path.parent.glob("*.backup")
    assert ids(connect(backup).list()) == ["a"]


def test_a_populated_store_from_before_the_log_opens_whole(connect, path):
    path.parent.mkdir()
    subprocess.run([sys.executable, "-m", "alembic", "-x", f"db={path}", "upgrade", "0001"], cwd=ROOT, check=True)
    for statement in (
        "INSERT INTO sessions VALUES (7, 's', 'a', 'uid', 3, 30, 2, 'p', 10, 20, 99, 1, 'boot', 'ns', 'far')",
        "INSERT INTO session_data VALUES (7, 2, '{\"n\":1}')",
        "INSERT INTO pages VALUES (7, 'json', 3, 20, '[1]', NULL), (7, 'raw', 2, 15, NULL, x'00')",
        "INSERT INTO claims VALUES ('s', 'held', 'token', 10, NULL, NULL, NULL, 99, 1, 'boot', 'ns', 'far')",
        "UPDATE sqlite_sequence SET seq = 50",
    ):
        by_hand(path, statement)
    views = [f"SELECT * FROM {view}" for view in ("v_sessions", "v_pages", "v_claims")]
    before = [by_hand(path, view) for view in views]
    db = connect()
    assert [by_hand(path, view) for view in views] == before
    session = db.get("a", scope="s")
    session.append("first")
    with session.fork() as fork:
        assert (fork.data, dict(fork.pages), len(list(fork.entries()))) == ({"n": 1}, {"json": [1], "raw": b"\0"}, 1)
    assert (by_hand(path, "SELECT max(key) FROM sessions"), db.check()) == ([(51,)], [])
    [backup] = path.parent.glob("state.db.0001-*.backup")
    assert by_hand(backup, views[1]) == before[1]


def test_an_older_schema_is_migrated_once_after_a_backup(db, connect, path, next_release):
    db.create("a").pages["p"] = 1
    db.create("deleted by hand").pages["p"] = 2
    by_hand(path, "DELETE FROM sessions WHERE id <> 'a'")
    path.chmod(0o640)
    upgrade = "op.create_table('added', sa.Column('n', sa.Integer)); op.execute('INSERT INTO added VALUES (1)')"
    refusals = next_release(
        upgrade, "say([outcome(lambda: connect(**{k: k == 'readonly'})) for k in ('readonly', 'migrate')])"
    )
    assert refusals.hear() == ["VersionError", "VersionError"]
    openers = [next_release(upgrade, "say(); hear(); say(dict(connect().get('a').pages))") for _ in range(4)]
    for step in ("hear", "say"):
        for opener in openers:
            getattr(opener, step)()
    assert [opener.hear() for opener in openers] == [{"p": 1}] * 4
    assert by_hand(path, "SELECT * FROM added") == [(1,)]
    [backup] = path.parent.glob("*.backup")
    assert connect(backup, migrate=False).get("a").pages["p"] == 1
    assert has_mode(backup, 0o640)


@pytest.mark.parametrize(("failure", "heard"), [
    ("op.execute('SELECT nonsense(')", '"StorageError"\n'),
    ("op.execute('DELETE FROM sessions')", '"CorruptError"\n'),
    ("os.kill(os.getpid(), 9)", ""),
])  # fmt: skip
def test_a_migration_that_fails_changes_nothing(db, path, next_release, failure, heard):
    db.create("a").pages["p"] = 1
    before = definitions(path)
    child = next_release(f"op.create_table('added', sa.Column('n', sa.Integer)); {failure}", "say(outcome(connect))")
    assert child.process.stdout.read() == heard
    assert definitions(path) == before
    db.get("a").pages["q"] = 2


def test_a_backup_cut_short_by_a_kill_is_cleared_by_the_next_migration(db, path, next_release):
    db.create("a")
    die = "sys.addaudithook(lambda event, _: event == 'os.link' and os.kill(os.getpid(), 9))"
    assert next_release("pass", f"{die}; connect()").process.wait() == KILLED
    assert list(path.parent.glob("*.partial"))
    next_release("pass", "connect()").finish()
    assert (list(path.parent.glob("*.partial*")), len(list(path.parent.glob("*.backup")))) == ([], 1)


def test_the_shell_reads_the_views_while_the_store_is_open(connect, path, clock):
    clock.now = 1_700_000_000.25
    db, iso = connect(clock=clock), "2023-11-14T22:13:20.250Z"

    def shell(sql):
        return json.loads(
            subprocess.run([need("sqlite3"), "-readonly", "-json", path, sql], capture_output=True, check=True).stdout
        )

    with db.open("a", scope="s", create=True) as session:
        session.replace({"title": "é"})
        session.pages["p"] = {"n": 1}
        name = {"scope": "s", "id": "a"}
        assert shell("SELECT scope, id, created_at, updated_at, data FROM v_sessions") == [
            name | {"created_at": iso, "updated_at": iso, "data": '{"title":"é"}'}
        ]
        assert shell("SELECT scope, id, name, updated_at, json_extract(value, '$.n') AS n FROM v_pages") == [
            name | {"name": "p", "updated_at": iso, "n": 1}
        ]
        assert shell("SELECT scope, id, holder_pid, claimed_at, expires_at FROM v_claims") == [
            name | {"holder_pid": os.getpid(), "claimed_at": iso, "expires_at": None}
        ]


def test_a_store_rebuilt_from_the_shells_dump_opens(db, connect, path, tmp_path):
    db.create("a").pages["p"] = b"\0"
    dump = subprocess.run([need("sqlite3"), "-readonly", path, ".dump"], capture_output=True, check=True).stdout
    subprocess.run(["sqlite3", tmp_path / "rebuilt.db"], input=dump, check=True)
    rebuilt = connect(tmp_path / "rebuilt.db")
    assert rebuilt.get("a").pages.pop("p") == b"\0"
    assert rebuilt.prune().scrubbed


@pytest.mark.every_engine
def test_the_schema_records_the_oldest_release_that_it_admits(db, target):
    assert by_hand(target, "SELECT oldest FROM compatibility WHERE revision = ?", versions.HEAD) == [
        (versions.OLDEST_ADMITTED,)
    ]
