import pytest

from sessiondb.formats import import_files
from tests.support.agents import FIRST, GARDEN, SECOND, copilot, copilot_event, install_sample, outline, prompts
from tests.support.transcripts import causes, lines_of, write_lines
from tests.support.usage import numbers

SUBAGENT = "subagents/eeeeeeee-0000-4000-8000-000000000001"


@pytest.fixture
def events(tmp_path):
    return next(install_sample(tmp_path, "copilot-cli").rglob("events.jsonl"))


def test_every_event_is_kept_on_its_agents_branch(db, events):
    (events.parent / "files").mkdir()
    (events.parent / "files" / "mine.json").write_text("not JSON")
    assert import_files(db, events.parents[2])[1:] == ([], [], [])
    [session] = db.list()
    stored = [entry.data for branch in ("main", SUBAGENT) for entry in session.entries(branch)]
    assert stored == sorted(lines_of(events), key=lambda line: "agentId" in line)
    assert outline(session)[:6] == [
        ("user", "text", "Which beans do we have?"),
        ("assistant", "thinking", "Use a tool."),
        ("assistant", "call", "view"),
        ("tool", "output", "runner\nborlotti\n"),
        ("assistant", "text", "Runner and borlotti."),
        ("user", "text", "Have someone count them."),
    ]
    assert outline(session, SUBAGENT) == [("user", "text", "Count the packets."), ("assistant", "text", "Two.")]
    assert numbers(*session.usage()) == (5, 2000, 3000, 0, 250, 100)


def test_a_rewind_that_cuts_a_subagent_away_costs_nothing(db, events):
    import_files(db, events)
    lines = lines_of(events)
    write_lines(events, [*lines[:11], copilot_event("new", "session.info", infoType="rewind", message="Rewound.")])
    import_files(db, events, update=True)
    [session] = db.list()
    kept = [entry.data for entry in session.entries(None)]
    assert ([line for line in lines if line not in kept], len(kept)) == ([], len(lines) + 1)
    assert (outline(session)[-1], prompts(session, SUBAGENT)) == (("", "event", "rewind"), ["Count the packets."])


@pytest.mark.parametrize(
    ("workspace", "title"),
    [
        ("name: 'Beans: the stock'\nuser_named: true", "Beans: the stock"),
        ("name: |-\n  Bean\n  stock\n", "Bean\nstock"),
        ("name: no\nuser_named: true", "no"),
        ("summary: Café\r\n", "Café"),
        ("name: Which beans\nuser_named: true", "Which beans"),
        ("name: Which bea...\nuser_named: false", "Which beans do we have?"),  # a cut may go through a secret
        ("name: !!python/name:os.getcwd ''", "Which beans do we have?"),
    ],
)
def test_the_title_follows_the_workspace(db, events, workspace, title):
    import_files(db, events)
    (events.parent / "workspace.yaml").write_bytes(workspace.encode())
    assert import_files(db, events, update=True)[2:] == ([], [])
    assert db.list()[0].labels["title"] == title


def test_a_copy_without_its_workspace_leaves_the_name(db, events, tmp_path):
    (events.parent / "workspace.yaml").write_text("name: Mine\nuser_named: true")
    (events.parents[2] / "config.json").write_text("// A comment\n{}")
    assert import_files(db, events.parents[2]).errors == []
    import_files(db, write_lines(tmp_path / "copy.jsonl", lines_of(events)), update=True)
    assert db.list()[0].labels["title"] == "Mine"


def test_a_broken_workspace_costs_only_the_name(db, events):
    (events.parent / "workspace.yaml").write_text("name: [")
    [(_, cause)] = causes(import_files(db, events).warnings)
    assert ("workspace.yaml" in cause, db.list()[0].labels["title"]) == (True, "Which beans do we have?")


def test_an_older_file_has_no_folder_and_only_running_totals(db, events):
    lines = [line for line in lines_of(events) if line["type"] != "session.usage_record"]
    import_files(db, write_lines(events.parents[1] / "old.jsonl", lines))
    [session] = db.list()
    assert (session.id, numbers(*session.usage())[1:]) == (events.parent.name, (2000, 3000, 0, 250, 100))


def test_a_fork_names_its_original_and_a_compaction_is_a_call(db, tmp_path):
    used = {"inputTokens": 7, "outputTokens": 2}
    lines = [
        copilot_event("f", "session.info", infoType="fork", message=f'Forked from "a" ({SECOND}) as "b" ({FIRST}).'),
        copilot_event("c", "session.compaction_complete", summaryContent="So far", compactionTokensUsed=used),
    ]
    import_files(db, write_lines(copilot(tmp_path, {}), lines, "a"))
    [session] = db.list()
    assert (session.parent, outline(session)[-1]) == (SECOND, ("summary", "text", "So far"))
    assert numbers(*session.usage()) == (1, 7, 0, 0, 2, 0)


@pytest.mark.parametrize(
    ("type", "field"), [("messages_snapshot", "messages"), ("model_call_success", "requestMessages")]
)
def test_a_compaction_does_not_bring_back_an_erased_turn(db, tmp_path, type, field):
    import_files(db, file := copilot(tmp_path, {1: "private"}))
    session = db.get(FIRST, scope=GARDEN)
    session.set_branch("main", next(session.entries()).id)
    session.trim()
    write_lines(file, [copilot_event("s", f"model.{type}", **{field: ["private"]})], "a")
    import_files(db, file, update=True)
    assert db.get(FIRST, scope=GARDEN).count() == 1
