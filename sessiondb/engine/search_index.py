"""What the layers above ask of a search index, which each engine keeps in its own way.

It is derived from the store, so it is outside the schema's revisions: it is made on demand, and dropped at any doubt.
"""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from sessiondb.engine.transaction import Connection, Row, Transaction
from sessiondb.errors import CorruptError, SessionDBError

T = TypeVar("T")

# The record of what the index holds; rows/search.py explains it. Each engine adds `search_words`.
TABLES = {
    "search_state": "(made_for TEXT NOT NULL, generation TEXT NOT NULL, shelves BIGINT, size BIGINT, waste BIGINT)",
    "search_blocks": "(number {key}, summary TEXT NOT NULL)",
    "search_sessions": "(key {key}, uid TEXT, revision BIGINT, updated_at BIGINT, family BIGINT, covered TEXT)",
    "search_runs": "(shelf {key}, family BIGINT, run BIGINT, tool TEXT, parent BIGINT, top BIGINT, top_stamp TEXT, "
    "size BIGINT)",
    "search_values": "(shelf {key}, session_key BIGINT, name TEXT, stamp TEXT, size BIGINT)",
    # The tally of model calls; rows/usage.py explains it.
    "search_tally": "(made_for TEXT NOT NULL, generation TEXT NOT NULL)",
    "search_tallied": "(key {key}, uid TEXT, revision BIGINT, updated_at BIGINT, family BIGINT, tool TEXT, "
    "is_damaged BOOLEAN, has_calls BOOLEAN)",
    "search_calls": "(session_key BIGINT, digest BIGINT, age BIGINT, made_at BIGINT, model TEXT, calls BIGINT, "
    "input BIGINT, cache_read BIGINT, cache_write BIGINT, output BIGINT, reasoning BIGINT, cost BIGINT, "
    "counts BIGINT, PRIMARY KEY (session_key, digest))",
}
INDEXES = (
    "CREATE INDEX search_sessions_by_family ON search_sessions (family)",
    "CREATE INDEX search_runs_by_family ON search_runs (family)",
    "CREATE INDEX search_values_by_session ON search_values (session_key)",
    "CREATE INDEX search_tallied_by_family ON search_tallied (family)",
    "CREATE INDEX search_calls_by_digest ON search_calls (digest)",
    "CREATE INDEX search_calls_unsettled ON search_calls (session_key) WHERE counts IS NULL",
)
# Besides letters and digits, the words of a value have these: between two texts, and ahead of a stem or a family's key.
MARKS = BREAK, STEM, FAMILY = "|", "~", "#"


class Phrase(NamedTuple):
    """Consecutive words, of which the last may be only the start of one."""

    text: str  # as it stands among the words of a value: after a space, and unless it is a prefix before one

    @classmethod
    def of(cls, words: Iterable[str], *, is_prefix: bool = False) -> "Phrase":
        return cls(f" {' '.join(words)}{'' if is_prefix else ' '}")

    @property
    def words(self) -> list[str]:
        return self.text.split()

    @property
    def is_prefix(self) -> bool:
        return not self.text.endswith(" ")


Need = tuple[Phrase, ...]  # any one of them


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
    def matching(self, needs: Sequence[Need]) -> list[int]:
        """In order, the numbers of exactly those values that meet all the needs."""


class IndexHome(Protocol):
    """Where an engine keeps its index. Each method may raise `UnusableIndex`."""

    def read(self, tx: Transaction, work: Callable[[SearchIndex], T]) -> T:
        """The index may be older or newer than what `tx` sees."""

    def update(self, work: Callable[[Transaction, SearchIndex], T]) -> T:
        """One at a time, each on a later snapshot of the store than the last. It makes the index if there is none."""

    def remove(self) -> None: ...


def numbers_in(text: str | None) -> list[int]:
    """In order. They have commas between them."""
    return sorted(msgspec.json.decode(f"[{text or ''}]"))


@contextlib.contextmanager
def failing_as_index() -> Iterator[None]:
    try:
        yield
    except CorruptError as error:
        raise BadIndex(str(error)) from error
    except (SessionDBError, OSError) as error:
        raise UnusableIndex(str(error)) from error
