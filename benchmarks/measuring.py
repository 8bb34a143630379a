"""Timing and reporting, for every benchmark."""

import os
import platform
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Action = Callable[[], object]

MESSAGE: Any = {"role": "user", "content": "x" * 228}  # 256 bytes as JSON


class Row(NamedTuple):
    case: str
    one: str
    other: str
    result: str
    holds: bool | None  # None: there is no target


class Trial(NamedTuple):
    action: Action
    reset: Action = lambda: None  # not timed


class Ratio(NamedTuple):
    low: float
    median: float
    high: float

    def __str__(self) -> str:
        digits = 3 if self.median < 0.1 else 2 if self.median < 10 else 0
        return "{1}x ({0} to {2})".format(*(f"{figure:,.{digits}f}" for figure in self))


Part = tuple[Callable[[Path], Iterable[Row]], Sequence[str]]  # what measures in an empty folder, and its heading


def keeping_compiled(folder: Path) -> dict[str, str]:
    """An environment in which a first run compiles every module for the later ones, as an install does."""
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "compiled")}


def take_turns(trials: Sequence[Trial], samples: int, warm_up: int) -> list[list[float]]:
    """The seconds of each trial's calls. They alternate, so that whatever else the machine is doing slows all alike."""
    times: list[list[float]] = [[] for _ in trials]
    turns = list(zip(trials, times, strict=True))
    for _ in range(warm_up + samples):
        turns.reverse()
        for trial, seconds in turns:
            start = time.perf_counter()
            trial.action()
            seconds.append(time.perf_counter() - start)
            trial.reset()
    return [seconds[warm_up:] for seconds in times]


def ratio(mine: Iterable[float], theirs: Iterable[float]) -> Ratio:
    """The quartiles of figures that were taken in pairs."""
    return Ratio(*statistics.quantiles((a / b for a, b in zip(mine, theirs, strict=True)), method="inclusive"))


def quartiles(figures: Iterable[float], unit: str) -> str:
    low, median, high = statistics.quantiles(figures, method="inclusive")
    return f"{median:,.0f} {unit} ({low:,.0f} to {high:,.0f})"


def spread(seconds: list[float]) -> str:
    return quartiles((each * 1e6 for each in seconds), "µs")


def say(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def report(parts: Iterable[Part]) -> int:
    """Prints a Markdown table for each part, and returns the exit status."""
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {system}.\n")
    missed = []
    for part, heading in parts:
        say(*heading, "Target")
        print("|---|--:|--:|--:|---|")
        with tempfile.TemporaryDirectory() as folder:
            for row in part(Path(folder)):
                say(row.case, row.one, row.other, row.result, {True: "holds", False: "missed", None: "none"}[row.holds])
                if row.holds is False:
                    missed.append(row.case)
        print()
    print(f"Missed: {'; '.join(missed)}." if missed else "Every target holds.")
    return 1 if missed else 0
