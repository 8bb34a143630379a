import io
import json
import os
import tracemalloc
from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sessiondb
from sessiondb import Liveness, ProcessId
from sessiondb.formats import dump, export_session, import_files, restore
from sessiondb.transfer.dumps.dumping import write_session
from tests.support import ROOT, by_hand, has_mode, ids
from tests.support.dumps import VERSION_1, VERSION_2, contents, dumped, upgraded

TEXT = VERSION_1.read_text(encoding="utf-8")
LINES = TEXT.splitlines(keepends=True)
ORCHARD = "/src/orchard"
NAMES = [(ORCHARD, "chat"), (ORCHARD, "retry"), ("", "browser")]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "dump.jsonl"


@pytest.fixture
def source(connect):
    return connect(":memory:")


@pytest.fixture
def copy(connect):
    return connect(":memory:")


def test_a_version_1_dump_always_restores(db):
    assert restore(db, VERSION_1) == (NAMES, [], [], [])
    retry, chat, browser = db.list()
    assert (chat.id, chat.uid, chat.revision, chat.protocol) == ("chat", "9566f98de5a8c41614f0c66aaf3538cc", 7, 2)
    assert chat.created_at == datetime(2026, 10, 6, 9, 15, 0, 1, UTC)
    assert chat.data == {"title": "Äpfel", "big": 2**64}
    assert list(chat.pages.scan()) == [("icon", b"\0\xff", 3), ("notes", ["half \ud83d", None, 1.5], 7)]
    assert chat.branches() == {"empty": None, "main": "second"}
    assert [(e.id, e.parent) for e in chat.entries(None)] == [("ask", None), ("first", "ask"), ("second", "ask")]
    assert (retry.parent, ids(retry.entries(None))) == ("chat", ["ask", "second", "photo"])
    assert retry.entry("photo")[2:] == ("image", b"\x89PNG", datetime(2026, 10, 6, 9, 19, 30, tzinfo=UTC))
    assert browser.owner == ProcessId(48211, 90210, "7c0e52aa", "pid:[4026531836]", "shed/1a2b3c4d")
    assert (db.stats().entries, db.check()) == (4, [])
    assert dumped(db) == upgraded(VERSION_1)


def test_a_version_2_dump_always_restores(db):
    assert restore(db, VERSION_2) == ([(ORCHARD, "chat"), ("/src/cellar", "retry")], [], [], [])
    retry, chat = db.list()
    assert (chat.labels, chat.revision, retry.labels) == ({"pinned": "", "title": "Äpfel"}, 4, {})
    assert (ids(chat.entries()), ids(retry.entries())) == (["ask"], ["ask", "answer"])
    assert (db.stats().entries, db.check(), dumped(db)) == (2, [], upgraded(VERSION_2))


def files_of(db, *names):
    return [[file.name for file in db.directory(id).iterdir()] for id in names]


def moved_twice(db):
    for id, name in (("oldest", "ada"), ("older", "ben"), ("current", "cy")):
        db.create("current")
        (db.directory("current") / name).touch()
        db.move("current", to_id=id)


@pytest.mark.parametrize("load", [restore, import_files])
def test_a_dump_restored_in_place_gives_moved_sessions_their_own_directories(connect, path, file, load):
    moved_twice(db := connect())
    dump(db, file)
    db.close()
    path.rename(path.with_name("old.db"))
    for _ in range(2):
        db = connect()
        assert load(db, file).warnings == []
        assert files_of(db, "oldest", "older", "current") == [["ada"], ["ben"], ["cy"]]


@pytest.mark.every_engine
def test_a_restore_takes_no_directory_from_a_session_that_is_there(db, source, file):
    moved_twice(source)
    source.delete("current")
    dump(source, file)
    db.create("current")
    (db.directory("current") / "mine").touch()
    [warning] = restore(db, file).warnings
    assert "keep their own directories" in warning.cause
    assert files_of(db, "oldest", "older", "current") == [[], [], ["mine"]]


def test_an_exported_session_keeps_its_labels(db, copy, file):
    restore(db, VERSION_2)
    assert export_session(db, "chat", file, format="json", scope=ORCHARD) == []
    import_files(copy, file)
    assert contents(copy) == contents(db)[1:]


def test_to_version_1_labels_are_an_unknown_field(copy, file):
    file.write_text(TEXT.replace('"data":', '"labels":["anything"],"data":'), encoding="utf-8")
    restore(copy, file)
    assert dumped(copy) == upgraded(VERSION_1)


