"""How a conversation is kept in a session.

    the branch main                  its history: an entry for each message, under pydantic-ai's id and in its JSON
    the branches left-1, left-2...   the histories that it has left, oldest first
    the page conversation/record     its revision, usage and the tool calls that it waits on
    the page conversation/metadata   its metadata, if it has any
    the labels title and conversation_scope

This is a permanent format: a change takes a new protocol. Call these functions in a transaction or a snapshot, with a
handle that was fetched in it.
"""

import contextlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai.conversation_store import ConversationDetails, ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessagesTypeAdapter

from sessiondb import CorruptError, Entry, InvalidInputError, NotFoundError, RefusedError, Session
from sessiondb.adapting import protocols
from sessiondb.tools.pydantic_ai.layout import PROTOCOL

TITLE, SCOPE = "title", "conversation_scope"

_PAGES, _RECORD_PAGE, _METADATA_PAGE = "conversation/", "conversation/record", "conversation/metadata"
_LEFT = re.compile(r"left-([1-9][0-9]*)")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_NO_LIMIT = 2**31  # more than a branch holds

_RECORD = TypeAdapter(ConversationRecord)
_METADATA = TypeAdapter(dict[str, Any])
# The record's page has every other field as pydantic-ai writes it, also those that a later version adds.
_KEPT_APART = {"conversation_id", "head_id", "branches", "scope", "title", "metadata"}
_KEPT_APART |= {"revision", "updated_at", "forked_from", "forked_at"}


def is_conversation(session: Session) -> bool:
    return protocols.is_ours(session, PROTOCOL, "a pydantic-ai conversation")


def read_record(session: Session) -> ConversationRecord:
    """The log says where the history ends, so a session that was rewound or forked directly is a conversation too."""
    pages = {page.name: page.value for page in session.pages.scan(_PAGES)}
    branches = session.branches()
    try:
        fields = dict(pages.get(_RECORD_PAGE, {}))
        ids, head = fields.pop("ids", {}), branches.get("main")
        revision = ids.get("revision", session.uid)
        if head != ids.get("head"):
            # A copy that was loaded before must conflict, and the calls that it waited on are no longer the last.
            revision, fields["deferred_tool_requests"] = f"{revision}+{head}", None
        fields.update(
            conversation_id=session.id,
            head_id=head,
            branches=[branches[name] for name in _left_names(branches)],
            scope=session.labels.get(SCOPE),
            title=session.labels.get(TITLE),
            metadata=pages.get(_METADATA_PAGE),
            revision=revision,
            updated_at=_EPOCH + fields["updated_at"] * _MICROSECOND if "updated_at" in fields else session.updated_at,
            forked_from=session.parent or ids.get("forked_from"),
            forked_at=ids.get("forked_at"),
        )
        return _RECORD.validate_python(fields)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise CorruptError(
            f"the pages under {_PAGES!r} of session {session.id!r} are not what pydantic-ai can load; "
            "upgrade it if a later version wrote them, or delete them to keep only the messages"
        ) from error


def write_record(session: Session, record: ConversationRecord) -> None:
    """All but the history, the title and the metadata."""
    if session.labels.get(SCOPE) != record.scope:
        session.label({SCOPE: record.scope})
        if session.labels.get(SCOPE) != record.scope:  # the marker would make one owner of many
            raise _refused("the conversation's scope", "name its owner by an id that no rule matches")
    fields = _RECORD.dump_python(record, mode="json", exclude=_KEPT_APART)
    fields["updated_at"] = (record.updated_at.astimezone(UTC) - _EPOCH) // _MICROSECOND
    fields["ids"] = {
        "revision": record.revision,
        "head": record.head_id,
        "forked_from": record.forked_from,
        "forked_at": record.forked_at,
    }
    stored = session.pages.put(_RECORD_PAGE, fields).value
    if stored != fields and (stored.get("ids") != fields["ids"] or not _is_record(stored)):
        raise _refused("an id or the usage in the conversation's record")


