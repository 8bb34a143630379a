"""The index only narrows: whatever happens to it, answers stay right, the store is unharmed, and it comes back."""

import os
import random
import re
import shutil
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessiondb import formats
from sessiondb.rows import search as rows
from sessiondb.search import index, shelves, words
from tests.support import KILLED, ROOT, WINDOWS, by_hand, bytes_on_disk, unshare
from tests.support.searching import (
    WRITES,
    answers,
    before_statement,
    delete_index,
    found,
    index_of,
    index_parts,
    moments,
    plant,
    uses_index,
)

pytestmark = pytest.mark.every_engine

STEP = 8_000  # about four steps for what `plant` writes
IN_SMALL_STEPS = f"""
    from sessiondb.search import index
    from tests.support.searching import answers, before_statement, found
    index.BYTES_PER_STEP = {STEP}
    db = connect(durability="normal")
"""


@pytest.fixture
def expected(db, monkeypatch):
    monkeypatch.setattr(index, "BYTES_PER_STEP", STEP)
    return plant(db)


@pytest.fixture
def start(crew):
    return lambda code, *args, **options: crew.start(IN_SMALL_STEPS + code, *args, cwd=ROOT, **options)


# Narrowing


def test_a_search_reads_only_what_the_index_points_to(db, connect, target, expected):
    assert not uses_index(connect(readonly=True), target)  # as there is none yet
    assert index_parts(target) == []
    assert uses_index(db, target)
    assert uses_index(connect(readonly=True), target)


def test_catching_up_does_not_read_old_entries_again(db, connect, target, expected):
    db.search("sown")
    by_hand(target, "UPDATE entries SET checksum = NULL, value = replace(value, 'row 0 of bed 0', 'smuggled in, 0')")
    db.get("bed0").fork("fork").close()
    db.get("bed0").extend(["turnip " * STEP] * 3)
    db.get("bed0").label({"title": "swede"})
    db.move("bed0", to_id="moved")
    db.delete("bed1")
    other = connect()
    assert (found(other, "turnip"), found(other, "swede"), found(other, "smuggled")) == (["moved"], ["moved"], [])
    delete_index(target)
    assert found(connect(), "smuggled") == ["fork", "moved"]


@pytest.mark.parametrize("few", [0, 256])
@pytest.mark.parametrize("narrowed", [{"scope": "acme"}, {"labels": {"user": "u1"}}])
def test_a_narrowed_search_reads_no_other_session_even_after_a_scrub(db, expected, monkeypatch, narrowed, few):
    read, of = [], words.of
    monkeypatch.setattr(index, "FEW", few)
    monkeypatch.setattr(words, "of", lambda texts: (read.extend(texts), of(texts))[1])
    db.create("mine", scope="acme", labels={"user": "u1"}).append("sown by me")
    for _ in range(2):
        read.clear()
        assert found(db, "sown", **narrowed) == ["mine"] and set(read) == {"sown by me", "u1"}
        assert found(db, "sown") == [*expected["sown"], "mine"]
        db.delete("bed0")
        db.create("bed0").append("sown")
        db.prune(scrub=True)


def test_a_few_sessions_are_looked_up_without_the_others_matches(db, expected, monkeypatch):
    db.create("mine", scope="acme").append("sown by me")
    db.search("sown")
    seen = []
    monkeypatch.setattr(
        shelves, "among", lambda numbers, among=shelves.among: (seen.extend(numbers), among(numbers))[1]
    )
    assert found(db, "sown", scope="acme") == ["mine"] and len(set(seen)) == 1


def test_a_sessions_pages_are_listed_once_however_many_steps_they_take(db, monkeypatch):
    monkeypatch.setattr(index, "BYTES_PER_STEP", STEP)
    db.create("a").pages.update({f"p{number}": f"hello w{number} " * 50 for number in range(200)})
    listed, steps = [], []
    monkeypatch.setattr(rows, "page_stamps", lambda *given, of=rows.page_stamps: (listed.append(1), of(*given))[1])
    assert index.catch_up(db._core, lambda _: None, lambda *progress: steps.append(progress))
    assert len(listed) == 1 and len(steps) > 10
    assert [hit.page for hit in db.search("w7")] == ["p7"]


def test_a_damaged_value_hides_no_other_and_is_reported_by_each_search(db, connect, target, caplog):
    session = db.create("a")
    session.extend(["barley", "spoilt", "tomato"])
    session.pages.update(bad="spoilt", good="radish")
    for table in ("entries", "pages"):
        by_hand(target, f"UPDATE {table} SET value = '{{' WHERE value = ?", '"spoilt"')
    for finder in (connect(readonly=True), db, db):
        caplog.clear()
        assert [found(finder, word) for word in ("barley", "tomato", "radish")] == [["a"]] * 3
        assert "left out of a search" in caplog.text


