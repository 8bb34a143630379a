"""Runs Alembic inside a PostgreSQL transaction that holds the store's lock."""

from collections.abc import Callable

import sqlalchemy as sa

from sessiondb.engine import migrate
from sessiondb.engine.postgres.connection import PostgresConnection


def run(connection: PostgresConnection, schema: str, alembic_run: Callable[[sa.Connection], None] | None) -> None:
    # Asked first, as even IF NOT EXISTS needs a privilege that the owner of a schema made for them may lack.
    if not connection.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", [schema]):
        connection.execute(f'CREATE SCHEMA "{schema}"')
    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: connection.driver, poolclass=sa.StaticPool, use_native_hstore=False
    )
    # The transaction is ours to end.
    for verb in ("do_commit", "do_rollback"):
        setattr(engine.dialect, verb, lambda _: None)
    try:
        # search_path has only our schema, so the version table is ours, whatever else uses Alembic in this database.
        with migrate.alembic.lock, engine.connect() as bound, bound.begin():
            (alembic_run or migrate.upgrade)(bound)
        return
    except sa.exc.DBAPIError as error:
        failure = connection.translate(error.orig or error)
    raise failure
