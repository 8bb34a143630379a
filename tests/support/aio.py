"""For tests that need an event loop."""

import asyncio
import functools
import sys

from tests.support import eventually


def on_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        with asyncio.Runner() as runner:
            if sys.platform == "win32":
                _keep_waking(runner.get_loop())
            runner.run(test(**fixtures))

    return run


def _keep_waking(loop):
    """Wine now and then loses the byte by which another thread wakes the loop. A lost result still hangs the test."""
    loop.call_later(1, _keep_waking, loop)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def in_a_task_that_ends(coroutine):
    """Returns the `id` that the task had."""
    task = asyncio.create_task(coroutine)
    await task
    await asyncio.sleep(0)  # the loop lets go of it
    return id(task)


async def in_the_task_with_id(wanted, action):
    """Awaits `action()` in a new task that has an ended one's `id`, or failing that in any new task."""

    async def act_if_chosen():
        return await action() if asyncio.current_task() is tasks[-1] else None

    tasks = [asyncio.create_task(act_if_chosen())]
    while id(tasks[-1]) != wanted and len(tasks) < 1000:
        tasks.append(asyncio.create_task(act_if_chosen()))
    return (await asyncio.gather(*tasks))[-1]
