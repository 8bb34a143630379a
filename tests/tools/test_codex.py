import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from sessiondb.formats import import_files
from sessiondb.transfer.importing import parsing
from tests.support import said
from tests.support.cli import call
from tests.support.transcripts import DIRECTORY, causes, codex_id, copy_of, lines_of, write_lines

MELONS, PLANT, WATER = "Which melons are left?", "Plant them.", "Water them daily?"


@pytest.fixture
def home(tmp_path):
    return copy_of("codex", tmp_path)


def rollout(home, number):
    [file] = home.rglob(f"*{codex_id(number)}.json*")
    return file


def thread(db, number):
    return db.get(codex_id(number), scope="" if number == 1 else DIRECTORY)


def prompts(session, branch="main"):
    return [message.text for message in session.messages(branch) if message.role == "user"]


@pytest.mark.every_engine
def test_every_generation_lands_in_its_working_directory(db, home):
    report = import_files(db, home)
    assert (len(report.imported), report.errors) == (6, [])
    assert causes(report.warnings) == [(12, "the last line is unfinished; left out")]
    assert {number: (thread(db, number).labels["title"], thread(db, number).parent) for number in range(1, 7)} == {
        1: ("List the radishes.", None),
        2: ("How old are the leeks?", None),
        3: ("Sowing dates", None),  # compressed, and named in the index
        4: (MELONS, None),
        5: (WATER, codex_id(4)),
        6: ("Loam", codex_id(4)),
    }
    assert said(thread(db, 6).entries()) == lines_of(rollout(home, 6))
    assert thread(db, 2).labels.items() >= {"tool": "codex", "directory": DIRECTORY}.items()
    assert thread(db, 3).updated_at == datetime(2026, 2, 23, 9, 0, 34, tzinfo=UTC)  # bookkeeping follows
    assert db.check() == []


@pytest.mark.parametrize("given", [4, 40])
def test_a_thread_that_spans_files_is_read_whole_from_either(db, home, given):
    assert import_files(db, rollout(home, given)).imported == [(DIRECTORY, codex_id(4))]
    assert prompts(thread(db, 4)) == [MELONS, PLANT]
    assert said(thread(db, 4).entries(f"reverted/{codex_id(4)}")) == lines_of(rollout(home, 4))


def test_a_fork_begins_with_what_it_borrows(db, home):
    import_files(db, rollout(home, 5))
    assert prompts(thread(db, 5)) == [MELONS, PLANT, WATER]


def test_a_missing_base_is_a_warning_and_is_added_once_it_is_back(db, home, tmp_path):
    base = rollout(home, 40)
    base.rename(tmp_path / "away")
    report = import_files(db, rollout(home, 5))
    assert causes(report.warnings) == [
        (None, f"the thread begins in rollout '{codex_id(40)}', which is missing or cannot be read")
    ]
    assert prompts(thread(db, 5)) == [WATER]
    (tmp_path / "away").rename(base)
    import_files(db, rollout(home, 5), update=True)
    assert (prompts(thread(db, 5)), prompts(thread(db, 5), "main~2")) == ([MELONS, PLANT, WATER], [WATER])


def test_a_base_that_has_gone_since_changes_nothing(db, home):
    import_files(db, home)
    before = [(session.id, session.branches()) for session in db.list()]
    rollout(home, 4).unlink()
    assert import_files(db, home, update=True).imported == []
    assert [(session.id, session.branches()) for session in db.list()] == before


def test_a_revert_after_an_import_keeps_both_ways(db, home, tmp_path):
    revert = rollout(home, 40)
    revert.rename(tmp_path / "away")
    import_files(db, rollout(home, 4))
    before = prompts(thread(db, 4))
    (tmp_path / "away").rename(revert)
    import_files(db, rollout(home, 4), update=True)
    assert prompts(thread(db, 4)) == [MELONS, PLANT]
    assert prompts(thread(db, 4), f"reverted/{codex_id(4)}") == before == [MELONS, "Sell them."]


def test_codexs_own_database_names_the_thread_and_its_live_rollout(db, home):
    with closing(sqlite3.connect(home / "state_5.sqlite")) as state, state:
        state.execute("CREATE TABLE threads (id, rollout_path, title, name)")
        state.execute("INSERT INTO threads VALUES (?, ?, 'Old', 'Melons')", (codex_id(4), str(rollout(home, 4))))
    import_files(db, home / "sessions")
    assert thread(db, 4).labels["title"] == "Melons"
    assert said(thread(db, 4).entries()) == lines_of(rollout(home, 4))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header: header["payload"].update(history_mode="sharded"), "history_mode 'sharded' is not supported"),
        (lambda header: header.update(type="thread_header"), "a generation of Codex after the fourth"),
    ],
)
def test_an_unknown_generation_is_refused_by_name(db, home, change, cause):
    lines = lines_of(file := rollout(home, 6))
    change(lines[0])
    write_lines(file, lines)
    report = import_files(db, home)
    assert (len(report.imported), [cause in error.cause for error in report.errors]) == (5, [True])


