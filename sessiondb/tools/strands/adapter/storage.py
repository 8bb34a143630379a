"""Strands' `Storage`, which says neither who writes nor what they last read. So each object remembers what it saw."""

import builtins
import functools
import itertools
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from strands.storage.search import KeywordSearchStrategy, StorageSearchResult
from strands.types.content import Message
from strands.types.exceptions import StorageError
from strands.types.session import encode_bytes_values

from sessiondb import ConflictError, InvalidInputError, NotFoundError, Page, Session, Store, aio
from sessiondb.adapting import protocols
from sessiondb.adapting.access import ClaimContext, Name, StoreAccess, fixed_scope
from sessiondb.toolbox import Place
from sessiondb.tools.strands.adapter import snapshots
from sessiondb.tools.strands.adapter.history import History, Print, message_of, prints
from sessiondb.tools.strands.layout import KINDS, MAIN_PAGE, OTHER_KEYS, SESSION, SNAPSHOT

_ROOTS = ("session/", "context/")
_OF_A_SESSION = re.compile(r"(session/|context/)([^/]+)/((?:scopes/(agent|multiAgent)/([^/]+)/)?.*)", re.DOTALL)
_NONE_REMOVED = re.compile(r'"removed_message_count": 0\b')
_OTHERS_ID, _OTHERS_PAGES = "strands/keys", "key/"  # no session of Strands has a slash in its id
_MOST_REMEMBERED, _MOST_CACHED = 4096, 64  # agents
_MOST_CACHED_TEXT = 2 * 1024 * 1024  # of one


class _Key(NamedTuple):
    """Where a key, or a prefix, is kept."""

    id: str
    page: str
    scope: str = ""  # Strands' own: "agent" or "multiAgent"
    agent: str = ""

    @property
    def protocol(self) -> int:
        return OTHER_KEYS if self.id == _OTHERS_ID else SESSION

    @property
    def latest(self) -> str:
        return f"session/scopes/{self.scope}/{self.agent}/snapshots/snapshot_latest.json"

    @property
    def is_snapshot(self) -> bool:
        return bool(SNAPSHOT.fullmatch(self.page))


@dataclass
class _Seen:
    """What one storage object has seen of one agent."""

    # The session's uid and the latest snapshot's revision, or "" and 0. None until that was read or written.
    stamp: tuple[str, int] | None = None
    saving: tuple[str, int] | None = None  # the same of the last save, which another thread can meet before that
    # The entry for each message as the agent has it. So what was redacted since is not taken for an edit.
    ids: dict[Print, str] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)  # the messages that it had when it was deleted
    went_back_to: str | None = None  # the last message of an earlier snapshot that was read since the last save
    # How many agents have read the latest snapshot and not saved since, by the message that it then ended in.
    readers: Counter[str] = field(default_factory=Counter)


@dataclass
class Told:
    """What our own manager says has happened since each agent's last save, by the agent's id."""

    added: dict[str, list[Message]] = field(default_factory=dict)
    redacted: set[str] = field(default_factory=set)


@dataclass
class _Cache:
    """The messages of one agent's last snapshot, as they are stored, by id. Any other write outdates them."""

    last: tuple[object, dict[str, str]] = field(default_factory=lambda: (None, {}))

    def history(self, session: Session, agent: str) -> History:
        version, texts = self.last
        return History(session, agent, texts if version == _version(session) else {})

    def keep(self, session: Session, history: History, ids: list[str]) -> None:
        texts = {id: history.texts[id] for id in ids if id in history.texts}
        self.last = _version(session), texts if sum(map(len, texts.values())) <= _MOST_CACHED_TEXT else {}


