"""Options and kinds of argument that several commands share."""

import math
import os
import re
from collections.abc import Iterable
from datetime import timedelta
from typing import TypeVar

import click

from sessiondb import ANY, Policy, arguments
from sessiondb.cli import output
from sessiondb.policy.mask import Mask
from sessiondb.store import LabelFilter

T = TypeVar("T")

_DB, _POLICY = "sessiondb.db", "sessiondb.policy"

_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_BYTES_IN = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}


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


def mask() -> Mask:
    """`--policy`, for what is printed."""
    return Mask(policy())


def warn_of_unfiltered_copy() -> None:
    """Someone who gives `--policy` to a dump or a backup may well think that the result is safe to share."""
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
        help="A policy file, for writes, for scan, and for what show, export, list, search, usage and mcp print.",
    ),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, with the API's field names.")
any_scope = click.option("--scope", metavar="SCOPE", help="Only this scope, taken literally. Default: all scopes.")
label_filter = click.option(
    "--label",
    "labels",
    metavar="KEY[=VALUE]",
    multiple=True,
    help="Only sessions with this label, of this value if one is given. May be repeated.",
)
one_scope = click.option(
    "--scope", metavar="SCOPE", default="", help="The session's scope, taken literally. Default: the empty scope."
)
run_scope = click.option(
    "--scope",
    metavar="SCOPE",
    help="The session's scope, taken literally. Default: the empty scope, or for $SESSIONDB_ID, $SESSIONDB_SCOPE.",
)


def scope_of(id: str | None, scope: str | None) -> str:
    """The value of `run_scope`. Other ids keep the usual default, so a script means the same under `run`."""
    if scope is not None:
        return scope
    return os.environ.get("SESSIONDB_SCOPE", "") if id and id == os.environ.get("SESSIONDB_ID") else ""


def label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"The label {text!r} is not KEY=VALUE; for an empty value, end it with =.")
    return key, value


def wanted_labels(present: tuple[str, ...], absent: tuple[str, ...] = ()) -> LabelFilter:
    """From `label_filter`, and the keys that must be absent."""
    return by_key([*(label(text) if "=" in text else (text, ANY) for text in present), *without(absent)])


def without(keys: tuple[str, ...]) -> list[tuple[str, None]]:
    """Taken as a key, KEY=VALUE would match no label, and seem to have worked."""
    for key in keys:
        if "=" in key:
            raise click.UsageError(f"{key!r} has a value; give only the label's key.")
    return [(key, None) for key in keys]


def by_key(labels: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Letting the last one win would drop the other in silence."""
    found: dict[str, T] = {}
    for key, value in labels:
        if found.setdefault(key, value) != value:
            raise click.UsageError(f"The label {key!r} is given twice, differently; keep one.")
    return found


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


def size(text: str) -> int:
    """In bytes. Nothing is guessed, as a size taken for less than was meant deletes sessions."""
    from decimal import Decimal

    parts = re.fullmatch(r"([0-9.,]*[0-9])\s*([a-z]*)", text.strip().lower())
    number, unit = parts.groups() if parts else ("", "")
    if unit in ("k", "m", "g", "t"):
        prefix = unit.upper()
        raise click.BadParameter(f"{text!r} may count in 1000s or in 1024s; write {prefix}B or {prefix}iB.")
    if unit not in _BYTES_IN:
        raise click.BadParameter(f"{text!r} is not a number and a unit, such as 500MB, 2GB or 1.5GiB.")
    if "," in number or number.count(".") > 1 or re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", number):
        raise click.BadParameter(f"{text!r} may have thousands or a fraction; write it like 1500MB or 1.5GB.")
    if (total := Decimal(number) * _BYTES_IN[unit]) > arguments.MAX_INTEGER:
        raise click.BadParameter(f"{text!r} is too large a size.")
    return int(total)
