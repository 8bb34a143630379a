"""Where a session keeps what its pi file had besides entries: the header in `data["pi"]`, and the rest in pages.

A value of version 4 is a page named for its address. Every live record that is no entry also has a page named for its
`seq`, so that a scan gives them in order. A value's record leaves the value itself to the page that people change.
"""

import hashlib
import json
import re
from typing import NamedTuple
from urllib.parse import unquote

from sessiondb import arguments
from sessiondb.errors import InvalidInputError
from sessiondb.records import Page
from sessiondb.session import Session
from sessiondb.tools.pi import wire
from sessiondb.tools.pi.wire import Record, usable_id
from sessiondb.transfer.importing.parsing import without

TIP = "pi.branch.tip"
NAME = "pi.session.name"
LABEL = "pi.entry.label"
LANE_CONFIG = "pi.lane.config"
LANE_STATE = "pi.lane.state"

RECORDS = "/pi/records/"  # no value's name starts so, as a namespace in a name is never empty
_FILE_NAME = re.compile(r"(?:^|[/\\])\d{4}-\d\d-\d\dT[\d-]+Z_([^/\\]+)\.jsonl\Z")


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
        return is_v4_header(self.header)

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


def is_header(first: object) -> bool:
    if not isinstance(first, dict):
        return False
    return first.get("type") == "session" or (first.get("kind") == "header" and ("v" in first or "version" in first))


def is_title(first: object) -> bool:
    """Some tools that are built on pi keep a line for the session's title ahead of the header."""
    return isinstance(first, dict) and first.get("type") == "title" and "title" in first


def is_v4_header(fields: Record) -> bool:
    return fields.get("kind") == "header" and "v" in fields


def value_name(namespace: str, key: str) -> str:
    """One name for each address: a digest if it cannot be spelled out."""
    if namespace and "/" not in namespace:
        try:
            return arguments.page_name(f"{namespace}/{key}" if key else namespace)
        except InvalidInputError:
            pass
    return "/pi/values/" + hashlib.sha256(json.dumps([namespace, key]).encode()).hexdigest()


def address(name: str) -> tuple[str, str] | None:
    """The namespace and key that an import would give this page name, if any would."""
    namespace, _, key = name.partition("/")
    return (namespace, key) if namespace != TIP and value_name(namespace, key) == name else None


def record_name(seq: int) -> str:
    return f"{RECORDS}{seq:016}"


def is_record(page: Page) -> bool:
    """Anyone may write to any page, so the name alone does not tell."""
    record = page.value
    if not isinstance(record, dict) or not (seq := wire.integer(record.get("seq"))) or page.name != record_name(seq):
        return False
    kind = record.get("kind")
    if kind in ("value", "list"):
        is_addressed = isinstance(record.get("namespace"), str) and isinstance(record.get("key"), str)
        return is_addressed and record.get("op") == ("set" if kind == "value" else "append")
    if kind == "usage":
        return isinstance(record.get("id"), str)
    return isinstance(kind, str) and kind != "entry"
