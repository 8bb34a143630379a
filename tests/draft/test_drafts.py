import contextlib
import itertools
import logging
import multiprocessing
import os
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessiondb import (
    Autosave,
    BusyError,
    ClaimedError,
    ConflictError,
    CorruptError,
    ExistsError,
    InvalidInputError,
    Policy,
    StorageError,
)
from sessiondb.draft.merge import Merge
from sessiondb.engine.sqlite import engine as sqlite
from sessiondb.engine.sqlite.connection import SqliteConnection
from tests.support import by_hand, bytes_on_disk, eventually, ids

pytestmark = pytest.mark.every_engine

NOTHING = ([], [], [], [])
IN_TRANSACTION = "db = connect()\nwith db.transaction(): say(); hear()"
FAIL_WRITES = "CREATE TRIGGER fail BEFORE UPDATE ON sessions BEGIN SELECT raise(ABORT, 'disk trouble'); END"


@pytest.fixture
def db(db):
    for name in "ab":
        db.create(name, data={"n": 0}).pages.update(p=0, q=0)
    return db


def stored(db, name="a"):
    session = db.get(name)
    return session and (session.data, dict(session.pages))


def test_a_draft_loads_its_scope_or_the_ids_named(db, dead):
    db.create("dead", owner=dead)
    db.create("elsewhere", scope="s", owner=os.getpid())
    assert list(db.draft()) == ["b", "a"]
    assert list(db.draft(ids=["a", "absent", "dead"])) == ["a"]
    assert db.draft(scope="s")["elsewhere"].owner.pid == os.getpid()
    assert (db.draft()["a"].data, db.draft()["a"].pages) == stored(db)


def test_a_reader_never_writes_back_its_stale_copy(db, path):
    draft = db.draft()
    db.get("a").pages["p"] = "newer"
    db.delete("b")
    db.create("c")
    draft["a"].pages = {"q": 0, "p": 0}
    before = bytes_on_disk(path, path.with_name("state.db-wal"))
    assert (draft.dirty, draft.save()) == (False, NOTHING)
    assert bytes_on_disk(path, path.with_name("state.db-wal")) == before


def test_only_what_changed_is_written(db):
    with db.draft() as draft:
        db.get("a").pages.update(p="theirs", added="theirs")
        db.get("a").replace({"n": "theirs"})
        draft["a"].pages["q"] = False  # equal to 0 in Python, but not in JSON
        draft["b"].data["n"] = 0.0
        del draft["b"].pages["p"]
        draft.add("c", {"new": (1,)}).pages["raw"] = b"\0"
        assert (draft.dirty, draft.save(), draft.dirty) == (True, (["b", "a", "c"], [], [], []), False)
    assert repr(stored(db)) == repr(({"n": "theirs"}, {"added": "theirs", "p": "theirs", "q": False}))
    assert repr(stored(db, "b")) == repr(({"n": 0.0}, {"q": 0}))
    assert stored(db, "c") == ({"new": [1]}, {"raw": b"\0"})


def test_leaving_by_an_exception_saves_nothing(db):
    with pytest.raises(KeyError), db.draft(autosave=Autosave()) as draft:
        draft["a"].data["n"] = 1
        raise KeyError
    db.close()
    assert draft.dirty


def test_processes_saving_different_pages_keep_each_others(db, crew):
    crew.race(
        6,
        """
        draft = connect(durability="normal").draft(); say(); hear()
        for n in range(20):
            draft["a"].pages[args[0]] = n
            draft.save()
        say()
    """,
    )
    assert stored(db)[1] == {"p": 0, "q": 0} | {str(n): 19 for n in range(6)}


@pytest.mark.parametrize("change", ["draft['a'].pages['p'] += 1", "draft['a'].data['n'] += 1", "draft.add('c')"])
def test_of_processes_making_the_same_change_one_wins(db, crew, change):
    outcomes = crew.race(4, f"draft = connect().draft(); {change}; say(); hear(); say(outcome(draft.save))")
    assert Counter(outcomes) == {"ok": 1, "ConflictError": 3}


