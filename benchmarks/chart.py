"""Draws docs/writers.svg from the rates in docs/benchmarks.md, so that the two cannot differ."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
WRITERS = (1, 8, 32)
OURS, PEER = 3, 4  # the table's columns

# For each panel its bars: a label, a colour, how its case begins, and which column to take.
PANELS = {
    "Durable appends": [
        ("SQLiteSession", "#9aa3ad", '`"full"` appends', PEER),
        ('sessiondb "full"', "#1f5fa8", '`"full"` appends', OURS),
        ('sessiondb "group"', "#6db1f0", '`"group"` appends', OURS),
    ],
    "Unsynced appends": [
        ("diskcache push", "#9aa3ad", '`"normal"` appends', PEER),
        ('sessiondb "normal"', "#1f5fa8", '`"normal"` appends', OURS),
    ],
    "Unsynced page writes": [
        ("diskcache set", "#9aa3ad", '`"normal"` page writes', PEER),
        ('sessiondb "normal"', "#1f5fa8", '`"normal"` page writes', OURS),
    ],
}


def rates(page: str, case: str, column: int) -> list[int]:
    """One for each number of writers."""
    (row,) = (line for line in page.splitlines() if line.startswith(f"| `writers` | {case}"))
    return [int(figure.replace(",", "")) for figure in re.findall(r"\d[\d,]*", row.split("|")[column])]


def draw(page: str) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for number, (title, bars) in enumerate(PANELS.items(), 1):
        axes, width = figure.add_subplot(1, len(PANELS), number), 0.8 / len(bars)
        for place, (label, colour, case, column) in enumerate(bars):
            positions = [group - 0.4 + (place + 0.5) * width for group in range(len(WRITERS))]
            axes.bar(positions, rates(page, case, column), width, color=colour, label=label)
        axes.set_xticks(range(len(WRITERS)), [str(writers) for writers in WRITERS])
        axes.set(title=title, xlabel="Writing processes", ylabel="Writes a second" if number == 1 else "")
        axes.margins(y=0.35)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper left")
    return figure


if __name__ == "__main__":
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sessiondb"})
    draw((DOCS / "benchmarks.md").read_text()).savefig(DOCS / "writers.svg", metadata={"Date": None, "Creator": None})
