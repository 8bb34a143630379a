import io
import json
import os
import re
from datetime import UTC, datetime

import pytest

from sessiondb import InvalidInputError, Policy
from sessiondb.formats import export_session, import_files
from tests.support import bytes_on_disk, ids, said
from tests.support.cli import call
from tests.support.transcripts import DIRECTORY, PROJECT, causes, claude_id, copy_of, lines_of, prompt, write_lines

A, B, C, D = map(claude_id, "abcd")
SUBAGENT = "subagents/agent-a1b2c3d4e5f607182"
JOURNAL = None, "files in the session's folder that are not imported: 1"


@pytest.fixture
def project(tmp_path):
    return copy_of("claude-code", tmp_path) / "projects" / PROJECT


def exported(db, id):
    losses = export_session(db, id, file := io.BytesIO(), format="claude-code", scope=PROJECT)
    return file.getvalue(), losses


@pytest.mark.every_engine
def test_each_transcript_is_a_branch_with_its_lines_in_order(db, project):
    report = import_files(db, project.parent)
    assert (sorted(report.imported), report.errors) == ([(PROJECT, id) for id in (A, B, C, D)], [])
    for id in (A, B, D):
        assert said(db.get(id, scope=PROJECT).entries()) == lines_of(project / f"{id}.jsonl")
    metadata = json.loads((project / A / f"{SUBAGENT}.meta.json").read_bytes()) | {"type": "agent_metadata"}
    assert said(db.get(A, scope=PROJECT).entries(SUBAGENT)) == [*lines_of(project / A / f"{SUBAGENT}.jsonl"), metadata]
    beside = db.get(C, scope=PROJECT).entries("subagents/agent-0f1e2d3c")
    assert said(beside) == lines_of(project / "agent-0f1e2d3c.jsonl")
    assert db.check() == []


def test_times_and_labels_come_from_the_lines(db, project):
    import_files(db, project)
    session = db.get(A, scope=PROJECT)
    assert session.labels == {"title": "Seed lot parser", "tool": "claude-code", "directory": DIRECTORY}
    assert (session.created_at, session.updated_at) == tuple(datetime(2026, 8, 3, 9, 0, s, tzinfo=UTC) for s in (1, 52))
    timed = [entry for entry in session.entries() if "timestamp" in entry.data]
    assert [entry.created_at for entry in timed] == [datetime.fromisoformat(e.data["timestamp"]) for e in timed]
    assert db.get(C, scope=PROJECT).labels["title"] == "Count the tomato packets."  # not another session's summary
    assert ids(db.list()) == [D, B, A, C]


def test_a_spliced_or_torn_line_costs_only_itself(db, project):
    report = import_files(db, project)
    assert causes(report.warnings) == [
        JOURNAL,
        (11, "not valid JSON (Expecting ',' delimiter) at column 123; left out"),
        (12, "not UTF-8 text at column 1; left out"),
        (15, "the last line is unfinished; left out"),
    ]
    lines = (project / f"{C}.jsonl").read_bytes().split(b"\n")
    assert said(db.get(C, scope=PROJECT).entries()) == [json.loads(line) for line in lines[:10] + lines[12:14]]


def test_the_tools_other_files_are_passed_over_quietly(db, project):
    (project / f"{C}.jsonl").unlink()
    write_lines(project.parent.parent / "history.jsonl", [{"display": "hi", "timestamp": 1, "project": "/"}])
    write_lines(project / "sessions-index.json", [{"version": 1, "entries": []}])
    (project / A / "tool-results").mkdir()
    (project / A / "tool-results" / "big.json").write_text("not JSON")
    report = import_files(db, project.parent.parent)
    assert (len(report.imported), causes(report.warnings), report.errors) == (4, [JOURNAL], [])
    assert list(db.get(C, scope=PROJECT).branches()) == ["subagents/agent-0f1e2d3c"]  # all that is left of it


def test_a_transcript_whose_first_line_is_torn_is_still_known(db, project):
    file = project / f"{D}.jsonl"
    rest = lines_of(file)[1:]
    file.write_bytes(file.read_bytes()[20:])
    report = import_files(db, file)
    assert (said(db.get(D, scope=PROJECT).entries()), [problem.line for problem in report.warnings]) == (rest, [1])


def test_an_export_is_the_transcript_and_comes_back_under_any_name(db, connect, project, tmp_path):
    import_files(db, project)
    for id in (B, D):
        text, losses = exported(db, id)
        assert ([json.loads(line) for line in text.splitlines()], losses) == (lines_of(project / f"{id}.jsonl"), [])
    assert exported(db, D)[0] == (project / f"{D}.jsonl").read_bytes()
    text, losses = exported(db, A)
    assert losses == ["subagents left out, as they go only beside a file named *.jsonl: 1"]
    (tmp_path / "saved.jsonl").write_bytes(text)
    assert import_files(connect(":memory:"), tmp_path / "saved.jsonl").imported == [(PROJECT, A)]


def test_another_kind_of_session_is_not_exported_as_a_transcript(db):
    db.create("chat", scope=PROJECT).append({"role": "user", "content": "hi"})
    with pytest.raises(InvalidInputError, match="no Claude Code transcript"):
        exported(db, "chat")


def test_a_subagent_cannot_name_a_session_outside_its_folder(db, project):
    file = write_lines(project / "agent-x.jsonl", [prompt("hi") | {"sessionId": f"../{PROJECT}/{A}"}])
    [(scope, id)] = import_files(db, file).imported
    assert list(db.get(id, scope=scope).branches()) == ["subagents/agent-x"]


