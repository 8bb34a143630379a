"""The search index of a PostgreSQL store: tables in its schema, with a GIN index of each value's words.

GIN keeps no positions, so the table has the words themselves, in which the server looks for a phrase.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from sessiondb.engine.search_index import INDEXES, TABLES, Need, Phrase, SearchIndex, failing_as_index, numbers_in
from sessiondb.engine.transaction import Savepoint, Transaction
from sessiondb.errors import CorruptError
from sessiondb.system.interrupts import ending_with

T = TypeVar("T")

ALL_TABLES = {**TABLES, "search_words": "(number {key}, is_large BOOLEAN NOT NULL, words TEXT NOT NULL)"}
_LISTED = ", ".join(ALL_TABLES)
# Those that there are, and whether this role may drop each.
_EXISTING = f"""SELECT relname, pg_has_role(relowner, 'USAGE') FROM unnest(string_to_array('{_LISTED}', ', ')) AS name
    JOIN pg_class ON oid = to_regclass(name)"""
# Whoever may read or change the entries may do so here, and so can search, and erase.
_SHARE = f"""DO $$ DECLARE granted record; BEGIN
  FOR granted IN SELECT a.* FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = CAST('entries' AS regclass) LOOP
    EXECUTE 'GRANT ' || granted.privilege_type || ' ON {_LISTED} TO '
      || CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(granted.grantee)) END;
  END LOOP;
END $$"""
# It lets readers in. Unlike an advisory lock it is no query, so the transaction's snapshot is taken after it.
_ONE_AT_A_TIME = "LOCK TABLE search_state IN EXCLUSIVE MODE"

# A value with more distinct words than a vector can hold has only "*", and each search looks through its text.
_LARGEST_VECTOR = 1_000_000
_VECTOR = "array_to_tsvector(string_to_array(CASE WHEN is_large THEN '*' ELSE btrim(words) END, ' '))"


class _Gin(SearchIndex):
    """The index's tables, in a transaction on the store."""

    def add(self, values: Sequence[tuple[int, str]]) -> None:
        self.execute(
            "INSERT INTO search_words SELECT CAST(number AS bigint), CAST(is_large AS boolean), words FROM "
            "unnest(string_to_array(?, ','), string_to_array(?, ','), string_to_array(?, ',')) "
            "AS new (number, is_large, words)",
            ",".join(str(number) for number, _ in values),
            ",".join(str(_is_large(words)) for _, words in values),
            ",".join(words for _, words in values),
        )

    def forget(self, low: int, high: int) -> bool:
        self.execute("DELETE FROM search_words WHERE number BETWEEN ? AND ?", low, high)
        return True

    def matching(self, needs: Sequence[Need]) -> list[int]:
        query = " & ".join(f"({' | '.join(map(_all_words, need))})" for need in needs)
        phrases = [phrase for need in needs for phrase in need]
        test = " AND ".join(f"({' OR '.join(['strpos(words, ?) > 0'] * len(need))})" for need in needs)
        if all(len(phrase.words) == 1 for phrase in phrases):
            test = f"(NOT is_large OR {test})"
        sql = f"SELECT string_agg(CAST(number AS text), ',') FROM search_words WHERE {_VECTOR} @@ CAST(? AS tsquery)"
        [(numbers,)] = self.all(f"{sql} AND {test}", f"{query} | '*'", *(phrase.text for phrase in phrases))
        return numbers_in(numbers)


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
            index = _Gin(tx.connection)
            index.execute("SET LOCAL work_mem = '64MB'")  # with less, the server may make a common word's vectors again
            return work(index)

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
            self._change_tables(_empty)

    def _step(self, work: Callable[[Transaction, SearchIndex], T]) -> T:
        return self._engine.write_beside(lambda tx: work(tx, _Gin(tx.connection)), _ONE_AT_A_TIME, "REPEATABLE READ")

    def _change_tables(self, work: Callable[[Transaction], object]) -> None:
        lock = f"SELECT pg_advisory_xact_lock({self._engine.lock_number('search')})"
        self._engine.write_beside(work, lock, "READ COMMITTED")


def _create(tx: Transaction) -> None:
    if len(tx.all(_EXISTING)) < len(ALL_TABLES):
        _make_again(tx)


def _empty(tx: Transaction) -> None:
    """The tables stay, as a role that may only change rows could not make them."""
    existing: dict[str, bool] = dict(tx.all(_EXISTING))
    if existing and all(existing.values()):
        _make_again(tx)
    else:
        if "search_state" in existing:
            tx.execute(_ONE_AT_A_TIME)
        for name in existing:
            tx.execute(f"DELETE FROM {name}")


def _make_again(tx: Transaction) -> None:
    tx.execute(f"DROP TABLE IF EXISTS {_LISTED}")
    for name, columns in ALL_TABLES.items():
        tx.execute(f"CREATE TABLE {name} {columns.format(key='BIGINT PRIMARY KEY')}")
    for statement in (*INDEXES, f"CREATE INDEX search_words_gin ON search_words USING gin ({_VECTOR})", _SHARE):
        tx.execute(statement)


def _is_large(words: str) -> bool:
    return len(words) * 4 > _LARGEST_VECTOR and len(" ".join(set(words.split())).encode()) > _LARGEST_VECTOR


def _all_words(phrase: Phrase) -> str:
    """No word has a quotation mark or a backslash."""
    words = " & ".join(f"'{word}'" for word in phrase.words)
    return f"({words}{':*' if phrase.is_prefix else ''})"
