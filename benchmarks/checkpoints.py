"""Whole turns of LangGraph graphs, with messages of 1 KB, on our saver and on LangGraph's own.

python benchmarks/checkpoints.py [sqlite | postgres]

The ten turns on each side of one are its samples. LangGraph's savers store all the messages again at each step. Ours
stores each once, but as JSON, so a short thread costs it more. For PostgreSQL a proxy on loopback holds back each
answer and counts the round trips; it shares the processors with the server and the threads.
"""

import asyncio
import base64
import contextlib
import importlib
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from measuring import Part, Row, Trial, ratio, report, spread, take_turns

import sessiondb
from sessiondb.integrations.langgraph import SessionDBSaver

Saver = BaseCheckpointSaver[Any]

TURNS = 300
TIME_TARGETS = {10: 1.8, 100: 1.2, 300: 0.9}
AROUND = 10  # the turns on each side of one that are taken as samples of it
ROUND_TRIP = 0.005
CONVERSATIONS = 8

os.environ["LANGSMITH_TRACING_V2"] = "false"  # the first of the variables that LangChain consults


def text() -> str:
    return random.randbytes(500).hex()


def plain_graph(saver: Saver) -> Any:
    builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [AIMessage(text())]})
    return builder.add_edge(START, "reply").compile(checkpointer=saver)


class Model(BaseChatModel):
    """Calls the tool once, then answers."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        calls = [{"name": "look_up", "args": {}, "id": str(uuid.uuid4())}] * (messages[-1].type == "human")
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else text(), tool_calls=calls))])


def look_up() -> str:
    """Finds something."""
    return text()


def react_agent(saver: Saver) -> Any:
    with warnings.catch_warnings(action="ignore"):  # it has moved to a package that is otherwise not needed
        return create_react_agent(Model(), [look_up], checkpointer=saver)


def turn(graph: Any, thread: str, content: Any = None) -> object:
    return graph.invoke({"messages": [HumanMessage(content or text())]}, {"configurable": {"thread_id": thread}})


@contextlib.contextmanager
def on_file(side: str, path: Path) -> Iterator[Saver]:
    if side == "ours":
        with sessiondb.connect(path) as db:
            yield SessionDBSaver(db)
    else:
        with SqliteSaver.from_conn_string(str(path)) as saver:
            yield saver


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*") if file.is_file()) / 1e6


def sizes(case: str, ours: float, theirs: float, target: float) -> Row:
    return Row(case, f"{ours:.1f} MB", f"{theirs:,.0f} MB", f"1/{theirs / ours:.0f}", ours <= target)


def times(case: str, ours: list[float], theirs: list[float], target: float | None) -> Row:
    result = ratio(ours, theirs)
    return Row(case, spread(ours), spread(theirs), str(result), result.median <= target if target else None)


def on_sqlite(folder: Path) -> Iterator[Row]:
    for name, build in (("plain graph", plain_graph), ("ReAct agent", react_agent)):
        paths = {side: folder / f"{side} {name}.db" for side in ("ours", "theirs")}
        with on_file("ours", paths["ours"]) as ours, on_file("theirs", paths["theirs"]) as theirs:
            graphs = build(ours), build(theirs)
            long = take_turns([Trial(partial(turn, graph, "long")) for graph in graphs], TURNS, warm_up=0)
        one, other = map(megabytes, paths.values())
        yield sizes(f"File after {TURNS} turns, {name}", one, other, target=other / 50)
        with on_file("ours", paths["ours"]) as ours, on_file("theirs", paths["theirs"]) as theirs:
            graphs = build(ours), build(theirs)
            short = [take_turns([Trial(partial(turn, g, str(n))) for g in graphs], 5, warm_up=7) for n in range(10)]
        samples = {number: [side[number - AROUND : number + AROUND] for side in long] for number in (100, 300)}
        samples[10] = [[seconds for run in short for seconds in run[side]] for side in (0, 1)]
        for number, target in TIME_TARGETS.items():
            yield times(f"Turn {number}, {name}", samples[number][0], samples[number][1], target)
        if build is plain_graph:
            yield from resuming(paths)
    yield with_an_image(folder)


def resuming(paths: dict[str, Path]) -> Iterator[Row]:
    def seconds(side: str) -> float:
        command = [sys.executable, __file__, "resume", side, str(paths[side])]
        return float(subprocess.run(command, check=True, capture_output=True).stdout)

    ours, theirs = zip(*([seconds(side) for side in paths] for _ in range(7)), strict=True)
    yield times("Opening it in a new process, and one more turn", list(ours), list(theirs), 1.5)


def resume(side: str, path: Path) -> None:
    start = time.perf_counter()
    with on_file(side, path) as saver:
        turn(plain_graph(saver), "long")
        print(time.perf_counter() - start)


def with_an_image(folder: Path) -> Row:
    image = {"type": "image", "mime_type": "image/png", "base64": base64.b64encode(random.randbytes(10**6)).decode()}
    found = []
    for side in ("ours", "theirs"):
        with on_file(side, path := folder / f"{side} image.db") as saver:
            graph = plain_graph(saver)
            for content in [[image], *[None] * 20]:
                turn(graph, "image", content)
        found.append(megabytes(path))
    return sizes("File with a 1 MB image and 20 more turns", found[0], found[1], target=4)


def delay(server_port: int, port: Any, trips: Any, seconds: Any) -> None:
    """A proxy on loopback that holds back each answer. A client's message after an answer counts as a round trip."""

    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server_port)
        is_answered = True

        async def requests() -> None:
            nonlocal is_answered
            while data := await from_client.read(2**20):
                trips.value += is_answered
                is_answered = False
                to_server.write(data)
            to_server.close()

        def answer(data: bytes) -> None:
            nonlocal is_answered
            is_answered = True
            to_client.write(data)

        forwarding = asyncio.create_task(requests())
        while data := await from_server.read(2**20):
            asyncio.get_running_loop().call_later(seconds.value, answer, data)
        forwarding.cancel()

    async def main() -> None:
        listener = await asyncio.start_server(serve, "127.0.0.1", 0)
        port.put(listener.sockets[0].getsockname()[1])
        await listener.serve_forever()

    asyncio.run(main())


