"""Gathers the commands, and runs the one that a command line names."""

from collections.abc import Iterator

import click

from sessiondb import SessionDBError
from sessiondb.cli import (
    listing,
    options,
    prune,
    rules,
    run,
    scan,
    scripting,
    search,
    sessions,
    show,
    transfer,
    upkeep,
    usage,
)
from sessiondb.cli.exits import Failure, Status, status_of
from sessiondb.cli.mcp.command import mcp


@click.group(params=[*options.COMMON], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sessiondb", message="%(prog)s %(version)s")
def root() -> None:
    """Inspect and maintain a sessiondb store, or run a command as a session."""


for command in (
    *(listing.list_, search.search, usage.usage, mcp),
    *(sessions.claims, sessions.fork, sessions.label, sessions.mv, sessions.delete),
    *(scripting.create, scripting.append, scripting.get, scripting.put),
    *(transfer.import_, transfer.restore, transfer.export, transfer.dump),
    *(upkeep.stats, upkeep.check, upkeep.backup, upkeep.recover, upkeep.migrate),
    *(show.show, prune.prune, scan.scan, rules.rules, run.run),
):
    command.params += options.COMMON
    root.add_command(command)


def dispatch(arguments: list[str]) -> int:
    """Runs a command line. Not by `root.main`, which handles Ctrl-C and broken pipes itself, and globs on Windows."""
    policy = None
    try:
        with root.make_context("sessiondb", list(arguments)) as context:
            try:
                root.invoke(context)
            finally:
                policy = options.policy()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as bare:
        bare.show()
        return Status.USAGE
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "sessiondb"
        message, status = f"{_sentence(error)} See `{command} --help`.", Status.USAGE
    except SessionDBError as error:
        message, status = str(error), status_of(error)
    except Failure as error:
        message, status = str(error), error.status
    else:
        return Status.OK
    if policy:  # errors quote the command line
        from sessiondb.core.scanning import scrubbed_error

        message = scrubbed_error(policy, message, [*arguments, *_parts(arguments)])
    raise Failure(message, status)


def _parts(arguments: list[str]) -> Iterator[str]:
    """What a message may quote of `--option=value`, `KEY=VALUE` and `--option=KEY=VALUE`."""
    for word in arguments:
        yield word.partition("=")[2]
        yield from word.split("=", 2)


def _sentence(error: click.UsageError) -> str:
    message = error.format_message()
    # Click lists the choices a line each. In its other messages a line break is the user's, and is shown escaped.
    if isinstance(error, click.MissingParameter):
        message = " ".join(message.split())
    return message if message.endswith((".", "?", "?)")) else f"{message}."
