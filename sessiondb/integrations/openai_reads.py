"""What the running code last read of an OpenAI conversation.

The SDK does not tell a session which run a write is for, nor which items a summary is of. But a run and a compaction
each begin with a read, and go on in that read's `contextvars` context.
"""

import contextvars
from dataclasses import dataclass

_MAX_READERS = 16


@dataclass
class Read:
    """One call of `get_items`."""

    reader: object
    uid: str | None  # of the session that it found, or that the run has written since
    window: list[str]  # the ids of the entries that a summary made from it is of
    previous_window: list[str] | None  # that of the read before


_reads: contextvars.ContextVar[tuple[Read, ...]] = contextvars.ContextVar("sessiondb_openai_reads", default=())


def last(reader: object) -> Read | None:
    return next((read for read in _reads.get() if read.reader is reader), None)


def record(reader: object, uid: str | None, window: list[str]) -> None:
    previous = last(reader)
    others = [read for read in _reads.get() if read is not previous]
    _reads.set((Read(reader, uid, window, previous.window if previous else None), *others[: _MAX_READERS - 1]))
