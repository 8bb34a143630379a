"""Drafts and their saves."""

import json
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace

from sessiondb import ConflictError, ExistsError, Page, ProcessId, SaveReport, SessionDBError
from tests.support.model.world import unique


@dataclass
class DraftSession:
    data: dict
    pages: dict
    owner: ProcessId | None
    life: int = field(default_factory=unique)  # deleting a name and adding it again begins another


@dataclass(frozen=True)
class Base:
    """A session as the draft last loaded or saved it. A write of None is one that matches nothing stored."""

    content: DraftSession
    uid: int
    last_write: int | None
    last_data_write: int | None
    page_revisions: dict[str, int]

    def __deepcopy__(self, memo):
        return self  # it never changes

    def out_of_date(self):
        return Base(self.content, self.uid, None, None, dict.fromkeys(self.page_revisions, -1))


@dataclass
class Ledger:
    """What its saves have done to a draft. A rollback undoes that, but not the edits in its memory."""

    bases: dict[str, Base] = field(default_factory=dict)
    pruned: set[int] = field(default_factory=set)  # lives
    latest: int = -1  # the moment of the newest save or reload that has taken effect
    changes_saved: int = 0


class Draft:
    def __init__(self, store, scope, ids):
        self.store, self.world, self.scope, self.ids = store, store.world, scope, ids
        self.number = unique()
        self.memory, self.changes, self.last_error = {}, 0, None
        for state in self.world.state, *self.world.savepoints:
            state.ledgers[self.number] = Ledger()
        for id in [id for (_, id), _ in store.newest_first(scope)] if ids is None else ids:
            self.load(id)

    @property
    def dirty(self):
        sessions = dict(self.items())
        return bool(self.removed(sessions) or self.changed(sessions))

    @property
    def pending(self):
        return self.changes - self.ledger.changes_saved

    def items(self):
        return [(id, session) for id, session in self.memory.items() if session.life not in self.ledger.pruned]

    def __contains__(self, id):
        return id in dict(self.items())

    def __getitem__(self, id):
        return dict(self.items())[id]

    def __delitem__(self, id):
        with self.edit():
            del self.memory[id]

    def add(self, id, data, *, owner=None):
        if id in self:
            raise ExistsError
        with self.edit():
            self.memory[id] = DraftSession(deepcopy(data), {}, owner)
        return self[id]

    @contextmanager
    def edit(self):
        yield
        self.changes += 1

    def reload(self, id):
        self.load(id)
        if not self.dirty:
            self.ledger.changes_saved = self.changes

    def prepare(self):
        return Prepared(self)

    def save(self, *, overwrite=False):
        return self.prepare().commit(overwrite=overwrite)

    # The rest is not API.

    @property
    def ledger(self):
        return self.store.state.ledgers[self.number]

    def load(self, id):
        """No rollback undoes this. If the transaction had written to the session, it is out of date afterwards."""
        row, base, moment = self.store.visible((self.scope, id)), None, unique()
        if row:
            content = DraftSession(
                deepcopy(row.data), {p.name: deepcopy(p.value) for p in row.pages.values()}, row.owner
            )
            revisions = {page.name: page.revision for page in row.pages.values()}
            base = Base(content, row.uid, row.last_write, row.last_data_write, revisions)
            self.memory[id] = deepcopy(content)
        else:
            self.memory.pop(id, None)
        for state in self.world.state, *self.world.savepoints:
            ledger = state.ledgers[self.number]
            ledger.latest = moment
            ledger.bases.pop(id, None)
            if base:
                is_stale = state is not self.world.state and row.uid in self.world.uncommitted
                ledger.bases[id] = base.out_of_date() if is_stale else base

    def base_of(self, id, session):
        base = self.ledger.bases.get(id)
        return base if base and base.content.life == session.life else None

    def removed(self, sessions):
        return [id for id in self.ledger.bases if id not in sessions or not self.base_of(id, sessions[id])]

    def changed(self, sessions):
        def is_changed(base, new):
            old = base and base.content
            return (
                not old or old.owner != new.owner or differ(old.data, new.data) or changed_pages(old.pages, new.pages)
            )

        return [id for id, session in sessions.items() if is_changed(self.base_of(id, session), session)]


class Prepared:
    def __init__(self, draft):
        self.draft, self.sessions = draft, deepcopy(dict(draft.items()))
        self.moment, self.changes = unique(), draft.changes

    def admit(self):
        return self

    def commit(self, *, overwrite=False):
        draft, world = self.draft, self.draft.world
        if self.moment <= draft.ledger.latest:
            raise ConflictError  # but the draft has not failed to save, so `last_error` stays
        world.begin(draft.store)
        try:
            report = Merge(draft, overwrite).run(self.sessions)
        except SessionDBError as error:
            world.roll_back()
            draft.last_error = error
            raise
        world.commit()
        draft.ledger.latest, draft.ledger.changes_saved, draft.last_error = self.moment, self.changes, None
        return report


