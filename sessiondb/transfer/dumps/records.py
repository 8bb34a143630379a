"""The records of a dump, to lines and back.

docs/reference/formats.md specifies them, and every later release must read them, so these fields keep their names.
"""

import base64
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from sessiondb import arguments, values
from sessiondb.core.ledger import Ledger
from sessiondb.process import ProcessId
from sessiondb.rows import directories
from sessiondb.rows.sources import EVERY_IMPORT, SourceRow
from sessiondb.transfer import loading
from sessiondb.transfer.importing.parsing import expect, parse_time, required
from sessiondb.transfer.report import BadInput, NewerFormat

NAME = "sessiondb-dump"
VERSION = 3


class Directory(NamedTuple):
    """The folder that a move gave to a name, both by digest."""

    digest: str
    folder: str


class Rule(NamedTuple):
    """A standing rule, for the imports of one target."""

    target: str
    origin: str
    label: str


class Family(NamedTuple):
    """Begins sessions that share history. The numbers in the records that follow count from 1 again."""


class Session(NamedTuple):
    """A session's own row. `loose_tip` is the head of its list of loose tips."""

    number: int
    scope: str
    id: str
    uid: str
    revision: int
    protocol: int
    parent: str | None
    owner: ProcessId | None
    created_at: datetime
    updated_at: datetime
    written_at: datetime
    loose_tip: int | None
    labels: dict[str, str]
    data: dict[str, Any]


class Page(NamedTuple):
    """A page of the session with that number."""

    session: int
    name: str
    revision: int
    updated_at: datetime
    value: Any


class Entry(NamedTuple):
    """An entry, which comes once however many sessions see it."""

    number: int
    follows: int | None
    id: str
    seq: int
    kind: str
    created_at: datetime
    value: Any


class LooseTip(NamedTuple):
    """The end of a path that no branch names, as a link in a list that forks share."""

    number: int
    entry: int
    previous: int | None


class Branch(NamedTuple):
    """A branch of the session with that number."""

    session: int
    name: str
    tip: int | None


class Source(NamedTuple):
    """Where the session with that number was imported from. With None it was deleted, and is in no family."""

    session: int | None
    digest: str
    scope_digest: str
    tool: str
    is_archive: bool
    root: str | None
    kept_labels: list[str]
    ledger: dict[str, Any] | None
    lines: str  # base64

    @classmethod
    def of(cls, row: SourceRow, session: int | None, ledger: Ledger | None) -> "Source":
        facts, lines = (ledger.facts(), ledger.lines()) if ledger else (None, b"")
        fields = row.id, row.scope, row.tool, row.is_archive, row.root, str(row.kept_labels).split()
        return cls(session, *fields, facts, base64.b64encode(lines).decode())

    def to_row(self, key: int | None) -> SourceRow:
        kept = "".join(f" {label}" for label in self.kept_labels)
        return SourceRow(self.digest, self.scope_digest, self.tool, self.is_archive, self.root, key, kept)

    def to_ledger(self) -> Ledger | None:
        """It has the numbers of entries in place of their keys."""
        try:
            return None if self.ledger is None else Ledger(self.ledger, base64.b64decode(self.lines, validate=True))
        except ValueError:
            raise BadInput("ledger or lines is damaged") from None


class End(NamedTuple):
    """The last line, which counts the records between it and the header."""

    records: int


Record: TypeAlias = Directory | Rule | Family | Session | Page | Entry | LooseTip | Branch | Source | End

# In the order that they have in a dump, and in a family.
KINDS: dict[str, Any] = {
    "directory": Directory,
    "rule": Rule,
    "family": Family,
    "session": Session,
    "page": Page,
    "entry": Entry,
    "loose_tip": LooseTip,
    "branch": Branch,
    "source": Source,
    "end": End,
}
_KIND_OF = {shape: kind for kind, shape in KINDS.items()}


def recognises(first: dict[str, Any]) -> bool:
    return first.get("format") == NAME


def header_line() -> bytes:
    return f"{_to_json({'format': NAME, 'version': VERSION})}\n".encode()


def version_of(header: object) -> int:
    if not isinstance(header, dict) or not recognises(header):
        raise BadInput("not the header of a sessiondb dump")
    if (version := _counter(header.get("version"), "version")) > VERSION:
        raise NewerFormat(f"a dump of version {version}, and this sessiondb reads up to {VERSION}; upgrade it")
    return version


