"""A file's first line, and what of it a session keeps in `data["pi"]`."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from sessiondb import arguments
from sessiondb.errors import InvalidInputError
from sessiondb.formats.fields import without
from sessiondb.formats.pi import wire
from sessiondb.formats.pi.losses import Losses
from sessiondb.formats.pi.wire import Record
from sessiondb.formats.report import BadInput
from sessiondb.formats.text import Line
from sessiondb.session import Session

_V3_FIELDS = ("type", "version", "id", "timestamp", "cwd", "parentSession")
_V4_FIELDS = (
    "v", "kind", "id", "storageVersion", "createdAt", "cwd", "parentSessionId", "legacyParentSessionPath", "nextSeq",
)  # fmt: skip
_FILE_NAME = re.compile(r"(?:^|[/\\])\d{4}-\d\d-\d\dT[\d-]+Z_([^/\\]+)\.jsonl\Z")


class Header(NamedTuple):
    line: int
    version: int
    scope: str
    id: str
    fields: Record


class Origin(NamedTuple):
    """The file that a session came from. A session that came from none has an empty header."""

    header: Record  # without the id, the cwd and the time, which are the session's own
    # Where the file ended, to tell its entries from those appended since.
    next_seq: int = 1  # in version 4
    last_entry: str | None = None  # before it

    @classmethod
    def of(cls, session: Session) -> "Origin":
        kept = session.data.get("pi")
        if not isinstance(kept, dict) or not is_header(kept.get("header")):
            return cls({})
        return cls(kept["header"], wire.integer(kept.get("next_seq")) or 1, usable_id(kept.get("last_entry")))

    def to_data(self) -> Record:
        return {"pi": without(self._asdict(), "last_entry" if self.is_v4 else "next_seq")}

    @property
    def is_v4(self) -> bool:
        return _is_v4(self.header)

    @property
    def parent_path(self) -> str | None:
        path = self.header.get("legacyParentSessionPath" if self.is_v4 else "parentSession")
        return path if isinstance(path, str) else None

    @property
    def parent(self) -> str | None:
        """Before version 4 the parent is a file, whose name has its id."""
        if self.is_v4:
            return usable_id(self.header.get("parentSessionId"))
        named = _FILE_NAME.search(self.parent_path or "")
        return usable_id(unquote(named[1])) if named else None


def usable_id(value: object) -> str | None:
    try:
        return arguments.id(value)
    except InvalidInputError:
        return None


def is_header(first: object) -> bool:
    if not isinstance(first, dict):
        return False
    return first.get("type") == "session" or (first.get("kind") == "header" and ("v" in first or "version" in first))


def parse(fields: Any, line: Line) -> Header:
    if not is_header(fields):
        raise BadInput("this is not the header of a pi session")
    version = _version(fields)
    if version == 4 and not line.finished:
        raise BadInput("the header is an unfinished write: it has no line end")
    cwd = "" if version < 4 and fields.get("cwd") is None else fields.get("cwd")
    scope = arguments.text(cwd, "the header's cwd", arguments.MAX_SCOPE, may_be_empty=True)
    return Header(line.number, version, scope, arguments.id(fields.get("id"), "the header's id"), fields)


def _is_v4(fields: Record) -> bool:
    return fields.get("kind") == "header" and "v" in fields


def _version(fields: Record) -> int:
    if _is_v4(fields):
        _require_version("version", fields["v"], (4,))
        _require_version("storageVersion", fields.get("storageVersion"), (1,))
        return 4
    version = 1 if fields.get("version") is None else fields["version"]
    if version == 4 and "storageVersion" not in fields:
        raise BadInput("pi's abandoned draft of version 4, which has no storageVersion, is not supported")
    return _require_version("version", version, (1, 2, 3) if fields.get("type") == "session" else ())


def _require_version(what: str, value: object, supported: tuple[int, ...]) -> int:
    number = wire.integer(value)
    if number is None:
        raise BadInput(f"the header's {what} is not a whole number")
    if number not in supported:
        raise BadInput(
            f"pi {what} {number} is not supported; sessiondb reads versions 1 to 3, and 4 with storageVersion 1"
        )
    return number


def for_v3(session: Session, losses: Losses) -> Record:
    origin = _inherited(session, losses)
    header = {
        "type": "session",
        "version": 3,
        "id": session.id,
        "timestamp": losses.iso(session.created_at),
        "cwd": session.scope,
    }
    if origin.parent_path is not None:
        header["parentSession"] = origin.parent_path
    elif session.parent is not None:
        losses.note("the parent's id is left out, as version 3 names a parent by its file")
    return header | _unknown_fields(origin, _V3_FIELDS, losses)


def for_v4(session: Session, losses: Losses) -> Record:
    origin = _inherited(session, losses)
    header = {
        "v": 4,
        "kind": "header",
        "id": session.id,
        "storageVersion": 1,
        "createdAt": losses.millis(session.created_at),
        "cwd": session.scope,
    }
    optional = {
        "parentSessionId": session.parent,
        "legacyParentSessionPath": origin.parent_path,
        "nextSeq": (wire.integer(origin.header.get("nextSeq")) or None) if origin.is_v4 else None,
    }
    header |= {name: value for name, value in optional.items() if value is not None}
    return header | _unknown_fields(origin, _V4_FIELDS, losses)


def _inherited(session: Session, losses: Losses) -> Origin:
    """What the new header takes from the imported one. Notes what of the session no header has room for."""
    origin = Origin.of(session)
    if without(session.data, "pi") if origin.header else session.data:
        losses.note("the session's data is left out")
    if session.owner is not None:
        losses.note("the session's owner is left out")
    if session.protocol:
        losses.note("the session's protocol is left out")
    if origin.parent == session.parent:
        return origin
    # A fork has a copy of the original's data, where the path names its grandparent.
    return origin._replace(header=without(origin.header, "parentSession", "legacyParentSessionPath"))


def _unknown_fields(origin: Origin, reserved: tuple[str, ...], losses: Losses) -> Record:
    unknown = without(origin.header, *(_V4_FIELDS if origin.is_v4 else _V3_FIELDS))
    for name in reserved:
        if name in unknown:
            losses.note(f"the header's field {name!r} is left out, as this version has its own use for the name")
    return without(unknown, *reserved)
