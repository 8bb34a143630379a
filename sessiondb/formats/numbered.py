"""A list of integers that costs memory only where they are not consecutive."""

from array import array
from bisect import bisect_right


class Numbered:
    """Items are numbered from 1. A chain of a million entries has consecutive keys, and takes 16 bytes."""

    def __init__(self) -> None:
        self.count = 0
        self._starts, self._offsets = array("q"), array("q")

    def append(self, item: int) -> None:
        self.count += 1
        if not self._offsets or self._offsets[-1] != item - self.count:
            self._starts.append(self.count)
            self._offsets.append(item - self.count)

    def __getitem__(self, number: int) -> int:
        return number + self._offsets[bisect_right(self._starts, number) - 1]

    def get(self, number: int | None) -> int | None:
        return None if number is None else self[number]
