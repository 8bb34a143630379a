import asyncio
import inspect
import os
import random
import subprocess
import threading

import pytest

import sessiondb
from sessiondb import BusyError, ClaimedError, ClosedError, CorruptError, ExistsError, aio
from tests.support import by_hand, ids
from tests.support.aio import on_a_loop, until
from tests.support.docs import own_members

pytestmark = pytest.mark.every_engine

FOREVER = 10**6
IN_TRANSACTION = "db = connect()\nwith db.transaction(): say(); hear()"


@pytest.fixture
def db(connect):
    return aio.Store(connect(durability="normal", timeout=FOREVER))


async def writers_waiting(db, count):
    await until(lambda: len(db._workers.engine._writers) >= count)


async def all_of(iterator):
    return [item async for item in iterator]


def test_it_mirrors_every_method_and_argument():
    pairs = [(sessiondb.connect, aio.connect)]
    for name in set(aio.__all__) - {"connect"}:
        for member, value in own_members(getattr(sessiondb, name)):
            if not member.startswith("_"):
                mirrored = getattr(getattr(aio, name), member)
                pairs += [(value, mirrored)] if inspect.isfunction(value) else []
    for pair in pairs:
        one, other = ([(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()] for f in pair)
        assert one == other, pair
    assert len(pairs) > 50


@on_a_loop
async def test_an_unknown_argument_is_refused(db):
    for method in (db.open, db.create, db.claim, db.prune):
        with pytest.raises(TypeError, match="colour"):
            await method(colour="red")
    assert (await db.list(), await db.claims()) == ([], [])


@on_a_loop
async def test_a_session_gives_its_messages(db):
    session = await db.create("chat")
    await session.extend([{"role": "user", "content": str(number)} for number in range(300)])
    assert [message.text async for message in session.messages()] == list(map(str, range(300)))


@on_a_loop
async def test_a_session_is_searched(db):
    chat = await db.create("chat")
    added = await chat.extend(["red beans", "green beans", "peas"])
    assert [hit.entry for hit in await chat.search("green")] == [added[1].id]
    assert (len(await chat.search("beans")), len(await chat.search("beans", limit=1))) == (2, 1)


@on_a_loop
async def test_every_call_reaches_the_store(path, tmp_path, dead):
    async with aio.connect(path, auto_prune=False) as db:
        async with db.open("a", scope="s", create=True, protocol=2, lease=60) as chat:
            first = await chat.append(1, id="x", kind="note", if_tip=None)
            await chat.extend(range(600), branch="side")
            await chat.set_branch("back", "x")
            assert [e.data for e in await all_of(chat.entries("side"))] == list(range(600))
            assert [e.data for e in await all_of(chat.entries("side", last=2, reverse=True))] == [599, 598]
            assert (await chat.entry("x"), await chat.delete_branch("side"), await chat.trim()) == (first, True, 600)
            await chat.replace({"n": 0})
            await chat.update({"n": 1})
            await chat.modify(lambda data: {"n": data["n"] + 1})
            await chat.refresh()
            pages = chat.pages
            await pages.update({"p": 1}, q=2)
            written = await pages.put("r", 3, if_revision=None)
            assert (await pages.read("r"), await pages.get("z", 9), await pages.contains("p")) == (written, 9, True)
            assert (await all_of(pages), await pages.names("q"), await pages.count()) == (["p", "q", "r"], ["q"], 3)
            assert (await all_of(pages.scan(after="q")), await all_of(pages.values())) == ([written], [1, 2, 3])
            assert (await pages.pop("p"), await pages.popitem(), await pages.delete("r")) == (1, ("q", 2), True)
            assert (await pages.setdefault("s", 4), await all_of(pages.items())) == (4, [("s", 4)])
            await pages.clear()
            async with await chat.fork("b", branch="back") as fork:
                assert (fork.parent, fork.data, fork.protocol, await fork.branches()) == (
                    "a",
                    {"n": 2},
                    2,
                    {"back": "x"},
                )
            assert ids(await db.claims(scope="s")) == ["a"]
        async with await asyncio.create_task(db.claim()) as claim:
            assert await claim.session() is None
            assert (await claim.publish(owner=os.getpid())).owner.pid == os.getpid()
        await db.create("dead", owner=dead)
        assert (ids(await db.list(after=await db.latest())), (await db.prune()).sessions) == (
            ["b", "a"],
            [("", "dead")],
        )
        assert (await (await db.get("b", scope="s")).delete(), await db.delete("1")) == (True, True)
        assert ((await db.directory("a")).is_dir(), await db.delete_directory("a")) == (True, True)
        await db.backup(tmp_path / "copy.db")
        assert (await db.check(), (await db.stats()).sessions, await db.claims()) == ([], 1, [])
    with pytest.raises(ClosedError):
        await db.list()
    await until(lambda: not any(thread.name.startswith("sessiondb-aio") for thread in threading.enumerate()))


@on_a_loop
async def test_a_stream_yields_what_came_before_the_damage(db, path):
    chat = await db.create()
    await chat.extend([1, 2, 3])
    by_hand(path, "UPDATE entries SET value = '{' WHERE seq = 3")
    seen = []
    with pytest.raises(CorruptError):
        async for entry in chat.entries():
            seen.append(entry.data)
    assert seen == [1, 2]


@on_a_loop
async def test_waiting_writers_and_claimants_hold_up_neither_the_loop_nor_readers(db, crew):
    chat = await db.create("a")
    holder = crew.ready("claim = connect().claim('held'); say(); hear()")
    writer = crew.ready(IN_TRANSACTION)
    waiting = [asyncio.create_task(db.create()) for _ in range(100)]
    claimant = asyncio.create_task(db.claim("held", wait=FOREVER))
    await writers_waiting(db, 8)
    async with db.snapshot(), chat.mutation():
        assert (ids(await db.list()), await all_of(chat.entries())) == (["a"], [])
    assert not any(task.done() for task in waiting)
    writer.say()
    await asyncio.gather(*waiting)
    assert not claimant.done()
    holder.kill()
    await (await claimant).release()


@on_a_loop
async def test_every_waiting_task_has_its_own_timeout(connect, crew):
    db = aio.Store(connect(timeout=0.5))
    crew.ready(IN_TRANSACTION)
    # Were each batch of threads to wait afresh, this would outlast the tests' time limit.
    outcomes = await asyncio.gather(*(db.create() for _ in range(4000)), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {BusyError}


@on_a_loop
async def test_a_wait_for_a_claim_ends_for_every_waiter(db):
    async with db.claim("a") as claim:
        outcomes = await asyncio.gather(*(db.claim("a", wait=0.05) for _ in range(5)), return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {ClaimedError}
        waiters = asyncio.gather(*(db.claim("a", if_free=True, wait=FOREVER) for _ in range(5)), return_exceptions=True)
        await claim.publish()
        assert {type(outcome) for outcome in await waiters} == {ExistsError}


@pytest.mark.parametrize("where", ["lasting", ":memory:"])
@on_a_loop
async def test_a_transaction_belongs_to_its_task(connect, where):
    db = aio.Store(connect() if where == "lasting" else connect(where))
    with pytest.raises(KeyError):
        async with db.transaction():
            chat = await db.create("rolled back")
            others = [asyncio.create_task(db.create(str(n))) for n in range(20)]
            await writers_waiting(db, 9)
            async with db.transaction(), chat.mutation():
                await chat.append(1)
            assert ids(await db.run(db.sync.list, writes=False)) == ["rolled back"]
            raise KeyError
    await asyncio.gather(*others)
    assert sorted(ids(await db.list()), key=int) == [str(n) for n in range(20)]


@on_a_loop
async def test_a_snapshot_belongs_to_its_task(db):
    async with db.snapshot():
        await asyncio.create_task(db.create("a"))
        assert (await db.list(), ids(await asyncio.create_task(db.list()))) == ([], ["a"])


@on_a_loop
async def test_a_mutation_belongs_to_its_task_and_others_follow_in_order(db):
    chat, elsewhere = await db.open("a", create=True), await db.create("b")

    async def append_in_a_transaction():
        async with db.transaction():
            await chat.append("never")

    async with chat.mutation():
        waiting = asyncio.gather(*(chat.append(n) for n in range(50)), chat.close())
        await asyncio.create_task(elsewhere.append("not held up"))
        with pytest.raises(BusyError):
            await asyncio.create_task(append_in_a_transaction())
        async with chat.mutation():
            await chat.append("mine")
    await waiting
    assert ([entry.data async for entry in chat.entries()], await db.claims()) == (["mine", *range(50)], [])


@on_a_loop
async def test_a_draft_is_edited_by_one_task_at_a_time(db):
    async with db.draft(autosave=sessiondb.Autosave(changes=7)) as draft:
        await draft.add("a", {"n": 0})
        await draft.add("b")

        async def count():
            async with draft.edit():
                seen = draft["a"].data["n"]
                await db.list()
                draft["a"].data["n"] = seen + 1
            await draft.save()

        await asyncio.gather(*(count() for _ in range(50)))
        assert (await draft.delete("b"), await draft.delete("b"), draft.dirty) == (True, False, True)
        assert (await (await (await draft.prepare()).admit()).commit()).deleted == ["b"]
        draft["a"].data["n"] = "dropped"
        await draft.reload("a")
    assert [(session.id, session.data) for session in await db.list()] == [("a", {"n": 50})]


@on_a_loop
async def test_a_thousand_tasks_lose_nothing_on_a_few_threads(db):
    shared, before, most = await db.create("shared", data={"n": 0}), threading.active_count(), 0
    await db.create("claimed", data={"n": 0})

    async def agent(n):
        nonlocal most
        async with db.open(str(n), create=True) as own:
            await own.append(n)
            await shared.modify(lambda data: {"n": data["n"] + 1})
            async with db.transaction():
                await own.pages.put("p", n)
        async with db.open("claimed", wait=FOREVER) as claimed:
            await claimed.replace({"n": claimed.data["n"] + 1})
        most = max(most, threading.active_count())

    await asyncio.gather(*map(agent, range(1000)))
    stats = await db.stats()
    assert (shared.data, (await db.get("claimed")).data) == ({"n": 1000}, {"n": 1000})
    assert (stats.entries, stats.pages, await db.claims()) == (1000, 1000, [])
    assert most - before < 100


@on_a_loop
async def test_a_task_cancelled_while_it_waits_stops_waiting_and_writes_nothing(db, crew, tmp_path):
    chat = await db.create("a")
    holder = crew.ready("claim = connect().claim('held'); say(); hear()")
    writer = crew.ready(IN_TRANSACTION)

    async def enter():
        async with db.transaction():
            await db.create()

    calls = [db.open("a"), db.claim("held", wait=FOREVER), chat.append(1), chat.append(2), chat.fork(), enter()]
    tasks = [asyncio.create_task(call) for call in [*calls, *(db.create() for _ in range(20))]]
    await writers_waiting(db, 8)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)
    writer.say()
    holder.kill()
    await db.prune()
    assert (ids(await db.list()), await db.claims(), await chat.branches()) == (["a"], [], {})


@on_a_loop
async def test_a_cancelled_write_is_over_before_the_cancellation_goes_on(db):
    chat, inside, go_on = await db.create(), threading.Event(), threading.Event()
    task = asyncio.create_task(chat.modify(lambda data: (inside.set(), go_on.wait(), data.update(n=1))[2]))
    await asyncio.to_thread(inside.wait)
    for _ in range(3):
        task.cancel()
        await db.list()
        assert not task.done()
    go_on.set()
    await asyncio.wait([task])
    assert (task.cancelled(), db.sync.latest().data) == (True, {"n": 1})


@on_a_loop
async def test_a_cancelled_connect_leaves_nothing_open(db, path):
    await db.close()
    task = asyncio.create_task(aio.connect(path))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), os.path.exists(f"{path}-wal")) == (True, False)