def test_show_prints_each_message_once_and_no_bookkeeping(db, path, project):
    import_files(db, project)
    shown = call(path, "show", B, f"--scope={PROJECT}").out
    assert (shown.count("Dry them to eight percent."), "last-prompt" in shown) == (1, False)
    assert "Passed over: 5 entries" in shown
    assert call(path, "show", B, f"--scope={PROJECT}", "--full").out.count("Dry them to eight percent.") == 2
    last = call(path, "show", A, f"--scope={PROJECT}", "--last", 2).out
    assert re.findall(r"^  (\w.*)", last, re.MULTILINE) == ["Also mind the okra.", "Renamed germ_pct; okra is fine."]


def test_search_finds_what_was_said_and_not_the_bookkeeping(db, project):
    import_files(db, project)
    found = {word: sorted(hit.id for hit in db.search(word)) for word in ("okra", "lentils", "gitBranch")}
    assert found == {"okra": [A], "lentils": [B], "gitBranch": []}


@pytest.mark.parametrize("twice", ['"message":', '"message" :', r'"a\\":1,"message":'])
def test_a_key_that_is_there_twice_leaves_no_text_that_a_scan_would_miss(db, path, project, twice):
    line = f'{{"type":"user","uuid":"u",{twice}"hunter2hunter2","message":"hi"}}'
    (project / f"{D}.jsonl").write_text(json.dumps(prompt("first")) + "\n" + line + "\n")
    import_files(db, project / f"{D}.jsonl")
    assert (db.get(D, scope=PROJECT).count(), b"hunter2" in bytes_on_disk(path.parent)) == (2, False)


@pytest.mark.every_engine
@pytest.mark.parametrize("value", ["1e999", "[" * 300 + "]" * 300, "NaN"])
def test_a_line_that_no_store_can_hold_costs_only_itself(db, project, value):
    file = write_lines(project / f"{D}.jsonl", [prompt("first"), {"type": "progress", "x": 7}, prompt("last")])
    file.write_text(file.read_text(encoding="utf-8").replace('"x": 7', f'"x": {value}'))
    report = import_files(db, file)
    assert ([problem.line for problem in report.warnings], db.get(D, scope=PROJECT).count()) == ([2], 2)
    for update in (False, True):  # nor does it count as a turn that the store lacks
        os.utime(file, (update, update))
        report = import_files(db, file, update=update)
        assert ([problem.line for problem in report.warnings], report.imported) == ([2], [])


def test_a_policy_redacts_lines_and_titles(connect, path, project):
    db = connect(policy=Policy(redact={"crop": "(?i)beans"}))
    import_files(db, project)
    assert db.get(B, scope=PROJECT).labels["title"] == "Title of the [REDACTED:crop] session"  # from another file
    assert b"beans" not in bytes_on_disk(path.parent)


def test_two_subagents_of_one_name_are_both_kept(db, project):
    write_lines(project / "agent-a1b2c3d4e5f607182.jsonl", lines := [prompt("other") | {"sessionId": A}])
    import_files(db, project)
    assert said(db.get(A, scope=PROJECT).entries(f"{SUBAGENT}-beside")) == lines
    assert db.get(A, scope=PROJECT).count(SUBAGENT) > 1


def test_a_folder_that_is_merely_named_subagents_makes_no_session(db, tmp_path):
    report = import_files(db, copy_of("claude-code", tmp_path / "subagents"))
    assert sorted(report.imported) == [(PROJECT, id) for id in (A, B, C, D)]


@pytest.mark.posix_only("Windows has no ordinary links")
def test_a_subagent_that_is_a_dead_link_keeps_nothing_else_out(db, project):
    (link := project / A / "subagents" / "agent-zz.jsonl").symlink_to("nowhere")
    report = import_files(db, project)
    assert ([error.file for error in report.errors], len(report.imported)) == ([str(link)], 4)


def test_a_transcript_with_only_lines_of_an_unknown_type_is_kept(db, tmp_path):
    file = write_lines(tmp_path / PROJECT / f"{A}.jsonl", lines := [{"type": "mood", "sessionId": A}])
    assert (import_files(db, file.parent).errors, said(db.get(A, scope=PROJECT).entries())) == ([], lines)


def test_a_renamed_transcript_comes_with_the_subagents_in_its_renamed_folder(db, project, tmp_path):
    (out := tmp_path / "out").mkdir()
    (project / A).rename(out / "chat")
    lines = lines_of((project / f"{A}.jsonl").rename(out / "chat.jsonl"))
    report = import_files(db, out)
    [session] = db.list()
    assert (causes(report.warnings), said(session.entries()), session.count(SUBAGENT) > 1) == ([JOURNAL], lines, True)


@pytest.mark.parametrize(("id", "lands"), [("a\ud83d", False), ("a\0", False), ("a" * 300, True), ("..", True)])
def test_a_subagents_session_id_is_never_taken_for_a_path(db, tmp_path, id, lands):
    write_lines(tmp_path / "subagents" / "agent-other.jsonl", [prompt("not its own")])
    file = write_lines(tmp_path / PROJECT / "agent-1.jsonl", [prompt("hi") | {"sessionId": id}])
    assert len(import_files(db, file).errors) == (not lands)
    assert [list(session.branches()) for session in db.list()] == [["subagents/agent-1"]] * lands
