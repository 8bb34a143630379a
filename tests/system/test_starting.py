"""Ctrl-C while one of our threads is being started."""

# Interrupts `action` at each point in turn, inside `Thread.start`. The caller must see just that.
SWEEP = """
import asyncio, gc, itertools, sessiondb.aio
gc.disable()  # Python drops an interrupt that comes in a finalizer, and the collector runs those anywhere
sys.unraisablehook = lambda _: None
sys.setswitchinterval(1)  # so that a start has to wait for its thread
def sweep(prepare, action, check):
    for step in itertools.count(1):
        left, given = step, prepare()
        def interrupt(frame, event, called):
            nonlocal left
            # From 3.14 on, an interrupt here leaves `threading`'s own lock held, and no thread starts again.
            if frame.f_code is threading.Thread.start.__code__ and getattr(called, "__name__", "") == "__enter__":
                return
            while frame and event in ("call", "c_return"):
                if frame.f_code is threading.Thread.start.__code__:
                    if (left := left - 1) == 0:
                        raise KeyboardInterrupt
                    break
                frame = frame.f_back
        try:
            sys.setprofile(interrupt)
            action(given)
            sys.setprofile(None)
            assert left > 0, "the interrupt was lost"
            return step
        except KeyboardInterrupt:
            check(given)
def until(condition):
    while not condition():
        time.sleep(0.005)
def none_is_left(name):
    # One whose start was interrupted may never come alive.
    until(lambda: name not in [thread.name for thread in threading.enumerate() if thread.is_alive()])
"""


def test_leases_are_renewed_after_an_interrupted_start(db, crew):
    program = """
def check(db):
    with db, db.open("a", create=True, lease=0.1):
        for _ in range(2):
            [claim] = db.claims()
            until(lambda: db.claims()[0].expires_at > claim.expires_at)
    none_is_left("sessiondb-leases")
say(sweep(connect, lambda db: db.open("a", create=True, lease=60).close(), check))
"""
    assert crew.start(SWEEP + program).hear() > 3


def test_an_interrupted_start_leaves_no_autosave_running(db, crew):
    program = """
draft = lambda db: db.draft(autosave=sessiondb.Autosave()).close()
say(sweep(connect, draft, lambda db: (db.close(), none_is_left("sessiondb-autosave"))))
"""
    assert crew.start(SWEEP + program).hear() > 3


def test_an_interrupted_start_leaves_nobody_waiting_for_the_gate(db, crew):
    program = """
def check(db):
    none_is_left("sessiondb-gate")
    db.close()
say(sweep(lambda: connect(timeout=0.5), lambda db: outcome(db.create), check))
"""
    with db.transaction():
        assert crew.start(SWEEP + program).hear() > 3


def test_a_task_gets_the_interrupt_that_comes_as_its_worker_starts(db, crew):
    program = """
def interrupt(frame, event, _):
    if event == "call" and frame.f_code.co_name == "_acquire_restore":
        raise KeyboardInterrupt
async def main():
    while True:  # until a start has to wait for its thread
        db = sessiondb.aio.Store(connect())
        try:
            sys.setprofile(interrupt)
            await db.list()
        except KeyboardInterrupt:
            return await db.list()
        if sys.getprofile() is None:
            return "the interrupt was lost"
        sys.setprofile(None)
say(asyncio.run(main()))
"""
    assert crew.start(SWEEP + program).hear() == []
