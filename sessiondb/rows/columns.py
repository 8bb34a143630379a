"""What the queries of several tables share: groups of columns, and lists of keys."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from sessiondb.engine import Transaction
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.process import ProcessId
from sessiondb.records import Name

Key = TypeVar("Key", int, str)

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


def to_value(text: object, raw: object) -> object:
    """For `values.decode`. Something in the wrong column comes out as None, which that refuses."""
    if isinstance(text, str):
        return text
    return raw if text is None and isinstance(raw, bytes) else None


def in_batches(keys: Iterable[Key]) -> Iterator[tuple[str, list[Key]]]:
    """Placeholders and parameters for `IN (...)`, padded to a power of two so that few statements need preparing."""
    rest = iter(keys)
    while batch := list(itertools.islice(rest, _KEYS_PER_QUERY)):
        count = 1 << (len(batch) - 1).bit_length()
        yield ", ".join("?" * count), batch + batch[:1] * (count - len(batch))


def damaged_or_missing(tx: Transaction, what: str, session: int) -> CorruptError:
    name = tx.one("SELECT scope, id FROM sessions WHERE key = ?", session)
    return CorruptError(
        f"{what} of {f'session {Name(*name)}' if name else 'a session'} is damaged or missing; {RECOVER}"
    )
