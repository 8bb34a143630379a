"""Saves a draft in the background."""

import atexit
import sys
import threading
from dataclasses import dataclass
from typing import Protocol

from sessiondb import arguments
from sessiondb.core.shared import Core
from sessiondb.engine.base import last_at_exit
from sessiondb.errors import InvalidInputError, log_failure
from sessiondb.system import atfork, threads
from sessiondb.system.threads import Wakeup

_FIRST_RETRY = 0.25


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


class Saver(atfork.Hooks):
    """A draft's autosave. Until it is stopped, it also saves when the store is closed and when the program exits."""

    def __init__(self, core: Core, when: Autosave, draft: Saved) -> None:
        self._core, self._when, self._draft = core, when, draft
        self._wakeup = Wakeup()
        self._stopped = self._failing = False
        self._thread = threading.Thread(target=self._run, name="sessiondb-autosave", daemon=True)
        super().__init__()
        try:
            threads.start(self._thread.start)
        except BaseException:
            self._stopped = True
            self._wakeup.set()
            raise
        core.before_close.append(self._finish)
        atexit.register(self._at_exit)
        # Before Python 3.13, the children that `multiprocessing` forks run its finalizers, but not `atexit`.
        if sys.version_info < (3, 13) and (util := sys.modules.get("multiprocessing.util")):
            self._watch_child_exit()
            util.register_after_fork(self, Saver._watch_child_exit)  # a child clears its finalizers as it starts

    def notice(self, pending: int) -> None:
        """Call after each edit."""
        if not self._stopped and _is_child() and sys.modules["multiprocessing.util"].is_exiting():
            self._try_to_save()  # a thread that outlives the child's target gets no later chance
        elif pending >= self._when.changes and not self._failing:
            if tx := self._core.engine.current_write():  # whose next edit could not wait for the save
                tx.on_commit(self._wakeup.set)
                tx.on_rollback(self._wakeup.set)
            else:
                self._wakeup.set()

    def stop(self, *, wait: bool) -> None:
        if not self._stopped:
            self._stopped = True
            self._core.before_close.remove(self._finish)
            atexit.unregister(self._at_exit)
            self._wakeup.set()
        if wait and self._thread is not threading.current_thread():
            self._thread.join(self._core.engine.settings.timeout)

    def after_fork(self) -> None:
        self.stop(wait=False)  # the child's copy is the parent's to save

    def _at_exit(self) -> None:
        if self._core.engine.has_open_blocks() and not _is_child():
            # An exit handler that is yet to run may commit them, so they are not rolled back before the last has.
            last_at_exit.callback(self._finish, exiting=True)
        else:
            self._finish(exiting=True)

    def _watch_child_exit(self) -> None:
        if _is_child():
            util = sys.modules["multiprocessing.util"]
            util.Finalize(None, lambda: None if self._stopped else self._save_last(exiting=True), exitpriority=0)

    def _finish(self, *, exiting: bool = False) -> None:
        if not self._stopped:
            self.stop(wait=False)
            self._save_last(exiting=exiting)
            self.stop(wait=not self._core.engine.is_writing())

    def _save_last(self, *, exiting: bool) -> None:
        self._draft._end_abandoned_edit()
        self._core.engine.roll_back_abandoned(exiting=exiting)  # first, as that may undo an earlier save
        if self._draft._is_due():
            self._draft.save()

    def _try_to_save(self) -> None:
        try:
            if self._draft._is_due():
                self._draft.save()
            self._failing = False
        except Exception as error:
            log_failure("a draft was not saved, and will be tried again", error, always_warn=True)
            self._failing = True

    def _run(self) -> None:
        pause = self._when.seconds
        while True:
            self._wakeup.wait(pause)
            if self._stopped:
                return
            retry = pause * 2 if self._failing else _FIRST_RETRY
            self._try_to_save()
            pause = min(retry, self._when.seconds) if self._failing else self._when.seconds


def _is_child() -> bool:
    """Whether `multiprocessing` started this process."""
    return "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None
