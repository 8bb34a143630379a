"""Copies threads between any two of LangGraph's savers, and items between any two of its stores.

A copy goes from the oldest checkpoint on, so the target's latest tells how far it has got.
"""

import itertools
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, Checkpoint, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, Item

from sessiondb import ConflictError, InvalidInputError, Store
from sessiondb.adapting.access import Name, Scope
from sessiondb.adapting.labels import set_labels
from sessiondb.tools.langgraph.adapter.saver import SessionDBSaver, ids_of
from sessiondb.tools.langgraph.adapter.store import SessionDBStore
from sessiondb.tools.langgraph.adapter.thread import TRANSIENT, config_of

T = TypeVar("T")
Saver = BaseCheckpointSaver[Any]


def copy_threads(source: Saver, target: Saver, ids: Iterable[object] | None = None) -> int:
    """Copy those threads, or all, with their branches and pending writes. Returns how many gained anything.

    Run it again to go on after a stop, or to catch up. It raises the first failure once it has copied the others:
    `ConflictError` for a thread that has gone on in the target another way than in the source.
    """
    if not (isinstance(source, BaseCheckpointSaver) and isinstance(target, BaseCheckpointSaver)):
        raise InvalidInputError("copy_threads takes two of LangGraph's savers")
    every = _thread_ids(source) if ids is None else ids_of(ids)
    return _each(every, lambda id: f"thread {id!r}", lambda id: _copy_thread(source, target, id))


def copy_items(source: BaseStore, target: BaseStore) -> int:
    """Copy each item that the target lacks, or has in an older form. Returns how many there were.

    It raises the first failure once it has copied the others.
    """
    if not (isinstance(source, BaseStore) and isinstance(target, BaseStore)):
        raise InvalidInputError("copy_items takes two of LangGraph's stores")

    def items_in(path: tuple[str, ...]) -> Iterable[Item]:
        under = _all(lambda limit: source.search(path, limit=limit, refresh_ttl=False))
        return (item for item in under if tuple(item.namespace) == tuple(path))

    items = (item for path in _all(lambda limit: source.list_namespaces(limit=limit)) for item in items_in(path))
    return _each(items, lambda item: f"item {item.key!r:.80} of {item.namespace}", partial(_copy_item, source, target))


def continues(earlier: Checkpoint, later: Checkpoint, form: Callable[[Any], object] = lambda value: value) -> bool:
    """Whether the one's lists begin the other's, and some have grown. That tells where a prune has cut their link."""
    before = {name: value for name, value in earlier["channel_values"].items() if isinstance(value, list) and value}
    after = {name: value for name, value in later["channel_values"].items() if isinstance(value, list)}
    if later["id"] <= earlier["id"] or not before.keys() <= after.keys():
        return False
    is_kept = all(form(after[name][: len(items)]) == form(items) for name, items in before.items())
    return is_kept and any(len(after[name]) > len(items) for name, items in before.items())


def set_times(db: Store, scope: Scope, id: str, created_at: datetime, updated_at: datetime) -> None:
    """Give a copy its original's, so that retention and the order of a sidebar go on from where they were."""
    from sessiondb.transfer import loading

    name = db._name(scope, id)
    db._core.write(lambda tx: loading.backdate(tx, name, created_at, updated_at), name=name)


def diverged(id: str) -> ConflictError:
    return ConflictError(
        f"thread {id!r} has a latest checkpoint on each side that the other lacks, so it was left as it is; "
        "to take the source's, delete it in the target and give its id to `copy_threads`"
    )


def _each(things: Iterable[T], name: Callable[[T], str], copy: Callable[[T], bool]) -> int:
    """One that fails must not keep the rest from being copied, whichever library's error it is."""
    copied, first = 0, None
    for thing in things:
        try:
            copied += copy(thing)
        except Exception as error:
            first = first or error
            first.add_note(f"The {name(thing)} was not copied whole: {type(error).__name__}.")
    if first:
        raise first
    return copied


