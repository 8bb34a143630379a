"""What tables call a session: its label `title`, else its first prompt. The work for one session is bounded."""

from collections.abc import Iterator
from itertools import chain, islice

from sessiondb import CorruptError, Session, messages, values
from sessiondb.core.history import tree
from sessiondb.core.labelling import TITLE
from sessiondb.core.layouts import LANGGRAPH_MESSAGES
from sessiondb.engine import Transaction
from sessiondb.rows import branches, entries, pages

_LONGEST = 200  # characters of a prompt
_MOST_ENTRIES = 20
_MOST_RUNS = 10_000  # each rewind or fork on the way to the first entry adds one
_MOST_LARGE_BYTES = 1024 * 1024  # in a page, or in the entries that are too large to be read in one batch


def of(session: Session) -> str | None:
    """On one line. None if it has none, or damage hides it."""
    label = session.labels.get(TITLE)
    if isinstance(label, str) and label.strip():
        return " ".join(label.split())
    try:
        prompt = session._core.read(lambda tx: _first_prompt(tx, session._row.key))
    except CorruptError:
        return None
    if prompt is None:
        return None
    line = " ".join(prompt.split(maxsplit=_LONGEST)[:_LONGEST])
    return line if len(line) <= _LONGEST else line[: _LONGEST - 1] + "…"


def _first_prompt(tx: Transaction, session: int) -> str | None:
    for stored in chain(_first_entries(tx, session), _first_messages_page(tx, session)):
        try:
            value = values.decode(stored)
        except ValueError:  # damaged
            continue
        for message in value[:_MOST_ENTRIES] if isinstance(value, list) and not messages.read(value) else [value]:
            if prompt := messages.prompt(message):
                return prompt
    return None


def _first_entries(tx: Transaction, session: int) -> Iterator[object]:
    """Not by `Session.entries`, which reads hundreds ahead, and values of any size."""
    tip = (branches.find(tx, session, "main") or branches.NO_TIP).key
    keys = list(islice(tree.path_from_start(tx, tip, _MOST_RUNS), _MOST_ENTRIES)) if isinstance(tip, int) else []
    rows = entries.read(tx, keys) if keys else {}
    allowed = _MOST_LARGE_BYTES
    for row in filter(None, map(rows.get, keys)):
        if row.stored is not None:
            yield row.stored
        elif (size := entries.bytes_in(tx, row.key, row.key)) <= allowed:
            allowed -= size
            yield from entries.value(tx, row.key) or ()


def _first_messages_page(tx: Transaction, session: int) -> Iterator[object]:
    for name in pages.names(tx, session, LANGGRAPH_MESSAGES, limit=1):
        if text := pages.text_if_small(tx, session, name, _MOST_LARGE_BYTES):
            yield text
