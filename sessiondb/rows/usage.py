"""The tally of model calls, which is kept in the search index, and the store's side of comparing that.

search_tally      one row: what the tally was made for
search_tallied    each session as it was when its family's calls were counted
search_calls      each call, once for each session that is the first of its family to see it
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from sessiondb.engine import Transaction
from sessiondb.engine.search_index import SearchIndex
from sessiondb.rows.columns import in_batches

QUARTER_HOUR = 15 * 60 * 10**6  # every time zone's days begin at a multiple
CALLS_PER_INSERT = 64
_SESSIONS_PER_QUERY = 1000
_TOKENS = ("input", "cache_read", "cache_write", "output", "reasoning")


class CallRow(NamedTuple):
    """A row of `search_calls`, less `counts`: 1 if the call counts for this session, else 0."""

    session_key: int
    digest: int  # of the call's key
    age: int  # of the session: of several that have a call, it counts for the one with the least
    made_at: int
    model: str
    calls: int  # 1, or 0 if it only keeps others from counting
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int
    cost: int | None  # in millionths of a millionth of a dollar


class Sum(NamedTuple):
    """The calls that count for one session, of one model, in one quarter of an hour."""

    session_key: int
    quarter: int
    model: str
    calls: int
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int
    unpriced: int
    cost: int  # of the others


class Tallied(NamedTuple):
    """What the tally knows of a session."""

    tool: str
    is_damaged: bool
    has_calls: bool  # its family has, even if they count for another session


_ADD = (
    "INSERT INTO search_calls VALUES {} ON CONFLICT (session_key, digest) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in ("calls", *_TOKENS, "cost"))
    + " WHERE excluded.output > search_calls.output"
)
_SUMS = (
    f"SELECT session_key, made_at / {QUARTER_HOUR}, model, count(*), {', '.join(f'sum({name})' for name in _TOKENS)}, "
    "count(*) - count(cost), coalesce(sum(cost / 1000000), 0), coalesce(sum(cost % 1000000), 0) "  # lest it overflow
    "FROM search_calls WHERE session_key IN ({}) AND counts = 1 AND made_at >= ? AND made_at < ? GROUP BY 1, 2, 3"
)
_OF_FAMILY = "session_key IN (SELECT key FROM search_tallied WHERE family = ?)"
_UNSETTLE = (
    "UPDATE search_calls SET counts = NULL "
    f"WHERE digest IN (SELECT digest FROM search_calls WHERE {_OF_FAMILY}) AND counts IS NOT NULL"
)
# Of the rows of one call, the one counts that has the whole of a growing reply, and then that of the oldest session.
_SETTLE = (
    "UPDATE search_calls AS c SET counts = CASE WHEN EXISTS "
    "(SELECT 1 FROM search_calls o WHERE o.digest = c.digest AND "
    "(o.calls, -o.output, o.age, o.session_key) < (c.calls, -c.output, c.age, c.session_key)) THEN 0 ELSE calls END "
    "WHERE counts IS NULL"
)


def made_for(index: SearchIndex) -> tuple[str, str] | None:
    """With a text that differs each time that the tally is begun."""
    return next(((purpose, generation) for purpose, generation in index.all("SELECT * FROM search_tally")), None)


def begin_again(index: SearchIndex, purpose: str, generation: str) -> None:
    for table in ("search_tally", "search_tallied", "search_calls"):
        index.execute(f"DELETE FROM {table}")
    index.execute("INSERT INTO search_tally VALUES (?, ?)", purpose, generation)


def changed_families(tx: Transaction, index: SearchIndex) -> list[int]:
    """Those with a session that is new, written or gone since it was tallied."""
    changed, after = set[int](), 0
    stamps = "SELECT key, uid, revision, updated_at, {} FROM {} WHERE key > ? "
    while True:
        sql = stamps.format("CAST(coalesce(family, key) AS BIGINT)", "sessions") + "ORDER BY key LIMIT ?"
        stored = tx.all(sql, after, _SESSIONS_PER_QUERY)
        last = stored[-1][0] if len(stored) == _SESSIONS_PER_QUERY and stored[-1][0] > after else 2**63 - 1
        tallied = index.all(stamps.format("family", "search_tallied") + "AND key <= ?", after, last)
        changed.update(row[4] for row in set(stored) ^ set(tallied))
        if (after := last) == 2**63 - 1:
            return sorted(changed)


def forget_family(index: SearchIndex, family: int) -> None:
    """Follow it with `settle`."""
    index.execute(_UNSETTLE, family)
    index.execute(f"DELETE FROM search_calls WHERE {_OF_FAMILY}", family)
    index.execute("DELETE FROM search_tallied WHERE family = ?", family)


def settle(index: SearchIndex, family: int) -> None:
    """Decide for which session each call counts that the family has, or had."""
    index.execute(_UNSETTLE, family)
    index.execute(_SETTLE)


def add_session(index: SearchIndex, stamp: tuple[int, str, int, int], family: int, known: Tallied) -> None:
    """`stamp` has its key, uid, revision and time."""
    index.execute("DELETE FROM search_tallied WHERE key = ?", stamp[0])  # as that of another family
    index.execute("INSERT INTO search_tallied VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *stamp, family, *known)


def add_calls(index: SearchIndex, rows: Sequence[CallRow]) -> None:
    """Of one that is there already, the greater output counts, at the first time."""
    marks = ", ".join([f"({', '.join('?' * len(CallRow._fields))}, NULL)"] * len(rows))
    index.execute(_ADD.format(marks), *(field for row in rows for field in row))


def tallied(index: SearchIndex, keys: Iterable[int]) -> dict[int, Tallied]:
    return {
        key: Tallied(tool, bool(is_damaged), bool(has_calls))
        for marks, batch in in_batches(keys)
        for key, tool, is_damaged, has_calls in index.all(
            f"SELECT key, tool, is_damaged, has_calls FROM search_tallied WHERE key IN ({marks})", *batch
        )
    }


def sums(index: SearchIndex, keys: Collection[int], since: int | None, until: int | None) -> Iterator[Sum]:
    times = 0 if since is None else since, 2**63 - 1 if until is None else until
    for marks, batch in in_batches(keys):
        for key, quarter, model, *numbers, whole, rest in index.all(_SUMS.format(marks), *batch, *times):
            yield Sum._make((key, quarter, model, *map(int, numbers), int(whole) * 1_000_000 + int(rest)))
