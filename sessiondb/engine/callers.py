"""On whose behalf a thread is working. Usually its own; for `sessiondb.aio`, a task's."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

_CANCELLATION_LATENCY = 0.05
_LONGEST_POLL = 0.05


class Errand:
    """One call that a thread makes for a task. Transactions and turns that it takes are the task's."""

    def __init__(self, caller: int) -> None:
        self.caller = caller
        self.asked_at: float | None = time.monotonic()
        self.cancelled = False  # ends its waits, and nothing else

    def run(self, work: Callable[[], T]) -> T:
        _local.errand = self
        try:
            return work()
        finally:
            _local.errand = None


class _Local(threading.local):
    errand: Errand | None = None


_local = _Local()


def current() -> int:
    errand = _local.errand
    return errand.caller if errand else threading.get_ident()


def deadline(timeout: float) -> float:
    """By `time.monotonic`. The time that an errand spent queueing for a thread counts towards its first wait."""
    errand = _local.errand
    if errand and errand.asked_at is not None:
        start, errand.asked_at = errand.asked_at, None
        return start + timeout
    return time.monotonic() + timeout


def patience(deadline: float) -> float:
    """How long to wait before asking again. 0 means give up."""
    left, errand = max(0.0, deadline - time.monotonic()), _local.errand
    if errand is None:
        return left
    return 0.0 if errand.cancelled else min(left, _CANCELLATION_LATENCY)


def pauses(deadline: float) -> Iterator[float]:
    """Between tries for a claim. Nothing announces that a holder has died, so waiting is polling."""
    pause = 0.002
    while left := patience(deadline):
        yield min(pause, left)
        pause = min(pause * 2, _LONGEST_POLL)
