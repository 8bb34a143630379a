"""`list` and `delete`."""

import click

from sessiondb.cli import options, output, reading, stores, words
from sessiondb.cli.tables import say_table


@click.command("list")
@options.any_scope
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many sessions.")
@click.option("--dead", is_flag=True, help="Also the sessions whose owner has died.")
@options.as_json
@options.common
def list_(scope: str | None, limit: int | None, dead: bool, as_json: bool) -> None:
    """List sessions, the last written first."""
    with stores.to_read(options.target()) as db, db.snapshot():
        reader = reading.Reader(db)
        sessions = [reader.session(session) for session in db.list(scope=scope, limit=limit, dead=dead)]
        claims = {} if as_json else reader.claims(scope)
    if as_json:
        output.say_json(sessions)
    else:
        rows = (
            (
                session["id"],
                session["scope"],
                session["owner"] and session["owner"].pid,
                session["liveness"],
                words.holder(claims.get((session["scope"], session["id"]))),
                words.age(session["created_at"]),
                words.age(session["updated_at"]),
            )
            for session in sessions
        )
        say_table(rows, heading=("ID", "SCOPE", "OWNER", "LIVENESS", "HOLDER", "AGE", "IDLE"))
    reader.finish()


@click.command()
@click.argument("id")
@options.one_scope
@options.common
def delete(id: str, scope: str) -> None:
    """Delete a session with its pages and log.

    A claimed session is refused. The session's owner, if it has one, is left running. Forks keep their entries.
    """
    with stores.to_change(options.target()) as db:
        if not db.delete(id, scope=scope):
            raise reading.not_found(db, id, scope)
