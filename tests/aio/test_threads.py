"""The threads behind `sessiondb.aio`."""

import subprocess
import sys
import threading

import pytest

from sessiondb.aio.threads import Threads
from tests.support import ROOT
from tests.support.aio import on_a_loop, until


async def outcome(job):
    await job.wait()
    return job.result()


@on_a_loop
async def test_a_thread_is_started_only_for_a_job_that_would_wait():
    threads, together = Threads(3), threading.Barrier(3, timeout=30)
    assert len({await outcome(threads.submit(threading.current_thread)) for _ in range(20)}) == 1
    jobs = [threads.submit(lambda: (together.wait(), threading.current_thread())) for _ in range(9)]
    assert len({(await outcome(job))[1] for job in jobs}) == 3


@on_a_loop
async def test_only_a_job_that_has_not_begun_can_be_cancelled():
    threads, begun, go, ran = Threads(1), threading.Event(), threading.Event(), []
    first, second = threads.submit(lambda: begun.set() or go.wait(30)), threads.submit(lambda: ran.append(2))
    await until(begun.is_set)
    first.cancel()
    second.cancel()
    await second.wait()
    go.set()
    assert await outcome(first)
    with pytest.raises(SystemExit):
        await outcome(threads.submit(sys.exit))
    assert (await outcome(threads.submit(ran.copy)), second.has_succeeded) == ([], False)


@on_a_loop
async def test_threads_end_when_dismissed_or_dropped():
    dismissed, dropped = Threads(2), Threads(2)
    jobs = [dismissed.submit(threading.current_thread), dropped.submit(threading.current_thread)]
    dismissed.dismiss()
    del dropped
    used = [await outcome(job) for job in jobs]
    await until(lambda: not any(thread.is_alive() for thread in used))
    assert await outcome(dismissed.submit(threading.current_thread)) is threading.current_thread()


def test_a_program_exits_once_its_jobs_are_done():
    program = (
        "import time; from sessiondb.aio.threads import Threads; threads = Threads(1); "
        "threads.submit(lambda: time.sleep(0.2)); threads.submit(lambda: print('done'))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True, timeout=60) == "done\n"
