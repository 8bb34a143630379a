"""Draws docs/command.svg: what some commands print for a small, made-up store.

Run `python docs/picture.py [FILE]`, with the extra `prices`.
The time and the random numbers are fixed, so every run draws the same.
"""

import contextlib
import io
import os
import random
import shlex
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from unittest import mock

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

import sessiondb
from sessiondb.cli import commands

NOW = datetime(2026, 3, 12, 15, 30, tzinfo=UTC)
WIDTH = 88

# rich's own template loads its font from the web.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, "DejaVu Sans Mono", Consolas, monospace; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}


def assistant(text: str) -> dict[str, Any]:
    """As Claude Code writes it."""
    usage = {
        "input_tokens": 90 * len(text),
        "cache_read_input_tokens": 2100 * len(text),
        "output_tokens": 30 * len(text),
    }
    message = {"role": "assistant", "content": text, "id": text, "model": "claude-sonnet-4-5", "usage": usage}
    return {"type": "assistant", "message": message}


def shell(command: str, printed: str) -> list[dict[str, Any]]:
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": {"command": command}}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": printed}]


# The oldest first: its id, scope, how long ago it began, and what was said.
SESSIONS = [
    (
        "release",
        "shop",
        timedelta(days=6, hours=1),
        [
            user("Draft the release notes for 2.4"),
            assistant("Orders now have a currency. Run the database migration before you deploy."),
        ],
    ),
    (
        "staging",
        "shop",
        timedelta(days=2, hours=3),
        [
            user("Why does the migration fail on staging?"),
            *shell("alembic upgrade head", 'NotNullViolation: column "currency" of "orders" contains null values'),
            assistant(
                "The migration adds a NOT NULL column, and staging has old orders with no value for it. Your own "
                "database is empty, so it passes there. Fill the column first, then add the constraint."
            ),
        ],
    ),
    (
        "images",
        "blog",
        timedelta(hours=5, minutes=10),
        [
            user("Make the front page load faster"),
            *shell("du -sh static/photos", "48M static/photos"),
            assistant("They are full-size JPEGs. Shall I convert them to WebP?"),
            user("Yes, and keep the originals."),
            assistant("Done."),
        ],
    ),
]


class Terminal(io.StringIO):
    """Takes what the command would print on a terminal."""

    encoding = "utf-8"

    def isatty(self) -> bool:
        return True


def fill(path: Path) -> None:
    clock = mock.Mock(return_value=NOW.timestamp())
    with sessiondb.connect(path, clock=clock, auto_prune=False) as db:
        for id, scope, age, messages in SESSIONS:
            clock.return_value = (NOW - age).timestamp()
            with mock.patch("os.urandom", random.Random(id).randbytes):  # for its uid and its entries' ids
                session = db.create(id, scope=scope, labels={"tool": "claude-code"})
                for message in messages:
                    clock.return_value += 7
                    session.append(message)


def run(path: Path, line: str) -> Text:
    with (
        mock.patch.dict(os.environ, {"TERM": "xterm", "COLUMNS": str(WIDTH), "LINES": "50"}, clear=True),
        mock.patch.dict(os.environ, SESSIONDB=str(path)),
        mock.patch("sessiondb.cli.words.datetime", now=lambda _: NOW),
        contextlib.redirect_stdout(Terminal()) as terminal,
    ):
        commands.dispatch(shlex.split(line))
    return Text.assemble(("$ ", "green"), (f"sessiondb {line}\n", "bold"), Text.from_ansi(terminal.getvalue().rstrip()))


def draw() -> str:
    with tempfile.TemporaryDirectory() as folder:
        fill(path := Path(folder, "sessions.db"))
        with sessiondb.connect(path, readonly=True) as db:
            uid = next(session.uid for session in db.list() if session.id == "staging")
        lines = "list", "search database migration", f"show @{uid[:8]}", "usage --by session"
        export = f"export @{uid[:8]} --format html -o staging.html"
        with contextlib.chdir(folder):
            printed = [run(path, line) for line in (*lines, export)]
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    console.print(Text("\n\n").join(printed))
    return console.export_svg(title="", theme=MONOKAI, code_format=TEMPLATE, unique_id="command")


if __name__ == "__main__":
    target = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("command.svg")
    target.write_text(draw(), encoding="utf-8")
