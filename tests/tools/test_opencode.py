import base64
import json
import sqlite3

import pytest

from sessiondb import Policy
from sessiondb.formats import import_files
from tests.support import bytes_on_disk, ids
from tests.support.agents import FIRST, GARDEN, SECOND, USUAL, opencode, opencode_1, opencode_file, outline, prompts
from tests.support.transcripts import causes
from tests.support.usage import numbers

BEANS = [
    ("user", "text", "Which beans do we have?"),
    ("assistant", "thinking", "Open the list."),
    ("assistant", "call", "read"),
    ("assistant", "output", "runner\nborlotti\n"),
    ("assistant", "text", "Runner and borlotti."),
]


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def file(home):
    return home / USUAL["opencode"] / "opencode.db"


@pytest.mark.parametrize(
    ("release", "id", "parents", "calls"),
    [
        (1, "ses_main", {"ses_child": "ses_main", "ses_fork": None}, 3),
        (2, "ses_two", {"ses_two_fork": "ses_two"}, 2),
    ],
)
def test_both_schemas_read_alike(db, home, file, release, id, parents, calls):
    with opencode_file(home, release):
        assert import_files(db, file)[1:] == ([], [], [])
    session = db.get(id, scope=GARDEN)
    assert (outline(session), session.labels["title"]) == (BEANS, "Bean stock")
    assert {each.id: each.parent for each in db.list()} == parents | {id: None}
    assert numbers(*db.usage()) == tuple(calls * each for each in (1, 400, 600, 0, 50, 20))
    assert (session.data["opencode"]["directory"], db.search(session.data["opencode"]["version"], exact=True)) == (
        GARDEN,
        [],
    )


def test_no_other_table_is_read_and_the_file_stays_as_it_is(db, path, home, file, monkeypatch):
    with opencode_file(home, 1, 2) as source:
        source.execute("PRAGMA journal_mode = WAL")
    before, read, connect = file.read_bytes(), set(), sqlite3.connect

    def watched(name, **options):
        connection = connect(name, **options)
        if "opencode" in str(name):
            assert "mode=ro" in name
            connection.set_authorizer(
                lambda action, table, *_: (action == sqlite3.SQLITE_READ and read.add(table)) or 0
            )
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    assert len(import_files(db, file.parent).imported) == 5
    tables = {name for name in read if not name.startswith(("sqlite_", "pragma_"))}
    assert tables == {"session", "message", "part", "session_v2", "session_message"}
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])
    assert b"must-not-be-imported" not in bytes_on_disk(path.parent)


@pytest.mark.parametrize("policy", [None, Policy(withhold={"w": "no such text"})])
def test_a_reply_that_was_read_half_way_is_read_again(connect, home, file, policy):
    db = connect(policy=policy)
    change = (
        "UPDATE part SET data = json_set(data, '$.text', ?), time_updated = time_updated + 1 WHERE id LIKE '%assist%'"
    )
    opencode_1(home, {1: "beans"})
    with opencode_file(home) as source:
        source.execute("PRAGMA journal_mode = WAL")
        for text in ("Runn", "Runner"):
            source.execute(change, (text,))
            assert import_files(db, file, update=True).errors == []
    [session] = db.list()
    assert [outline(session, branch)[-1][2] for branch in ("main", "main~2")] == ["Runner", "Runn"]
    assert session.usage()[0].calls == 1


def test_an_erased_message_stays_erased_when_its_row_changes(db, home, file):
    import_files(db, opencode(home, {1: "beans", 2: "private"}))
    session = db.get(FIRST, scope=GARDEN)
    session.set_branch("main", list(session.entries())[1].id)
    session.trim()
    opencode(home, {1: "beans", 2: "private", 3: "kale"})
    with opencode_file(home) as source:
        source.execute("UPDATE session_message SET time_updated = time_updated + 1 WHERE seq > 2")
    import_files(db, file, update=True)
    assert (prompts(*db.list()), db.search("private")) == (["beans", "kale"], [])


def test_after_an_upgrade_both_releases_may_go_on(connect, db, home, file):
    import_files(db, opencode_1(home, {1: "before"}))
    opencode(home, {1: "a copy of before", 2: "in release 2"})
    assert import_files(db, file, update=True).warnings == []
    opencode_1(home, {1: "before", 3: "in release 1"})
    for store in (db, connect(":memory:")):
        assert import_files(store, file, update=True).warnings == []
        [session] = store.list()
        assert (prompts(session), session.usage()[0].calls) == (["before", "in release 2", "in release 1"], 3)


