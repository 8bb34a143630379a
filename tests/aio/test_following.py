import asyncio
import threading

import pytest

from sessiondb import ClosedError, InvalidInputError, NotFoundError, aio
from sessiondb.aio import following
from sessiondb.core.following import Waiter
from sessiondb.rows import columns
from tests.support import grow
from tests.support.aio import on_a_loop, until

pytestmark = pytest.mark.every_engine

LONG = 30  # a timeout that a passing test never reaches
CALLS = {"wait": lambda chat: chat.wait(LONG), "follow": lambda chat: first(chat.follow(timeout=LONG))}
either_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def db(db):
    return aio.Store(db)


async def first(entries):
    return await anext(entries)


async def asleep(db, *calls):
    """Starts the calls as tasks, and returns them once all have found nothing and gone to sleep."""
    key = asyncio.get_running_loop(), db._workers
    tasks = [asyncio.create_task(call) for call in calls]
    await until(lambda: (poll := following._polls.get(key)) and len(poll._sleepers) == len(calls))
    return tasks


def polls():
    return [task for task in asyncio.all_tasks() if task.get_name() == "sessiondb-poll"]


@on_a_loop
async def test_wait_sees_a_label_and_refreshes_for_every_task_that_shares_the_handle(db):
    chat = await db.create("chat")
    await chat.append(1)
    assert (await chat.wait(0), await chat.wait(0.01)) == (False, False)
    waiting = await asleep(db, *(chat.wait() for _ in range(5)))
    await (await db.get("chat")).label({"stop": "yes"})
    assert await asyncio.gather(*waiting) == [True] * 5
    assert (chat.labels, await chat.wait(0)) == ({"stop": "yes"}, False)


@on_a_loop
async def test_follow_catches_up_and_goes_on_across_a_rewind_and_a_prune(db):
    chat = await db.create("chat")
    stored = await chat.extend(range(600))
    assert [entry async for entry in chat.follow(timeout=0)] == stored
    entries = chat.follow(after=stored[-2].id, timeout=LONG)
    assert await anext(entries) == stored[-1]
    [coming] = await asleep(db, first(entries))
    await chat.set_branch("main", stored[0].id)
    await chat.trim()
    await db.prune()
    new = await chat.append("new")
    assert await coming == new
    assert [entry async for entry in chat.follow(after=new.id, timeout=0.01)] == []


@on_a_loop
async def test_a_read_only_store_follows_another_process(db, connect, crew):
    await db.create("chat")
    entries = (await aio.Store(connect(readonly=True)).get("chat")).follow(timeout=LONG)
    crew.start("chat = connect(durability='normal').get('chat')\nfor n in range(100): chat.append(n)")
    assert [(await anext(entries)).data for _ in range(100)] == list(range(100))


@either_call
@on_a_loop
async def test_in_memory_a_waiter_leaves_the_one_connection_free(connect, call):
    db = aio.Store(connect(":memory:"))
    [waiting] = await asleep(db, call(await db.create("chat")))
    async with db.transaction():
        await (await db.get("chat")).append(1)
    assert await waiting


@on_a_loop
async def test_waiters_share_one_poll_and_a_write_wakes_only_its_own(db, monkeypatch):
    monkeypatch.setattr(columns, "_KEYS_PER_QUERY", 16)
    async with db.transaction():
        chats = [await db.create(str(number)) for number in range(50)]
    waiting = await asleep(db, *(chat.wait() for chat in chats))
    looks, look = [], Waiter.refresh_if_behind
    monkeypatch.setattr(Waiter, "refresh_if_behind", lambda self: (looks.append(self._handle.id), look(self))[1])
    for number in (49, 0, 17):
        await (await db.get(str(number))).append(1)
        assert await waiting[number] is True
    assert (looks, len(polls())) == (["49", "0", "17"], 1)


