import os
import pickle
import threading
import uuid
from collections import Counter
from datetime import UTC, datetime

import pytest

import sessiondb
from sessiondb import ClosedError, ConflictError, ExistsError, InvalidInputError, NotFoundError, ProcessId, VersionError
from tests.support import by_hand, ids

pytestmark = pytest.mark.every_engine


def test_of_many_processes_creating_one_name_one_wins(db, crew):
    outcomes = crew.race(
        8,
        """
        db = connect(); say(); hear()
        say(outcome(lambda: db.create("one", data={"by": int(args[0])})))
    """,
    )
    assert Counter(outcomes) == {"ok": 1, "ExistsError": 7}
    assert db.get("one").data == {"by": outcomes.index("ok")}


def test_scopes_are_matched_exactly(db):
    for scope in ("", "/a", "/a/b", "/A", "/%"):
        db.create("same", scope=scope, data={"in": scope})
    assert [s.data for s in db.list(scope="/a")] == [{"in": "/a"}]
    assert [s.data for s in db.list(scope="")] == [{"in": ""}]
    assert len(db.list()) == 5
    assert db.latest(scope="/") is None


@pytest.mark.posix_only("Windows makes links only with a privilege")
def test_a_path_scope_is_resolved_and_a_str_is_not(db, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    session = db.create("a", scope=tmp_path / "link" / ".." / "link")
    assert session.scope == os.path.realpath(tmp_path / "real")
    assert db.get("a", scope=str(tmp_path / "link")) is None


def test_exist_ok_returns_the_stored_session_unchanged(db):
    first = db.create("a", data={"n": 1})
    again = db.create("a", data={"n": 2}, owner=os.getpid(), exist_ok=True)
    assert (again.uid, again.data, again.revision, again.owner, again.protocol) == (first.uid, {"n": 1}, 1, None, 0)
    with pytest.raises(ExistsError):
        db.create("a")


def test_generated_ids_are_unique_and_sort_by_time_even_if_the_clock_goes_back(connect, clock):
    db = connect(clock=clock, durability="normal")
    made = []
    for step in [0, 0, 5, -100, 0, 0.0001, 1000] * 5:
        clock.now += step
        made.append(db.create().id)
    with db.open() as opened:
        made.append(opened.id)
    assert made == sorted(set(made))
    assert uuid.UUID(made[0]).version == 7


def test_opening_a_missing_name_fails_unless_it_may_create(db):
    with pytest.raises(NotFoundError, match="'a'"):
        db.open("a")
    assert db.claims() == []
    with db.open("a", create=True) as session:
        assert (session.data, dict(session.pages), session.owner) == ({}, {}, None)


def test_a_new_session_has_what_it_was_given(connect, clock):
    db = connect(clock=clock)
    db.create("a", scope="s", data={"k": (1,)}, owner=os.getpid(), parent="unchecked", protocol=2)
    found = db.get("a", scope="s")
    assert (found.id, found.scope, found.data, found.parent, found.protocol) == ("a", "s", {"k": [1]}, "unchecked", 2)
    assert found.owner == ProcessId.current()
    assert found.created_at == found.updated_at == datetime.fromtimestamp(clock.now, UTC)


def test_a_session_is_never_seen_half_made(db, crew):
    maker = crew.ready("""
        db = connect(durability="normal"); say()
        for n in range(300):
            db.create("a", data={"whole": True}).delete()
    """)
    while maker.process.poll() is None:
        assert [s.data for s in db.list()] in ([], [{"whole": True}])
    maker.finish()


def test_only_open_takes_a_claim(db):
    handles = [db.create("a"), db.get("a"), db.latest(), *db.list()]
    assert db.claims() == []
    with db.open(handles[0].id):
        assert ids(db.claims()) == ["a"]
    assert db.claims() == []


def test_replace_is_compare_and_swap_on_data_alone(db):
    mine, theirs = db.create("a"), db.get("a")
    theirs.pages["p"] = 1
    mine.replace({"n": 1})
    mine.replace({"n": 2})
    with pytest.raises(ConflictError):
        theirs.replace({"n": 9})
    assert db.get("a").data == {"n": 2}
    theirs.refresh()
    theirs.replace({"n": theirs.data["n"] + 1})
    assert db.get("a").data == {"n": 3}


def test_a_handle_does_not_share_the_callers_objects(db):
    data = {"items": []}
    session = db.create("a", data=data)
    data["items"].append(1)
    assert session.data == {"items": []}


def test_modify_loses_no_update_among_processes_and_threads(db, crew):
    db.create("counter", data={"n": 0})
    crew.race(
        4,
        """
        session = connect(durability="normal").get("counter"); say(); hear()
        def count():
            for _ in range(25):
                session.modify(lambda data: {"n": data["n"] + 1})
        threads = [threading.Thread(target=count) for _ in range(3)]
        [t.start() for t in threads]; [t.join() for t in threads]
        say()
    """,
    )
    assert db.get("counter").data == {"n": 300}


def test_modify_stores_the_mutated_argument_or_nothing(db):
    session = db.create("a", data={"n": 1})
    session.modify(lambda data: data.update(n=2))
    with pytest.raises(KeyError):
        session.modify(lambda data: data.update(n=3) or data["missing"])
    with pytest.raises(InvalidInputError):
        session.modify(lambda data: data.pop("n"))
    assert session.data == db.get("a").data == {"n": 2}


def test_a_stale_delete_spares_what_another_wrote(db):
    stale = db.create("a")
    db.get("a").pages["work"] = "theirs"
    assert not stale.delete()
    stale.pages["later"] = "mine"
    stale.modify(lambda data: data.update(n=1))
    assert not stale.delete()
    stale.refresh()
    stale.pages["own"] = 1
    assert stale.delete()
    assert db.get("a") is None


def test_a_stale_delete_spares_a_relaunched_session(db):
    stale = db.create("a")
    assert db.delete("a")
    relaunched = db.create("a")
    assert not stale.delete()
    assert db.get("a").uid == relaunched.uid != stale.uid


def test_delete_if_owner_deletes_only_what_that_process_owns(db, crew):
    owner, other = crew.sleeper(), crew.sleeper()
    db.create("owned", owner=owner.pid)
    db.create("free")
    assert not db.delete("owned", if_owner=other.pid)
    assert not db.delete("owned", if_owner=None)
    assert not db.delete("free", if_owner=owner.id)
    other.kill()
    assert not db.delete("owned", if_owner=other.pid)
    owner.kill()
    assert db.delete("owned", if_owner=owner.pid)
    assert db.delete("free", if_owner=None)
    assert not db.delete("free")


@pytest.mark.parametrize("successor", [False, True])
@pytest.mark.parametrize("use", [
    lambda s: s.replace({"n": 1}), lambda s: s.modify(lambda data: None), lambda s: s.refresh(),
    lambda s: s.pages.put("p", 1), lambda s: s.pages.delete("p"), lambda s: s.pages.clear(),
    lambda s: s.pages.get("p"), lambda s: list(s.pages.scan()), lambda s: len(s.pages),
])  # fmt: skip
def test_a_handle_neither_revives_its_session_nor_touches_a_successor(db, use, successor):
    old = db.create("a")
    db.delete("a")
    if successor:
        db.create("a").pages["p"] = "new"
    with pytest.raises(NotFoundError):
        use(old)
    assert [(s.data, dict(s.pages)) for s in db.list()] == ([({}, {"p": "new"})] if successor else [])


def test_listing_goes_by_the_order_of_writes_whatever_the_clock_does(connect, clock):
    db = connect(clock=clock)
    for name in "abc":
        db.create(name, scope="s")
        clock.now -= 1000
    db.get("a", scope="s").pages["p"] = 1
    db.create("elsewhere", scope="t")
    db.open("b", scope="s").close()  # claiming is not writing
    assert ids(db.list(scope="s")) == ["a", "c", "b"]
    assert (db.latest(scope="s").id, db.latest().id) == ("a", "elsewhere")


def test_where_compares_by_json_type_and_value(db):
    stored = {"true": True, "one": 1, "text": "1", "null": None, "big": 2**70, "bigger": 2**70 + 1, "nul": "a\0b"}
    stored |= {"a": "a", "nested": {"x": [1]}, "nested_true": {"x": [True]}}
    for name, value in stored.items():
        db.create(name, data={"k": value})
    db.create("missing")
    for name, value in stored.items():
        assert ids(db.list(where={"k": value})) == [name]
    assert ids(db.list(where={"k": 1.0})) == ["one"]
    assert db.list(where={"k": 1, "other": 1}) == []


def test_a_short_page_is_the_last(db, dead):
    with db.transaction():
        for n in range(700):
            db.create(str(n), data={"even": n % 2 == 0}, owner=dead if n % 7 else None)
    pages, after = [], None
    while not pages or len(pages[-1]) == 15:
        pages.append(db.list(where={"even": True}, limit=15, after=after))
        after = pages[-1][-1]
    assert [id for page in pages for id in ids(page)] == [str(n) for n in range(686, -1, -14)]
    assert db.list(limit=0) == []


def test_the_next_page_starts_where_its_predecessor_was_listed(db):
    for name in "abcd":
        db.create(name)
    last = db.list(limit=2)[-1]
    last.pages["p"] = "moves it to the front"
    last.refresh()
    assert ids(db.list(after=last)) == ["b", "a"]
    last.delete()
    assert ids(db.list(after=last)) == ["b", "a"]


def test_a_cursor_keeps_its_place_for_a_client_with_no_handle(db, connect):
    for name in "abcd":
        db.create(name)
    cursor = db.list(limit=2)[-1].cursor
    db.get("c").append("moves it to the front")
    assert ids(connect().list(after=cursor)) == ["b", "a"]
    db.delete("c")
    assert ids(connect().list(after=cursor, limit=1)) == ["b"]
    for bad in ("", "c", "1.", f"{'f' * 16}.1", f"{cursor}\n", 7):
        with pytest.raises(InvalidInputError, match="cursor"):
            db.list(after=bad)


def test_another_protocol_is_listed_and_deleted_but_not_opened(db):
    with db.open("a", create=True, protocol=2) as session:
        assert session.protocol == 2
    for attempt in (db.get, db.open):
        for protocol in (0, 3):
            with pytest.raises(VersionError, match="protocol 2"):
                attempt("a", protocol=protocol)
    assert db.claims() == []
    assert db.get("a").revision == db.get("a", protocol=2).revision == 1
    assert ids(db.list()) == ["a"]
    assert db.delete("a")


def test_a_closed_handle_reads_but_does_not_write(db):
    with db.open("a", create=True) as session:
        session.pages["p"] = 1
    session.close()
    assert session.pages["p"] == 1
    with pytest.raises(ClosedError):
        session.pages["p"] = 2


def test_a_closed_store_refuses_everything(db, tmp_path):
    session = db.create("a")
    db.close()
    for use in (db.list, db.create, db.claim, db.prune, db.stats, db.check, session.refresh, session.delete):
        with pytest.raises(ClosedError):
            use()
    with pytest.raises(ClosedError):
        db.backup(tmp_path / "copy")


def test_closing_a_store_under_busy_threads_gives_them_closed_error(db, path):
    session, endings, busy = db.create("a"), [], threading.Barrier(5)

    def work(name):
        try:
            session.pages[name] = written = 0
            busy.wait()
            while True:
                session.pages[name] = session.pages[name] + 1
                written += 1
        except ClosedError:
            endings.append((name, str(written)))

    threads = [threading.Thread(target=work, args=(str(n),)) for n in range(4)]
    for thread in threads:
        thread.start()
    busy.wait()
    db.close()
    for thread in threads:
        thread.join()
    assert sorted(endings) == by_hand(path, "SELECT name, value FROM pages ORDER BY name")


def test_errors_survive_pickling():
    for name in sessiondb.__all__:
        if name.endswith("Error"):
            copy = pickle.loads(pickle.dumps(getattr(sessiondb, name)("why")))
            assert (type(copy).__name__, str(copy)) == (name, "why")
            assert isinstance(copy, sessiondb.SessionDBError)
    assert pickle.loads(pickle.dumps(sessiondb.ClaimedError("why", ProcessId(7)))).holder == ProcessId(7)


def test_update_sets_top_level_keys_of_the_current_data(db):
    stale = db.create("a", data={"kept": 1, "opts": {"old": 1}})
    db.get("a").update({"theirs": 2})
    stale.update({"opts": {"new": 2}, "nothing": None})
    assert stale.data == db.get("a").data == {"kept": 1, "opts": {"new": 2}, "theirs": 2, "nothing": None}
    for bad in ([("a", 1)], None, {1: 2}, {"fine": 1, "bad": object()}):
        with pytest.raises(InvalidInputError):
            stale.update(bad)
    assert (db.get("a").data, db.get("a").revision) == (stale.data, 3)


def test_updates_by_many_processes_keep_each_others_keys(db, crew):
    db.create("a")
    crew.race(4, """
        session = connect(durability="normal").get("a"); say(); hear()
        for n in range(20):
            session.update({f"{args[0]} {n}": n})
        say()
    """)  # fmt: skip
    assert len(db.get("a").data) == 80


@pytest.mark.parametrize(("fn", "cause"), [
    (lambda data: data.setdefault("new", {}), "changed the data in place"),
    (lambda data: data.setdefault("new", 0), "changed the data in place"),
    (lambda data: data.pop("opts"), "changed the data in place"),
    (lambda data: data["list"].pop(), "changed the data in place"),
    (lambda data: data.update(me=data) or {"n": 1}, "changed the data in place"),
    (lambda data: data.setdefault("opts", {}), "a part of the data"),
    (lambda data: data["list"][0], "a part of the data"),
    (lambda data: data.pop("absent", {}), "an empty dict"),
])  # fmt: skip
def test_modify_refuses_a_result_that_was_returned_by_accident(db, fn, cause):
    session = db.create("a", data=(data := {"opts": {"x": 1}, "list": [{"y": 2}]}))
    with pytest.raises(InvalidInputError, match=cause):
        session.modify(fn)
    assert (session.data, db.get("a").data, db.get("a").revision) == (data, data, 1)


@pytest.mark.parametrize(("fn", "stored"), [
    (lambda data: data, {"opts": {"x": 1}}),
    (lambda data: {**data, "n": 1}, {"opts": {"x": 1}, "n": 1}),
    (lambda data: dict(data["opts"]), {"x": 1}),
    (lambda data: {"in": data["opts"]}, {"in": {"x": 1}}),
    (lambda data: data.clear(), {}),
    (lambda data: data.clear() or data, {}),
])  # fmt: skip
def test_modify_stores_the_data_itself_or_a_new_dict(db, fn, stored):
    db.create("a", data={"opts": {"x": 1}}).modify(fn)
    assert db.get("a").data == stored


def test_create_with_exist_ok_refuses_another_protocol_as_open_does(db):
    uid = db.create("a", protocol=2).uid
    for other in (0, 3):
        with pytest.raises(sessiondb.VersionError, match=f"has protocol 2, not {other}"):
            db.create("a", protocol=other, exist_ok=True)
    assert [db.create("a", exist_ok=True, **named).uid for named in ({}, {"protocol": 2})] == [uid, uid]


@pytest.mark.linux_only("elsewhere a name must be Unicode")
def test_every_real_path_gives_a_scope_of_its_own(db, tmp_path):
    deep = tmp_path.joinpath(*["d" * 200] * 11)
    names = [b"r\xe9colte", b"r\xe8colte", b"r%E9colte", "récolte".encode(), b"r\\xe9colte", b"r?colte"]
    folders = [parent / os.fsdecode(name) for parent in (tmp_path, deep) for name in names]
    for folder in folders:
        folder.mkdir(parents=True)
        db.create("a", scope=folder, data={"in": ascii(folder)})
    for folder in folders:
        [session] = db.list(scope=folder)
        assert session.data == db.get("a", scope=session.scope).data == {"in": ascii(folder)}
    assert db.get("a", scope=str(folders[0])).scope == folders[0].resolve().as_uri()
    assert db.get("a", scope=folders[3]).scope == str(folders[3].resolve())
    assert db.check() == []


def test_a_protocol_changes_with_its_transaction_and_other_handles_learn_it(db):
    one, other = db.create("a", protocol=1), db.get("a")
    with pytest.raises(KeyError), db.transaction():
        one.set_protocol(2)
        one.pages["missing"]
    assert (one.protocol, db.get("a").protocol) == (1, 1)
    one.set_protocol(2)
    with other.fork() as fork:
        assert (one.protocol, other.protocol, fork.protocol) == (2, 1, 2)
    other.refresh()
    assert other.protocol == 2
    with db.claim("a"), pytest.raises(sessiondb.ClaimedError):
        one.set_protocol(3)