def test_a_new_title_is_taken_and_an_unchanged_session_is_not_read(db, home, file):
    with opencode_file(home, 2) as source:
        import_files(db, file)
        source.execute("UPDATE session_v2 SET title = 'Bean store' WHERE id = 'ses_two'")
        source.execute("UPDATE session_message SET data = '{}' WHERE session_id = 'ses_two_fork'")
    assert import_files(db, file, update=True).imported == [(GARDEN, "ses_two")]
    assert db.get("ses_two", scope=GARDEN).labels["title"] == "Bean store"


def test_subagents_that_start_together_are_no_forks(db, home, file):
    for id in ("one", "two"):
        opencode(home, {1: id}, id=id)
        with opencode_file(home) as source:
            source.execute("UPDATE session_v2 SET parent_id = 'main'")
        import_files(db, file, update=True)
        session = db.get(id, scope=GARDEN)
        assert prompts(session) == [id]
        session.delete()


def test_a_long_turn_of_release_1_is_stored_once(db, home, file):
    opencode_1(home, {1: "beans"})
    change = "UPDATE message SET data = json_set(data, ?, ?), time_updated = time_updated + 1 WHERE id LIKE ?"
    with opencode_file(home) as source:
        for step in range(3):
            source.execute(change, ("$.summary", f"diff {step}", "%user%"))
            assert import_files(db, file, update=True).warnings == []
    assert len(list(db.list()[0].entries(None))) == 2
    with opencode_file(home) as source:
        source.execute(change, ("$.finish", "stop", "%assistant%"))
    import_files(db, file, update=True)
    assert next(db.list()[0].entries(last=1)).data["data"] == {"summary": "diff 2"}


@pytest.mark.parametrize("write", [opencode, opencode_1])
def test_a_fork_is_known_although_the_first_prompt_was_undone(db, home, file, write):
    for turns in ({1: "beans"}, {2: "private"}):
        import_files(db, write(home, turns), update=True)
    db.get(FIRST, scope=GARDEN).delete()
    import_files(db, write(home, {2: "private", 3: "kale"}, id=SECOND), update=True)
    assert prompts(*db.list()) == ["kale"]


def test_a_copy_of_another_type_stays_erased(db, home, file):
    import_files(db, opencode_1(home, {1: "private"}))
    db.get(FIRST, scope=GARDEN).delete()
    opencode(home, {1: "private", 2: "kale"}, id=SECOND)
    with opencode_file(home) as source:
        source.execute("UPDATE session_message SET type = 'synthetic' WHERE seq = 2")
    import_files(db, file, update=True)
    assert "private" not in repr([entry.data for entry in db.list()[0].entries()])


def test_a_policy_sees_into_an_attached_text(connect, home, file):
    encoded = base64.b64encode(b"the quince").decode()
    one, two = {"type": "file", "url": f"data:text/plain;base64,{encoded}"}, {"data": encoded}
    opencode_1(home, {1: "beans"})
    opencode(home, {2: "leeks"})
    with opencode_file(home) as source:
        source.execute("UPDATE part SET data = ?", [json.dumps(one | {"mime": "text/plain"})])
        source.execute("UPDATE session_message SET data = ?", [json.dumps({"files": [two | {"mime": "text/plain"}]})])
    import_files(db := connect(policy=Policy(redact={"fruit": "quince"})), file)
    stored = repr([entry.data for entry in db.list()[0].entries()])
    assert (encoded in stored, stored.count("the [REDACTED:fruit]")) == (False, 4)


def test_a_row_that_is_no_json_is_kept_as_text(db, home, file):
    with opencode_file(home, 2) as source:
        source.execute("UPDATE session_message SET data = '{\"text\": \"salsify' WHERE id = 'msg_f'")
    assert (import_files(db, file).errors, ids(db.search("salsify"))) == ([], ["ses_two_fork"])


def test_messages_in_a_table_that_is_new_to_us_are_reported(db, home, file):
    with opencode_file(home, 2) as source:
        source.execute("CREATE TABLE session_part AS SELECT 1 AS data")
    assert causes(import_files(db, file).warnings) == [(None, "table 'session_part' is not imported")]
