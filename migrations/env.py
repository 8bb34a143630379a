"""Alembic's entry point, both for a store that migrates itself and for the `alembic` command."""

import os

import sqlalchemy as sa
from alembic import context
from alembic.util import CommandError

from sessiondb.engine.base import Settings
from sessiondb.engine.schema import metadata
from sessiondb.engine.sqlite.memory import MEMORY
from sessiondb.engine.target import lasting_engine, resolve_target
from sessiondb.errors import SessionDBError


def migrate(connection: sa.Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, transactional_ddl=True)
    context.run_migrations()


def migrate_named_store() -> None:
    """Through the engine, so that the command too takes the gate and leaves a backup."""
    location = resolve_target(
        context.get_x_argument(as_dictionary=True).get("db")
        or os.environ.get("SESSIONDB")
        or context.config.get_main_option("sqlalchemy.url")
    )
    if context.is_offline_mode() or location == MEMORY:
        raise CommandError("migrations run on a store: leave out --sql, and name one with -x db=PATH")
    engine = lasting_engine(location, Settings())
    engine.change_schema(migrate)
    engine.close()


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
else:
    try:
        migrate_named_store()
    except SessionDBError as error:
        raise CommandError(str(error)) from error
