"""Writes per second and the longest wait, with 1, 8 and 32 processes, beside SQLiteSession, diskcache and sqlite3.

Each writer has a session of its own in one file. They connect and warm up, and then write without pause for five
rounds. The peer's `add_items` includes its hop to a thread. Bare sqlite3 inserts a row into a table with no index, as a
floor. The longest wait is that of any one write in a round.
"""

import itertools
import json
import sqlite3
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import diskcache
from agents import SQLiteSession
from measuring import MESSAGE, Part, Row, report
from teams import Write, race, rate_row, wait_row

import sessiondb

WRITERS = (1, 8, 32)
ROUNDS = 5
PAGES = 100  # of each writer, overwritten in turn


def append(path: Path, durability: Any, name: str) -> Write:
    return partial(sessiondb.connect(path, durability=durability).create(name).append, MESSAGE)


def put_page(path: Path, name: str) -> Write:
    pages, numbers = sessiondb.connect(path, durability="normal").create(name).pages, itertools.count()
    return lambda: pages.__setitem__(*_next_page(name, numbers))


def add_items(path: Path, name: str) -> Write:
    return partial(SQLiteSession(name, path).add_items, [MESSAGE])


def push(path: Path, name: str) -> Write:
    return partial(diskcache.Cache(path).push, MESSAGE, prefix=name)


def set_key(path: Path, name: str) -> Write:
    cache, numbers = diskcache.Cache(path), itertools.count()
    return lambda: cache.set(*_next_page(name, numbers))


def insert(path: Path, synchronous: str, name: str) -> Write:
    """The floor: one row in a table with no index, and nothing checked."""
    connection = sqlite3.connect(path, isolation_level=None, timeout=60)
    connection.executescript(
        f"PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous}; CREATE TABLE IF NOT EXISTS log (name, message)"
    )
    return lambda: connection.execute("INSERT INTO log VALUES (?, ?)", (name, json.dumps(MESSAGE)))


def _next_page(name: str, numbers: Iterator[int]) -> tuple[str, Any]:
    """No value is the one before, which SQLite would not write."""
    number = next(numbers)
    return f"{name}/{number % PAGES}", {**MESSAGE, "content": f"{number:<228}"}


def durable(folder: Path) -> Iterator[Row]:
    for size in WRITERS:
        sides = [
            partial(add_items, folder / f"peer-{size}.db"),
            partial(append, folder / f"full-{size}.db", "full"),
            partial(append, folder / f"group-{size}.db", "group"),
            partial(insert, folder / f"floor-{size}.db", "FULL"),
        ]
        # A peer's longest wait is the whole round, so its length matters: 2 s is short of the peer's timeout.
        peer, full, group, floor = race(sides, size, ROUNDS, 2.0 if size == 32 else 0.6)
        yield rate_row(f'`"full"`, {size}, against `SQLiteSession`', peer, full, 1.2 if size == 1 else 1.0)
        yield rate_row(f'`"group"`, {size}, against `SQLiteSession`', peer, group, None)
        yield rate_row(f'`"full"`, {size}, against bare `sqlite3`', floor, full, None)
    yield wait_row(f'`"full"`, {size}: longest wait, against `SQLiteSession`', peer, full, 1 / 4)
    yield wait_row(f'`"group"`, {size}: longest wait, against `SQLiteSession`', peer, group, None)


def unsynced(folder: Path) -> Iterator[Row]:
    for size in WRITERS:
        sides = [
            partial(push, folder / f"push-{size}"),
            partial(append, folder / f"append-{size}.db", "normal"),
            partial(set_key, folder / f"set-{size}"),
            partial(put_page, folder / f"pages-{size}.db"),
            partial(insert, folder / f"floor-{size}.db", "NORMAL"),
        ]
        pushes, appends, sets, puts, floor = race(sides, size, ROUNDS, 1.0 if size == 32 else 0.6)
        yield rate_row(f"Append, {size}, against diskcache's `push`", pushes, appends, 1 / 1.5 if size == 1 else None)
        yield rate_row(f"Page write, {size}, against diskcache's `set`", sets, puts, None)
        yield rate_row(f"Append, {size}, against bare `sqlite3`", floor, appends, None)
    yield wait_row(f"Append, {size}: longest wait, against diskcache's `push`", pushes, appends, None)


PARTS: list[Part] = [
    (durable, ("Durable appends, by writers", "Peer", "sessiondb", "Ratio")),
    (unsynced, ('`"normal"`, by writers', "Peer", "sessiondb", "Ratio")),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
