"""Each scenario forks inside a child of the test, so that pytest itself is never forked."""

import textwrap

import pytest

from sessiondb import Liveness
from tests.support import ids

pytestmark = pytest.mark.posix_only("Windows cannot fork")

FORK = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    def in_child(work):
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
        else:
            work()
            sys.exit()  # through the interpreter's own clean-up, which must harm nothing
"""


@pytest.fixture
def run(crew, db):
    return lambda code: crew.start(textwrap.dedent(FORK) + textwrap.dedent(code))


def test_a_child_neither_holds_nor_releases_its_parents_claims(run):
    parent = run("""
        db = connect()
        session, claim = db.open("a", create=True), db.claim("b")
        def child():
            say([outcome(lambda: session.pages.put("p", 1)), outcome(claim.publish), outcome(lambda: db.open("a"))])
            session.close(); claim.release(); db.close()
        in_child(child)
        say([(c.id, c.liveness.name) for c in connect().claims()])
        say([outcome(lambda: session.pages.put("p", 2)), outcome(claim.publish)])
    """)
    assert parent.hear() == ["ClaimedError", "ClaimLostError", "ClaimedError"]
    assert parent.hear() == [["a", "ALIVE"], ["b", "ALIVE"]]
    assert parent.hear() == ["ok", "ok"]


def test_a_child_does_not_keep_its_parents_claims_alive(run, db):
    # The parent execs, so its pid lives on and only the lock can tell.
    parent = run("""
        session = connect().open("a", create=True)
        started, tell = os.pipe()
        if os.fork() == 0:
            os.write(tell, b".")
            hear()
            say(outcome(lambda: session.pages.put("p", 1)))
            os._exit(0)
        os.read(started, 1)
        os.execv(sys.executable, [sys.executable, "-c", "import os; print(1, flush=True); os.wait()"])
    """)
    parent.hear()
    assert [claim.liveness for claim in db.claims()] == [Liveness.DEAD]
    assert parent.ask() == "ClaimLostError"


def test_a_childs_commits_outlast_its_parents_close(run, db, connect):
    db.close()  # so that the parent's connection is the last, and would delete the WAL
    parent = run("""
        db = connect()
        db.create("parent")
        ready, tell = os.pipe()
        if os.fork() == 0:
            db.create("before")
            os.write(tell, b".")
            hear()
            with db.open("after", create=True, lease=60):
                pass
            say(); os._exit(0)
        os.read(ready, 1)
        db.close()
        say(); os.wait()
    """)
    assert parent.hear() == parent.ask() == "ready"
    parent.finish()
    assert ids(connect().list()) == ["after", "before", "parent"]


@pytest.mark.parametrize("block", ["transaction", "snapshot"])
def test_a_child_forked_in_a_transaction_may_not_touch_that_file(run, db, block):
    parent = run(f"""
        db, idle, elsewhere = connect(), connect(), sessiondb.connect(path + ".other")
        def child():
            say([outcome(use) for use in (db.list, db.create, idle.list, idle.create, connect, elsewhere.create)])
        with db.{block}():
            if "{block}" == "transaction":
                db.create("before", data={{"spills": "x" * 5_000_000}})
            in_child(child)
        db.create("after")
    """)
    assert parent.hear() == ["StorageError"] * 5 + ["ok"]
    parent.finish()
    assert ids(db.list()) == (["after", "before"] if block == "transaction" else ["after"])
    assert db.check() == []


def test_a_child_does_not_keep_the_gate_of_a_killed_parent(run, connect):
    parent = run("""
        db = connect()
        with db.transaction():
            db.create("uncommitted")
            if os.fork() == 0:
                say(); hear()
            signal.pause()
    """)
    parent.hear()
    parent.kill()
    connect(timeout=10).create("next")
    assert ids(connect().list()) == ["next"]


def test_forking_among_busy_threads_loses_nothing(run, db):
    parent = run("""
        db = connect(durability="normal")
        session, done = db.create("a"), threading.Event()
        def write(name):
            while not done.is_set():
                session.pages[name] = len(session.pages)
        threads = [threading.Thread(target=write, args=(f"thread {n}",)) for n in range(3)]
        [t.start() for t in threads]
        outcomes = []
        for n in range(30):
            if (pid := os.fork()) == 0:
                os._exit(outcome(lambda: session.pages.put(f"child {n}", n)) != "ok")
            outcomes.append(os.waitpid(pid, 0)[1])
        done.set(); [t.join() for t in threads]
        say(outcomes)
    """)
    assert parent.hear() == [0] * 30
    assert len(db.get("a").pages.names("child")) == 30
    assert db.check() == []


def test_a_fork_does_not_hold_up_the_call_that_it_waits_for(run):
    parent = run("""
        from sessiondb.system import atfork
        inside, db = threading.Event(), connect()
        def first_claim():
            with db.transaction():
                inside.set()
                while atfork.lending.acquire(blocking=False):  # until the fork has begun
                    atfork.lending.release(); time.sleep(0.001)
                db.claim("a").release()
        threading.Thread(target=first_claim).start()
        inside.wait()
        in_child(lambda: say(outcome(db.create)))
    """)
    assert parent.hear() == "ok"


def test_an_interrupt_at_any_point_of_a_fork_leaves_the_store_to_other_threads(db, crew):
    child = crew.start("""
        import itertools
        sys.unraisablehook = lambda _: None  # which is where an exception in a fork's hooks goes
        db, parent = connect(), os.getpid()
        def interrupt(frame, event, _):
            global left
            ours = "sessiondb" in frame.f_code.co_filename and os.getpid() == parent
            if ours and event in ("call", "c_return") and (left := left - 1) == 0:
                raise KeyboardInterrupt
        for step in itertools.count(1):
            db.list()
            left = step
            sys.setprofile(interrupt)
            os.fork() or os._exit(0)
            sys.setprofile(None)
            os.wait()
            reader = threading.Thread(target=db.list, daemon=True)
            reader.start(); reader.join(20)
            if left > 0 or reader.is_alive():
                say([step, reader.is_alive()])
                os._exit(0)
    """)
    steps, is_stuck = child.hear()
    assert steps > 20 and not is_stuck


# `hold` runs `work` on a thread, and keeps that at the first place that `is_there` picks, `until` or till `forked`.
HELD_INSIDE = """
        from sessiondb.system import atfork
        db = connect()
        db.create("a").append("a needle in parseSeedLot")
        inside, forked = threading.Event(), threading.Event()
        def hold(is_there, work, until):
            def profile(frame, event, called):
                if not inside.is_set() and is_there(frame):
                    inside.set()
                    while not (forked.wait(0.001) or until()):
                        pass
            thread = threading.Thread(target=lambda: (sys.setprofile(profile), work()))
            thread.start(); inside.wait()
            return thread
        def search():
            signal.alarm(20)
            say([hit.id for hit in db.search("seed")])
