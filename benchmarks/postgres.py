"""Appends per second on PostgreSQL, beside the OpenAI Agents SDK's SQLAlchemySession on the same server."""

import asyncio
import importlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from agents.extensions.memory.sqlalchemy_session import SQLAlchemySession
from measuring import Row, quartiles, report

import sessiondb
from sessiondb.integrations.openai_agents import SessionDBSession

WRITERS = (1, 8, 32)
ROUNDS = 5
SECONDS = 1.0
TARGET = 1.5
MESSAGE: Any = {"role": "user", "content": "x" * 228}  # 256 bytes as JSON

Side = Callable[[str, str], SessionDBSession | SQLAlchemySession]


def ours(url: str, name: str) -> SessionDBSession:
    return SessionDBSession(name, sessiondb.connect(url))


def theirs(url: str, name: str) -> SQLAlchemySession:
    return SQLAlchemySession.from_url(name, url=url.replace("postgresql:", "postgresql+asyncpg:"), create_tables=True)


async def write(side: Side, url: str, name: str, pipe: Connection) -> None:
    session = side(url, name)
    for _ in range(20):
        await session.add_items([MESSAGE])
    pipe.send("ready")
    while stop := pipe.recv():
        count = 0
        while time.monotonic() < stop:
            await session.add_items([MESSAGE])
            count += 1
        pipe.send(count)


class Team:
    """Writer processes that stay connected between rounds."""

    def __init__(self, side: Side, url: str, size: int) -> None:
        context = multiprocessing.get_context("fork")  # the SDK takes seconds to import
        self.pipes, self.processes = [], []
        for number in range(size):
            near, far = context.Pipe()
            process = context.Process(target=self._work, args=(side, url, f"{size}/{number}", far), daemon=True)
            process.start()
            far.close()
            near.recv()  # one at a time, as the peer's first writers would race to create its tables
            self.pipes.append(near)
            self.processes.append(process)

    def rate(self) -> float:
        start = time.monotonic()
        for pipe in self.pipes:
            pipe.send(start + SECONDS)
        return float(sum(pipe.recv() for pipe in self.pipes) / (time.monotonic() - start))

    def dismiss(self) -> None:
        for pipe, process in zip(self.pipes, self.processes, strict=True):
            pipe.send(None)
            process.join()

    @staticmethod
    def _work(side: Side, url: str, name: str, pipe: Connection) -> None:
        asyncio.run(write(side, url, name, pipe))


def appends(_: Path) -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parent.parent))
    with importlib.import_module("tests.postgres").Server(settings={}) as server:
        for size in WRITERS:
            teams = [Team(side, server.url, size) for side in (theirs, ours)]
            rounds = [[team.rate() for team in teams] for _ in range(ROUNDS)]
            for team in teams:
                team.dismiss()
            low, ratio, high = statistics.quantiles(mine / peers for peers, mine in rounds)
            peer, own = (quartiles(rates, "/s") for rates in zip(*rounds, strict=True))
            yield Row(str(size), peer, own, f"{ratio:.2f}x ({low:.2f} to {high:.2f})", ratio >= TARGET)


if __name__ == "__main__":
    sys.exit(report([(appends, ("Writers", "`SQLAlchemySession`", "sessiondb", "Ratio"))]))
