"""`SessionDBStore`: a mirror of the Claude Agent SDK's transcripts.

A project key is a scope, a session id a session, the main transcript its main branch and a subpath another branch.
The SDK drops a batch that keeps failing, so a key that cannot be a name is not refused but stored under a hash.
"""

import asyncio
import contextlib
import os
import re
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, TypeVar

from sessiondb import ClaimedError, InvalidInputError, NotFoundError, RefusedError, Session, Store, aio
from sessiondb.adapting import needs_extra, protocols
from sessiondb.adapting.access import ClaimContext, Name, StoreAccess
from sessiondb.adapting.names import HASHED_NAME, hashed_name
from sessiondb.adapting.protocols import SUMMARY, has_transcript
from sessiondb.tools.claude_code.lines import append_lines

with needs_extra("claude", "claude_agent_sdk"):
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
        SessionSummaryEntry,
        fold_session_summary,
        project_key_for_directory,
    )

__all__ = ["SessionDBStore"]

T = TypeVar("T")

_KIND = "a Claude transcript"
_MAIN = "main"
_LONGEST_NAME = 512
_LONGEST_SCOPE = 2000
_MAX_KNOWN = 20_000


class SessionDBStore(SessionStore):
    """For `ClaudeAgentOptions(session_store=...)`, with every optional method."""

    def __init__(self, db: Store | aio.Store) -> None:
        self._access = StoreAccess(db)
        self._db = self._access.db
        self._locks: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()
        # The uids of the sessions that this object last loaded or appended to, by which it tells a deletion.
        self._known: OrderedDict[tuple[str, str], str] = OrderedDict()

    def claim(
        self,
        key: str | SessionKey,
        *,
        directory: str | os.PathLike[str] | None = None,
        wait: float = 0.0,
        lease: float | None = None,
    ) -> ClaimContext:
        """For `async with` or `with`: until the block ends, only this object may write the session and its subpaths.

        `key` is a `SessionKey`, or the id of a session that runs in `directory`, by default the current one. Raises
        `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        if isinstance(key, str):
            project = project_key_for_directory(None if directory is None else os.fspath(directory))
            key = {"project_key": project, "session_id": key}
        elif not isinstance(key, dict) or directory is not None:
            raise InvalidInputError("claim takes a session id as a str, with its directory, or a SessionKey alone")
        return ClaimContext(self._access, lambda: self._find(key) or self._new_name(key), wait, lease)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Store a batch in one transaction, without lines that the transcript has, and update the summary.

        Raises `NotFoundError` if it goes on with a session that has been deleted.
        """

        def extend(session: Session) -> str:
            known = self._known.get((key["project_key"], key["session_id"]))
            if known not in (None, session.uid) and not _begins_session(key, entries):
                raise NotFoundError(f"session {key['session_id']!r} was deleted during this run")
            _append(self._db, session, key, entries)
            return session.uid

        def work() -> None:
            scope, id = self._find(key) or self._new_name(key)
            with self._db.transaction(id=id, scope=scope, as_one=True):
                uid = self._access.write(id, extend, scope=scope)
            self._remember(key, uid)

        if entries:
            await self._write(key, work)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        def transcript(session: Session) -> list[SessionStoreEntry]:
            self._remember(key, session.uid)
            branch = _branch(session.branches(), key.get("subpath"))
            return [entry.data for entry in session.entries(branch)] if branch else []

        return await self._read_session(key, transcript) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        def work() -> list[SessionStoreListEntry]:
            return [{"session_id": id, "mtime": _mtime(session)} for id, session, _ in self._listed(project_key)]

        return await self._read(work)

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        def work() -> list[SessionSummaryEntry]:
            return [
                {"session_id": id, "mtime": _mtime(session), "data": _summary(session, tip)}
                for id, session, tip in self._listed(project_key)
            ]

        return await self._read(work)

    async def delete(self, key: SessionKey) -> None:
        """Delete a subpath, or a session with all of its subpaths. The next prune frees the entries."""

        def delete(session: Session) -> None:
            _require_transcript(session, session.branches())
            if (subpath := key.get("subpath")) is None:
                session.delete()
            elif branch := _branch(session.branches(), subpath):
                session.delete_branch(branch)
                session.pages.delete(f"subpath/{hashed_name(subpath)}")
                session.trim()

        def work() -> None:
            if name := self._find(key):
                self._access.change(name.id, delete, scope=name.scope)

        await self._write(key, work)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        def subpaths(session: Session) -> list[str]:
            branches = (branch for branch, tip in session.branches().items() if tip and branch != _MAIN)
            return [path for branch in branches if (path := _original(session, branch, "subpath")) is not None]

        return await self._read_session(key, subpaths) or []

    async def _read(self, work: Callable[[], T]) -> T:
        def in_snapshot() -> T:
            with self._db.snapshot():
                return work()

        return await self._access.aio.run(in_snapshot, writes=False)

    async def _read_session(self, key: SessionListSubkeysKey, work: Callable[[Session], T]) -> T | None:
        return await self._read(lambda: work(session) if (session := self._get(key)) else None)

    async def _write(self, key: SessionKey, work: Callable[[], None]) -> None:
        """`work` finds the session's name before its transaction, in which looking at others would lock them all."""
        # Writes must land in the order of their calls, which worker threads would not keep.
        lock_key = asyncio.get_running_loop(), key["project_key"], key["session_id"]
        async with self._locks.setdefault(lock_key, asyncio.Lock()):
            await self._access.aio.run(work)

    def _remember(self, key: SessionKey, uid: str) -> None:
        self._known.pop(known := (key["project_key"], key["session_id"]), None)  # so that it becomes the newest
        self._known[known] = uid
        if len(self._known) > _MAX_KNOWN:
            self._known.popitem(last=False)

    def _get(self, key: SessionListSubkeysKey) -> Session | None:
        session = next(filter(None, (self._db.get(id, scope=scope) for scope, id in _names(key))), None)
        if session:
            protocols.require_unreserved(session, _KIND)
        return session

    def _find(self, key: SessionKey) -> Name | None:
        with self._db.snapshot():
            return Name(session.scope, session.id) if (session := self._get(key)) else None

    def _new_name(self, key: SessionKey) -> Name:
        """The first name that the policy admits. Only a write can tell, so each is claimed and released at once."""
        *preferred, last = _names(key)
        for name in preferred:
            with contextlib.suppress(RefusedError):
                with contextlib.suppress(ClaimedError), self._db.transaction(id=name.id, scope=name.scope):
                    self._db.claim(name.id, scope=name.scope).release()
                return name
        return last

    def _listed(self, project_key: str) -> Iterator[tuple[str, Session, str]]:
        """Each session that has a main transcript, with the SDK's id for it and the id of its last entry."""
        for scope in _candidates(project_key, _LONGEST_SCOPE):
            for session in self._db.list(scope=scope):
                tip = session.protocol not in protocols.RESERVED and session.branches().get(_MAIN)
                if tip and (id := _original(session, session.id, "sessionId")) is not None:
                    yield id, session, tip


