"""The mixed load's checker must be able to fail. Each test tampers with a copy of one small run."""

import json
import shutil
import subprocess
import sys

import pytest

import sessiondb
from sessiondb import formats
from tests.support import ROOT, by_hand
from tests.torture import transcripts
from tests.torture.mixed import archiving, checker, journal, operations
from tests.torture.mixed.operations import Target

pytestmark = pytest.mark.linux_only("the fault harness needs Linux")

# The real operations, in one process and with no faults, so that what is there to tamper with is always the same.
RUN = """
import os, pathlib, sys
from tests.torture.test_checker import script
from tests.torture.mixed.worker import Setup, Worker
folder = pathlib.Path(sys.argv[1])
Worker(Setup(0, folder, str(folder / "state.db")), "1", os.open(os.devnull, os.O_WRONLY)).live(script)
"""
OLD, NEW = f"{journal.MOVING}old", f"{journal.MOVING}new"
GROWN, REDACTED, ERASED = range(3)  # the transcripts


def script(w):
    w.connect()
    operations.put(w, operations.shared(w, "page"))
    operations.extend(w, operations.shared(w, "batch"))
    operations.launch(w)
    for _ in range(2):
        with operations.holding(w, "open", lambda: w.db.open("held", scope="shared", create=True)) as held:
            operations.modify(w, Target(*held))
    operations.label(w, operations.shared(w, "labelled"))
    organise(w)
    archive(w)
    doomed = operations.shared(w, "doomed")
    operations.backup(w)
    operations.delete(w, doomed)
    operations.read_all(w)
    w.db.close()


def organise(w):
    pinned = w.call("create", lambda: w.db.create("u-pin", scope="brief"), operations.returned, creates=True)
    w.call("pin", lambda: pinned.label({"pinned": ""}), pins=pinned.id)
    operations.prune_brief(w)
    sessions = [operations.furnished(w, OLD, id) for id in ("one", "other")]
    moves = {session.uid: [[OLD, session.id], [NEW, session.id]] for session in sessions}
    w.call("move_scope", lambda: w.db.move_scope(OLD, NEW), moves=moves)
    operations.redact(w)


def archive(w):
    files = transcripts.Files(w.setup.folder).create()
    for number in (GROWN, REDACTED, ERASED):
        files.write(number, range(3))
        archiving.update(w, number)
    archiving.clean(w, REDACTED)
    archiving.erase(w, ERASED)
    for number in (GROWN, REDACTED, ERASED):
        files.write(number, range(3, 6))
        archiving.update(w, number)
        archiving.look(w, number)
        archiving.seek(w, number, is_secret=number == REDACTED)