@on_a_loop
async def test_cancellation_at_random_points_leaves_no_claim_lock_or_half_write(db):
    dice, acknowledged, cancelled = random.Random(5), [], 0

    async def agent(name, n):
        async with db.open(name, create=True, wait=FOREVER) as chat:
            async with chat.mutation(), db.transaction():
                await chat.append(n)
                await chat.append(n)
            acknowledged.append(n)
            async with db.snapshot():
                await all_of(chat.entries(last=2))
            async with db.claim():
                pass

    async def cancel_after(task, hops):
        for _ in range(hops):
            await db.get("something to wait for")
        for _ in range(dice.randrange(1, 4)):
            task.cancel()
            await asyncio.sleep(0)

    for round in range(60):
        tasks = [asyncio.create_task(agent("ab"[n % 2], round * 4 + n)) for n in range(4)]
        await asyncio.gather(*(cancel_after(task, dice.randrange(25)) for task in tasks))
        await asyncio.wait(tasks)
        cancelled += sum(task.cancelled() or bool(task.result()) for task in tasks)
        assert (db.sync.claims(), db._workers.engine.blocks) == ([], {})
    stored = [entry.data for session in db.sync.list() for entry in session.entries()]
    assert (stored[::2] == stored[1::2], set(acknowledged) <= set(stored)) == (True, True)
    assert cancelled > 20 and len(acknowledged) > 5


