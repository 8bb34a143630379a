"""The command, and which project it serves."""

import os

import click

from sessiondb.cli import options, selecting
from sessiondb.cli.exits import Failure


@click.command()
@click.option("--project", metavar="PATH", help="Serve this folder's sessions. Default: the working directory's.")
@click.option("--all", "every", is_flag=True, help="Serve every project's sessions, and those of none.")
def mcp(project: str | None, every: bool) -> None:
    """Let an agent search and read earlier sessions, over MCP.

    The agent's program starts it, and talks to it on standard input and output. It changes no session. It hides
    secrets, and whatever --policy matches.
    """
    if every and project is not None:
        raise click.UsageError("Give --project or --all, not both.")
    chosen = selecting.of(None if every else _working_directory() if project is None else project)
    try:
        from sessiondb.cli.mcp import server
    except ImportError as error:
        raise Failure(f"this command needs the MCP SDK ({error}); run: pip install 'sessiondb[mcp]'") from None
    from sessiondb.cli.mcp.history import History

    server.serve(History(options.target(), chosen.projects, options.policy()))


def _working_directory() -> str:
    """Some programs start their servers in the home or root directory, which would quietly serve every project."""
    try:
        here = os.getcwd()
    except OSError:
        raise click.UsageError("The working directory has gone; give --project or --all.") from None
    if (real := os.path.realpath(here)) in (os.path.dirname(real), os.path.realpath(os.path.expanduser("~"))):
        raise click.UsageError("The home or root directory is no project; start it in one, or give --project or --all.")
    return here
