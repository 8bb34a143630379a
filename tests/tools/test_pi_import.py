"""Importing pi's files: the samples that pi wrote, older versions, and damage."""

import codecs
import os
from datetime import UTC, datetime, timedelta

import pytest

from sessiondb.formats import import_files
from tests.support import ids
from tests.support.pi import (
    TIME,
    V3_HEADER,
    V4_HEADER,
    V4_SAMPLES,
    borrowed,
    entry,
    expected,
    imported,
    node,
    sample,
    store,  # noqa: F401
    user,
    value,
    without,
    write,
)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@pytest.fixture
def db(store):  # noqa: F811 - the imported fixture
    with borrowed(store):
        yield store


@pytest.fixture
def load(db, tmp_path):
    return lambda *lines: imported(db, write(tmp_path / "session.jsonl", *lines))


def tree(session):
    return [(entry.id, entry.parent) for entry in session.entries(None)]


def millis(moment):
    return (moment - EPOCH) // timedelta(milliseconds=1)


@pytest.mark.parametrize("name", V4_SAMPLES)
def test_a_version_4_sample_reads_as_pi_reads_it(db, name):
    session, warnings = imported(db, sample(name))
    pi = expected(name)

    assert (session.id, session.scope) == (pi["metadata"]["id"], pi["metadata"]["cwd"])
    assert session.parent == pi["metadata"].get("parentSessionId")
    assert millis(session.created_at) == pi["metadata"]["createdAt"]
    assert [
        {"id": e.id, "parentId": e.parent, "type": e.kind, "timestamp": millis(e.created_at), **e.data}
        for e in session.entries(None)
    ] == pi["entries"]
    assert {
        branch: {"tip": tip, "path": ids(session.entries(branch))} for branch, tip in session.branches().items()
    } == pi["branches"]
    assert {page.name: page.value for page in session.pages.scan() if not page.name.startswith("/pi/")} == {
        f"{v['namespace']}/{v['key']}".removesuffix("/"): v["value"]
        for v in pi["values"]
        if v["namespace"] != "pi.branch.tip"
    }
    assert warnings == ([(22, "the last line is unfinished; left out")] if name == "torn-tail" else [])


def test_the_version_3_sample_reads_as_pi_reads_it(db):
    session, warnings = imported(db, sample("v3-cli"))
    pi = expected("v3-cli")

    assert (session.id, session.scope, warnings) == (pi["header"]["id"], pi["header"]["cwd"], [])
    assert session.created_at == datetime.fromisoformat(pi["header"]["timestamp"])
    assert session.updated_at == datetime.fromisoformat(pi["entries"][-1]["timestamp"])
    assert [
        {"id": e.id, "parentId": e.parent, "type": e.kind, "timestamp": e.created_at, **e.data}
        for e in session.entries(None)
    ] == [e | {"timestamp": datetime.fromisoformat(e["timestamp"])} for e in pi["entries"]]
    assert session.branches() == {"main": pi["leaf"]}
    assert ids(session.entries()) == pi["path"]


@pytest.mark.parametrize(
    ("name", "line", "cause"), [("corrupt-middle", 4, "not valid JSON"), ("future-version", 1, "storageVersion 2")]
)
def test_a_sample_that_pi_refuses_is_refused(db, name, line, cause):
    assert not expected(name)["ok"]
    [error] = import_files(db, sample(name)).errors
    assert (error.line, cause in error.cause, db.list()) == (line, True, [])


def test_importing_again_changes_nothing(db):
    session, _ = imported(db, sample("linear"))
    session.append("later")
    assert import_files(db, sample("linear")) == ([], [(session.scope, "linear")], [], [])
    assert [entry.data for entry in session.entries(last=1)] == ["later"]


@pytest.mark.parametrize("name", ["linear", "v3-cli"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('Z"', '+00:00"').encode(),
    ],
)
def test_a_file_saved_another_way_reads_the_same(db, tmp_path, name, resave):
    def state(path):
        with borrowed(db):
            session, warnings = imported(db, path)
            return warnings, session.data, session.created_at, list(session.entries(None)), dict(session.pages)

    assert state(write(tmp_path / "s.jsonl", resave(sample(name).read_text("utf-8")))) == state(sample(name))


