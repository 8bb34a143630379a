"""Rules for the log, forks, and the pruning of entries."""

import json
import sqlite3
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from sessiondb import ANY, ConflictError
from tests.support.machine.base import Machine, is_postgres
from tests.support.machine.choices import handles, one_of, page_values, stores, with_a_handle
from tests.support.model.world import History

OUTCOMES = {
    "append": "ok already-there ExistsError ConflictError ClaimedError ClosedError NotFoundError",
    "reuse an id": "of-a-relative",
    "extend": "ok ConflictError",
    "entries": "ok NotFoundError pruned-meanwhile",
    "entry": "ok None",
    "set branch": "None ConflictError NotFoundError",
    "delete branch": "True False",
    "trim": "nothing some some-of-a-relative",
    "fork": "whole whole-with-loose-entries one-path ExistsError NotFoundError",
    "delete": "True",
    "prune": "nothing entries entries-of-its-sessions in-a-transaction",
    "end transaction": "commit rollback nested-rollback",
}

SCOPE, IDS = "p", ["1", "2", "3", "4"]
ids = st.sampled_from(IDS)
branches = st.sampled_from(["main", "side", "main", "Side"])
kinds = st.sampled_from(["message", "note"])
batches = st.lists(page_values, max_size=4)
# Generated ids are random, so a rule names an entry by its place. A stranger is one that the session does not have.
places = st.sampled_from(["middle", "first", "before the tip", "tip", "loose", "newest", "stranger", None])
if_tips = st.sampled_from([ANY, "tip", ANY, "before the tip", ANY, None])
writers = one_of(lambda machine: machine.writing_handles() or machine.usable(machine.handles))


def plain_connection(target):
    if not is_postgres(target):
        return sqlite3.connect(target, isolation_level=None)
    import psycopg  # an extra

    url, schema = target.split("?schema=")
    # Until the tables are analyzed the server takes the view for a huge one, and would compile each query of it.
    return psycopg.connect(url, autocommit=True, options=f"-c search_path={schema} -c jit=off")


