"""create, append, get and put, and the JSON that they read."""

import json
import os
import shlex

import pytest

from tests.support import bytes_on_disk, ids
from tests.support.cli import COMMAND, call, shell, spawn

VALUE = {"text": "é\x1b[2J😀", "big": 2**70, "list": [None, 1.5]}
TEXT = json.dumps(VALUE, ensure_ascii=False, indent=2)
READERS = [["create", "b", "--data"], ["append", "a"], ["put", "a", "p"]]


def test_create_makes_the_store_and_prints_the_id(path, connect):
    made = call(path, "create", "a", "--scope", "s", "--data", TEXT, "--label", "title=x=y", "--parent", "p")
    assert made == (0, "a\n", "")
    generated = call(path, "create").out.strip()
    session = connect().get("a", scope="s")
    assert (session.data, session.labels, session.parent, session.owner) == (VALUE, {"title": "x=y"}, "p", None)
    assert connect().get(generated).data == {}


def test_create_never_replaces_a_session(path, db):
    db.create("a", data={"n": 1})
    assert "exists" in call(path, "create", "a").error(75)
    assert call(path, "create", "a", "--exist-ok") == (0, "a\n", "")
    assert db.get("a").data == {"n": 1}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        *((["create", "--data", data], 2) for data in ("{", "[]", "null", '{"n": NaN}')),
        *((["create", *more], 2) for more in ([""], ["--label", "x"], ["--label", "=x"], ["--parent", ""])),
        *((arguments, 3) for arguments in (["append", "a", "1"], ["put", "a", "p", "1"], ["get", "a", "p"])),
        *((arguments, 3) for arguments in (["label", "a", "k=v"], ["mv", "a", "b"], ["scan", "--fix"])),
    ],
    ids=str,
)
def test_a_refused_command_creates_no_store(path, arguments, status):
    assert "No such" not in call(path, *arguments).error(status)
    assert not path.parent.exists()


