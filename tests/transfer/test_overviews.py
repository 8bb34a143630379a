"""What an import makes of a transcript as a whole: its title, whether it is an aside, and how recent it is."""

import pytest

from sessiondb.formats import import_files
from tests.support import pi, releases
from tests.support.transcripts import PROJECT, claude_id, codex_id, prompt, write_lines

pytestmark = pytest.mark.every_engine

A, B, THREAD = claude_id("a"), claude_id("b"), codex_id(1)
MODE = {"type": "permission-mode", "permissionMode": "default", "sessionId": A}
FROM_AN_EDITOR = "# Context from my IDE setup:\n\n## Active file: rows.py\n\n## My request for Codex:\nsort the rows\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tools"


@pytest.fixture
def claude(folder):
    return lambda id, *lines: write_lines(folder / "projects" / PROJECT / f"{id}.jsonl", lines, "a")


@pytest.fixture
def codex(folder):
    def add(*records, minute=0):
        time = f"2026-03-02T09:{minute:02}:00Z"
        lines = [{"timestamp": time, "type": type, "payload": payload} for type, payload in records]
        write_lines(folder / "sessions/2026/03/02" / f"rollout-2026-03-02T09-00-00-{THREAD}.jsonl", lines, "a")

    return add


@pytest.fixture(params=["whole", "resumed"])
def update(request, db, folder, monkeypatch):
    """Returns each session's labels. A large file is read on from its bookmark."""
    if request.param == "resumed":
        monkeypatch.setattr("sessiondb.transfer.importing.transcripts._SMALL", 0)

    def update():
        report = import_files(db, folder, update=True)
        assert report.errors == report.warnings == []
        return {session.id: session.labels for session in db.list()}

    return update


def header(**more):
    return "session_meta", {"id": THREAD, "timestamp": "2026-03-02T09:00:00Z", "cwd": "/app", **more}


def typed(text):
    return "event_msg", {"type": "user_message", "message": text}


def last_prompt(text):
    return {"type": "last-prompt", "lastPrompt": text, "sessionId": A}


def test_the_first_prompt_is_the_title_until_there_is_a_name(claude, update):
    for line, title in [
        (prompt("plan the beds"), "plan the beds"),
        (prompt("hi", 1), "plan the beds"),
        (last_prompt("hi"), "plan the beds"),
        (prompt("more", 2), "plan the beds"),
        ({"type": "custom-title", "customTitle": "Mine", "sessionId": A}, "Mine"),
        (prompt("thanks", 3), "Mine"),
        ({"type": "ai-title", "aiTitle": "Beds", "sessionId": A}, "Mine"),
    ]:
        claude(A, line)
        assert update()[A]["title"] == title


def test_a_summary_in_a_later_file_names_the_session_that_has_its_leaf(claude, update):
    claude(A, leaf := prompt("plan the beds"))
    update()
    claude(B, {"type": "summary", "summary": "Bed plan", "leafUuid": leaf["uuid"]}, prompt("buy seeds"))
    assert {id: labels["title"] for id, labels in update().items()} == {A: "Bed plan", B: "buy seeds"}


def test_a_name_in_a_rollout_outranks_its_prompt(codex, update):
    codex(header(), typed(FROM_AN_EDITOR))
    assert update()[THREAD]["title"] == "sort the rows"
    codex(typed("hi"), minute=1)
    assert update()[THREAD]["title"] == "sort the rows"
    codex(("event_msg", {"type": "thread_name_updated", "thread_name": "Rows"}), minute=2)
    assert update()[THREAD]["title"] == "Rows"


def test_a_transcript_is_an_aside_and_comes_last_until_it_has_a_conversation(claude, update):
    claude(A, MODE)
    claude(B, prompt("buy seeds"))
    assert [(id, labels.get("aside")) for id, labels in update().items()] == [(B, None), (A, "empty")]
    claude(A, prompt("plan the beds", 1))
    assert "aside" not in update()[A]
    claude(A, MODE)
    assert "aside" not in update()[A]


def test_a_mark_that_someone_removed_stays_away(db, claude, update):
    claude(A, MODE)
    update()
    db.get(A, scope=PROJECT).label({"aside": None})
    claude(A, MODE)
    assert "aside" not in update()[A]


def test_a_review_is_an_aside(codex, update):
    codex(header(source={"subagent": {"other": "guardian"}}), typed("assess this"))
    assert update()[THREAD]["aside"] == "review"
    codex(typed("and this"), minute=1)
    assert update()[THREAD]["aside"] == "review"


def test_bookkeeping_does_not_make_a_session_recent(db, claude, codex, update):
    claude(A, prompt("plan the beds"))
    codex(header(), typed("sort the rows"))
    update()
    before = [(session.id, session.updated_at) for session in db.list()]
    claude(A, MODE | {"timestamp": "2026-10-02T09:00:00Z"})
    codex(("event_msg", {"type": "token_count"}), minute=30)
    update()
    assert [(session.id, session.updated_at) for session in db.list()] == before


def test_one_line_counts_the_unknown_types(db, folder, claude, codex):
    claude(A, prompt("plan the beds"), *[{"type": "hologram", "sessionId": A}] * 2)
    codex(header(), typed("sort the rows"), ("hologram", {}))
    pi.write(folder / "s.jsonl", pi.V3_HEADER, pi.node("a", None, "scent"))
    [warning] = import_files(db, folder).warnings
    assert warning.cause.endswith("kept as asides: 'hologram' (3), 'scent' (1)")
    assert import_files(db, folder, update=True).warnings == []


def test_titles_that_the_last_release_derived_are_mended(crew, connect, target, tmp_path, folder, claude, codex):
    release = releases.unpack(releases.SECOND_RELEASE, tmp_path / "release") or pytest.skip("no git history")
    claude(A, prompt("plan the beds"), prompt("hi", 1), last_prompt("hi"))
    claude(B, prompt("buy seeds"))
    codex(header(), typed(FROM_AN_EDITOR))
    old = """
        from sessiondb import formats
        with connect() as db:
            formats.import_files(db, args[0])
            db.get(args[1], scope=args[2]).label({"title": "Mine"})
            say(sorted(session.labels["title"][:9] for session in db.list()))
    """
    child = crew.start(old, folder, B, PROJECT, cwd=release)
    assert child.hear() == ["# Context", "Mine", "hi"]
    child.finish()
    releases.migrate(target)
    db = connect()
    assert import_files(db, folder, update=True).errors == []
    titles = {session.id: session.labels["title"] for session in db.list()}
    assert titles == {A: "plan the beds", B: "Mine", THREAD: "sort the rows"}
