"""Aligned columns: a line a row and nothing cut, so that an id can be copied or piped whole."""

import itertools
import sys
from collections.abc import Iterable, Sequence

from sessiondb import Liveness
from sessiondb.cli import output

_GAP = "  "
_WIDEST_COLUMN = 60  # a longer cell pushes its own row out, instead of padding every other
_COLOURS = {Liveness.ALIVE: "green", Liveness.DEAD: "red", Liveness.UNKNOWN: "yellow"}


def say_table(rows: Iterable[Sequence[object]], *, heading: Sequence[str] = (), measured: int | None = None) -> None:
    """With `measured`, only so many rows set the widths, and the rest are printed as they come."""
    # rich is imported only when there is a table, since it takes longer to load than most commands to run.
    from rich.cells import cell_len

    cells = ([(_text(cell), _style(cell)) for cell in row] for row in rows)
    first = list(itertools.islice(cells, measured))
    if heading:
        first.insert(0, [(title, "bold") for title in heading])
    columns = list(zip(*first, strict=True))
    widths = [min(_WIDEST_COLUMN, max(cell_len(text) for text, _ in column)) for column in columns[:-1]]
    in_colour = sys.stdout.isatty()
    for row in itertools.chain(first, cells):
        for index, width in enumerate(widths):
            text, style = row[index]
            row[index] = (text + " " * (width - cell_len(text)) + _GAP, style)
        if in_colour and any(style for _, style in row):
            _say_in_colour(row)
        else:
            output.say("".join(text for text, _ in row))


def _say_in_colour(row: list[tuple[str, str]]) -> None:
    from rich.console import Console
    from rich.text import Text

    Console(soft_wrap=True).print(Text.assemble(*row))  # in a Text, markup and emoji codes mean nothing


def _text(cell: object) -> str:
    if cell is None or cell == "":
        return "-"
    text = output.escape(cell.value if isinstance(cell, Liveness) else str(cell))
    # As the stream would, but before the cell is measured.
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def _style(cell: object) -> str:
    return _COLOURS[cell] if isinstance(cell, Liveness) else ""