def to_line(record: Record) -> bytes:
    members = {"record": _KIND_OF[type(record)], **record._asdict()}
    if isinstance(members.get("value"), bytes):
        members["bytes"] = base64.b64encode(members.pop("value")).decode()
    name = "data" if isinstance(record, Session) else "value"
    if name not in members:
        return f"{_to_json(members)}\n".encode()
    # Encoded as the store does it, which keeps lone surrogates, and outside the record, which would add a level.
    value = values.encode_json(members.pop(name), name)
    return f'{_to_json(members)[:-1]},"{name}":{value}}}\n'.encode()


def from_json(parsed: object, version: int) -> Record:
    """Checks each field by itself, though not the inside of a value. Unknown fields are ignored."""
    members = expect(parsed, dict, "a record")
    shape = KINDS.get(required(members, "record", str))
    if shape is None:
        raise BadInput(f"record must be one of {', '.join(KINDS)}")
    if version == 1:
        members["labels"] = {}  # to that version it is an unknown field
    if "bytes" in members:
        members["value"] = _bytes(members)
    readers = _SOURCE_READERS if shape is Source else _READERS
    try:
        record: Record = shape._make([readers[name](members[name], name) for name in shape._fields])
    except KeyError as missing:
        raise BadInput(f"{missing.args[0]} is missing") from None
    return record


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
    if isinstance(value, ProcessId):
        return {name: getattr(value, name) for name in _OWNER_FIELDS}
    raise ValueError(type(value).__name__)


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
_OWNER_FIELDS = ("pid", "started", "boot", "namespace", "host")


def _bytes(members: dict[str, Any]) -> bytes:
    if "value" in members:
        raise BadInput("a record has either value or bytes, not both")
    try:
        return base64.b64decode(members["bytes"], validate=True)
    except (TypeError, ValueError):
        raise BadInput("bytes is not base64") from None


def _counter(value: object, what: str) -> int:
    return loading.counter(expect(value, int, what), what)


def _optional_counter(value: object, what: str) -> int | None:
    return None if value is None else _counter(value, what)


def _time(value: object, what: str) -> datetime:
    moment = parse_time(value, what)
    loading.stored_time(moment, what)
    return moment


def _flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"{what} must be true or false")
    return value


def _digest(value: object, what: str) -> str:
    if not directories.is_digest(value):
        raise BadInput(f"{what} must be 32 hex digits")
    return value


def _owner(value: object, what: str) -> ProcessId | None:
    if value is None:
        return None
    members = expect(value, dict, what)
    return arguments.owner(ProcessId(**{name: members[name] for name in _OWNER_FIELDS}))


def checked_labels(value: object, what: str) -> dict[str, str]:
    labels = expect(value, dict, what)
    if len(labels) > arguments.MAX_LABELS:
        raise BadInput(f"a session has at most {arguments.MAX_LABELS} labels")
    return {key: arguments.label_value(item) for key, item in arguments.labels(labels).items()}  # so never None


_READERS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(("number", "session", "entry", "revision", "seq"), _counter),
    **dict.fromkeys(("follows", "previous", "tip", "loose_tip"), _optional_counter),
    **dict.fromkeys(("protocol", "records"), arguments.count),
    **dict.fromkeys(("id", "uid", "kind"), arguments.id),
    **dict.fromkeys(("origin", "label"), lambda value, what: arguments.text(value, what, 32_767, may_be_empty=True)),
    **dict.fromkeys(("created_at", "updated_at", "written_at"), _time),
    **dict.fromkeys(("digest", "folder"), _digest),
    "target": lambda value, what: value if value == EVERY_IMPORT else _digest(value, what),
    "scope": lambda value, what: arguments.scope(value),
    "name": lambda value, what: arguments.text(value, what, arguments.MAX_PAGE_NAME),
    "parent": arguments.optional_id,
    "owner": _owner,
    "labels": checked_labels,
    "data": lambda value, what: expect(value, dict, what),
    "value": lambda value, what: value,
}
_SOURCE_READERS: dict[str, Callable[[Any, str], Any]] = {
    "session": _optional_counter,
    **dict.fromkeys(("digest", "scope_digest"), _digest),
    "tool": arguments.id,
    "is_archive": _flag,
    "root": lambda value, what: None if value is None else _digest(value, what),
    "kept_labels": lambda value, what: [arguments.id(key, what) for key in expect(value, list, what)],
    "ledger": lambda value, what: None if value is None else expect(value, dict, what),
    "lines": lambda value, what: expect(value, str, what),
}
