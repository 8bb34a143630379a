"""`show --follow`: prints what is added to a session, until something ends the command."""

import contextlib
import select
import signal
import sys
from collections.abc import Iterator

from sessiondb import Entry
from sessiondb.cli.conversation import Conversation

_PIPE_CHECK = 0.5  # seconds


class _ReaderGone(BaseException):
    """Raised at any moment, as KeyboardInterrupt is. An OSError there might be taken for a fault of the store."""


def say_entries(entries: Iterator[Entry], tip: str | None, conversation: Conversation) -> None:
    for entry in entries:
        if entry.parent != tip:
            conversation.say_rewound("the start" if entry.parent is None else f"entry {entry.parent}")
        conversation.say(entry, entry.data)
        sys.stdout.flush()
        tip = entry.id


@contextlib.contextmanager
def until_the_reader_goes() -> Iterator[None]:
    """Without this only a write would find the pipe closed, and `show --follow | grep -m 1` would wait for one."""
    sys.stdout.flush()
    if sys.platform == "win32":
        yield
        return
    pipe = select.poll()
    pipe.register(sys.stdout, 0)  # errors are reported unasked

    def check(*_: object) -> None:
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in pipe.poll(0)):
            raise _ReaderGone

    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, _PIPE_CHECK, _PIPE_CHECK)
    try:
        yield
    except _ReaderGone:
        raise BrokenPipeError from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
