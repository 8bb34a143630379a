"""A LangGraph run writes under the claim that it began under, however it is driven."""

import asyncio
import contextvars
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.runtime import RunControl

from sessiondb import ClaimedError, ClaimLostError
from sessiondb.integrations.langgraph import SessionDBSaver
from tests.support.langgraph import chain, on, says

pytestmark = pytest.mark.every_engine

LEASE = 3600


def invoke(saver, graph, **options):
    with saver.claim("t", lease=LEASE):
        graph.invoke({"steps": []}, on(), **options)


def ainvoke(saver, graph, **options):
    async def main():
        async with saver.claim("t", lease=LEASE):
            await graph.ainvoke({"steps": []}, on(), **options)

    asyncio.run(main())


def on_a_plain_thread(saver, graph, **options):
    with saver.claim("t", lease=LEASE), ThreadPoolExecutor() as pool:
        pool.submit(contextvars.Context().run, graph.invoke, {"steps": []}, on(), **options).result()


def stream_in_a_new_context_at_each_step(saver, graph, **options):
    """As a web server drives a response."""

    def respond():
        with saver.claim("t", lease=LEASE):
            yield from graph.stream({"steps": []}, on(), stream_mode="values", **options)

    chunks = respond()
    while contextvars.Context().run(next, chunks, None):
        pass


def stream_on_another_thread(saver, graph, **options):
    """The stream begins in the block's own context, and goes on in one that knows of no claim."""
    with saver.claim("t", lease=LEASE), ThreadPoolExecutor() as pool:
        next(chunks := graph.stream({"steps": []}, on(), stream_mode="values", **options))
        pool.submit(contextvars.Context().run, list, chunks).result()


DRIVERS = [invoke, ainvoke, on_a_plain_thread, stream_in_a_new_context_at_each_step, stream_on_another_thread]


class Turn:
    """A run that stops in its node until it is told to go on."""

    def __init__(self, saver, text, *, is_nested=False):
        self.is_waiting, self.may_go_on = threading.Event(), threading.Event()

        def wait(state):
            self.is_waiting.set()
            self.may_go_on.wait()

        nodes = {"wait": wait, "say": says(text)}
        self.graph = chain(saver, inner=chain(None, **nodes)) if is_nested else chain(saver, **nodes)


def stored(db):
    return repr(dict(db.get("t").pages))


@pytest.mark.parametrize("is_nested", [False, True], ids=["flat", "subgraph"])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("drive", DRIVERS)
def test_a_run_that_lost_its_lease_does_not_write_under_its_workers_next_claim(
    connect, clock, drive, durability, is_nested
):
    saver, other = SessionDBSaver(db := connect(clock=clock)), SessionDBSaver(connect(clock=clock))
    stale = Turn(saver, "stale", is_nested=is_nested)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(drive, saver, stale.graph, durability=durability)
        try:
            stale.is_waiting.wait()
            clock.now += 2 * LEASE
            invoke(other, chain(other, say=says("two")))
            with saver.claim("t"):
                stale.may_go_on.set()
                assert isinstance(running.exception(), ClaimLostError)
                chain(saver, say=says("three")).invoke({"steps": []}, on())
        finally:
            stale.may_go_on.set()
    assert (stale.graph.get_state(on()).values, "stale" in stored(db)) == ({"steps": ["two", "three"]}, False)


def test_nor_does_one_that_shares_its_control_with_the_next_run(connect, clock):
    saver, control = SessionDBSaver(db := connect(clock=clock)), RunControl()
    stale = Turn(saver, "stale")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(invoke, saver, stale.graph, control=control, durability="sync")
        try:
            stale.is_waiting.wait()
            clock.now += 2 * LEASE
            connect(clock=clock).claim("t").release()
            with saver.claim("t"):
                chain(saver, say=says("next")).invoke({"steps": []}, on(), control=control)
                stale.may_go_on.set()
                assert isinstance(running.exception(), ClaimLostError)
        finally:
            stale.may_go_on.set()
    assert "stale" not in stored(db)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_the_next_claims_stream_goes_on_while_the_stale_block_is_still_open(connect, clock, durability):
    saver = SessionDBSaver(connect(clock=clock))
    with saver.claim("t", lease=LEASE):
        clock.now += 2 * LEASE
        connect(clock=clock).claim("t").release()
        stream_in_a_new_context_at_each_step(
            saver, graph := chain(saver, a=says("a"), b=says("b")), durability=durability
        )
    assert graph.get_state(on()).values == {"steps": ["a", "b"]}


@pytest.mark.parametrize("is_nested", [False, True], ids=["flat", "subgraph"])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_nor_does_a_run_on_a_plain_thread_that_outlives_its_block(connect, durability, is_nested):
    saver = SessionDBSaver(db := connect())
    stale = Turn(saver, "stale", is_nested=is_nested)
    with ThreadPoolExecutor() as pool:
        try:
            with saver.claim("t"):  # as for a request that gives up waiting
                running = pool.submit(
                    contextvars.Context().run, stale.graph.invoke, {"steps": []}, on(), durability=durability
                )
                stale.is_waiting.wait()
            with saver.claim("t"):
                stale.may_go_on.set()
                assert isinstance(running.exception(), ClaimedError)
                assert running.exception().holder.pid == os.getpid()
                chain(saver, say=says("next")).invoke({"steps": []}, on())
        finally:
            stale.may_go_on.set()
    assert "stale" not in stored(db)
