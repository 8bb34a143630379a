"""`connect` and `Store`: where every use of sessiondb starts."""

import builtins
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from sessiondb import arguments, values
from sessiondb.arguments import Owner, Scope
from sessiondb.claim import Claim
from sessiondb.core import labelling, moving, scopes
from sessiondb.core.admission import Admission
from sessiondb.core.lifecycle import find_visible, insert_session, name_to_lock, new_name, taken
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction, versions
from sessiondb.engine.base import Settings
from sessiondb.engine.target import open_engine, resolve_target
from sessiondb.engine.transaction import MOST_NAMES, Names
from sessiondb.errors import (
    CorruptError,
    InvalidInputError,
    NotFoundError,
    VersionError,
    log_failure,
)
from sessiondb.process import Judge, Liveness, ProcessId
from sessiondb.records import (
    ANY,
    ClaimRecord,
    Hit,
    Name,
    PruneReport,
    RedactReport,
    Stats,
    Unconditional,
    Usage,
)
from sessiondb.rows import database, listing, sessions
from sessiondb.rows.sessions import SessionRow
from sessiondb.session import Session
from sessiondb.system import lazy

if TYPE_CHECKING:
    import pathlib

    from sessiondb import draft as drafts
    from sessiondb import policy as policies
else:
    pathlib, drafts, policies = map(lazy.LazyModule, ("pathlib", "sessiondb.draft", "sessiondb.policy"))

T = TypeVar("T")
Labels = Mapping[str, str | None]
LabelFilter = Mapping[str, str | Unconditional | None]


def connect(
    target: str | os.PathLike[str] | None = None,
    *,
    durability: Literal["full", "group", "normal"] = "full",
    timeout: float = 30.0,
    policy: "policies.Policy | policies.ProjectPolicy | None" = None,
    readonly: bool = False,
    migrate: bool = True,
    auto_prune: bool = True,
    clock: Callable[[], float] | None = None,
) -> "Store":
    """Open a store, creating or migrating it if need be.

    `target` is a path, a sqlite:/// or postgresql:// URL, or ":memory:"; None is $SESSIONDB, else a file in the user's
    state directory. With `durability="group"` writers share the disk's flushes, and with `"normal"` a power cut may
    lose the last writes. `timeout` bounds each wait for another writer. `policy` decides what may be written. `clock`
    returns seconds since the epoch.
    """
    if durability not in ("full", "group", "normal"):
        raise InvalidInputError("durability must be 'full', 'group' or 'normal'")
    if clock is not None and not callable(clock):
        raise InvalidInputError("clock must be a function that returns seconds since the epoch")
    if policy is not None and not isinstance(policy, policies.Policy | policies.ProjectPolicy):
        raise InvalidInputError("policy must be a Policy or a ProjectPolicy")
    settings = Settings(durability, arguments.seconds(timeout, "timeout"), readonly, migrate, clock)
    location = resolve_target(None if target is None else arguments.path(target, "target"))
    return Store(Core(open_engine(location, settings), auto_prune=auto_prune, policy=policy))


