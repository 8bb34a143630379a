"""Handles and their pages."""

from copy import deepcopy
from dataclasses import replace

from sessiondb import (
    ANY,
    ClaimLostError,
    ClosedError,
    ConflictError,
    ExistsError,
    InvalidInputError,
    NotFoundError,
    Page,
)
from tests.support.model.log import Log
from tests.support.model.world import View, changed_labels, stored_bytes, unique


class Session(Log):
    def __init__(self, store, name, row, token=None, *, owns_claim=False):
        self.store, self.name, self.token, self.owns_claim = store, name, token, owns_claim
        self.scope, self.id = name
        self.uid, self.created_at, self.protocol = row.uid, row.created_at, row.protocol
        self.pages = Pages(self)
        self.number = unique()
        # What is left of a handle when the transaction that made it rolls back. If that had written to the
        # session, the handle counts as out of date until it is refreshed.
        self.first_view = View.of(row)
        if store is store.world.writer and row.uid in store.world.uncommitted:
            self.see(self.first_view)
            self.first_view = replace(self.first_view, last_write=None, last_data_write=None)

    data = property(lambda self: self.view.data)
    owner = property(lambda self: self.view.owner)
    parent = property(lambda self: self.view.parent)
    labels = property(lambda self: self.view.labels)
    revision = property(lambda self: self.view.revision)
    updated_at = property(lambda self: self.view.updated_at)

    def refresh(self):
        self.see(View.of(self.readable()))

    def replace(self, data):
        row = self.writable()
        if row.last_data_write != self.view.last_data_write:
            raise ConflictError
        self.store_data(row, data)

    def update(self, changes):
        row = self.writable()
        self.store_data(row, row.data | changes)

    def modify(self, fn):
        row = self.writable()
        data = deepcopy(row.data)
        result = fn(data)
        if result is not None and data != row.data:
            raise InvalidInputError
        self.store_data(row, data if result is None else result)

    def label(self, changes):
        self.require_open()
        row = self.readable()
        before, row.labels = row.labels, changed_labels(row.labels, changes)
        self.see(replace(self.view, labels=row.labels))
        if row.labels != before:
            self.wrote(row, activity=False)

    def size(self):
        return stored_bytes([self.readable()])

    def delete(self):
        try:
            row = self.writable()
        except NotFoundError:
            return False
        if row.last_write != self.view.last_write:
            return False
        del self.store.state.rows[self.name]
        return True

    def fork(self, id, *, branch=None, at=None, labels=None):
        source, store, name = self.readable(), self.store, (self.scope, id)
        if store.visible(name) or store.standing(name) or name == self.name:
            raise ExistsError
        history, pages = deepcopy(source.history), source.pages
        if branch is not None or at is not None:
            if branch not in (None, *history.branches) or at not in (None, *history.entries):
                raise NotFoundError
            history, pages = history.with_only({branch or "main": at or history.branches[branch]}), {}
        row = store.insert(name, source.data, parent=self.id, protocol=self.protocol)
        row.family, row.labels = source.family, changed_labels(source.labels | {"pinned": None}, labels)
        row.history, row.pages = history, {key: page._replace(revision=1) for key, page in pages.items()}
        return Session(store, name, row, store.take(name, None), owns_claim=True)

    def close(self):
        self.store.state.closed.add(self.number)
        if self.owns_claim:
            self.store.release(self.token)

    # The rest is not API.

    @property
    def view(self):
        return self.store.state.views.get(self.number, self.first_view)

    def see(self, view):
        self.store.state.views[self.number] = view

    def readable(self):
        """Whether the owner lives does not matter to a handle, only whether the row is still there."""
        row = self.store.state.rows.get(self.name)
        if row is None or row.uid != self.uid:
            raise NotFoundError
        return row

    def require_open(self):
        if self.number in self.store.state.closed:
            raise ClosedError

    def writable(self):
        self.require_open()
        if self.token in self.store.state.unreleased:
            self.store.require_held(self.name, self.token)
            return self.readable()
        row = self.readable()
        self.store.require_unclaimed(self.name)
        if self.owns_claim:  # which a rollback has undone
            raise ClaimLostError
        return row

    def wrote(self, row, activity=True):
        """A handle that has missed another's write does not catch up by writing."""
        up_to_date = self.view.last_write == row.last_write
        row.revision += 1
        self.store.world.wrote(row, activity)
        is_activity = activity and all(self.store.world.touching)
        updated_at = row.updated_at if is_activity else self.updated_at
        last_write = row.last_write if up_to_date else None
        self.see(replace(self.view, revision=row.revision, updated_at=updated_at, last_write=last_write))

    def store_data(self, row, data):
        row.data, row.last_data_write = deepcopy(data), unique()
        self.see(replace(self.view, data=row.data, last_data_write=row.last_data_write))
        self.wrote(row)


class Pages:
    def __init__(self, session):
        self.session = session

    def read(self, name):
        return self.session.readable().pages.get(name)

    def scan(self):
        return [page for _, page in sorted(self.session.readable().pages.items())]

    def put(self, name, value, *, if_revision=ANY):
        row = self.session.writable()
        if if_revision not in (ANY, row.pages[name].revision if name in row.pages else None):
            raise ConflictError
        self.session.wrote(row)
        row.pages[name] = Page(name, deepcopy(value), row.revision)
        return row.pages[name]

    def delete(self, name, *, if_revision=ANY):
        row = self.session.writable()
        if name not in row.pages or if_revision not in (ANY, row.pages[name].revision):
            return False
        del row.pages[name]
        self.session.wrote(row)
        return True