@pytest.mark.parametrize(("field", "message"), [
    ({}, "labels is missing"),
    ({"labels": None}, "labels .*"),
    ({"labels": {"a": None}}, "a label's value must be a str"),
    ({"labels": {"a": "x" * 1025}}, "a label's value is longer"),
    ({"labels": {"a": "\0"}}, "a label's value has a NUL"),
    ({"labels": {"": "x"}}, "a label's key is empty"),
    ({"labels": dict.fromkeys(map(str, range(257)), "")}, "a session has at most 256 labels"),
])  # fmt: skip
def test_unfit_labels_are_refused_with_nothing_written(source, copy, file, field, message):
    source.create("first", labels={"fit": ""})
    source.create("second")
    members = json.dumps(field | {"data": {}})[1:-1]
    file.write_bytes(dumped(source).replace(b'"labels":{},"data":{}', members.encode()))
    with pytest.raises(sessiondb.InvalidInputError, match=f"line 5: {message}"):
        restore(copy, file)
    assert copy.list() == []


texts = st.text(st.sampled_from('a"\\\n\r\0é\u2028😀\ud83d\ude00'), max_size=4)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
json_values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=3)
ACTIONS = ["append"] * 4 + ["rewind", "fork"] * 2
ACTIONS += ["fork at", "create", "page", "data", "drop", "trim", "delete", "prune", "label", "move"]
steps = st.tuples(st.sampled_from(ACTIONS), st.integers(0, 11), json_values | st.binary(max_size=4))


def act(db, action, choice, value):
    everyone = db.list()
    if action == "create" or not everyone:
        db.create(scope="ab"[choice % 2], protocol=choice).extend([value, 2])
        return
    session, branch = everyone[choice % len(everyone)], "side" if choice > 8 else "main"
    places = [*ids(session.entries(None)), None]
    at = places[choice % len(places)]
    {
        "append": lambda: session.append(value, branch=branch),
        "rewind": lambda: session.set_branch(branch, at),
        "fork": lambda: session.fork().close(),
        "fork at": lambda: session.fork(at=at).close(),
        "page": lambda: session.pages.put("pé😀"[choice % 3], value),
        "data": lambda: session.replace({"value": None if isinstance(value, bytes) else value}),
        "label": lambda: session.label({'é"😀'[choice % 3]: "\n\u2028" * (choice % 2) if choice < 9 else None}),
        "move": lambda: db.move(session.id, scope=session.scope, to_scope="abc"[choice % 3]),
        "drop": lambda: session.delete_branch(branch),
        "trim": session.trim,
        "delete": session.delete,
        "prune": db.prune,
    }[action]()


@settings(max_examples=40)
@given(st.lists(steps, min_size=8, max_size=30))
@example([("create", 0, "\ud83d" + "\ude00"), ("append", 0, 10**4299), ("page", 0, b""), ("data", 0, -0.0)])
@example([("create", 0, 1), ("label", 1, 0), ("fork", 0, 0), ("move", 2, 0), ("append", 0, 1), ("rewind", 1, 0)])
def test_any_store_comes_back_the_same_and_dumps_the_same(source, copy, file, history):
    for store in (source, copy):  # the examples share them, as a new store is slow to make
        for session in store.list():
            session.delete()
        store.prune()
    for step in history:
        act(source, *step)
    file.write_bytes(dumped(source))
    restore(copy, file)
    assert contents(copy) == contents(source)
    assert dumped(copy) == file.read_bytes()
    source.prune()
    assert (copy.stats().entries, copy.check()) == (source.stats().entries, [])


def test_a_branch_that_continues_a_trimmed_one_dumps_the_same_after_a_restore(db, copy, file):
    chat = db.create("chat")
    first, second, _ = chat.extend([1, 2, 3])
    for branch, at in (("side", first), ("main", second)):
        chat.set_branch(branch, at.id)
        chat.append(branch, branch=branch)
    chat.trim()
    dump(db, file)
    restore(copy, file)
    assert (dumped(copy), copy.stats().entries) == (file.read_bytes(), 4)


def test_the_deepest_value_survives(db, copy, file):
    value = json.loads("[" * 200 + "]" * 200)
    db.create("deep").append(value)
    dump(db, file)
    restore(copy, file)
    assert next(copy.get("deep").entries()).data == value


def test_restored_forks_go_on_apart(db):
    restore(db, VERSION_1)
    retry, chat, _ = db.list()
    chat.append("mine", id="next")
    retry.append("yours", id="next")
    assert ids(chat.entries(None)) == ["ask", "first", "second", "next"]
    assert [(s.revision, s.entry("next").data) for s in (chat, retry)] == [(8, "mine"), (3, "yours")]


