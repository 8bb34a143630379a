"""`Ledger`: which lines of a source have been read, and which entry each became.

It has no text of a line, nor a digest of any, which would let someone test guesses at what was erased.
"""

import hashlib
import json
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from sessiondb import values
from sessiondb.engine import Transaction
from sessiondb.rows import sources
from sessiondb.rows.sources import SourceRow

_FIELDS = 4  # of a line


def mark(name: str) -> int:
    """What a line is known by: a digest of its id, or of its time and place."""
    return int.from_bytes(hashlib.blake2s(name.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)


class Ledger:
    """The lines form a tree, as each form that a file has had is a path. They count from 1, and 0 is none.

    A line has its parent, its entry's key, its mark, and the mark that it had in the file that it was copied from. If
    the session does not see that entry, the line has been erased.
    """

    def __init__(self, facts: dict[str, Any] | None = None, lines: bytes = b"") -> None:
        """Raises `ValueError` if they are damaged."""
        self.heads: dict[str, int] = _numbers(facts, "heads")  # the last line of each branch, by its name's mark
        self.notes: dict[str, int] = _numbers(facts, "notes")  # what its reader wants to know next time
        # These only save time, and hold for this machine's files alone.
        self.stamps: list[str] = _part(facts, "stamps", list)
        self.bookmarks: dict[str, list[int]] = _part(facts, "bookmarks", dict)
        fields = array("q", bytes(8 * _FIELDS) + lines)
        if sys.byteorder == "big":
            fields.byteswap()
        self.parents, self.keys, self.marks, self.aliases = (fields[at::_FIELDS] for at in range(_FIELDS))
        self._loaded = len(self.keys)
        self._jumps: defaultdict[int, list[int]] = defaultdict(list)  # each line's children, but for the next line
        for line, parent in enumerate(self.parents):
            if line and parent != line - 1:
                _require(0 <= parent < line)
                self._jumps[parent].append(line)
        _require(not len(fields) % _FIELDS and min(self.keys) >= 0 and all(map(self.had, self.heads.values())))
        _require(all(isinstance(numbers, list) and _are_numbers(numbers) for numbers in self.bookmarks.values()))

    @classmethod
    def of(cls, tx: Transaction, source: SourceRow) -> "Ledger | None":
        """None if the source has none yet. Raises `ValueError` if it is damaged."""
        if not source.is_sound():
            raise ValueError("damaged")
        if (text := sources.ledger_text(tx, source)) is None:
            return None
        if not isinstance(lines := sources.ledger_lines(tx, source), bytes):
            raise ValueError("not bytes")
        return cls(values.decode_object(text), lines)

    def save(self, tx: Transaction, source: SourceRow) -> None:
        facts = self.facts() | {"stamps": self.stamps, "bookmarks": self.bookmarks}
        sources.put(tx, source, json.dumps(facts, separators=(",", ":")), self.lines())

    def facts(self) -> dict[str, Any]:
        """Those that hold in a copy of the store."""
        return {"heads": self.heads, "notes": self.notes}

    def lines(self) -> bytes:
        fields = self.keys * _FIELDS
        for at, column in enumerate((self.parents, self.keys, self.marks, self.aliases)):
            fields[at::_FIELDS] = column
        if sys.byteorder == "big":
            fields.byteswap()
        return fields[_FIELDS:].tobytes()

    def rekey(self, new_key: Callable[[int], int | None]) -> "Ledger":
        self.keys = array("q", ((key and new_key(key)) or 0 for key in self.keys))
        return self

    def add(self, parent: int, key: int, mark: int, alias: int = 0) -> int:
        self.parents.append(parent)
        self.keys.append(key)
        self.marks.append(mark)
        self.aliases.append(alias)
        return len(self.keys) - 1

    def had(self, line: int) -> bool:
        """Whether it was there before this import."""
        return 0 <= line < self._loaded

    def is_last(self, line: int) -> bool:
        """Whether it had none after that one."""
        return not self._jumps.get(line) and not (self.had(line + 1) and self.parents[line + 1] == line)

    def find(self, parent: int | None, mark: int) -> Iterator[int]:
        """The lines that it had with that mark, newest first: after `parent`, or with None anywhere."""
        children = reversed(range(1, self._loaded) if parent is None else self._jumps.get(parent, ()))
        yield from (line for line in children if self.marks[line] == mark)
        if (
            parent is not None
            and self.had(line := parent + 1)
            and (self.parents[line], self.marks[line]) == (parent, mark)
        ):
            yield line


def stamps_in(text: object) -> list[str]:
    """Of a stored ledger, without reading its lines."""
    try:
        return Ledger({"stamps": values.decode_object(text).get("stamps")}).stamps
    except ValueError:
        return []


def _part(facts: dict[str, Any] | None, name: str, kind: type) -> Any:
    part = (facts or {}).get(name) or kind()
    _require(isinstance(part, kind))
    return part


def _numbers(facts: dict[str, Any] | None, name: str) -> Any:
    part = _part(facts, name, dict)
    _require(_are_numbers(part.values()))
    return part


def _are_numbers(items: Any) -> bool:
    return all(type(item) is int for item in items)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("damaged")
