"""Which sessions and values a search covers, what it returns, and that it is never stale."""

import pickle

import pytest

import sessiondb
from sessiondb import ANY, ClosedError, InvalidInputError, NotFoundError, Policy, aio
from tests.support import ids
from tests.support.aio import on_a_loop
from tests.support.searching import WRITES, answers, found, places, plant

pytestmark = pytest.mark.every_engine

FILLER = "and then some other words about the weather "


class GivingUp(Exception):
    """Rolls a transaction back."""


def test_a_hit_says_where_it_is(db):
    session = db.create("a", scope="farm", data={"note": "barley"}, labels={"title": "quince"})
    session.append("a ripe Tomato", id="e")
    session.pages["plan"] = {"sow": ["radish"]}
    for word, entry, page in [
        ("Tomato", "e", None),
        ("radish", None, "plan"),
        ("barley", None, None),
        ("quince", None, None),
    ]:
        (hit,) = db.search(word.lower())
        assert (hit.scope, hit.id, hit.entry, hit.page) == ("farm", "a", entry, page)
        assert word in hit.snippet
        assert session.search(word) == [hit] == [pickle.loads(pickle.dumps(hit))]
        assert isinstance(hit, sessiondb.Hit)


@pytest.mark.parametrize("query", ["creme", "cre*", '"creme brulee"', "seed", "芽率"])
def test_a_snippet_is_the_text_around_the_match_as_it_was_written(db, query):
    said = "Crème Brûlée parseSeedLot 发芽率"
    before = "Straße ﬁn e\u0301 " * 300  # whose length changes when it is folded
    db.create().append({"role": "user", "content": f"{before}{said} {FILLER * 300}"})
    (hit,) = db.search(query)
    assert said in hit.snippet and len(hit.snippet) < 500


@pytest.mark.parametrize(("said", "query"), [("\u1112\u1161\u11ab", "한"), ("\x1b[31merror", "error")])
def test_a_snippet_has_the_match_and_whole_words(db, said, query):
    db.create().append(f"{FILLER * 9}{said} {FILLER * 9}")
    (hit,) = db.search(query)
    assert set(hit.snippet.strip("…").split()) == {said.removeprefix("\x1b[31m"), *FILLER.split()}


def test_a_snippet_is_where_most_of_the_words_are_in_any_form(db):
    db.create().append(f"One seed. {FILLER * 9} The seeds were sprouting. {FILLER * 9}")
    assert "seeds were sprouting" in db.search("sprouted seed")[0].snippet


def test_the_start_of_a_longer_word_is_not_taken_for_the_match(db):
    for length in range(1990, 2000):
        db.create().append(f"{'. ' * 1000}"[:length] + f" seedling {FILLER * 9} seed")
    assert [hit.snippet.split()[-1] for hit in db.search("seed")] == ["seed"] * 10


def test_a_store_gives_one_hit_a_session_and_a_session_all_of_its_own(db):
    session = db.create("a", data={"note": "tomato"}, labels={"title": "tomato", "tag": "tomato"})
    session.append("tomato tomato", id="e")
    session.pages["plan"] = "tomato"
    db.create("b").append("tomato")
    hits = session.search("tomato")
    assert sorted(places(hits), key=str) == [("a", "e", None), ("a", None, "plan"), *[("a", None, None)] * 3]
    assert found(db, "tomato") == ["a", "b"]
    assert hits[0] in db.search("tomato")


def test_the_best_comes_first(db):
    passing, about = f"{FILLER * 30} tomato {FILLER * 30}", "tomato, tomato and more tomato"
    db.create("before").append(passing)
    session = db.create("best")
    entries = session.extend([passing, about, passing])
    db.create("after").append(passing)
    assert places(db.search("tomato", limit=1)) == places(session.search("tomato", limit=1))
    assert places(db.search("tomato", limit=1)) == [("best", entries[1].id, None)]


def test_a_limit_keeps_the_first_hits_and_is_20_unless_given(db):
    with db.transaction():
        for number in range(25):
            db.create(str(number)).append(f"tomato {FILLER * (number % 7)}")
        (session := db.create("long")).extend(["tomato"] * 30)
    for searched, count in ((db, 26), (session, 30)):
        assert len(every := searched.search("tomato", limit=None)) == count
        assert searched.search("tomato") == every[:20]
        for limit in (0, 1, 7, 1_000):
            assert searched.search("tomato", limit=limit) == every[:limit]


def test_near_misses_do_not_crowd_out_a_match(db):
    db.create("first").append(f"{FILLER * 20} sea salt")
    with db.transaction():
        for number in range(30):
            db.create(f"reversed{number}").extend(["salt sea"] * 20)
            (rewound := db.create(f"rewound{number}")).extend(["sea salt"] * 20)
            rewound.set_branch("main", None)
    db.create("last").append(f"{FILLER * 20} sea salt")
    assert found(db, '"sea salt"', limit=2) == ["first", "last"]


