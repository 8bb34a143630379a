"""Statements in batches, each batch one round trip, by libpq's pipeline mode.

It uses `psycopg.pq`. psycopg's own pipeline writes each statement to the socket by itself, and through its cursors an
append took the client half as long again.
"""

import functools
import itertools
import re
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int8BinaryDumper
from psycopg.waiting import Wait

from sessiondb.engine.transaction import Row

Receiver = Callable[[list[Row]], object]

_FINE = (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK)
_ONE_WRITE = 8192  # libpq begins to send once it has this many bytes
_FRAMING = 128  # about what a statement takes beside its values
_FULL_BATCH = 256 * 1024


class _Statement(NamedTuple):
    """A statement that waits to be sent."""

    sql: str
    values: Sequence[Buffer | None] | None  # None if it is not worth preparing
    types: tuple[int, ...] | None
    formats: Sequence[Format] | None
    size: int
    receiver: Receiver | None


class Wire:
    """Queues statements, sends them and decodes rows. On a direct connection it prepares each statement once."""

    def __init__(self, driver: psycopg.Connection[Any]) -> None:
        driver.adapters.register_dumper(int, Int8BinaryDumper)  # one prepared statement for every size
        self._driver, self._libpq = driver, driver.pgconn
        self._transformer = Transformer(driver)
        self._prepared: dict[tuple[str, object], bytes] = {}
        self._numbers = itertools.count()
        self.may_prepare = False
        self.queued: list[_Statement] = []
        self._queued_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._queued_bytes > _FULL_BATCH

    def queue(self, sql: str, parameters: Sequence[object] | None, receiver: Receiver | None = None) -> None:
        if parameters is None:
            statement = _Statement(sql, None, None, None, _FRAMING, receiver)
        else:
            transformer = self._transformer
            values = transformer.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
            size = _FRAMING + sum(map(len, filter(None, values)))
            statement = _Statement(sql, values, transformer.types, transformer.formats, size, receiver)
        self._queued_bytes += statement.size
        self.queued.append(statement)

    def discard(self) -> None:
        self.queued, self._queued_bytes = [], 0

    def send(self) -> PGresult:
        """Send what is queued, and return the last result. The first failure is raised, and the rest is not done."""
        for statement, result in self._driver.wait(self._exchange()):
            if result.status not in _FINE:
                raise errors.error_from_result(result)
            if statement.receiver:
                statement.receiver(self.rows(result))
        return result

    def rows(self, result: PGresult) -> list[Row]:
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def _exchange(self) -> Generator[Wait, object, list[tuple[_Statement, PGresult]]]:
        """For the driver's `wait`. Cut short, it leaves pipeline mode on, which marks the connection as lost."""
        libpq, batch = self._libpq, self.queued
        libpq.enter_pipeline_mode()
        self.discard()
        awaited = self._write(batch)
        while libpq.flush():
            yield Wait.RW
            libpq.consume_input()
        answers: list[tuple[_Statement, PGresult]] = []
        try:
            for statement, is_preparation in awaited:
                result = yield from self._next_result()
                if statement and is_preparation and result.status not in _FINE:
                    del self._prepared[statement.sql, statement.types]
                if statement:
                    answers.append((statement._replace(receiver=None) if is_preparation else statement, result))
        except psycopg.OperationalError:
            if all(result.status in _FINE for _, result in answers):  # else the server has said why it hung up
                raise
        else:
            libpq.exit_pipeline_mode()
        return answers

    def _write(self, batch: list[_Statement]) -> list[tuple[_Statement | None, bool]]:
        """Returns what each result will be of: a statement or its preparation, or with None a sync point.

        The server times a quiet client only from a sync point to the end of the next message. So there is one before
        any values that may not leave in the same write, or a client that stopped among them would keep its locks.
        """
        libpq, unsynced = self._libpq, 0
        awaited: list[tuple[_Statement | None, bool]] = []

        def sync() -> None:
            libpq.pipeline_sync()
            awaited.append((None, False))

        for statement in batch:
            sql, values, types, formats, size, _ = statement
            is_prepared = self.may_prepare and values is not None
            if is_prepared and (sql, types) not in self._prepared:
                name = self._prepared[sql, types] = b"sessiondb_%d" % next(self._numbers)
                libpq.send_prepare(name, _numbered(sql), types)
                awaited.append((statement, True))
                unsynced = _ONE_WRITE
            if unsynced and unsynced + size > _ONE_WRITE:
                sync()
                unsynced = 0
            if is_prepared:
                libpq.send_query_prepared(self._prepared[sql, types], values, formats, Format.BINARY)
            else:
                libpq.send_query_params(
                    _numbered(sql) if values else sql.encode(), values, types, formats, Format.BINARY
                )
            awaited.append((statement, False))
            unsynced += size
        sync()
        return awaited

    def _next_result(self) -> Generator[Wait, object, PGresult]:
        libpq = self._libpq
        for _ in range(2):  # a None ends the results of the statement before
            while libpq.is_busy():
                yield Wait.R
                libpq.consume_input()
            if result := libpq.get_result():
                return result
        raise psycopg.OperationalError("the connection is lost")


@functools.lru_cache(512)
def _numbered(sql: str) -> bytes:
    """No statement of ours has a question mark other than a placeholder."""
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