@pytest.mark.parametrize("theirs", [
    "db.get('a').pages['p'] = 1", "db.delete('a'); db.create('a', data={'n': 0}).pages.update(p=1, q=0)",
])  # fmt: skip
def test_a_clean_up_spares_a_session_rewritten_or_relaunched(db, crew, theirs):
    draft = db.draft()
    crew.start(f"db = connect(); {theirs}").finish()
    if "delete" not in theirs:
        draft["a"].pages["q"] = 0.5
        draft.save()  # its own write must not pass for having seen theirs
    draft.clear()
    assert draft.save(overwrite=True) == ([], ["b"], ["a"], [])
    assert (stored(db)[1]["p"], draft.dirty, len(draft)) == (1, False, 0)


def test_deleting_and_adding_makes_a_new_session_but_putting_back_does_not(db):
    before = {name: db.get(name).uid for name in "ab"}
    with db.draft() as draft:
        with pytest.raises(ExistsError):
            draft.add("a")
        del draft["a"]
        draft.add("a")
        draft["b"] = draft.pop("b")
    assert (stored(db), db.get("a").uid != before["a"], db.get("b").uid) == (({}, {}), True, before["b"])


def test_a_conflict_writes_nothing_until_it_is_overwritten_or_reloaded(db):
    draft = db.draft()
    held = draft["b"]
    for name in "ab":
        draft[name].pages.update(p="mine", q="mine")
        db.get(name).pages["p"] = "theirs"
    draft.add("c")
    with pytest.raises(ConflictError, match="'p'") as conflict:
        draft.save()
    assert (draft.last_error, draft.dirty, draft.pending, db.get("c")) == (conflict.value, True, 1, None)
    draft.reload("b")
    assert (draft["b"], held.pages) == (held, {"p": "theirs", "q": 0})
    assert draft.save(overwrite=True).written == ["a", "c"]
    assert (stored(db)[1], draft.last_error) == ({"p": "mine", "q": "mine"}, None)


def test_overwriting_a_name_that_both_added_keeps_the_rest_of_their_work(db):
    draft = db.draft()
    draft.add("c", {"by": "me"}).pages["p"] = "mine"
    theirs = db.create("c", data={"by": "them"})
    theirs.pages.update(p="theirs", q="theirs")
    draft.save(overwrite=True)
    assert stored(db, "c") == ({"by": "me"}, {"p": "mine", "q": "theirs"})
    del draft["c"]
    assert draft.save().kept == ["c"]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_session_never_comes_back(db, crew, replaced):
    draft = db.draft()
    crew.start(f"db = connect(); db.delete('a'); {replaced} and db.create('a')").finish()
    draft["a"].pages["p"] = 1
    with pytest.raises(ConflictError, match="deleted or replaced"):
        draft.save(overwrite=True)
    draft.reload("a")
    assert ("a" in draft, draft.save(), stored(db)) == (replaced, NOTHING, ({}, {}) if replaced else None)


def test_a_draft_respects_claims(db):
    with db.open("a"), db.claim("reserved"):
        for change in (lambda d: d["a"].pages.clear(), lambda d: d.pop("a"), lambda d: d.add("reserved")):
            change(draft := db.draft())
            with pytest.raises(ClaimedError):
                draft.save(overwrite=True)


def test_a_save_prunes_the_dead_within_reach_from_the_draft_too(db, crew, dead):
    owner = crew.sleeper()
    db.create("dead before", owner=dead)
    for name in ("changed", "relaunched", "claimed", "moved"):
        db.create(name, owner=owner.pid)
    db.create("dead", scope="other", owner=dead)
    narrow, draft = db.draft(ids=["a"]), db.draft()
    db.create("dead since", owner=dead)
    draft["changed"].pages["p"] = 1
    draft["moved"].owner = os.getpid()
    draft.add("born dead", owner=dead)
    owner.kill()
    db.create("relaunched")
    assert narrow.save() == NOTHING
    with db.claim("claimed"):
        report = draft.save()
    assert (report.written, sorted(report.pruned)) == (["moved"], ["born dead", "changed", "dead before", "dead since"])
    assert (sorted(draft), draft.dirty) == (["a", "b", "claimed", "moved"], False)
    assert draft.save().pruned == ["claimed"]
    assert sorted(ids(db.list(dead=True))) == ["a", "b", "dead", "moved", "relaunched"]


def test_after_a_save_objects_keep_their_identity_and_their_unredacted_values(db, connect):
    draft = connect(policy=Policy(redact={"pin": "1234"})).draft()
    session, notes = draft["a"], ["pin 1234"]
    session.pages["notes"] = notes
    draft.save()
    assert (draft["a"] is session, session.pages["notes"] is notes, notes, draft.dirty) == (
        True,
        True,
        ["pin 1234"],
        False,
    )
    assert stored(db)[1]["notes"] == ["pin [REDACTED:pin]"]


