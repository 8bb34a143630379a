"""What tables call a session: its label `title`, else its first prompt. The work for one session is bounded."""

from collections.abc import Iterator
from itertools import chain, islice

from sessiondb import CorruptError, Session, messages, values
from sessiondb.engine import Transaction
from sessiondb.rows import branches, entries, pages, runs

_LONGEST = 200  # characters of a prompt
_MOST_ENTRIES = 20
_MOST_RUNS = 10_000  # each rewind or fork on the way to the first entry adds one
_MOST_LARGE_BYTES = 1024 * 1024  # in a page, or in the entries that are too large to be read in one batch
_LANGGRAPH_MESSAGES = "value/messages/"  # a thread of protocol 7101 has no entries; the first of these is its start


def of(session: Session) -> str | None:
    """On one line. None if it has none, or damage hides it."""
    label = session.labels.get("title")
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
        for message in value[:_MOST_ENTRIES] if isinstance(value, list) else [value]:
            if prompt := messages.prompt(message):
                return prompt
    return None


def _first_entries(tx: Transaction, session: int) -> Iterator[object]:
    """Not by `Session.entries`, which reads hundreds ahead, and values of any size."""
    keys = list(islice(_main_from_start(tx, session), _MOST_ENTRIES))
    rows = entries.read(tx, keys) if keys else {}
    allowed = _MOST_LARGE_BYTES
    for row in filter(None, map(rows.get, keys)):
        if row.stored is not None:
            yield row.stored
        elif (size := entries.bytes_in(tx, row.key, row.key)) <= allowed:
            allowed -= size
            yield from entries.value(tx, row.key) or ()


def _first_messages_page(tx: Transaction, session: int) -> Iterator[object]:
    for name in pages.names(tx, session, _LANGGRAPH_MESSAGES, limit=1):
        if text := pages.text_if_small(tx, session, name, _MOST_LARGE_BYTES):
            yield text


def _main_from_start(tx: Transaction, session: int) -> Iterator[int]:
    """The keys of the entries on `main`. None at all if its start is too many runs away."""
    tip = (branches.find(tx, session, "main") or branches.NO_TIP).key
    if not isinstance(tip, int):
        return
    lineage = runs.lineage(tx, runs.run_of(tip), limit=_MOST_RUNS)
    if not lineage or lineage[-1][1] is not None:
        return
    ends = [tip, *(parent for _, parent in lineage[:-1])]  # a run is left where the next one grew from it
    for (run, parent), end in zip(reversed(lineage), reversed(ends), strict=True):
        if not isinstance(end, int):  # damaged
            return
        yield from range(runs.first_key(run, parent), end + 1)
