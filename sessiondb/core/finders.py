"""What a session is found by, which a redaction leaves: a marker would give one name to many users' sessions."""

import contextlib

from sessiondb import values
from sessiondb.core import layouts, titles
from sessiondb.core.labelling import PINNED, TITLE, USER
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.rows import labels
from sessiondb.rows.sessions import SessionRow

_OF_AN_IMPORT = ("tool", "directory")


def is_found_by(tx: Transaction, row: SessionRow, label: str) -> bool:
    """True of the label that names a user, and of all but the title and the pin of a framework's session."""
    if label in (TITLE, PINNED):
        return False
    if label in USER or row.protocol in layouts.FRAMEWORKS_PROTOCOLS:
        return True
    if label in _OF_AN_IMPORT and "tool" in labels.of_session(tx, row.key):
        return False
    with contextlib.suppress(CorruptError, ValueError, RecursionError):
        return any(layouts.is_openai_or_claude(values.decode(first)) for first in titles.first_entries(tx, row.key, 1))
    return True  # damage hides whose it is
