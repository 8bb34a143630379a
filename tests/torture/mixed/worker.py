"""One process of the load: it journals each call, and lets Ctrl-C land only inside one."""

import asyncio
import contextlib
import copy
import itertools
import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import sessiondb
from tests.torture.mixed import journal

DURABILITIES = ("full", "group", "normal")
TIMEOUTS = (0.1, 10.0, 10.0, 10.0)  # the short one runs out behind a stopped writer


class Setup(NamedTuple):
    seed: int
    folder: Path
    target: str
    durabilities: tuple = DURABILITIES

    @property
    def on_server(self):
        return self.target.startswith("postgresql:")


class Failed(Exception):
    """A call ended in a way that it may, and the operation goes no further."""


class Undone(Exception):
    """Rolls a transaction back."""


class Worker:
    def __init__(self, setup, name, progress, db=None):
        self.setup, self.name, self.progress, self.db = setup, name, progress, db
        self.is_child = db is not None
        self.random = random.Random(f"{setup.seed}/{name}")
        self.journal = journal.Journal(setup.folder, name)
        self.numbers = itertools.count()
        self.last_id, self.connected_at = None, datetime.now(UTC)
        self.owned = []
        self.in_call = self.interrupted = self.cancelled = self.finishing = False

    def live(self, work):
        """Runs `work` as the whole life of a forked process."""
        try:
            signal.signal(signal.SIGINT, self._interrupt)
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "finishing", True))
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            sys.unraisablehook = threading.excepthook = self._uncaught
            warnings.simplefilter("ignore", ResourceWarning)  # an interrupt drops handles
            logging.getLogger("sessiondb").addHandler(logging.NullHandler())
            with contextlib.suppress(Failed):
                work(self)
        except BaseException:
            self.fault(traceback.format_exc())
        finally:
            self.journal.write("death", process=self.name)
            os._exit(0)

    def connect(self):
        options = {"durability": self.random.choice(self.setup.durabilities), "timeout": self.random.choice(TIMEOUTS)}
        self.db = self.call("connect", lambda: sessiondb.connect(self.setup.target, auto_prune=True, **options))
        self.connected_at = datetime.now(UTC)

    def mark(self):
        return f"{self.name}-{next(self.numbers)}"

    def helper(self):
        """For another thread or task of this process. Ctrl-C does not land in its calls."""
        helper = copy.copy(self)
        helper.random = random.Random(self.random.random())
        return helper

    def call(self, op, action, report=lambda _: {}, **intent):
        id = self._begin(op, intent)
        try:
            try:
                self.interrupted, self.in_call = False, True
                result = action()
            finally:
                self.in_call = False
        except (sessiondb.SessionDBError, KeyboardInterrupt, Undone) as error:
            self._failed(id, error)
        else:
            return self._succeeded(id, op, result, report)
        raise Failed

    async def awaited(self, op, action, report=lambda _: {}, **intent):
        """As `call`. One that is cancelled may have landed, whole."""
        id = self._begin(op, intent)
        try:
            result = await action()
        except (sessiondb.SessionDBError, asyncio.CancelledError, Undone) as error:
            self._failed(id, error)
        else:
            return self._succeeded(id, op, result, report)
        raise Failed

    def _begin(self, op, intent):
        self.last_id = self.mark()
        self.journal.write("begin", id=self.last_id, op=op, **intent)
        return self.last_id

    def _succeeded(self, id, op, result, report):
        self.journal.write("end", id=id, outcome="ok", **(fields := report(result)))
        os.write(self.progress, b"failed\n" if fields.get("done") is False else f"{op}\n".encode())
        return result

    def _failed(self, id, error):
        self.journal.write("end", id=id, outcome=type(error).__name__)
        if not self._may_raise(error):
            raise error
        if isinstance(error, sessiondb.StorageError):
            time.sleep(0.05)  # no progress: the server is down, and needs the processor to come back
        else:
            os.write(self.progress, b"cancelled\n" if isinstance(error, asyncio.CancelledError) else b"failed\n")

    def fault(self, text):
        self.journal.write("fault", text=text)
        os.write(self.progress, b"fault\n")

    def _may_raise(self, error):
        if isinstance(error, sessiondb.StorageError):
            return self.setup.on_server or (self.is_child and "fork" in str(error))
        if isinstance(error, asyncio.CancelledError):
            return self.cancelled
        return self.interrupted if isinstance(error, KeyboardInterrupt) else type(error).__name__ in journal.REFUSALS

    def _interrupt(self, *_):
        if self.in_call:
            self.interrupted, self.in_call = True, False
            raise KeyboardInterrupt

    def _uncaught(self, event):
        if event.exc_type is not KeyboardInterrupt:  # Python drops one that lands in a finalizer
            self.fault("".join(traceback.format_exception(event.exc_value)))
