"""What `recover` and the sqlite3 shell save of a store of 50 MB with one page zeroed.

python benchmarks/recovery.py [SHELL]: the shell's `.recover` needs a build that has the table sqlite_dbpage.

Each trial zeroes one random page, the same for every route. An entry can be read if its session yields it before it
meets damage: the shell saves the same rows, but leaves the gap in the history.

The shell must be built with SQLITE_ENABLE_DBPAGE_VTAB, which Debian's and conda-forge's builds lack.
"""

import contextlib
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measuring import Row, report

import sessiondb
from sessiondb import SessionDBError, formats

SHELL = sys.argv[1] if sys.argv[1:] else "sqlite3"
SESSIONS, TURNS, TRIALS, PAGE = 400, 100, 15, 2048


def fill(path: Path, choose: random.Random) -> set[str]:
    """The sessions take turns, so that their entries are mixed on the disk as in a store that has been used."""
    with sessiondb.connect(path, durability="normal") as db, db.transaction():
        chats = [db.create(str(number)) for number in range(SESSIONS)]
        messages = ({"role": "user", "content": "x" * int(choose.expovariate(1 / 880))} for _ in iter(int, 1))
        return {chat.append(next(messages)).id for _ in range(TURNS) for chat in chats}


def by_shell(command: str, damaged: Path, new: Path) -> None:
    script = subprocess.run([SHELL, damaged, command], capture_output=True).stdout
    script = b"PRAGMA synchronous=OFF;\n" + script.replace(b"ROLLBACK; -- due to errors", b"COMMIT;")
    subprocess.run([SHELL, new], input=script, capture_output=True)


def saved(path: Path) -> tuple[set[str], set[str], bool]:
    """The entries that have rows, those that a session yields before it meets damage, and whether `check` passes."""
    rows: set[str] = set()
    read: set[str] = set()
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as connection:
        rows.update(id for (id,) in connection.execute("SELECT id FROM entries"))
    with contextlib.suppress(SessionDBError), sessiondb.connect(path, readonly=True) as db:
        for session in db.list():
            with contextlib.suppress(SessionDBError):
                read.update(entry.id for entry in session.entries(None))
        return rows, read, not db.check()
    return rows, read, False


def measure(folder: Path) -> Iterator[Row]:
    choose, store = random.Random(0), folder / "store.db"
    ids = fill(store, choose)
    pages = choose.sample(range(store.stat().st_size // PAGE), TRIALS)
    routes: dict[str, Callable[[Path, Path], object]] = {"`recover`": formats.recover}
    for command in (".dump", ".recover"):
        if b"INSERT" in subprocess.run([SHELL, store, command], capture_output=True).stdout:
            routes[f"The shell's `{command}`"] = partial(by_shell, command)
        else:
            print(f"{SHELL} has no working {command}", file=sys.stderr)
    for name, route in routes.items():
        rows, read, sound, seconds = [], [], 0, []
        for page in pages:
            (place := folder / "trial").mkdir()
            with (damaged := Path(shutil.copy(store, place))).open("r+b") as file:
                file.seek(page * PAGE)
                file.write(bytes(PAGE))
            start = time.perf_counter()
            route(damaged, place / "new.db")
            seconds.append(time.perf_counter() - start)
            with_rows, readable, passes = saved(place / "new.db")
            rows.append(len(with_rows & ids) / len(ids))
            read.append(len(readable & ids) / len(ids))
            sound += passes
            shutil.rmtree(place)
        holds = statistics.median(read) >= 0.99 and sound == TRIALS if route is formats.recover else None
        took = f"{name}, {store.stat().st_size / 1e6:.0f} MB in {statistics.median(seconds):.1f} s"
        yield Row(took, share(rows), share(read), f"{sound} of {TRIALS}", holds)


def share(figures: list[float]) -> str:
    return f"{statistics.median(figures):.3%} (least {min(figures):.3%})"


if __name__ == "__main__":
    sys.exit(report([(measure, ("Route", "Entries with a row", "Entries that can be read", "Pass `check`"))]))
