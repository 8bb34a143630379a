"""Opens the store that `--db` names, and finds a session in it. Nothing here migrates; writes obey `--policy`."""

import contextlib
import os
import pathlib
from collections.abc import Callable

import sessiondb
from sessiondb import CorruptError, InvalidInputError, Liveness, NotFoundError, Session, Store, arguments
from sessiondb.cli import options, uids, words
from sessiondb.cli.exits import Failure, Status
from sessiondb.core.history import tree
from sessiondb.engine import Transaction
from sessiondb.engine import target as engine_target
from sessiondb.rows import branches, sessions

TIMEOUT = 30.0


def to_read(target: str | None = None, *, timeout: float = TIMEOUT) -> Store:
    return sessiondb.connect(target or options.target(), readonly=True, timeout=timeout)


def to_change(target: str | None = None, *, timeout: float = TIMEOUT) -> Store:
    """With no automatic prune, so that only what the command reports is removed."""
    target = target or options.target()
    to_read(target, timeout=timeout).close()  # for its error: `migrate=False` takes a missing store for an old one
    return sessiondb.connect(target, migrate=False, auto_prune=False, timeout=timeout, policy=options.policy())


def to_fill(try_out: Callable[[Store], object]) -> Store:
    """As `to_change`, but a missing store is created, unless `try_out` raises when it is given one in memory."""
    try:
        return to_change()
    except NotFoundError:
        pass
    with in_memory() as trial:
        try_out(trial)
    return sessiondb.connect(options.target(), auto_prune=False, timeout=TIMEOUT, policy=options.policy())


def in_memory() -> Store:
    """To try a write before a store is created: to delete one after a failure could cost another process its work."""
    return sessiondb.connect(":memory:", auto_prune=False, policy=options.policy())


def server_url() -> str | None:
    return engine_target.server_url(options.target())


def find(db: Store, id: str, scope: str) -> Session:
    """`id` may be `@PREFIX`, so from here on use the session's own id and scope."""
    scope, id = uids.resolve(db, id, scope)
    try:
        session = db.get(id, scope=scope, dead=True)
    except CorruptError:  # `get` refuses a session whose data is damaged
        session = next(iter(_with_id(db, id, arguments.scope(scope))), None)
    if session is None:
        raise not_found(db, id, scope)
    return session


def find_anywhere(db: Store, id: str) -> Session:
    """In the empty scope, or else in the only one that has the id."""
    try:
        return find(db, id, "")
    except Failure:
        if len(found := _with_id(db, id, None)) != 1:
            raise
    return found[0]


def branch_with(session: Session, entry: str) -> str | None:
    """One that the entry is on: `main`, if it is."""

    def work(tx: Transaction) -> str | None:
        key, tips = session._finder.find(tx, entry), branches.of_session(tx, session._row.key)
        names = sorted(tips, key=lambda name: name != "main")
        return next((name for name in names if key and tree.is_on_path(tx, key, tips[name].key)), None)

    return session._core.read(work)


def find_living(db: Store, id: str, scope: str) -> Session:
    """For a write, which would be lost with a dead owner's session at the next prune."""
    session = find(db, id, scope)
    if session.owner and session.owner.liveness() is Liveness.DEAD:
        raise Failure(
            f"session {words.name(session.scope, session.id)} is over, as its owner has died", Status.NOT_FOUND
        )
    return session


def require_branch(session: Session, branch: str) -> None:
    if branch not in (branches := session.branches()):
        way_out = f"it has {words.some(list(map(repr, branches)))}" if branches else "it has none"
        name = words.name(session.scope, session.id)
        raise Failure(f"session {name} has no branch {branch!r}; {way_out}", Status.NOT_FOUND)


def not_found(db: Store, id: str, scope: str) -> Failure:
    if scopes := sorted(repr(session.scope) for session in _with_id(db, id, None)):
        way_out = f"that id is in scope {words.some(scopes)}, so pass --scope"
    else:
        way_out = uids.advice(db, id) or "`sessiondb list` shows them all"
    return Failure(f"there is no session {words.name(scope, id)}; {way_out}", Status.NOT_FOUND)


def scope_hint(db: Store, scope: str | None) -> str | None:
    """Programs often scope by a real absolute path, where people type `.` or go through a link."""
    if not scope or db.list(scope=scope, limit=1, dead=True):
        return None
    with contextlib.suppress(InvalidInputError, OSError):  # it is no path, or the working directory has gone
        real = db._scope(pathlib.Path(os.path.expanduser(scope)))
        if db.list(scope=real, limit=1):
            quoted = f'"{real}"' if os.name == "nt" else repr(real)
            return f"hint: scope {scope!r} has no sessions, but its real path has; pass --scope {quoted}"
    return None


def _with_id(db: Store, id: str, scope: str | None) -> list[Session]:
    core = db._core
    return core.read(lambda tx: [Session(core, tx, row) for row in sessions.every(tx, scope) if row.name.id == id])
