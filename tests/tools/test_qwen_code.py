import pytest

from sessiondb.formats import import_files
from tests.support.agents import FIRST, GARDEN, SECOND, install_sample, outline, prompts, qwen, time
from tests.support.transcripts import lines_of, write_lines
from tests.support.usage import numbers


def line(uuid, type, **more):
    return {"uuid": uuid, "parentUuid": None, "sessionId": FIRST, "timestamp": time(9), "type": type, **more}


def asked(uuid, *texts, **more):
    return line(uuid, "user", message={"role": "user", "parts": [{"text": text} for text in texts]}, **more)


def test_every_line_is_kept_and_each_call_counts_once(db, tmp_path):
    folder = install_sample(tmp_path, "qwen-code")
    assert import_files(db, folder)[1:] == ([], [], [])
    [session] = db.list()
    assert [entry.data for entry in session.entries()] == lines_of(*folder.rglob("*.jsonl"))
    assert outline(session) == [
        ("user", "text", "Which beans do we have?"),
        ("assistant", "thinking", "Open the list."),
        ("assistant", "call", "read_file"),
        ("tool", "output", "runner\nborlotti\n"),
        ("assistant", "text", "Runner and borlotti."),
        ("user", "text", "Throw them out."),
        ("assistant", "text", "Are you sure?"),
        ("", "event", "rewound"),
        ("user", "text", "When do I sow them?"),
        ("assistant", "text", "In May."),
    ]
    assert (session.scope, session.labels["title"]) == (GARDEN, "Bean stock")
    assert numbers(*session.usage()) == (4, 1600, 2400, 0, 200, 80)


@pytest.mark.parametrize("shelf", ["", "archive"])
def test_a_subagent_is_a_branch_whose_calls_its_session_has_told_of(db, tmp_path, shelf):
    counts = {"input_token_count": 7, "output_token_count": 2, "total_token_count": 9}
    told = line("t", "system", systemPayload={"uiEvent": {"event.name": "qwen-code.api_response", **counts}})
    main = write_lines(qwen(tmp_path, {1: "beans"}), [told], "a")
    (main.parent / shelf).mkdir(exist_ok=True)
    main.rename(main.parent / shelf / main.name)
    reply = line("s2", "assistant", isSidechain=True, usageMetadata={"promptTokenCount": 7, "totalTokenCount": 9})
    file = main.parents[1] / "subagents" / FIRST / "agent-1.jsonl"
    write_lines(file, [asked("s1", "Count.", isSidechain=True), reply])
    assert import_files(db, file) == ([(GARDEN, FIRST)], [], [], [])
    [session] = db.list()
    assert (prompts(session), prompts(session, "subagents/agent-1")) == (["beans"], ["Count."])
    assert numbers(*session.usage()) == (2, 407, 600, 0, 52, 20)


def test_a_fork_names_its_original_which_keeps_its_calls(db, tmp_path):
    copies = lines_of(fork := qwen(tmp_path, {1: "beans", 2: "leeks"}, id=SECOND))
    write_lines(fork, [each | {"forkedFrom": {"sessionId": FIRST}} for each in copies[:2]] + copies[2:])
    import_files(db, fork, qwen(tmp_path, {1: "beans"}))
    assert db.get(SECOND, scope=GARDEN).parent == FIRST
    assert [row.calls for row in db.usage(by="session")] == [1, 1]


def test_what_was_typed_is_told_from_what_was_added(db, tmp_path):
    lines = [
        line("c", "system", subtype="slash_command", systemPayload={"phase": "invocation", "rawCommand": "/about"}),
        asked("a", "hidden notice", provenance="system"),
        asked("b", "<system-reminder>\nhidden</system-reminder>\n\ntyped", provenance="real_user"),
    ]
    import_files(db, write_lines(tmp_path / "saved.jsonl", lines))
    [session] = db.list()
    assert (prompts(session), session.labels["title"], db.search("hidden")) == (["/about", "typed"], "typed", [])
