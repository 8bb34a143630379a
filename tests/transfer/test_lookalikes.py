"""Other tools' files that have Claude Code's names, or its wrapper around each line."""

import pytest

from sessiondb.formats import import_files
from tests.support import said
from tests.support.transcripts import PROJECT, claude_id, prompt, write_lines

ID = claude_id("a")
WRAPPER = {"uuid": "u1", "parentUuid": None, "sessionId": ID, "cwd": "/home/demo"}
QWEN_PROMPT = WRAPPER | {"type": "user", "message": {"role": "user", "parts": [{"text": "Sow leeks."}]}}
QWEN_EVENT = WRAPPER | {"type": "system", "subtype": "custom_title", "systemPayload": {"customTitle": "Leeks"}}
GEMINI_HEADER = {"sessionId": ID, "projectHash": "0f", "kind": "subagent"}
OTHERS = {
    "qwen": [QWEN_PROMPT, QWEN_EVENT],
    "qwen, before a prompt": [QWEN_EVENT],
    "qwen, after plain bookkeeping": [WRAPPER | {"type": "system"}, QWEN_PROMPT],
    "gemini": [GEMINI_HEADER, {"id": "m1", "type": "user", "content": [{"text": "Sow leeks."}]}],
    "gemini, before a prompt": [GEMINI_HEADER],
    "bare messages": [{"type": "message", "sessionId": ID, "role": "user", "content": "Sow leeks."}],
}
KNOWN = {
    "qwen": "qwen-code",
    "qwen, before a prompt": "qwen-code",
    "gemini": "gemini-cli",
    "gemini, before a prompt": "gemini-cli",
}


@pytest.mark.parametrize("name", [f"{ID}.jsonl", "agent-1.jsonl", "saved.jsonl"])
@pytest.mark.parametrize("tool", OTHERS)
def test_another_tools_file_is_never_stored_as_claude_codes(db, tmp_path, tool, name):
    file = write_lines(tmp_path / "projects" / PROJECT / name, OTHERS[tool])
    assert [problem.file for problem in import_files(db, file, format="claude-code").errors] == [str(file)]
    assert (import_files(db, file.parent, format="claude-code").imported, db.list()) == ([], [])
    report, own = import_files(db, file.parent), KNOWN.get(tool)
    assert [session.labels["tool"] for session in db.list()] == [own] * bool(own)
    assert own or str(file) in [problem.file for problem in report.warnings + report.errors]


def test_the_error_says_that_it_is_another_tools(db, tmp_path):
    [error] = import_files(db, write_lines(tmp_path / f"{ID}.jsonl", OTHERS["qwen"]), format="claude-code").errors
    assert "another tool's file" in error.cause


def test_an_odd_line_does_not_disown_a_transcript(db, tmp_path):
    file = write_lines(tmp_path / PROJECT / f"{ID}.jsonl", lines := [QWEN_PROMPT, {"type": []}, prompt("hi")])
    assert (import_files(db, file, format="claude-code").errors, said(db.get(ID, scope=PROJECT).entries())) == (
        [],
        lines,
    )
