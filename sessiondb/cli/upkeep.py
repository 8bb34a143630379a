"""`stats`, `check`, `backup`, `recover` and `migrate`: commands on the store as a whole."""

import click

from sessiondb import NotFoundError, VersionError
from sessiondb.cli import options, output, stores, words
from sessiondb.cli.exits import Failure, Status
from sessiondb.engine import target
from sessiondb.engine.base import Settings
from sessiondb.engine.target import open_engine, resolve_target
from sessiondb.errors import RECOVER


@click.command()
@options.as_json
def stats(as_json: bool) -> None:
    """Show where the store is, its counts and its size.

    An entry that forks share is counted once.
    """
    with stores.to_read() as db:
        fields = db.stats()._asdict()
    if as_json:
        output.say_json(fields)
    else:
        sizes = [field for field in fields if field.endswith("_bytes")]
        output.say_table(
            [
                *((field, value) for field, value in fields.items() if field not in sizes),
                *((field.removesuffix("_bytes"), words.size(fields[field])) for field in sizes),
            ]
        )


@click.command()
def check() -> None:
    """Read the whole store, and report any damage."""
    with stores.to_read() as db:
        problems = db.check()
    for problem in problems:
        output.say(problem)
    if problems:
        raise Failure(f"found {words.count(len(problems), 'problem')}; {RECOVER}")
    output.say("No damage found.")


@click.command()
@click.argument("path")
def backup(path: str) -> None:
    """Copy the store to a new file.

    Writers go on meanwhile. The copy has no claims and no directories. PATH is never overwritten.
    """
    with stores.to_read() as db:
        db.backup(path)
    options.warn_of_unfiltered_copy()


@click.command()
@click.argument("new")
def recover(new: str) -> None:
    """Save all that can be read of a damaged store in a new one.

    The damaged store is not changed, and NEW is never overwritten. Prints what was lost, and then exits with 1.
    """
    from sessiondb import formats

    report = formats.recover(target.resolve_target(options.target()), new)
    for loss in report.losses:
        output.say(str(loss))
    output.say(
        f"{new} has {words.count(report.sessions, 'session')} and {words.count(report.entries, 'entry', 'entries')}."
    )
    options.warn_of_unfiltered_copy()
    if report.losses:
        raise Failure("something was lost, as listed; keep the damaged store until you have looked")
    output.say("Nothing was lost.")


@click.command()
@click.option("--create", is_flag=True, help="Make a new store if there is none.")
def migrate(create: bool) -> None:
    """Bring the store's schema up to date.

    A backup of the old schema is left beside a SQLite store. Older releases may then be unable to use the store.
    """
    try:
        stores.to_read().close()
        outcome = "is up to date, at"
    except NotFoundError as error:
        if not create:
            raise Failure(f"{error}, or pass --create", Status.NOT_FOUND) from error
        outcome = "was created with"
    except VersionError:  # a newer schema is refused again below
        outcome = "was migrated to"
    open_engine(resolve_target(options.target()), Settings(may_lock_out=True)).close()
    with stores.to_read() as db:
        now = db.stats()
    output.say(f"{now.location} {outcome} schema {now.schema}.")
