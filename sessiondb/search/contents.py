"""The values of a session that search covers, and their texts."""

import hashlib
from collections.abc import Iterator

from sessiondb import values
from sessiondb.core.history import tree
from sessiondb.core.history.tree import Stretch
from sessiondb.engine import Transaction
from sessiondb.messages.text import texts
from sessiondb.rows import branches, labels, pages, search, sessions
from sessiondb.rows.entries import EntryRow
from sessiondb.toolbox import Tool

OWN = ""  # in place of a page's name: the session's data and labels


def on_branches(tx: Transaction, session: int) -> Iterator[Stretch]:
    """Each from the start of its run, the newest run first."""
    return tree.reach(tx, branches.tips(tx, session))


def stamps(tx: Transaction, session: int, tool: Tool) -> dict[str, str]:
    """For `OWN` and each page, a text that changes when it does, or the tool that reads it."""
    own = ascii((sessions.read_data(tx, session).text, labels.of_session(tx, session)))
    found = {OWN: hashlib.sha256(own.encode()).hexdigest()[:16], **search.page_stamps(tx, session)}
    return {page: f"{stamp} {tool.name}" for page, stamp in found.items()}


def stored(tx: Transaction, session: int, page: str) -> object:
    """A page's value, or the session's data."""
    if page == OWN:
        return sessions.read_data(tx, session).text
    return (found := pages.find(tx, session, page)) and found.stored


def label_texts(tx: Transaction, session: int) -> dict[str, str]:
    return {name: value for name, value in labels.of_session(tx, session).items() if isinstance(value, str)}


def of_entry(tool: Tool, entry: EntryRow) -> list[str] | None:
    """None if the value is damaged."""
    try:
        return texts(tool.view.read(values.decode(entry.stored), entry.kind))
    except ValueError:
        return None


def of_page(tool: Tool, page: str, stored: object) -> list[str] | None:
    """None if the value is damaged."""
    try:
        return texts(tool.view.read_page(page, values.decode(stored)))
    except ValueError:
        return None
