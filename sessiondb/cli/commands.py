"""The list of commands, and the way from a command line to one of them."""

import click

from sessiondb.cli import claims, exporting, fork, importing, options, prune, run, sessions, show, upkeep
from sessiondb.cli.exits import Failure, Status


@click.group(
    commands=[
        sessions.list_,
        sessions.delete,
        show.show,
        fork.fork,
        importing.import_,
        importing.restore,
        exporting.export,
        exporting.dump,
        claims.claims,
        prune.prune,
        run.run,
        upkeep.stats,
        upkeep.check,
        upkeep.backup,
        upkeep.migrate,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@options.db
@click.version_option(package_name="sessiondb", message="%(prog)s %(version)s")
def root() -> None:
    """Inspect and maintain a sessiondb store, or run a command as a session."""


def dispatch(arguments: list[str]) -> int:
    """In place of `root.main`, which has its own ways with Ctrl-C and broken pipes, and expands globs on Windows."""
    try:
        with root.make_context("sessiondb", arguments) as context:
            root.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as bare:
        bare.show()
        return Status.USAGE
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "sessiondb"
        raise Failure(f"{error.format_message()} See `{command} --help`.", Status.USAGE) from error
    return Status.OK
