"""The log of a `Session`: immutable entries in a tree, and branches that name its tips."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sessiondb import arguments, values
from sessiondb.core import following, tool_rules
from sessiondb.core.admission import Admission
from sessiondb.core.handle import Handle, Write
from sessiondb.core.history import changes, reading, tree
from sessiondb.core.history.finding import Finder
from sessiondb.core.labelling import TOOL
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError, ExistsError, InvalidInputError
from sessiondb.records import ANY, Entry, Unconditional, to_datetime
from sessiondb.rows import branches, runs, sessions
from sessiondb.rows.entries import NewEntry
from sessiondb.rows.sessions import Head
from sessiondb.system.lazy import cached_property

IfTip = str | Unconditional | None


class Log(Handle):
    """The part of `Session` that reads and writes its log.

    With `if_tip`, a write raises `ConflictError` unless the branch ends at that entry; None means that it is empty.
    """

    def append(
        self,
        data: Any,
        *,
        branch: str = "main",
        kind: str = "message",
        id: str | None = None,
        exist_ok: bool = False,
        if_tip: IfTip = ANY,
    ) -> Entry:
        """Add an entry, JSON or bytes, at the end of a branch, which is created if need be.

        Raises `ExistsError` if the session has that `id`. With `exist_ok`, an entry that is already on this branch is
        returned instead, and nothing moves.
        """
        branch, kind, if_tip = _destination(branch, kind, if_tip)
        admission = self._admit_names(branch, kind)
        if id is not None:
            id = new_id = arguments.id(id, "entry id")
            admission.name(id, "the entry id", lambda tx: self._finder.find(tx, new_id))
        batch = [(id, admission.value(data, "data"))]
        if self._row.protocol:
            tool_rules.require_appendable(self._row, branch, (data,))

        def work(write: Write) -> Entry | tuple[str | None, NewEntry]:
            if id is not None and (key := self._finder.find(write.tx, id)):
                if exist_ok and tree.is_on_path(write.tx, key, write.head.tip):
                    return reading.to_entry(reading.read_one(write.tx, key), self._name)
                elsewhere = f", not on branch {branch!r}" if exist_ok else ""
                raise ExistsError(f"session {self._name} has an entry {id!r} already{elsewhere}; choose another id")
            return write.head.tip_id, self._append(write, branch, kind, batch, if_tip)[0]

        done = self._write(work, admission, branch)
        return done if isinstance(done, Entry) else _as_entry(*done)  # decoded once others can write again

    def extend(
        self, items: Iterable[Any], *, branch: str = "main", kind: str = "message", if_tip: IfTip = ANY
    ) -> list[Entry]:
        """Append several entries, all or none."""
        branch, kind, if_tip = _destination(branch, kind, if_tip)
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise InvalidInputError(f"items must be a list of values, not {type(items).__name__}; append() takes one")
        admission = self._admit_names(branch, kind)
        items = list(items)
        batch = [(None, admission.value(item, f"items[{index}]")) for index, item in enumerate(items)]
        tool_rules.require_appendable(self._row, branch, items)

        def work(write: Write) -> tuple[str | None, list[NewEntry]]:
            return write.head.tip_id, self._append(write, branch, kind, batch, if_tip)

        parent, added = self._write(work, admission, branch)
        return list(map(_as_entry, [parent] + [entry.id for entry in added], added))

    def entries(
        self,
        branch: str | None = "main",
        *,
        last: int | None = None,
        after: str | None = None,
        kind: str | None = None,
        reverse: bool = False,
        before: str | None = None,
    ) -> Iterator[Entry]:
        """A branch's entries, oldest first; with `branch=None`, all the session's in the order they were appended.

        `after` and `before` keep those later and earlier than an entry, `kind` those of a kind, and `last` the newest
        so many of what is left. `reverse` yields them newest first. It streams, and holds no transaction between steps.
        """
        query = reading.Query(
            arguments.optional_id(branch, "branch name"),
            arguments.optional_count(last, "last"),
            arguments.optional_id(after, "after"),
            arguments.optional_id(kind, "kind"),
            reverse,
            arguments.optional_id(before, "before"),
        )
        return reading.Reader(self._read, self._key, self._name, query, self._finder).stream()

    def follow(
        self, branch: str = "main", *, after: str | None = None, timeout: float | None = None
    ) -> Iterator[Entry]:
        """A branch's entries past `after`, then each new one as it commits, until `timeout` seconds pass with none.

        After a rewind it goes on from where the new path parts, which an entry's `parent` shows. It skips nothing that
        stays on the branch, and repeats nothing. It does not refresh the handle.
        """
        follower = following.Follower(self, branch, after, timeout)
        follower.start()
        return following.follow(follower)

    def wait(self, timeout: float | None = None) -> bool:
        """Refresh and return True once anyone else has written or labelled the session since this handle read it.

        False if `timeout` seconds pass first. Writes through this handle do not count.
        """
        return following.wait(following.Waiter(self, timeout))

    def count(self, branch: str = "main") -> int:
        """How many entries a branch has, in constant time. 0 if there is no such branch."""
        branch = _branch_name(branch)
        tip = self._read(lambda tx: tree.tip_of(tx, self._key, branch)) or branches.NO_TIP
        return runs.depth_of(tip.key)

    def entry(self, id: str) -> Entry | None:
        id = arguments.id(id, "entry id")

        def work(tx: Transaction) -> Entry | None:
            key = self._finder.find(tx, id)
            return None if key is None else reading.to_entry(reading.read_one(tx, key), self._name)

        return self._read(work)

    def branches(self) -> dict[str, str | None]:
        """Each branch's name, and the id of its last entry."""
        return {name: tip.id for name, tip in self._read(lambda tx: branches.of_session(tx, self._key)).items()}

    def set_branch(self, name: str, at: str | None, *, if_tip: IfTip = ANY) -> None:
        """Create or move a branch, to any entry of the session or to None. No entry is erased."""
        name, at, if_tip = _branch_name(name), arguments.optional_id(at, "at"), _condition(if_tip)
        # Moving a branch stores no text, so that what is to be trimmed needs no policy.
        is_new = self._core.policy and not self._read(lambda tx: branches.find(tx, self._key, name))

        def work(write: Write) -> None:
            self._require_tip(name, write.head, if_tip)
            key = None if at is None else self._require_entry(write.tx, at)
            if key != write.head.tip or not branches.find(write.tx, self._key, name):
                changes.keep_loose(write.tx, self._key, write.head.tip)
                branches.put(write.tx, self._key, name, key)

        self._write(work, self._admit_names(name, None) if is_new else self._admission(), name)

    def delete_branch(self, name: str) -> bool:
        """Whether there was one. Its entries stay until `trim`."""
        name = _branch_name(name)

        def work(write: Write) -> bool:
            if tip := branches.find(write.tx, self._key, name):
                changes.keep_loose(write.tx, self._key, tip.key)
                branches.delete(write.tx, self._key, name)
            return tip is not None

        return self._write(work, branch=name)

    def trim(self) -> int:
        """Forget the entries that are on no branch, and return how many. Forks keep theirs; prune frees the rest."""

        def work(write: Write) -> int:
            self._note_unread(write)
            return changes.trim(write.tx, self._key)

        return self._write(work)

    def tail(self, last: int | None = None, *, branch: str = "main") -> dict[str, Any]:
        """The data of a branch's last entries by their ids, oldest first. It is one quick read."""
        branch, last = _branch_name(branch), arguments.optional_count(last, "last")

        def work(tx: Transaction) -> list[tuple[str, object]]:
            if (head := sessions.head(tx, self._row, branch)) is None:
                raise self._deleted()
            if head.tip is None and head.last_seq and branch != "main":
                branches.of_session(tx, self._key)  # which raises if the branch has gone missing
            return reading.tail(tx, head.tip, last)

        return reading.decoded(self._core.read(work, self._name, [sessions.head_query(self._name, branch)]), self._name)

    def pop(self, *, branch: str = "main", only_if: Callable[[Entry], object] | None = None) -> Entry | None:
        """Take a branch's last entry off it, and forget that unless something else leads to it.

        None, with no change, if the branch is empty or `only_if` is false of the entry. Other writers wait for that.
        """
        branch = _branch_name(branch)

        def work(write: Write) -> Entry | None:
            if write.head.tip is None:
                return None
            entry = reading.to_entry(reading.read_one(write.tx, write.head.tip), self._name)
            if only_if and not only_if(entry):
                return None
            self._note_unread(write, write.head.tip)
            changes.drop_tip(write.tx, write.head, branch)
            return entry

        return self._write(work, branch=branch)

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._key)

    def _note_unread(self, write: Write, tip: int | None = None) -> None:
        if self._known.labels is None or TOOL in self._known.labels:
            changes.note_unread(write.tx, write.head, write.revision, write.now, tip)

    def _append(self, write: Write, branch: str, kind: str, batch: changes.Batch, if_tip: IfTip) -> list[NewEntry]:
        self._require_tip(branch, write.head, if_tip)
        write.appended = len(batch)
        return changes.append(write.tx, write.head, branch, kind, write.now, batch) if batch else []

    def _admit_names(self, branch: str, kind: str | None) -> Admission:
        admission = self._admission()
        if branch != "main":  # the defaults are the store's own words
            admission.name(branch, "the branch name", lambda tx: branches.find(tx, self._key, branch))
        if kind != "message":
            admission.name(kind, "the kind", lambda tx: False)
        return admission

    def _require_entry(self, tx: Transaction, id: str) -> int:
        key = self._finder.find(tx, id)
        if key is None:
            raise reading.no_entry(self._name, id)
        return key

    def _require_tip(self, branch: str, head: Head, expected: IfTip) -> None:
        if head.tip is not None and head.tip_id is None:
            raise tree.broken()
        if expected is not ANY and head.tip_id != expected:
            raise ConflictError(
                f"branch {branch!r} of {self._name} ends at {head.tip_id!r}, not {expected!r}; read it again and retry",
                expected,
                head.tip_id,
            )


def _as_entry(parent: str | None, added: NewEntry) -> Entry:
    return Entry(added.id, parent, added.kind, values.decode(added.stored), to_datetime(added.created_at))


def _destination(branch: object, kind: object, if_tip: object) -> tuple[str, str, IfTip]:
    return arguments.id(branch, "branch name"), arguments.id(kind, "kind"), _condition(if_tip)


def _branch_name(value: object) -> str:
    return arguments.id(value, "branch name")


def _condition(if_tip: object) -> IfTip:
    return ANY if if_tip is ANY else arguments.optional_id(if_tip, "if_tip")
