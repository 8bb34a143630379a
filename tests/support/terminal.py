"""Runs the command as if on a terminal of some width."""

import os
import re
from unittest import mock

from tests.support.cli import call


def on_terminal(path, *arguments, width=80, **options):
    """What a command that succeeds prints, with its styles."""
    with mock.patch.dict(os.environ, COLUMNS=str(width), TERM="xterm"):
        outcome = call(path, *arguments, terminal=True, **options)
    assert (outcome.status, outcome.err) == (0, "")
    return outcome.out


def plain_lines(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines()