class Merge:
    """One save: the table in docs/how-to/drafts.md."""

    def __init__(self, draft, overwrite):
        self.draft, self.overwrite = draft, overwrite
        self.store, self.world, self.ledger, self.rows = draft.store, draft.world, draft.ledger, draft.store.state.rows
        self.report = SaveReport([], [], [], [])
        self.stillborn = []  # ids whose dead owner would have gone over somebody else's session

    def run(self, sessions):
        draft = self.draft
        sessions = {id: session for id, session in sessions.items() if session.life not in self.ledger.pruned}
        for id in draft.removed(sessions):
            self.remove(id, self.ledger.bases.pop(id))
        for id in draft.changed(sessions):
            if base := draft.base_of(id, sessions[id]):
                self.update(id, sessions[id], base)
            else:
                self.add(id, sessions[id])
        self.prune(sessions)
        return self.report

    def remove(self, id, base):
        name = self.draft.scope, id
        if name in self.rows and self.rows[name].last_write == base.last_write:
            self.store.require_unclaimed(name)
            del self.rows[name]
            self.report.deleted.append(id)
        elif name in self.rows:
            self.report.kept.append(id)

    def add(self, id, new):
        name = self.draft.scope, id
        theirs = self.store.visible(name)
        if theirs and not self.overwrite:
            raise ConflictError("added")
        if theirs and self.world.is_dead(new.owner):
            self.stillborn.append(id)
            return
        self.store.require_unclaimed(name)
        row = theirs or self.store.insert(name, {})
        row.revision += bool(theirs)
        row.owner = new.owner
        nothing = Base(DraftSession(None, {}, new.owner), row.uid, None if theirs else row.last_write, None, {})
        self.write(id, row, new, nothing)

    def update(self, id, new, base):
        name, old = (self.draft.scope, id), base.content
        row = self.rows.get(name)
        if row is None or row.uid != base.uid:
            raise ConflictError("gone")
        owner_is_contested = new.owner != old.owner and row.owner != old.owner
        if self.overwrite and owner_is_contested and self.world.is_dead(new.owner):
            self.stillborn.append(id)
            return
        if new.owner == old.owner and self.is_over(name):
            return
        self.store.require_unclaimed(name)
        if not self.overwrite:
            if owner_is_contested:
                raise ConflictError("owner")
            if differ(old.data, new.data) and row.last_data_write != base.last_data_write:
                raise ConflictError("data")
            for page in changed_pages(old.pages, new.pages):
                revision = row.pages[page].revision if page in row.pages else None
                both_deleted = page not in row.pages and page not in new.pages
                if revision != base.page_revisions.get(page) and not both_deleted:
                    raise ConflictError("page")
        row.revision += 1
        self.write(id, row, new, base)

    def write(self, id, row, new, base):
        old, revisions, undisturbed = base.content, dict(base.page_revisions), row.last_write == base.last_write
        self.world.wrote(row)
        if new.owner != old.owner:
            row.owner = new.owner
        if differ(old.data, new.data):
            row.data, row.last_data_write = deepcopy(new.data), unique()
            base = replace(base, last_data_write=row.last_data_write)
        for page in changed_pages(old.pages, new.pages):
            if page in new.pages:
                row.pages[page], revisions[page] = Page(page, deepcopy(new.pages[page]), row.revision), row.revision
            else:
                row.pages.pop(page, None)
                del revisions[page]
        last_write = row.last_write if undisturbed else None
        self.ledger.bases[id] = replace(base, content=new, last_write=last_write, page_revisions=revisions)
        self.report.written.append(id)

    def prune(self, sessions):
        draft, report = self.draft, self.report
        for scope, id in list(self.rows):
            if scope == draft.scope and (draft.ids is None or id in draft.ids) and self.is_over((scope, id)):
                del self.rows[scope, id]
                report.pruned.append(id)
        report.written[:] = [id for id in report.written if id not in report.pruned]
        # The dead leave the draft even if someone else was first to prune, replace or move them.
        stored = {(name, row.uid) for name, row in self.rows.items()}
        for id, session in sessions.items():
            is_dead = id in report.pruned or self.world.is_dead(session.owner)
            if id in self.stillborn or (is_dead and ((draft.scope, id), self.ledger.bases[id].uid) not in stored):
                self.ledger.pruned.add(session.life)
                self.ledger.bases.pop(id, None)

    def is_over(self, name):
        return self.world.is_dead(self.rows[name].owner) and not self.store.standing(name)


def differ(one, other):
    """As text, since to Python 1 equals True. The order of keys is no difference."""
    return json.dumps(one, sort_keys=True, default=list) != json.dumps(other, sort_keys=True, default=list)


def changed_pages(old, new):
    return [name for name in {**old, **new} if name not in old or name not in new or differ(old[name], new[name])]
