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
    is_rollback: bool  # the SDK's copy of everything, which it takes just before it replaces the history
    refused: bool = False  # whether `clear_session` refused that replacement


_reads: contextvars.ContextVar[tuple[Read, ...]] = contextvars.ContextVar("sessiondb_openai_reads", default=())


def last(reader: object) -> Read | None:
    return next((read for read in _reads.get() if read.reader is reader), None)


def record(reader: object, uid: str | None, window: list[str], *, is_rollback: bool) -> None:
    previous = last(reader)
    # After a refusal the SDK reads everything once more, only to see that nothing changed.
    is_rollback = is_rollback and not (previous and previous.refused)
    read = Read(reader, uid, window, previous.window if previous else None, is_rollback)
    others = [each for each in _reads.get() if each is not previous]
    _reads.set((read, *others[: _MAX_READERS - 1]))
