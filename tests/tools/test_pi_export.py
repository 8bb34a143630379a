"""Exporting as pi's files: what was imported, what was changed since, and what pi never wrote."""

import io

import pytest

import sessiondb
from sessiondb.formats import export_session, import_files
from tests.support import by_hand, has_mode
from tests.support.pi import (
    V3_HEADER,
    V4_HEADER,
    V4_SAMPLES,
    borrowed,
    entries_of,
    entry,
    expected,
    exported,
    imported,
    node,
    parsed,
    replayed,
    sample,
    store,  # noqa: F401
    user,
    value,
    values_of,
    without,
    write,
)


@pytest.fixture
def db(store):  # noqa: F811 - the imported fixture
    with borrowed(store):
        yield store


@pytest.fixture
def load(db, tmp_path):
    return lambda *lines: imported(db, write(tmp_path / "session.jsonl", *lines))[0]


@pytest.mark.parametrize("name", V4_SAMPLES)
def test_a_version_4_sample_exports_as_the_state_that_pi_read(db, name):
    lines, losses = exported(db, imported(db, sample(name))[0], "pi-v4")
    (live, next_seq), pi = replayed(lines), expected(name)

    def of_kind(kind):
        return [without(record, "kind", "op") for record in live if record["kind"] == kind]

    def in_order(records):
        return sorted(records, key=lambda record: record["seq"])

    assert (lines[0], next_seq, losses) == (parsed(sample(name).read_bytes())[0], pi["nextSeq"], [])
    assert (of_kind("entry"), of_kind("usage"), of_kind("value")) == (
        pi["entries"],
        pi["usage"],
        in_order(pi["values"]),
    )
    assert of_kind("list") == in_order(
        without(found, "elements") | element for found in pi["lists"] for element in found["elements"]
    )


def test_the_version_3_sample_exports_as_it_was(db):
    assert exported(db, imported(db, sample("v3-cli"))[0], "pi") == (parsed(sample("v3-cli").read_bytes()), [])


def test_version_3_as_version_4_keeps_the_tree_the_context_and_the_settings(db):
    lines, losses = exported(db, imported(db, sample("v3-cli"))[0], "pi-v4")
    entries, pi = entries_of(lines), expected("v3-cli")

    assert [(e["id"], e["parentId"]) for e in entries] == [(e["id"], e["parentId"]) for e in pi["entries"]]
    assert {e["type"] for e in entries} == {"message", "compaction", "branch_summary", "custom"}
    assert [e["retainedTail"] for e in entries if e["type"] == "compaction"] == [pi["context"]["messages"][1:3]]
    assert values_of(lines) == {
        ("pi.branch.tip", "main"): pi["leaf"],
        ("pi.session.name", ""): "Tomatoes",
        ("pi.entry.label", "e54c1287"): "start",
        ("pi.lane.config", "main"): {"model": pi["context"]["model"], "thinkingLevel": "low", "activeToolNames": []},
        ("pi.lane.state", "main"): {"currentOperationId": None, "lastOperationId": None, "inbox": []},
    }
    assert [line["entryId"] for line in lines if line["kind"] == "usage"] == ["828b5005", "8d64c009"]
    assert losses == ["entries of types that version 4 lacks, written as custom entries: 4"]


def test_version_4_as_version_3_keeps_the_name_labels_and_model_and_reports_the_rest(db):
    lines, losses = exported(db, imported(db, sample("linear"))[0], "pi")
    pi = expected("linear")

    assert [without(line, "timestamp") for line in lines[1:7]] == [
        without(e, "timestamp", "seq") for e in pi["entries"]
    ]
    assert lines[1]["timestamp"] == "2025-10-09T08:53:29.000Z"
    assert [line["parentId"] for line in lines[7:]] == [line["id"] for line in lines[6:-1]]
    assert [without(line, "id", "parentId", "timestamp") for line in lines[7:]] == [
        {"type": "label", "targetId": pi["entries"][0]["id"], "label": "question"},
        {"type": "model_change", "provider": "acme", "modelId": "acme-1"},
        {"type": "thinking_level_change", "thinkingLevel": "low"},
        {"type": "session_info", "name": "Sowing plan"},
    ]
    assert losses == [
        "usage records left out: 3",
        "list elements left out: 3",
        "pages left out: 4",
        "settings other than the model and the thinking level are left out",
    ]


