"""docs/reference/command.md and the help say all that the command does, and nothing else."""

import os
import re
import shlex
import subprocess
import sys

import click
import pytest

from sessiondb.cli.commands import root
from sessiondb.cli.exits import Status
from tests.support import ROOT
from tests.support.cli import COMMAND, call

MANUAL = (ROOT / "docs" / "reference" / "command.md").read_text(encoding="utf-8")
INTRODUCTION, *_PARTS = re.split(r"^## (.+)\n", MANUAL, flags=re.MULTILINE)
SECTIONS = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))


def options_of(command):
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def documented_options(text):
    """The options in a command's synopsis, or in the first column of a table."""
    places = re.findall(r"^`sessiondb [^`]*`$|^\| `--[a-z-]+", text, flags=re.MULTILINE)
    return set(re.findall(r"--[a-z-]+", " ".join(places)))


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, flags=re.MULTILINE | re.DOTALL)


def steady(text):
    """Without what differs between runs: uids, times, ages, pids and so the widths of columns."""
    return re.sub(" +", " ", re.sub(r"\b[0-9a-f]{32}\b|@[0-9a-f]{8}\b|\S+\+00:00|\b\d+s\b|\b\d{2,}\b", "#", text))


@pytest.mark.parametrize("name", root.commands)
def test_every_command_and_option_has_help_and_is_in_the_manual(name):
    command = root.commands[name]
    assert command.help
    assert all(option.help for option in options_of(command))
    assert command.help.splitlines()[0] in call(None, "--help").out
    assert {option.opts[0] for option in options_of(command)} == documented_options(SECTIONS[name]) | {
        "--db",
        "--policy",
    }


def test_the_common_options_have_help_and_are_in_the_manual():
    assert {option.opts[0] for option in options_of(root) if option.help} == documented_options(INTRODUCTION)


def test_the_manual_lists_exactly_the_exit_statuses():
    assert [int(n) for n in re.findall(r"^\| (\d+) ", SECTIONS["Exit statuses"], flags=re.MULTILINE)] == list(Status)


@pytest.mark.posix_only("it uses a POSIX shell")
def test_the_examples_print_what_the_manual_says(path, tmp_path):
    (program := tmp_path / "sessiondb").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o700)
    environment = {**os.environ, "SESSIONDB": str(path), "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    options = {"env": environment, "cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    (setup,) = blocks("python")
    subprocess.run([sys.executable, "-c", setup], check=True, **options)
    _, *examples = re.split(r"^\$ ", "".join(blocks("console")), flags=re.MULTILINE)
    assert examples
    for example in examples:
        line, _, expected = example.partition("\n")
        done = subprocess.run(line, shell=True, text=True, **options)
        assert steady(done.stdout) == steady(expected), line
        fails = expected.startswith("sessiondb:") or re.search("^(Found|Left) [1-9]", expected, flags=re.MULTILINE)
        assert (done.returncode != 0) == bool(fails), line