@pytest.fixture(scope="module")
def original(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("run")
    (folder / "journals").mkdir()
    shutil.copy(empty_store, folder / "state.db")
    subprocess.run([sys.executable, "-c", RUN, folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def backup(run):
    [path] = (run / "backups").glob("*.db")
    return path


def verdict(run):
    with pytest.raises(AssertionError) as raised:
        checker.check(run, run / "state.db")
    return {line.partition(" (")[0] for line in str(raised.value).splitlines()}


def tamper(path, id, change, scope="shared"):
    with sessiondb.connect(path, auto_prune=False) as db:
        change(db.get(id, scope=scope, dead=True))


def rewrite_journal(run, op, change, nth=0):
    """`change` gets the first and last records of a call of `op`."""
    path = run / "journals" / "1"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    at = [at for at, record in enumerate(records) if record.get("op") == op][nth]
    change(records[at], records[at + 1])
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_an_untouched_run_passes(run):
    figures = checker.check(run, run / "state.db")
    assert (figures["claims"], figures["backups checked"], figures["sessions"]) == (3, 1, 9)


@pytest.mark.parametrize("where", [lambda run: run / "state.db", backup], ids=["store", "backup"])
def test_a_lost_write_is_reported(run, where):
    tamper(where(run), "page", lambda session: session.pages.clear())
    assert verdict(run) == {checker.LOST}


@pytest.mark.parametrize("outcome", ["ok", "KeyboardInterrupt"])
def test_a_partial_batch_is_reported_whether_or_not_it_was_acknowledged(run, outcome):
    rewrite_journal(run, "extend", lambda _, end: end.update(outcome=outcome))
    tamper(run / "state.db", "batch", lambda session: session.set_branch("main", next(session.entries()).id))
    assert verdict(run) == {checker.PARTIAL}


def test_two_holders_are_reported(run):
    [_, first, _] = [call for call in journal.read(run).calls if call.op == "release"]
    path = run / "journals" / "1"
    path.write_text(path.read_text().replace(f'"releases": "{first.fields["releases"]}"', '"releases": null'))
    with pytest.raises(AssertionError, match=f"{checker.TWO_HOLDERS}.* both held"):
        checker.check(run, run / "state.db")


def test_a_write_past_a_holder_is_reported(run):
    rewrite_journal(run, "modify", lambda begin, _: begin.update(under=None))
    assert verdict(run) == {checker.TWO_HOLDERS}


def test_a_session_pruned_while_its_owner_lived_is_reported(run):
    tamper(backup(run), "1", lambda session: session.delete(), scope="owned")
    assert checker.PRUNED in verdict(run)


def test_a_session_without_an_owner_that_is_gone_is_reported(run):
    tamper(run / "state.db", "held", lambda session: session.delete())
    assert checker.PRUNED in verdict(run)


def test_a_revived_session_is_reported(run):
    shutil.copy(backup(run), run / "state.db")
    assert verdict(run) == {checker.REVIVED}


def test_a_refused_write_that_landed_is_reported(run):
    rewrite_journal(run, "extend", lambda _, end: end.update(outcome="BusyError"))
    assert verdict(run) == {checker.GHOST}


def test_a_lost_label_is_reported(run):
    tamper(run / "state.db", "labelled", lambda session: session.label(dict.fromkeys(session.labels)))
    assert verdict(run) == {checker.LOST}


def test_a_pinned_session_that_is_gone_is_reported(run):
    tamper(run / "state.db", "u-pin", lambda session: session.delete(), scope="brief")
    assert verdict(run) == {checker.PRUNED}


def test_a_pin_that_was_not_acknowledged_promises_nothing(run):
    rewrite_journal(run, "pin", lambda _, end: end.update(outcome="KeyboardInterrupt"))
    tamper(run / "state.db", "u-pin", lambda session: session.delete(), scope="brief")
    assert checker.check(run, run / "state.db")["pins that held"] == 0


def move_back(run, *ids):
    with sessiondb.connect(run / "state.db", auto_prune=False) as db:
        for id in ids:
            db.move(id, scope=NEW, to_scope=OLD)


def test_a_move_that_was_undone_is_reported(run):
    move_back(run, "one", "other")
    assert verdict(run) == {checker.MISPLACED}


def test_a_refused_move_that_landed_is_reported(run):
    rewrite_journal(run, "move_scope", lambda _, end: end.update(outcome="ExistsError"))
    assert verdict(run) == {checker.MISPLACED}


def test_half_of_an_interrupted_move_is_reported(run):
    rewrite_journal(run, "move_scope", lambda _, end: end.update(outcome="KeyboardInterrupt"))
    move_back(run, "one")
    assert verdict(run) == {checker.PARTIAL}


def test_a_session_under_two_names_is_reported(run):
    def copy(_, end):
        moved = next(session for session in end["saw"] if session["name"] == [NEW, "one"])
        end["saw"].insert(0, {**moved, "name": [OLD, "one"]})

    rewrite_journal(run, "survey", copy)
    assert verdict(run) == {checker.MISPLACED}


def test_a_session_under_neither_name_is_reported(run):
    tamper(run / "state.db", "one", lambda session: session.delete(), scope=NEW)
    assert checker.PRUNED in verdict(run)


def test_a_directory_that_stayed_behind_is_reported(run):
    by_hand(run / "state.db", "DELETE FROM moved_directories")
    assert verdict(run) == {checker.FILE_LOST}


def put_text_back(run, text):
    def change(session):
        [page] = session.pages.scan()
        session.pages[page.name] = {**page.value, "leak": text(page.name)}

    tamper(run / "state.db", "page", change)


def test_text_that_outlived_its_redaction_is_reported(run):
    put_text_back(run, journal.leak)
    assert verdict(run) == {checker.LEAKED}


def test_text_may_stay_in_a_session_that_was_skipped(run):
    put_text_back(run, journal.leak)
    rewrite_journal(run, "redact", lambda _, end: end.update(skipped=[["shared", "page"]]))
    assert checker.check(run, run / "state.db")["sessions in redaction reports"]


def test_a_value_that_is_half_rewritten_is_reported(run):
    put_text_back(run, lambda mark: f"[REDACTED:key] and sk-{mark}")
    assert verdict(run) == {checker.GARBLED}


def test_a_redaction_past_a_holder_is_reported(run):
    held = [call for call in journal.read(run).calls if call.op == "modify"][-1]

    def meanwhile(begin, end):
        begin["at"], end["at"] = held.begin, held.end

    rewrite_journal(run, "redact", meanwhile)
    assert verdict(run) == {checker.TWO_HOLDERS}


def tamper_with_transcript(path, number, change):
    tamper(path, change=change, **transcripts.name(number))


def append_line(session, text, branch="main"):
    session.append({"message": {"content": text}}, branch=branch)


def test_an_untouched_run_has_each_kind_of_transcript_and_search(run):
    figures = checker.check(run, run / "state.db")
    assert (figures["imports"], figures["transcripts redacted"], figures["transcripts erased"]) == (6, 1, 1)
    assert (figures["searches for what was acknowledged"], figures["searches for what was erased"]) == (1, 2)


@pytest.mark.parametrize("where", [lambda run: run / "state.db", backup], ids=["store", "backup"])
def test_a_transcript_that_lost_its_last_lines_is_reported(run, where):
    tamper_with_transcript(where(run), GROWN, lambda session: session.set_branch("main", next(session.entries()).id))
    assert verdict(run) == {checker.LOST}


def test_a_transcript_that_is_gone_is_reported(run):
    tamper_with_transcript(backup(run), GROWN, lambda session: session.delete())
    assert verdict(run) == {checker.LOST}


@pytest.mark.parametrize("branch", ["main", "side"])
def test_a_line_that_was_imported_twice_is_reported(run, branch):
    tamper_with_transcript(backup(run), GROWN, lambda session: append_line(session, transcripts.text(GROWN, 5), branch))
    assert verdict(run) == {checker.DISORDERED}


def test_a_line_that_was_skipped_is_reported(run):
    tamper_with_transcript(backup(run), GROWN, lambda session: append_line(session, transcripts.text(GROWN, 7)))
    assert verdict(run) == {checker.DISORDERED}


def test_a_line_that_was_redacted_unasked_is_reported(run):
    with sessiondb.connect(backup(run), auto_prune=False) as db:
        db.redact(transcripts.Files(run).policy(), scope=transcripts.name(GROWN)["scope"])
    assert verdict(run) == {checker.DISORDERED}


def test_a_secret_that_was_imported_after_its_redaction_is_reported(run):
    text = transcripts.text(REDACTED, 6)
    tamper_with_transcript(backup(run), REDACTED, lambda session: append_line(session, text))
    assert verdict(run) == {checker.LEAKED}


def test_an_erased_transcript_that_an_import_brought_back_is_reported(run):
    with sessiondb.connect(run / "state.db", auto_prune=False) as db:
        formats.import_files(db, transcripts.Files(run).path(ERASED), again=True)
    assert verdict(run) == {checker.REVIVED}


def test_a_last_import_that_does_not_finish_the_work_is_reported(run, monkeypatch):
    transcripts.Files(run).write(GROWN, [6])
    assert checker.check(shutil.copytree(run, run.with_name("copy")), run.with_name("copy") / "state.db")
    monkeypatch.setattr(transcripts.Files, "update", lambda *_: True)
    assert verdict(run) == {checker.LOST}


def test_a_last_import_that_gives_up_is_reported(run, monkeypatch):
    monkeypatch.setattr(transcripts.Files, "update", lambda *_: False)
    assert verdict(run) == {checker.BROKEN}


@pytest.mark.parametrize(
    ("number", "hits", "kind"),
    [
        (GROWN, [], checker.MISSED),
        (GROWN, [GROWN, REDACTED], checker.FOUND),
        (REDACTED, [REDACTED], checker.FOUND),
        (ERASED, [ERASED], checker.FOUND),
    ],
    ids=["acknowledged", "of another", "redacted", "erased"],
)
def test_a_wrong_search_for_a_word_is_reported(run, number, hits, kind):
    rewrite_journal(run, "search transcript", lambda _, end: end.update(hits=hits), nth=number)
    assert verdict(run) == {kind}


def test_a_torn_backup_is_reported(run):
    backup(run).write_bytes(backup(run).read_bytes()[:20_000])
    assert verdict(run) == {checker.BROKEN}


def test_what_a_worker_found_wrong_is_reported(run):
    with (run / "journals" / "1").open("a") as file:
        print(json.dumps({"event": "fault", "at": 0, "text": "KeyError"}), file=file)
    assert verdict(run) == {checker.BROKEN}
