"""Deletes some of a thread's checkpoints, in short transactions that do not count as activity."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager

from sessiondb import ClaimedError, Store
from sessiondb.adapting.access import Name
from sessiondb.tools.langgraph.adapter import layout, upkeep
from sessiondb.tools.langgraph.adapter.layout import Header
from sessiondb.tools.langgraph.adapter.thread import TRANSIENT, Thread, filled

_PAGES_PER_TRANSACTION = 200

Open = Callable[[str], Thread | None]


class Pruning:
    """Of one thread, which `to_read` and `to_change` open by its id."""

    def __init__(self, db: Store, name: Name, to_read: Open, to_change: Open) -> None:
        self._db, self._name, self._to_read, self._to_change = db, name, to_read, to_change

    def keep_latest(self) -> None:
        self._delete_pages(_pages_before_latest)
        self._free_unused()  # even if there were none, in case an earlier prune was cut short

    def delete_runs(self, run_ids: Collection[str]) -> None:
        if self._delete_pages(lambda thread: _pages_of_runs(thread, run_ids)):
            self._free_unused()

    def _delete_pages(self, choose: Callable[[Thread], list[str]]) -> bool:
        """Those that `choose` names, a few at a time. False if it names none."""
        with self._db.snapshot():
            thread = self._to_read(self._name.id)
            if not (thread and (names := choose(thread))):
                return False
        while thread and names:
            left = thread.session.uid, thread.session.revision
            with self._transaction():
                if thread := self._to_change(self._name.id):
                    if (thread.session.uid, thread.session.revision) != left:  # a run has written meanwhile
                        names = choose(thread)
                    for name in names[:_PAGES_PER_TRANSACTION]:
                        thread.pages.delete(name)
            del names[:_PAGES_PER_TRANSACTION]
        return True

    def _free_unused(self) -> None:
        with self._transaction():
            if thread := self._to_change(self._name.id):
                upkeep.free_unused(thread)

    def _transaction(self) -> AbstractContextManager[None]:
        return self._db.transaction(id=self._name.id, scope=self._name.scope, touch=False)


def each_then_the_claimed(thread_ids: list[str], work: Callable[[str], object]) -> None:
    claimed: dict[str, ClaimedError] = {}
    for id in thread_ids:
        try:
            work(id)
        except ClaimedError as error:
            claimed[id] = error
    if claimed:
        first = next(iter(claimed.values()))
        raise ClaimedError(
            f"{first}; the other threads are done, and these are left: {', '.join(map(repr, claimed))}", first.holder
        )


def _pages_before_latest(thread: Thread) -> list[str]:
    """The pages to delete so that each namespace keeps its latest checkpoint, unless it is of a finished call."""
    headers = list(thread.headers())
    latest = {header["namespace"]: header for header in reversed(headers)}

    def is_over(header: Header) -> bool:
        """A subgraph's call has `:TASK` in its namespace. It ends when the graph leaves the step that began it."""
        began_at = thread.metadata(header).get("parents", {}).get("") if ":" in header["namespace"] else None
        return bool(began_at and "" in latest and began_at < latest[""]["id"])

    return _pages_of_others(thread, headers, [header for header in latest.values() if not is_over(header)])


def _pages_of_runs(thread: Thread, run_ids: Collection[str]) -> list[str]:
    def is_of_the_runs(header: Header) -> bool:
        run_id = thread.metadata(header).get("run_id")
        return run_id is not None and str(run_id) in run_ids

    headers = list(thread.headers())
    return _pages_of_others(thread, headers, [header for header in headers if not is_of_the_runs(header)])


def _pages_of_others(thread: Thread, headers: list[Header], kept: list[Header]) -> list[str]:
    """Those of the other checkpoints, except the ones from which a remaining one rebuilds a `DeltaChannel`.

    They are in an order in which deleting may stop anywhere: a checkpoint goes before its ancestors and its values.
    """
    doomed = set(map(_key, headers)).difference(map(_key, kept))
    remaining = list(kept)
    while remaining:
        header = remaining.pop()
        if (header["namespace"], header["parent"]) in doomed:  # else it needs nothing that the parent does not
            spared = _needed_by(thread, header)
            doomed.difference_update(map(_key, spared))
            remaining += spared  # they stay listed, so they must load whole too
    # Delete only these checkpoints' writes: others may belong to a checkpoint that is not stored yet.
    writes: dict[str, list[str]] = {}
    for name in thread.pages.names(layout.WRITES):
        writes.setdefault(name[: name.rindex("/") + 1], []).append(name)
    names = []
    for key in (key for key in map(_key, headers) if key in doomed):
        names += [*writes.get(layout.writes(*key), ()), layout.checkpoint(*key)]
    return names + thread.unused_values(header for header in headers if _key(header) not in doomed)


def _needed_by(thread: Thread, header: Header) -> list[Header]:
    """The ancestors that rebuild its delta channels."""
    counts = thread.counts(header)
    empty = {channel for channel in counts.keys() - filled(header) if not channel.startswith(TRANSIENT)}
    deltas = set(thread.metadata(header).get("counters_since_delta_snapshot", ()))
    ancestors, needed = [], 0
    for ancestor, writes, seeded in thread.delta_sources(header, empty):
        ancestors.append(ancestor)
        written = {write["channel"] for write in writes}
        # A channel that has a newer version though nothing wrote to it was emptied, as an `EphemeralValue` is.
        if written or any(c in deltas or thread.counts(ancestor).get(c) == counts[c] for c in seeded):
            needed = len(ancestors)
        deltas |= written
    return ancestors[:needed]


def _key(header: Header) -> tuple[str, str]:
    return header["namespace"], header["id"]
