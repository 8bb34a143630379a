"""Options and kinds of argument that several commands share."""

import math
import re
from datetime import timedelta

import click

from sessiondb import Policy
from sessiondb.cli import output

_DB, _POLICY = "sessiondb.db", "sessiondb.policy"

_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def _remember_db(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[_DB] = value  # shared by the group and its command, so the option may stand after either


def target() -> str | None:
    """What `--db` named. None leaves the choice to the library."""
    named: str | None = click.get_current_context().meta.get(_DB)
    return named


def _load_policy(context: click.Context, _: click.Parameter, files: tuple[str, ...]) -> None:
    """At once, so that a bad file stops the command before it has made anything."""
    for file in files:
        if _POLICY in context.meta:  # letting the last one win would drop the other's rules in silence
            raise click.BadParameter("it is given twice; put all the rules in one file.")
        if not file:
            raise click.BadParameter("the file's name is empty.")
        context.meta[_POLICY] = Policy.from_file(file)


def policy() -> Policy | None:
    """What `--policy` loaded."""
    loaded: Policy | None = click.get_current_context().meta.get(_POLICY)
    return loaded


def warn_of_unfiltered_copy() -> None:
    """Someone who gives `--policy` to an export may well think that the result is safe to share."""
    if policy():
        output.complain("warning: --policy does not filter a copy; `sessiondb scan` finds what it would stop")


COMMON = (  # of every command; they may stand before or after its name
    click.Option(
        ["--db"],
        metavar="PATH",
        expose_value=False,
        callback=_remember_db,
        help="The store's file or URL. Default: $SESSIONDB, else sessions.db in your state directory.",
    ),
    click.Option(
        ["--policy"],
        metavar="FILE",
        multiple=True,
        expose_value=False,
        callback=_load_policy,
        help="A policy file, for what is written to the store and for scan. It does not filter what is read.",
    ),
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