@pytest.mark.parametrize(
    ("tail", "first_kept", "reported"),
    [("", "z", False), ("c", "c", False), ("bc", "b", False), ("b", "b", True), ("x", "z", True)],
)
def test_a_retained_tail_becomes_the_id_of_its_first_message(db, load, tail, first_kept, reported):
    session = load(
        V4_HEADER,
        [entry(1, "a", None), entry(2, "b", "a"), entry(3, "c", "b")],
        entry(4, "z", "c", "compaction", summary="", retainedTail=list(map(user, tail))),
        value(5, "pi.branch.tip", "main", "z"),
    )
    lines, losses = exported(db, session, "pi")
    assert (lines[-1]["firstKeptEntryId"], len(losses)) == (first_kept, reported)


def test_odd_lines_go_back_as_they_came_unless_pi_could_not_open_the_file(db, load):
    odd = node("a", None, "usage", tokens=3)
    session = load(V3_HEADER, odd, node("b", "a", message=None))
    session.append({"tokens": 3}, kind="usage")
    lines, losses = exported(db, session, "pi")
    assert (lines[1], [line["type"] for line in lines[2:]]) == (odd, ["custom", "custom"])
    assert losses == ["entries that pi cannot read, written as custom entries that no model sees: 2"]


def test_a_context_edit_that_version_4_cannot_apply_is_reported(db, load):
    session = load(V3_HEADER, node("a", None), node("b", "a", "context_edit", targetId="a", replacement=None))
    assert exported(db, session, "pi-v4")[1] == ["context edits that no longer apply, written as custom entries: 1"]


def test_changes_since_an_import_follow_what_was_imported(db):
    session, _ = imported(db, sample("fork-branch"))
    before = entries_of(exported(db, session, "pi-v4")[0])
    session.append(next(session.entries()).data, id="copy")
    session.pages["pi.session.name"] = "Renamed"
    session.pages["tab/1"] = {"zoom": 2}
    del session.pages[session.pages.names("pi.entry.label/")[0]]

    lines, losses = exported(db, session, "pi-v4")
    *old, new = entries_of(lines)
    assert (old, losses) == (before, ["the title is left out, as the session has been given a pi name of its own"])
    assert (new["seq"], new["message"]) == (38, old[0]["message"])
    assert without(values_of(lines), ("pi.lane.config", "main"), ("pi.lane.state", "main")) == {
        ("pi.session.name", ""): "Renamed",
        ("pi.branch.tip", "main"): "copy",
        ("tab", "1"): {"zoom": 2},
    }


def test_a_deleted_branch_takes_its_settings_along(db):
    session, _ = imported(db, sample("fork-branch"))
    session.delete_branch("main")
    lines, losses = exported(db, session, "pi-v4")
    assert {namespace for namespace, _ in values_of(lines)} == {"pi.session.name", "pi.entry.label"}
    assert losses == ["settings of branches that are gone left out, as pi fails on them: 2"]


def test_an_entry_that_took_a_usage_records_id_wins(db):
    session, _ = imported(db, sample("linear"))
    session.append({"message": user("hi")}, id="adjust-1")
    lines, losses = exported(db, session, "pi-v4")
    assert entries_of(lines)[-1]["id"] == "adjust-1"
    assert losses == ["usage records left out, as an entry has taken their id: 1"]