def test_a_failed_save_is_not_taken_for_a_finished_one(db, path):
    draft = db.draft()
    with draft.edit(), draft.edit():
        draft["a"].data["n"] = {"not JSON"}
    with pytest.raises(InvalidInputError, match=r"data\.n: set"):
        draft.save()
    assert (draft.dirty, type(draft.last_error)) == (True, InvalidInputError)
    draft["a"].data["n"] = 1
    by_hand(path, FAIL_WRITES)
    with pytest.raises(StorageError):
        draft.save()
    assert (draft.dirty, draft.pending, type(draft.last_error)) == (True, 1, StorageError)
    by_hand(path, "DROP TRIGGER fail")
    with pytest.raises(KeyError), db.transaction():
        del draft["b"]
        draft.save()
        raise KeyError
    assert (draft.dirty, draft.pending) == (True, 2)
    assert (draft.save(), draft.pending) == ((["a"], ["b"], [], []), 0)


def test_a_draft_loaded_from_rolled_back_writes_overwrites_nothing(db):
    with pytest.raises(KeyError), db.transaction():
        db.get("a").pages["p"] = "never stored"
        draft = db.draft()
        raise KeyError
    db.get("a").pages["p"] = "theirs"
    draft["a"].pages["p"] = "mine"
    with pytest.raises(ConflictError):
        draft.save()


def test_saves_never_land_out_of_order(db):
    draft, prepared = db.draft(), []
    for value in (1, 0, 2, 3):
        with draft.edit():
            draft["a"].pages["p"] = value
        prepared.append(draft.prepare().admit())
    assert (prepared[0].commit().written, prepared[1].commit().written, stored(db)[1]["p"]) == (["a"], ["a"], 0)
    assert (draft.dirty, draft.pending) == (True, 2)
    prepared[3].commit()
    for older in prepared:
        with pytest.raises(ConflictError, match="since this save was prepared"):
            older.commit(overwrite=True)
    assert (stored(db)[1]["p"], draft.dirty, draft.pending, draft.last_error) == (3, False, 0, None)


def test_a_save_prepared_before_a_reload_cannot_bring_the_dropped_changes_back(db):
    draft = db.draft()
    draft["a"].pages["p"] = "dropped"
    prepared = draft.prepare()
    draft.reload("a")
    with pytest.raises(ConflictError):
        prepared.commit()


def test_threads_editing_and_saving_one_draft_lose_nothing(db, connect):
    draft = connect(durability="normal").draft(autosave=Autosave(changes=3))

    def work(_):
        with draft.edit():
            draft["a"].data["n"] = mine = draft["a"].data["n"] + 1
        draft.save()
        return db.get("a").data["n"] >= mine

    with draft, ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(200)))
    assert (stored(db)[0], draft.pending) == ({"n": 200}, 0)


def test_the_drafts_lock_is_free_while_a_save_is_admitted_or_waits_for_the_store(db, connect, crew):
    admitting, go_on = threading.Event(), threading.Event()
    policy = Policy(redact={"x": "secret"}, on_decision=lambda *_: (admitting.set(), go_on.wait()))
    store = connect(policy=policy)
    draft, writer = store.draft(), crew.ready(IN_TRANSACTION)
    draft["a"].pages["p"] = "secret"
    draft.prepare()
    assert not admitting.is_set()
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(draft.save)
        admitting.wait()
        with draft.edit():
            draft["a"].pages["q"] = "during admit"
        go_on.set()
        eventually(lambda: len(store._core.engine._writers))
        with draft.edit():
            draft["b"].pages["q"] = "during commit"
        writer.say()
        assert saving.result().written == ["a"]
    assert (stored(db)[1]["q"], draft.dirty, draft.pending) == (0, True, 2)


def test_inside_a_transaction_a_wait_for_a_draft_fails_at_once(db, connect):
    store = connect(timeout=10**6)
    draft = store.draft()

    def save_inside():
        with store.transaction():
            draft.save()

    with ThreadPoolExecutor() as pool, draft.edit():
        assert isinstance(pool.submit(save_inside).exception(), BusyError)


