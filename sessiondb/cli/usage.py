"""`usage`: the tokens that models' calls used, and what they would cost."""

import csv
import io
import shutil
import sys
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import click

from sessiondb import Usage
from sessiondb.cli import fitting, options, output, selecting, stores, words
from sessiondb.cli.exits import Failure
from sessiondb.cli.fitting import Column
from sessiondb.cli.selecting import Selection

if TYPE_CHECKING:
    from sessiondb.policy.mask import Mask
    from sessiondb.usage.totals import Totals

_NUMBERS = Usage._fields[1:-1]
_BAR, _SHORT_BAR, _WIDE = 20, 7, 120  # columns
_NONE = "(none)"
_FORMULA_STARTS = ("=", "+", "-", "@")


@click.command()
@click.option(
    "--by",
    metavar="GROUP",
    multiple=True,
    help="day, model, tool, directory, session or label:KEY. May be repeated. Default: day.",
)
@options.any_scope
@options.label_filter
@selecting.absences_and_parent
@selecting.selection
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
def usage(
    by: tuple[str, ...],
    scope: str | None,
    labels: tuple[str, ...],
    absent: tuple[str, ...],
    parent: str | None,
    no_parent: bool,
    chosen: Selection,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Add up the tokens of model calls, and estimate their cost.

    Each call counts once, for the earliest session that has it. Here --since and --until go by the time of the call.
    """
    from sessiondb.usage import totals

    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    groups = totals.groups(by or "day")
    accept = chosen._replace(with_asides=True).accepts if chosen.projects or chosen.tool else None
    with stores.to_change() as db, output.progress("Counting sessions", in_bytes=False) as tell:
        only = chosen.filter_with(db, scope, labels, absent, parent, no_parent)
        found = totals.of_store(db._core, only, groups, accept, tell)
    mask = options.mask()
    rows = [(row._replace(group=_masked(row.group, mask)), unpriced) for row, unpriced in found.partly_priced()]
    if as_json:
        output.say_json_array(record(*row) for row in rows)
    elif as_csv:
        _say_csv(groups, rows)
    elif rows:
        _say_table(groups, rows)
    else:
        output.say("No calls.")
    for note in map(mask.text, notes(found)):
        if as_json or as_csv:
            output.complain(note)
        else:
            output.say_styled([(note, "dim")], wrap=True)
    if found.damaged:
        names = words.some([f"session {words.name(*name)}" for name in found.damaged])
        raise Failure(f"calls may be missing, as there is damage in {names}; `sessiondb check` says more")


def _masked(group: dict[str, Any], mask: "Mask") -> dict[str, Any]:
    def masked(value: object) -> object:
        return (
            mask.text(value)
            if isinstance(value, str)
            else tuple(map(masked, value))
            if isinstance(value, tuple)
            else value
        )

    return {name: masked(value) for name, value in group.items()}


def notes(found: "Totals") -> list[str]:
    """What the figures leave out."""
    from sessiondb.usage import prices

    said = []
    if found.unpriced and not prices.edition():
        said.append("For costs, install the extra `prices`.")
    elif found.unpriced:
        models = words.some([model or "no named model" for model, _ in found.unpriced.most_common()])
        said.append(f"No price is known for {words.count(found.unpriced.total(), 'call')}, of {models}.")
    if found.unmetered:
        tools = ", ".join(f"{tool or 'no known tool'}: {count:,}" for tool, count in found.unmetered.most_common())
        said.append(f"No usage is recorded in {words.count(found.unmetered.total(), 'session')} ({tools}).")
    return said


def record(row: Usage, unpriced: int) -> dict[str, Any]:
    """A cost is text, so that no digit is lost."""
    cost = None if row.cost is None else f"{row.cost:f}"
    group = {name: str(value) if name == "day" else value for name, value in row.group.items()}
    return row._asdict() | {
        "group": group,
        "cost": None if unpriced else cost,
        "unpriced": unpriced,
        "priced_cost": cost,
    }


def in_words(row: Usage, unpriced: int) -> str:
    tokens = (f"{number:,} {name.replace('_', ' ')}" for name in _NUMBERS[1:-1] if (number := getattr(row, name)))
    cost = "" if row.cost is None else f"; at list prices {_dollars(row.cost, unpriced)}"
    return f"{words.count(row.calls, 'call')}; tokens: {', '.join(tokens)}{cost}"


def _dollars(cost: Decimal | None, unpriced: int) -> str:
    """A plus says that some calls have no price."""
    if cost is None:
        return "?"
    return ("<$0.01" if 0 < cost < Decimal("0.005") else f"${cost:,.2f}") + "+" * bool(unpriced)


def _cells(groups: tuple[str, ...], row: Usage) -> dict[str, Any]:
    """A session takes two."""
    cells: dict[str, Any] = {}
    for name in groups:
        cells |= (
            dict(zip(("scope", name), row.group[name], strict=True)) if name == "session" else {name: row.group[name]}
        )
    return cells


def _say_csv(groups: tuple[str, ...], rows: list[tuple[Usage, int]]) -> None:
    def say(cells: list[object]) -> None:
        csv.writer(line := io.StringIO(), lineterminator="").writerow(map(_never_a_formula, cells))
        print(line.getvalue())

    fields = [*_NUMBERS, "cost", "unpriced", "priced_cost"]
    say([*(heading for name in groups for heading in (("scope", name) if name == "session" else (name,))), *fields])
    for row, unpriced in rows:
        say([*_cells(groups, row).values(), *map(record(row, unpriced).get, fields)])


def _never_a_formula(cell: object) -> object:
    """Some spreadsheets split a line at semicolons, so what follows one is guarded too."""
    if not isinstance(cell, str):
        return cell
    parts = output.escape(cell).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)


def _say_table(groups: tuple[str, ...], rows: list[tuple[Usage, int]]) -> None:
    costs, unpriced = [row.cost for row, _ in rows if row.cost is not None], sum(count for _, count in rows)
    numbers = [sum(getattr(row, name) for row, _ in rows) for name in _NUMBERS]
    with_total = [*rows, (Usage._make(({}, *numbers, sum(costs) if costs else None)), unpriced)]
    cells = [_cells(groups, row) for row, _ in rows]
    names = [name for name in cells[0] if name != "scope" or any(row[name] for row in cells)]
    columns = [
        Column(
            name.removeprefix("label:").upper() + " " * name.startswith("label:"),  # apart from a column of ours
            [*(_NONE if row[name] is None else str(row[name]) for row in cells), "total" if name == names[0] else ""],
            narrowest=None if name == "day" else 16,
            keep_end=name in ("scope", "directory"),
        )
        for name in names
    ]
    for name in _NUMBERS:
        if any(getattr(row, name) for row, _ in rows):
            columns.append(_right(name.replace("_", " ").upper(), [f"{getattr(row, name):,}" for row, _ in with_total]))
    if costs:
        columns.append(_right("COST", [_dollars(row.cost, count) for row, count in with_total]))
    # By the cost if that is whole, else by the tokens.
    sizes = [sum(row[2:6]) if unpriced else row.cost or 0 for row, _ in rows]
    room = _SHORT_BAR if sys.stdout.isatty() and shutil.get_terminal_size().columns < _WIDE else _BAR
    largest, block = max(sizes) or 1, "█" if output.encodable("█") == "█" else "#"
    bars = [block * max(round(room * size / largest), size > 0) for size in sizes]
    columns.append(Column("BY TOKENS" if unpriced else "BY COST", [*bars, " "]))
    headings = {column.heading.strip(): column.heading for column in columns}
    fitting.say_table(
        columns,
        dispensable=[headings.get(name, "") for name in ("REASONING", "CALLS", "CACHE WRITE", "CACHE READ", "INPUT")],
    )
    if costs:
        output.say_styled(
            [("Costs are estimates at list prices, of the calls that the sessions record.", "dim")], wrap=True
        )


def _right(heading: str, cells: list[str]) -> Column:
    width = max(map(len, (heading, *cells)))
    return Column(heading.rjust(width), [cell.rjust(width) for cell in cells])
