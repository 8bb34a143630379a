"""`rules`."""

import os

import click

from sessiondb.cli import options, output, stores


@click.command()
@click.option("--drop", metavar="NAME", help="Forget this rule. Imports may then bring back what it matches.")
@options.as_json
def rules(drop: str | None, as_json: bool) -> None:
    """List the redactions that imports go on applying."""
    from sessiondb import formats

    with stores.to_read() if drop is None else stores.to_change() as db:
        if drop is not None:
            names = {rule.name for rule in formats.standing_rules(db)}
            formats.drop_rule(
                db, os.path.abspath(drop) if drop not in names and os.path.abspath(drop) in names else drop
            )
        found = formats.standing_rules(db)
    if as_json:
        output.say_json([rule._asdict() for rule in found])
    elif drop is not None:
        output.say(f"Dropped the rule {drop!r}.")
    elif found:
        output.say_table(found, heading=["NAME", "KIND", "SESSIONS"])
    else:
        output.say("There are no standing rules.")
