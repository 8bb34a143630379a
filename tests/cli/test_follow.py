"""`show --follow`, as a real process that writes into a pipe."""

import json
import signal
import subprocess

import pytest

from tests.support.cli import COMMAND, call

pytestmark = pytest.mark.every_engine


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def follower(crew, target, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    def start(*options):
        command = [*COMMAND, "--db", target, "show", "chat", "--follow", *options]
        return crew.command(command, stderr=subprocess.STDOUT).process

    return start


def read_to(process, text):
    """The rows up to the one that is this text."""
    rows = []
    while (row := process.stdout.readline()) != f"  {text}\n":
        assert row, rows
        rows.append(row.rstrip())
    return rows


def test_new_entries_come_at_once_and_a_rewind_is_noted(db, follower):
    session = db.create("chat")
    first = session.append(user("one"))
    process = follower()
    assert read_to(process, "one")[0] == "id        chat"
    session.append(user("two"))
    assert not any("Rewound" in row for row in read_to(process, "two"))
    session.set_branch("main", first.id)
    session.append(user("three"))
    assert f"Rewound to entry {first.id}." in read_to(process, "three")


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_the_policy_applies_to_old_and_new_entries(db, follower, tmp_path, form):
    (policy := tmp_path / "policy.toml").write_text("redact.flower = 'tulip'")
    session = db.create("chat")
    session.append(user("old tulip"), id="tulip-1")
    process, rows = follower("--policy", policy, *form), []
    for word in ("old", "new"):
        while f"{word} [REDACTED:flower]" not in "".join(rows[-1:]):
            rows.append(process.stdout.readline())
            assert rows[-1] and "tulip" not in rows[-1] and "Rewound" not in rows[-1]
        session.append(user("new tulip"))


def test_nothing_is_missed_while_the_start_waits_for_a_slow_reader(db, follower):
    session = db.create("chat")
    session.extend([number, "x" * 50_000] for number in range(25))
    process = follower("--json")
    lines = [process.stdout.readline()]  # the rest is more than a pipe holds
    session.extend([number] for number in range(25, 30))
    lines += [process.stdout.readline() for _ in range(24)]
    assert [json.loads(line)["data"][0] for line in lines] == list(range(5, 30))
    assert json.loads(lines[-1]).keys() == {"id", "parent", "kind", "data", "created_at", "encoding"}


@pytest.mark.parametrize(
    ("end", "status"),
    [
        pytest.param("Ctrl-C", 130, marks=pytest.mark.posix_only("Windows sends no signal to one process")),
        ("deleted", 3),
        pytest.param("closed pipe", 141, marks=pytest.mark.posix_only("Windows tells only at the next write")),
    ],
)
def test_an_idle_follower_ends_with_one_line(db, follower, end, status):
    db.create("chat").append(user("one"))
    read_to(process := follower(), "one")
    if end == "closed pipe":
        process.stdout.close()
    elif end == "deleted":
        db.delete("chat")
    else:
        process.send_signal(signal.SIGINT)
    assert process.wait(30) == status
    if end != "closed pipe":
        (line,) = process.stdout.readlines()
        assert line.startswith("sessiondb: ")


def test_the_tree_cannot_be_followed(db, target):
    assert "no --follow" in call(target, "show", "chat", "--tree", "--follow").error(2)
