"""LangGraph's `SqliteSaver` database. Telling one needs no extra; reading it does."""

from sessiondb.transfer.importing.databases import Database, DatabaseFormat
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.report import BadInput

_KEY = ("thread_id", "checkpoint_ns", "checkpoint_id")


def _tables(database: Database) -> list[str]:
    if database.has("checkpoints", *_KEY, "parent_checkpoint_id", "type", "checkpoint", "metadata") and database.has(
        "writes", *_KEY, "task_id", "idx", "channel", "type", "value"
    ):
        return ["checkpoints", "writes"]
    return []


def _load(job: Job, database: Database) -> None:
    try:
        from sessiondb.tools.langgraph.importer import reading
    except ImportError as error:
        raise BadInput(f"has LangGraph's threads, but {error}") from None
    reading.load(job, database)


FORMAT = DatabaseFormat(_tables, _load)
