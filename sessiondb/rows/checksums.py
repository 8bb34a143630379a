"""The checksum that each row has of its other columns, and so of whose it is and where it belongs.

It is a sum, modulo a prime: the CRC-32 of the row's texts, that of its bytes, and its numbers. So an update can add its
difference without reading the row, and a row that was damaged before stays damaged. With NULL a row is not checked.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

from sessiondb.engine import Transaction
from sessiondb.rows.columns import process_columns

PRIME = 2**31 - 1
KEY_WEIGHT = 1_000_003  # of a first column that is a number, so that no other can make up for it
_NULL, _BYTES, _OTHER = 0x2545F491, 0x4F6CDD1D, 0x1B873593  # arbitrary, to tell these from numbers and from text


class Table(NamedTuple):
    """A table whose rows have checksums. Its columns are in their stored order, less a key that the database chose."""

    name: str
    key: str
    columns: str

    @property
    def select(self) -> str:
        """Of rows for `holds`."""
        return f"SELECT {self.columns}, checksum FROM {self.name}"

    @property
    def insert(self) -> str:
        """Of a row from `signed`."""
        return f"INSERT INTO {self.name} ({self.columns}, checksum) VALUES (?{', ?' * len(self.columns.split(','))})"

    @property
    def upsert(self) -> str:
        rest = (name for name in f"{self.columns}, checksum".split(", ") if name not in self.key.split(", "))
        return f"{self.insert} ON CONFLICT ({self.key}) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in rest)}"

    @property
    def by_key(self) -> str:
        return " AND ".join(f"{name} = ?" for name in self.key.split(", "))


TABLES = (
    SESSIONS := Table(
        "sessions",
        "key",
        f"scope, id, uid, revision, write_order, protocol, parent, created_at, updated_at, {process_columns('owner')}, "
        "family, last_seq, loose_tips, label_count, branch_count, source_count",
    ),
    LABELS := Table("labels", "session_key, name", "session_key, name, value"),
    BRANCHES := Table("branches", "session_key, name", "session_key, name, tip"),
    CLAIMS := Table(
        "claims",
        "scope, id",
        f"scope, id, token, claimed_at, expires_at, presence_inode, presence_byte, {process_columns('holder')}",
    ),
    SOURCES := Table("sources", "id, scope", "id, scope, tool, is_archive, root, session_key, kept_labels"),
    RULES := Table("standing_rules", "target, origin, label", "target, origin, label"),
    TEMPORARY := Table("temporary_directories", "scope, id", "scope, id"),
    MOVED := Table("moved_directories", "digest", "digest, folder"),
    RUNS := Table("runs", "key", "family, parent, sealed"),
    LOOSE_TIPS := Table("loose_tips", "key", "family, tip, previous"),
    DATA := Table("session_data", "session_key", "session_key, revision, data"),
    PAGES := Table("pages", "session_key, name", "session_key, name, revision, updated_at, value, bytes"),
    ENTRIES := Table("entries", "key", "key, family, id, seq, kind, created_at, size, value, bytes"),
)


def of(columns: Sequence[object]) -> int:
    total, texts = columns[0] * (KEY_WEIGHT - 1) if isinstance(columns[0], int) else 0, []
    for column in columns:
        if column is None:
            total += _NULL
        elif type(column) is int:  # a quicker test than the next ones
            total += column
        elif isinstance(column, str):
            texts.append(column)
        elif isinstance(column, int):
            total += column
        else:
            total += crc32(column) + _BYTES if isinstance(column, bytes) else _OTHER
    return (total + crc32("\0".join(texts).encode())) % PRIME


def signed(*columns: object) -> tuple[object, ...]:
    return *columns, of(columns)


def holds(row: Sequence[object]) -> bool:
    """For a table's columns, and then their checksum."""
    checksum = row[-1]
    return checksum is None or (isinstance(checksum, int) and checksum % PRIME == of(row[:-1]))


def update(tx: Transaction, table: Table, key: Sequence[object], **changes: object) -> None:
    """Change any columns of one row, which it reads first."""
    for old in tx.all(f"SELECT {table.columns} FROM {table.name} WHERE {table.by_key}", *key):
        new = dict(zip(table.columns.split(", "), old, strict=True)) | changes
        settings = "".join(f"{name} = ?, " for name in changes)
        sql = f"UPDATE {table.name} SET {settings}checksum = ({plus('?')}) WHERE {table.by_key}"
        tx.change_one(sql, *changes.values(), of(list(new.values())) - of(old), *key)


def plus(difference: str) -> str:
    """SQL for the checksum of a row whose numbers have grown by so much in all."""
    return f"(CAST(checksum AS BIGINT) + {difference}) % {PRIME}"


def counting(column: str) -> str:
    """The start of a statement that adds `{0}` to one of a session's counts of its other rows."""
    return f"UPDATE sessions SET {column} = {column} + {{0}}, checksum = {plus('{0}')} "


def term(number: str) -> str:
    """SQL for what a number, or NULL, adds to a checksum."""
    return f"coalesce(CAST({number} AS BIGINT) % {PRIME}, {_NULL})"


@functools.cache
def setting(*numbers: str) -> str:
    """SQL that sets those columns, without reading the row. It takes their values, and then the same again."""
    difference = " + ".join(f"{term('?')} - {term(name)}" for name in numbers)
    return "".join(f"{name} = ?, " for name in numbers) + f"checksum = {plus(difference)}"


def of_texts(checksum: str, key: str, *numbers: str) -> str:
    """SQL for a checksum less the row's numbers and NULLs, for `all_hold`."""
    others = "".join(f" - {_NULL}" if number == "NULL" else f" - {number} % {PRIME}" for number in numbers)
    return f"({checksum} - {key} % {PRIME} * {KEY_WEIGHT}{others}) % {PRIME}"


def all_hold(remainders: Sequence[Any], *texts: Sequence[Any]) -> bool:
    """`holds` for many rows, given by column, with no call of Python's for each. False too if any has no text there."""
    try:
        if remainders.count(None) == len(remainders):
            return set(map(type, texts[-1])) == {str}
        found = map(crc32, map(str.encode, map("\0".join, zip(*texts, strict=True))))
        return not any(map(PRIME.__rmod__, map(operator.sub, found, remainders)))
    except TypeError:
        return False
