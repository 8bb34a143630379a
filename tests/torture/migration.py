"""Eight processes open each older revision at once. One is killed midway, and the old release writes throughout."""

import json
import random
import signal
import subprocess
import sys
from collections import Counter

import sessiondb
from sessiondb.engine.versions import HEAD, REVISIONS
from tests.support import Crew, by_hand, eventually
from tests.support.releases import FIRST_RELEASE, output, unpack

# Where the victim dies, as a pattern for its statements and file operations. Failing that, just before its commit.
IN_THE_SCHEMA = ("CREATE|ALTER|INSERT", "(UPDATE|INSERT INTO) alembic_version", "COMMIT")
IN_THE_BACKUP = ("sqlite3.connect .*partial", "DELETE FROM claims", "os.link", "os.remove .*partial$")

OPENER = """
    import re, sqlite3
    point, countdown, at_gate, migrating = args[0], int(args[1]), False, False
    def step(what):
        global countdown, migrating
        what = " ".join(what.split())
        migrating = migrating or what.startswith(("CREATE", "ALTER"))
        if point and migrating:
            countdown -= bool(re.match(point, what))
            if countdown == 0 or what == "COMMIT":
                say(what)
                hear()
    def audit(event, given):
        global at_gate
        if event == "fcntl.flock" and not at_gate:
            at_gate = True
            say("at the gate")
        elif event in ("sqlite3.connect", "os.link") or (event == "os.remove" and os.path.exists(given[0])):
            step(f"{event} {given[0]}")
    def traced(*given, real=sqlite3.connect, **options):
        connection = real(*given, **options)
        connection.set_trace_callback(step)
        return connection
    sqlite3.connect = traced
    sys.addaudithook(audit)
    say(); hear()
    with connect() as db:
        db.create(scope="new", labels={"by": "new"}).append("written by the new release")
    say(migrating)
"""

POPULATE = """
    import random
    choose = random.Random(args[0])
    with connect() as db, db.transaction():
        for number in range(40):
            session = db.create(str(number), scope="before", data={"n": number}, owner=choose.choice([None, 1]))
            session.pages.update(text="é" * choose.randrange(3000), raw=choose.randbytes(choose.randrange(9000)))
            if hasattr(session, "extend"):
                session.extend("é" * n for n in range(number))
"""

OLD_RELEASE = """
    assert sessiondb.__file__.startswith(os.getcwd())
    db = None
    def write(number):
        global db
        db = db or connect()
        db.create(str(number), scope="old", data={"n": number})
"""

# Without the history: the statements of the first revision, under the lock protocol that every release keeps to.
STAND_IN = """
    import contextlib, fcntl, sqlite3
    def write(number, scope="old"):
        with open(path + "-queue", "a") as queue, open(path + "-gate", "a") as gate:
            for file, how in (queue, fcntl.LOCK_EX), (gate, fcntl.LOCK_EX), (queue, fcntl.LOCK_UN):
                fcntl.flock(file, how)
            with contextlib.closing(sqlite3.connect(path)) as db, db:
                db.execute("BEGIN IMMEDIATE")
                if db.execute("SELECT * FROM alembic_version").fetchall() != [(args[0],)]:
                    raise sessiondb.VersionError("migrated")
                db.execute(
                    "INSERT INTO sessions (scope, id, uid, revision, write_order, protocol, created_at, updated_at) "
                    "VALUES (?, ?, hex(randomblob(16)), 1, ?, 0, 1, 1)", (scope, number, time.time_ns() // 1000))
                db.execute("INSERT INTO session_data VALUES (last_insert_rowid(), 1, json_object('n', ?))", (number,))
                db.execute("INSERT INTO pages VALUES (last_insert_rowid(), 'raw', 1, 1, NULL, randomblob(5000))")
"""

KEEP_WRITING = """
    say(); hear()
    written = 0
    while (result := outcome(lambda: write(written))) == "ok":
        written += 1
        if written == 1:
            say("writing")
    say([written, result, outcome(lambda: write(written))])
"""

POSTGRES_OPENER = """
    import sqlalchemy as sa
    countdown, migrating = int(args[0]), False
    @sa.event.listens_for(sa.Engine, "after_cursor_execute")
    def step(connection, cursor, statement, *_):
        global countdown, migrating
        if statement.split()[0] in ("CREATE", "ALTER"):
            migrating, countdown = True, countdown - 1
            if countdown == 0:
                say("midway")
                hear()
    say(); hear()
    with connect() as db:
        db.create(scope="new", labels={"by": "new"}).append("written by the new release")
    say(migrating)
"""


def run(seed, folder, long):
    choose, figures = random.Random(seed), Counter()
    releases = {revision: old_release(revision, folder / revision) for revision in REVISIONS[:-1]}
    rounds = [(revision, point) for revision in releases for point in IN_THE_SCHEMA + IN_THE_BACKUP]
    if long:
        rounds += [(revision, point) for revision in (*releases, None) for point in IN_THE_SCHEMA[:1] * 2]
        rounds += [(None, point) for point in IN_THE_SCHEMA]
    for number, (revision, point) in enumerate(rounds if long else [choose.choice(rounds)]):
        crew = Crew(folder / f"round-{number}" / "state.db")
        crew.path.parent.mkdir()
        try:
            one_round(crew, revision, releases[revision or REVISIONS[0]], point, choose, figures)
        finally:
            crew.dismiss()
    old_code = "from git" if all(releases.values()) else "NOT THE REAL ONE: there is no git history, so plain SQL"
    return {"old code": old_code, **figures, **(on_postgres(choose) if long else {})}


