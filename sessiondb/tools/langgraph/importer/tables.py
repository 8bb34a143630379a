"""The tables of `SqliteSaver`, and of `PostgresSaver` and `PostgresStore`."""

from sessiondb.tools.langgraph.importer import reading  # isort: skip - first, for its error if the extra is missing

import itertools
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from langgraph.store.base import InvalidNamespaceError, Item

from sessiondb.errors import ClaimedError, InvalidInputError, RefusedError, VersionError
from sessiondb.records import to_datetime
from sessiondb.tools.langgraph.adapter import SessionDBStore
from sessiondb.tools.langgraph.adapter.namespace import Namespace, session_id
from sessiondb.tools.langgraph.importer.reading import SERDE, Checkpoint, Write
from sessiondb.transfer.importing.databases import Database
from sessiondb.transfer.importing.job import SERVER_SIZE, Job
from sessiondb.transfer.report import Unreadable, Updated

if TYPE_CHECKING:
    from sessiondb.transfer.importing.postgres import Server

_OF_CHECKPOINT = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_TASKS = "__pregel_tasks"
_MEMORIES = "memories"  # the scope in which a store looks by default
_ITEMS_PER_TRANSACTION = 100
# A row's xmin changes with each write to it, and says nothing of its content.
_STAMPS = """SELECT thread_id, count(*) || ' ' || sum(CAST(CAST(written AS text) AS bigint)) FROM (
    SELECT thread_id, xmin AS written FROM checkpoints UNION ALL SELECT thread_id, xmin FROM checkpoint_writes
) AS every GROUP BY 1 ORDER BY 1"""
_BLOBS = """SELECT b.channel, b.type, b.blob FROM checkpoints c
    CROSS JOIN jsonb_each_text(c.checkpoint -> 'channel_versions') v JOIN checkpoint_blobs b
    ON (b.thread_id, b.checkpoint_ns, b.channel, b.version) = (c.thread_id, c.checkpoint_ns, v.key, v.value)
    WHERE c.thread_id = ? AND c.checkpoint_ns = ? AND c.checkpoint_id = ? AND b.type <> 'empty'"""


class _SqliteRows:
    """A thread of `SqliteSaver`."""

    table, blob = "writes", "value"  # of writes

    def __init__(self, source: "Database | Server", thread: str, *, has_paths: bool) -> None:
        self._source, self._thread, self._path = source, thread, "task_path" if has_paths else "''"

    def checkpoints(self) -> list[tuple[str, str]]:
        of = "SELECT checkpoint_id, checkpoint_ns FROM {} WHERE thread_id = ?".format
        found = self._source.rows(f"{of('checkpoints')} UNION {of(self.table)}", self._thread, self._thread)
        return sorted(found, key=lambda key: tuple(map(str, key)))

    def checkpoint(self, namespace: str, id: str) -> Checkpoint | None:
        sql = f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints WHERE {_OF_CHECKPOINT}"
        for parent, kind, blob, metadata in list(self._source.rows(sql, self._thread, namespace, id)):
            return Checkpoint(parent, SERDE.loads_typed((kind, blob)), json.loads(metadata or "{}"))
        return None

    def writes(self, namespace: str, id: str) -> list[Write]:
        sql = f"SELECT task_id, {self._path}, idx, channel, type, {self.blob} FROM {self.table} WHERE {_OF_CHECKPOINT}"
        rows = self._source.rows(f"{sql} ORDER BY 1, 3", self._thread, namespace, id)
        return [Write._make((*row[:4], SERDE.loads_typed(row[4:]))) for row in rows]

    def metadata(self) -> Iterable[Any]:
        sql = "SELECT checkpoint_id, CAST(metadata AS text) FROM checkpoints WHERE thread_id = ?"
        return (json.loads(text or "{}") for _, text in sorted(self._source.rows(sql, self._thread)))


