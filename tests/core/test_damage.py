import os
from datetime import timedelta

import pytest

from sessiondb import ClaimedError, CorruptError, formats
from sessiondb.engine.sqlite.pool import PAGE_BYTES
from tests.support import by_hand, forget_checksums, ids
from tests.support.crossings.files import CLAUDE, Files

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


@pytest.mark.parametrize("column", ["claimed_at", "expires_at"])
@pytest.mark.parametrize("value", ["''", "1.5", str(-(2**63))])
def test_a_claim_with_a_damaged_time_hides_no_other_and_still_holds(db, connect, path, column, value, caplog):
    with db.claim("a"), db.claim("b"):
        by_hand(path, f"UPDATE claims SET {column} = {value} WHERE id = 'a'")
        assert (ids(db.claims()), db.check()) == (["a", "b"], ["the claim on 'a' is damaged"])
        assert "'a'" in caplog.text
        with pytest.raises(ClaimedError):
            connect().claim("a")


@pytest.mark.parametrize("damage", ["owner_pid = NULL", "owner_started = -2", "owner_boot = CAST(x'ff' AS TEXT)"])
def test_an_owner_that_cannot_be_right_is_unknown(db, path, damage):
    db.create("owned", owner=os.getpid())
    forget_checksums(path)
    by_hand(path, f"UPDATE sessions SET {damage} WHERE id = 'owned'")
    assert db.prune(older_than=timedelta(0), keep_latest=0).unknown_sessions == [("", "owned")]


def test_an_impossible_time_does_not_make_a_session_idle(db, path):
    by_hand(path, f"UPDATE sessions SET updated_at = {-(2**63)}")
    assert db.prune(older_than=timedelta(days=1)).sessions == []


@pytest.fixture
def forked(db):
    """a is deleted, so its family awaits a prune, as does b's. The fork sees x, and y on no branch."""
    first = db.get("a")
    first.append("x", id="x")
    first.append("y", id="y")
    first.set_branch("main", "x")
    db.get("b").append("theirs")
    first.fork("fork").close()
    first.delete()
    db.delete("b")
    return db.get("fork")


@pytest.mark.parametrize("appended", [0, 1])
@pytest.mark.parametrize("damage", [
    *(f"UPDATE sessions SET family = {family} WHERE id = 'fork'" for family in ("NULL", "2", "'garbage'")),
    "UPDATE runs SET family = 2", "UPDATE loose_tips SET family = 2",
])  # fmt: skip
def test_a_damaged_family_costs_no_session_its_entries(db, forked, path, damage, appended):
    forget_checksums(path)
    by_hand(path, "DELETE FROM forks")  # as when the damage came before the migration
    by_hand(path, damage)
    forked.extend(["z"] * appended)
    before = list(forked.entries(None))
    db.prune()
    assert list(forked.entries(None)) == before
    assert db.check() != []
    assert db.delete("fork")


def test_the_automatic_pass_too_spares_a_session_that_its_family_disowns(connect, forked, path):
    by_hand(path, "UPDATE sessions SET family = NULL WHERE id = 'fork'")
    connect(auto_prune=True).create()
    assert by_hand(path, "SELECT value FROM entries ORDER BY value") == [('"x"',), ('"y"',)]


def test_a_dump_does_not_leave_out_a_session_that_its_family_disowns(db, forked, path):
    by_hand(path, "UPDATE sessions SET family = CAST(x'ff' AS TEXT) WHERE id = 'fork'")
    with pytest.raises(CorruptError, match="'fork'"):
        formats.dump(db, path.with_name("dump"))


def test_a_tip_that_points_nowhere_does_not_free_the_entries_it_had(db, forked, path):
    forked.trim()
    by_hand(path, "UPDATE branches SET tip = tip - 1")
    db.prune()
    assert by_hand(path, "SELECT id FROM entries ORDER BY id") == [("x",), ("y",)]


def test_check_finds_an_id_used_twice_in_a_session_but_not_once_in_each_fork(db, forked, path):
    with forked.fork("other") as other:
        other.append(1, id="z")
    forked.append(2, id="z")
    assert db.check() == []
    by_hand(path, "UPDATE entries SET checksum = NULL, id = 'y' WHERE value = '2'")
    assert db.check() == ["session 'fork' has 2 entries with the id 'y'"]


@pytest.mark.parametrize("column", [
    "sessions.scope", "sessions.uid", "sessions.parent", "sessions.family", "sessions.last_seq",
    "session_data.revision", "pages.revision", "pages.updated_at",
    "entries.id", "entries.kind", "entries.family", "branches.name", "claims.id",
])  # fmt: skip
def test_check_finds_a_value_of_the_wrong_type(db, forked, path, column):
    with db.claim("c"):
        by_hand(path, "UPDATE {} SET {} = x'ff'".format(*column.split(".")))
        assert db.check() != []


@pytest.mark.parametrize("damage", [
    f"UPDATE runs SET key = {2**63 - 1} WHERE key = 2", "INSERT INTO temporary_directories VALUES ('', x'ff', 1)",
])  # fmt: skip
def test_prune_gets_past_a_damaged_row(db, forked, path, dead, damage):
    db.create("over", owner=dead)
    by_hand(path, damage)
    assert db.prune().sessions == [("", "over")]


def test_a_schema_that_is_no_longer_text_is_our_error(db, connect, path):
    db.close()
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE pages", b"CREATE T\xc1BLE pages"))
    with pytest.raises(CorruptError):
        connect()


def test_a_file_cut_short_is_refused_unless_the_wal_has_what_it_lacks(db, connect, crew, path):
    db.get("a").pages["raw"] = b"x" * 20_000
    db.close()
    whole = path.read_bytes()
    os.truncate(path, len(whole) - 100)
    with pytest.raises(CorruptError, match="cut short"):
        connect()
    path.write_bytes(whole)
    crew.ready("db = connect(); db.get('a').pages['more'] = b'y' * 20_000; say(); hear()").kill()
    os.truncate(path, len(whole) + 100)  # as when a checkpoint meets a full disk
    with connect(readonly=True) as reader:
        assert reader.check() == []
    os.truncate(path, len(whole) - PAGE_BYTES)
    with pytest.raises(CorruptError, match="cut short"):
        connect()


def test_prune_does_not_delete_from_a_broken_file(db, connect, path, dead):
    db.create("over", owner=dead)
    [(page,)] = by_hand(path, "SELECT rootpage FROM sqlite_master WHERE name = 'sessions_by_scope_order'")
    db.close()
    with open(path, "r+b") as file:
        file.seek((page - 1) * PAGE_BYTES + 7)  # the count of fragmented bytes, which no statement would stumble on
        file.write(b"\x20")
    with pytest.raises(CorruptError, match="nothing was pruned"):
        connect().prune()
    (db := connect(auto_prune=True)).create()
    assert db.get("over", dead=True)


def test_a_damaged_time_fails_no_search(db, path):
    for session in db.list():
        session.append("tomato")
    by_hand(path, "UPDATE sessions SET updated_at = 'never' WHERE id = 'b'")
    assert ids(db.search("tomato")) == ["a", "c"]
    forget_checksums(path)
    db.get("b").label({"seen": ""})
    assert ids(db.search("tomato")) == ["a", "c", "b"]


def test_a_damaged_revision_fails_an_update_as_damage(db, path, tmp_path):
    chat = (files := Files(tmp_path / "tools")).begin(CLAUDE, "")
    formats.import_files(db, files.folder)
    files.grow(chat, "more")
    by_hand(path, "UPDATE sessions SET revision = ''")
    with pytest.raises(CorruptError):
        formats.import_files(db, files.folder, update=True)
