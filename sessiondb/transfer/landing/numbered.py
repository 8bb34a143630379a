"""`Numbered`: a compact list for the keys of a chain of entries."""

from array import array
from bisect import bisect_right


class Numbered:
    """A list of integers, numbered from 1, that takes memory only where they are not consecutive.

    A chain of a million entries has consecutive keys, and takes 16 bytes.
    """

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