@pytest.mark.posix_only("Windows cannot fork")
def test_a_store_serves_one_loop_after_another_and_a_forked_child(db, crew):
    parent = crew.start("""
        import asyncio, warnings, sessiondb.aio
        warnings.simplefilter("ignore")
        db = sessiondb.aio.Store(connect())
        asyncio.run(db.create("first"))
        if os.fork() == 0:
            asyncio.run(db.create("child")); os._exit(0)
        os.wait()
        asyncio.run(db.create("last"))
    """)
    parent.finish()
    assert ids(db.sync.list()) == ["last", "child", "first"]


@on_a_loop
async def test_a_close_that_a_mutation_outlasts_still_happens_and_hides_no_cancellation(connect):
    db = aio.Store(connect(timeout=0.3))
    chat, entered = await db.open("a", create=True), asyncio.Event()

    async def use():
        async with chat:
            entered.set()
            await asyncio.Future()

    async with chat.mutation():
        task = asyncio.create_task(use())
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), ids(await db.claims())) == (True, ["a"])
    await until(lambda: db.sync.claims() == [])


@pytest.mark.parametrize("start", ["threading.Thread(target=late).start()", "atexit.register(work)"])
def test_a_loop_is_served_after_the_main_thread_has_ended(db, crew, start):
    crew.start(f"""
        import asyncio, atexit, sessiondb.aio
        async def main():
            async with sessiondb.aio.connect(path) as db, db.transaction():
                await (await db.create("late")).append(1)
        def work():
            asyncio.run(main())
        def late():
            threading.main_thread().join(); work()
        {start}
    """).finish()
    assert [entry.data for entry in db.sync.get("late").entries()] == [1]


