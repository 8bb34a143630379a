"""`Session`: a handle on one session."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sessiondb import arguments, values
from sessiondb.core import labelling, tool_rules
from sessiondb.core.admission import Admission
from sessiondb.core.handle import Write
from sessiondb.core.history import changes, tree
from sessiondb.core.lifecycle import find_visible, insert_session, name_to_lock, new_name, taken
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError, InvalidInputError, NotFoundError
from sessiondb.log import Log
from sessiondb.pages import Pages
from sessiondb.records import Hit, Message, Name, Usage
from sessiondb.rows import branches, entries, pages, sessions
from sessiondb.rows import labels as label_rows


class Session(Log):
    """A handle on one session, from `Store.open`, `create`, `get`, `list`, `latest`, `Claim.publish` or `fork`.

    Its attributes are as of when it was fetched, refreshed or last wrote; its pages and log are always current. It is
    bound to `uid`: once that session is deleted it raises `NotFoundError`, whatever has the name by then.
    """

    @property
    def pages(self) -> Pages:
        return Pages(self)  # not kept: a cycle would delay the end of a dropped handle's claim

    def replace(self, data: dict[str, Any]) -> None:
        """Store `data`. Raises `ConflictError` if another writer changed `data` since this handle read it."""
        expected, admission = self._known.data.revision, self._admission()
        text = admission.data(data)

        def work(write: Write) -> None:
            if (found := sessions.data_revision(write.tx, self._key)) != expected:
                raise ConflictError(
                    f"the data of {self._name} has changed since this handle read it; "
                    "refresh() and retry, or use update() or modify()",
                    expected,
                    found,
                )
            self._store_data(write, text)

        self._write(work, admission)

    def update(self, changes: Mapping[str, Any]) -> None:
        """Set top-level keys of the current data, and keep the others. None is a value like any other."""
        if not isinstance(changes, Mapping):
            raise InvalidInputError(f"changes must be a dict, not {type(changes).__name__}")
        self.modify(lambda data: data.update(changes))

    def modify(self, fn: Callable[[dict[str, Any]], dict[str, Any] | None]) -> None:
        """Call `fn` on the current data and store its result, or if that is None the data as `fn` left it.

        Other writers wait meanwhile, so keep `fn` short. If it raises, nothing is written. Nor is a result that looks
        like an accident, as that of `pop` or `setdefault`: it raises `InvalidInputError`.
        """

        def work() -> None:
            with self._core.transaction(self._name):  # which the calls that `fn` makes join
                # Read in a write, so that `fn` is not called for one that would be refused.
                stored = self._write(lambda write: sessions.read_data(write.tx, self._key).text)
                result = fn(data := self._decode(stored))
                if result is not None and result is not data:
                    _refuse_accident(result, data, self._decode(stored))
                admission = self._admission()
                text = admission.data(data if result is None else result)
                self._write(lambda write: self._store_data(write, text), admission)

        self._locked(work)

    def label(self, changes: Mapping[str, str | None]) -> None:
        """Set labels, or with None remove them. It needs no claim, and does not count as activity."""
        admission = self._admission()
        admitted = admission.labels(changes)

        def work(tx: Transaction) -> None:
            self._require_open()
            head = sessions.head(tx, self._row, None)
            if head is None:
                raise self._deleted()
            before = label_rows.of_session(tx, self._key)
            after = labelling.change(tx, self._key, before, admitted)
            labelling.keep_from_imports(tx, self._key, before, admitted)
            self._learn(tx, self._known._replace(labels=after))
            if after != before:
                self._record(Write(tx, head), None)

        self._locked(lambda: self._core.write(work, admission, self._name))

    def set_protocol(self, protocol: int) -> None:
        """Change `protocol`. Call it in the transaction that converts the contents."""
        protocol = arguments.count(protocol, "protocol")

        def work(write: Write) -> None:
            sessions.set_protocol(write.tx, self._key, protocol)
            self._learn(write.tx, self._known._replace(protocol=protocol))

        self._write(work)

    def size(self) -> int:
        """The bytes of its data, its pages and the entries that it sees, those shared with forks included."""

        def work(tx: Transaction) -> int:
            seen = tree.reach(tx, tree.all_tips(tx, self._key))
            return sessions.own_bytes(tx, self._key) + sum(entries.bytes_in(tx, *stretch) for stretch in seen)

        return self._read(work)

    def messages(self, branch: str = "main", *, asides: bool = False) -> Iterator[Message]:
        """A branch's conversation, in one form whatever tool wrote it. Like `entries`, it streams.

        With `asides`, also the tool's bookkeeping, the context that it injected and its second copies.
        """
        from sessiondb.core import viewing

        branch = arguments.id(branch, "branch name")
        with self._core.snapshot():
            view = self._read(lambda tx: viewing.tool_of(tx, self._key)).view
            current = view.current(self, branch)
            records = ((entry, entry.data) for entry in self.entries(branch)) if current is None else current
        return viewing.messages(view(), records, asides=asides)

    def search(self, text: str, *, limit: int | None = 20, exact: bool = False) -> list[Hit]:
        """As `Store.search`, but every value of this session that matches."""
        from sessiondb.search import finding
        from sessiondb.search.query import Query

        query, limit = Query(text, exact=exact), arguments.optional_count(limit, "limit")
        return finding.in_session(self._core, query, self._row, limit, self._require_exists)

    def usage(self, *, by: str | Iterable[str] = ()) -> list[Usage]:
        """As `Store.usage`, on all its branches. The calls that it has from a session that it forked count for that."""
        from sessiondb.usage import totals

        groups = totals.groups(by)
        return totals.warn_of_damage(self._read(lambda tx: totals.of_session(tx, self._row, groups))).rows()

    def delete(self) -> bool:
        """Compare-and-delete. False if anyone else has written since this handle was fetched or refreshed."""

        def work(tx: Transaction) -> bool:
            if self._check_claim(tx) is None:
                return False
            return sessions.delete(tx, self._row._replace(revision=self._known.undisturbed_revision))

        return self._locked(lambda: self._core.write(work, name=self._name))

    def fork(
        self,
        id: str | None = None,
        *,
        branch: str | None = None,
        at: str | None = None,
        labels: Mapping[str, str | None] | None = None,
    ) -> "Session":
        """A new session in this scope that shares this one's entries so far. It is claimed until it is closed.

        It gets `data`, the whole tree and a copy of the pages; or, with `branch` or `at`, `data` and the one path that
        ends at the entry `at`, else at the branch's tip. It gets the labels but for `pinned`, changed by `labels`.
        Afterwards neither sees the other's writes.
        """
        label_changes = {labelling.PINNED: None} | arguments.labels({} if labels is None else labels)
        id, at = arguments.optional_id(id), arguments.optional_id(at, "at")
        branch, core = arguments.optional_id(branch, "branch name"), self._core
        admission = self._admission()
        admission.session_name(id)

        def work(tx: Transaction) -> Session:
            if not (source := sessions.find_again(tx, self._row)):
                raise self._deleted()
            name = new_name(tx, self.scope) if id is None else Name(self.scope, id)
            if find_visible(tx, name):
                raise taken(name)
            core.claims.require_unreserved(tx, name)
            if name == self._name:  # free, as its owner is dead; but making way would delete what is to be forked
                raise taken(name)
            data = admission.data(self._decode(sessions.read_data(tx, self._key).text))
            row = insert_session(tx, name, data, owner=None, parent=self.id, protocol=source.protocol)
            inherited = {**label_rows.of_session(tx, self._key), **label_changes}
            kept = {name: value for name, value in inherited.items() if value is not None}
            labelling.change(tx, row.key, {}, admission.labels(kept))
            tool_rules.relabel(tx, row, name.id)
            if branch is None and at is None:
                changes.share_tree(tx, self._key, row.key)
                self._copy_pages(tx, row.key, admission)
            else:
                tool_rules.require_cuttable(source)
                changes.share_path(tx, self._key, row.key, branch or "main", self._fork_point(tx, branch, at))
            return Session(core, tx, row, claim=core.claims.take(tx, name, None), owns_claim=True)

        return core.write(work, admission, frozenset([self._name, name_to_lock(self.scope, id)]))

    def _require_exists(self, tx: Transaction) -> None:
        if not sessions.exists(tx, self._row):
            raise self._deleted()

    def _copy_pages(self, tx: Transaction, fork: int, admission: Admission) -> None:
        """Unlike the entries, which are shared, these are new values, and the policy may have tightened."""
        if not admission.changes_values:
            pages.copy_all(tx, self._key, fork)
            return
        for name in pages.names(tx, self._key, ""):
            row = pages.find(tx, self._key, name)
            assert row is not None
            pages.put(tx, fork, name, admission.page(self._key, name, self.pages._page(row).value), 1, row.updated_at)

    def _fork_point(self, tx: Transaction, branch: str | None, at: str | None) -> int | None:
        tip = branches.NO_TIP if branch is None else branches.find(tx, self._key, branch)
        if tip is None:
            raise NotFoundError(f"session {self._name} has no branch {branch!r}; branches() lists those it has")
        return tip.key if at is None else self._require_entry(tx, at)


def _refuse_accident(result: object, data: dict[str, Any], before: dict[str, Any]) -> None:
    """`data` is as the function given to `modify` left it, and `result` the other object that it returned."""
    if not values.same(before, data):
        cause = "changed the data in place, and returned another object"
    elif _holds(data, result):
        cause = "returned a part of the data"
    elif before and result == {}:
        cause = "returned an empty dict"
    else:
        return
    raise InvalidInputError(
        f"the function given to modify() {cause}, which would replace all of the data; nothing was written. "
        "Change the data in place and return None, or leave it as it is and return a new dict"
    )


def _holds(container: object, part: object) -> bool:
    """Whether that very dict is inside, at any depth."""
    items = container.values() if isinstance(container, dict) else container if isinstance(container, list) else ()
    return isinstance(part, dict) and any(item is part or _holds(item, part) for item in items)
