"""`create`, `append`, `get` and `put`: the commands that keep a shell script's own sessions."""

import sys

import click

from sessiondb import ExistsError, Session, Store
from sessiondb.cli import json_input, options, output, stores, uids, words
from sessiondb.cli.exits import Failure, Status


@click.command()
@click.argument("id", required=False)
@options.run_scope
@click.option("--data", metavar="JSON", default="{}", help="An object, or - for standard input. Default: {}.")
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="Set this label. May be repeated.")
@click.option("--parent", metavar="ID", help="The id of its parent, in the same scope.")
@click.option("--exist-ok", is_flag=True, help="If the session exists, leave it as it is, and succeed.")
def create(
    id: str | None, scope: str | None, data: str, labels: tuple[str, ...], parent: str | None, exist_ok: bool
) -> None:
    """Create a session, and print its id.

    Without ID it gets a UUID. It has no owner, so it stays until it is deleted, or pruned for its age or for room.
    The store is created if there is none.
    """
    where, given = options.scope_of(parent, scope), options.by_key(map(options.label, labels))
    if not isinstance(fields := json_input.read(data), dict):
        raise click.UsageError("""--data must be a JSON object, such as '{"model": "small"}'.""")

    def create_in(db: Store) -> Session:
        its_scope, its_parent = uids.resolve(db, parent, where) if parent else (where, parent)
        return db.create(id, scope=its_scope, data=fields, labels=given, parent=its_parent, exist_ok=exist_ok)

    with stores.to_fill(create_in) as db:
        try:
            output.say(create_in(db).id)
        except ExistsError as error:
            raise Failure(str(error), Status.IN_USE) from error


@click.command()
@click.argument("id")
@click.argument("json", required=False)
@options.run_scope
@click.option("--branch", metavar="NAME", default="main", help="The branch, made if need be. Default: main.")
@click.option("--kind", metavar="KIND", default="message", help="The entry's kind. Default: message.")
def append(id: str, json: str | None, scope: str | None, branch: str, kind: str) -> None:
    """Add an entry to a session's log, and print its id.

    Without JSON, or with -, the value is read from standard input. A claimed session is refused.
    """
    value = json_input.read(json)
    with stores.to_change() as db:
        entry = stores.find_living(db, id, options.scope_of(id, scope)).append(value, branch=branch, kind=kind)
    output.say(entry.id)


@click.command()
@click.argument("id")
@click.argument("page")
@options.run_scope
def get(id: str, page: str, scope: str | None) -> None:
    """Print a page's value, as one line of JSON.

    A page of bytes is written as it is, but not to a terminal.
    """
    with stores.to_read() as db:
        session = stores.find(db, id, options.scope_of(id, scope))
        found = session.pages.read(page)
    if found is None:
        name = words.name(session.scope, session.id)
        raise Failure(f"session {name} has no page {page!r}; `sessiondb show` prints those it has", Status.NOT_FOUND)
    if not isinstance(found.value, bytes):
        output.say_json(found.value, one_line=True)
    elif sys.stdout.isatty():
        raise Failure(f"page {page!r} holds bytes, which a terminal might obey; redirect them to a file")
    else:
        sys.stdout.buffer.write(found.value)


@click.command()
@click.argument("id")
@click.argument("page")
@click.argument("json", required=False)
@options.run_scope
def put(id: str, page: str, json: str | None, scope: str | None) -> None:
    """Write a page of a session.

    Without JSON, or with -, the value is read from standard input. A claimed session is refused.
    """
    value = json_input.read(json)
    with stores.to_change() as db:
        stores.find_living(db, id, options.scope_of(id, scope)).pages[page] = value
