"""The five rules of docs/reference/archive.md, a case at a time. test_crossings.py mixes them."""

import contextlib
import hashlib
import json
import os
import shutil
from datetime import timedelta

import pytest

from sessiondb import CorruptError, InvalidInputError, NotFoundError, Policy, formats
from sessiondb.formats import StandingRule, import_files, standing_rules
from sessiondb.transfer.landing.loader import Loader
from tests.support import KILLED, by_hand, bytes_on_disk, ids
from tests.support.cli import call
from tests.support.crossings.files import CLAUDE, CODEX, MAIN, PI, SECRETS, SUBAGENT, TOOLS, Files
from tests.support.crossings.model import Kept
from tests.support.dumps import VERSION_3, dumped
from tests.support.transcripts import DIRECTORY, prompt, write_lines

pytestmark = pytest.mark.every_engine
every_tool = pytest.mark.parametrize("tool", TOOLS)

TOKEN, DOOR = SECRETS["github-token"], SECRETS["door"]
IN_CODE = Policy(redact={"door": r"DOOR-\d+"})


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "tools")


@pytest.fixture
def policy_file(tmp_path):
    (file := tmp_path / "rules.toml").write_text("[redact]\ndoor = 'DOOR-\\d+'\n")
    return file


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("sessiondb.transfer.landing.loader._BATCH_RECORDS", 2)


def update(db, files, **options):
    report = import_files(db, files.folder, update=True, **options)
    assert report.errors == []
    return report


def stored(db, conversation):
    [session] = [session for session in db.list() if session.id == conversation.id]
    return session


def said(session, branch=MAIN):
    return [item.text.split()[1].rstrip(".") for item in Kept.of(session).branches[branch]]


def erase_last(session, branch=MAIN):
    session.set_branch(branch, next(session.entries(branch, last=1)).parent)
    assert session.trim() == 1


def before_batch(monkeypatch, number, action):
    """Has an import do that between two of its transactions."""
    write, counts = Loader._write_batch, iter(range(1, 1000))

    def wrapped(loader):
        if next(counts) == number:
            action()
        write(loader)

    monkeypatch.setattr(Loader, "_write_batch", wrapped)


# 1. Steps make no difference


@every_tool
def test_a_renamed_project_and_a_moved_session_still_meet(db, files, tool):
    chat = files.begin(tool, "beans")
    [(scope, id)] = update(db, files).imported
    db.move(id, scope=scope, to_id="mine", to_scope="garden")
    files.rename_project(tool)
    files.grow(chat, "leeks")
    assert update(db, files) == ([("garden", "mine")], [], [], [])
    assert [said(session) for session in db.list()] == [["beans", "leeks"]]


def test_an_unrelated_file_of_the_same_id_in_another_project_is_another_session(db, files):
    chat = files.begin(CLAUDE, "beans")
    update(db, files)
    stored(db, chat).delete()
    write_lines(files.folder / CLAUDE / "-home-other" / files.path(chat).name, [prompt("kale")])
    report = update(db, files)
    assert (report.imported, report.erased) == ([("-home-other", chat.id)], [files.name(chat)])


def test_a_subagents_metadata_stays_last(connect, db, files):
    chat = files.begin(CLAUDE, "beans")
    files.grow(chat, "one", branch=SUBAGENT)
    files.describe_subagent(chat, "about")
    for text in ("two", "three"):
        update(db, files)
        files.grow(chat, text, branch=SUBAGENT)
    update(db, files)
    update(at_once := connect(":memory:"), files)
    assert said(stored(db, chat), SUBAGENT) == ["one", "two", "three", "about"]
    assert list(stored(db, chat).entries(None)) == list(stored(at_once, chat).entries(None))


def test_metadata_that_another_branch_has_too_gets_a_new_id(db, files):
    chat = files.begin(CLAUDE, "beans")
    files.grow(chat, "one", branch=SUBAGENT)
    files.describe_subagent(chat, "about")
    update(db, files)
    stored(db, chat).set_branch("mine", stored(db, chat).branches()[SUBAGENT])
    files.grow(chat, "two", branch=SUBAGENT)
    update(db, files)
    assert (said(stored(db, chat), SUBAGENT), db.check()) == (["one", "two", "about"], [])


