"""`SessionDBSessionService`: sessions and their state for Google's Agent Development Kit.

`adk_layout` says where things are stored. A copy of a session is stale once the stored log ends at another entry than
when the copy was read. That entry is noted in `Session._storage_update_marker`, a private attribute that ADK has for
the purpose, and that its `BufferedSessionService` carries from copy to copy. Under a version of ADK that is not
tested, no copy has a marker, and each is judged by its last event.
"""

import asyncio
import contextlib
import itertools
import json
import logging
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import sessiondb
from sessiondb import ConflictError, Entry, Store, aio
from sessiondb.adapting import needs_extra, protocols, versions
from sessiondb.adapting.access import ClaimContext, Name, StoreAccess
from sessiondb.tools.adk import mapping
from sessiondb.tools.adk.layout import KINDS, SESSION, STATE
from sessiondb.tools.adk.mapping import Fields

with needs_extra("adk", "google", "pydantic"):
    from google.adk import __version__ as adk_version
    from google.adk.errors import StaleSessionError
    from google.adk.errors.already_exists_error import AlreadyExistsError
    from google.adk.errors.session_not_found_error import SessionNotFoundError
    from google.adk.events import Event, EventActions
    from google.adk.sessions import BaseSessionService, Session, State
    from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse
    from pydantic import ValidationError

__all__ = ["SessionDBSessionService"]

_HAS_MARKER = versions.is_tested("google-adk", adk_version)


class _Changes(NamedTuple):
    """New values of state, as JSON, by where they are stored."""

    own: Fields
    shared: dict[Name, Fields]


