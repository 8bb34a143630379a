"""Options and kinds of argument that several commands share."""

import math
import re
from datetime import timedelta

import click

_DB = "sessiondb.db"

_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def _remember_db(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[_DB] = value  # shared by the group and its command, so the option may stand after either


def target() -> str | None:
    """What `--db` named. None leaves the choice to the library."""
    named: str | None = click.get_current_context().meta.get(_DB)
    return named


db = click.option(
    "--db",
    metavar="PATH",
    expose_value=False,
    callback=_remember_db,
    help="The store. Default: $SESSIONDB, else sessions.db in your state directory.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, with the API's field names.")
any_scope = click.option("--scope", metavar="SCOPE", help="Only this scope, taken literally. Default: all scopes.")
one_scope = click.option(
    "--scope", metavar="SCOPE", default="", help="The session's scope, taken literally. Default: the empty scope."
)


def count_or_all(text: str) -> int | None:
    if text == "all":
        return None
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    raise click.BadParameter(f"{text!r} is neither a number, such as 50, nor 'all'.")


def seconds(text: str) -> float:
    try:
        if (number := float(text)) >= 0:  # false of NaN too
            return number
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a number of seconds, such as 10 or 0.5.")


def interval(text: str) -> float:
    if 0 < (number := seconds(text)) < math.inf:
        return number
    raise click.BadParameter("the interval must be more than 0 seconds, and finite.")


def duration(text: str) -> timedelta:
    """The unit is required: 30 taken as seconds would delete what the user of 30 days meant to keep."""
    parts = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([wdhms])", text)
    if parts is None:
        raise click.BadParameter(f"{text!r} is not a number and a unit (s, m, h, d or w), such as 30d.")
    try:
        return timedelta(seconds=float(parts[1]) * _SECONDS_IN[parts[2]])
    except OverflowError:
        raise click.BadParameter(f"{text!r} is too long a time.") from None
