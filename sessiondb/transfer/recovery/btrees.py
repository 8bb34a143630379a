"""Reads the rows of one block of a table or an index, trusting nothing in it."""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from sessiondb import values
from sessiondb.transfer.recovery.blocks import Blocks

# In place of a value that is cut short or is not UTF-8. No column of a store holds a fraction.
UNREADABLE = 0.5

_INDEX_BRANCH, _TABLE_BRANCH, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_FILE_HEADER_BYTES = 100
_LARGEST_ROW = 2 * values.MAX_BYTES
_FIXED_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by a value's type code
_CONSTANTS = {0: None, 7: UNREADABLE, 8: 0, 9: 1, 10: UNREADABLE, 11: UNREADABLE}


class Row(NamedTuple):
    """A row of a table with a rowid, or with None for that of any other table or an index."""

    rowid: int | None
    columns: list[Any]


class Node:
    """One block of a tree. Raises ValueError if it is none."""

    def __init__(self, blocks: Blocks, number: int) -> None:
        self._blocks, self._content = blocks, blocks.read(number)
        start = _FILE_HEADER_BYTES if number == 1 else 0
        try:
            self._kind, count, last_child = struct.unpack_from(">B2xH3xI", self._content, start)
            is_leaf = self._kind in (_INDEX_LEAF, _TABLE_LEAF)
            self._cells: tuple[int, ...] = struct.unpack_from(
                f">{count}H", self._content, start + (8 if is_leaf else 12)
            )
        except struct.error:
            raise ValueError("it is cut short") from None
        if not is_leaf and self._kind not in (_INDEX_BRANCH, _TABLE_BRANCH):
            raise ValueError("it is of no known kind")
        self.children = (
            [] if is_leaf else [*(int.from_bytes(self._content[at : at + 4]) for at in self._cells), last_child]
        )

    def rows(self) -> Iterator[Row | None]:
        """None for each that cannot be read."""
        for cell in self._cells if self._kind != _TABLE_BRANCH else ():
            try:
                yield self._row(cell + 4 if self._kind == _INDEX_BRANCH else cell)
            except (IndexError, ValueError):
                yield None

    def _row(self, at: int) -> Row:
        size, at = _varint(self._content, at)
        rowid, at = _varint(self._content, at) if self._kind == _TABLE_LEAF else (None, at)
        if not 0 < size <= _LARGEST_ROW:
            raise ValueError("no row has that size")
        end = at + self._bytes_here(size)
        record = bytearray(self._content[at:end])
        following = int.from_bytes(self._content[end : end + 4])
        while len(record) < size and len(block := self._blocks.read(following)) > 4:
            record += block[4 : 4 + size - len(record)]
            following = int.from_bytes(block[:4]) if len(block) == self._blocks.size else 0
        return Row(rowid, _columns(bytes(record), size))

    def _bytes_here(self, size: int) -> int:
        """How much of a row is in this block. The rest is in a chain of others."""
        block = self._blocks.size
        most = block - 35 if self._kind == _TABLE_LEAF else (block - 12) * 64 // 255 - 23
        least = (block - 12) * 32 // 255 - 23
        fitting = least + (size - least) % (block - 4)
        return size if size <= most else fitting if fitting <= most else least


def _columns(record: bytes, size: int) -> list[Any]:
    header_size, at = _varint(record, 0)
    if not 0 < header_size < 256:
        raise ValueError("no table has so many columns")
    columns, start = [], header_size
    while at < header_size:
        code, at = _varint(record, at)
        end = start + (_FIXED_SIZES[code] if code < 12 else (code - 12) // 2)
        columns.append(_value(code, record[start:end]) if end <= len(record) or end == start else UNREADABLE)
        start = end
    if start != size:
        raise ValueError("its columns do not add up")
    return columns


def _value(code: int, raw: bytes) -> object:
    if code < 12:
        return _CONSTANTS[code] if code in _CONSTANTS else int.from_bytes(raw, signed=True)
    with contextlib.suppress(UnicodeDecodeError):
        return raw.decode() if code % 2 else raw
    return UNREADABLE


def _varint(content: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for end in range(at, at + 8):
        number = number << 7 | content[end] & 0x7F
        if content[end] < 0x80:
            return number, end + 1
    number = number << 8 | content[at + 8]
    return number - (number >> 63 << 64), at + 9
