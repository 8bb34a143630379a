"""Which session comes first."""

import importlib

import pytest

from tests.support import ROOT, ids

pytestmark = pytest.mark.every_engine

FILLER = "and then some other words about the weather "


def said(text):
    return {"role": "user", "content": text}


def printed(text):
    return {"role": "user", "content": [{"type": "tool_result", "content": text}]}


def test_most_loosely_remembered_sessions_come_first_and_every_exact_text(db, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    places = importlib.import_module("relevance").remembered(db)
    assert places["loose"].count(1) >= 0.9 * len(places["loose"]) and None not in places["loose"]
    assert set(places["exact"]) == {1}


def test_an_old_session_with_the_query_for_a_title_beats_any_number_of_mentions(db):
    db.create("old", labels={"title": "Database migration"}).append(said("let us plan it"))
    with db.transaction():
        for number in range(60):
            db.create(f"new{number}").extend([said(f"{FILLER * 9} database {FILLER * 9} migration")] * 10)
    assert ids(db.search("database migration", limit=1)) == ["old"]


def test_sessions_with_all_the_words_come_before_those_with_some(db):
    db.create("all").extend([f"{FILLER * 30} {word}" for word in ("quince", "jelly", "recipe")])
    db.create("most", labels={"title": "quince jelly"}).extend(["quince jelly"] * 5)
    db.create("one").append("recipe")
    db.create("none").append(FILLER)
    hits = db.search("quince jelly recipe")
    assert [(hit.id, hit.complete) for hit in hits] == [("all", True), ("most", False), ("one", False)]
    assert db.search("quince jelly recipe", limit=2) == hits[:2]


def test_what_was_said_weighs_more_than_what_was_printed(db):
    db.create("said").extend([said("the quince is ripe"), printed("ok")])
    db.create("printed").extend([printed("the quince is ripe")] * 2)
    assert ids(db.search("quince")) == ["said", "printed"]


def test_a_rare_word_weighs_more_than_a_common_one(db):
    db.create("rare").append("quince")
    for number in range(5):
        db.create(f"common{number}").append("tomato")
    assert ids(db.search("tomato quince", limit=1)) == ["rare"]


def test_words_count_more_in_one_message_and_then_in_the_next(db):
    db.create("together").extend(["jelly quince", FILLER, FILLER])
    db.create("next").extend(["jelly", "quince", FILLER])
    db.create("apart").extend(["jelly", FILLER, "quince"])
    assert ids(db.search("quince jelly")) == ["together", "next", "apart"]


def test_an_errors_text_is_first_though_others_talk_of_its_words(db):
    error = "cannot read properties of undefined"
    entry = db.create("it").append(printed(f"{FILLER * 100} TypeError: {error} {FILLER * 100}"))
    for number in range(30):
        db.create(f"talk{number}").extend([said("undefined properties cannot be read")] * 3)
    first = db.search(error)[0]
    assert (first.id, first.entry) == ("it", entry.id) and error in first.snippet


def test_of_equals_the_one_written_last_is_first(connect, clock):
    db = connect(clock=clock)
    for id in "bac":
        clock.now += 1
        db.create(id).append("quince")
    assert ids(db.search("quince")) == ["c", "a", "b"]


def test_other_tenants_words_do_not_change_the_order(db):
    db.create("a", scope="ours").append("quince")
    db.create("b", scope="ours").append("tomato")
    before = db.search("quince tomato", scope="ours")
    for word in ("tomato", "quince"):
        for _ in range(20):
            db.create(scope=word).append(word)
        assert db.search("quince tomato", scope="ours") == before
