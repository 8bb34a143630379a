"""Saves a draft in the background."""

import atexit
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from sessiondb import arguments
from sessiondb.core import Core
from sessiondb.engine.turns import Bell
from sessiondb.errors import InvalidInputError, log_failure

_FIRST_RETRY = 0.25


@dataclass(frozen=True)
class Autosave:
    """Save once so many changes are pending, and at least every so many seconds if anything has changed."""

    changes: int = 5
    seconds: float = 60.0

    def __post_init__(self) -> None:
        if not (arguments.count(self.changes, "changes") and arguments.seconds(self.seconds, "seconds")):
            raise InvalidInputError("an Autosave's changes and seconds must be more than 0")


class Saver:
    """Until it is stopped, it also saves when the store is closed and when the program exits."""

    def __init__(self, core: Core, when: Autosave, save_if_dirty: Callable[[], object]) -> None:
        self._core, self._when, self._save = core, when, save_if_dirty
        self._bell = Bell()
        self._pid = os.getpid()
        self._stopped = self._failing = False
        self._thread = threading.Thread(target=self._run, name="sessiondb-autosave", daemon=True)
        self._thread.start()
        core.before_close.append(self._finish)
        atexit.register(self._finish)

    def notice(self, pending: int) -> None:
        if pending >= self._when.changes and not self._failing:
            self._bell.ring()

    def stop(self, *, wait: bool) -> None:
        if not self._stopped:
            self._stopped = True
            self._core.before_close.remove(self._finish)
            atexit.unregister(self._finish)
            self._bell.ring()
        if wait and self._thread is not threading.current_thread():
            self._thread.join(self._core.engine.settings.timeout)

    def _finish(self) -> None:
        if self._pid == os.getpid():  # a forked child's copy is the parent's to save
            self.stop(wait=not self._core.engine.is_writing())
            self._save()

    def _run(self) -> None:
        pause = self._when.seconds
        while True:
            self._bell.wait(pause)
            if self._stopped:
                return
            try:
                self._save()
            except Exception as error:
                log_failure("a draft was not saved, and will be tried again", error, always_warn=True)
                pause = min(pause * 2 if self._failing else _FIRST_RETRY, self._when.seconds)
                self._failing = True
            else:
                pause, self._failing = self._when.seconds, False
