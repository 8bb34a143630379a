"""Runs Alembic on a SQLite connection, as one transaction."""

import sqlite3
from collections.abc import Callable

import sqlalchemy as sa

from sessiondb.engine import migrate, versions
from sessiondb.engine.sqlite.connection import SqliteConnection, translate
from sessiondb.engine.transaction import Row
from sessiondb.errors import CorruptError


def run(
    connection: SqliteConnection,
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
        with migrate.alembic.lock, engine.connect() as bound, bound.begin():
            # Without an explicit BEGIN the driver would commit each DDL statement by itself.
            connection.retrying("BEGIN IMMEDIATE", deadline)
            stamps, orphans = _stamps(connection), _orphans(connection)
            (alembic_run or migrate.upgrade)(bound)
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


def _stamps(connection: SqliteConnection) -> list[Row]:
    stamped = connection.query("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'")
    return connection.query(versions.READ_VERSION) if stamped else []


def _orphans(connection: SqliteConnection) -> int:
    return int(connection.query("SELECT count(*) FROM pragma_foreign_key_check")[0][0])