class LogMachine(Machine):
    OUTCOMES = OUTCOMES
    STEPS = 30  # every log is read in full after each

    def __init__(self, target, claimants, reached):
        super().__init__(target, claimants, reached)
        self.onlooker = plain_connection(target)

    def teardown(self):
        self.onlooker.close()
        super().teardown()

    def writing_handles(self):
        """The handles whose writes should land. Drawn evenly, most would be on sessions that are gone or claimed."""
        state = self.world.state

        def can_write(session):
            row, hold = state.rows.get(session.name), state.holds.get(session.name)
            is_open = session.number not in state.closed
            return row and row.uid == session.uid and is_open and session.token == (hold and hold.token)

        return self.usable([handle for handle in self.handles if can_write(handle.model)])

    def history(self, handle):
        row = self.world.state.rows.get(handle.model.name)
        return row.history if row else History()

    def relatives(self, handle):
        return [row.history for name, row in self.world.state.rows.items() if name != handle.model.name]

    def loose(self, handle):
        history = self.history(handle)
        on_a_branch = history.with_only(history.branches).entries
        return [id for id in history.entries if id not in on_a_branch]

    def entry_at(self, place, handle, branch):
        if place in (ANY, None):
            return place
        history = self.history(handle)
        path = history.path(history.branches.get(branch or "main"))
        strangers = [id for other in self.relatives(handle) for id in other.entries if id not in history.entries]
        candidates = {
            "first": path[:1],
            "middle": path[: len(path) // 2],
            "before the tip": path[:-1],
            "tip": path,
            "loose": self.loose(handle) or path,
            "newest": list(history.entries),
            "stranger": strangers or ["nobody's"],
        }[place]
        return candidates[-1] if candidates else None

    @initialize(place=st.none() | places)
    def begin_with_a_rewound_log_and_its_forks(self, place):
        self.create(self.stores[0], IDS[0], owned=False)
        first = self.handles[0]
        self.both("put page", first, lambda session: session.pages.put("a", 1))
        self.extend(first, [1, 2, 3], "main", "message", ANY)
        self.append(first, 4, "main", "note", "x", False, ANY)
        self.set_branch(first, "main", "middle", ANY)
        self.extend(first, [5, 6], "main", "message", ANY)
        self.fork(first, IDS[1], None, place, closing=True, making_way=False)
        self.fork(first, IDS[2], "main", None, closing=False, making_way=False)

    # Sessions

    @rule(store=stores, id=ids, owned=st.booleans())
    def create(self, store, id, owned):
        options = {"data": {"born": id}, "owner": self.owner.id if owned else None, "protocol": int(owned)}
        self.both("create", store, lambda db: db.create(id, scope=SCOPE, exist_ok=True, **options))

    @with_a_handle
    @rule(handle=writers, refreshing=st.booleans())
    def delete(self, handle, refreshing):
        if refreshing:
            self.both("refresh", handle, lambda session: session.refresh())
        self.both("delete", handle, lambda session: session.delete())
        self.append(handle, "too late", "main", "message", None, False, ANY)
        self.both("close", handle, lambda session: session.close())

    @with_a_handle
    @rule(
        handle=writers | handles,
        id=ids,
        branch=st.none() | branches,
        place=st.none() | places,
        closing=st.booleans(),
        making_way=st.booleans(),
    )
    def fork(self, handle, id, branch, place, closing, making_way):
        if making_way:
            id = next((free for free in IDS if (SCOPE, free) not in self.world.state.rows), id)
        at = self.entry_at(place, handle, branch)
        if isinstance(self.both("fork", handle, lambda s: s.fork(id, branch=branch, at=at)), Exception):
            return
        fork = self.handles[0]
        self.reached["fork", "one-path" if branch or at else "whole"] += 1
        self.reached["fork", "whole-with-loose-entries"] += bool(self.loose(fork))
        if closing:
            self.both("close", fork, lambda session: session.close())
            self.both("get", fork.store, lambda db: db.get(id, scope=SCOPE))

    # Writing

    @with_a_handle
    @rule(
        handle=writers,
        value=page_values,
        branch=branches,
        kind=kinds,
        id=st.sampled_from([None, "x", "y"]),
        exist_ok=st.booleans(),
        if_tip=if_tips,
    )
    def append(self, handle, value, branch, kind, id, exist_ok, if_tip):
        options = {"id": id, "exist_ok": exist_ok, "if_tip": self.entry_at(if_tip, handle, branch)}
        had_it = id in self.history(handle).entries
        result = self.both("append", handle, lambda s: s.append(value, branch=branch, kind=kind, **options))
        if not isinstance(result, Exception):
            self.reached["append", "already-there"] += had_it
            is_theirs = any(id in other.entries for other in self.relatives(handle))
            self.reached["reuse an id", "of-a-relative"] += is_theirs and not had_it

    @with_a_handle
    @rule(handle=writers, branch=branches, place=places, if_tip=if_tips)
    def retry_an_append(self, handle, branch, place, if_tip):
        self.append(handle, "again", branch, "message", self.entry_at(place, handle, "main"), True, if_tip)

    @with_a_handle
    @rule(handle=writers, values=batches, branch=branches, kind=kinds, if_tip=if_tips)
    def extend(self, handle, values, branch, kind, if_tip):
        if_tip = self.entry_at(if_tip, handle, branch)
        self.both("extend", handle, lambda session: session.extend(values, branch=branch, kind=kind, if_tip=if_tip))

    @with_a_handle
    @rule(store=stores)
    def append_through_every_handle(self, store):
        """Whatever has become of each. Relatives that end at the same entry now race for what follows it."""
        for _, id in sorted(self.world.state.holds)[:1]:
            self.both("get", store, lambda db, id=id: db.get(id, scope=SCOPE))
        for handle in self.usable(self.handles):
            self.append(handle, handle.label, "main", "message", None, False, ANY)

    @with_a_handle
    @rule(handle=writers, branch=branches, place=places, if_tip=if_tips)
    def set_branch(self, handle, branch, place, if_tip):
        at, if_tip = self.entry_at(place, handle, "main"), self.entry_at(if_tip, handle, branch)
        self.both("set branch", handle, lambda session: session.set_branch(branch, at, if_tip=if_tip))

    @with_a_handle
    @rule(handle=writers, branch=branches)
    def write_past_a_tip_that_has_moved(self, handle, branch):
        self.append(handle, "first", branch, "message", None, False, "tip")
        self.append(handle, "late", branch, "message", None, False, "before the tip")
        self.extend(handle, ["late"], branch, "message", "before the tip")
        self.set_branch(handle, branch, None, "before the tip")

    @with_a_handle
    @rule(handle=writers, branch=branches)
    def delete_branch(self, handle, branch):
        self.both("delete branch", handle, lambda session: session.delete_branch(branch))

    @with_a_handle
    @rule(handle=writers)
    def trim(self, handle):
        loose = {self.history(handle).appends[id] for id in self.loose(handle)}
        if not isinstance(self.both("trim", handle, lambda session: session.trim()), Exception):
            self.reached["trim", "some" if loose else "nothing"] += 1
            shared = any(loose.intersection(other.appends.values()) for other in self.relatives(handle))
            self.reached["trim", "some-of-a-relative"] += shared

    @with_a_handle
    @rule(handle=writers)
    def do_everything_twice(self, handle):
        """The second time there is nothing left to do, or something in the way."""
        for exist_ok in True, True, False:
            self.append(handle, "twice", "side", "note", "y", exist_ok, ANY)
        for _ in range(2):
            self.delete_branch(handle, "side")
            self.trim(handle)
        self.set_branch(handle, "side", "stranger", ANY)
        self.append(handle, "borrowed", "main", "note", self.entry_at("stranger", handle, "main"), False, ANY)
        self.fork(handle, handle.model.id, None, None, closing=False, making_way=False)

    @rule(store=stores, keep_latest=st.sampled_from([None, 2, None, 1]))
    def prune(self, store, keep_latest):
        """With `keep_latest`, all the other unclaimed sessions go."""
        self.move_clock(1)
        options = {} if keep_latest is None else {"older_than": timedelta(0), "keep_latest": keep_latest}
        garbage = store.model.prune(dry_run=True).entries
        self.both("prune", store, lambda db: db.prune(dry_run=True, **options))
        self.only_a_prune_frees_entries()
        report = self.both("prune", store, lambda db: db.prune(**options))
        self.reached["prune", "entries" if report.entries else "nothing"] += 1
        self.reached["prune", "entries-of-its-sessions"] += report.entries > garbage
        self.reached["prune", "in-a-transaction"] += bool(report.entries and self.transactions)
        assert store.real.check() == []

    @rule(store=stores, id=ids)
    def prune_an_orphan_with_entries_of_its_own(self, store, id):
        self.create(store, id, owned=True)
        for handle in self.usable(self.handles)[:1]:
            self.extend(handle, ["last words"], "main", "message", ANY)
        self.kill_owner(reaped=True)
        self.prune(store, None)

    @with_a_handle
    @rule(handle=writers, place=places, ending=st.sampled_from([None, "rollback", "commit"]), values=batches)
    def rewind_trim_prune_and_go_on(self, handle, place, ending, values):
        """New entries must not be mistaken for those that were freed, or whose freeing was rolled back."""
        if ending:
            self.begin_transaction(handle.store, nested=False)
        self.set_branch(handle, "main", place, ANY)
        self.trim(handle)
        self.prune(handle.store, None)
        self.extend(handle, values, "main", "note", ANY)
        if ending == "commit":
            self.commit()
        elif ending == "rollback":
            self.roll_back()
            self.extend(handle, values, "main", "message", "tip")

    # Reading

    @with_a_handle
    @rule(handle=writers, place=places, branch=st.sampled_from(["main", None]), pruning=st.booleans())
    def read_while_the_log_is_rewritten(self, handle, place, branch, pruning):
        """A reader gets the entries as of its call, or an error, and never those that took their place."""
        if isinstance(self.both("extend", handle, lambda session: session.extend(range(7))), Exception):
            return
        reader, expected, read = handle.real.entries(branch), handle.model.entries(branch), []
        self.set_branch(handle, "main", place, ANY)
        self.trim(handle)
        if pruning:
            self.prune(handle.store, None)
        self.extend(handle, ["usurper"] * 7, "main", "message", ANY)
        try:
            read.extend(reader)
        except ConflictError:
            assert pruning
            expected = expected[: len(read)]
            self.reached["entries", "pruned-meanwhile"] += 1
        assert read == expected

    @with_a_handle
    @rule(
        handle=writers,
        branch=st.none() | branches,
        place=places,
        end=places,
        kind=st.none() | kinds,
        reverse=st.booleans(),
    )
    def read(self, handle, branch, place, end, kind, reverse):
        id = self.entry_at(place, handle, branch)
        self.both("entry", handle, lambda session: session.entry(id or "x"))
        for last in None, 0, 1, 3:
            options = {"last": last, "after": id, "kind": kind, "reverse": reverse}
            self.both("entries", handle, lambda session, options=options: session.entries(branch, **options))
            options |= {"before": self.entry_at(end, handle, branch), "after": None if last == 1 else id}
            self.both("entries", handle, lambda session, options=options: session.entries(branch, **options))
        self.both("count", handle, lambda session: session.count(branch or "main"))

    # After every step

    @invariant()
    def every_session_reads_back_its_own_history(self):
        def histories(db):
            for session in db.list(dead=True):
                tips = session.branches()
                yield [tips, [list(session.entries(branch)) for branch in [None, *sorted(tips)]]]
                yield [session.count(), session.size()]

        self.compare(self.usable(self.stores)[0], histories)

    @invariant()
    def the_view_shows_what_is_committed(self):
        rows = self.onlooker.execute(
            "SELECT id, entry_id, parent_id, kind, data, bytes FROM v_entries ORDER BY id, seq"
        )
        shown = [(*names, bytes(blob) if text is None else json.loads(text)) for *names, text, blob in rows]
        committed = [*self.world.savepoints, self.world.state][0]
        expected = [
            (id, entry.id, entry.parent, entry.kind, entry.data)
            for (_, id), row in sorted(committed.rows.items())
            for entry in row.history.entries.values()
        ]
        assert repr(shown) == repr(expected)

    @invariant()
    def only_a_prune_frees_entries(self):
        for store in self.stores:
            assert store.real.stats().entries == len(store.model.state.appends)
