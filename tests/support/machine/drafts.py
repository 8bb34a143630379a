"""Rules for drafts, and for the other writers that their saves have to reckon with."""

from copy import deepcopy

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from sessiondb import ConflictError, SaveReport
from tests.support.machine.base import Machine
from tests.support.machine.choices import (
    objects,
    one_of,
    outside_transactions,
    owners,
    page_names,
    page_values,
    stores,
)
from tests.support.model import SECRET

OUTCOMES = {
    "add": "ok ExistsError",
    "save": "ok ConflictError ClaimedError",
    "report": "nothing written deleted kept pruned",
    "conflict": "added gone data page owner overwritten",
    "merge": "both-kept",
    "dead owner": "added changed",
    "commit": "ok overtaken still-dirty",
    "reload": "None",
    "move": "ok",
    "redact": "under-a-draft",
    "end transaction": "commit rollback nested-rollback",
}

SCOPE, IDS = "p", ["a", "b"]
ids = st.sampled_from(IDS)
parts = st.sampled_from(["page", "data", "log", "label"])
overwrites = st.booleans()
drafts = one_of(lambda machine: machine.usable(machine.drafts))
prepared_saves = one_of(lambda machine: machine.usable(machine.prepared))
# A part of a session and its new value, or a page to delete, or the session as a whole.
edits = st.one_of(
    st.tuples(st.just("page"), st.tuples(page_names, page_values)),
    st.tuples(st.just("data"), objects),
    st.tuples(st.just("no page"), page_names),
    st.tuples(st.just("owner"), owners),
    st.tuples(st.just("count"), st.none()),
    st.tuples(st.just("delete"), st.none()),
    st.tuples(st.just("relaunch"), owners),
)

with_a_draft = precondition(lambda machine: machine.usable(machine.drafts))
with_a_prepared_save = precondition(lambda machine: machine.usable(machine.prepared))


def change(draft, id, part, value):
    with draft.edit():
        session = draft[id]
        match part:
            case "page":
                session.pages[value[0]] = deepcopy(value[1])
            case "no page":
                session.pages.pop(value, None)
            case "data":
                session.data = deepcopy(value)
            case "count":
                session.data["n"] = session.data.get("n", 0) + 1
            case "owner":
                session.owner = value


