"""The databases of LangGraph's own savers, and of `PostgresStore`. Telling one needs no extra; reading it does."""

from types import ModuleType
from typing import TYPE_CHECKING

from sessiondb.transfer.importing.databases import Database, DatabaseFormat
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.report import BadInput

if TYPE_CHECKING:
    from sessiondb.transfer.importing.postgres import Server

_KEY = ("thread_id", "checkpoint_ns", "checkpoint_id")


def _tables(database: Database) -> list[str]:
    if database.has("checkpoints", *_KEY, "parent_checkpoint_id", "type", "checkpoint", "metadata") and database.has(
        "writes", *_KEY, "task_id", "idx", "channel", "type", "value"
    ):
        return ["checkpoints", "writes"]
    return []


def _reader() -> ModuleType:
    try:
        from sessiondb.tools.langgraph.importer import tables
    except ImportError as error:
        raise BadInput(f"has LangGraph's threads, but {error}") from None
    return tables


def _load_server(job: Job, server: "Server") -> bool:
    with server.snapshot():
        has_threads = server.has("checkpoints", *_KEY, "checkpoint") and server.has("checkpoint_blobs", "blob")
        has_items = server.has("store", "prefix", "key", "value", "created_at", "updated_at")
    if has_threads:
        _reader().load_threads(job, server)
    if has_items:
        _reader().load_items(job, server)
    return has_threads or has_items


FORMAT = DatabaseFormat(_tables, lambda job, database: _reader().load_file(job, database), _load_server)
