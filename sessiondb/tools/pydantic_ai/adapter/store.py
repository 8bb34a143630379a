"""The storage calls of pydantic-ai's `ConversationStore`, which builds load, save, branch and fork on them."""

import contextvars
import itertools
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from sessiondb import NotFoundError, Session, Store, aio
from sessiondb.adapting.access import ClaimContext, Name, StoreAccess, fixed_scope
from sessiondb.tools.pydantic_ai.adapter import layout
from sessiondb.tools.pydantic_ai.layout import PROTOCOL

T = TypeVar("T")

_SESSIONS_PER_BATCH = 50
_MAX_HINTS = 20_000
_MAX_BLANKS = 16


@dataclass
class _Blank:
    """A session that was made beforehand, as a run's `load` found it. It has no revision to tell a deletion by."""

    reader: object
    name: Name
    uid: str
    is_saved: bool = False


_blanks: contextvars.ContextVar[tuple[_Blank, ...]] = contextvars.ContextVar("sessiondb_blanks", default=())


class SessionDBConversationStore(ConversationStore):
    """A conversation is the session of that id in `scope`. pydantic-ai's own `scope`, its owner, is a label.

    Deleting one leaves the messages that no fork has to the next prune.
    """

    def __init__(self, db: Store | aio.Store, *, scope: str | os.PathLike[str] = "") -> None:
        self._access = StoreAccess(db, protocol=PROTOCOL)
        self._db, self._scope = self._access.db, fixed_scope(scope)
        # pydantic-ai asks for an entry by its id alone, just after reading that id in a record or another entry.
        # This has the conversation in which each such id was last seen. For any other, all of them are tried.
        self._hints: OrderedDict[str, str] = OrderedDict()
        self._reader = object()  # stands for this object in contexts, which should not keep it alive

    def claim(self, conversation_id: str, *, wait: float = 0.0, lease: float | None = None) -> ClaimContext:
        """For `async with` or `with`: until the block ends, only this object may write the conversation.

        Raises `ClaimedError` if someone else still holds it after `wait` seconds. `lease` is as for `Store.open`.
        """
        return self._access.claim(conversation_id, scope=self._scope, wait=wait, lease=lease)

    async def load(
        self, conversation_id: str, *, limit: int | None = None, scope: str | None = None
    ) -> Conversation | None:
        """None for an empty session too. If that is then deleted, the caller's save conflicts."""
        name = Name(self._scope, conversation_id)

        def blank() -> list[_Blank]:
            session = self._db.get(name.id, scope=name.scope)
            return [_Blank(self._reader, name, session.uid)] if session and not layout.is_conversation(session) else []

        conversation = await super().load(conversation_id, limit=limit, scope=scope)
        found = [] if conversation is not None else await self._in_snapshot(blank)
        previous = self._blank(name)
        _blanks.set((*found, *(each for each in _blanks.get() if each is not previous))[:_MAX_BLANKS])
        return conversation

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        def work() -> ConversationRecord | None:
            session = self._db.get(conversation_id, scope=self._scope)
            return self._record_of(session) if session and layout.is_conversation(session) else None

        return await self._in_snapshot(work)

    async def read_records(self, *, scope: str | None = None, limit: int | None = None) -> list[ConversationRecord]:
        """The last written first, whatever the writers' clocks said."""

        def work() -> list[ConversationRecord]:
            sessions = itertools.islice(self._conversations(scope), limit)
            return [self._record_of(session) for session in sessions]

        return await self._in_snapshot(work)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """Raises `KeyError` if no conversation has it."""
        [entry] = await self.read_history(entry_id, limit=1)
        return entry

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        if head_id is None or (limit is not None and limit <= 0):
            return []

        def work() -> list[ConversationEntry]:
            for session in itertools.chain(self._hinted(head_id), self._conversations()):
                if entries := layout.read_history(session, head_id, limit):
                    self._remember(session.id, entries[0].parent)
                    return layout.to_entries(session, entries)
            raise KeyError(head_id)

        return await self._in_snapshot(work)

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        """All or nothing. A new record may go on from an entry of the conversation that it is `forked_from`."""
        name = Name(self._scope, record.conversation_id)
        start = new_entries[0].parent_id if new_entries else record.head_id

        def write(session: Session, values: list[Any]) -> None:
            layout.write_history(session, record, new_entries, values)
            layout.write_record(session, record)
            if expected_revision is None:
                layout.write_details(session, _given_details(record))

        def work() -> None:
            values = layout.to_values(new_entries)
            if expected_revision is None and start is not None:
                with self._db.transaction(), self._fork(record, start) as fork:  # it concerns two names
                    write(fork, values)
            else:
                with self._db.transaction(id=name.id, scope=name.scope, as_one=True):
                    write(
                        self._create(name) if expected_revision is None else self._at(name, expected_revision), values
                    )

        try:
            await self._access.aio.run(work)
        except NotFoundError as error:  # an entry that it goes on from
            raise ConversationConflict(name.id) from error
        if blank := self._blank(name):
            blank.is_saved = True

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        """A title can be set while someone else holds the claim, as any label can."""

        def work() -> ConversationRecord:
            with self._db.transaction(id=conversation_id, scope=self._scope, touch=False):
                session = self._at(Name(self._scope, conversation_id), expected_revision, expected)
                layout.write_details(session, details)
                return layout.read_record(session)

        return await self._access.aio.run(work)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        def work() -> None:
            with self._db.transaction(id=conversation_id, scope=self._scope):
                self._at(Name(self._scope, conversation_id), expected_revision).delete()

        await self._access.aio.run(work)

    def _at(self, name: Name, revision: str, details: ConversationDetails | None = None) -> Session:
        """The handle that may write, if the conversation has that revision and those details."""
        session = self._access.writer(name)
        if session and layout.is_conversation(session):
            record = layout.read_record(session)
            if record.revision == revision and all(getattr(record, k) == v for k, v in (details or {}).items()):
                return session
        raise ConversationConflict(name.id)

    def _blank(self, name: Name) -> _Blank | None:
        return next((each for each in _blanks.get() if each.reader is self._reader and each.name == name), None)

    def _create(self, name: Name) -> Session:
        session, blank = self._access.writer(name), self._blank(name)
        if blank and not blank.is_saved and not (session and session.uid == blank.uid):
            raise ConversationConflict(name.id)
        if not session:
            return self._access.create(name)
        if layout.is_conversation(session):
            raise ConversationConflict(name.id)
        session.set_protocol(PROTOCOL)
        return session

    def _fork(self, record: ConversationRecord, at: str) -> Session:
        if taken := self._db.get(record.conversation_id, scope=self._scope):
            layout.is_conversation(taken)  # for the better error, if it is none
        source = record.forked_from and self._db.get(record.forked_from, scope=self._scope)
        if taken or not source or not layout.is_conversation(source):
            raise ConversationConflict(record.conversation_id)
        return source.fork(record.conversation_id, at=at, labels={layout.TITLE: None, layout.SCOPE: None})

    def _record_of(self, session: Session) -> ConversationRecord:
        record = layout.read_record(session)
        self._remember(session.id, *record.branches, record.head_id)
        return record

    def _conversations(self, owner: str | None = None) -> Iterator[Session]:
        """The last written first. The scope may have other sessions between them."""
        labels, last = None if owner is None else {layout.SCOPE: owner}, None
        while batch := self._db.list(scope=self._scope, labels=labels, limit=_SESSIONS_PER_BATCH, after=last):
            yield from (session for session in batch if session.protocol == PROTOCOL)
            last = batch[-1]

    def _hinted(self, entry_id: str) -> list[Session]:
        id = self._hints.get(entry_id)
        session = self._db.get(id, scope=self._scope) if id else None
        return [session] if session and session.protocol == PROTOCOL else []

    def _remember(self, conversation_id: str, *entry_ids: str | None) -> None:
        for entry_id in filter(None, entry_ids):
            self._hints.pop(entry_id, None)  # so that it becomes the newest
            self._hints[entry_id] = conversation_id
            if len(self._hints) > _MAX_HINTS:
                self._hints.popitem(last=False)

    async def _in_snapshot(self, read: Callable[[], T]) -> T:
        def work() -> T:
            with self._db.snapshot():
                return read()

        return await self._access.aio.run(work, writes=False)


def _given_details(record: ConversationRecord) -> ConversationDetails:
    """A session that was made beforehand keeps its title, unless the record has one."""
    details: ConversationDetails = {}
    if record.title is not None:
        details["title"] = record.title
    if record.metadata is not None:
        details["metadata"] = record.metadata
    return details
