"""The OpenAI Agents SDK's calls on our session, against its own `SQLiteSession`.

    python benchmarks/frameworks.py

Both sides flush every commit. They take turns, each on a file of its own in one folder.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from agents import SQLiteSession, set_tracing_disabled
from agents.memory import Session
from measuring import MESSAGE, Part, Row, Trial, ratio, report, spread, take_turns

import sessiondb
from sessiondb.integrations.openai_agents import SessionDBSession

CALLS = 10  # in a sample, so that starting the event loop weighs little
SAMPLES = 40
CONVERSATION = 300
WRITE_TARGET, READ_TARGET = 1.5, 1.15


def compare(case: str, trials: Sequence[Trial], calls: int, target: float, samples: int = SAMPLES) -> Row:
    mine, theirs = ([sample / calls for sample in side] for side in take_turns(trials, samples, warm_up=5))
    result = ratio(mine, theirs)
    return Row(case, spread(mine), spread(theirs), str(result), result.median <= target)


def openai_agents(folder: Path) -> Iterator[Row]:
    set_tracing_disabled(True)
    Call = Callable[[Session], Awaitable[object]]

    def measure(case: str, call: Call, undo: Call | None = None) -> Row:
        def trial(session: Session) -> Trial:
            async def sample(call: Call | None) -> None:
                for _ in range(CALLS):
                    if call:
                        await call(session)

            for _ in range(CONVERSATION // 2):
                loop.run_until_complete(session.add_items([MESSAGE] * 2))
            return Trial(lambda: loop.run_until_complete(sample(call)), lambda: loop.run_until_complete(sample(undo)))

        theirs = SQLiteSession(case, folder / "theirs.db")
        try:
            return compare(
                case,
                [trial(SessionDBSession(case, db)), trial(theirs)],
                CALLS,
                READ_TARGET if "get_items" in case else WRITE_TARGET,
            )
        finally:
            theirs.close()

    with sessiondb.connect(folder / "mine.db") as db, asyncio.Runner() as runner:
        loop = runner.get_loop()
        yield measure("`add_items`, 1 item", lambda session: session.add_items([MESSAGE]))
        yield measure("`add_items`, 5 items", lambda session: session.add_items([MESSAGE] * 5))
        yield measure("`get_items`, the last 20", lambda session: session.get_items(20))
        yield measure(f"`get_items`, all {CONVERSATION}", lambda session: session.get_items())
        yield measure("`pop_item`", lambda session: session.pop_item(), lambda session: session.add_items([MESSAGE]))


PARTS: list[Part] = [
    (openai_agents, ["OpenAI Agents SDK", "`SessionDBSession`", "`SQLiteSession`", "Time, ours to theirs"]),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
