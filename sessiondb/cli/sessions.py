"""`list`, `claims`, `fork` and `delete`: the commands on sessions and their names."""

import click

from sessiondb import ExistsError
from sessiondb.cli import options, output, reading, stores, words
from sessiondb.cli.exits import Failure, Status


@click.command("list")
@options.any_scope
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many sessions.")
@click.option("--dead", is_flag=True, help="Also the sessions whose owner has died.")
@options.as_json
def list_(scope: str | None, limit: int | None, dead: bool, as_json: bool) -> None:
    """List sessions, the last written first."""
    with stores.to_read() as db, db.snapshot():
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
        output.say_table(rows, heading=("ID", "SCOPE", "OWNER", "LIVENESS", "HOLDER", "AGE", "IDLE"))
    reader.finish()


@click.command()
@options.any_scope
@options.as_json
def claims(scope: str | None, as_json: bool) -> None:
    """List claims and their holders.

    A dead holder's claim is listed until it is taken over or pruned.
    """
    with stores.to_read() as db:
        reader = reading.Reader(db)
        found = reader.claims(scope).values()
    if as_json:
        output.say_json([claim._asdict() for claim in found])
    else:
        output.say_table(
            (
                (c.id, c.scope, c.holder.pid, c.liveness, words.age(c.claimed_at), words.expiry(c.expires_at))
                for c in found
            ),
            heading=("ID", "SCOPE", "HOLDER", "LIVENESS", "AGE", "EXPIRES"),
        )
    reader.finish()


@click.command()
@click.argument("id")
@click.argument("new_id", required=False)
@options.one_scope
@click.option("--branch", metavar="NAME", help="Take only this branch, and no pages.")
@click.option("--at", metavar="ENTRY", help="Take only the path to this entry, and no pages.")
def fork(id: str, new_id: str | None, scope: str, branch: str | None, at: str | None) -> None:
    """Fork a session, and print the new one's id.

    The fork is in the same scope, and shares the entries so far. Without NEW_ID it gets a UUID. The original is only
    read, so it may be in use.
    """
    with stores.to_change() as db:
        session = stores.find(db, id, scope)
        if branch is not None:
            stores.require_branch(session, branch)
        if at is not None and session.entry(at) is None:
            cause = f"session {words.name(scope, id)} has no entry {at!r}; `sessiondb show` prints those it has"
            raise Failure(cause, Status.NOT_FOUND)
        try:
            forked = session.fork(new_id, branch=branch, at=at)
        except ExistsError as error:
            raise Failure(f"the id {new_id!r} is taken; choose another, or give none", Status.IN_USE) from error
        forked.close()
    output.say(forked.id)


@click.command()
@click.argument("id")
@options.one_scope
def delete(id: str, scope: str) -> None:
    """Delete a session with its pages and log.

    A claimed session is refused. The session's owner, if it has one, is left running. Forks keep their entries.
    """
    with stores.to_change() as db:
        if not db.delete(id, scope=scope):
            raise stores.not_found(db, id, scope)
