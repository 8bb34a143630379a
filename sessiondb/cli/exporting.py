"""`export` and `dump`: sessions to a file, or to stdout. They load the formats late, as `import` does."""

import click

from sessiondb.cli import destination, options, output, reading, stores

_output = click.option("--output", "-o", "file", metavar="FILE", help="Write this file. Default: standard output.")
_force = click.option("--force", is_flag=True, help="Replace FILE if it exists.")


@click.command()
@click.argument("id")
@options.one_scope
@click.option(
    "--format",
    type=click.Choice(["pi", "pi-v4", "json"]),
    required=True,
    help="pi is version 3, which the pi CLI resumes. json is a dump of the one session.",
)
@_output
@_force
@options.common
def export(id: str, scope: str, format: str, file: str | None, force: bool) -> None:
    """Export a session for pi, or as JSON Lines.

    What the format cannot hold is reported on stderr.
    """
    from sessiondb import formats

    with stores.to_read(options.target()) as db:
        reading.find(db, id, scope)  # for its error, which names the scopes that have the id
        with destination.choose(file, force=force, store=db) as target:
            losses = formats.export_session(db, id, target, format=format, scope=scope, overwrite=force)
    options.warn_of_unfiltered_copy()
    for loss in losses:
        output.complain(f"warning: {loss}")


@click.command()
@_output
@_force
@options.common
def dump(file: str | None, force: bool) -> None:
    """Write the whole store as JSON Lines, for restore.

    It is one commit's state, without claims or directories. Writers go on meanwhile.
    """
    from sessiondb import formats

    with stores.to_read(options.target()) as db, destination.choose(file, force=force, store=db) as target:
        formats.dump(db, target, overwrite=force)
    options.warn_of_unfiltered_copy()
