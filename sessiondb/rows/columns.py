"""What the queries of several tables share: groups of columns, and lists of keys."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sessiondb.engine import Transaction
from sessiondb.process import ProcessId

_KEYS_PER_QUERY = 512  # before 3.32, SQLite takes at most 999 parameters


def process_columns(prefix: str) -> str:
    return ", ".join(f"{prefix}_{field}" for field in ("pid", "started", "boot", "namespace", "host"))


def from_process(process: ProcessId | None) -> tuple[Any, ...]:
    if process is None:
        return (None,) * 5
    return process.pid, process.started, process.boot, process.namespace, process.host


def to_process(tx: Transaction, columns: Sequence[Any]) -> ProcessId | None:
    # One that has lost only its pid is an owner still, and UNKNOWN.
    return None if columns[0] is None and columns[1] is None else tx.process_id(*columns)


def for_json_and_bytes(sql: str) -> tuple[str, str]:
    """`{}` stands for the columns `value, bytes`. There are two, so that JSON is always readable text."""
    return sql.format("?, NULL"), sql.format("NULL, ?")


def to_value(text: object, raw: object) -> object:
    """For `values.decode`. Something in the wrong column comes out as None, which that refuses."""
    if isinstance(text, str):
        return text
    return raw if text is None and isinstance(raw, bytes) else None


def in_batches(keys: Iterable[int]) -> Iterator[tuple[str, list[int]]]:
    """Placeholders and parameters for `IN (...)`, padded to a power of two so that few statements need preparing."""
    rest = iter(keys)
    while batch := list(itertools.islice(rest, _KEYS_PER_QUERY)):
        count = 1 << (len(batch) - 1).bit_length()
        yield ", ".join("?" * count), batch + batch[:1] * (count - len(batch))
