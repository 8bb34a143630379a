"""Lets a session that takes many transactions to write land whole or not at all.

It is written under a generated id, and gets its name last. Until then the importing process owns it, so if that is
killed the part is hidden, and the next prune removes it.
"""

import contextlib
import time
from datetime import datetime
from functools import partial

from sessiondb.core.ledger import Ledger
from sessiondb.core.lifecycle import insert_session, new_name
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError, SessionDBError
from sessiondb.process import ProcessId
from sessiondb.records import Name
from sessiondb.rows import sessions
from sessiondb.rows.sessions import SessionRow
from sessiondb.rows.sources import SourceRow
from sessiondb.system.interrupts import always
from sessiondb.transfer import loading
from sessiondb.transfer.loading import Admissions, Description

_SECONDS_A_TRANSACTION = 0.1


def stage(tx: Transaction, scope: str, protocol: int = 0) -> SessionRow:
    return insert_session(tx, new_name(tx, scope), "{}", owner=ProcessId.current(), parent=None, protocol=protocol)


def current(tx: Transaction, row: SessionRow) -> SessionRow:
    if (found := sessions.find_again(tx, row)) is None:
        raise ConflictError("the session was deleted or moved while it was being imported")
    return found


def discard(core: Core, staged: SessionRow) -> None:
    """If the store has failed, the part goes once this process has ended."""
    with contextlib.suppress(SessionDBError), core.engine.transaction(staged.name) as tx:
        if row := sessions.find_again(tx, staged):
            sessions.delete(tx, row)


class StagedSession:
    """A new session that an integration writes through the public API, under `id`. Use it in a `with` block."""

    def __init__(self, core: Core, name: Name, protocol: int, source: SourceRow, stamp: str) -> None:
        self._core, self._name, self._protocol, self._source = core, name, protocol, source
        self._stamp, self._admit = stamp, Admissions(core)
        self._transaction = contextlib.ExitStack()
        self._tx: Transaction | None = None
        self._commit_due = 0.0
        self._is_published = False

    def __enter__(self) -> "StagedSession":
        self._core.read(partial(loading.require_free, self._core, name=self._name))
        self._admit.session_name(self._name)
        with self._core.engine.transaction(self._name) as tx:
            self._row = stage(tx, self._name.scope, self._protocol)
        self.id = self._row.name.id
        return self

    def __exit__(self, *raised: object) -> None:
        with always(self._discard):
            self._transaction.__exit__(*raised)  # type: ignore[arg-type]

    def write_as_of(self, moment: datetime) -> None:
        """The writes that follow get this time. They share a transaction with those before, unless that is long."""
        if self._tx is None or time.monotonic() > self._commit_due:
            self._transaction.close()
            self._transaction.enter_context(self._core.transaction(self._row.name))
            self._tx = self._core.engine.current_write()
            self._transaction.callback(setattr, self._tx, "backdated_to", None)
            self._commit_due = time.monotonic() + _SECONDS_A_TRANSACTION
        assert self._tx is not None
        current(self._tx, self._row)  # else the integration would make it anew, with no owner
        self._tx.backdated_to = loading.stored_time(moment)

    def publish(self, created_at: datetime, updated_at: datetime) -> None:
        self._transaction.close()
        with self._core.engine.transaction(frozenset([self._row.name, self._name])) as tx:
            row = current(tx, self._row)._replace(name=self._name)
            loading.require_free(self._core, tx, self._name)
            sessions.rename(tx, row.key, self._name)
            Ledger({"stamps": [self._stamp]}).save(tx, self._source._replace(session=row.key))
            given = Description({}, created_at, updated_at, protocol=row.protocol, revision=row.revision + 1)
            if (data := sessions.read_data(tx, row.key).text) is None:
                raise sessions.damaged(self._name)
            loading.write_description(tx, row, given, data)
            self._admit.require_unchanged(tx, self._name.scope)
        self._is_published = True

    def _discard(self) -> None:
        if not self._is_published:
            discard(self._core, self._row)
