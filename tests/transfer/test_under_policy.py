"""Imports and restores under a policy. That none of them lets a stopped text out is in test_marker.py."""

import json

import pytest

from sessiondb import Policy, ProjectPolicy
from sessiondb.formats import dump, import_files, restore
from sessiondb.policy import files, rules
from tests.support import ids
from tests.support.pi import (
    V3_HEADER,
    V4_HEADER,
    entries_of,
    entry,
    exported,
    imported,
    node,
    user,
    value,
    write,
)

POLICY = Policy(redact={"flower": "tulip"}, withhold={"medical": "diagnosis"}, refuse={"no": "forbidden"})


@pytest.fixture
def source(connect):
    return connect(":memory:")


@pytest.fixture
def guarded(connect):
    return connect(":memory:", policy=POLICY)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file.jsonl"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project" / ".sessiondb").mkdir(parents=True)
    (tmp_path / "project" / ".sessiondb" / "policy.toml").write_text("refuse.own = 'ours'")
    return tmp_path / "project"


def test_a_refused_session_is_reported_by_file_and_line_and_stops_no_other(guarded, tmp_path):
    write(tmp_path / "1.jsonl", V3_HEADER | {"id": "1"}, node("a", None), node("b", "a", message=user("forbidden")))
    write(tmp_path / "2.jsonl", V4_HEADER | {"id": "2", "more": "forbidden"})
    write(tmp_path / "3.json", {"browsers": {"bad": {"wsEndpoint": "forbidden"}, "good": {"wsEndpoint": "tulip"}}})
    report = import_files(guarded, tmp_path)
    assert [(e.file, e.line) for e in report.errors] == [
        (str(tmp_path / name), line) for name, line in (("1.jsonl", 3), ("2.jsonl", 1), ("3.json", None))
    ]
    assert all("rule 'no' refuses data" in error.cause for error in report.errors)
    assert [(s.id, s.data) for s in guarded.list()] == [("good", {"wsEndpoint": "[REDACTED:flower]"})]
    assert guarded.stats().entries == 0


@pytest.mark.parametrize(
    "name",
    ["exact", pytest.param("it's\\exact\"", marks=pytest.mark.posix_only("Windows allows no such name")), "e" * 100],
    ids=["anchored", "escaped", "cut"],
)
def test_a_name_is_masked_even_if_its_rule_would_not_match_the_message(connect, tmp_path, name):
    db = connect(":memory:", policy=Policy(redact={"x": rf"^\Q{name}\E$"}))
    write(tmp_path / "a.json", {"browsers": {name: {"wsEndpoint": ""}, "b": {"wsEndpoint": "", "pages": {name: 1}}}})
    write(tmp_path / "b.jsonl", V3_HEADER, node("a", name))
    write(tmp_path / f"c_{name}.jsonl", b"junk\n", V3_HEADER | {"id": name})
    report = import_files(db, tmp_path)
    problems = [str(problem).removeprefix(str(tmp_path)) for problem in report.errors + report.warnings]
    assert len(problems) == 5
    assert all("[REDACTED:x]" in problem and name[-5:] not in problem for problem in problems)


def test_names_that_were_stored_before_the_policy_are_masked(db, connect, file):
    db.create("my tulip", scope="tulips")
    dump(db, file)
    guarded, mask = connect(policy=POLICY), "[REDACTED:flower]"
    assert restore(guarded, file) == ([], [(mask, mask)], [], [])
    assert import_files(guarded, write(file, V3_HEADER | {"id": "my tulip", "cwd": "tulips"})).existing == [
        (mask, mask)
    ]
    assert import_files(guarded, write(file, V3_HEADER | {"cwd": "tulips"})).imported == [(mask, "s")]


def test_a_project_policy_masks_by_the_projects_rules_and_elsewhere_by_the_others(connect, project, tmp_path):
    (common := tmp_path / "global.toml").write_text("redact.all = 'everyones'")
    db = connect(":memory:", policy=ProjectPolicy(base=POLICY, global_file=common))
    inside = write(tmp_path / "ours.jsonl", V3_HEADER | {"id": "ours", "cwd": str(project)})
    outside = write(tmp_path / "tulip-everyones.jsonl", V3_HEADER | {"cwd": str(project / "gone")})
    one, other = import_files(db, inside, outside).errors
    assert one.file == str(tmp_path / "[REDACTED:own].jsonl")
    assert other.file == str(tmp_path / "[REDACTED:flower]-[REDACTED:all].jsonl")
    assert "existing directory" in other.cause


def test_policy_files_are_read_for_a_session_and_not_for_each_record(connect, project, file, monkeypatch):
    db, reads, read = connect(":memory:", policy=ProjectPolicy()), [], files.read
    monkeypatch.setattr(files, "read", lambda path: reads.append(path) or read(path))
    imported(db, write(file, V3_HEADER | {"cwd": str(project)}, *(node(str(n), None) for n in range(50))))
    assert len(reads) <= 4


