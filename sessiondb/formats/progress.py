"""Turns how far each file has been read into one figure for them all."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

Progress: TypeAlias = Callable[[int, int], object]


class Meter:
    """It starts at 0, never goes back and ends at the total, even if files grow or are read twice."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress, self._total, self._done = progress, total, -1
        self._reach(0)

    @contextlib.contextmanager
    def file(self, size: int) -> Iterator[Callable[[int], None]]:
        """Gives a function to tell how many bytes of the next file have been read."""
        start = self._done
        yield lambda read: self._reach(start + min(read, size))
        self._reach(start + size)

    def _reach(self, done: int) -> None:
        if done > self._done:
            self._done = done
            if self._progress:
                self._progress(done, self._total)
