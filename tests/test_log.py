import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessiondb import BusyError, ClaimedError, ConflictError, ExistsError, InvalidInputError, NotFoundError
from tests.support import eventually, grow, ids, said

pytestmark = pytest.mark.every_engine


@pytest.fixture
def chat(connect):
    return connect(durability="normal").create("chat")


def test_entries_read_back_in_append_order_whatever_the_clock_does(connect, clock):
    chat, written = connect(clock=clock).create(), []
    assert (chat.branches(), list(chat.entries()), list(chat.entries(None))) == ({}, [], [])
    for value in ({"role": "user"}, b"\0bytes", None, "x" * 100_000, ("tuple",)):
        clock.now -= 60
        written.append(chat.append(value))
    assert list(chat.entries()) == list(chat.entries(None)) == written == [chat.entry(e.id) for e in written]
    assert [entry.parent for entry in written] == [None, *ids(written)[:-1]]
    assert (chat.branches(), chat.revision, chat.entry("absent")) == ({"main": written[-1].id}, 6, None)


def test_a_batch_lands_whole_or_not_at_all(chat):
    for bad in ([1, 2, {3}], "text", {"a": "dict"}, 5):
        with pytest.raises(InvalidInputError):
            chat.extend(bad)
    assert (chat.extend([]), chat.branches(), chat.revision) == ([], {}, 1)
    chat.append(0)
    assert chat.extend((n for n in (1, 2)), kind="note") == list(chat.entries(last=2))


def test_batches_of_many_processes_do_not_interleave(chat, crew):
    crew.race(
        4,
        """
        chat = connect(durability="normal").get("chat"); say(); hear()
        for n in range(30):
            chat.extend([[args[0], n]] * 3)
        say()
    """,
    )
    found = said(chat.entries())
    assert found[0::3] == found[1::3] == found[2::3]
    assert [[n for who, n in found[::3] if who == str(writer)] for writer in range(4)] == [list(range(30))] * 4


def test_ids_are_unique_in_a_session(chat):
    grow(chat, "abc")
    chat.set_branch("main", "b")
    revision = chat.revision
    assert chat.append("again", id="a", exist_ok=True, if_tip="stale") == chat.entry("a")
    for options in ({"id": "a"}, {"id": "c", "exist_ok": True}, {"id": "a", "exist_ok": True, "branch": "other"}):
        with pytest.raises(ExistsError):
            chat.append("again", **options)
    assert (chat.branches(), chat.revision) == ({"main": "b"}, revision)
    chat.trim()
    assert chat.append("anew", id="c") == chat.entry("c")


def test_if_tip_makes_a_write_conditional(chat):
    chat.append("a", id="a", if_tip=None)
    for stale in (None, "other"):
        for write, *given in ((chat.append, 1), (chat.extend, [1]), (chat.extend, []), (chat.set_branch, "main", None)):
            with pytest.raises(ConflictError):
                write(*given, if_tip=stale)
    chat.extend(["b"], if_tip="a")
    assert said(chat.entries()) == ["a", "b"]


def test_rewinding_erases_nothing_until_trim(chat):
    grow(chat, "abc")
    chat.set_branch("main", "a")
    grow(chat, "d")
    chat.set_branch("side", "b")
    grow(chat, "e", branch="side")
    grow(chat, "f")
    assert ["".join(said(chat.entries(b))) for b in ("main", "side", None, "absent")] == ["adf", "abe", "abcdef", ""]
    assert (chat.entry("d").parent, chat.trim(), chat.trim(), chat.entry("c")) == ("a", 1, 0, None)
    assert (chat.delete_branch("side"), chat.delete_branch("side"), chat.entry("e").parent) == (True, False, "b")
    chat.set_branch("main", None)
    assert (chat.branches(), chat.trim(), list(chat.entries(None))) == ({"main": None}, 5, [])
    with pytest.raises(NotFoundError, match="'a'"):
        chat.set_branch("main", "a")


def test_after_must_be_on_the_branch(chat):
    grow(chat, "ab")
    chat.set_branch("main", "a")
    for after in ("b", "unknown"):
        with pytest.raises(NotFoundError):
            chat.entries(after=after)


def test_every_query_agrees_with_plain_lists_on_a_large_tree(chat):
    dice, every, paths = random.Random(1), [], {"main": [], "side": []}
    for _ in range(2500):
        branch = dice.choice(["main"] * 4 + ["side"])
        path = paths[branch]
        if path and dice.random() < 0.3:
            path.pop()
            chat.set_branch(branch, path[-1].id if path else None)
        path.append(chat.append(len(every), branch=branch, kind=dice.choice(["common"] * 30 + ["rare"])))
        every.append(path[-1])
    for branch, expected in [*paths.items(), (None, every)]:
        for kind, last, start in [
            (k, n, s) for k in (None, "rare") for n in (None, 0, 3, 256, 9999) for s in (0, 1, 300)
        ]:
            kept = [entry for entry in expected[start:] if kind in (None, entry.kind)]
            kept = kept if last is None else kept[max(0, len(kept) - last) :]
            query = {"kind": kind, "last": last, "after": expected[start - 1].id if start else None}
            assert list(chat.entries(branch, **query)) == kept
            assert list(chat.entries(branch, reverse=True, **query)) == kept[::-1]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("branch", ["main", None])
