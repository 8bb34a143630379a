"""Fits a table to the terminal, by cutting long cells and then leaving out columns. A pipe gets everything."""

import itertools
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sessiondb.cli import output


class Column(NamedTuple):
    """A column of a table, and how far it may be cut."""

    heading: str
    cells: Sequence[object]
    narrowest: int | None = None  # None if it is never cut
    keep_end: bool = False  # as for a path
    widens_last: bool = False


def say_table(columns: list[Column], *, dispensable: Sequence[str], more: Iterable[list[Column]] = ()) -> None:
    """Empty columns are left out. So are those with a heading in `dispensable`, in that order, until the rest fit.

    `more` has the same columns with further rows, which are printed as they come. Then no column is known to be empty.
    """
    measured, more = len(columns[0].cells), iter(more)
    batches = itertools.chain([columns], second := list(itertools.islice(more, 1)), more)
    columns = [c for c in columns if (second and c.cells) or any(cell not in (None, "") for cell in c.cells)]
    if not sys.stdout.isatty():
        headings = [c.heading for c in columns]
        rows = (
            row for batch in batches for row in zip(*(c.cells for c in batch if c.heading in headings), strict=True)
        )
        output.say_table(rows, heading=headings, measured=measured)
        return
    room = shutil.get_terminal_size().columns + len(output.GAP)  # the last column has no gap after it
    whole = {c.heading: max(output.width(output.cell_text(cell)) for cell in (c.heading, *c.cells)) for c in columns}
    widths = {c.heading: min(whole[c.heading], c.narrowest or sys.maxsize) for c in columns}

    def spare() -> int:
        return room - sum(widths.values()) - len(output.GAP) * len(widths)

    left_out = []
    for heading in dispensable:
        if spare() < 0 and heading in widths:
            del widths[heading]
            left_out.append(heading)
    columns = [column for column in columns if column.heading in widths]
    # The cut columns share what is spare, in proportion to their narrowest widths.
    while spare() > 0 and (short := [c for c in columns if widths[c.heading] < whole[c.heading]]):
        widths[min(short, key=lambda c: (c.widens_last, widths[c.heading] / (c.narrowest or 1))).heading] += 1

    def fitted(c: Column) -> Sequence[object]:
        if not c.narrowest:
            return c.cells
        return [cut(output.cell_text(cell), widths[c.heading], keep_end=c.keep_end) for cell in c.cells]

    rows = (row for batch in batches for row in zip(*(fitted(c) for c in batch if c.heading in widths), strict=True))
    output.say_table(rows, heading=list(widths), measured=measured, widest=room)
    if left_out:
        output.say_styled([(f"No room for {', '.join(left_out)}; a pipe gets every column.", "dim")])


def cut(text: str, room: int, *, keep_end: bool = False) -> str:
    """Text that has been escaped, in at most so many cells, with an ellipsis where it was cut."""
    from rich.cells import set_cell_size

    if output.width(text) <= room:
        return text
    mark = "…" if output.encodable("…") == "…" else "..."
    room = max(0, room - len(mark))
    if keep_end:
        return mark + set_cell_size(text[::-1], room)[::-1].lstrip()
    return set_cell_size(text, room).rstrip() + mark
