"""Statements over psycopg's libpq layer. Through its cursors an append took the client half as long again."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import errors, generators
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int8BinaryDumper

from sessiondb.engine.transaction import Row

_FINE = (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK)


class Wire:
    """Sends statements and decodes rows. On a direct connection it prepares each statement once."""

    def __init__(self, driver: psycopg.Connection[Any]) -> None:
        driver.adapters.register_dumper(int, Int8BinaryDumper)  # one prepared statement for every size
        self._driver, self._libpq = driver, driver.pgconn
        self._transformer = Transformer(driver)
        self._prepared: dict[tuple[str, object], bytes] = {}
        self._numbers = itertools.count()
        self.may_prepare = False

    def run(self, sql: str, parameters: Sequence[object]) -> PGresult:
        transformer = self._transformer
        dumped = transformer.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        types, formats = transformer.types, transformer.formats
        if not self.may_prepare:
            self._libpq.send_query_params(_numbered(sql), dumped, types, formats, Format.BINARY)
            return self._result()
        name = self._prepared.get((sql, types))
        if name is None:
            name = b"sessiondb_%d" % next(self._numbers)
            self._libpq.send_prepare(name, _numbered(sql), types)
            self._result()
            self._prepared[sql, types] = name
        self._libpq.send_query_prepared(name, dumped, formats, Format.BINARY)
        return self._result()

    def script(self, sql: str) -> PGresult:
        """Several statements in one round trip. Returns the result of the last."""
        self._libpq.send_query(sql.encode())
        return self._result()

    def rows(self, result: PGresult) -> list[Row]:
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def _result(self) -> PGresult:
        results: list[PGresult] = self._driver.wait(generators.execute(self._libpq))
        for result in results:
            if result.status not in _FINE:
                raise errors.error_from_result(result)
        return results[-1]


@functools.lru_cache(512)
def _numbered(sql: str) -> bytes:
    """No statement of ours has a question mark other than a placeholder."""
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