class Store:
    """An open store, from `connect`. One object serves many threads, and forked children.

    A `scope` given as a str is taken literally, and a path as its real absolute path. In a query None means all.
    """

    def __init__(self, core: Core) -> None:
        self._core = core

    @property
    def location(self) -> str:
        """What another process can connect to: the file's absolute path, or the URL without its password."""
        return self._core.engine.location

    @property
    def policy(self) -> "policies.Policy | policies.ProjectPolicy | None":
        """The one that `connect` was given."""
        return self._core.policy

    def open(
        self,
        id: str | None = None,
        *,
        scope: Scope = "",
        create: bool = False,
        protocol: int | None = None,
        wait: float = 0.0,
        lease: float | None = None,
        data: dict[str, Any] | None = None,
        parent: str | None = None,
        labels: Labels | None = None,
    ) -> Session:
        """The session, claimed until the handle is closed. With no `id`, a new one.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds, and `NotFoundError` if there is
        none, unless `create`. With `lease`, others may take the claim once renewals have stopped for that long.
        `data`, `parent` and `labels` are used only if it creates the session.
        """
        scope, id = self._scope(scope), arguments.optional_id(id)
        protocol, lease = arguments.optional_count(protocol, "protocol"), arguments.lease(lease)
        data, parent = {} if data is None else data, arguments.optional_id(parent, "parent")
        labels = arguments.labels({} if labels is None else labels)
        values.encode_object(data, "data", (lambda _: True) if self._core.policy else None)  # only to check it

        def work(tx: Transaction, admission: Admission) -> Session:
            name = new_name(tx, scope) if id is None else Name(scope, id)
            if row := find_visible(tx, name):
                _require_protocol(row, protocol)
            claim = self._core.claims.take(tx, name, lease)
            if row is None:
                if id is not None and not create:
                    cause = "its owner has died" if sessions.find(tx, name) else "check the scope"
                    raise NotFoundError(f"there is no session {name}: {cause}; pass create=True for a new one")
                admission.origin(None, parent)
                admission.verify(tx)
                row = insert_session(tx, name, admission.data(data), owner=None, parent=parent, protocol=protocol or 0)
                labelling.change(tx, row.key, {}, admission.labels(labels))
            return Session(self._core, tx, row, claim=claim, owns_claim=True)

        return self._write_when_unclaimed(work, scope, id, name_to_lock(scope, id), arguments.wait(wait))

    def create(
        self,
        id: str | None = None,
        *,
        scope: Scope = "",
        data: dict[str, Any] | None = None,
        owner: Owner | None = None,
        parent: str | None = None,
        protocol: int | None = None,
        exist_ok: bool = False,
        labels: Labels | None = None,
    ) -> Session:
        """A new session, unclaimed. With no `id` it gets a unique one that sorts by time.

        Raises `ExistsError` if the name is reserved or has a session; with `exist_ok`, that session is returned
        unchanged, or raises `VersionError` if it has another `protocol` than one named. With an `owner` (a pid or a
        `ProcessId`), the session ends when that process does.
        """
        scope, id = self._scope(scope), arguments.optional_id(id)
        admission = self._admit_name(scope, id)
        text = admission.data({} if data is None else data)
        process, protocol = arguments.owner(owner), arguments.optional_count(protocol, "protocol")
        parent = arguments.optional_id(parent, "parent")
        admission.origin(process, parent)
        labels = admission.labels({} if labels is None else labels)

        def work(tx: Transaction) -> Session:
            name = new_name(tx, scope) if id is None else Name(scope, id)
            if row := find_visible(tx, name):
                if not exist_ok:
                    raise taken(name)
                _require_protocol(row, protocol)
            else:
                self._core.claims.require_unreserved(tx, name)
                row = insert_session(tx, name, text, owner=process, parent=parent, protocol=protocol or 0)
                labelling.change(tx, row.key, {}, labels)
            return Session(self._core, tx, row)

        return self._core.write(work, admission, name_to_lock(scope, id))

    def get(self, id: str, *, scope: Scope = "", protocol: int | None = None, dead: bool = False) -> Session | None:
        """The session, unclaimed, or None; with `dead`, also if its owner has died.

        Raises `VersionError` if it has another `protocol` than one named.
        """
        name, protocol = self._name(scope, id), arguments.optional_count(protocol, "protocol")

        def work(tx: Transaction) -> Session | None:
            row = sessions.find(tx, name) if dead else find_visible(tx, name)
            if row is None:
                return None
            _require_protocol(row, protocol)
            return Session(self._core, tx, row)

        return _undamaged(self._core.read(work, name, sessions.handle_queries(name)))

    def list(
        self,
        *,
        scope: Scope | None = None,
        where: dict[str, Any] | None = None,
        limit: int | None = None,
        after: Session | str | None = None,
        dead: bool = False,
        labels: LabelFilter | None = None,
        parent: str | Unconditional | None = ANY,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> builtins.list[Session]:
        """Sessions, the last written first; with `dead`, also those whose owner has died.

        `where` compares top-level keys of `data`, and scans. `labels` and `parent` are indexed: a str must be equal,
        None absent, and a label given as `ANY` present. For the next page, pass this one's last session, or its
        `cursor`, as `after`. `since` and `until` keep those last written at or after one time, and before another.
        """
        limit = arguments.optional_count(limit, "limit")
        only = self._filter(
            scope, labels, ANY if parent is ANY else arguments.optional_id(parent, "parent"), since, until
        )
        wanted = {} if where is None else values.decode_object(values.encode_object(where, "where"))
        position = after._row.position if isinstance(after, Session) else _position(after)

        def matching(tx: Transaction) -> Iterator[Session]:
            judge = Judge()
            for row in listing.newest_first(tx, only, position):
                if dead or not judge.is_dead(row.owner):
                    session = Session(self._core, tx, row)
                    if _matches(session, wanted):
                        yield session

        return self._core.read(lambda tx: builtins.list(itertools.islice(matching(tx), limit)))

    def latest(
        self,
        *,
        scope: Scope | None = None,
        where: dict[str, Any] | None = None,
        labels: LabelFilter | None = None,
        parent: str | Unconditional | None = ANY,
    ) -> Session | None:
        """The first that `list` would give, unclaimed."""
        return _undamaged(next(iter(self.list(scope=scope, where=where, labels=labels, parent=parent, limit=1)), None))

    def scopes(self) -> builtins.list[str]:
        """Those that have a session, sorted."""

        def work(tx: Transaction) -> Iterator[str]:
            judge, scope = Judge(), None
            while (scope := listing.scope_after(tx, scope)) is not None:
                if any(not judge.is_dead(row.owner) for row in listing.newest_first(tx, listing.Filter(scope))):
                    yield scope

        return self._core.read(lambda tx: builtins.list(work(tx)))

    def search(
        self,
        text: str,
        *,
        scope: Scope | None = None,
        labels: LabelFilter | None = None,
        limit: int | None = 20,
        since: datetime | None = None,
        until: datetime | None = None,
        exact: bool = False,
    ) -> builtins.list[Hit]:
        """The best value of each session that has the words of `text`, and then of those that have some of them.

        A "phrase" or a prefix* is required. With `exact`, all the words are, as typed and in one value.
        It sees every write that has returned. It first indexes what is new, so the first search of a store is slow.
        """
        from sessiondb.search import finding, query

        only = self._filter(scope, labels, ANY, since, until)
        return finding.in_store(
            self._core, query.Query(text, exact=exact), only, arguments.optional_count(limit, "limit")
        )

    def usage(
        self,
        *,
        scope: Scope | None = None,
        labels: LabelFilter | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        by: str | Iterable[str] = (),
    ) -> builtins.list[Usage]:
        """The tokens and cost of the model calls that were made from `since` and before `until`, a row for each group.

        `by` takes "day", "model", "tool", "directory", "session" and "label:KEY". A call counts once, for the earliest
        session that has it. It first counts what is new, so the first time is slow.
        """
        from sessiondb.usage import totals

        only = self._filter(scope, labels, ANY, since, until)
        return totals.warn_of_damage(totals.of_store(self._core, only, totals.groups(by))).rows()

    def move(self, id: str, *, scope: Scope = "", to_id: str | None = None, to_scope: Scope | None = None) -> Session:
        """Give a session another id or scope. It keeps everything else, its directory too. Returns it, unclaimed.

        Raises `ExistsError` if the new name is taken, and `ClaimedError` if either name is held.
        """
        name, to_id = self._name(scope, id), arguments.optional_id(to_id, "to_id")
        if to_id is None and to_scope is None:
            raise InvalidInputError("a move needs to_id, to_scope or both")
        to = Name(name.scope if to_scope is None else self._scope(to_scope), to_id or name.id)
        admission = self._admit_name(to.scope, None if to.id == name.id else to.id)
        return self._core.write(lambda tx: Session(self._core, tx, moving.move(self._core, tx, name, to)), admission)

    def move_scope(self, scope: Scope, to: Scope) -> int:
        """Move all of a scope's sessions into another, or none, as `move` does. Returns how many."""
        old, new = self._scope(scope), self._scope(to)
        return self._core.write(lambda tx: moving.move_scope(self._core, tx, old, new), self._admit_name(new, None))

    def delete(self, id: str, *, scope: Scope = "", if_owner: Owner | Unconditional | None = ANY) -> bool:
        """Delete a session, with its pages and log. False if there is none, or `if_owner` is not its owner."""
        name = self._name(scope, id)
        is_expected = _owner_test(if_owner)

        def work(tx: Transaction) -> bool:
            self._core.claims.require_unclaimed(tx, name)
            row = sessions.find(tx, name)
            return row is not None and is_expected(row.owner) and sessions.delete(tx, row)

        return self._core.write(work, name=name)

    def claim(
        self,
        id: str | None = None,
        *,
        scope: Scope = "",
        if_free: bool = False,
        wait: float = 0.0,
        lease: float | None = None,
    ) -> Claim:
        """Take the exclusive right to a name; with no `id`, to the smallest number from 1 that is unused.

        `wait` and `lease` are as for `open`. With `if_free`, raises `ExistsError` once the name has a session.
        """
        scope, id = self._scope(scope), arguments.optional_id(id)
        lease = arguments.lease(lease)

        def work(tx: Transaction, _: Admission) -> Claim:
            if id is None:
                name = self._core.numbering.smallest_free(tx, scope)
            else:
                name = Name(scope, id)
                if if_free and find_visible(tx, name):
                    raise taken(name)
            return Claim(self._core, self._core.claims.take(tx, name, lease))

        return self._write_when_unclaimed(
            work, scope, id, None if id is None else Name(scope, id), arguments.wait(wait)
        )

    def claims(self, *, scope: Scope | None = None) -> builtins.list[ClaimRecord]:
        """Claims by name, those of dead holders included until they are taken or pruned."""
        return self._core.claims.records(self._scope_or_all(scope))

    def transaction(
        self, *, id: str | Collection[str] | None = None, scope: Scope = "", touch: bool = True, as_one: bool = False
    ) -> AbstractContextManager[None]:
        """Make all of this thread's calls on the store one transaction. It nests. Other writers wait for it.

        With an `id`, or a list of them, on PostgreSQL the writers of other names go on until it uses one of those.
        With `touch=False` its writes move revisions, but neither `updated_at` nor the order.
        With `as_one` a handle's writes in a row are one, which is quicker: they share a revision, and one that fails
        halfway fails the whole block, even if its error is caught.
        """
        name: Names
        if id is None or isinstance(id, str) or not isinstance(id, Collection):
            name = self._optional_name(scope, id, "transaction")
        else:
            names = frozenset(self._name(scope, one) for one in id)
            name = names if len(names) <= MOST_NAMES else None
        return self._core.transaction(name, touch=bool(touch), as_one=bool(as_one))

    def snapshot(self, *, id: str | None = None, scope: Scope = "") -> AbstractContextManager[None]:
        """Make all of this thread's reads see one commit. It cannot write, and while it lasts the WAL grows.

        With `id`, on PostgreSQL it fetches that session as it begins, which saves `get` a round trip.
        """
        name = self._optional_name(scope, id, "snapshot")
        return self._core.snapshot(sessions.handle_queries(name) if name else ())

    def draft(
        self, *, scope: Scope = "", ids: Iterable[str] | None = None, autosave: "drafts.Autosave | None" = None
    ) -> "drafts.Draft":
        """Load a scope's sessions, or those of them in `ids`, into memory, to be changed there and saved by merging."""
        if ids is not None and (isinstance(ids, str) or not isinstance(ids, Iterable)):
            raise InvalidInputError("ids must be a list of ids")
        if autosave is not None and not isinstance(autosave, drafts.Autosave):
            raise InvalidInputError("autosave must be an Autosave, such as Autosave(changes=5, seconds=60)")
        named = None if ids is None else [arguments.id(id) for id in ids]
        return drafts.Draft(self._core, self._scope(scope), named, autosave)

    def directory(self, id: str, *, scope: Scope = "", temporary: bool = False) -> "pathlib.Path":
        """A private folder for the name's files, made if need be. It outlives the session.

        Prune removes a `temporary` one when the name is unused and nothing in it has changed for a day.
        """
        name = self._name(scope, id)
        make, admission = self._core.directories.make, self._admit_name(*name)
        return pathlib.Path(self._core.write(lambda tx: make(tx, name, temporary=temporary), admission, name))

    def delete_directory(self, id: str, *, scope: Scope = "") -> bool:
        """Whether there was one. Raises `ClaimedError` if the name is claimed other than through this store."""
        name = self._name(scope, id)
        return self._core.write(lambda tx: self._core.directories.delete(tx, name), name=name)

    def prune(
        self,
        *,
        scope: Scope | None = None,
        older_than: timedelta | None = None,
        keep_latest: int = 1,
        dry_run: bool = False,
        scrub: bool = False,
        max_bytes: int | None = None,
        labels: LabelFilter | None = None,
    ) -> PruneReport:
        """Remove dead owners' sessions, dead claims and the entries that no session sees, and shrink the file.

        With `older_than`, also sessions idle for that long; with `max_bytes`, the longest idle until the rest fit.
        Those consider only the sessions with `labels`, a filter as for `list`. They spare one that has an owner, a
        claim or the label `pinned`, and the `keep_latest` newest of each scope, or of each ADK app.
        With `scrub`, clear deleted content from the file even if it is so large that writers will notice the wait.
        """
        from sessiondb.core import explicit_prune

        if older_than is not None and not (isinstance(older_than, timedelta) and older_than >= timedelta(0)):
            raise InvalidInputError("older_than must be a timedelta, and not a negative one")
        return explicit_prune.prune(
            self._core,
            only=self._filter(scope, labels),
            older_than=None if older_than is None else older_than // timedelta(microseconds=1),
            keep_latest=arguments.count(keep_latest, "keep_latest"),
            dry_run=dry_run,
            scrub=scrub,
            max_bytes=arguments.optional_count(max_bytes, "max_bytes"),
        )

    def redact(
        self, policy: "policies.Policy | policies.ProjectPolicy", *, scope: Scope | None = None, dry_run: bool = False
    ) -> RedactReport:
        """Replace what the policy's `redact` rules and `secrets` match in stored data, pages, labels and entries.

        It leaves alone a claimed session and its forks, and matches in names, keys and bytes. The old text stays in
        the file until `prune(scrub=True)`.
        """
        from sessiondb.core import redacting

        if not isinstance(policy, policies.Policy | policies.ProjectPolicy):
            raise InvalidInputError("policy must be a Policy or a ProjectPolicy")
        return redacting.redact(self._core, policy, self._scope_or_all(scope), dry_run=dry_run)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the last commit, without claims or directories, to a new file. Writers go on meanwhile."""
        self._core.engine.backup(arguments.path(path, "path"))

    def check(self) -> builtins.list[str]:
        """Read everything, and describe each piece of damage. An empty list means none was found."""
        from sessiondb.core import check

        try:
            return self._core.read(check.find_problems)
        except CorruptError as error:
            return [str(error)]

    def stats(self) -> Stats:
        engine = self._core.engine
        schema, counts = engine.read(lambda tx: (tx.all(versions.READ_VERSION)[0][0], database.counts(tx)))
        return Stats(engine.location, schema, **counts, **engine.sizes()._asdict())

    def close(self) -> None:
        """Save the drafts that autosave, end this store's claims and close it. Its handles then raise `ClosedError`."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self._core.engine.location!r}{', closed' if self._core.engine.closed else ''}>"

    def _scope(self, scope: Scope) -> str:
        return scopes.resolve(self._core.engine, scope)

    def _scope_or_all(self, scope: Scope | None) -> str | None:
        return None if scope is None else self._scope(scope)

    def _filter(
        self,
        scope: Scope | None,
        labels: LabelFilter | None,
        parent: str | Unconditional | None = ANY,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> listing.Filter:
        wanted = arguments.labels({} if labels is None else labels, is_filter=True)
        times = arguments.optional_time(since, "since"), arguments.optional_time(until, "until")
        return listing.Filter(self._scope_or_all(scope), parent, wanted, *times)

    def _name(self, scope: Scope, id: str) -> Name:
        return Name(self._scope(scope), arguments.id(id))

    def _optional_name(self, scope: Scope, id: str | None, block: str) -> Name | None:
        if id is not None:
            return self._name(scope, id)
        if arguments.scope(scope):
            raise InvalidInputError(f"a {block}'s scope is that of its id; give the id too, or neither")
        return None

    def _admit_name(self, scope: str, id: str | None) -> Admission:
        admission = self._core.admission(scope)
        admission.session_name(id)
        return admission

    def _write_when_unclaimed(
        self, work: Callable[[Transaction, Admission], T], scope: str, id: str | None, name: Name | None, wait: float
    ) -> T:
        def attempt() -> T:
            admission = self._admit_name(scope, id)
            return self._core.write(lambda tx: work(tx, admission), admission, name)

        return self._core.claims.when_unclaimed(attempt, wait)


def _position(cursor: object) -> sessions.Position | None:
    if cursor is None:
        return None
    if isinstance(cursor, str) and (found := re.fullmatch(r"(-?[0-9a-f]{1,15})\.([0-9a-f]{1,15})", cursor)):
        return int(found[1], 16), int(found[2], 16)
    raise InvalidInputError("after must be the last Session of the previous page, or its cursor")


def _require_protocol(row: SessionRow, protocol: int | None) -> None:
    if protocol is not None and row.protocol != protocol:
        raise VersionError(
            f"session {row.name} has protocol {row.protocol}, not {protocol}; "
            "use the version of the program that made it, or delete it"
        )


def _undamaged(session: Session | None) -> Session | None:
    if session is not None:
        _ = session.data
    return session


def _matches(session: Session, wanted: dict[str, Any]) -> bool:
    # In Python, because SQL's JSON functions take true for 1, and large integers for one another.
    try:
        return all(key in session.data and values.same(session.data[key], wanted[key]) for key in wanted)
    except CorruptError as error:
        log_failure("a session was left out of a search", error)
        return False


def _owner_test(expected: object) -> Callable[[ProcessId | None], bool]:
    if expected is ANY:
        return lambda owner: True
    try:
        process = arguments.owner(expected)
    except NotFoundError:  # a bare pid, whose process has ended
        return lambda owner: owner is not None and owner.pid == expected and owner.liveness() is Liveness.DEAD
    # Earlier releases recorded a process in another way on macOS and Windows. Two that live with one pid are one.
    return lambda owner: (
        owner == process
        or (
            owner is not None
            and process is not None
            and owner.pid == process.pid
            and owner.liveness() is process.liveness() is Liveness.ALIVE
        )
    )
