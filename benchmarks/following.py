"""How soon `follow` sees a write and what it costs meanwhile, beside a loop that asks `entries` just as often.

A write is seen by another process, timed from the start of the append. An idle follower's cost is the process's CPU
time, without a server's. "Another call" is a `count()` on the followers' loop, timed from when it was due.
"""

import asyncio
import importlib
import multiprocessing
import random
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from measuring import Part, Row, quartiles, report

import sessiondb
from sessiondb import Entry, Session, aio
from sessiondb.core.following import POLL_INTERVAL

WRITES, MOST_MILLISECONDS = 150, 50
SECONDS, MOST_PERCENT = 3.0, 1.0
CROWD, MOST_HELD_UP = 1_000, 50  # followers, and the milliseconds that 99 in 100 other calls may take beside them

Follow = Callable[[Session, float], Iterator[Entry]]
AsyncFollow = Callable[[aio.Session, float], AsyncIterator[Entry]]


def by_hand(session: Session, timeout: float) -> Iterator[Entry]:
    last, deadline = None, time.monotonic() + timeout
    while time.monotonic() < deadline:
        for entry in session.entries(after=last):
            last, deadline = entry.id, time.monotonic() + timeout
            yield entry
        time.sleep(POLL_INTERVAL)


async def by_hand_async(session: aio.Session, timeout: float) -> AsyncIterator[Entry]:
    last, deadline = None, time.monotonic() + timeout
    while time.monotonic() < deadline:
        async for entry in session.entries(after=last):
            last, deadline = entry.id, time.monotonic() + timeout
            yield entry
        await asyncio.sleep(POLL_INTERVAL)


SYNC: list[Follow] = [by_hand, lambda session, timeout: session.follow(timeout=timeout)]
ASYNC: list[AsyncFollow] = [by_hand_async, lambda session, timeout: session.follow(timeout=timeout)]


def write_times(target: str, id: str, longest_pause: float) -> None:
    """Each entry is the time at which its append began. The pauses are random, so that no poll falls into step."""
    chance = random.Random(0)
    with sessiondb.connect(target, durability="normal") as db:
        session = db.create(id, exist_ok=True)
        while True:
            time.sleep(chance.uniform(0, longest_pause))
            session.append(time.time())


@contextmanager
def writing(target: str, session: Session, longest_pause: float) -> Iterator[None]:
    writer = multiprocessing.get_context("spawn").Process(target=write_times, args=(target, session.id, longest_pause))
    writer.start()
    try:
        assert session.wait(60)
        yield
    finally:
        writer.kill()
        writer.join()


def age(entry: Entry) -> float:
    return (time.time() - float(entry.data)) * 1000


def delays(target: str, session: Session, follow: Follow) -> list[float]:
    with writing(target, session, 0.15):
        entries = follow(session, 60)
        return [age(next(entries)) for _ in range(1 + WRITES)][1:]


async def delays_async(target: str, session: Session, follow: AsyncFollow) -> list[float]:
    with writing(target, session, 0.15):
        entries = follow(aio.Session(session), 60)
        return [age(await anext(entries)) for _ in range(1 + WRITES)][1:]


def idle(session: Session, follow: Follow) -> float:
    start = time.process_time()
    assert not list(follow(session, SECONDS))
    return (time.process_time() - start) / SECONDS * 100


@asynccontextmanager
async def followed(sessions: list[Session], follow: AsyncFollow) -> AsyncIterator[None]:
    async def consume(session: Session) -> None:
        async for _ in follow(aio.Session(session), 600):
            pass

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(consume(session)) for session in sessions]
        await asyncio.sleep(SECONDS / 2)  # for their first reads
        yield
        for task in tasks:
            task.cancel()


async def idle_async(sessions: list[Session], follow: AsyncFollow) -> float:
    async with followed(sessions, follow):
        start, began = time.process_time(), time.monotonic()
        await asyncio.sleep(SECONDS)
        return (time.process_time() - start) / (time.monotonic() - began) * 100


