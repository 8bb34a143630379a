"""What a store costs as it grows: calls among a million sessions, a large prune, and the size of a long log.

Calls are on random names at "normal", with both files cached unless a case says otherwise. Each label is shared by 100
sessions. A dead session has an owner of its own, a page and 3 entries; a fresh process prunes them while another writes
every 10 ms. The rewrite is the scrub of the largest file that gets one unasked.
"""

import itertools
import json
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any, NamedTuple

from filling import SCOPES, fill, name
from history import peak_bytes
from measuring import MESSAGE, Part, Row, Trial, quartiles, ratio, report, spread, take_turns

import sessiondb
from sessiondb import Claim, Session, Store

FEW, MANY, PER_USER = 1_000, 1_000_000, 100
SAMPLES, WARM_UP, PASSES, MOST_SLOWDOWN = 500, 20, 15, 2.0
FEW_DEAD, MANY_DEAD, ENTRIES = 10_000, 100_000, 3
REWRITES, LIVING = 3, 9_600  # sessions that come to just under the 16 MiB that a prune rewrites unasked
MOST_NONLINEARITY, MOST_MEGABYTES, LONGEST_WAIT = 1.25, 100, 0.25
LONG_LOG, MOST_OVERHEAD = 100_000, 1.5


# A million sessions


def any_session(db: Store, size: int) -> Session:
    scope, id = name(random.randint(1, size))
    session = db.get(id, scope=scope)
    assert session is not None
    return session


def get(db: Store, size: int) -> Trial:
    return Trial(lambda: any_session(db, size))


def latest(db: Store, size: int) -> Trial:
    return Trial(lambda: db.latest(scope=name(random.randrange(SCOPES))[0]))


def first_fifty(db: Store, size: int) -> Trial:
    return Trial(lambda: db.list(limit=50))


def of_one_user(db: Store, size: int) -> Trial:
    def fifty() -> None:
        assert len(db.list(labels={"user": f"u{random.randrange(size // PER_USER)}"}, limit=50)) == 50

    return Trial(fifty)


def claim(db: Store, size: int) -> Trial:
    held: list[Claim] = []

    def take() -> None:
        scope, id = name(random.randint(1, size))
        held.append(db.claim(id, scope=scope))

    return Trial(take, lambda: held.pop().release())


def append(db: Store, size: int) -> Trial:
    waiting = [any_session(db, size)]
    return Trial(lambda: waiting.pop().append(MESSAGE), lambda: waiting.append(any_session(db, size)))


def automatic_pass(db: Store, size: int) -> Trial:
    """For a store whose clock makes a pass due after every write. Each delete leaves it a log to collect."""
    sessions = (any_session(db, size) for _ in range(10 * (PASSES + WARM_UP)))
    names = iter({(each.scope, each.id) for each in sessions if each.count() == 1})  # some have been appended to

    def delete() -> None:
        scope, id = next(names)
        assert db.delete(id, scope=scope)

    return Trial(delete)


CALLS: dict[str, Callable[[Store, int], Trial]] = {
    "`get`": get,
    "`latest`": latest,
    "`list(limit=50)`": first_fifty,
    f"`list(labels=, limit=50)`, of {PER_USER} that match": of_one_user,
    "Claim by name": claim,
    "Append": append,
}


def compare(case: str, trials: list[Trial], samples: int, most: float | None) -> Row:
    small, large = take_turns(trials, samples, WARM_UP)
    found = ratio(large, small)
    return Row(case, spread(small), spread(large), str(found), None if most is None else found.median <= most)


def cached(path: Path) -> Path:
    """Reads the file, since some kernels drop idle pages within seconds. No store may have it open."""
    with open(path, "rb") as file:
        while file.read(2**20):
            pass
    return path