class _PostgresRows(_SqliteRows):
    """A thread of `PostgresSaver`, whose checkpoints are JSON, with their larger values in a table of their own."""

    table, blob = "checkpoint_writes", "blob"

    def checkpoint(self, namespace: str, id: str) -> Checkpoint | None:
        sql = "SELECT parent_checkpoint_id, CAST(checkpoint AS text), CAST(metadata AS text) FROM checkpoints"
        for parent, text, metadata in self._source.rows(f"{sql} WHERE {_OF_CHECKPOINT}", self._thread, namespace, id):
            fields, blobs = json.loads(text), self._source.rows(_BLOBS, self._thread, namespace, id)
            values = {channel: SERDE.loads_typed((kind, blob)) for channel, kind, blob in blobs}
            fields["channel_values"] = (fields.get("channel_values") or {}) | values
            if fields["v"] < 4 and parent:  # it has its tasks only among its parent's writes
                writes = sorted(self.writes(namespace, parent), key=lambda write: (write.path, write.task, write.place))
                if tasks := [write.value for write in writes if write.channel == _TASKS]:
                    fields["channel_values"][_TASKS] = tasks
                    fields["channel_versions"][_TASKS] = max(fields["channel_versions"].values())
            return Checkpoint(parent, fields, json.loads(metadata))
        return None


def load_file(job: Job, database: Database) -> None:
    def add(id: str) -> None:
        rows = _SqliteRows(database, id, has_paths=database.has("writes", "task_path"))
        reading.add(job, id, rows, job.modified_at())

    sql = "SELECT DISTINCT thread_id FROM checkpoints UNION SELECT DISTINCT thread_id FROM writes"
    database.each_session(job, [id for (id,) in database.rows(sql)], "thread", add)


def load_threads(job: Job, server: "Server") -> None:
    with server.snapshot():
        stamps, has_paths = server.rows(_STAMPS), server.has("checkpoint_writes", "task_path")
    for done, (id, stamp) in enumerate(stamps):
        job.on_read(SERVER_SIZE * done // len(stamps))
        try:
            with server.snapshot():
                reading.add(job, id, _PostgresRows(server, id, has_paths=has_paths), datetime.now(UTC), stamp)
        except Unreadable:
            raise
        except InvalidInputError as error:
            job.fail(None, f"thread {job.quote(id)}: {error}")


def load_items(job: Job, server: "Server") -> None:
    with server.snapshot():
        prefixes, has_ttl = (
            server.rows("SELECT DISTINCT prefix FROM store ORDER BY 1"),
            server.has("store", "expires_at"),
        )
    for (prefix,) in prefixes:
        shown = job.mask.enter(_MEMORIES, session_id(path := tuple(prefix.split("."))))
        try:
            is_new = job.db.get(session_id(path), scope=_MEMORIES) is None
            with server.snapshot():
                has_gained = _load_namespace(job, server, path, has_ttl=has_ttl)
        except Unreadable:
            raise
        except (ClaimedError, InvalidInputError, InvalidNamespaceError, RefusedError, VersionError) as error:
            job.fail(None, f"namespace {job.quote(prefix)}: {job.mask.path(str(error))}")
        else:
            job.report.imported.append(shown if is_new else Updated(shown)) if has_gained else job.skip(shown)


def _load_namespace(job: Job, server: "Server", path: tuple[str, ...], *, has_ttl: bool) -> bool:
    time = "CAST(extract(epoch FROM {}) * 1000000 AS bigint)".format
    ttl = f"ttl_minutes, {time('expires_at')}" if has_ttl else "NULL, NULL"
    times = f"{time('coalesce(created_at, now())')}, {time('coalesce(updated_at, now())')}"
    store, session = SessionDBStore(job.db, scope=_MEMORIES), job.db.get(session_id(path), scope=_MEMORIES)
    known, has_gained = Namespace(session).updated() if session else {}, False
    rows = server.rows(f"SELECT key, {times}, {ttl} FROM store WHERE prefix = ?", prefix := ".".join(path))
    changed = (row for row in rows if row[4] or known.get(row[0]) != row[2])
    while batch := list(itertools.islice(changed, _ITEMS_PER_TRANSACTION)):
        sql = f"SELECT key, CAST(value AS text) FROM store WHERE prefix = ? AND key IN ({', '.join('?' * len(batch))})"
        values = dict(server.rows(sql, prefix, *(row[0] for row in batch)))
        with job.db.transaction(id=session_id(path), scope=_MEMORIES):
            for key, created, updated, minutes, expires_at in batch:
                made = {"created_at": to_datetime(created), "updated_at": to_datetime(updated)}
                item = Item(value=json.loads(values[key]), key=key, namespace=path, **made)
                try:
                    has_gained |= store._take(item, minutes, expires_at)
                except (InvalidInputError, RefusedError) as error:
                    job.fail(None, f"item {job.quote(key)} of namespace {job.quote(prefix)}: {error}")
    return has_gained