async def other_calls(other: Session, sessions: list[Session], follow: AsyncFollow) -> list[float]:
    """The milliseconds of each `count`, from when it was due: so a busy loop counts as well as busy threads."""
    session = aio.Session(other)
    took: list[float] = []
    async with followed(sessions, follow):
        end = time.monotonic() + SECONDS
        while (due := time.monotonic() + 0.005) < end or len(took) < 2:
            await asyncio.sleep(0.005)
            await session.count()
            took.append((time.monotonic() - due) * 1000)
    return took


async def last_to_see(session: Session, follow: AsyncFollow) -> float:
    """The milliseconds until all of a crowd on one session have its first entry."""

    async def first() -> None:
        await anext(follow(aio.Session(session), 600))

    everyone = asyncio.gather(*(first() for _ in range(CROWD)))
    await asyncio.sleep(SECONDS)
    start = time.monotonic()
    session.append(0)
    await everyone
    return (time.monotonic() - start) * 1000


def delay_row(case: str, theirs: list[float], ours: list[float]) -> Row:
    return Row(case, quartiles(theirs, "ms"), quartiles(ours, "ms"), "", statistics.median(ours) < MOST_MILLISECONDS)


def cost_row(case: str, theirs: float, ours: float, followers: int = 1) -> Row:
    return Row(case, f"{theirs:.2f}%", f"{ours:.2f}%", f"{ours / theirs:.2f}x", ours / followers < MOST_PERCENT)


def held_up_row(case: str, theirs: list[float], ours: list[float]) -> Row:
    cuts = [statistics.quantiles(took, n=100, method="inclusive") for took in (theirs, ours)]
    one, other = (f"{each[49]:,.1f} and {each[98]:,.1f} ms" for each in cuts)
    return Row(f"Another call, median and 99th percentile: {case}", one, other, "", cuts[1][98] < MOST_HELD_UP)


def measure(target: str) -> Iterator[Row]:
    with sessiondb.connect(target, durability="normal") as db:
        new = db.create
        yield delay_row("A write is seen after", *(delays(target, new(), follow) for follow in SYNC))
        yield delay_row(
            "A write is seen after, async", *(asyncio.run(delays_async(target, new(), follow)) for follow in ASYNC)
        )
        theirs, ours = (idle(new(), follow) for follow in SYNC)
        yield cost_row("An idle follower, of a core", theirs, ours)
        with db.transaction():
            crowd = [new() for _ in range(CROWD)]
        for case, sessions in ("An idle async follower", crowd[:1]), (f"{CROWD:,} idle async followers", crowd):
            theirs, ours = (asyncio.run(idle_async(sessions, follow)) for follow in ASYNC)
            yield cost_row(case, theirs, ours, len(sessions))
        for case, sessions in (
            ("1 follower", [new()]),
            (f"{CROWD:,} of as many sessions", crowd),
            (f"{CROWD:,} of one session", [new()] * CROWD),
        ):
            with writing(target, sessions[0], 0.5):
                yield held_up_row(case, *(asyncio.run(other_calls(new(), sessions, follow)) for follow in ASYNC))
        theirs, ours = (asyncio.run(last_to_see(new(), follow)) for follow in ASYNC)
        case = f"The last of {CROWD:,} followers of one session sees a write after"
        yield Row(case, f"{theirs:,.0f} ms", f"{ours:,.0f} ms", f"{ours / theirs:.2f}x", None)


def on_sqlite(folder: Path) -> Iterator[Row]:
    return measure(str(folder / "state.db"))


def on_postgres(_: Path) -> Iterator[Row]:
    """The CPU time is the client's alone."""
    sys.path.append(str(Path(__file__).parent.parent))
    with importlib.import_module("tests.support.postgres").Server(settings={}) as server:
        yield from measure(server.url)


PARTS: list[Part] = [
    (on_sqlite, ("On SQLite", "`entries` in a loop", "`follow`", "Ratio")),
    (on_postgres, ("On PostgreSQL", "`entries` in a loop", "`follow`", "Ratio")),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