def test_scope_and_labels_filter_as_in_list_and_before_the_limit(db, tmp_path):
    db.create("a", scope=tmp_path, labels={"user": "u1"}).append(f"tomato {FILLER}")
    db.create("b", labels={"user": "u2"}).append("tomato")
    db.create("c", scope="farm").append("tomato tomato")
    filters = [{"scope": scope} for scope in (None, "", "farm", "far", tmp_path)]
    filters += [{"labels": {"user": value}} for value in ("u1", "u3", ANY, None)]
    for options in [*filters, {"scope": "", "labels": {"user": ANY}}]:
        assert found(db, "tomato", **options) == sorted(ids(db.list(**options)))
        assert len(db.search("tomato", limit=1, **options)) == len(db.list(limit=1, **options))


def test_a_session_whose_owner_has_died_is_not_found(db, crew):
    owner = crew.sleeper()
    db.create("owned", owner=owner.id).append("tomato tomato")
    db.create("free").append(f"tomato {FILLER}")
    assert found(db, "tomato") == ["free", "owned"]
    owner.kill()
    assert found(db, "tomato", limit=1) == ["free"]


def test_an_entry_is_found_while_it_is_on_any_branch(db):
    session = db.create("a")
    root, tip = session.extend(["barley", "tomato"])
    session.set_branch("side", tip.id)
    assert len(session.search("tomato")) == 1
    session.set_branch("main", root.id)
    assert found(db, "tomato") == ["a"]
    session.delete_branch("side")
    assert found(db, "tomato") == session.search("tomato") == []
    session.set_branch("main", tip.id)
    assert found(db, "tomato") == ["a"]


def test_an_entry_that_was_on_no_branch_when_the_index_was_built_is_found_once_it_is(db):
    session = db.create("a")
    entry = session.append("tomato")
    session.set_branch("main", None)
    assert found(db, "tomato") == []
    session.fork("b", at=entry.id).close()
    assert found(db, "tomato") == ["b"]


def test_a_shared_entry_is_found_in_each_fork_that_has_it(db):
    original = db.create("a")
    first, _ = original.extend(["barley", "tomato"])
    assert found(db, "barley") == ["a"]
    original.fork("whole").close()
    with original.fork("part", at=first.id) as part:
        part.append("radish")
    assert [found(db, word) for word in ("barley", "tomato", "radish")] == [
        ["a", "part", "whole"],
        ["a", "whole"],
        ["part"],
    ]
    db.delete("a")
    db.prune()
    assert [found(db, word) for word in ("barley", "tomato")] == [["part", "whole"], ["whole"]]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_found_at_once_and_what_it_replaced_is_not(db, connect, clock, write):
    other = connect(clock=clock)
    session = other.create("a")
    for old, new in [("barley", "tomato"), ("tomato", "radish"), ("radish", "tomato")]:
        clock.now -= 60
        with other.transaction(touch=False):
            WRITES[write](session, new)
        assert (found(db, old), found(db, new)) == ([], ["a"])


@pytest.mark.parametrize("write", WRITES)
def test_redacted_text_is_not_found_and_its_marker_is(db, connect, write):
    WRITES[write](db.create("a"), "tomato hunter2")
    assert found(db, "hunter2") == ["a"]
    connect().redact(Policy(redact={"password": "hunter2"}))
    assert (found(db, "hunter2"), found(db, "password")) == ([], ["a"])
    assert "hunter2" not in db.search("tomato")[0].snippet


@pytest.mark.parametrize("write", WRITES)
def test_a_session_made_again_is_another_session(db, write):
    WRITES[write](old := db.create("a"), "tomato")
    assert found(db, "tomato") == ["a"]
    db.delete("a")
    WRITES[write](db.create("a"), "radish")
    assert (found(db, "tomato"), found(db, "radish")) == ([], ["a"])
    with pytest.raises(NotFoundError):
        old.search("radish")


def test_a_write_that_commits_after_a_later_one_is_found(db, crew, target):
    """On PostgreSQL, writers of different names overlap. On SQLite the search only meets an open transaction."""
    db.create("slow"), db.create("quick")
    assert found(db, "tomato") == []
    slow = crew.ready("""
        db = connect()
        with db.transaction(id="slow"):
            db.get("slow").append("tomato"); db.get("slow").pages["plan"] = "radish"
            say(); hear()
        say()
    """)
    quick = ["quick"] if isinstance(target, str) else []
    for id in quick:
        db.get(id).append("tomato")
    assert found(db, "tomato") == quick
    slow.ask()
    assert (found(db, "tomato"), found(db, "radish")) == ([*quick, "slow"], ["slow"])