class SessionDBSessionService(BaseSessionService):
    """For `Runner(..., session_service=...)`. An event and its changes to state land together or not at all."""

    def __init__(self, db: Store | aio.Store) -> None:
        self._access = StoreAccess(db, protocol=SESSION)
        self._db = self._access.db
        # By `id` of a copy that is being appended to. Tasks that share one take turns, and do not find it stale.
        self._appending: weakref.WeakValueDictionary[int, asyncio.Lock] = weakref.WeakValueDictionary()

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass with its own `append_event` must see every event, so it gets the base class's loop for batches."""
        super().__init_subclass__(**options)
        ours = SessionDBSessionService
        if cls.append_events is ours.append_events and cls.append_event is not ours.append_event:
            cls.append_events = BaseSessionService.append_events  # type: ignore[method-assign]

    def claim(
        self, *, app_name: str, user_id: str, session_id: str, wait: float = 0.0, lease: float | None = None
    ) -> ClaimContext:
        """For `async with` or `with`: until the block ends, only this object may write the session, or create it.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return ClaimContext(self._access, lambda: self._name(app_name, user_id, session_id), wait, lease)

    async def create_session(
        self, *, app_name: str, user_id: str, state: dict[str, Any] | None = None, session_id: str | None = None
    ) -> Session:
        changes = _changes(app_name, user_id, state or {})

        def work() -> Session:
            name = self._name(app_name, user_id, session_id or "")
            with self._transaction(name, changes):
                stored = self._create(name, changes.own)
                self._update_shared(changes)
            with self._db.snapshot():  # not in the transaction, which would then hold up other sessions' writers
                return _copy(app_name, user_id, stored, self._shared(app_name, user_id), None)

        return await self._access.aio.run(work)

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        """Its events are in the order in which they were appended, whatever their timestamps."""

        def work() -> Session | None:
            with self._db.snapshot():
                scope, id = self._name(app_name, user_id, session_id)
                if not id or (stored := self._db.get(id, scope=scope)) is None:
                    return None
                entries, last = _read(_require(stored), config or GetSessionConfig())
                shared = self._shared(app_name, user_id)
            return _copy(app_name, user_id, stored, shared, last, entries)

        return await self._access.aio.run(work, writes=False)

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        """With their state and without events, the last updated last. Without `user_id`, every user's."""

        def work() -> list[Session]:
            found = []
            with self._db.snapshot():
                for user in mapping.users(app_name, self._db.scopes()) if user_id is None else [user_id]:
                    for stored in self._db.list(scope=mapping.chat_scope(app_name, user)):
                        if stored.protocol == SESSION:
                            found.append(_copy(app_name, user, stored, self._shared(app_name, user), _last(stored)))
            return sorted(found, key=lambda session: (session.last_update_time, session.user_id, session.id))

        return ListSessionsResponse(sessions=await self._access.aio.run(work, writes=False))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Shared state stays. The events leave the disk at the next prune, unless a fork has them."""

        def work() -> None:
            scope, id = self._name(app_name, user_id, session_id)
            if id:
                self._access.change(id, lambda stored: _require(stored).delete(), scope=scope)

        await self._access.aio.run(work)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return await self._access.aio.run(lambda: self._state(mapping.user_state(app_name, user_id)), writes=False)

    async def append_event(self, session: Session, event: Event) -> Event:
        """Raises `StaleSessionError` if another copy of the session has been appended to since this one was read."""
        await self._append(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """All of them, or none."""
        await self._append(session, events)
        return list(events)

    async def _append(self, session: Session, events: list[Event]) -> None:
        if not (events := [event for event in events if not event.partial]):
            return
        entries = [(mapping.entry_id(event.id), _to_entry(event)) for event in events]
        delta = {key: value for event in events for key, value in event.actions.state_delta.items()}
        changes = _changes(session.app_name, session.user_id, delta)
        name = Name(mapping.chat_scope(session.app_name, session.user_id), session.id)
        landed = None

        def work() -> None:
            nonlocal landed
            with self._transaction(name, changes):
                if (stored := self._access.writer(name)) is None:
                    raise SessionNotFoundError(f"Session {session.id} not found.")
                tip = _extend(_require(stored), session, entries)
                if changes.own:
                    stored.update(changes.own)
                self._update_shared(changes)
            landed = _marker(stored, tip)

        async with self._appending.setdefault(id(session), asyncio.Lock()):
            try:
                await self._access.aio.run(work)
            finally:  # also if the task was cancelled too late, as the runner then appends to close the invocation
                if landed:
                    _mark(session, landed)
                    session.last_update_time = events[-1].timestamp
                    for event in events:
                        await super().append_event(session, event)  # which changes only the copy, and never waits

    def _name(self, app: str, user: str, id: str) -> Name:
        """As in ADK's SQLite service, space around an id is ignored, unless a session was imported with it."""
        scope = mapping.chat_scope(app, user)
        if isinstance(id, str) and id != id.strip() and self._db.get(id, scope=scope) is None:
            id = id.strip()
        return Name(scope, id)

    def _transaction(self, name: Name, changes: _Changes) -> AbstractContextManager[None]:
        """One that will write several names says so at once: two that each began with their own could deadlock."""
        if changes.shared:
            return self._db.transaction(as_one=True)
        return self._db.transaction(id=name.id, scope=name.scope, as_one=True) if name.id else contextlib.nullcontext()

    def _create(self, name: Name, state: Fields) -> sessiondb.Session:
        if not name.id:  # the store's own ids pass every policy
            return self._db.create(scope=name.scope, data=state, protocol=SESSION)
        if found := self._access.writer(name):
            _require(found)
            raise AlreadyExistsError(f"Session with id {name.id} already exists.")
        created = self._access.create(name)
        if state:
            created.replace(state)
        return created

    def _update_shared(self, changes: _Changes) -> None:
        for (scope, id), values in changes.shared.items():
            if found := self._db.get(id, scope=scope):
                _require(found, STATE).update(values)
            else:
                self._db.create(id, scope=scope, data=values, protocol=STATE, labels=mapping.PINNED)

    def _state(self, name: Name) -> Fields:
        found = self._db.get(name.id, scope=name.scope)
        return _require(found, STATE).data if found else {}

    def _shared(self, app: str, user: str) -> Fields:
        names = {State.APP_PREFIX: mapping.app_state(app), State.USER_PREFIX: mapping.user_state(app, user)}
        return {prefix + key: value for prefix, name in names.items() for key, value in self._state(name).items()}


def _require(stored: sessiondb.Session, protocol: int = SESSION) -> sessiondb.Session:
    if stored.protocol != protocol:
        raise protocols.wrong_kind(stored, KINDS[protocol])
    return stored


def _changes(app: str, user: str, state: dict[str, Any]) -> _Changes:
    changes = _Changes({}, {})
    if not (lasting := {key: value for key, value in state.items() if not key.startswith(State.TEMP_PREFIX)}):
        return changes
    # ADK's serializer for deltas turns any value into JSON, at worst into its repr.
    dumped = EventActions(state_delta=lasting).model_dump_json(by_alias=True, include={"state_delta"})
    for key, value in json.loads(dumped)["stateDelta"].items():
        if key.startswith(State.APP_PREFIX):
            changes.shared.setdefault(mapping.app_state(app), {})[key.removeprefix(State.APP_PREFIX)] = value
        elif key.startswith(State.USER_PREFIX):
            changes.shared.setdefault(mapping.user_state(app, user), {})[key.removeprefix(State.USER_PREFIX)] = value
        else:
            changes.own[key] = value
    return changes


