"""An error is one line and a documented status, whatever its cause."""

import errno
import os
import signal
from importlib.metadata import version

import pytest

from tests.support.cli import call, shell, spawn


@pytest.mark.parametrize(
    "arguments",
    [
        ["lsit"],
        ["list", "--no\x1bsuch\noption"],
        ["list", "--limit", "-1"],
        ["list", "--limit", "9" * 30],
        ["show"],
        ["show", ""],
        ["show", "\udcff"],
        ["show", "a", "--last", "-1"],
        ["show", "a", "--last", "9" * 5000],
        ["show", "a", "--tree", "--branch", "main"],
        ["import", "--format", "dump"],
        ["import", "file", "--format", "csv"],
        ["export", "a"],
        ["prune", "--older-than", "30"],
        ["prune", "--older-than", "-1d"],
        ["prune", "--older-than", "9" * 400 + "w"],
        ["prune", "--watch", "0"],
        ["prune", "--watch", "nan"],
        ["run"],
        ["run", "--wait", "soon", "true"],
    ],
    ids=lambda arguments: ascii(" ".join(arguments))[:40],
)
def test_a_wrong_command_line_is_one_line_and_status_2(path, db, arguments):
    outcome = call(path, *arguments)
    assert outcome.error(2).isprintable()
    assert outcome.out == ""


def test_clicks_list_of_choices_is_one_plain_sentence(path):
    assert call(path, "export", "x").error(2) == (
        "sessiondb: Missing option '--format'. Choose from: pi, pi-v4, claude-code, json, markdown, html. "
        "See `sessiondb export --help`."
    )
    assert r"(a\n\tb). See" in call(path, "list", "a\n\tb").error(2)


def test_a_lack_of_descriptors_is_not_blamed_on_the_output(path, db, monkeypatch):
    def fail(self):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr("sessiondb.Store.stats", fail)
    assert "no file descriptors are left" in call(path, "stats").error(1)


def test_no_arguments_bring_the_help():
    outcome = call(None)
    assert (outcome.status, outcome.err) == (2, call(None, "--help").out)


def test_version_is_that_of_the_package():
    assert call(None, "--version") == (0, f"sessiondb {version('sessiondb')}\n", "")


@pytest.mark.parametrize("command", ["list", "check", "prune", "migrate"])
def test_a_file_that_is_no_store_is_refused_unchanged(tmp_path, command):
    (notes := tmp_path / "notes.txt").write_text("notes\n" * 200)
    assert "not a SQLite database" in call(notes, command).error(1)
    assert notes.read_text(encoding="utf-8") == "notes\n" * 200


def test_a_busy_store_is_worth_trying_later(path, db, dead, crew, monkeypatch):
    db.create("to prune", owner=dead)
    monkeypatch.setattr("sessiondb.cli.stores.TIMEOUT", 0.05)
    crew.ready("with connect().transaction(): say(); hear()")
    assert "another writer" in call(path, "prune").error(75)


def test_even_a_bug_is_one_line(path, db, monkeypatch):
    monkeypatch.setattr("sessiondb.Store.stats", lambda self: 1 / 0)
    assert "unexpected ZeroDivisionError" in call(path, "stats").error(1)


def test_ctrl_c_is_one_line_and_status_130(path, db, monkeypatch):
    monkeypatch.setattr("sessiondb.Store.check", lambda self: signal.default_int_handler(signal.SIGINT, None))
    assert call(path, "check").error(130) == "sessiondb: interrupted"


@pytest.mark.parametrize("arguments", [["list"], ["list", "--json"], ["dump"], ["--help"]], ids=" ".join)
def test_a_broken_pipe_is_one_line_and_status_141(path, db, arguments):
    db.create("a", data={"more than a buffer": "x" * 100_000})
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert "closed the pipe" in spawn(path, *arguments, stdout=pipe).error(141)


@pytest.mark.linux_only("it uses a shell and /dev/full")
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_output_that_cannot_be_written_is_a_failure(path, db, redirection):
    assert "cannot write the output" in spawn(path, "list", under=shell(f'"$@" {redirection}')).error(1)


@pytest.mark.posix_only("it uses a POSIX shell")
def test_with_stderr_closed_the_status_still_tells(path):
    assert spawn(path, "list", under=shell('"$@" 2>&-')) == (3, "", "")


def test_an_error_is_readable_on_an_ascii_terminal(path, db):
    assert r"'\u65e5'" in spawn(path, "show", "日", env={**os.environ, "PYTHONIOENCODING": "ascii"}).error(3)
