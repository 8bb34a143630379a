"""`import` with no path."""

import json

import pytest

import sessiondb
from tests.support import agents, bytes_on_disk, ids
from tests.support.cli import call
from tests.support.transcripts import DIRECTORY, PROJECT, TOOL_VARIABLES, claude_id, codex_id, prompt, write_lines

TIME, CLAUDE = "2026-10-01T09:00:00.000Z", claude_id("a")
OTHERS = "copilot-cli", "gemini-cli", "opencode", "pi", "qwen-code"
CLEAN = "with 0 warnings and 0 errors."


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for variable in TOOL_VARIABLES:
        monkeypatch.setenv(variable, "")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    return tmp_path / "home"


def claude_code(folder, *texts):
    write_lines(folder / "projects" / PROJECT / f"{CLAUDE}.jsonl", map(prompt, texts))


def codex(shelf, number):
    header = {"timestamp": TIME, "type": "session_meta", "payload": {"id": codex_id(number), "timestamp": TIME}}
    write_lines(shelf / f"rollout-2026-10-01T09-00-00-{codex_id(number)}.jsonl", [header])


def pi(folder, id, suffix=".jsonl"):
    header = {"type": "session", "version": 3, "id": id, "timestamp": TIME, "cwd": DIRECTORY}
    write_lines(folder / f"{id}{suffix}", [header])


def stored(path):
    with sessiondb.connect(path, readonly=True) as db:
        return sorted(ids(db.list()))


def test_it_updates_from_every_tool_with_a_line_for_each(path, home):
    claude_code(home / ".claude", "a")
    codex(home / ".codex" / "sessions", 1)
    codex(home / ".codex" / "archived_sessions", 2)
    pi(home / ".pi" / "agent" / "sessions", "p")
    for write in (agents.copilot, agents.gemini, agents.opencode, agents.qwen):
        write(home, {1: "beans"}, id=f"z-{write.__name__}")
    status, out, err = call(path, "import")
    assert (status, err, stored(path)[:4]) == (0, "", [codex_id(1), codex_id(2), CLAUDE, "p"])
    assert out.splitlines() == [
        f"claude-code: imported 1 session and skipped 0, {CLEAN}",
        f"codex: imported 2 sessions and skipped 0, {CLEAN}",
        *(f"{name}: imported 1 session and skipped 0, {CLEAN}" for name in OTHERS),
    ]
    claude_code(home / ".claude", "a", "b")
    assert call(path, "import").out.startswith(f"claude-code: imported 0 sessions, updated 1 and skipped 0, {CLEAN}")


def test_each_tools_variable_moves_its_folder(path, home, tmp_path, monkeypatch):
    pi(home / ".pi" / "agent" / "sessions", "not this")
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    claude_code(tmp_path / "CLAUDE_CONFIG_DIR", "a")
    codex(tmp_path / "CODEX_HOME" / "archived_sessions", 1)
    pi(tmp_path / "PI_CODING_AGENT_DIR" / "sessions", "p")
    assert (call(path, "import").err, stored(path)) == ("", [codex_id(1), CLAUDE, "p"])


@pytest.mark.parametrize(
    ("write", "variable", "place"),
    [
        (agents.gemini, "GEMINI_CLI_HOME", ""),
        (agents.qwen, "QWEN_HOME", ".qwen"),
        (agents.qwen, "QWEN_RUNTIME_DIR", ".qwen"),
        (agents.copilot, "COPILOT_HOME", ".copilot"),
        (agents.opencode, "XDG_DATA_HOME", ".local/share"),
        (agents.opencode, "OPENCODE_DB", ".local/share/opencode/opencode.db"),
    ],
)
def test_the_other_tools_variables(path, tmp_path, monkeypatch, write, variable, place):
    write(tmp_path / "elsewhere", {1: "beans"})
    monkeypatch.setenv(variable, str(tmp_path / "elsewhere" / place))
    assert (call(path, "import").err, stored(path)) == ("", [agents.FIRST])


def test_another_channel_of_opencode_is_found(path, home):
    (file := agents.opencode(home, {1: "beans"})).rename(file.with_name("opencode-next.db"))
    assert (call(path, "import").err, stored(path)) == ("", [agents.FIRST])


@pytest.mark.parametrize(
    ("variable", "setting", "found"),
    [("~/variable", "~/setting", "variable"), ("", "~/setting", "setting"), ("", ".", "usual"), ("", 7, "usual")],
)
def test_pis_folder_is_chosen_in_pis_order(path, home, monkeypatch, variable, setting, found):
    for id, folder in {"variable": "variable", "setting": "setting", "usual": ".pi/agent/sessions"}.items():
        pi(home / folder, id)
    (home / ".pi" / "agent" / "settings.json").write_text(json.dumps({"sessionDir": setting}))
    monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", variable)
    assert (call(path, "import").err, stored(path)) == ("", [found])


def test_a_setting_that_can_be_no_folder_stops_no_other_tool(path, home):
    claude_code(home / ".claude", "a")
    write_lines(home / ".pi" / "agent" / "settings.json", [{"sessionDir": "~/a\0"}])
    assert ("pi: not found" in call(path, "import").out, stored(path)) == (True, [CLAUDE])


def test_pis_sessions_that_were_put_aside_are_found(path, home):
    for why in ("reset", "deleted"):
        pi(home / ".pi" / "agent" / "sessions", why, f".jsonl.{why}.2026-10-01T09-00-00.000Z")
    assert (call(path, "import").err, stored(path)) == ("", ["deleted", "reset"])


def test_with_no_tool_it_says_where_it_looked_and_makes_no_store(path, home):
    assert repr(str(home / ".claude" / "projects")) in call(path, "import").error(3)
    assert not path.parent.exists()


def test_a_tool_that_is_missing_or_unused_is_no_problem(path, home):
    (home / ".codex" / "sessions").mkdir(parents=True)
    status, out, err = call(path, "import")
    assert (status, err) == (0, "")
    assert out.splitlines()[:2] == [
        f"claude-code: not found; there is no {str(home / '.claude' / 'projects')!r}.",
        f"codex: imported 0 sessions and skipped 0, {CLEAN}",
    ]


def test_one_tools_bad_file_fails_the_command_but_stops_no_other(path, home):
    write_lines(home / ".claude" / "projects" / PROJECT / f"{CLAUDE}.jsonl", [{"a": 1}])
    assert (call(path, "import").status, path.exists()) == (1, False)
    pi(home / ".pi" / "agent" / "sessions", "p")
    assert (CLAUDE in call(path, "import").error(1), stored(path)) == (True, ["p"])


def test_format_chooses_a_tool_and_scope_and_policy_apply(path, home, tmp_path):
    claude_code(home / ".claude", "hunter2")
    codex(home / ".codex" / "sessions", 1)
    assert call(path, "import", "--format", "pi").status == 3
    assert len(call(path, "import", "--format", "codex", "--scope", "mine").rows) == 1
    assert stored(path) == [codex_id(1)]
    (policy := tmp_path / "policy.toml").write_text('[redact]\npassword = "hunter2"\n')
    assert call(path, "import", "--policy", policy, "--format", "claude-code").err == ""
    assert sorted(session["scope"] for session in call(path, "list", "--all", "--json").json) == [PROJECT, "mine"]
    assert b"hunter2" not in bytes_on_disk(path.parent)
