"""That the server answers a search from its GIN index."""

import pytest

from tests.support import by_hand
from tests.support.proxy import pgbouncer
from tests.support.searching import answers, found, plant, uses_index

pytestmark = pytest.mark.postgres_only


def test_the_planner_does_not_read_every_values_words(db, target):
    def scans():
        sql = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relid = to_regclass('search_words')"
        return db._core.read(lambda tx: tx.one(sql)[0])

    expected = plant(db)
    db.search("sown")
    by_hand(target, "ANALYZE search_words")  # left to itself, the planner would now read a table this small
    with db.snapshot():
        before = scans()
        assert found(db, "quince") == expected["quince"]
        assert scans() == before


def test_the_index_is_built_and_used_through_a_pooler(db, connect, postgres, target):
    expected = plant(db)
    with pgbouncer(postgres, target, backends=2) as url, connect(url) as pooled:
        assert answers(pooled) == expected
        assert uses_index(pooled, target)
