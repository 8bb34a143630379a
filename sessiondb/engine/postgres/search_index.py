"""The search index of a PostgreSQL store: tables in its schema, with a GIN index of each value's words.

It keeps no positions, since a `tsvector` has room for only a few. So it narrows a phrase as it would its words.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from sessiondb.engine.search_index import (
    ANY_WORD,
    INDEXES,
    TABLES,
    Phrase,
    SearchIndex,
    Terms,
    failing_as_index,
)
from sessiondb.engine.transaction import Savepoint, Transaction
from sessiondb.errors import CorruptError
from sessiondb.system.interrupts import ending_with

T = TypeVar("T")

ALL_TABLES = {**TABLES, "search_words": "(number {key}, words tsvector NOT NULL)"}
_DROP = f"DROP TABLE IF EXISTS {', '.join(ALL_TABLES)}"
_COUNT = f"SELECT count(to_regclass(name)) FROM unnest(string_to_array('{' '.join(ALL_TABLES)}', ' ')) AS name"
# It lets readers in. Unlike an advisory lock it is no query, so the transaction's snapshot is taken after it.
_ONE_AT_A_TIME = "LOCK TABLE search_state IN EXCLUSIVE MODE"
_LONGEST_WORD, _LARGEST_VECTOR = 200, 1_000_000  # a lexeme must be under 2 kB, and all of a vector's under 1 MiB


class _Gin(SearchIndex):
    """The index's tables, in a transaction on the store."""

    def add(self, values: Sequence[tuple[int, str]]) -> None:
        distinct = (" ".join({word[:_LONGEST_WORD] for word in words.split()}) for _, words in values)
        self.execute(
            "INSERT INTO search_words SELECT CAST(number AS bigint), array_to_tsvector(string_to_array(words, ' ')) "
            "FROM unnest(string_to_array(?, ','), string_to_array(?, ',')) AS new (number, words) "
            "ON CONFLICT (number) DO UPDATE SET words = excluded.words",
            ",".join(str(number) for number, _ in values),
            ",".join(words if len(words.encode()) < _LARGEST_VECTOR else ANY_WORD for words in distinct),
        )

    def forget(self, low: int, high: int) -> bool:
        self.execute("DELETE FROM search_words WHERE number BETWEEN ? AND ?", low, high)
        return True

    def matching(self, terms: Terms, limit: int) -> list[int]:
        query = " & ".join(f"({' | '.join(map(_all_words, set(term)))})" for term in terms)
        sql = "SELECT number FROM search_words WHERE words @@ CAST(? AS tsquery) LIMIT ?"
        return sorted(number for (number,) in self.all(sql, f"{query} | '{ANY_WORD}'", limit))


class _Host(Protocol):
    """What the index needs of its engine."""

    def write_beside(self, work: Callable[[Transaction], T], lock: str, isolation: str) -> T: ...
    def lock_number(self, *name: str) -> int: ...


class IndexTables:
    """Where the index is kept. It takes none of the store's locks, so no writer waits for it."""

    def __init__(self, engine: _Host) -> None:
        self._engine = engine

    def read(self, tx: Transaction, work: Callable[[SearchIndex], T]) -> T:
        def steps() -> T:
            savepoint.begin()
            return work(_Gin(tx.connection))

        savepoint = Savepoint(tx)  # always rolled back: after a failure the transaction goes on, and it keeps no lock
        return ending_with(savepoint.end, steps)

    def update(self, work: Callable[[Transaction, SearchIndex], T]) -> T:
        with failing_as_index():
            try:
                return self._step(work)
            except CorruptError:
                self._change_tables(_create)
                return self._step(work)

    def remove(self) -> None:
        with failing_as_index():
            self._change_tables(lambda tx: tx.all(_COUNT)[0][0] and tx.execute(_DROP))

    def _step(self, work: Callable[[Transaction, SearchIndex], T]) -> T:
        return self._engine.write_beside(lambda tx: work(tx, _Gin(tx.connection)), _ONE_AT_A_TIME, "REPEATABLE READ")

    def _change_tables(self, work: Callable[[Transaction], object]) -> None:
        lock = f"SELECT pg_advisory_xact_lock({self._engine.lock_number('search')})"
        self._engine.write_beside(work, lock, "READ COMMITTED")


def _create(tx: Transaction) -> None:
    if tx.all(_COUNT)[0][0] < len(ALL_TABLES):
        tx.execute(_DROP)
        for name, columns in ALL_TABLES.items():
            tx.execute(f"CREATE TABLE {name} {columns.format(key='BIGINT PRIMARY KEY')}")
        for statement in (*INDEXES, "CREATE INDEX search_words_gin ON search_words USING gin (words)"):
            tx.execute(statement)


def _all_words(phrase: Phrase) -> str:
    """No word has a quotation mark or a backslash."""
    words = " & ".join(f"'{word[:_LONGEST_WORD]}'" for word in phrase.words)
    return f"({words}{':*' if phrase.is_prefix else ''})"
