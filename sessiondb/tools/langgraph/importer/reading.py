"""Replays another saver's thread into `SessionDBSaver`, which alone knows how a thread is laid out.

The graph's objects stay packed all the way, so no class is imported and no code of the source's choosing runs.
"""

# First, for its error if the extra is missing.
from sessiondb.tools.langgraph.adapter import SessionDBSaver, layout  # isort: skip

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import ormsgpack
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from sessiondb.adapting.labels import set_labels
from sessiondb.errors import SessionDBError, VersionError
from sessiondb.tools.langgraph.adapter.thread import config_of
from sessiondb.tools.langgraph.copying import continues, diverged, set_times
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.parsing import time_or_none
from sessiondb.transfer.landing.intake import LeftAlone
from sessiondb.transfer.landing.sources import Source
from sessiondb.transfer.landing.staging import StagedSession
from sessiondb.transfer.report import BadInput


class _Packed(JsonPlusSerializer):
    """Leaves each object as the extension value that holds it, which packs again unchanged."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, blob = data
        if kind == "msgpack":
            return ormsgpack.unpackb(blob, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
        if kind in ("null", "bytes", "bytearray"):
            return super().loads_typed(data)
        if kind == "pickle":
            how = "is pickled"
        else:
            how = "is encrypted" if "+" in str(kind) else "was written by another serializer than the standard one"
        raise BadInput(f"it {how}, so only your own program can copy it, with `copy_threads`")


SERDE = _Packed()


class Checkpoint(NamedTuple):
    """A row of `checkpoints`, unpacked."""

    parent: str | None
    fields: Any
    metadata: Any


class Write(NamedTuple):
    """A row of `writes`, unpacked."""

    task: str
    path: str
    place: int  # among the task's writes; negative for a special one, such as an interrupt
    channel: str
    value: Any


class Rows(Protocol):
    """One thread in the source's tables."""

    def checkpoints(self) -> list[tuple[str, str]]:
        """The id and the namespace of each checkpoint, and of the writes of one that is missing. Ids sort by time."""

    def checkpoint(self, namespace: str, id: str) -> Checkpoint | None: ...
    def writes(self, namespace: str, id: str) -> list[Write]: ...
    def metadata(self) -> Iterable[Any]:
        """That of each checkpoint, the oldest first."""


def add(job: Job, id: str, rows: Rows, undated: datetime, stamp: str = "") -> None:
    """`undated` is the time of a thread that has none, and `stamp` changes when the thread does."""
    thread, source = _Thread(job, id, rows, undated), Source("langgraph", stamp=stamp and f"{stamp};{job.label_from}")
    job.add_through_api(source, id, layout.PROTOCOL, thread.copy, thread.is_stored, thread.catch_up)


