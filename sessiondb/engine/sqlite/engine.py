"""The engine for a SQLite file that many processes share."""

import atexit
import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from sessiondb.engine import versions
from sessiondb.engine.base import Engine, Settings, Sizes, measure
from sessiondb.engine.sqlite import backup, creating
from sessiondb.engine.sqlite.connection import Connection
from sessiondb.engine.sqlite.file import DatabaseFile
from sessiondb.engine.sqlite.pool import FileConnection
from sessiondb.engine.sqlite.presence import presence_for
from sessiondb.engine.sqlite.wal import Wal
from sessiondb.engine.transaction import Transaction
from sessiondb.errors import SessionDBError
from sessiondb.system import callers, files, mounts
from sessiondb.system.cleanup import Section

T = TypeVar("T")

_PAGES_PER_SHRINK, _SEARCHED_PER_SHRINK = 1000, 10_000_000
_LARGEST_COPY_IN_MEMORY = 16 * 1024 * 1024
_CLOSING_PATIENCE = 0.1

_open_engines: "weakref.WeakSet[SqliteEngine]" = weakref.WeakSet()


class SqliteEngine(Engine):
    def __init__(self, path: str, settings: Settings) -> None:
        self._file = DatabaseFile(path, settings.durability)
        self._gate, self._pool = self._file.gate, self._file.pool
        super().__init__(path, settings, self._gate.turns)
        self.file = path
        if mounts.check_local(path):  # elsewhere an unseen lock would prove nothing
            self.presence = presence_for(path)

    def open(self) -> None:
        """An up-to-date file is only read. Anything else is looked at again, and put right, inside the gate."""
        with self._opening():
            revision = self._file.identify(self._deadline(), in_gate=False)
            if versions.needs_change(revision, self.location, self.settings):
                self.change_schema(None)

    def change_schema(self, alembic_run: Callable[..., None] | None) -> None:
        """Bring the schema up to date, or let the `alembic` command do as it was told."""
        with self._opening():
            files.make_folders(os.path.dirname(self.location))
            with self._in_gate() as deadline:
                before = self._file.identify(deadline, in_gate=True)
                if before == versions.HEAD and alembic_run is None:
                    return
                if before is None:
                    self._file.create(deadline)
                # Imported only now, so that of many first opens one pays for it.
                from sessiondb.engine import migrate

                back_up = functools.partial(self._back_up_before, before)
                with self._file.borrow(deadline, writer=True) as writer:
                    self._file.commit(writer, lambda _: migrate.run(writer, deadline, alembic_run, back_up))

    def files_folder(self) -> str:
        return self.location + "-files"

    def backup(self, destination: str, partial: str | None = None) -> None:
        self.require_open()
        with self._file.borrow(self._deadline(), writer=False) as reader:
            reader.execute("BEGIN")
            versions.identify(reader, self._deadline())
            backup.copy(reader, destination, partial)

    def sizes(self) -> Sizes:
        with files.reporting(f"measure {self.location!r}"):
            return self.read(lambda tx: measure(tx.connection, files.size(self.location + "-wal")))

    def shrink(self, timeout: float | None = None) -> bool:
        def work(writer: Connection) -> bool:
            if free := writer.query("PRAGMA freelist_count")[0][0]:
                # Each page costs a search of the free list, and writers are waiting: the longer that is, the fewer.
                pages = min(_PAGES_PER_SHRINK, 1 + _SEARCHED_PER_SHRINK // free)
                writer.script(f"BEGIN IMMEDIATE; PRAGMA incremental_vacuum({pages}); COMMIT")
            return writer.query("PRAGMA freelist_count")[0][0] not in (free, 0)

        return self._maintain(work, timeout)

    def rewrite(self) -> None:
        def work(writer: Connection) -> None:
            if measure(writer, 0).file_bytes <= _LARGEST_COPY_IN_MEMORY:  # a fifth quicker than by a temporary file
                writer.execute("PRAGMA temp_store=MEMORY")
            try:
                writer.patiently("VACUUM", self._deadline())
            finally:
                writer.execute("PRAGMA temp_store=DEFAULT")

        self._maintain(work)

    def empty_log(self) -> bool:
        def is_blocked(writer: Connection) -> bool:
            return bool(writer.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])

        # A reader stalls this for the whole busy timeout, which is short; the gate is let go between tries.
        return not all(self._maintain(is_blocked) for _ in range(3))

    def close(self) -> None:
        self.closed = True
        self.presence.close()
        self.rest()

    def rest(self) -> None:
        """Close what is idle, inside the gate if that is soon free."""
        has_wal = self._pool.has_writer() or os.path.exists(self.location + "-wal")
        if self._file.inode is not None and not self.settings.readonly and has_wal:
            with contextlib.suppress(SessionDBError), self._in_gate(_CLOSING_PATIENCE) as deadline:
                with contextlib.suppress(SessionDBError):
                    self._file.fold(deadline)
                self._gate.close_files()
        self._pool.drain(in_gate=False)

    def _begin(self, tx: Transaction, timeout: float | None) -> None:
        deadline = self._deadline(timeout)
        if tx.writes:
            self._enter_gate(tx.caller, deadline)
            connection = tx.connection = self._file.lend_writer(tx, deadline)
            tx.note = connection.begin_write(deadline)
        else:
            connection = tx.connection = self._file.lend_reader(tx, deadline)
            connection.execute("BEGIN")
        if tx.note is None:  # else nothing has changed since the last write checked
            versions.require_head(connection.patiently(versions.READ_VERSION, deadline), self.location)

    def _before_savepoint(self, tx: Transaction) -> None:
        cast(FileConnection, tx.connection).stop_spilling()

    def _commit(self, tx: Transaction) -> None:
        if not tx.writes:
            tx.connection.execute("COMMIT")
            return
        self.require_open()  # closing has ended the claims that this transaction checked
        writer = cast(FileConnection, tx.connection)
        self._file.commit(writer, _commit)
        writer.note = tx.note
        # One that changed nothing may have found its row already there, written by someone who has not synced.
        if self.settings.durability == "group" or (self.settings.durability == "full" and not tx.rows_changed):
            tx.flush = functools.partial(self._flush, writer.wal)

    def _flush(self, wal: Wal) -> None:
        wal.sync()
        self._gate.pace.depart()

    def _release(self, tx: Transaction) -> None:
        self._pool.take_back(tx)
        if tx.writes:
            self._gate.leave(tx.caller)
        if self.closed:
            self._pool.drain(in_gate=False)

    def _enter_gate(self, caller: callers.Caller, deadline: float) -> None:
        self._pool.require_usable()
        if not self._gate.enter(caller, deadline):
            raise self._busy()

    def _in_gate(self, timeout: float | None = None) -> Section[float]:
        self._refuse_to_wait_for_self(me := callers.current())
        deadline = self._deadline(timeout)

        def enter() -> float:
            self._enter_gate(me, deadline)
            return deadline

        return Section(enter, lambda: self._gate.leave(me))

    def _maintain(self, work: Callable[[Connection], T], timeout: float | None = None) -> T:
        """With the writer, inside the gate: for what SQLite will not do inside a transaction."""
        self.require_writable()
        with self._in_gate(timeout) as deadline, self._file.borrow(deadline, writer=True) as writer:
            versions.require_head(writer.patiently(versions.READ_VERSION, deadline), self.location)
            return self._file.commit(writer, work)

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            with files.reporting(f"open {self.location!r}"):
                yield
        except BaseException:
            self._pool.drain(in_gate=False)
            raise
        _open_engines.add(self)

    def _back_up_before(self, revision: str | None) -> None:
        if revision is not None:
            self.backup(creating.stamped(f"{self.location}.{revision}") + ".backup", f"{self.location}-backup.partial")


def _commit(writer: Connection) -> None:
    writer.execute("COMMIT")


@atexit.register
def _rest_all() -> None:
    """Keeps the closing checkpoint inside the gate. The stores stay usable for exit handlers that run later."""
    for engine in list(_open_engines):
        if not engine.closed:
            engine.rest()
