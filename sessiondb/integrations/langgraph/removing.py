"""Deletes checkpoints, but for those from which a remaining one rebuilds a `DeltaChannel`."""

from collections.abc import Collection

from sessiondb.integrations.langgraph import layout
from sessiondb.integrations.langgraph.layout import Header
from sessiondb.integrations.langgraph.thread import Thread, filled

# LangGraph's own channels that are empty between steps, and are never rebuilt.
_PASSING = ("__start__", "__pregel_", "branch:", "join:", "start:")


def all_but_latest(thread: Thread) -> None:
    headers = list(thread.headers())
    latest = {header["namespace"]: header for header in reversed(headers)}
    _keep_only(thread, headers, list(latest.values()))


def runs(thread: Thread, run_ids: Collection[str]) -> None:
    def is_of_the_runs(header: Header) -> bool:
        run_id = thread.metadata(header).get("run_id")
        return run_id is not None and str(run_id) in run_ids

    headers = list(thread.headers())
    _keep_only(thread, headers, [header for header in headers if not is_of_the_runs(header)])


def _keep_only(thread: Thread, headers: list[Header], kept: list[Header]) -> None:
    doomed = {_place(header) for header in headers}.difference(map(_place, kept))
    # One whose parent is kept needs nothing that the parent does not.
    for header in [header for header in kept if (header["namespace"], header["parent"]) in doomed]:
        doomed.difference_update(map(_place, _needed_by(thread, header)))
    for namespace, id in doomed:
        # By checkpoint, as other writes may be waiting for one that is on its way.
        for name in [layout.checkpoint(namespace, id), *thread.pages.names(layout.writes(namespace, id))]:
            thread.pages.delete(name)
    if doomed:
        thread.sweep()


def _needed_by(thread: Thread, header: Header) -> list[Header]:
    """A delta channel has a version but no value. So has an `EphemeralValue`, for which this keeps too much."""
    empty = set(thread.versions(header)).difference(filled(header))
    line, needed = [], 0
    for ancestor, writes, seeded in thread.sources(header, (name for name in empty if not name.startswith(_PASSING))):
        line.append(ancestor)
        if writes or seeded:
            needed = len(line)
    return line[:needed]


def _place(header: Header) -> tuple[str, str]:
    return header["namespace"], header["id"]
