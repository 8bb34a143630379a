"""What the layers above ask of a search index, which each engine keeps in its own way.

It is derived from the store, so it is outside the schema's revisions: it is made on demand, and dropped at any doubt.
"""

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from sessiondb.engine.transaction import Connection, Row, Transaction
from sessiondb.errors import CorruptError, SessionDBError

T = TypeVar("T")

# The record of what the index holds; rows/search.py explains it. Each engine adds `search_words`.
TABLES = {
    "search_state": "(made_for TEXT NOT NULL, generation TEXT NOT NULL, last_number BIGINT, size BIGINT, waste BIGINT)",
    "search_blocks": "(number {key}, summary TEXT NOT NULL)",
    "search_sessions": "(key {key}, uid TEXT, revision BIGINT, updated_at BIGINT, family BIGINT)",
    "search_runs": "(run {key}, family BIGINT, top BIGINT, top_stamp TEXT, size BIGINT)",
    "search_values": "(number {key}, session_key BIGINT, page TEXT, stamp TEXT, size BIGINT)",
}
INDEXES = (
    "CREATE INDEX search_runs_by_family ON search_runs (family)",
    "CREATE INDEX search_values_by_session ON search_values (session_key)",
)
# Stands for all the words of a value that could not be indexed. The tokenizer makes no word of this character.
ANY_WORD = "\ufffd"


class Phrase(NamedTuple):
    """Consecutive words, of which the last may be only the start of one."""

    words: tuple[str, ...]
    is_prefix: bool


Terms = Sequence[Sequence[Phrase]]  # a value must have, of each term, any one phrase


class UnusableIndex(Exception):
    """The index cannot be used now, as for want of room or permission. It never reaches a user."""


class BadIndex(UnusableIndex):
    """The index is damaged or outdated, and must be made again."""


class SearchIndex(abc.ABC):
    """An index inside a transaction: the words of values, by number, and the tables that say which it has."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def all(self, sql: str, *parameters: object) -> list[Row]:
        with failing_as_index():
            return self._connection.query(sql, parameters)

    def execute(self, sql: str, *parameters: object) -> None:
        with failing_as_index():
            self._connection.execute(sql, parameters)

    @abc.abstractmethod
    def add(self, values: Sequence[tuple[int, str]]) -> None:
        """Each a number and its words, in the order of the numbers."""

    @abc.abstractmethod
    def forget(self, low: int, high: int) -> bool:
        """Remove the words of those numbers. False if they stay, as waste."""

    @abc.abstractmethod
    def matching(self, terms: Terms, limit: int) -> list[int]:
        """In order, the numbers whose values have the terms, and perhaps others. Any `limit` of them."""


class IndexHome(Protocol):
    """Where an engine keeps its index. Each method may raise `UnusableIndex`."""

    def read(self, tx: Transaction, work: Callable[[SearchIndex], T]) -> T:
        """The index may be older or newer than what `tx` sees."""

    def update(self, work: Callable[[Transaction, SearchIndex], T]) -> T:
        """One at a time, each on a later snapshot of the store than the last. It makes the index if there is none."""

    def remove(self) -> None: ...


@contextlib.contextmanager
def failing_as_index() -> Iterator[None]:
    try:
        yield
    except CorruptError as error:
        raise BadIndex(str(error)) from error
    except (SessionDBError, OSError) as error:
        raise UnusableIndex(str(error)) from error