def test_each_record_has_its_own_matching_budget(guarded, file, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(rules.time, "thread_time", lambda: next(ticks) / 100)
    imported(guarded, write(file, V3_HEADER, *(node(str(n), None, message=user("tulip")) for n in range(100))))


@pytest.mark.parametrize("function", [import_files, restore])
def test_a_policy_tightened_before_the_commit_leaves_out_that_session(connect, source, project, file, function):
    def tighten(*_):
        (project / ".sessiondb" / "policy.toml").write_text("refuse.late = 'late'")

    db = connect(":memory:", policy=ProjectPolicy(base=Policy(redact={"x": "tulip"}, on_decision=tighten)))
    if function is restore:
        source.create("s", scope=project).extend(["tulip", "late"])
        source.create("next", scope=project)
        dump(source, file)
        report = restore(db, file)
    else:
        write(file, V3_HEADER | {"cwd": str(project)}, node("a", None, x="tulip"), node("late", "a"))
        report = import_files(db, file, write(project / "n.jsonl", V3_HEADER | {"cwd": str(project), "id": "next"}))
    [error] = report.errors
    assert (error.line, "a policy file changed" in error.cause) == (3 if function is restore else 1, True)
    assert (ids(db.list()), db.stats().entries) == (["next"], 0)


@pytest.mark.parametrize("victim", ["first", "second", "third"])
@pytest.mark.parametrize("part", ["data", "label", "label's key", "page", "entry", "rewound entry", "branch"])
def test_a_restore_leaves_out_only_the_fork_that_is_refused(source, guarded, file, victim, part):
    first = source.create("first")
    first.append("shared", id="shared")
    first.fork("second").close(), first.fork("third").close()
    session = source.get(victim)
    match part:
        case "data":
            session.replace({"x": "forbidden"})
        case "label":
            session.label({"x": "forbidden"})
        case "label's key":
            session.label({"forbidden": ""})
        case "page":
            session.pages["x"] = "forbidden"
        case "branch":
            session.set_branch("forbidden", None)
        case _:
            session.extend(["before", "forbidden", "after"])
            if part == "rewound entry":
                session.set_branch("main", "shared")
    dump(source, file)
    report, others = restore(guarded, file), [id for id in ("first", "second", "third") if id != victim]
    [error] = report.errors
    assert error.cause.startswith(f"session {victim!r}: the policy's rule 'no'")
    assert "forbidden" in file.read_text(encoding="utf-8").splitlines()[error.line - 1]
    assert [id for _, id in report.imported] == others
    assert {s.id: ids(s.entries(None)) for s in guarded.list()} == {id: ["shared"] for id in others}
    guarded.prune()
    assert (guarded.stats().entries, guarded.check()) == (1, [])


def test_a_refused_entry_leaves_out_all_who_share_it_and_no_other_family(source, guarded, file):
    source.create("first").extend(["before", "forbidden"])
    source.get("first").fork("second").close()
    source.create("other")
    dump(source, file)
    report = restore(guarded, file)
    assert (report.imported, len(report.errors), guarded.stats().entries) == ([("", "other")], 2, 0)


def test_restored_labels_pass_the_policy(source, guarded, file):
    source.create("fits", labels={"title": "a tulip", "pinned": "diagnosis", "user": "u1"})
    source.create("grows too long", labels={"title": "tulip" * 200})
    source.create("after")
    dump(source, file)
    report = restore(guarded, file)
    assert guarded.get("fits").labels == {"title": "a [REDACTED:flower]", "pinned": "", "user": "u1"}
    assert [(error.line, "a label's value too long" in error.cause) for error in report.errors] == [(5, True)]
    assert ids(guarded.list()) == ["after", "fits"]


@pytest.fixture
def two_projects(source, tmp_path):
    """Makes a session in the project `a` and its fork in `b`, given their policy files. Both hold `text` everywhere."""

    def make(text, **policies):
        for name, policy in policies.items():
            (tmp_path / name / ".sessiondb").mkdir(parents=True)
            (tmp_path / name / ".sessiondb" / "policy.toml").write_text(policy)
        first = source.create("a", scope=tmp_path / "a", data={"x": text}, labels={"x": text})
        first.pages["x"] = text
        first.append(text)
        first.fork("b").close()
        source.move("b", scope=tmp_path / "a", to_scope=tmp_path / "b")
        dump(source, tmp_path / "dump.jsonl")
        return tmp_path / "dump.jsonl"

    return make


def texts(session):
    return [session.data["x"], session.labels["x"], session.pages["x"], next(session.entries()).data]


def test_each_session_passes_its_own_projects_rules_and_the_entries_those_of_all(connect, two_projects):
    db = connect(":memory:", policy=ProjectPolicy())
    assert restore(db, two_projects("ash birch", a="redact.1 = 'ash'", b="redact.2 = 'birch'")).errors == []
    assert {session.id: texts(session) for session in db.list()} == {
        "a": ["[REDACTED:1] birch"] * 3 + ["[REDACTED:1] [REDACTED:2]"],
        "b": ["ash [REDACTED:2]"] * 3 + ["[REDACTED:1] [REDACTED:2]"],
    }
    assert (db.stats().entries, db.check()) == (1, [])


def test_one_projects_marker_hides_nothing_from_the_others_rules(connect, two_projects):
    db = connect(":memory:", policy=ProjectPolicy())
    restore(db, two_projects("key 1234", a="redact.1 = 'key'", b="redact.2 = 'key \\d+'"))
    assert [next(session.entries()).data for session in db.list()] == ["[REDACTED:2]"] * 2


@pytest.mark.parametrize(("here", "gone"), ["ab", "ba"])
def test_a_project_that_is_gone_leaves_out_only_its_own_sessions(connect, two_projects, here, gone):
    db = connect(":memory:", policy=ProjectPolicy())
    [error] = restore(db, two_projects("ash", **{here: "redact.1 = 'ash'"})).errors
    assert error.cause.startswith(f"session {gone!r}")
    assert {session.id: texts(session) for session in db.list()} == {here: ["[REDACTED:1]"] * 4}


@pytest.mark.parametrize("changed", "ab")
def test_a_change_to_either_projects_policy_leaves_out_the_family(connect, two_projects, tmp_path, changed):
    def tighten(action, label, place):
        if label == "2":  # by now both files have been read
            (tmp_path / changed / ".sessiondb" / "policy.toml").write_text("refuse.late = 'late'")

    db = connect(":memory:", policy=ProjectPolicy(base=Policy(on_decision=tighten)))
    report = restore(db, two_projects("birch", a="redact.1 = 'ash'", b="redact.2 = 'birch'"))
    assert (["a policy file changed" in error.cause for error in report.errors], db.list()) == ([True, True], [])


def test_a_dump_restores_under_the_policy_that_it_was_written_under(connect, file, tmp_path):
    policy = Policy(refuse={"number": "[0-9]{4}|[0-9a-f]{8}"})
    source, copy = connect(":memory:", policy=policy), connect(":memory:", policy=policy)
    session = source.create()
    session.append("hello")
    session.fork().close()
    imported(source, write(tmp_path / "pi.jsonl", V4_HEADER, value(1, "a/b", "", 1)))
    dump(source, file)
    report = restore(copy, file)
    assert (report.errors, report.imported[0]) == ([], ("", session.id))
    assert ids(copy.list()) == ids(source.list())


@pytest.mark.parametrize("format", ["pi", "pi-v4"])
@pytest.mark.parametrize(
    "header", [V3_HEADER, V4_HEADER, V3_HEADER | {"x": "diagnosis"}, V4_HEADER | {"x": "diagnosis"}]
)
def test_what_was_redacted_or_withheld_is_exported_as_a_file_that_pi_reads(guarded, source, file, header, format):
    blocks = [{"type": "text", "text": text} for text in ("a diagnosis", "a tulip")]
    nodes = [
        ("a", None, "message", {"message": user(blocks)}),
        ("b", "a", "message", {"message": user("a diagnosis")}),
        ("c", "b", "compaction", {"summary": "a diagnosis", "firstKeptEntryId": "a"}),
        ("d", "c", "branch_summary", {"summary": "a diagnosis", "fromId": "a"}),
        ("e", "d", "message", {}),
    ]
    if "v" in header:
        lines = [entry(seq, *given, **fields) for seq, (*given, fields) in enumerate(nodes, 1)]
        lines += [value(6, "pi.branch.tip", "main", "e"), value(7, "a", "b", {"x": "diagnosis"})]
    else:
        lines = [node(*given, **fields) for *given, fields in nodes]
    lines, losses = exported(guarded, imported(guarded, write(file, header, *lines))[0], format)
    found = entries_of(lines) if format == "pi-v4" else lines[1:]
    assert [line["type"] for line in found] == ["message", "custom", "custom", "custom", "message"]
    assert found[0]["message"]["content"] == [{"type": "text", "text": "a [REDACTED:flower]"}]
    assert "entries that pi cannot read, written as custom entries that no model sees: 3" in losses
    assert "diagnosis" not in json.dumps(lines)
    again, warnings = imported(source, write(file, *lines))
    assert (ids(again.entries()), warnings) == (list("abcde"), [])
