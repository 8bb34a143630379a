"""Aligned columns: a line a row and nothing cut, so that an id can be copied or piped whole."""

import sys
from collections.abc import Iterable, Sequence

from sessiondb import Liveness
from sessiondb.cli import output

_GAP = "  "
_WIDEST_COLUMN = 60  # a longer cell pushes its own row out, instead of padding every other
_COLOURS = {Liveness.ALIVE: "green", Liveness.DEAD: "red", Liveness.UNKNOWN: "yellow"}


def say_table(rows: Iterable[Sequence[object]], *, heading: Sequence[str] = ()) -> None:
    # rich is imported only when there is a table, since it takes longer to load than most commands to run.
    from rich.cells import cell_len

    cells = [[(_text(cell), _style(cell)) for cell in row] for row in rows]
    if heading:
        cells.insert(0, [(title, "bold") for title in heading])
    columns = list(zip(*cells, strict=True))
    widths = [min(_WIDEST_COLUMN, max(cell_len(text) for text, _ in column)) for column in columns[:-1]]
    for row in cells:
        for index, width in enumerate(widths):
            text, style = row[index]
            row[index] = (text + " " * (width - cell_len(text)) + _GAP, style)
    if sys.stdout.isatty():
        _say_in_colour(cells)
    else:
        for row in cells:
            output.say("".join(text for text, _ in row))


def _say_in_colour(cells: list[list[tuple[str, str]]]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for row in cells:
        console.print(Text.assemble(*row))  # in a Text, markup and emoji codes mean nothing


def _text(cell: object) -> str:
    if cell is None or cell == "":
        return "-"
    text = output.escape(cell.value if isinstance(cell, Liveness) else str(cell))
    # As the stream would, but before the cell is measured.
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def _style(cell: object) -> str:
    return _COLOURS[cell] if isinstance(cell, Liveness) else ""