@pytest.mark.sqlite_only
def test_a_saves_database_work_does_not_grow_with_the_store(connect, tmp_path, monkeypatch):
    def steps_to_save(count):
        db = connect(tmp_path / f"{count}.db")
        with db.transaction():
            for n in range(count):
                db.create(str(n), owner=os.getpid()).pages.update({f"p{m}": m for m in range(3)})
        draft, steps, begin = db.draft(), [], SqliteConnection.retrying
        draft["0"].pages["p0"] = "changed"

        def counting(connection, *given):
            connection.driver.set_progress_handler(lambda: steps.append(1), 1)
            return begin(connection, *given)

        with monkeypatch.context() as patch:
            patch.setattr(SqliteConnection, "retrying", counting)
            draft.save()
        return len(steps)

    assert 0 < steps_to_save(500) <= 1.2 * steps_to_save(20)


def test_one_damaged_session_is_left_out_of_a_draft_and_left_alone(db, path, caplog):
    by_hand(path, "UPDATE pages SET value = '{' WHERE session_key = 1 AND name = 'p'")
    with db.draft() as draft:
        assert (list(draft), "'a'" in caplog.text) == (["b"], True)
    with pytest.raises(CorruptError):
        db.draft(ids=["a"])


def test_autosave_saves_after_so_many_changes_or_seconds(db):
    with db.draft(autosave=Autosave(changes=2, seconds=10**6)) as by_count:
        by_count.add("c")
        by_count.add("d")
        eventually(lambda: db.get("d") and not by_count.pending)
    with db.draft(autosave=Autosave(changes=100, seconds=0.02)) as by_time:
        by_time["a"].data["n"] = 1
        eventually(lambda: stored(db)[0] == {"n": 1})


def test_autosave_logs_and_retries_and_raises_on_close(db, path, caplog):
    by_hand(path, FAIL_WRITES)
    with pytest.raises(StorageError), db.draft(autosave=Autosave(changes=1, seconds=10**6)) as draft:
        with draft.edit():
            draft["a"].data["n"] = 1
        eventually(lambda: any(record.levelno == logging.WARNING for record in caplog.records))
        by_hand(path, "DROP TRIGGER fail")
        eventually(lambda: stored(db)[0] == {"n": 1})
        by_hand(path, FAIL_WRITES)
        draft["a"].data["n"] = 2
    assert draft.dirty


@pytest.mark.parametrize(
    "ending",
    [
        "db.close()",
        "pass",
        pytest.param("os.fork() and os.wait()", marks=pytest.mark.posix_only("Windows cannot fork")),
    ],
)
def test_an_autosaving_draft_is_saved_once_when_its_store_or_program_ends(db, crew, ending):
    crew.start(f"""
        import warnings; warnings.simplefilter("ignore")
        db = connect(); draft = db.draft(autosave=sessiondb.Autosave(seconds=10**6))
        draft["a"].data["n"] = os.getpid()
        say(os.getpid()); {ending}
    """).finish()
    assert (db.get("a").revision, stored(db)[0]) == (3, {"n": crew.children[0].pid})


IN_A_CHILD = """
import multiprocessing, sys, threading, sessiondb

def load():
    return sessiondb.connect(sys.argv[1]).draft(autosave=sessiondb.Autosave(seconds=10**6))

def work():
    draft = early if early is not None else load()
    draft["a"].data["n"] = "target"

    def outlive_the_target():
        threading.main_thread().join()
        with (late := load() if sys.argv[3] == "by a thread" else draft).edit():
            late["b"].data["n"] = "thread"

    threading.Thread(target=outlive_the_target).start()

early = load() if sys.argv[3] == "on import" and __name__ != "__main__" else None
if __name__ == "__main__":
    untouched = load()
    child = multiprocessing.get_context(sys.argv[2]).Process(target=work)
    child.start(); child.join()
    sys.exit(child.exitcode)
"""


@pytest.mark.parametrize(
    ("method", "loaded"),
    [
        *itertools.product(multiprocessing.get_all_start_methods(), ["by the target", "by a thread"]),
        ("spawn", "on import"),
    ],
)
def test_autosave_saves_when_a_multiprocessing_child_ends(db, crew, target, tmp_path, method, loaded):
    (tmp_path / "program.py").write_text(IN_A_CHILD)
    crew.command([sys.executable, "-Wignore", tmp_path / "program.py", target, method, loaded]).finish()
    assert (stored(db)[0], stored(db, "b")[0]) == ({"n": "target"}, {"n": "thread"})


