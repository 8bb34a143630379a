"""A handle's calls on the log."""

from copy import deepcopy

from sessiondb import ANY, ConflictError, Entry, ExistsError, NotFoundError
from tests.support.model.world import unique


class Log:
    """The base of `Session`. A call that changes nothing is not a write."""

    def append(self, data, *, branch="main", kind="message", id=None, exist_ok=False, if_tip=ANY):
        history = self.writable().history
        if id in history.entries:
            if exist_ok and id in history.path(history.branches.get(branch)):
                return history.entries[id]
            raise ExistsError
        return self.add([(id, data)], branch, kind, if_tip)[0]

    def extend(self, items, *, branch="main", kind="message", if_tip=ANY):
        return self.add([(None, data) for data in items], branch, kind, if_tip)

    def entries(self, branch="main", *, last=None, after=None, before=None, kind=None, reverse=False):
        history = self.readable().history
        if branch not in (None, *history.branches):
            return []
        ids = list(history.entries) if branch is None else history.path(history.branches[branch])
        if not {after, before} <= {None, *ids}:
            raise NotFoundError
        ids = ids[ids.index(after) + 1 if after else None : ids.index(before) if before else None]
        newest_first = [history.entries[id] for id in reversed(ids) if kind in (None, history.entries[id].kind)][:last]
        return newest_first if reverse else newest_first[::-1]

    def count(self, branch="main"):
        return len(self.entries(branch))

    def entry(self, id):
        return self.readable().history.entries.get(id)

    def branches(self):
        return dict(self.readable().history.branches)

    def set_branch(self, name, at, *, if_tip=ANY):
        row = self.writable_at(name, if_tip)
        if at not in (None, *row.history.entries):
            raise NotFoundError
        if (name, at) not in row.history.branches.items():
            row.history.branches[name] = at
            self.wrote(row)

    def delete_branch(self, name):
        row = self.writable()
        if name not in row.history.branches:
            return False
        del row.history.branches[name]
        self.wrote(row)
        return True

    def trim(self):
        row = self.writable()
        before, row.history = row.history, row.history.with_only(row.history.branches)
        if forgotten := len(before.entries) - len(row.history.entries):
            self.wrote(row)
        return forgotten

    # The rest is not API.

    def writable_at(self, branch, if_tip):
        row = self.writable()
        if if_tip not in (ANY, row.history.branches.get(branch)):
            raise ConflictError
        return row

    def add(self, items, branch, kind, if_tip):
        row, world, added = self.writable_at(branch, if_tip), self.store.world, []
        history, generated = row.history, iter(world.generated_ids)
        for id, data in items:
            id = id or next(generated, "an id that the library did not give")
            assert id not in history.entries, f"the library generated {id} twice"
            added.append(Entry(id, history.branches.get(branch), kind, deepcopy(data), world.now()))
            history.entries[id], history.branches[branch], history.appends[id] = added[-1], id, unique()
            self.store.state.appends.add(history.appends[id])
        if added:
            self.wrote(row)
        return added
