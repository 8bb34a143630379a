"""The mixed load's checker must be able to fail. Each test tampers with a copy of one small run."""

import json
import shutil
import subprocess
import sys

import pytest

import sessiondb
from tests.support import ROOT
from tests.torture.mixed import checker, journal, operations
from tests.torture.mixed.operations import Target

# The real operations, in one process and with no faults, so that what is there to tamper with is always the same.
RUN = """
import os, pathlib, sys
from tests.torture.test_checker import script
from tests.torture.mixed.worker import Setup, Worker
folder = pathlib.Path(sys.argv[1])
Worker(Setup(0, folder, str(folder / "state.db")), "1", os.open(os.devnull, os.O_WRONLY)).live(script)
"""


def script(w):
    w.connect()
    operations.put(w, operations.shared(w, "page"))
    operations.extend(w, operations.shared(w, "batch"))
    operations.launch(w)
    for _ in range(2):
        with operations.holding(w, "open", lambda: w.db.open("held", scope="shared", create=True)) as held:
            operations.modify(w, Target(*held))
    doomed = operations.shared(w, "doomed")
    operations.backup(w)
    operations.delete(w, doomed)
    operations.read_all(w)
    w.db.close()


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


def rewrite_journal(run, op, change):
    """`change` gets the first and last records of the first call of `op`."""
    path = run / "journals" / "1"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    at = [record.get("op") for record in records].index(op)
    change(records[at], records[at + 1])
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_an_untouched_run_passes(run):
    figures = checker.check(run, run / "state.db")
    assert (figures["claims"], figures["backups checked"], figures["sessions"]) == (3, 1, 5)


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


def test_a_torn_backup_is_reported(run):
    backup(run).write_bytes(backup(run).read_bytes()[:20_000])
    assert verdict(run) == {checker.BROKEN}


def test_what_a_worker_found_wrong_is_reported(run):
    with (run / "journals" / "1").open("a") as file:
        print(json.dumps({"event": "fault", "at": 0, "text": "KeyError"}), file=file)
    assert verdict(run) == {checker.BROKEN}