def test_a_fork_names_its_own_parent_and_not_the_originals(db, load):
    session = load(V3_HEADER | {"parentSession": "/old.jsonl", "theme": "dark"}, node("a", None), node("b", "a"))
    with session.fork("child", at="a") as fork:
        (header, *nodes), losses = exported(db, fork, "pi")
        v4, _ = exported(db, fork, "pi-v4")
    assert without(header, "timestamp") == without(V3_HEADER, "timestamp") | {"id": "child", "theme": "dark"}
    assert nodes == [node("a", None)]
    assert losses == ["the parent's id is left out, as version 3 names a parent by its file"]
    assert without(v4[0], "createdAt") == without(V4_HEADER, "createdAt") | {
        "id": "child",
        "parentSessionId": "s",
        "theme": "dark",
    }


@pytest.mark.parametrize("tip", ["a", None])
def test_version_3_resumes_from_a_rewound_tip(db, load, tip):
    session = load(V3_HEADER, node("a", None), node("b", "a"))
    session.set_branch("main", tip)
    session.set_branch("side", "b")
    lines, losses = exported(db, session, "pi")
    assert lines[1:3] == [node("a", None), node("b", "a")]
    assert (lines[3]["type"], lines[3]["parentId"], len(lines)) == ("custom", tip, 4)
    assert losses == [
        "names of branches other than 'main' left out, though their entries stay: 1",
        "an entry is added to mark the tip, as version 3 resumes from its last line",
    ]


@pytest.mark.parametrize("format", ["pi", "pi-v4"])
@pytest.mark.parametrize(
    ("kind", "data", "content"),
    [
        ("message", b"\0\xff", {"base64": "AP8="}),
        ("message", "text", {"data": "text"}),
        ("message", {"message": None}, {"data": {"message": None}}),
        ("compaction", {}, {"data": {}}),
        ("session", {}, {"data": {}}),
    ],
)
def test_an_entry_that_pi_cannot_read_is_wrapped_and_reported(db, format, kind, data, content):
    session = db.create("native")
    session.append(data, kind=kind)
    lines, losses = exported(db, session, format)
    assert (lines[0]["cwd"], lines[1]["type"], lines[1]["data"]) == ("", "custom", {"kind": kind, **content})
    assert losses == ["entries that pi cannot read, written as custom entries that no model sees: 1"]


def test_plain_chat_messages_become_messages_that_pi_resumes(db):
    session = db.create("native")
    session.extend([{"role": "user", "content": "Sow?"}, {"role": "assistant", "content": "In May."}])
    (_, question, answer), losses = exported(db, session, "pi")
    assert question["message"] == {
        "role": "user",
        "content": "Sow?",
        "timestamp": session.created_at.timestamp() * 1000,
    }
    assert answer["message"]["content"] == [{"type": "text", "text": "In May."}]
    assert answer["message"]["usage"]["cost"]["total"] == 0
    assert losses == ["plain messages given the fields that pi expects: 2"]


@pytest.mark.parametrize("format", ["pi", "pi-v4"])
def test_a_field_never_overwrites_one_of_pis_own(db, format):
    session = db.create("native")
    session.append({"message": user("hi"), "id": "mine", "sessiondb": 1}, id="a")
    lines, losses = exported(db, session, format)
    assert (lines[1]["id"], lines[1]["sessiondb"], len(losses)) == ("a", {"id": "mine", "sessiondb": 1}, 1)


@pytest.mark.parametrize("record", [
    {"kind": "value", "op": "put", "namespace": "n", "key": ""}, {"kind": "list", "namespace": "n", "key": ""},
    {"kind": "entry"}, {"kind": "usage"}, {"kind": "usage", "id": "u"},
])  # fmt: skip
def test_pages_that_only_look_like_imported_records_do_not_spoil_the_file(db, tmp_path, record):
    session = db.create("native")
    session.pages.update({"n": 1, **{f"/pi/records/{seq:016}": record | {"seq": seq} for seq in (1, 2)}})
    lines, _ = exported(db, session, "pi-v4")
    session.delete()
    imported(db, write(tmp_path / "again.jsonl", *lines))