class DraftMachine(Machine):
    OUTCOMES = OUTCOMES
    STEPS = 40

    @initialize(owner=owners)
    def begin_with_two_drafts_of_the_same_sessions(self, owner):
        # No draft may touch the orphan in the other scope.
        self.both("create", self.stores[0], lambda db: db.create("a", scope="p/q", data={}, owner=self.owner.id))
        self.kill_owner(reaped=True)
        self.load(self.stores[0], None)
        for id, its_owner in zip(IDS, [None, owner], strict=True):
            self.add(self.drafts[0], id, {}, its_owner)
            self.edit(self.drafts[0], id, ("page", ("a", 0)))
        self.save(self.drafts[0], overwrite=False)
        self.load(self.stores[1], None)

    # In memory

    @rule(store=stores, only=st.sampled_from([None, ["a"], None, ["b", "a"]]))
    def load(self, store, only):
        self.both("draft", store, lambda db: db.draft(scope=SCOPE, ids=only))

    def within_reach(self, draft, id):
        return id if id in (draft.model.ids or IDS) else draft.model.ids[0]

    @with_a_draft
    @rule(draft=drafts, id=ids, content=objects, owner=owners)
    def add(self, draft, id, content, owner):
        self.both("add", draft, lambda d: d.add(self.within_reach(draft, id), content, owner=owner))

    @with_a_draft
    @rule(draft=drafts, id=ids, edit=edits)
    def edit(self, draft, id, edit):
        id, (part, value) = self.within_reach(draft, id), edit
        if id not in draft.model:
            self.add(draft, id, {"by": draft.label}, value if part in ("owner", "relaunch") else None)
        elif part in ("delete", "relaunch"):
            self.both("del", draft, lambda d: d.__delitem__(id))
            if part == "relaunch":
                self.add(draft, id, {}, value)
        else:
            self.both("edit", draft, lambda d: change(d, id, part, value))

    @with_a_draft
    @rule(draft=drafts, id=ids)
    def reload(self, draft, id):
        self.both("reload", draft, lambda d: d.reload(self.within_reach(draft, id)))

    # Saving

    @with_a_draft
    @rule(draft=drafts, overwrite=overwrites)
    def save(self, draft, overwrite):
        before = dict(draft.real)
        result = self.both("save", draft, lambda d: d.save(overwrite=overwrite))
        assert all(session is before[id] for id, session in draft.real.items())
        if isinstance(result, SaveReport):
            assert not draft.real.dirty
            self.reached.update(("report", field) for field, ids in result._asdict().items() if ids)
            self.reached["report", "nothing"] += not any(result)
        elif isinstance(result, ConflictError):
            self.reached["conflict", str(result)] += 1

    @with_a_draft
    @rule(draft=drafts, id=ids, edit=edits, overwrite=overwrites)
    def edit_and_save(self, draft, id, edit, overwrite):
        self.edit(draft, id, edit)
        self.save(draft, overwrite)

    @with_a_draft
    @rule(draft=drafts, store=stores, id=ids, ours=edits, theirs=edits, alike=st.booleans(), overwrite=overwrites)
    def be_second_to_save(self, draft, store, id, ours, theirs, alike, overwrite):
        self.catch_up(draft)
        before = self.revision_of(id)
        self.load(store, None)
        self.edit_and_save(self.drafts[0], id, ours if alike else theirs, overwrite=False)
        del self.drafts[0]
        self.edit_and_save(draft, id, ours, overwrite=False)
        if not draft.model.last_error:
            self.reached["merge", "both-kept"] += self.revision_of(id) == before + 2
        elif overwrite:
            self.save(draft, overwrite=True)
            self.reached["conflict", "overwritten"] += not draft.model.last_error

    @with_a_draft
    @rule(draft=drafts, store=stores, id=ids, overwrite=overwrites)
    def contest_every_part(self, draft, store, id, overwrite):
        for ours, theirs in [
            (("page", ("a", "ours")), ("page", ("B", "theirs"))),
            (("count", None), ("data", {"by": "them"})),
            (("no page", "a"), ("no page", "a")),
            (("no page", "B"), ("page", ("B", "theirs again"))),
            (("page", ("B", "ours")), ("no page", "B")),
            (("owner", self.owner.id), ("owner", self.other_owners[0])),
        ]:
            self.be_second_to_save(draft, store, id, ours, theirs, alike=False, overwrite=overwrite)
            self.every_store_shows_what_the_model_has()

    @with_a_draft
    @rule(draft=drafts, store=stores, id=ids, part=st.sampled_from(["page", "log", "label"]))
    def merge_then_delete(self, draft, store, id, part):
        """Saving over another's write is not seeing it."""
        self.catch_up(draft)
        self.write_through_a_handle(store, id, part, "B", "theirs")
        self.edit_and_save(draft, id, ("count", None), overwrite=False)
        self.edit_and_save(draft, id, ("delete", None), overwrite=False)

    @with_a_draft
    @rule(draft=drafts, store=stores, id=ids)
    def overwrite_with_a_dead_owner(self, draft, store, id):
        for how in "added", "changed":
            self.delete_by_name(store, id, relaunching=how == "changed", owner=None)
            self.catch_up(draft)
            self.edit(draft, id, ("owner", self.owner.id))
            self.kill_owner(reaped=True)
            self.load(store, None)
            self.edit_and_save(self.drafts[0], id, ("owner", self.owner.id), overwrite=False)
            del self.drafts[0]
            self.save(draft, overwrite=True)
            self.reached["dead owner", how] += id not in draft.model and self.revision_of(id) > 0

    def revision_of(self, id):
        row = self.world.state.rows.get((SCOPE, id))
        return row.revision if row else 0

    def catch_up(self, draft):
        """Or else most drafts would soon be stuck on an old conflict."""
        for id in IDS:
            self.reload(draft, id)

    @with_a_draft
    @rule(draft=drafts, id=ids, edit=edits, admitting=st.booleans())
    def edit_and_prepare(self, draft, id, edit, admitting):
        self.edit(draft, id, edit)
        self.both("prepare", draft, lambda d: d.prepare().admit() if admitting else d.prepare())

    @with_a_prepared_save
    @rule(prepared=prepared_saves, overwrite=overwrites)
    def commit_prepared(self, prepared, overwrite):
        draft = prepared.model.draft
        self.reached["commit", "overtaken"] += prepared.model.moment < draft.ledger.latest
        result = self.both("commit", prepared, lambda p: p.commit(overwrite=overwrite))
        self.reached["commit", "still-dirty"] += isinstance(result, SaveReport) and draft.dirty

    @with_a_draft
    @rule(
        draft=drafts,
        id=ids,
        three=st.tuples(edits, edits, edits),
        order=st.permutations(range(3)),
        together=st.booleans(),
    )
    def commit_in_any_order(self, draft, id, three, order, together):
        self.catch_up(draft)
        for edit in three:
            self.edit_and_prepare(draft, id, edit, admitting=True)
        if together:
            self.begin_transaction(draft.store, nested=False)
        for index in order:
            self.commit_prepared(self.prepared[2 - index], overwrite=False)
            self.every_draft_holds_what_the_model_does()
        if together:
            self.commit()

    @with_a_draft
    @rule(draft=drafts, id=ids, edit=edits, then=st.sampled_from([None, "reload", "load"]), rival=st.booleans())
    def save_again_after_a_rollback(self, draft, id, edit, then, rival):
        self.begin_transaction(draft.store, nested=False)
        self.edit_and_save(draft, id, edit, overwrite=True)
        if then == "reload":
            self.reload(draft, id)
        elif then == "load":
            self.load(draft.store, None)
            draft = self.drafts[0]
        self.roll_back()
        self.every_draft_holds_what_the_model_does()
        if rival:  # is given the revision that was rolled back
            self.write_through_a_handle(draft.store, id, "data", "a", None)
        self.edit_and_save(draft, id, ("count", None), overwrite=False)

    # Everybody else

    @rule(store=stores, id=ids, part=parts, page=page_names, value=page_values)
    def write_through_a_handle(self, store, id, part, page, value):
        if self.both("get", store, lambda db: db.get(id, scope=SCOPE)):
            writes = {
                "page": lambda session: session.pages.put(page, value),
                "data": lambda session: session.replace({"by": "a handle"}),
                "log": lambda session: session.append(value),
                "label": lambda session: session.label({page: repr(value)}),
            }
            self.both("write", self.handles[0], writes[part])
            self.compare(self.handles.pop(0), lambda session: session)

    @with_a_draft
    @rule(draft=drafts, store=stores, id=ids, edit=edits, back=st.booleans(), overwrite=overwrites)
    def move_from_under_a_draft(self, draft, store, id, edit, back, overwrite):
        self.catch_up(draft)
        self.both("delete by name", store, lambda db: db.delete(id, scope="away"))
        self.both("move", store, lambda db: db.move(id, scope=SCOPE, to_scope="away"))
        if back:
            self.both("move scope", store, lambda db: db.move_scope("away", SCOPE))
        self.edit_and_save(draft, id, edit, overwrite)

    @with_a_draft
    @rule(draft=drafts, store=stores, id=ids, in_data=st.booleans(), edit=edits)
    def redact_under_a_draft(self, draft, store, id, in_data, edit):
        """Its copy still has the text, and must not bring that back."""
        self.catch_up(draft)
        first, again = ({"k": SECRET, "n": n} for n in range(2))
        self.edit_and_save(draft, id, ("data", first) if in_data else ("page", ("a", first)), overwrite=False)
        self.reached["redact", "under-a-draft"] += bool(self.redact(store, SCOPE).changed)
        self.edit_and_save(draft, id, edit, overwrite=False)
        self.edit_and_save(draft, id, ("data", again) if in_data else ("page", ("a", again)), overwrite=False)

    @rule(store=stores, id=ids, relaunching=st.booleans(), owner=owners)
    def delete_by_name(self, store, id, relaunching, owner):
        self.both("delete by name", store, lambda db: db.delete(id, scope=SCOPE))
        if relaunching:
            self.both("create", store, lambda db: db.create(id, scope=SCOPE, data={}, owner=owner))

    @with_a_draft
    @rule(draft=drafts, store=stores, id=ids, edit=edits, overwrite=overwrites, dying=st.booleans())
    def save_while_a_store_holds_the_name(self, draft, store, id, edit, overwrite, dying):
        if isinstance(self.both("claim", store, lambda db: db.claim(id, scope=SCOPE)), Exception):
            return
        if dying:
            self.kill_owner(reaped=True)
        self.edit_and_save(draft, id, edit, overwrite)
        self.both("release", self.claims[0], lambda claim: claim.release())
        self.save(draft, overwrite)

    @outside_transactions
    @rule(id=ids)
    def let_another_process_claim_or_die(self, id):
        if self.holder:
            self.kill_holder()
        else:
            self.claim_from_another_process((SCOPE, id))

    # After every step

    @invariant()
    def every_draft_holds_what_the_model_does(self):
        for draft in self.drafts:
            self.compare(draft, lambda d: d)

    @invariant()
    def no_save_has_touched_a_log(self):
        self.compare(self.usable(self.stores)[0], lambda db: [list(s.entries(None)) for s in db.list(dead=True)])
