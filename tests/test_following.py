import itertools
import math
import random
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessiondb import ClosedError, InvalidInputError, NotFoundError
from sessiondb.core import following
from tests.support import grow, said

pytestmark = pytest.mark.every_engine

LONG = 30  # a timeout that a passing test never reaches
CALLS = {"wait": lambda chat: chat.wait(LONG), "follow": lambda chat: next(chat.follow(timeout=LONG))}
either_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def chat(db):
    return db.create("chat")


@pytest.fixture
def asleep(monkeypatch):
    """Starts a call on a thread, and returns its future once it has found nothing and gone to sleep."""
    sleepers, sleep = threading.Semaphore(0), following.Watcher.sleep
    monkeypatch.setattr(following.Watcher, "sleep", lambda self: (sleepers.release(), sleep(self)))

    def asleep(call, *arguments):
        future = threads.submit(call, *arguments)
        assert sleepers.acquire(timeout=LONG)
        return future

    with ThreadPoolExecutor() as threads:
        yield asleep


def take(entries, count):
    return "".join(said(itertools.islice(entries, count)))


WRITES = {
    "append": lambda other: other.append(1),
    "data": lambda other: other.update({"n": 1}),
    "page": lambda other: other.pages.put("p", 1),
    "label": lambda other: other.label({"stop": "yes"}),
    "branch": lambda other: other.set_branch("side", None),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_wait_sees_every_kind_of_write_once_and_refreshes(db, chat, asleep, write):
    other, waiting = db.get("chat"), asleep(chat.wait, LONG)
    with db.transaction(touch=False):
        write(other)
    assert waiting.result() is True
    assert (chat.revision, chat.data, chat.labels) == (2, other.data, other.labels)
    assert chat.wait(0) is False


def test_wait_ignores_the_handles_own_writes_but_not_those_that_came_before_them(db, chat):
    chat.append(1)
    chat.label({"title": "Mine"})
    db.create("another").append(1)
    assert chat.wait(0.01) is False
    db.get("chat").label({"stop": "yes"})
    chat.append(2)
    assert (chat.wait(0), chat.labels["stop"], chat.wait(0)) == (True, "yes", False)


def test_one_write_wakes_every_waiter_on_a_handle(db, chat, asleep):
    waiting = [asleep(chat.wait, LONG) for _ in range(3)]
    db.get("chat").append(1)
    assert [each.result() for each in waiting] == [True] * 3


def test_follow_gives_what_entries_gives_and_leaves_the_handle_as_it_was(db, chat):
    db.get("chat").extend([*range(600), b"bytes", "x" * 50_000])
    stored = list(chat.entries())
    assert list(chat.follow(timeout=0)) == stored
    assert list(chat.follow(after=stored[299].id, timeout=0.01)) == stored[300:]
    assert chat.revision == 1


def test_follow_with_no_time_to_wait_still_catches_up(chat):
    grow(chat, "ab")
    entries = chat.follow(timeout=0)
    assert take(entries, 2) == "ab"
    grow(chat, "c")
    assert said(entries) == ["c"]


def test_writes_that_add_no_entry_do_not_keep_follow_going(chat, monkeypatch):
    counter = itertools.count()
    monkeypatch.setattr(following.Watcher, "sleep", lambda _: chat.label({"n": str(next(counter))}))
    assert list(chat.follow(timeout=0.05)) == []


def test_after_a_rewind_follow_goes_on_where_the_paths_part_and_repeats_nothing(chat):
    grow(chat, "abc")
    entries = chat.follow(timeout=0)
    assert take(entries, 3) == "abc"
    chat.set_branch("main", "a")
    grow(chat, "d")
    assert next(entries)[:2] == ("d", "a")
    chat.set_branch("main", "c")
    grow(chat, "e")
    assert [(entry.id, entry.parent) for entry in entries] == [("e", "c")]


def test_follow_waits_for_a_branch_that_is_yet_to_be_made_or_was_deleted(chat, asleep):
    entries = chat.follow("side", timeout=LONG)
    first = asleep(next, entries)
    grow(chat, "m")
    grow(chat, "a", branch="side")
    assert first.result().id == "a"
    chat.delete_branch("side")
    second = asleep(next, entries)
    grow(chat, "b", branch="side")
    assert (second.result().id, second.result().parent) == ("b", None)


def test_follow_outlives_its_last_entry_even_if_another_takes_its_id(db, chat):
    grow(chat, "abc")
    entries = chat.follow(timeout=0)
    assert take(entries, 3) == "abc"
    chat.set_branch("main", "a")
    assert (chat.trim(), db.prune().entries) == (2, 2)
    chat.append("again", id="c")
    assert [(entry.data, entry.parent) for entry in entries] == [("again", "a")]


@pytest.mark.parametrize("backlog", [list(range(600)), ["x" * 50_000] * 3], ids=["many", "large"])
def test_follow_outlives_a_backlog_that_is_pruned_under_it(db, chat, backlog):
    first = chat.extend(backlog)[0]
    entries = chat.follow(timeout=0)
    assert next(entries) == first
    chat.set_branch("main", first.id)
    chat.trim()
    db.prune()
    new = chat.append("new")
    assert list(entries)[-1] == new


def test_after_may_have_been_rewound_away_but_not_trimmed(chat):
    grow(chat, "abc")
    chat.set_branch("main", "a")
    grow(chat, "de")
    assert said(chat.follow(after="c", timeout=0)) == ["d", "e"]
    chat.trim()
    with pytest.raises(NotFoundError, match="no entry 'c'"):
        chat.follow(after="c")


def test_follow_does_not_see_a_forks_entries(chat):
    grow(chat, "a")
    entries = chat.follow(timeout=0)
    assert take(entries, 1) == "a"
    with chat.fork() as fork:
        grow(fork, "x")  # which continues the run that they share
    grow(chat, "b")
    assert said(entries) == ["b"]


@pytest.mark.parametrize("seed", range(6))
def test_follow_skips_nothing_and_repeats_nothing_whatever_happens_to_the_log(db, chat, seed, monkeypatch):
    monkeypatch.setattr("sessiondb.core.history.reading.ENTRIES_PER_STEP", 3)
    chance, parents, been_on_main = random.Random(seed), {}, set()
    followers = []  # each an iterator, and the ids that it has given or was told to pass over

    def path(id):
        return [] if id is None else [*path(parents[id]), id]

    def advance(entries, given):
        entry = next(entries)
        assert entry.id not in given
        assert entry.id in been_on_main
        assert entry.parent == parents[entry.id]
        assert entry.parent is None or entry.parent in given
        given.add(entry.id)

    for _ in range(120):
        branch, roll = chance.choice(["main", "main", "side"]), chance.random()
        somewhere = chance.choice([None, *(entry.id for entry in chat.entries(None))])
        if roll < 0.45:
            parents |= {new.id: new.parent for new in chat.extend(range(chance.randint(1, 6)), branch=branch)}
        elif roll < 0.7:
            chat.set_branch(branch, somewhere)
        elif roll < 0.75:
            chat.delete_branch(branch)
        elif roll < 0.9:
            chat.trim()
            db.prune()
        else:
            followers.append((chat.follow(after=somewhere, timeout=0), set(path(somewhere))))
        main = set(path(chat.branches().get("main")))
        been_on_main |= main
        for entries, given in followers:
            for _ in range(chance.choice([0, 0, 1, 5])):
                if not main <= given:
                    advance(entries, given)  # StopIteration would mean that it has skipped one
    assert followers
    for entries, given in followers:
        rest = [entry.id for entry in entries]
        assert len(given | set(rest)) == len(given) + len(rest)
        assert main <= given | set(rest)


@pytest.mark.sqlite_only
def test_follow_streams_a_backlog_in_bounded_memory(chat):
    chat.extend(["x" * 2_000] * 5_000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in chat.follow(timeout=0)) == 5_000
        assert tracemalloc.get_traced_memory()[1] < 2_500_000
    finally:
        tracemalloc.stop()


ENDINGS = {
    "deleted": (lambda db: db.delete("chat"), NotFoundError),
    "replaced": (lambda db: (db.delete("chat"), db.create("chat").append(1)), NotFoundError),
    "moved": (lambda db: db.move("chat", to_id="new"), NotFoundError),
    "scope moved": (lambda db: db.move_scope("", "new"), NotFoundError),
    "store closed": (lambda db: db.close(), ClosedError),
}


@either_call
@pytest.mark.parametrize(("end", "error"), ENDINGS.values(), ids=ENDINGS)
def test_a_waiter_ends_with_its_session_or_store(db, chat, asleep, call, end, error):
    waiting = asleep(call, chat)
    end(db)
    assert isinstance(waiting.exception(LONG / 2), error)
    with pytest.raises(error):
        call(chat)


@pytest.mark.parametrize("block", ["transaction", "snapshot"])
def test_both_fail_at_once_inside_a_transaction_or_snapshot(db, chat, block):
    grow(chat, "a")
    unstarted, started = chat.follow(), chat.follow()
    next(started)
    with getattr(db, block)():
        for call in (chat.wait, chat.follow, lambda: chat.wait(0), unstarted.__next__, started.__next__):
            with pytest.raises(InvalidInputError, match="outside it"):
                call()


def test_waiting_is_refused_inside_another_stores_transaction_on_the_same_database(connect, chat):
    with connect().transaction(), pytest.raises(InvalidInputError, match="outside it"):
        chat.wait(LONG)


@pytest.mark.sqlite_only
def test_bad_arguments_are_refused_at_the_call(chat):
    for call, timeout in itertools.product((chat.wait, chat.follow), (-1, math.nan, "1", True)):
        with pytest.raises(InvalidInputError, match="timeout must be"):
            call(timeout=timeout)
    for name, bad in itertools.product(("branch", "after"), ("", 1, "a\0")):
        with pytest.raises(InvalidInputError, match=name):
            chat.follow(**{name: bad})
    with pytest.raises(InvalidInputError, match="branch"):
        chat.follow(None)
    grow(chat, "a")
    assert take(chat.follow(timeout=math.inf), 1) == "a"


@either_call
def test_in_memory_a_waiter_leaves_the_one_connection_free(connect, asleep, call):
    db = connect(":memory:", timeout=LONG / 2)
    waiting = asleep(call, db.create("chat"))
    db.get("chat").append(1)
    assert waiting.result()


def test_a_read_only_store_follows_writers_in_other_processes(connect, chat, crew):
    code = """
        chat = connect(durability="normal").get("chat")
        for n in range(100): chat.append([args[0], n])
    """
    entries = connect(readonly=True).get("chat").follow(timeout=LONG)
    writers = [crew.start(code, name) for name in "ab"]
    followed = list(itertools.islice(entries, 200))
    for writer in writers:
        writer.finish()
    assert followed == list(chat.entries())


def test_follow_never_gives_what_a_killed_writer_did_not_commit(chat, crew, asleep):
    writer = crew.ready("db = connect()\nwith db.transaction(): db.get('chat').append('lost'); say(); hear()")
    first = asleep(CALLS["follow"], chat)
    writer.kill()
    chat.append("kept")
    assert first.result().data == "kept"


def test_a_label_from_another_process_reaches_the_holder_of_the_claim(db, crew):
    agent = crew.ready("""
        with connect().open("run", create=True) as run:
            say()
            while not (run.wait(0.01) and "stop" in run.labels): run.append("working")
            say(run.labels["stop"])
    """)
    run = db.get("run")
    next(run.follow(timeout=LONG))
    run.label({"stop": "enough"})
    assert agent.hear() == "enough"


@pytest.mark.posix_only("Windows sends no signal to one process")
@pytest.mark.parametrize("call", ["chat.wait()", "next(chat.follow())"])
def test_ctrl_c_ends_a_wait_and_the_store_still_works(chat, crew, call):
    child = crew.ready(f"""
        chat, sleep = connect().get("chat"), time.sleep
        time.sleep = lambda seconds: (setattr(time, "sleep", sleep), say(), sleep(seconds))
        try: {call}
        except KeyboardInterrupt: say(chat.append("after").data)
    """)
    child.process.send_signal(signal.SIGINT)
    assert child.hear() == "after"
