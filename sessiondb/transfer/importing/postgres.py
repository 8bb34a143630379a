"""Reads other programs' tables on a PostgreSQL server. Messages name it without its password."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from sessiondb.engine.postgres.address import Address
from sessiondb.engine.postgres.connection import PostgresConnection
from sessiondb.errors import SessionDBError
from sessiondb.transfer.report import Unreadable

_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 30, 600


class Server:
    """A connection that only reads, in snapshots. The URL's `schema`, if it has one, says where the tables are."""

    def __init__(self, address: Address) -> None:
        self._address = address
        with _failing_as_input():
            self._connection = PostgresConnection(address, time.monotonic() + _SECONDS_TO_CONNECT)
        self._connection.expect_answers_within(_SECONDS_TO_ANSWER)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        with _failing_as_input():
            self._connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if self._address.names_a_schema:
                self._connection.execute(f'SET LOCAL search_path = "{self._address.schema}"')
        try:
            yield
        finally:
            with contextlib.suppress(SessionDBError):
                self._connection.execute("ROLLBACK")

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        with _failing_as_input():
            return self._connection.query(sql, parameters)

    def has(self, table: str, *columns: str) -> bool:
        found = self.rows("SELECT CAST(attname AS text) FROM pg_attribute WHERE attrelid = to_regclass(?)", table)
        return {name for (name,) in found}.issuperset(columns)

    def close(self) -> None:
        self._connection.close()


@contextlib.contextmanager
def _failing_as_input() -> Iterator[None]:
    try:
        yield
    except SessionDBError as error:
        raise Unreadable(str(error)) from None
