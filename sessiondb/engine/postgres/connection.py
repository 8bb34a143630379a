"""One PostgreSQL connection: our errors, and no wait without an end."""

import contextlib
import math
import os
import re
import socket
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg import errors, waiting
from psycopg.pq import PipelineStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from sessiondb.engine.postgres.address import Address
from sessiondb.engine.postgres.wire import Receiver, Wire
from sessiondb.engine.transaction import Row, inherited_in_use
from sessiondb.errors import BusyError, CorruptError, SessionDBError, StorageError
from sessiondb.system import callers, files

T = TypeVar("T")

_TICK = 0.05
_SHORTEST_SILENCE, _GRACE = 2.0, 0.5
_CANCEL_TIMEOUT = 1.0
_WORTH_WAITING_OUT = re.compile(
    "too many (clients|connections)|connection slots|no more connections|starting up|not yet accepting|in recovery mode"
)
# The server does not count a client as idle while it is sending it rows. These end one that has gone by then.
_WATCH_THE_SOCKET = (
    "tcp_user_timeout = '20s'",
    "tcp_keepalives_idle = 10",
    "tcp_keepalives_interval = 5",
    "tcp_keepalives_count = 2",
)
_ADVICE: dict[type[BaseException], str] = {
    errors.QueryCanceled: "if the role or the database has a statement_timeout, raise it",
    errors.InsufficientPrivilege: "grant the role that privilege",
    errors.ReadOnlySqlTransaction: "connect to the primary server to write",
    errors.IdleInTransactionSessionTimeout: "do not pause for long inside a transaction or a snapshot",
}


class ConnectionLost(StorageError):
    """The connection has ended. Before a transaction has done anything, this is worth one more try."""


class NoRoom(StorageError):
    """The server takes no connection for now: it is starting, or it, the role or the database is at its limit."""


class Cancelled(StorageError):
    """The server ended a statement, at a statement_timeout or because an administrator asked."""


