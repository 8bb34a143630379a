"""Saves a draft in the background."""

import atexit
import contextlib
import functools
import sys
import threading
import weakref
from dataclasses import dataclass
from typing import Protocol

from sessiondb import arguments
from sessiondb.core.shared import Core
from sessiondb.errors import InvalidInputError, log_failure
from sessiondb.system import atfork
from sessiondb.system.turns import Bell

_FIRST_RETRY = 0.25

_savers: "weakref.WeakSet[Saver]" = weakref.WeakSet()


@dataclass(frozen=True)
class Autosave:
    """Save once so many changes are pending, and at least every so many seconds if anything has changed."""

    changes: int = 5
    seconds: float = 60.0

    def __post_init__(self) -> None:
        if not (arguments.count(self.changes, "changes") and arguments.seconds(self.seconds, "seconds")):
            raise InvalidInputError("an Autosave's changes and seconds must be more than 0")


class Saved(Protocol):
    """What a saver needs of its draft."""

    def save(self) -> object: ...
    def _is_due(self) -> bool: ...
    def _end_abandoned_edit(self) -> None: ...


class Saver(atfork.ForkAware):
    """Until it is stopped, it also saves when the store is closed and when the program exits."""

    def __init__(self, core: Core, when: Autosave, draft: Saved) -> None:
        self._core, self._when, self._draft = core, when, draft
        self._bell = Bell()
        self._stopped = self._failing = False
        self._thread = threading.Thread(target=self._run, name="sessiondb-autosave", daemon=True)
        super().__init__()
        self._thread.start()
        core.before_close.append(self._finish)
        atexit.register(self._at_exit)
        _savers.add(self)
        if sys.version_info < (3, 13) and "multiprocessing.util" in sys.modules:
            _watch_child_exit()

    def notice(self, pending: int) -> None:
        if pending >= self._when.changes and not self._failing:
            self._bell.ring()

    def stop(self, *, wait: bool) -> None:
        if not self._stopped:
            self._stopped = True
            self._core.before_close.remove(self._finish)
            atexit.unregister(self._at_exit)
            self._bell.ring()
        if wait and self._thread is not threading.current_thread():
            self._thread.join(self._core.engine.settings.timeout)

    def after_fork(self) -> None:
        self.stop(wait=False)  # the child's copy is the parent's to save

    def _finish(self, *, exiting: bool = False) -> None:
        engine = self._core.engine
        self.stop(wait=False)
        self._draft._end_abandoned_edit()
        # A save made inside an open transaction has left the draft clean, and is about to be rolled back.
        if self._draft._is_due() or engine.blocks:
            engine.roll_back_abandoned(exiting=exiting)
        self.stop(wait=not engine.is_writing())
        self._save()

    def _at_exit(self) -> None:
        if not self._stopped:
            self._finish(exiting=True)

    def _save(self) -> None:
        if self._draft._is_due():
            self._draft.save()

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


@functools.cache
def _watch_child_exit() -> None:
    """Before Python 3.13, the children that `multiprocessing` forks run its own finalizers, but not `atexit`."""
    from multiprocessing import parent_process, util

    def watch(_: object = None) -> None:
        if parent_process():
            util.Finalize(None, _start_last_saves, exitpriority=0)

    watch()
    util.register_after_fork(_savers, watch)  # each child starts with no finalizers


def _start_last_saves() -> None:
    """The child has yet to wait for its threads, which may still edit. So the saves are the last of those threads."""

    def save_last() -> None:
        me = threading.current_thread()
        while others := [t for t in threading.enumerate() if t is not me and not t.daemon and t.is_alive()]:
            others[0].join()
        with contextlib.ExitStack() as stack:  # each runs, whatever the others raise
            for saver in list(_savers):
                stack.callback(saver._at_exit)

    if _savers:
        threading.Thread(target=save_last, name="sessiondb-autosave", daemon=False).start()
