"""A browser tool that runs one process per command, and keeps one headless Chromium between them.

    python examples/browser.py open https://example.com
    python examples/browser.py tabs
    python examples/browser.py close

The session is owned by Chromium, so it ends when Chromium does, however that happens, and the next `open` launches
another on the same profile. Each command claims the session while it works, so commands take turns.
"""

import argparse
import contextlib
import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sessiondb
from sessiondb import Liveness, Session, Store

SCOPE, NAME = "browser", "default"
PATIENCE = 60.0  # seconds

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    "--headless",
    "--remote-debugging-port=0",  # any free port, on loopback only
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    "--disable-quic",
)
PORT_FILE = "DevToolsActivePort"  # Chromium writes it into the profile once it listens
LOG_FILE = "chromium.log"


class BrowserError(Exception):
    pass


def open_tab(db: Store, url: str) -> None:
    with db.claim(NAME, scope=SCOPE, wait=PATIENCE) as claim:
        browser = claim.session() or launch(claim, db.directory(NAME, scope=SCOPE))
        tab = devtools(endpoint(db, browser), "PUT", "/json/new?" + urllib.parse.quote(url, safe=""))
        browser.pages[tab["id"]] = {"url": url}
        print(tab["id"])


def list_tabs(db: Store) -> None:
    # With no browser there is no session, and so no tabs.
    with contextlib.suppress(sessiondb.NotFoundError), db.open(NAME, scope=SCOPE, wait=PATIENCE) as browser:
        live = {tab["id"]: tab for tab in devtools(endpoint(db, browser), "GET", "/json/list")}
        for page in sorted(browser.pages.scan(), key=lambda page: page.revision):
            if tab := live.get(page.name):
                print(page.name, page.value["url"], tab["title"], sep="\t")
            else:  # it has closed itself
                del browser.pages[page.name]


def close(db: Store) -> None:
    with contextlib.suppress(sessiondb.NotFoundError), db.open(NAME, scope=SCOPE, wait=PATIENCE) as browser:
        # Unlike os.kill, this cannot hit another process that has since been given the pid.
        if browser.owner:
            browser.owner.signal(signal.SIGTERM)
        if not wait_until(lambda: has_ended(browser)):
            raise BrowserError("Chromium has not ended; `sessiondb list` shows its pid")
        browser.delete()


def launch(claim: sessiondb.Claim, profile: Path) -> Session:
    command = [find_chromium(), *FLAGS, f"--user-data-dir={profile}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # as root, Chromium will not start with its sandbox
    (profile / PORT_FILE).unlink(missing_ok=True)  # the last browser's
    with (profile / LOG_FILE).open("wb") as log:
        chromium = subprocess.Popen(
            [*command, "about:blank"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        # At once, not when it listens: if this command is killed meanwhile, the next one must find the browser.
        return claim.publish(owner=chromium.pid)
    except BaseException:
        chromium.kill()
        raise


def find_chromium() -> str:
    setting = os.environ.get("CHROMIUM")
    for program in [setting] if setting else PROGRAMS:
        if path := shutil.which(program):
            return path
    raise BrowserError("Chromium was not found; install it, or set $CHROMIUM to its path")


def endpoint(db: Store, browser: Session) -> str:
    """Where the browser listens. The first command to ask waits for it, and stores the answer."""
    if "endpoint" not in browser.data:
        profile = db.directory(NAME, scope=SCOPE)
        wait_until(lambda: read_port(profile) or has_ended(browser))
        if not (port := read_port(profile)):
            raise not_started(db)
        browser.replace({"endpoint": f"127.0.0.1:{port}"})
    return str(browser.data["endpoint"])


def not_started(db: Store) -> BrowserError:
    return BrowserError(f"Chromium did not start; see {db.directory(NAME, scope=SCOPE) / LOG_FILE}")


def read_port(profile: Path) -> str | None:
    try:
        port, complete, _ = (profile / PORT_FILE).read_text().partition("\n")
    except FileNotFoundError:
        return None
    return port if complete else None


def devtools(address: str, method: str, path: str) -> Any:
    # Not urllib, which would send this through $http_proxy.
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        try:
            connection.request(method, path)
            return json.load(connection.getresponse())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise BrowserError(f"Chromium at {address} did not answer ({error}); try again, or `close` it") from None


def has_ended(browser: Session) -> bool:
    return browser.owner is None or browser.owner.liveness() is Liveness.DEAD


def wait_until(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def absolute_url(text: str) -> str:
    if not urllib.parse.urlsplit(text).scheme:  # Chromium would open a blank tab and say nothing
        raise argparse.ArgumentTypeError(f"{text!r} has no scheme, such as https://")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description="Drive one Chromium, from PATH or $CHROMIUM, across many commands.")
    parser.add_argument("--db", help="the store; by default $SESSIONDB, else the user's own")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("open", help="open a tab, launching Chromium if need be").add_argument("url", type=absolute_url)
    commands.add_parser("tabs", help="print the id, URL and title of each tab")
    commands.add_parser("close", help="end Chromium, and keep its profile")
    options = parser.parse_args()

    try:
        with sessiondb.connect(options.db) as db:
            if options.command == "open":
                open_tab(db, options.url)
            elif options.command == "tabs":
                list_tabs(db)
            else:
                close(db)
    except (BrowserError, sessiondb.SessionDBError, OSError) as error:
        sys.exit(f"browser: {error}")


if __name__ == "__main__":
    main()