@pytest.mark.parametrize(
    ("lines", "line", "cause"),
    [
        ([V3_HEADER | {"version": 5}], 1, "pi version 5 is not supported"),
        ([V3_HEADER | {"version": 4}], 1, "abandoned draft of version 4"),
        ([{"kind": "header", "version": 4, "id": "s"}], 1, "abandoned draft of version 4"),
        ([V3_HEADER | {"version": "secret"}], 1, "version is not a whole number"),
        ([without(V3_HEADER, "id")], 1, "the header's id"),
        ([V4_HEADER | {"v": 5}], 1, "pi version 5 is not supported"),
        ([V4_HEADER | {"createdAt": "secret"}], 1, "createdAt"),
        ([V4_HEADER | {"nextSeq": 0}], 1, "nextSeq"),
        ([b"secret\n", V4_HEADER], 1, "not valid JSON"),
        ([V4_HEADER, "secret"], 2, "not a JSON object"),
        ([V4_HEADER, entry(2, "a", None), entry(2, "b", "a")], 3, "seq is not greater"),
        ([V4_HEADER, entry(1, "a", None), entry(2, "a", None)], 3, "'a' is used twice"),
        ([V4_HEADER, {"kind": "usage", "seq": 1, "id": "a"}, entry(2, "a", None)], 3, "'a' is used twice"),
        ([V4_HEADER, entry(1, "a", None), {"kind": "usage", "seq": 2, "id": "a"}], 3, "'a' is used twice"),
        ([V4_HEADER, entry(1, "a", "b")], 2, "no earlier entry has the id 'b'"),
        ([V4_HEADER, without(entry(1, "a", None), "parentId")], 2, "parentId is missing"),
        ([V4_HEADER, entry(1, "a", None) | {"timestamp": 2**52}], 2, "timestamp"),
        ([V4_HEADER, value(1, "n", "k", "secret") | {"op": "secret"}], 2, "op is neither"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause_and_stores_nothing(db, tmp_path, lines, line, cause):
    [error] = import_files(db, write(tmp_path / "s.jsonl", *lines), format="pi").errors
    assert error.line == line
    assert cause in error.cause
    assert "secret" not in error.cause
    assert db.list() == []


def test_in_version_4_a_last_line_without_its_end_is_left_out_even_if_it_parses(db, tmp_path):
    path = write(tmp_path / "s.jsonl", V4_HEADER, entry(1, "a", None), entry(2, "b", "a"))
    session, warnings = imported(db, write(path, path.read_bytes()[:-1]))
    assert (tree(session), warnings) == ([("a", None)], [(3, "the last line is unfinished; left out")])


def test_in_version_3_a_last_line_without_its_end_is_kept_if_it_parses(db, tmp_path):
    path = write(tmp_path / "s.jsonl", V3_HEADER, node("a", None))
    session, warnings = imported(db, write(path, path.read_bytes()[:-1]))
    assert (tree(session), warnings) == ([("a", None)], [])


def test_a_tip_may_come_before_its_entry_and_a_dangling_one_is_reported(load):
    session, warnings = load(
        V4_HEADER, [value(1, "pi.branch.tip", "main", "a"), entry(2, "a", None)], value(3, "pi.branch.tip", "side", "z")
    )
    assert session.branches() == {"main": "a", "side": None}
    assert warnings == [(3, "a branch's tip is no entry of this file; the branch is now empty")]


def test_the_data_does_not_grow_with_the_file(load):
    appends = [value(seq, "log", "", seq) | {"kind": "list", "op": "append"} for seq in range(1, 301)]
    session, _ = load(V4_HEADER, *appends)
    assert session.data == {"pi": {"header": {"v": 4, "kind": "header", "storageVersion": 1}, "next_seq": 301}}


def test_version_1_becomes_a_chain_whose_ids_count_the_lines_that_pi_parses(load):
    def old(type="message", **fields):
        return without(node("", None, type, **fields), "id", "parentId")

    session, warnings = load(
        without(V3_HEADER, "version"),
        old(),
        b"\n{torn\n",
        42,
        old(message={"role": "hookMessage"}),
        old("compaction", summary="", firstKeptEntryIndex=3),
    )
    assert tree(session) == [("00000001", None), ("00000003", "00000001"), ("00000004", "00000003")]
    assert session.entry("00000003").data == {"message": {"role": "custom"}}
    assert session.entry("00000004").data == {"summary": "", "firstKeptEntryId": "00000003"}
    assert [line for line, _ in warnings] == [4, 5]


@pytest.mark.parametrize(("version", "role"), [(2, "custom"), (3, "hookMessage")])
def test_the_role_hook_message_is_renamed_only_before_version_3(load, version, role):
    session, _ = load(V3_HEADER | {"version": version}, node("a", None, message={"role": "hookMessage"}))
    assert session.entry("a").data["message"]["role"] == role


@pytest.mark.parametrize(
    ("file", "parent"),
    [
        ("/pi/2026-01-02T03-04-05-006Z_my_a%2Fb.jsonl", "my_a/b"),
        ("C:\\pi\\2026-01-02T03-04-05-006Z_p.jsonl", "p"),
        ("/pi/renamed.jsonl", None),
    ],
)
def test_the_parent_is_the_id_in_the_name_of_its_file(load, file, parent):
    assert load(V3_HEADER | {"parentSession": file})[0].parent == parent


def test_the_children_of_a_skipped_line_follow_the_line_before_it(load):
    session, warnings = load(V3_HEADER, node("a", None), b'{"id":"b","secret\n', node("c", "b"), node("d", "b"))
    assert tree(session) == [("a", None), ("c", "a"), ("d", "a")]
    assert [line for line, _ in warnings] == [3, 4, 5]
    assert warnings[1][1] == "its parent 'b' is not on an earlier line; it now follows 'a'"
    assert "secret" not in str(warnings)


def test_with_no_skipped_line_an_orphan_is_a_root_as_in_pi(load):
    session, warnings = load(V3_HEADER, node("a", None), node("c", "b"))
    assert tree(session) == [("a", None), ("c", None)]
    assert warnings == [(3, "its parent 'b' is not on an earlier line; it is now a root")]


def test_both_uses_of_an_id_are_kept_and_later_lines_mean_the_later_one(load):
    session, warnings = load(V3_HEADER, node("a", None), node("a", "a"), node("b", "a", "label", targetId="a"))
    assert tree(session) == [("a", None), ("line-2", "a"), ("b", "line-2")]
    assert session.entry("b").data == {"targetId": "line-2"}
    assert warnings == [(3, "the id 'a' is used again; this entry is now 'line-2'")]


def test_a_line_that_lacks_every_known_field_is_kept(load):
    session, warnings = load(V3_HEADER, node("a", None), {"text": "secret"})
    assert list(session.entries(last=1)) == [
        ("line-2", "a", "unknown", {"text": "secret"}, datetime.fromisoformat(TIME))
    ]
    assert [cause.split(";")[0] for _, cause in warnings] == [
        "no usable type",
        "no parentId",
        "no usable id",
        "no usable timestamp",
        "records of unknown types, here or in later files, are kept as asides: 'unknown' (1)",
    ]


def test_a_time_without_a_zone_is_utc_with_a_warning(load):
    session, warnings = load(V3_HEADER, node("a", None) | {"timestamp": "2026-05-06T07:08:09"})
    assert session.entry("a").created_at == datetime(2026, 5, 6, 7, 8, 9, tzinfo=UTC)
    assert warnings == [(2, "the timestamp has no time zone; read as UTC")]


def test_a_bare_header_takes_the_first_entrys_time_and_the_empty_scope(load):
    session, warnings = load(without(V3_HEADER, "timestamp", "cwd"), node("a", None))
    assert (session.scope, session.created_at, len(warnings)) == ("", datetime.fromisoformat(TIME), 2)


def test_with_no_time_at_all_the_files_own_is_used(db, tmp_path):
    path = write(tmp_path / "s.jsonl", without(V3_HEADER, "timestamp"))
    os.utime(path, (5, 5))
    assert millis(imported(db, path)[0].created_at) == 5000


def test_a_byte_that_is_not_text_costs_an_old_file_one_character(db, tmp_path):
    path = write(tmp_path / "s.jsonl", V3_HEADER, node("a", None, message=user("caf?")))
    session, warnings = imported(db, write(path, path.read_bytes().replace(b"?", b"\xe9")))
    assert session.entry("a").data["message"]["content"] == "caf\ufffd"
    assert warnings == [(2, "bytes that are not text were replaced with U+FFFD")]


def test_what_pi_skips_in_an_old_file_is_skipped_with_a_warning(load):
    session, warnings = load(b"{torn\n", V3_HEADER, None, V3_HEADER, node("a", None), b'{"type":"mess')
    assert tree(session) == [("a", None)]
    assert warnings[0][0] == 1
    assert warnings[1:] == [
        (3, "not a JSON object; skipped"),
        (4, "a second header; skipped"),
        (6, "the last line is unfinished; left out"),
    ]


def test_a_date_in_the_future_does_not_outrank_what_is_written_later(connect, clock, tmp_path):
    db = connect(":memory:", clock=clock)
    session, _ = imported(db, write(tmp_path / "future.jsonl", V3_HEADER | {"timestamp": "2999-01-01T00:00:00Z"}))
    clock.now += 1
    later = db.create()
    assert (session.updated_at.year, db.latest().id) == (2999, later.id)
    assert int(later.id[:13].replace("-", ""), 16) == clock.now * 1000
