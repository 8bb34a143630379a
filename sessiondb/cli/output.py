"""Everything that is printed goes through here, so stored text never reaches a terminal unescaped."""

import base64
import contextlib
import dataclasses
import enum
import io
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

from sessiondb import Liveness

GAP = "  "
_WIDEST_COLUMN = 60  # a longer cell pushes its own row out, instead of padding every other
_COLOURS = {Liveness.ALIVE: "green", Liveness.DEAD: "red", Liveness.UNKNOWN: "yellow"}
_PROGRESS_DELAY = 0.3  # seconds; a quicker job shows no bar, and does not wait for rich to load


def prepare() -> None:
    # Python leaves a closed stream as None, and `print` then does nothing. These stand-ins make a write fail.
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_unwritten() -> None:
    """Discards output that could not be written. Python would try it again at exit, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def escape(text: str) -> str:
    """Spell out what a terminal would obey or hide: controls, bidi marks, separators and surrogates."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(line: str = "") -> None:
    print(escape(line))


def complain(line: str) -> None:
    # Hide passwords: a URL that was given without --db is quoted as an unknown argument or a missing file.
    line = re.sub(r"(://?[^:/@\s]*:)\S*@", r"\1***@", re.sub(r"(?<=password=)[^&\s]+", "***", line))
    with contextlib.suppress(OSError):  # the exit status still tells
        print(f"sessiondb: {escape(line)}", file=sys.stderr, flush=True)


def say_json(value: object, *, one_line: bool = False) -> None:
    print(_json(value, indent=None if one_line else 2))


def say_json_array(items: Iterable[object]) -> None:
    """As `say_json`, but each item as it comes."""
    separator = "["
    for item in items:
        print(separator, "\n  ", _json(item, indent=2).replace("\n", "\n  "), sep="", end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def say_json_streaming(fields: dict[str, object]) -> None:
    """An object. A field that is an iterator is an array, which is printed as it comes, an item a line."""
    for index, (name, value) in enumerate(fields.items()):
        print("," if index else "{", f"  {_json(name)}: ", sep="\n", end="")
        if not isinstance(value, Iterator):
            print(_json(value, indent=2).replace("\n", "\n  "), end="")
            continue
        separator = "["
        for item in value:
            print(separator, "\n    ", _json(item), sep="", end="")
            separator = ","
        print("[]" if separator == "[" else "\n  ]", end="")
    print("\n}")


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=True, indent=indent, default=_json_form)


def _json_form(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def say_table(
    rows: Iterable[Sequence[object]],
    *,
    heading: Sequence[str] = (),
    measured: int | None = None,
    widest: int = _WIDEST_COLUMN,
) -> None:
    """Aligned columns: a line a row and nothing cut, so that an id can be copied or piped whole.

    With `measured`, only so many rows set the widths, and the rest are printed as they come.
    """
    cells = ([(cell_text(cell), _COLOURS[cell] if isinstance(cell, Liveness) else "") for cell in row] for row in rows)
    first = list(itertools.islice(cells, measured))
    if heading:
        first.insert(0, [(title, "bold") for title in heading])
    columns = list(zip(*first, strict=True))
    widths = [min(widest, max(width(text) for text, _ in column)) for column in columns[:-1]]
    for row in itertools.chain(first, cells):
        for index, room in enumerate(widths):
            text, style = row[index]
            row[index] = (text + " " * (room - width(text)) + GAP, style)
        say_styled(row)


def say_styled(pieces: Sequence[tuple[str, str]], *, indent: int = 0, wrap: bool = False) -> None:
    """A line of texts, each with one of rich's styles or "". Only a terminal gets the styles, and the wrapping."""
    if not sys.stdout.isatty() or not (wrap or any(style for _, style in pieces)):
        say(" " * indent + "".join(text for text, _ in pieces))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    # In a Text, markup and emoji codes mean nothing.
    whole = Text.assemble(*((encodable(escape(text)), style) for text, style in pieces))
    for line in whole.wrap(console, max(2, console.width - indent)) if wrap else [whole]:
        line.rstrip()
        console.print(Text(" " * indent) + line)


def width(text: str) -> int:
    """In a terminal's cells, of which a Chinese character takes two."""
    from rich.cells import cell_len  # not at the top, since rich takes longer to load than most commands to run

    return cell_len(text)


def cell_text(cell: object) -> str:
    if cell is None or cell == "":
        return "-"
    return encodable(escape(cell.value if isinstance(cell, Liveness) else str(cell)))


def encodable(text: str) -> str:
    """Spell out what the terminal's encoding lacks, as the stream would, so that the text can be measured first."""
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


@contextlib.contextmanager
def progress(doing: str, *, in_bytes: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the amount done and in all. If stderr is a terminal, a bar shows them."""
    due, bar = time.monotonic() + _PROGRESS_DELAY, None

    def tell(done: int, total: int) -> None:
        nonlocal bar
        with contextlib.suppress(OSError):  # the job matters more than a terminal that has gone
            if bar is None and time.monotonic() >= due and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
                from rich.console import Console
                from rich.progress import DownloadColumn, MofNCompleteColumn, Progress

                amount = DownloadColumn(binary_units=True) if in_bytes else MofNCompleteColumn()
                columns = *Progress.get_default_columns(), amount
                bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
                bar.add_task(doing, completed=done, total=total)
                bar.start()
                bar.console.show_cursor()  # rich hides it, and a kill or Ctrl-Z would leave it hidden
            if bar:
                bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield tell
    finally:
        if bar:
            with contextlib.suppress(OSError):
                bar.stop()
