"""Whole turns of a Strands agent, on our storage and on its `LocalFileStorage`.

    python benchmarks/strands_turns.py

A turn makes the agent, which reads the session, and runs it, which saves it. `LocalFileStorage` never flushes, which is
like our "normal"; our default, "full", flushes every commit. A new storage object has nothing cached.
"""

import asyncio
import random
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from measuring import Part, Row, Trial, ratio, report, spread, take_turns
from strands import Agent
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage, Storage

import sessiondb
from sessiondb.integrations.strands import SessionDBSessionManager, SessionDBStorage

TARGETS = {10: 1.5, 300: 1.0}  # by the turn that is measured
SAMPLES, WARM_UP = 30, 2


def text() -> str:
    return random.randbytes(500).hex()


class Stub(Model):
    """In place of a real model."""

    def update_config(self, **config: Any) -> None:
        pass

    def get_config(self) -> dict[str, Any]:
        return {}

    def structured_output(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError

    async def stream(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockDelta": {"delta": {"text": text()}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}
        yield {"metadata": {"usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}, "metrics": {}}}


def trial(storage: Callable[[], Storage], number: int, *, has_window: bool) -> Trial:
    """Each sample is that turn of a session of its own."""
    ids = [uuid.uuid4().hex for _ in range(WARM_UP + SAMPLES)]

    def agent(manager: SnapshotSessionManager) -> Agent:
        context: Any = None if has_window else False
        return Agent(Stub(), session_manager=manager, context_manager=context, callback_handler=None)

    for id in ids:
        filled = agent(manager := SnapshotSessionManager(id, storage=storage()))
        for role in ("user", "assistant") * (number - 1):
            message: Any = {"role": role, "content": [{"text": text()}], "tracking_id": str(uuid.uuid4())}
            filled.messages.append(message)
        asyncio.run(manager.save_snapshot(filled, is_latest=True))
        filled.conversation_manager.apply_management(filled)
        asyncio.run(manager.save_snapshot(filled, is_latest=True))

    def turn() -> None:
        id, kept = ids.pop(), storage()
        if isinstance(kept, SessionDBStorage):
            agent(SessionDBSessionManager(id, storage=kept))(text())
        else:
            agent(SnapshotSessionManager(id, storage=kept))(text())

    return Trial(turn)


def turns_at(folder: Path, durability: Literal["normal", "full"]) -> Iterator[Row]:
    with sessiondb.connect(folder / f"{durability}.db", durability=durability) as db:
        kept = SessionDBStorage(db)
        files = LocalFileStorage(str(folder / "theirs"))
        storages: list[Callable[[], Storage]] = [lambda: kept, lambda: SessionDBStorage(db), lambda: files]
        for number, has_window in ((10, True), (300, True), (300, False)):
            trials = [trial(storage, number, has_window=has_window) for storage in storages]
            ours, anew, theirs = take_turns(trials, SAMPLES, WARM_UP)
            case = f"Turn {number}, {'the default window' if has_window else 'no window'}, {durability}"
            for name, times in ((case, ours), (f"{case}, a new storage object", anew)):
                result = ratio(times, theirs)
                yield Row(name, spread(times), spread(theirs), str(result), result.median <= TARGETS[number])


def turns(folder: Path) -> Iterator[Row]:
    yield from turns_at(folder, "normal")
    yield from turns_at(folder, "full")


PARTS: list[Part] = [(turns, ["Strands Agents", "`SessionDBStorage`", "`LocalFileStorage`", "Time, ours to theirs"])]

if __name__ == "__main__":
    sys.exit(report(PARTS))
