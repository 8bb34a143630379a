"""Whatever other processes write, a search finds what a plain scan finds, and the index changes no answer."""

import random
from collections import Counter
from pathlib import Path

import pytest

from sessiondb import ANY
from sessiondb.search import index, ranking
from tests.support import ROOT
from tests.support.gardening import SCOPES, Gardener, any_query, as_typed, matching, values_of
from tests.support.searching import delete_index, index_parts

pytestmark = pytest.mark.every_engine

ROUNDS = 40
GARDENER = """
    from tests.support.gardening import Gardener
    gardener = Gardener(connect(durability="normal"), int(args[0]))
    while True:
        say([gardener.work() for _ in range(hear())])
"""


def compare_with_a_scan(db, terms, sessions, *, exact):
    """Returns how many values match."""
    query = as_typed(terms)
    expected = {name: matching(values, terms, exact=exact) for name, (_, values) in sessions.items()}
    best = db.search(query, limit=None, exact=exact)
    assert sorted((hit.scope, hit.id) for hit in best) == sorted(name for name in expected if expected[name][0]), query
    assert [hit.complete for hit in best] == sorted((expected[hit[:2]][1] for hit in best), reverse=True), query
    for name, (session, _) in sessions.items():
        hits, (places, is_complete) = session.search(query, limit=None, exact=exact), expected[name]
        assert Counter((hit.entry, hit.page) for hit in hits) == Counter(places), (query, name)
        assert all(hit.complete == is_complete for hit in hits), (query, name)
        assert all(hit in hits for hit in best if hit[:2] == name), (query, name)
    return sum(len(places) for places, _ in expected.values())


def any_options(chance):
    labels = chance.choice([None, None, {"title": ANY}, {"tag": None}])
    return {"scope": chance.choice([None, None, *SCOPES]), "labels": labels, "limit": chance.choice([None, 1, 2, 20])}


@pytest.mark.parametrize("seed", [1, 2])
def test_a_search_finds_what_a_scan_finds(db, connect, crew, target, tmp_path, monkeypatch, seed):
    if seed % 2:  # so that a small store is treated as a large one is
        monkeypatch.setattr(index, "BYTES_PER_STEP", 2_500)
        monkeypatch.setattr(index, "FEW", 2)
        monkeypatch.setattr(ranking, "_MOST_VALUES", 5)
        monkeypatch.setattr(ranking, "_LOOKED_AT_CLOSELY", 2)
    chance, reader = random.Random(seed), connect(readonly=True)
    gardeners = [crew.start(GARDENER, seed * 10 + number, cwd=ROOT) for number in range(2)]
    changes, matches = [], 0
    for round in range(ROUNDS):
        changes += chance.choice(gardeners).ask(chance.randint(1, 8))
        terms, options = any_query(chance), any_options(chance)
        query = as_typed(terms)
        behind = reader.search(query, **options)  # with the index as the last round left it
        assert db.search(query, **options) == behind, (round, query, options)
        allowed = {(each.scope, each.id) for each in db.list(scope=options["scope"], labels=options["labels"])}
        unlimited = db.search(query, **{**options, "limit": None})
        assert behind == unlimited[: options["limit"]], (round, query, options)
        assert {hit[:2] for hit in unlimited} == {hit[:2] for hit in db.search(query, limit=None)} & allowed
        sessions = {(each.scope, each.id): (each, values_of(each)) for each in db.list()}
        matches += compare_with_a_scan(db, terms, sessions, exact=False)
        matches += compare_with_a_scan(db, any_query(chance), sessions, exact=True)
        if isinstance(target, Path) and round % 5 == 0:
            db.backup(copy := tmp_path / f"copy{round}.db")
            assert connect(copy, readonly=True).search(query, **options) == behind, (round, query, options)
    asked = [(as_typed(any_query(chance)), any_options(chance)) for _ in range(30)]
    indexed = [db.search(query, **options) for query, options in asked]
    delete_index(target)
    scanner = connect(readonly=True)
    assert [scanner.search(query, **options) for query, options in asked] == indexed
    assert index_parts(target) == []
    assert set(changes) == {change.__name__ for change in Gardener(db, 0).changes} and matches > 2 * ROUNDS


def test_the_index_changes_no_answer_among_many_matches(db, connect):
    gardener = Gardener(db, 0)
    with db.transaction():
        for number in range(30):
            db.create(str(number)).extend([f"sown {gardener.text()}" for _ in range(40 if number else 300)])

    def hits(store):
        searched = store, store.get("0")
        return [
            each.search(query, limit=limit)
            for each in searched
            for query in ("sown", "tom*", "sown barley seed")
            for limit in (1, 20)
        ]

    assert hits(connect(readonly=True)) == hits(db)
