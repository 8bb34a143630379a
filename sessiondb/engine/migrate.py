"""Runs Alembic on a connection, as one transaction. Imported only when a schema has to change."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from sessiondb.engine import versions
from sessiondb.engine.sqlite.connection import Connection, Row, translate
from sessiondb.errors import CorruptError
from sessiondb.system import atfork
from sessiondb.system.mutex import Mutex


class _OneAtATime(atfork.ForkAware):
    """Alembic keeps its context in module globals, so it is not thread-safe even on separate databases."""

    lock = Mutex()

    def after_fork(self) -> None:
        self.lock = Mutex()


alembic = _OneAtATime()


def scripts_folder() -> Path:
    """Inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "migrations"
    return inside if inside.is_dir() else package.parent / "migrations"


def run(
    connection: Connection,
    deadline: float,
    alembic_run: Callable[[sa.Connection], None] | None,
    back_up: Callable[[], object],
) -> None:
    """Call inside the gate. If the version moves, `back_up` is called while others still see the old one."""
    # Rebuilding a table with foreign keys on deletes its children. The pragma does nothing after BEGIN.
    connection.execute("PRAGMA foreign_keys=OFF")
    try:
        # The connection is ours, so this engine is never disposed of.
        engine = sa.create_engine("sqlite://", creator=lambda: connection.driver, poolclass=sa.StaticPool)
        with alembic.lock, engine.connect() as bound, bound.begin():
            # Without an explicit BEGIN the driver would commit each DDL statement by itself.
            connection.patiently("BEGIN IMMEDIATE", deadline)
            stamps, orphans = _stamps(connection), _orphans(connection)
            (alembic_run or upgrade)(bound)
            if _orphans(connection) > orphans:  # rows deleted by hand may have left some before
                raise CorruptError(f"migrating {connection.location!r} would orphan rows, so it was left as is")
            if _stamps(connection) != stamps:
                back_up()
    except sa.exc.DBAPIError as error:
        assert isinstance(error.orig, sqlite3.Error)
        raise translate(error.orig, connection.location) from error.orig
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        connection.execute("PRAGMA foreign_keys=ON")


def upgrade(bound: sa.Connection) -> None:
    config = Config(attributes={"connection": bound})
    config.set_main_option("script_location", str(scripts_folder()).replace("%", "%%"))
    command.upgrade(config, versions.HEAD)


def _stamps(connection: Connection) -> list[Row]:
    stamped = connection.query("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'")
    return connection.query(versions.READ_VERSION) if stamped else []


def _orphans(connection: Connection) -> int:
    return int(connection.query("SELECT count(*) FROM pragma_foreign_key_check")[0][0])
