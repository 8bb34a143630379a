"""How the tests run the command: in this process where only its output matters, else as a real one."""

import io
import json
import signal
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

from sessiondb.cli import main

COMMAND = (sys.executable, "-m", "sessiondb")


class Screen(io.BytesIO):
    def isatty(self):
        return True


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert (self.status, self.err) == (0, "")
        return json.loads(self.out)

    @property
    def rows(self):
        assert (self.status, self.err) == (0, "")
        return [line.split() for line in self.out.splitlines()]

    def error(self, status):
        """The one line of an error, which must come with this status."""
        assert self.status == status, self.err
        (line,) = self.err.splitlines()
        assert line.startswith("sessiondb: ")
        return line


def call(path, *arguments, encoding="utf-8", terminal=False, stdin=b""):
    """In this process, which is much faster. Not for `run` or `--watch`, which take over signals."""
    out = io.TextIOWrapper(Screen() if terminal else io.BytesIO(), encoding, newline="\n")
    err = io.TextIOWrapper(Screen() if terminal else io.BytesIO(), "utf-8", "backslashreplace", newline="\n")
    typed = io.TextIOWrapper((Screen if terminal else io.BytesIO)(stdin))
    argv = ["sessiondb", *(["--db", str(path)] if path else []), *map(str, arguments)]
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with mock.patch.multiple(sys, argv=argv, stdin=typed, stdout=out, stderr=err):
            main()
    except SystemExit as exit:
        return Outcome(exit.code, out.buffer.getvalue().decode(encoding), err.buffer.getvalue().decode())
    finally:
        signal.signal(signal.SIGINT, on_interrupt)


def spawn(path, *arguments, under=(), **options):
    """As a real process, to its end."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run([*under, *COMMAND, "--db", path, *arguments], text=True, timeout=60, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def shell(script):
    """For `under`: a shell script that gets the command as "$@"."""
    return ("sh", "-c", script, "sh")
