import inspect
import io
import os
import sqlite3
import stat
import subprocess
import sys
import textwrap
import threading
import typing

import platformdirs
import psutil
import pytest

import sessiondb
from sessiondb import CorruptError, ExistsError, InvalidInputError, NotFoundError, StorageError, VersionError
from sessiondb.engine.sqlite import connection
from sessiondb.engine.sqlite.store_files import StoreFiles
from sessiondb.engine.target import resolve_target
from sessiondb.system import mounts
from tests.support import by_hand, bytes_on_disk, has_mode, ids, unshare


def crash_after(crew, *statements):
    """Leaves the statements' effects in a WAL that a read-write open would checkpoint."""
    crew.ready(
        """
        import sqlite3
        connection = sqlite3.connect(path, isolation_level=None)
        for statement in ["PRAGMA journal_mode=WAL", *args]:
            connection.execute(statement)
        say(); hear()
    """,
        *statements,
    ).kill()


def assert_refused_unchanged(path, error, match):
    files = (path, path.with_name(path.name + "-wal"))
    before = bytes_on_disk(*files)
    for options in ({}, {"readonly": True}):
        with pytest.raises(error, match=match):
            sessiondb.connect(path, **options)
    assert bytes_on_disk(*files) == before


def test_32_processes_open_a_new_file_at_once(crew, connect, path):
    outcomes = crew.race(32, "say(); hear(); say(outcome(lambda: connect(timeout=120).create(args[0])))")
    assert outcomes == ["ok"] * 32
    assert (len(connect().list()), list(path.parent.glob("*.backup"))) == (32, [])