def test_an_id_that_is_twice_on_a_path_cannot_keep_an_export_going_round(connect, path):
    session = (db := connect()).create("native")
    session.append("root", id="a")
    session.append("rewound")
    session.set_branch("main", "a")
    for id in "bcd":
        session.append({"summary": "So far", "firstKeptEntryId": "gone"}, kind="compaction", id=id)
    by_hand(path, "UPDATE entries SET checksum = NULL, id = 'a' WHERE id = 'c'")
    lines, _ = exported(db, session, "pi-v4")
    assert [line["retainedTail"] for line in lines if line.get("type") == "compaction"] == [[], [], []]


def test_a_page_never_overwrites_a_tip(db):
    session = db.create("native")
    session.append({"message": user("hi")}, id="a")
    session.pages.update({"pi.branch.tip/main": "b", "/pi/records/0000000000000001": [], "photo": b"\xff"})
    lines, losses = exported(db, session, "pi-v4")
    assert values_of(lines) == {
        ("pi.branch.tip", "main"): "a",
        ("sessiondb.page", "pi.branch.tip/main"): "b",
        ("sessiondb.page", "/pi/records/0000000000000001"): [],
    }
    assert losses[1] == "pages of bytes left out: 1"


@pytest.mark.parametrize("format", ["pi", "pi-v4"])
def test_a_dead_owners_session_exports_and_what_no_header_holds_is_reported(connect, clock, dead, format):
    db = connect(clock=clock)
    clock.now += 0.0005
    assert exported(db, db.create("native", data={"pi": 3.14}, owner=dead, protocol=2), format)[1] == [
        "the session's data is left out",
        "the session's owner is left out",
        "the session's protocol is left out",
        "times are cut to the millisecond",
    ]


def test_an_export_is_of_one_commit(db, connect):
    session = db.create("native")
    session.append({"message": user("hi")}, id="a")
    elsewhere = connect(db.location).get("native")

    class Meddling(io.BytesIO):
        def writelines(self, lines):
            self.write(next(lines))
            elsewhere.append("later")
            super().writelines(lines)

    export_session(db, "native", file := Meddling(), format="pi")
    assert [line["id"] for line in parsed(file.getvalue())] == ["native", "a"]


def test_a_file_is_private_and_is_overwritten_only_on_request(db, tmp_path):
    db.create("native")
    export_session(db, "native", target := tmp_path / "out.jsonl", format="pi")
    assert has_mode(target, 0o600)
    with pytest.raises(sessiondb.ExistsError):
        export_session(db, "native", target, format="pi-v4")
    export_session(db, "native", target, format="pi-v4", overwrite=True)
    assert parsed(target.read_bytes())[0]["v"] == 4


def test_a_refused_export_writes_nothing(db, tmp_path):
    db.create("native")
    with pytest.raises(sessiondb.NotFoundError, match="'native' in scope 'other'"):
        export_session(db, "native", tmp_path / "out", format="pi", scope="other")
    with pytest.raises(sessiondb.InvalidInputError, match="pi, pi-v4, claude-code, json"):
        export_session(db, "native", tmp_path / "out", format="yaml")
    with pytest.raises(sessiondb.InvalidInputError, match="the store itself"):
        export_session(db, "native", db.location, format="pi", overwrite=True)
    assert not (tmp_path / "out").exists()


def test_json_holds_everything(db, connect, tmp_path):
    session = db.create("native", data={"bed": 3})
    session.append(b"\xff")
    assert export_session(db, "native", tmp_path / "out.jsonl", format="json") == []
    import_files(other := connect(":memory:"), tmp_path / "out.jsonl")
    assert (other.get("native").data, list(other.get("native").entries())) == ({"bed": 3}, list(session.entries()))
