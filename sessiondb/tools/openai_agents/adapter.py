"""`SessionDBSession`: conversation history for the OpenAI Agents SDK.

A conversation is the main branch of one session, with an entry for each item. To behave as the SDK's
`SQLiteSession` does, it has the private hooks in `_HOOKS`, but only under a tested version of the SDK.
"""

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from sessiondb import ConflictError, Entry, InvalidInputError, NotFoundError, Session, Store, VersionError, aio
from sessiondb.adapting import needs_extra, protocols, versions
from sessiondb.adapting.access import ClaimContext, Name, StoreAccess, fixed_scope
from sessiondb.adapting.labels import require_own, set_labels, whose
from sessiondb.adapting.protocols import has_transcript
from sessiondb.tools.openai_agents import reads

with needs_extra("openai-agents", "agents"):
    import agents
    from agents import RunContextWrapper, TResponseInputItem
    from agents.memory import SessionABC, SessionSettings, resolve_session_limit

if TYPE_CHECKING:
    from agents.memory.session import _CompactionSnapshot

__all__ = ["SessionDBSession"]

T = TypeVar("T")

_KIND = "an OpenAI conversation"
_NO_LIMIT = 2**31  # more than a branch holds
_ROLLBACK_LIMIT = 2**31 - 1  # with which the SDK reads everything
_HAS_HOOKS = versions.is_tested("openai-agents", agents.__version__)
_HOOKS = (
    "_windowed_get_items",
    "_validatable_pop",
    "_pop_item_with_validation",
    "_get_compaction_snapshot",
    "_atomic_replace_items",
)


