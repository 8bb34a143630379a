"""A store that the first release filled, with its own code from git, opens whole after the migrations."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from sessiondb import ClaimedError, VersionError
from sessiondb.engine.versions import HEAD
from tests.support import ROOT, by_hand, ids
from tests.support.cli import call
from tests.support.releases import first_release, migrate

pytestmark = [pytest.mark.every_engine, pytest.mark.posix_only("the first release could not write on Windows")]

VIEWS = ("v_sessions", "v_pages", "v_entries", "v_claims")

# The process lives on, as a holder and an owner. Nothing here uses its ProcessId as a dataclass: that fails on 3.14.
POPULATE = r"""
    assert sessiondb.__file__.startswith(os.getcwd())
    db = connect()
    chat = db.create("chat", scope="/src/äpfel", data={"title": "é", "odd": "\0\ud83d", "n": 2**70}, protocol=2)
    chat.pages.update({"notes": ["木", 1.0], "icon": b"\0\xff", "é/😀": ""})
    added = chat.extend(["plain", "é木😀", {"lone": "\ud83d", "nul": "\0é"}, b"\xff\0raw", b"", "木" * 100_000, None])
    chat.fork("whole").close()
    chat.set_branch("main", added[1].id)
    chat.append("après", kind="note", id="après")
    chat.set_branch("side", added[0].id)
    chat.set_branch("empty", None)
    with chat.fork("part", at=added[2].id) as part:
        part.append("ünïque")
    gone = db.create("gone")
    gone.extend(["shared é", "seen by nobody é"])
    gone.fork("survivor", at=next(gone.entries()).id).close()
    gone.delete()
    db.create("child", scope=chat.scope, parent="chat")
    db.create("owned", owner=os.getpid())
    db.create("far", owner=sessiondb.ProcessId(7, 1, "boot", "namespace", "elsewhere"))
    db.create("dead", owner=sessiondb.ProcessId(*json.loads(args[0]))).append("é")
    held, reserved = db.open("held", create=True, lease=3600), db.claim("reserved", lease=3600)
    (db.directory("chat", scope=chat.scope) / "file").write_text("lasting")
    (db.directory("owned", temporary=True) / "file").write_text("temporary")
    say(); hear()
    writes = [
        db.create, lambda: held.append(1), lambda: chat.pages.put("late", 1), lambda: chat.replace({}), chat.delete,
        reserved.publish, db.prune,
    ]
    say([outcome(action) for action in (*writes, db.list, connect)])
    hear()