def _last(stored: sessiondb.Session) -> Entry | None:
    return next(stored.entries(last=1), None)


def _time(entry: Entry) -> float:
    """An entry that is no event, which an earlier release let in, must not cost the listing of a whole app."""
    match entry.data:
        case {"timestamp": int(time) | float(time)}:
            return time
    return entry.created_at.timestamp()


def _read(stored: sessiondb.Session, config: GetSessionConfig) -> tuple[list[Entry], Entry | None]:
    """The entries that `config` asks for, and the last of all."""
    most = None if config.num_recent_events is None else min(config.num_recent_events, stored.count())
    if config.after_timestamp is None:
        entries = list(stored.entries(last=most))
        return entries, entries[-1] if entries else _last(stored)
    recent = (entry for entry in stored.entries(reverse=True) if _time(entry) >= config.after_timestamp)
    return list(itertools.islice(recent, most))[::-1], _last(stored)


def _copy(
    app: str, user: str, stored: sessiondb.Session, shared: Fields, last: Entry | None, entries: Iterable[Entry] = ()
) -> Session:
    session = Session(
        app_name=app,
        user_id=user,
        id=stored.id,
        state=stored.data | shared,
        events=[_to_event(entry) for entry in entries],
        last_update_time=_time(last) if last else stored.created_at.timestamp(),
    )
    _mark(session, _marker(stored, last.id if last else None))
    return session


def _mark(session: Session, marker: str) -> None:
    if _HAS_MARKER:
        session._storage_update_marker = marker


def _marker(stored: sessiondb.Session, tip: str | None) -> str:
    """Not the session's `revision`, which also moves when someone gives it a title."""
    return f"{stored.uid} {tip or ''}"


def _extend(stored: sessiondb.Session, session: Session, entries: list[tuple[str, Fields]]) -> str | None:
    """Append, unless the copy is stale. Returns the new tip."""
    marker = session._storage_update_marker if _HAS_MARKER else None
    uid, _, seen = (marker or _recovered(stored, session)).partition(" ")
    tip = seen or None
    if uid == stored.uid:
        try:
            for id, data in entries:
                tip = stored.append(data, id=id, if_tip=tip).id
            return tip
        except ConflictError:
            pass
        except sessiondb.ExistsError:
            if stored.branches().get("main") == tip:
                raise
    raise StaleSessionError(
        f"session {session.id!r} has changed since this copy was read; get it again, and hold its claim() for the run"
    )


def _recovered(stored: sessiondb.Session, session: Session) -> str:
    """The marker of a copy that has none, as after a trip through JSON, if it knows of the last event. Else ""."""
    last = _last(stored)
    if last is None:
        return "" if session.events else _marker(stored, None)
    if session.events:
        knows = mapping.entry_id(session.events[-1].id) == last.id
    else:  # as from a listing
        knows = session.last_update_time == _time(last)
    return _marker(stored, last.id) if knows else ""


def _to_entry(event: Event) -> Fields:
    """By way of text, in which a NaN becomes null as it does in ADK's own stores."""
    temporary = {key for key in event.actions.state_delta if key.startswith(State.TEMP_PREFIX)}
    left_out = {"actions": {"state_delta": temporary}} if temporary else None
    return mapping.to_entry(json.loads(event.model_dump_json(exclude_none=True, exclude=left_out)))


def _to_event(entry: Entry) -> Event:
    fields = mapping.from_entry(entry.data)
    try:
        return Event.model_validate(fields)
    except ValidationError as error:
        # A marker in a field that is no free text must not cost the whole session.
        given = (each["input"] for each in error.errors())
        if not (ruined := [value for value in given if isinstance(value, str) and "[REDACTED:" in value]):
            raise
        logging.getLogger("sessiondb").warning("entry %s is read without a field that a redaction broke", entry.id)
        return Event.model_validate(_without(fields, ruined))


def _without(value: Any, ruined: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, ruined) for key, item in value.items() if item not in ruined}
    return [_without(item, ruined) for item in value] if isinstance(value, list) else value