def old_release(revision, folder):
    """The package as released, else as of the last commit before the next revision. None without the history."""
    if revision == "0002":
        return unpack(FIRST_RELEASE, folder)
    following = f"migrations/versions/{REVISIONS[REVISIONS.index(revision) + 1]}_*"
    try:
        added = output("git", "log", "--diff-filter=A", "--format=%H", "--", following).decode().split()[-1]
    except (OSError, IndexError, subprocess.CalledProcessError):
        return None
    if not unpack(f"{added}^", folder):
        return None
    for module in folder.glob("sessiondb/engine/connection.py"):  # Python 3.15 wants this argument by name
        module.write_text(module.read_text().replace("(uri, _BUSY_TIMEOUT", "(uri, timeout=_BUSY_TIMEOUT"))
    return folder


def populate(crew, revision, release, seed):
    if revision is None:
        crew.path.touch()
    elif release:
        crew.start(POPULATE, seed, cwd=release).finish()
    else:
        output(sys.executable, "-m", "alembic", "-x", f"db={crew.path}", "upgrade", revision)
        crew.start(STAND_IN + "    for number in range(40): write(number, 'before')", revision).finish()


def content(path, scope):
    views = [name for (name,) in by_hand(path, "SELECT name FROM sqlite_master WHERE type = 'view'")]
    found = {view: by_hand(path, f"SELECT * FROM {view} WHERE scope = ?", scope) for view in views}
    return {view: Counter(rows) for view, rows in found.items() if rows}


def one_round(crew, revision, release, point, choose, figures):
    path = crew.path
    populate(crew, revision, release, choose.random())
    before = content(path, "before") if revision else {}
    assert before or not revision
    victim = crew.start(OPENER, point, choose.randint(1, 12) if point == IN_THE_SCHEMA[0] else 1)
    others = [crew.start(OPENER, "", 0) for _ in range(7)]
    old = None
    if release or revision:
        old = crew.start((OLD_RELEASE if release else STAND_IN) + KEEP_WRITING, revision, cwd=release)
    assert all(child.hear() == "ready" for child in (victim, *others, old) if child)

    if revision:
        assert old.ask() == "writing"
    assert victim.ask() == "at the gate"
    last_step = victim.hear()
    assert isinstance(last_step, str), "the victim finished its migration"
    if old and not revision:
        old.say()  # it races the others to make the store
    for child in others:
        child.say()
    assert [child.hear() for child in others] == ["at the gate"] * 7
    assert stamps(path) == ([revision] if revision else []), "half a migration was seen"
    victim.kill()
    assert victim.process.returncode == -signal.SIGKILL

    migrated = [child.hear() for child in others]
    assert sorted(migrated) == [False] * 6 + [True], f"killed at {last_step}, and these migrated: {migrated}"
    written = 0
    if old:
        said = old.hear()
        written, *refusals = old.hear() if said == "writing" else said
        assert refusals == ["VersionError"] * 2, refusals
    acknowledged = {str(number): {"n": number} for number in range(written)}

    assert (stamps(path), content(path, "before")) == ([HEAD], before)
    with sessiondb.connect(path, migrate=False) as db:
        assert {session.id: session.data for session in db.list(scope="old")} == acknowledged
        assert (len(db.list(scope="new", labels={"by": "new"})), db.check()) == (7, [])
    assert by_hand(path, "SELECT key FROM entries WHERE size <> length(CAST(value AS BLOB))") == []
    backups = list(path.parent.glob("*.backup"))
    if revision:  # a victim that got as far as naming its backup leaves that too
        assert len(backups) == 1 + last_step.startswith(("os.remove", "COMMIT")), (last_step, backups)
    for backup in backups:
        assert (stamps(backup), content(backup, "before")) == ([revision or REVISIONS[0]], before)
        assert by_hand(backup, "PRAGMA integrity_check") == [("ok",)]
    saved = [by_hand(backup, "SELECT id, data FROM v_sessions WHERE scope = 'old'") for backup in backups]
    assert {id: json.loads(data) for id, data in max(saved, key=len, default=[])} == acknowledged
    left = [file.name for file in path.parent.iterdir() if "partial" in file.name]
    assert not left, f"killed at {last_step}, which left {left}"

    figures[f"rounds from {revision or 'an empty file'}"] += 1
    figures[f"killed at {last_step.split()[0]}"] += 1
    figures["writes acknowledged to the old code, all kept"] += written
    figures["whole backups"] += len(backups)


def stamps(path):
    stamped = by_hand(path, "SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'")
    return [stamp for (stamp,) in by_hand(path, "SELECT * FROM alembic_version")] if stamped else []


def on_postgres(choose):
    """From an empty schema. tests/engine/test_first_release.py migrates a populated one."""
    import pytest

    try:
        from tests.support.postgres import Server, program

        program("initdb")
    except (ImportError, pytest.skip.Exception) as missing:
        return {"rounds on PostgreSQL": f"NONE: {missing}"}
    with Server() as server:
        crew = Crew(server.new_url())
        try:
            victim, *others = [crew.start(POSTGRES_OPENER, count) for count in [choose.randint(1, 20)] + [0] * 7]
            assert [child.hear() for child in (victim, *others)] == ["ready"] * 8
            assert victim.ask() == "midway"
            for child in others:
                child.say()
            eventually(lambda: server.sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == [(7,)])
            victim.kill()
            assert sorted(child.hear() for child in others) == [False] * 6 + [True]
            with sessiondb.connect(crew.path, migrate=False) as db:
                assert (len(db.list(labels={"by": "new"})), db.check()) == (7, [])
        finally:
            crew.dismiss()
    return {"rounds on PostgreSQL": 1}
