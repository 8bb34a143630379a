"""The search index of a SQLite store: FTS5, in a file of its own so that no writer of the store waits or fails for it.

The file is opened, used and closed inside a gate of its own. So it can be removed at any time, and as a step takes
its snapshot of the store inside that gate too, no step brings back what was deleted before a removal.
"""

import contextlib
import os
import pathlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from sessiondb.engine.base import Engine
from sessiondb.engine.search_index import (
    INDEXES,
    MARKS,
    TABLES,
    BadIndex,
    Need,
    Phrase,
    SearchIndex,
    UnusableIndex,
    failing_as_index,
    numbers_in,
)
from sessiondb.engine.sqlite.connection import Driver, SqliteConnection, file_uri
from sessiondb.engine.sqlite.gate import Gate
from sessiondb.engine.sqlite.pace import Pace
from sessiondb.engine.sqlite.store_files import SEARCH_SUFFIX
from sessiondb.engine.transaction import Transaction
from sessiondb.errors import StorageError
from sessiondb.system import atfork, callers, files
from sessiondb.system.interrupts import Steps, ending_with
from sessiondb.system.unpooled import UnpooledDriver

T = TypeVar("T")

# No copy of the text, which would make it five times the size. `ascii` only splits at the spaces that we put in.
_WORDS = f"""CREATE VIRTUAL TABLE search_words
    USING fts5(words, content='', columnsize=0, tokenize="ascii tokenchars '{"".join(MARKS)}'")"""
# Each step adds a segment, and merging them four at a time would rewrite every word five times.
_FEWER_MERGES = "INSERT INTO search_words (search_words, rank) VALUES ('automerge', 8)"

_PLAIN_TABLES = [f"CREATE TABLE {name} {columns.format(key='INTEGER PRIMARY KEY')}" for name, columns in TABLES.items()]

_unusable_here: set[str] = set()


class _Driver(UnpooledDriver, Driver):
    """The driver of a `_Connection`."""


class _Connection(SqliteConnection, atfork.Hooks):
    """A connection to an index. A child that inherits it open inherits SQLite's record of its locks, and so scans."""

    _is_open = False

    def __init__(self, path: str, mode: str) -> None:
        atfork.Hooks.__init__(self)
        with atfork.in_sqlite:
            super().__init__(f"{file_uri(path) if path else 'file:'}?mode={mode}", path, _Driver)
            self._is_open = True

    def close(self) -> None:
        with atfork.in_sqlite:
            self._is_open = False
            super().close()

    def after_fork(self) -> None:
        if self._is_open:
            _unusable_here.add(self.location)
            self.disown()


class _Fts5(SearchIndex):
    """An open index file."""

    def __init__(self, connection: SqliteConnection) -> None:
        super().__init__(connection)
        self._added: list[tuple[int, str]] = []

    def add(self, values: Sequence[tuple[int, str]]) -> None:
        self._added += values

    def insert_added(self) -> None:
        """Half of a step's work. It needs no snapshot of the store, whose WAL can so start over meanwhile."""
        with failing_as_index():
            for value in self._added:
                self._connection.execute("INSERT INTO search_words (rowid, words) VALUES (?, ?)", value)

    def forget(self, low: int, high: int) -> bool:
        return False  # without the text, FTS5 can do that only from SQLite 3.43

    def matching(self, needs: Sequence[Need]) -> list[int]:
        query = " AND ".join(f"({' OR '.join(map(_phrase, need))})" for need in needs)
        # As one text, in a third of the time that rows take.
        [(numbers,)] = self.all("SELECT group_concat(rowid) FROM search_words WHERE search_words MATCH ?", query)
        return numbers_in(numbers)


