"""Chooses a session's tool, and reads the session through that tool's view."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from sessiondb import toolbox, values
from sessiondb.core.history import tree
from sessiondb.core.labelling import TOOL
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.messages.view import Record, View, to_message
from sessiondb.records import Message
from sessiondb.rows import branches, entries, labels, pages, sessions
from sessiondb.toolbox import Tool

_TELLING = 4  # so many first entries tell a tool
_MOST_SAID, _MOST_ENTRIES = 20, 500  # in which a first prompt is looked for: without asides, and with them
_MOST_RUNS = 10_000  # each rewind or fork on the way to the first entry adds one
_MOST_LARGE_BYTES = 1024 * 1024  # in a page, or in the entries that are too large to be read in one batch


class Start:
    """What the start of one session tells. The work is bounded, and nothing is read twice."""

    def __init__(self, tx: Transaction, session: int, protocol: int, its_labels: Mapping[str, str]) -> None:
        self._tx, self._session = tx, session
        self._unread, self._read = first_entries(tx, session), list[tuple[object, str]]()
        self.tool = toolbox.PLAIN
        with contextlib.suppress(CorruptError):  # whoever reads the log reports it
            self.tool = toolbox.choose(protocol, its_labels.get(TOOL), islice(self._entries(), _TELLING))

    def first_prompt(self) -> str | None:
        for records in (self._entries(), self._first_page()):
            view = self.tool.view()
            spoken = (said for value, kind in records if not (said := view.see(value, kind)).is_aside)
            if prompt := next(filter(None, (said.prompt for said in islice(spoken, _MOST_SAID))), None):
                return prompt
        return None

    def _entries(self) -> Iterator[tuple[object, str]]:
        yield from self._read[:]
        for record in self._unread:
            self._read.append(record)
            yield record

    def _first_page(self) -> Iterator[tuple[object, str]]:
        prefix = self.tool.layout.message_pages
        for name in pages.names(self._tx, self._session, prefix, limit=1) if prefix else ():
            listed = _decoded(pages.text_if_small(self._tx, self._session, name, _MOST_LARGE_BYTES))
            yield from ((message, "message") for message in (listed if isinstance(listed, list) else ()))


def start_of(tx: Transaction, session: int) -> Start:
    row = sessions.with_key(tx, session)
    return Start(tx, session, row.protocol if row else 0, labels.of_session(tx, session))


def tool_of(tx: Transaction, session: int) -> Tool:
    return start_of(tx, session).tool


def messages(view: View, records: Iterable[Record], *, asides: bool) -> Iterator[Message]:
    for entry, value in records:
        said = view.see(value, entry.kind if entry else "message")
        if asides or not said.is_aside:
            yield to_message(said, entry)


def first_entries(tx: Transaction, session: int) -> Iterator[tuple[object, str]]:
    """Their values and kinds. Not by `Session.entries`, which reads hundreds ahead, and values of any size.

    The value is None if it is damaged, or too large.
    """
    tip = (branches.find(tx, session, "main") or branches.NO_TIP).key
    path = islice(tree.path_from_start(tx, tip, _MOST_RUNS) if isinstance(tip, int) else (), _MOST_ENTRIES)
    allowed, size = _MOST_LARGE_BYTES, _TELLING
    while keys := list(islice(path, size)):
        for row in filter(None, map(entries.read(tx, keys).get, keys)):
            stored = row.stored
            if stored is None and (large := entries.bytes_in(tx, row.key, row.key)) <= allowed:
                allowed -= large
                [stored] = entries.value(tx, row.key) or (None,)
            yield _decoded(stored), row.kind
        size = _MOST_SAID


def _decoded(stored: object) -> object:
    try:
        return stored and values.decode(stored)
    except ValueError:
        return None