class SessionDBSession(SessionABC):
    """For `Runner.run(agent, text, session=...)`. The session is created by its first item.

    `labels` are set along with the first items that this object adds. But for `title` and `pinned` they say whose the
    conversation is: if it has another value, each call raises `ForbiddenError`.
    """

    def __init__(
        self,
        session_id: str,
        db: Store | aio.Store,
        *,
        scope: str | os.PathLike[str] = "",
        labels: Mapping[str, str | None] | None = None,
    ) -> None:
        if not isinstance(labels, Mapping | None):
            raise InvalidInputError(f"labels must be a dict, not {type(labels).__name__}")
        self.session_id = session_id
        self.session_settings: SessionSettings | None = SessionSettings()
        self._scope = fixed_scope(scope)
        self._access = StoreAccess(db)
        self._labels = dict(labels or {})
        self._labelled: str | None = None  # the uid of the session that was given them
        # The entry at which this object left the conversation. While it ends there, no other integration has taken
        # the session, and a write need not check.
        self._tip: str | None = None
        self._first_sent: str | None = None  # the oldest entry that the latest run read
        self._reader = object()  # stands for this object in contexts, which should not keep it alive

    def claim(self, *, wait: float = 0.0, lease: float | None = None) -> ClaimContext:
        """For `async with` or `with`: until the block ends, only this object may write the conversation.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return self._access.claim(self.session_id, scope=self._scope, wait=wait, lease=lease)

    # The runner passes `wrapper` to a session whose four methods all take it.

    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first. None leaves it to `session_settings`; a negative one means all."""
        limit = resolve_session_limit(limit, self.session_settings)
        # Tell the runner of the limit, even through a wrapper, so that it drops outputs whose calls were cut off.
        if _HAS_HOOKS and (window := self._take_history_window()):
            window.limit = limit
        found = await self._read(lambda session: _items(session, _last(limit)))
        uid, (ids, items) = found if found else (None, ([], []))
        default = _last(resolve_session_limit(None, self.session_settings))
        # Compaction sends all of a read that filled its limit. It reads further only to check what the default gave.
        if len(ids) != limit and default is not None:
            ids = ids[max(len(ids) - default, 0) :]
        # Compaction goes through `clear_session` where it finds no hook, as also behind `EncryptedSession`.
        is_rollback = limit == _ROLLBACK_LIMIT and (not _HAS_HOOKS or any(map(_is_encrypted, items)))
        reads.record(self._reader, uid, ids, is_rollback=is_rollback)
        return items

    _windowed_get_items = get_items

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """Append all of them, or none.

        Raises `NotFoundError` if the conversation has been deleted since the caller's last `get_items`.
        """
        if items:
            # A run that is resumed after an approval does not begin with a read, but with its tool's output.
            is_resumed = wrapper is not None and str(items[0].get("type")).endswith("_output")
            await self._access.aio.run(lambda: self._add(items, may_create=not is_resumed))

    async def pop_item(self, *, wrapper: RunContextWrapper[Any] | None = None) -> TResponseInputItem | None:
        """Remove and return the newest item. The next prune frees it, unless a fork has it.

        An encrypted item stays in the session, on no branch, until the next trim.
        """
        return await self._pop_if(None if _HAS_HOOKS else _require_plain)

    _validatable_pop = pop_item

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Remove every item, as `pop_item` does. The session stays, with its data and pages.

        Raises `ConflictError` if the caller is a compaction whose summary is not of every item.
        """
        summarised = None
        if (read := reads.last(self._reader)) and read.is_rollback:
            summarised, read.is_rollback = read.previous_window, False

        def clear(session: Session) -> None:
            if read and summarised is not None and summarised != _items(session, None)[0]:
                read.refused = True
                raise ConflictError(
                    "this compaction would remove items that it did not summarise, as a limit hid them or they are "
                    "new; to compact only a part, use a tested SDK, with any EncryptedSession outermost"
                )
            session.delete_branch("main")
            session.trim()

        await self._change(clear)

    async def _pop_item_with_validation(self, validate: Callable[[Any], None] | None = None) -> Any:
        """For `EncryptedSession`, whose `validate` raises if its key is not the item's. The item then stays."""
        return await self._pop_if(validate)

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[Any], bool] | None = None
    ) -> "_CompactionSnapshot | None":
        """For automatic compaction. `prune_prefix` comes from `EncryptedSession`, and tells which items expired."""
        from agents.memory.session import _CompactionSnapshot  # which another version may lack

        if self._is_customized():
            return None
        read = await self._read(lambda session: self._entries(session, limit))
        found = read[1] if read else []

        async def replace_suffix(start: int, items: list[Any]) -> bool:
            def replace(session: Session) -> bool:
                return _replace_suffix(session, found[start:], items, prune_prefix)

            return bool(await self._change(replace))

        return _CompactionSnapshot(
            items=[entry.data for entry in found],
            complete=not found or found[0].parent is None,
            replace_suffix=replace_suffix,
        )

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """For manual compaction: replace what was summarised, if the conversation still ends with it.

        False leaves it to the SDK, which clears the session and adds `items`.
        """
        # The SDK reads once before its call to the service, and once after it, in case it has to roll back.
        read = reads.last(self._reader)
        summarised = None
        if read:
            summarised, read.is_rollback = read.previous_window, False
        if summarised and self._first_sent in summarised:  # the service may have summarised the run's response instead
            summarised = summarised[summarised.index(self._first_sent) :]

        def replace() -> bool:
            with self._access.db.transaction(id=self.session_id, scope=self._scope):
                if summarised and not self._access.change(self.session_id, rewind, scope=self._scope):
                    return False
                if items:
                    self._add(items)
                return True

        def rewind(session: Session) -> bool:
            ids, _ = _items(self._own(session), len(summarised or ()))
            if ids != summarised or not (first := session.entry(ids[0])):
                return False
            session.set_branch("main", first.parent)
            session.trim()
            return True

        if self._is_customized():
            found = await self._read(lambda session: _items(session, None)[0])
            if summarised in (None, found[1] if found else []):  # None if the subclass reads from elsewhere
                return False
        else:
            self._tip = None
            if await self._access.aio.run(replace):
                return True
        logging.getLogger("sessiondb").warning("a summary was discarded, as it would replace items that it is not of")
        return True

    def _is_customized(self) -> bool:
        """Whether a subclass has its own way to read or write items, which compaction must not go around."""
        names = "get_items", "add_items", "clear_session"
        return any(getattr(type(self), name) is not getattr(SessionDBSession, name) for name in names)

    def _add(self, items: list[TResponseInputItem], *, may_create: bool = True) -> None:
        read = reads.last(self._reader)

        def extend(session: Session, **condition: Any) -> tuple[str, str]:
            if read and read.uid not in (None, session.uid):
                raise self._deleted()
            return session.extend(items, **condition)[-1].id, session.uid

        added = None
        if tip := self._tip:
            with contextlib.suppress(ConflictError):
                added = self._access.write(self.session_id, lambda at: extend(at, if_tip=tip), scope=self._scope)
        if not added:
            name = Name(self._scope, self.session_id)
            with self._access.db.transaction(id=name.id, scope=name.scope, as_one=True):
                if not (found := self._access.writer(name)) and not may_create:
                    raise self._deleted()
                session = self._own(found) if found else self._access.create(name)
                if self._labels and session.uid != self._labelled:
                    set_labels(session, self._labels)
                added = extend(session)
            self._labelled = session.uid
        self._tip, uid = added
        if read:
            read.uid, read.is_rollback = uid, False
            if isinstance(items[0], dict) and items[0].get("role") == "user":  # a run's input, which follows its read
                self._first_sent = next(iter(read.window), None)

    def _deleted(self) -> NotFoundError:
        return NotFoundError(
            f"conversation {self.session_id!r} was deleted during this run; a new run, or get_items, starts afresh"
        )

    async def _pop_if(self, validate: Callable[[Any], None] | None) -> TResponseInputItem | None:
        def is_our_plain_item(last: Entry) -> bool:
            return last.id == self._tip and last.data is not None and not _is_encrypted(last.data)

        def pop() -> Any:
            if self._tip and validate in (None, _require_plain):
                session = self._access.cached_writer(Name(self._scope, self.session_id))
                with contextlib.suppress(NotFoundError):
                    if session and (popped := session.pop(only_if=is_our_plain_item)):
                        self._tip = popped.parent
                        return popped.data
            return self._access.change(self.session_id, lambda session: self._pop(session, validate), scope=self._scope)

        item: TResponseInputItem | None = await self._access.aio.run(pop)
        return item

    def _pop(self, session: Session, validate: Callable[[Any], None] | None) -> Any:
        last = next(session.entries(last=1), None)
        self._own(session)
        while last:
            self._tip = None
            if validate and last.data is not None:
                validate(last.data)
            session.set_branch("main", last.parent)
            # Where `EncryptedSession` does not check its key, a wrong one pops every item, plain ones included.
            if validate or not any(_is_encrypted(each.data) for each in (last, *session.entries(None, last=1))):
                session.trim()
                self._tip = last.parent if session.uid == self._labelled else None  # else `_add` has labels to set
            if last.data is not None:
                return last.data
            last = next(session.entries(last=1), None)
        return None

    async def _change(self, work: Callable[[Session], T]) -> T | None:
        self._tip = None
        return await self._access.aio.run(
            lambda: self._access.change(self.session_id, lambda found: work(self._own(found)), scope=self._scope)
        )

    async def _read(self, read: Callable[[Session], T]) -> tuple[str, T] | None:
        """The session's uid and what `read` gives, or None if there is no session."""

        def checked(session: Session) -> tuple[str, T]:
            protocols.require_unreserved(session, _KIND)
            return session.uid, read(session)

        def work() -> tuple[str, T] | None:
            if not whose(self._labels):
                return self._access.read(self.session_id, checked, scope=self._scope)
            with self._access.db.snapshot(id=self.session_id, scope=self._scope):  # a cached handle's labels may be old
                if found := self._access.db.get(self.session_id, scope=self._scope):
                    require_own(found, self._labels)
                return checked(found) if found else None

        return await self._access.aio.run(work, writes=False)

    def _own(self, session: Session) -> Session:
        """Given a handle that is up to date."""
        require_own(session, self._labels)
        return _conversation(session)

    def _entries(self, session: Session, last: int) -> list[Entry]:
        with self._access.db.snapshot():
            return list(session.entries(last=last))