LEFT_OPEN = {
    "a stopped loop's transaction": "in_a_task(aio.Store(db).transaction)",
    "a stopped loop's transaction and those behind it": "in_a_task(aio.Store(db).transaction, behind=3)",
    "a stopped loop's edit": "in_a_task(aio.Draft(draft).edit)",
    "a generator's transaction": "next(kept := stream(db.transaction))",
    "a generator's transaction that saved": "next(kept := stream(db.transaction)); draft.save()",
    "a generator's snapshot": "next(kept := stream(db.snapshot))",
    "an ended thread's transaction": "in_a_thread(kept := stream(db.transaction))",
}


@pytest.mark.parametrize(
    "ending",
    [
        *(pytest.param(code, id=f"exit, {name}") for name, code in LEFT_OPEN.items()),
        *(pytest.param(code + "; db.close(); os._exit(0)", id=f"close, {name}") for name, code in LEFT_OPEN.items()),
        pytest.param("in_a_task(aio.Store(connect()).transaction)", id="exit, another store's transaction"),
    ],
)
def test_the_last_autosave_is_not_lost_to_a_block_that_was_left_open(db, crew, ending):
    crew.start(f"""
        import asyncio
        from sessiondb import aio
        sys.unraisablehook = lambda _: None
        def stream(block):
            with block():
                yield db.create("never") if block == db.transaction else None
        def in_a_thread(generator):
            thread = threading.Thread(target=next, args=[generator]); thread.start(); thread.join()
        def in_a_task(block, behind=0):
            global tasks
            async def stay():
                async with block():
                    while len(db._core.engine._writers) < behind + bool(behind):
                        await asyncio.sleep(0.001)
                    loop.stop(); await asyncio.Future()
            loop = asyncio.new_event_loop()
            tasks = [loop.create_task(stay()) for _ in range(1 + behind)]
            loop.run_forever()
        # At exit Python first waits for the worker threads, so calls that wait behind a stopped task must time out.
        db = connect(timeout={2 if "behind" in ending and "close" not in ending else 10**6})
        draft = db.draft(autosave=sessiondb.Autosave(seconds=10**6))
        draft["a"].data["n"] = "saved"
        {ending}
    """).finish()
    assert (stored(db)[0], db.get("never")) == ({"n": "saved"}, None)


def test_the_last_autosave_spares_a_transaction_that_an_exit_handler_commits(db, crew):
    crew.start("""
        import atexit, contextlib
        stack = contextlib.ExitStack(); atexit.register(stack.close)
        db = connect(); draft = db.draft(autosave=sessiondb.Autosave(seconds=10**6))
        stack.enter_context(db.transaction())
        db.create("work"); draft["a"].data["n"] = "saved"
    """).finish()
    assert (stored(db)[0], db.get("work").id) == ({"n": "saved"}, "work")


@pytest.mark.parametrize("call", [
    lambda db: db.draft(ids="a"), lambda db: db.draft(ids=[1]), lambda db: db.draft(autosave=True),
    lambda db: Autosave(changes=0), lambda db: Autosave(seconds=-1), lambda db: db.draft().add(""),
    lambda db: db.draft().update(c={}), lambda db: db.draft().add("c", [1]),
])  # fmt: skip
def test_a_bad_argument_is_refused(db, call):
    with pytest.raises(InvalidInputError):
        call(db)


@pytest.mark.parametrize("deleted", [False, True])
def test_a_session_reloaded_in_a_transaction_that_rolls_back_is_not_taken_for_deleted(db, deleted):
    draft = db.draft()
    draft["a"].data["n"] = 1
    prepared = draft.prepare()
    with pytest.raises(KeyError), db.transaction():
        if deleted:
            del draft["b"]
        draft.save()
        draft.reload("b")
        raise KeyError
    with pytest.raises(ConflictError):
        prepared.commit()
    assert (draft.save(), stored(db, "b")[0]) == ((["a"], [], [], []), {"n": 0})


def test_a_save_admitted_against_another_that_was_rolled_back_still_writes(db):
    draft = db.draft()
    draft["a"].data["n"] = 1
    with pytest.raises(KeyError), db.transaction():
        draft.save()
        prepared = draft.prepare().admit()
        raise KeyError
    assert (prepared.commit().written, stored(db)[0]) == (["a"], {"n": 1})


