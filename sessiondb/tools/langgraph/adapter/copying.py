"""Copies threads between any two of LangGraph's savers, and items between any two of its stores.

A copy goes from the oldest checkpoint on, so the target's latest tells how far it has got.
"""

import itertools
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.store.base import BaseStore, Item

from sessiondb import ConflictError, InvalidInputError, SessionDBError
from sessiondb.tools.langgraph.adapter.saver import SessionDBSaver, ids_of
from sessiondb.tools.langgraph.adapter.store import SessionDBStore
from sessiondb.tools.langgraph.adapter.thread import TRANSIENT, config_of

T = TypeVar("T")
Saver = BaseCheckpointSaver[Any]


def copy_threads(source: Saver, target: Saver, ids: Iterable[object] | None = None) -> int:
    """Copy those threads, or all, with their branches and pending writes. Returns how many gained anything.

    Run it again to go on after a stop, or to catch up. It raises `ConflictError` for threads that have gone on in the
    target another way than in the source, once it has copied the others.
    """
    if not (isinstance(source, BaseCheckpointSaver) and isinstance(target, BaseCheckpointSaver)):
        raise InvalidInputError("copy_threads takes two of LangGraph's savers")
    copied, failures = 0, []
    for id in _thread_ids(source) if ids is None else ids_of(ids):
        try:
            copied += _copy_thread(source, target, id)
        except SessionDBError as error:
            error.add_note(f"Thread {id!r} was not copied whole.")
            failures.append((id, error))
    if failures:
        for id, other in failures[1:]:
            failures[0][1].add_note(f"Nor was {id!r}: {other}")
        raise failures[0][1]
    return copied


def copy_items(source: BaseStore, target: BaseStore) -> int:
    """Copy each item that the target lacks, or has in an older form. Returns how many there were."""
    if not (isinstance(source, BaseStore) and isinstance(target, BaseStore)):
        raise InvalidInputError("copy_items takes two of LangGraph's stores")
    copied = 0
    for path in _all(lambda limit: source.list_namespaces(limit=limit)):
        items = _all(lambda limit: source.search(path, limit=limit, refresh_ttl=False))  # noqa: B023 - called at once
        copied += sum(_copy_item(source, target, item) for item in items if tuple(item.namespace) == tuple(path))
    return copied


def diverged(id: str) -> ConflictError:
    return ConflictError(
        f"thread {id!r} has a latest checkpoint on each side that the other lacks, so it was left as it is; "
        "delete it in the target to copy it afresh"
    )


def _thread_ids(saver: Saver) -> list[str]:
    if isinstance(saver, SessionDBSaver):
        return [thread.id for thread in saver._threads(None)]
    return list(dict.fromkeys(found.config["configurable"]["thread_id"] for found in saver.list(None)))


def _copy_thread(source: Saver, target: Saver, id: str) -> bool:
    whole: RunnableConfig = {"configurable": {"thread_id": id}}
    theirs, ours = source.get_tuple(_root(id)), target.get_tuple(_root(id))
    done = ours.checkpoint["id"] if ours else ""
    if theirs is None or (ours and done == theirs.checkpoint["id"] and _is_over(theirs) and _is_over(ours)):
        return False
    if ours and done != theirs.checkpoint["id"] and not source.get_tuple(ours.config):
        if target.get_tuple(theirs.config):
            return False
        raise diverged(id)
    keys: set[tuple[str, str]] = set()
    times = [_time(theirs)]
    for found in source.list(whole):
        times.append(_time(found))
        if found.checkpoint["id"] >= done:  # with its parent, whose writes may have come since
            named = (config["configurable"] for config in (found.config, found.parent_config) if config)
            keys.update((each["checkpoint_id"], each.get("checkpoint_ns", "")) for each in named)
    has_gained, first_named = False, dict[str, Any]()
    for checkpoint_id, namespace in sorted(keys):
        if not (original := source.get_tuple(config := config_of(id, namespace, checkpoint_id))):
            continue
        copy = target.get_tuple(config) if ours else None
        if copy is None and checkpoint_id < done:  # it has been pruned there
            continue
        if copy is None:
            _put(target, original, first_named)
        if copy is None or _writes(copy) != _writes(original):
            _put_writes(target, config, original)
            has_gained = True
    if has_gained and isinstance(target, SessionDBSaver):
        target._set_times(id, min(times), max(times))
    return has_gained


def _root(id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": id, "checkpoint_ns": ""}}


def _is_over(latest: CheckpointTuple) -> bool:
    """Then no task or subgraph can add anything without a new checkpoint."""
    values = latest.checkpoint["channel_values"]
    waiting = (channel for channel in values if channel.startswith(TRANSIENT) and values[channel] not in ([], set()))
    return not latest.pending_writes and not any(waiting)


def _writes(found: CheckpointTuple) -> list[object]:
    """Only special ones, such as interrupts, are ever replaced."""
    writes = ((task, name, repr(value) * (name in WRITES_IDX_MAP)) for task, name, value in found.pending_writes or ())
    return [*sorted(writes)]


def _time(found: CheckpointTuple) -> datetime:
    return datetime.fromisoformat(found.checkpoint["ts"]).astimezone()


def _put(target: Saver, found: CheckpointTuple, first_named: dict[str, Any]) -> None:
    """A saver's labels take each key's first value in the checkpoints' metadata."""
    named, parent = found.config["configurable"], (found.parent_config or {}).get("configurable", {})
    config = config_of(named["thread_id"], named.get("checkpoint_ns", ""), parent.get("checkpoint_id"))
    if isinstance(target, SessionDBSaver):
        given = ((key, value) for key, value in found.metadata.items() if value is not None)
        config["metadata"] = {key: first_named.setdefault(key, value) for key, value in given}
    target.put(config, found.checkpoint, found.metadata, found.checkpoint["channel_versions"])


def _put_writes(target: Saver, config: RunnableConfig, found: CheckpointTuple) -> None:
    """No saver tells a task's path, by which it orders them, so each gets one that keeps its place."""
    for place, (task, writes) in enumerate(itertools.groupby(found.pending_writes or (), lambda write: write[0])):
        for _, alike in itertools.groupby(writes, lambda write: write[1] in WRITES_IDX_MAP):
            target.put_writes(config, [write[1:] for write in alike], task, f"{place:010}")


def _all(first: Callable[[int], list[T]]) -> list[T]:
    """Not by an offset, which misses items when several have the same time."""
    limit = 1000
    while len(found := first(limit)) >= limit:
        limit *= 8
    return found


def _copy_item(source: BaseStore, target: BaseStore, item: Item) -> bool:
    if isinstance(target, SessionDBStore):
        return target._take(item, (target.ttl_config or {}).get("default_ttl"))
    there = target.get(item.namespace, item.key, refresh_ttl=False)
    if there and (there.value == item.value or there.updated_at > item.updated_at):
        return False
    # The copy gets the time of its put, so a change before that would never count as newer.
    while True:
        target.put(item.namespace, item.key, item.value)
        now = source.get(item.namespace, item.key, refresh_ttl=False)
        if now is None or now.updated_at == item.updated_at:
            return True
        item = now