def test_threads_open_new_files_at_once(connect, tmp_path):
    threads = [threading.Thread(target=lambda n=n: connect(tmp_path / f"{n % 3}.db").create()) for n in range(9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [len(connect(tmp_path / f"{n}.db").list()) for n in range(3)] == [3, 3, 3]


def test_an_up_to_date_file_is_served_without_the_heavy_imports(db, crew):
    loaded = crew.start("""
        with sessiondb.connect(path) as db, db.open("a", create=True) as session:
            session.pages["p"] = 1
        say(list(sys.modules))
    """).hear()
    assert {"sqlalchemy", "alembic", "click", "rich", "platformdirs", "asyncio"} & set(loaded) == set()


def in_a_new_process(program, *arguments):
    """What it prints. Unlike the crew's processes it has imported nothing, not even what `site` would."""
    root = os.path.dirname(os.path.dirname(sessiondb.__file__))
    command = [sys.executable, "-S", "-c", textwrap.dedent(program), *arguments]
    return subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


@pytest.mark.linux_only("other systems need more to identify a process")
def test_a_short_command_imports_only_what_it_uses(db, connect, path):
    connect(auto_prune=True, clock=lambda: 1000).create("a")  # so that no pass is due
    program = """
        import sys, sessiondb
        sys.path.append(sys.argv[2])  # where psutil is
        with sessiondb.connect(sys.argv[1], clock=lambda: 1001) as db, db.open("a") as session:
            session.pages["p"] = 1
            session.append("hello")
        print(*sys.modules)
    """
    standard = {"pathlib", "logging", "hashlib", "shutil", "tempfile", "random", "ctypes"}
    standard |= {"psutil"} if os.major(path.stat().st_dev) else set()  # a mount with no disk is looked up
    own = {
        f"sessiondb.{name}"
        for name in ("draft", "policy", "core.check", "core.prune.sweep", "core.prune.explicit", "formats")
    }
    assert (standard | own) & set(in_a_new_process(program, path, os.path.dirname(psutil.__path__[0]))) == set()


def test_names_that_are_imported_on_demand_are_like_the_others():
    program = """
        import pickle, sessiondb
        assert set(sessiondb.__all__) <= set(dir(sessiondb)) and not hasattr(sessiondb, "Nothing")
        from sessiondb import Autosave
        assert pickle.loads(pickle.dumps(Autosave(2, 3))) == sessiondb.Autosave(2, 3)
        from sessiondb import *
        print(*globals())
    """
    assert set(sessiondb.__all__) <= set(in_a_new_process(program))


def test_the_annotations_of_the_store_can_be_resolved():
    for function in (sessiondb.connect, *filter(inspect.isfunction, vars(sessiondb.Store).values())):
        assert "return" in typing.get_type_hints(function)
    assert typing.get_type_hints(sessiondb.Store.draft)["return"] is sessiondb.Draft


@pytest.mark.linux_only("it counts Linux's files, and their modes")
def test_files_are_private_whatever_the_umask(crew, tmp_path):
    crew.ready("""
        os.umask(0)
        db = sessiondb.connect(os.path.join(os.path.dirname(path), "deeper", "state.db"))
        session = db.open("a", create=True)
        db.directory("a"); db.backup(os.path.join(os.path.dirname(path), "copies", "copy.db"))
        say(); hear()
    """)
    made = list(tmp_path.rglob("*"))
    assert len(made) == 12
    assert {(file.is_dir(), stat.S_IMODE(file.stat().st_mode)) for file in made} == {(True, 0o700), (False, 0o600)}


def test_an_empty_file_becomes_a_private_store(connect, tmp_path):
    (tmp_path / "empty").touch(0o644)
    connect(tmp_path / "empty").create("a")
    assert all(has_mode(file, 0o600) for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        "100%20.db",
        "a#b.db",
        "sp ace é.db",
        *(
            pytest.param(name, marks=pytest.mark.posix_only("Windows allows no such name"))
            for name in ("what?.db", "file:x.db")
        ),
        pytest.param("\udcff.db", marks=pytest.mark.linux_only("elsewhere a name must be Unicode")),
    ],
)
def test_odd_file_names_are_taken_literally(connect, tmp_path, name):
    connect(tmp_path / name).create("a")
    assert ids(connect(f"sqlite:///{tmp_path / name}").list()) == ["a"]
    assert all(file.name.startswith(name) for file in tmp_path.iterdir())


def test_the_default_store_is_named_by_the_environment(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SESSIONDB", "named.db")
    named = connect(None)
    monkeypatch.delenv("SESSIONDB")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir("/")
    named.create("a")
    assert named.stats().location == str(tmp_path / "named.db")
    home = (
        tmp_path / "state" / "sessiondb"
        if sys.platform == "linux"
        else platformdirs.user_state_path("sessiondb", False)
    )
    assert resolve_target(None) == str(home / "sessions.db")


@pytest.mark.parametrize("options", [
    {"target": ""}, {"target": 3}, {"target": "a\0b"}, {"target": "folder/"}, {"target": "mysql://me:secret@localhost/x"},
    {"durability": "off"}, {"timeout": -1}, {"timeout": None}, {"timeout": float("inf")}, {"clock": 5},
], ids=str)  # fmt: skip
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidInputError) as refusal:
        sessiondb.connect(**options)
    assert "secret" not in str(refusal.value)


@pytest.mark.posix_only("Windows has no FIFOs or ordinary links")
def test_a_path_that_cannot_be_a_store_is_explained(tmp_path):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    for target in (tmp_path, tmp_path / "pipe", tmp_path / "file" / "state.db", tmp_path / ("x" * 300)):
        with pytest.raises(StorageError, match=tmp_path.name):
            sessiondb.connect(target)


def test_a_sqlite_that_is_too_old_is_named_before_anything_is_made(connect, path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.23.1")
    for target in (path, ":memory:"):
        with pytest.raises(StorageError, match=r"needs SQLite 3\.24\.0 or later, and this Python has 3\.23\.1"):
            connect(target)
    assert not path.parent.exists()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 24, 0))
    connect().create()


@pytest.mark.posix_only("Windows has no limit on descriptors to lower")
@pytest.mark.every_engine
def test_a_lack_of_descriptors_is_named_wherever_it_strikes(db, crew):
    child = crew.start("""
        import contextlib, resource
        def use():
            with connect() as db, db.open() as session:
                session.append(db.list(limit=1)[0].id)
        use()  # for its imports
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        taken, errors = [], []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        while True:
            try:
                use()
                break
            except sessiondb.StorageError as error:
                errors.append(str(error))
            os.close(taken.pop())
        say(errors)
    """)
    errors = child.hear()
    assert errors and [error for error in errors if "no file descriptors left" not in error] == []
    assert db.check() == []


def test_a_refused_statement_is_not_blamed_on_the_disk(db, path):
    by_hand(path, "CREATE TRIGGER mine BEFORE INSERT ON sessions BEGIN SELECT RAISE(ABORT, 'not today'); END")
    with pytest.raises(StorageError, match="not today; run `sessiondb check`"):
        db.create()