def test_append_adds_one_entry_and_prints_its_id(path, db):
    session = db.create("a")
    first = call(path, "append", "a", "[1, 2]").out
    call(path, "append", "a", "--branch", "side", "--kind", "note", "--", "-1")
    assert [(f"{entry.id}\n", entry.kind, entry.data) for entry in session.entries()] == [(first, "message", [1, 2])]
    assert [(entry.kind, entry.data) for entry in session.entries("side")] == [("note", -1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input_may_have_a_byte_order_mark(path, db, encoding):
    session, content = db.create("a"), TEXT.replace("\n", "\r\n").encode(encoding)
    for arguments in (["create", "b", "--data", "-"], ["append", "a"], ["put", "a", "p", "-"]):
        assert call(path, *arguments, stdin=content).status == 0
    assert db.get("b").data == next(session.entries()).data == session.pages["p"] == VALUE


def test_an_argument_is_utf_8_in_an_ascii_locale_too(path, db):
    session = db.create("a")
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert spawn(path, "put", "a", "p", TEXT, env=ascii_only) == (0, "", "")
    assert session.pages["p"] == VALUE


def test_get_prints_one_line_that_a_terminal_does_not_obey(path, db):
    db.create("a").pages.update(p=VALUE, none=None)
    assert call(path, "get", "a", "p", terminal=True) == (0, json.dumps(VALUE) + "\n", "")
    assert call(path, "get", "a", "none").out == "null\n"
    assert "no page 'q'" in call(path, "get", "a", "q").error(3)


def test_get_gives_bytes_as_they_are_but_not_to_a_terminal(path, db):
    db.create("a").pages["p"] = b"\xff\x1b\n"
    assert call(path, "get", "a", "p", encoding="latin-1") == (0, "\xff\x1b\n", "")
    refused = call(path, "get", "a", "p", terminal=True)
    assert "redirect" in refused.error(1)
    assert refused.out == ""


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (b"hello", "line 1, column 1: expecting value; text needs double quotes"),
        (b'{\n"a": 1\n"b": 2}', "line 3, column 1: expecting ','"),
        (b"// note\n{}", "line 1, column 1: a comment"),
        (b"[1,\n]", "comma before"),
        (b"{}\n{}\n", "line 2, column 1: more follows"),
        (b'{\n"a": "\xe9"}', "not UTF-8 text at line 2"),
        (b'{"a": 1, "b": {"c": 1, "c": 2}}', "key 'c' twice"),
        (b'{"a": [1e999]}', ".a[0]: inf is not a finite"),
        (b"[" * 100_000 + b"]" * 100_000, "nested more than 200"),
        (b"9" * 5000, "4,300 digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
def test_bad_json_is_refused_with_its_place(path, db, command, content, cause):
    db.create("a")
    assert cause in call(path, *command, "-", stdin=content).error(2)
    assert cause in call(path, *command, content.decode(errors="surrogateescape")).error(2)
    assert [(session.id, session.revision) for session in db.list()] == [("a", 1)]


@pytest.mark.posix_only("it uses a POSIX shell")
def test_standard_input_is_bounded_and_never_a_silent_wait(path, db):
    db.create("a")
    assert "larger than 64 MiB" in spawn(path, "append", "a", under=shell('"$@" </dev/zero')).error(2)
    assert "pipe it in" in spawn(path, "append", "a", under=shell('"$@" <&-')).error(2)
    assert "cannot read standard input" in spawn(path, "append", "a", under=shell('"$@" 0>/dev/null')).error(1)
    assert "pipe it in" in call(path, "append", "a", terminal=True, stdin=b"1").error(2)
    assert call(path, "append", "a", "-", terminal=True, stdin=b"1").status == 0


@pytest.mark.parametrize("command", READERS[1:], ids=lambda command: command[0])
def test_a_claimed_or_ended_session_is_not_written(path, db, dead, command):
    db.create("a", scope="over", owner=dead)
    with db.open("a", create=True):
        call(path, *command, "1").error(75)
    assert "owner has died" in call(path, *command, "1", "--scope", "over").error(3)
    assert [session.revision for session in db.list(dead=True)] == [1, 1]


@pytest.mark.posix_only("it uses a POSIX shell")
def test_a_child_of_run_reaches_its_own_session_without_naming_the_scope(path, db):
    namesake, log = db.create("1"), db.create("log")
    script = f"""set -e; s() {{ {shlex.join(COMMAND)} "$@"; }}
        s put "$SESSIONDB_ID" p 7; s label "$SESSIONDB_ID" k=v; s append "$SESSIONDB_ID" 1
        s create child --parent "$SESSIONDB_ID"; s get "$SESSIONDB_ID" p | s append log"""
    outcome = spawn(path, "run", "--scope", "jobs", "--", "sh", "-c", script)
    assert (outcome.status, outcome.err) == (0, "")
    assert [entry.data for entry in log.entries()] == [7]
    assert ids(db.list(scope="jobs", parent="1")) == ["child"]
    assert db.get("1").revision == namesake.revision


def test_the_policy_governs_every_write_and_every_message(path, tmp_path, connect):
    (policy := tmp_path / "policy.toml").write_text("redact.flower = '^tu\\nlip'")
    secret, mask, as_json = "tu\nlip", "[REDACTED:flower]", json.dumps("tu\nlip")

    def run(*arguments):
        outcome = call(path, "--policy", policy, *arguments)
        assert "lip" not in outcome.out + outcome.err
        return outcome.status

    assert run("create", secret) == 1
    assert not path.parent.exists()
    assert run("create", "a", "--data", f'{{"k": {as_json}}}', "--label", f"one={secret}") == 0
    assert run("append", "a", as_json) == run("put", "a", "p", as_json) == run("label", "a", f"two={secret}") == 0
    assert run("mv", "a", secret) == run("mv", "--all", "--scope", "", "--to-scope", secret) == 1
    assert run("put", "a", secret, "1") == run("append", "a", "1", "--kind", secret) == 1
    assert run("label", "a", f"{secret}=1") == 1
    assert run("label", "a", f"{secret}=1", f"{secret}=2") == run("label", "a", secret) == 2
    assert run("create", f"--label={secret}=1", f"--label={secret}=2") == 2
    assert run("append", "a", f"{{{as_json}: 1, {as_json}: 2}}") == 2
    session = connect().get("a")
    assert (session.data, session.labels) == ({"k": mask}, {"one": mask, "two": mask})
    assert session.pages["p"] == next(session.entries()).data == mask
    assert b"\nlip" not in bytes_on_disk(path) and b"\\nlip" not in bytes_on_disk(path)
