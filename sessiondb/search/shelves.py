"""The numbers under which values' words are kept. Each says what ranking must know of its value, without a look-up.

From the highest bits: its shelf, whether a tool printed it, its depth in the tree of entries or 0, and its length.
"""

import bisect
import math
from collections.abc import Iterator

from sessiondb.rows.runs import DEPTH_BITS, MAX_DEPTH

LENGTHS = 32  # each √2 times the one before
_LENGTH_BITS = 5
PRINTED = 1 << DEPTH_BITS + _LENGTH_BITS
_SHELF_SHIFT = DEPTH_BITS + _LENGTH_BITS + 1
MOST = (1 << 63 - _SHELF_SHIFT) - 1  # shelves


def number(shelf: int, depth: int, characters: int, *, is_printed: bool) -> int:
    length = min(int(2 * math.log2(characters + 1)), LENGTHS - 1)
    return first(shelf, depth) | PRINTED * is_printed | length


def first(shelf: int, depth: int = 0) -> int:
    """The least number that a value at that depth can have. One that was printed has `PRINTED` more."""
    return (shelf << _SHELF_SHIFT) + (depth << _LENGTH_BITS)


def depth_of(number: int) -> int:
    return number >> _LENGTH_BITS & MAX_DEPTH


def among(numbers: list[int]) -> Iterator[int]:
    """The shelves of some sorted numbers."""
    at = 0
    while at < len(numbers):
        yield (shelf := numbers[at] >> _SHELF_SHIFT)
        at = bisect.bisect_left(numbers, shelf + 1 << _SHELF_SHIFT, at)