def test_a_program_exits_once_the_write_of_a_stopped_loop_is_done(db, crew):
    crew.start("""
        import asyncio, sessiondb.aio
        db, loop = sessiondb.aio.Store(connect()), asyncio.new_event_loop()
        def slow():
            loop.call_soon_threadsafe(loop.stop); time.sleep(0.2); db.sync.create("done")
        task = loop.create_task(db.run(slow)); loop.run_forever()
    """).finish()
    assert ids(db.sync.list()) == ["done"]


@on_a_loop
async def test_a_task_in_a_transaction_can_close_a_generator_whose_task_waits_for_it(db):
    chat, other, inside = await db.create("a"), await db.create("b"), asyncio.Event()

    async def stream():
        async with chat.mutation():
            yield

    async def owner():
        await anext(generator)
        await inside.wait()
        await other.append("after the transaction")

    generator = stream()
    task = asyncio.create_task(owner())
    await until(lambda: chat.sync._lock())
    async with db.transaction():
        inside.set()
        await writers_waiting(db, 2)
        await generator.aclose()
    await task
    assert len(await all_of(other.entries())) == 1


def test_a_program_exits_though_its_loop_stopped_inside_a_transaction(db, crew):
    crew.start("""
        import asyncio, sessiondb.aio
        db, loop = sessiondb.aio.Store(connect(timeout=0.2)), asyncio.new_event_loop()
        draft = db.sync.draft(autosave=sessiondb.Autosave(changes=99, seconds=99)); draft.add("kept")
        async def hold():
            async with db.transaction():
                await db.create("lost"); loop.stop(); await asyncio.Event().wait()
        task = loop.create_task(hold()); loop.run_forever()
    """, stderr=subprocess.DEVNULL).finish()  # fmt: skip
    assert ids(db.sync.list()) == ["kept"]


def test_a_dropped_handle_loses_its_claim_without_the_garbage_collector(db, crew):
    child = crew.start("""
        import asyncio, gc, sessiondb.aio, warnings
        gc.disable(); warnings.simplefilter("ignore")
        async def main():
            db = await sessiondb.aio.connect(path)
            chat = await db.open("a", create=True)
            try:
                await chat.pages.put("page", 1, if_revision=9)
            except sessiondb.ConflictError:
                del chat
            say((await db.open("a", wait=10)).id)
        asyncio.run(main())
    """)
    assert child.hear() == "a"


@on_a_loop
async def test_a_call_that_queues_just_as_the_handle_changes_hands_times_out(connect):
    chat, may_leave = await aio.Store(connect(timeout=0.3)).create("chat"), asyncio.Event()

    async def hold():
        async with chat.mutation():
            await may_leave.wait()

    async with chat.mutation():
        holder = asyncio.create_task(hold())
        await asyncio.sleep(0)
    with pytest.raises(BusyError):
        async with asyncio.timeout(30):
            await chat.append(1)
    may_leave.set()
    await holder


@on_a_loop
async def test_tasks_that_wait_for_a_transactions_handles_do_not_keep_it_from_committing(connect):
    db = aio.Store(connect(durability="normal", timeout=30))
    chats = [await db.create() for _ in range(40)]

    async def mutate(chat):
        async with chat.mutation():
            await chat.append(2)

    async with db.transaction():
        for chat in chats:
            await chat.append(1)
        tasks = [asyncio.create_task(mutate(chat)) for chat in chats]
        await asyncio.sleep(0)  # each has asked for a thread
    await asyncio.gather(*tasks)
    assert [await chat.count() for chat in chats] == [2] * 40