if not _HAS_HOOKS:
    for _hook in _HOOKS:
        delattr(SessionDBSession, _hook)


def _conversation(session: Session) -> Session:
    """The session, for writing. Raises `VersionError` if it is another integration's."""
    protocols.require_unreserved(session, _KIND)
    if has_transcript(session, session.branches()):
        raise protocols.wrong_kind(session, _KIND, "a Claude transcript")
    return session


def _last(limit: int | None) -> int | None:
    """The SDK's limit, as `Session.entries` takes it."""
    return limit if limit is not None and 0 <= limit < _NO_LIMIT else None


def _items(session: Session, last: int | None) -> tuple[list[str], list[Any]]:
    """With their entries' ids. As for `SQLiteSession`, a JSON null is no item, and does not count towards `last`."""
    found = session.tail(last)
    if None in found.values():
        items = [(id, item) for id, item in session.tail().items() if item is not None]
        found = dict(items[-last:] if last else items)
    return list(found), list(found.values())


def _is_encrypted(item: Any) -> bool:
    return isinstance(item, dict) and "__enc__" in item


def _require_plain(item: Any) -> None:
    """Without the hook that checks its key, `EncryptedSession` pops until it can read an item, or none is left."""
    if _is_encrypted(item):
        raise VersionError(
            f"under openai-agents {agents.__version__} an encrypted item is not popped, as a wrong key would remove "
            "them all; install the version that sessiondb's extra allows"
        )


def _replace_suffix(
    session: Session, suffix: list[Entry], items: list[Any], is_expired: Callable[[Any], bool] | None
) -> bool:
    """False, and nothing changes, unless the conversation still ends with `suffix`."""
    if not suffix or list(session.entries(last=len(suffix))) != suffix:
        return False
    session.set_branch("main", suffix[0].parent)
    if is_expired and (oldest := next(session.entries(), None)) and is_expired(oldest.data):
        # A branch's first entries cannot be removed, so the unexpired ones are written again.
        items = [*itertools.dropwhile(is_expired, (entry.data for entry in session.entries())), *items]
        session.set_branch("main", None)
    session.extend(items)
    session.trim()
    return True
