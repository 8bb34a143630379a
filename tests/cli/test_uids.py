"""`@PREFIX`, the start of a uid, in place of an id and a scope."""

import json

import pytest

from tests.support import by_hand
from tests.support.cli import call

pytestmark = pytest.mark.every_engine


def create(path, db, id, start, scope=""):
    """A session whose uid starts as given."""
    uid = db.create(id, scope=scope).uid
    by_hand(path, f"UPDATE sessions SET checksum = NULL, uid = '{start.ljust(32, '0')}' WHERE uid = '{uid}'")
    return db.get(id, scope=scope, dead=True)


def names(db):
    return sorted((session.scope, session.id) for session in db.list())


def test_every_command_that_takes_an_id_takes_a_prefix_with_no_scope(path, db):
    chat, at = create(path, db, "chat", "3548f20b", "shop"), "@3548f20b"
    db.create("chat")
    for command in (["append", at, '"hi"'], ["put", at, "p", "1"], ["label", at, "k=v"]):
        assert call(path, *command).status == 0
    chat.refresh()
    assert ([entry.data for entry in chat.entries()], chat.pages["p"], chat.labels) == (["hi"], 1, {"k": "v"})
    assert call(path, "get", at, "p").json == 1
    assert call(path, "show", at, "--json").json["uid"] == chat.uid
    assert chat.uid in call(path, "export", at, "--format", "json").out
    assert call(path, "fork", at, "fork").out == "fork\n"
    assert call(path, "create", "child", "--parent", at).out == "child\n"
    db.create("stranger", parent="chat")
    children = call(path, "list", "--parent", at, "--json").json
    assert [(child["scope"], child["id"]) for child in children] == [("shop", "child"), ("shop", "fork")]
    assert call(path, "mv", at, "talk").status == 0
    assert db.get("talk", scope="shop").uid == chat.uid
    assert call(path, "delete", at, f"@{chat.uid}").status == 0
    assert names(db) == [("", "chat"), ("", "stranger"), ("shop", "child"), ("shop", "fork")]


def test_an_exact_id_wins(path, db):
    create(path, db, "other", "3548f20b")
    assert call(path, "create", "@3548f20b").out == "@3548f20b\n"
    assert call(path, "show", "@3548f20b", "--json").json["id"] == "@3548f20b"
    assert call(path, "delete", "@3548f20b").status == 0
    assert names(db) == [("", "other")]


def test_an_id_in_another_scope_or_of_a_claim_or_a_parent_is_not_taken_for_a_prefix(path, db):
    for digit in "123":
        create(path, db, digit, digit * 8)
    db.create("@11111111", scope="shop")
    assert "is in scope 'shop'" in call(path, "delete", "@11111111").error(3)
    with db.claim("@22222222"):
        assert "claimed" in call(path, "delete", "@22222222").error(75)
    db.create("orphan", parent="@33333333")
    assert [child["id"] for child in call(path, "list", "--parent", "@33333333", "--json").json] == ["orphan"]
    assert len(db.list()) == 5


def test_new_ids_and_unknown_parents_are_taken_literally(path, db):
    create(path, db, "a", "3548f20b")
    call(path, "fork", "a", "@3548f20b0"), call(path, "create", "b", "--parent", "@ffffffff")
    call(path, "mv", "b", "@3548f20b00")
    assert names(db) == [("", "@3548f20b0"), ("", "@3548f20b00"), ("", "a")]
    assert db.get("@3548f20b00").parent == "@ffffffff"


def test_an_ambiguous_prefix_is_refused_with_the_candidates_and_a_scope_narrows_it(path, db):
    create(path, db, "a", "3548f20b1", "one"), create(path, db, "b", "3548f20b2", "two"), db.create("c")
    error = call(path, "delete", "c", "@3548f20b").error(2)
    assert "@3548f20b1 ('a' in scope 'one'), @3548f20b2 ('b' in scope 'two'); give more" in error
    assert len(db.list()) == 3
    assert call(path, "show", "@3548", "--scope", "two", "--json").json["id"] == "b"
    assert "no session" in call(path, "delete", "@3548f20b1", "--scope", "two").error(3)


def test_a_moved_session_and_its_restored_twin_are_told_apart_by_name(path, db, tmp_path):
    uid = db.create("a").uid
    call(path, "dump", "-o", tmp_path / "dump"), db.move("a", to_id="b"), call(path, "restore", tmp_path / "dump")
    assert "same uid, so give the id" in call(path, "delete", f"@{uid}").error(2)


def test_reading_needs_four_characters_and_changing_eight(path, db):
    create(path, db, "a", "3548f20b")
    assert json.loads(call(path, "show", "@3548", "--json").out)["id"] == "a"
    for short in ("@", "@354"):
        assert "at least 4" in call(path, "show", short).error(3)
    for command in (["delete"], ["mv", "b"], ["append", "1"], ["put", "p", "1"], ["label", "k=v"]):
        assert "at least 8" in call(path, command[0], "@3548f20", *command[1:]).error(3)
    for pattern in ("@35%%", "@35__"):
        assert "no session" in call(path, "show", pattern).error(3)
    assert db.get("a").revision == 1


def test_a_prefix_may_be_in_capitals_and_one_without_its_sign_gets_a_hint(path, db):
    create(path, db, "a", "abcdef12")
    assert call(path, "show", "@ABCDEF12", "--json").json["id"] == "a"
    assert "write @abcdef12" in call(path, "show", "abcdef12").error(3)