def test_a_connection_whose_init_did_not_finish_is_dropped_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    connection.Driver.__new__(connection.Driver)
    with pytest.raises(sqlite3.OperationalError):
        connection.Driver(tmp_path)
    assert complaints == []


def test_a_readonly_store_neither_creates_nor_writes(connect, path):
    with pytest.raises(NotFoundError):
        connect(readonly=True)
    with pytest.raises(VersionError, match="migrate --create"):
        connect(migrate=False)
    assert not path.parent.exists()
    connect().create("a")
    reader = connect(readonly=True)
    for write in (reader.create, reader.claim, reader.get("a").delete, reader.prune):
        with pytest.raises(StorageError, match="read-only"):
            write()
    assert ids(reader.list()) == ["a"]


def test_a_newer_schema_is_refused_unchanged(db, crew, path):
    db.close()
    crash_after(crew, "UPDATE alembic_version SET version_num = '9999'")
    assert_refused_unchanged(path, VersionError, "9999")


@pytest.mark.parametrize("statements", [
    ["CREATE TABLE sessions (id)"],
    ["CREATE TABLE alembic_version (version_num)", "INSERT INTO alembic_version VALUES ('0001')"],
    ["PRAGMA application_id = 7"],
])  # fmt: skip
def test_another_programs_database_is_refused_unchanged(crew, path, statements):
    path.parent.mkdir()
    crash_after(crew, *statements)
    assert_refused_unchanged(path, CorruptError, "other program")
    assert sorted(os.listdir(path.parent)) == ["state.db", "state.db-shm", "state.db-wal"]


@pytest.mark.parametrize("content", [b"\n", b'{"sessions": []}', b"not a database\n" * 1000], ids=len)
def test_a_file_that_is_no_database_is_refused_unchanged(path, content):
    path.parent.mkdir()
    path.write_bytes(content)
    assert_refused_unchanged(path, CorruptError, "not a SQLite database")


def test_a_database_cut_to_nothing_does_not_cost_its_wal(db, crew, path):
    db.close()
    crash_after(crew, "UPDATE housekeeping SET deletions = 1")
    path.write_bytes(b"")
    with pytest.raises(CorruptError):
        sessiondb.connect(path)
    assert os.path.getsize(f"{path}-wal") > 0


@pytest.mark.parametrize("change", ["SELECT 1", "ALTER TABLE claims RENAME TO renamed"])
def test_every_transaction_checks_the_version(db, path, change):
    session = db.create("a")
    by_hand(path, change)
    by_hand(path, "UPDATE alembic_version SET version_num = '9999'")
    pages = session.pages
    for use in (db.list, db.create, db.prune, pages.names, pages.clear, session.delete, db._core.engine._rewrite):
        with pytest.raises(VersionError):
            use()
    assert by_hand(path, "SELECT id FROM v_sessions") == [("a",)]


@pytest.fixture
def mount_table(tmp_path, monkeypatch):
    """The file that psutil reads in place of /proc/self/mounts."""
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    monkeypatch.setattr(os, "major", lambda device: 0)  # as for a mount that has no disk
    (tmp_path / "self").mkdir()
    return tmp_path / "self" / "mounts"


@pytest.mark.linux_only("other systems have no table of mounts in /proc")
@pytest.mark.parametrize("kind", ["nfs4", "cifs", "9p", "virtiofs", "fuse.sshfs"])
def test_a_network_file_system_is_refused_with_the_reason(connect, tmp_path, monkeypatch, mount_table, kind):
    mount_table.write_text(
        f"a / ext4 rw\nb {tmp_path}/my\\040share {kind} rw\nc {tmp_path}/my\\040share/local xfs rw\n"
    )
    with pytest.raises(StorageError, match=f"network file system \\({kind}\\)"):
        connect(tmp_path / "my share" / "state.db")
    assert not (tmp_path / "my share").exists()
    connect(tmp_path / "my share2" / "state.db")
    connect(tmp_path / "my share" / "local" / "state.db")
    monkeypatch.setenv("SESSIONDB_ALLOW_NETWORK_FS", "1")
    connect(tmp_path / "my share" / "state.db").claim().release()


