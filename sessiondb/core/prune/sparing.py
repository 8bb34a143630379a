"""Why a session stays, although a prune by age or by size has come to it."""

import itertools
from collections.abc import Iterator

from sessiondb.core.claims import Claims
from sessiondb.core.labelling import PINNED, TOOL
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, log_failure
from sessiondb.process import Judge
from sessiondb.rows import housekeeping, labels, listing, sessions, sources
from sessiondb.rows.sessions import Position, SessionRow

ARCHIVED, DAMAGED = "archived", "damaged"


class Sparing:
    """Judges the sessions of one prune. Ask in the deleting transaction, as a claim or a pin may be new."""

    def __init__(self, claims: Claims, judge: Judge, only: listing.Filter, keep_latest: int) -> None:
        self._claims, self._judge, self._only, self._keep_latest = claims, judge, only, keep_latest
        self._oldest_kept: dict[tuple[str, int | None], Position] = {}  # by scope, or by a group's start and protocol
        self._deletions = -1

    def reason(self, tx: Transaction, row: SessionRow) -> str | None:
        """A key of `PruneReport.spared`, or None if the session may go."""
        try:
            its_labels = labels.of_session(tx, sessions.sound(row).key)
            sources.require_none_missing(tx, row.key)
        except CorruptError as error:
            log_failure(f"session {row.name} was kept", error)
            return DAMAGED
        if row.owner is not None:
            return "owned"
        if self._claims.in_force(tx, row.name):
            return "claimed"
        if PINNED in its_labels:
            return "pinned"
        if self._only.labels.get(TOOL) is None and (source := sources.of_session(tx, row.key)) and source.is_archive:
            return ARCHIVED
        return "latest" if self._is_latest(tx, row) else None

    def begin(self, tx: Transaction) -> None:
        """For a deleting transaction. The latest are found again only if someone else has deleted or moved any."""
        if (deletions := housekeeping.read(tx).deletions) != self._deletions:
            self.forget()
        self._deletions = deletions

    def note_deleted(self, is_deleted: bool) -> bool:
        """It counts its own, as on PostgreSQL others may delete during its transaction."""
        self._deletions += is_deleted
        return is_deleted

    def forget(self) -> None:
        self._oldest_kept.clear()

    def _is_latest(self, tx: Transaction, row: SessionRow) -> bool:
        if not self._keep_latest:
            return False
        from sessiondb import toolbox  # not above, as the automatic prune of any write imports this module

        top = self._only.scope is None and toolbox.of_protocol(row.protocol).layout.group(row.protocol, row.name.scope)
        group = (top, row.protocol) if top else (row.name.scope, None)
        if group not in self._oldest_kept:
            kept = itertools.islice(self._newest_first(tx, *group), self._keep_latest)
            self._oldest_kept[group] = min(kept, default=_order(row))
        return _order(row) >= self._oldest_kept[group]

    def _newest_first(self, tx: Transaction, scope: str, protocol: int | None) -> Iterator[Position]:
        if protocol:
            rows = listing.under(tx, self._only, scope, protocol)
        else:
            rows = listing.newest_first(tx, self._only._replace(scope=scope))
        return (_order(row) for row in rows if not (row.is_damaged or self._judge.is_dead(row.owner)))


def _order(row: SessionRow) -> Position:
    """One whose place is damaged counts as the newest."""
    return row.write_order if isinstance(row.write_order, int) else 2**63, row.key