def test_a_marker_teaches_an_update_nothing(db, files):
    chat = files.begin(CLAUDE, "postgres://user:user@host/db")
    update(db, files)
    db.redact(Policy(redact={"password": "user:(user)@"}))
    formats.drop_rule(db, "password")
    files.grow(chat, "user")
    update(db, files)
    last = next(stored(db, chat).entries(last=1)).data
    assert (last["type"], last["message"]["role"], said(stored(db, chat))[1]) == ("user", "user", "user")


@pytest.mark.parametrize(("tool", "branch"), [(CLAUDE, MAIN), (CLAUDE, SUBAGENT), (CODEX, MAIN), (PI, MAIN)])
def test_a_killed_update_is_finished_by_the_next(db, crew, files, tool, branch):
    chat = files.begin(tool, "beans")
    update(db, files)
    files.grow(chat, *(texts := list("abcdefg")), branch=branch)
    killed = """
        from sessiondb.transfer.landing import loader
        from sessiondb.formats import import_files
        loader._BATCH_RECORDS, loader.Loader.finish = 2, lambda *given: die()
        import_files(connect(), args[0], update=True)
    """
    assert crew.start(killed, files.folder).process.wait() == KILLED
    assert (said(stored(db, chat)), len(Kept.of(stored(db, chat)).entries)) == (["beans"], 7)
    assert update(db, files).warnings == []
    session = stored(db, chat)
    assert (said(session, branch)[-7:], len(Kept.of(session).entries), db.check()) == (texts, 8, [])


@pytest.mark.parametrize("batch", [2, 5000])
def test_a_first_import_that_is_interrupted_just_after_its_commit_is_not_taken_back(db, files, monkeypatch, batch):
    """Its source is recorded by then, so without the session it would pass for erased, and never be imported."""
    chat, transaction = files.begin(CLAUDE, "one", "two", "three"), db._core.transaction
    scope, id = files.name(chat)

    @contextlib.contextmanager
    def interrupted(*given, **options):
        with transaction(*given, **options):
            yield
        if db.get(id, scope=scope):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sessiondb.transfer.landing.loader._BATCH_RECORDS", batch)
        patch.setattr(db._core, "transaction", interrupted)
        update(db, files)
    assert update(db, files).erased == []
    assert len(list(stored(db, chat).entries())) == 3


@every_tool
@pytest.mark.parametrize("is_new", [True, False])
def test_two_imports_at_once_add_each_line_once(connect, db, files, tool, is_new, small_batches, monkeypatch):
    chat = files.begin(tool, "beans")
    if not is_new:
        update(db, files)
    files.grow(chat, *"abcdefg")
    before_batch(monkeypatch, 2, lambda: update(connect(), files))
    assert update(db, files).warnings == []
    [session] = db.list(dead=True)
    assert (said(session), len(Kept.of(session).entries)) == (["beans", *"abcdefg"], 8)


# 2. What was erased stays erased


@every_tool
def test_a_deleted_session_is_counted_and_comes_back_only_with_again(db, target, files, tool):
    chat = files.begin(tool, "beans")
    update(db, files)
    stored(db, chat).delete()
    files.grow(chat, "leeks")
    files.rename_project(tool)
    assert (update(db, files).erased, import_files(db, files.folder).imported) == ([files.name(chat)], [])
    assert (db.list(), call(target, "import", "--again", files.folder).status) == ([], 0)
    assert said(stored(db, chat)) == ["beans", "leeks"]


@every_tool
def test_a_trimmed_turn_comes_back_only_with_again(db, files, tool):
    chat = files.begin(tool, "beans", "oops")
    update(db, files)
    erase_last(stored(db, chat))
    files.grow(chat, "leeks")
    update(db, files)
    assert said(stored(db, chat)) == ["beans", "leeks"]
    update(db, files, again=True)
    assert said(stored(db, chat)) == ["beans", "oops", "leeks"]


@every_tool
@pytest.mark.parametrize("has_new_uuids", [False, True])
def test_a_fork_of_a_fork_that_was_never_imported_leaves_out_what_was_erased(db, files, tool, has_new_uuids):
    chat = files.begin(tool, "beans", "oops")
    update(db, files)
    erase_last(stored(db, chat))
    fork = files.fork(files.fork(chat, has_new_uuids=has_new_uuids), has_new_uuids=has_new_uuids)
    files.grow(fork, "leeks")
    [warning] = import_files(db, files.path(fork)).warnings
    assert said(stored(db, fork)) == ["beans", "leeks"]
    assert "1 of its lines repeat erased ones" in warning.cause