def _append(db: Store, session: Session, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
    subpath = key.get("subpath")
    tips = session.branches()
    _require_transcript(session, tips)
    branch = _branch(tips, subpath) or _new_branch(session, subpath)
    if session.id != key["session_id"]:
        _keep_original(session, key["session_id"], "sessionId")
    summary = _summary(session, tips.get(branch)) if subpath is None else None
    added = append_lines(db, session, branch, entries)
    if session.labels.get("aside") == "empty" and any(line.get("type") == "assistant" for line in entries):
        session.label({"aside": None})  # it was imported before it had a conversation
    if summary is not None and added:
        # Folding joins lines, which can make a match that no entry has. The page is only a cache, so do without it.
        with contextlib.suppress(RefusedError):
            session.pages[SUMMARY] = {"tip": added[-1].id, "data": _fold(summary, [entry.data for entry in added])}


def _begins_session(key: SessionKey, entries: list[Any]) -> bool:
    """Whether the batch has a conversation's first message. After a compaction, one has only a logical parent."""
    messages = (entry for entry in entries if isinstance(entry, dict) and "uuid" in entry)
    return key.get("subpath") is None and any(not (m.get("parentUuid") or m.get("logicalParentUuid")) for m in messages)


def _require_transcript(session: Session, tips: Mapping[str, str | None]) -> None:
    """Before a write. An OpenAI conversation has no protocol, so it is known by its first item."""
    if has_transcript(session, tips):
        return
    session.refresh()  # if it was empty, it may since have become a LangGraph thread
    protocols.require_unreserved(session, _KIND)
    if tips.get(_MAIN):
        match next(session.entries()).data:
            case {"uuid": _}:
                pass
            case {"role": _} | {"call_id": _} | {"encrypted_content": _} | {"__enc__": _}:
                raise protocols.wrong_kind(session, _KIND, "an OpenAI conversation")


def _summary(session: Session, tip: str | None) -> dict[str, Any]:
    """The SDK's summary of the main transcript. Recomputed if the cached one is stale, as after a rewind."""
    page = session.pages.get(SUMMARY)
    if isinstance(page, dict) and page.get("tip") == tip and isinstance(page.get("data"), dict):
        return dict(page["data"])
    return _fold({}, [entry.data for entry in session.entries()] if tip else [])


def _fold(summary: dict[str, Any], entries: list[Any]) -> dict[str, Any]:
    before: SessionSummaryEntry = {"session_id": "", "mtime": 0, "data": summary}
    objects: list[Any] = [entry for entry in entries if isinstance(entry, dict)]
    return fold_session_summary(before, {"project_key": "", "session_id": ""}, objects)["data"]


def _mtime(session: Session) -> int:
    return round(session.updated_at.timestamp() * 1_000_000) // 1000


def _branch(branches: Container[str], subpath: str | None) -> str | None:
    """The branch that has the transcript, if any."""
    return next((name for name in _branch_names(subpath) if name in branches), None)


def _new_branch(session: Session, subpath: str | None) -> str:
    if subpath is None:
        return _MAIN
    if subpath in _branch_names(subpath):
        with contextlib.suppress(RefusedError):
            session.set_branch(subpath, None)
            return subpath
    _keep_original(session, subpath, "subpath")
    return hashed_name(subpath)


def _branch_names(subpath: str | None) -> list[str]:
    return [_MAIN] if subpath is None else [name for name in _candidates(subpath, _LONGEST_NAME) if name != _MAIN]


def _names(key: SessionListSubkeysKey) -> list[Name]:
    scopes, ids = _candidates(key["project_key"], _LONGEST_SCOPE), _candidates(key["session_id"], _LONGEST_NAME)
    return [Name(scope, id) for scope in scopes for id in ids]


def _candidates(text: str, longest: int) -> list[str]:
    """The names that a part of a key may be stored under, the better first."""
    if not isinstance(text, str):
        raise InvalidInputError(f"each part of a session key must be a str, not {type(text).__name__}")
    is_odd = re.search("[\0\ud800-\udfff]", text) or HASHED_NAME.fullmatch(text)
    return [hashed_name(text)] if is_odd or not 0 < len(text.encode()) <= longest else [text, hashed_name(text)]


def _keep_original(session: Session, text: str, field: str) -> None:
    """Store the text behind a hashed name, for listings. The policy may alter or refuse it."""
    with contextlib.suppress(RefusedError):
        session.pages.setdefault(f"{field}/{hashed_name(text)}", {field: text})


def _original(session: Session, name: str, field: str) -> str | None:
    """The text behind a stored name. None if the policy did not let it be kept."""
    if not HASHED_NAME.fullmatch(name):
        return name
    page = session.pages.get(f"{field}/{name}")
    text = page.get(field) if isinstance(page, dict) else None
    return text if isinstance(text, str) and hashed_name(text) == name else None