@pytest.mark.parametrize("built", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_a_transaction_finds_its_own_writes_and_a_rollback_leaves_no_trace(db, connect, write, built):
    session, other = db.create("a"), connect()
    WRITES[write](session, "barley")
    if built:
        db.search("barley")
    with pytest.raises(GivingUp), db.transaction():
        WRITES[write](session, "tomato")
        assert (found(db, "tomato"), len(session.search("tomato")), found(db, "barley")) == (["a"], 1, [])
        raise GivingUp
    WRITES[write](session, "radish")  # which may get the key and the revision that were rolled back
    assert (found(other, "tomato"), found(other, "radish")) == (found(db, "tomato"), found(db, "radish")) == ([], ["a"])


def test_a_transaction_on_one_name_can_search_and_go_on(db):
    expected = plant(db)
    with db.transaction(id="bed0"):
        db.get("bed0").append("turnip")
        assert answers(db) == expected
        db.get("bed0").append("swede")
    assert found(db, "turnip") == found(db, "swede") == ["bed0"]


@pytest.mark.parametrize("write", WRITES)
def test_a_snapshot_is_searched_as_it_was_though_the_index_has_gone_on(db, connect, write):
    other = connect()
    WRITES[write](session := other.create("a"), "tomato")
    WRITES[write](other.create("b"), "tomato")
    with db.snapshot():
        assert found(db, "tomato") == ["a", "b"]
        WRITES[write](session, "radish")
        other.delete("b")
        assert (found(other, "tomato"), found(other, "radish")) == ([], ["a"])
        assert (found(db, "tomato"), found(db, "radish")) == (["a", "b"], [])
    assert (found(db, "tomato"), found(db, "radish")) == ([], ["a"])


def test_an_index_from_before_a_redaction_is_not_used(db, connect):
    """Inside a transaction, a redaction leaves the index where it is."""
    db.create("a").extend(["hunter2", "the end"])
    assert found(db, "hunter2") == ["a"]
    with db.transaction():
        db.redact(Policy(redact={"password": "hunter2"}))
        assert found(db, "password") == ["a"]
    assert found(connect(readonly=True), "password") == found(db, "password") == ["a"]


def test_a_snapshot_from_before_a_redaction_does_not_spoil_the_index(db, connect):
    other = connect()
    other.create("a").append("hunter2")
    with db.snapshot():
        db.stats()
        other.redact(Policy(redact={"password": "hunter2"}))
        assert found(db, "hunter2") == ["a"]
        assert found(other, "password") == ["a"]
        assert found(db, "hunter2") == ["a"]
    assert (found(db, "hunter2"), found(db, "password")) == ([], ["a"])


def test_searching_changes_no_session_and_needs_no_claim(db, connect):
    expected = plant(db)
    before = [(each.id, each.revision, each.updated_at) for each in db.list()]
    with connect().open("bed0"):
        assert answers(db) == expected and db.get("bed0").search("tomato")
    assert [(each.id, each.revision, each.updated_at) for each in db.list()] == before
    assert db.check() == []


def test_bad_arguments_and_a_closed_store_are_refused(db):
    session = db.create()
    for searched in (db, session):
        for text, limit in [
            (None, 1),
            (b"tomato", 1),
            (["tomato"], 1),
            ("tomato " * 200, 1),
            ("tomato", -1),
            ("tomato", "1"),
        ]:
            with pytest.raises(InvalidInputError):
                searched.search(text, limit=limit)
    for options in ({"scope": 1}, {"labels": {"user": 1}}, {"exact": "yes"}):
        with pytest.raises(InvalidInputError):
            db.search("tomato", **options)
    db.close()
    for searched in (db, session):
        with pytest.raises(ClosedError):
            searched.search("tomato")


def test_a_store_in_memory_is_searched_and_makes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sessiondb.connect(":memory:") as db:
        assert plant(db) == answers(db)
    assert list(tmp_path.iterdir()) == []


@on_a_loop
async def test_asyncio_gives_the_same_hits(db, target):
    plant(db)
    db.create("other", scope="farm", labels={"user": "u1"}).append("sown")
    async with aio.connect(target) as awaited:
        for options in (
            {},
            {"limit": 2},
            {"exact": True},
            {"scope": "farm"},
            {"labels": {"user": None}},
            {"limit": None},
        ):
            assert await awaited.search("sown", **options) == db.search("sown", **options) != []
        session = await awaited.get("bed0")
        assert await session.search("sown", limit=3) == db.get("bed0").search("sown", limit=3) != []
        with pytest.raises(GivingUp):
            async with awaited.transaction():
                await session.append("turnip")
                assert ids(await awaited.search("turnip")) == ids(await session.search("turnip")) == ["bed0"]
                raise GivingUp
        assert await awaited.search("turnip") == []