@every_tool
def test_a_deleted_fork_costs_its_sibling_no_line_of_the_same_length(db, files, tool):
    chat = files.begin(tool, "beans")
    files.grow(first := files.fork(chat), "leeks")
    update(db, files)
    stored(db, first).delete()
    files.grow(second := files.fork(chat), "maize")
    update(db, files)
    assert said(stored(db, second)) == ["beans", "maize"]


def test_a_line_that_the_original_has_is_not_erased_with_a_fork(db, files):
    fork = files.fork(files.begin(CLAUDE, "beans"), has_new_uuids=True)
    update(db, files)
    stored(db, fork).delete()
    later = files.fork(fork, has_new_uuids=True)
    files.delete(fork)
    update(db, files)
    assert said(stored(db, later)) == ["beans"]


def test_tool_results_are_searched_and_exported_and_stay_erased(connect, db, files, tmp_path):
    chat = files.begin(CLAUDE, "beans")
    kept, erased = files.add_result(chat, "quokka"), files.add_result(chat, "wombat")
    update(db, files)
    assert ids(db.search("quokka")) == ids(db.search("wombat")) == [chat.id]
    del stored(db, chat).pages[erased]
    files.grow(chat, "leeks")
    files.rename_project(CLAUDE)
    update(db, files)
    assert (list(stored(db, chat).pages), db.search("wombat")) == ([kept], [])
    session, file = stored(db, chat), tmp_path / "out" / "-home-demo" / f"{chat.id}.jsonl"
    assert formats.export_session(db, chat.id, file, format=CLAUDE, scope=session.scope) == []
    import_files(copy := connect(":memory:"), file)
    assert Kept.of(stored(copy, chat)) == Kept.of(session)


def test_a_backup_knows_what_was_erased_and_redacted(connect, path, files, tmp_path):
    chat, deleted = files.begin(CLAUDE, TOKEN, "oops"), files.begin(PI, "kale")
    update(db := connect(path), files)
    erase_last(stored(db, chat))
    stored(db, deleted).delete()
    db.redact(Policy(secrets=True))
    db.backup(tmp_path / "backup.db")
    files.grow(chat, TOKEN)
    update(copy := connect(tmp_path / "backup.db"), files)
    assert [said(session) for session in copy.list()] == [["[REDACTED:github-token]"] * 2]


# 3. A redaction stands


@every_tool
def test_new_lines_and_forks_pass_the_rules_of_earlier_redactions(db, files, policy_file, tool):
    chat = files.begin(tool, DOOR)
    update(db, files)
    db.redact(Policy.from_file(policy_file))
    db.redact(Policy(secrets=True))
    files.grow(chat, TOKEN, "harmless")
    files.fork(chat)
    update(db, files)
    assert [said(session) for session in db.list()] == [["[REDACTED:door]", "[REDACTED:github-token]", "harmless"]] * 2


def test_a_redaction_of_one_scope_stands_for_that_scope_alone(db, files):
    chat = files.begin(CLAUDE, "beans")
    [(scope, _)] = update(db, files).imported
    db.redact(Policy(secrets=True), scope=scope)
    files.grow(chat, TOKEN)
    other = files.begin(PI, TOKEN)
    update(db, files)
    assert (said(stored(db, chat)), said(stored(db, other))) == (["beans", "[REDACTED:github-token]"], [TOKEN])


def test_the_store_has_no_pattern_and_no_match(db, path, files, policy_file):
    chat = files.begin(CLAUDE, DOOR, TOKEN, "GATE-0815")
    files.add_result(chat, DOOR)
    update(db, files)
    db.search("door")
    for policy in (Policy.from_file(policy_file), Policy(secrets=True), Policy(redact={"gate": "GATE-0815"})):
        db.redact(policy)
    db.prune(scrub=True)
    everything = bytes_on_disk(path.parent) + dumped(db)
    for text in ("DOOR-", "GATE-", TOKEN, *(hashlib.sha256(text.encode()).hexdigest()[:16] for text in (DOOR, TOKEN))):
        assert text.encode() not in everything
    assert sorted(rule.kind for rule in standing_rules(db)) == ["code", "file", "secrets"]


