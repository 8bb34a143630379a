"""Reads sessions and claims for display, the dead and the damaged too."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sessiondb import ClaimRecord, CorruptError, Entry, NotFoundError, Session, Store
from sessiondb.cli import words
from sessiondb.cli.exits import Failure
from sessiondb.cli.tree import Tree, survey
from sessiondb.core import masking
from sessiondb.policy.mask import NO_MASK, Mask

_FIELDS = (
    "id", "scope", "uid", "data", "revision", "owner", "parent", "protocol", "created_at", "updated_at", "labels",
)  # fmt: skip


class Reader:
    """Reads on past damage, and keeps it for `finish` to report when the rest has been printed."""

    def __init__(self, db: Store, mask: Mask = NO_MASK) -> None:
        self._db, self.mask = db, mask
        self._damaged: list[str] = []

    def session(self, session: Session) -> dict[str, Any]:
        """The session's attributes and its owner's liveness, masked. A damaged one is None."""
        fields = dict.fromkeys(_FIELDS)
        for field in _FIELDS:
            with self._past_damage(f"session {words.name(session.scope, session.id)}"):
                fields[field] = getattr(session, field)
        fields["liveness"] = fields["owner"] and fields["owner"].liveness()
        if self.mask:
            fields |= {field: self.mask.value(fields[field]) for field in ("id", "scope", "data", "parent")}
            fields["owner"] = fields["owner"] and masking.process(fields["owner"], self.mask)
            fields["labels"] = fields["labels"] and masking.labels(session, self.mask)
        return fields

    def entries(self, session: Session, branch: str, last: int | None) -> Iterator[Entry]:
        """The branch as it is now. It may be iterated after the snapshot has ended."""
        with self._past_damage("the log"):
            return self._around_damage(session.entries(branch, last=last), session, branch)
        return iter(())

    def tree(self, session: Session, dead_ends: int | None) -> Tree:
        with self._past_damage("the log"):
            return survey(session.entries(None, reverse=True), session.branches(), dead_ends)
        return Tree([], 0)

    def claims(self, scope: str | None) -> dict[tuple[str, str], ClaimRecord]:
        found = {}
        with self._past_damage("a claim"):
            found = {(claim.scope, claim.id): claim for claim in self._db.claims(scope=scope)}
            if any(claim.claimed_at.timestamp() == 0 for claim in found.values()):  # a damaged time is listed as 0
                raise CorruptError
        return found

    def finish(self) -> None:
        if damaged := list(dict.fromkeys(self._damaged)):
            raise Failure(f"there is damage in {words.some(damaged)}; `sessiondb check` says more")

    def _around_damage(self, entries: Iterator[Entry], session: Session, branch: str) -> Iterator[Entry]:
        with self._past_damage("the log"):
            yield from entries
            return
        # Go on after the damaged entry. Its id is found by reading backwards: it is the parent of the last one read.
        damaged = session.branches().get(branch)
        with contextlib.suppress(CorruptError):
            for entry in session.entries(branch, reverse=True):
                damaged = entry.parent
        if damaged is not None:
            with contextlib.suppress(CorruptError, NotFoundError):
                yield from session.entries(branch, after=damaged)

    @contextlib.contextmanager
    def _past_damage(self, what: str) -> Iterator[None]:
        try:
            yield
        except CorruptError:
            self._damaged.append(what)


def title(session: Session, mask: Mask) -> str | None:
    """What tables call a session. None if it has no title, or damage hides it."""
    try:
        return masking.title(session, mask) or None
    except CorruptError:
        return None


def encoding(value: object) -> str:
    """How `--json` gives a page's or an entry's value."""
    return "base64" if isinstance(value, bytes) else "json"