@pytest.mark.linux_only("other systems have no table of mounts in /proc")
def test_a_disk_is_looked_up_only_under_a_kernel_that_can_share_one(connect, tmp_path, monkeypatch, mount_table):
    mount_table.write_text("a / gfs2 rw\n")
    monkeypatch.setattr(os, "major", lambda device: 8)
    monkeypatch.setattr(mounts, "open", lambda *_, **__: io.StringIO(known), raising=False)
    known = "nodev\tnfs\n\text4\n"
    connect(tmp_path / "new" / "state.db")
    known += "\tgfs2\n"
    with pytest.raises(StorageError, match="gfs2"):
        connect(tmp_path / "new" / "state.db")


@pytest.mark.linux_only("other systems have no table of mounts in /proc")
@pytest.mark.parametrize("table", [None, b"a /other overlay ro,lowerdir=/\xff\n"], ids=["missing", "not UTF-8"])
def test_a_store_opens_though_the_mounts_cannot_be_read(connect, mount_table, table):
    if table:
        mount_table.write_bytes(table)
    assert connect().create("a").id == "a"


def test_the_last_store_to_close_leaves_everything_in_the_one_file(connect, path):
    writer, reader = connect(), connect()
    writer.create("a")
    writer.close()
    reader.close()
    assert not os.path.exists(f"{path}-wal")


def test_a_store_left_open_still_works_in_exit_handlers(db, crew, path):
    # Registered before the import, so it runs after the library's own handler.
    code = "import atexit, sys; atexit.register(lambda: db.create('late'))\n"
    code += "import sessiondb; db = sessiondb.connect(sys.argv[1])"
    crew.command([sys.executable, "-c", code, path]).finish()
    assert ids(db.list()) == ["late"]


def test_a_backup_is_one_commit_without_claims(db, connect, crew, tmp_path):
    with db.open("a", create=True) as session:
        session.pages["p"] = b"\0"
        crew.ready("db = connect()\nwith db.transaction(): db.create('uncommitted'); say(); hear()")
        db.backup(tmp_path / "copy.db")
        copy = connect(tmp_path / "copy.db")
        with copy.open("a") as copied:
            assert (copied.uid, dict(copied.pages)) == (session.uid, {"p": b"\0"})
    assert (ids(copy.list()), copy.check()) == (["a"], [])
    assert by_hand(tmp_path / "copy.db", "SELECT * FROM pragma_journal_mode, pragma_auto_vacuum") == [("wal", 2)]


def test_a_backup_never_overwrites(db, path, tmp_path):
    (tmp_path / "precious").write_text("work")
    for target in (tmp_path / "precious", path, tmp_path):
        with pytest.raises(ExistsError):
            db.backup(target)
    assert (tmp_path / "precious").read_text(encoding="utf-8") == "work"


@pytest.mark.parametrize("suffix", ["-journal", "-search", "-backup.partial"])
def test_a_backup_does_not_go_where_the_store_would_remove_it(db, path, suffix):
    with pytest.raises(InvalidInputError, match="a file of the store itself"):
        db.backup(f"{path}{suffix}")
    db.backup(f"{path}.mine.backup")
    assert not os.path.exists(f"{path}{suffix}")


def test_every_file_beside_a_store_is_known_as_its_own(db, path):
    with db.open("a", create=True) as session:
        session.append("beans")
        assert db.search("beans") and db.directory("a")
        assert [file.name for file in path.parent.iterdir() if str(file) not in StoreFiles(db.location)] == []


def test_reading_a_backup_or_pruning_it_read_only_leaves_its_bytes(db, connect, tmp_path):
    db.create("a", data={"filler": "x" * 100_000}).delete()
    db.backup(copy := tmp_path / "copy.db")
    before = bytes_on_disk(copy)
    with connect(copy) as reader:
        reader.list()
    with pytest.raises(StorageError, match="read-only"):
        connect(copy, readonly=True).prune()
    assert bytes_on_disk(copy) == before


@pytest.mark.linux_only("it uses namespaces")
def test_a_read_only_folder_is_named_as_the_cause(db, crew, path):
    db.close()
    path.parent.chmod(0o500)
    code = "try: connect(readonly=True)\nexcept sessiondb.StorageError as error: say(str(error))"
    assert f"{str(path.parent)!r} is not writable" in crew.start(code, under=unshare("--user")).hear()
    path.parent.chmod(0o700)


def test_the_directories_of_a_store_in_memory_go_at_exit(crew):
    child = crew.start('import sessiondb; db = sessiondb.connect(":memory:"); say(str(db.directory("a"))); hear()')
    assert os.path.isdir(folder := child.hear())
    child.say()
    child.finish()
    assert not os.path.exists(folder)
