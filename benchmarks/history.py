"""What the log costs as it grows. Prints a Markdown table, and exits with 1 if a target is missed.

All is at "normal", as the same wait for the disk on both sides would hide a difference. A round of chained forks forks
the newest session and appends to the fork. A round of rewinds appends two entries and moves main back by one. Memory is
the peak resident size of a fresh process, less its size before the read.
"""

import functools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from measuring import Row, Trial, report, spread, take_turns

import sessiondb
from sessiondb import Session, Store

SHORT_LOG, LONG_LOG, HUGE_LOG = 100, 100_000, 1_000_000
FEW_ROUNDS, MANY_ROUNDS = 100, 10_000
SAMPLES, WARM_UP = 200, 20
MOST_SLOWDOWN, MOST_GROWTH, MOST_MEGABYTES = 2.0, 1.1, 50

MESSAGE = {"role": "user", "content": "x" * 200}

Round = Callable[[Session], Session]  # returns the session to go on with


# Timing


def compare(
    case: str, trial: Callable[[Session], Trial], small: Session, large: Session, *, target: bool = True
) -> Row:
    of_small, of_large = take_turns([trial(small), trial(large)], SAMPLES if target else SAMPLES // 10, WARM_UP)
    ratio = statistics.median(of_large) / statistics.median(of_small)
    return Row(case, spread(of_small), spread(of_large), f"{ratio:,.2f}x", ratio <= MOST_SLOWDOWN if target else None)


def tail(session: Session) -> Trial:
    return Trial(lambda: list(session.entries(last=50)))


def append(session: Session) -> Trial:
    return Trial(lambda: session.append(MESSAGE))


def fork(session: Session, at: str | None = None) -> Trial:
    forks: list[Session] = []
    return Trial(lambda: forks.append(session.fork(at=at)), lambda: forks.pop().close())


def fork_at_first(session: Session) -> Trial:
    return fork(session, next(session.entries()).id)


def rewind(session: Session, to: str) -> Trial:
    tip = session.branches()["main"]
    return Trial(lambda: session.set_branch("main", to), lambda: session.set_branch("main", tip))


def rewind_by_ten(session: Session) -> Trial:
    return rewind(session, next(session.entries(last=11)).id)


def rewind_to_first(session: Session) -> Trial:
    return rewind(session, next(session.entries()).id)


def by_length(folder: Path) -> Iterator[Row]:
    with connect(folder / "short.db") as one, connect(folder / "long.db") as other:
        short, long = one.open(), other.open()
        short.extend([MESSAGE] * SHORT_LOG)
        long.extend([MESSAGE] * LONG_LOG)
        yield compare("Last 50", tail, short, long)
        yield compare("`count()`", lambda session: Trial(session.count), short, long)
        yield compare("Fork", fork, short, long)
        yield compare("Fork at the first entry", fork_at_first, short, long)
        yield compare("Rewind by 10", rewind_by_ten, short, long)
        yield compare("Rewind to the first entry", rewind_to_first, short, long)


# Many rounds


def fork_round(parent: Session, *, parent_appends: bool = False) -> Session:
    with parent:
        child = parent.fork()
        if parent_appends:
            parent.append(MESSAGE)  # first, so that the fork cannot continue the run that they share
    child.append(MESSAGE)
    return child


def rewind_round(session: Session, *, trim: bool = False) -> Session:
    kept = session.append(MESSAGE)
    session.append(MESSAGE)
    session.set_branch("main", kept.id)
    if trim:
        session.trim()
    return session


ROUNDS: dict[str, Round] = {
    "Chained forks": fork_round,
    "Chained forks, parent appends": lambda session: fork_round(session, parent_appends=True),
    "Rewinds": rewind_round,
    "Rewinds with trim": lambda session: rewind_round(session, trim=True),
}


def play(db: Store, session: Session, one_round: Round, rounds: int) -> tuple[Session, float]:
    """Also returns the bytes that a round added to the file."""
    before = db.stats().file_bytes
    for _ in range(rounds):
        session = one_round(session)
    return session, (db.stats().file_bytes - before) / rounds


def next_round(one_round: Round, session: Session) -> Trial:
    newest = [session]
    return Trial(lambda: newest.append(one_round(newest.pop())))


def by_rounds(folder: Path) -> Iterator[Row]:
    for number, (name, one_round) in enumerate(ROUNDS.items()):
        with connect(folder / f"few{number}.db") as one, connect(folder / f"many{number}.db") as other:
            few, _ = play(one, one.open(), one_round, FEW_ROUNDS)
            many, early = play(other, other.open(), one_round, MANY_ROUNDS // 2)
            many, late = play(other, many, one_round, MANY_ROUNDS // 2)
            halves = f"{early:,.0f} B, first half", f"{late:,.0f} B, second half"
            yield Row(f"{name}: file growth a round", *halves, f"{late / early:.2f}x", late / early <= MOST_GROWTH)
            # Before the appends, which would bury the rounds under a straight tail.
            yield compare(f"{name}: last 50", tail, few, many)
            if one_round is rewind_round:
                yield compare(f"{name}: rewind to the first entry", rewind_to_first, few, many, target=False)
            yield compare(f"{name}: append", append, few, many)
            yield compare(f"{name}: one more round", functools.partial(next_round, one_round), few, many)


# Memory


def peak_bytes() -> int:
    if sys.platform == "linux":  # where ru_maxrss starts at the parent's
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    elif sys.platform == "win32":  # noqa: RET505 - mypy needs the chain
        return int(psutil.Process().memory_info().peak_wset)
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def read_all(path: Path, branch: str | None) -> tuple[int, float, int]:
    """The entries read, the seconds taken, and the bytes by which the peak exceeds the memory held before."""
    with sessiondb.connect(path, readonly=True) as db:
        (session,) = db.list()
        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        count = sum(1 for _ in session.entries(branch))
        return count, time.perf_counter() - start, peak_bytes() - before


def by_memory(folder: Path) -> Iterator[Row]:
    path = folder / "huge.db"
    with connect(path) as db, db.open() as session:
        for _ in range(MANY_ROUNDS):
            *_, kept, _ = session.extend([MESSAGE] * (HUGE_LOG // MANY_ROUNDS + 1))
            session.set_branch("main", kept.id)
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as fresh:
        results = fresh.starmap(read_all, [(path, "main"), (path, None)], chunksize=1)
    for branch, (count, seconds, grown) in zip(("main", None), results, strict=True):
        assert count == (HUGE_LOG if branch else HUGE_LOG + MANY_ROUNDS)
        megabytes = grown / 1e6
        yield Row(
            f"`branch={branch!r}`", f"{count:,}", f"{seconds:.1f} s", f"{megabytes:.1f} MB", megabytes < MOST_MEGABYTES
        )


# The report


def connect(path: Path) -> Store:
    """Without the wait for the disk, which costs both sides the same and would hide a difference."""
    return sessiondb.connect(path, durability="normal", auto_prune=False)


PARTS = (
    (by_length, ("By length", f"{SHORT_LOG:,} entries", f"{LONG_LOG:,} entries", "Ratio")),
    (by_rounds, ("By rounds", f"{FEW_ROUNDS:,} rounds", f"{MANY_ROUNDS:,} rounds", "Ratio")),
    (by_memory, ("Reading everything", "Entries", "Time", "Memory added")),
)


if __name__ == "__main__":
    sys.exit(report(PARTS))
