"""Replays each thread of a `SqliteSaver` into `SessionDBSaver`, which alone knows how a thread is laid out.

The graph's objects stay packed all the way, so no class is imported and no code of the file's choosing runs.
"""

# First, for its error if the extra is missing.
from sessiondb.tools.langgraph.adapter import SessionDBSaver, layout  # isort: skip

import itertools
import json
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from sessiondb.errors import SessionDBError, VersionError
from sessiondb.transfer.importing.databases import Database
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.parsing import time_or_none
from sessiondb.transfer.landing.sources import Source
from sessiondb.transfer.landing.staging import StagedSession
from sessiondb.transfer.report import BadInput

_OF_CHECKPOINT = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_KEYS = " UNION ".join(
    f"SELECT checkpoint_id, checkpoint_ns FROM {table} WHERE thread_id = ?1" for table in ("checkpoints", "writes")
)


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
        raise BadInput(f"it {how}, so only your own program can copy it, with `list` and `put`")


_SERDE = _Packed()


class _Checkpoint(NamedTuple):
    """A row of `checkpoints`, unpacked."""

    parent: str | None
    fields: Any
    metadata: Any


class _Write(NamedTuple):
    """A row of `writes`, unpacked."""

    task: str
    path: str
    place: int  # among the task's writes; negative for a special one, such as an interrupt
    channel: str
    value: Any


def load(job: Job, database: Database) -> None:
    sql = "SELECT DISTINCT thread_id FROM checkpoints UNION SELECT DISTINCT thread_id FROM writes"
    database.each_session(job, [id for (id,) in database.rows(sql)], "thread", partial(_add, job, database))


def _add(job: Job, database: Database, id: str) -> None:
    thread = _Thread(job, database, id)
    job.add_through_api(Source("langgraph"), id, layout.PROTOCOL, thread.copy, thread.is_stored)


class _Thread:
    """One thread of the source."""

    def __init__(self, job: Job, database: Database, id: str) -> None:
        self._job, self._database, self._id = job, database, id
        self._saver = SessionDBSaver(job.db, scope=job.scope, serde=_SERDE)
        self._keys = list(database.rows(f"{_KEYS} ORDER BY 1, 2", id))  # (id, namespace); ids sort by time
        self._last: tuple[tuple[str, str], _Checkpoint | None] | None = None

    def copy(self, staged: StagedSession) -> None:
        times: list[datetime] = []
        for id, namespace in self._keys:
            try:
                checkpoint, writes = self._checkpoint(namespace, id), self._writes(namespace, id)
                if checkpoint and (time := time_or_none(checkpoint.fields.get("ts"))):
                    times.append(time)
                staged.write_as_of(times[-1] if times else self._job.modified_at())
                if checkpoint:  # writes may have landed before their checkpoint, which a crash then lost
                    self._put(staged.id, namespace, checkpoint)
                    self._last = (namespace, id), checkpoint
                for task, path, batch in _calls(writes):
                    self._saver.put_writes(_config(staged.id, namespace, id), batch, task, path)
            except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
                if isinstance(error, SessionDBError):
                    raise
                raise BadInput(f"checkpoint {self._job.quote(str(id))} is damaged") from error
        staged.publish(min(times, default=self._job.modified_at()), max(times, default=self._job.modified_at()))

    def is_stored(self) -> bool:
        """Whether the store has the latest checkpoint of each namespace, with its writes. Their ids are unique."""
        sql = "SELECT checkpoint_ns, max(checkpoint_id) FROM checkpoints WHERE thread_id = ? GROUP BY 1"
        for namespace, id in list(self._database.rows(sql, self._id)):
            try:
                stored = self._saver.get_tuple(_config(self._id, namespace, id))
            except (BadInput, VersionError):  # pickled, or no thread
                return False
            sql = f"SELECT task_id, channel FROM writes WHERE {_OF_CHECKPOINT}"
            writes = set(self._database.rows(sql, self._id, namespace, id))
            if stored is None or not writes <= {write[:2] for write in stored.pending_writes or ()}:
                return False
        return True

    def _put(self, thread: str, namespace: str, checkpoint: _Checkpoint) -> None:
        parent = self._checkpoint(namespace, checkpoint.parent) if checkpoint.parent else None
        before, after = _channels(parent.fields) if parent else {}, _channels(checkpoint.fields)
        new_versions = {name: state[0] for name, state in after.items() if before.get(name) != state}
        config = _config(thread, namespace, checkpoint.parent)
        self._saver.put(config, checkpoint.fields, checkpoint.metadata, new_versions)

    def _checkpoint(self, namespace: str, id: str) -> _Checkpoint | None:
        if self._last and self._last[0] == (namespace, id):
            return self._last[1]
        sql = f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints WHERE {_OF_CHECKPOINT}"
        for parent, kind, blob, metadata in list(self._database.rows(sql, self._id, namespace, id)):
            return _Checkpoint(parent, _SERDE.loads_typed((kind, blob)), json.loads(metadata or "{}"))
        return None

    def _writes(self, namespace: str, id: str) -> list[_Write]:
        path = "task_path" if self._database.has("writes", "task_path") else "''"
        sql = f"SELECT task_id, {path}, idx, channel, type, value FROM writes WHERE {_OF_CHECKPOINT} ORDER BY 1, 3"
        rows = self._database.rows(sql, self._id, namespace, id)
        return [_Write._make((*row[:4], _SERDE.loads_typed(row[4:]))) for row in rows]


def _channels(checkpoint: Any) -> dict[str, tuple[Any, object]]:
    """Each one's version and packed value. A node may change a value in place, which gives it no new version."""
    versions, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    return {
        name: (versions.get(name), _SERDE.dumps_typed(values[name]) if name in values else None)
        for name in versions.keys() | values.keys()
    }


def _calls(writes: list[_Write]) -> Iterator[tuple[str, str, list[tuple[str, Any]]]]:
    """The calls to `put_writes` that give each write its place and path.

    A write's place is its index in the call, where special ones may have stood before it. Of two ordinary writes to
    one place the first stays, and of two special ones the last.
    """
    for task, of_task in itertools.groupby(writes, lambda write: write.task):
        special: list[_Write] = []
        calls: list[tuple[str, list[_Write]]] = []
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


def _config(thread: str, namespace: str, id: str | None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}
