"""That the server answers a search from its GIN index, and that any writer can empty that."""

import pytest

from sessiondb import Policy
from tests.support import ROOT, by_hand
from tests.support.docs import blocks
from tests.support.postgres import PASSWORD
from tests.support.proxy import pgbouncer
from tests.support.searching import answers, found, index_parts, plant, uses_index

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


@pytest.mark.parametrize("erase", ["scrub", "redact"])
def test_a_role_that_may_only_change_rows_leaves_no_erased_word(db, connect, postgres, target, erase):
    def rows_with(word):
        return [
            name for name in index_parts(target) if by_hand(target, f"SELECT 1 FROM {name} t WHERE t::text ~ ?", word)
        ]

    role, schema = f"writer_{erase}", target.rpartition("=")[2]
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    for privileges in blocks(ROOT / "docs/reference/postgresql.md", "sql")[1].splitlines():
        if privileges.endswith("writer;"):
            postgres.sql(privileges.replace("agents", schema).replace("reader, ", "").replace("writer", role))
    expected, writer = plant(db), connect(target.replace("tester", role))
    for _ in range(2):  # the second time, the owner has made the tables again
        db.create("leaky", labels={"title": "zebrafever"}).append("it is zebrafever")
        assert found(db, "zebrafever") == ["leaky"] and rows_with("zebrafever")
        if erase == "redact":
            writer.redact(Policy(redact={"illness": "zebrafever"}))
        else:
            writer.delete("leaky")
            writer.prune(scrub=True)
        assert rows_with("zebrafever") == []
        assert answers(writer) == expected and uses_index(writer, target)
        db.delete("leaky")
        db.prune(scrub=True)
