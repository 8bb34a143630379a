"""How long a process's turn at the gate lasts.

A change of writer costs several writes' worth: two threads wake, and SQLite and the processor lose their caches. So a
process that writes in a burst may come back for a while without queueing, and has a head start: a time in which the
queue sleeps. That is never longer than the burst has lasted, which bounds what others lose if it ends just then.
"""

import time

_BURST_GAP = 0.0005  # at most, from the return of one write to the next
_SHORTEST_HEAD_START = 0.0005


class Pace:
    """Times one store's writes, to tell how long it may go on without queueing."""

    def __init__(self, *, overlaps: bool) -> None:
        """`overlaps` is for writers that sync outside the gate: several have a turn at once, to keep the gate busy."""
        self._overlaps = overlaps
        # A turn outlasts its head start, or its owner would be back in the queue before the next in line has woken.
        self._longest, self._turn_per_head_start = (0.002, 4.0) if overlaps else (0.009, 1.1)
        self._burst_length = self._entered = self._departed = self._turn_ends = 0.0

    def arrive(self) -> float | None:
        """Until when to try the gate before queueing, by `time.monotonic`. None if the turn is over."""
        now = time.monotonic()
        if (gap := now - self._departed) > _BURST_GAP:
            self._burst_length = max(0.0, self._burst_length - gap)
        elif self._burst_length < self._longest:
            self._burst_length = min(self._longest, self._burst_length + now - self._entered)
        self._entered = now
        if now >= self._turn_ends:
            return None
        return self._turn_ends if self._overlaps else now

    def head_start(self) -> float:
        return self._burst_length if self._burst_length > _SHORTEST_HEAD_START else 0.0

    def enter(self, *, in_turn: bool) -> None:
        """After queueing, which is no part of a burst."""
        self._entered = time.monotonic()
        if in_turn:
            self._turn_ends = self._entered + self.head_start() * self._turn_per_head_start

    def depart(self) -> None:
        self._departed = time.monotonic()