def by_sessions(folder: Path) -> Iterator[Row]:
    small, large = folder / "few.db", folder / "many.db"
    fill(small, range(1, FEW + 1), entries=1, page=False, users=FEW // PER_USER)
    fill(large, range(1, MANY + 1), entries=1, page=False, users=MANY // PER_USER)
    for case, trial in CALLS.items():
        with connect(cached(small)) as few, connect(cached(large)) as many:
            yield compare(case, [trial(few, FEW), trial(many, MANY)], SAMPLES, MOST_SLOWDOWN)
    if sys.platform == "linux":
        with open(large, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with connect(small) as few, connect(large) as many:
            yield compare("`get`, with the large file on disk only", [get(few, FEW), get(many, MANY)], SAMPLES, None)
    hurried = itertools.count(time.time(), 61).__next__
    with connect(cached(small), clock=hurried) as few, connect(cached(large), clock=hurried) as many:
        before = many.stats().entries
        trials = [automatic_pass(few, FEW), automatic_pass(many, MANY)]
        yield compare("A delete, and the automatic prune after it", trials, PASSES, None)
        freed = before - many.stats().entries
        assert freed == PASSES + WARM_UP, f"the passes freed {freed} entries"


# A large prune


class Pruning(NamedTuple):
    seconds: float
    peak_bytes: int
    longest_wait: float


def prune(path: Path, dead: int) -> tuple[float, int]:
    with sessiondb.connect(path) as db:
        start = time.perf_counter()
        found = db.prune()
        seconds = time.perf_counter() - start
    assert (len(found.sessions), found.entries, found.scrubbed) == (dead, dead * ENTRIES, True)
    return seconds, peak_bytes()


def keep_writing(path: Path, ready: Event, done: Event) -> float:
    """Returns the longest that one write took."""
    longest = 0.0
    with sessiondb.connect(path, auto_prune=False) as db:  # or it would take some of the dead
        pages = db.create("writer").pages
        ready.set()
        while not done.wait(0.01):
            start = time.perf_counter()
            pages["tab"] = {**MESSAGE, "at": start}
            longest = max(longest, time.perf_counter() - start)
    return longest


def beside_a_writer(job: Callable[..., tuple[float, int]], path: Path, *more: object) -> tuple[float, int, float]:
    """Runs `job` in a fresh process. Returns its seconds and peak memory, and the longest wait of another's writes."""
    fresh = multiprocessing.get_context("spawn")
    with fresh.Manager() as manager, fresh.Pool(2) as pool:
        ready, done = manager.Event(), manager.Event()
        writer = pool.apply_async(keep_writing, (path, ready, done))
        assert ready.wait(30)
        seconds, peak = pool.apply(job, (path, *more))
        done.set()
        return seconds, peak, writer.get()


def prune_beside_a_writer(path: Path, dead: int, living: int = 0) -> Pruning:
    fill(path, range(1, dead + 1), entries=ENTRIES, page=True, dead=True)
    if living:
        fill(path, range(dead + 1, dead + living + 1), entries=ENTRIES, page=True)
    return Pruning(*beside_a_writer(prune, path, dead))


def by_dead(folder: Path) -> Iterator[Row]:
    # The small prune comes before and after the large one, since a machine's speed drifts.
    before = prune_beside_a_writer(folder / "before.db", FEW_DEAD)
    many = prune_beside_a_writer(folder / "many.db", MANY_DEAD)
    after = prune_beside_a_writer(folder / "after.db", FEW_DEAD)
    growth = ratio([many.seconds / MANY_DEAD] * 2, [few.seconds / FEW_DEAD for few in (before, after)])
    times = f"{before.seconds:.1f} and {after.seconds:.1f} s", f"{many.seconds:.1f} s"
    yield Row("Time, and its ratio a session", *times, str(growth), growth.median <= MOST_NONLINEARITY)
    small, large = max(before.peak_bytes, after.peak_bytes) / 1e6, many.peak_bytes / 1e6
    yield Row("Peak memory", f"{small:.0f} MB", f"{large:.0f} MB", "", large < MOST_MEGABYTES)
    short, long = max(before.longest_wait, after.longest_wait), many.longest_wait
    waits = f"{short * 1000:.0f} ms", f"{long * 1000:.0f} ms"
    yield Row("A writer's longest wait", *waits, "", max(short, long) < LONGEST_WAIT)


def by_rewrite(folder: Path) -> Iterator[Row]:
    paths = [folder / f"{number}.db" for number in range(REWRITES)]
    waits = [prune_beside_a_writer(path, FEW, LIVING).longest_wait for path in paths]
    size, each = f"{paths[0].stat().st_size / 2**20:.1f} MiB", quartiles((wait * 1000 for wait in waits), "ms")
    yield Row("A writer's longest wait", size, each, f"{max(waits) * 1000:.0f} ms", max(waits) < LONGEST_WAIT)


# A long log


def by_size(folder: Path) -> Iterator[Row]:
    with connect(path := folder / "log.db") as db, db.open() as session:
        for _ in range(LONG_LOG // 100):
            session.extend([MESSAGE] * 100)
    lines, stored = LONG_LOG * len(json.dumps(MESSAGE, separators=(",", ":")) + "\n"), path.stat().st_size
    sizes = f"{lines / 1e6:.1f} MB", f"{stored / 1e6:.1f} MB"
    yield Row(f"{LONG_LOG:,} messages", *sizes, f"{stored / lines:.2f}x", stored / lines <= MOST_OVERHEAD)


def connect(path: Path, **settings: Any) -> Store:
    """Without the wait for the disk, which costs both sides the same and would hide a difference."""
    return sessiondb.connect(path, durability="normal", **settings)


PARTS: list[Part] = [
    (by_sessions, ("By sessions", f"{FEW:,}", f"{MANY:,}", "Ratio")),
    (by_dead, ("Pruning dead sessions", f"{FEW_DEAD:,}", f"{MANY_DEAD:,}", "Ratio")),
    (by_rewrite, ("The largest unasked rewrite", "File", "Of each prune", "Of all")),
    (by_size, ("File size", "JSON Lines", "sessiondb", "Ratio")),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
