"""The walk over a whole store. What check, scan and dump make of it is tested with them."""

import pytest

from sessiondb import CorruptError, values
from sessiondb.core import walk
from tests.support import by_hand


def read(db, items):
    return db._core.read(lambda tx: list(items(tx)))


def test_each_family_comes_once_with_all_its_members(db):
    first, empty = db.create("first"), db.create("empty", scope="other")
    with first.fork("fork") as fork:
        fork.append("only the fork has entries")
    empty.fork("empty fork").close()

    def families(**options):
        return [[row.name.id for row in f.members] for f in read(db, lambda tx: walk.every_family(tx, **options))]

    assert families() == [["first", "fork"], ["empty", "empty fork"]]
    assert families(scope="other") == [["empty", "empty fork"]]
    assert families(with_log=True) == [["first", "fork"]]


def test_each_entry_comes_once_with_the_first_session_that_sees_it(db):
    first = db.create("first")
    shared, _ = first.extend(["shared", "rewound"])
    first.set_branch("main", shared.id)
    for id in ("kept", "deleted"):
        with first.fork(id) as fork:
            fork.append(id)
    db.delete("deleted")

    def by_session(tx):
        [family] = walk.every_family(tx)
        for stretches in (*(family.new_to(row.key) for row in family.members), family.unseen()):
            yield [values.decode(row.stored) for stretch in stretches for row in walk.entries_in(tx, stretch)]

    assert read(db, by_session) == [["shared", "rewound"], ["kept"], ["deleted"]]


def test_a_missing_entry_raises_unless_it_is_to_be_skipped(db, path):
    db.create("a").extend([1, 2, 3])
    by_hand(path, "DELETE FROM entries WHERE value = '2'")
    [stretch] = read(db, lambda tx: next(walk.every_family(tx)).survey().stretches)
    assert [row.stored for row in read(db, lambda tx: walk.entries_in(tx, stretch, past_damage=True))] == ["1", "3"]
    with pytest.raises(CorruptError):
        read(db, lambda tx: walk.entries_in(tx, stretch))


@pytest.mark.parametrize("step", [1, 2, 3, 6, 7])
@pytest.mark.parametrize("name", ["name", "x'ff'", "CAST(x'63ff' AS TEXT)", "CAST(x'6380' AS TEXT)", "''"])
def test_each_page_comes_once_even_if_a_batch_ends_on_a_damaged_name(db, path, monkeypatch, step, name):
    monkeypatch.setattr(walk, "_PAGES_PER_STEP", step)
    db.create("a").pages.update({"a": 0, "b": 1, "c": 2, "cé": 3, "c\U0001f345": 4, "d": 5})
    by_hand(path, f"UPDATE pages SET name = {name} WHERE name = 'c'")
    names = [page.name for page in read(db, lambda tx: walk.pages_of(tx, 1))]
    assert len(names) == len(set(names)) == 6