def test_a_dump_has_dead_owners_sessions_and_no_claims(db, copy, file, dead):
    db.create("orphan", owner=dead)
    with db.open("held", create=True), db.claim("reserved"):
        dump(db, file)
    assert restore(copy, file).imported == [("", "orphan"), ("", "held")]
    assert (copy.claims(), ids(copy.list()), copy.get("orphan", dead=True).owner) == ([], ["held"], dead)


def test_a_dump_is_of_one_commit_and_holds_no_writer_up(db, connect):
    db.create("a").append(1)
    db.create("b").append(2)
    before, other = dumped(db), connect(timeout=0.1)

    class Meddler(io.BytesIO):
        def write(self, line):
            if b'"id":"a"' in line:
                other.get("a").append(3)
                other.delete("b")
                other.prune()
            return super().write(line)

    dump(db, stream := Meddler())
    assert stream.getvalue() == before != dumped(db)


def test_one_session_is_dumped_without_what_only_its_forks_see(db, copy, file):
    restore(db, VERSION_1)
    retry = db.get("retry", scope=ORCHARD)
    with file.open("wb") as stream:
        write_session(db, retry, stream)
    restore(copy, file)
    assert (contents(copy), copy.stats().entries) == (contents(db)[:1], 3)
    retry.delete()
    with pytest.raises(sessiondb.NotFoundError):
        write_session(db, retry, io.BytesIO())


def test_restoring_again_changes_nothing(db):
    restore(db, VERSION_1)
    before = db.stats()
    assert restore(db, VERSION_1) == ([], NAMES, [], [])
    assert (db.stats(), dumped(db)) == (before, upgraded(VERSION_1))


def test_the_rest_of_a_family_lands_beside_a_name_that_is_taken(db):
    db.create("chat", scope=ORCHARD, data={"mine": True})
    assert restore(db, VERSION_1)[:2] == (NAMES[1:], NAMES[:1])
    chat = db.get("chat", scope=ORCHARD)
    assert (chat.data, chat.branches(), dict(chat.pages)) == ({"mine": True}, {}, {})
    assert db.prune().entries == 1
    assert (ids(db.get("retry", scope=ORCHARD).entries(None)), db.check()) == (["ask", "second", "photo"], [])


def test_a_family_lands_whole_and_apart_from_the_next(db, copy, file):
    copy.create("first")
    copy.create("second").extend(["x" * 100_000] * 4)
    dump(copy, file)

    def interrupt(done, total):
        if done > total * 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        restore(db, file, progress=interrupt)
    assert (ids(db.list()), db.stats().entries) == (["first"], 0)
    assert restore(db, file)[:2] == ([("", "second")], [("", "first")])


def test_a_dump_cut_anywhere_is_refused_with_nothing_written(copy, file):
    whole = VERSION_1.read_bytes()
    line_ends = [at + 1 for at in range(len(whole) - 1) if whole[at] == 10]
    for length in {*range(0, len(whole) - 1, 23), *line_ends, len(whole) - 2}:
        file.write_bytes(whole[:length])
        with pytest.raises(sessiondb.InvalidInputError, match="truncated" if length >= len(LINES[0]) else None):
            restore(copy, file)
    assert copy.list() == []


def test_a_lost_repeated_or_moved_line_is_refused(copy, file):
    for at in range(len(LINES)):
        before, line, after = LINES[:at], LINES[at : at + 1], LINES[at + 1 :]
        moved = [before + after[:1] + line + after[1:]] if after else []
        for lines in (before + after, before + line + line + after, *moved):
            file.write_text("".join(lines), encoding="utf-8")
            with pytest.raises(sessiondb.InvalidInputError):
                restore(copy, file)
    assert copy.list() == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":"1"', "line 1: version must be a whole number"),
        ('"uid":"0b1f', '"uuid":"0b1f', "line 16: uid is missing"),
        ('"id":"retry"', '"id":"chat"', "line 4: session 'chat' in scope '/src/orchard' comes twice"),
        ('"headless":true', '"headless":1e999', "line 16: data.headless: inf is not a finite"),
        ('"pid":48211', '"pid":"48211"', "line 16: an owner's pid"),
        ("2026-07-02T14:11:05.204518Z", "9999-07-02T14:11:05Z", "line 16: created_at is outside the years"),
        ("09:15:01.000000Z", "09:15:01", "line 7: created_at has no time zone"),
        ('"AP8="', '"AP8"', "line 5: bytes is not base64"),
        ('"revision":3', '"revision":8', "line 5: the page has a later revision"),
        ('"name":"notes"', '"name":"icon"', "line 6: the record is repeated"),
        ('"follows":3', '"follows":4', "line 10: follows refers to no earlier record"),
        ('"seq":4', '"seq":3', "line 10: seq must be greater"),
        ('"tip":4', '"tip":3', "line 15: .* history that none of its sessions sees"),
        ('"loose_tip":1', '"loose_tip":2', "line 15: .* lacks a loose tip"),
        ('"record":"loose_tip"', '"record":"claim"', "line 11: record must be one of"),
        ('"records":15', '"records":16', "line 17: the dump should have 16 records, but has 15"),
    ],
)
def test_damage_is_refused_by_line_and_cause(copy, file, old, new, message):
    file.write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(sessiondb.InvalidInputError, match=message):
        restore(copy, file)
    assert copy.list() == []


