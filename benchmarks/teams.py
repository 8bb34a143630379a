"""Writer processes that stay connected, and write in rounds."""

import asyncio
import inspect
import multiprocessing
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from measuring import Row, quartiles, ratio

Write = Callable[[], object]  # may return something to await
Side = Callable[[str], Write]  # connects the writer of that name

_WARM_UP = 20


class Round(NamedTuple):
    rate: float  # writes a second, of all the writers
    longest_wait: float  # in seconds, for one write


class Team:
    def __init__(self, side: Side, size: int) -> None:
        context = multiprocessing.get_context("fork")  # the peers take seconds to import
        self._pipes, self._processes = [], []
        for number in range(size):
            near, far = context.Pipe()
            process = context.Process(target=_work, args=(side, f"{size}/{number}", far), daemon=True)
            process.start()
            far.close()
            near.recv()  # one at a time, as a peer's first writers would race to create its tables
            self._pipes.append(near)
            self._processes.append(process)

    def write_for(self, seconds: float) -> Round:
        """Writes that are under way at the end are finished, and their waits count. The rate is of those before."""
        stop = time.monotonic() + seconds
        for pipe in self._pipes:
            pipe.send(stop)
        counts, waits = zip(*(pipe.recv() for pipe in self._pipes), strict=True)
        return Round(sum(counts) / seconds, max(waits))

    def dismiss(self) -> None:
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            pipe.send(None)
            process.join()


def race(sides: Sequence[Side], size: int, rounds: int, seconds: float) -> list[list[Round]]:
    """Each side's rounds. The sides take turns, in an order that is reversed each time."""
    turns: list[tuple[Team, list[Round]]] = [(Team(side, size), []) for side in sides]
    for number in range(rounds):
        for team, results in turns[:: -1 if number % 2 else 1]:
            results.append(team.write_for(seconds))
    for team, _ in turns:
        team.dismiss()
    return [results for _, results in turns]


def rate_row(case: str, theirs: list[Round], mine: list[Round], least: float | None) -> Row:
    peers, own = ([each.rate for each in side] for side in (theirs, mine))
    found = ratio(own, peers)
    holds = None if least is None else found.median >= least
    return Row(case, quartiles(peers, "/s"), quartiles(own, "/s"), str(found), holds)


def wait_row(case: str, theirs: list[Round], mine: list[Round], most: float | None) -> Row:
    peers, own = ([each.longest_wait * 1000 for each in side] for side in (theirs, mine))
    found = ratio(own, peers)
    holds = None if most is None else found.median <= most
    return Row(case, quartiles(peers, "ms"), quartiles(own, "ms"), str(found), holds)


def _work(side: Side, name: str, pipe: Connection) -> None:
    async def work() -> None:
        write = side(name)
        is_async = inspect.iscoroutinefunction(write)
        for _ in range(_WARM_UP):
            await write() if is_async else write()  # type: ignore[misc]
        pipe.send("ready")
        while stop := pipe.recv():
            count, longest, now = 0, 0.0, time.monotonic()
            while now < stop:
                start = now
                await write() if is_async else write()  # type: ignore[misc]
                now = time.monotonic()
                count, longest = count + (now < stop), max(longest, now - start)
            pipe.send((count, longest))

    asyncio.run(work())
