"""`claims`, `fork`, `label`, `mv` and `delete`: the commands on sessions and their names."""

import contextlib

import click

from sessiondb import ClaimedError, ExistsError, NotFoundError
from sessiondb.cli import options, output, reading, stores, uids, words
from sessiondb.cli.exits import Failure, Status, status_of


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
            name = words.name(session.scope, session.id)
            cause = f"session {name} has no entry {at!r}; `sessiondb show` prints those it has"
            raise Failure(cause, Status.NOT_FOUND)
        try:
            forked = session.fork(new_id, branch=branch, at=at)
        except ExistsError as error:
            raise Failure(f"the id {new_id!r} is taken; choose another, or give none", Status.IN_USE) from error
        forked.close()
    output.say(forked.id)


@click.command()
@click.argument("id")
@click.argument("labels", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--remove", metavar="KEY", multiple=True, help="Remove this label, if it is set. May be repeated.")
@options.run_scope
def label(id: str, labels: tuple[str, ...], remove: tuple[str, ...], scope: str | None) -> None:
    """Set or remove a session's labels.

    The session may be in use, and keeps its place in the list. `title` is what list shows, and `pinned=` keeps prune
    from removing the session for its age or for room.
    """
    if not labels and not remove:
        raise click.UsageError("Give KEY=VALUE or --remove KEY; `sessiondb show` prints the labels.")
    changes = options.by_key([*map(options.label, labels), *options.without(remove)])
    with stores.to_change() as db:
        stores.find_living(db, id, options.scope_of(id, scope)).label(changes)


@click.command()
@click.argument("id", required=False)
@click.argument("new_id", required=False)
@click.option("--scope", metavar="SCOPE", help="The scope to move from, taken literally. Default: the empty scope.")
@click.option("--to-scope", metavar="SCOPE", help="The scope to move to, taken literally. Default: the same.")
@click.option("--all", "whole_scope", is_flag=True, help="Move every session of --scope, or none if one cannot be.")
def mv(id: str | None, new_id: str | None, scope: str | None, to_scope: str | None, whole_scope: bool) -> None:
    """Rename a session, or move it or all to another scope.

    A session keeps its content, times, labels and directory. Nothing is overwritten, and a claimed name is refused.
    """
    try:
        if whole_scope and id is None and scope is not None and to_scope is not None:
            _move_scope(scope, to_scope)
        elif not whole_scope and id is not None and (new_id is not None or to_scope is not None):
            # In one transaction, so that the name is still that of the session whose uid was given.
            with stores.to_change() as db, db.transaction() if id.startswith("@") else contextlib.nullcontext():
                session = stores.find_living(db, id, scope or "")
                db.move(session.id, scope=session.scope, to_id=new_id, to_scope=to_scope)
        else:
            raise click.UsageError("Give ID with NEW_ID or --to-scope; or --all with --scope and --to-scope.")
    except ExistsError as error:
        raise Failure(str(error), Status.IN_USE) from error


def _move_scope(scope: str, to: str) -> None:
    with stores.to_change() as db:
        if not db.list(scope=scope, limit=1, dead=True):  # usually a typing mistake
            raise Failure(f"scope {scope!r} has no sessions; `sessiondb list` shows them all", Status.NOT_FOUND)
        output.say(f"Moved {words.count(db.move_scope(scope, to), 'session')}.")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@options.one_scope
def delete(ids: tuple[str, ...], scope: str) -> None:
    """Delete sessions with their pages and logs.

    If one is missing or claimed, none is deleted. A session's owner, if it has one, is left running. Forks keep their
    entries.
    """
    several = len(set(ids)) > 1
    with stores.to_change() as db:
        try:
            # With a uid too, so that the name is still that session's when it is deleted.
            with db.transaction() if several or ids[0].startswith("@") else contextlib.nullcontext():
                for name in dict.fromkeys([uids.resolve(db, id, scope) for id in ids]):
                    if not db.delete(name.id, scope=name.scope):
                        raise NotFoundError
        except (NotFoundError, ClaimedError) as error:
            # Outside the transaction, as looking for the id in other scopes reads every session.
            cause = error if isinstance(error, ClaimedError) else stores.not_found(db, name.id, name.scope)
            raise Failure(f"{'nothing was deleted: ' if several else ''}{cause}", status_of(error)) from error
