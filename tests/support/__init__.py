"""Real processes and other props that tests share."""

import functools
import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from sessiondb import ProcessId
from sessiondb.rows import checksums

ROOT = Path(__file__).parents[2]
WINDOWS = sys.platform == "win32"
KILLED = 9 if WINDOWS else -9  # the status after `die()`

# What the code of a child starts with. It talks to the test in lines of JSON.
PRELUDE = """\
import json, os, signal, sys, threading, time
import sessiondb
path, *args = sys.argv[1:]
def connect(**options):
    return sessiondb.connect(path, **{"auto_prune": False, **options})
def say(value="ready"):
    os.write(1, json.dumps(value).encode() + b"\\n")
def die():
    os.kill(os.getpid(), 9)  # SIGKILL, or on Windows TerminateProcess
def hear():
    return json.loads(sys.stdin.readline() or os._exit(0))
def outcome(action):
    try:
        action()
    except sessiondb.SessionDBError as error:
        return type(error).__name__
    return "ok"
"""


class Clock:
    """A store's clock that moves only when told to."""

    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now


class Child:
    def __init__(self, command, **options):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)
        self.pid = self.process.pid
        self.id = ProcessId.of(self.pid)

    def hear(self):
        line = self.process.stdout.readline()
        assert line, f"the child ended with status {self.process.wait()}"
        return json.loads(line)

    def say(self, value="go"):
        self.process.stdin.write(json.dumps(value) + "\n")
        self.process.stdin.flush()

    def ask(self, value="go"):
        self.say(value)
        return self.hear()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def make_zombie(self):
        """Kill it, and keep what the system keeps until the parent has looked: a zombie, or on Windows a handle."""
        self.process.kill()
        if WINDOWS:
            self.process.wait()
        else:
            process = psutil.Process(self.pid)
            eventually(
                lambda: process.status() == psutil.STATUS_ZOMBIE and (not psutil.LINUX or process.num_threads() < 2)
            )

    def stop(self):
        psutil.Process(self.pid).suspend()
        if not WINDOWS:
            os.waitpid(self.pid, os.WUNTRACED)

    def resume(self):
        psutil.Process(self.pid).resume()

    def finish(self):
        assert self.process.wait() == 0


class Crew:
    def __init__(self, path):
        self.path = path
        self.children = []

    def start(self, code, *args, under=(), **options):
        """Runs `code` after PRELUDE. `under` is a command to run it with, such as `unshare`."""
        program = PRELUDE + textwrap.dedent(code)
        return self.command([*under, sys.executable, "-c", program, self.path, *args], **options)

    def ready(self, code, *args, **options):
        """Starts `code` and waits for its first `say()`."""
        child = self.start(code, *args, **options)
        assert child.hear() == "ready"
        return child

    def race(self, count, code):
        """Starts children that `say()` and `hear()`, lets them all go at once, and returns what they say next."""
        children = [self.start(code, number) for number in range(count)]
        for child in children:
            assert child.hear() == "ready"
        for child in children:
            child.say()
        return [child.hear() for child in children]

    def sleeper(self):
        return self.command([sys.executable, "-IS", "-c", "import sys; sys.stdin.read()"] if WINDOWS else ["cat"])

    def command(self, command, **options):
        self.children.append(Child([str(part) for part in command], **options))
        return self.children[-1]

    def dismiss(self):
        for child in self.children:
            child.kill()
            child.process.stdin.close()
            child.process.stdout.close()


def need(program):
    """The path of a program, or a skip."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def unshare(*options):
    """A command prefix that runs a program in new namespaces, or a skip."""
    as_user = () if os.geteuid() == 0 or "--user" in options else ("--user", "--map-root-user")
    prefix = (need("unshare"), *as_user, "--fork", "--kill-child", *options)
    return prefix if _works(prefix) else pytest.skip(f"unshare {' '.join(options)} is not permitted here")


@functools.cache
def _works(prefix):
    return subprocess.run([*prefix, "true"], capture_output=True).returncode == 0


def eventually(condition, timeout=30):
    """For a change that nothing announces. Returns what `condition` returned."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def by_hand(path, sql, *parameters):
    """Runs a statement as the sqlite3 shell would: outside the gate, with foreign keys off."""
    if str(path).startswith("postgresql:"):
        import psycopg

        url, schema = path.split("?schema=")
        with psycopg.connect(url, autocommit=True, options=f"-c search_path={schema}") as connection:
            cursor = connection.execute(sql.replace("?", "%s"), parameters or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql, parameters).fetchall()


def bytes_on_disk(*paths):
    """Read by another process, since closing a database's file here would drop this one's locks on it."""
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    present = [file for file in files if file.is_file()]
    if WINDOWS:  # where a lock belongs to one handle, and a locked byte cannot be read
        return b"".join(file.read_bytes() for file in present if not file.name.endswith("-shm") and file.stat().st_size)
    return subprocess.run(["cat", os.devnull, *present], capture_output=True, check=True).stdout


def has_mode(path, mode):
    """On Windows a mode means nothing, and all that is asked is that the file is not read-only."""
    found = stat.S_IMODE(path.stat().st_mode)
    return bool(found & stat.S_IWUSR) if WINDOWS else found == mode


def ids(sessions):
    return [session.id for session in sessions]


def said(entries):
    return [entry.data for entry in entries]


def grow(session, text, **options):
    """An entry for each letter, which is its id too."""
    for letter in text:
        session.append(letter, id=letter, **options)


def forget_checksums(target):
    """As the migration leaves a store, so that changes by hand are taken as they are."""
    for table in checksums.TABLES:
        by_hand(target, f"UPDATE {table.name} SET checksum = NULL")
        by_hand(target, f"INSERT INTO checksum_backlog VALUES ('{table.name}', '[]') ON CONFLICT DO NOTHING")
    by_hand(target, "UPDATE sessions SET label_count = NULL, branch_count = NULL, source_count = NULL")
