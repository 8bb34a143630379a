"""Finds and reads sessions for display: the dead and the damaged too."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sessiondb import ClaimRecord, CorruptError, Entry, NotFoundError, Session, Store
from sessiondb.cli import words
from sessiondb.cli.exits import Failure, Status
from sessiondb.cli.tree import Tree, survey

_FIELDS = ("id", "scope", "uid", "data", "revision", "owner", "parent", "protocol", "created_at", "updated_at")
_SESSIONS_PER_STEP = 500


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
                fields.update(page._asdict(), encoding=encoding(page.value))
            pages.append(fields)
        return pages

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
            if any(claim.claimed_at.timestamp() == 0 for claim in found.values()):  # how a damaged time is listed
                raise CorruptError
        return found

    def finish(self) -> None:
        if damaged := list(dict.fromkeys(self._damaged)):
            raise Failure(f"there is damage in {words.some(damaged)}; `sessiondb check` says more")

    def _around_damage(self, entries: Iterator[Entry], session: Session, branch: str) -> Iterator[Entry]:
        with self._past_damage("the log"):
            yield from entries
            return
        # Only its child tells a damaged entry's id, so come at it from the other end.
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


def encoding(value: object) -> str:
    """How `--json` gives a page's or an entry's value."""
    return "base64" if isinstance(value, bytes) else "json"


def find(db: Store, id: str, scope: str) -> Session:
    try:
        session = db.get(id, scope=scope, dead=True)
    except CorruptError:  # `get` refuses damaged data, and `list` does not
        session = next(_with_id(db, id, scope), None)
    if session is None:
        raise not_found(db, id, scope)
    return session


def require_branch(session: Session, branch: str) -> None:
    if branch not in (branches := session.branches()):
        way_out = f"it has {words.some(list(map(repr, branches)))}" if branches else "it has none"
        name = words.name(session.scope, session.id)
        raise Failure(f"session {name} has no branch {branch!r}; {way_out}", Status.NOT_FOUND)


def not_found(db: Store, id: str, scope: str) -> Failure:
    scopes = sorted(repr(session.scope) for session in _with_id(db, id, None))
    way_out = (
        f"that id is in scope {words.some(scopes)}, so pass --scope" if scopes else "`sessiondb list` shows them all"
    )
    return Failure(f"there is no session {words.name(scope, id)}; {way_out}", Status.NOT_FOUND)


def _with_id(db: Store, id: str, scope: str | None) -> Iterator[Session]:
    after = None
    while True:
        step = db.list(scope=scope, dead=True, limit=_SESSIONS_PER_STEP, after=after)
        yield from (session for session in step if session.id == id)
        if len(step) < _SESSIONS_PER_STEP:
            return
        after = step[-1]
