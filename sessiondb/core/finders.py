"""What a session is found by, which a redaction leaves: a marker would give one name to many users' sessions."""

import contextlib

from sessiondb import toolbox
from sessiondb.core import viewing
from sessiondb.core.labelling import ASIDE, DIRECTORY, PINNED, TITLE, TOOL, USER
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.rows import labels
from sessiondb.rows.sessions import SessionRow


def is_found_by(tx: Transaction, row: SessionRow, label: str) -> bool:
    """True of the label that names a user, and of all but the title and the pin of a framework's session."""
    if label in (TITLE, PINNED):
        return False
    if label in USER or row.protocol in toolbox.PROTOCOLS:
        return True
    if label in (TOOL, DIRECTORY, ASIDE) and TOOL in labels.of_session(tx, row.key):
        return False
    with contextlib.suppress(CorruptError, RecursionError):
        first, _ = next(viewing.first_entries(tx, row.key), ({}, ""))
        if first is not None:
            return isinstance(first, dict) and any(tool.layout.first_keys & first.keys() for tool in toolbox.every())
    return True  # damage hides whose it is


def is_name_page(page: object) -> bool:
    return isinstance(page, str) and any(tool.layout.is_name(page) for tool in toolbox.every())
