"""Appends per second on PostgreSQL, beside the OpenAI Agents SDK's SQLAlchemySession on the same server.

Both sides go through `add_items`, the peer with asyncpg. The server is on loopback with its default settings, and
shares the processors, so this compares the work that each side causes, not what a network would add.
"""

import importlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agents.extensions.memory.sqlalchemy_session import SQLAlchemySession
from measuring import MESSAGE, Row, report
from teams import Write, race, rate_row

import sessiondb
from sessiondb.integrations.openai_agents import SessionDBSession

WRITERS = (1, 8, 32)
ROUNDS, SECONDS, TARGET = 5, 1.0, 1.5


def ours(url: str, name: str) -> Write:
    return partial(SessionDBSession(name, sessiondb.connect(url)).add_items, [MESSAGE])


def theirs(url: str, name: str) -> Write:
    url = url.replace("postgresql:", "postgresql+asyncpg:")
    return partial(SQLAlchemySession.from_url(name, url=url, create_tables=True).add_items, [MESSAGE])


def appends(_: Path) -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parent.parent))
    with importlib.import_module("tests.support.postgres").Server(settings={}) as server:
        for size in WRITERS:
            peer, own = race([partial(side, server.url) for side in (theirs, ours)], size, ROUNDS, SECONDS)
            yield rate_row(str(size), peer, own, TARGET)


if __name__ == "__main__":
    sys.exit(report([(appends, ("Writers", "`SQLAlchemySession`", "sessiondb", "Ratio"))]))
