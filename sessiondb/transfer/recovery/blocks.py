"""A database's file and its WAL as numbered blocks. SQLite calls them pages, a word that here means something else."""

import os
import struct
from typing import BinaryIO

from sessiondb.engine.sqlite.pool import PAGE_BYTES

_POSSIBLE_SIZES = {2**power for power in range(9, 17)}
_FIRST_RELEASE_BYTES = 4096
_POINTER_MAP = b"\1\0\0\0\0" * 3  # how the second block of every store begins
_WAL_HEADER, _FRAME_HEADER = struct.Struct(">4I8s2I"), struct.Struct(">2I8s2I")

_Sums = tuple[int, int]


class Blocks:
    """The blocks as of the WAL's last whole commit. `wal_is_damaged` if there seem to have been later ones."""

    def __init__(self, database: BinaryIO, wal: BinaryIO) -> None:
        self._database, self._wal = database, wal
        self._in_wal: dict[int, int] = {}  # the offset of a block's newest copy
        self.size = self._find_size()
        self.count = -(-database.seek(0, os.SEEK_END) // self.size)
        self.wal_is_damaged = False
        self._read_wal()

    def read(self, number: int) -> bytes:
        """As much of it as there is."""
        if number in self._in_wal:
            return _read(self._wal, self._in_wal[number], self.size)
        return _read(self._database, (number - 1) * self.size, self.size) if 1 <= number <= self.count else b""

    def free(self) -> set[int]:
        """Those that were given up. What they may still hold was deleted."""
        free: set[int] = set()
        trunk = int.from_bytes(self.read(1)[32:36])
        while trunk not in free and len(block := self.read(trunk)) == self.size:
            trunk_after, count, *leaves = struct.unpack(f">{self.size // 4}I", block)
            if count > len(leaves):
                break
            free.update((trunk, *leaves[:count]))
            trunk = trunk_after
        return free

    def _find_size(self) -> int:
        stated = int.from_bytes(_read(self._database, 16, 2))
        for size in (65536 if stated == 1 else stated, int.from_bytes(_read(self._wal, 8, 4))):
            if size in _POSSIBLE_SIZES:
                return size
        is_older = _read(self._database, _FIRST_RELEASE_BYTES, len(_POINTER_MAP)) == _POINTER_MAP
        return _FIRST_RELEASE_BYTES if is_older else PAGE_BYTES

    def _read_wal(self) -> None:
        """As SQLite does: up to the first frame whose checksum is wrong."""
        if len(header := _read(self._wal, 0, _WAL_HEADER.size)) < _WAL_HEADER.size:
            return
        magic, _, _, _, salt, *stated = _WAL_HEADER.unpack(header)
        order = ">" if magic & 1 else "<"
        sums = _checksum(header[:24], order, (0, 0))
        self.wal_is_damaged = list(sums) != stated or not magic
        is_sound, uncommitted = not self.wal_is_damaged, {}
        while len(frame := self._wal.read(_FRAME_HEADER.size + self.size)) == _FRAME_HEADER.size + self.size:
            number, count_if_commit, its_salt, *stated = _FRAME_HEADER.unpack_from(frame)
            sums = _checksum(frame[:8] + frame[_FRAME_HEADER.size :], order, sums) if is_sound else sums
            if is_sound := is_sound and its_salt == salt and list(sums) == stated:
                uncommitted[number] = self._wal.tell() - self.size
                if count_if_commit:
                    self._in_wal.update(uncommitted)
                    self.count, uncommitted = count_if_commit, {}
            elif count_if_commit and its_salt == salt:  # one with another salt is left over from an earlier round
                self.wal_is_damaged = True


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _checksum(content: bytes, order: str, sums: _Sums) -> _Sums:
    first, second = sums
    for one, other in struct.iter_unpack(f"{order}2I", content):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second
