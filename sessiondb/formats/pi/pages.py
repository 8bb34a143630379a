"""The pages that hold what a version 4 file has besides entries.

A value is a page named for its address. Every live record that is no entry also has a page named for its `seq`, so
that a scan gives them back in order. That of a value leaves the value itself to the page that people read and change.
"""

import hashlib
import json

from sessiondb import arguments
from sessiondb.errors import InvalidInputError
from sessiondb.formats.pi import wire
from sessiondb.records import Page

TIP = "pi.branch.tip"
NAME = "pi.session.name"
LABEL = "pi.entry.label"
LANE_CONFIG = "pi.lane.config"
LANE_STATE = "pi.lane.state"

RECORDS = "/pi/records/"  # no value's name starts so, as a namespace in a name is never empty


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
