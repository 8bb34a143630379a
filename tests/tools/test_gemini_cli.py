import hashlib
import json

import pytest

from sessiondb.formats import import_files
from tests.support.agents import FIRST, GARDEN, gemini, install_sample, outline, prompts, time
from tests.support.transcripts import causes, lines_of, write_lines
from tests.support.usage import numbers

MAIN, OLD = "aaaaaaaa-0000-4000-8000-000000000001", "bbbbbbbb-0000-4000-8000-000000000001"
SUBAGENT = "subagents/aaaaaaaa-0000-4000-8000-000000000002"
BEANS = [
    ("user", "text", "Which beans do we have?"),
    ("assistant", "thinking", "Plan: Open the list."),
    ("assistant", "call", "read_file"),
    ("tool", "output", "runner\nborlotti\n"),
    ("assistant", "text", "Runner and borlotti."),
]


@pytest.fixture
def chats(tmp_path):
    return install_sample(tmp_path, "gemini-cli") / "tmp" / "garden" / "chats"


def message(id, type, *texts, **more):
    return {"id": id, "timestamp": time(9), "type": type, "content": [{"text": text} for text in texts], **more}


def with_lines(db, home, *lines):
    assert import_files(db, write_lines(gemini(home, {1: "beans"}), lines, "a"), update=True).errors == []
    return db.get(FIRST, scope=GARDEN)


def test_every_line_is_kept_and_each_thing_is_said_once(db, chats):
    assert import_files(db, chats.parents[2])[1:] == ([], [], [])
    session = db.get(MAIN, scope=GARDEN)
    assert [entry.data for entry in session.entries()] == lines_of(*chats.glob("*.jsonl"))
    assert outline(session) == [
        *BEANS,
        ("user", "text", "Throw them out."),
        ("assistant", "text", "Are you sure?"),
        ("", "event", "rewound"),
        ("user", "text", "When do I sow them?"),
        ("assistant", "text", "In May."),
    ]
    assert (session.labels["title"], prompts(session, SUBAGENT)) == ("Bean stock", ["Count the packets."])
    assert numbers(*session.usage()) == (5, 2000, 3000, 0, 250, 100)


def test_a_subagents_file_brings_in_its_session_and_outlives_it(connect, db, chats):
    [subagent] = chats.glob("*/*.jsonl")
    import_files(db, subagent)
    assert list(db.get(MAIN, scope=GARDEN).branches()) == ["main", SUBAGENT]
    next(chats.glob("*.jsonl")).unlink()
    write_lines(subagent, [message("s3", "user", "More."), {"$set": {"summary": "Its result"}}], "a")
    assert import_files(db, subagent, update=True).warnings == []
    session = db.get(MAIN, scope=GARDEN)
    assert (session.labels["title"], outline(session)[:5], prompts(session, SUBAGENT)[1]) == (
        "Bean stock",
        BEANS,
        "More.",
    )


def test_a_document_gives_way_to_its_twin(db, chats):
    document = json.loads((file := next(chats.glob("*.json"))).read_bytes())
    import_files(db, file)
    assert [part[1:] for part in outline(db.get(OLD, scope=GARDEN))] == [part[1:] for part in BEANS]
    messages = document.pop("messages")
    write_lines(file.with_suffix(".jsonl"), [document, *messages, message("u9", "user", "And peas?")])
    for _ in range(2):
        assert import_files(db, chats, update=True).errors == []
        session = db.get(OLD, scope=GARDEN)
        assert (prompts(session), session.usage()[0].calls) == (["Which beans do we have?", "And peas?"], 2)


def test_a_document_that_grows_is_no_rewrite(db, chats):
    document = json.loads((file := next(chats.glob("*.json"))).read_bytes())
    import_files(db, file)
    document["messages"].append(message("u9", "user", "And peas?"))
    file.write_text(json.dumps(document | {"lastUpdated": time(9), "summary": "Pulses"}))
    assert import_files(db, file, update=True).warnings == []
    [session] = db.list()
    assert (list(session.branches()), session.count(), session.labels["title"]) == (["main"], 4, "Pulses")


def test_a_second_file_of_one_session_is_a_branch(db, tmp_path):
    first = gemini(tmp_path, {1: "beans"})
    later = first.with_name(first.name.replace("T20", "T21"))
    write_lines(later, [lines_of(first)[0], message("u2", "user", "leeks")])
    assert import_files(db, first.parent) == ([(GARDEN, FIRST)], [], [], [])
    assert [prompts(*db.list(), branch) for branch in ("main", f"files/{later.stem}")] == [["beans"], ["leeks"]]
    first.unlink()
    assert import_files(db, first.parent, update=True).warnings == []
    assert (prompts(*db.list()), db.list()[0].labels["title"]) == (["beans"], "beans")