class SessionDBStorage:
    """For `SnapshotSessionManager(storage=)` and `Agent(storage=)`. A session is the one of that id in `scope`."""

    def __init__(self, db: Store | aio.Store, *, scope: str | os.PathLike[str] = "") -> None:
        self._access = StoreAccess(db, protocol=SESSION)
        self._db, self._scope = self._access.db, fixed_scope(scope)
        self._seen = functools.lru_cache(_MOST_REMEMBERED)(lambda id, latest: _Seen())
        self._cache = functools.lru_cache(_MOST_CACHED)(lambda id, latest: _Cache())
        self._told: Told | None = None

    def _serve_only(self, told: Told) -> None:
        """For a copy, which shares the claims and the cache. What it sees is one manager's, so nothing is guessed."""
        self._seen, self._told = functools.cache(lambda id, latest: _Seen()), told

    def claim(self, session_id: str, *, wait: float = 0.0, lease: float | None = None) -> ClaimContext:
        """For `with` or `async with`: until the block ends, only this object may write the session.

        Make the `Agent` inside the block, as that reads the session. Raises `ClaimedError` if someone else still holds
        it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return self._access.claim(session_id, scope=self._scope, wait=wait, lease=lease)

    async def write(self, key: str, data: bytes) -> None:
        """Raises `ConflictError` or `NotFoundError` if the agent was saved or deleted since this object read it."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInputError(f"data must be bytes, not {type(data).__name__}")
        await self._access.aio.run(functools.partial(self._write, _key(key), bytes(data)))

    async def read(self, key: str) -> bytes | None:
        return await self._access.aio.run(functools.partial(self._read, _key(key)), writes=False)

    async def delete(self, key: str) -> None:
        """With a session's last snapshot goes its log, and with its last key the rest."""
        at = _key(key)

        def work(session: Session) -> None:
            if not (_is_ours(session, at.protocol) and session.pages.delete(at.page)):
                return
            if any(session.pages.scan("session/", limit=1)) or not (at.is_snapshot or MAIN_PAGE in session.pages):
                return
            if not any(session.pages.scan("context/", limit=1)):
                session.delete()
                return
            for branch in session.branches():
                session.delete_branch(branch)
            session.trim()

        await self._access.aio.run(lambda: self._access.change(at.id, work, scope=self._scope))

    async def list(self, query: str = "") -> builtins.list[str]:
        """The keys that begin with `query`, sorted."""
        prefix = _normal(query)

        def work() -> builtins.list[str]:
            at = _place(prefix)
            with self._db.snapshot():
                sessions = [self._db.get(at.id, scope=self._scope)]
                pages = [(session, at.page) for session in sessions if session and session.protocol == at.protocol]
                roots = [root for root in _ROOTS if root.startswith(prefix) or prefix.startswith(root)]
                if roots and at.protocol == OTHER_KEYS:
                    ours = (each for each in self._db.list(scope=self._scope) if each.protocol == SESSION)
                    pages += [(session, root) for session in ours if "/" not in session.id for root in roots]
                keys = (_key_of(session, name) for session, start in pages for name in session.pages.names(start))
                return sorted(key for key in keys if key.startswith(prefix))

        return await self._access.aio.run(work, writes=False)

    async def search(self, query: str) -> builtins.list[StorageSearchResult]:
        """As Strands' own storages do: it reads every key. Another object does, as no agent loads what is read."""
        return await KeywordSearchStrategy().search(SessionDBStorage(self._access.aio, scope=self._scope), query)

    def _read(self, at: _Key) -> bytes | None:
        seen = self._seen(at.id, at.latest) if at.is_snapshot else _Seen()
        before = seen.stamp
        with self._db.snapshot(id=at.id, scope=self._scope):
            session = self._db.get(at.id, scope=self._scope)
            page = session.pages.read(at.page) if session and _is_ours(session, at.protocol) else None
            is_gone = before and before[1] and not (session and page and session.uid == before[0])
            if is_gone and at.page == at.latest:
                seen.deleted.update(map(message_of, [*seen.ids.values()]))
            snapshot = snapshots.split_stored(page.value) if page and at.is_snapshot else None
            ids = snapshot.messages if snapshot else []
            if session and snapshot:
                cache = self._cache(at.id, at.latest)
                history = cache.history(session, at.agent)
                snapshot = snapshots.Snapshot(snapshot.before, history.read(ids), snapshot.after)
                cache.keep(session, history, ids)
                seen.ids.update(zip(prints(snapshot.messages), ids, strict=True))
                seen.deleted.difference_update(map(message_of, ids))
        if at.page != at.latest:
            seen.went_back_to = _end(ids)
        else:
            seen.readers[_end(ids)] += 1
            if self._told:  # the agent starts again from this
                self._told.added.pop(at.agent, None)
            if seen.stamp is before:  # else a save came in between
                seen.stamp = _stamp(session, page)
        if snapshot:
            return snapshot.whole()
        if page is None:
            return None
        return page.value if isinstance(page.value, bytes) else snapshots.unpack(page.value).encode()

    def _write(self, at: _Key, data: bytes) -> None:
        seen = self._seen(at.id, at.latest) if at.agent else _Seen()
        cache = self._cache(at.id, at.latest) if at.is_snapshot else _Cache()
        snapshot = snapshots.split(data, [*cache.last[1].values()]) if at.is_snapshot and at.scope == "agent" else None
        found = prints(snapshot.messages) if snapshot else []
        with self._db.transaction(id=at.id, scope=self._scope, as_one=True):
            session = self._access.writer(Name(self._scope, at.id))
            latest = session.pages.read(at.latest) if session and at.agent else None
            if (now := _stamp(session, latest)) != seen.saving:
                _require_current(at, seen.stamp, now)
            session = self._made_ours(session, at)
            history = cache.history(session, at.agent)
            if snapshot:
                ids = self._log(history, at, snapshot, found, seen, latest)
                value = snapshots.pack(snapshot.with_ids(ids))
            else:
                ids, value = [], snapshots.pack_bytes(data, is_snapshot=at.is_snapshot)
            page = session.pages.put(at.page, value)
            snapshots.require_loadable(Place(at.protocol, page=at.page), value, page.value)
            if at.is_snapshot:  # a redaction can change the latest too
                latest = page if at.page == at.latest else session.pages.read(at.latest)
            seen.saving = now = _stamp(session, latest)
        if self._told and snapshot:
            self._told.added.pop(at.agent, None)
            self._told.redacted.discard(at.agent)
        cache.keep(session, history, ids)
        seen.ids.update(zip(found, ids, strict=True))
        if at.page == at.latest:
            kept = set(ids)
            seen.ids, seen.went_back_to = {each: id for each, id in seen.ids.copy().items() if id in kept}, None
        if at.page == at.latest or seen.stamp:
            seen.stamp = now

    def _log(
        self,
        history: History,
        at: _Key,
        snapshot: snapshots.Snapshot,
        found: Sequence[Print],
        seen: _Seen,
        latest: Page | None,
    ) -> builtins.list[str]:
        """Store the messages that are new, and return the ids of all."""
        if seen.deleted and any(history.name(json.loads(text)) in seen.deleted for text in snapshot.messages):
            raise _deleted(at)
        before = stored.messages if (stored := latest and snapshots.split_stored(latest.value)) else []
        known, told = [*map(seen.ids.get, found)], self._told
        if told and (passed := _passed(told.added.get(at.agent, []), snapshot.messages, known)):
            history.write(passed, [None] * len(passed), [], may_redact=at.agent in told.redacted)
        ids = history.write(snapshot.messages, known, before, may_redact=not told or at.agent in told.redacted)
        if not told and at.page == at.latest:
            self._judge(at, seen, before, ids, history.added, snapshot)
        return ids

    def _judge(
        self,
        at: _Key,
        seen: _Seen,
        before: Sequence[str],
        ids: Sequence[str],
        added: set[str],
        snapshot: snapshots.Snapshot,
    ) -> None:
        """A save without the last turn is an undo, or comes from an agent that has missed that turn."""
        base = _end([*itertools.takewhile(lambda id: id not in added, ids)])
        has_slid = not base and not _NONE_REMOVED.search(snapshot.after)  # the window has passed all that was saved
        drops_last = bool(ids and before) and _end(before) not in map(message_of, reversed(ids)) and not has_slid
        if drops_last and seen.went_back_to != base:
            is_claimed = self._access.block(Name(self._scope, at.id))
            if seen.readers[base] and not seen.readers[_end(before)] and not is_claimed:
                raise _stale(at)
            logging.getLogger("sessiondb").warning(
                "an agent saved session %r without its last turn, which is now only in the log; "
                "SessionDBSessionManager tells an undo from two agents that share a session",
                at.id,
            )
        if added or drops_last:
            seen.readers -= Counter([_end(before)])

    def _made_ours(self, session: Session | None, at: _Key) -> Session:
        if session is None and at.protocol == OTHER_KEYS:
            return self._db.create(at.id, scope=self._scope, protocol=OTHER_KEYS, labels={"pinned": ""})
        if session is None:
            return self._access.create(Name(self._scope, at.id))
        if not _is_ours(session, at.protocol):
            session.set_protocol(at.protocol)
        return session