class _Thread:
    """One thread of the source."""

    def __init__(self, job: Job, id: str, rows: Rows, undated: datetime) -> None:
        self._job, self._id, self._rows, self._undated = job, id, rows, undated
        self._saver = SessionDBSaver(job.db, scope=job.scope, serde=SERDE)
        self._checkpoint = functools.lru_cache(2)(rows.checkpoint)  # each is read again as the next one's parent

    def copy(self, staged: StagedSession) -> None:
        times: list[datetime] = []
        for id, namespace in self._rows.checkpoints():
            with self._reporting_damage(id):
                checkpoint = self._checkpoint(namespace, id)
                if checkpoint and (time := time_or_none(checkpoint.fields.get("ts"))):
                    times.append(time)
                staged.write_as_of(times[-1] if times else self._undated)
                if checkpoint:  # writes may have landed before their checkpoint, which a crash then lost
                    self._put(staged.id, namespace, checkpoint)
                self._put_writes(staged.id, namespace, id)
        self._label(staged.id)
        staged.publish(min(times, default=self._undated), max(times, default=self._undated))

    def catch_up(self) -> bool:
        """From the store's latest checkpoint on, so what a prune has removed there stays away."""
        ours, keys = self._stored("", None), self._rows.checkpoints()
        done = ours.checkpoint["id"] if ours else ""
        if ours and (done, "") not in keys:
            latest = next(
                filter(None, (self._checkpoint("", id) for id, namespace in keys[::-1] if not namespace)), None
            )
            if not latest or self.is_stored() or continues(latest.fields, ours.checkpoint, SERDE.dumps_typed):
                return self._label(self._id)
            if not continues(ours.checkpoint, latest.fields, SERDE.dumps_typed):
                raise LeftAlone(str(diverged(self._job.mask.name(self._id))))
        checkpoints, times = {(id, namespace) for id, namespace in keys if id >= done}, []
        for id, namespace in list(checkpoints):  # and their parents, whose writes may have come since
            with self._reporting_damage(id):
                if (checkpoint := self._checkpoint(namespace, id)) and checkpoint.parent:
                    checkpoints.add((checkpoint.parent, namespace))
        has_gained = False
        for id, namespace in sorted(checkpoints):
            with self._reporting_damage(id):
                before, checkpoint = self._stored(namespace, id), self._checkpoint(namespace, id)
                if checkpoint and (before or id >= done):
                    if not before:
                        self._put(self._id, namespace, checkpoint)
                    if not before or not self._has_writes(before):
                        self._put_writes(self._id, namespace, id)
                        has_gained = True
                    times.append(time_or_none(checkpoint.fields.get("ts")) or self._undated)
        if has_gained:
            set_times(self._job.db, self._job.scope, self._id, min(times), max(times))
        return self._label(self._id) or has_gained

    def is_stored(self) -> bool:
        """Whether the store has the latest checkpoint of each namespace, with its writes. Their ids are unique."""
        latest: dict[str, str] = {}
        for id, namespace in reversed(self._rows.checkpoints()):
            if namespace not in latest and self._checkpoint(namespace, id):
                latest[namespace] = id
        try:
            return all((found := self._stored(*key)) and self._has_writes(found) for key in latest.items())
        except (BadInput, VersionError):  # pickled, or no thread
            return False

    def _stored(self, namespace: str, id: str | None) -> CheckpointTuple | None:
        return self._saver.get_tuple(config_of(self._id, namespace, id))

    def _has_writes(self, stored: CheckpointTuple) -> bool:
        """Only special ones, such as interrupts, are ever replaced."""

        def key(task: str, channel: str, value: Any) -> object:
            return task, channel, channel in WRITES_IDX_MAP and SERDE.dumps_typed(value)

        writes = self._rows.writes(stored.config["configurable"]["checkpoint_ns"], stored.checkpoint["id"])
        theirs = {key(write.task, write.channel, write.value) for write in writes}
        return theirs <= set(itertools.starmap(key, stored.pending_writes or ()))

    def _put(self, thread: str, namespace: str, checkpoint: Checkpoint) -> None:
        parent = self._checkpoint(namespace, checkpoint.parent) if checkpoint.parent else None
        before, after = _channels(parent.fields) if parent else {}, _channels(checkpoint.fields)
        new_versions = {name: state[0] for name, state in after.items() if before.get(name) != state}
        config = config_of(thread, namespace, checkpoint.parent)
        self._saver.put(config, checkpoint.fields, checkpoint.metadata, new_versions)

    def _put_writes(self, thread: str, namespace: str, id: str) -> None:
        for task, path, batch in _calls(self._rows.writes(namespace, id)):
            self._saver.put_writes(config_of(thread, namespace, id), batch, task, path)

    def _label(self, thread: str) -> bool:
        """Each label takes its key's first value, unless it is set already. Returns whether any was new."""
        job, labels = self._job, {}
        with self._reporting_damage(self._id):
            every = list(self._rows.metadata()) if job.label_from else []
            for key in job.label_from:
                named = list(dict.fromkeys(str(each[key]) for each in every if each.get(key) is not None))
                labels.update({key: named[0]} if named else {})
                if len(named) != 1:
                    what = "several values, and has the first for a label" if named else "no value, so label it by hand"
                    job.warn(None, f"for {job.quote(key)}, thread {job.quote(self._id)} names {what}")
        if not labels:
            return False
        with job.db.transaction(id=thread, scope=job.scope, touch=False):
            session = job.db.get(thread, scope=job.scope)
            if new := session and {key: value for key, value in labels.items() if key not in session.labels}:
                assert session is not None
                set_labels(session, new)
        return bool(new)

    @contextlib.contextmanager
    def _reporting_damage(self, id: str) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            if isinstance(error, SessionDBError):
                raise
            raise BadInput(f"checkpoint {self._job.quote(str(id))} is damaged") from error


def _channels(checkpoint: Any) -> dict[str, tuple[Any, object]]:
    """Each one's version and packed value. A node may change a value in place, which gives it no new version."""
    versions, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    return {
        name: (versions.get(name), SERDE.dumps_typed(values[name]) if name in values else None)
        for name in versions.keys() | values.keys()
    }


def _calls(writes: list[Write]) -> Iterator[tuple[str, str, list[tuple[str, Any]]]]:
    """The calls to `put_writes` that give each write its place and path.

    A write's place is its index in the call, where special ones may have stood before it. Of two ordinary writes to
    one place the first stays, and of two special ones the last.
    """
    for task, of_task in itertools.groupby(writes, lambda write: write.task):
        special: list[Write] = []
        calls: list[tuple[str, list[Write]]] = []
        for write in of_task:
            if write.place < 0:
                special.append(write)
                continue
            if not calls or calls[-1][0] != write.path:
                calls.append((write.path, list(calls[-1][1]) if calls else []))
            batch = calls[-1][1]
            batch += [*special[:1] * min(write.place - len(batch), len(special)), write]
        for path, batch in [*calls, *((write.path, [write]) for write in special)]:
            yield task, path, [(write.channel, write.value) for write in batch]