class IndexFile:
    """Where the index is kept."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._path = engine.location + SEARCH_SUFFIX
        # FTS5 cannot tell if its words have been overwritten. The seal says how we left the file, so that we can.
        self._seal = pathlib.Path(self._path + "-seal")

    def read(self, tx: Transaction, work: Callable[[SearchIndex], T]) -> T:
        if not os.path.lexists(self._path):
            raise BadIndex("there is no index")
        return self._in_gate(lambda: self._with_index("ro" if self._engine.settings.readonly else "rw", work))

    def update(self, work: Callable[[Transaction, SearchIndex], T]) -> T:
        def in_gate() -> T:
            with failing_as_index():
                if not os.path.lexists(self._path):
                    self._remove_files()
                    files.create(self._path, self._engine.location)
            return self._with_index("rw", step)

        def step(index: _Fts5) -> T:
            with self._unsealed(index):
                if not index.all("SELECT 1 FROM sqlite_master"):
                    _create_tables(index)
                result = self._engine.read(lambda tx: work(tx, index))
                index.insert_added()
            return result

        return atfork.awaited(lambda: self._in_gate(in_gate))

    def remove(self) -> None:
        if os.path.lexists(self._path) or os.path.lexists(self._path + "-journal"):
            with failing_as_index():
                self._in_gate(self._remove_files)

    def _remove_files(self) -> None:
        for suffix in ("", "-journal", "-seal"):
            files.remove(self._path + suffix)

    def _in_gate(self, work: Callable[[], T]) -> T:
        def entered() -> T:
            with failing_as_index():
                if not gate.enter(caller, self._engine.deadline()):
                    raise UnusableIndex("another search kept the index for longer than the timeout")
            return work()

        gate, caller = Gate(self._path, Pace(overlaps=False), self._engine.location), callers.current()
        return ending_with(gate.close, lambda: ending_with(lambda: gate.leave(caller), entered))

    def _with_index(self, mode: str, work: Callable[[_Fts5], T]) -> T:
        if self._path in _unusable_here:
            raise UnusableIndex("the index was in use when this process was forked")
        with failing_as_index():
            sealed = self._seal.read_bytes() if self._seal.is_file() else b""
            if sealed not in (b"", self._look()) or os.path.islink(self._path) or not os.path.isfile(self._path):
                raise BadIndex("something else has changed the index")
            connection = _Connection(self._path, mode)
        return ending_with(connection.close, lambda: work(_Fts5(connection)))

    @contextlib.contextmanager
    def _unsealed(self, index: SearchIndex) -> Steps[None]:
        """A transaction. If it fails or is killed there is no seal, and SQLite's journal keeps the earlier steps."""
        with failing_as_index():
            files.remove(str(self._seal))
        for statement in ("PRAGMA auto_vacuum=FULL", "PRAGMA synchronous=NORMAL", "BEGIN IMMEDIATE"):
            index.execute(statement)
        yield
        index.execute("COMMIT")
        with failing_as_index():
            files.create(str(self._seal), self._engine.location)
            self._seal.write_bytes(self._look())

    def _look(self) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            found = os.stat(self._path)
            return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}".encode()
        return b"missing"


def _create_tables(index: SearchIndex) -> None:
    if not index.all("SELECT 1 WHERE sqlite_compileoption_used('ENABLE_FTS5')"):
        raise UnusableIndex("this Python's SQLite was built without FTS5")
    for statement in (*_PLAIN_TABLES, *INDEXES, _WORDS, _FEWER_MERGES):
        index.execute(statement)


def with_scratch_index(work: Callable[[SearchIndex], T]) -> T:
    """An empty index with no words, for one job. SQLite moves it to a file with no name if it outgrows its cache."""

    def steps() -> T:
        for statement in ("BEGIN", *_PLAIN_TABLES, *INDEXES):
            index.execute(statement)
        return work(index)

    index = _Fts5(connection := _Connection("", "rwc"))
    try:
        return ending_with(connection.close, steps)
    except UnusableIndex as error:
        raise StorageError(f"a temporary file failed: {error}") from error


def _phrase(phrase: Phrase) -> str:
    """No word has a quotation mark."""
    return f'"{" ".join(phrase.words)}"{"*" if phrase.is_prefix else ""}'
