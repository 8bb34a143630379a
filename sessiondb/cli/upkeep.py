"""`stats`, `check`, `backup`, `migrate` and `scan`: commands on the store as a whole."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

import sessiondb
from sessiondb import NotFoundError, Policy, VersionError
from sessiondb.cli import options, output, stores, words
from sessiondb.cli.exits import Failure, Status

if TYPE_CHECKING:
    from sessiondb.core.scanning import Finding, Gap, Whose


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
        raise Failure(f"found {words.count(len(problems), 'problem')}; delete what is damaged, or restore a backup")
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
@click.option("--create", is_flag=True, help="Make a new store if there is none.")
def migrate(create: bool) -> None:
    """Bring the store's schema up to date.

    A backup of the old schema is left beside the store.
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
    with sessiondb.connect(options.target(), auto_prune=False) as db:
        now = db.stats()
    output.say(f"{now.location} {outcome} schema {now.schema}.")


@click.command()
@options.any_scope
@options.as_json
def scan(scope: str | None, as_json: bool) -> None:
    """Find stored secrets, or whatever --policy would stop.

    It prints where each is and which rule matches, never the text, and changes nothing. The exit status is 4 if
    anything was found.
    """
    from sessiondb.core import scanning

    found = gaps = 0

    def counted(results: Iterable["Finding | Gap"]) -> Iterator["Finding"]:
        """Passes the findings on. Gaps go to stderr as they come."""
        nonlocal found, gaps
        for result in results:
            if isinstance(result, scanning.Gap):
                gaps += 1
                whose = "" if result.whose.id is None else f"{_name(result.whose)}: "
                output.complain(f"error: {whose}{result.cause}")
            else:
                found += 1
                yield result

    policy = options.policy() or Policy(secrets=True)
    with stores.to_read() as db, contextlib.closing(scanning.scan(db._core, policy, scope)) as results:
        findings = counted(results)
        if as_json:
            fields = ({**f.whose._asdict(), **f.decision._asdict(), "shared": f.shared} for f in findings)
            output.say_json_streaming({}, "findings", fields)
        else:
            for whose, (action, label, place), shared in findings:
                output.say(f"{_name(whose)}{' and perhaps its forks' if shared else ''}: {place}: {action} {label!r}")
            output.say(f"Found {words.count(found, 'match', 'matches')}.")
            output.say(
                "Deleted and overwritten text may stay in the server's files, log and replicas, unsearched."
                if stores.server_url()
                else "Deleted and overwritten text may stay in the file, unsearched, until `sessiondb prune --scrub`."
            )
    if found:
        raise click.exceptions.Exit(Status.FOUND)
    if gaps:
        raise Failure("not all could be searched; `sessiondb check` says more about damage")


def _name(whose: "Whose") -> str:
    if whose.scope is None or whose.id is None:
        return "in no session, awaiting a prune"
    name = words.name(whose.scope, whose.id)
    if whose.uid is None:
        return name
    # Only the uid tells which session a masked name is.
    return f"session {name}" + (f" (uid {whose.uid})" if "[REDACTED:" in name else "")