"""

# All that the first release's API shows, in the same words for any release.
DESCRIBE = """
    import hashlib, io, sessiondb.formats
    def process(p):
        return p and (p.pid, p.started, p.boot, p.namespace, p.host)
    def session(s):
        fields = s.scope, s.id, s.uid, s.revision, s.protocol, s.parent, process(s.owner), s.created_at, s.updated_at
        paths = {branch: list(s.entries(branch)) for branch in s.branches()}
        return ascii((fields, s.data, list(s.pages.scan()), list(s.entries(None)), paths))
    with connect(readonly=True) as db:
        stats = db.stats()
        sessiondb.formats.dump(db, dump := io.BytesIO())
        say({
            "sessions": [session(s) for s in db.list(dead=True)],
            "visible": [s.id for s in db.list()],
            "claims": [(c.scope, c.id, process(c.holder), str(c.claimed_at), c.liveness.name) for c in db.claims()],
            "counts": (stats.sessions, stats.pages, stats.entries),
            "dump": hashlib.sha256(dump.getvalue().partition(b"\\n")[2].replace(b'"labels":{},', b"")).hexdigest(),
            "problems": db.check(),
        })
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return first_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(crew, release, dead, target, tmp_path, monkeypatch):
    """The process of the first release that filled the store, and still has it open."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # where a server's store has its directories
    process = crew.ready(
        POPULATE, json.dumps([dead.pid, dead.started, dead.boot, dead.namespace, dead.host]), cwd=release
    )
    assert by_hand(target, "SELECT * FROM alembic_version") == [("0002",)]
    return process


def views(target):
    return {view: Counter(by_hand(target, f"SELECT * FROM {view}")) for view in VIEWS}


def size_of(value):
    if isinstance(value, bytes):
        return len(value)
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace"))


def require_sizes_in_bytes(db):
    for session in db.list(dead=True):
        held = [session.data, *session.pages.values(), *(entry.data for entry in session.entries(None))]
        assert session.size() == sum(map(size_of, held)), session.id


def test_everything_reads_the_same_after_the_migration(old, release, crew, connect, target):
    before, views_before = crew.start(DESCRIBE, cwd=release).hear(), views(target)
    assert (len(before["sessions"]), len(before["visible"]), len(before["claims"])) == (9, 8, 2)
    assert all(views_before.values())
    for options in ({"readonly": True}, {"migrate": False}):
        with pytest.raises(VersionError):
            connect(**options)

    migrate(target)
    db = connect()
    assert by_hand(target, "SELECT * FROM alembic_version") == [(HEAD,)]
    assert (crew.start(DESCRIBE).hear(), views(target), db.check()) == (before, views_before, [])
    require_sizes_in_bytes(db)
    assert [session.labels for session in db.list(dead=True)] == [{}] * 9
    assert (ids(db.list(parent="chat")), db.get("whole", scope="/src/äpfel").count()) == (["child", "part", "whole"], 7)
    assert by_hand(target, "SELECT id FROM temporary_directories") == [("owned",)]
    assert (db.directory("owned", temporary=True) / "file").read_text(encoding="utf-8") == "temporary"
    with pytest.raises(ClaimedError):
        db.open("held")

    assert old.ask() == ["VersionError"] * 9
    assert (crew.start(DESCRIBE).hear(), views(target)) == (before, views_before)

    db.move("chat", scope="/src/äpfel", to_scope="moved").label({"title": "Äpfel"})
    assert (db.directory("chat", scope="moved") / "file").read_text(encoding="utf-8") == "lasting"
    assert by_hand(target, "SELECT * FROM v_labels") == [("moved", "chat", "title", "Äpfel")]
    assert db.check() == []


def test_after_a_downgrade_the_first_release_has_it_all_again(old, release, crew, connect, target):
    before, views_before = crew.start(DESCRIBE, cwd=release).hear(), views(target)
    migrate(target)
    subprocess.run([sys.executable, "-m", "alembic", "-x", f"db={target}", "downgrade", "0002"], cwd=ROOT, check=True)
    assert (crew.start(DESCRIBE, cwd=release).hear(), views(target)) == (before, views_before)
    crew.start("connect().create('later').append('é')", cwd=release).finish()
    migrate(target)
    db = connect()
    require_sizes_in_bytes(db)
    assert (len(db.list(dead=True)), db.check()) == (10, [])


def test_the_backup_made_before_the_migration_opens_in_the_first_release(old, release, crew, connect, path):
    before = crew.start(DESCRIBE, cwd=release).hear()
    connect()
    [crew.path] = path.parent.glob("state.db.0002-*.backup")
    assert crew.start(DESCRIBE, cwd=release).hear() == before | {"claims": []}


@pytest.mark.postgres_only
def test_roles_that_were_let_in_keep_their_access_and_gain_no_more(old, connect, target, postgres):
    import psycopg

    from tests.support.postgres import PASSWORD

    schema = target.partition("schema=")[2]
    reader, writer, analyst = roles = [f"{schema}_{role}" for role in ("reader", "Writer", "analyst")]
    for role in roles:
        postgres.sql(
            f"""CREATE ROLE "{role}" LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {schema} TO "{role}" """
        )
    postgres.sql(f"""
        GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO "{reader}";
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO "{writer}";
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO "{writer}";
        GRANT SELECT ON {schema}.v_sessions TO "{analyst}"
    """)
    as_reader, as_writer, as_analyst = (target.replace("tester", role) for role in roles)
    before = views(target)
    assert re.search(r"permission denied|must be owner", call(as_writer, "migrate").error(1))
    assert (by_hand(target, "SELECT * FROM alembic_version"), views(target)) == ([("0002",)], before)

    migrate(target)
    db = connect(as_writer)
    chat = db.move("chat", scope="/src/äpfel", to_id="moved")
    for changes in ({"title": "first", "gone": ""}, {"title": "second", "gone": None}):
        chat.label(changes)
    assert (db.directory("moved", scope=chat.scope) / "file").read_text(encoding="utf-8") == "lasting"
    reading = connect(as_reader, readonly=True)
    assert (ids(reading.list(labels={"title": "second"})), reading.check()) == (["moved"], [])
    assert by_hand(as_reader, "SELECT id, name, value FROM v_labels") == [("moved", "title", "second")]
    for url, sql in ((as_reader, "DELETE FROM labels"), (as_analyst, "SELECT * FROM v_labels")):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            by_hand(url, sql)