def test_whatever_a_field_holds_a_dump_lands_whole_or_not_at_all(copy, file):
    records = [json.loads(line) for line in LINES]
    for at in (0, 4, 9, 10, 13, 15, 16):
        for name in records[at]:
            for odd in (None, True, 0, 2**53 + 1, "", "x" * 600, "\ud800", {}):
                line = json.dumps({**records[at], name: odd}) + "\n"
                file.write_text("".join([*LINES[:at], line, *LINES[at + 1 :]]), encoding="utf-8")
                try:
                    landed = restore(copy, file).imported
                except (sessiondb.InvalidInputError, sessiondb.VersionError):
                    assert copy.list() == []
                else:
                    assert (len(landed), copy.check()) == (3, [])
                    assert all(copy.delete(id, scope=scope) for scope, id in landed)


def test_a_newer_dump_is_refused_by_version(copy, file):
    file.write_text(TEXT.replace('"version":1', '"version":4'), encoding="utf-8")
    with pytest.raises(sessiondb.VersionError, match=r"version 4.*upgrade"):
        restore(copy, file)
    assert "version 4" in import_files(copy, file).errors[0].cause


def test_restore_says_what_is_wrong_with_a_path(db, path, tmp_path):
    with pytest.raises(sessiondb.NotFoundError):
        restore(db, tmp_path / "absent")
    for wrong, message in ((tmp_path, "not a regular file"), (path, "the store itself")):
        with pytest.raises(sessiondb.InvalidInputError, match=message):
            restore(db, wrong)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dump_reads_the_same_respaced_and_saved_on_windows(copy, file, encoding):
    lines = (json.dumps(json.loads(line), sort_keys=True).replace('Z"', '+0000"') for line in LINES)
    file.write_bytes("\r\n\r\n".join(lines).encode(encoding))
    restore(copy, file)
    assert list(map(json.loads, dumped(copy).splitlines())) == list(map(json.loads, upgraded(VERSION_1).splitlines()))


@pytest.mark.parametrize("local_pids", [False, True])
def test_an_imported_dumps_owners_are_unknown_unless_the_pids_are_local(db, copy, file, dead, local_pids):
    db.create("orphan", owner=dead)
    db.create("bare", owner=ProcessId(os.getpid()))
    dump(db, file)
    import_files(copy, file, local_pids=local_pids)
    owners = [session.owner for session in copy.list(dead=True)]
    if local_pids:
        assert owners == [ProcessId.current(), dead]
    else:
        assert owners == [ProcessId(os.getpid()), ProcessId(dead.pid)]
        assert {owner.liveness() for owner in owners} == {Liveness.UNKNOWN}


def test_a_dump_file_is_private_and_replaces_another_only_when_told_to(db, file):
    dump(db, file)
    empty = file.read_bytes()
    db.create("new")
    with pytest.raises(sessiondb.ExistsError):
        dump(db, file)
    assert file.read_bytes() == empty
    dump(db, file, overwrite=True)
    assert file.read_bytes() == dumped(db) and has_mode(file, 0o600)
    assert sorted(os.listdir(file.parent)) == ["dump.jsonl", "store"]


@pytest.mark.parametrize("suffix", ["-journal", "-presence", "-files", "-search", ".0001-20260101-ab12.backup"])
def test_no_file_of_the_store_is_written_even_while_it_is_absent(db, path, suffix):
    db.create("a")
    for write in (lambda to: dump(db, to), lambda to: export_session(db, "a", to, format="pi", overwrite=True)):
        with pytest.raises(sessiondb.InvalidInputError, match="the store itself"):
            write(f"{path}{suffix}")
    assert not os.path.exists(f"{path}{suffix}")


