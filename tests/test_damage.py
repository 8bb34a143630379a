import pytest

from sessiondb import CorruptError
from tests.support import by_hand, ids

BAD_TEXT = ["'{\"cut'", "'NaN'", "x'7b7d'", "CAST(x'22ff22' AS TEXT)"]


@pytest.fixture
def db(db):
    for name in "abc":
        db.create(name, data={"k": 1}).pages.update(p=1, q=2)
    return db


@pytest.mark.parametrize("damage", [
    *(f"UPDATE session_data SET data = {text} WHERE session_key = 2" for text in [*BAD_TEXT, "'[]'"]),
    "DELETE FROM session_data WHERE session_key = 2",
])  # fmt: skip
def test_damaged_data_hides_no_other_session_and_can_be_overwritten(db, path, damage, caplog):
    by_hand(path, damage)
    assert db.check() == ["the data of session 'b' is damaged"]
    assert ids(db.list()) == ["c", "b", "a"]
    assert ids(db.list(where={"k": 1})) == ["c", "a"]
    assert "'b'" in caplog.text
    with pytest.raises(CorruptError, match="'b'"):
        db.get("b")
    assert db.prune().sessions == []
    with db.open("b") as session:
        assert session.pages["p"] == 1
        session.replace({})
    assert db.check() == []


@pytest.mark.parametrize("text", BAD_TEXT)
def test_a_damaged_page_hides_no_other(db, path, text):
    by_hand(path, f"UPDATE pages SET value = {text} WHERE session_key = 2 AND name = 'p'")
    pages = db.get("b").pages
    assert db.check() == ["page 'p' of session 'b' is damaged"]
    with pytest.raises(CorruptError, match="'p'"):
        pages.get("p")
    assert (list(pages), pages["q"], pages.delete("p")) == (["p", "q"], 2, True)


@pytest.mark.parametrize("column", ["owner_pid", "revision", "updated_at", "write_order", "protocol"])
def test_a_damaged_row_is_kept_reported_and_can_be_deleted(db, path, column):
    by_hand(path, f"UPDATE sessions SET {column} = 'garbage' WHERE id = 'b'")
    assert db.check() == ["the row of session 'b' is damaged"]
    assert sorted(ids(db.list())) == ["a", "b", "c"]
    db.get("a").pages["p"] = "still writable"
    assert db.prune().sessions == []
    assert db.delete("b")


def test_a_failed_read_is_never_an_empty_store(db, connect, path):
    [(page, size)] = by_hand(
        path, "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'sessions'"
    )
    db.close()
    with open(path, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    damaged = connect()
    for read in (damaged.list, damaged.latest, damaged.prune, lambda: damaged.get("a")):
        with pytest.raises(CorruptError):
            read()
    assert damaged.check() != []


def test_a_session_deleted_by_hand_lends_nothing_to_a_later_one(db, path):
    stale = db.get("c")
    by_hand(path, "DELETE FROM sessions WHERE id = 'c'")
    later = db.create("c")
    assert (later.data, dict(later.pages), stale.delete()) == ({}, {}, False)
    assert "deleted by hand" in db.check()[0]
    db.prune()
    assert (db.check(), db.stats().pages) == ([], 4)