"""


def test_a_fork_waits_for_a_step_of_indexing(run):
    parent = run(f"""{HELD_INSIDE}
        atfork._TIMEOUT = 60
        begun = threading.Event()
        os.register_at_fork(before=begun.set)
        thread = hold(lambda frame: frame.f_code.co_name == "insert_added", lambda: db.search("a"), begun.is_set)
        def child():
            say(os.path.exists(path + "-search-seal"))
            search()
        in_child(child)
    """)
    assert [parent.hear(), parent.hear()] == [True, ["a"]]


@pytest.mark.parametrize("function", ["insert_added", "parts"])
def test_a_child_searches_though_its_parent_was_stuck_in_a_search(run, db, function):
    parent = run(f"""{HELD_INSIDE}
        from sessiondb.search import words
        work = {{"insert_added": lambda: db.search("a"), "parts": lambda: words.of(["aB"])}}["{function}"]
        thread = hold(lambda frame: frame.f_code.co_name == "{function}", work, lambda: False)
        if os.fork() == 0:
            forked.set()
            db.create("b").append("more")
            search()
            sys.exit()
        forked.set(); thread.join(); os.wait()
        search()
    """)
    assert parent.hear() == parent.hear() == ["a"]
    assert db.check() == []


def test_no_thread_is_inside_an_unpooled_connection_at_a_fork(run):
    parent = run("""
        import sqlite3
        from sessiondb.system.unpooled import UnpooledDriver
        inside, begun, returned = threading.Event(), threading.Event(), threading.Event()
        def slow():
            inside.set(); begun.wait()
            sum(range(3_000_000))
            returned.set()
        connection = sqlite3.connect(":memory:", factory=UnpooledDriver, check_same_thread=False)
        connection.create_function("slow", 0, slow)
        threading.Thread(target=connection.execute, args=["SELECT slow()"]).start()
        inside.wait()
        os.register_at_fork(before=begun.set)
        in_child(lambda: say(returned.is_set()))
    """)
    assert parent.hear() is True
