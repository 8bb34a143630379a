"""examples/chat_agent.py, as real processes."""

import os
import subprocess
import sys
import time

import pytest

import sessiondb
from tests.support import ROOT, ids

COMMAND = [sys.executable, "-W", "error", ROOT / "examples" / "chat_agent.py"]


@pytest.fixture(autouse=True)
def project(tmp_path, path, db, monkeypatch):
    monkeypatch.setenv("CHAT_AGENT_DB", str(path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def chat(*lines, options=()):
    done = subprocess.run([*COMMAND, *options], input="\n".join(lines), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def say(agent, line):
    agent.stdin.write(f"{line}\n")
    agent.stdin.flush()
    return agent.stdout.readline()


def test_it_continues_the_latest_chat_from_where_it_was_rewound_to(db, project):
    chat("older")
    chat("one", "two", "/rewind")
    db.create("another program's", scope=project)
    assert chat("three", options=["--continue"])[1:] == ["THREE (I see 3 messages and 0 images)"]


def test_the_picker_shows_chats_and_forks_but_no_subagents(db):
    chat("sow", "/task weed", "/rename Spring", "/pin", "/fork", "water")
    shown = chat("2", "more", options=["--resume"])
    assert shown[:2] == [
        "1. 'Fork of Spring', 5 messages, 0 minutes ago",
        "2. 'Spring' (pinned), 3 messages, 0 minutes ago",
    ]
    assert shown[4:] == ["MORE (I see 4 messages and 0 images)"]
    assert [child.labels["title"] for child in db.list(parent=db.latest().id)] == ["Fork of Spring"]


def test_it_does_not_continue_an_empty_chat():
    chat("one")
    chat()
    assert chat("two", options=["--continue"])[1:] == ["TWO (I see 3 messages and 0 images)"]


def test_each_subagent_has_a_branch_and_sees_only_that(db):
    chat("sow", "/task weed", "/task water")
    [session] = db.list()
    assert sorted(session.branches()) == ["main", "subagents/1", "subagents/2"]
    said = [message.text for message in session.messages("subagents/2")]
    assert said == ["water", "WATER (I see 1 messages and 0 images)"]
    assert [entry.data["role"] for entry in session.entries()] == ["user", "assistant", "tool", "tool"]


def test_what_was_shown_of_a_reply_survives_a_kill(db, crew):
    agent = crew.command(COMMAND).process
    assert agent.stdout.readline().startswith("Chat ")
    agent.stdin.write(" ".join(["a" * 10_000] * 200) + "\n")  # more than a pipe holds, so the reply cannot end
    agent.stdin.flush()
    shown = agent.stdout.read(15_000)
    agent.kill()
    shown += agent.stdout.read()
    agent.wait()
    assert chat("go on", options=["--continue"])[1:] == ["GO ON (I see 3 messages and 0 images)"]
    _, reply, *_ = db.latest().messages()
    assert reply.text.startswith(shown)
    assert reply.text.endswith("A [interrupted]")
    assert not db.latest().pages


def test_forks_share_an_image(db, project):
    (project / "bed.png").write_bytes(os.urandom(1_000_000))
    assert chat("/image bed.png", "/fork", "/fork", "look")[-1] == "LOOK (I see 1 messages and 1 images)"
    assert [session.size() > 1_000_000 for session in db.list()] == [True] * 3
    assert db.stats().entries == 3


def test_old_chats_go_unless_they_are_pinned_or_resumed(db, connect, project):
    long_ago = connect(clock=lambda: time.time() - 40 * 86400)
    for id, labels in {"resumed": {}, "pinned": {"pinned": ""}, "old": {}, "newest": {}}.items():
        long_ago.create(id, scope=project, labels={"agent": "chat", **labels}).append({"role": "user"})
    chat("4", options=["--resume"])
    assert ids(db.list()) == ["newest", "pinned", "resumed"]


def test_it_leaves_the_default_store_alone(project, monkeypatch):
    monkeypatch.delenv("CHAT_AGENT_DB")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(project))
    monkeypatch.setenv("SESSIONDB", str(project / "default.db"))
    with sessiondb.connect(clock=lambda: time.time() - 40 * 86400) as default:
        default.create("another program's", scope=project)
        chat("one")
        assert chat("two", options=["--continue"])[1:] == ["TWO (I see 3 messages and 0 images)"]
        assert ids(default.list()) == ["another program's"]


def test_an_open_chat_can_be_renamed_but_not_opened_again(db, crew):
    first = crew.command(COMMAND).process
    assert first.stdout.readline().startswith("Chat ")
    assert say(first, "hi").startswith("HI")
    db.latest().label({"title": "From elsewhere"})
    second = subprocess.run([*COMMAND, "--continue"], input="", capture_output=True, text=True)
    assert second.returncode == 1
    assert str(first.pid) in second.stderr
    assert say(first, "hello").startswith("HELLO")
    assert db.latest().labels["title"] == "From elsewhere"