class _Driver(psycopg.Connection[Row]):
    """psycopg's connection with a limit on each wait. libpq would wait for ever on a server that has gone silent."""

    longest_silence = math.inf
    cancellable = False

    def __del__(self, *_: Any) -> None:
        """No warning: a store need not be closed before exit, and a forked child must not close its parent's."""

    @property
    def is_mid_exchange(self) -> bool:
        libpq = self.pgconn
        return not self.closed and (
            libpq.transaction_status == TransactionStatus.ACTIVE or libpq.pipeline_status != PipelineStatus.OFF
        )

    def wait(self, gen: Generator[Any, Any, Any], interval: float = _TICK, *_: Any, **__: Any) -> Any:
        try:
            return waiting.wait(self._watched(gen), self.pgconn.socket, interval=_TICK)
        except BaseException as error:
            if self.is_mid_exchange:
                if not isinstance(error, errors.ConnectionTimeout):
                    # A backend that waits for a lock does not notice a closed socket, and would keep its place.
                    with contextlib.suppress(psycopg.Error, OSError):
                        self.cancel_safe(timeout=_CANCEL_TIMEOUT)
                self.close()  # in the middle of a statement; the server rolls back
            raise

    def _watched(self, gen: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        try:
            wanted, heard = next(gen), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.longest_silence:
                    raise errors.ConnectionTimeout("the server did not answer in time")
                elif self.cancellable and not callers.next_wait(math.inf):
                    raise errors.LockNotAvailable  # the task was cancelled
                wanted = gen.send(ready)
        except StopIteration as stop:
            return stop.value


class PostgresConnection:
    """A connection in autocommit mode, so that transactions begin only when we say."""

    byte_length = "octet_length({})"

    def __init__(self, address: Address, deadline: float) -> None:
        self._address = address
        self.location = address.location
        self.inherited = False
        self.driver = self._connect(deadline)
        self._wire = Wire(self.driver)
        self.last_heard = time.monotonic()
        self.is_direct = False  # and not through a pooler, where the next transaction may have another backend

    @property
    def in_transaction(self) -> bool:
        return self._status() == TransactionStatus.INTRANS

    @property
    def is_idle(self) -> bool:
        return self._status() == TransactionStatus.IDLE

    def expect_answers_within(self, timeout: float, *, cancellable: bool = False) -> None:
        """The server gets a little longer, so that it can say that a lock is busy."""
        self.driver.longest_silence = max(timeout + _GRACE, _SHORTEST_SILENCE)
        self.driver.cancellable = cancellable

    def set_up(self, settings: list[str]) -> None:
        """A direct connection gets `settings` for good."""
        [(backend, encoding)] = self.query("SELECT pg_backend_pid(), current_setting('server_encoding')")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StorageError(f"{self.location!r} has the encoding {encoding}; use a database in UTF8")
        if backend == self.driver.info.backend_pid:  # a pooler makes up the pid that it announces
            for setting in (*_WATCH_THE_SOCKET, *settings):
                self.defer(f"SET {setting}")
            self.flush()
            # From the first use: a client that hangs between a statement and its values does not count as idle either.
            self.is_direct = self._wire.may_prepare = True

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        self._guarded(self._wire.queue, sql, parameters)
        return self._wire.rows(self._send())

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        self._guarded(self._wire.queue, sql, parameters or None)
        return self._send().command_tuples or 0

    def insert(self, sql: str, parameters: Sequence[object]) -> int:
        return int(self.query(sql + " RETURNING key", parameters)[0][0])

    def defer(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self._guarded(self._wire.queue, sql, parameters or None)
        if self._wire.is_full:
            self.flush()

    def defer_query(self, sql: str, parameters: Sequence[object], receiver: Receiver) -> None:
        """`receiver` gets the rows once they come, even if a later statement has failed."""
        self._guarded(self._wire.queue, sql, parameters, receiver)

    def flush(self) -> None:
        if self._wire.queued:
            self._send()

    def roll_back(self) -> None:
        self._wire.discard()
        if not self.is_idle:
            self.execute("ROLLBACK")

    def structural_faults(self, table: str | None = None) -> list[str]:
        return []  # the server's own business

    def close(self) -> None:
        if not self.inherited:
            self.driver.close()

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would keep a dead parent's transaction open."""
        self.inherited = True
        if not self.driver.closed:
            os.close(self.driver.fileno())
            _inherited.append(self.driver)

    def translate(self, error: BaseException) -> SessionDBError:
        # Only the first line: the details may quote a row.
        cause = " ".join(str(error).partition("\n")[0].split())
        if isinstance(error, errors.DeadlockDetected):
            return BusyError(
                f"this call and another writer of {self.location!r} were in a deadlock, each waiting for the other; "
                "nothing was written, so try again"
            )
        if isinstance(error, errors.LockNotAvailable):
            return BusyError(
                f"another writer kept {self.location!r} for longer than the timeout; nothing was written, so try again"
            )
        if isinstance(
            error, errors.UndefinedTable | errors.UndefinedColumn | errors.DataCorrupted | errors.IndexCorrupted
        ):
            return CorruptError(f"{self.location!r} is damaged ({cause}); restore a backup")
        kind, advice = StorageError, "see the server's log"
        if self.driver.closed:
            kind = StorageError if isinstance(error, errors.ConnectionTimeout) else ConnectionLost
            advice = "check the server and the way to it, and try again"
        elif isinstance(error, errors.QueryCanceled):
            kind = Cancelled
        return kind(f"cannot use {self.location!r}: {cause}; {_ADVICE.get(type(error), advice)}")

    def _status(self) -> int | None:
        return None if self.inherited or self.driver.is_mid_exchange else self.driver.pgconn.transaction_status

    def _send(self) -> PGresult:
        if not self.inherited and self.driver.is_mid_exchange:  # an interrupt cut the clean-up after another short
            self.driver.close()
        result = self._guarded(self._wire.send)
        self.last_heard = time.monotonic()
        return result

    def _guarded(self, action: Callable[..., T], *arguments: object) -> T:
        if self.inherited:
            raise inherited_in_use(self.location)
        try:
            return action(*arguments)
        except psycopg.Error as error:
            if self.driver.is_mid_exchange:
                self.driver.close()
            failure = self.translate(error)
        raise failure  # with no chain: the driver's error carries the connection, and so the password

    def _connect(self, deadline: float) -> _Driver:
        hosts = self._address.parameters.get("host", "").split(",")  # each is given connect_timeout afresh
        options: dict[str, Any] = {
            "connect_timeout": min(math.ceil(max(1, (deadline - time.monotonic()) / len(hosts))), 3600),
            "fallback_application_name": "sessiondb",
            **self._address.parameters,
            "client_encoding": "UTF8",
        }
        try:
            return _Driver.connect(autocommit=True, prepare_threshold=None, **options)
        except OSError as error:
            failure = files.failure(f"use {self.location!r}", error)
        except (psycopg.Error, UnicodeError) as error:
            failure = files.out_of_descriptors(self.location) or self._not_connected(str(error), hosts)
        raise failure  # with no chain, as in `_guarded`

    def _not_connected(self, message: str, hosts: list[str]) -> StorageError:
        # After several attempts psycopg gives the last failure, and then a list of all. Indented lines are hints.
        lines = message.split("All failures were:\n")[-1].splitlines()
        causes = [" ".join(line.removeprefix("- ").split()) for line in lines if not line.startswith("\t")]
        if _WORTH_WAITING_OUT.search(message):
            return NoRoom(f"cannot use {self.location!r}: {'; '.join(causes)}; try again later")
        if len(hosts) > 1 and "hostaddr" not in self._address.parameters:
            causes += (cause for cause in map(_lookup_failure, hosts) if cause and cause not in causes)
        return StorageError(
            f"cannot use {self.location!r}: {'; '.join(causes)}; check the URL, the server and the way to it"
        )


def _lookup_failure(host: str) -> str | None:
    """Of several hosts, psycopg passes over one whose name it cannot look up, and does not say so."""
    try:
        if host and not (os.path.isabs(host) or host.startswith("@")):  # those are local sockets
            socket.getaddrinfo(host, None)
    except (OSError, UnicodeError) as error:
        return f"failed to resolve host {host!r}: {error}"
    return None


_inherited: list[object] = []
