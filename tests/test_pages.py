import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessiondb import ConflictError, InvalidInputError

pytestmark = pytest.mark.every_engine


@pytest.fixture
def pages(db):
    return db.create("a").pages


def test_pages_are_a_mapping_that_is_always_current(db, pages):
    other = db.get("a").pages
    pages["json"], pages["bytes"], pages["null"] = {"k": [1]}, b"\0\xff", None
    assert dict(other) == {"bytes": b"\0\xff", "json": {"k": [1]}, "null": None}
    del other["json"]
    assert (len(pages), "json" in pages, "null" in pages, pages.get("json", 7)) == (2, False, True, 7)
    for missing in (pages.__getitem__, pages.__delitem__, pages.pop):
        with pytest.raises(KeyError):
            missing("json")
    assert (pages.setdefault("null", 1), pages.setdefault("new", 1), pages.pop("gone", None)) == (None, 1, None)
    assert (pages.pop("new"), pages.popitem()) == (1, ("bytes", b"\0\xff"))
    pages.clear()
    assert list(other) == []


def test_update_lands_whole_or_not_at_all(pages):
    with pytest.raises(InvalidInputError):
        pages.update({"fine": 1, "not": object()})
    assert len(pages) == 0
    pages.update({"a": 1}, b=2)
    assert dict(pages) == {"a": 1, "b": 2}


def test_a_page_is_popped_by_one_process_only(pages, crew):
    pages.update({str(n): n for n in range(200)})
    taken = crew.race(
        4,
        """
        pages = connect(durability="normal").get("a").pages; say(); hear()
        say([value for n in range(200) if (value := pages.pop(str(n), None)) is not None])
    """,
    )
    assert sorted(value for values in taken for value in values) == list(range(200))


def test_writers_of_different_pages_never_conflict(pages, crew):
    crew.race(
        6,
        """
        pages = connect(durability="normal").get("a").pages; say(); hear()
        revision = None
        for n in range(40):
            revision = pages.put(args[0], n, if_revision=revision).revision
        say()
    """,
    )
    assert dict(pages) == {str(n): 39 for n in range(6)}


def test_conditions_on_a_page(pages):
    first = pages.put("p", 1, if_revision=None)
    second = pages.put("p", 2, if_revision=first.revision)
    for stale in (None, first.revision):
        with pytest.raises(ConflictError, match="'p'"):
            pages.put("p", 3, if_revision=stale)
        assert not pages.delete("p", if_revision=stale)
    assert pages.read("p") == second == ("p", 2, second.revision)
    assert pages.delete("p", if_revision=second.revision)
    with pytest.raises(ConflictError):
        pages.put("p", 4, if_revision=second.revision)


def test_a_pages_revisions_never_repeat_even_after_a_delete(pages):
    revisions = []
    for _ in range(3):
        revisions.append(pages.put("p", "same").revision)
        del pages["p"]
    assert revisions == sorted(set(revisions))


def test_only_a_change_moves_the_sessions_revision(db, pages):
    pages["p"] = 1
    assert not pages.delete("absent")
    assert db.get("a").revision == 2


names = st.text("aA%_/\x01\xe9\ud7ff\ue000\uffff\U00010000\U0010ffff", max_size=3)


@settings(max_examples=150)
@given(st.sets(names.filter(bool), max_size=12), names, st.booleans(), st.none() | names, st.none() | st.integers(0, 5))
def test_a_scan_is_a_filtered_sort_by_code_point(pages, stored, prefix, reverse, after, limit):
    pages.clear()
    pages.update({name: name for name in stored})
    prefix = prefix[:1] if limit else prefix
    matching = sorted(name for name in stored if name.startswith(prefix))
    assert pages.names(prefix) == matching
    past = [name for name in matching if after is None or (name < after if reverse else name > after)]
    scanned = pages.scan(prefix, reverse=reverse, after=after, limit=limit)
    assert [page.value for page in scanned] == sorted(past, reverse=reverse)[:limit]


@pytest.mark.parametrize(("count", "size"), [(450, 1), (5, 3_000_000)])
def test_a_long_scan_holds_no_transaction_between_steps(db, pages, count, size):
    pages.update({f"{n:03}": b"x" * size for n in range(count)})
    scan = pages.scan()
    seen = [next(scan).name]
    pages["late"] = 1
    seen += [page.name for page in scan]
    assert seen == [f"{n:03}" for n in range(count)] + ["late"]
    assert len(list(pages.scan(reverse=True, limit=count - 1))) == count - 1


def test_items_do_not_trip_over_a_page_that_is_deleted_meanwhile(db, pages):
    pages.update(a=1, b=2)
    items, values = iter(pages.items()), iter(pages.values())
    assert (next(items), next(values)) == (("a", 1), 1)
    del db.get("a").pages["b"]
    assert (list(items), list(values)) == ([("b", 2)], [2])