@pytest.mark.parametrize("kind", ["code", "gone", "invalid", "without the label"])
@pytest.mark.parametrize("way_out", ["policy", "drop"])
def test_rules_that_cannot_be_had_hold_back_the_sessions_that_they_changed(
    connect, db, target, files, policy_file, kind, way_out
):
    chat, other = files.begin(CLAUDE, DOOR), files.begin(CODEX, "beans")
    update(db, files)
    db.redact(IN_CODE if kind == "code" else Policy.from_file(policy_file))
    policy_file.write_text("[" if kind == "invalid" else "[redact]\nother = 'x{9}'\n")
    if kind == "gone":
        policy_file.unlink()
    assert update(db, files).warnings == []  # while there is nothing new
    files.grow(chat, DOOR)
    files.grow(other, "leeks")
    files.fork(chat)
    report, name = import_files(db, files.folder, update=True), "door" if kind == "code" else str(policy_file)
    assert (report.imported, len(report.errors), len(db.list())) == ([files.name(other)], 2, 2)
    assert all(part in error.cause for error in report.errors for part in ("--policy", "rules --drop", repr(name)))
    listed = {"name": name, "kind": "code" if kind == "code" else "file", "sessions": 1}
    assert call(target, "rules", "--json").json == [listed]
    if way_out == "drop":
        assert call(target, "rules", "--drop", name).status == 0
        assert call(target, "rules").out == "There are no standing rules.\n"
    assert len(update(connect(policy=IN_CODE) if way_out == "policy" else db, files).imported) == 2
    assert said(stored(db, chat)) == ["[REDACTED:door]", "[REDACTED:door]" if way_out == "policy" else DOOR]


def test_a_rule_that_was_dropped_stays_so(db, files):
    files.begin(CLAUDE, TOKEN)
    update(db, files)
    db.redact(Policy(secrets=True))
    formats.drop_rule(db, "secrets")
    update(db, files, again=True)
    assert standing_rules(db) == []
    with pytest.raises(NotFoundError):
        formats.drop_rule(db, "secrets")


@every_tool
@pytest.mark.parametrize("is_new", [True, False])
def test_a_redaction_during_an_import_misses_nothing(connect, db, files, tool, is_new, small_batches, monkeypatch):
    chat = files.begin(tool, "beans")
    if not is_new:
        update(db, files)
    files.grow(chat, "a", "b", *[TOKEN] * 5)
    before_batch(monkeypatch, 2, lambda: connect().redact(Policy(secrets=True)))
    update(db, files)
    assert said(stored(db, chat)) == ["beans", "a", "b", *["[REDACTED:github-token]"] * 5]
    assert TOKEN.encode() not in dumped(db)


# 4. A rewritten file becomes main


@every_tool
def test_each_earlier_form_gets_a_branch_of_its_own(db, files, tool):
    chat = files.begin(tool, "beans", "leeks")
    update(db, files)
    files.replace_tail(chat, 1, "kale")
    update(db, files)
    erase_last(stored(db, chat), "main~2")
    files.replace_tail(chat, 1, "peas")
    assert "its earlier form is on 'main~3'" in update(db, files).warnings[0].cause
    forms = [said(stored(db, chat), branch) for branch in (MAIN, "main~2", "main~3")]
    assert forms == [["beans", "peas"], ["beans"], ["beans", "kale"]]


@every_tool
def test_erasing_an_earlier_form_costs_a_later_one_nothing(db, files, tool):
    chat = files.begin(tool, "beans")
    update(db, files)
    shutil.copy2(files.path(chat), older := files.folder.parent / files.path(chat).name)
    os.utime(older, (1e9, 1e9))
    files.reformat(chat)
    update(db, files)
    stored(db, chat).delete_branch("main~2")
    stored(db, chat).trim()
    assert import_files(db, older, update=True).imported == []
    files.reformat(chat)
    update(db, files)
    forms = {name: [item.form for item in items] for name, items in Kept.of(stored(db, chat)).branches.items()}
    assert forms == {MAIN: [2], "main~2": [1]}


# 5. Retention spares transcripts