def _passed(added: list[Message], kept: list[str], known: list[str | None]) -> list[str]:
    """All that a turn added, if it was so long that some of it has left the window before this save."""
    new = {json.loads(text).get("tracking_id") for text, id in zip(kept, known, strict=True) if not id}
    added = [message for message in added if message.get("tracking_id")]
    if all(message["tracking_id"] in new for message in added):
        return []
    return [json.dumps(encode_bytes_values(message), ensure_ascii=False) for message in added]


def _end(ids: Sequence[str]) -> str:
    return message_of(ids[-1]) if ids else ""


def _version(session: Session) -> object:
    """With the time, as a revision that was rolled back is given out again."""
    return session.uid, session.revision, session.updated_at


def _stamp(session: Session | None, latest: Page | None) -> tuple[str, int]:
    return session.uid if session else "", latest.revision if latest else 0


def _require_current(at: _Key, seen: tuple[str, int] | None, now: tuple[str, int]) -> None:
    if seen and (seen[0] not in ("", now[0]) or (seen[1] and not now[1])):
        raise _deleted(at)
    if seen and seen[1] != now[1]:
        raise _stale(at, seen[1], now[1])


def _stale(at: _Key, *revisions: int) -> ConflictError:
    return ConflictError(
        f"agent {at.agent!r} of session {at.id!r} was saved by another since it was read, so this turn was not; "
        "make the agent again and repeat the turn, or claim the session first",
        *revisions,
    )


def _deleted(at: _Key) -> NotFoundError:
    return NotFoundError(f"session {at.id!r} was deleted or moved since this agent read it; make a new agent")


def _is_ours(session: Session, protocol: int) -> bool:
    return protocols.is_ours(session, protocol, KINDS[protocol])


def _normal(path: str) -> str:
    """As Strands' own storages have it."""
    if "\\" in path or ".." in path.split("/"):
        raise StorageError(f"{path!r} has a backslash or '..', which a key may not")
    return re.sub("/+", "/", path).lstrip("/")


def _key(key: str) -> _Key:
    if not (key := _normal(key).rstrip("/")):
        raise StorageError("a key must not be empty")
    return _place(key)


def _place(path: str) -> _Key:
    if found := _OF_A_SESSION.fullmatch(path):
        return _Key(found[2], found[1] + found[3], found[4] or "", found[5] or "")
    return _Key(_OTHERS_ID, _OTHERS_PAGES + path)


def _key_of(session: Session, page: str) -> str:
    root, _, rest = page.partition("/")
    return rest if session.protocol == OTHER_KEYS else f"{root}/{session.id}/{rest}"
