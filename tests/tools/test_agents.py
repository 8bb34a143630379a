"""What holds alike for Gemini CLI, Qwen Code, Copilot CLI and OpenCode: above all the archive's five rules."""

import shutil
from datetime import timedelta

import pytest

from sessiondb import Policy
from sessiondb.formats import import_files
from tests.support import bytes_on_disk, ids
from tests.support.agents import FIRST, GARDEN, SECOND, USUAL, WRITERS, install_sample, prompts
from tests.support.crossings.files import SECRETS
from tests.support.transcripts import causes
from tests.support.usage import numbers

pytestmark = pytest.mark.every_engine
TOKEN = SECRETS["github-token"]


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture(params=WRITERS, ids=lambda write: write.__name__)
def write(request):
    return request.param


@pytest.fixture
def update(db, home, write):
    def update(into=db, **options):
        report = import_files(into, home / USUAL[WRITERS[write]], update=True, **options)
        assert report.errors == []
        return report

    return update


def data(session):
    return {branch: [entry.data for entry in session.entries(branch)] for branch in session.branches()}


def erase_from(session, text):
    [asked] = [message for message in session.messages() if message.text == text]
    session.set_branch("main", session.entry(asked.entry).parent)
    session.trim()


def test_a_session_has_its_labels_its_time_and_its_usage(db, home, write, update):
    write(home, {1: "beans", 2: "leeks"})
    assert update() == ([(GARDEN, FIRST)], [], [], [])
    [session] = db.list()
    assert session.labels == {"tool": WRITERS[write], "directory": GARDEN, "title": "beans"}
    assert round((session.updated_at - session.created_at).total_seconds()) in (1, 2)
    assert numbers(*db.usage()) == (2, 800, 1200, 0, 100, 40)


def test_steps_a_move_and_a_renamed_project_make_no_difference(connect, db, home, write, update):
    write(home, {1: "beans"})
    update()
    write(home, {1: "beans", 2: "leeks"})
    assert update() == ([(GARDEN, FIRST)], [], [], [])
    update(at_once := connect(":memory:"))
    assert data(db.move(FIRST, scope=GARDEN, to_id="mine")) == data(*at_once.list())
    assert update() == ([], [(GARDEN, "mine")], [], [])
    shutil.rmtree(home)
    write(home, {1: "beans", 2: "leeks", 3: "kale"}, directory="/home/demo/plot")
    update()
    assert [(session.id, prompts(session)) for session in db.list()] == [("mine", ["beans", "leeks", "kale"])]


def test_a_deleted_session_stays_away_until_it_is_asked_for(db, home, write, update):
    write(home, {1: "beans"})
    update()
    db.get(FIRST, scope=GARDEN).delete()
    write(home, {1: "beans", 2: "leeks"})
    assert (update().erased, db.list()) == ([(GARDEN, FIRST)], [])
    update(again=True)
    assert prompts(*db.list()) == ["beans", "leeks"]


def test_an_erased_turn_comes_back_neither_with_an_update_nor_with_a_fork(db, home, write, update):
    write(home, {1: "beans", 2: "private"})
    update()
    erase_from(db.get(FIRST, scope=GARDEN), "private")
    write(home, {1: "beans", 2: "private", 3: "kale"})
    write(home, {1: "beans", 2: "private", 4: "okra"}, id=SECOND)
    update()
    assert {session.id: prompts(session) for session in db.list()} == {
        FIRST: ["beans", "kale"],
        SECOND: ["beans", "okra"],
    }


def test_an_unrelated_session_keeps_what_another_has_lost(db, home, write, update):
    write(home, {1: "beans"})
    update()
    db.get(FIRST, scope=GARDEN).delete()
    file = write(home, {2: "beans"}, id=SECOND)
    if WRITERS[write] == "copilot-cli":
        file.write_text(file.read_text().replace('"id": "start"', '"id": "other"'))
    assert (update().warnings, prompts(*db.list())) == ([], ["beans"])


def test_a_redaction_stands_for_later_turns_and_forks(db, home, write, update):
    write(home, turns := {1: f"use {TOKEN}"})
    update()
    db.redact(Policy(secrets=True))
    write(home, turns | {2: f"again {TOKEN}"})
    write(home, turns, id=SECOND)
    assert update().warnings == []
    assert len(prompts(db.get(FIRST, scope=GARDEN))) == 2
    assert TOKEN not in repr([(data(session), session.labels, session.data) for session in db.list()])


@pytest.mark.sqlite_only
def test_nothing_that_a_policy_names_is_written(connect, path, home, write, update):
    write(home, {1: f"use {TOKEN}"})
    update(db := connect(policy=Policy(secrets=True)))
    assert (prompts(*db.list()), TOKEN.encode() in bytes_on_disk(path.parent)) == (
        ["use [REDACTED:github-token]"],
        False,
    )


def test_turns_that_the_tool_drops_stay_and_are_still_counted(db, home, write, update):
    write(home, {1: "beans", 2: "undone"})
    update()
    write(home, {1: "beans"})
    assert (update().imported, prompts(*db.list())) == ([], ["beans", "undone"])
    write(home, {1: "beans", 3: "kale"})
    [(_, cause)] = causes(update().warnings)
    [session] = db.list()
    assert "'main~2'" in cause
    assert (prompts(session), prompts(session, "main~2")) == (["beans", "kale"], ["beans", "undone"])
    assert (db.usage()[0].calls, ids(db.search("undone")), db.check()) == (3, [FIRST], [])


def test_retention_spares_it_and_so_does_the_loss_of_its_source(db, home, write, update):
    write(home, {1: "beans"})
    update()
    shutil.rmtree(home)
    write(home, {2: "leeks"}, id=SECOND)
    update()
    db.prune(older_than=timedelta(microseconds=1), keep_latest=0)
    assert sorted(ids(db.list())) == [FIRST, SECOND]


def test_a_fork_adds_only_its_own_calls(db, home, write, update):
    write(home, {1: "beans", 2: "leeks"})
    write(home, {1: "beans", 2: "leeks", 3: "kale"}, id=SECOND)
    update()
    assert db.usage()[0].calls == 3


@pytest.mark.parametrize("tool", USUAL)
def test_a_sample_is_told_from_every_other_format(db, home, tool):
    for each in USUAL:
        install_sample(home, each)
    report = import_files(db, *(home / folder for folder in USUAL.values()), format=tool, update=True)
    assert (report.errors, {session.labels["tool"] for session in db.list()}) == ([], {tool})


def test_a_marker_that_the_tool_itself_wrote_stops_no_update(db, home, write, update):
    write(home, {1: "beans", 2: "what is [REDACTED:github-token]?"})
    update()
    write(home, {1: "beans", 3: "kale"})
    update()
    assert prompts(*db.list()) == ["beans", "kale"]


def test_a_rewrite_brings_back_no_erased_turn_that_a_fork_still_has(db, home, write, update):
    for id in (FIRST, SECOND):
        write(home, {1: "beans", 3: "private"}, id=id)
    update()
    erase_from(db.get(FIRST, scope=GARDEN), "private")
    write(home, {1: "beans", 2: "between", 3: "private"})
    update()
    assert (prompts(db.get(FIRST, scope=GARDEN)), ids(db.search("private"))) == (["beans", "between"], [SECOND])