@pytest.mark.parametrize("by", [{"older_than": timedelta(0)}, {"max_bytes": 0}])
def test_retention_takes_transcripts_only_if_it_names_their_tool(db, files, by):
    chats = {tool: files.begin(tool, "beans") for tool in TOOLS}
    update(db, files)
    stored(db, chats[PI]).fork("mine").close()
    assert db.prune(keep_latest=0, **by).spared == {"archived": 3}
    db.prune(keep_latest=0, labels={"directory": DIRECTORY}, **by)
    assert len(db.list()) == 3
    db.prune(keep_latest=0, labels={"tool": CODEX}, **by)
    assert update(db, files).erased == [files.name(chats[CODEX])]
    assert sorted(session.labels["tool"] for session in db.list()) == [CLAUDE, PI]


def test_an_archive_does_not_push_other_sessions_out(db, files):
    files.begin(CLAUDE, "x" * 500_000)
    update(db, files)
    db.create("mine").append("small")
    db.prune(keep_latest=0, max_bytes=400_000)
    assert len(db.list()) == 2


# Damage, and dumps


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("ledger", "{"),
        ("ledger", '{"heads":{"1":99}}'),
        ("ledger", '{"notes":{"title":"x"}}'),
        ("ledger", '{"bookmarks":{"1":[null]}}'),
        ("lines", b"odd"),
        ("lines", b"\1" * 64),
        ("lines", (bytes(8) + b"\xff" * 8 + bytes(16)) * 3),
    ],
)
def test_a_damaged_ledger_is_reported_and_again_mends_it(db, target, files, column, value):
    chat = files.begin(CLAUDE, "beans")
    update(db, files)
    by_hand(target, f"UPDATE sources SET {column} = ?", value)
    files.grow(chat, "leeks")
    [error], [problem] = import_files(db, files.folder, update=True).errors, db.check()
    assert ("--again" in error.cause, problem.startswith("the source of session")) == (True, True)
    with pytest.raises(CorruptError):
        dumped(db)
    update(db, files, again=True)
    assert (said(stored(db, chat)), db.check()) == (["beans", "leeks"], [])


def test_a_version_3_dump_always_restores(db, files):
    """It is of these files. The second turn was trimmed, the token redacted, and the session of pi deleted."""
    chat, deleted = files.begin(CLAUDE, TOKEN, "oops"), files.begin(PI, "kale")
    assert formats.restore(db, VERSION_3) == ([files.name(chat)], [], [], [])
    assert (dumped(db), standing_rules(db)) == (VERSION_3.read_bytes(), [StandingRule("secrets", "secrets", 1)])
    files.grow(chat, TOKEN)
    assert update(db, files).erased == [files.name(deleted)]
    assert said(stored(db, chat)) == ["[REDACTED:github-token]"] * 2


@pytest.mark.parametrize(("kind", "damage"), [
    *(("rule", {field: value}) for field in ("target", "origin", "label") for value in (None, 1, "\0")),
    ("rule", {"target": "some"}),
    *(("source", {field: value}) for field in ("digest", "scope_digest", "root", "is_archive", "kept_labels", "ledger",
                                               "lines", "session") for value in ("?", -1)),
    ("source", {"session": 2}), ("source", {"tool": ""}), ("source", {"kept_labels": [1]}),
    ("source", {"lines": "AAAA"}),
    ("source", {"ledger": {"heads": {"1": 99}}}), ("source", {"ledger": {"notes": [1]}}),
    ("source", {"ledger": {}, "lines": "AAAAAAAAAABj" + "A" * 31 + "="}),  # a line of entry 99
])  # fmt: skip
def test_a_dump_with_a_damaged_source_or_rule_is_refused_whole(path, db, tmp_path, kind, damage):
    records = list(map(json.loads, VERSION_3.read_bytes().splitlines()))
    [record for record in records if record.get("record") == kind][-1].update(damage)
    empty = dumped(db)
    with pytest.raises(InvalidInputError, match="line"):
        formats.restore(db, write_lines(tmp_path / "dump.jsonl", records))
    assert dumped(db) == empty


@every_tool
def test_a_fork_gets_the_lines_that_a_sibling_still_has(db, files, tool):
    chat = files.begin(tool, "beans")
    files.fork(chat, len(chat.lines[MAIN]), has_new_uuids=False)
    update(db, files)
    stored(db, chat).delete()
    later = files.fork(chat, len(chat.lines[MAIN]), has_new_uuids=False)
    assert (update(db, files).warnings, said(stored(db, later))) == ([], ["beans"])
