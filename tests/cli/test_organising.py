"""label, mv, the filters of list, prune --max-size, and delete of several."""

import pytest

from sessiondb.cli import options
from tests.support import ids
from tests.support.cli import call


def names(db):
    return sorted((session.scope, session.id) for session in db.list(dead=True))


def test_label_sets_and_removes_even_while_the_session_is_claimed(path, db):
    with db.open("a", scope="s", create=True, labels={"old": "1", "kept": "2"}):
        done = call(path, "label", "a", "title=a=b", "pinned=", "--remove", "old", "--remove", "never", "--scope", "s")
    assert done == (0, "", "")
    assert db.get("a", scope="s").labels == {"kept": "2", "pinned": "", "title": "a=b"}


@pytest.mark.parametrize(
    "arguments",
    [
        *(["label", "a", *more] for more in ([], ["ok=1", "bare"], ["k=1", "k=2"], ["ok=1", "k=" + "x" * 1025])),
        *(["label", "a", *more] for more in (["k=1", "--remove", "k"], ["--remove", "k=1"])),
        *(["list", *more] for more in (["--label", "k", "--no-label", "k"], ["--parent", "a", "--no-parent"])),
        *(["list", *more] for more in (["--no-label", "k=1"], ["--parent", ""])),
        *(["mv", *more] for more in ([], ["a"], ["a", ""], ["--scope", "", "--to-scope", "t"])),
        *(["mv", "--all", *more] for more in (["--to-scope", "t"], ["a", "--scope", "", "--to-scope", "t"])),
        ["delete"],
        ["delete", "a", ""],
    ],
    ids=lambda arguments: " ".join(arguments)[:40],
)
def test_an_unclear_command_changes_nothing(path, db, arguments):
    db.create("a")
    assert "No such" not in call(path, *arguments).error(2)
    assert db.get("a").revision == 1


def test_list_and_show_give_labels_escaped(path, db):
    labels = {"pinned": "", "title": "Hi\x1b[2J", "u\n": "\u202e"}
    db.create("a", labels=labels)
    assert call(path, "list").rows[1][-3:] == ["pinned,", r"u\n=\u202e", r"Hi\x1b[2J"]
    assert ["labels", "pinned,", r"title=Hi\x1b[2J,", r"u\n=\u202e"] in call(path, "show", "a").rows
    assert call(path, "list", "--json").json[0]["labels"] == call(path, "show", "a", "--json").json["labels"] == labels


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("--label user=u1", "a"),
        ("--label user=", "c"),
        ("--label user", "cba"),
        ("--no-label user", "d"),
        ("--label user --no-label archived", "ca"),
        ("--parent a", "db"),
        ("--parent a --label user", "b"),
        ("--no-parent", "ca"),
    ],
)
def test_list_filters_by_label_and_parent(path, db, filters, expected):
    db.create("a", labels={"user": "u1"})
    db.create("b", labels={"user": "u2", "archived": ""}, parent="a")
    db.create("c", labels={"user": ""})
    db.create("d", parent="a")
    assert [session["id"] for session in call(path, "list", "--json", *filters.split()).json] == list(expected)


def test_mv_changes_the_id_the_scope_or_both(path, db):
    uid = db.create("a").uid
    for arguments, name in [
        (["a", "b"], ("", "b")),
        (["b", "--to-scope", "s"], ("s", "b")),
        (["b", "c", "--scope", "s", "--to-scope", ""], ("", "c")),
    ]:
        assert call(path, "mv", *arguments) == (0, "", "")
        assert names(db) == [name]
    assert db.get("c").uid == uid


def test_mv_refuses_what_is_missing_taken_or_claimed(path, db):
    db.create("a", scope="s"), db.create("b", scope="s"), db.create("b", scope="t")
    before, whole = names(db), ["mv", "--all", "--scope", "s", "--to-scope"]
    assert "in scope 's', so pass --scope" in call(path, "mv", "a", "c").error(3)
    assert "no sessions" in call(path, "mv", "--all", "--scope", "typo", "--to-scope", "u").error(3)
    assert "'b'" in call(path, "mv", "a", "b", "--scope", "s").error(75)
    assert "'b' in scope 't'" in call(path, *whole, "t").error(75)
    with db.claim("b", scope="s"):
        call(path, *whole, "u").error(75)
    assert names(db) == before
    assert call(path, *whole, "u") == (0, "Moved 2 sessions.\n", "")
    assert names(db) == [("t", "b"), ("u", "a"), ("u", "b")]


@pytest.mark.every_engine
def test_delete_takes_all_its_ids_or_none(target, db):
    for id in "abcd":
        db.create(id)
    assert "nothing was deleted: there is no session 'x'" in call(target, "delete", "a", "x", "b").error(3)
    with db.claim("b"):
        assert "nothing was deleted: 'b'" in call(target, "delete", "a", "b").error(75)
    assert len(db.list()) == 4
    assert call(target, "delete", "a", "c", "a", "b") == (0, "", "")
    assert ids(db.list()) == ["d"]
    assert call(target, "delete", "a").err == "sessiondb: there is no session 'a'; `sessiondb list` shows them all\n"


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *[("2GB", 2 * 10**9), ("2 gb", 2 * 10**9), ("1.5GiB", 3 * 2**29), ("500Mi", 500 * 2**20), (".5kB", 500)],
        *[("0.125MB", 125_000), ("4.35MB", 4_350_000), ("1TB", 10**12), ("100 bytes", 100), ("0B", 0)],
    ],
)
def test_a_size_is_read_as_people_write_it(text, size):
    assert options.size(text) == size


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "a number and a unit") for text in ("2", "0", "", "GB", "-1GB", "2 parsecs", "1e3MB", "1 500MB")),
        *((text, "thousands or a fraction") for text in ("1,5GB", "1,500MB", "1.500MB", "1.000.000B")),
        ("2G", "write GB or GiB"),
        ("9" * 30 + "TB", "too large"),
    ],
)
def test_a_size_is_never_guessed(path, text, cause):
    assert cause in call(path, "prune", "--max-size", text).error(2)


def test_prune_makes_room_and_says_when_too_much_is_left(path, db):
    for id in "abcd":
        db.create(id, labels={"pinned": ""} if id == "a" else {}).pages["p"] = bytes(998)  # and 2 of data
    assert call(path, "prune", "--max-size", "3kB").out.splitlines()[:2] == [
        "Removed session 'b'",
        "Removed 1 session and 0 claims.",
    ]
    assert "Still" not in call(path, "prune", "--max-size", "3kB").out
    assert "Still 500 bytes over" in call(path, "prune", "--max-size", "1.5kB", "--dry-run").out
    assert ids(db.list()) == ["d", "c", "a"]
    assert call(path, "prune", "--max-size", "1.5kB", "--json").json["excess_bytes"] == 500
    assert ids(db.list()) == ["d", "a"]
