"""A line on a terminal that says how far a long job has come."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from sessiondb.cli import words


@contextlib.contextmanager
def showing(doing: str) -> Iterator[Callable[[int, int], None] | None]:
    """Gives a function to tell the bytes done and in all; or None, if stderr is no terminal. It leaves no trace."""
    shown = ""

    def draw(line: str) -> None:
        nonlocal shown
        if line != shown:
            with contextlib.suppress(OSError):  # the job matters more than a terminal that has gone
                print(f"\r{line:{len(shown)}}\r", end="", file=sys.stderr, flush=True)
            shown = line

    def tell(done: int, total: int) -> None:
        draw(f"{doing}: {min(100, 100 * done // total) if total else 100}% of {words.size(total)}")

    try:
        yield tell if sys.stderr.isatty() else None
    finally:
        draw("")
