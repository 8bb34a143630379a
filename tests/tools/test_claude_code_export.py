"""An export to a path lays a session out as Claude Code does, and writes nowhere else."""

import io
import json

import pytest

from sessiondb import ExistsError, InvalidInputError
from sessiondb.formats import export_session, import_files
from tests.support import said
from tests.support.cli import call
from tests.support.transcripts import PROJECT, claude_id, copy_of, lines_of, prompt

ID = claude_id("a")


@pytest.fixture
def session(db):
    session = db.create(ID, scope=PROJECT)
    session.append(prompt("hi"))
    session.pages["tool-results/a.txt"] = "one\r\ntwo é\n"
    add_subagent(session, "subagents/agent-1", prompt("sub"))
    return session


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def add_subagent(session, branch, *lines):
    session.set_branch(branch, None)
    session.extend(lines, branch=branch)


def export(db, target, **options):
    return export_session(db, ID, target, format="claude-code", scope=PROJECT, **options)


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.every_engine
def test_an_imported_session_comes_back_as_its_files(db, connect, tmp_path, out):
    import_files(db, project := copy_of("claude-code", tmp_path) / "projects" / PROJECT)
    assert export(db, out / PROJECT / f"{ID}.jsonl") == []
    subagent = f"{ID}/subagents/agent-a1b2c3d4e5f607182"
    for name in (f"{ID}.jsonl", f"{subagent}.jsonl"):
        assert lines_of(out / PROJECT / name) == lines_of(project / name)
    written, original = (json.loads((at / f"{subagent}.meta.json").read_bytes()) for at in (out / PROJECT, project))
    assert written == original
    import_files(other := connect(":memory:"), out)
    first, second = (store.get(ID, scope=PROJECT) for store in (db, other))
    assert [said(second.entries(b)) for b in second.branches()] == [said(first.entries(b)) for b in first.branches()]


@pytest.mark.every_engine
def test_tool_results_come_back_byte_for_byte(db, session, out):
    session.pages.update({"tool-results/pdf/page-1.jpg": b"\xff\xd8\0", "tool-results/empty": "", "notes": "mine"})
    assert export(db, out / "chat.jsonl") == []
    assert files_in(out / "chat" / "tool-results") == {
        "a.txt": "one\r\ntwo é\n".encode(),
        "pdf/page-1.jpg": b"\xff\xd8\0",
        "empty": b"",
    }


def test_the_last_metadata_counts_wherever_it_is_and_the_rest_is_reported(db, session, out):
    old, new = ({"type": "agent_metadata", "agentType": type} for type in ("old", "new"))
    add_subagent(session, "subagents/workflows/w/agent-2", old, prompt("a"), new, "no line", prompt("b"))
    add_subagent(session, "subagents/agent-1~2", prompt("earlier"))
    assert export(db, out / "chat.jsonl") == [
        "other branches left out: 1",
        "subagents' entries that are no JSON objects left out: 1",
    ]
    folder = out / "chat" / "subagents"
    assert lines_of(folder / "workflows/w/agent-2.jsonl") == [prompt("a"), prompt("b")]
    assert lines_of(folder / "workflows/w/agent-2.meta.json") == [{"agentType": "new"}]
    assert len(files_in(folder)) == 3


@pytest.mark.parametrize("name", [None, "chat", "...jsonl"])
def test_what_has_no_folder_reports_what_is_left_out(db, session, out, name):
    losses = export(db, out / "in" / name if name else io.BytesIO())
    why = "left out, as they go only beside a file named *.jsonl: 1"
    assert (losses, len(files_in(out))) == ([f"subagents {why}", f"tool results {why}"], bool(name))


@pytest.mark.parametrize("name", ["../../x", "../../../x", "/x", "./x", "..\\..\\x", "x" * 300 + "/x"])
def test_a_name_that_no_file_can_have_is_left_out(db, session, out, name):
    session.pages[f"tool-results/{name}"] = "text"
    add_subagent(session, f"subagents/{name}", prompt("astray"))
    why = "left out, as no file can have their names: 1"
    assert export(db, out / "in" / "chat.jsonl", overwrite=True) == [f"subagents {why}", f"tool results {why}"]
    assert files_in(out).keys() == {"in/chat.jsonl", "in/chat/subagents/agent-1.jsonl", "in/chat/tool-results/a.txt"}


def test_a_name_cannot_be_both_a_file_and_a_folder(db, session, out):
    session.pages["tool-results/a.txt/b"] = "text"
    assert export(db, out / "chat.jsonl") == ["tool results left out, as no file can have their names: 1"]


def test_any_file_that_exists_refuses_the_whole_export(db, path, session, out):
    (mine := out / "chat" / "tool-results" / "a.txt").parent.mkdir(parents=True)
    mine.write_bytes(b"mine")
    command = "export", ID, f"--scope={PROJECT}", "--format", "claude-code", "-o", out / "chat.jsonl"
    assert "a.txt' exists" in call(path, *command).error(1)
    assert files_in(out) == {"chat/tool-results/a.txt": b"mine"}
    assert (call(path, *command, "--force").status, mine.read_bytes()[:3]) == (0, b"one")


@pytest.mark.parametrize("name", ["chat", "chat/tool-results", "chat/tool-results/a.txt/inner"])
def test_a_file_or_folder_in_the_way_refuses_even_an_overwrite(db, session, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_bytes(b"mine")
    with pytest.raises(ExistsError, match="in the way"):
        export(db, out / "chat.jsonl", overwrite=True)
    assert files_in(out) == {name: b"mine"}


@pytest.mark.posix_only("Windows has no ordinary links")
@pytest.mark.parametrize(("link", "to"), [("", "elsewhere"), ("tool-results", ""), ("tool-results/a.txt", "a.txt")])
def test_a_link_in_the_folder_is_not_followed(db, session, out, link, to):
    (out / "chat" / link).parent.mkdir(parents=True)
    (out / "chat" / link).symlink_to(out / to)
    with pytest.raises(InvalidInputError, match="is a link"):
        export(db, out / "chat.jsonl", overwrite=True)
    assert sorted(path.name for path in out.iterdir()) == ["chat"]


@pytest.mark.parametrize("format", ["pi", "pi-v4", "json"])
def test_every_format_gets_its_folders(db, out, format):
    db.create("chat").append({"role": "user", "content": "hi"})
    export_session(db, "chat", out / "a" / "b.jsonl", format=format)
    assert list(files_in(out)) == ["a/b.jsonl"]


def test_a_refused_session_leaves_no_folder(db, out):
    db.create(ID, scope=PROJECT).pages["tool-results/a"] = "text"
    with pytest.raises(InvalidInputError, match="no Claude Code transcript"):
        export(db, out / "chat.jsonl")
    assert not out.exists()


@pytest.mark.parametrize("scope", [PROJECT, "../moved"])
def test_a_terminal_is_told_where_claude_code_looks(db, path, out, monkeypatch, scope):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(out))
    db.create(ID, scope=scope).append(prompt("hi"))
    command = "export", ID, f"--scope={scope}", "--format", "claude-code"
    told = call(path, *command, terminal=True)
    assert (str(out / "projects" / PROJECT / f"{ID}.jsonl") in told.error(2), told.out) == (True, "")
    assert call(path, *command).json == call(path, *command, "-o", "-", terminal=True).json == prompt("hi")
