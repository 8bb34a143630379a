"""What one command costs: a process that starts only to write a page, and a small change to a large store.

A process is timed from spawn to exit, with compiled modules and no automatic prune due. The JSON file is locked, read,
changed and replaced by a rename; our side is `get` and the write, on an open store.
"""

import itertools
import json
import os
import random
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import diskcache
from filelock import FileLock
from measuring import MESSAGE, Part, Row, Trial, keeping_compiled, quartiles, ratio, report, spread, take_turns

import sessiondb

STARTS, MOST_START = 20, 1.9
SESSIONS, PAGES, CHANGES, LEAST_GAIN = 2_000, 10, 25, 50

# Each is given a path. The pid makes the value differ from the one before, which SQLite would not write.
VALUE = f"import os, sys\nvalue = {{'role': 'user', 'content': str(os.getpid()).ljust({len(MESSAGE['content'])})}}\n"
SESSIONDB = """
import sessiondb
with sessiondb.connect(sys.argv[1], durability={durability!r}) as db:
    db.get("chat").pages["tab"] = value
"""
CLAIMING = """
import sessiondb
with sessiondb.connect(sys.argv[1], durability="normal") as db, db.open("chat") as chat:
    chat.pages["tab"] = value
"""
DISKCACHE = """
import diskcache
with diskcache.Cache(sys.argv[1]) as cache:
    cache["tab"] = value
"""
SQLITE = """
import json, sqlite3
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.execute("PRAGMA synchronous=NORMAL")
connection.execute("REPLACE INTO pages VALUES ('tab', ?)", (json.dumps(value),))
connection.close()
"""


def milliseconds(seconds: list[float]) -> str:
    return quartiles((each * 1000 for each in seconds), "ms")


def new_process(folder: Path) -> Iterator[Row]:
    store, cache, bare = folder / "store.db", folder / "cache", folder / "bare.db"
    with sessiondb.connect(store) as db:
        db.create("chat")
    diskcache.Cache(cache).close()
    with closing(sqlite3.connect(bare)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE pages (name PRIMARY KEY, value)")

    def command(program: str, path: Path) -> Trial:
        line = [sys.executable, "-c", VALUE + program, str(path)]
        return Trial(partial(subprocess.run, line, env=keeping_compiled(folder), cwd=folder, check=True))

    commands = [
        command(DISKCACHE, cache),
        command(SQLITE, bare),
        command(SESSIONDB.format(durability="normal"), store),
        command(SESSIONDB.format(durability="full"), store),
        command(CLAIMING, store),
    ]
    peer, floor, normal, full, claiming = take_turns(commands, STARTS, warm_up=2)
    for case, theirs, mine, most in (
        ('`"normal"`, against diskcache', peer, normal, MOST_START),
        ('`"normal"` under a claim, against diskcache', peer, claiming, None),
        ('`"full"`, against diskcache, which does not sync a write', peer, full, None),
        ('`"normal"`, against bare `sqlite3`', floor, normal, None),
    ):
        found = ratio(mine, theirs)
        holds = None if most is None else found.median <= most
        yield Row(case, milliseconds(theirs), milliseconds(mine), str(found), holds)


def change_file(path: Path, id: str, page: str, value: Any, *, sync: bool) -> None:
    with FileLock(f"{path}.lock"):
        sessions = json.loads(path.read_bytes())
        sessions[id][page] = value
        with open(partial_path := f"{path}.partial", "w") as file:
            file.write(json.dumps(sessions))
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial_path, path)
        if sync and sys.platform != "win32":
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)


def change_store(db: sessiondb.Store, id: str, page: str, value: Any) -> None:
    session = db.get(id)
    assert session is not None
    session.pages[page] = value


def changes(ids: list[str]) -> Iterator[tuple[str, str, Any]]:
    """The same for both sides."""
    chance = random.Random(0)
    for number in itertools.count():
        value = {**MESSAGE, "content": str(number).ljust(len(MESSAGE["content"]))}
        yield chance.choice(ids), f"tab{chance.randrange(PAGES)}", value


def compare_changes(folder: Path, durability: Any) -> Row:
    sessions = {f"chat{n}": {f"tab{page}": MESSAGE for page in range(PAGES)} for n in range(SESSIONS)}
    file, path = folder / f"{durability}.json", folder / f"{durability}.db"
    file.write_text(json.dumps(sessions))
    with sessiondb.connect(path) as db, db.transaction():
        for id, pages in sessions.items():
            db.create(id).pages.update(pages)
    for_file, for_store = changes(list(sessions)), changes(list(sessions))
    with sessiondb.connect(path, durability=durability) as db:
        trials = [
            Trial(lambda: change_file(file, *next(for_file), sync=durability == "full")),
            Trial(lambda: change_store(db, *next(for_store))),
        ]
        theirs, mine = take_turns(trials, CHANGES, warm_up=3)
    found = ratio(theirs, mine)
    case = (
        f'`"{durability}"`, against {file.stat().st_size / 1e6:.1f} MB {"with" if durability == "full" else "without"}'
    )
    return Row(f"{case} fsync", spread(theirs), spread(mine), str(found), found.median >= LEAST_GAIN)


def one_page(folder: Path) -> Iterator[Row]:
    yield compare_changes(folder, "full")
    yield compare_changes(folder, "normal")


PARTS: list[Part] = [
    (new_process, ("A new process writes a page", "Peer", "sessiondb", "Ratio")),
    (one_page, (f"Change one page among {SESSIONS:,} sessions", "JSON file", "sessiondb", "Times faster")),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
