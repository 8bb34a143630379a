"""`claims`: who holds which name."""

import click

from sessiondb.cli import options, output, stores, words
from sessiondb.cli.reading import Reader
from sessiondb.cli.tables import say_table


@click.command()
@options.any_scope
@options.as_json
@options.common
def claims(scope: str | None, as_json: bool) -> None:
    """List claims and their holders.

    A dead holder's claim is listed until it is taken over or pruned.
    """
    with stores.to_read(options.target()) as db:
        reader = Reader(db)
        found = reader.claims(scope).values()
    if as_json:
        output.say_json([claim._asdict() for claim in found])
    else:
        say_table(
            (
                (c.id, c.scope, c.holder.pid, c.liveness, words.age(c.claimed_at), words.expiry(c.expires_at))
                for c in found
            ),
            heading=("ID", "SCOPE", "HOLDER", "LIVENESS", "AGE", "EXPIRES"),
        )
    reader.finish()
