"""A next release, made up from this one, is deployed beside it."""

import shutil
import subprocess
import sys

import pytest

from sessiondb import VersionError
from sessiondb.engine.versions import HEAD
from tests.support import ROOT, by_hand

pytestmark = pytest.mark.every_engine

REVISION = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000", "{head}"
def upgrade():
    op.add_column("sessions", sa.Column("colour", sa.Text))
    op.create_index("sessions_by_colour", "sessions", ["colour"])
    op.execute("INSERT INTO compatibility VALUES ('9000', '{oldest}')")
"""
# Takes turns on a chat that all workers share, until that has the label of its name.
WORKER = """
    db, turns = connect(durability="normal"), 0
    while args[0] not in db.get("chat").labels:
        with db.open("chat", wait=60) as chat:
            chat.extend([args[0], "answer"])
            chat.pages["last"] = len(db.list())
        if (turns := turns + 1) == 3:
            say()
    say([turns, db.stats().schema, db.prune().sessions, len(db.search("answer")), db.check()])
"""


def next_release(folder, *, oldest):
    """Run Python in that folder to import it."""
    for part in ("sessiondb", "migrations"):
        shutil.copytree(ROOT / part, folder / part)
    (folder / "migrations/versions/9000_colours.py").write_text(REVISION.format(head=HEAD, oldest=oldest))
    file = folder / "sessiondb/engine/versions.py"
    ours = f'"{HEAD}")\nHEAD = REVISIONS[-1]\nOLDEST_ADMITTED = '
    text = file.read_text()
    assert ours in text
    file.write_text(text.replace(ours, f'"{HEAD}", "9000")\nHEAD = REVISIONS[-1]\nOLDEST_ADMITTED = "{oldest}"  # '))
    return folder


def test_workers_are_replaced_one_at_a_time_and_no_turn_fails(db, crew, tmp_path):
    def start(name, folder):
        worker = crew.start(WORKER, name, cwd=folder)
        assert worker.hear() == "ready"
        return name, worker

    def stop(name, worker):
        with db.open("chat", wait=60) as chat:
            chat.label({name: ""})
        turns, *seen = worker.hear()
        assert seen == ["9000", [], 1, []]
        return turns

    db.create("chat")
    new, turns = next_release(tmp_path / "next", oldest=HEAD), 0
    workers = [start("old1", ROOT), start("old2", ROOT)]
    for name, folder in [("new1", new), ("old3", ROOT), ("new2", new)]:  # an old one may yet be restarted
        workers.append(start(name, folder))
        turns += stop(*workers.pop(0))
    turns += sum(stop(*worker) for worker in workers)
    assert db.get("chat").count() == 2 * turns


def test_a_release_that_is_not_admitted_is_locked_out_but_on_a_server_only_by_the_command(
    db, connect, target, tmp_path
):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=new, capture_output=True, text=True)

    new, session = next_release(tmp_path / "next", oldest="9000"), db.create("chat")
    connecting = run("-c", "import sessiondb, sys; sessiondb.connect(sys.argv[1]).close()", target)
    if isinstance(target, str):
        assert "VersionError" in connecting.stderr and "`sessiondb migrate`" in connecting.stderr
        session.append("goes on")
    assert run("-m", "sessiondb", "--db", target, "migrate").stdout.endswith("schema 9000.\n")
    for call in (lambda: session.append("too late"), db.list, connect):
        with pytest.raises(VersionError, match="upgrade sessiondb"):
            call()


def test_a_newer_schema_that_says_nothing_admits_nobody(db, connect, target):
    by_hand(target, "UPDATE alembic_version SET version_num = '9000'")
    for call in (db.list, connect):
        with pytest.raises(VersionError, match="upgrade sessiondb"):
            call()