@pytest.mark.parametrize(("old", "new", "left_out"), [
    ("photo", "second", ["retry"]), ("first", "second", ["chat"]), ("second", "ask", ["chat", "retry"]),
    ("photo", "first", []),
])  # fmt: skip
def test_a_session_that_would_see_an_entry_id_twice_is_left_out(db, file, old, new, left_out):
    file.write_text(TEXT.replace(f'"id":"{old}"', f'"id":"{new}"'), encoding="utf-8")
    report = restore(db, file)
    assert [error.cause.endswith(f"entry id {new!r} is used twice") for error in report.errors] == [True] * len(
        left_out
    )
    assert report.imported == [name for name in NAMES if name[1] not in left_out]
    assert (len(db.list()), db.check()) == (len(report.imported), [])


@pytest.mark.posix_only("Windows has no FIFOs or ordinary links")
def test_a_dump_never_replaces_the_store_or_a_pipe(db, path, file):
    with pytest.raises(sessiondb.InvalidInputError, match="the store itself"):
        dump(db, path, overwrite=True)
    os.mkfifo(file)
    with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        dump(db, file, overwrite=True)
        assert pipe.read() == dumped(db)


@pytest.mark.parametrize("damage", ["entries SET value = '{'", "labels SET value = x'ff'", "labels SET name = ''"])
def test_a_damaged_store_leaves_no_dump(db, path, file, damage):
    db.create("chat", labels={"title": "Apples"}).append(1)
    by_hand(path, f"UPDATE {damage}")
    with pytest.raises(sessiondb.CorruptError, match="'chat'"):
        dump(db, file)
    assert os.listdir(file.parent) == ["store"]


def test_a_chain_of_forks_has_each_entry_and_loose_tip_once(connect, copy, file):
    db = connect(":memory:")
    session = db.create("0")
    for number in range(1, 201):
        kept, _ = session.extend(["kept", "undone"])
        session.set_branch("main", kept.id)
        with session.fork(str(number)):
            session = db.get(str(number))
    dump(db, file)
    assert [file.read_text(encoding="utf-8").count(f'"record":"{kind}"') for kind in ("entry", "loose_tip")] == [
        400,
        200,
    ]
    restore(copy, file)
    assert (copy.stats().entries, list(copy.get("200").entries(None))) == (400, list(session.entries(None)))


def test_neither_way_holds_a_session_in_memory(connect, copy, file):
    db = connect(":memory:")
    db.create("long").extend(["x" * 50_000] * 200)
    tracemalloc.start()
    try:
        dump(db, file)
        restore(copy, file)
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_sessions_from_the_future_keep_their_order_and_push_no_later_write_forward(connect, clock, path, file):
    source, now = connect(":memory:", clock=clock), clock.now
    sessions = {}
    for id, ahead in (("past", -5), ("a", 1e9), ("b", 1e9), ("c", 1e9)):
        clock.now = now + ahead
        sessions[id] = source.create(id)
    sessions["a"].pages["p"] = 1
    dump(source, file)
    clock.now = now
    db = connect(clock=clock)
    restore(db, file)
    assert [(s.id, s.updated_at) for s in db.list()] == [(s.id, s.updated_at) for s in source.list()]
    assert by_hand(path, "SELECT max(write_order) FROM sessions") == [(now * 1e6,)]


@pytest.mark.every_engine
def test_a_dump_by_label_has_nothing_of_other_sessions(db, connect, file, tmp_path):
    import_files(db, ROOT / "tests/samples/pi/linear/session.jsonl")
    db.delete("linear")  # which leaves its source
    theirs = db.create("theirs", labels={"user": "ben"})
    theirs.append("shared")
    for id in ("mine", "also"):
        with theirs.fork(id) as fork:
            fork.label({"user": "ada"})
            fork.append(id)
    theirs.append("private")
    theirs.pages["note"] = "private"
    with pytest.raises(sessiondb.InvalidInputError, match="None"):
        dump(db, file, labels={"user": None})
    dump(db, file, labels={"user": "ada"})
    assert not any(text in file.read_text(encoding="utf-8") for text in ("private", "ben", '"source"'))
    copy = connect(tmp_path / "copy.db")
    assert restore(copy, file).errors == [] == copy.check()
    said = {session.id: [entry.data for entry in session.entries()] for session in copy.list()}
    assert said == {"mine": ["shared", "mine"], "also": ["shared", "also"]}
