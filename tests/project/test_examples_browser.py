"""examples/browser.py, against a real Chromium and pages served on localhost."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

from sessiondb import Liveness, ProcessId
from tests.support import ROOT, eventually, need
from tests.support.chromium import OFFLINE, serving

pytestmark = pytest.mark.linux_only("they wrap Debian's Chromium in a shell script")


@pytest.fixture
def site():
    """Each page has its own path as its title."""
    with serving(lambda path: f"<title>{urllib.parse.urlsplit(path).path}</title>") as server:
        yield server


class Tool:
    """Runs the example with a home of its own, where `chromium` notes each launch before becoming the real one."""

    def __init__(self, home, store):
        self.home = home
        self.command = [sys.executable, str(ROOT / "examples" / "browser.py")]
        self.environment = {
            "PATH": f"{home}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "TMPDIR": str(home),
            "SESSIONDB": str(store),
        }
        (home / "launches").touch()

    def install_chromium(self, first=""):
        real = shlex.join([need("chromium"), *OFFLINE])
        self.install("chromium", f'echo $$ >> "$HOME/launches"\n{first}\nexec {real} "$@"')

    def install(self, name, script):
        (self.home / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.home / name).chmod(0o755)
        return str(self.home / name)

    def attempt(self, *arguments, **settings):
        environment = self.environment | settings
        return subprocess.run([*self.command, *arguments], env=environment, capture_output=True, text=True)

    def __call__(self, *arguments, **settings):
        result = self.attempt(*arguments, **settings)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    def tabs(self):
        return [tuple(line.split("\t")) for line in self("tabs").splitlines()]

    def launches(self):
        return [int(pid) for pid in (self.home / "launches").read_text(encoding="utf-8").split()]

    def survivors(self):
        """The live processes of the browsers launched here. Each browser leads a session of its own."""
        launches, found = self.launches(), []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(process.pid) in launches and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def kill_survivors(self):
        survivors = self.survivors()
        for process in survivors:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return survivors


@pytest.fixture
def tool(path):
    # Not under tmp_path, which can be too long for the socket that Chromium puts in $TMPDIR.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        tool = Tool(Path(home), path)
        yield tool
        eventually(lambda: not tool.kill_survivors())


def stored(db):
    return db.get("default", scope="browser")


def test_first_commands_at_once_launch_one_browser_and_each_get_a_tab(tool, site, db):
    tool.install_chromium()
    urls = [f"{site.url}/{number}" for number in range(5)]
    with ThreadPoolExecutor(len(urls)) as pool:
        tabs = list(pool.map(lambda url: tool("open", url), urls))

    assert tool.launches() == [stored(db).owner.pid]
    assert dict(stored(db).pages) == {tab: {"url": url} for tab, url in zip(tabs, urls, strict=True)}
    eventually(lambda: {f"/{number}" for number in range(5)} <= site.visits)
    assert db.claims() == []


def test_later_commands_reconnect_and_see_the_tabs_as_they_are(tool, site, db):
    tool.install_chromium()
    one, two = f"{site.url}/one", f"{site.url}/two?a=1&b=%26"
    first = tool("open", one)
    second = tool("open", two, http_proxy=site.url)  # a proxy, if it were used, would answer with a web page

    eventually(lambda: tool.tabs() == [(first, one, "/one"), (second, two, "/two")])
    assert "/two?a=1&b=%26" in site.visits
    assert len(tool.launches()) == 1

    with contextlib.closing(HTTPConnection(stored(db).data["endpoint"])) as devtools:
        devtools.request("GET", f"/json/close/{first}")
        devtools.getresponse().read()
    eventually(lambda: tool.tabs() == [(second, two, "/two")])
    assert list(stored(db).pages) == [second]


def test_a_killed_browser_is_relaunched_on_the_same_profile(tool, site, db):
    tool.install_chromium()
    tool("open", f"{site.url}/before")
    crashed, profile = stored(db).owner, db.directory("default", scope="browser")
    (profile / "keepsake").touch()
    assert f"--user-data-dir={profile}" in " ".join(psutil.Process(crashed.pid).cmdline())

    assert crashed.signal(signal.SIGKILL)
    eventually(lambda: crashed.liveness() is Liveness.DEAD)
    assert tool.tabs() == []
    tab = tool("open", f"{site.url}/after")

    relaunched = stored(db).owner
    assert tool.launches() == [crashed.pid, relaunched.pid]
    assert f"--user-data-dir={profile}" in " ".join(psutil.Process(relaunched.pid).cmdline())
    assert (profile / "keepsake").exists()
    eventually(lambda: tool.tabs() == [(tab, f"{site.url}/after", "/after")])


def test_a_command_killed_while_the_browser_starts_leaves_it_to_the_next(tool, site, db, crew):
    os.mkfifo(tool.home / "gate")
    tool.install_chromium(first='read _ < "$HOME/gate"')
    command = crew.command([*tool.command, "open", f"{site.url}/lost"], env=tool.environment)
    eventually(lambda: stored(db))
    command.kill()
    (tool.home / "gate").write_text("go\n")

    tab = tool("open", f"{site.url}/found")
    assert tool.launches() == [stored(db).owner.pid]
    assert list(stored(db).pages) == [tab]


def test_the_browser_listens_on_loopback_until_close_ends_it_and_its_session(tool, site, db):
    tool.install_chromium()
    tool("open", site.url)
    (pid,) = tool.launches()
    browser = ProcessId.of(pid)
    listening = [c.laddr for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN]
    assert [f"{address.ip}:{address.port}" for address in listening] == [stored(db).data["endpoint"]]
    assert listening[0].ip == "127.0.0.1"

    tool("close")
    assert browser.liveness() is Liveness.DEAD
    eventually(lambda: not tool.survivors())
    assert (db.list(dead=True), db.claims()) == ([], [])
    assert (db.directory("default", scope="browser") / "Default").is_dir()


def test_tabs_and_close_launch_nothing(tool, tmp_path):
    tool.install_chromium()
    other = tmp_path / "other.db"
    assert (tool("--db", other, "tabs"), tool("--db", other, "close")) == ("", "")
    assert other.exists()
    assert tool.launches() == []


def test_a_browser_that_is_missing_or_fails_is_one_line_and_leaves_the_name_free(tool, site, db):
    missing = tool.attempt("open", site.url, CHROMIUM=str(tool.home / "absent"))
    failing = tool.attempt("open", site.url, CHROMIUM=tool.install("broken", "echo out of order; exit 1"))

    assert (missing.returncode, failing.returncode) == (1, 1)
    assert missing.stderr == "browser: Chromium was not found; install it, or set $CHROMIUM to its path\n"
    log = db.directory("default", scope="browser") / "chromium.log"
    assert failing.stderr == f"browser: Chromium did not start; see {log}\n"
    assert log.read_text(encoding="utf-8") == "out of order\n"
    assert (stored(db), db.claims()) == (None, [])