def test_the_index_does_not_keep_growing_with_what_is_gone(db, path, monkeypatch):
    monkeypatch.setattr(index, "_HARMLESS_WASTE", 0)
    session, sizes = db.create("a"), []
    for round in range(12):
        session.pages["plan"] = " ".join(f"{number}x{round}" for number in range(5_000))
        assert found(db, f"7x{round}") == ["a"]
        sizes.append(index_of(path).stat().st_size)
    assert max(sizes) < 3 * sizes[0]


def test_writing_makes_no_index(db, target, expected):
    db.prune()
    assert index_parts(target) == []


def test_neither_a_write_nor_a_read_only_search_changes_the_index(db, connect, path, expected):
    db.search("sown")
    before = bytes_on_disk(index_of(path), *path.parent.glob("*-search-wal"))
    db.get("bed0").extend(["turnip " * STEP] * 3)
    assert found(connect(readonly=True), "turnip") == ["bed0"]
    assert bytes_on_disk(index_of(path), *path.parent.glob("*-search-wal")) == before != b""


@pytest.mark.posix_only("Windows has no modes")
def test_the_index_is_private_whatever_the_umask(start, path, expected):
    assert start("    os.umask(0); say(answers(db)); hear()").hear() == expected
    assert {stat.filemode(file.stat().st_mode) for file in index_parts(path)} == {"-rw-------"}


# Another store's index


@pytest.mark.parametrize("appends", [0, 1, 3])
def test_a_store_put_back_from_its_backup_is_not_answered_by_the_old_index(db, connect, path, tmp_path, appends):
    def write(db, word, appends):
        session = db.get("bed0")
        session.extend([f"{word} " * STEP] * appends)
        session.pages["plan"] = word
        db.create("new", data={"note": word}, labels={"title": word}).append(word)

    expected = plant(db)
    db.backup(tmp_path / "backup.db")
    write(db, "turnip", 1)
    assert found(db, "turnip") == ["bed0", "new"]
    db.close()
    shutil.copy(tmp_path / "backup.db", path)
    write(db := connect(), "swedes", appends)
    assert not index_of(path).exists()  # the first write to a backup removes it
    assert (len(db.get("bed0").search("swedes")), len(db.get("new").search("swedes"))) == (appends + 1, 3)
    assert (found(db, "swedes"), found(db, "turnip"), answers(db)) == (["bed0", "new"], [], expected)


@pytest.mark.parametrize("write", WRITES)
def test_nor_when_the_write_that_differs_moves_no_time(db, connect, path, tmp_path, write):
    db.create("a")
    db.backup(tmp_path / "backup.db")
    db.close()
    for word in ("turnip", "swedes"):
        shutil.copy(tmp_path / "backup.db", path)
        with connect() as db:
            with db.transaction(touch=False):
                WRITES[write](db.get("a"), word)
            assert found(db, word) == ["a"]


def test_nor_when_the_last_entry_is_the_same_in_both(db, connect, path, tmp_path):
    db.create("a").append("barley")
    db.backup(tmp_path / "backup.db")
    db.close()
    for word in ("turnip", "swedes"):
        shutil.copy(tmp_path / "backup.db", path)
        with connect() as db:
            db.get("a").append(word, id="first")
            db.get("a").append("the end", id="last")
            assert found(db, word) == ["a"]


def test_a_new_store_in_the_place_of_an_old_one_is_not_answered_by_its_index(connect, path):
    for word in ("turnip", "swedes"):
        with connect() as db:
            db.create("a", data={"note": word}).append(word, id="e")
            assert len(db.get("a").search(word)) == 2 and found(db, word) == ["a"]
        path.unlink()


# Damage


def overwrite(path, offset, data):
    """By another process, since closing the file here would drop this one's locks on it."""
    if WINDOWS:  # where a lock belongs to one handle
        with open(path, "r+b" if os.path.exists(path) else "wb") as file:
            file.seek(offset)
            file.write(data)
        return
    command = ["dd", f"of={path}", f"seek={offset}", "oflag=seek_bytes", "conv=notrunc", "status=none"]
    subprocess.run(command, input=data, check=True)


def tables(file):
    return [name for (name,) in by_hand(file, "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%'")]


def replace_with_a_database(file):
    file.unlink()
    by_hand(file, "CREATE TABLE other (thing)")


DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: os.truncate(file, 0),
    "cut in half": lambda file: os.truncate(file, file.stat().st_size // 2),
    "cut in its header": lambda file: os.truncate(file, 50),
    "header overwritten": lambda file: overwrite(file, 0, b"no database" * 9),
    "zeroed past its first page": lambda file: overwrite(file, 4096, bytes(file.stat().st_size - 4096)),
    "noise past its header": lambda file: overwrite(file, 100, random.Random(0).randbytes(file.stat().st_size)),
    "another database": replace_with_a_database,
    "of another version": lambda file: by_hand(file, "PRAGMA user_version = 999"),
    "noise in the files beside it": lambda file: [
        overwrite(f"{file}-{ending}", 0, random.Random(0).randbytes(9_000)) for ending in ("wal", "shm", "journal")
    ],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_rebuilt(db, connect, path, expected, damage):
    with connect() as builder:
        builder.search("sown")
    DAMAGE[damage](index_of(path))
    db.get("bed0").append("turnip")
    assert answers(connect(readonly=True)) == expected
    assert answers(db) == expected and found(db, "turnip") == ["bed0"]
    assert uses_index(db, path) and db.check() == []


@pytest.mark.parametrize("damage", list(DAMAGE)[:-1])
def test_so_is_one_that_this_store_has_used(db, path, expected, damage):
    db.search("sown")
    DAMAGE[damage](index_of(path))
    db.get("bed0").append("turnip")
    assert answers(db) == expected and found(db, "turnip") == ["bed0"]
    assert uses_index(db, path)


@pytest.mark.parametrize("filling", [bytes, random.Random(0).randbytes], ids=["zeros", "noise"])
def test_a_disk_may_lose_any_one_page_of_the_index(db, path, filling):
    expected, file = plant(db), index_of(path)
    db.search("sown")
    ((size,),) = by_hand(file, "PRAGMA page_size")
    for offset in range(0, file.stat().st_size, size):
        before = file.stat()
        overwrite(file, offset, filling(size))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # as a disk leaves it
        assert answers(db) == expected, offset
        delete_index(path)
        db.search("sown")


def test_a_word_in_the_index_may_be_overwritten(db, path, expected):
    """FTS5 has no checksum, so to SQLite the file is still whole."""
    db.search("sown")
    for match in re.finditer(b"uince", bytes_on_disk(index_of(path))):
        overwrite(index_of(path), match.start(), b"uinoa")
    assert b"uinoa" in bytes_on_disk(index_of(path))
    assert answers(db) == expected


def test_any_one_table_of_the_index_may_be_dropped(db, connect, target, expected):
    db.search("sown")
    where, names = (target, index_parts(target)) if isinstance(target, str) else (index_of(target), None)
    for name in names or [name for name in tables(where) if not name.startswith("sqlite_")]:
        by_hand(where, f"DROP TABLE {name}")
        assert answers(connect(readonly=True)) == answers(db) == expected, name
        assert uses_index(db, target), name
        delete_index(target)
        db.search("sown")


def test_a_folder_in_the_place_of_the_index_is_left_alone(db, path, expected):
    index_of(path).mkdir()
    (index_of(path) / "work").write_text("someone's")
    assert answers(db) == expected
    db.prune(scrub=True)
    assert (index_of(path) / "work").read_text(encoding="utf-8") == "someone's"


# Trouble during a build


def test_a_search_may_be_killed_at_any_moment(db, connect, target, start, expected):
    left = []
    for moment in moments(db, target, 6):
        delete_index(target)
        child = start(f"    with before_statement({moment}, lambda: os.kill(os.getpid(), 9)): db.search('sown')")
        assert child.process.wait() == KILLED
        left += index_parts(target)
        with connect(readonly=True) as reader, connect() as fresh:
            assert answers(reader) == answers(fresh) == expected, moment
            assert uses_index(fresh, target), moment
    assert left and db.check() == []


def interrupt():
    raise KeyboardInterrupt


def test_a_search_may_be_interrupted_at_any_moment(db, target, expected):
    for moment in moments(db, target, 12):
        delete_index(target)
        with pytest.raises(KeyboardInterrupt), before_statement(moment, interrupt):
            db.search("sown")
        assert answers(db) == expected and uses_index(db, target), moment


@pytest.mark.posix_only("Windows cannot displace a file that is open")
def test_the_index_may_be_deleted_during_a_build(db, path, expected):
    for moment in moments(db, path, 15):
        delete_index(path)
        with before_statement(moment, lambda: delete_index(path)):
            assert found(db, "sown") == expected["sown"], moment
        assert answers(db) == expected and uses_index(db, path), moment


def test_a_stopped_build_fails_no_write_or_search_and_misses_no_write(db, connect, target, start, expected):
    writer, searcher = connect(timeout=2), connect(timeout=0.05)
    child = start("""
    while moment := hear():
        with before_statement(moment, lambda: (say("stopped"), hear())):
            hits = found(db, "sown")
        say(hits)
    """)
    for moment in moments(db, target, 8)[:-1]:
        delete_index(target)
        assert child.ask(moment) == "stopped"
        with writer.transaction():
            writer.get("bed0").append(f"entry{moment}")
            writer.get("bed7").pages["notes"] = f"page{moment}"
        assert found(searcher, f"entry{moment}") == ["bed0"]
        assert child.ask() == expected["sown"]
        assert (found(db, f"entry{moment}"), found(db, f"page{moment}")) == (["bed0"], ["bed7"])


# Many at once


def test_many_processes_search_while_they_write(db, target, start, expected):
    code = """
    session = db.create(args[0]); say(); hear()
    wrong = []
    for round in range(15):
        session.append(f"{args[0]}x{round} " + "filler " * 100)
        wrong += [round] * (found(db, f"{args[0]}x{round}") != [args[0]])
    say([wrong, answers(db)])
    """
    children = [start(code, f"child{number}") for number in range(6)]
    assert [child.hear() for child in children] == ["ready"] * 6
    for child in children:
        child.say()
    assert [child.hear() for child in children] == [[[], expected]] * 6
    assert found(db, "filler") == [f"child{number}" for number in range(6)]
    assert uses_index(db, target) and db.check() == []


def test_many_threads_search_while_the_index_is_scrubbed_away(db, connect, target, expected):
    done = threading.Event()

    def keep_searching():
        results = [answers(db)]
        while not done.is_set():
            results.append(answers(db))
        return results

    other = connect()
    with ThreadPoolExecutor(4) as pool:
        searchers = [pool.submit(keep_searching) for _ in range(4)]
        try:
            for number in range(10):
                other.create("brief").append(f"turnip{number}")
                assert found(other, f"turnip{number}") == ["brief"]
                other.delete("brief")
                other.prune(scrub=True)
        finally:
            done.set()
        assert all(result == expected for searcher in searchers for result in searcher.result())
    assert uses_index(db, target) and db.check() == []


@pytest.mark.posix_only("Windows cannot fork")
def test_a_forked_child_and_its_parent_both_search(db, target, start, expected):
    parent = start("""
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    db.search("sown")
    pid = os.fork()
    word = "parent" if pid else "child"
    for round in range(10):
        db.create(f"{word}{round}").append(f"{word} " * 500)
        assert len(found(db, word)) == round + 1
    if not pid:
        sys.exit()
    say([os.waitpid(pid, 0)[1], len(found(db, "child")), answers(db)])
    """)
    assert parent.hear() == [0, 10, expected]
    assert len(found(db, "child")) == len(found(db, "parent")) == 10
    assert uses_index(db, target) and db.check() == []


# No way to write it


@pytest.mark.linux_only("it uses namespaces")
@pytest.mark.parametrize("built", [False, True])
def test_a_folder_that_is_not_writable_is_searched_all_the_same(db, path, start, expected, built):
    if built:
        db.search("sown")
    db.get("bed0").append("turnip " * STEP)
    before = index_parts(path)
    path.parent.chmod(0o500)
    try:
        # In a user namespace of its own, even root is bound by a folder's mode.
        code = "    say([os.access(os.path.dirname(path), os.W_OK), answers(db), found(db, 'turnip')])"
        assert start(code, under=unshare("--user")).hear() == [False, expected, ["bed0"]]
    finally:
        path.parent.chmod(0o700)
    assert index_parts(path) == before


@pytest.mark.posix_only("Windows has no limit on a file's size to lower")
def test_with_no_room_for_the_index_a_search_scans(db, path, start, expected):
    code = """
    import resource
    db.list()
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
    say(answers(db))
    """
    assert start(code).hear() == expected
    assert answers(db) == expected and uses_index(db, path)


@pytest.mark.parametrize("how", ["restore", "recover"])
def test_the_index_of_the_store_that_had_the_path_is_not_trusted(connect, path, tmp_path, how):
    def found(db):
        return [[hit.id for hit in db.search(word)] for word in ("apples", "bananas")]

    db = connect()
    a, b = db.create("a"), db.create("b")
    b.append("bananas"), a.append("apples")  # a copy numbers their runs the other way round
    assert found(db) == [["a"], ["b"]]
    formats.dump(db, tmp_path / "dump.jsonl")
    db.close()
    path.rename(tmp_path / "old.db")
    if how == "recover":
        formats.recover(tmp_path / "old.db", path)
    else:
        formats.restore(connect(), tmp_path / "dump.jsonl")
    assert found(connect()) == [["a"], ["b"]]
