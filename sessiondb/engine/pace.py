"""How long a process's turn at the gate lasts.

A change of writer costs several writes' worth: two threads wake, and SQLite and the processor drop their caches. So a
process that writes in a burst may come back for a while without queueing, and keeps the queue waiting meanwhile. How
long is earned by the burst so far, which bounds what the others lose if it ends just then.
"""

import time

_BURST_GAP = 0.0005  # at most, from one write's return to the next
_LEAST_WORTH_KEEPING = 0.0005


class Pace:
    def __init__(self, longest_head_start: float, writers_at_once: float) -> None:
        self._longest, self._writers_at_once = longest_head_start, writers_at_once
        self._earned = self._entered = self._departed = self._turn_ends = 0.0

    def arrive(self) -> float | None:
        """When the present turn ends, if it has not."""
        now = time.monotonic()
        if (gap := now - self._departed) > _BURST_GAP:
            self._earned = max(0.0, self._earned - gap)
        elif self._earned < self._longest:
            self._earned = min(self._longest, self._earned + now - self._entered)
        self._entered = now
        return self._turn_ends if now < self._turn_ends else None

    def head_start(self) -> float:
        return self._earned if self._earned > _LEAST_WORTH_KEEPING else 0.0

    def begin_turn(self) -> None:
        self._entered = time.monotonic()
        self._turn_ends = self._entered + self.head_start() * self._writers_at_once

    def cut_in(self) -> None:
        self._entered = time.monotonic()

    def depart(self) -> None:
        self._departed = time.monotonic()
