"""`--policy` on what is printed, and the secrets in an export."""

import base64
import json
import re

import pytest

from sessiondb import ProcessId, formats
from sessiondb.policy import rules
from sessiondb.transfer.exporting import FORMATS
from tests.support.cli import call
from tests.support.sharing import TOKEN, assistant, everywhere, tool_use, user
from tests.support.transcripts import prompt

MASK = "[REDACTED:flower]"


@pytest.fixture
def policy(tmp_path):
    text = (
        "redact = {flower = 'tulip', name = 'Ada Lovelace'}\nwithhold.medical = 'diagnosis'\nrefuse.top = 'classified'"
    )
    (file := tmp_path / "policy.toml").write_text(text)
    return file


@pytest.fixture
def chat(db):
    """Has what the policy names wherever a session can."""
    labels, owner = {"title": "A tulip", "tulip": "tulip"}, ProcessId(1, host="tulip")
    chat = db.create("a-tulip", scope="tulips", data={"tulip": "tulip"}, labels=labels, owner=owner, parent="tulip")
    chat.pages.update({"tool-results/tulip.txt": "tulip", "tool-results/raw": b"\xfftulip"})
    chat.append(prompt("first tulip"), id="tulip-1")
    chat.extend([*everywhere("tulip"), b"tulip", user("diagnosis: measles"), user("classified: measles")])
    chat.append(tool_use("note", {"what": "diagnosis", "is": "measles"}), kind="tulip")
    chat.append(prompt("tulip"), branch="subagents/agent-tulip")
    chat.append({"type": "agent_metadata", "agentType": "tulip"}, branch="subagents/agent-tulip")
    with db.claim("a-tulip", scope="tulips"):
        yield f"@{chat.uid}"


def leaks(text):
    encoded = (base64.b64encode(raw).decode() for raw in (b"tulip", b"\xfftulip"))
    return re.findall("|".join(["(?i:tulip)", "diagnosis", "classified", "measles", *map(re.escape, encoded)]), text)


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    "command",
    [
        *("show", "show --full", "show --tree", "show --around tulip-1", "show --branch subagents/agent-tulip"),
        *("list", "search tulip", "search measles", "search first"),
    ],
)
def test_nothing_that_the_policy_names_is_printed(path, chat, policy, command, form):
    arguments = [*command.split(), *[chat] * command.startswith("show"), *form]
    assert leaks(call(path, *arguments).out)
    masked = call(path, *arguments, "--policy", policy)
    assert (masked.status, masked.err, leaks(masked.out)) == (0, "", [])
    assert MASK in masked.out


@pytest.mark.parametrize("format", FORMATS)
def test_nor_is_it_exported(path, chat, policy, format, tmp_path):
    def export(name, *options):
        outcome = call(path, "export", chat, "--format", format, "-o", tmp_path / name / "chat.jsonl", *options)
        assert outcome.status == 0
        files = filter(lambda file: file.is_file(), (tmp_path / name).rglob("*"))
        return [file.name + file.read_text("latin-1") for file in files], outcome.err

    plain, _ = export("plain")
    masked, warnings = export("masked", "--policy", policy, "--keep-secrets")
    assert all(map(leaks, plain)) and len(masked) == len(plain) > 0
    assert leaks("".join(masked)) == []
    assert re.search(r"matches of the policy redacted: \d+", warnings)


def test_a_masked_dump_restores_with_its_signatures(path, db, policy, connect, tmp_path):
    signed = {"type": "thinking", "thinking": "tulip", "signature": "tulip"}
    db.create("chat").extend([assistant([signed, {"type": "text", "text": "diagnosis"}]), {"tulip": 1, MASK: 2}])
    assert call(path, "export", "chat", "--format", "json", "-o", tmp_path / "dump", "--policy", policy).status == 0
    formats.restore(other := connect(":memory:"), tmp_path / "dump")
    assert [entry.data for entry in other.get("chat").entries()] == [
        assistant([signed | {"thinking": MASK}, {"type": "text", "text": "[REDACTED:medical]"}]),
        {MASK: 1, f"{MASK}~2": 2},
    ]


@pytest.mark.parametrize("command", ["show chat", "show chat --json", "list", "list --json", "search needle"])
@pytest.mark.parametrize("cut", [60, None])
def test_text_is_masked_before_it_is_cut_wrapped_or_decoded(path, db, policy, command, cut):
    asked = "needle " + "Ada Lovelace, " * 40
    chat = db.create("chat", labels={"title": asked[:cut]} if cut else {}, data={"text": asked})
    escaped = json.dumps({"who": "Ada Lovelace"}).replace("Ada", r"\u0041da")
    chat.extend([user(asked), {"type": "function_call", "name": "f", "arguments": escaped}])
    assert "Ada" in call(path, *command.split()).out
    assert "Ada" not in call(path, *command.split(), "--policy", policy).out


def test_text_that_cannot_be_searched_in_time_is_not_printed(path, db, policy, monkeypatch):
    db.create("chat").append(user("a tulip"))
    monkeypatch.setattr(rules, "BUDGET_SECONDS", -1)
    assert "  [REDACTED:unsearched]" in call(path, "show", "chat", "--policy", policy).out.splitlines()


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_the_command_says_how_many_secrets_it_redacted_and_a_terminal_gets_readable_text(path, db, format):
    db.create("chat").append(user(f"é {TOKEN} \x1b]0;title\x07"))
    redacted = call(path, "export", "chat", "--format", format, terminal=True)
    assert redacted.error(0) == "sessiondb: warning: secrets redacted: 1"
    assert "é" in redacted.out and "\x1b" not in redacted.out and TOKEN[4:] not in redacted.out
    kept = call(path, "export", "chat", "--format", format, "--keep-secrets")
    assert (kept.err, TOKEN[4:] in kept.out) == ("", True)
