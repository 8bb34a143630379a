"""examples/parallel_agents.py, which is what `make run` runs."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, ids, need

EXAMPLE = ROOT / "examples" / "parallel_agents.py"


def run(*arguments, example=EXAMPLE, **options):
    result = subprocess.run([sys.executable, example, *arguments], capture_output=True, text=True, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def assert_the_story_is_true(output, db):
    victim, pid, orphan = re.search(
        r"Agent (\d) \(pid (\d+)\) was killed while it held the task '(\w+)'", output
    ).groups()
    heir = re.search(r"Agent (\d) took over", output)[1]
    assert heir != victim
    assert re.search(rf"^{orphan} +demo/tasks +{pid} +dead\b", output, re.MULTILINE)
    assert f"session '{victim}' in scope 'demo/agents'" in output.partition("$ sessiondb prune")[2]

    tasks = {task.id: [step["agent"] for step in task.pages.values()] for task in db.list(scope="demo/tasks")}
    assert tasks.pop(orphan) == [victim, victim, heir, heir]
    assert sorted(tasks.values()) == [[agent] * 4 for agent in "1234" if agent != victim]
    assert db.get("totals", scope="demo/totals").data == {"steps": 16}
    assert (db.list(scope="demo/agents", dead=True), db.claims()) == ([], [])


def test_each_run_finishes_the_killed_agents_task_and_spares_other_sessions(path, db, dead):
    db.create("mine")
    db.create("mine, awaiting a prune", owner=dead)
    for _ in range(2):
        assert_the_story_is_true(run(path), db)
    assert ids(db.list(scope="", dead=True)) == ["mine, awaiting a prune", "mine"]


@pytest.mark.posix_only("it uses a POSIX shell")
def test_the_store_is_left_in_scratch_and_the_printed_sqlite3_line_reads_it(tmp_path):
    need("sqlite3")
    checkout = tmp_path / "it's a $checkout"
    (checkout / "examples").mkdir(parents=True)
    output = run(example=shutil.copy(EXAMPLE, checkout / "examples"), cwd=tmp_path)
    assert (checkout / "scratch" / "agents.db").is_file()

    line = output.splitlines()[-1]
    assert line.startswith("sqlite3 ")
    table = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    steps = re.findall(r'^(\w+) +step-(\d) +\{"agent": ?"\d"\}', table, re.MULTILINE)
    assert steps == [(task, step) for task in ("docs", "lexer", "parser", "tests") for step in "1234"]
