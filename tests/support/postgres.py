"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support import eventually

PASSWORD = "made-up-for-tests"
FAST = {"fsync": "off", "full_page_writes": "off"}


def program(name):
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    return found or pytest.skip(f"PostgreSQL's {name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_ordinary_user():
    """Options for subprocess: the server refuses to run as root."""
    return {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def server_folder():
    folder = Path(tempfile.mkdtemp(prefix="sessiondb-postgres-"))
    if os.geteuid() == 0:
        os.chown(folder, 65534, 65534)
    return folder


class Server:
    def __init__(self, settings=FAST):
        self.settings, self.port, self.numbers = settings, free_port(), itertools.count()
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        initdb, self.folder = program("initdb"), server_folder()
        (self.folder / "password").write_text(PASSWORD)
        # An ICU collation, under which a range of names is not a range of code points, as on many real servers.
        options = ["--no-sync", "-Ddata", "-Utester", "-Apassword", "--pwfile=password", "-EUTF8", "--locale=C.UTF-8"]
        options += ["--locale-provider=icu", "--icu-locale=en"]
        subprocess.run([initdb, *options], cwd=self.folder, check=True, capture_output=True, **as_ordinary_user())
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self.settings}
        command = [program("postgres"), "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **as_ordinary_user())
        eventually(self.is_up)

    def stop(self):
        """Without a checkpoint, as in a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text(encoding="utf-8")
        try:
            return self.sql("SELECT true")
        except psycopg.OperationalError:
            return False

    def sql(self, statement, *parameters):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def new_url(self):
        return f"{self.url}?schema=store_{next(self.numbers)}"