def test_a_damaged_compressed_file_is_reported(db, home):
    file = rollout(home, 3)
    file.write_bytes(file.read_bytes()[:-200])
    report = import_files(db, home / "archived_sessions")
    assert causes(report.errors) == [(None, "the compressed data is damaged or cut short")]


def test_a_plain_file_wins_over_its_compressed_twin(db, home):
    import_files(db, packed := rollout(home, 3))
    more = {"timestamp": "2026-03-01T00:00:00Z", "type": "event_msg", "payload": {"type": "user_message"}}
    more["payload"]["message"] = "Resumed."
    write_lines(packed.with_suffix(""), [*said(thread(db, 3).entries()), more])
    report = import_files(db, packed.parent, update=True)
    assert (len(report.updated), report.warnings, prompts(thread(db, 3))[-1]) == (1, [], "Resumed.")


@pytest.mark.parametrize("number", range(1, 6))
def test_show_prints_each_message_once_and_no_injected_context(db, path, home, number):
    import_files(db, home)
    shown = call(path, "show", "@" + thread(db, number).uid).out
    assert re.findall(r"^user .*\n  (.*)", shown, re.MULTILINE) == prompts(thread(db, number)) != []
    assert not re.search("environment_context|token_count|session_meta", shown)
    assert number != 5 or shown.count("Twice a week.") == 1


def test_search_finds_what_was_said_and_not_the_context(db, home):
    import_files(db, home)
    found = {word: sorted(hit.id for hit in db.search(word)) for word in ("kale", "environment_context")}
    assert found == {"kale": [codex_id(3)], "environment_context": []}


def test_a_document_whose_items_are_no_array_is_an_error(db, tmp_path):
    file = write_lines(tmp_path / "rollout.json", [{"session": {"id": "a"}, "items": "none"}])
    assert [error.cause for error in import_files(db, file, format="codex").errors] == ["items must be an array"]


def test_a_torn_header_costs_only_itself_and_a_subagent_stays_apart_from_its_parent(db, home):
    lines = lines_of(file := rollout(home, 6))
    file.write_bytes(file.read_bytes()[40:])
    report = import_files(db, home, update=True)
    assert (len(report.imported), report.errors) == (6, [])
    assert [problem.line for problem in report.warnings if problem.file == str(file)] == [1]
    assert (said(thread(db, 6).entries()), prompts(thread(db, 4))) == (lines[1:], [MELONS, PLANT])


@pytest.mark.parametrize("size", [0, 700])
def test_a_plain_twin_that_is_not_yet_whole_hides_nothing(db, connect, home, size):
    import_files(whole := connect(":memory:"), packed := rollout(home, 3))
    text = "".join(line.text + "\n" for line in parsing.lines(str(packed)))
    packed.with_suffix("").write_bytes(text.encode()[:size])
    report = import_files(db, packed.parent)
    assert (said(thread(db, 3).entries()), report.warnings) == (said(thread(whole, 3).entries()), [])


def test_a_base_needs_no_byte_offset(db, home):
    lines = lines_of(file := rollout(home, 5))
    del lines[0]["payload"]["history_base"]["end_byte_offset"]
    assert import_files(db, write_lines(file, lines)).warnings == []
    assert prompts(thread(db, 5)) == [MELONS, PLANT, WATER]


def test_a_base_that_has_shrunk_is_a_warning(db, home):
    base = rollout(home, 40)
    base.write_bytes(b"".join(base.read_bytes().splitlines(keepends=True)[:2]))
    assert causes(import_files(db, rollout(home, 5)).warnings) == [
        (None, f"rollout '{codex_id(40)}' has lost lines that the thread begins with")
    ]


def test_another_rollout_of_the_thread_that_cannot_be_read_is_a_warning(db, home):
    write_lines(rollout(home, 40), [{"type": "thread_header"}])
    assert causes(import_files(db, rollout(home, 4)).warnings) == [
        (None, f"the thread's rollout '{codex_id(40)}' cannot be read; left out")
    ]


def test_damage_before_the_header_costs_neither_base_nor_parent(db, home):
    file = rollout(home, 5)
    file.write_bytes(b'{"timest\n' + file.read_bytes())
    import_files(db, file)
    assert (prompts(thread(db, 5)), thread(db, 5).parent) == ([MELONS, PLANT, WATER], codex_id(4))