def write_details(session: Session, details: ConversationDetails) -> None:
    if unknown := details.keys() - {"title", "metadata"}:
        raise NotImplementedError(f"sessiondb does not store a conversation's {', '.join(sorted(unknown))}")
    if "title" in details:
        session.label({TITLE: details["title"]})
    if (metadata := details.get("metadata")) is not None:
        if not isinstance(metadata, dict):
            raise InvalidInputError(f"metadata must be a dict, not {type(metadata).__name__}")
        session.pages[_METADATA_PAGE] = _METADATA.dump_python(metadata, mode="json")
    elif "metadata" in details:
        session.pages.delete(_METADATA_PAGE)


def read_history(session: Session, head: str, limit: int | None) -> list[Entry] | None:
    """The last `limit` entries up to `head`, at least one. None if the session does not have it."""
    limit = min(limit or _NO_LIMIT, _NO_LIMIT)
    branches = session.branches()
    for name, tip in branches.items():
        if tip == head:
            return list(session.entries(name, last=limit))
    if not (entry := session.entry(head)):
        return None
    for name in branches:
        with contextlib.suppress(NotFoundError):  # it is not on this branch
            return [*session.entries(name, before=head, last=limit - 1), entry]
    newest_first = [entry]
    while len(newest_first) < limit and entry.parent and (entry := session.entry(entry.parent)):
        newest_first.append(entry)
    return newest_first[::-1]


def to_entries(session: Session, entries: Sequence[Entry]) -> list[ConversationEntry]:
    try:
        messages = ModelMessagesTypeAdapter.validate_python([entry.data for entry in entries])
    except ValidationError as error:
        entry = entries[int(error.errors()[0]["loc"][0])]
        raise CorruptError(
            f"entry {entry.id!r} of session {session.id!r} is no message that pydantic-ai can load; "
            "upgrade it if a later version wrote that entry, or rewind the session to before it"
        ) from error
    return [
        ConversationEntry(id=entry.id, parent_id=entry.parent, message=message)
        for entry, message in zip(entries, messages, strict=True)
    ]


def to_values(entries: Sequence[ConversationEntry]) -> list[Any]:
    """Their messages as JSON. Nothing checks a message as it is made, and one bad one would fail every later load."""
    values: list[Any] = ModelMessagesTypeAdapter.dump_python([entry.message for entry in entries], mode="json")
    try:
        ModelMessagesTypeAdapter.validate_python(values)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InvalidInputError(f"pydantic-ai could not load new message {place} again; nothing was saved") from error
    return values


def write_history(
    session: Session, record: ConversationRecord, entries: Sequence[ConversationEntry], values: Sequence[Any]
) -> None:
    """Add the entries and move the branches. Raises `NotFoundError` if they name an entry that the session lacks."""
    branches = session.branches()
    tip = branches.get("main")
    for entry, value in zip(entries, values, strict=True):
        if entry.parent_id != tip:
            session.set_branch("main", entry.parent_id)
        stored, tip = session.append(value, id=entry.id).data, entry.id
        if stored != value and not _is_message(stored):
            raise _refused("a time, a file or another part of a message that is no text")
    if record.head_id != tip:
        session.set_branch("main", record.head_id)
    _write_left(session, branches, record.branches)


def _write_left(session: Session, branches: dict[str, str | None], tips: list[str]) -> None:
    """A branch keeps its name for as long as the numbers still give the order."""
    names, kept = _left_names(branches), 0
    for name in names:
        if tips[kept : kept + 1] == [branches[name]]:
            kept += 1
        else:
            session.delete_branch(name)
    for number, tip in enumerate(tips[kept:], _number(names[-1]) + 1 if names else 1):
        session.set_branch(f"left-{number}", tip)


def _left_names(branches: dict[str, str | None]) -> list[str]:
    return sorted((name for name, tip in branches.items() if tip and _LEFT.fullmatch(name)), key=_number)


def _number(name: str) -> int:
    return int(name.removeprefix("left-"))


def _is_message(value: object) -> bool:
    with contextlib.suppress(ValidationError):
        return bool(ModelMessagesTypeAdapter.validate_python([value]))
    return False


def _is_record(page: dict[str, Any]) -> bool:
    with contextlib.suppress(ValidationError):
        return bool(_RECORD.validate_python({**page, "conversation_id": "", "head_id": None, "updated_at": _EPOCH}))
    return False


def _refused(what: str, advice: str = "narrow the rule, or add the field to `keep`") -> RefusedError:
    return RefusedError(f"the policy would change {what}, which must stay as it is; nothing was saved, so {advice}")
