import pytest

from sessiondb import ClaimedError, ExistsError, InvalidInputError, NotFoundError, Policy, RefusedError
from tests.support import bytes_on_disk, grow, ids, said

pytestmark = pytest.mark.every_engine


def names(db):
    return [(session.scope, session.id) for session in db.list()]


def test_a_move_keeps_everything_but_the_name(db):
    old = db.create("a", data={"n": 1}, labels={"title": "One"})
    grow(old, "xy")
    old.pages["p"] = 1
    old.fork("fork").close()
    (db.directory("a") / "notes").write_text("kept")
    new = db.move("a", to_id="b", to_scope="s")
    kept = ("uid", "data", "labels", "created_at", "updated_at")
    assert [getattr(new, name) for name in kept] == [getattr(old, name) for name in kept]
    assert (said(new.entries()), dict(new.pages), db.stats().entries) == (["x", "y"], {"p": 1}, 2)
    assert names(db) == [("", "fork"), ("s", "b")]
    assert (db.directory("b", scope="s") / "notes").read_text(encoding="utf-8") == "kept"
    assert list(db.directory("a").iterdir()) == []
    for use in (old.refresh, lambda: old.append(1), lambda: old.pages["p"], lambda: old.label({"k": ""})):
        with pytest.raises(NotFoundError):
            use()
    assert not old.delete()
    db.delete("fork")
    db.prune()
    assert (said(new.entries()), db.check()) == (["x", "y"], [])


def test_children_follow_a_new_id(db):
    db.create("a"), db.create("child", parent="a"), db.create("stranger", scope="s", parent="a")
    db.move("a", to_id="b")
    assert (ids(db.list(parent="b")), ids(db.list(parent="a"))) == (["child"], ["stranger"])


def test_a_directory_stays_with_its_name_when_the_move_is_rolled_back(db):
    db.create("a")
    (db.directory("a") / "notes").write_text("kept")
    with pytest.raises(ZeroDivisionError), db.transaction():
        db.move("a", to_id="b")
        raise ZeroDivisionError
    assert (db.directory("a") / "notes").exists()
    db.move("a", to_id="b"), db.move("b", to_id="c"), db.move("c", to_id="a")
    assert (db.directory("a") / "notes").exists()


OBSTACLES = {
    "a session": (lambda db: db.create("b", scope="to"), ExistsError),
    "two directories": (lambda db: [db.directory("b", scope=scope) for scope in ("from", "to")], ExistsError),
    "a claim on the old name": (lambda db: db.claim("b", scope="from"), ClaimedError),
    "a claim on the new name": (lambda db: db.claim("b", scope="to"), ClaimedError),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_move_is_all_or_nothing(db, obstacle):
    for id in "abc":
        db.create(id, scope="from")
    (db.directory("a", scope="from") / "notes").touch()
    make, error = OBSTACLES[obstacle]
    _held, before = make(db), names(db)
    with pytest.raises(error):
        db.move("b", scope="from", to_scope="to")
    with pytest.raises(error):
        db.move_scope("from", "to")
    assert names(db) == before
    assert (db.directory("a", scope="from") / "notes").exists()
    db.close()


def test_a_scope_joins_another_in_the_order_of_writes(db, dead, tmp_path):
    db.create("a", scope=tmp_path / "old"), db.create("b", scope=tmp_path), db.create("c", scope=tmp_path / "old")
    db.create("c", scope=tmp_path, owner=dead)
    db.create("over", scope=tmp_path / "old", owner=dead)
    assert db.move_scope(tmp_path / "old", tmp_path) == 2
    assert ids(db.list(scope=tmp_path)) == ["c", "b", "a"]
    assert (db.move_scope(tmp_path / "old", tmp_path), db.scopes()) == (0, [str(tmp_path)])


def test_bad_moves_are_refused(db, connect):
    db.create("a", data={"note": "secret"})
    guarded = connect(policy=Policy(refuse={"s": "secret"}))
    with pytest.raises(NotFoundError):
        db.move("missing", to_id="b")
    with pytest.raises(InvalidInputError):
        db.move("a")
    with pytest.raises(RefusedError):
        guarded.move("a", to_id="secret")
    assert guarded.move("a", to_id="b").data == {"note": "secret"}


def test_the_old_id_is_in_no_byte_of_the_database(db, path):
    db.create("leaked4711")
    folder = db.directory("leaked4711")
    db.move("leaked4711", to_id="b")
    assert db.prune(scrub=True).scrubbed
    assert b"leaked4711" not in bytes_on_disk(path.parent)
    assert db.directory("b") == folder


def test_a_folder_that_was_made_under_one_name_follows_to_the_name_whose_digest_it_has(db):
    db.create("a"), db.directory("a")
    db.move("a", to_id="b"), db.delete_directory("b")
    (db.directory("b") / "notes").touch()
    db.move("b", to_id="a")
    assert (db.directory("a") / "notes").exists()