@on_a_loop
async def test_followers_that_are_all_reading_hold_up_no_other_call(db, monkeypatch):
    chat, release = await db.create("chat"), threading.Event()
    monkeypatch.setattr(Waiter, "refresh_if_behind", lambda _: release.wait(LONG))
    waiting = asyncio.gather(*(chat.wait() for _ in range(50)))
    try:
        async with asyncio.timeout(LONG / 2):
            await chat.append(1)
            assert await chat.count() == 1
    finally:
        release.set()
    await waiting


@either_call
@on_a_loop
async def test_cancelling_a_waiter_spares_the_others_and_the_last_ends_the_poll(db, call):
    chat = await db.create("chat")
    one, other, last = await asleep(db, call(chat), call(chat), call(await db.create("idle")))
    one.cancel()
    await (await db.get("chat")).append(1)
    assert await other
    [poll] = polls()
    last.cancel()
    await asyncio.wait([one, last, poll], timeout=LONG)
    assert (one.cancelled(), last.cancelled(), poll.done()) == (True, True, True)


@on_a_loop
async def test_waiters_outlive_the_cancelling_of_their_poll(db):
    [waiting] = await asleep(db, (await db.create("chat")).wait())
    polls()[0].cancel()
    await (await db.get("chat")).append(1)
    assert await asyncio.wait_for(waiting, LONG) is True


@on_a_loop
async def test_cancelling_ends_a_synchronous_wait_on_a_worker(db):
    chat, started = await db.create("chat"), threading.Event()
    waiting = asyncio.create_task(db.run(lambda: (started.set(), chat.sync.wait(LONG)), writes=False))
    await until(started.is_set)
    waiting.cancel()
    assert (await asyncio.wait([waiting], timeout=LONG / 2))[0] == {waiting}


ENDINGS = {
    "deleted": (lambda db: db.delete("chat"), NotFoundError),
    "moved": (lambda db: db.move("chat", to_id="new"), NotFoundError),
    "store closed": (lambda db: db.close(), ClosedError),
}


@pytest.mark.parametrize(("end", "error"), ENDINGS.values(), ids=ENDINGS)
@on_a_loop
async def test_waiters_end_with_their_session_or_store(db, end, error):
    chat = await db.create("chat")
    waiting = await asleep(db, *(call(chat) for call in CALLS.values()))
    await end(db)
    async with asyncio.timeout(LONG / 2):
        assert [type(each) for each in await asyncio.gather(*waiting, return_exceptions=True)] == [error] * 2


@pytest.mark.parametrize("block", ["transaction", "snapshot"])
@on_a_loop
async def test_both_fail_at_once_inside_a_transaction_or_snapshot(db, block):
    chat = await db.create("chat")
    await chat.append(1)
    unstarted, started = chat.follow(), chat.follow()
    await anext(started)
    async with getattr(db, block)():
        with pytest.raises(InvalidInputError, match="outside it"):
            chat.follow()
        for call in (chat.wait, unstarted.__anext__, started.__anext__):
            with pytest.raises(InvalidInputError, match="outside it"):
                await call()


@on_a_loop
async def test_bad_arguments_are_refused(db):
    chat = await db.create("chat")
    with pytest.raises(InvalidInputError, match="timeout"):
        chat.follow(timeout=-1)
    with pytest.raises(InvalidInputError, match="timeout"):
        await chat.wait("1")
    with pytest.raises(NotFoundError, match="no entry"):
        await anext(chat.follow(after="unknown"))


def test_one_store_serves_followers_on_one_loop_after_another(db):
    chat = aio.Session(db.sync.create("chat"))

    async def next_after_a_write(entries, letter):
        [coming] = await asleep(db, first(entries))
        grow(chat.sync, letter)
        return (await coming).id

    assert asyncio.run(next_after_a_write(chat.follow(timeout=LONG), "a")) == "a"
    assert asyncio.run(next_after_a_write(chat.follow(after="a", timeout=LONG), "b")) == "b"
