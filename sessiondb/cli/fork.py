"""`fork`: a new session that shares another's entries."""

import click

from sessiondb import ExistsError
from sessiondb.cli import options, output, reading, stores, words
from sessiondb.cli.exits import Failure, Status


@click.command()
@click.argument("id")
@click.argument("new_id", required=False)
@options.one_scope
@click.option("--branch", metavar="NAME", help="Take only this branch, and no pages.")
@click.option("--at", metavar="ENTRY", help="Take only the path to this entry, and no pages.")
@options.common
def fork(id: str, new_id: str | None, scope: str, branch: str | None, at: str | None) -> None:
    """Fork a session, and print the new one's id.

    The fork is in the same scope, and shares the entries so far. Without NEW_ID it gets a UUID. The original is only
    read, so it may be in use.
    """
    with stores.to_change(options.target()) as db:
        session = reading.find(db, id, scope)
        if branch is not None:
            reading.require_branch(session, branch)
        if at is not None and session.entry(at) is None:
            cause = f"session {words.name(scope, id)} has no entry {at!r}; `sessiondb show` prints those it has"
            raise Failure(cause, Status.NOT_FOUND)
        try:
            forked = session.fork(new_id, branch=branch, at=at)
        except ExistsError as error:
            raise Failure(f"the id {new_id!r} is taken; choose another, or give none", Status.IN_USE) from error
        forked.close()
    output.say(forked.id)