def on_postgres(_: Path) -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parent.parent))
    trips, seconds = multiprocessing.Value("q", 0), multiprocessing.Value("d", 0)
    port: Any = multiprocessing.SimpleQueue()
    with (
        importlib.import_module("tests.support.postgres").Server(settings={}) as server,
        contextlib.ExitStack() as stack,
    ):
        multiprocessing.Process(target=delay, args=(server.port, port, trips, seconds), daemon=True).start()
        url = server.url.replace(f":{server.port}/", f":{port.get()}/")
        peers = [stack.enter_context(PostgresSaver.from_conn_string(url)) for _ in range(CONVERSATIONS)]
        peers[0].setup()
        ours = plain_graph(SessionDBSaver(stack.enter_context(sessiondb.connect(url))))
        sides = [ours] * CONVERSATIONS, list(map(plain_graph, peers))

        def race(graphs: list[Any], prefix: str, turns: int) -> tuple[float, float]:
            """The turns a second of them all, and the round trips a turn."""
            trips.value, start = 0, time.perf_counter()
            with ThreadPoolExecutor(len(graphs)) as pool:
                list(pool.map(lambda n: [turn(graphs[n], f"{prefix}{n}") for _ in range(turns)], range(len(graphs))))
            return len(graphs) * turns / (time.perf_counter() - start), trips.value / len(graphs) / turns

        def rates(case: str, prefix: Callable[[int], str], turns: int, target: float) -> Row:
            rounds = [[race(graphs, prefix(n), turns)[0] for graphs in sides] for n in range(5)]
            one, other = zip(*rounds, strict=True)
            result = ratio(one, other)
            shown = (f"{statistics.median(side):.1f}" for side in (one, other))
            return Row(case, next(shown), next(shown), str(result), result.median >= target)

        for graphs in sides:
            for n, graph in enumerate(graphs):  # the messages of so many turns, written at once
                earlier = [kind(text()) for _ in range(TURNS - 5) for kind in (HumanMessage, AIMessage)]
                graph.invoke({"messages": earlier}, {"configurable": {"thread_id": f"long {n}"}})
            race(graphs, "warm ", 6)
        seconds.value = ROUND_TRIP
        one, other = (race(graphs[:1], "warm ", 20)[1] for graphs in sides)
        yield Row("Round trips a turn", f"{one:.1f}", f"{other:.1f}", f"{one / other:.2f}x", one <= other)
        yield rates(f"Turns a second, {CONVERSATIONS} new threads", lambda n: f"new {n} ", 6, 0.5)
        yield rates(f"Turns a second, {CONVERSATIONS} threads at turn {TURNS}", lambda _: "long ", 2, 1.0)


PARTS: dict[str, Part] = {
    "sqlite": (on_sqlite, ["A file", "`SessionDBSaver`", "`SqliteSaver`", "Ours to theirs"]),
    "postgres": (on_postgres, ["PostgreSQL, 5 ms away", "`SessionDBSaver`", "`PostgresSaver`", "Ours to theirs"]),
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["resume"]:
        resume(sys.argv[2], Path(sys.argv[3]))
    else:
        sys.exit(report(PARTS[name] for name in sys.argv[1:] or PARTS))