def _thread_ids(saver: Saver) -> list[str]:
    if isinstance(saver, SessionDBSaver):
        return [thread.id for thread in saver._threads(None)]
    return list(dict.fromkeys(found.config["configurable"]["thread_id"] for found in saver.list(None)))


def _copy_thread(source: Saver, target: Saver, id: str) -> bool:
    whole: RunnableConfig = {"configurable": {"thread_id": id}}
    theirs, ours = source.get_tuple(_root(id)), target.get_tuple(_root(id))
    done = ours.checkpoint["id"] if ours else ""
    if theirs is None:
        return False
    if ours and done != theirs.checkpoint["id"] and not source.get_tuple(ours.config):
        if target.get_tuple(theirs.config) or continues(theirs.checkpoint, ours.checkpoint):
            return False
        if not continues(ours.checkpoint, theirs.checkpoint):
            raise diverged(id)
    # First, so that a copy which is stopped is never anyone's to take.
    is_labelled = isinstance(target, SessionDBSaver) and _copy_labels(source, target, id)
    if ours and _is_over(theirs) and _is_over(ours) and _newest_id(source, whole) == done:
        return is_labelled
    keys: set[tuple[str, str]] = set()
    times = [_time(theirs)]
    for found in source.list(whole):
        times.append(_time(found))
        if found.checkpoint["id"] >= done:  # with its parent, whose writes may have come since
            named = (config["configurable"] for config in (found.config, found.parent_config) if config)
            keys.update((each["checkpoint_id"], each.get("checkpoint_ns", "")) for each in named)
    has_gained = False
    for checkpoint_id, namespace in sorted(keys):
        if not (original := source.get_tuple(config := config_of(id, namespace, checkpoint_id))):
            continue
        copy = target.get_tuple(config) if ours else None
        if copy is None and checkpoint_id < done:  # it has been pruned there
            continue
        if copy is None:
            _put(target, original)
        if copy is None or _writes(copy) != _writes(original):
            _put_writes(target, config, original)
            # A policy may have altered what differs, and will again.
            has_gained = has_gained or copy is None or _writes(copy) != _writes(target.get_tuple(config) or copy)
    if has_gained and isinstance(target, SessionDBSaver):
        set_times(target._db, target._scope, id, min(times), max(times))
    return has_gained or is_labelled


def _copy_labels(source: Saver, target: SessionDBSaver, id: str) -> bool:
    """Those of the source's session, or else for each of the target's keys its first value in the metadata."""
    session = target._db.get(id, scope=target._scope)
    has, labels = session.labels if session else {}, {}
    if isinstance(source, SessionDBSaver) and (thread := source._thread(id)):
        labels = dict(thread.session.labels)
    if missing := set(target._label_keys).difference(has, labels):
        every = {
            found.checkpoint["id"]: dict(found.metadata) for found in source.list({"configurable": {"thread_id": id}})
        }
        for _, metadata in sorted(every.items(), reverse=True):
            labels |= {key: str(metadata[key]) for key in missing if metadata.get(key) is not None}
    if labels.items() <= has.items():
        return False
    with target._db.transaction(id=id, scope=target._scope, touch=False):
        session = target._db.get(id, scope=target._scope) or target._create(Name(target._scope, id))
        session.label(dict.fromkeys(labels))  # as the source's may have been handed over
        set_labels(session, labels)
    return True


def _newest_id(saver: Saver, thread: RunnableConfig) -> str:
    """In any namespace. The saver in memory lists those one after another."""
    return max(
        found.checkpoint["id"] for found in saver.list(thread, limit=None if isinstance(saver, InMemorySaver) else 1)
    )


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


def _put(target: Saver, found: CheckpointTuple) -> None:
    named, parent = found.config["configurable"], (found.parent_config or {}).get("configurable", {})
    config = config_of(named["thread_id"], named.get("checkpoint_ns", ""), parent.get("checkpoint_id"))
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