def test_a_stream_holds_no_transaction_and_is_not_disturbed_by_writes(db, chat, branch):
    chat.extend(range(1000))
    stream = chat.entries(branch)
    first = next(stream)
    chat.set_branch("main", first.id)
    chat.append("later")
    assert db.prune().scrubbed  # which an open read would prevent
    assert said(stream) == list(range(1, 1000))


@pytest.mark.parametrize("value", [0, "large" * 10_000], ids=["small", "large"])
def test_a_stream_whose_entries_were_pruned_says_so(db, chat, value):
    first, *_ = chat.extend([value] * 300)
    stream = chat.entries()
    chat.set_branch("main", first.id)
    chat.trim()
    db.prune()
    chat.extend(["must not pass for them"] * 300)
    with pytest.raises(ConflictError, match="trimmed"):
        list(stream)


def test_the_log_is_under_the_sessions_claim_and_uid(db, chat):
    grow(chat, "a")
    writes = [
        (chat.append, 1),
        (chat.extend, [1]),
        (chat.set_branch, "b", None),
        (chat.delete_branch, "main"),
        (chat.trim,),
    ]
    with db.open("chat"):
        for write, *given in writes:
            with pytest.raises(ClaimedError):
                write(*given)
    db.get("chat").append(2)
    assert not chat.delete()
    db.delete("chat")
    assert list(db.create("chat").entries(None)) == []
    for use, *given in [*writes, (chat.entries,), (chat.entry, "a"), (chat.branches,), (chat.fork,)]:
        with pytest.raises(NotFoundError):
            use(*given)


def test_a_mutation_keeps_the_handle_and_others_follow_in_order(db, chat):
    with ThreadPoolExecutor(8) as pool, chat.mutation():
        chat.append("first")
        for count, (write, *given) in enumerate([*((chat.append, n) for n in range(5)), (chat.close,)], 2):
            pool.submit(write, *given)
            eventually(lambda count=count: len(chat._lock()) == count)
        pool.submit(db.get("chat").append, "another handle").result()  # so no database lock is held
        with chat.mutation():
            chat.append("last")
    assert said(chat.entries()) == ["first", "another handle", "last", 0, 1, 2, 3, 4]


def test_a_wait_for_a_mutation_ends_and_inside_a_transaction_never_begins(connect):
    for timeout, inside in ((0.05, False), (10**6, True)):
        db = connect(timeout=timeout)
        chat = db.create()

        def write(db=db, chat=chat, inside=inside):
            with db.transaction() if inside else threading.Lock():
                chat.append(1)

        with ThreadPoolExecutor() as pool:
            with chat.mutation():
                assert isinstance(pool.submit(write).exception(), BusyError)
            pool.submit(write).result()


def test_a_transaction_can_use_a_handle_that_other_threads_are_waiting_to_write_through(db):
    chat = db.create()
    with ThreadPoolExecutor() as pool, db.transaction():
        pool.submit(chat.append, "waited")
        eventually(lambda: chat._lock())
        with chat.mutation():
            chat.append("inside")
    assert said(chat.entries()) == ["inside", "waited"]


def test_a_stream_begun_in_a_transaction_that_rolled_back_yields_nobody_elses_entries(db):
    chat, other = db.create(), db.create()
    with pytest.raises(KeyError), db.transaction():
        chat.extend(["mine"] * 300)
        stream = chat.entries()
        raise KeyError
    other.extend(["theirs"] * 300)
    with pytest.raises(ConflictError, match="rolled back"):
        list(stream)


def test_a_stream_does_not_take_later_entries_for_those_that_were_pruned(db):
    chat = db.create()
    first = chat.extend(["old"] * 300)[0]
    stream = chat.entries()
    chat.set_branch("main", first.id)
    chat.trim()
    db.prune()
    chat.extend(["new"] * 300)
    with pytest.raises(ConflictError):
        list(stream)


@pytest.mark.every_engine
def test_tail_and_pop_agree_with_entries(db):
    session = db.create()
    for start in range(0, 9, 3):  # a run for each rewind
        *_, kept, _ = session.extend([start, "x" * 40_000, start + 1, "dropped"])
        session.set_branch("main", kept.id)
    session.trim()
    while entries := list(session.entries()):
        for last in (None, 0, 1, 4, 100):
            assert list(session.tail(last).items()) == [(entry.id, entry.data) for entry in session.entries(last=last)]
        assert session.pop(only_if=lambda entry: entry != entries[-1]) is None
        assert session.pop() == entries[-1]
        assert list(session.entries(None)) == entries[:-1]
    assert (session.tail(), session.pop(), db.prune().entries, db.check()) == ({}, None, 12, [])


@pytest.mark.every_engine
def test_pop_leaves_the_entry_to_a_fork_or_another_branch(db):
    session = db.create()
    first, second = session.extend(["a", "b"])
    session.set_branch("side", first.id)
    with session.fork() as fork:
        assert [session.pop(), session.pop(), db.prune().entries] == [second, first, 0]
        assert (session.tail(branch="side"), list(fork.tail().values())) == ({first.id: "a"}, ["a", "b"])