def test_overwriting_with_a_dead_owner_does_not_end_anothers_session(db, dead):
    draft, other = db.draft(), db.draft()
    draft.add("c", owner=dead)
    draft["a"].owner = dead
    other.add("c", owner=os.getpid())
    other["a"].owner = os.getpid()
    other.save()
    assert (draft.save(overwrite=True), list(draft), draft.dirty) == (NOTHING, ["b"], False)
    assert sorted(ids(db.list())) == ["a", "b", "c"]


def test_a_save_prunes_a_session_whose_owner_another_draft_set(db, crew):
    draft, owner = db.draft(), crew.sleeper()
    with db.draft() as other:
        other["a"].owner = owner.pid
    owner.kill()
    assert (draft.save().pruned, list(draft)) == (["a"], ["b"])


def test_an_edit_that_raises_does_not_wake_autosave(db, monkeypatch):
    with db.draft(autosave=Autosave(changes=1)) as draft:
        noticed = []
        monkeypatch.setattr(draft._saver, "notice", noticed.append)
        with pytest.raises(KeyError), draft.edit():
            draft.add("half")
            raise KeyError
        del draft["half"]
    assert noticed == [2]


def interrupt_a_save(draft, monkeypatch, *, landed):
    """Python raises a Ctrl-C that came during the commit's sync as soon as the commit returns."""

    def commit(tx, real=sqlite._FileTransaction._commit):
        is_the_save = tx.writes and tx._engine is draft._state.core.engine
        if landed or not is_the_save:
            real(tx)
        if is_the_save:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sqlite._FileTransaction, "_commit", commit)
        draft.save()


CHANGES = {
    "data": lambda draft: draft["a"].data.update(n=1),
    "page": lambda draft: draft["a"].pages.update(p=b"1"),
    "page deleted": lambda draft: draft["a"].pages.pop("p"),
    "owner": lambda draft: setattr(draft["a"], "owner", os.getpid()),
    "added": lambda draft: draft.add("c"),
    "deleted": lambda draft: draft.pop("a"),
}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_draft_knows_whether_its_interrupted_save_landed(db, monkeypatch, change, landed):
    draft = db.draft()
    CHANGES[change](draft)
    interrupt_a_save(draft, monkeypatch, landed=landed)
    assert draft.dirty is not landed
    assert (draft.save() == NOTHING) is landed
    assert {id: vars(session) for id, session in db.draft().items()} == {id: vars(draft[id]) for id in draft}


@pytest.mark.sqlite_only
def test_a_save_that_only_seems_to_have_landed_gives_no_right_to_delete(db, connect, monkeypatch):
    draft, theirs = db.draft(), connect().draft()
    del draft["a"].pages["p"], theirs["a"].pages["p"]
    theirs["a"].pages["result"] = "their work"

    def after_theirs(merge, failure, real=Merge.has_landed):
        theirs.save()
        return real(merge, failure)

    monkeypatch.setattr(Merge, "has_landed", after_theirs)
    interrupt_a_save(draft, monkeypatch, landed=False)
    del draft["a"]
    assert draft.save().kept == ["a"]
    assert db.get("a").pages["result"] == "their work"


@pytest.mark.sqlite_only
def test_an_older_save_does_not_overwrite_an_interrupted_one(db, monkeypatch):
    draft = db.draft()
    older = draft.prepare()
    draft["a"].data["n"] = 1
    interrupt_a_save(draft, monkeypatch, landed=True)
    with pytest.raises(ConflictError, match="since this save was prepared"):
        older.commit()
    assert db.get("a").data == {"n": 1}


def test_a_save_prunes_a_dead_owners_session_that_was_moved_into_its_scope(db, crew):
    owner = crew.sleeper()
    db.create("server", scope="elsewhere", owner=owner.pid)
    db.create("later")
    draft = db.draft()
    db.move("server", scope="elsewhere", to_scope="")
    owner.kill()
    assert draft.save().pruned == ["server"]


@pytest.mark.parametrize("rolls_back", [False, True])
def test_edits_in_a_transaction_set_off_the_autosave_only_at_its_end(db, rolls_back):
    with db.draft(autosave=Autosave(changes=1)) as draft:
        with contextlib.suppress(KeyError), db.transaction():
            for number in range(300):
                draft.add(str(number), {"n": list(range(100))})
            draft.save()
            if rolls_back:
                raise KeyError
        eventually(lambda: db.get("0") and db.get("299"))
