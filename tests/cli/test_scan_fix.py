"""`scan --fix` erases what it can, and its output and status tell the rest."""

import json
import shutil

import pytest

from sessiondb import ProcessId, StorageError
from sessiondb.errors import log_failure
from tests.support import by_hand, bytes_on_disk, ids
from tests.support.cli import call

TOKEN = "ghp" + "_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
MASK = "[REDACTED:github-token]"


def fix(target, *arguments):
    outcome = call(target, "scan", "--fix", *arguments)
    assert TOKEN not in outcome.out + outcome.err
    return outcome


def reasons(target, *arguments):
    outcome = fix(target, "--json", *arguments)
    assert outcome.status == 4
    return sorted((finding["id"], finding["reason"]) for finding in json.loads(outcome.out)["findings"])


def test_a_secret_is_in_no_byte_afterwards(path, db):
    session = db.create("a", data={"k": TOKEN}, labels={"title": TOKEN})
    session.pages["p"] = [TOKEN]
    session.append(f"use {TOKEN}")
    session.fork("b").close()
    outcome = fix(path)
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.startswith("Redacted session 'a'\nRedacted session 'b'\nRedacted 2 sessions.\n")
    assert "elsewhere" in outcome.out
    assert [entry.data for entry in db.get("b").entries()] == [f"use {MASK}"]
    assert TOKEN.encode() not in bytes_on_disk(path)


def test_what_the_prune_removed_or_kept_is_told_with_its_name_masked(path, db, dead):
    db.create("gone", owner=dead), db.create(TOKEN, owner=dead)
    db.create("far", scope=TOKEN, data={"k": TOKEN}, owner=ProcessId(1))
    lines = fix(path).out.splitlines()
    assert {"Removed session 'gone'", f"Removed session '{MASK}'"} <= set(lines)
    assert f"Redacted session 'far' in scope '{MASK}'" in lines
    assert f"Kept session 'far' in scope '{MASK}': its owner is UNKNOWN" in lines
    assert json.loads(fix(path, "--json").out)["pruned"]["unknown_sessions"] == [[MASK, "far"]]


def test_names_keys_and_bytes_are_left_until_the_user_removes_them(path, db):
    db.create(TOKEN), db.create("key", data={TOKEN: 1}), db.create("label", labels={TOKEN: ""})
    db.create("bytes").pages["p"] = TOKEN.encode()
    assert reasons(path) == [(MASK, "form"), ("bytes", "form"), ("key", "form"), ("label", "form")]
    assert fix(path).out.count("cannot be rewritten") == 4
    for remedy in (["delete", "key", "bytes"], ["label", "label", "--remove", TOKEN], ["mv", TOKEN, "new"]):
        assert call(path, *remedy).status == 0
    assert fix(path).status == 0
    assert TOKEN.encode() not in bytes_on_disk(path)


def test_a_session_in_use_is_left_until_it_is_closed(path, db):
    with db.open("a", create=True, data={"k": TOKEN}):
        assert reasons(path) == [("a", "in_use")]
        assert "in use" in fix(path).out
    assert fix(path).status == 0


@pytest.mark.parametrize("rules", ["", "secrets = true\n"])
def test_only_redact_rules_rewrite(path, db, tmp_path, rules):
    (policy := tmp_path / "policy.toml").write_text(rules + "refuse.one = 'tulip'\nwithhold.two = 'rose'")
    db.create("a", data={"k": "tulip"}), db.create("b", data={"k": "rose"})
    assert reasons(path, "--policy", policy) == [("a", "rule"), ("b", "rule")]
    assert [session.data["k"] for session in db.list()] == ["rose", "tulip"]


def test_a_policy_without_rules_prunes_nothing(path, db, dead, tmp_path):
    (policy := tmp_path / "policy.toml").touch()
    db.create("gone", owner=dead)
    assert "no rules" in fix(path, "--policy", policy).error(2)
    assert ids(db.list(dead=True)) == ["gone"]


def test_a_scope_bounds_the_fix(path, db, dead):
    db.create("a", scope="s", data={"k": TOKEN}), db.create("b", data={"k": TOKEN}, owner=dead)
    assert "other scopes" in fix(path, "--scope", "s").out
    assert [session.data["k"] for session in db.list(dead=True)] == [TOKEN, MASK]


def test_backups_beside_the_store_and_directories_are_named_and_untouched(path, db):
    db.create("a", data={"k": TOKEN})
    db.backup(backup := path.with_name(f"{path.name}.0001.backup"))
    outcome = fix(path)
    assert (outcome.status, f"the backup {str(backup)!r}" in outcome.out) == (5, True)
    assert TOKEN.encode() in backup.read_bytes()
    backup.unlink()
    (folder := db.directory("a")).joinpath("notes").write_text(TOKEN)
    outcome = fix(path, "--json")
    assert (outcome.status, json.loads(outcome.out)["directories"]) == (5, str(folder.parent))
    assert (folder / "notes").read_text(encoding="utf-8") == TOKEN
    shutil.rmtree(folder)
    assert fix(path).status == 0


def test_a_reader_that_prevents_the_scrub_is_no_success(path, db, crew):
    db.create("a", data={"k": TOKEN})
    reader = crew.ready("db = connect()\nwith db.snapshot(): db.list(); say(); hear()")
    outcome = fix(path)
    assert (outcome.status, "Not scrubbed" in outcome.out) == (5, True)
    reader.kill()
    assert fix(path).status == 0
    assert TOKEN.encode() not in bytes_on_disk(path)


def test_a_failed_prune_is_told_with_the_rest_and_gives_no_name_away(path, db, monkeypatch, caplog):
    def fail(self, **_):
        log_failure(f"a prune failed after removing {TOKEN!r}", error := StorageError(f"no room for {TOKEN!r}"))
        raise error

    db.create("a", data={"k": TOKEN})
    monkeypatch.setattr("sessiondb.Store.prune", fail)
    outcome = fix(path)
    assert f"no room for '{MASK}'" in outcome.error(5)
    assert "Redacted 1 session.\nNot scrubbed" in outcome.out
    assert MASK in caplog.text and TOKEN not in caplog.text


def test_damage_does_not_pass_for_clean(path, db):
    db.create("a").pages["p"] = 1
    by_hand(path, "UPDATE pages SET value = '{'")
    outcome = fix(path)
    assert (outcome.status, "not all could be searched" in outcome.err) == (1, True)


@pytest.mark.postgres_only
def test_a_server_is_redacted_but_never_scrubbed(target, db):
    db.create("a", data={"k": TOKEN})
    outcome = fix(target)
    assert (outcome.status, "may remain in the server's files" in outcome.out) == (5, True)
    assert db.get("a").data == {"k": MASK}