def test_the_turns_that_a_compaction_writes_again_are_asides(db, tmp_path):
    session = with_lines(
        db,
        tmp_path,
        message("c1", "user", "<state_snapshot>So far</state_snapshot>"),
        message("c2", "gemini", "Got it."),
        message("c3", "user", "beans"),
        message("c4", "gemini", "The Vranja keeps."),
        {"$patch": {"removeIds": ["u1", "g1"]}},
        message("u2", "user", "beans"),
    )
    assert [each.role for each in session.messages()] == ["user", "assistant", "summary", "user"]


def test_a_compaction_does_not_bring_back_an_erased_turn(db, tmp_path):
    turn = [message("u2", "user", "private"), message("g2", "gemini", "private too", model="m")]
    session = with_lines(db, tmp_path, *turn)
    session.set_branch("main", next(session.entries(last=2)).parent)
    session.trim()
    summary = message("c1", "user", "<state_snapshot>So far</state_snapshot>")
    copies = [message("c2", "user", "beans", "private"), message("c3", "gemini", "private too")]
    session = with_lines(db, tmp_path, *turn, summary, *copies, {"$patch": {}}, message("u3", "user", "private"))
    assert [entry.data.get("id") for entry in session.entries(last=4)] == ["g1", "c1", None, "u3"]


def test_what_was_typed_is_told_from_what_was_added(db, tmp_path):
    shell = "I ran the following shell command:\n```sh\nls\n```\n\nThis produced the following result:\n```\npeas\n```"
    session = with_lines(
        db,
        tmp_path,
        message("u2", "user", "<hook_context>hidden</hook_context>\n\ntyped"),
        message("u3", "user", "see @a", "\n--- Content from referenced files ---", "hidden"),
        message("u4", "user", shell),
        message("u5", "user", "<session_context> is what?"),
    )
    assert (prompts(session)[1:], db.search("hidden")) == (["typed", "see @a", "!ls", "<session_context> is what?"], [])


@pytest.mark.parametrize("edit", [("$patch", "updates"), ("$set", "messages")])
def test_an_edit_does_not_bring_back_an_erased_message(db, tmp_path, edit):
    session = with_lines(db, tmp_path, private := message("g2", "gemini", "private"))
    session.set_branch("main", next(session.entries(last=1)).parent)
    session.trim()
    session = with_lines(db, tmp_path, private, private, {edit[0]: {edit[1]: [private]}}, message("u3", "user", "kale"))
    assert ("private" in repr(list(session.entries(None))), prompts(session)) == (False, ["beans", "kale"])


def test_a_large_output_is_a_page_and_no_session(db, chats):
    write_lines(chats.parent / "tool-outputs" / f"session-{MAIN}" / "shell_1.json", ["salsify", "not one document"])
    assert import_files(db, chats.parent)[2:] == ([], [])
    assert [(hit.id, hit.page) for hit in db.search("salsify")] == [(MAIN, "tool-results/shell_1.json")]


def test_an_old_projects_folder_is_known_by_its_digest_or_not_at_all(connect, db, chats):
    (chats.parent / ".project_root").unlink()
    import_files(unknown := connect(":memory:"), chats, scope="mine")
    assert {(session.scope, "directory" in session.labels) for session in unknown.list()} == {("mine", False)}
    for file in chats.glob("session-*"):
        digest = hashlib.sha256(b"/src/plot").hexdigest()
        file.write_text(file.read_text().replace(lines_of(*chats.glob("*.jsonl"))[0]["projectHash"], digest))
    write_lines(chats.parents[2] / "projects.json", [{"projects": {"/src/other": "other", "/src/plot": "plot"}}])
    import_files(db, *chats.glob("*.jsonl"))
    assert db.list()[0].labels["directory"] == "/src/plot"


def test_a_new_kind_of_line_is_kept_and_reported(db, tmp_path):
    file = write_lines(gemini(tmp_path, {1: "beans"}), [{"$splice": 1}, message("n", "notice")], "a")
    [(_, cause)] = causes(import_files(db, file).warnings)
    assert ("'$splice' (1), 'notice' (1)" in cause, db.list()[0].count()) == (True, 6)


def test_a_users_own_folder_named_chats_hides_no_other(db, tmp_path):
    (tmp_path / "mine" / "chats").mkdir(parents=True)
    write_lines(tmp_path / "mine" / "logs" / "saved.jsonl", lines_of(gemini(tmp_path, {1: "beans"})))
    assert import_files(db, tmp_path / "mine").imported == [("", FIRST)]
