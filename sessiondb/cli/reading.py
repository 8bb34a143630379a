"""Finds and reads sessions for display: the dead and the damaged too, which `Store.get` will not return."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sessiondb import ClaimRecord, CorruptError, Session, Store
from sessiondb.cli import words
from sessiondb.cli.exits import Failure, Status

_FIELDS = ("id", "scope", "uid", "data", "revision", "owner", "parent", "protocol", "created_at", "updated_at")
_SESSIONS_PER_STEP = 500
_MOST_NAMED = 5


class Reader:
    """Reads on past damage, and keeps it for `finish` to report when the rest has been printed."""

    def __init__(self, db: Store) -> None:
        self._db = db
        self._damaged: list[str] = []

    def session(self, session: Session) -> dict[str, Any]:
        """The session's attributes and its owner's liveness. A damaged one is None."""
        fields = dict.fromkeys(_FIELDS)
        for field in _FIELDS:
            with self._past_damage(f"session {words.name(session.scope, session.id)}"):
                fields[field] = getattr(session, field)
        return {**fields, "liveness": session.owner.liveness() if session.owner else None}

    def pages(self, session: Session) -> list[dict[str, Any]]:
        pages = []
        for name in session.pages.names():
            fields: dict[str, Any] = {"name": name, "value": None, "revision": None, "encoding": None}
            with self._past_damage(f"page {name!r}"):
                # A damaged name is listed, but is not one that can be asked for.
                page = session.pages.read(name) if isinstance(name, str) and name and "\0" not in name else None
                if page is None:
                    raise CorruptError
                fields.update(page._asdict(), encoding="base64" if isinstance(page.value, bytes) else "json")
            pages.append(fields)
        return pages

    def claims(self, scope: str | None) -> dict[tuple[str, str], ClaimRecord]:
        with self._past_damage("a claim"):
            return {(claim.scope, claim.id): claim for claim in self._db.claims(scope=scope)}
        return {}

    def finish(self) -> None:
        if damaged := list(dict.fromkeys(self._damaged)):
            raise Failure(f"there is damage in {_some(damaged)}; `sessiondb check` says more")

    @contextlib.contextmanager
    def _past_damage(self, what: str) -> Iterator[None]:
        try:
            yield
        except CorruptError:
            self._damaged.append(what)


def find(db: Store, id: str, scope: str) -> Session:
    """Call inside a snapshot."""
    with contextlib.suppress(CorruptError):
        if session := db.get(id, scope=scope):
            return session
    for session in _with_id(db, id, scope):
        return session
    raise not_found(db, id, scope)


def not_found(db: Store, id: str, scope: str) -> Failure:
    scopes = sorted(repr(session.scope) for session in _with_id(db, id, None))
    way_out = f"that id is in scope {_some(scopes)}, so pass --scope" if scopes else "`sessiondb list` shows them all"
    return Failure(f"there is no session {words.name(scope, id)}; {way_out}", Status.NOT_FOUND)


def _with_id(db: Store, id: str, scope: str | None) -> Iterator[Session]:
    after = None
    while True:
        step = db.list(scope=scope, dead=True, limit=_SESSIONS_PER_STEP, after=after)
        yield from (session for session in step if session.id == id)
        if len(step) < _SESSIONS_PER_STEP:
            return
        after = step[-1]


def _some(things: list[str]) -> str:
    more = len(things) - _MOST_NAMED
    return ", ".join(things[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
